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
_MUCH_NEARER, _PLAINLY_NEARER = 0.6, 0.05
_TINY = 1e-12


def outlines(inputs: Examples | NDArray[Any], most: int) -> tuple[Codes, NDArray[np.float64]]:
    """Up to ``most`` rows, and their outlines ``(views, rows, numbers)``.

    An array is viewed as it is, which finds a rounded part of it, and standardised, which finds
    it in other units. Of images and texts, those of the same names are chosen each time.
    """
    if isinstance(inputs, np.ndarray):
        rows = np.random.default_rng(0).permutation(len(inputs))[:most]
        flat = inputs.reshape(len(inputs), -1)
        blocks = np.array_split(flat, min(_WIDTH, flat.shape[1]), axis=1)
        sums = np.column_stack([block.sum(axis=1, dtype=np.float64) for block in blocks])
        standardised = (sums - sums.mean(axis=0)) / np.maximum(sums.std(axis=0), _TINY)
        return rows, np.stack([sums[rows], standardised[rows]])
    chosen = sorted(range(len(inputs)), key=lambda row: lottery(0, _tag(inputs, row)))[:most]
    return np.array(chosen), np.array([[_outline(inputs, row) for row in chosen]], np.float64)


def sought_in(stored: NDArray[Any], others: NDArray[Any]) -> Codes | None:
    """For each stored outline, its near copy among ``others`` or -1; ``None`` if that is chance."""
    views = (_sought_in_view(*pair) for pair in zip(stored, others, strict=False))
    finds = [found for found in views if found is not None]
    return max(finds, key=lambda found: (found >= 0).sum(), default=None)


def _sought_in_view(stored: NDArray[Any], others: NDArray[Any]) -> Codes | None:
    """A copy is much nearer than any other stored outline, and it stands out.

    On a log scale, it is further from the second nearest row than that is from the twentieth. Among
    evenly spread rows this happens one time in ten, and four times over hardly ever.
    """
    if len(others) < _NEIGHBOURS or stored.shape[1] != others.shape[1]:
        return None
    spread = others.std(axis=0)
    varies = spread > _TINY  # A column that was blanked tells nothing.
    stored, others = (each[:, varies] / spread[varies] for each in (stored, others))
    places = [0, 1, _NEIGHBOURS - 1]
    found, plain = np.full(len(stored), -1), set()
    for row, apart in enumerate(cdist(stored, stored)):
        distances = cdist(stored[[row]], others)[0]
        nearness = distances.min() / apart.min(where=apart > 0, initial=np.inf)
        first, second, last = np.log(np.partition(distances, places)[places] + _TINY)
        if nearness < _MUCH_NEARER and second - first > last - second:
            found[row] = distances.argmin()
        if nearness < _PLAINLY_NEARER and second - first > 4 * (last - second):
            plain.add(found[row])
    expected = _CHANCE * len(stored)
    are_many = len(set(found.tolist()) - {-1}) > expected + 4 * np.sqrt(expected)
    return found if are_many or len(plain - {-1}) >= _FEWEST_PLAIN else None


def _tag(examples: Examples, row: int) -> str:
    """What is likely to outlast an edit: a file's bare name, or a text's first letters."""
    if isinstance(examples, Texts):
        return "".join(filter(str.isalpha, examples.text(row)[:60].casefold()))[:20]
    return examples.name(row).rpartition("/")[2].partition(".")[0]


def _outline(examples: Examples, row: int) -> Sequence[float]:
    """A tiny grey picture without its mean, or how often each kind of pair of letters occurs."""
    if isinstance(examples, Images):
        thumbnail = examples.open(row).convert("F").resize(_THUMBNAIL, Image.Resampling.BOX)
        grey = np.asarray(thumbnail).ravel()
        return list(grey - grey.mean())
    assert isinstance(examples, Texts)
    letters = [ord(each) for each in examples.text(row).casefold() if each.isalnum()]
    pairs = np.array([7 * first + second for first, second in pairwise(letters)], int)
    return list(np.bincount(pairs % _WIDTH, minlength=_WIDTH))
