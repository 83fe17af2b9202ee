"""LfF+BE: LfF, with a biased network that sees only the examples that an ensemble finds easy.

Lee et al., "Revisiting the Importance of Amplifying Bias for Debiasing" (2023).
With A the bias-amplified set, and the weight w of ``lff``::

    L_d = mean(w · ℓ_d)
    L_b = mean of ℓ_b over the batch's members of A

With ``weights = "plain"``, w is ``ℓ_b / (ℓ_b + ℓ_d)`` of this step's losses alone.

The ensemble's final weights vote, without augmentation.
"""

from typing import Literal

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from egs.baselines.lff import relative_difficulty
from egs_experiments.methods.context import Batch, Context
from egs_experiments.methods.parts.bias_ensemble import WithBiasEnsemble
from egs_experiments.methods.parts.difficulty import Difficulty


class LfFBE(WithBiasEnsemble):
    summary = "LfF, whose biased network learns only what an ensemble finds easy"
    paper = "Revisiting the Importance of Amplifying Bias for Debiasing"

    class Options(WithBiasEnsemble.Options):
        momentum: float = Field(0.7, ge=0, lt=1)
        """The weight of the past in each example's moving average of its loss."""
        weights: Literal["smoothed", "plain"] = "smoothed"
        """`"plain"` weights an example by this step's losses alone, with no moving average."""

    def setup_after_vote(self, context: Context) -> None:
        self.biased = context.add_network("biased")
        context.add_optimizer("biased", self.biased)
        self._difficulty = Difficulty(context, self.options.momentum)

    def step_after_vote(self, context: Context, batch: Batch) -> Tensor:
        logits = self.biased(batch.inputs)
        biased = F.cross_entropy(logits.detach(), batch.labels, reduction="none")
        loss = self.debiased_loss(context, batch, biased)
        amplified = self.amplified_loss(logits, batch.labels, batch.indices)
        context.update(loss + amplified, "model", "biased")
        return loss

    def debiased_loss(self, context: Context, batch: Batch, biased: Tensor) -> Tensor:
        """``biased`` is the biased network's loss on each example."""
        losses = F.cross_entropy(context.model(batch.inputs), batch.labels, reduction="none")
        return (self.weigh(batch, biased, losses) * losses).mean()

    def weigh(self, batch: Batch, biased: Tensor, debiased: Tensor) -> Tensor:
        if self.options.weights == "plain":
            return relative_difficulty(biased, debiased.detach())
        return self._difficulty(batch.indices, biased, debiased)
