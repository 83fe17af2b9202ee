"""IRMv1: no environment should want to rescale the logits.

Arjovsky et al., "Invariant Risk Minimization" (2019). With ``d_i = Σ_k p_i[k]·z_i[k] − z_i[y_i]``::

    L = mean_e R_e + λ_t · mean_e (mean of d over environment e)²

``unbiased`` multiplies the means over two halves of each environment instead, as DomainBed does,
and skips an environment with one example.

The environments are the attribute's values.
"""

from torch import Tensor

from egs.baselines import irm_penalty
from egs_experiments.methods.parts.environments import Invariant


class IRM(Invariant):
    summary = "Penalises a classifier that is not optimal in every environment"
    paper = "Invariant Risk Minimization"

    class Options(Invariant.Options):
        unbiased: bool = False
        """Multiply the means over two halves of each environment, as DomainBed does."""

    def penalty(self, logits: Tensor, labels: Tensor, environments: Tensor) -> Tensor:
        return irm_penalty(logits, labels, environments, self.count, unbiased=self.options.unbiased)
