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
from egs_experiments.data.dataset import Dataset
from egs_experiments.data.splits import LEFT_OUT, by_split
from egs_experiments.runs import migration, near_copies, predictions, stored_splits
from egs_experiments.runs.stored_splits import Reader, StoredSplits, digests, pooled
from egs_experiments.trained import classifiers, predict
from egs_experiments.trained.foreign import Foreign
from egs_experiments.trained.predictor import Predictor
from egs_experiments.trained.run_model import Trained
from egs_experiments.trained.versions import IF_NEW, Given, refusal
from egs_tables.splits import TRAIN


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

    given = Given(dataset, pooled(dataset), StoredSplits.of(dataset))
    found = [given.placed(stored) for stored in records]
    is_trained = np.any([splits == TRAIN for splits, _ in found], axis=0)
    if versions := [splits for splits, is_version in found if is_version]:
        known = _as_version(given, np.where(is_trained, TRAIN, np.min(versions, axis=0)))
    else:
        known = _as_new(given, is_trained, np.concatenate([each.subjects for each in records]))
    return replace(known, records=records)


def _as_version(given: Given, splits: Codes) -> Known:
    unknown = int((splits == LEFT_OUT).sum())
    note = f"The model knows {len(splits) - unknown:,} of these rows, which keep their splits."
    if unknown:
        note += f" The other {unknown:,} are left out, as they may be edited ones. {IF_NEW}"
    dataset = replace(given.dataset, splits=by_split(given.whole, splits))
    return Known(replace(dataset, made_splits=(), states_splits=True), True, [note])


def _as_new(given: Given, is_trained: NDArray[np.bool_], subjects: Codes) -> Known:
    """Rows that the data itself gives for training stay, since they are never scored."""
    is_scored, notes = given.is_scored, []
    is_seen = is_trained & is_scored
    if is_seen.any():
        notes.append(f"{is_seen.sum():,} rows are left out, as the model was trained on them.")
    if given.whole.subjects is not None:
        is_related = np.isin(digests(given.whole.subjects), subjects) & is_scored & ~is_seen
        is_seen |= is_related
        if is_related.any():
            notes.append(
                f"{is_related.sum():,} rows are left out, as the model was trained on their "
                'subjects. If other subjects have those ids here, set data.subject_column="".'
            )
    if is_seen.all():
        raise InputError(f"No row is new to the model. {' '.join(notes)}")
    if not notes:
        return Known(given.dataset, False)
    splits = by_split(given.whole, np.where(is_seen, LEFT_OUT, given.now.splits))
    return Known(replace(given.dataset, splits=splits), False, notes)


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
        raise refusal("the model answers many rows just as it answered those that it held out")
    note = "The model has no record of its rows. Any row here that it has seen flatters it."
    return Known(dataset, False, [note])


def _repeats_answers(model: Trained, dataset: Dataset) -> bool:
    held_out = [predictions.read(model.folder, model.rule, name) for name in ("val", "test")]
    if not (then := [each.probabilities for each in held_out if each]):
        return False
    now = predict.probabilities(model, pooled(dataset).inputs, model.recipe.runtime.device).numpy()
    stored, others = (np.log(each + 1e-30) for each in (np.concatenate(then), now))
    return bool(near_copies.nearest(stored[None, :128], others[None])[1].any())
