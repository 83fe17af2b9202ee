"""Sorting any list of runs into chunks of bounded size, and training them in turn."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import torch

from egs_synthetic.simulator._chunk import Chunk
from egs_synthetic.simulator._outcome import Outcome
from egs_synthetic.simulator._runs import Run

Item = TypeVar("Item")

# How many values a chunk may store, and how many each of its steps may touch. On a CPU the latter
# should fit the cache; an accelerator wants as much work per kernel as it can get.
STORED_VALUES = {"cpu": 1 << 26, "accelerator": 1 << 29}
STEP_VALUES = {"cpu": 1 << 22, "accelerator": 1 << 27}


def simulate(
    runs: Sequence[Run],
    *,
    history: bool = False,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float32,
) -> list[Outcome]:
    """Train every run, and return their outcomes in order. No run depends on the others."""
    finished = dict(outcomes(runs, history=history, device=device, dtype=dtype))
    return [finished[index] for index in range(len(runs))]


def outcomes(
    runs: Sequence[Run],
    *,
    history: bool = False,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float32,
) -> Iterator[tuple[int, Outcome]]:
    """Yield each run's index and outcome as its chunk ends, so that memory stays bounded."""
    place = _usable(device)
    for chunk in plan(runs, history, "cpu" if place.type == "cpu" else "accelerator"):
        streams = [[runs[index] for index in stream] for stream in chunk]
        with torch.inference_mode():
            trained = Chunk(streams, place, dtype).train(history)
        yield from zip((index for stream in chunk for index in stream), trained, strict=True)


def plan(runs: Sequence[Run], history: bool, kind: str) -> Iterator[list[list[int]]]:
    """Chunks of indices. A chunk is equally long streams of runs that share data and batches."""
    streams = defaultdict(list)
    for index, run in enumerate(runs):
        streams[_program(run), run.data, run.seed].append(index)
    alike = defaultdict(list)
    for (program, *_), indices in streams.items():
        for stream in _pieces(indices, _capacity(runs[indices[0]], history, kind)):
            alike[program, len(stream)].append(stream)
    for (_, sharing), group in alike.items():
        run = runs[group[0][0]]
        size, width, _ = run.data.shape
        by_steps = _capacity(run, history, kind, sharing) // sharing
        yield from _pieces(group, min(by_steps, STORED_VALUES[kind] // (size * width)))


def _program(run: Run) -> Hashable:
    """What the runs of one chunk must agree on."""
    free = ("lr", "weight_decay")
    training = tuple(value for name, value in run.training if name not in free)
    return run.data.shape, training, run.group_dro is None


def _capacity(run: Run, history: bool, kind: str, sharing: int = 1 << 20) -> int:
    """How many runs like this one fit a chunk, if ``sharing`` of them read each batch."""
    size, width, classes = run.data.shape
    batch, hidden = run.training.batches(size)[1], run.training.hidden
    parameters = classes * run.head_width + hidden * width
    touched = 6 * parameters + 4 * batch * (hidden + classes) + batch * width // sharing
    stored = 3 * parameters * (run.training.epochs if history else 1)
    return min(STEP_VALUES[kind] // touched, STORED_VALUES[kind] // stored)


def _pieces(items: Sequence[Item], length: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while piece := list(islice(remaining, max(length, 1))):
        yield piece


def _usable(device: str | torch.device) -> torch.device:
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"PyTorch cannot use the device {str(device)!r} here. Try 'cpu'."
        ) from error
    return torch.device(device)
