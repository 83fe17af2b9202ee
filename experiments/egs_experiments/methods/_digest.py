"""A digest of a class that has no file: its code, and the values and helpers that it names."""

import dis
import hashlib
import inspect
from argparse import Namespace
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from egs_experiments.methods import _imports

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, PurePath, range)


def digest(method: type, *, with_imports: bool = False) -> str:
    """The same in every session that defines the class alike, on whichever line or in any cell.

    ``with_imports``, what the class takes from the user's other modules counts as its own.
    """
    ours = ("egs_experiments.", "builtins")
    homes = {each.__module__ for each in method.__mro__ if not each.__module__.startswith(ours)}
    walk = _Walk(homes, _imports.loaded() if with_imports else set())
    parts = list(walk.parts(method))
    if with_imports:
        parts += [repr(code) for name in walk.imported for code in _imports.sources_of(name)]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


class _Walk:
    """Follows what was defined in the modules ``homes``. Anything else counts by its name."""

    def __init__(self, homes: Set[str], opened: Set[str]) -> None:
        self._homes, self._opened, self._seen = homes | opened, opened, dict[int, Any]()
        self.imported: list[str] = []  # within functions

    def parts(self, thing: Any) -> Iterator[str]:
        if isinstance(thing, _PLAIN):
            yield repr(thing)
        elif isinstance(thing, tuple):
            yield f"tuple {len(thing)}"
            for each in thing:
                yield from self.parts(each)
        elif isinstance(thing, set | frozenset):
            yield from sorted(repr(each) for each in thing if isinstance(each, _PLAIN))
        elif isinstance(thing, np.ndarray | torch.Tensor):
            yield _of_array(thing)
        elif id(thing) not in self._seen:
            self._seen[id(thing)] = thing  # Kept, so that its id is not used again.
            yield getattr(thing, "__name__", type(thing).__name__)
            yield from self.parts(self._contents(thing))

    def _contents(self, thing: Any) -> Any:
        if isinstance(thing, Mapping):
            return tuple(thing.items())
        if isinstance(thing, list):
            return tuple(thing)
        if isinstance(thing, CodeType):
            steps = dis.get_instructions(thing)
            self.imported += [step.argval for step in steps if step.opname == "IMPORT_NAME"]
            return thing.co_code, thing.co_names, thing.co_consts
        if isinstance(thing, partial):
            return thing.func, thing.args, thing.keywords
        if isinstance(thing, torch.nn.Module):
            return type(thing), repr(thing), thing.state_dict()
        if inspect.ismodule(thing):
            members = vars(thing).items() if thing.__name__ in self._opened else ()
            return tuple(member for member in members if not member[0].startswith("__"))
        for holder in ("__wrapped__", "__func__", "fget", "func"):  # decorators and properties
            if callable(inner := getattr(thing, holder, None)):
                return inner
        is_ours = getattr(thing, "__module__", None) in self._homes
        if isinstance(thing, FunctionType):
            return _of_function(thing) if is_ours else ()
        if inspect.isclass(thing):
            return _of_class(thing) if is_ours else ()
        if is_ours or isinstance(thing, Namespace | SimpleNamespace | BaseModel):
            return type(thing), getattr(thing, "__dict__", None)
        return ()


def _of_class(kind: type) -> tuple[Any, ...]:
    members = {name: each for name, each in vars(kind).items() if not name.startswith("_abc")}
    # Python and pydantic add members of their own, some with line numbers or addresses.
    written = {
        name: each
        for name, each in members.items()
        if inspect.isfunction(each) or not name.startswith(("__", "model_"))
    }
    return kind.__bases__, written


def _of_function(function: FunctionType) -> tuple[Any, ...]:
    known = function.__globals__
    named = {name: known[name] for name in _names(function.__code__) if name in known}
    enclosed = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            enclosed.append(cell.cell_contents)
    return function.__code__, function.__defaults__, function.__kwdefaults__, named, enclosed


def _names(code: CodeType) -> Iterator[str]:
    """The global names that code reads. ``batch.labels`` says nothing of a global ``labels``."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _of_array(values: "np.ndarray[Any, Any] | torch.Tensor") -> str:
    array = values.detach().cpu().double().numpy() if isinstance(values, torch.Tensor) else values
    content = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    return f"{array.shape} {hashlib.sha256(content).hexdigest()}"
