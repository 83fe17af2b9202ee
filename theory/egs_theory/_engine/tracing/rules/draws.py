"""Random draws, as variables that can take any value that the generator could give."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas import functions as fn
from egs_theory._engine.formulas.expressions import ONE, ZERO, Expr, Kind
from egs_theory._engine.tracing.recorder import Elements, recorder
from egs_theory._engine.tracing.rules.registry import each

DRAWS: dict[str, Kind] = {
    "bernoulli": "logical",
    **dict.fromkeys(("randint", "randint_like", "randperm", "multinomial"), "whole"),
    **dict.fromkeys(("rand", "rand_like", "uniform", "exponential"), "real"),
    **dict.fromkeys(("randn", "randn_like", "normal"), "real"),
}


def normal_draw(shape: Sequence[int], mean: Any, deviation: Any) -> Elements:
    for value in np.asarray(deviation, object).flat:
        recorder().require(ex.at_most(0, value), "normal gets a negative deviation")
    recorder().require_finite(np.asarray(deviation, object).flat, "normal")
    return each(lambda m, s, z: m + s * z, mean, deviation, free_draw("normal", shape, []))


def categorical_draw(shape: Sequence[int], weights: Elements) -> Elements:
    """One place in each row, whose weight is not zero."""
    active = recorder()
    if active.axes or shape[-1] != 1:
        active.refuse("it uses multinomial for several samples, or at any size")
    chosen = active.free("random", shape, "whole")
    for place, row in zip(chosen.flat, weights.reshape(-1, weights.shape[-1]), strict=True):
        is_valid = ex.every(ex.at_most(0, w) & fn.is_finite(w) for w in row)
        is_valid &= ex.some(ex.less(0, w) for w in row)
        active.require(is_valid, "multinomial gets weights that are negative, infinite or all zero")
        allowed = (ex.equal(place, p) & (ex.less(0, w) | ~is_valid) for p, w in enumerate(row))
        active.assumptions += [
            ex.at_most(0, place),
            ex.at_most(place, len(row) - 1),
            ex.some(allowed),
        ]
    return chosen


def free_draw(name: str, shape: Sequence[int], bounds: list[Expr]) -> Elements:
    """``bounds`` are the plain numbers among the operation's arguments."""
    active = recorder()
    values = active.free("random", shape, DRAWS[name])
    drawn = list(dict.fromkeys(values.flat))
    if DRAWS[name] == "whole":
        low, high = (ZERO, *bounds)[-2:]
        active.assumptions += [ex.at_most(low, v) & ex.at_most(v, high - 1) for v in drawn]
    if name == "randperm":
        active.assumptions += [~ex.equal(one, other) for one, other in combinations(drawn, 2)]
    if name in ("rand", "rand_like"):
        active.assumptions += [ex.at_most(0, v) & ex.less(v, 1) for v in drawn]
    if name == "uniform":
        low, high = (*bounds, *(ZERO, ONE)[len(bounds) :])
        active.assumptions += [ex.at_most(low, v) & ex.at_most(v, high) for v in drawn]
    if name == "exponential":
        active.assumptions += [ex.at_most(0, v) for v in drawn]
    return values
