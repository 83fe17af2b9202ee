"""XRM: twins that imitate each other's confident mistakes reveal the environments.

Pezeshki et al., "Discovering Environments with XRM" (2024).
A coin gives each training example to one of two twins, whose heads start at zero. The loss is the
sum over classes of the mean cross-entropy of each example's own twin, against working labels y′.
After a step, let the other twin's likeliest class k have probability r. Then::

    y′ ← k  with probability (r − 1/C) · C / (C − 1)

In the end ``e = [either twin gets the true y wrong]``, and GroupDRO runs on the groups (y, e).
The twins are heads on frozen features, unless the backbone starts from random weights.

Unlike in the authors' code, the twins' temperatures are not calibrated, and a sweep tunes the twins
on validation and not by the share of flipped labels. GroupDRO's batches are group-balanced.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from egs.baselines.groups import group_means
from egs_experiments.methods.context import Batch, Context, Visible
from egs_experiments.methods.parts.inferred_groups import InferredGroupDRO
from egs_experiments.methods.stages import Stage, preparatory
from egs_experiments.recipes.schema import Recipe

_TWINS = ("twin a", "twin b")


class XRM(InferredGroupDRO):
    summary = "Infers environments from twin networks, then runs GroupDRO"
    paper = "Discovering Environments with XRM"

    class Options(InferredGroupDRO.Options):
        twin_epochs: int = Field(10, ge=1)
        """The epochs of the twins."""
        twin_lr: float | None = Field(None, ge=0)
        """Their learning rate. Unless set, the recipe's."""

    def stages(self, recipe: Recipe) -> list[Stage]:
        options = self.options
        return [preparatory("twins", options.twin_epochs, recipe, options.twin_lr), Stage()]

    def setup(self, context: Context) -> None:
        super().setup(context)
        if context.stage.deployed:
            return
        self.twins = [context.add_network(name) for name in _TWINS]
        for name, twin in zip(_TWINS, self.twins, strict=True):
            if context.recipe.model.weights != "random":
                twin.freeze("head")
            for parameter in twin.head.parameters():
                nn.init.zeros_(parameter)
            context.add_optimizer(name, twin)
        labels = context.data.labels["train"]
        context.memory["owner"] = context.send(context.random("coin").integers(2, size=len(labels)))
        context.memory["working labels"] = context.send(labels)

    def step(self, context: Context, batch: Batch) -> Tensor:
        if context.stage.deployed:
            return super().step(context, batch)
        working, classes = context.memory["working labels"], len(context.data.classes)
        labels, of_b = working[batch.indices], context.memory["owner"][batch.indices, None] == 1
        a, b = (twin(batch.inputs) for twin in self.twins)
        losses = F.cross_entropy(torch.where(of_b, b, a), labels, reduction="none")
        loss = group_means(losses, labels, classes)[0].sum()
        context.update(loss, *_TWINS)
        confidence, predicted = torch.where(of_b, a, b).detach().softmax(-1).max(-1)
        flips = torch.rand_like(confidence) < (classes * confidence - 1) / (classes - 1)
        working[batch.indices] = torch.where(flips, predicted, labels)
        return loss

    def environments(self, context: Context, split: Visible) -> Tensor:
        predicted = torch.stack([context.logits(split, twin).argmax(-1) for twin in self.twins])
        return (predicted != context.labels(split)).any(0)

    def conclude(self, context: Context) -> None:
        super().conclude(context)
        if not context.stage.deployed:  # The authors tune the twins by this share.
            flipped = context.memory["working labels"].cpu() != context.labels("train")
            context.note(f"The twins flipped {flipped.float().mean():.1%} of the training labels.")
