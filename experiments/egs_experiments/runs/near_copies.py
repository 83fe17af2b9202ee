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
# A row's nearness is its distance to the nearest other, as a share of that to the next. By chance
# it is below 0.25 at most one time in four, so copies are most rows near, or several plain ones.
_NEAR, _PLAIN, _FEWEST_PLAIN = 0.25, 0.01, 8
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
    found, nearness = min(views, key=lambda view: np.log(view[1]).sum())
    if (nearness < _NEAR).mean() > 0.5:
        return found, nearness < _NEAR
    is_plain = nearness < _PLAIN
    return found, is_plain & (len(set(found[is_plain])) >= _FEWEST_PLAIN)


def _nearest(stored: NDArray[Any], others: NDArray[Any]) -> tuple[Codes, NDArray[np.float64]]:
    from sklearn.neighbors import NearestNeighbors  # It is slow to load.

    _, firsts = np.unique(numbered(map(bytes, others)), return_index=True)
    if min(len(firsts), len(stored)) < 2 or stored.shape[1] != others.shape[1]:
        return np.zeros(len(stored), np.int64), np.ones(len(stored))
    stored, others = (each - stored.mean(0) for each in (stored, others))  # for precision
    distances, found = NearestNeighbors(n_neighbors=2).fit(others[firsts]).kneighbors(stored)
    to_stored = NearestNeighbors(n_neighbors=1).fit(stored).kneighbors()[0][:, 0]
    to_next = np.minimum(distances[:, 1], to_stored)
    return firsts[found[:, 0]], (distances[:, 0] + _TINY) / (to_next + _TINY)
