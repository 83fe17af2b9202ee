"""DebiAN: a discoverer splits each class in two, and the classifier favours the harder part.

Li et al., "Discover and Mitigate Unknown Biases with Debiasing Alternate Networks" (2022).
Let b_i be the discoverer's sigmoid output for class y_i, and ``r_i = p_i[y_i]``. Within class k,
P_k and Q_k are the means of r weighted by b and by 1 − b. The two take turns, on separate batches::

    classifier:  mean(w · ℓ),  with w = 1 + b if P_y ≤ Q_y, and 2 − b otherwise
    discoverer:  Σ_k −ln(ε + |P_k − Q_k|) − λ · ln(ε + 1 − |2 · mean_k(b) − 1|)

The sum is over the classes in the batch, ε is 1e-6 and λ is ``balance``.

Each class has its own discoverer output. On CelebA and BFFHQ, the authors share one.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from egs.baselines.groups import group_means
from egs.io.schema import Settings
from egs_experiments.methods.base import Method
from egs_experiments.methods.context import Batch, Context
from egs_experiments.methods.parts.networks import held_fixed

_EPSILON = 1e-6


class DebiAN(Method):
    summary = "A second network finds each class's harder part, which gains weight"
    paper = "Discover and Mitigate Unknown Biases with Debiasing Alternate Networks"

    class Options(Settings):
        balance: float = Field(1.0, ge=0)
        """The weight of the penalty on splitting a class unevenly."""

    def setup(self, context: Context) -> None:
        self.discoverer = context.add_network("discoverer")
        context.add_optimizer("discoverer", self.discoverer)
        if context.recipe.training.batch_size < 2 * len(context.data.classes):
            context.note(
                "DebiAN splits each class of a batch in two, but most classes have fewer than two "
                "examples in one. Raise training.batch_size; its authors use 64 to 256."
            )

    def step(self, context: Context, batch: Batch) -> Tensor:
        loss = super().step(context, batch)
        size = len(context.data.labels["train"])
        rows = context.random("discoverer").choice(size, len(batch.labels), replace=False)
        second = context.batch(rows, "discoverer")
        context.update(self.discoverer_loss(context, second), "discoverer")
        return loss

    def loss(self, context: Context, batch: Batch) -> Tensor:
        with held_fixed(self.discoverer):
            parts = self._parts(batch)
        losses = F.cross_entropy(context.model(batch.inputs), batch.labels, reduction="none")
        weights = classifier_weights(parts, losses, batch.labels, len(context.data.classes))
        return torch.mean(weights * losses)

    def discoverer_loss(self, context: Context, batch: Batch) -> Tensor:
        with held_fixed(context.model):
            losses = F.cross_entropy(context.model(batch.inputs), batch.labels, reduction="none")
        parts, classes = self._parts(batch), len(context.data.classes)
        return splitting_loss(parts, losses, batch.labels, classes, self.options.balance)

    def _parts(self, batch: Batch) -> Tensor:
        outputs: Tensor = self.discoverer(batch.inputs)
        return outputs.gather(1, batch.labels[:, None])[:, 0].sigmoid()


def classifier_weights(parts: Tensor, losses: Tensor, labels: Tensor, classes: int) -> Tensor:
    """``parts`` is b. The harder part of each class gains weight."""
    gaps = _gaps(parts, losses.detach(), labels, classes)
    return torch.where(gaps[labels] <= 0, 1 + parts, 2 - parts)


def splitting_loss(
    parts: Tensor, losses: Tensor, labels: Tensor, classes: int, balance: float
) -> Tensor:
    """``Σ_k −ln(ε + |P_k − Q_k|) − balance · ln(ε + 1 − |2 · mean_k(b) − 1|)``."""
    shares, present = group_means(parts, labels, classes)
    unequal = -(_EPSILON + _gaps(parts, losses, labels, classes).abs()).log()
    lopsided = -(_EPSILON + (1 - (2 * shares - 1).abs())).log()
    return ((unequal + balance * lopsided) * present).sum()


def _gaps(parts: Tensor, losses: Tensor, labels: Tensor, classes: int) -> Tensor:
    """``P_k − Q_k`` for each class."""
    weights = torch.stack([parts, 1 - parts])
    members = (labels[:, None] == torch.arange(classes, device=labels.device)).to(parts.dtype)
    means = (weights * (-losses).exp()) @ members / (weights @ members + _EPSILON)
    return means[0] - means[1]
