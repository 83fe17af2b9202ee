"""MaskTune: black out what a trained model looks at, and fine-tune it on the rest.

Asgari et al., "MaskTune: Mitigating Spurious Correlations by Forcing to Explore" (2022).
After ERM, a frozen copy of the model gives each image the XGradCAM map M of its predicted class,
which for a linear head on a pooled map is Grad-CAM. A pixel is set to black where::

    M > mean + deviations · SD,  both over the positive entries of M

The model then trains on these images for one pass, at ``tuning_lr_factor`` times the recipe's rate.

Unlike in the authors' code, the last epoch's model makes the masks, after augmentation.
"""

from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor

from egs.baselines.guidance import exploitation
from egs.io.schema import Settings
from egs_experiments.inputs.preprocessing import enlarge
from egs_experiments.methods.base import Method
from egs_experiments.methods.context import Batch, Context, TrainingData
from egs_experiments.methods.parts import networks
from egs_experiments.methods.stages import Stage, steady
from egs_experiments.models.architecture import Classifier
from egs_experiments.recipes.schema import Recipe
from egs_experiments.runtime.devices import in_double


class MaskTune(Method):
    summary = "Fine-tunes on images in which what the model looked at is blacked out"
    paper = "MaskTune: Mitigating Spurious Correlations by Forcing to Explore"
    divisible = True

    class Options(Settings):
        deviations: float = Field(2.0, ge=0)
        """A pixel is masked if its saliency is this many standard deviations above the mean."""
        tuning_lr_factor: float = Field(0.1, ge=0)
        """The last stage's learning rate, over the recipe's."""

    def check(self, recipe: Recipe, data: TrainingData, model: Classifier) -> None:
        networks.require_pixels(recipe, model)
        networks.require_pooled_maps(recipe, model)

    def stages(self, recipe: Recipe) -> list[Stage]:
        tuning = steady(recipe, self.options.tuning_lr_factor * recipe.optimizer.lr)
        return [Stage(), Stage("masked", 1, optimizer=tuning, one_pass=True)]

    def setup(self, context: Context) -> None:
        if context.stage.name == "masked":
            self.first = context.add_network("first")
            self.first.load_state_dict(context.model.state_dict())

    def transform(self, context: Context, batch: Batch) -> Batch:
        """Masks are made after augmentation, so they stay aligned and need no storage."""
        if context.stage.name != "masked":
            return batch
        with networks.held_fixed(self.first):
            maps = self.first.maps(batch.inputs)
            predicted = self.first.classify(maps.mean((2, 3))).argmax(-1)
            heat = exploitation(maps, self.first.head.weight[predicted])
        heat = enlarge(heat.view(len(maps), *maps.shape[2:]), batch.inputs.shape[-1])[:, None]
        black = context.preprocessing.normalize(batch.inputs.new_zeros(1, 3, 1, 1))
        masked = batch.inputs.where(~outliers(heat, self.options.deviations), black)
        return replace(batch, inputs=masked)


def outliers(heat: Tensor, deviations: float) -> Tensor:
    """Where each example's map stands out from its positive entries."""
    positive = in_double(heat.flatten(1).where(heat.flatten(1) > 0, torch.nan))
    mean = positive.nanmean(1, keepdim=True)
    spread = (positive - mean).square().nanmean(1, keepdim=True).sqrt()
    # The margin keeps rounding in a constant map from counting as structure.
    return (positive > mean * (1 + 1e-6) + deviations * spread).view_as(heat).to(heat.device)
