"""The file in which a person's answers are kept as they come, and from which a repair repeats."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ValidationError

from egs.io import InputError, files
from egs_tables.columns import MARKERS, is_unknown

_KIND = "answers"
_MOST_ATTRIBUTES, _MOST_VALUES = 4, 9  # Each value has a digit for its key.
_MOST_COMBINATIONS = 256
_LONGEST_NAME = 60


class _Entry(BaseModel):
    row: int
    key: str
    values: dict[str, str | None]


class _Content(BaseModel):
    attributes: dict[str, list[str]]
    answers: list[_Entry]


class AnswerFile:
    """``choices`` has each attribute's values, and ``answers`` each row's, by its place.

    An answer of ``None`` is "cannot tell". The file knows a row by its entry in ``numbers``, and
    by ``key(place)``, a digest of its content, so that answers never reach other data.
    """

    def __init__(self, path: Path, numbers: Sequence[int], key: Callable[[int], str]) -> None:
        self.path, self._numbers, self._key = path, numbers, cache(key)
        self.choices: dict[str, list[str]] = {}
        self.answers: dict[int, dict[str, str | None]] = {}

    def read(self) -> None:
        try:
            content = _Content.model_validate(files.read_json(self.path, _KIND))
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{self.path} is damaged, at {where}.") from error
        places = {number: place for place, number in enumerate(self._numbers)}
        for entry in content.answers:
            if entry.row not in places or self._key(places[entry.row]) != entry.key:
                raise InputError(
                    f"{self.path} holds answers about other data: its row {entry.row} is not that "
                    "of the rows being fitted. Give the data and the split that it was made for, "
                    "or name another file with --answers."
                )
            self.answers[places[entry.row]] = entry.values
        self.choices = content.attributes if self.answers else {}  # So a slip can be put right.

    def save(self) -> None:
        entries = [
            {"row": self._numbers[place], "key": self._key(place), "values": values}
            for place, values in self.answers.items()
        ]
        files.write_json(self.path, {"attributes": self.choices, "answers": entries}, _KIND)


def add_choices(known: dict[str, list[str]], described: Iterable[str]) -> dict[str, list[str]]:
    """With attributes described as ``place=land,water``. A name alone has the values yes and no."""
    choices = dict(known)
    for description in described:
        name, _, listed = (part.strip() for part in description.partition("="))
        values = [each.strip() for each in listed.split(",") if each.strip()]
        values = list(dict.fromkeys([*choices.get(name, ()), *values])) or ["yes", "no"]
        if not name or "," in name or not 2 <= len(values) <= _MOST_VALUES:
            raise InputError(
                f"{description!r} needs a name and 2 to {_MOST_VALUES} different values, as in "
                "place=land,water."
            )
        if max(map(len, [name, *values])) > _LONGEST_NAME:
            raise InputError(f"Keep names and values to {_LONGEST_NAME} characters.")
        if blanks := [value for value in values if is_unknown(value) or value in MARKERS]:
            raise InputError(f"The value {min(blanks)} would be read as unknown. Choose another.")
        choices[name] = values
    if (
        len(choices) > _MOST_ATTRIBUTES
        or math.prod(map(len, choices.values())) > _MOST_COMBINATIONS
    ):
        raise InputError(
            f"Ask about at most {_MOST_ATTRIBUTES} attributes, with at most {_MOST_COMBINATIONS} "
            "combinations of values."
        )
    return choices
