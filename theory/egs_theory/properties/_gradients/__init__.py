"""Claims about the backward pass."""
