"""EnD: push apart features that share the attribute, and pull together a class across it.

Tartaglione et al., "EnD: Entangling and Disentangling deep representations for bias correction"
(2021). Over the cosines s of the batch's pairs i < j, of which M share their attribute::

    R_dis = (1/M) · Σ_a |Σ of s over the pairs that both have attribute a|
    R_ent = mean of (1 − s)/2 over the pairs of one class and different attributes
    L = mean ℓ + disentangle · R_dis + entangle · R_ent

A term with no pairs is 0.

Unlike in the authors' code, the head reads plain features and not unit-length ones, and all pairs
count.
"""

from pydantic import Field
from torch import Tensor

from egs.baselines import end
from egs.io.schema import Settings
from egs_experiments.methods.parts.pairs import PairRegularised


class EnD(PairRegularised):
    summary = "Decorrelates features that share the attribute, and aligns each class across it"
    paper = "EnD: Entangling and Disentangling deep representations for bias correction"

    class Options(Settings):
        disentangle: float = Field(0.1, ge=0)
        """The weight of the term that parts examples of one attribute."""
        entangle: float = Field(0.1, ge=0)
        """The weight of the term that joins examples of one class and different attributes."""

    def regulariser(self, cosines: Tensor, same_class: Tensor, values: Tensor) -> Tensor:
        options = self.options
        return end.regulariser(cosines, same_class, values, options.disentangle, options.entangle)
