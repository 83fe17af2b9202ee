"""Recognising rows that were rounded, rescaled, resized or reworded, by a few numbers each."""

from collections.abc import Sequence
from itertools import pairwise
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
_CHANCE = 2 / _NEIGHBOURS
_FEWEST_PLAIN = 5
_MUCH_NEARER = 0.6


def outlines(inputs: Examples | NDArray[Any], most: int) -> tuple[Codes, NDArray[np.float64]]:
    """Up to ``most`` rows, and an outline of each. Rows of the same names are chosen each time."""
    if isinstance(inputs, np.ndarray):
        rows = np.random.default_rng(0).permutation(len(inputs))[:most]
        return rows, _standardised_sums(inputs.reshape(len(inputs), -1))[rows]
    chosen = sorted(range(len(inputs)), key=lambda row: lottery(0, _tag(inputs, row)))[:most]
    return np.array(chosen), np.array([_outline(inputs, row) for row in chosen], np.float64)


def sought_in(stored: NDArray[Any], others: NDArray[Any]) -> Codes | None:
    """For each stored outline, its near copy among ``others`` or -1; ``None`` if that is chance.

    A copy is much nearer than any other stored outline. It also stands out: on a log scale, it is
    further from the second nearest row than that is from the twentieth. Among evenly spread rows
    this happens one time in ten, in any number of dimensions, and four times over hardly ever.
    """
    if not len(stored) or len(others) < _NEIGHBOURS or stored.shape[1] != others.shape[1]:
        return None
    varies = np.ptp(others, axis=0) > 0  # A column that was blanked tells nothing.
    stored, others, places = stored[:, varies], others[:, varies], [0, 1, _NEIGHBOURS - 1]
    found, plain = np.full(len(stored), -1), set()
    for row, apart in enumerate(cdist(stored, stored)):
        distances = cdist(stored[[row]], others)[0]
        if distances.min() > _MUCH_NEARER * apart.min(where=apart > 0, initial=np.inf):
            continue
        first, second, last = np.log(np.partition(distances, places)[places] + 1e-12)
        if second - first > last - second:
            found[row] = distances.argmin()
        if second - first > 4 * max(last - second, 0.1):
            plain.add(found[row])
    expected = _CHANCE * len(stored)
    are_many = len(set(found.tolist()) - {-1}) > expected + 4 * np.sqrt(expected)
    return found if are_many or len(plain) >= _FEWEST_PLAIN else None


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
    """A tiny grey picture without its mean, or how often each kind of pair of letters occurs."""
    if isinstance(examples, Images):
        grey = np.ravel(examples.open(row).convert("F").resize(_THUMBNAIL, Image.Resampling.BOX))
        return list(grey - grey.mean())
    assert isinstance(examples, Texts)
    letters = [ord(each) for each in examples.text(row).casefold() if each.isalnum()]
    pairs = np.array([7 * first + second for first, second in pairwise(letters)], int)
    return list(np.bincount(pairs % _WIDTH, minlength=_WIDTH))
