"""Whether data is a version of what a model was trained on, and if so which rows were held out.

Exact copies of its rows tell best. Failing those, near copies do, or the order of the labels.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from egs.io import InputError
from egs.io.arrays import Codes
from egs_experiments.data.dataset import SPLITS, Dataset, Split
from egs_experiments.data.splits import LEFT_OUT
from egs_experiments.runs import near_copies, stored_splits
from egs_experiments.runs.stored_splits import StoredSplits
from egs_tables.splits import TRAIN

IF_NEW = (
    "If the rows are new to the model, give them by themselves, marked as held out: in a column "
    "'split' that says test, in a folder named test, or in Python as {'test': data}."
)
_FEW = 0.05  # A share of the rows that is too small to move a figure
_FEWEST = 40  # labels, which then do not agree by chance


@dataclass(frozen=True)
class Given:
    """The data that the user gave. ``whole`` and ``now`` list its rows in the same order."""

    dataset: Dataset
    whole: Split
    now: StoredSplits

    @property
    def is_scored(self) -> NDArray[np.bool_]:
        """The rows that the data holds out, or all if it states no splits."""
        held_out = {"val", "test"} - set(self.dataset.made_splits)
        codes = [code for code, name in enumerate(SPLITS) if name in held_out]
        return np.isin(self.now.splits, codes) | (not self.dataset.states_splits)

    def placed(self, stored: StoredSplits) -> tuple[Codes, bool]:
        """Each row's stored split, or ``LEFT_OUT``; and whether the data is a version."""
        now, inputs = self.now, self.whole.inputs
        splits = np.full(len(now.keys), LEFT_OUT)
        in_place = _places(stored.rows, now.rows)
        if in_place.min() >= 0 and np.array_equal(now.keys[in_place], stored.keys):
            splits[in_place] = stored.splits
        if not (by_chance := stored.repeats or stored_splits.repeat_by_chance(inputs, now.keys)):
            for split in reversed(range(len(SPLITS))):  # A copy of a training row is one too.
                splits[np.isin(now.keys, stored.keys[stored.splits == split])] = split
        if stored_splits.has_fixed_splits(self.dataset):
            return splits, False
        if 2 * (splits != LEFT_OUT).sum() > min(len(splits), len(stored.keys)):
            return splits, True
        if self.dataset.states_splits and not len(self.dataset.splits["train"]):
            return splits, False
        if len(stored.names) and (edited := self._edited(stored, by_chance)) is not None:
            return np.where(splits == TRAIN, TRAIN, edited), True
        if np.isin(now.place, stored.place).any():
            raise refusal("it is at the same path")
        if by_chance and len(stored.labels) and _is_too_alike(stored, now):
            raise refusal("it has nearly the same rows")
        return splits, False

    def _edited(self, stored: StoredSplits, by_chance: bool) -> Codes | None:
        """Each row's split by its name or place, if its outline or the labels confirm that.

        New data has none. Data that is known to be edited, but cannot be placed, is refused.
        """
        inputs, labels = self.whole.inputs, self.whole.labels
        places = _places(stored.names, stored_splits.row_names(self.dataset, inputs, self.now.rows))
        places = places if places.max() >= 0 else _places(stored.rows, self.now.rows)
        is_here = places >= 0
        splits = np.full(len(labels), LEFT_OUT)
        splits[places[is_here]] = stored.splits[is_here]
        agree = labels[places[is_here]] == stored.labels[is_here]
        is_aligned = _is_telling(stored, is_here) and agree.mean() > 1 - _FEW

        named = places[stored.sampled]
        copies = np.full(len(named), -1) if by_chance else self._near_copies(stored, named)
        is_copy = copies >= 0
        if agree.all() and (copies == named)[is_copy].all() and (is_aligned or is_copy.any()):
            return splits
        trained = copies[is_copy & (stored.splits[stored.sampled] == TRAIN)]
        if self.is_scored[trained].sum() > _FEW * len(trained):
            raise refusal("many rows are near copies of training rows")
        if is_aligned and self.is_scored[splits == TRAIN].mean() > _FEW:
            raise refusal("nearly every row has the label that it had in training")
        return None

    def _near_copies(self, stored: StoredSplits, named: Codes) -> Codes:
        """For each row that the run sampled, its edited copy here or -1."""
        inputs = self.whole.inputs
        # An array is searched whole. Opening every image would take as long as scoring it.
        rows = np.arange(len(inputs)) if isinstance(inputs, np.ndarray) else named[named >= 0]
        if not len(rows := rows[~np.isin(self.now.keys[rows], stored.keys)]):
            return np.full(len(named), -1)
        found, is_copy = near_copies.nearest(stored.outlines, near_copies.outlines(inputs, rows))
        return np.where(is_copy, rows[found], -1)


def _is_telling(stored: StoredSplits, chosen: NDArray[np.bool_]) -> bool:
    """Whether these rows' labels are in an order that other data would not share by design."""
    labels = stored.labels[chosen][stored.rows[chosen].argsort()]
    if len(labels) < _FEWEST:
        return False
    changes_if_shuffled = 1 - np.square(np.bincount(labels) / len(labels)).sum()
    is_cycle = labels[: len(labels) // 2].tobytes() in labels[1:].tobytes()
    is_mixed = (np.diff(labels) != 0).mean() > 0.75 * changes_if_shuffled
    return bool(is_mixed and not is_cycle and changes_if_shuffled > 4 * _FEW)


def _places(stored: Codes, now: Codes) -> Codes:
    """Where each stored number is now, or -1."""
    order = now.argsort(kind="stable")
    found = order[np.searchsorted(now[order], stored).clip(max=len(now) - 1)]
    return np.where(now[found] == stored, found, -1)


def _is_too_alike(stored: StoredSplits, now: StoredSplits) -> bool:
    """Whether the smaller table is found in the larger far more fully than another sample is."""
    fewer, more = sorted((each.keys ^ each.labels for each in (stored, now)), key=len)
    _, kinds = np.unique(np.concatenate([fewer, more]), return_inverse=True)

    def surplus(rows: Codes) -> int:
        counts = [np.bincount(each, minlength=len(rows)) for each in np.split(rows, [len(fewer)])]
        return int(np.maximum(counts[0] - counts[1], 0).sum())

    random = np.random.default_rng(0)
    by_chance = min(surplus(random.permutation(kinds)) for _ in range(20))
    return 4 * (surplus(kinds) + 1) < by_chance


def refusal(likeness: str) -> InputError:
    return InputError(
        f"This seems to be a version of the data that the model was trained on, since {likeness}. "
        f"It has changed too much to tell which rows were held out, so give it as it was. {IF_NEW}"
    )
