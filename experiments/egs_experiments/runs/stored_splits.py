"""The rows that a run used, and the split of each, so that nothing later can move them.

``splits.safetensors`` has a 64-bit digest of each input, with its split, its label and its row in
the user's table. An export or a repair keeps only the digests and their splits, and each repair
adds such a file for the rows that it fitted.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from posixpath import basename, splitext
from typing import Any, Self, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from egs.io import InputError, files
from egs.io.arrays import Codes
from egs_experiments import data
from egs_experiments.data.dataset import SPLITS, Dataset, Examples, Split
from egs_experiments.data.images import StoredImages
from egs_experiments.data.splits import by_split
from egs_experiments.runs import near_copies
from egs_tables import leakage, plain
from egs_tables.splits import TRAIN
from egs_tables.subjects import is_id_name

FILE, ALL_FILES = "splits.safetensors", "splits*.safetensors"
Reader: TypeAlias = Callable[[Mapping[str, Any]], Dataset]  # from the options of [data]

_FORMAT = "egs/splits/1"
_SAMPLED = 128


def _none() -> Codes:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class StoredSplits:
    """The first five fields list the training rows in order, then the others.

    ``names`` are digests of the rows' names, ``subjects`` of the subjects trained on, and ``place``
    of the data's path. ``encoding`` made a plain table's features. ``outlines`` are those of the
    ``sampled`` rows. ``repeats`` says that many rows are equal by chance, and so are no copies.
    """

    keys: Codes
    rows: Codes
    splits: Codes
    labels: Codes = field(default_factory=_none)
    names: Codes = field(default_factory=_none)
    subjects: Codes = field(default_factory=_none)
    place: Codes = field(default_factory=_none)
    sampled: Codes = field(default_factory=_none)
    outlines: NDArray[Any] = field(default_factory=_none)
    encoding: tuple[plain.Input, ...] = ()
    repeats: bool = False

    @classmethod
    def of(cls, dataset: Dataset, fitted: Sequence[str] = ()) -> Self:
        """``fitted`` names any other splits whose rows count as training rows."""
        parts = [dataset.splits[name] for name in SPLITS]
        codes = [TRAIN if name in fitted else code for code, name in enumerate(SPLITS)]
        trained = [part.subjects for part, code in zip(parts, codes, strict=True) if code == TRAIN]
        source = Path(dataset.source)
        return cls(
            digests(key for part in parts for key in _keys(part)),
            np.concatenate([np.arange(len(p)) if p.rows is None else p.rows for p in parts]),
            np.repeat(codes, list(map(len, parts))),
            np.concatenate([part.labels for part in parts]),
            subjects=digests(s for each in trained if each is not None for s in np.unique(each)),
            place=digests([str(source.resolve())] if source.is_file() else []),
            encoding=dataset.encoding,
        )

    @classmethod
    def outlined(cls, dataset: Dataset) -> Self:
        """A run's record. A benchmark's splits are fixed, so it needs no outlines."""
        record = cls.of(dataset)
        if has_fixed_splits(dataset):
            return record
        inputs = pooled(dataset).inputs
        sampled = np.random.default_rng(0).permutation(len(inputs))[:_SAMPLED]
        return replace(
            record,
            names=row_names(dataset, inputs, record.rows),
            sampled=sampled,
            outlines=near_copies.outlines(inputs, sampled),
            repeats=repeat_by_chance(inputs, record.keys),
        )

    @classmethod
    def read(cls, folder: Path, name: str = FILE) -> Self | None:
        """``None`` for the run of a release that stored no splits."""
        if not (path := folder / name).is_file():
            return None
        try:
            with safe_open(path, "np") as file:
                stamp = file.metadata()["format_version"]
            arrays: dict[str, Any] = safetensors.numpy.load_file(path)
            if stamp != _FORMAT:
                raise InputError(f"{path} has the format {stamp}. Upgrade egs-toolkit to read it.")
            described = json.loads(arrays.pop("encoding").tobytes())
            encoding = tuple(plain.Input(**{**e, "values": tuple(e["values"])}) for e in described)
            repeats = bool(arrays.pop("repeats", False))
            return cls(**arrays, encoding=encoding, repeats=repeats)
        except (OSError, SafetensorError, LookupError, TypeError, json.JSONDecodeError) as error:
            raise InputError(f"{path} is damaged. Restore it, or delete it.") from error

    def write(self, folder: Path, name: str = FILE) -> None:
        encoding = json.dumps(list(map(asdict, self.encoding))).encode()
        arrays = {**vars(self), "encoding": np.frombuffer(encoding, np.uint8)}
        arrays["repeats"] = np.array([self.repeats])
        files.write_bytes(
            folder / name, safetensors.numpy.save(arrays, {"format_version": _FORMAT})
        )

    def restored(self, dataset: Dataset) -> Dataset | None:
        """The same rows in the run's splits, unless those now go against a split or a subject."""
        now = self.of(dataset)
        if not dataset.made_splits or not np.array_equal(np.sort(now.keys), np.sort(self.keys)):
            return None
        order = np.empty(len(self.keys), np.int64)
        order[np.lexsort([self.rows, self.keys])] = np.lexsort([now.rows, now.keys])
        free = [TRAIN, *(SPLITS.index(name) for name in dataset.made_splits)]
        before, whole = now.splits[order], pooled(dataset)
        is_allowed = (before == self.splits) | (np.isin(before, free) & np.isin(self.splits, free))
        if whole.subjects is not None:
            firsts = leakage.first_alike(leakage.numbered(whole.subjects[order].tolist()))
            is_allowed &= self.splits == self.splits[firsts]
        if not is_allowed.all():
            return None
        return replace(dataset, splits=by_split(whole.take(order), self.splits))

    def encoded(self, dataset: Dataset) -> Dataset:
        """A plain table's features as the run made them, whatever categories it has now."""
        if not (self.encoding and dataset.encoding) or dataset.encoding == self.encoding:
            return dataset
        features = plain.encode(dataset.columns, self.encoding)
        splits = {
            k: replace(each, inputs=features[each.rows]) for k, each in dataset.splits.items()
        }
        notes = (*dataset.notes, *plain.unseen(dataset.columns, self.encoding))
        return replace(dataset, splits=splits, encoding=self.encoding, notes=notes)


def in_folder(folder: Path) -> list[StoredSplits]:
    """Those of the run first, then those of each repair."""
    names = sorted((path.name for path in folder.glob(ALL_FILES)), key=lambda n: (len(n), n))
    return [stored for name in names if (stored := StoredSplits.read(folder, name))]


def write_all(folder: Path, records: Sequence[StoredSplits]) -> None:
    """Beside a model that may be made public, so without labels, subjects, outlines or a path."""
    for number, stored in enumerate(records):
        bare = StoredSplits(stored.keys, stored.rows, stored.splits, encoding=stored.encoding)
        bare.write(folder, f"splits-{number}.safetensors" if number else FILE)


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


def has_fixed_splits(dataset: Dataset) -> bool:
    return dataset.states_splits and dataset.name != "table"


def repeat_by_chance(inputs: Any, keys: Codes) -> bool:
    """Whether many rows are equal by chance, as in a table of a few categories."""
    kinds, codes = np.unique(keys, return_inverse=True)
    are_many = len(kinds) < 0.95 * len(keys)
    is_matrix = isinstance(inputs, np.ndarray) and inputs.ndim == 2
    return are_many and is_matrix and leakage.repeat_by_chance(inputs, codes)


def row_names(dataset: Dataset, inputs: Any, rows: Codes) -> Codes:
    """Digests of what outlasts an edit: a file's name without its suffix, an id, or the row."""
    ids = [cells for name, cells in dataset.columns.items() if is_id_name(name)]
    named = [[cells[row] for row in rows.tolist()] for cells in (dataset.row_names, *ids) if cells]
    if isinstance(inputs, StoredImages):
        stems = [splitext(name)[0] for name in inputs.names]
        named = [list(map(basename, stems)), stems, *named]
    return digests(next((each for each in named if len(set(each)) == len(rows)), map(str, rows)))


def _keys(split: Split) -> Sequence[str | bytes]:
    inputs = split.inputs
    return inputs.keys() if isinstance(inputs, Examples) else leakage.row_digests(inputs)


def digests(keys: Iterable[str | bytes]) -> Codes:
    encoded = (key.encode(errors="surrogatepass") if isinstance(key, str) else key for key in keys)
    return np.frombuffer(b"".join(hashlib.sha256(key).digest()[:8] for key in encoded), "<i8")


def pooled(dataset: Dataset) -> Split:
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
