"""DFR: after ERM, fit a new head on group-balanced validation data.

Kirichenko et al., "Last Layer Re-Training is Sufficient for Robustness to Spurious Correlations"
(2023). One fit takes equally many examples of every validation group, standardises their features
by the training split's statistics, and minimises::

    ‖W‖₁ + ρ · Σ_i ℓ_i

ρ is the one of ``inverse_strengths`` whose fit on half of the validation split has the best worst
group on the other half. The head is the mean of ``fits`` fits on the whole split. With more than
two classes, each is fitted against the rest.

Unlike in the authors' code, the training statistics also standardise the fits that choose ρ.
"""

import numpy as np
from pydantic import Field

from egs.baselines.dfr import INVERSE_STRENGTHS, dfr_head
from egs.io import InputError, as_input_error
from egs.io.schema import Settings
from egs_experiments.methods.base import Method
from egs_experiments.methods.context import Context, TrainingData
from egs_experiments.methods.parts import groups as grouping
from egs_experiments.methods.parts.heads import Head
from egs_experiments.models.architecture import Classifier
from egs_experiments.recipes.schema import Ratio, Recipe


class DFR(Method):
    summary = "Fits a new head on group-balanced validation data"
    paper = "Last Layer Re-Training is Sufficient for Robustness to Spurious Correlations"
    attributes = ("val",)
    fits_on_validation = True
    divisible = True

    class Options(Settings):
        inverse_strengths: tuple[Ratio, ...] = Field(INVERSE_STRENGTHS, min_length=1)
        """The inverse strengths of the L1 penalty, of which the best is chosen."""
        fits: int = Field(20, ge=1, le=1000)
        """How many fits, each on its own balanced sample, are averaged."""

    def check(self, recipe: Recipe, data: TrainingData, model: Classifier) -> None:
        grouping.require_every_class(data, "val")
        if np.bincount(grouping.labelled_groups(data, "val")).min() < 2:
            raise InputError("it halves each validation group, and one has a single example.")

    def finalise(self, context: Context) -> None:
        training_features, features = context.features("train"), context.features("val")
        with as_input_error():
            head = dfr_head(
                features,
                context.labels("val"),
                grouping.labelled_groups(context.data, "val"),
                training_features=training_features,
                inverse_strengths=self.options.inverse_strengths,
                fits=self.options.fits,
                seed=context.random("refit"),
            )
        Head(*head).deploy(context)
