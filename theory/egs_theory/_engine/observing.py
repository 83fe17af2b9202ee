"""Watch a claim as it runs on actual numbers: its operations, and the sides of its comparisons."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from egs_theory._engine import places
from egs_theory._engine.formulas.sampled import TIE, Array
from egs_theory._engine.generators import seeded_by_claim
from egs_theory._engine.patching import replaced
from egs_theory._engine.tracing.operations import (
    COMPARISONS,
    Mode,
    has_translation,
    name_of,
    run,
    tensors_in,
)

_UFUNCS = {
    **{"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le"},
    **{"greater": "gt", "greater_equal": "ge"},
}
# From any other of NumPy's functions, a round number is more likely the work of rounding.
_OFTEN_EXACT = {
    *("add", "subtract", "multiply", "divide", "matmul", "square", "sqrt", "negative", "absolute"),
    *("maximum", "minimum", "clip", "sign", "floor", "ceil", "rint", "trunc", "remainder"),
}
_COARSE_TIE = 1e-5
_is_close = math.isclose
_FINEST = torch.finfo(torch.float64).eps


class Comparison(NamedTuple):
    """``sides`` are stacked, and ``tied`` marks where they are too close to tell apart."""

    name: str
    sides: Array
    tied: Array
    answer: Array
    of_float_tensors: bool


class Widening(Mode):
    """Lets float64 inputs meet a module's float32 weights, and does nothing else."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return run(func, args, kwargs or {})


class Observer(Mode):
    """Takes floats that differ by about a rounding error as equal.

    Attributes:
        operations: Each of torch's operations that ran, with its place if it has no translation.
        amounts: The plain numbers that they were given.
        work: About how many steps of arithmetic they took.
        widest: The most elements in any of their results.
        draws: For each random draw, whether the claim had seeded it.
        unit: The rounding error of the coarsest type of float so far.
        floats_left: A float left torch, after which its arithmetic is unseen.
    """

    def __init__(self) -> None:
        super().__init__()
        self.widens, self.seed = False, 1
        self.comparisons: list[Comparison] = []
        self.operations: dict[str, str | None] = {}
        self.amounts: set[float] = set()
        self.work = self.widest = 0
        self.draws: set[bool] = set()
        self.unit = _FINEST
        self.floats_left = False

    @property
    def compared(self) -> list[Array]:
        return [seen.sides for seen in self.comparisons if seen.of_float_tensors]

    def answer(self, comparison: Comparison) -> Array:
        return comparison.answer

    def before(self, operation: Any, arguments: Any) -> Any:
        """A chance to change the arguments of an operation."""
        return arguments

    def after(self, operation: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        """A chance to change the results of an operation."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = name_of(func), kwargs or {}
        is_view, is_draw = _kind_of(func)
        if name not in self.operations and not is_view:
            self.operations[name] = None if has_translation(name) else places.here()
        if is_draw:
            self.draws.add(seeded_by_claim(self.seed, options))
        args = self.before(func, args)
        result = run(func, args, options) if self.widens else func(*args, **options)
        inputs, outputs = tensors_in([args, options]), tensors_in(result)
        self._count(func, args, inputs, outputs)
        self.floats_left |= type(result) is float
        if (name in COMPARISONS or name == "isnan") and _is_readable(func, inputs, options):
            return self._compared(name, args, result)
        self.after(func, inputs, outputs)
        return result

    def _count(self, func: Any, args: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        self.amounts.update(value for value in args if type(value) in (int, float))
        tensors = [*inputs, *outputs]
        for tensor in tensors:
            if tensor.dtype is not torch.float64 and tensor.is_floating_point():
                self.unit = max(self.unit, torch.finfo(tensor.dtype).eps)
        if tensors and not func.is_view:
            sizes = [tensor.numel() for tensor in tensors]
            self.widest = max(self.widest, 0, *sizes[len(inputs) :])
            is_product = name_of(func).endswith(("mm", "convolution"))
            self.work += math.isqrt(math.prod(sorted(sizes)[-3:])) if is_product else max(sizes)

    def _compared(self, name: str, args: Any, result: Any) -> Any:
        left, right = args[0], args[name != "isnan"]
        if name in ("equal", "allclose") and left.shape != right.shape:
            return result
        common = torch.result_type(left, right)
        dtype = common if common.is_floating_point else None  # A number may not fit an integer.
        pair = [
            torch.as_tensor(side, dtype=dtype).double().numpy(force=True) for side in (left, right)
        ]
        sides = np.empty((2, *np.broadcast(*pair).shape))
        sides[0], sides[1] = pair
        if name == "allclose":
            plain = np.isclose(*sides, *args[2:])
        elif name == "equal":
            plain = sides[0] == sides[1]
        else:
            plain = result.cpu().numpy()
        of_floats = left.is_floating_point() and name != "isnan"
        answer = self.compare(name, sides, plain, of_float_tensors=of_floats, exact=not of_floats)
        if isinstance(result, Tensor):
            return result.copy_(torch.from_numpy(np.array(answer)))
        return bool(answer.all())

    def compare(
        self, name: str, sides: Array, plain: Any, *, of_float_tensors: bool, exact: bool = False
    ) -> Array:
        tied = np.zeros(sides.shape[1:], bool) if exact else self._tied(sides)
        answer = np.where(tied, answer_at_a_tie(name), plain)
        comparison = Comparison(name, sides, tied, answer, of_float_tensors)
        self.comparisons.append(comparison)
        return np.asarray(self.answer(comparison))

    def _tied(self, sides: Array) -> Array:
        share = TIE if self.unit == _FINEST else _COARSE_TIE
        with np.errstate(all="ignore"):
            # A comparison with zero has no scale of its own, so it is given a small one.
            scale = np.where((sides == 0).any(0), 1e-3, np.abs(sides).min(0))
            return np.asarray(np.abs(sides[0] - sides[1]) < share * scale)

    def watched(self, value: Any) -> Any:
        """A float or an array of them, whose comparisons are seen although it is outside torch."""
        if isinstance(value, np.ndarray | np.floating) and value.dtype.kind == "f":
            self.unit = max(self.unit, float(np.finfo(value.dtype).eps))
            array = np.asarray(value).view(_WatchedArray)
            array.observer = self
            return array
        if type(value) is list:
            return [self.watched(item) for item in value]
        return _WatchedFloat(value, self) if type(value) in (float, Fraction) else value

    def computed(self, value: Any, *, may_be_exact: bool) -> Any:
        """A chance to change a new result of NumPy's, such as a sum, which ``may_be_exact``."""
        return self.watched(value)

    @contextmanager
    def installed(self, *, widens: bool, seed: int) -> Iterator[None]:
        def exit_from_torch(name: str) -> Callable[..., Any]:
            original = getattr(Tensor, name)

            def method(tensor: Tensor, *arguments: Any, **options: Any) -> Any:
                result = original(tensor, *arguments, **options)
                if not tensor.is_floating_point() or not _is_on(self):
                    return result
                self.floats_left = True
                return self.watched(result)

            return method

        def is_close(a: Any, b: Any, **tolerances: float) -> bool:
            plain, sides = _is_close(a, b, **tolerances), np.array([float(a), float(b)])
            if not _is_on(self):
                return plain
            return bool(self.compare("allclose", sides, plain, of_float_tensors=False))

        self.widens, self.seed = widens, seed
        exits = {name: exit_from_torch(name) for name in ("item", "tolist", "numpy")}
        with replaced(Tensor, exits), replaced(math, {"isclose": is_close}), self:
            yield


@cache
def _kind_of(operation: Any) -> tuple[bool, bool]:
    """Whether it is a view, and whether it draws random numbers."""
    is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
    return is_view, torch.Tag.nondeterministic_seeded in operation.tags


def answer_at_a_tie(name: str) -> bool:
    return name in ("eq", "le", "ge", "equal", "allclose")


def _is_on(mode: Mode) -> bool:
    """torch takes a mode off while that mode's own code runs."""
    return mode in torch.utils._python_dispatch._get_current_dispatch_mode_stack()


def _is_readable(operation: Any, inputs: list[Tensor], options: Any) -> bool:
    plain = all(t.layout == torch.strided and not (t.is_complex() or t.is_meta) for t in inputs)
    return plain and not (options or operation._schema.is_mutable)


class _WatchedFloat(float):
    observer: Observer

    def __new__(cls, value: float, observer: Observer) -> "_WatchedFloat":
        made = super().__new__(cls, value)
        made.observer = observer
        return made

    def __deepcopy__(self, _: Any) -> "_WatchedFloat":
        return self


def _watch_method(name: str) -> None:
    def method(self: _WatchedFloat, *others: Any) -> Any:
        result = getattr(float, f"__{name}__")(self, *others)
        if type(result) is not bool:
            return self.observer.watched(result)
        sides = np.array([self, *others], float)
        return bool(self.observer.compare(name, sides, result, of_float_tensors=False))

    setattr(_WatchedFloat, f"__{name}__", method)


for _name in ("add", "sub", "mul", "truediv", "pow", "mod"):
    _watch_method(_name)
    _watch_method(f"r{_name}")
for _name in ("neg", "abs", *_UFUNCS.values()):
    _watch_method(_name)


class _WatchedArray(np.ndarray):
    observer: Observer

    def __array_finalize__(self, source: Any) -> None:
        if isinstance(source, _WatchedArray):
            self.observer = source.observer

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        def plain(value: Any) -> Any:
            return value.view(np.ndarray) if isinstance(value, _WatchedArray) else value

        if "out" in options:
            options["out"] = tuple(map(plain, options["out"]))
        result = getattr(ufunc, method)(*map(plain, inputs), **options)
        if "out" in options:
            return self.observer.watched(result)
        if ufunc.__name__ not in _UFUNCS or method != "__call__" or options:
            return self.observer.computed(result, may_be_exact=ufunc.__name__ in _OFTEN_EXACT)
        sides = np.stack(np.broadcast_arrays(*map(plain, inputs))).astype(float)
        name = _UFUNCS[ufunc.__name__]
        return self.observer.compare(name, sides, result, of_float_tensors=False)[()]
