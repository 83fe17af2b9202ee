"""CSV files and their kin, as people save them."""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

from egs.io import InputError
from egs_tables.roles import header_key
from egs_tables.sheets import PADDING, Column, Sheet, check_rows
from egs_tables.text import read_text

MAX_BYTES = 256 << 20

_SEPARATORS = ",;\t| "
_TITLE_LINES = 50
_ROWS_COMPARED = 9


class Header(NamedTuple):
    names: list[str]
    separator: str
    line: int


def read_lines(
    path: Path, encoding: str | None = None, limit: int | None = None
) -> tuple[list[str], tuple[str, ...]]:
    """A table's lines, and a note if its encoding was a guess."""
    text, used = read_text(path, limit or MAX_BYTES, "a table", encoding)
    if re.match(r"\s*<(!doctype html|html)", text, re.IGNORECASE):
        raise InputError(f"{path} is a web page, as a failed download leaves. Download it again.")
    if text.startswith("version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the table. Run `git lfs pull`.")
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")
    check_rows(path, text.count("\n") - 1)
    lines = re.findall(r".*\n|.+", text)
    if encoding or used.startswith(("utf", "ascii")):
        return lines, ()
    line = next((line for line in lines if not line.isascii()), "")
    example = next((word for word in line.replace(",", " ").split() if not word.isascii()), "")
    cure = "If that is wrong, save it as UTF-8, or set data.encoding, as to cp1252."
    return lines, (f"{path.name} was read as {used}, which gives {example[:40]!r}. {cure}",)


def find_header(lines: list[str], expected: Collection[str]) -> Header:
    """The first line that has an ``expected`` name and is as wide as the rows below it.

    Lines above it are a title.
    """
    keys = set(map(header_key, expected))
    doubts = []
    for separator in _SEPARATORS:
        rows = list(islice(_first_rows(lines, separator), _TITLE_LINES + _ROWS_COMPARED))
        widths = [max(i for i, cell in enumerate(row.names, 1) if cell) for row in rows]
        for at, header in enumerate(rows[:_TITLE_LINES]):
            lacking = median_low(widths[at + 1 :][:_ROWS_COMPARED] or [0]) - widths[at]
            # A title is full of spaces, so they separate only what is laid out as a table.
            is_prose = separator == " " and (
                abs(lacking) > 1 or re.search(r"[,;|\t]", "".join(header.names)) is not None
            )
            is_strange = is_prose or keys.isdisjoint(map(header_key, header.names))
            is_alone = sum(map(bool, header.names)) < 2
            doubts.append(((is_strange, is_prose, is_alone, lacking > 0, separator == " "), header))
    if not doubts:
        return Header([], ",", 1)
    least = min(doubt for doubt, _ in doubts)
    return min((header for doubt, header in doubts if doubt == least), key=lambda each: each.line)


def as_sheet(
    path: Path,
    lines: list[str],
    header: Header,
    only: Collection[str] | None = None,
    *,
    full_rows: bool = False,
) -> Sheet:
    """The rows below ``header``. Unless ``full_rows``, one may omit its last, empty cells.

    With ``only``, the cells of other columns are not kept, which spares memory.
    """
    names, width = header.names, len(header.names)
    keys = None if only is None else set(map(header_key, only))
    kept = [i for i, name in enumerate(names) if keys is None or header_key(name) in keys]
    least = sum(map(bool, names)) if full_rows or header.separator == " " else 0

    def parse(records: Iterator[tuple[int, list[str]]]) -> tuple[list[int], list[tuple[str, ...]]]:
        numbers, rows = [], []
        for number, row in records:
            if len(row) < least or "".join(row[width:]).strip(PADDING):
                cure = f"Quote any value that holds {header.separator!r}"
                problem = f"the row has {len(row)} cells, and the header has {least or width}"
                cure = cure if row[width:] else "Complete it"
                raise InputError(f"{path}, line {number}: {problem}. {cure}.")
            row += [""] * (width - len(row))
            if row[0].strip(PADDING) != names[0] or _stripped(row[:width]) != names:
                numbers.append(number)  # It is not the header again, as where files were joined.
                rows.append(tuple(row if keys is None else [row[i] for i in kept]))
        return numbers, rows

    @cache
    def content() -> tuple[list[int], list[tuple[str, ...]]]:
        csv.field_size_limit(MAX_BYTES)
        try:
            return parse(_records(path, lines, header))
        except csv.Error:  # Strictness also refuses padding after a closing quotation mark.
            padding = re.compile(rf'(?<=") +(?={re.escape(header.separator)}|$)')
            tidied = [padding.sub("", line) for line in lines]
        try:
            return parse(_records(path, tidied, header))
        except csv.Error as error:
            raise InputError(f"{error}. Check its quotation marks.") from error

    def load(position: int) -> list[str]:
        at = kept.index(position)
        return [row[at].strip(PADDING) for row in content()[1]]

    columns = {}
    for position, name in enumerate(names):
        while name in columns:  # Two of one name stay rivals for their role.
            name += " "
        if name:
            columns[name] = Column(partial(load, position))
    return Sheet(path, columns, lambda: content()[0], header_line=header.line)


def _stripped(cells: list[str]) -> list[str]:
    return [cell.strip(PADDING) for cell in cells]


def _first_rows(lines: list[str], separator: str) -> Iterator[Header]:
    reader = csv.reader(lines[: 10 * _TITLE_LINES], delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):
        for row in reader:
            if any(cells := _stripped(row)):
                yield Header(cells, separator, reader.line_num)


def _records(path: Path, lines: list[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank or a comment, with the line on which it starts."""
    start, separator, below = header.line, header.separator, lines[header.line :]
    is_one_column = len(header.names) == 1
    if is_one_column and not any(line.startswith('"') for line in below):
        separator = "\t"  # Its commas belong to its texts.
    # Tab-separated corpora such as GLUE quote nothing, so that a text may open with a quotation.
    tabs = {len(header.names) - 1}
    if separator == "\t" and tabs == {line.count("\t") for line in below if line.strip()}:
        for number, line in enumerate(below, start + 1):
            if line.strip(PADDING):
                yield number, list(map(_unquoted, line.rstrip("\n").split("\t")))
        return
    reader: Any = csv.reader(below, delimiter=separator, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for row in reader:
            is_comment = len(row) == 1 and row[0].startswith("#") and not is_one_column
            if not is_comment and "".join(row).strip(PADDING):
                yield number, row
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"{path}, line {number}: {error}") from error


def _unquoted(cell: str) -> str:
    quoted = '"' in cell and re.fullmatch(r'"((?:[^"]|"")*+)"', cell.strip(PADDING))
    return quoted[1].replace('""', '"') if quoted else cell
