"""DCWP: prune the weights that carry the bias, then fine-tune those that are left.

Park et al., "Training Debiased Subnetworks with Contrastive Weight Pruning" (2023).
A GCE network's mistakes after ``mining_epochs`` are the set S. The model trains by ERM. Then each
weight of its convolutions and linear layers gets a parameter θ, and is kept in a step with the
probability σ(σ(θ)), as in the authors' code, or σ(θ) with ``keep = "single"``::

    prune, for θ alone:       ℓ + sparsity · Σθ + contrast · L_con
    tune, where θ ≥ 0 alone:  ℓ + contrast · L_con

L_con is the supervised contrastive loss whose positives are the members of S in an example's class.
These two stages draw a member of S ``prune_weight`` and ``tuning_weight`` times as often.

Here the GCE network has a stage of its own. On BFFHQ, the authors start from ImageNet weights, at
ten times our learning rate.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from egs.baselines.gce import amplifying_losses
from egs.baselines.groups import masked_mean
from egs.io.arrays import Codes
from egs.io.schema import Settings
from egs_experiments.methods.base import Method
from egs_experiments.methods.context import Batch, Context
from egs_experiments.methods.stages import Stage, preparatory, steady
from egs_experiments.models.architecture import Classifier
from egs_experiments.recipes.schema import OptimizerSettings, Ratio, Recipe, Share

_FIRST_THETA = 1.5


class DCWP(Method):
    summary = "Prunes the weights that carry the bias, guided by a biased network's mistakes"
    paper = "Training Debiased Subnetworks with Contrastive Weight Pruning"

    class Options(Settings):
        mining_epochs: int = Field(4, ge=1)
        """The epochs of the GCE network, whose mistakes are mined."""
        first_epochs: int | None = Field(None, ge=1)
        """The epochs of ERM before pruning. Unless set, the recipe's."""
        prune_epochs: int = Field(4, ge=1)
        """The epochs in which the mask is learnt."""
        tuning_epochs: int = Field(2, ge=1)
        """The epochs in which the weights that are left are tuned."""
        prune_lr: float = Field(0.01, ge=0)
        """The mask's learning rate."""
        tuning_lr_factor: float = Field(0.5, ge=0)
        """The last stage's learning rate, over the recipe's."""
        prune_weight: float = Field(80.0, ge=1)
        """How much more often a mined example is drawn while pruning."""
        tuning_weight: float = Field(50.0, ge=1)
        """How much more often a mined example is drawn while tuning."""
        sparsity: float = Field(1e-9, ge=0)
        """The weight of the penalty on kept weights."""
        contrast: float = Field(0.05, ge=0)
        """The weight of the contrastive loss."""
        temperature: Ratio = 0.07
        """The temperature of the contrastive loss."""
        keep: Literal["double", "single"] = "double"
        """How many sigmoids give a weight's chance of being kept. The authors' code has two."""
        q: Share = 0.7
        """The exponent of generalised cross-entropy (GCE)."""

    def stages(self, recipe: Recipe) -> list[Stage]:
        options = self.options
        tuning = steady(recipe, options.tuning_lr_factor * recipe.optimizer.lr)
        return [
            preparatory("mine", options.mining_epochs, recipe),
            Stage(epochs=options.first_epochs, fresh=True),
            replace(preparatory("prune", options.prune_epochs, recipe), swaps_weights=True),
            Stage("tune", options.tuning_epochs, optimizer=tuning),
        ]

    def setup(self, context: Context) -> None:
        if context.stage.name != "prune":
            return
        self._outputs = _Outputs(context.model)
        self.weights = {
            f"{name}.weight": layer.weight
            for name, layer in self._outputs.named_modules()
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.weight.requires_grad
        }
        starts = (torch.full_like(each, _FIRST_THETA) for each in self.weights.values())
        self.thetas = context.add_module("thetas", nn.ParameterList(starts))
        settings = OptimizerSettings(
            lr=self.options.prune_lr, weight_decay=0, schedule="constant", warmup_epochs=0
        )
        context.add_optimizer("thetas", self.thetas, settings)
        self._mined = context.memory["mined"].to(context.device)

    def sample(self, context: Context, random: np.random.Generator) -> Codes:
        options = self.options
        weight = {"prune": options.prune_weight, "tune": options.tuning_weight}.get(
            context.stage.name
        )
        if weight is None:
            return super().sample(context, random)
        weights = np.where(context.memory["mined"].numpy(), weight, 1.0)
        return random.choice(len(weights), len(weights), p=weights / weights.sum())

    def step(self, context: Context, batch: Batch) -> Tensor:
        if context.stage.name != "prune":
            loss = super().step(context, batch)
            if context.stage.name == "tune":
                self._zero_pruned()
            return loss
        masked = {
            name: weight.detach() * draw_mask(theta, self.options.keep)
            for (name, weight), theta in zip(self.weights.items(), self.thetas, strict=True)
        }
        features, logits = torch.func.functional_call(self._outputs, masked, batch.inputs)
        penalty = torch.stack([theta.sum() for theta in self.thetas]).sum()
        loss = self._fit(features, logits, batch).add(penalty, alpha=self.options.sparsity)
        context.update(loss, "thetas")
        return loss

    def loss(self, context: Context, batch: Batch) -> Tensor:
        if context.stage.name == "mine":
            logits = context.model(batch.inputs)
            return amplifying_losses(logits, batch.labels, self.options.q).mean()
        if context.stage.name == "tune":
            features, logits = self._outputs(batch.inputs)
            return self._fit(features, logits, batch)
        return super().loss(context, batch)

    def conclude(self, context: Context) -> None:
        if context.stage.name == "mine":
            context.memory["mined"] = context.logits("train").argmax(-1) != context.labels("train")
            if not context.memory["mined"].any():
                context.note("The GCE network made no mistakes to learn from. Lower mining_epochs.")
        elif context.stage.name == "prune":
            self._zero_pruned()
            if not any((theta < 0).any() for theta in self.thetas):
                context.note("No weight was pruned. Raise prune_epochs or prune_lr.")

    def observations(self, context: Context) -> dict[str, Tensor]:
        return {"mined": context.memory["mined"]}

    def _fit(self, features: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        mined, options = self._mined[batch.indices], self.options
        contrastive = contrastive_loss(features, batch.labels, mined, options.temperature)
        return F.cross_entropy(logits, batch.labels).add(contrastive, alpha=options.contrast)

    @torch.no_grad()
    def _zero_pruned(self) -> None:
        """The zeros are in the weights themselves, so the deployed model needs no mask."""
        for weight, theta in zip(self.weights.values(), self.thetas, strict=True):
            weight.masked_fill_(theta < 0, 0)


class _Outputs(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        features = self.model.features(inputs)
        return features, self.model.classify(features)


def draw_mask(theta: Tensor, keep: str) -> Tensor:
    """Zeros and ones, with the gradient of their relaxation by logistic noise."""
    location = theta.sigmoid() if keep == "double" else theta
    soft = (location + torch.rand_like(theta).logit(eps=1e-7)).sigmoid()
    return (soft > 0.5) + (soft - soft.detach())


def contrastive_loss(features: Tensor, labels: Tensor, mined: Tensor, temperature: float) -> Tensor:
    """The mean over the examples that have a positive, or 0 if none has."""
    unit, itself = F.normalize(features), torch.eye(len(labels), device=labels.device).bool()
    logs = (unit @ unit.T / temperature).masked_fill(itself, -1e9).log_softmax(-1)
    positives = (labels[:, None] == labels) & mined & ~itself
    counts = positives.sum(1)
    return masked_mean(-(logs * positives).sum(1) / counts.clamp(min=1), counts > 0)
