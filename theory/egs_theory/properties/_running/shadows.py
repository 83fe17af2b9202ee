"""A number beside each element of a tensor.

It is kept for the tensor's memory, not for the tensor. So views need no rule, and a write through
one view shows in all the others.
"""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from egs_theory.properties._running.watch import Unfollowed


class Shadows:
    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self._flat: WeakKeyDictionary[Any, Tensor] = WeakKeyDictionary()

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._flat

    def read(self, tensor: Tensor) -> Tensor:
        """A view that must not be changed. It is zero where nothing was written."""
        if tensor not in self or not tensor.numel():
            return torch.zeros((), dtype=self.dtype, device=tensor.device).expand(tensor.shape)
        flat, width = self._flat[tensor.untyped_storage()], tensor.element_size()
        if len(flat) != _capacity(tensor):  # As when pairs of reals are read as complex numbers
            by_byte = flat.repeat_interleave(tensor.untyped_storage().nbytes() // len(flat))
            flat = by_byte.view(-1, width).amax(1)
        return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def write(self, tensor: Tensor, values: Tensor) -> None:
        storage, capacity = tensor.untyped_storage(), _capacity(tensor)
        if not tensor.numel():
            return
        flat = self._flat.get(storage)
        if flat is not None and len(flat) != capacity:
            if tensor.numel() != capacity or not tensor.is_contiguous():
                raise Unfollowed("part of a tensor is written as another type")
            flat = None
        if flat is None:
            with torch.inference_mode(False):
                flat = torch.zeros(capacity, dtype=self.dtype, device=tensor.device)
            self._flat[storage] = flat
        elif values.untyped_storage() is flat.untyped_storage():
            values = values.clone()
        target = flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        target.copy_(values)


def _capacity(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()
