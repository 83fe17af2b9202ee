"""Forget how the inner parts of a claim were computed, and keep only their ranges.

That a gate marks two of three values does not depend on those being products of a softmax, and
the solver is far quicker without them. What holds for any value of a part holds for the real one.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import reduce

from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas.expressions import Expr, Variable
from egs_theory._engine.proving.lowering import FUNCTIONS, Lowering
from egs_theory._engine.proving.ranges import Range

_CURVED = {"power", "reciprocal", "sqrt", "exp", "log", *FUNCTIONS}


def stand_ins(lowering: Lowering, roots: Sequence[Expr], depth: int) -> dict[Expr, Expr]:
    """A new variable for each finite nonlinear part that lies under ``depth`` others."""
    parts = list(ex.walk(roots))
    levels = dict.fromkeys(roots, 0)
    found: dict[Expr, Expr] = {}
    for part in (part for part in reversed(parts) if part in levels):
        nonlinear = _is_nonlinear(part)
        if nonlinear and levels[part] >= depth and lowering.value(part).always_finite:
            found[part] = ex.variable(Variable(f"part {len(found)}", (), "real", "tie"))
            continue
        below = levels[part] + nonlinear
        for operand in part.operands:
            levels[operand] = min(levels.get(operand, below), below)
    return found


def ranges_of(lowering: Lowering, parts: dict[Expr, Expr]) -> Iterator[Expr]:
    by_form: dict[Expr, Range] = {}
    for part in ex.walk(parts):
        by_form[part] = _range_by_form(part, [by_form[operand] for operand in part.operands])
    for part, variable in parts.items():
        value = lowering.value(part)
        bounds = lowering.algebra.range(value.real).meet(Range.with_signs(value.signs))
        bounds = bounds.meet(by_form[part])
        if isinstance(bounds.low, int | Fraction):
            yield (ex.less if bounds.low_open else ex.at_most)(bounds.low, variable)
        if isinstance(bounds.high, int | Fraction):
            yield (ex.less if bounds.high_open else ex.at_most)(variable, bounds.high)


def _range_by_form(part: Expr, operands: list[Range]) -> Range:
    """The algebra writes 1/(1 + e⁻ˣ) as eˣ/(eˣ + 1), which hides that it is below 1."""
    match part.op if part.finite else None:
        case "number":
            return Range.at(part.payload)
        case "add":
            return reduce(Range.plus, operands)
        case "multiply":
            return operands[0].times(operands[1])
        case "reciprocal":
            return operands[0].power(-1)
        case "exp":
            return Range(0)
        case "choose":
            return operands[1].hull(operands[2])
    return FUNCTIONS.get(part.op, Range())


def is_quotient(part: Expr) -> bool:
    return part.op == "multiply" and any(operand.op == "reciprocal" for operand in part.operands)


def _is_nonlinear(part: Expr) -> bool:
    is_product = part.op == "multiply" and not any(operand.closed for operand in part.operands)
    return not part.closed and (is_product or part.op in _CURVED)
