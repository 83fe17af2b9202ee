"""The one rule by which a command keeps the rows that a model trained on out of its figures.

Data is either a version of the model's own, or new. In a version, a row that the model does not
know may be an edited training row, so only the known rows are used, each in its stored split. Of
new data, every row is used but those known from training.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egs.io import InputError
from egs.io.arrays import Codes
from egs_experiments import data
from egs_experiments.data.dataset import SPLITS, Dataset, Split
from egs_experiments.data.splits import LEFT_OUT, by_split
from egs_experiments.runs import migration, near_copies, predictions, stored_splits
from egs_experiments.runs.stored_splits import Reader, StoredSplits, digests, pooled
from egs_experiments.trained import classifiers, predict
from egs_experiments.trained.foreign import Foreign
from egs_experiments.trained.predictor import Predictor
from egs_experiments.trained.run_model import Trained
from egs_tables.splits import TRAIN

_IF_NEW = (
    "If the rows are new to the model, give them by themselves, marked as held out: in a column "
    "'split' that says test, in a folder named test, or in Python as {'test': data}."
)
_FEW = 0.05  # A share of the rows that is too small to move a figure
_FEWEST = 40  # labels, which then do not agree by chance


@dataclass(frozen=True)
class Known:
    """Data in the light of a trained model. ``notes`` say which rows were left out, and why.

    If it ``is_own``, it is the data that the model was fitted on, or a version of that, and its
    rows are in the splits that they had then. ``records`` list the rows that the model has seen.
    """

    dataset: Dataset
    is_own: bool
    notes: Sequence[str] = ()
    records: Sequence[StoredSplits] = ()


def as_trained(
    read: Reader, options: Mapping[str, Any], model: Predictor | Foreign, source: str = ""
) -> Known:
    """Read data for a run's model, or for one that was opened from ``source``."""
    folder = model.folder if isinstance(model, Trained) else Path(source).expanduser()
    fingerprint = classifiers.training_fingerprint(model, source)
    if not (records := stored_splits.in_folder(folder)):
        return _without_records(read, options, model, fingerprint)
    if isinstance(model, Trained) and model.recipe.data.name == "table":
        options = {**options, "severity": None}  # The records say which rows it kept.
    if encoding := records[0].encoding:
        options = {**options, "input_columns": [each.column for each in encoding]}
    dataset = records[0].encoded(read(options))
    if len(records) == 1 and data.fingerprint(dataset) == fingerprint:
        return Known(dataset, True, records=records)

    given = _Given(dataset, pooled(dataset), StoredSplits.of(dataset))
    found = [given.placed(stored) for stored in records]
    is_trained = np.any([splits == TRAIN for splits, _ in found], axis=0)
    if versions := [splits for splits, is_version in found if is_version]:
        known = given.as_version(np.where(is_trained, TRAIN, np.min(versions, axis=0)))
    else:
        known = given.as_new(is_trained, np.concatenate([each.subjects for each in records]))
    return replace(known, records=records)


@dataclass(frozen=True)
class _Given:
    """The data that the user gave. ``whole`` and ``now`` list its rows in the same order."""

    dataset: Dataset
    whole: Split
    now: StoredSplits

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
            raise _refusal("it is at the same path")
        if by_chance and len(stored.labels) and _is_too_alike(stored, now):
            raise _refusal("it has nearly the same rows")
        return splits, False

    def as_version(self, splits: Codes) -> Known:
        unknown = int((splits == LEFT_OUT).sum())
        note = f"The model knows {len(splits) - unknown:,} of these rows, which keep their splits."
        if unknown:
            note += f" The other {unknown:,} are left out, as they may be edited ones. {_IF_NEW}"
        dataset = replace(self.dataset, splits=by_split(self.whole, splits))
        return Known(replace(dataset, made_splits=(), states_splits=True), True, [note])

    def as_new(self, is_trained: NDArray[np.bool_], subjects: Codes) -> Known:
        """Rows that the data itself gives for training stay, since they are never scored."""
        is_scored, notes = _is_scored(self.dataset), []
        is_seen = is_trained & is_scored
        if is_seen.any():
            notes.append(f"{is_seen.sum():,} rows are left out, as the model was trained on them.")
        if self.whole.subjects is not None:
            is_related = np.isin(digests(self.whole.subjects), subjects) & is_scored & ~is_seen
            is_seen |= is_related
            if is_related.any():
                notes.append(
                    f"{is_related.sum():,} rows are left out, as the model was trained on their "
                    'subjects. If other subjects have those ids here, set data.subject_column="".'
                )
        if is_seen.all():
            raise InputError(f"No row is new to the model. {' '.join(notes)}")
        if not notes:
            return Known(self.dataset, False)
        splits = by_split(self.whole, np.where(is_seen, LEFT_OUT, self.now.splits))
        return Known(replace(self.dataset, splits=splits), False, notes)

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
        is_scored = _is_scored(self.dataset)
        trained = copies[is_copy & (stored.splits[stored.sampled] == TRAIN)]
        if is_scored[trained].sum() > _FEW * len(trained):
            raise _refusal("many rows are near copies of training rows")
        if is_aligned and is_scored[splits == TRAIN].mean() > _FEW:
            raise _refusal("nearly every row has the label that it had in training")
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


def _without_records(
    read: Reader, options: Mapping[str, Any], model: Predictor | Foreign, fingerprint: str | None
) -> Known:
    """Another's model, or ours from a release that stored only its answers on held-out rows."""
    if fingerprint is None:
        return Known(read(options), is_own=False)
    is_released = options.get("release") or not options  # An export has no options.
    readings = [options, *(migration.readings(options) if is_released else ())]
    _, dataset, is_own = stored_splits.first_reading(read, readings, {fingerprint})
    if is_own:
        return Known(dataset, is_own=True)
    if (
        isinstance(model, Trained)
        and not dataset.states_splits
        and _repeats_answers(model, dataset)
    ):
        raise _refusal("the model answers many rows just as it answered those that it held out")
    note = "The model has no record of its rows. Any row here that it has seen flatters it."
    return Known(dataset, False, [note])


def _repeats_answers(model: Trained, dataset: Dataset) -> bool:
    held_out = [predictions.read(model.folder, model.rule, name) for name in ("val", "test")]
    if not (then := [each.probabilities for each in held_out if each]):
        return False
    now = predict.probabilities(model, pooled(dataset).inputs, model.recipe.runtime.device).numpy()
    stored, others = (np.log(each + 1e-30) for each in (np.concatenate(then), now))
    return bool(near_copies.nearest(stored[None, :128], others[None])[1].any())


def _is_scored(dataset: Dataset) -> NDArray[np.bool_]:
    """The rows that the data holds out, or all if it states no splits."""
    held_out = {"val", "test"} - set(dataset.made_splits) if dataset.states_splits else set(SPLITS)
    return np.repeat(
        [name in held_out for name in SPLITS], [len(dataset.splits[n]) for n in SPLITS]
    )


def _refusal(likeness: str) -> InputError:
    return InputError(
        f"This seems to be a version of the data that the model was trained on, since {likeness}. "
        f"It has changed too much to tell which rows were held out, so give it as it was. {_IF_NEW}"
    )
