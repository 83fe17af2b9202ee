"""See how a claim compares the numbers that a library such as scikit-learn returns.

They are plain floats and arrays, so an observer misses their comparisons. A copy of the claim's
source hands it the result of each call. That copy only judges a failure of the claim itself.
"""

import __future__

import ast
import inspect
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np
from torch.utils._python_dispatch import _get_current_dispatch_mode

from egs_theory._engine.claim import Claim
from egs_theory._engine.observing import Observer
from egs_theory._engine.reading import definition_of


def with_calls_watched(claim: Claim) -> Claim:
    """The claim stays as it is if its source cannot be found, or does not stand on its own."""
    function = claim.function
    node = definition_of(function) if isinstance(function, FunctionType) else None
    if node is None:
        return claim
    if not isinstance(node, ast.Lambda):
        node.decorator_list = []
    source = ast.unparse(_Watching().visit(node))
    name = getattr(node, "name", "_claim")
    source = f"{name} = {source}" if isinstance(node, ast.Lambda) else source
    nonlocals = inspect.getclosurevars(function).nonlocals
    namespace = {
        **function.__globals__,
        **nonlocals,
        _shown_to_observer.__name__: _shown_to_observer,
    }
    try:
        exec(compile(source, "<claim>", "exec", __future__.annotations.compiler_flag), namespace)
    except (NameError, SyntaxError):
        return claim
    return replace(claim, function=namespace[name])


class _Watching(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.Call:
        self.generic_visit(node)
        return ast.Call(ast.Name(_shown_to_observer.__name__), [node], [])


def _shown_to_observer(value: Any) -> Any:
    observer = _get_current_dispatch_mode()
    is_plain = type(value) in (float, np.ndarray) or isinstance(value, np.floating)
    return (
        observer.computed(value, may_be_exact=True)
        if is_plain and isinstance(observer, Observer)
        else value
    )
