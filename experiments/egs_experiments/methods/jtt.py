"""JTT: train twice, the second time with the first model's mistakes repeated.

Liu et al., "Just Train Twice: Improving Group Robustness without Training Group Information"
(2021). ERM runs for T = ``first_epochs``, and S is the training examples that it then gets wrong,
without augmentation. A new model trains on ``N + (λ − 1)·|S|`` examples, in which each member of S
occurs λ = ``repeats`` times. So in expectation::

    L = Σ w_i·ℓ_i / Σ w_i,  with w = λ on S and 1 elsewhere

In the authors' code, a mistake occurs λ + 1 times.
"""

import numpy as np
from pydantic import Field
from torch import Tensor

from egs.baselines import jtt_weights
from egs.io.arrays import Codes
from egs.io.schema import Settings
from egs_experiments.methods.base import Method
from egs_experiments.methods.context import Context
from egs_experiments.methods.stages import Stage, preparatory
from egs_experiments.recipes.schema import Recipe


class JTT(Method):
    summary = "Trains again, with a first model's mistakes repeated"
    paper = "Just Train Twice: Improving Group Robustness without Training Group Information"
    divisible = True

    class Options(Settings):
        first_epochs: int = Field(1, ge=1)
        """The epochs of the first model."""
        repeats: int = Field(50, ge=1, le=1000)
        """How often each of its mistakes occurs in all. The authors' λ is one less."""

    def stages(self, recipe: Recipe) -> list[Stage]:
        return [preparatory("identify", self.options.first_epochs, recipe), Stage(fresh=True)]

    def sample(self, context: Context, random: np.random.Generator) -> Codes:
        if not context.stage.deployed:
            return super().sample(context, random)
        counts = jtt_weights(context.memory["mistakes"], self.options.repeats).numpy()
        return random.permutation(np.arange(len(counts)).repeat(counts))

    def conclude(self, context: Context) -> None:
        if context.stage.deployed:
            return
        context.memory["mistakes"] = context.logits("train").argmax(-1) != context.labels("train")
        if not context.memory["mistakes"].any():
            context.note("The first model made no mistakes, so this is ERM. Lower first_epochs.")

    def observations(self, context: Context) -> dict[str, Tensor]:
        return {"mistakes": context.memory["mistakes"]}
