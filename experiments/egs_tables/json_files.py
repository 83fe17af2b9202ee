"""Tables in JSON Lines, or as one JSON list: an object for each row."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from egs.io import InputError
from egs_tables.roles import header_key
from egs_tables.sheets import Column, Sheet, as_cell, check_rows

LINES_SUFFIXES = (".jsonl", ".ndjson")
SUFFIXES = (*LINES_SUFFIXES, ".json")

_MAX_KEYS = 2000
_BETWEEN_ROWS = re.compile(r"(?:[\s,\[\]\ufeff\x1a\x1e]|(?:#|//).*)*+")
# Numbers stay as they are written, as they do in a CSV file.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)


def as_sheet(path: Path, text: str) -> Sheet:
    numbers: list[int] = []
    names: dict[str, str] = {}  # Each key's first spelling.
    cells: dict[str, list[str | bytes]] = {}
    for number, row in _rows(path, text):
        for key, value in row.items():
            if key not in names:
                same = (n for n in cells if n not in row and header_key(n) == header_key(key))
                names[key] = next(same, key)
            if len(names) > _MAX_KEYS:
                raise InputError(f"{path}, line {number}: the rows have over {_MAX_KEYS:,} keys.")
            column = cells.setdefault(names[key], [])
            column += [""] * (len(numbers) - len(column)) + [as_cell(value)]
        numbers += [number] if row else []
        check_rows(path, len(numbers))
    for column in cells.values():
        column += [""] * (len(numbers) - len(column))
    return Sheet(path, {name: Column(each.copy) for name, each in cells.items()}, lambda: numbers)


def _rows(path: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with the line on which it starts."""
    line, counted, end = 1, 0, 0
    while (gap := _BETWEEN_ROWS.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            row, end = _DECODER.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            problem = f"this is not valid JSON ({getattr(error, 'msg', 'it is nested too deeply')})"
            raise InputError(f"{path}, line {line}: {problem}.") from error
        if not isinstance(row, dict):
            example = '{"path": "1.png", "label": "cat"}'
            raise InputError(f"{path}, line {line}: each row must be an object, like {example}.")
        yield line, row
