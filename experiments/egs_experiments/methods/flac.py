"""FLAC: make features similar exactly where a bias encoder's are not.

Sarridis et al., "FLAC: Fairness-Aware Representation Learning by Suppressing Attribute-Class
Associations" (2025). On unit-length features, ``K(u, v) = 1 / (1 + (‖u − v‖² + 1e-6)^(δ/2))`` gives
K_h for the model and K_b for the encoder, and t is the middle of K_b's range. S is the pairs of one
class with K_b < t, and those of two classes with K_b > t. Normalised over each row's pairs in S,
P is ``1 − K_b`` and Q is ``K_h``::

    L = ω · mean ℓ + α · mean over S of (P − Q) · (ln P − ln Q)

α is ``strength``, ω ``fit_weight`` and δ ``power``. Several attributes' penalties are averaged.
The mean is over pairs, so α must grow with the batch.

``power`` defaults to 1, while the authors mostly use 0.5.
"""

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from egs.baselines import flac_penalty
from egs_experiments.methods.context import Batch, Context
from egs_experiments.methods.parts.bias_encoders import WithBiasEncoders


class FLAC(WithBiasEncoders):
    summary = "Makes features similar where a bias encoder's are not"
    paper = (
        "FLAC: Fairness-Aware Representation Learning by Suppressing Attribute-Class Associations"
    )

    class Options(WithBiasEncoders.Options):
        strength: float = Field(1000.0, ge=0)
        """The weight of the penalty. It must grow with the batch."""
        fit_weight: float = Field(1.0, ge=0)
        """The weight of the cross-entropy. The authors use 0.01 on faces, and otherwise 1."""
        power: float = Field(1.0, gt=0, le=2)
        """The power of the distance in the kernel. Three of the authors' four scripts use 0.5."""

    def loss(self, context: Context, batch: Batch) -> Tensor:
        options, features = self.options, context.model.features(batch.inputs)
        biases = self.bias_features(batch)
        penalty = flac_penalty(features, batch.labels, biases, power=options.power)
        fit = F.cross_entropy(context.model.classify(features), batch.labels)
        loss: Tensor = options.fit_weight * fit + options.strength * penalty
        return loss
