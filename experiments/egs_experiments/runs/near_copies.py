"""Recognising rows that were rounded, rescaled, resized or reworded, by a few numbers each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from egs.io.arrays import Codes
from egs_experiments.data.dataset import Examples, Images
from egs_experiments.data.texts import Texts
from egs_tables.leakage import numbered

_WIDTH = 32
_NEIGHBOURS = 20
_MUCH_NEARER, _PLAINLY_NEARER, _FEWEST_PLAIN = 0.6, 0.05, 5
_TINY = 1e-12


def outlines(inputs: Examples | NDArray[Any], rows: Codes) -> NDArray[np.float64]:
    """Tiny grey pictures, counts of letters or sums of features, as ``(2, rows, numbers)``.

    The second view is standardised, which finds the rows in other units too.
    """
    numbers: Any
    if isinstance(inputs, Images):
        grey = (inputs.open(row).convert("F").resize((5, 5), Image.Resampling.BOX) for row in rows)
        numbers = np.array([np.asarray(each).ravel() for each in grey])
    elif isinstance(inputs, Texts):
        letters = ([ord(each) % _WIDTH for each in inputs.text(row).casefold()] for row in rows)
        numbers = np.array([np.bincount(each, minlength=_WIDTH) for each in letters])
    else:
        flat = np.asarray(inputs).reshape(len(inputs), -1)
        blocks = np.array_split(flat, min(_WIDTH, flat.shape[1]), axis=1)
        numbers = np.column_stack([block.sum(axis=1, dtype=np.float64) for block in blocks])
    views = np.stack([numbers, (numbers - numbers.mean(0)) / (numbers.std(0) + _TINY)])
    return views.take(rows, axis=1) if isinstance(inputs, np.ndarray) else views


def nearest(stored: NDArray[Any], others: NDArray[Any]) -> tuple[Codes, NDArray[np.bool_]]:
    """For each stored outline, the nearest of the ``others``, and whether that is a copy of it."""
    views = (_nearest(*pair) for pair in zip(stored, others, strict=False))
    return max(views, key=lambda view: view[1].sum())


def _nearest(stored: NDArray[Any], others: NDArray[Any]) -> tuple[Codes, NDArray[np.bool_]]:
    """A copy is much nearer than any other stored outline, and it stands out.

    On a log scale, it is further from the second nearest row than that is from the twentieth. Among
    evenly spread rows this happens one time in ten, and four times over hardly ever.
    """
    from sklearn.neighbors import NearestNeighbors  # It is slow to load.

    _, firsts = np.unique(numbered(map(bytes, others)), return_index=True)
    if min(len(firsts), len(stored)) < _NEIGHBOURS or stored.shape[1] != others.shape[1]:
        return np.zeros(len(stored), np.int64), np.zeros(len(stored), bool)
    mean, spread = others.mean(0), others.std(0)
    scale = np.where(spread > _TINY, spread, np.inf)  # A column that was blanked tells nothing.
    stored, others = (stored - mean) / scale, (others[firsts] - mean) / scale
    distances, places = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(others).kneighbors(stored)
    apart = NearestNeighbors(n_neighbors=1).fit(stored).kneighbors()[0][:, 0]
    first, second, last = np.log(distances[:, [0, 1, -1]] + _TINY).T
    is_near = (distances[:, 0] < _MUCH_NEARER * apart) & (second - first > last - second)
    is_plain = (distances[:, 0] < _PLAINLY_NEARER * apart) & (second - first > 4 * (last - second))
    found, expected = firsts[places[:, 0]], 2 / _NEIGHBOURS * len(stored)
    are_many = len(set(found[is_near])) > expected + 4 * np.sqrt(expected)
    return found, is_near & (are_many or len(set(found[is_plain])) >= _FEWEST_PLAIN)
