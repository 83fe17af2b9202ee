"""HEX: project out of the logits whatever an image's texture can explain.

Wang et al., "Learning Robust Representations by Projecting Superficial Statistics Out" (2019).
A learnable co-occurrence matrix of the image's grey ``levels`` gives ``width`` texture features t.
One linear head reads the backbone's h and t. Over a batch::

    F_A = head[h, t],   F_G = head[0, t]
    L = ℓ(F_A − F_G (F_Gᵀ F_G)⁻¹ F_Gᵀ F_A)

The deployed model is ``head[h, 0]``. Grey levels hide a shortcut that is only a hue.

Unlike in the authors' code, only the texture features are normalised, each example by itself, and
the projection is on from the start.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from egs.io.schema import Settings
from egs_experiments.methods.base import Method
from egs_experiments.methods.context import Batch, Context, TrainingData
from egs_experiments.methods.parts import networks
from egs_experiments.models.architecture import Classifier
from egs_experiments.recipes.schema import Recipe
from egs_experiments.runtime.devices import in_double

_LUMA = (0.299, 0.587, 0.114)

_RIDGE = 1e-9


class Texture(nn.Module):
    """From pixels in 0 to 255 to the texture's share of the logits."""

    def __init__(self, levels: int, width: int, classes: int) -> None:
        super().__init__()
        self.steps, self.shades = (nn.Parameter(levels * torch.rand(levels, 1)) for _ in range(2))
        self.hidden = nn.Linear(levels * levels, width)
        self.head = nn.Linear(width, classes, bias=False)

    def forward(self, pixels: Tensor) -> Tensor:
        # Each example is normalised by itself, so that it does not depend on its batch.
        features = F.normalize(self.hidden(self.cooccurrence(pixels).flatten(1)).relu())
        logits: Tensor = self.head(features)
        return logits

    def cooccurrence(self, pixels: Tensor) -> Tensor:
        """``(B, Q, Q)``: the step to the right-hand neighbour against the pixel's own level."""
        grey = torch.einsum("bchw,c->bhw", pixels, pixels.new_tensor(_LUMA))
        levels = (grey * (len(self.shades) - 1) / 255).round()
        own, step = levels[..., :-1].flatten(1)[:, None], levels.diff().flatten(1)[:, None]
        rises, shades = (step - self.steps).clamp(1e-5, 1), (own - self.shades).clamp(1e-5, 1)
        return rises @ shades.mT / own.shape[-1]


class HEX(Method):
    summary = "Projects out of the logits what grey-level texture can explain"
    paper = "Learning Robust Representations by Projecting Superficial Statistics Out"

    class Options(Settings):
        levels: int = Field(16, ge=2, le=256)
        """The grey levels of the co-occurrence matrix."""
        width: int = Field(32, ge=1, le=4096)
        """How many texture features there are."""

    def check(self, recipe: Recipe, data: TrainingData, model: Classifier) -> None:
        networks.require_pixels(recipe, model)
        why = "its projection leaves nothing of a batch with no more examples than classes"
        networks.require_batch(recipe, data, len(data.classes) + 1, why)

    def setup(self, context: Context) -> None:
        texture = Texture(self.options.levels, self.options.width, len(context.data.classes))
        self.texture = context.add_module("texture", texture)
        context.add_optimizer("texture", self.texture)

    def step(self, context: Context, batch: Batch) -> Tensor:
        loss = self.loss(context, batch)
        context.update(loss, "model", "texture")
        return loss

    def loss(self, context: Context, batch: Batch) -> Tensor:
        texture = self.texture(context.preprocessing.restore(batch.inputs))
        both, alone = context.model(batch.inputs) + texture, context.model.head.bias + texture
        return F.cross_entropy(project_out(both, alone), batch.labels)


def project_out(logits: Tensor, columns: Tensor) -> Tensor:
    """The part of ``logits`` that is orthogonal to ``columns``, which may lack rank."""
    wide, basis = in_double(logits), in_double(columns)
    gram = basis.T @ basis
    ridge = _RIDGE * (1 + gram.trace().detach()) * torch.eye(len(gram), device=gram.device)
    fit: Tensor = torch.linalg.solve_ex(gram + ridge, basis.T @ wide).result
    return (wide - basis @ fit).to(logits.dtype).to(logits.device)
