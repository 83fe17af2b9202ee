"""The words that a claim is written with. Each works on numbers and on tensors."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas import functions as fn
from egs_theory._engine.tracing.recorder import current
from egs_theory._engine.tracing.scalars import Scalar, expression_of, is_number, wrap

Condition: TypeAlias = Any

_stated: ContextVar[list[Any] | None] = ContextVar("stated", default=None)
# The premises of each call of ``given`` that no ``then`` has followed, by their id.
_alone: ContextVar[dict[int, Any] | None] = ContextVar("alone", default=None)


class ClaimError(TypeError, ValueError):
    """The claim cannot be settled as it is written. The message says why."""


def is_inside_a_claim() -> bool:
    """Whether the caller runs as part of a claim that is being settled."""
    return _stated.get() is not None


class Symbolic:
    """A condition that is only being written down. :func:`where` and :func:`implies` ask it how."""

    def select(self, then: Any, otherwise: Any) -> Any:
        raise NotImplementedError

    def negated(self) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Implication:
    premises: tuple[Condition, ...]
    conclusion: Condition = None

    def then(self, conclusion: Condition) -> "Implication":
        (_alone.get() or {}).pop(id(self.premises), None)
        return Implication(self.premises, conclusion)

    def __bool__(self) -> bool:
        raise ClaimError(
            "Return given(...).then(...) as it is. To combine conditions, use implies."
        )


def given(*premises: Condition) -> Implication:
    """Start a claim with premises: ``given(a > 0, b > a).then(b > 0)``.

    A premise that is a tensor holds if all its elements do. A premise ``variable == expression``
    defines that variable, so a search computes it. On a line of its own, ``given(...)`` restricts
    whatever the claim then asserts or returns.
    """
    if (stated := _stated.get()) is not None:
        stated.append(premises)
    if (alone := _alone.get()) is not None:
        alone[id(premises)] = premises
    return Implication(premises)


def under_its_premises(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """What the function returns, restricted by each ``given(...)`` that stood alone in it."""
    alone: dict[int, Any] = {}
    token = _alone.set(alone)
    try:
        result = function(**arguments)
    finally:
        _alone.reset(token)
    is_unfinished = result is None or (type(result) is Implication and result.conclusion is None)
    return Implication(tuple(alone.values()), result) if alone and not is_unfinished else result


@contextmanager
def stated_premises(into: list[Any]) -> Iterator[None]:
    """Note the premises as they are stated, since a claim may raise before it returns them."""
    token = _stated.set(into)
    try:
        yield
    finally:
        _stated.reset(token)


def where(condition: Condition, then: Any, otherwise: Any) -> Any:
    """``then if condition else otherwise``, element by element and without branching."""
    if isinstance(condition, Symbolic):
        return condition.select(then, otherwise)
    if isinstance(condition, Tensor):
        return torch.where(condition, then, otherwise)
    if type(condition) is Scalar and is_number(then) and is_number(otherwise):
        branches = [expression_of(then), expression_of(otherwise)]
        if any(branch.kind != "logical" for branch in branches):
            branches = [fn.as_number(branch) for branch in branches]
        return wrap(ex.choose(fn.as_condition(condition.expression), *branches))
    return then if condition else otherwise


def implies(condition: Condition, consequence: Condition) -> Condition:
    """``not condition or consequence``, element by element and without branching."""
    active = current()
    # implies(condition, False) is how a negation is written, and that may well always hold.
    result = negation(condition) | consequence
    if active is not None and not (consequence is False and _is_written_false(sys._getframe(1))):
        caller = sys._getframe(1)
        place = caller.f_code.co_filename, caller.f_lineno, caller.f_lasti
        active.antecedents.setdefault(place, []).append(condition)
        if not active.givens:
            active.before_premises.setdefault(place, []).append(result)
    return result


def _is_written_false(frame: Any) -> bool:
    return any(constant is False for constant in frame.f_code.co_consts)


def negation(condition: Condition) -> Condition:
    if isinstance(condition, Symbolic):
        return condition.negated()
    if type(condition) is Scalar:
        return wrap(~fn.as_condition(condition.expression))
    if isinstance(condition, Tensor):
        return torch.logical_not(condition)
    return np.logical_not(condition) if isinstance(condition, np.ndarray) else not condition


def parts_of(result: Any) -> tuple[list[Condition], list[Condition]]:
    """The premises and the conclusions in what a claim returned."""
    premises: list[Condition] = []
    while isinstance(result, Implication):
        premises += flattened(result.premises)
        result = result.conclusion
    conclusions = flattened(result)
    if not conclusions:
        raise ClaimError("A claim must return a comparison, but it returned an empty sequence.")
    return premises, conclusions


def flattened(condition: Condition) -> list[Condition]:
    if isinstance(condition, list | tuple):
        return [part for item in condition for part in flattened(item)]
    if isinstance(condition, np.ndarray) and condition.dtype == bool:
        return flattened(list(condition.flat))
    found = type(condition).__name__
    if isinstance(condition, Tensor):
        found = "bool" if condition.dtype == torch.bool else f"a tensor of {condition.dtype}"
    elif type(condition) is Scalar:
        found = "bool" if condition.expression.kind == "logical" else "a number"
    if found != "bool":
        raise ClaimError(
            "A claim must return a comparison, or given(...).then(...) of comparisons, "
            f"not {found}. It may return nothing only if it makes assertions."
        )
    return [condition]
