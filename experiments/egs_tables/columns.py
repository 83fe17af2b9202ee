"""A table whose columns have roles: cells that remember their lines, and the values they spell."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from egs.io import InputError
from egs.io.arrays import Codes
from egs.io.usage import Usage
from egs_tables import roles
from egs_tables.sheets import Sheet
from egs_tables.splits import LOOSE_WORDS, SPLIT_WORDS, TRAIN, flagged_splits, named_splits

_NUMBER = re.compile(r"[+-]?(\d{1,30}\.?\d{0,30}|\.\d{1,30})(e[+-]\d\d?)?", re.ASCII)
_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|\d+,(\d{1,2}|\d{4,})(e[+-]\d\d?)?)", re.ASCII)
# Not "none", which is a common class.
_MISSING = re.compile(r"n/?a|<na>|nan|null|\\n|\?|#n/a|#(div/0|name|null|num|ref|value)[!?]")
MARKERS = ("-1", "-100")  # The codes with which programs mark a missing class


@dataclass(frozen=True)
class Attribute:
    """A spurious attribute. ``aligned[k]`` is the value that goes with class ``k`` in training."""

    name: str
    values: tuple[str, ...]
    aligned: tuple[int, ...] | None = None


class Categories(NamedTuple):
    codes: Codes
    names: tuple[str, ...]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    """The wanted columns of a file, by role. Cells are text, or the bytes of an embedded image.

    ``spare`` holds the cells of the columns without a role, if the reader was asked for them.
    ``cures`` replaces the advice to change a setting, for a command that has no such setting.
    """

    path: Path
    columns: dict[str, list[Any]]
    headers: dict[str, str]
    lines: Sequence[int | str]
    line_word: str = "line"
    unused: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    spare: Mapping[str, Sequence[str]] = field(default_factory=dict)
    cures: Mapping[str, str] = field(default_factory=dict)
    kept: Codes | None = None

    @classmethod
    def of(cls, sheet: Sheet, headers: Mapping[str, str]) -> "Table":
        """``headers`` names each role's column."""
        names = tuple(sheet.names)
        table = cls(sheet.path, {}, {}, sheet.places(), sheet.line_word, names, sheet.notes)
        for role, name in headers.items():
            cells = list(sheet.cells(name))
            if role != "image":
                cells = [c.decode(errors="replace") if type(c) is bytes else c for c in cells]
            if sheet.header_line and role not in roles.TEXTS:
                for row in (row for row, cell in enumerate(cells) if "\n" in cell):
                    problem = "a value runs on to the next line. Check its quotation marks."
                    raise table.error(row, problem)
            table = table.with_column(role, name, cells)
        return table

    def __post_init__(self) -> None:
        if not self.lines:
            raise InputError(f"{self.path} has no rows of data.")

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def rows(self) -> Codes:
        """The rows' places in the user's table, from which ``take`` may have ``kept`` only some."""
        return np.arange(len(self)) if self.kept is None else self.kept

    def usage(self, used: Mapping[str, str]) -> Usage:
        return Usage(used, {"columns": self.unused} if self.unused else {})

    def place(self, row: int) -> str:
        return f"{self.line_word} {self.lines[row]}".lstrip()

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path}, {self.place(row)}: {problem}")

    def cure(self, setting: str, value: str) -> str:
        """The advice to give ``setting`` this value, as the end of a sentence."""
        return self.cures.get(setting, f"set data.{setting}={value}")

    def take(self, rows: Sequence[int]) -> "Table":
        columns, spare = (
            {name: [cells[row] for row in rows] for name, cells in each.items()}
            for each in (self.columns, self.spare)
        )
        lines = [self.lines[row] for row in rows]
        return replace(self, columns=columns, spare=spare, lines=lines, kept=self.rows[rows])

    def with_column(self, role: str, header: str, cells: list[Any]) -> "Table":
        """Fill a role. ``header`` may list several unused columns, which then count as used."""
        table = self.using(header, *header.split(", "))
        columns, headers = {**self.columns, role: cells}, {**self.headers, role: header}
        return replace(table, columns=columns, headers=headers)

    def using(self, *names: str) -> "Table":
        spare = {name: cells for name, cells in self.spare.items() if name not in names}
        return replace(self, unused=tuple(n for n in self.unused if n not in names), spare=spare)

    def noted(self, *notes: str) -> "Table":
        return replace(self, notes=(*self.notes, *notes))

    def filled(self, role: str) -> list[Any]:
        """A column in which no cell may be empty."""
        cells = self.columns[role]
        self.require_known(role, np.array([not cell for cell in cells]))
        return cells

    def codes(self, role: str, meanings: Mapping[str, int]) -> Codes:
        """A column whose cells must be among ``meanings``, in any letter case or number format."""
        cells = self.filled(role)
        codes = {cell: meanings.get(canonical(cell)) for cell in dict.fromkeys(cells)}
        for cell, code in codes.items():
            if code is None:
                problem = f"{self.headers[role]!r} is {cell!r}, not one of: {', '.join(meanings)}."
                raise self.error(cells.index(cell), problem)
        return np.array([codes[cell] for cell in cells], np.int64)

    def splits(self) -> Codes:
        if "split" not in self.columns:
            return np.full(len(self), TRAIN)
        cells = self.columns["split"]
        values = set(cells)
        if meanings := named_splits(values) or flagged_splits(self.headers["split"], values):
            return np.array([meanings[cell] for cell in cells], np.int64)
        meanings = {cell: (SPLIT_WORDS | LOOSE_WORDS).get(canonical(cell), -1) for cell in values}
        given = np.array([meanings[cell] for cell in cells], np.int64)
        column = repr(self.headers["split"])
        cure = self.cure("test_values", "[…] and data.val_values=[…], with data.split_column")
        cure = f"Write train, val or test, or else {cure}."
        if (given < 0).any():
            row = int(given.argmin())
            problem = f"is {cells[row]!r}, which names no split" if cells[row] else "is empty"
            raise self.error(row, f"{column} {problem}. {cure}")
        if all(as_number(cell) is not None for cell in values) and len(np.unique(given)) == 2:
            raise self.error(0, f"in {column}, two numbers do not say which split is which. {cure}")
        return given

    def categories(self, role: str, *, exact: bool = False, markers: bool = True) -> Categories:
        """A column's values in natural order. The code of an unknown value is -1.

        Unless ``exact``, the spellings of one value are merged under the commonest of them. With
        ``markers``, -1 or -100 is unknown too, but not beside 1 alone, as in CelebA, nor beside
        other negative numbers.
        """
        cells = self.columns[role]
        spellings = defaultdict(list)
        for cell, _ in sorted(Counter(cells).items(), key=lambda item: (-item[1], item[0])):
            key = cell if exact else canonical(cell)
            if key and (exact or not _MISSING.fullmatch(key)):
                spellings[key].append(cell)
        numbers = {key: as_number(key) for key in spellings}
        negative = [key for key, number in numbers.items() if number and number < 0]
        is_marked = len(negative) == 1 and negative[0] in MARKERS and {*numbers} != {"-1", "1"}
        if markers and is_marked and not exact:
            del numbers[negative[0]]
        keys = sorted(numbers, key=lambda key: _natural_order(key, numbers[key]))
        codes = {cell: code for code, key in enumerate(keys) for cell in spellings[key]}
        names = tuple(spellings[key][0] if numbers[key] is None else key for key in keys)
        merged = [" = ".join(map(repr, spellings[key])) for key in keys if len(spellings[key]) > 1]
        note = (
            f"In {self.headers[role]!r}, spellings are merged, as in {', '.join(merged[:3])}. "
            f"To tell them apart, {self.cure('exact_values', 'true')}."
        )
        coded = np.array([codes.get(cell, -1) for cell in cells], np.int64)
        return Categories(coded, names, (note,) if merged else ())

    def numbered(self, role: str, names: tuple[str, ...]) -> Categories:
        """A column whose cells are positions in ``names``, or -1 if unknown."""
        meanings = {str(code): code for code in range(len(names))} | dict.fromkeys(MARKERS, -1)
        return Categories(self.codes(role, meanings), names)

    def require_known(self, role: str, unknown: NDArray[np.bool_]) -> None:
        """Refuse the first row of the mask ``unknown``, as one whose cell has no value."""
        if unknown.any():
            row = int(unknown.argmax())
            cell = self.columns[role][row]
            problem = f"is {cell!r}, which reads as unknown" if cell else "is empty"
            cure = f" If it is a real value, {self.cure('exact_values', 'true')}." if cell else ""
            raise self.error(
                row, f"{self.headers[role]!r} {problem}. Fill it in, or remove the row.{cure}"
            )

    def require_distinct(self, keys: Iterable[str]) -> None:
        first: dict[str, int] = {}
        for row, key in enumerate(keys):
            if first.setdefault(key, row) != row:
                raise self.error(row, f"{key} is also on {self.place(first[key])}. Keep one row.")


def as_number(cell: str) -> Decimal | None:
    """The number that a cell spells. ``1,000`` is left as text, since it could be 1 or 1000."""
    text = cell.lower().replace("\N{MINUS SIGN}", "-")
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def canonical(cell: str) -> str:
    """What all the spellings of one value have in common."""
    if (number := as_number(cell)) is not None:
        digits = f"{number or Decimal(0):f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split())


def is_unknown(cell: str) -> bool:
    """Whether a cell is empty, or is what R, pandas, SQL or a spreadsheet writes for a gap."""
    return not (key := canonical(cell)) or _MISSING.fullmatch(key) is not None


def _natural_order(value: str, number: Decimal | None) -> tuple[Decimal, str, str]:
    return Decimal("Infinity") if number is None else number, value.casefold(), value
