"""Recognising rows that were rounded, rescaled, resized or reworded, by a few numbers each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.spatial.distance import cdist

from egs.io.arrays import Codes
from egs_experiments.data.dataset import Examples, Images
from egs_experiments.data.splits import lottery
from egs_experiments.data.texts import Texts

SAMPLED = 128  # the rows of which a run keeps outlines
SEARCHED = 5000  # the images or texts among which they are sought

_WIDTH = 32
_THUMBNAIL = 5, 5
_NEIGHBOURS = 20
_LEAST_SHARE = 0.3  # three times what chance gives


def outlines(inputs: Examples | NDArray[Any], most: int) -> tuple[Codes, NDArray[np.float64]]:
    """Up to ``most`` rows, and an outline of each. Rows of the same names are chosen each time."""
    if isinstance(inputs, np.ndarray):
        rows = np.random.default_rng(0).permutation(len(inputs))[:most]
        return rows, _standardised_sums(inputs.reshape(len(inputs), -1))[rows]
    chosen = sorted(range(len(inputs)), key=lambda row: lottery(0, _tag(inputs, row)))[:most]
    return np.array(chosen), np.array([_outline(inputs, row) for row in chosen], np.float64)


def sought_in(stored: NDArray[Any], others: NDArray[Any]) -> Codes | None:
    """For each stored outline, its near copy among ``others`` or -1; ``None`` if few have one.

    The nearest is a copy if it is more times nearer than the second than that is than the
    twentieth. Among unrelated rows this happens one time in ten, in any number of dimensions.
    """
    if min(len(stored), len(others)) < _NEIGHBOURS or stored.shape[1] != others.shape[1]:
        return None
    found = np.full(len(stored), -1)
    for row, outline in enumerate(stored):
        distances = cdist([outline], others)[0]
        places = [0, 1, _NEIGHBOURS - 1]
        first, second, last = np.partition(distances, places)[places]
        if first * last < second**2:
            found[row] = distances.argmin()
    return found if len(set(found.tolist()) - {-1}) > _LEAST_SHARE * len(stored) else None


def _standardised_sums(features: NDArray[Any]) -> NDArray[np.float64]:
    blocks = np.array_split(features, min(_WIDTH, features.shape[1]), axis=1)
    sums = np.column_stack([block.sum(axis=1, dtype=np.float64) for block in blocks])
    spread = sums.std(axis=0)
    return np.asarray((sums - sums.mean(axis=0)) / np.where(spread > 0, spread, 1))


def _tag(examples: Examples, row: int) -> str:
    """What is likely to outlast an edit: a file's bare name, or a text's first letters."""
    if isinstance(examples, Texts):
        return "".join(filter(str.isalpha, examples.text(row)[:60].casefold()))[:20]
    return examples.name(row).rpartition("/")[2].partition(".")[0]


def _outline(examples: Examples, row: int) -> Sequence[float]:
    """A tiny grey picture without its mean, or how often each kind of letter occurs."""
    if isinstance(examples, Images):
        grey = np.ravel(examples.open(row).convert("F").resize(_THUMBNAIL, Image.Resampling.BOX))
        return list(grey - grey.mean())
    assert isinstance(examples, Texts)
    kinds = [ord(each) % _WIDTH for each in examples.text(row).casefold() if each.isalnum()]
    return list(np.bincount(np.array(kinds, int), minlength=_WIDTH))
