"""The rows that a run used, and the split of each, so that nothing later can move them.

``splits.safetensors`` has, for each split, a 64-bit digest of each input, its label and its row in
the user's table, and digests of the training subjects. For a plain table it also says how the
columns became features.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from egs.io import InputError, files
from egs.io.arrays import Codes
from egs_experiments import data
from egs_experiments.data.dataset import SPLITS, Dataset, Examples, Split
from egs_experiments.data.splits import LEFT_OUT, take
from egs_experiments.runs import migration
from egs_tables import leakage, plain
from egs_tables.splits import TEST, TRAIN

FILE = "splits.safetensors"
Reader: TypeAlias = Callable[[Mapping[str, Any]], Dataset]  # from the options of [data]

_FORMAT = "egs/splits/1"


@dataclass(frozen=True)
class StoredSplits:
    """The first four fields list the training rows in order, then the others."""

    keys: Codes
    rows: Codes
    labels: Codes
    splits: Codes
    subjects: Codes
    encoding: tuple[plain.Input, ...]

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        parts = [dataset.splits[name] for name in SPLITS]
        rows = [np.arange(len(part)) if part.rows is None else part.rows for part in parts]
        trained = parts[TRAIN].subjects
        return cls(
            _digests(key for part in parts for key in _keys(part)),
            np.concatenate(rows),
            np.concatenate([part.labels for part in parts]),
            np.repeat(range(len(parts)), list(map(len, parts))),
            _digests([] if trained is None else np.unique(trained).tolist()),
            dataset.encoding,
        )

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """``None`` for the run of a release that stored no splits."""
        if not (path := folder / FILE).is_file():
            return None
        try:
            with safe_open(path, "np") as file:
                stamp = file.metadata()["format_version"]
            arrays = safetensors.numpy.load_file(path)
            if stamp != _FORMAT:
                raise InputError(f"{path} has the format {stamp}. Upgrade egs-toolkit to read it.")
            described = json.loads(arrays["encoding"].tobytes())
            encoding = tuple(plain.Input(**{**e, "values": tuple(e["values"])}) for e in described)
            rows, splits = (arrays[name].astype(np.int64) for name in ("rows", "splits"))
            return cls(arrays["keys"], rows, arrays["labels"], splits, arrays["subjects"], encoding)
        except (OSError, SafetensorError, LookupError, TypeError, json.JSONDecodeError) as error:
            raise InputError(f"{path} is damaged. Restore it, or delete it.") from error

    def write(self, folder: Path) -> None:
        encoding = json.dumps(list(map(asdict, self.encoding))).encode()
        arrays: dict[str, np.ndarray] = {
            "keys": self.keys,
            "rows": self.rows.astype(np.int32),
            "labels": self.labels.astype(np.int32),
            "splits": self.splits.astype(np.int8),
            "subjects": self.subjects,
            "encoding": np.frombuffer(encoding, np.uint8),
        }
        files.write_bytes(
            folder / FILE, safetensors.numpy.save(arrays, {"format_version": _FORMAT})
        )

    def restored(self, dataset: Dataset) -> Dataset | None:
        """The same rows in the run's splits, unless those now go against a split or a subject."""
        now = self.of(dataset)
        if not dataset.made_splits or not np.array_equal(np.sort(now.keys), np.sort(self.keys)):
            return None
        order = np.empty(len(self.keys), np.int64)
        order[np.lexsort([self.rows, self.keys])] = np.lexsort([now.rows, now.keys])
        free = [TRAIN, *(SPLITS.index(name) for name in dataset.made_splits)]
        before, whole = now.splits[order], _pooled(dataset)
        is_allowed = (before == self.splits) | (np.isin(before, free) & np.isin(self.splits, free))
        if whole.subjects is not None:
            firsts = leakage.first_alike(leakage.numbered(whole.subjects[order].tolist()))
            is_allowed &= self.splits == self.splits[firsts]
        return _divided(dataset, whole, order, self.splits) if is_allowed.all() else None

    def splits_of(self, dataset: Dataset) -> Codes:
        """The run's split of each row, or ``LEFT_OUT`` for a row that the run does not know.

        Rows that are equal by chance, as in a table of a few categories, cannot be told apart by
        their inputs. They are known only while all of the run's rows are still in their places.
        """
        now = self.of(dataset)
        inputs: Any = _pooled(dataset).inputs
        places = np.full(max(now.rows.max(), self.rows.max()) + 1, LEFT_OUT)
        places[now.rows] = np.arange(len(now.rows))
        in_place, splits = places[self.rows], np.full(len(now.keys), LEFT_OUT)
        is_intact = (in_place >= 0).all() and np.array_equal(now.keys[in_place], self.keys)
        is_matrix = isinstance(inputs, np.ndarray) and inputs.ndim == 2
        if is_intact or self._is_transformed_into(now):
            splits[in_place] = self.splits
        if is_matrix and leakage.repeat_by_chance(inputs, leakage.numbered(now.keys.tolist())):
            return splits
        for split in reversed(range(len(SPLITS))):  # A copy of a training row is one too.
            splits[np.isin(now.keys, self.keys[self.splits == split])] = split
        return splits

    def _is_transformed_into(self, now: "StoredSplits") -> bool:
        """Whether every input has changed, as by added noise, and the labels show that none moved.

        Labels show that only if their order is as good as random: not sorted, and not a cycle.
        """
        before, after = (each.labels[each.rows.argsort()] for each in (self, now))
        has_same_rows = np.array_equal(np.sort(self.rows), np.sort(now.rows))
        if not (has_same_rows and np.array_equal(before, after)):
            return False
        changes_if_shuffled = 1 - np.square(np.bincount(before) / len(before)).sum()
        is_mixed = (np.diff(before) != 0).mean() > 0.75 * changes_if_shuffled
        is_cycle = before[: len(before) // 2].tobytes() in before[1:].tobytes()
        return bool(is_mixed and not is_cycle and not np.isin(now.keys, self.keys).any())

    def is_most_of(self, splits: Codes) -> bool:
        """Whether data with these ``splits`` is mostly the run's, or has most of the run's rows."""
        return bool(2 * (splits != LEFT_OUT).sum() > min(len(splits), len(self.keys)))

    def with_new_rows(self, dataset: Dataset, splits: Codes) -> Codes:
        """A row that is taken to be new has the split that the data states, or else is for test."""
        now, subjects, is_new = self.of(dataset), _pooled(dataset).subjects, splits == LEFT_OUT
        made = [SPLITS.index(name) for name in dataset.made_splits]
        stated = np.where(np.isin(now.splits, made), TRAIN, now.splits)
        splits = np.where(is_new, stated if dataset.states_splits else TEST, splits)
        if subjects is not None:
            splits[is_new & np.isin(_digests(subjects.tolist()), self.subjects)] = TRAIN
        return splits

    def encoded(self, dataset: Dataset) -> Dataset:
        """A plain table's features as the run made them, whatever categories it has now."""
        if not self.encoding or dataset.encoding == self.encoding:
            return dataset
        features = plain.encode(dataset.columns, self.encoding)
        splits = {
            k: replace(each, inputs=features[each.rows]) for k, each in dataset.splits.items()
        }
        return replace(dataset, splits=splits, encoding=self.encoding)


class Known(NamedTuple):
    """Data in the light of a trained model. ``is_own`` says that it is what the model trained on.

    If it ``is_related``, it is a changed form of that data, and holds only rows that the run knows.
    If it ``is_unsure``, neither the run nor the data says which of its rows were held out.
    """

    dataset: Dataset
    is_own: bool
    is_related: bool = False
    is_unsure: bool = False


def as_trained(
    read: Reader,
    options: Mapping[str, Any],
    folder: Path,
    fingerprint: str | None,
    new_data: bool = False,
) -> Known:
    """Read data for the model in ``folder``, which was trained on data with this fingerprint.

    In a changed form of that data, a row that the run does not know may be an edited training row,
    so it is left out, unless the user says that it is ``new_data``.
    """
    if fingerprint is None:
        return Known(read(options), is_own=False)
    stored = StoredSplits.read(folder)
    if stored and stored.encoding:
        options = {**options, "input_columns": [each.column for each in stored.encoding]}
    if stored is None and (options.get("release") or not options):  # An export has no options.
        _, dataset, is_own = first_reading(
            read, [options, *migration.readings(options)], {fingerprint}
        )
        return Known(dataset, is_own, is_unsure=not (is_own or dataset.states_splits))
    dataset = stored.encoded(read(options)) if stored else read(options)
    if data.fingerprint(dataset) == fingerprint:
        return Known(dataset, is_own=True)
    unrelated = Known(dataset, is_own=False, is_unsure=not dataset.states_splits)
    if stored is None:
        return unrelated
    if (same := stored.restored(dataset)) and data.fingerprint(same) == fingerprint:
        return Known(same, is_own=True)
    splits = stored.splits_of(dataset)
    if (unknown := int((splits == LEFT_OUT).sum())) == len(splits):
        return unrelated
    note = f"The run knows {len(splits) - unknown:,} of these rows, which keep their splits."
    is_related = stored.is_most_of(splits) and not new_data
    if not is_related:
        splits = stored.with_new_rows(dataset, splits)
    elif unknown:
        note += f" The other {unknown:,} are left out, since they may be edited training rows."
    divided = _divided(dataset, _pooled(dataset), np.arange(len(splits)), splits)
    divided = replace(divided, notes=(*dataset.notes, note), made_splits=(), states_splits=True)
    return Known(divided, False, is_related, unrelated.is_unsure and not is_related)


def first_reading(
    read: Reader, readings: Sequence[Mapping[str, Any]], fingerprints: Iterable[str]
) -> tuple[Mapping[str, Any], Dataset, bool]:
    """The first reading that has one of the ``fingerprints``, or else the first of all."""
    outcomes: list[Dataset | InputError] = []
    for number, options in enumerate(readings):
        if options in readings[:number]:
            continue
        try:
            outcomes.append(dataset := read(options))
        except InputError as error:
            outcomes.append(error)
            continue
        if data.fingerprint(dataset) in fingerprints:
            return options, dataset, True
        del outcomes[1:]
    if isinstance(outcomes[0], InputError):
        raise outcomes[0]
    return readings[0], outcomes[0], False


def _keys(split: Split) -> Sequence[str | bytes]:
    inputs = split.inputs
    return inputs.keys() if isinstance(inputs, Examples) else leakage.row_digests(inputs)


def _digests(keys: Iterable[str | bytes]) -> Codes:
    encoded = (key.encode(errors="surrogatepass") if isinstance(key, str) else key for key in keys)
    return np.frombuffer(b"".join(hashlib.sha256(key).digest()[:8] for key in encoded), "<i8")


def _pooled(dataset: Dataset) -> Split:
    """The three splits, one after the other."""
    parts, count = [dataset.splits[name] for name in SPLITS], len(dataset.attributes)
    inputs: list[Any] = [part.inputs for part in parts]

    def joined(arrays: Sequence[NDArray[Any] | None]) -> NDArray[Any] | None:
        known = [array for array in arrays if array is not None]
        return np.concatenate(known) if len(known) == len(arrays) else None

    return Split(
        inputs[0].joined(inputs) if isinstance(inputs[0], Examples) else np.concatenate(inputs),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.attributes_or_unknown(count) for part in parts]) if count else None,
        joined([part.subjects for part in parts]),
        joined([part.rows for part in parts]),
    )


def _divided(dataset: Dataset, whole: Split, order: Codes, splits: Codes) -> Dataset:
    """The rows ``order`` of ``whole``, each in its one of ``splits``."""
    parts = {}
    for code, name in enumerate(SPLITS):
        rows = order[splits == code]
        attributes, subjects, numbers = (
            None if each is None else each[rows]
            for each in (whole.attributes, whole.subjects, whole.rows)
        )
        known = None if attributes is None or (attributes < 0).any() else attributes
        parts[name] = Split(take(whole.inputs, rows), whole.labels[rows], known, subjects, numbers)
    return replace(dataset, splits=parts)
