"""Turn a claim at one size into formulas, one for each path through its Python branches."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, is_dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from egs_theory._engine.claim import Claim, Point, shapes_of
from egs_theory._engine.clock import Clock
from egs_theory._engine.conditions import ClaimError, flattened, parts_of
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas.expressions import TRUE, Expr
from egs_theory._engine.proving.every_size import prove_for_every_size
from egs_theory._engine.proving.prover import Prover
from egs_theory._engine.sizes import Size
from egs_theory._engine.tracing.interception import Interception
from egs_theory._engine.tracing.recorder import Elements, Recorder
from egs_theory._engine.tracing.rules.reductions import all_of, any_of
from egs_theory._engine.tracing.scalars import InvertedConditionError, Scalar, expression_of, wrap
from egs_theory._engine.tracing.shadows import Shadows
from egs_theory._engine.tracing.tracer import Tracer

_MOST_PATHS = 2000


@dataclass
class Path:
    """One way through a claim. It ends in a conclusion, an error or an obstacle.

    Attributes:
        context: The branches taken, and what is known of free variables.
        premises: ``None`` if the path ended before it stated any.
        antecedents: For each call of ``implies``, that its premise holds somewhere.
    """

    choices: list[bool]
    context: Expr
    premises: Expr | None = None
    conclusion: Expr | None = None
    requirements: dict[Expr, str] = field(default_factory=dict)
    limits: dict[Expr, str] = field(default_factory=dict)
    antecedents: dict[tuple[str, int, int], Expr] = field(default_factory=dict)
    compared: list[Elements] = field(default_factory=list)
    error: Exception | None = None
    obstacle: str | None = None
    states_premises_once: bool = False
    operations: set[str] = field(default_factory=set)
    origins: dict[Expr, str | None] = field(default_factory=dict)

    @property
    def obligations(self) -> dict[Expr, str]:
        """What a proof must show besides the conclusion, each with what its failure means."""
        return self.requirements | self.limits

    def same_as(self, other: "Path") -> bool:
        def summary(path: Path) -> tuple[Any, ...]:
            ending = path.conclusion, type(path.error), path.obstacle
            return path.context, path.premises, list(path.obligations), ending

        return summary(self) == summary(other)


@dataclass
class Translation:
    """``axes`` gives the axis of any size that each marker length in ``size`` stands for."""

    claim: Claim
    size: Size
    inputs: Point
    ranges: Expr
    paths: list[Path]
    axes: dict[int, str]

    @property
    def complete(self) -> list[Path]:
        return [path for path in self.paths if path.conclusion is not None]

    @property
    def has_gaps(self) -> bool:
        """Whether the claim may run on inputs that its formulas do not cover."""
        return not self.complete or any(path.conclusion is None for path in self.paths)

    def hypotheses(self, path: Path) -> list[Expr]:
        """A path that ends early is excused by the premises on which all the others agree."""
        premises = path.premises
        if path.conclusion is None:
            stated = {other.premises for other in self.complete}
            if not all(other.states_premises_once for other in self.complete):
                premises = None
            if premises is None and path.error is not None and len(stated) == 1:
                premises = stated.pop()
        return [self.ranges, path.context, premises or TRUE]

    def where(self, condition: Callable[[Path], Expr]) -> Expr:
        """That the premises hold, nothing raises, and ``condition`` holds of the path taken."""
        return self.ranges & ex.some(
            ex.every([path.context, path.premises or TRUE, *path.requirements, condition(path)])
            for path in self.complete
        )

    @property
    def failure(self) -> Expr:
        asserted = (path for path in self.paths if isinstance(path.error, AssertionError))
        fails_an_assertion = ex.some(ex.every(self.hypotheses(path)) for path in asserted)
        return self.where(lambda path: ~(path.conclusion or TRUE)) | fails_an_assertion

    @property
    def admitted(self) -> Expr:
        """That the premises are known to hold, even if the claim raises before it states them."""
        stated = {path.premises for path in self.complete}
        return self.ranges & (stated.pop() or TRUE) if len(stated) == 1 else ex.FALSE

    @cached_property
    def rounded(self) -> int:
        """How many constants in the formulas were already rounded."""
        parts = (p for path in self.paths for p in (path.context, path.premises, path.conclusion))
        return sum(part.op == "rounded" for part in ex.walk(filter(None, parts)))

    @property
    def free_roles(self) -> set[str]:
        """The kinds of variable, besides the inputs, that the formulas depend on."""
        parts = [p for path in self.complete for p in (path.premises, path.conclusion) if p]
        parts += [path.context for path in self.paths if path.choices]
        return {v.payload.role for v in ex.variables_in(parts)} - {"input", "size", "position"}


def translate(claim: Claim, size: Size, clock: Clock, generic: Sequence[str] = ()) -> Translation:
    axes = {size[axis]: axis for axis in generic}
    blank = Recorder(clock, axes=axes)
    inputs = {
        name: blank.variables(name, parameter.shape(size), parameter.kind, "input")
        for name, parameter in claim.parameters.items()
    }
    ranges = ex.every(
        parameter.condition(value, lambda axis: blank.length(size[axis]))
        for name, parameter in claim.parameters.items()
        for value in inputs[name].flat
    ) & ex.every(ex.at_most(2, ex.size_of(axis)) for axis in generic)

    def possible(branches: list[Expr]) -> bool:
        if any(part.axes or part.op in ("sum", "top", "all") for part in ex.walk(branches)):
            return (
                prove_for_every_size([ranges, *branches[:-1]], ~branches[-1], clock, False) is None
            )
        answer = Prover(clock).prove([ranges, *branches[:-1]], ~branches[-1], patient=False)
        return answer.status != "proved"

    paths: list[Path] = []
    waiting: list[list[bool]] = [[]]
    while waiting:
        if len(paths) == _MOST_PATHS:
            paths.append(Path([], TRUE, obstacle=f"it has more than {_MOST_PATHS:,} paths"))
            break
        path, untaken = follow(claim, inputs, clock, waiting.pop(), possible, axes)
        paths.append(path)
        waiting += untaken
    return Translation(claim, size, inputs, ranges, paths, axes)


def repeats(translation: Translation, claim: Claim, clock: Clock) -> bool:
    """Whether ``claim``, on other numbers and another seed, gives the same formulas again."""
    again = partial(follow, axes=translation.axes, seed=2)
    return all(
        again(claim, translation.inputs, clock, path.choices)[0].same_as(path)
        for path in translation.paths
    )


def follow(
    claim: Claim,
    inputs: dict[str, Any],
    clock: Clock,
    forced: Sequence[bool] = (),
    possible: Callable[[list[Expr]], bool] = lambda _: True,
    axes: dict[int, str] | None = None,
    seed: int = 1,
    *,
    replaying: bool = False,
) -> tuple[Path, list[list[bool]]]:
    """One path, and the choices that lead to others. On constants, this is exact evaluation."""
    while True:
        recorder = Recorder(clock, forced, possible, axes)
        recorder.scalar_type = claim.setting.scalars
        recorder.replaying = replaying
        recorder.plain_truths = claim.surroundings.tests_identity
        path = _trace(claim, inputs, recorder, seed)
        namespace = recorder.escaped_from
        if namespace is None or any(namespace is known for known in claim.namespaces):
            return path, recorder.untaken
        if namespace.get("__name__", "").partition(".")[0] in ("numpy", "fractions"):
            return path, recorder.untaken
        claim.namespaces.append(namespace)


def _trace(claim: Claim, inputs: dict[str, Any], recorder: Recorder, seed: int) -> Path:
    shadows = Shadows(recorder, claim.surroundings.changing)
    tracer = Tracer(recorder, shadows, seed)
    interception = Interception(tracer, claim.namespaces, claim.surroundings.asking_types)
    path = Path(recorder.choices, TRUE)

    def joined(conditions: Sequence[Any], reduce: Any = all_of) -> Iterator[Expr]:
        for part in conditions:
            yield (
                reduce(shadows.read(part)).item()
                if isinstance(part, Tensor)
                else expression_of(part)
            )

    def conclude(result: Any) -> None:
        premises, conclusions = parts_of(result)
        path.premises = ex.every(joined(premises))
        stated = recorder.givens
        returned = getattr(result, "premises", ())
        path.states_premises_once = not stated or stated[0] is returned or _are(stated, returned)
        conclusion = ex.every(joined(conclusions))
        early = recorder.before_premises if premises else {}
        only_premises = {*ex.walk([path.premises])} - {*ex.walk([conclusion])} if early else set()
        for place, conditions in recorder.antecedents.items():
            # Among the premises, an implies may well be ruled out by the others.
            results = _conjuncts(joined(flattened(early.get(place, []))))
            if place not in early or not only_premises >= {*results}:
                path.antecedents[place] = ex.some(joined(flattened(conditions), any_of))
        path.conclusion = conclusion

    is_usual = not (recorder.axes or recorder.replaying)
    with recorder.active():
        try:
            with claim.running(seed, ("trace", shapes_of(inputs)) if is_usual else None):
                arguments = dict(_arguments(claim, inputs, shadows, seed))
                with interception.installed(), tracer:
                    result = claim.call(arguments, recorder.givens)
                conclude(result)
            if recorder.printed is not None:
                recorder.obstacle = recorder.obstacle or f"it prints a value{recorder.printed}"
        except InvertedConditionError as error:
            raise ClaimError(str(error)) from None
        except Exception as error:
            path.error, path.premises = error, None
            if recorder.givens and not isinstance(error, ClaimError):
                with suppress(Exception):
                    path.premises = ex.every(joined(flattened(recorder.givens[0])))
    if recorder.obstacle is not None:
        path.obstacle, path.error, path.conclusion = recorder.obstacle, None, None
    path.context = ex.every([*recorder.branches, *recorder.assumptions])
    path.requirements, path.compared = recorder.requirements, recorder.compared
    path.limits, path.operations, path.origins = (
        recorder.limits,
        recorder.operations,
        recorder.origins,
    )
    return path


def _are(ones: Sequence[Any], others: Sequence[Any]) -> bool:
    return len(ones) == len(others) and all(map(operator.is_, ones, others))


def _conjuncts(conditions: Iterator[Expr]) -> tuple[Expr, ...]:
    return ex.conjuncts(ex.every(conditions))


def _arguments(claim: Claim, inputs: Any, shadows: Shadows, seed: int) -> Iterator[tuple[str, Any]]:
    for name, parameter in claim.parameters.items():
        if parameter.domain.drawn is not None:
            yield name, _traced_fractions(inputs[name])
        elif parameter.axes is None:
            is_int = parameter.kind == "whole" and claim.setting.scalars is float
            yield name, wrap(inputs[name].item(), int if is_int else None)
        else:
            # Each seed gives other numbers, so one that leaks into a formula is noticed.
            filler = (seed % 4) / 7 if parameter.kind == "real" else seed - 1
            dtype: torch.dtype = parameter.dtype or claim.setting.floats
            yield name, shadows.tensor(np.asarray(inputs[name], object), dtype, filler)


def _traced_fractions(value: Any) -> Any:
    """A drawn value, with its fractions traced so that any rounding of them is seen."""
    if isinstance(value, Fraction):
        return Scalar(ex.number(value))
    if isinstance(value, list):
        return [_traced_fractions(item) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value, **{f.name: _traced_fractions(getattr(value, f.name)) for f in fields(value)}
        )
    return value
