"""LNL: unlearn the attribute, against a head that tries to read it from the features.

Kim et al., "Learning Not to Learn: Training Deep Neural Networks with Biased Data" (2019).
A bias head with ``hidden`` units gives probabilities Q of the attribute a. Each batch has two
updates, and with several attributes each term is their mean::

    the model:      ℓ + entropy · Σ_k Q_k ln Q_k
    the bias head:  −ln Q_a,  while the backbone gets that gradient times −reversal

The bias head reads the pooled features, where the authors' reads an inner map.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from egs.io.schema import Settings
from egs_experiments.methods.base import Method
from egs_experiments.methods.context import Batch, Context, TrainingData
from egs_experiments.methods.parts.networks import require_trainable_features
from egs_experiments.models.architecture import Classifier
from egs_experiments.recipes.schema import Recipe


class LNL(Method):
    summary = "Removes the attribute from the features, against a head that predicts it"
    paper = "Learning Not to Learn: Training Deep Neural Networks with Biased Data"
    attributes = ("train",)

    class Options(Settings):
        entropy: float = Field(0.01, ge=0)
        """The weight of the term that makes the bias head unsure."""
        reversal: float = Field(0.1, ge=0)
        """The size of the reversed gradient that reaches the backbone."""
        hidden: int = Field(64, ge=1, le=65536)
        """The hidden units of the bias head."""

    def check(self, recipe: Recipe, data: TrainingData, model: Classifier) -> None:
        require_trainable_features(model)

    def setup(self, context: Context) -> None:
        width, hidden = context.model.head.in_features, self.options.hidden
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, len(kind.values)))
            for kind in context.data.attribute_kinds
        )
        context.add_optimizer("bias heads", context.add_module("bias heads", self.heads))

    def step(self, context: Context, batch: Batch) -> Tensor:
        loss = super().step(context, batch)
        context.update(self.adversarial_loss(context, batch), "model", "bias heads")
        return loss

    def loss(self, context: Context, batch: Batch) -> Tensor:
        features = context.model.features(batch.inputs)
        logs = [head(features).log_softmax(-1) for head in self.heads]
        certainty = torch.stack([(each.exp() * each).sum(-1) for each in logs]).mean()
        fit = F.cross_entropy(context.model.classify(features), batch.labels)
        return fit.add(certainty, alpha=self.options.entropy)

    def adversarial_loss(self, context: Context, batch: Batch) -> Tensor:
        assert batch.attributes is not None
        features = reverse_gradient(context.model.features(batch.inputs), self.options.reversal)
        pairs = zip(self.heads, batch.attributes.T, strict=True)
        return torch.stack([F.cross_entropy(head(features), a) for head, a in pairs]).mean()


def reverse_gradient(values: Tensor, factor: float) -> Tensor:
    """The same values, whose gradient is multiplied by ``−factor``."""
    return values.detach() - factor * (values - values.detach())
