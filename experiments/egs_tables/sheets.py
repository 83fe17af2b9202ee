"""Named columns as a file of any format holds them, before any of them has a role."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from egs.io import InputError
from egs.io.usage import listed
from egs_tables import roles

SHARD = re.compile(r"[-_]?\d+[-_]of[-_]\d+.*|^(part[-_])?\d+([-_].*)?$")
MAX_ROWS = 2_000_000
PADDING = " \t\r\n\xa0\u202f\u200b\ufeff\x1a\0"
# Columns that a sheet gains, under names that no file gives its own.
PART_SPLIT = "the names of the files or arrays"
FORMER_PATH = "the paths of the embedded images"


class Column(NamedTuple):
    """It is opened only when it is needed, so one that cannot be read harms no other.

    ``load`` gives a list of cells, or an array. ``names`` are the file's for 0, 1, 2 and so on.
    """

    load: Callable[[], Any]
    size: int = 0  # in bytes, where that is known
    names: tuple[str, ...] = ()
    is_matrix: bool = False
    stored_as: tuple[str, ...] = ()  # its own names, if it was joined or renamed


@dataclass(frozen=True)
class Sheet:
    """``places`` gives each row's line, and ``files`` the sheet of each file that was joined."""

    path: Path
    columns: Mapping[str, Column]
    places: Callable[[], Sequence[int | str]]
    line_word: str = "line"
    header_line: int | None = None
    notes: tuple[str, ...] = ()
    of_arrays: bool = False
    files: Sequence["Sheet"] = field(default=(), repr=False)

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.header_line}" if self.header_line else str(self.path)

    @property
    def names(self) -> list[str]:
        return [name for name in self.columns if name not in (PART_SPLIT, FORMER_PATH)]

    def found(self) -> str:
        return f"Found {listed([repr(name[:40]) for name in self.names], 45) or 'none'}."

    def only(self, role: str, names: Sequence[str]) -> str | None:
        """The one of ``names``, which could each fill ``role``."""
        if len(names) > 1:
            rivals = " and ".join(repr(name.strip()) for name in names)
            raise InputError(f"{self.where}: the columns {rivals} could each be the {role}.")
        return names[0] if names else None

    def named(self, role: str, *wanted: str, cure: str = "") -> str:
        """The column with one of these names, in any spelling."""
        exact = [name for name in wanted[:1] if name in self.columns and self.of_arrays]
        if name := self.only(role, exact or roles.spelt_like(wanted, self.names)):
            return name
        either = " or ".join(map(repr, wanted[:4]))
        problem = f"expected a column named {either}. {self.found()}"
        raise InputError(f"{self.where}: {problem} {cure}".rstrip())

    def cells(self, name: str) -> Sequence[Any]:
        """A column that has one value for each row, as text."""
        values, rows = self.columns[name].load(), len(self.places())
        if not isinstance(values, np.ndarray):
            cells: list[Any] = values
            return cells
        if values.shape not in ((rows,), (rows, 1)):
            raise InputError(
                f"{self.path}: {name!r} has shape {values.shape}, but needs one value for each of "
                f"the {rows:,} rows."
            )
        return Numbers(values.ravel()) if values.dtype.kind in "fiu" else text(values)


class Numbers(Sequence[str]):
    """An array's values as cells, which are spelled out only on demand."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: Any) -> Any:
        values = self.array[index]
        return text(values) if isinstance(index, slice) else str(values.item())

    def __iter__(self) -> Iterator[str]:
        return map(str, self.array.tolist())


def text(array: NDArray[Any]) -> list[str]:
    values = ("" if value is None else value for value in array.ravel().tolist())
    spelled = (v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values)
    return [cell.strip(PADDING) for cell in spelled]


def as_cell(value: Any) -> str | bytes:
    """A value of JSON or parquet as text, or an embedded image as its bytes."""
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    if isinstance(value, dict) and "path" in value:  # Hugging Face's {"bytes": …, "path": …}
        value = value["bytes"] if isinstance(value.get("bytes"), bytes) else value["path"]
    if isinstance(value, bytes):
        return value
    return "" if value is None or value != value else str(value).strip(PADDING)


def check_rows(path: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"{path} has {count:,} rows, over the limit of {MAX_ROWS:,}.")


class Part(NamedTuple):
    """One file, or one split's arrays. ``split`` is empty if its name gives none."""

    title: str
    split: str
    sheet: Sheet


def joined(path: Path, parts: Sequence[Part]) -> Sheet:
    """The parts' rows in order. A column that one part lacks is empty in its rows."""
    sheets = [part.sheet for part in parts]
    columns = [_renamed_like(sheets[0], sheet) for sheet in sheets]

    @cache
    def places() -> list[str]:
        return [
            f"{part.title}, {part.sheet.line_word} {place}".replace(",  ", ", ")
            for part in parts
            for place in part.sheet.places()
        ]

    def load(name: str) -> Any:
        found = [own[name].load() if name in own else None for own in columns]
        if sheets[0].of_arrays and (name in roles.BOOKKEEPING or roles.role_of(name) == "classes"):
            first, *others = (each for each in found if each is not None)
            if not all(np.array_equal(first, other) for other in others):
                raise InputError(f"{path}: {name!r} is not the same in every split.")
            return first
        return _end_to_end(name, parts, found)

    whole: dict[str, Column] = {}
    for own in columns:
        for name, column in own.items():
            if name in whole:
                continue
            same = [each[name] for each in columns if name in each]
            if len({each.names for each in same} - {()}) > 1:
                raise InputError(f"{path}: the files give {name!r} different lists of classes.")
            size, names = sum(each.size for each in same), max(each.names for each in same)
            stored_as = tuple(
                title
                for part, each in zip(parts, columns, strict=True)
                if name in each
                for title in each[name].stored_as or [f"{whole_name(part.sheet.path)}/{name}"]
            )
            whole[name] = Column(partial(load, name), size, names, column.is_matrix, stored_as)
    if all(part.split for part in parts):
        whole[PART_SPLIT] = Column(lambda: [p.split for p in parts for _ in p.sheet.places()])
    notes = tuple(dict.fromkeys(note for sheet in sheets for note in sheet.notes))
    return Sheet(path, whole, places, "", None, notes, sheets[0].of_arrays, sheets)


def whole_name(file: Path) -> str:
    """A file's name without its suffix, and without its number if it is a shard."""
    return SHARD.sub("", file.stem)


def _renamed_like(first: Sheet, sheet: Sheet) -> dict[str, Column]:
    """A split's file may spell a column otherwise, or call it by another name for its role."""

    def meaning(name: str) -> str:
        return roles.role_of(name) or roles.header_key(name)

    lacking = {meaning(name): name for name in first.columns if name not in sheet.columns}
    return {
        name if name in first.columns else lacking.pop(meaning(name), name): column
        for name, column in sheet.columns.items()
    }


def _end_to_end(name: str, parts: Sequence[Part], found: Sequence[Any]) -> Any:
    some = next(each for each in found if each is not None)
    are_numbers = all(
        each is None or (isinstance(each, np.ndarray) and each.dtype.kind in "fiub")
        for each in found
    )
    blocks = []
    for part, values in zip(parts, found, strict=True):
        shape = (len(part.sheet.places()), *getattr(some, "shape", ())[1:])
        if values is None:
            values = np.full(shape, np.nan if are_numbers else "")
        if isinstance(values, np.ndarray) and values.shape != shape:
            raise InputError(
                f"{part.title}: {name!r} has shape {values.shape}, where {shape} would fit."
            )
        blocks.append(values)
    if all(isinstance(block, np.ndarray) for block in blocks):
        return np.concatenate(blocks)
    return [cell for b in blocks for cell in (text(b) if isinstance(b, np.ndarray) else b)]
