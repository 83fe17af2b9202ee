"""What the user says of a row's attributes, and which rows to ask about."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from egs.io import InputError
from egs.io.arrays import as_array
from egs_diagnosis._arrays import Codes, Mask, Reals
from egs_tables.columns import MARKERS, is_unknown

Answer: TypeAlias = dict[str, str | None]  # by the attribute's name; None is "cannot tell"
Answers: TypeAlias = dict[int, Answer]
Ask: TypeAlias = Callable[[list[int]], Iterable[Any]]

MOST_VALUES = 16
_MOST_ATTRIBUTES = 4
_MOST_COMBINATIONS = 256
_UNNAMED = "attribute"


def check_answers(attributes: Any, rows: int) -> Answers:
    """From a dict by row, a column, or columns by name. A column's blanks are not answers."""
    if attributes is None:
        return {}
    if hasattr(attributes, "columns"):
        attributes = {str(name): attributes[name] for name in attributes.columns}
    if not isinstance(attributes, Mapping):
        attributes = {_UNNAMED: attributes}
    if all(isinstance(key, str) and np.ndim(attributes[key]) for key in attributes):
        columns = {name: _column(column, rows) for name, column in attributes.items()}
        cells = enumerate(zip(*columns.values(), strict=True))
        return {row: dict(zip(columns, each, strict=True)) for row, each in cells if any(each)}
    if not all(hasattr(key, "__index__") and 0 <= key < rows for key in attributes):
        raise InputError(f"The keys of attributes must be row numbers from 0 to {rows - 1:,}.")
    return {int(row): _answer(item) for row, item in attributes.items()}


def put(ask: Ask, rows: list[int]) -> Answers:
    """The answers for the first of ``rows``. There are fewer than rows if the user has stopped."""
    replies = ask(list(rows))
    if hasattr(replies, "columns") and hasattr(replies, "to_dict"):
        replies = replies.to_dict("records")  # Iterating over a table gives its columns' names.
    is_one = isinstance(replies, str | Mapping) or getattr(replies, "ndim", 1) == 0
    if is_one or not isinstance(replies, Iterable):
        raise InputError(
            f"ask must return a list with an answer for each row, not a {type(replies).__name__}."
        )
    if len(replies := list(replies)) > len(rows):
        raise InputError(f"ask was given {len(rows)} rows, but returned {len(replies):,} answers.")
    return {row: _answer(reply) for row, reply in zip(rows, replies, strict=False)}


def as_codes(answers: Answers, numbers: Codes) -> dict[str, tuple[tuple[str, ...], Codes]]:
    """Each attribute's values, and for the rows of these numbers a position among them, or -1."""
    names = sorted({name for answer in answers.values() for name in answer})
    found = [answers.get(number, {}) for number in numbers.tolist()] if names else []
    coded = {}
    for name in names:
        cells = [answer.get(name) for answer in found]
        values = sorted({cell for cell in cells if cell})
        if len(values) > MOST_VALUES:
            raise InputError(
                f"{name!r} has {len(values):,} different values, but at most {MOST_VALUES} can be "
                "learnt. Merge rare values, or divide numbers into ranges."
            )
        positions = {None: -1} | {value: position for position, value in enumerate(values)}
        coded[name] = tuple(values), np.array([positions[cell] for cell in cells])
    combinations = np.prod([max(1, len(values)) for values, _ in coded.values()], dtype=float)
    if len(names) > _MOST_ATTRIBUTES or combinations > _MOST_COMBINATIONS:
        raise InputError(
            f"There are {len(names):,} attributes with {combinations:,.0f} combinations of values, "
            f"but the limits are {_MOST_ATTRIBUTES} and {_MOST_COMBINATIONS}. Merge or drop some."
        )
    return coded


def choose(
    labels: Codes, interests: list[Reals], free: Mask, count: int, random: np.random.Generator
) -> Codes:
    """Each class in turn gives a row for each of ``interests``, with chances in that proportion.

    They are drawn, and not taken from the top, because the most extreme rows are often mislabelled.
    """
    turn = np.full(len(labels), np.inf)
    for label in np.unique(labels[free]):
        rows = np.flatnonzero(free & (labels == label))
        clocks = [random.exponential(size=len(rows)) / (each[rows] + 1e-12) for each in interests]
        ranks = [np.argsort(np.argsort(clock)) + random.random() for clock in clocks]
        turn[rows] = np.min(ranks, axis=0)
    return np.argsort(turn, kind="stable")[: min(count, free.sum())]


def _column(values: Any, rows: int) -> list[str | None]:
    column = as_array("attributes", np.array(values, object) if type(values) is list else values)
    if column.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"attributes must have one value for each of the {rows:,} rows, with -1 or None where "
            f"it is unknown, or be a dict by row or by name. Its shape is {column.shape}."
        )
    return [_value(item) for item in column.reshape(rows).tolist()]


def _answer(item: Any) -> Answer:
    if isinstance(item, Mapping):
        return {str(name): _value(value) for name, value in item.items()}
    return {_UNNAMED: value} if (value := _value(item)) else {}


def _value(item: Any) -> str | None:
    if getattr(item, "shape", None) in ((), (1,)):
        item = item.item()
    if isinstance(item, Iterable) and not isinstance(item, str | bytes):
        raise InputError(
            f"An answer must be one value, or for several attributes a dict by name, not {item!r}."
        )
    text = str(int(item) if isinstance(item, float) and item.is_integer() else item).strip()
    return None if item is None or is_unknown(text) or text in MARKERS else text
