"""SiFER: make the early layers forget whatever already predicts the class there.

Tiwari and Shenoy, "Overcoming Simplicity Bias in Deep Networks using a Feature Sieve" (2023).
An auxiliary classifier with logits v reads the map after one ``stage`` of a ResNet. On each batch:

1. It alone descends the cross-entropy of v.
2. Every ``forget_every`` steps, the layers up to that stage alone descend
   ``L_f = mean_i −(1/C) · Σ_k ln softmax(v_i)[k]``.
3. The model takes ERM's step.

Only the third update changes the backbone's batch-norm statistics.

Unlike in the authors' code, those statistics are not frozen.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from timm.models import ResNet
from torch import Tensor, nn

from egs.io import InputError
from egs.io.schema import Settings
from egs_experiments.methods.base import Method
from egs_experiments.methods.context import Batch, Context, TrainingData
from egs_experiments.methods.parts.networks import trains
from egs_experiments.models.architecture import Classifier, resnet_layers
from egs_experiments.recipes.schema import OptimizerSettings, Recipe


class Auxiliary(nn.Module):
    """Blocks of two convolutions, all but the first with a skip; pooling; a linear layer."""

    def __init__(self, channels: int, width: int, depth: int, classes: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.Sequential(*_convolution(inputs, width), nn.ReLU(), *_convolution(width, width))
            for inputs in [channels, *[width] * (depth - 1)]
        )
        self.output = nn.Linear(width, classes)

    def forward(self, maps: Tensor) -> Tensor:
        for index, block in enumerate(self.blocks):
            maps = (block(maps) + maps if index else block(maps)).relu()
        logits: Tensor = self.output(maps.mean((2, 3)))
        return logits


class SiFER(Method):
    summary = "Erases from the early layers what an auxiliary classifier can read there"
    paper = "Overcoming Simplicity Bias in Deep Networks using a Feature Sieve"

    class Options(Settings):
        stage: int = Field(1, ge=1, le=4)
        """The ResNet stage whose output the auxiliary classifier reads."""
        depth: int = Field(2, ge=1, le=16)
        """The blocks of the auxiliary classifier."""
        width: int = Field(256, ge=1, le=4096)
        """Its channels."""
        auxiliary_lr: float = Field(0.01, ge=0)
        """Its learning rate."""
        forget_lr: float = Field(0.01, ge=0)
        """The learning rate at which the early layers forget."""
        forget_every: int = Field(5, ge=1)
        """The steps from one forgetting to the next."""

    def check(self, recipe: Recipe, data: TrainingData, model: Classifier) -> None:
        if not isinstance(model.backbone, ResNet):
            raise InputError(
                f"it reads a ResNet's inner feature maps, and {recipe.model.backbone} has none. "
                "Train a ResNet on images."
            )
        if not trains(self._early_layers(model)):
            raise InputError(
                f"it changes the layers up to stage {self.options.stage}, and those are frozen. "
                'Set model.trainable="all", or choose a later stage.'
            )

    def setup(self, context: Context) -> None:
        options, backbone = self.options, context.model.backbone
        assert isinstance(backbone, ResNet)
        channels = backbone.feature_info[options.stage]["num_chs"]
        auxiliary = Auxiliary(channels, options.width, options.depth, len(context.data.classes))
        self.auxiliary = context.add_module("auxiliary", auxiliary)
        self.early = self._early_layers(context.model)
        context.add_optimizer("auxiliary", self.auxiliary, _sgd(options.auxiliary_lr, 0.9, 1e-4))
        context.add_optimizer("forget", self.early, _sgd(options.forget_lr, 0, 0))

    def step(self, context: Context, batch: Batch) -> Tensor:
        forgets = context.step % self.options.forget_every == 0
        statistics = {name: buffer.clone() for name, buffer in self.early.named_buffers()}
        with torch.set_grad_enabled(forgets):  # The first update leaves these maps as they are.
            maps = torch.func.functional_call(self.early, statistics, batch.inputs)
        context.update(F.cross_entropy(self.auxiliary(maps.detach()), batch.labels), "auxiliary")
        if forgets:
            context.update(-self.auxiliary(maps).log_softmax(-1).mean(), "forget")
        return super().step(context, batch)

    def _early_layers(self, model: Classifier) -> nn.Sequential:
        layers = list(resnet_layers(model.backbone).values())
        *_, last = model.backbone.get_submodule(f"layer{self.options.stage}").children()
        end = layers.index(last) + 1
        return nn.Sequential(*layers[model.stem_length : end])


def _convolution(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)]


def _sgd(lr: float, momentum: float, weight_decay: float) -> OptimizerSettings:
    return OptimizerSettings(
        name="sgd",
        lr=lr,
        momentum=momentum,
        weight_decay=weight_decay,
        schedule="constant",
        warmup_epochs=0,
    )
