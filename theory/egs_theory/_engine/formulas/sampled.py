"""Evaluate expressions in float64 on many inputs at once. This finds leads and decides nothing."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, erf, erfinv, gammaln

from egs_theory._engine.formulas.expressions import Expr, approximate, walk

Array: TypeAlias = NDArray[Any]

TIE = 1e-11  # Two numbers are taken as equal if they differ by less than this share.

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "multiply": np.multiply,
    "reciprocal": lambda value: 1 / value,
    "abs": np.abs,
    "maximum": np.maximum,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "erf": erf,
    "erfinv": erfinv,
    "lgamma": gammaln,
    "digamma": digamma,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "choose": np.where,
    "not": np.logical_not,
    "less": lambda left, right: (left < right) & ~tied(left, right),
    "at_most": lambda left, right: (left <= right) | tied(left, right),
    "equal": lambda left, right: tied(left, right),
    "floor": lambda value: np.where(tied(value, np.rint(value)), np.rint(value), np.floor(value)),
    "and": lambda *parts: reduce(np.logical_and, parts),
}
_REDUCTIONS: dict[str, Callable[..., Any]] = {"top": np.max, "all": np.all}


def tied(left: Array, right: Array) -> Any:
    return (left == right) | (np.abs(left - right) < TIE * np.minimum(np.abs(left), np.abs(right)))


def evaluate(
    roots: Iterable[Expr], read: Callable[[Expr], Array], axes: Sequence[str] = ()
) -> dict[Expr, Array]:
    """The value of everything inside ``roots``, given a way to ``read`` a variable.

    The first dimension of a value runs over the inputs, and one more follows for each of ``axes``.
    """
    values: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        for part in walk(roots):
            operands = [values[operand] for operand in part.operands]
            if part.op == "variable":
                values[part] = read(part)
            elif part.op == "truth":
                values[part] = np.bool_(part.payload)
            elif not operands:
                values[part] = np.float64(approximate(part))
            elif part.op == "add":
                values[part] = _without_residue(operands)
            elif part.op == "power":
                values[part] = operands[0] ** float(part.payload)
            elif part.op == "nth":
                values[part] = np.sort(np.broadcast_arrays(*operands), axis=0)[part.payload]
            elif part.op in ("sum", *_REDUCTIONS):
                dimension = 1 + axes.index(part.payload)
                if part.op == "sum":
                    values[part] = _without_residue(
                        np.split(operands[0], operands[0].shape[dimension], dimension)
                    )
                else:
                    values[part] = _REDUCTIONS[part.op](operands[0], dimension, keepdims=True)
            else:
                values[part] = _FUNCTIONS[part.op](*operands)
    return values


def _without_residue(terms: Sequence[Array]) -> Array:
    """A sum, which is zero where its terms cancel but for rounding."""
    total = reduce(np.add, terms)
    scale = reduce(np.maximum, map(np.abs, terms))
    return np.where(np.abs(total) < 1e-14 * scale, 0.0, total)
