"""Arrays and torch data sets, coded and split exactly as the same rows in a file would be."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from egs.io import InputError
from egs.io.arrays import as_array
from egs_experiments.config.settings import suggest
from egs_experiments.data import table
from egs_experiments.data.dataset import SPLITS, Dataset
from egs_experiments.data.images import StoredImages
from egs_experiments.data.live_inputs import inputs_of, is_sequence
from egs_experiments.data.table_sources import from_sheet
from egs_tables import roles
from egs_tables.columns import Table
from egs_tables.reading import Source
from egs_tables.sheets import Column, Part, Sheet, joined, text
from egs_tables.splits import SPLIT_WORDS
from egs_tables.subjects import is_id_name

# What data in memory calls each role.
_KEYS = dict.fromkeys(["features", "image", "text"], "inputs") | {
    "label": "labels",
    "attribute": "attributes",
    "split": "split",
    "subject": "subjects",
    "classes": "classes",
}
_IN_ORDER = ("inputs", "labels", "attributes")
_FORMS = (
    "Give a path, (inputs, labels), a dict of arrays, a data frame, a torch Dataset, or a dict of "
    "these with the keys train, val and test."
)


def is_for_files(option: str) -> bool:
    return option.endswith(("_column", "_columns", "_pattern", "val_values", "test_values"))


def read(given: Any, options: table.Options) -> Dataset:
    if not options.release:
        given = _framed(given)
    if _are_tables(given):
        return table.from_source(from_sheet(as_sheet(given), None, options), options)
    for name, value in options:
        if value and is_for_files(name):
            raise InputError(f"data.{name} is for a table, but the data is in memory.")
    parts = {split: _columns(each, split or "data") for split, each in _by_split(given).items()}
    classes = {tuple(_cells(each["classes"])) for each in parts.values() if "classes" in each}
    if len(classes) > 1:
        raise InputError("The splits list different classes, so their label numbers disagree.")
    names = classes.pop() if classes else ()
    rows = _table(parts)
    if not all(cell.isdigit() for cell in rows.columns["label"]):
        names = ()  # Names of classes explain numeric labels only.
    inputs = inputs_of([each["inputs"] for each in parts.values()])
    paths = inputs.names if isinstance(inputs, StoredImages) and options.guards else ()
    return table.from_source(Source(rows, inputs, paths, names, numbered=bool(names)), options)


def is_table(given: Any) -> bool:
    """Whether it is a data frame that is read as a file is, and not as a dict of its columns."""
    return _are_tables(_framed(given))


def _are_tables(given: Any) -> bool:
    for part in _by_split(given).values():
        if (names := _column_names(part)) is None:
            return False
        for first in (next(iter(part[name]), "") for name in names if _key(name) == "inputs"):
            if not np.isscalar(first) or (isinstance(first, str) and all(map(_key, names))):
                return False
    return True


def _framed(given: Any) -> Any:
    """A pandas frame with its named index, and any labels given beside it, among its columns."""
    if "" not in (parts := _by_split(given)):
        return {split: _framed(part) for split, part in parts.items()}
    frame, *beside = given if isinstance(given, tuple) and len(given) in (2, 3) else [given]
    if not hasattr(frame, "assign"):
        return given
    are_texts = frame.shape[1] < 3 and all(isinstance(cell, str) for cell in frame[:1].values.flat)
    if beside and (are_texts or any(np.size(each) != len(frame) for each in beside)):
        return given
    added = dict(zip(("label", "attribute"), beside, strict=False))
    if twice := added.keys() & set(frame.columns):
        raise InputError(f"data has a column {min(twice)!r}, and another beside it. Drop one.")
    for level in filter(None, frame.index.names):  # An index names the rows, and is no input.
        name = level if _key(level) or is_id_name(str(level)) else f"{level} id"
        added.setdefault(name, frame.index.get_level_values(level))
    return frame.assign(**{name: np.ravel(each) for name, each in added.items()})


def _column_names(part: Any) -> Any:
    """Those of Hugging Face's data sets, or of pandas' frames."""
    return getattr(part, "column_names", getattr(part, "columns", None))


def _key(name: Any) -> str | None:
    is_input = str(name).lower() in ("input", "inputs")
    return "inputs" if is_input else _KEYS.get(roles.role_of(str(name)) or "")


def as_sheet(given: Any) -> Sheet:
    def sheet(frame: Any) -> Sheet:
        names = _column_names(frame)
        columns = {str(name): Column(partial(np.asarray, frame[name])) for name in names}
        return Sheet(Path("data"), columns, lambda: range(len(frame)), "index")

    parts = [Part(split, split, sheet(frame)) for split, frame in _by_split(_framed(given)).items()]
    return joined(Path("data"), parts) if parts[0].split else parts[0].sheet


def _by_split(given: Any) -> dict[str, Any]:
    """The parts of the data under the names of their splits, or all of it under ``""``."""
    keys = [str(key).lower() for key in given] if isinstance(given, Mapping) else []
    if not any(key in SPLIT_WORDS for key in keys):
        return {"": given}
    for key in keys:
        if key not in SPLIT_WORDS:
            raise InputError(f"data: {key!r} is not a split.{suggest(key, SPLITS)}")
    return dict(zip(keys, given.values(), strict=True))


def _columns(part: Any, where: str) -> dict[str, Any]:
    """One part's inputs, labels and so on, each with a value for every row."""
    if isinstance(part, Mapping):
        columns = _by_role(part, where)
    elif (names := _column_names(part)) is not None:
        columns = _by_role({name: part[name] for name in names}, where)
    elif isinstance(part, tuple):
        columns = _in_order(part, where)
    elif is_sequence(part) and not hasattr(part, "shape") and not isinstance(part, str):
        columns = _from_examples(part, where)
    else:
        raise InputError(f"{where} is of type {type(part).__name__}. {_FORMS}")
    lengths = {
        role: len(values) if is_sequence(values) else 0
        for role, values in columns.items()
        if role != "classes" and not isinstance(values, Mapping)
    }
    if len(set(lengths.values())) > 1 or not lengths["labels"]:
        counts = ", ".join(f"{count:,} {role}" for role, count in lengths.items())
        raise InputError(f"{where} needs one of each for every example, but has {counts}.")
    return columns


def _by_role(values: Mapping[Any, Any], where: str) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    hints = dict.fromkeys(_KEYS.values())
    for key in values:
        if (role := _key(key)) is None:
            raise InputError(f"{where} has the unknown key {key!r}.{suggest(str(key), hints)}")
        if role in columns:
            raise InputError(f"{where} gives its {role} twice, the second time as {key!r}.")
        columns[role] = values[key]
    if not {"inputs", "labels"} <= columns.keys():
        raise InputError(f"{where} needs the keys 'inputs' and 'labels'.")
    return {role: each for role, each in columns.items() if each is not None}


def _in_order(values: Any, where: str) -> dict[str, Any]:
    if not isinstance(values, tuple | list) or len(values) not in (2, 3):
        raise InputError(f"{where} must be (input, label) or (input, label, attribute). {_FORMS}")
    return dict(zip(_IN_ORDER, values, strict=False))


class _InputsOf:
    """The inputs of a data set's examples, read on demand so that images need not fit in memory."""

    def __init__(self, examples: Any, where: str) -> None:
        self._examples, self._where = examples, where

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> Any:
        return self.example(index)["inputs"]

    def example(self, index: int) -> dict[str, Any]:
        example, where = self._examples[index], f"Example {index} of {self._where}"
        return (_by_role if isinstance(example, Mapping) else _in_order)(example, where)


def _from_examples(examples: Any, where: str) -> dict[str, Any]:
    inputs = _InputsOf(examples, where)
    columns: dict[str, Any] = {"labels": []}
    for index in range(len(inputs)):
        for role, value in inputs.example(index).items():
            if role != "inputs":
                columns.setdefault(role, []).append(as_array(role, value).tolist())
    while hasattr(examples, "indices") and hasattr(examples, "dataset"):  # torch's Subset
        examples = examples.dataset
    named = (
        {"classes": examples.classes} if isinstance(getattr(examples, "classes", 0), list) else {}
    )
    return {"inputs": inputs, **columns, **named}


def _table(parts: Mapping[str, dict[str, Any]]) -> Table:
    cells = [_cells_by_role(columns, split) for split, columns in parts.items()]
    headers = {role: role.removeprefix("attribute :") for each in cells for role in each}
    joined = {
        # One split may lack the attributes that the others have.
        role: [cell for each in cells for cell in each.get(role, [""] * len(each["label"]))]
        for role in headers
    }
    places = [
        f"{row} of {split}" if split else row
        for split, each in zip(parts, cells, strict=True)
        for row in range(len(each["label"]))
    ]
    return Table(Path("data"), joined, headers, places, "index")


def _cells_by_role(columns: Mapping[str, Any], split: str) -> dict[str, list[str]]:
    single = {"label": "labels", "split": "split", "subject": "subjects"}
    arrays = {role: columns[key] for role, key in single.items() if key in columns}
    size = len(columns["labels"])
    if split:
        if "split" in arrays:
            raise InputError(f"{split} is one split already. Remove its key 'split'.")
        arrays["split"] = [split] * size
    attributes = columns.get("attributes", {})
    if isinstance(attributes, Mapping):
        arrays |= {f"attribute :{name}": values for name, values in attributes.items()}
    else:
        matrix = as_array("attributes", attributes).reshape(size, -1)
        several = matrix.shape[1] > 1
        for number, column in enumerate(matrix.T, 1):
            arrays[f"attribute {number}" if several else "attribute"] = column
    for role, values in arrays.items():
        if (shape := as_array("A column", values).shape) not in ((size,), (size, 1)):
            raise InputError(
                f"{split or 'data'}: {role.replace(':', '')} has shape {shape}, but needs one "
                f"value for each of the {size:,} examples."
            )
    return {role: _cells(values) for role, values in arrays.items()}


def _cells(values: Any) -> list[str]:
    return text(as_array("A column", values))
