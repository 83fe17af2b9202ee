"""Before a proof counts, the untouched claim is run where a mistake in its formulas would show.

That is at inputs that meet the premises: ordinary ones, one on each path, and some on and
beside the boundary of each comparison and kink. The solver finds boundaries that no draw hits.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from egs_theory._engine import places
from egs_theory._engine.claim import Draw, approximately
from egs_theory._engine.clock import Clock
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas.expressions import TRUE, Expr
from egs_theory._engine.observing import Observer
from egs_theory._engine.proving.prover import Prover
from egs_theory._engine.searching.formula import Formula
from egs_theory._engine.searching.hunt import Hunt, is_mild
from egs_theory._engine.tracing.operations import has_translation

_ORDINARY, _MOST_PATHS, _MOST_BOUNDARIES, _MOST_SOLVED = 3, 12, 24, 6
_LARGEST_TO_SOLVE = 600  # The parts of a formula
# The trace has plain operations in place of these, which ask for nothing else.
_STOOD_IN_FOR = (
    *("_scaled_dot_product_flash_attention_for_cpu", "mkldnn_rnn_layer", "_foreach_"),
    *("_local_scalar_dense", "_record_function", "set", "equal", "allclose", "is_same_size"),
)


def complaint_about(formula: Formula, hunt: Hunt, clock: Clock, *, thorough: bool) -> str | None:
    """Why the formulas cannot be trusted, as a sentence. A real failure raises ``Refuted``."""
    translation, claim = formula.translation, formula.claim
    called = hunt.called if claim is hunt.claim else claim
    traced = {name for path in translation.paths for name in path.operations}
    for draw in _witnesses(formula, hunt, clock, thorough=thorough):
        clock.check()
        point, observer = formula.completed(claim.exactly(draw)), Observer()
        run = called.run(called.arguments_at(point) if is_mild(draw) else called.arguments(draw))
        observed = called.run(called.arguments(draw), observer=observer)
        # Rounding may have put the input just outside a premise that is an equality.
        run = observed if run.status == "excluded" else run
        if run.status in ("fails", "raises"):
            hunt.follow_up(called, run, draw, translation.size, 1, point)
        for name, place in observer.operations.items():
            if not (name in traced or has_translation(name) or name.startswith(_STOOD_IN_FOR)):
                return (
                    f"It was only tested, because on actual numbers it takes another route, "
                    f"through {name}{places.at(place)}."
                )
        # Rounding upsets a draw at a tie or where a sum cancels, but not its neighbours too.
        if is_mild(draw) and formula.differs_from_code(draw):
            neighbours = (hunt.drawer.nudged(draw) for _ in range(3))
            if all(map(formula.differs_from_code, neighbours)):
                return (
                    "Its code computes other numbers when it is run than when it is traced, so "
                    "the proof does not count."
                )
    return None


def _witnesses(formula: Formula, hunt: Hunt, clock: Clock, *, thorough: bool) -> Iterator[Draw]:
    translation, drawer = formula.translation, hunt.drawer
    drawer.restart(translation.size, 0)
    styles = ("ordinary", "wide", "unit", "simplex")
    recipes = [dict.fromkeys(drawer.parameters, (style, "none")) for style in styles]
    recipes += [drawer.recipe(mild=place < 40) for place in range(70 if thorough else 8)]
    draws = [drawer.draw(translation.size, recipe) for recipe in recipes + drawer.fruitful[:8]]
    premises = translation.where(lambda _: TRUE)
    targets = [path.context for path in translation.complete[: _MOST_PATHS * thorough]]
    beyond: list[Expr] = []
    if thorough and not translation.axes:
        edges = _boundaries(formula)[:_MOST_BOUNDARIES]
        targets += [ex.equal(*sides) for sides in edges]
        beyond = [ex.less(*sides[::way]) for sides in edges for way in (1, -1)]
    values = formula.sample(draws, [premises, *targets, *beyond])
    met = values[premises].reshape(len(draws), -1).all(1)
    chosen, missed = list(np.flatnonzero(met)[:_ORDINARY]), []
    for target in dict.fromkeys([TRUE, *targets, *beyond]):
        hits = met if target is TRUE else met & values[target].reshape(len(draws), -1).all(1)
        chosen += list(np.flatnonzero(hits)[:1])
        missed += [target] * (not hits.any() and target not in beyond)
    yield from (draws[place] for place in dict.fromkeys(chosen))
    for target in missed[:_MOST_SOLVED] if thorough and not translation.axes else ():
        if sum(1 for _ in ex.walk([premises, target])) > _LARGEST_TO_SOLVE:
            continue
        answer = Prover(clock).example([premises, target])
        if answer.status == "unknown":  # The simplest come first, so the rest are no easier.
            return
        if answer.model is not None:
            point = formula.point_of(answer.model)
            yield from [approximately(point)] * formula.admits(point, surely=False)


def _boundaries(formula: Formula) -> list[tuple[Expr, ...]]:
    """The two sides of each comparison or kink, once for all elements that are treated alike."""
    paths = formula.translation.complete[:_MOST_PATHS]
    roots = [part for p in paths for part in (p.context, p.premises, p.conclusion) if part]
    roots += [value for path in paths for sides in path.compared for value in sides.flat]
    # A comparison may have been made, and then have left no trace in the formulas.
    roots += [part for path in paths for part in path.origins if part.kind == "logical"]
    forms: dict[Expr, int] = {}
    numbered: dict[Any, int] = {}
    found: dict[int, tuple[Expr, ...]] = {}
    for part in ex.walk(roots):
        label = part.payload.name if part.op == "variable" else part.payload
        form = part.op, label, frozenset(forms[operand] for operand in part.operands)
        forms[part] = numbered.setdefault(form, len(numbered))
        if part.op in ("less", "at_most", "equal", "maximum"):
            sides = part.operands
        elif part.op in ("abs", "reciprocal", "log", "sqrt"):
            sides = part.operands[0], ex.ZERO
        elif part.op == "floor":
            sides = part, part.operands[0]
        else:
            continue
        if not ex.equal(*sides).closed:
            found.setdefault(forms[part], sides)
    return list(found.values())
