"""Tells a real difference from rounding, by running again in float64.

A difference that comes from rounding shrinks with the precision. How much rounding can do is
measured, by shaking the last digits of what each operation is given.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from egs_theory.properties._running.calls import Call, is_plain, words
from egs_theory.properties._running.state import State
from egs_theory.properties._running.watch import Watch

Run: TypeAlias = Callable[[Watch | None], list[Tensor]]

SHAKE = 2.0**-40  # Some thousand roundings of float64
MARGIN = 8
_ALIASES = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "set"}
_WIDE = (torch.float64, torch.complex128)
# These round nothing, and shaking them would break ties that the code relies on.
_EXACT = words(
    """eq ne ge gt le lt equal max min amax amin maximum minimum sort topk kthvalue where clone
    _to_copy copy cat stack gather index index_select masked_fill abs neg"""
)


class Wide(Watch):
    """Computes in float64 whatever the code asks for. With a ``seed``, it also shakes."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self.seed, self._generator = seed, torch.Generator().manual_seed(seed)

    @contextmanager
    def watching(self, state: State, inputs: list[Tensor]) -> Iterator[None]:
        for tensor in *state.tensors(), *inputs:
            if tensor.is_floating_point():
                tensor.grad, tensor.data = None, tensor.data.double()
        with super().watching(state, inputs), _WidenWhatIsLeft():
            yield

    def compute(self, call: Call) -> Any:
        if call.op.is_view or torch.Tag.inplace_view in call.op.tags or call.name in _ALIASES:
            result = super().compute(call)
            return _widened(result) if call.name == "lift_fresh" else result
        first = call.out if call.in_place else None
        dtype = first.dtype if first is not None and first.is_floating_point() else torch.float64

        def prepared(tensor: Tensor) -> Tensor:
            if any(tensor is target for target in call.written) or not is_plain(tensor):
                return tensor
            tensor = _widened(tensor)
            if self.seed and call.name not in _EXACT and tensor.dtype in _WIDE:
                tensor = self._shaken(tensor, call.name)
            return tensor.to(dtype) if tensor.is_floating_point() else tensor

        args, kwargs = tree_map_only(Tensor, prepared, (call.args, call.kwargs))
        if getattr(kwargs.get("dtype"), "is_floating_point", False) and not call.draws:
            kwargs["dtype"] = torch.float64
        if call.name == "_grouped_mm":  # It has no kernel for float64.
            return _grouped_product(args[0], args[1], call["offs"])
        result = call.op(*args, **kwargs)
        return result if call.in_place or call.outs else tree_map_only(Tensor, _widened, result)

    def _shaken(self, values: Tensor, name: str) -> Tensor:
        """Whole numbers are often masks, and are spared. But some operations round them."""
        noise = torch.rand(values.shape, dtype=torch.float64, generator=self._generator)
        noise = noise.to(values.device).sub_(0.5).mul_(2 * SHAKE)
        if not ("norm" in name or "fft" in name or values.is_complex()):
            noise.masked_fill_(values == values.round(), 0)
        return values * noise.add_(1)


class _WidenWhatIsLeft(TorchFunctionMode):
    """Torch may refuse a float32 tensor that no module holds before any operation sees it."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return func(*args, **kwargs or {})
        except RuntimeError:
            if getattr(func, "__name__", "_").endswith("_"):  # A copy would take the write.
                raise
            args, kwargs = tree_map_only(Tensor, _widened, (args, kwargs or {}))
            return func(*args, **kwargs)


def _widened(tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor.double() if tensor.is_floating_point() else tensor


def _grouped_product(rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    groups = rows.tensor_split(ends.tolist())
    products = [group @ weight for group, weight in zip(groups, weights, strict=False)]
    return torch.cat([*products, rows.new_zeros(len(groups[-1]), weights.shape[-1])])


def gaps(first: Tensor, second: Tensor, where: Tensor | None = None) -> Tensor:
    """How far apart the elements are. NaN and infinity are alike, and far from any number."""
    if first.shape != second.shape:
        return torch.full(first.shape, math.inf)
    if where is not None:
        first, second = (
            torch.where(where.to(t.device), t, t.new_zeros(())) for t in (first, second)
        )
    second = second.to(first.device)
    if first.dtype == second.dtype and torch.equal(first, second):
        return torch.zeros(()).expand(first.shape)
    first, second = (t.cpu() if t.is_complex() else t.cpu().double() for t in (first, second))
    apart = (first - second).abs().nan_to_num(math.inf, math.inf)
    alike = (first == second) | (first.isnan() & ~second.isfinite())
    return apart.masked_fill(alike | (second.isnan() & ~first.isfinite()), 0)


def largest(values: Tensor) -> float:
    """The largest finite magnitude."""
    if not values.numel():
        return 0.0
    sizes = values.abs() if values.is_floating_point() or values.is_complex() else values.float()
    return float(sizes.abs().nan_to_num(0, 0).max())


@dataclass(frozen=True)
class Difference:
    output: int
    index: tuple[int, ...]
    size: float
    share: float  # Of the output's largest magnitude
    in_float64: bool  # Whether it is still there in float64

    def __str__(self) -> str:
        name = f"output {self.output}" if self.output else "the output"
        by = (
            f"by {self.size:.3g}"
            if self.size < math.inf
            else "between a number and NaN or infinity"
        )
        return f"{name} at {list(self.index)} {by}" if self.index else f"{name} {by}"


def real_difference(
    runs: tuple[Run, Run],
    results: tuple[list[Tensor], list[Tensor]],
    epsilon: float,
    *,
    where: Sequence[Tensor] | None = None,
    same_constants: bool = False,
) -> Difference | None:
    """A difference between the ``results`` of the two runs that rounding does not explain.

    Two implementations may hold constants that were rounded differently, which no precision
    cures. So unless they have the ``same_constants``, rounding at ``epsilon`` is always allowed.
    """
    places: Sequence[Tensor | None] = where or [None] * len(results[0])
    compared = [_Compared(*each, epsilon) for each in zip(*results, places, strict=True)]
    allowed = MARGIN * (SHAKE if same_constants else max(epsilon, SHAKE / 64))

    def found() -> Difference | None:
        return next(filter(None, (c.beyond(allowed, n) for n, c in enumerate(compared))), None)

    if found() is None:
        return None
    try:
        wide = [run(Wide()) for run in runs]
        for each, first, second in zip(compared, *wide, strict=True):
            each.precise, each.true_scale = gaps(first, second, each.where), largest(first)
        for seed, side in product((1,) if same_constants else (1, 2, 3), (0, 1)):
            if found() is None:
                return None
            for each, steady, shaken in zip(
                compared, wide[side], runs[side](Wide(seed)), strict=True
            ):
                each.note(steady, shaken, SHAKE)
    except Exception:  # The code or the device has no float64, so only a gross difference counts.
        for each, before, again in zip(compared, results[0], runs[0](None), strict=True):
            each.note(before, again, epsilon)
            each.precise = each.gap * (each.gap > each.gross)
    return found()


class _Compared:
    """One output of two runs.

    Attributes:
        precise: The gaps in float64, once they are known.
        noise: How far the output moves for each unit of relative rounding, at the least.
    """

    def __init__(self, first: Tensor, second: Tensor, where: Tensor | None, epsilon: float) -> None:
        self.where, self.epsilon = where, epsilon
        self.gap = self.precise = gaps(first, second, where)
        self.scale = self.true_scale = max(largest(first), largest(second))
        self.noise = self.floor = self.scale * (first.is_floating_point() or first.is_complex())

    def note(self, steady: Tensor, shaken: Tensor, shake: float) -> None:
        self.noise = max(self.noise, largest(gaps(steady, shaken, self.where)) / shake)

    @property
    def gross(self) -> float:
        """Rounding inside one operation, such as a long sum, goes beyond what shaking shows."""
        roundings = 1000 if self.epsilon < 1e-6 else 30
        return max(self.noise * self.epsilon * roundings, 1e-3 * self.floor)

    def beyond(self, allowed: float, output: int) -> Difference | None:
        if not self.gap.any():
            return None
        # Rounding shrinks in float64 by far more than the second condition allows.
        stays = (self.precise > allowed * self.noise) & (self.precise >= 1e-4 * self.gap)
        in_float64 = bool((stays & (self.gap > 0)).any())
        gap = self.gap.masked_fill(~stays, 0) if in_float64 else self.gap
        size = float(gap.max())
        # If the true output is next to nothing, what is seen is all that cancellation left.
        if not (in_float64 or size == math.inf or self.gross < size < 1000 * self.true_scale):
            return None
        index = tuple(map(int, torch.unravel_index(gap.argmax(), gap.shape)))
        return Difference(output, index, size, size / (self.scale or size), in_float64)
