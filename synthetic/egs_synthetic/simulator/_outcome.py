"""What a run leaves behind."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Model:
    """A head, classes × features, after an optional ReLU layer."""

    weight: Array
    bias: Array
    hidden_weight: Array | None = None
    hidden_bias: Array | None = None

    def features(self, inputs: Array) -> Array:
        """What the head sees."""
        if self.hidden_weight is None or self.hidden_bias is None:
            return inputs
        hidden: Array = np.maximum(inputs @ self.hidden_weight.T + self.hidden_bias, 0)
        return hidden

    def logits(self, inputs: Array) -> Array:
        return self.features(inputs) @ self.weight.T + self.bias

    def predict(self, inputs: Array) -> NDArray[np.int64]:
        predictions: NDArray[np.int64] = self.logits(inputs).argmax(1)
        return predictions


@dataclass(frozen=True)
class Outcome:
    """The final model and gate, and each link's gate and energy averaged after warm-up.

    Both averages are zero for ERM; ``alpha=0`` watches a run without changing it. If asked for,
    ``history`` holds the model at the end of each epoch, with the averages over that epoch.
    ``turnover`` is the share of each class's gated links that were not gated one step earlier.
    """

    model: Model
    last_gate: Array
    gate_frequency: Array
    mean_energy: Array
    history: tuple["Outcome", ...] = ()
    turnover: Array = field(default_factory=lambda: np.zeros(0))
