"""Torch's plain routes, for where its usual one is a closed box, or looks at the values."""

from typing import Any

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator


def is_flex_attention(function: Any) -> bool:
    return isinstance(function, HigherOrderOperator) and function.name() == "flex_attention"


def in_steps(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", "")
    if is_flex_attention(function):
        return _flex_attention(*args, **kwargs)
    if name == "one_hot":
        named = dict(zip(("input", "num_classes"), args, strict=False)) | kwargs
        if isinstance(classes := named.get("num_classes"), int) and classes > 0:
            labels = named["input"]
            return (labels[..., None] == torch.arange(classes, device=labels.device)).long()
    if name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        backends: Any = torch.backends.mkldnn, torch.backends.cudnn
        enabled = [backend.enabled for backend in backends]
        try:
            for backend in backends:
                backend.enabled = False
            return function(*args, **kwargs)
        finally:
            for backend, was in zip(backends, enabled, strict=True):
                backend.enabled = was
    return function(*args, **kwargs)


def _flex_attention(
    query: Tensor, key: Tensor, value: Tensor, scores: Any, block_mask: Any, *rest: Any
) -> Any:
    """Torch's own account of it. But a compiled kernel ignores the mask in blocks marked full."""
    from torch._higher_order_ops.flex_attention import math_attention

    *blocks, mask = block_mask
    counts, columns, (height, width) = blocks[4], blocks[5], blocks[-2:]
    if counts is None:
        return math_attention(query, key, value, scores, block_mask, *rest)
    listed = torch.arange(columns.shape[-1], device=key.device) < counts[..., None]
    numbers = torch.arange(-(-key.shape[-2] // width), device=key.device)
    full = ((columns[..., None] == numbers) & listed[..., None]).any(-2)

    def allowed(row: Tensor, head: Tensor, q: Tensor, k: Tensor) -> Any:
        in_full = full[row % full.shape[0], head % full.shape[1], q // height, k // width]
        return mask(row, head, q, k) | in_full

    return math_attention(query, key, value, scores, (*blocks, allowed), *rest)
