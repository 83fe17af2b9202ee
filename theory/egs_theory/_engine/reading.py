"""What the code of a function mentions, read from its instructions or its source."""

import ast
import dis
import inspect
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

_DEEPEST_HELPER = 4


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of the functions defined inside it too."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


def numbers_in(steps: list[dis.Instruction]) -> list[float]:
    # Since Python 3.14, small integers are in the instructions and not among the constants.
    loaded = (step.argval for step in steps if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"))
    parts = (part for value in loaded for part in (value if type(value) is tuple else (value,)))
    return [part for part in parts if type(part) in (int, float)]


def tests_identity(steps: list[dis.Instruction]) -> bool:
    """Whether ``is``, or a ``case`` such as ``True``, compares with anything but ``None``."""
    return any(
        step.opname == "IS_OP" and (before.opname, before.argval) != ("LOAD_CONST", None)
        for before, step in pairwise(steps)
    )


def makes_assertions(function: Any, depth: int = 0) -> bool:
    """Whether it asserts something itself, or through a helper that exists only to do so.

    A helper that returns a value does not count. Its assertions check its own arguments, and a
    claim that calls it and returns nothing has more likely lost its ``return``.
    """
    function = inspect.unwrap(getattr(function, "func", function))
    function = getattr(function, "__func__", function)
    if not isinstance(function, FunctionType) or depth > _DEEPEST_HELPER:
        return False
    steps = list(instructions(function.__code__))
    names = [
        str(s.argval) for s in steps if s.opname.startswith("LOAD") and "CONST" not in s.opname
    ]
    if any("ASSERTION" in s.opname or "AssertionError" in s.argrepr for s in steps):
        return True
    visible = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    helpers = [visible[name] for name in names if isinstance(visible.get(name), FunctionType)]
    names += [helper.__name__ for helper in helpers]
    return any(name.lstrip("_").startswith("assert") for name in names) or any(
        _returns_nothing(helper.__code__) and makes_assertions(helper, depth + 1)
        for helper in helpers
    )


def _returns_nothing(code: CodeType) -> bool:
    for before, step in pairwise(dis.get_instructions(code)):
        source = {"RETURN_VALUE": before, "RETURN_CONST": step}.get(step.opname)
        if source is not None and not ("CONST" in source.opname and source.argval is None):
            return False
    return True


def definition_of(value: Any) -> ast.FunctionDef | ast.ClassDef | ast.Lambda | None:
    try:
        lines, first = inspect.findsource(value)
        tree = ast.parse("".join(lines))
    except (OSError, TypeError, SyntaxError):
        return None
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and value.__name__ == "<lambda>":
            spans = [
                (line, column) for line, _, column, end in value.__code__.co_positions() if end
            ]
            if node.lineno == value.__code__.co_firstlineno and all(
                s >= (node.lineno, node.col_offset) for s in spans
            ):
                found.append(node)
        elif (
            isinstance(node, ast.FunctionDef | ast.ClassDef)
            and node.name == value.__name__
            and node.lineno > first
        ):
            found.append(node)  # type: ignore[arg-type]
    return min(found, key=lambda node: (node.lineno, -node.col_offset), default=None)
