"""Rows that must stay in one split: those of a subject, and copies of one input."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egs.io.arrays import Codes
from egs_tables.columns import Table
from egs_tables.splits import SPLITS

# Real columns go together, so they repeat more often than independent ones would.
_MOST_TIMES_CHANCE = 100


def numbered(keys: Iterable[Hashable]) -> Codes:
    """One code for equal keys."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(key, len(codes)) for key in keys], np.int64)


def joined(links: Sequence[Codes]) -> Codes:
    """One code for all rows that a chain of equal codes, in any of the ``links``, connects."""
    if len(links) == 1:
        return links[0]
    from scipy.sparse import coo_array, csgraph

    rows = len(links[0])
    firsts = np.concatenate([first_alike(codes) for codes in links])
    edges = np.ones(len(firsts), bool), (np.tile(np.arange(rows), len(links)), firsts)
    _, codes = csgraph.connected_components(coo_array(edges, (rows, rows)), directed=False)
    return np.asarray(codes, np.int64)


def unknown_apart(codes: Codes) -> Codes:
    """Each row whose code is unknown, -1, gets a code of its own."""
    return np.where(codes < 0, codes.max() + (codes < 0).cumsum(), codes)


def first_alike(codes: Codes) -> Codes:
    """For each row, the first row with the same code."""
    _, firsts, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return firsts[inverse]


def parted(
    table: Table, codes: Codes, splits: Codes, role: str, cells: Sequence[Any]
) -> str | None:
    """Where rows of one code are in two splits, if any are. ``role`` is what they share."""
    firsts = first_alike(codes)
    if not (strays := splits != splits[firsts]).any():
        return None
    row = int(strays.argmax())
    named = f"the {role} {cells[row]!r}" if isinstance(cells[row], str) else f"this {role}"
    return (
        f"{table.path}, {table.place(row)}: {named} is in the {SPLITS[splits[row]]} split, and "
        f"also in the {SPLITS[splits[firsts[row]]]} split ({table.place(firsts[row])})."
    )


def row_digests(array: NDArray[Any]) -> list[bytes]:
    """Adding zero makes -0.0 the same as 0.0."""
    return [hashlib.sha256((row + 0).tobytes()).digest()[:16] for row in array]


def repeat_by_chance(features: NDArray[Any], copies: Codes) -> bool:
    """Whether equal rows are what different examples give anyway, as with a few categories.

    Such rows are no copies. Setting them apart would hide whole kinds of example from training.
    """
    sizes = np.bincount(copies).astype(float)
    equal_pairs = (sizes * (sizes - 1)).sum()
    expected = len(features) * (len(features) - 1.0)
    for column in _variables(features):
        if expected * _MOST_TIMES_CHANCE < equal_pairs or not equal_pairs:
            return False
        counts = np.unique(column, return_counts=True)[1].astype(float)
        expected *= np.square(counts / len(column)).sum()
    return bool(expected * _MOST_TIMES_CHANCE >= equal_pairs)


def _variables(features: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """The columns, where neighbours of 0 and 1 that are never set together make one category."""
    category = np.zeros(len(features), np.int64)
    for number, column in enumerate(features.T, 1):
        is_set = column == 1
        if (is_set != (column != 0)).any():
            yield column
            continue
        if category[is_set].any():
            yield category
            category = np.zeros_like(category)
        category[is_set] = number
    yield category


def copied_rows(features: NDArray[Any]) -> Codes:
    """One code for the exact copies of a row of features."""
    copies = numbered(row_digests(features))
    return np.arange(len(features)) if repeat_by_chance(features, copies) else copies
