"""An operation's arguments as its rule takes them, with the casts that torch makes first."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas.constants import torchs_own
from egs_theory._engine.formulas.expressions import Expr
from egs_theory._engine.tracing.operations import (
    COMPARISONS,
    INDEXED,
    is_float,
    name_of,
    reads_only_shape,
)
from egs_theory._engine.tracing.rules.registry import each, numbers
from egs_theory._engine.tracing.shadows import Shadows, kind_of

# For each operation that can divide, the place of its divisor.
_DIVISORS = {"div": 1, "addcdiv": 2, "reciprocal": 0, "rsqrt": 0, "pow": 0}
_PROMOTING = {*COMPARISONS, "maximum", "minimum", "floor_divide", "remainder", "fmod", "div"}
_UNUSED = {("log_sigmoid_backward", 2)}
_ZERO_OF_EITHER_SIGN = ex.node("multiply", ex.ONE, ex.ZERO)


class Reader:
    """``written`` holds the floats that the claim passed to torch, as against torch's own."""

    def __init__(self, shadows: Shadows) -> None:
        self.recorder, self.shadows = shadows.recorder, shadows
        self.written: set[float] = set()

    def arguments(self, operation: Any, arguments: list[Any], options: Any) -> list[Any]:
        translated = []
        for place, formal in enumerate(operation._schema.arguments):
            if not formal.is_out:
                default = options.get(formal.name, formal.default_value)
                value = arguments[place] if place < len(arguments) else default
                if name_of(operation) == "copy" and place == 0:
                    value = None  # It is overwritten, and may be empty.
                translated.append(self.translated(value, str(formal.type), operation, place))
        # The overloads of sum and its kin that reduce everything take only a dtype.
        return (
            translated[:1]
            if name_of(operation) in ("sum", "mean", "prod") and len(translated) == 2
            else translated
        )

    def translated(self, value: Any, formal: str, operation: Any = None, place: int = -1) -> Any:
        if isinstance(value, Tensor):
            name = "" if operation is None else name_of(operation)
            unused = (reads_only_shape(name) and place == 0) or (name, place) in _UNUSED
            return None if unused else self.shadows.read(value)
        if isinstance(value, list | tuple):
            return [self.translated(item, "") for item in value]
        is_amount = any(word in formal for word in ("Tensor", "number", "Scalar", "float"))
        return self.amount(value) if is_amount and isinstance(value, int | float) else value

    def amount(self, value: int | float) -> Expr:
        for length, axis in self.recorder.axes.items():
            # The backward passes of mean and var hold the size as a plain number.
            if value == length:
                return ex.size_of(axis)
        read = self.recorder.number(value)
        if read.op == "rounded" or (read.operands[1:2] and read.operands[1].op == "rounded"):
            self.recorder.note(ex.walk([read]))
            return read if abs(value) in self.written else torchs_own(value) or read
        return read

    def promote(self, name: str, arguments: list[Any], options: Any, translated: Any) -> None:
        """Beside a tensor of bytes, torch wraps 300 to 44 before it compares or divides."""
        if name in _PROMOTING and (name != "div" or options.get("rounding_mode")):
            dtype = torch.result_type(*arguments[:2])
            if kind_of(dtype) == "whole" and dtype != torch.int64:
                for place in (0, 1):
                    translated[place] = each(self.shadows.cast, translated[place], dtype)

    def forget_signs_of_zeros(self, name: str, translated: list[Any]) -> None:
        """What has folded to 0 may be −0.0 in torch, and its reciprocal −∞."""
        if name not in _DIVISORS or self.recorder.replaying:
            return
        if name != "pow" or any(ex.less(0, v) is not ex.TRUE for v in numbers(translated[1]).flat):
            place = _DIVISORS[name]
            translated[place] = each(
                lambda value: _ZERO_OF_EITHER_SIGN if value is ex.ZERO else value, translated[place]
            )

    def cast_before_reducing(self, operation: Any, name: str, result: Any, values: Any) -> None:
        """``dtype=`` and ``out=`` cast what a sum or a product is given, and not its result."""
        takes_dtype = any(formal.name == "dtype" for formal in operation._schema.arguments)
        reduces = (
            takes_dtype and "copy" not in name and isinstance(next(iter(values), 0), np.ndarray)
        )
        if name in ("addmm", "addmv", "addr", "baddbmm", "addbmm"):  # So are their two factors.
            values[3:] = [self.shadows.cast(factor, result.dtype) for factor in values[3:]]
        if reduces and isinstance(result, Tensor):
            values[0] = each(self.shadows.cast, values[0], result.dtype)

    def harmless(self, name: str, arguments: list[Any]) -> list[Any]:
        """The numbers in a traced tensor mean nothing, so they must not make torch raise."""

        def replaced(tensor: Tensor) -> Tensor:
            if tensor is arguments[0] or not self.shadows.tracks(tensor):
                return tensor
            return torch.full_like(tensor, filler) if kind_of(tensor.dtype) == kind else tensor

        if name.startswith("binary_cross_entropy") and "logits" not in name:
            return list(tree_map_only(Tensor, lambda t: torch.full_like(t, 0.5), arguments))
        if name in ("div", "floor_divide", "remainder", "fmod", "pow"):
            kind, filler = "whole", 1
            if isinstance(arguments[0], Tensor) and not is_float(arguments[0]):
                with_zero = self.shadows.tracks(arguments[0]) and arguments[1] is arguments[0]
                arguments = [
                    arguments[0],
                    arguments[1].clone() if with_zero else arguments[1],
                    *arguments[2:],
                ]
        elif name.startswith(INDEXED):
            kind, filler = "whole", 0
        else:
            return arguments
        return list(tree_map_only(Tensor, replaced, arguments))
