"""LfF: weight each example by how much harder a biased network finds it.

Nam et al., "Learning from Failure: Training Debiased Classifier from Biased Classifier" (2020).
A biased network b and the deployed one d see the same batches. Each keeps a moving average of every
example's loss, and u is that average over the largest one in the example's class::

    L_d = mean(w · ℓ_d),  with w = u_b / (u_b + u_d + 1e-8)
    L_b = mean(q · sg(p_b[y])^q · ℓ_b)

Both networks train as the recipe says. The authors' code trains only the heads of pretrained
ResNets.
"""

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from egs.baselines.gce import amplifying_losses
from egs.io.schema import Settings
from egs_experiments.methods.base import Method
from egs_experiments.methods.context import Batch, Context
from egs_experiments.methods.parts.difficulty import Difficulty
from egs_experiments.recipes.schema import Share


class LfF(Method):
    summary = "Weights examples by how hard a deliberately biased network finds them"
    paper = "Learning from Failure: Training Debiased Classifier from Biased Classifier"

    class Options(Settings):
        q: Share = 0.7
        """The exponent of generalised cross-entropy (GCE)."""
        momentum: float = Field(0.7, ge=0, lt=1)
        """The weight of the past in each example's moving average of its loss."""

    def setup(self, context: Context) -> None:
        self.biased = context.add_network("biased")
        context.add_optimizer("biased", self.biased)
        self._difficulty = Difficulty(context, self.options.momentum)

    def step(self, context: Context, batch: Batch) -> Tensor:
        logits = self.biased(batch.inputs), context.model(batch.inputs)
        losses = [F.cross_entropy(each, batch.labels, reduction="none") for each in logits]
        loss = (self._difficulty(batch.indices, *losses) * losses[1]).mean()
        amplified = amplifying_losses(logits[0], batch.labels, self.options.q).mean()
        context.update(loss + amplified, "model", "biased")
        return loss
