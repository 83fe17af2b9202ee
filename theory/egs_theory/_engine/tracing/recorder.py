"""What one traced run of a claim has decided, required and assumed so far."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from egs_theory._engine import places
from egs_theory._engine.clock import Clock
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas import functions as fn
from egs_theory._engine.formulas.constants import constant
from egs_theory._engine.formulas.expressions import TRUE, Expr, Kind, Role, Variable
from egs_theory._engine.proving.prover import decide_constant

Elements: TypeAlias = NDArray[Any]  # An array of expressions

_MOST_DECISIONS = 300
_WHOLE_GUESSES = [*range(17), *range(-1, -5, -1)]
_active = threading.local()


class UntranslatableError(Exception):
    """The claim did something that has no formula. The message follows "because"."""


class Recorder:
    """One path through a claim. ``forced`` gives the first branches, and ``possible`` the rest.

    Attributes:
        branches: The conditions that the path has taken.
        untaken: The choices that lead to paths still to be explored.
        requirements: Conditions without which torch raises or overflows, each with its meaning.
        limits: The same for conditions without which a formula may differ from torch.
        assumptions: What is known of the random draws and other free variables.
        antecedents: The premises of ``implies``, by the place of the call.
        before_premises: The results of the calls of ``implies`` that came before any ``given``.
        compared: The two sides of each comparison of float tensors, in order.
        axes: For a proof of every size, the axis that each marker length stands for.
        replaying: The inputs are known numbers, so the run is an exact evaluation.
        plain_truths: Each truth value in Python is a real ``bool``, and so a branch.
        origins: The place in the code that each comparison, constant and draw comes from.
        meanings: Floats that are known to stand for something else, such as a logarithm.
        distinct: For an index that a sort gave, that sort. Its indices differ from each other.
        printed: The place where a traced value was made text, which only an error may do.
        escaped_from: The globals of the code that asked for a plain float or length.
    """

    def __init__(
        self,
        clock: Clock,
        forced: Sequence[bool] = (),
        possible: Callable[[list[Expr]], bool] = lambda _: True,
        axes: dict[int, str] | None = None,
    ) -> None:
        self.clock, self.forced, self.possible, self.axes = clock, forced, possible, axes or {}
        self.choices: list[bool] = []
        self.branches: list[Expr] = []
        self.untaken: list[list[bool]] = []
        self.requirements: dict[Expr, str] = {}
        self.limits: dict[Expr, str] = {}
        self.assumptions: list[Expr] = []
        self.antecedents: dict[tuple[str, int, int], list[Any]] = {}
        self.before_premises: dict[tuple[str, int, int], list[Any]] = {}
        self.givens: list[tuple[Any, ...]] = []
        self.compared: list[Elements] = []
        self.obstacle: str | None = None
        self.escaped_from: dict[str, Any] | None = None
        self.scalar_type: type = float
        self.replaying = self.plain_truths = False
        self.operations: set[str] = set()
        self.origins: dict[Expr, str | None] = {}
        self.meanings: dict[float, Expr] = {}
        self.distinct: dict[Expr, object] = {}
        self.printed: str | None = None
        self.interception: Any = None
        self.memo: dict[Any, Any] = {}
        self._free = 0

    def refuse(self, reason: str) -> NoReturn:
        # It is noted as well as raised, since the claim may catch the exception.
        self.obstacle = self.obstacle or reason + places.at(places.here())
        raise UntranslatableError(reason)

    def note(self, values: Iterable[Expr]) -> None:
        """Remember that these come from the line that is running."""
        if not self.replaying:
            place = places.here()
            for value in values:
                self.origins.setdefault(value, place)

    def number(self, value: Any, stored_as: str = "float64") -> Expr:
        known = self.meanings.get(value) if isinstance(value, float) else None
        return known or constant(value, stored_as)

    def text(self) -> str:
        self.printed = self.printed or places.at(places.here())
        return "<traced>"

    def decide(self, condition: Expr) -> bool:
        """The branch that this path takes."""
        self.clock.check()
        if condition.closed:
            known = decide_constant(condition, self.clock)
            if known is None:
                self.refuse("it branches on a comparison that turns on a rounded constant")
            return known
        if condition in self.branches or ~condition in self.branches:
            return condition in self.branches
        if len(self.choices) >= _MOST_DECISIONS:
            self.refuse(f"it branches more than {_MOST_DECISIONS} times in one run")
        if len(self.choices) < len(self.forced):
            choice = self.forced[len(self.choices)]
        else:
            so_far = self.branches if self.axes else [*self.assumptions, *self.branches]
            choice = self.possible([*so_far, condition])
            if choice and self.possible([*so_far, ~condition]):
                self.untaken.append([*self.choices, False])
        self.choices.append(choice)
        self.branches.append(condition if choice else ~condition)
        return choice

    def decide_whole(self, value: Expr) -> int:
        if value.op == "number":
            return int(value.payload)
        guesses: list[int] = [] if self.axes else _WHOLE_GUESSES
        for guess in guesses:
            if self.decide(ex.equal(value, guess)):
                return guess
        return self.refuse("it needs a plain integer, which can take too many values")

    def require(self, condition: Expr, meaning: str) -> None:
        if condition is not TRUE and condition not in self.requirements:
            self.requirements[condition] = meaning + places.at(places.here())

    def require_finite(self, values: Iterable[Expr], name: str) -> None:
        """The formula for the operation ``name`` holds only of finite numbers."""
        finite = ex.every(fn.is_finite(value) for value in values if not value.finite)
        self.limit(finite, f"{name} gets an infinity or NaN")

    def limit(self, condition: Expr, meaning: str) -> None:
        if condition is not TRUE and condition not in self.limits:
            self.limits[condition] = meaning + places.at(places.here())

    def free(self, role: Role, shape: Sequence[int], kind: Kind = "real") -> Elements:
        """New variables, for values that a proof may assume nothing about."""
        self._free += 1
        made = self.variables(f"{role} {self._free}", shape, kind, role)
        self.note(made.flat)
        return made

    def variables(self, name: str, shape: Sequence[int], kind: Kind, role: Role) -> Elements:
        result = np.empty(tuple(shape), object)
        for index in np.ndindex(*shape):
            places = tuple(self.axes.get(n, place) for n, place in zip(shape, index, strict=True))
            result[index] = ex.variable(Variable(name, places, kind, role))
        return result

    def length(self, count: int) -> Expr:
        return ex.size_of(self.axes[count]) if count in self.axes else ex.number(count)

    def positions(self, count: int) -> Elements:
        """0, 1, …, ``count`` − 1."""
        if count not in self.axes:
            return np.array([ex.number(place) for place in range(count)], object)
        result = self.variables("position", [count], "whole", "position")
        self.assumptions += [
            ex.at_most(0, result[0]),
            ex.at_most(result[0], self.length(count) - 1),
        ]
        return result

    @contextmanager
    def active(self) -> Iterator[None]:
        _active.recorder = self
        try:
            yield
        finally:
            _active.recorder = None


def current() -> Recorder | None:
    return getattr(_active, "recorder", None)


def recorder() -> Recorder:
    found = current()
    if found is None:
        raise UntranslatableError("it uses a value that it kept from an earlier call")
    return found
