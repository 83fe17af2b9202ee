"""A column of numbers, as programs and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from egs_tables.columns import is_unknown
from egs_tables.sheets import Numbers

# A number as accounts and spreadsheets show it, such as $1,234.50, (12), 12- or 5%.
SHOWN = re.compile(r"([-+(]?)[$€£]?(-?) ?(\d+(?:[.,' ]\d{3})*(?:[.,]\d+)?) ?[%$€£]?([-)]?)")


def read_numbers(cells: Sequence[str]) -> tuple[NDArray[np.float64], set[str]]:
    """The numbers, with NaN for other cells, and those other cells that are not just unknown."""
    if isinstance(cells, Numbers):
        return cells.array.astype(np.float64), set()
    try:  # Most columns hold nothing but numbers, and this is several times faster.
        quick = _number if "_" in "".join(cells) else float
        numbers = np.fromiter(map(quick, cells), np.float64, len(cells))
    except ValueError:
        numbers = np.fromiter(map(_number, cells), np.float64, len(cells))
    others = {cells[row] for row in np.flatnonzero(np.isnan(numbers)).tolist()}
    others = {cell for cell in others if not is_unknown(cell)}
    shown = {cell: SHOWN.fullmatch(_plainly(cell)) for cell in others}
    digits = [match[3] for match in shown.values() if match]
    if not digits:
        return numbers, others
    # 1,234 is read only if another cell, such as 0,5 or 1,234.5, shows what the comma means.
    is_decimal = any(re.search(r"^0,|[. ']\d{3},|,(\d\d?|\d{4,})$|\d{4},", each) for each in digits)
    is_grouping = any(re.search(r",\d{3}[.,]", each) for each in digits)
    marks = {",": "." if is_decimal else "" if is_grouping else ",", " ": "", "'": ""}
    table = str.maketrans(marks)

    def read(cell: str) -> float:
        if not (match := SHOWN.fullmatch(_plainly(cell))):
            return _number(cell)
        ungrouped = re.sub(r"\.(?=\d{3}\b)", "", match[3]) if is_decimal else match[3]
        signs = match[1] + match[2] + match[4]
        return _number(ungrouped.translate(table)) * (-1 if signs in ("-", "()") else 1)

    numbers = np.fromiter(map(read, cells), np.float64, len(cells))
    unread = {cells[row] for row in np.flatnonzero(np.isnan(numbers)).tolist()}
    return numbers, unread & others


def _plainly(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-").replace("’", "'")


def _number(cell: str) -> float:
    try:
        return np.nan if "_" in cell else float(cell)  # To Python, 1_2 is twelve.
    except ValueError:
        return np.nan
