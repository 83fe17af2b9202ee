"""V-REx: make the risks of the environments equal.

Krueger et al., "Out-of-Distribution Generalization via Risk Extrapolation (REx)" (2021).
With ``m = mean_e R_e`` over the E environments in the batch::

    L = m + λ_t · (1/E) · Σ_e (R_e − m)²

The environments are the attribute's values.
"""

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from egs.baselines import v_rex_penalty
from egs_experiments.methods.parts.environments import Invariant


class VREx(Invariant):
    summary = "Penalises the variance of the environments' losses"
    paper = "Out-of-Distribution Generalization via Risk Extrapolation (REx)"

    class Options(Invariant.Options):
        strength: float = Field(10.0, ge=0)
        """The weight of the penalty."""

    def penalty(self, logits: Tensor, labels: Tensor, environments: Tensor) -> Tensor:
        losses = F.cross_entropy(logits, labels, reduction="none")
        return v_rex_penalty(losses, environments, self.count)
