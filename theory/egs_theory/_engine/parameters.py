"""What each parameter of a claim ranges over, as its annotation says."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, TypeAlias, get_args, get_origin

import torch
from hypothesis.strategies import SearchStrategy
from jaxtyping import AbstractArray

from egs_theory._engine.conditions import ClaimError
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas.expressions import Expr, Kind


@dataclass(frozen=True)
class Domain:
    """The range of a number. A ``drawn`` domain holds other things, and can only be tested."""

    label: str
    low: int | None = None
    high: int | None = None
    strict: bool = False
    whole: bool = False
    only_ends: bool = False
    drawn: SearchStrategy[Any] | None = None

    def contains(self, value: Any) -> Any:
        if self.only_ends:
            return (value == self.low) | (value == self.high)
        if self.low is None:
            return True
        above = value > self.low if self.strict else value >= self.low
        if self.high is None:
            return above
        return above & (value < self.high if self.strict else value <= self.high)

    def condition(self, value: Expr) -> Expr:
        before = ex.less if self.strict else ex.at_most
        above = ex.TRUE if self.low is None else before(self.low, value)
        inside = above & (ex.TRUE if self.high is None else before(value, self.high))
        return inside & (ex.equal(value, 0) | ex.equal(value, 1)) if self.only_ends else inside


@dataclass(frozen=True)
class Below:
    """Labels from 0 up to a number, or to an axis's size: ``Annotated[Int[...], Below("C")]``."""

    limit: int | str


REAL = Domain("real")
Real: TypeAlias = Annotated[Any, REAL]
Positive: TypeAlias = Annotated[Any, Domain("> 0", 0, strict=True)]
NonNegative: TypeAlias = Annotated[Any, Domain("≥ 0", 0)]
Unit: TypeAlias = Annotated[Any, Domain("in [0, 1]", 0, 1)]
Rate: TypeAlias = Annotated[Any, Domain("in (0, 1)", 0, 1, strict=True)]
Bit: TypeAlias = Annotated[Any, Domain("in {0, 1}", 0, 1, only_ends=True)]
Count: TypeAlias = Annotated[Any, Domain("in ℕ", 0, whole=True)]


@dataclass(frozen=True)
class Parameter:
    """``axes`` is ``None`` for a Python number. A ``dtype`` of ``None`` is any float type."""

    name: str
    kind: Kind = "real"
    axes: tuple[int | str, ...] | None = None
    domain: Domain = REAL
    below: int | str | None = None
    dtype: torch.dtype | None = None

    def shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(sizes[axis] if isinstance(axis, str) else axis for axis in self.axes or ())

    def condition(self, value: Expr, size: Callable[[str], Expr]) -> Expr:
        """That one element is in range."""
        if self.kind == "logical":
            return ex.TRUE
        inside = self.domain.condition(value)
        if self.below is not None:
            limit = size(self.below) if isinstance(self.below, str) else ex.number(self.below)
            inside &= ex.at_most(0, value) & ex.at_most(value, limit - 1)
        elif self.kind == "whole" and self.dtype is not None:
            limits = torch.iinfo(self.dtype)
            inside &= ex.at_most(limits.min, value) & ex.at_most(value, limits.max)
        return inside


def parameters_of(
    function: Callable[..., Any], known: Iterable[Parameter] = ()
) -> dict[str, Parameter]:
    """A parameter with a default and no annotation keeps its default, unless that is a number.

    One that is annotated as a bare ``Tensor`` takes its shape from the ``known`` one of its name.
    """
    found, shaped = {}, {each.name: each for each in known if each.axes is not None}
    for name, formal in inspect.signature(function).parameters.items():
        if formal.kind in (formal.VAR_POSITIONAL, formal.VAR_KEYWORD, formal.POSITIONAL_ONLY):
            raise ClaimError(
                f"Every parameter of a claim needs a name of its own, unlike {formal}."
            )
        bound = name in getattr(function, "keywords", ())
        if formal.annotation is not formal.empty and not bound:
            hint = _resolved(formal.annotation, function)
            is_known = hint is torch.Tensor and name in shaped
            found[name] = shaped[name] if is_known else _parameter(name, hint)
        elif not bound and (formal.default is formal.empty or _is_real(formal.default)):
            found[name] = Parameter(name)
    return found


def _is_real(value: object) -> bool:
    return isinstance(value, int | float | Fraction) and not isinstance(value, bool)


def _resolved(hint: Any, function: Any) -> Any:
    """Annotations are text under ``from __future__ import annotations``."""
    if not isinstance(hint, str):
        return hint
    function = inspect.unwrap(getattr(function, "func", function))
    module = sys.modules.get(function.__module__)
    try:
        return eval(hint, getattr(function, "__globals__", vars(module) if module else {}))
    except NameError as error:
        raise ClaimError(f"The annotation {hint} cannot be read: {error}.") from error


def _parameter(name: str, hint: Any) -> Parameter:
    domain, below, base = getattr(hint, "claim_domain", REAL), None, hint
    if get_origin(hint) is Annotated:
        base, *marks = get_args(hint)
        for mark in (inner for outer in marks for inner in (outer, *get_args(outer))):
            domain = mark if isinstance(mark, Domain) else domain
            below = mark.limit if isinstance(mark, Below) else below
    if isinstance(base, type) and issubclass(base, AbstractArray):
        return _tensor(name, base, domain, below)
    if base is bool:
        return Parameter(name, "logical")
    if base is int or domain.whole:
        return Parameter(name, "whole", None, domain, below)
    if base in (float, Fraction, Any) or domain.drawn is not None:
        return Parameter(name, domain=domain)
    raise ClaimError(
        f"The parameter {name} is annotated {hint!r}. Use a shape from jaxtyping, such as "
        'Float[Tensor, "N D"], or a range from egs_theory, such as Real, Positive or Rate.'
    )


def _tensor(name: str, hint: Any, domain: Domain, below: int | str | None) -> Parameter:
    if hint.array_type is not torch.Tensor:
        raise ClaimError(f"The parameter {name} is annotated {hint!r}, but must be a torch.Tensor.")
    words = [word.rpartition("=")[2] for word in hint.dim_str.split()]
    for word in words:
        if not (word.isidentifier() and word != "_") and not (word.isdigit() and int(word)):
            raise ClaimError(f"The parameter {name} has the axis {word!r}. Use a name or a size.")
    axes = tuple(int(word) if word.isdigit() else word for word in words)
    names = hint.dtypes if isinstance(hint.dtypes, tuple) else ("float64",)
    if "float64" in names or "float32" in names:
        dtype = None if "float32" in names and "float64" in names else getattr(torch, names[0])
        return Parameter(name, "real", axes, domain, dtype=dtype)
    for kind in ("int64", "int32", "int16", "uint8", "int8"):
        if kind in names:
            return Parameter(name, "whole", axes, domain, below, getattr(torch, kind))
    if "bool" in names:
        return Parameter(name, "logical", axes, dtype=torch.bool)
    raise ClaimError(
        f"The parameter {name} is annotated {hint!r}. Use Float, Int or Bool, and ask about a "
        "narrow float type with dtype=."
    )
