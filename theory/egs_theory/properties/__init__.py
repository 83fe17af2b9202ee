"""Claims about a whole model, for ``settle`` or a ledger.

``x`` is an example input: a tensor, or a tuple or dict of them, which is spread over the function's
parameters. ``true`` covers every input of the same shapes, with the model's present weights.
``false`` comes with inputs on which the real code fails. A check leaves the model, its buffers and
the random state as they were.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from egs_theory._engine import ClaimError, SelfSettling
from egs_theory.properties._dependence.claims import Along
from egs_theory.properties._dependence.padding import Padding
from egs_theory.properties._equality.claims import Equivalent
from egs_theory.properties._finite import Finite
from egs_theory.properties._gradients.derivative import RightGradient
from egs_theory.properties._gradients.training import TrainsEveryParameter

__all__ = [
    "batch_independent",
    "causal",
    "equivalent",
    "finite",
    "gradient_is_right",
    "ignores_padding",
    "trains_every_parameter",
]


def causal(f: Callable[..., Any], x: Any, *, dim: int = 1) -> SelfSettling:
    """No output position depends on a later input position, along ``dim``."""
    return Along(_function(f), x, dim, both_ways=False)


def batch_independent(f: Callable[..., Any], x: Any, *, dim: int = 0) -> SelfSettling:
    """No row's output depends on another row, along ``dim``."""
    return Along(_function(f), x, dim, both_ways=True)


def ignores_padding(f: Callable[..., Any], x: Any, mask: Tensor) -> SelfSettling:
    """``f(x, mask)`` does not depend on ``x`` where the mask is 0.

    The mask is laid along the first dimensions of ``x`` that have its sizes. If an output has such
    dimensions too, and they are shown to hold positions, its padded positions are left out.
    """
    return Padding(_function(f), x, mask)


def equivalent(f: Callable[..., Any], g: Callable[..., Any], x: Any) -> SelfSettling:
    """``f`` and ``g`` give the same outputs, apart from rounding."""
    return Equivalent(_function(f), _function(g), x)


def gradient_is_right(f: Callable[..., Any], x: Any) -> SelfSettling:
    """``backward`` gives the derivative of ``forward``, by the inputs and by the parameters."""
    return RightGradient(_function(f), x)


def trains_every_parameter(module: nn.Module, x: Any) -> SelfSettling:
    """Each parameter that asks for a gradient gets one that is more than rounding noise."""
    return TrainsEveryParameter(module, x)


def finite(f: Callable[..., Any], x: Any) -> SelfSettling:
    """No finite input of ``x``'s type gives NaN or infinity. It can be refuted, and not proved."""
    return Finite(_function(f), x)


def _function(f: Any) -> Any:
    if not callable(f):
        raise ClaimError(
            f"Expected a function or a module, not an object of type {type(f).__name__}."
        )
    return f
