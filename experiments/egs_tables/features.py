"""The features file: a row of features for each example, with its label and what else is known."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from egs.io import InputError
from egs.io.arrays import Codes, as_matrix
from egs.io.usage import Usage, listed
from egs_tables import (
    array_files,
    coding,
    leakage,
    model_outputs,
    parquet_files,
    reading,
    roles,
    search,
)
from egs_tables.columns import MARKERS, canonical
from egs_tables.roles import Choices
from egs_tables.sheets import Sheet
from egs_tables.splits import SPLITS

SUFFIXES = (*array_files.SUFFIXES, *parquet_files.SUFFIXES)
TEXT_NAMES = ("texts", "text", "sentences", "sentence")  # of an array with each row's text

_CURES = {
    "split_column": "save each row's split as 'split', with the values train, val and test, or "
    "rename what is no split",
    "test_values": "rename it",
    "subject_column": "save it as 'subjects'",
}


@dataclass(frozen=True)
class FeatureFile:
    """``labels`` and ``predictions`` index ``classes``, as the columns of the other outputs do.

    ``attributes`` is ``(N, A)``, and indexes ``attribute_values``. An unknown attribute or
    prediction is -1, and an absent output is NaN. ``subjects`` has one code for all rows that share
    a subject or anything like one, or are copies. ``rows`` are their places in the file.
    ``notes`` are warnings to show the user.
    ``columns`` holds, as text, the unused arrays that have a value for each row.
    """

    features: NDArray[np.float32]
    labels: Codes
    classes: tuple[str, ...]
    attributes: Codes
    attribute_names: tuple[str, ...] = ()
    attribute_values: tuple[tuple[str, ...], ...] = ()
    split: NDArray[np.str_] | None = None
    subjects: Codes | None = None
    rows: Codes = field(default_factory=lambda: np.empty(0, np.int64))
    names: NDArray[np.str_] | None = None
    probabilities: NDArray[np.float64] | None = None
    logits: NDArray[np.float64] | None = None
    predictions: Codes | None = None
    usage: Usage = field(default_factory=Usage)
    notes: tuple[str, ...] = ()
    columns: Mapping[str, NDArray[np.object_]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: ArrayLike) -> Self:
        """The rows of a mask or of indices. The classes and the attributes' values stay."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        arrays = {name: each for name, each in values.items() if isinstance(each, np.ndarray)}
        taken: dict[str, Any] = {name: array[np.asarray(rows)] for name, array in arrays.items()}
        columns = {name: cells[np.asarray(rows)] for name, cells in self.columns.items()}
        return replace(self, **taken, columns=columns)

    def describe(self) -> list[str]:
        """Lines that say which arrays were used for what, and which were not."""
        return self.usage.describe()


def read_features(
    path: str | os.PathLike[str],
    *,
    outputs: bool = False,
    test_rows: bool = True,
    exact_values: bool = False,
    exact_cure: str = "give it another name in the file",
    max_bytes: int = array_files.MAX_BYTES,
) -> FeatureFile:
    """Read a file, or a folder of arrays.

    With ``outputs``, a model's outputs are opened, and held-out rows that it may know are dropped.
    Without those, and without ``test_rows``, test rows are dropped before they are looked at.
    ``exact_cure`` tells the user how to turn on ``exact_values``, if the caller offers that.
    """
    choices = Choices(exact_values=exact_values)
    sheet = _open(Path(path), choices, max_bytes)
    source = reading.read(sheet, choices, cures={**_CURES, "exact_values": exact_cure})
    if source.inputs is None and not source.plain:
        raise InputError(f"{path} holds texts. Turn them into features with `egs features`.")
    stored = _outputs(sheet) if outputs else {}
    table = source.table.using(*stored.values())
    source = replace(source, table=table, used={**source.used, **stored})
    coded = coding.code(source, choices, test_rows=test_rows)
    file = _as_file(coded, "arrays" if sheet.of_arrays else "columns")
    try:
        arrays = {role: np.asarray(sheet.columns[name].load()) for role, name in stored.items()}
        file = _with_outputs(file, arrays, source) if stored else file
        return _truly_held_out(file, coded) if outputs else file
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def read_unlabelled(path: Path) -> NDArray[np.float32]:
    """Only the features of a file or a folder, for rows that need have no labels."""
    sheet = _open(path, Choices(), array_files.MAX_BYTES)
    name = sheet.names[0] if len(sheet.names) == 1 else reading.features_column(sheet, Choices())
    if name is None:
        raise InputError(f"{path} needs one array called 'features'. {sheet.found()}")
    features = as_matrix(sheet.columns[name].load(), f"{path}: ")
    if not (finite := np.isfinite(features).all(axis=1)).all():
        raise InputError(f"{path}, index {finite.argmin()}: 'features' is NaN or infinite.")
    return features


def holds_features(folder: Path) -> bool:
    """Whether a folder has arrays that are named as features and labels are."""
    with suppress(InputError):
        names = _open(folder, Choices(), array_files.MAX_BYTES, depth=2).names
        return all(roles.candidates(role, names) for role in ("features", "label"))
    return False


def _open(path: Path, choices: Choices, max_bytes: int, depth: int | None = None) -> Sheet:
    try:
        if not path.is_dir():
            return search.open_file(path, choices, max_bytes)
        files = [file for file in search.files_below(path) if file.suffix.lower() in SUFFIXES]
        files = [file for file in files if len(file.relative_to(path).parts) <= (depth or 99)]
        if sheet := search.open_folder(path, files, choices, max_bytes):
            return sheet
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    raise InputError(f"{path} needs the arrays 'features' and 'labels'. Found none.")


def _outputs(sheet: Sheet) -> dict[str, str]:
    found = {role: sheet.only(role, roles.candidates(role, sheet.names)) for role in roles.OUTPUTS}
    return {role: name for role, name in found.items() if name}


def _as_file(coded: coding.Coded, kind: str) -> FeatureFile:
    source, attributes = coded.source, coded.attributes
    table, notes = source.table, list(coded.notes)
    names = [each.name for each in source.attributes] or [table.headers[r] for r in attributes]
    for name, values in zip(names, attributes.values(), strict=False):
        if not source.attributes and (count := (values.codes < 0).sum()):
            notes.append(f"{name!r} is unknown in {count:,} rows, which are in none of its groups.")
    units = leakage.joined([coded.units, leakage.copied_rows(source.inputs)])
    columns = [each.codes for each in attributes.values()]
    return FeatureFile(
        source.inputs,
        coded.labels.codes,
        coded.labels.names,
        np.array(columns, np.int64).reshape(len(columns), len(table)).T,
        tuple(names),
        tuple(each.names for each in attributes.values()),
        np.array(SPLITS)[coded.given] if "split" in table.columns else None,
        units if len(np.unique(units)) < len(units) else None,
        table.rows,
        np.array(source.paths) if source.paths else None,
        usage=Usage(coded.used, {kind: table.unused} if table.unused else {}),
        notes=tuple(notes),
        columns={name: np.array(list(cells), object) for name, cells in table.spare.items()},
    )


def _truly_held_out(file: FeatureFile, coded: coding.Coded) -> FeatureFile:
    """Without the rows that have a copy or a subject in an earlier split."""
    if file.subjects is None:
        return file
    earliest = np.full(len(file), len(SPLITS))
    np.minimum.at(earliest, file.subjects, coded.given)
    if (is_kept := coded.given == earliest[file.subjects]).all():
        return file
    note = (
        f"{np.count_nonzero(~is_kept):,} validation and test rows share a subject with an earlier "
        "split, or are copies of its rows"
    )
    if (coded.given[is_kept] == coded.given.min()).all():
        cure = "Make splits that keep them together, or remove any array that names no subjects."
        raise InputError(f"all {note}, so none is held out. {cure} {coded.crossing or ''}")
    return replace(file.take(is_kept), notes=(*file.notes, f"{note}, and are left out."))


def _with_outputs(
    file: FeatureFile, stored: Mapping[str, NDArray[Any]], source: reading.Source
) -> FeatureFile:
    size, rows = len(source.table), file.rows
    found: dict[str, Any] = {
        role: model_outputs.as_scores(role, array, size, rows)
        for role, array in stored.items()
        if role != "predictions"
    }
    classes, labels, notes = file.classes, file.labels, file.notes
    for width in [scores.shape[1] for scores in found.values()] or [None]:
        classes = model_outputs.model_classes(classes, source.classes, width)
    if not source.numbered:
        codes = {canonical(name): code for code, name in enumerate(classes)}
        codes |= {name: code for code, name in enumerate(classes)}
        recoded = [codes.get(name, codes[canonical(name)]) for name in file.classes]
        labels = np.array(recoded, np.int64)[labels]
        if found and not source.classes and any(map(str.isalpha, "".join(classes))):
            order = f"The columns of the model's outputs are taken as {listed(classes, 5)}."
            notes += (f"{order} If their order is another, save it as 'classes'.",)
    if (predictions := stored.get("predictions")) is not None:
        if predictions.size != size:
            raise InputError(f"'predictions' needs one value for each of the {size:,} rows.")
        spelled = source.spellings or set(map(canonical, set(source.table.columns["label"])))
        spelled = spelled - set(MARKERS) if len(file) < size else spelled
        coded, widened = model_outputs.as_predictions(predictions.ravel()[rows], classes, spelled)
        if found and widened != classes:
            problem = f"{widened[-1]!r} is predicted, but the other outputs lack that class."
            raise InputError(problem)
        found["predictions"], classes = coded, widened
    return replace(file, labels=labels, classes=classes, notes=notes, **found)
