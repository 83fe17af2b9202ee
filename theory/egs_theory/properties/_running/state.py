"""What a run may change, saved so that it can be put back."""

import inspect
import operator
import random
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from egs_theory._engine import ClaimError
from egs_theory._engine.clock import OutOfTime
from egs_theory.properties._running.calls import storage_of

# A larger buffer is saved only once a watched run has been seen to write it.
_SMALL_BUFFER = 2**22
# A cache is a few objects deep. What is deeper or longer is more likely a data set or a vocabulary.
_DEEPEST, _LONGEST = 4, 256


class State:
    """It learns what to save from watched runs, and restores that after plain runs too."""

    def __init__(self, function: Any) -> None:
        self._saved: dict[int, Any] = {}
        self._restorers: list[Callable[[], object]] = []
        self._generators: list[tuple[Callable[[], Any], str]] = []
        for value in _held_by(function):
            if isinstance(value, nn.Module):
                self.save_module(value)
            else:
                self._save_generator_outside_torch(value)

    def _is_new(self, value: Any) -> bool:
        new = id(value) not in self._saved
        self._saved[id(value)] = value
        return new

    def save_module(self, root: nn.Module) -> None:
        if id(root) in self._saved:
            return
        for module in filter(self._is_new, root.modules()):
            if getattr(module, "has_uninitialized_params", bool)():
                raise ClaimError(f"{type(module).__name__} has no weights yet. Call it once first.")
            self._save_contents(vars(module), _DEEPEST + 1)
            for tensor in *module.parameters(recurse=False), *module.buffers(recurse=False):
                self.save_tensor(tensor)
            for buffer in module.buffers(recurse=False):
                if buffer.numel() <= _SMALL_BUFFER:
                    self.save_values(buffer)

    def _save_contents(self, held: Any, depth: int) -> None:
        """A module's attributes, and the containers and plain objects in them."""
        inner: Collection[Any]
        if isinstance(held, dict | list | set | deque):
            self._restorers.append(partial(_refill, held, _items(held)))
            inner = held.values() if isinstance(held, dict) else held
        elif isinstance(held, tuple):
            inner = held
        elif callable(held) or isinstance(held, Tensor | ModuleType):
            return
        elif self._save_generator_outside_torch(held):
            inner = ()
        else:
            inner = (vars(held),) if hasattr(held, "__dict__") and self._is_new(held) else ()
        if depth and len(inner) <= _LONGEST:
            for item in list(inner):
                self._save_contents(item, depth - 1)

    def _save_generator_outside_torch(self, held: Any) -> bool:
        read: Callable[[], Any]
        write: Callable[..., None]
        if isinstance(held, np.random.Generator):
            source = held.bit_generator, "state"
            read, write = partial(getattr, *source), partial(setattr, *source)
        elif isinstance(held, np.random.RandomState):
            read, write = held.get_state, held.set_state
        elif type(held) is random.Random:
            read, write = held.getstate, held.setstate
        else:
            return False
        saved: Any = read()
        self._restorers.append(partial(write, saved))
        self._generators.append((read, repr(saved)))
        return True

    def drew_privately(self) -> bool:
        """Whether a generator that the function holds has moved."""
        return any(repr(read()) != saved for read, saved in self._generators)

    def save_tensor(self, tensor: Tensor) -> None:
        if tensor.is_leaf and storage_of(tensor) is not None and self._is_new(tensor):
            self._restorers.append(partial(_repoint, tensor, tensor.data, tensor.grad))

    def save_values(self, tensor: Tensor) -> None:
        if (storage := storage_of(tensor)) is not None and self._is_new(storage):
            self._restorers.append(partial(_rewrite, storage, storage.clone()))

    def save_generator(self, generator: torch.Generator) -> None:
        if self._is_new(generator):
            self._restorers.append(partial(generator.set_state, generator.get_state()))

    def holds(self, storage: Any) -> bool:
        return id(storage) in self._saved

    def tensors(self) -> list[Tensor]:
        """The parameters and buffers. A run may give them other data."""
        return [each for each in self._saved.values() if isinstance(each, Tensor)]

    def name_of(self, parameter: Tensor) -> str | None:
        modules = (each for each in self._saved.values() if isinstance(each, nn.Module))
        named = (pair for module in modules for pair in module.named_parameters())
        return next((name for name, each in named if each is parameter), None)

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Every run inside this starts from the same state, and so draws the same numbers."""
        random_state: list[Callable[[], object]] = [
            partial(random.setstate, random.getstate()),
            partial(np.random.set_state, np.random.get_state()),
            partial(torch.set_rng_state, torch.get_rng_state()),
        ]
        if torch.cuda.is_initialized():
            random_state += [partial(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())]
        elif torch.backends.mps.is_available():
            random_state += [partial(torch.mps.set_rng_state, torch.mps.get_rng_state())]
        try:
            yield
        finally:
            left = [*self._restorers, *random_state]
            while left:
                with suppress(OutOfTime):  # The clock asks again in a moment.
                    while left:
                        left[-1]()
                        left.pop()


def reseed(seed: int) -> None:
    """Only for use inside ``State.restored``."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


def other_randomness() -> object:
    """The state of the generators that torch does not see."""
    _, keys, *rest = np.random.get_state()
    return random.getstate(), bytes(np.asarray(keys)), rest


def _held_by(function: Any) -> list[Any]:
    """What a function can reach at once. Hooks find only the modules that it calls."""
    if isinstance(function, partial):
        return [*_held_by(function.func), *function.args, *function.keywords.values()]
    held = [function, getattr(function, "__self__", None)]
    with suppress(TypeError, ValueError):
        variables = inspect.getclosurevars(function)
        held += [*variables.nonlocals.values(), *variables.globals.values()]
    return held


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, saved: list[Any]) -> None:
    """What has not changed is left alone, since it may be in use elsewhere."""
    present = _items(container)
    if len(present) == len(saved) and all(map(operator.is_, present, saved)):
        return
    container.clear()
    if isinstance(container, dict):
        half = len(saved) // 2
        container.update(dict(zip(saved[:half], saved[half:], strict=True)))
    else:
        (container.update if isinstance(container, set) else container.extend)(saved)


def _repoint(tensor: Tensor, data: Tensor, grad: Tensor | None) -> None:
    if storage_of(tensor) is not storage_of(data):
        tensor.grad, tensor.data = None, data
    if tensor.grad is not grad:
        tensor.grad = grad


def _rewrite(storage: torch.UntypedStorage, saved: torch.UntypedStorage) -> None:
    if storage.nbytes() != saved.nbytes():
        storage.resize_(saved.nbytes())
    storage.copy_(saved)
