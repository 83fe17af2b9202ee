"""FairKL: pairs should be equally similar whether or not they share the attribute.

Barbano et al., "Unbiased Supervised Contrastive Learning" (2023), in its cross-entropy variant:
``L = mean ℓ + strength · R``. Pairs are of one class (P) or not (N), and their attributes are
aligned (A) or conflict (C). The default ``form`` is that of the authors' code. There μ_X is the
mean cosine of set X, or 0, and σ_X the deviation of all B² cosines with those outside X zeroed::

    R = (μ_PA − μ_PC)² + (μ_NA − μ_NC)² + κ·((σ_PA − σ_PC)² + (σ_NA − σ_NC)²) − μ_PC + μ_NA

κ is ``spread``. The paper's form, ``"kl"``, fits means m and variances v to the squared distances
of distinct examples, and adds up over P and N::

    ½ · ((v_A + (m_A − m_C)²) / v_C − ln(v_A / v_C) − 1)

The head is a plain linear layer.
"""

from typing import Literal

from pydantic import Field
from torch import Tensor

from egs.baselines import fairkl
from egs.io.schema import Settings
from egs_experiments.methods.parts.pairs import PairRegularised


class FairKL(PairRegularised):
    summary = "Matches the similarities of pairs that share the attribute and pairs that do not"
    paper = "Unbiased Supervised Contrastive Learning"

    class Options(Settings):
        strength: float = Field(1.0, ge=0)
        """The weight of the penalty."""
        spread: float = Field(1.0, ge=0)
        """The weight of the deviations, in the form `"moments"`."""
        form: Literal["moments", "kl"] = "moments"
        """`"moments"` is the penalty in the authors' code, and `"kl"` that in their paper."""

    def regulariser(self, cosines: Tensor, same_class: Tensor, values: Tensor) -> Tensor:
        options = self.options
        strength: float = options.strength
        return strength * fairkl.regulariser(
            cosines, same_class, values, options.spread, options.form
        )
