"""Make a counterexample simple, and put it in an outcome."""

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

from egs_theory._engine import places
from egs_theory._engine.claim import Claim, Draw, Point, approximately
from egs_theory._engine.clock import Clock, OutOfTime
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas.expressions import TRUE, Expr
from egs_theory._engine.generators import generator_seed
from egs_theory._engine.observing import Observer
from egs_theory._engine.outcome import Coverage, Outcome
from egs_theory._engine.scripts import script_for
from egs_theory._engine.searching.counterexamples import agrees, replay, shrink, underflows
from egs_theory._engine.searching.hunt import Hunt, Refuted, fails_clearly, is_mild
from egs_theory._engine.searching.rounding import standing_of
from egs_theory._engine.sizes import described
from egs_theory._engine.tracing.rules.registry import each

_MOST_SHRUNK = 64  # Input elements, where only runs confirm the failure
_BY_RUNS = (
    "confirmed by running it again with errors added to each operation: the failure repeats, and "
    "is far larger than rounding"
)
_BY_NEIGHBOURS = (
    "confirmed by running it on inputs like this one: the failure repeats, and is far larger than "
    "rounding"
)


def refutation(found: Refuted, hunt: Hunt, coverage: Coverage, clock: Clock) -> Outcome:
    called, draw, point = found.claim, found.draw, found.point
    at, how = f" at {described(found.size)}" if found.size else "", _BY_RUNS
    remarks = []
    if found.outside_torch:
        arguments, how = called.arguments(draw), _BY_NEIGHBOURS
    elif point is None:
        with suppress(OutOfTime):
            draw = _smallest_by_runs(found, clock.share(0.3))
        arguments = called.arguments(draw)
    else:
        traced = hunt.claim if found.formula is None else found.formula.claim
        point, how = (
            _smallest(found, traced, hunt, clock.share(0.3)),
            "confirmed in exact or interval arithmetic",
        )
        draw, arguments = approximately(point), _shown(called, point)
        with suppress(OutOfTime):
            sides = replay(traced, point, found.size, clock)[1].compared
            if any(value is ex.NAN for pair in sides for value in pair.flat):
                remarks.append(
                    "A value there is NaN, as from 0/0, 0·∞ or the root of a negative number."
                )
    run = called.run(called.arguments_at(point) if point else arguments, seed=found.seed)
    place = None if run.error is None else places.of_error(run.error)
    seed = generator_seed(found.seed) if _draws(called, draw, found.seed) else None
    if run.status != "fails":
        remarks.append("Rounding hides it when the claim is run on floats.")
    elif run.error is not None:
        remarks.append(f"It {places.raising(run.error)}")
    if seed is not None:
        remarks.append(f"It draws random numbers, so call torch.manual_seed({seed}) first.")
    scripted = called.arguments(draw) if called.setting.scalars is float else arguments
    return Outcome(
        "false",
        " ".join([f"There is a counterexample{at}, {how}.", *remarks]),
        arguments,
        replace(coverage, every_size=False),
        None if point is None else _exact_values(point),
        script=script_for(called, scripted, seed),
        place=place,
        seed=seed,
    )


def _draws(claim: Claim, draw: Draw, seed: int) -> bool:
    observer = Observer()
    claim.run(claim.arguments(draw), seed=seed, observer=observer)
    return False in observer.draws


def _smallest(found: Refuted, traced: Claim, hunt: Hunt, clock: Clock) -> Point:
    """Shrink, keeping to points at which a run shows the failure as well as it did at the start."""
    called, formula, size = found.claim, found.formula, found.size
    assert found.point is not None
    clearly = not found.hidden and fails_clearly(called, found.draw)

    def improve(point: Point) -> Point | None:
        clock.check()
        if formula is not None:
            point = formula.completed(point)
            if not formula.fails_at(point):
                return None
        if traced.in_range(point, size) is not TRUE:
            return None
        run = called.run(called.arguments_at(point))
        if run.status != "fails" and not found.hidden:
            return None
        if run.before_premises and not hunt.admits(point, size):
            return None
        if clearly and not fails_clearly(called, approximately(point)):
            return None
        finding, path = replay(traced, point, size, clock)
        is_borne_out = clearly or (not underflows(path) and agrees(traced, point, path))
        return point if finding == "fails" and is_borne_out else None

    return shrink(found.point, improve)


def _smallest_by_runs(found: Refuted, clock: Clock) -> Draw:
    claim, seed = found.claim, found.seed
    if sum(values.size for values in found.draw.values()) > _MOST_SHRUNK:
        return found.draw

    def improve(point: Point) -> Point | None:
        clock.check()
        draw = approximately(point)
        if claim.in_range(point, found.size) is not TRUE or not is_mild(draw):
            return None
        run = claim.run(claim.arguments(draw), seed=seed)
        is_failure = run.status == "fails" and not run.before_premises
        return point if is_failure and standing_of(claim, draw, seed, clock) == "stands" else None

    return approximately(shrink(claim.exactly(found.draw), improve))


def _exact_values(point: Point) -> dict[str, Any]:
    """Fractions, or floats for what a premise defines as irrational."""

    def plain(value: Expr) -> Any:
        return value.payload if value.op in ("number", "truth") else ex.approximate(value)

    return {name: each(plain, values).tolist() for name, values in point.items()}


def _shown(claim: Claim, point: Point) -> dict[str, Any]:
    """Plain numbers are fractions, except beside tensors, which cannot be multiplied by them."""
    arguments, exact = claim.arguments(approximately(point)), _exact_values(point)
    if claim.setting.scalars is not Fraction:
        return arguments
    return arguments | {name: value for name, value in exact.items() if type(value) is Fraction}
