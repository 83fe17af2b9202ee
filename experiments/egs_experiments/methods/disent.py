"""DisEnt: separate intrinsic from bias features, then swap the latter between examples.

Lee et al., "Learning Debiased Representation via Disentangled Feature Augmentation" (2021).
Two encoders give z_i and z_b, and two heads C_i and C_b read both. w is the weight of ``lff``,
and a tilde marks another example of the batch::

    L_dis  = w · ℓ(C_i[z_i, sg z_b], y)  + bias_weight · GCE(C_b[sg z_i, z_b], y)
    L_swap = w · ℓ(C_i[z_i, sg z̃_b], y) + swap_bias_weight · GCE(C_b[sg z_i, z̃_b], ỹ)
    L = L_dis + swap_weight · L_swap

The swap starts after the share ``swap_from`` of the steps. Only the intrinsic encoder is deployed,
with z_b at its mean.

The learning rate is the recipe's.
"""

from torch import Tensor

from egs.baselines.gce import amplifying_losses
from egs_experiments.methods.base import Method
from egs_experiments.methods.context import Batch, Context
from egs_experiments.methods.parts.swapping import Swapper, SwapSettings
from egs_experiments.recipes.schema import Share


class DisEnt(Method):
    summary = "Learns intrinsic and bias features apart, and swaps the latter between examples"
    paper = "Learning Debiased Representation via Disentangled Feature Augmentation"

    class Options(SwapSettings):
        q: Share = 0.7
        """The exponent of generalised cross-entropy (GCE)."""

    def setup(self, context: Context) -> None:
        self.swapper = Swapper(context, self.options, self._bias_loss)

    def step(self, context: Context, batch: Batch) -> Tensor:
        return self.swapper.step(context, batch)

    def _bias_loss(self, logits: Tensor, labels: Tensor, rows: Tensor) -> Tensor:
        return amplifying_losses(logits, labels, self.options.q).mean()
