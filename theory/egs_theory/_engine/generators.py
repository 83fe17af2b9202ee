"""The random generators that everyone shares. A run finds them seeded, and none is changed."""

import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType
from typing import Any

import numpy as np
import torch

from egs_theory._engine import places
from egs_theory._engine.clock import is_importing
from egs_theory._engine.patching import replaced

_FIRST_SEED = 0x5EED5EED5EED  # No claim is likely to choose it for itself.


def generator_seed(seed: int) -> int:
    return _FIRST_SEED + seed


def seeded_by_claim(seed: int, options: dict[str, Any]) -> bool:
    return torch.initial_seed() != generator_seed(seed) or options.get("generator") is not None


@contextmanager
def kept() -> Iterator[None]:
    """Put the generators back afterwards. Saving them takes as long as a small claim's run."""
    devices = _devices()
    of_devices = [device.get_rng_state_all() for device in devices]
    of_mps = torch.mps.get_rng_state() if torch.backends.mps.is_available() else None
    before = torch.get_rng_state(), random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        torch.set_rng_state(before[0])
        random.setstate(before[1])
        np.random.set_state(before[2])
        for device, states in zip(devices, of_devices, strict=True):
            device.set_rng_state_all(states)
        if of_mps is not None:
            torch.mps.set_rng_state(of_mps)


@contextmanager
def seeded(seed: int, on_draw: Callable[[str | None], None]) -> Iterator[None]:
    """``on_draw`` is told, with the place if that is known, when it draws from outside torch."""
    torch.default_generator.manual_seed(generator_seed(seed))
    for device in _devices():
        device.manual_seed_all(generator_seed(seed))
    random.seed(seed)
    np.random.seed(seed)
    try:
        with _entropy_watched(on_draw):
            yield
    finally:
        if (random.random(), np.random.random()) != _first_draws(seed):
            on_draw(None)


def _devices() -> list[Any]:
    return [device for device in (torch.cuda, torch.xpu) if device.is_initialized()]


@cache
def _first_draws(seed: int) -> tuple[float, float]:
    return random.Random(seed).random(), np.random.RandomState(seed).random()


def _names_something(frame: FrameType) -> bool:
    """Whether a library is making itself an identifier, as scikit-learn does for each fit."""
    caller = frame.f_back.f_code.co_filename if frame.f_back else ""
    return frame.f_globals.get("__name__") == "uuid" and caller.startswith(places.LIBRARIES)


@contextmanager
def _entropy_watched(on_draw: Callable[[str | None], None]) -> Iterator[None]:
    def noting(source: Callable[..., Any]) -> Callable[..., Any]:
        def draw(*arguments: Any) -> Any:
            # A library may seed generators of its own as it loads.
            if not (is_importing() or _names_something(sys._getframe(1))):
                on_draw(places.here())
            return source(*arguments)

        return draw

    def seed_python(generator: random.Random, a: Any = None, version: int = 2) -> None:
        (noting(seeding) if a is None else seeding)(generator, a, version)

    seeding, urandom, seed_torch = random.Random.seed, noting(os.urandom), noting(torch.seed)
    with (
        replaced(torch, {"seed": seed_torch}),
        replaced(torch.random, {"seed": seed_torch}),
        replaced(os, {"urandom": urandom}),
        replaced(random, {"_urandom": urandom}),
        replaced(random.Random, {"seed": seed_python}),
    ):
        yield
