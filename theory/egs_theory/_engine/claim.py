"""A claim with its parameters, and the ways of calling it on actual numbers."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from egs_theory._engine.conditions import (
    ClaimError,
    Condition,
    Implication,
    flattened,
    parts_of,
    stated_premises,
    under_its_premises,
)
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas import functions as fn
from egs_theory._engine.formulas.expressions import Expr
from egs_theory._engine.formulas.sampled import Array
from egs_theory._engine.observing import Observer, Widening
from egs_theory._engine.parameters import Parameter, parameters_of
from egs_theory._engine.reading import makes_assertions
from egs_theory._engine.sizes import Size
from egs_theory._engine.surroundings import Surroundings
from egs_theory._engine.tracing.recorder import Elements
from egs_theory._engine.tracing.rules.registry import each

Draw: TypeAlias = dict[str, Array]  # Floats, each of which means its shortest decimal
Point: TypeAlias = dict[str, Elements]  # Exact values

_LARGEST_FRACTION = 1000


class Setting(NamedTuple):
    """The types that stand for real numbers. A claim can tell them apart, so several are tried.

    With ``widens``, float64 inputs may meet a module's float32 weights, which torch refuses.
    """

    floats: torch.dtype = torch.float64
    scalars: type = float
    default: torch.dtype | None = torch.float64
    widens: bool = True


@dataclass
class Run:
    """``excluded`` means that a premise did not hold, and an assertion that fails is ``fails``.

    Attributes:
        failing: Which elements of the conclusion are false, if the claim got to one.
        before_premises: It ended before it stated its premises, so they may not hold.
    """

    status: Literal["holds", "fails", "excluded", "raises"]
    error: Exception | None = None
    failing: Array | None = None
    fails_in_a_tensor: bool = False
    before_premises: bool = False


@dataclass
class Claim:
    function: Callable[..., Any]
    parameters: dict[str, Parameter]
    surroundings: Surroundings
    setting: Setting = field(default_factory=Setting)
    # The modules in which float, int, len and math's functions need stand-ins.
    namespaces: list[dict[str, Any]] = field(default_factory=list)
    # Whether it counts as vacuous if the premise of an ``implies`` in it can never hold.
    needs_antecedents: bool = True
    has_premises: bool = False
    # Whether it may return nothing, because its assertions are what it claims.
    asserts: bool = False
    # Whether each call follows another on the same inputs, which fills the caches.
    is_warm: bool = False

    @staticmethod
    def of(function: Callable[..., Any]) -> "Claim":
        claim = Claim(function, parameters_of(function), Surroundings(function))
        claim.has_premises, claim.asserts = claim.surroundings.has_given, makes_assertions(function)
        return claim

    @property
    def has_tensors(self) -> bool:
        return any(parameter.axes is not None for parameter in self.parameters.values())

    @property
    def has_numbers(self) -> bool:
        return any(p.axes is None and p.kind != "logical" for p in self.parameters.values())

    @contextmanager
    def running(self, seed: int, occasion: Hashable) -> Iterator[None]:
        default = torch.get_default_dtype()
        try:
            with (
                self.surroundings.guarded(seed, occasion and (self.setting, occasion)),
                warnings.catch_warnings(action="ignore"),
                torch.enable_grad(),
            ):
                torch.set_default_dtype(self.setting.default or default)
                yield
        finally:
            torch.set_default_dtype(default)

    def call(self, arguments: Mapping[str, Any], stated: list[Any]) -> Any:
        """What the function returns. The premises of each call of ``given`` join ``stated``."""
        if self.is_warm:
            with stated_premises([]):
                self.function(**deepcopy(dict(arguments)))
        with stated_premises(stated):
            result = under_its_premises(self.function, arguments)
        self.has_premises |= bool(stated) or isinstance(result, Implication)
        if self.asserts and result is None:
            return Implication(tuple(stated), True)
        if self.asserts and isinstance(result, Implication) and result.conclusion is None:
            return result.then(True)
        return result

    def arguments(self, draw: Draw) -> dict[str, Any]:
        # A fraction to a large power has millions of digits, so large numbers go in as floats.
        is_modest = all(np.all(np.abs(values) <= _LARGEST_FRACTION) for values in draw.values())
        in_fractions = self.setting.scalars is Fraction and is_modest
        return {n: self._argument(p, draw[n], in_fractions) for n, p in self.parameters.items()}

    def _argument(self, parameter: Parameter, values: Array, in_fractions: bool) -> Any:
        if parameter.axes is not None:
            return torch.tensor(values, dtype=torch.float64).to(
                parameter.dtype or self.setting.floats
            )
        if parameter.kind == "logical":
            return bool(values)
        if in_fractions:
            return Fraction(repr(float(values)))
        return int(values) if parameter.kind == "whole" else float(values)

    def arguments_at(self, point: Point) -> dict[str, Any]:
        """Code that runs on fractions gets them exactly."""
        arguments = self.arguments(approximately(point))
        for name, values in point.items() if self.setting.scalars is Fraction else ():
            if values.item().op == "number":
                arguments[name] = values.item().payload
        return arguments

    def run(
        self,
        arguments: Mapping[str, Any],
        *,
        seed: int = 1,
        observer: Observer | None = None,
        after: Mapping[str, Any] | None = None,
    ) -> Run:
        """Call the claim itself, untouched unless there is an ``observer``.

        With ``after``, it is first called on those arguments, and may remember them.
        """
        mode: AbstractContextManager[Any] = Widening() if self.setting.widens else nullcontext()
        if observer is not None:
            mode = observer.installed(widens=self.setting.widens, seed=seed)
            arguments = {name: observer.watched(value) for name, value in arguments.items()}
        stated: list[Any] = []
        shapes = shapes_of(arguments)
        is_usual = observer is None and (after is None or shapes_of(after) == shapes)
        try:
            with self.running(seed, ("run", shapes) if is_usual else None), mode:
                if after is not None:
                    self.call(deepcopy(after), [])
                premises, conclusions = parts_of(self.call(arguments, stated))
        except ClaimError:
            raise
        except Exception as error:
            if stated and not all(map(_holds, flattened(stated))):
                return Run("excluded", error)
            status: Any = "fails" if isinstance(error, AssertionError) else "raises"
            return Run(status, error, before_premises=self.has_premises and not stated)
        if not all(map(_holds, premises)):
            return Run("excluded")
        false = [part for part in conclusions if not _holds(part)]
        if not false:
            return Run("holds")
        failing = np.concatenate([~torch.as_tensor(p).cpu().numpy().ravel() for p in conclusions])
        return Run("fails", None, failing, any(isinstance(part, Tensor) for part in false))

    def in_range(self, point: Point, size: Size) -> Expr:
        return ex.every(
            parameter.condition(value, lambda axis: ex.number(size[axis]))
            & (ex.truth(value.kind == "whole") if parameter.kind == "whole" else ex.TRUE)
            for name, parameter in self.parameters.items()
            for value in dict.fromkeys(point[name].flat)
        )

    def exactly(self, draw: Draw) -> Point:
        def exact(value: float) -> Expr:
            return ex.number(
                int(value) if value.is_integer() and abs(value) < 2**53 else Fraction(repr(value))
            )

        point = {name: each(exact, np.asarray(values, float)) for name, values in draw.items()}
        logical = [name for name, p in self.parameters.items() if p.kind == "logical"]
        return point | {name: each(fn.as_condition, point[name]) for name in logical}


def approximately(point: Point) -> Draw:
    return {name: each(ex.approximate, values).astype(float) for name, values in point.items()}


def shapes_of(arguments: Mapping[str, Any]) -> Hashable:
    return tuple(tuple(getattr(value, "shape", ())) for value in arguments.values())


def _holds(condition: Condition) -> bool:
    return bool(condition.all() if isinstance(condition, Tensor) else condition)
