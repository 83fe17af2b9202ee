"""The hyperparameters of EGS: their defaults, and the values that each may take.

Recipes and the simulator inherit :class:`Hyperparameters` in their pydantic models, which then
apply the same checks.
"""

import numbers
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, TypeAlias, get_args

from egs.rules import GATES, GateRule


@dataclass(frozen=True)
class Allowed:
    """A condition on a setting. ``test`` takes its value, and the settings before it by name."""

    wording: str
    test: Callable[[Any, Mapping[str, Any]], bool]

    @classmethod
    def one_of(cls, names: Collection[str]) -> "Allowed":
        wording = " or ".join(map(repr, names))
        return cls(wording, lambda name, _: isinstance(name, str) and name in names)

    def check(self, name: str, value: Any, earlier: Mapping[str, Any]) -> Any:
        if not self.test(value, earlier):
            raise ValueError(f"{name} must be {self.wording}, but got {value!r}.")
        return value

    def __get_pydantic_core_schema__(self, source: Any, handler: Callable[[Any], Any]) -> Any:
        from pydantic_core import core_schema  # Only pydantic calls this; `import egs` needs none.

        return core_schema.with_info_after_validator_function(
            lambda value, info: self.check("it", value, info.data), handler(source)
        )


_SHARE = Allowed("in [0, 1)", lambda share, _: 0 <= share < 1)
_PERCENTAGE = Allowed("a percentage in [0, 100]", lambda q, _: 0 <= q <= 100)
_KEEPS_SIGN = Allowed(
    "at least 0 and below 1 / alpha",
    lambda decay, earlier: decay >= 0 and decay * earlier.get("alpha", 0) < 1,
)
_GATE_NAME = Allowed.one_of(GATES)

# How a result says whether ``safeguards`` was on.
SAFEGUARD_NOTES = {
    True: "Run with EGS's safeguards.",
    False: "Run without EGS's safeguards, as the paper prints it.",
}

Share: TypeAlias = Annotated[float, _SHARE]
GateName: TypeAlias = Annotated[str, _GATE_NAME]
Order: TypeAlias = Literal["decay-first", "forward-first"]


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """What the equations depend on. The defaults are the paper's; :class:`egs.EGS` has more."""

    alpha: Share = 0.05
    """The share of a gated weight that one step removes."""
    q: Annotated[float, _PERCENTAGE] = 20.0
    """The percentage of each class's links that is gated."""
    beta: Share = 0.75
    """The share of the old energy that the moving average keeps."""
    global_decay: Annotated[float, _KEEPS_SIGN] = 0.05
    """Every weight also loses this multiple of alpha at each step."""
    centered: bool = False
    """Take the evidence from the weights less their mean over the classes."""


@dataclass(frozen=True, kw_only=True)
class Settings(Hyperparameters):
    """All the arguments that decide what a suppressor's step computes."""

    warmup_steps: Annotated[int, Allowed("at least 0", lambda steps, _: steps >= 0)] = 0
    gate_rule: GateRule = "budget"
    accumulate: Annotated[int, Allowed("at least 1", lambda batches, _: batches >= 1)] = 1
    safeguards: bool = False  # The classes pass theirs. Settings pickled without one had none.
    follows_lr: bool = False
    multilabel: bool = False
    order: Order = "decay-first"

    def __post_init__(self) -> None:
        for field in fields(self):
            if hasattr(field.type, "__metadata__"):
                kind, allowed = get_args(field.type)
                value = _number(field.name, getattr(self, field.name), kind)
                object.__setattr__(self, field.name, allowed.check(field.name, value, vars(self)))
            elif field.type is bool:
                require_flag(field.name, getattr(self, field.name))
        if not callable(self.gate_rule):
            _GATE_NAME.check("gate_rule", self.gate_rule, {})
        Allowed.one_of(get_args(Order)).check("order", self.order, {})
        if 0 < self.q < 1:
            message = f"q is in percent, so q={self.q} gates {self.q}% of the links. For 20%, q=20."
            warnings.warn(message, stacklevel=4)

    @property
    def absence_keeps_gate(self) -> bool:
        """Whether a class with no examples keeps its ranking, as it does when scaled by β > 0."""
        return self.beta > 0 and not callable(self.gate_rule)

    def as_dict(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: "custom" if callable(value) else value for name, value in values.items()}


def require_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, but got {value!r}.")


def _number(name: str, value: object, kind: Callable[[Any], float]) -> float:
    wanted = numbers.Integral if kind is int else numbers.Real
    if isinstance(value, bool) or not isinstance(value, wanted):
        wording = "an integer" if kind is int else "a number"
        raise TypeError(f"{name} must be {wording}, but got {value!r}.")
    return kind(value)
