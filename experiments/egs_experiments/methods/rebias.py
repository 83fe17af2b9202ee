"""ReBias: make the features independent of those of a network that sees only small patches.

Bahng et al., "Learning De-biased Representations with Biased Representations" (2020).
The network g reads each ``patch`` × ``patch`` pixels by themselves, and pools the results. H is the
unbiased HSIC between its features and the model's, with Gaussian kernels. They update in turn::

    g:          ℓ_g − biased_strength · H
    the model:  ℓ + strength · H

Each kernel's σ² is the median squared distance within the batch, unless ``bandwidth`` gives σ.

The authors use BagNet for g.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from egs.io import InputError
from egs.io.schema import Settings
from egs_experiments.methods.base import Method
from egs_experiments.methods.context import Batch, Context, TrainingData
from egs_experiments.methods.parts import networks
from egs_experiments.models.architecture import Classifier
from egs_experiments.recipes.schema import Ratio, Recipe


class PatchNetwork(nn.Module):
    def __init__(self, patch: int, width: int, classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([3, width // 8, width // 4, width // 2, width]):
            size = 1 if layers else patch
            convolution = nn.Conv2d(inputs, outputs, size, stride=size, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
        self.features = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(width, classes)


class ReBias(Method):
    summary = "Makes the features independent of those of a network that sees only patches"
    paper = "Learning De-biased Representations with Biased Representations"

    class Options(Settings):
        strength: float = Field(1.0, ge=0)
        """The weight of the model's dependence on the patch network."""
        biased_strength: float = Field(1.0, ge=0)
        """The weight of the patch network's reward for that dependence."""
        bandwidth: Ratio | None = None
        """The kernels' width. Unless set, each batch's median distance."""
        patch: int = Field(8, ge=1)
        """The side of a patch, in pixels."""
        width: int = Field(128, ge=8, le=4096)
        """The features of the patch network."""

    def check(self, recipe: Recipe, data: TrainingData, model: Classifier) -> None:
        networks.require_pixels(recipe, model)
        networks.require_trainable_features(model)
        networks.require_batch(recipe, data, 4, "its estimate of HSIC needs four examples")
        if self.options.patch >= recipe.images.size:
            raise InputError(
                "its patches must be smaller than the image. Lower method.rebias.patch."
            )

    def setup(self, context: Context) -> None:
        biased = PatchNetwork(self.options.patch, self.options.width, len(context.data.classes))
        self.biased = context.add_module("biased", biased)
        context.add_optimizer("biased", self.biased)

    def step(self, context: Context, batch: Batch) -> Tensor:
        options = self.options
        # The model does not change during g's update, so one pass through it serves both.
        features, local = context.model.features(batch.inputs), self.biased.features(batch.inputs)
        own = kernel(features, options.bandwidth)
        dependence = hsic(own.detach(), kernel(local, options.bandwidth))
        fit = F.cross_entropy(self.biased.head(local), batch.labels)
        context.update(fit - options.biased_strength * dependence, "biased")

        with torch.no_grad():
            theirs = kernel(self.biased.features(batch.inputs), options.bandwidth)
        fit = F.cross_entropy(context.model.classify(features), batch.labels)
        loss = fit.add(hsic(own, theirs), alpha=options.strength)
        context.update(loss)
        return loss


def kernel(features: Tensor, bandwidth: float | None) -> Tensor:
    """``exp(−|a_i − a_j|² / 2σ²)``, with zeros on the diagonal."""
    squares = (features[:, None] - features).square().sum(-1)
    first, second = torch.triu_indices(len(squares), len(squares), 1, device=squares.device)
    variance = bandwidth**2 if bandwidth else squares.detach()[first, second].median() + 1e-12
    return (-squares / (2 * variance)).exp() * (1 - torch.eye(len(squares), device=squares.device))


def hsic(first: Tensor, second: Tensor) -> Tensor:
    """The unbiased estimate from two kernels with empty diagonals. It can be negative."""
    m = len(first)
    total = (
        (first * second).sum()
        + first.sum() * second.sum() / ((m - 1) * (m - 2))
        - 2 * (first.sum(0) @ second.sum(1)) / (m - 2)
    )
    return total / (m * (m - 3))
