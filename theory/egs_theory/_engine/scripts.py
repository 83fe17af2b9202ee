"""A program that shows a counterexample, and needs only torch and the user's own code."""

import ast
import functools
import inspect
import math
import sys
from collections.abc import Sequence
from dataclasses import is_dataclass
from fractions import Fraction
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor

from egs_theory._engine.claim import Claim
from egs_theory._engine.reading import definition_of

_WORDS = {
    "given": (
        "class given:\n"
        "    def __init__(self, *premises):\n"
        "        self.premises = premises\n\n"
        "    def then(self, conclusion):\n"
        "        if isinstance(conclusion, dict):\n"
        "            return conclusion\n"
        "        return not _is_true(self.premises) or _is_true(conclusion)"
    ),
    "implies": "def implies(condition, consequence):\n    return (condition == 0) | consequence",
    "where": (
        "def where(condition, then, otherwise):\n"
        "    if isinstance(condition, torch.Tensor):\n"
        "        return torch.where(condition, then, otherwise)\n"
        "    return then if condition else otherwise"
    ),
}
_OPENING = """from __future__ import annotations

from fractions import Fraction

import torch


def _is_true(condition):
    if isinstance(condition, (list, tuple)):
        return all(map(_is_true, condition))
    if isinstance(condition, bool) or condition is None:
        return condition is not False
    return bool(torch.as_tensor(condition).all())"""

_REBUILT = """def _rebuilt(kind, attributes):
    instance = kind.__new__(kind)
    if isinstance(instance, torch.nn.Module):
        torch.nn.Module.__init__(instance)
    for name, value in attributes.items():
        is_layer = isinstance(instance, torch.nn.Module)
        (setattr if is_layer else object.__setattr__)(instance, name, value)
    return instance"""
_RUN = """def _run(state, inputs):
    def call(function):
        names = inspect.signature(function).parameters
        return function(**{name: state[name] for name in names if name in state})

    for step, new in enumerate([{}, *inputs]):
        state.update(new)
        for name, value in call(_update if step else _start).items():
            old = state[name]
            fills = isinstance(old, torch.Tensor) and getattr(value, "shape", None) != old.shape
            state[name] = torch.zeros_like(old) + value if fills else value
        assert _is_true(call(_invariant)), f"The invariant fails at step {step}.\""""
_MOST_ELEMENTS = 100_000
_DEEPEST_OBJECT = 30


def script_for(claim: Claim, arguments: dict[str, Any], seed: int | None = None) -> str | None:
    """``None`` if the claim's source cannot be found, or an argument is too large to write."""
    function = getattr(claim.function, "func", claim.function)
    writer = _Writer(getattr(function, "__module__", ""), widens=claim.setting.widens)
    if not writer.define("_claim", claim.function):
        return None
    default = [f"torch.set_default_dtype({claim.setting.default})"] * bool(claim.setting.default)
    values = {name: writer.literal(value) for name, value in arguments.items()}
    if None in values.values():
        return None
    listed = "".join(f"    {name}={value},\n" for name, value in values.items())
    ending = [
        *default,
        *[f"torch.manual_seed({seed})"] * (seed is not None),
        f"result = _claim(\n{listed})",
        'assert _is_true(result), "The claim fails on this input."',
    ]
    return "\n\n\n".join([_OPENING, *writer.blocks, "\n".join(ending)]) + "\n"


def script_for_run(
    functions: Sequence[Any], state: dict[str, Any], inputs: list[dict[str, Any]]
) -> str | None:
    """The same for a run that breaks an invariant, given its three functions."""
    writer = _Writer(getattr(functions[0], "__module__", ""), widens=False)
    if not all(map(writer.define, ("_invariant", "_start", "_update"), functions)):
        return None
    values = f"_run(\n    {writer.literal(state)},\n    {writer.literal(inputs)},\n)\n"
    return "\n\n\n".join([_OPENING, "import inspect", *writer.blocks, _RUN, values])


class _Writer:
    """Code from the claim's own module is copied, and anything else is imported."""

    def __init__(self, module: str, *, widens: bool) -> None:
        self.module, self.widens = module, widens
        self.blocks: list[str] = []
        self._defined: set[str] = set()

    def define(self, name: str, value: Any) -> bool:
        if name in self._defined:
            return True
        self._defined.add(name)
        block = self._block(name, value)
        self.blocks.append(block or f"# Define {name} here, as your own code does.")
        return block is not None

    def _block(self, name: str, value: Any) -> str | None:
        if isinstance(value, ModuleType):
            return f"import {value.__name__} as {name}"
        home, own = getattr(value, "__module__", None), getattr(value, "__name__", "")
        if home == "egs_theory._engine.conditions" and own in _WORDS:
            return _WORDS[own] + f"\n\n\n{name} = {own}" * (name != own)
        if home != self.module and getattr(sys.modules.get(home or ""), own, None) is value:
            return f"from {home} import {own} as {name}"
        if isinstance(value, FunctionType | type):
            return self._source(name, value)
        return None if (text := self.literal(value)) is None else f"{name} = {text}"

    def literal(self, value: Any, depth: int = 0) -> str | None:
        """An expression that makes ``value``, with whatever it needs defined first."""
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        if type(value) in (bool, int, float, str, Fraction, torch.dtype, torch.Size, type(None)):
            return repr(value)
        if depth > _DEEPEST_OBJECT:
            return None
        if type(value) in (list, tuple, dict):
            is_dict = isinstance(value, dict)
            parts = [part for pair in value.items() for part in pair] if is_dict else value
            items = [self.literal(part, depth + 1) for part in parts]
            if None in items:
                return None
            if is_dict:
                return "{" + ", ".join(map("{}: {}".format, items[::2], items[1::2])) + "}"
            joined = ", ".join(map(str, items))
            return f"[{joined}]" if type(value) is list else f"({joined}{',' * (len(items) == 1)})"
        if callable(value) and hasattr(value, "__name__"):
            name = value.__name__ if value.__name__.isidentifier() else f"own_{len(self._defined)}"
            return name if self.define(name, value) else None
        if isinstance(value, functools.partial):
            self.define("partial", functools.partial)
            bound = [self.literal(part, depth + 1) for part in (value.func, value.args)]
            bound.append(self.literal(value.keywords, depth + 1))
            return None if None in bound else "partial({}, *{}, **{})".format(*bound)
        return self._instance(value, depth)

    def _tensor(self, value: Tensor) -> str | None:
        if value.numel() > _MOST_ELEMENTS:
            return None
        dtype = torch.float64 if self.widens and value.is_floating_point() else value.dtype
        text = f"torch.tensor({self.literal(value.tolist())}, dtype={dtype})"
        return f"torch.nn.Parameter({text})" if value.requires_grad else text

    def _instance(self, value: Any, depth: int) -> str | None:
        attributes = dict(getattr(value, "__dict__", {}))
        if isinstance(value, torch.nn.Module):
            machinery = vars(torch.nn.Module()).keys() - {"training"}
            attributes = {name: v for name, v in attributes.items() if name not in machinery}
            attributes |= value._parameters | value._buffers | value._modules
        elif type(value).__module__ != self.module and not is_dataclass(value):
            return None
        kind, fields = self.literal(type(value)), self.literal(attributes, depth + 1)
        if kind is None or fields is None:
            return None
        self.blocks += [_REBUILT] * (_REBUILT not in self.blocks)
        return f"_rebuilt({kind}, {fields})"

    def _source(self, name: str, value: Any) -> str | None:
        node = definition_of(value)
        if node is None:
            return None
        functions = (
            [value]
            if isinstance(value, FunctionType)
            else [getattr(v, "__func__", v) for v in vars(value).values()]
        )
        visible = dict(vars(sys.modules[value.__module__])) if isinstance(value, type) else {}
        for function in (f for f in functions if isinstance(f, FunctionType)):
            visible |= function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
        for part in ast.walk(node):
            if isinstance(part, ast.arg):
                part.annotation = None
        if isinstance(node, ast.FunctionDef):
            node.decorator_list, node.returns = [], None
        local = {part.arg for part in ast.walk(node) if isinstance(part, ast.arg)}
        self._defined.add(getattr(node, "name", name))
        for part in ast.walk(node):
            if isinstance(part, ast.Name) and part.id in visible and part.id not in local:
                self.define(part.id, visible[part.id])
        if isinstance(node, ast.Lambda):
            return f"{name} = {ast.unparse(node)}"
        return ast.unparse(node) + f"\n\n\n{name} = {node.name}" * (name != node.name)
