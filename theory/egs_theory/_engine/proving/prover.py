"""Prove that hypotheses imply a goal, or find inputs at which they may not."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import dropwhile
from typing import Literal, TypeAlias

from egs_theory._engine.clock import Clock
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas.expressions import FALSE, TRUE, Expr
from egs_theory._engine.proving.algebra import Algebra
from egs_theory._engine.proving.generalising import is_quotient, ranges_of, stand_ins
from egs_theory._engine.proving.lemmas import Lemmas
from egs_theory._engine.proving.lowering import CannotLowerError, Lowering
from egs_theory._engine.proving.smtlib import Contents, Script
from egs_theory._engine.proving.solver import Strategy, solve

Model: TypeAlias = dict[Expr, Fraction]
# "possible": the goal fails for some real inputs, but no fractions have been confirmed.
Status: TypeAlias = Literal["proved", "refuted", "possible", "unknown"]

# Each rung: multiply out, the depth of the lemmas, the strategy, and processor seconds.
_QUICK: list[tuple[bool, int, Strategy, float]] = [
    (True, 0, "smt", 0.15),
    (True, 0, "nlsat", 0.15),
    (True, 1, "smt", 0.25),
    (True, 2, "nlsat", 0.15),
    (False, 0, "nlsat", 0.15),
]
_PATIENT: list[tuple[bool, int, Strategy, float]] = [
    (False, 1, "smt", 0.3),
    (True, 2, "nlsat", 0.5),
    (True, 0, "smt", 1.5),
    (True, 1, "nlsat", 2),
    (False, 0, "nlsat", 2),
    (True, 1, "smt", 4),
    (True, 0, "nlsat", 60),
]
_GLANCE: list[tuple[bool, int, Strategy, float]] = [(True, 0, "smt", 0.03)]
_MOST_CASES = 200
_MOST_REFINEMENTS = 12
_MOST_QUOTIENTS = 8
_BY_ALGEBRA = "; Rewriting reduced the negated claim to false, before any solver was needed.\n"


@dataclass(frozen=True)
class Answer:
    status: Status
    model: Model | None = None
    part: Expr | None = None  # The part of the goal that was not proved


class Prover:
    """``accept`` says whether a model is a counterexample, and ``scripts`` holds the proofs."""

    def __init__(self, clock: Clock, accept: Callable[[Model], bool] = lambda _: True) -> None:
        self.clock, self.accept = clock, accept
        self.scripts: list[str] = []
        self._cases = 0

    def prove(self, hypotheses: Sequence[Expr], goal: Expr, *, patient: bool = True) -> Answer:
        try:
            return self._prove(tuple(hypotheses), goal, patient)
        except (CannotLowerError, RecursionError, OverflowError, ValueError):
            return Answer("unknown")  # The formula, or a number in it, is too large to write out.

    def example(self, conditions: Sequence[Expr]) -> Answer:
        """One glance for values at which the conditions hold. "proved" means there are none."""
        try:
            return self._climb(_Lowerings(self.clock, tuple(conditions)), FALSE, _GLANCE)
        except (CannotLowerError, RecursionError, OverflowError, ValueError):
            return Answer("unknown")

    def _prove(self, hypotheses: tuple[Expr, ...], goal: Expr, patient: bool) -> Answer:
        lowerings = _Lowerings(self.clock, hypotheses)
        parts = list(ex.conjuncts(goal))
        # Multiplying out a deep formula is slow, and loses the ranges of its factors.
        if _is_deep(goal):
            parts = [part for part in parts if not lowerings.settles(part, expand=False)]
            parts = list(dropwhile(lambda part: self._by_ranges(lowerings, part), parts))
        parts = [part for part in parts if not lowerings.settles(part)]
        if not parts:
            self._export_unsimplified(lowerings, goal)
        result = Answer("proved")
        for part in parts:
            answer, self._cases = self._climb(lowerings, part, _QUICK[:1]), 0
            if answer.status == "unknown":
                answer = self._generalised(lowerings, part, 0)
            # An identity is most often settled by algebra alone, once its choices are made.
            cases_first = patient and part.op == "equal"
            if answer.status == "unknown" and cases_first:
                answer = self._by_cases(lowerings, part)
            if answer.status == "unknown":
                answer = self._climb(lowerings, part, _QUICK[1:])
            for depth in (1, 2, 3) if patient else ():
                if answer.status == "unknown":
                    answer = self._generalised(lowerings, part, depth)
            if answer.status == "unknown" and patient and not cases_first:
                answer = self._by_cases(lowerings, part)
            if answer.status == "unknown" and patient:
                answer = self._climb(lowerings, part, _PATIENT)
            answer = replace(answer, part=part)
            if answer.status in ("refuted", "unknown"):
                return answer
            result = answer if answer.status == "possible" else result
        return result

    def _by_ranges(self, lowerings: "_Lowerings", goal: Expr) -> bool:
        """Whether a bound follows from the ranges of the last few layers alone."""
        attempts = (self._generalised(lowerings, goal, depth, quickly=True) for depth in (0, 1, 2))
        return goal.op in ("less", "at_most") and any(a.status == "proved" for a in attempts)

    def _export_unsimplified(self, lowerings: "_Lowerings", goal: Expr) -> None:
        """Where it can, give a second solver the identity itself, and not just its result."""
        parts = list(ex.walk([goal, *lowerings.hypotheses]))
        plain = {"number", "variable", "add", "multiply", "power", "and", "not", "equal", "less"}
        if len(parts) < 400 and all(part.op in plain | {"at_most"} for part in parts):
            lowering = lowerings.get(expand=False)
            conditions = [*lowering.hypotheses, ~lowering.condition(goal)]
            lemmas = Lemmas(lowering, conditions).gather(0, {})
            self.scripts.append(script_of(lowering, [*conditions, *lemmas]).text)
        else:
            self.scripts.append(_BY_ALGEBRA + Script(Algebra(self.clock), [FALSE], {}).text)

    def _climb(
        self, lowerings: "_Lowerings", goal: Expr, rungs: list[tuple[bool, int, Strategy, float]]
    ) -> Answer:
        answered: set[str] = set()
        anchors: dict[Fraction, None] = {}
        for expand, depth, strategy, seconds in rungs:
            lowering = lowerings.get(expand=expand)
            conditions = [*lowering.hypotheses, ~lowering.condition(goal)]
            for _ in range(_MOST_REFINEMENTS if rungs is _PATIENT else 2):
                lemmas = Lemmas(lowering, conditions)
                script = script_of(lowering, [*conditions, *lemmas.gather(depth, anchors)])
                if script.text in answered or (strategy == "nlsat" and script.whole):
                    break
                chosen: Strategy = "smt" if script.linear else strategy
                reply = solve(script.text, chosen, 60 if script.linear else seconds, self.clock)
                if reply.status == "unsat":
                    self.scripts.append(script.text)
                    return Answer("proved")
                if reply.status != "sat":
                    break
                answered.add(script.text)
                model = {
                    var: reply.model.get(name, Fraction(0)) for name, var in script.inputs.items()
                }
                if self.accept(model):
                    return Answer("refuted", model)
                if script.exact:
                    return Answer("possible", model if reply.rational else None)
                anchors.update(dict.fromkeys(lemmas.off_curve(model)[:3]))
        return Answer("unknown")

    def _generalised(
        self, lowerings: "_Lowerings", goal: Expr, depth: int, *, quickly: bool = False
    ) -> Answer:
        """Only a proof counts, since a model of the more general claim means nothing."""
        lowering, roots = lowerings.get(expand=False), [*lowerings.hypotheses, goal]
        parts = stand_ins(lowering, roots, depth)
        if not parts:
            return Answer("unknown")
        inner, known = Prover(self.clock), list(ranges_of(lowering, parts))
        # A quotient is often a share of something, which its range alone does not show.
        quotients = list(filter(is_quotient, parts)) if depth and not quickly else []
        for part in quotients * (len(quotients) <= _MOST_QUOTIENTS):
            if inner._climb(lowerings, ex.at_most(part, 1), _QUICK[-1:]).status == "proved":
                known.append(ex.at_most(parts[part], 1))
        *hypotheses, goal = ex.substitute(roots, parts)
        general = _Lowerings(self.clock, (*hypotheses, *known))
        if inner._climb(general, goal, _GLANCE if quickly else _QUICK[:2]).status != "proved":
            return Answer("unknown")
        self.scripts += inner.scripts
        return Answer("proved")

    def _by_cases(self, lowerings: "_Lowerings", goal: Expr) -> Answer:
        """Split on a choice, after which the algebra sees through it."""
        lowering = lowerings.get(expand=True)
        atoms = Contents(lowering.algebra, [lowering.condition(goal)]).exponents
        forks = [fork for index in sorted(atoms) if (fork := lowering.algebra.atoms[index].fork)]
        forks = [f for f in dict.fromkeys(forks) if not {f, ~f} & set(lowerings.hypotheses)]
        # Labels first: they have few values, and choose among whole rows.
        forks.sort(key=lambda fork: any(v.kind == "real" for v in ex.variables_in([fork])))
        if not forks or len(forks) > 16 or self._cases > _MOST_CASES:
            return Answer("unknown")
        for case in (forks[0], ~forks[0]):
            self._cases += 1
            narrower = _Lowerings(self.clock, (*lowerings.hypotheses, case))
            if narrower.settles(goal):
                continue
            answer = self._climb(narrower, goal, _QUICK[:1])
            if answer.status == "unknown":
                answer = self._by_cases(narrower, goal)
            if answer.status == "unknown":
                answer = self._climb(narrower, goal, _QUICK[1:])
            if answer.status != "proved":
                return answer
        return Answer("proved")


class _Lowerings:
    """The same hypotheses, lowered with and without multiplying out when first needed."""

    def __init__(self, clock: Clock, hypotheses: tuple[Expr, ...]) -> None:
        self.clock, self.hypotheses = clock, hypotheses
        self._made: dict[bool, Lowering] = {}

    def get(self, *, expand: bool) -> Lowering:
        if expand not in self._made:
            self._made[expand] = Lowering(Algebra(self.clock, expand=expand))
            self._made[expand].assume(self.hypotheses)
        return self._made[expand]

    def settles(self, goal: Expr, *, expand: bool = True) -> bool:
        lowering = self.get(expand=expand)
        return FALSE in lowering.hypotheses or lowering.condition(goal) is TRUE


def _is_deep(goal: Expr) -> bool:
    """Whether a quotient or a root feeds another, as from one layer of a network to the next."""
    depths: dict[Expr, int] = {}
    for part in ex.walk([goal]):
        below = max((depths[operand] for operand in part.operands), default=0)
        depths[part] = below + (part.op in ("reciprocal", "sqrt") and not part.closed)
    return depths[goal] > 1


def script_of(lowering: Lowering, conditions: Iterable[Expr]) -> Script:
    choices = {}
    for atom in lowering.algebra.atoms:
        low, high = atom.range[:2]
        if atom.kind == "variable" and math.inf not in (-low, high) and high - low <= 16:
            choices[atom.parts[0]] = range(math.ceil(low), math.floor(high) + 1)
    kept = [condition for condition in dict.fromkeys(conditions) if condition is not TRUE]
    return Script(lowering.algebra, kept, choices)


def decide_constant(condition: Expr, clock: Clock) -> bool | None:
    """Whether a condition holds whatever its variables are, if intervals or algebra can tell."""
    if condition.op != "truth":
        try:
            condition = Lowering(Algebra(clock)).condition(condition)
        except (CannotLowerError, RecursionError):
            return None
    return bool(condition.payload) if condition.op == "truth" else None
