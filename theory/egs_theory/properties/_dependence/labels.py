"""The labels of one run, and the masks that stop them."""

import math
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from egs_theory.properties._running.shadows import Shadows

CONSTANT = 0
HARMLESS = 1  # It varies, as a random draw does, but every output may depend on it.
DEEP = -9000  # A mask at or below this is large. The usual -10,000 is -9,984 in bfloat16.


class Labels:
    """``labels(tensor)`` gives a label for each element. ``top`` is above that of every input.

    Attributes:
        sunk: Marks the elements to which a large negative constant has been added.
        masks_vary: The inputs decide where some large constant goes. A whole row may then be
            masked, which brings all its masked elements back.
        assumes_finite: A constant zero or infinity has stopped a label. NaN would get through.
        assumes_nonzero: A constant zero was divided along with its row, and is taken to stay zero.
        reciprocals: The memory that holds reciprocals, since torch computes ``0 / x`` as a product.
        bound: The size of scores up to which every large mask that was used gives exact zeros.
    """

    def __init__(self, top: int) -> None:
        self.top = top
        self.dtype = torch.uint8 if top < 2**8 else torch.int16 if top < 2**15 else torch.int32
        self.shadows, self.sunk = Shadows(self.dtype), Shadows(torch.bool)
        self.masks_vary = self.assumes_finite = self.assumes_nonzero = False
        self.reciprocals: WeakSet[Any] = WeakSet()
        self.bound = math.inf

    def __call__(self, value: Any) -> Tensor:
        return self.shadows.read(value) if isinstance(value, Tensor) else self.level(CONSTANT)

    def level(self, label: int) -> Tensor:
        return torch.tensor(label, dtype=self.dtype)

    def varies(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value in self.shadows and bool(self.highest(value))

    def highest(self, *values: Any) -> Tensor:
        tensors = [v for v in values if isinstance(v, Tensor) and v in self.shadows and v.numel()]
        return self.level(max((int(self(tensor).amax()) for tensor in tensors), default=CONSTANT))

    def joined(self, *values: Any) -> Tensor:
        """The highest label at each element, as the values broadcast."""
        return join(*(self(v) for v in values if isinstance(v, Tensor) and v in self.shadows))

    def fixed_at(self, value: Any, constant: float) -> Tensor | None:
        """Where ``value`` is that constant for all inputs. None stands for nowhere."""
        if not isinstance(value, Tensor):
            return torch.tensor(True) if value == constant else None
        if not value.numel() or (value in self.shadows and self(value).amin() > CONSTANT):
            return None
        fixed = value == constant
        if value in self.shadows:
            fixed &= self(value) == CONSTANT
        return fixed if fixed.any() else None

    def deep(self, value: Any) -> Tensor | None:
        """Where ``value`` is a large negative constant, or a score to which one was added."""
        if not isinstance(value, Tensor):
            return torch.tensor(True) if isinstance(value, int | float) and value <= DEEP else None
        if not value.is_floating_point() or not value.numel():
            return None
        if value in self.shadows and value not in self.sunk and self(value).amin() > CONSTANT:
            return None
        deep = (value <= DEEP) & ((self(value) == CONSTANT) | self.sunk.read(value))
        return deep if deep.any() else None

    def weightless(self, scores: Tensor, dims: list[int], hidden: float = 0) -> Tensor | None:
        """Where a softmax is zero for all inputs, if up to ``hidden`` is yet to be added."""
        deep = self.deep(scores)
        if deep is None:
            return None
        self.assumes_finite = True
        infinite = scores.isneginf() & (self(scores) == CONSTANT)
        dead = infinite & ~infinite.all(dims, keepdim=True)
        large = deep & ~infinite
        if large.any() and not self.masks_vary:
            bound = bound_under(scores, large)
            # A row needs an unmasked score, and this run must itself keep to the bound.
            counts = large & (scores.amax(dims, keepdim=True).abs() + hidden <= bound)
            if counts.any():
                self.bound = min(self.bound, bound)
            dead |= counts
        return dead


def bound_under(scores: Tensor, masked: Tensor) -> float:
    """A round bound on unmasked scores, under which ``exp`` of the masked ones is zero."""
    shallowest = float(scores.masked_fill(~masked, -math.inf).max())
    return float(10 ** math.floor(math.log10(min(-shallowest, 1e300) / 4)))


def join(*labels: Tensor) -> Tensor:
    result = labels[0] if labels else torch.tensor(CONSTANT, dtype=torch.uint8)
    for other in labels[1:]:
        result = torch.maximum(result, other)
    return result


def over(labels: Tensor, dims: Any) -> Tensor:
    """The highest label along these dimensions, which are kept with a length of 1."""
    dims = sorted({dim % labels.dim() for dim in dims}) if labels.dim() else []
    for dim in dims:
        if labels.stride(dim) == 0 and labels.shape[dim]:
            labels = labels.narrow(dim, 0, 1)
    if not labels.numel():
        return labels.new_zeros([1 if d in dims else n for d, n in enumerate(labels.shape)])
    return labels.amax(dims, keepdim=True) if dims else labels


def without(labels: Tensor, stopped: Tensor | None) -> Tensor:
    return labels if stopped is None else labels * ~stopped


def laid(values: Tensor, rank: int, dims: tuple[int, ...]) -> Tensor:
    """``values`` along these dimensions of a tensor with that many."""
    sizes = dict(zip(dims, values.shape, strict=True))
    in_order = values.permute([dims.index(dim) for dim in sorted(dims)])
    return in_order.reshape([sizes.get(dim, 1) for dim in range(rank)])
