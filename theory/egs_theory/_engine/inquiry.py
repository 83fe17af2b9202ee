"""The order of work on one claim over the real numbers: test, prove, check the proof, conclude."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import islice, product

import torch

from egs_theory._engine import places
from egs_theory._engine.calling import settings_for
from egs_theory._engine.claim import Claim, Draw, Setting, approximately
from egs_theory._engine.clock import Clock, OutOfTime
from egs_theory._engine.conditions import ClaimError
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas.expressions import FALSE, TRUE, Expr
from egs_theory._engine.observing import Observer
from egs_theory._engine.outcome import Coverage, Outcome
from egs_theory._engine.proving.every_size import prove_for_every_size
from egs_theory._engine.proving.prover import Answer, Model, Prover
from egs_theory._engine.reasons import why_incomplete, why_unproved
from egs_theory._engine.refutations import refutation
from egs_theory._engine.searching.formula import Formula
from egs_theory._engine.searching.hunt import Hunt, Refuted
from egs_theory._engine.searching.witnesses import complaint_about
from egs_theory._engine.sizes import Size, Sizes, described
from egs_theory._engine.translation import Path, Translation, repeats, translate
from egs_theory._engine.vacuity import Vacuity

_MOST_PROVED_ELEMENTS = 5000
_STEPS_PER_SECOND = 25_000  # Of the budget: a claim with more steps of arithmetic is only tested.
_MOST_ENDLESS_SIZES = 12
_FEW_SIZES = 3
_FIRST_RUNS = 6
_WIDEST_TENSOR = 2**22
_TOO_LATE = "There was no answer within the time limit."


class _Stuck(Exception):
    """A proof has stopped. The message is a sentence for the outcome's reason."""


class _Decided(BaseException):
    """What has been found leaves no point in looking for a proof."""


class Inquiry:
    def __init__(self, claim: Claim, sizes: Sizes, examples: int, clock: Clock) -> None:
        self.claim, self.sizes, self.examples, self.clock = claim, sizes, examples, clock
        self.hunt = Hunt(claim, clock)
        self.hunt.formula_at = self._formula_if_small
        self.proved: list[Size] = []
        self.vacuous: list[Size] = []
        self.every_size = False
        self.scripts: list[str] = []
        self.stuck: str | None = None
        self.candidate: Draw | None = None
        self._formulas: dict[tuple[int, ...], Formula] = {}
        self._observed: dict[tuple[int, ...], Observer] = {}
        self._alternative: Claim | None = None
        self._mentioned = [int(n) for n in claim.surroundings.numbers if n == int(n)]
        self._most_work = _STEPS_PER_SECOND * max(1, round(clock.left))
        self._thorough_checks = 2
        self._in_the_way: str | None = None  # Of a proof for every size

    def outcome(self, *, prove: bool = True) -> Outcome:
        try:
            self._choose_setting()
            self._test(with_formulas=prove)
            if prove and self._conclude():
                reason = "It is proved over the real numbers, and its premises can hold."
                return Outcome("true", reason, None, self._coverage(), smtlib=self._smtlib())
        except Refuted as found:
            return refutation(found, self.hunt, self._coverage(), self.clock)
        except _Decided:
            self.stuck, self.every_size, self.proved, self.vacuous = "", False, [], []
        except _Stuck as stuck:
            self.stuck, self.every_size, self.proved, self.vacuous = str(stuck), False, [], []
        except OutOfTime:
            self.stuck = self.stuck or _TOO_LATE
            if self._is_proved:
                self.stuck = (
                    "There was no answer within the time limit on whether the proof counts."
                )
                self.every_size, self.proved = False, []
        if self.hunt.hidden is not None:
            return refutation(self.hunt.hidden, self.hunt, self._coverage(), self.clock)
        return self._undecided()

    def _conclude(self) -> bool:
        """Whether it is proved, and the proof says something of the code that the user runs."""
        self._stop_if_decided()
        self._prove()
        if not self._is_proved:
            return False
        self._require_substance()
        if self.every_size:
            self._test_far_out()
        self._stop_if_decided()
        return self.claim.surroundings.impurity is None

    def _stop_if_decided(self) -> None:
        if self.hunt.hidden is not None or (self.hunt.doubt and self.hunt.doubt.is_final):
            raise _Decided

    # Testing

    def _choose_setting(self) -> None:
        """Find types of number that the claim accepts. If it accepts none, that is an error."""
        claim, probe = self.claim, self.sizes.clamped(range(5, 100))
        scalars = float if claim.has_tensors else Fraction
        unaided, traced, errors = settings_for(claim, probe, self.clock)
        if traced is None:
            # Every draw may have been outside the premises, which the formulas can show.
            claim.setting = Setting(scalars=scalars)
            if not self._formula(probe).translation.complete:
                at = f" at {described(probe)}" if probe else ""
                message = f"For every input tried{at}, the claim {places.raising(errors[0])}"
                raise ClaimError(message) from errors[0]
            return
        claim.setting = traced
        self.hunt.called = replace(claim, setting=unaided or traced)
        draws = self._observe(self.sizes.clamped([2] * 99)).draws
        self.hunt.is_random = False in draws
        if True in draws:  # A seed gives other numbers in another dtype, so the user's is kept.
            claim.setting = self.hunt.called.setting
        elif traced.floats == torch.float64 and traced.scalars is scalars:
            other = Setting() if scalars is Fraction else Setting(torch.float32)
            self._alternative = replace(claim, setting=other)

    def _observe(self, size: Size) -> Observer:
        """What one run at this size does. It also fills any cache that a library keeps."""
        key, called, drawer = tuple(size.values()), self.hunt.called, self.hunt.drawer
        if key not in self._observed:
            drawer.restart(size, 1)
            draw = drawer.draw(size, dict.fromkeys(called.parameters, ("unit", "none")))
            called.run(called.arguments(draw), observer=self._observed.setdefault(key, Observer()))
        return self._observed[key]

    def _too_large(self, size: Size) -> str | None:
        if self.sizes.elements(size) > _MOST_PROVED_ELEMENTS:
            return f"Proofs stop at {_MOST_PROVED_ELEMENTS:,} input elements."
        if (work := self._observe(size).work) > self._most_work:
            return (
                f"It was only tested, because {work:,} steps of arithmetic are too many to prove."
            )
        return None

    def _formula_if_small(self, size: Size, clock: Clock | None = None) -> Formula | None:
        return None if self._too_large(size) else self._formula(size, clock)

    def _formula(self, size: Size, clock: Clock | None = None) -> Formula:
        key = tuple(size.values())
        if key not in self._formulas:
            self._formulas[key] = Formula(translate(self.claim, size, clock or self.clock))
        return self._formulas[key]

    def _test(self, *, with_formulas: bool) -> None:
        """The plain function goes first, since it finds most failures at once and at any size."""
        small = list(islice(self.sizes.ascending(), 1 + 2 * len(self.sizes.ranges)))
        small += [size for n in (2, 3, 4) if (size := self.sizes.clamped([n] * 99)) not in small]
        share = max(1, self.examples // len(small))
        clock = self.clock.share(0.5)
        with suppress(OutOfTime):
            for size in small:
                self.hunt.with_runs(size, min(share, _FIRST_RUNS), clock)
        clock = self.clock.share(0.6 if self.sizes.total == 1 else 0.35)
        with suppress(OutOfTime):
            for size in small:
                patience = self.clock if size is small[0] else clock
                formula = self._formula_if_small(size, patience) if with_formulas else None
                if formula is not None and formula.translation.complete:
                    self.hunt.with_formula(formula, share)
                has_gaps = formula is None or formula.translation.has_gaps
                if has_gaps and size is small[0]:
                    self.hunt.with_mentioned(size, clock)
                if has_gaps or self.hunt.is_random:
                    self.hunt.with_runs(size, share, clock)
                else:  # Formulas are tested much faster, but only runs can show them wrong.
                    self.hunt.with_runs(size, share // 5, clock)
        ladder = [size for size in self.sizes.ladder(self._mentioned) if size not in small]
        clock = self.clock.share(0.25)
        with suppress(OutOfTime):
            for size in ladder if with_formulas else ():
                self.hunt.with_runs(size, max(1, min(6, self.examples // (4 * len(ladder)))), clock)
        self.clock.check()

    def _test_far_out(self) -> None:
        """A proof for every size is held against sizes beyond any number that the code has."""
        probe = self.sizes.clamped([2] * 99)
        seen = self._observe(probe)
        numbers = (abs(n) for n in (*self._mentioned, *seen.amounts) if abs(n) < _WIDEST_TENSOR)
        room = _WIDEST_TENSOR // max(seen.widest, self.sizes.elements(probe))
        length = min(int(4 * max(2500, 0, *numbers)) + 7, room)
        for axis in self.sizes.ranges:
            size = self.sizes.clamped(length if a == axis else 2 for a in self.sizes.ranges)
            self.hunt.with_runs(size, 1, self.clock)

    # Proving

    def _prove(self) -> None:
        """Quick proofs of a few sizes come first, then one proof of them all, then slow ones."""
        if self.claim.surroundings.impurity:
            return
        if self.sizes.ranges and self.sizes.total <= _FEW_SIZES:
            self._prove_in_turn(self.clock.share(0.5), patient=False)
            self.stuck = None
        if self._is_proved or self._prove_every_size(self.clock.share(0.5)):
            return
        endless = self.sizes.total == math.inf
        self._prove_in_turn(self.clock.share(0.4 if endless else 0.95), patient=True)
        if endless and self.stuck is None:
            because = f", because {self._in_the_way}" if self._in_the_way else ""
            self.stuck = (
                f"No proof for every size was found{because}. Give sizes to prove it size by size."
            )

    @property
    def _is_proved(self) -> bool:
        return self.every_size or len(self.proved) == self.sizes.total

    def _prove_in_turn(self, clock: Clock, *, patient: bool) -> None:
        most = _MOST_ENDLESS_SIZES if self.sizes.total == math.inf else None
        for size in islice(self.sizes.ascending(), most):
            try:
                if size not in self.proved[:_FEW_SIZES]:
                    self._prove_size(size, clock, patient=patient)
                    self.proved.append(size)
            except _Stuck as stuck:
                self.stuck = self.stuck or self._placed(str(stuck), size)
                if self.sizes.elements(size) > 16 or not patient:
                    return
            except OutOfTime:
                late = "The solver gave no answer within the time limit."
                self.stuck = self.stuck or self._placed(late, size)
                return

    def _placed(self, sentence: str, size: Size) -> str:
        if self.sizes.total == 1:
            return sentence
        return f"{sentence} That is where proof stopped, at {described(size)}."

    def _prove_size(self, size: Size, clock: Clock, *, patient: bool = True) -> None:
        if complaint := self._too_large(size):
            raise _Stuck(complaint)
        formula = self._formula(size, clock)
        self._prove_formula(formula, clock, patient)
        for other in self._other_readings(formula.translation, clock):
            self._prove_formula(Formula(other), clock, patient)

    def _other_readings(self, translation: Translation, clock: Clock) -> Iterator[Translation]:
        """A claim must hold for each type of its inputs, and whether or not its caches are full."""
        if self.claim.surroundings.cache:
            warm = replace(self.claim, is_warm=True)
            yield translate(warm, translation.size, clock, list(translation.axes.values()))
        if self._alternative is not None and repeats(translation, self._alternative, clock):
            return
        if not repeats(translation, self.claim, clock):
            raise _Stuck(
                "Two calls computed different things, so it has randomness or hidden state."
            )
        if self._alternative is not None:
            other = translate(
                self._alternative, translation.size, clock, list(translation.axes.values())
            )
            if other.complete or any(path.obstacle for path in other.paths):
                yield other

    def _prove_formula(self, formula: Formula, clock: Clock, patient: bool) -> None:
        translation, claim = formula.translation, formula.claim
        may_refute = claim is self.claim or not (claim.has_tensors or claim.is_warm)

        def refutes(model: Model) -> bool:
            # A model hugs a rounded constant, where nothing can be confirmed, so it is moved too.
            for factor in (1, 2, Fraction(1, 2)) if translation.rounded else (1,):
                moved = {v: x * factor if v.kind == "real" else x for v, x in model.items()}
                point = formula.point_of(moved)
                if may_refute and formula.fails_at(point):
                    self.hunt.confirm(claim, point, translation.size, formula)
                    self._stop_if_decided()
            return False

        prover = Prover(clock, refutes)
        for path in translation.complete:
            hypotheses = [*translation.hypotheses(path), *path.requirements]
            answer = prover.prove(
                *self._defined(formula, hypotheses, path.conclusion or TRUE), patient=patient
            )
            if answer.status != "proved":
                if claim.is_warm:
                    cache = claim.surroundings.cache
                    raise _Stuck(f"It is proved for a first call only, which changes {cache}.")
                if claim is not self.claim:
                    raise _Stuck(
                        "It depends on the type of its inputs, and is proved for only one."
                    )
                raise _Stuck(why_unproved(translation, path, answer))
        for path in translation.paths:
            goal = FALSE if path.conclusion is None else ex.every(path.obligations)
            if goal is TRUE:
                continue
            answer = prover.prove(
                translation.hypotheses(path), goal, patient=patient and not path.obstacle
            )
            if answer.status != "proved":
                raise _Stuck(self._why_incomplete(formula, path, answer))
        self._check_against_code(formula, clock)
        self.scripts += prover.scripts

    def _defined(
        self, formula: Formula, hypotheses: list[Expr], goal: Expr
    ) -> tuple[list[Expr], Expr]:
        """Put in what premises define, where that lets the algebra see through an exponential."""
        finite = [
            ex.less(ex.absolute(value), ex.INFINITY) for value in formula.definitions.values()
        ]
        real = {v: value for v, value in formula.definitions.items() if v.kind == "real"}
        divisors = [p.operands[0] for p in ex.walk([*hypotheses, goal]) if p.op == "reciprocal"]
        if ex.ZERO in ex.substitute(divisors, real):  # Folding would lose the sign of that zero.
            return hypotheses, goal
        *hypotheses, goal = ex.substitute([*hypotheses, goal], real)
        return [*hypotheses, *finite], goal

    def _why_incomplete(self, formula: Formula, path: Path, answer: Answer) -> str:
        """The formulas say nothing of the solver's input, but the code can."""
        claim, translation, raises = formula.claim, formula.translation, False
        if isinstance(path.error, ClaimError):
            raise path.error
        if answer.model is not None:
            point = formula.point_of(answer.model)
            if claim is self.claim:
                self.hunt.confirm(claim, point, translation.size, formula)
            raises = claim.run(claim.arguments_at(point)).error is not None
            if not path.obstacle and (raises or path.error is None):
                self.candidate = self.candidate or approximately(point)
        return why_incomplete(translation, path, answer, raises=raises)

    def _check_against_code(self, formula: Formula, clock: Clock) -> None:
        """The first sizes get the thorough check, since a mistake there is one at any size."""
        if formula.claim.is_warm:  # The search has run it with its caches full.
            return
        is_own = formula.claim is self.claim
        thorough = self._thorough_checks > 0 and not formula.translation.axes
        self._thorough_checks -= thorough and is_own
        if complaint := complaint_about(formula, self.hunt, clock, thorough=thorough):
            raise _Stuck(complaint)
        self._stop_if_decided()

    def _prove_every_size(self, clock: Clock) -> bool:
        with suppress(OutOfTime):
            for plan in self._plans():
                scripts = list(self.scripts)
                try:
                    for size, generic in plan:
                        self._prove_generic(size, generic, clock)
                except _Stuck:
                    self.scripts = scripts
                else:
                    self.every_size, self.stuck = True, None
                    return True
        return False

    def _plans(self) -> Iterator[list[tuple[Size, list[str]]]]:
        """Ways to cover all sizes. ``None`` is any size from 2, since torch treats 1 specially."""
        ranges, seen = self.sizes.ranges, []
        for widest_listed in (1, 0, 4):
            options: list[list[int | None]] = [
                list(range(low, high + 1))
                if high is not None and (high - low < widest_listed or high == 1)
                else [None, *[1] * (low == 1)]
                for low, high in ranges.values()
            ]
            if options not in seen and any(None in option for option in options):
                seen.append(options)
                yield [
                    (
                        {a: n for a, n in zip(ranges, chosen, strict=True) if n},
                        [a for a, n in zip(ranges, chosen, strict=True) if not n],
                    )
                    for chosen in product(*options)
                ]

    def _prove_generic(self, fixed: Size, generic: list[str], clock: Clock) -> None:
        if not generic:
            return self._prove_size(fixed, clock)
        # The formulas must come out the same at two sets of lengths that mean nothing else.
        taken: set[object] = {*fixed.values(), *self.claim.surroundings.numbers}
        taken |= self._observe(self.sizes.clamped([2] * 99)).amounts
        taken |= {axis for p in self.claim.parameters.values() for axis in p.axes or ()}
        markers = [length for length in range(5, 99) if length not in taken]
        first, second = (
            {a: fixed.get(a) or markers[2 * generic.index(a) + shift] for a in self.sizes.ranges}
            for shift in (0, 1)
        )
        is_wide = self.sizes.elements(second) > 4 * _MOST_PROVED_ELEMENTS
        if is_wide or self._observe(second).work > self._most_work:
            raise _Stuck
        translation = translate(self.claim, first, clock, generic)
        for path in translation.paths:
            if path.obstacle:
                self._in_the_way = path.obstacle
                raise _Stuck
        again = translate(self.claim, second, clock, generic).paths
        if len(again) != len(translation.paths) or not all(
            map(Path.same_as, again, translation.paths)
        ):
            raise _Stuck
        bounds = [
            ex.at_most(low, ex.size_of(a))
            & (TRUE if high is None else ex.at_most(ex.size_of(a), high))
            for a, (low, high) in self.sizes.ranges.items()
            if a in generic
        ]
        for reading in (translation, *self._other_readings(translation, clock)):
            for path in reading.paths:
                goal = ex.every([*path.obligations, path.conclusion or FALSE])
                scripts = prove_for_every_size([*bounds, *reading.hypotheses(path)], goal, clock)
                if scripts is None:
                    raise _Stuck
                self.scripts += scripts
            self._check_against_code(Formula(reading), clock)
        smallest = self.sizes.clamped(fixed.get(a, 2) for a in self.sizes.ranges)
        if self._thorough_checks > 0 and (formula := self._formula_if_small(smallest, clock)):
            self._check_against_code(formula, clock)
        return None

    def _require_substance(self) -> None:
        vacuity = Vacuity(self.hunt, self.clock)
        sizes = [*islice(self.sizes.ascending(), 8), *self.sizes.ladder(self._mentioned)[:24]]
        for size in (s for place, s in enumerate(sizes) if s not in sizes[:place]):
            if vacuity.is_ruled_out or self._too_large(size):
                break
            vacuity.examine(self._formula(size))
        self.vacuous = vacuity.empty_sizes
        if complaint := vacuity.complaint():
            raise _Stuck(complaint)

    # Concluding

    def _smtlib(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.scripts))

    def _coverage(self) -> Coverage:
        drawer = self.hunt.drawer
        magnitudes = (drawer.smallest, drawer.largest) if drawer.largest else None
        proved, tested = tuple(self.proved), tuple(self.hunt.tested)
        return Coverage(
            self.every_size, proved, tuple(self.vacuous), tested, drawer.cases, magnitudes
        )

    def _undecided(self) -> Outcome:
        reason = "No proof was found." if self.stuck is None else self.stuck
        candidate = None if self.candidate is None else self.hunt.called.arguments(self.candidate)
        if impurity := self.claim.surroundings.impurity:
            reason = f"It is not a function of its parameters alone, because {impurity}."
            self.every_size, self.proved, self.vacuous = False, [], []
        if doubt := self.hunt.doubt:
            says_it_all = doubt.place is not None and doubt.place in reason
            if not (says_it_all and self.candidate is not None):
                reason = f"{reason} {doubt.sentence}"
            candidate = doubt.claim.arguments(doubt.draw)
        return Outcome(
            "undecided",
            reason.strip(),
            coverage=self._coverage(),
            candidate=candidate,
            smtlib=self._smtlib() if self.proved else (),
            place=doubt.place if doubt else None,
            failed=bool(doubt and doubt.failed),
        )
