"""What the user gives of the rows' attributes: columns of the data, or a table to fill in."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from egs.io import InputError, files
from egs.io.usage import listed
from egs_diagnosis import Head
from egs_experiments.data.texts import Texts
from egs_experiments.shortcuts.embeddings import Rows
from egs_tables.columns import canonical, is_unknown
from egs_tables.formats import read_table

Answers: TypeAlias = dict[int, dict[str, str | None]]  # by a row's place, and the attribute's name

_ROWS_TO_LABEL = 100


def merged(first: Answers, second: Answers) -> Answers:
    return {row: first.get(row, {}) | second.get(row, {}) for row in first | second}


def cells(rows: Rows, name: str) -> list[str | None]:
    """A column's values, with ``None`` for a blank, or if these rows lack the column."""
    column = rows.columns.get(name, [""] * len(rows.labels))
    return [None if is_unknown(cell) else canonical(cell) for cell in column]


def from_columns(names: Sequence[str], rows: Rows) -> Answers:
    for name in names:
        if name not in rows.columns:
            choices = f"Choose from: {listed([*rows.columns])}." if rows.columns else "It has none."
            raise InputError(f"{name!r} is not among the data's further columns. {choices}")
        if not any(cells(rows, name)):
            raise InputError(f"The column {name!r} is blank in the rows that are being fitted.")
    lines = enumerate(zip(*(cells(rows, name) for name in names), strict=True))
    return {row: dict(zip(names, line, strict=True)) for row, line in lines if any(line)}


def from_table(path: Path, rows: Rows, classes: Sequence[str]) -> Answers:
    """From a table with the columns ``row`` and ``attribute``, by each row's place in ``rows``."""
    table = read_table(path, {"row": ["row"], "attribute": ["attribute"]}, {"class": ["class"]})
    places = {str(number): place for place, number in enumerate(numbers(rows))}
    given: dict[int, str] = {}
    for line, cell in enumerate(table.columns["attribute"]):
        if is_unknown(cell):
            continue
        value, number = canonical(cell), canonical(table.columns["row"][line])
        if number not in places:
            raise table.error(line, f"row {number!r} is not among the rows that are being fitted.")
        own = classes[rows.labels[places[number]]]
        # A spreadsheet keeps or drops the apostrophe that guards a name like "-1".
        stated = table.columns["class"][line] if "class" in table.columns else ""
        if stated and canonical(stated.lstrip("'")) != canonical(own.lstrip("'")):
            problem = f"row {number} is of the class {own!r}, not {stated!r}."
            raise table.error(line, f"{problem} Was this table made for other data?")
        if given.setdefault(places[number], value) != value:
            raise table.error(line, f"row {number} is given two attributes.")
    if not given:
        raise InputError(f"{path} gives no attributes. Fill in its attribute column.")
    return {place: {"attribute": value} for place, value in given.items()}


def write_rows_to_label(path: Path, head: Head, rows: Rows, seed: int) -> None:
    """List the rows whose attributes would tell the most."""
    numbered = numbers(rows)
    lines = (
        [numbered[row], _example(rows, row), head.classes[rows.labels[row]], ""]
        for row in head.rows_to_label(_ROWS_TO_LABEL, seed).tolist()
    )
    files.write_csv(path, ["row", "example", "class", "attribute"], lines)


def numbers(rows: Rows) -> list[int]:
    """Rows pooled from several splits, each numbered from 0, are numbered afresh."""
    are_distinct = len(np.unique(rows.numbers)) == len(rows.numbers)
    return rows.numbers.tolist() if are_distinct else list(range(len(rows.numbers)))


def _example(rows: Rows, row: int) -> str:
    inputs, place = rows.inputs[row]
    return inputs.text(place) if isinstance(inputs, Texts) else rows.names[row]
