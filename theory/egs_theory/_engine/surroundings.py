"""Everything besides its parameters that a claim can reach: closures, globals and generators.

A verdict is about a function of the parameters alone. This finds out when the claim is not one,
and puts back whatever a run has changed, so that each run starts from the user's own state.
"""

import functools
import inspect
import operator
import random
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from egs_theory._engine import places
from egs_theory._engine.conditions import given
from egs_theory._engine.generators import seeded
from egs_theory._engine.reading import instructions, numbers_in, tests_identity
from egs_theory._engine.tracing.shadows import storage_key

_CLOCKS = {"time", "time_ns", "perf_counter", "perf_counter_ns", "monotonic", "now", "process_time"}
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
# What these keep is no part of a claim's meaning, and must not be put back.
_MACHINERY = {"hypothesis", "logging", "typing", "threading", "concurrent", "queue", "_pytest"}
_MOST_OBJECTS = 20_000
_MOST_COPIED = 30_000_000
_ABSENT = object()


@dataclass
class _Slot:
    """Something that a run may change. Without ``write``, that cannot be undone."""

    name: str
    read: Callable[[], list[Any]]
    write: Callable[[list[Any]], None] | None
    first: list[Any]

    def differs(self) -> bool:
        now = self.read()
        if self.write is None:
            return now != self.first
        return len(now) != len(self.first) or not all(map(operator.is_, now, self.first))


class Surroundings:
    """Attributes:
    impurity: Why the claim is not a function of its parameters, once that is known.
    cache: The name of something that a run fills in, whatever the values of its inputs.
    numbers: The numbers in its code, which are where it may behave differently.
    has_given: Its code mentions ``given``.
    tests_identity: Its code uses ``is``, which no stand-in for a truth value can answer.
    asking_types: The globals of the code that mentions ``type``.
    changing: The storages of the tensors that a run changes.
    """

    def __init__(self, *roots: Any) -> None:
        self.impurity: str | None = None
        self.cache: str | None = None
        self.numbers: dict[float, None] = {}
        self.has_given = self.tests_identity = False
        self.asking_types: list[dict[str, Any]] = []
        self.changing: set[int] = set()
        self._seen: dict[int, Any] = {}
        self._slots: list[_Slot] = []
        self._filled: dict[Hashable, Any] = {}
        self._tensors: list[tuple[Tensor, Tensor, Tensor, Tensor | None]] = []
        waiting = deque(("the claim", root) for root in roots)
        while waiting and len(self._seen) < _MOST_OBJECTS:
            name, value = waiting.popleft()
            if type(value) in (int, float) and len(self.numbers) < 60 and abs(value) < 1e300:
                self.numbers[value] = None
            if not isinstance(value, _PLAIN) and id(value) not in self._seen:
                self._seen[id(value)] = value
                waiting.extend(self._inside(name, value))

    @property
    def storages(self) -> set[int]:
        return {storage_key(data) for _, data, _, _ in self._tensors}

    def _watch(self, name: str, read: Any, write: Any = None) -> None:
        self._slots.append(_Slot(name, read, write, read()))

    def _watch_attribute(self, name: str, owner: Any, attribute: str) -> None:
        def write(values: list[Any]) -> None:
            with suppress(AttributeError, ValueError):
                delattr(owner, attribute)
            if values[0] is not _ABSENT:
                setattr(owner, attribute, values[0])

        self._watch(name, lambda: [_attribute(owner, attribute)], write)

    def _inside(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Tensor):
            is_plain = value.layout == torch.strided and not (value.is_meta or value.is_nested)
            if is_plain and not torch.nn.parameter.is_lazy(value) and value.numel() <= _MOST_COPIED:
                gradient = value.grad if value.is_leaf else None
                self._tensors.append((value, value.data, value.detach().clone(), gradient))
                yield name, gradient
        elif isinstance(value, FunctionType):
            yield from self._inside_function(value)
        elif isinstance(value, MethodType) or inspect.isbuiltin(value):
            yield from ((name, getattr(value, part, None)) for part in ("__self__", "__func__"))
            if getattr(value, "__name__", "") in _CLOCKS:
                self.impurity = f"it reads the clock through {name}"
        elif isinstance(value, functools.partial):
            yield from ((name, part) for part in (value.func, value.args, value.keywords))
        elif isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            self._watch(f"the random generator {name}", lambda: [_state_of(value)])
        elif isinstance(value, torch.Generator):
            self._watch(f"the random generator {name}", lambda: [bytes(value.get_state().numpy())])
        elif isinstance(value, np.ndarray):
            self._watch(name, lambda: [value.tobytes()])
        elif isinstance(value, Iterator):
            self.impurity = f"it has hidden state in the iterator {name}"
        elif isinstance(value, dict | list | tuple | set | deque):
            if not isinstance(value, tuple):
                self._watch(name, lambda: _contents(value), functools.partial(_refill, value))
            yield from (
                (name, item) for item in (value.values() if isinstance(value, dict) else value)
            )
        elif isinstance(value, type):
            if _is_users(sys.modules.get(value.__module__)):
                for attribute in (a for a in vars(value) if not a.startswith("__")):
                    self._watch_attribute(name, value, attribute)
                yield from ((name, part) for part in (*vars(value).values(), *value.__bases__))
        elif not isinstance(value, ModuleType) and not _is_machinery(type(value).__module__):
            yield from (
                (name, getattr(value, part, None))
                for part in ("__func__", "fget", "__wrapped__")
                if hasattr(type(value), part) or part in getattr(value, "__dict__", ())
            )
            yield from ((name, type(value)), (name, getattr(value, "__dict__", None)))

    def _inside_function(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        yield function.__name__, getattr(function, "__wrapped__", None)
        self.has_given |= function is given
        code, namespace = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if _is_machinery(namespace.get("__name__", "")):
            return
        if code.co_filename.startswith(places.LIBRARIES):  # It may wrap the user's own function.
            inner = (_attribute(cell, "cell_contents") for cell in cells.values())
            yield from ((function.__name__, f) for f in inner if isinstance(f, FunctionType))
            return
        steps = list(instructions(code))
        place = places.at(places.of_function(function))
        attributes = {
            s.argval for s in steps if s.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
        }
        self.has_given |= "given" in attributes
        self.tests_identity |= tests_identity(steps)
        yield from (("", number) for number in numbers_in(steps))
        yield from (
            (function.__name__, part)
            for part in (function.__defaults__, function.__kwdefaults__, vars(function))
        )
        used = dict.fromkeys(s.argval for s in steps if s.opname.endswith(("_GLOBAL", "_NAME")))
        if "type" in used and not any(namespace is known for known in self.asking_types):
            self.asking_types.append(namespace)
        owners: dict[str, tuple[Any, str]] = {name: (_Globals(namespace), name) for name in used}
        owners |= {name: (cell, "cell_contents") for name, cell in cells.items()}
        for name, slot in owners.items():
            value = _attribute(*slot)
            if isinstance(value, ModuleType) or (value is _ABSENT and name in ("time", "datetime")):
                if (
                    getattr(value, "__name__", name) in ("time", "datetime")
                    and _CLOCKS & attributes
                ):
                    self.impurity = f"it reads the clock{place}"
                for attribute in (
                    sorted(attributes & vars(value).keys()) if _is_users(value) else ()
                ):
                    self._watch_attribute(attribute + place, value, attribute)
                    yield attribute + place, vars(value)[attribute]
            elif not (type(value) is list and _only_appended_to(name, steps)):
                self._watch_attribute(name + place, *slot)
                yield name + place, value

    @contextmanager
    def guarded(self, seed: int, occasion: Hashable) -> Iterator[None]:
        """Around one run. All runs on one ``occasion`` differ only in the values of inputs.

        It is ``None`` for a run that need not be like any other.
        """

        def note_draw(place: str | None) -> None:
            self.impurity = self.impurity or f"it draws random numbers{places.at(place)}"

        finished = False
        try:
            with seeded(seed, note_draw):
                yield
            finished = True
        finally:
            changed = [slot for slot in self._slots if slot.differs()]
            if finished and occasion is not None:
                self._note(changed, occasion)
            for slot in changed:
                if slot.write is None:
                    self._note_state(slot.name)
                else:
                    slot.write(slot.first)
            self._restore_tensors()

    def _note(self, changed: list[_Slot], occasion: Hashable) -> None:
        """A cache is filled in the same way by every run on one occasion. The rest is state."""
        self.cache = changed[0].name if changed else self.cache
        written = []
        for slot in changed:
            old = set(map(id, slot.first))
            written.append(_summary([item for item in slot.read() if id(item) not in old]))
        if self._filled.setdefault(occasion, written) != written:
            self._note_state(self.cache)

    def _note_state(self, name: str | None) -> None:
        self.impurity = self.impurity or f"it has hidden state: a call changes {name}"

    def _restore_tensors(self) -> None:
        for tensor, data, copy, gradient in self._tensors:
            moved = storage_key(tensor) != storage_key(data)
            same = torch.equal(data, copy) or torch.equal(data.nan_to_num(), copy.nan_to_num())
            if moved or not same:
                self.changing.add(storage_key(data))
                tensor.data = data.copy_(copy)
            if tensor.is_leaf and tensor.grad is not gradient:
                tensor.grad, self.cache = gradient, self.cache or "the gradient of a tensor"


class _Globals:
    """A module's globals, as attributes."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.__dict__ = namespace


def _is_machinery(module: str) -> bool:
    return module.startswith("egs_theory._engine") or module.partition(".")[0] in _MACHINERY


def _is_users(module: Any) -> bool:
    path = getattr(module, "__file__", None)
    return getattr(module, "__name__", "") == "__main__" or bool(
        path and not path.startswith(places.LIBRARIES)
    )


def _only_appended_to(name: str, steps: list[Any]) -> bool:
    """A log of calls is state that the claim never reads."""
    return all(
        following.argval == "append"
        for step, following in pairwise(steps)
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.argval == name
    )


def _attribute(owner: Any, name: str) -> Any:
    if hasattr(owner, "__dict__"):
        return vars(owner).get(name, _ABSENT)
    with suppress(ValueError):  # An empty cell
        return getattr(owner, name)
    return _ABSENT


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _refill(container: Any, contents: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        half = len(contents) // 2
        for key, value in zip(contents[:half], contents[half:], strict=True):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(contents)


def _summary(value: Any, depth: int = 0) -> Any:
    """Equal for equal contents. What cannot be looked into is equal to nothing."""
    if isinstance(value, Tensor) and value.layout == torch.strided and not value.is_meta:
        return value.dtype, value.shape, value.detach().cpu().to(torch.cdouble).numpy().tobytes()
    if isinstance(value, dict | list | tuple | set) and depth < 8:
        return [_summary(item, depth + 1) for item in _contents(value)]
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if issubclass(type(value), (*_PLAIN, torch.dtype, torch.device, type)):
        return repr(value)
    if isinstance(value, FunctionType):
        return value.__code__
    has_fields = hasattr(value, "__dict__") and depth < 8
    return (type(value), _summary(vars(value), depth + 1)) if has_fields else object()


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.SystemRandom):
        return None
    if isinstance(generator, random.Random):
        return generator.getstate()
    return repr(getattr(generator, "bit_generator", generator).__getstate__())
