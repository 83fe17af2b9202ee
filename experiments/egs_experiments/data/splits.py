"""Seeded, stratified splits that keep related examples together."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egs.io.arrays import Codes
from egs_experiments.data.dataset import SPLITS, Examples, Split, SplitName
from egs_tables.splits import TRAIN

LEFT_OUT = -1  # in place of a split


def lottery(seed: int, key: object) -> bytes:
    """A sort key that shuffles. No library release or order of rows can change it."""
    return hashlib.sha256(f"{seed}:{key}".encode(errors="surrogateescape")).digest()


def stratified(
    units: Sequence[Hashable], strata: Sequence[Any], shares: Mapping[int, float], seed: int
) -> Codes:
    """A split for each row, such that every stratum is divided in about the given ``shares``.

    Rows of one unit (a subject, or an image by itself) stay together. Each unit in turn goes to
    the split that is furthest behind in the unit's rarest stratum, so a stratum with enough units
    reaches every split, and training first.
    """
    sizes = Counter(strata)
    ranks = {each: rank for rank, each in enumerate(sorted(sizes, key=lambda s: (sizes[s], s)))}
    members = defaultdict(list)  # For each unit, the stratum of each row. The rarest is 0.
    for unit, stratum in zip(units, strata, strict=True):
        members[unit].append(ranks[stratum])
    filled = {split: [0] * len(ranks) for split in shares}
    totals, chosen = dict.fromkeys(shares, 0), {}
    for unit in sorted(members, key=lambda unit: (min(members[unit]), lottery(seed, unit))):
        own = members[unit]
        rarest = min(own)
        behind = [
            (filled[each][rarest] / share, each != TRAIN, totals[each] / share, each)
            for each, share in shares.items()
        ]
        split = chosen[unit] = min(behind)[-1]
        totals[split] += len(own)
        for rank in own:
            filled[split][rank] += 1
    return np.array([chosen[unit] for unit in units], np.int64)


def divide(
    inputs: Examples | NDArray[Any],
    labels: Codes,
    attributes: Codes | None,
    assigned: Codes,
    subjects: NDArray[np.str_] | None = None,
) -> dict[SplitName, Split]:
    """The three splits. A row that is assigned to none of them is left out.

    ``attributes`` has one column or several. A split in which they are negative has none.
    """
    columns = None if attributes is None else np.column_stack([attributes])
    return by_split(Split(inputs, labels, columns, subjects, np.arange(len(labels))), assigned)


def by_split(whole: Split, assigned: Codes) -> dict[SplitName, Split]:
    return {name: whole.take(np.flatnonzero(assigned == code)) for code, name in enumerate(SPLITS)}
