"""LWBC: weight each example by how few members of a biased committee get it right.

Kim et al., "Learning Debiased Classifier with Biased Committee" (2022).
On frozen features, member j is a two-layer network that learns a fixed random subset S_j of
``subset · C`` draws. With f_i the share of members that are right, and t the head's new output::

    L_main = mean(ℓ_i / (f_i + α))
    L_CE = Σ_j (mean of member j's loss over the batch's part of S_j)
    L_KD = (τ² / BC) · Σ_j Σ_(i not in S_j) KL(softmax(t_i / τ) ‖ softmax(z_j,i / τ))

The committee minimises L_CE in its warm-up and in the head's first epoch, and then
``(1 − λ)·L_CE + λ·L_KD``. α is ``offset``, τ ``temperature`` and λ ``distillation``.

The authors use self-supervised features, a two-layer main head and scaled logits. Here the features
and the linear head are the recipe's. A backbone with random weights is first trained by ERM.

The recipe's weight decay applies, where the authors have none. They multiply the logits by 64 on
BAR and by 150 on CelebA.
"""

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from egs.io.schema import Settings
from egs_experiments.methods.base import Method
from egs_experiments.methods.context import Batch, Context
from egs_experiments.methods.parts.networks import held_fixed
from egs_experiments.methods.stages import Stage, preparatory
from egs_experiments.recipes.schema import Recipe


class Committee(nn.Module):
    """All members at once: ``(B, D)`` → ``(members, B, C)``."""

    def __init__(self, members: int, width: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, members * hidden, bias=False)
        self.second = nn.Parameter((2 * torch.rand(members, hidden, classes) - 1) / hidden**0.5)

    def forward(self, features: Tensor) -> Tensor:
        hidden: Tensor = self.first(features).relu().unflatten(1, self.second.shape[:2])
        return hidden.transpose(0, 1) @ self.second


class LWBC(Method):
    summary = "Weights examples by how many of a committee of small heads fail on them"
    paper = "Learning Debiased Classifier with Biased Committee"

    class Options(Settings):
        members: int = Field(30, ge=1, le=1000)
        """The size of the committee."""
        subset: int = Field(10, ge=1, le=100_000)
        """The examples drawn for each member, for each class that there is."""
        hidden: int | None = Field(None, ge=1, le=65536)
        """A member's hidden units. Unless set, half the features."""
        warmup_epochs: int = Field(3, ge=1)
        """The epochs in which only the committee trains."""
        lr: float = Field(1e-3, ge=0)
        """The learning rate of the committee and the head."""
        offset: float = Field(0.02, gt=0)
        """Added to the share of members that are right, so no weight exceeds its inverse."""
        distillation: float = Field(0.6, ge=0, le=1)
        """The share of the committee's loss that imitates the head."""
        temperature: float = Field(1.0, gt=0)
        """The temperature of that distillation."""

    def stages(self, recipe: Recipe) -> list[Stage]:
        options, model = self.options, recipe.model
        untrained = model.weights == "random" and model.backbone != "linear"
        first = [Stage("features", deployed=False)] if untrained else []
        committee = preparatory("committee", options.warmup_epochs, recipe, options.lr, "head")
        optimizer = recipe.optimizer.model_copy(update={"lr": options.lr, "head_lr": None})
        return [*first, committee, Stage(trainable="head", optimizer=optimizer)]

    def setup(self, context: Context) -> None:
        if context.stage.name == "committee":
            self._convene(context)
        if context.stage.name != "features":
            context.add_optimizer("committee", self.committee)
            context.model.head.reset_parameters()

    def step(self, context: Context, batch: Batch) -> Tensor:
        if context.stage.name == "features":
            return super().step(context, batch)
        features, options = context.model.features(batch.inputs), self.options
        votes, inside = self.committee(features), context.memory["subsets"][:, batch.indices]
        targets = batch.labels.expand(len(votes), -1)
        losses = F.cross_entropy(votes.mT, targets, reduction="none")
        loss = committee_loss = ((losses * inside).sum(1) / inside.sum(1).clamp(min=1)).sum()
        if context.stage.deployed:
            own = F.cross_entropy(context.model.classify(features), batch.labels, reduction="none")
            loss = weighted_loss(own, votes, batch.labels, options.offset)
            context.update(loss)
        if context.stage.deployed and context.epoch > 0:
            with held_fixed(context.model):
                teacher = context.model.classify(features)
            distilled = distillation(votes, teacher, ~inside, options.temperature)
            committee_loss = committee_loss.lerp(distilled, options.distillation)
        context.update(committee_loss, "committee")
        return loss

    def _convene(self, context: Context) -> None:
        options, (classes, width) = self.options, context.model.head.weight.shape
        committee = Committee(options.members, width, options.hidden or -(-width // 2), classes)
        self.committee = context.add_module("committee", committee)
        size = len(context.data.labels["train"])
        draws = context.random("subsets").integers(
            size, size=(options.members, options.subset * classes)
        )
        subsets = np.zeros((options.members, size), bool)
        np.put_along_axis(subsets, draws, True, axis=1)
        context.memory["subsets"] = torch.from_numpy(subsets).to(context.device)


def weighted_loss(losses: Tensor, votes: Tensor, labels: Tensor, offset: float) -> Tensor:
    """``L_main``. ``votes`` is ``(members, B, C)``, the committee's logits."""
    right = (votes.argmax(-1) == labels).to(losses.dtype).mean(0)
    return (losses / (right + offset)).mean()


def distillation(votes: Tensor, teacher: Tensor, outside: Tensor, temperature: float) -> Tensor:
    """``(τ² / BC) · Σ KL(teacher ‖ member)`` over the examples ``outside`` each member's subset."""
    taught, learnt = ((each / temperature).log_softmax(-1) for each in (teacher, votes))
    divergences = (taught.exp() * (taught - learnt)).sum(-1)
    return temperature**2 * (divergences * outside).sum() / teacher.numel()
