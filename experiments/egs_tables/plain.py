"""A plain table of numbers and categories, as features."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egs.io import InputError
from egs.io.arrays import Codes
from egs.io.usage import listed
from egs_tables import leakage, roles, subjects
from egs_tables.array_files import MAX_BYTES
from egs_tables.columns import Table, canonical, is_unknown
from egs_tables.numbers import SHOWN, read_numbers
from egs_tables.sheets import Sheet
from egs_tables.splits import words

CURE = "data.image_column, data.text_columns, data.features_column or data.input_columns"

_MOST_VALUES = 100
_MOST_CHOSEN_VALUES = 1000
_COUNTER = re.compile(r"unnamed\d*|index|indexlevel\d|idx|row|rownumber|rownames?|no|nr")
_LABEL_WORDS = frozenset({"label", "labels", "pred", "predicted"})
_MEASURED = re.compile(r"-?[\d.,]+ ?[^\W\d]{1,4}")
_FEWEST_MEASURES = 12  # With fewer, values such as 4G or 1st are rather categories.
_WORDS_OF_PROSE = 5
_SAMPLE = 200


@dataclass(frozen=True)
class Input:
    """One column. A category gives a feature of 0 and 1 for each of its ``values``.

    A number has no values. It gives itself, with ``fill`` where it is unknown, and if it
    ``has_gaps`` a second feature that marks those rows.
    """

    column: str
    values: tuple[str, ...] = ()
    fill: float = 0.0
    has_gaps: bool = False

    @property
    def width(self) -> int:
        """Two values need only one feature, which marks the second."""
        return len(self.values) - (len(self.values) == 2) or 1 + self.has_gaps


def choose(table: Table, labels: Codes, chosen: Sequence[str]) -> tuple[Input, ...]:
    """The ``chosen`` columns, or else all that could neither name a row nor give its label away."""
    inputs = []
    for name in chosen or table.unused:
        is_meant = name in table.spare and not (
            subjects.is_id_name(name)
            or _COUNTER.fullmatch(roles.header_key(name))
            or roles.role_of(name) in roles.OUTPUTS
            or _LABEL_WORDS.intersection(words(name))
        )
        if (chosen or is_meant) and (found := _input(table, name, labels, bool(chosen))):
            inputs.append(found)
    if not inputs:
        raise InputError(
            f"{table.path} has no column of images, texts, numbers or categories to learn from. "
            f"Name one with {CURE}."
        )
    return tuple(inputs)


def encode(columns: Mapping[str, Sequence[str]], inputs: Sequence[Input]) -> NDArray[np.float32]:
    """A value that ``inputs`` do not list counts as none of its category's values."""
    if absent := [each.column for each in inputs if each.column not in columns]:
        raise InputError(f"The model reads the column {absent[0]!r}, which this table lacks.")
    rows = len(columns[inputs[0].column])
    width = sum(each.width for each in inputs)
    if 4 * rows * width > MAX_BYTES:
        limit = f"over the {MAX_BYTES >> 30} GiB limit"
        raise InputError(f"The table's {width:,} features are {limit}. Set data.input_columns.")
    features, start = np.zeros((rows, width), np.float32), 0
    for each in inputs:
        cells = columns[each.column]
        if each.values:
            places = {value: place for place, value in enumerate(each.values[-each.width :])}
            codes = {cell: places.get(_value(cell), -1) for cell in set(cells)}
            coded = np.array([codes[cell] for cell in cells])
            features[coded >= 0, start + coded[coded >= 0]] = 1
            if len(each.values) == 2:  # There, 0 would stand for the first value.
                unlisted = {cell for cell in codes if _value(cell) not in each.values}
                features[[cell in unlisted for cell in cells], start] = 0.5
        else:
            numbers, others = read_numbers(cells)
            if others:
                raise InputError(f"{each.column!r} must hold numbers, but has {min(others)!r}.")
            with np.errstate(over="ignore"):
                features[:, start] = np.where(np.isnan(numbers), each.fill, numbers)
            if each.has_gaps:
                features[:, start + 1] = np.isnan(numbers)
        start += each.width
    return features


def unseen(columns: Mapping[str, Sequence[str]], inputs: Sequence[Input]) -> Iterator[str]:
    """A note for each category that has values which ``inputs`` do not list."""
    for each in inputs:
        if each.values and (new := set(map(_value, set(columns[each.column]))) - {*each.values}):
            yield (
                f"In {each.column!r}, the model was trained on {listed(each.values, 5)}, and knows "
                f"nothing of {listed(sorted(map(repr, new)), 5)}. Spell values as in training."
            )


def of_sheet(
    sheet: Sheet, inputs: Sequence[Input], say: Callable[[str], None]
) -> NDArray[np.float32]:
    """The features of new rows, which need have no labels. ``say`` is given any warnings."""
    columns = {each.column: sheet.cells(sheet.named("input", each.column)) for each in inputs}
    for note in unseen(columns, inputs):
        say(f"Warning: {note}")
    return encode(columns, inputs)


def _input(table: Table, name: str, labels: Codes, is_chosen: bool) -> Input | None:
    cells = table.spare[name]
    numbers, others = read_numbers(cells)
    if np.isinf(numbers).any():
        raise table.error(int(np.isinf(numbers).argmax()), f"{name!r} is infinite. Empty the cell.")
    known = numbers[~np.isnan(numbers)]
    if not others:
        is_label = _is_label(numbers, labels, ~np.isnan(numbers))
        if not is_chosen and (not len(known) or _is_counter(numbers) or is_label):
            return None
        fill = float(np.median(known)) if len(known) else 0.0
        return Input(name, fill=fill, has_gaps=len(known) < len(cells))

    strays = [row for row, cell in enumerate(cells) if cell in others]
    has_units = len(others) > _FEWEST_MEASURES and all(map(_MEASURED.fullmatch, others))
    # A word or two among many numbers, such as "missing" or "<5", makes no category of them.
    are_few = len(strays) <= len(known) / 10 or len(np.unique(known)) > _FEWEST_MEASURES * len(
        others
    )
    if has_units or all(map(SHOWN.fullmatch, others)) or are_few:
        problem = f"{name!r} holds numbers, but {cells[strays[0]]!r} is not clearly one"
        cure = "Write it like 1234.5, or leave the column out of data.input_columns"
        raise table.error(strays[0], f"{problem}. {cure}.")
    spellings = set(cells)
    sample = cells[:: len(cells) // _SAMPLE + 1]
    most = _MOST_CHOSEN_VALUES if is_chosen else min(_MOST_VALUES, len(cells) // 2)
    values = {cell: _value(cell) for cell in spellings} if len(spellings) <= 10 * most else {}
    if not values or len(set(values.values())) > most:
        if is_chosen:
            raise InputError(f"{table.path}: {name!r} has over {most:,} values. Put them in bins.")
        if median(len(cell.split()) for cell in sample) >= _WORDS_OF_PROSE:
            raise InputError(
                f"{table.path}: {name!r} holds sentences. To learn from them, set "
                "data.text_columns to it. To learn from other columns, set data.input_columns."
            )
        return None
    codes = leakage.numbered(values[cell] for cell in cells)
    is_known = np.array([bool(values[cell]) for cell in cells])
    if not is_chosen and (not codes.any() or _is_label(codes, labels, is_known)):
        return None
    return Input(name, tuple(sorted(set(values.values()))))


def _is_counter(numbers: NDArray[np.float64]) -> bool:
    """Whether each row has a whole number of its own, as a counter or a serial number gives it."""
    if not np.isfinite(numbers).all() or (numbers % 1).any():
        return False
    # Within so narrow a range, measurements would repeat.
    is_dense = bool(np.ptp(numbers) < len(numbers) * max(2, len(numbers) / 10))
    return len(np.unique(numbers)) == len(numbers) and (is_dense or subjects.are_serial(numbers))


def _is_label(values: NDArray[Any], labels: Codes, is_known: NDArray[np.bool_]) -> bool:
    """Whether a column is the label in another spelling, in which a gap may be a class or not."""
    classes = np.count_nonzero(np.bincount(labels))
    if len(np.unique(values[: _SAMPLE + classes])) > classes + 1:
        return False
    for rows in (is_known, np.ones_like(is_known)):
        distinct, codes = np.unique(values[rows], return_inverse=True)
        pairs = np.unique(codes * (labels.max() + 1) + labels[rows])
        if len(distinct) == classes == len(pairs) == len(np.unique(labels[rows])):
            return True
    return False


def _value(cell: str) -> str:
    return "" if is_unknown(cell) else canonical(cell)
