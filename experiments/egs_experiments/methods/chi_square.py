"""The χ² model: classify by prototypes that mix ordinary examples with ones learned late.

Zhang et al., "Learning Debiased Representations via Conditional Attribute Interpolation" (2023).
A reconstruction: only the loop of its second stage is public.

A first model trains by ERM. With b an example's strongest wrong class, and t the share of the steps
taken, its score is the mean of p[b] weighted by ``exp(−decay·t)`` plus that of p[y] weighted by
``exp(decay·t)``. The top ``pool`` share of each class form the pool. A new model then trains with
prototypes ``P(γ) = γ · pool mean + (1 − γ) · batch mean``, and logits cosine / ``temperature``::

    L = ω · ℓ(mostly the batch, against P(γ)) + (1 − ω) · ℓ(mostly the pool, against P(1 − γ))

γ is ``mix``, ω is ``balance``, and "mostly" is the weight ``purity``. The deployed head is a moving
average of P(½) at unit length, so it picks the nearest prototype.

The score, the prototypes and the defaults are ours.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from egs.io.schema import Settings
from egs_experiments.methods.base import Method
from egs_experiments.methods.context import Batch, Context, TrainingData
from egs_experiments.methods.parts.networks import require_trainable_features
from egs_experiments.methods.stages import Stage, preparatory
from egs_experiments.models.architecture import Classifier
from egs_experiments.recipes.schema import Ratio, Recipe, Share


class ChiSquare(Method):
    summary = "Classifies by prototypes that mix ordinary examples with ones learned late"
    paper = "Learning Debiased Representations via Conditional Attribute Interpolation"
    reconstruction = True

    class Options(Settings):
        first_epochs: int | None = Field(None, ge=1)
        """The epochs of the ERM model that scores the examples. Unless set, the recipe's."""
        decay: float = Field(5.0, ge=0, le=30)
        """How sharply the score looks at the start and the end of that training."""
        pool: Share = 0.02
        """The share of each class, with the top scores, that forms the pool."""
        mix: float = Field(0.8, ge=0, le=1)
        """The pool's weight in the prototypes that the batch is held against."""
        purity: float = Field(0.8, ge=0, le=1)
        """The weight of the main source in each of the two mixed batches."""
        balance: float = Field(0.5, ge=0, le=1)
        """The weight of the first of the two losses."""
        temperature: Ratio = 0.1
        """Divides the cosines to the prototypes."""
        head_rate: Share = 0.2
        """How fast the deployed head follows the prototypes."""

    def check(self, recipe: Recipe, data: TrainingData, model: Classifier) -> None:
        require_trainable_features(model)

    def stages(self, recipe: Recipe) -> list[Stage]:
        epochs = self.options.first_epochs or recipe.training.epochs
        return [preparatory("watch", epochs, recipe), Stage(fresh=True)]

    def setup(self, context: Context) -> None:
        labels, classes = context.data.labels["train"], len(context.data.classes)
        if context.stage.deployed:
            pooled = context.memory["pool"].numpy()
            self._pools = [np.flatnonzero(pooled & (labels == k)) for k in range(classes)]
            context.model.head.bias.detach().zero_()
        else:
            # Sums of each example's probabilities: with early, equal and late weights.
            context.memory["curves"] = torch.zeros(3, len(labels), classes, device=context.device)

    def step(self, context: Context, batch: Batch) -> Tensor:
        if not context.stage.deployed:
            return self._watch(context, batch)
        model, options = context.model, self.options
        features = model.features(batch.inputs)
        model.classify(features)  # No loss reads the head, but this is where EGS acts on it.
        random = context.random("pool")
        each = math.ceil(len(features) / len(self._pools))
        rows = np.concatenate([random.choice(pool, each) for pool in self._pools])
        pool = context.batch(rows, "pool")
        loss, middle = self.prototype_loss(
            features, batch.labels, model.features(pool.inputs), pool.labels
        )
        context.update(loss)
        with torch.no_grad():
            scale = options.temperature * features.norm(dim=1).mean().clamp(min=1e-6)
            model.head.weight.lerp_(F.normalize(middle) / scale, options.head_rate)
        return loss

    def prototype_loss(
        self, features: Tensor, labels: Tensor, pooled: Tensor, pooled_labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The loss and P(½). The pool has every class, and stands in where the batch lacks one."""
        options, classes = self.options, len(self._pools)
        rare = _class_means(pooled, pooled_labels, features.new_zeros(classes, 1))
        usual = _class_means(features, labels, rare)

        def against(mix: float, batch_weight: float) -> Tensor:
            prototypes = F.normalize(usual.lerp(rare, mix)) / options.temperature
            own, theirs = (
                F.cross_entropy(F.normalize(queries) @ prototypes.T, targets)
                for queries, targets in ((features, labels), (pooled, pooled_labels))
            )
            return theirs.lerp(own, batch_weight)

        first = against(options.mix, options.purity)
        second = against(1 - options.mix, 1 - options.purity)
        return second.lerp(first, options.balance), usual.lerp(rare, 0.5)

    def conclude(self, context: Context) -> None:
        if context.stage.deployed:
            return
        labels = context.labels("train")
        scores = crossing_scores(context.memory.pop("curves").cpu(), labels)
        pool = torch.zeros_like(labels, dtype=torch.bool)
        for label in range(len(context.data.classes)):
            rows = (labels == label).nonzero()[:, 0]
            size = math.ceil(round(self.options.pool * len(rows), 6))
            pool[rows[scores[rows].argsort(descending=True, stable=True)[:size]]] = True
        context.memory["pool"] = pool

    def observations(self, context: Context) -> dict[str, Tensor]:
        return {"pool": context.memory["pool"]}

    def _watch(self, context: Context, batch: Batch) -> Tensor:
        logits = context.model(batch.inputs)
        growth = math.exp(self.options.decay * context.step / context.stage_steps)
        weights = logits.new_tensor([1 / growth, 1, growth]).view(3, 1, 1)
        context.memory["curves"].index_add_(1, batch.indices, weights * logits.detach().softmax(-1))
        loss = F.cross_entropy(logits, batch.labels)
        context.update(loss)
        return loss


def _class_means(features: Tensor, labels: Tensor, otherwise: Tensor) -> Tensor:
    members = F.one_hot(labels, len(otherwise)).to(features.dtype).T
    counts = members.sum(1, keepdim=True)
    return (members @ features / counts.clamp(min=1)).where(counts > 0, otherwise)


def crossing_scores(curves: Tensor, labels: Tensor) -> Tensor:
    """Above 1 for an example that went from a wrong class to its own, and 0 for one never seen."""
    early, overall, late = curves / curves.sum(-1, keepdim=True).clamp(min=1e-30)
    rival = overall.scatter(1, labels[:, None], -1).argmax(1, keepdim=True)
    scores: Tensor = early.gather(1, rival) + late.gather(1, labels[:, None])
    return scores[:, 0]
