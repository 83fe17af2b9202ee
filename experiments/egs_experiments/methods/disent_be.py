"""DisEnt+BE: DisEnt, with a bias encoder that sees only the examples that an ensemble finds easy.

Lee et al., "Revisiting the Importance of Amplifying Bias for Debiasing" (2023).
Each GCE term of ``disent`` becomes the mean cross-entropy over the bias-amplified set. In the swap,
membership is that of the example that gave the bias features.

The ensemble's final weights vote, without augmentation.
"""

from torch import Tensor

from egs_experiments.methods.context import Batch, Context
from egs_experiments.methods.lff_be import LfFBE
from egs_experiments.methods.parts.bias_ensemble import WithBiasEnsemble
from egs_experiments.methods.parts.swapping import Swapper, SwapSettings


class DisEntBE(WithBiasEnsemble):
    summary = "DisEnt, whose bias encoder learns only what an ensemble finds easy"
    paper = LfFBE.paper

    class Options(SwapSettings, WithBiasEnsemble.Options):
        pass

    def setup_after_vote(self, context: Context) -> None:
        self.swapper = Swapper(context, self.options, self.amplified_loss)

    def step_after_vote(self, context: Context, batch: Batch) -> Tensor:
        return self.swapper.step(context, batch)
