"""Look for inputs at which a claim fails as torch computes it, in one float type."""

import math
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch

from egs_theory._engine import places
from egs_theory._engine.claim import Claim, Draw, Point, Setting, approximately
from egs_theory._engine.clock import Clock, OutOfTime
from egs_theory._engine.conditions import ClaimError
from egs_theory._engine.generators import generator_seed
from egs_theory._engine.observing import Observer
from egs_theory._engine.outcome import Coverage, Outcome
from egs_theory._engine.scripts import script_for
from egs_theory._engine.searching.counterexamples import shrink
from egs_theory._engine.searching.draws import Drawer
from egs_theory._engine.sizes import Size, Sizes, described

FLOAT_TYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_DRAWS_PER_EXAMPLE = 4


def search_floats(
    claim: Claim, sizes: Sizes, dtype: torch.dtype, examples: int, clock: Clock
) -> Outcome:
    """Plain numbers stay Python floats beside tensors, and become tensors where there are none."""
    parameters = {
        name: replace(p, dtype=dtype, axes=p.axes if claim.has_tensors else ())
        if p.kind == "real"
        else p
        for name, p in claim.parameters.items()
    }
    claim = replace(claim, parameters=parameters, setting=Setting(dtype, float, None, widens=False))
    limits = torch.finfo(dtype)
    exponents = math.floor(math.log10(limits.tiny)) - 1, math.floor(math.log10(limits.max)) - 1
    edges = [
        limits.max / 2,
        limits.tiny,
        limits.eps,
        2 / limits.eps,
        math.ceil(math.log(limits.max)),
    ]
    drawer = Drawer(parameters, [*claim.surroundings.numbers, *edges], exponents)
    errors: list[Exception] = []
    crash: list[tuple[dict[str, Any], Exception]] = []
    tested: list[Size] = []

    def status(draw: Draw, size: Size, seed: int) -> str:
        clock.check()
        arguments = claim.arguments(draw)
        if not all(_in_range(parameters[name], value, size) for name, value in arguments.items()):
            return "excluded"
        run = claim.run(arguments, seed=seed)
        errors.extend([run.error] if run.error else [])
        if run.status == "raises" and run.error and not (run.before_premises or crash):
            crash.append((claim.arguments(draw), run.error))
        return "raises" if run.before_premises else run.status

    def coverage() -> Coverage:
        magnitudes = (drawer.smallest, drawer.largest) if drawer.largest else None
        return Coverage(tested=tuple(tested), cases=drawer.cases, magnitudes=magnitudes)

    small = list(islice(sizes.ascending(), 4))
    plan = [
        *islice(cycle(small), examples * (_DRAWS_PER_EXAMPLE - 1)),
        *sorted(islice(cycle(sizes.ladder([])), examples), key=sizes.elements),
    ]
    with suppress(OutOfTime):
        for place, size in enumerate(plan):
            if place == 200 and len(errors) > 100 and not drawer.cases:
                break
            recipe = drawer.recipe()
            draw, seed = drawer.draw(size, recipe), 1 + place
            found = status(draw, size, seed)
            if found in ("holds", "fails"):
                drawer.note(recipe, draw)
                tested += [size] * (size not in tested)
            if found == "fails":
                return _refutation(claim, draw, size, seed, status, coverage())
    if errors and not drawer.cases:
        message = str(errors[0]).partition("\n")[0]
        raise ClaimError(
            f"The claim raises in {dtype}: {type(errors[0]).__name__}: {message}"
        ) from errors[0]
    reason = f"No failure was found in {dtype}. Testing floats never proves."
    if crash:
        arguments, error = crash[0]
        reason = f"In {dtype}, on the input shown it {places.raising(error)}"
        return Outcome("undecided", reason, None, coverage(), candidate=arguments, failed=True)
    return Outcome("undecided", reason, None, coverage())


def _refutation(
    claim: Claim, draw: Draw, size: Size, seed: int, status: Any, coverage: Coverage
) -> Outcome:
    observer, surroundings = Observer(), claim.surroundings
    claim.run(claim.arguments(draw), seed=seed, observer=observer)
    claim.run(claim.arguments(draw), seed=seed, after=claim.arguments(draw))
    if surroundings.impurity or surroundings.changing:
        reason = "It fails on the input shown, but has randomness or hidden state."
        candidate = claim.arguments(draw)
        return Outcome("undecided", reason, None, coverage, candidate=candidate, failed=True)

    def improve(point: Point) -> Point | None:
        return point if status(approximately(point), size, seed) == "fails" else None

    arguments = claim.arguments(approximately(shrink(claim.exactly(draw), improve)))
    at = f" at {described(size)}" if size else ""
    reason = f"There is a counterexample{at}, as torch computes it in {claim.setting.floats}."
    needed = generator_seed(seed) if False in observer.draws else None
    if needed is not None:
        reason += f" It draws random numbers, so call torch.manual_seed({needed}) first."
    script = script_for(claim, arguments, needed)
    return Outcome("false", reason, arguments, coverage, script=script, seed=needed)


def _in_range(parameter: Any, value: Any, size: Size) -> bool:
    """Rounding to the float type can push a value out of its range, or to infinity."""
    values = value.double().numpy() if isinstance(value, torch.Tensor) else np.asarray(value, float)
    limit = size.get(parameter.below, parameter.below)
    whole = parameter.kind == "real" or np.all(values % 1 == 0)
    labelled = limit is None or np.all((values >= 0) & (values < limit))
    return bool(
        np.isfinite(values).all()
        and np.all(parameter.domain.contains(values))
        and whole
        and labelled
    )
