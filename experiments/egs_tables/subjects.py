"""The columns, and the parts of the paths, that tell which rows come from one source.

Keeping such rows in one split is harmless even where the guess is wrong, so weak signs will do.
Only a *sure* guess may refuse the user's own splits.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from egs.io.arrays import Codes
from egs_tables.columns import Table, as_number, is_unknown
from egs_tables.leakage import unknown_apart
from egs_tables.numbers import read_numbers
from egs_tables.roles import header_key
from egs_tables.splits import words

_WHO = (
    "subject|patient|participant|lesion|speaker|identity|person|user|customer|author|donor"
    "|respondent|volunteer|student|employee|writer"
)
_SUBJECT_ID = re.compile(
    rf".*({_WHO}|subj)(ids?|uu?id|idx|index|no|nr|nbr|num|number|code|key|name|hash)|id({_WHO})|mrn"
)
IN_A_PATH = re.compile(rf"(?<![a-z])(?:{_WHO}|subj?|case|video)[-_ ]?\d+", re.IGNORECASE)
_ID_WORDS = frozenset({"id", "ids", "uid", "uuid", "guid", "pid", "key", "accession"})
# Kinds, places and times, which splits rightly share.
_KINDS = re.compile(
    "class|label|categor|species|breed|type|site|hospital|cent[er]{2}|scanner|camera|^age$|year"
)
_CODE = re.compile(r"[A-Za-z]+[-_]?\d[\w-]*|(?=.*\d)(?=.*[a-f])[0-9a-f-]{8,}|\d+(\.\d+){3,}")
_COMPOUND = re.compile(r"[A-Za-z]\w*[_./-]\S+")  # as patient3_visit2
_SHARD = re.compile(r"(part|shard|batch|chunk|images?)[-_]?\d+$", re.IGNORECASE)
_SAMPLE = 200
# The parts of a path or an id that are tried: three folders, six starts of the name, and its end.
_WORD, _GAP = "[^/_. -]+", "[_. -]+"
_PARTS = [
    *(f"([^/]+){'/[^/]+' * level}$" for level in (1, 2, 3)),
    *(f"(?:^|/)({_WORD}(?:{_GAP}{_WORD}){{{level}}}){_GAP}[^/]*$" for level in range(6)),
    rf"[_ -]({_WORD})(?:\.\w+)?$",
]
_FEWEST_NAMED = 5  # With fewer values, a "person" or a "lesion" is rather a kind of thing.
_FEWEST_UNNAMED = 10
_MOST_ROWS = 30  # A value with more rows and no sign of an id is rather a subclass.
_IDS_A_CLASS = 5  # With fewer, the numbers are rather grades that the classes follow.
_DIGITS_OF_AN_ID = 7
_FEWEST_UNITS = 3  # Each class must still be able to reach the three splits.


class Guess(NamedTuple):
    """``codes`` are equal where the rows share a value. A row without one has a code of its own."""

    source: str
    cells: Sequence[str]
    codes: Codes
    is_named: bool
    is_sure: bool


def guesses(
    table: Table, paths: Sequence[str], labels: Codes, given: Codes, is_plain: bool
) -> list[Guess]:
    """The surest first. A plain table's category needs stronger signs, since it may be an input."""
    found: list[Guess] = []
    for name, cells in table.spare.items():
        sample = [cell for cell in cells[:: len(cells) // _SAMPLE + 1] if not is_unknown(cell)]
        is_measured = any((as_number(cell) or 0) % 1 for cell in sample)
        key = header_key(name)
        fewest = 2 if _SUBJECT_ID.fullmatch(key) else None
        # Arrays have plural names, whereas a plain table's "customers" counts them.
        if re.fullmatch(f"{_WHO}|subj", key if is_plain else key.removesuffix("s")):
            fewest = _FEWEST_NAMED
        if not sample or is_measured or (_KINDS.search(key) and not fewest):
            continue
        if len(set(sample)) > 0.9 * len(sample) and all(map(_COMPOUND.fullmatch, sample)):
            found += _in_names(repr(name), cells, labels, given)
        is_id = is_id_name(name) or _are_codes(sample)
        is_input = is_plain and not (fewest or is_id_name(name))
        if is_input and as_number(sample[0]) is not None:
            found += filter(None, [_judge_numbers(name, cells, labels)])
            continue
        guess = _judge(name, cells, labels, given, fewest, is_id)
        if guess and is_input and _agreement(guess.codes, labels) <= 0.9:
            # It does not fix the label. Unless each code has few rows, it is rather a diagnosis.
            has_few_rows = len(cells) <= _MOST_ROWS * (guess.codes.max() + 1)
            guess = guess._replace(is_sure=False) if guess.is_sure and has_few_rows else None
        found += filter(None, [guess])
    found += _in_names("the paths", paths, labels, given)
    return sorted(found, key=lambda guess: (not guess.is_named, not guess.is_sure))


def is_id_name(name: str) -> bool:
    said = words(name)
    is_marked = said[:1] == ["id"] or _ID_WORDS.intersection(said[-1:])
    return bool(is_marked or _SUBJECT_ID.fullmatch(header_key(name)))


def are_serial(numbers: NDArray[np.float64]) -> bool:
    """Whether whole numbers were handed out, not measured: in order, in even steps, or long."""
    distinct = np.unique(numbers)
    if len(distinct) < _FEWEST_UNNAMED or distinct[0] < 0:
        return False
    steps = np.diff(distinct)
    is_long = len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}") >= _DIGITS_OF_AN_ID
    return bool(is_long or (np.diff(numbers) >= 0).all() or (steps == steps.min()).mean() > 0.9)


def leaves_enough(before: Codes, after: Codes, labels: Codes) -> bool:
    """Whether three stratified splits can still be made once rows are joined as in ``after``."""

    def units_by_class(codes: Codes) -> Codes:
        pairs = np.unique(labels * (codes.max() + 1) + codes) // (codes.max() + 1)
        return np.minimum(np.bincount(pairs), _FEWEST_UNITS)

    is_even = np.bincount(after).max() <= max(len(after) / 2, np.bincount(before).max())
    return bool(is_even and (units_by_class(after) == units_by_class(before)).all())


def ids_in_paths(paths: Sequence[str], pattern: re.Pattern[str]) -> list[str]:
    """What the first group of ``pattern``, or else all of it, matches in each path."""
    group = min(pattern.groups, 1)
    return [(match[group] or "") if match else "" for match in map(pattern.search, paths)]


def codes_of(cells: Sequence[str]) -> Codes:
    """Those of any column of ids, where an unknown one is the row's own."""
    table = Table(Path(), {"id": list(cells)}, {"id": ""}, range(len(cells)))
    return unknown_apart(table.categories("id").codes)


def _in_names(title: str, names: Sequence[str], labels: Codes, given: Codes) -> Iterator[Guess]:
    """A word such as case12, or any other part of the rows' paths or ids, that many rows share."""
    sample = names[:: len(names) // _SAMPLE + 1]
    for pattern in (IN_A_PATH, *map(re.compile, _PARTS)):
        values, is_named = set(ids_in_paths(sample, pattern)), pattern is IN_A_PATH
        if len(values) < (2 if is_named or len(sample) < len(names) else _FEWEST_UNNAMED):
            continue
        cells = ids_in_paths(names, pattern)
        shared = [size for part, size in Counter(cells).items() if part and size > 1]
        # It is no id if few rows share it, as when hashes collide, or if many do, as with IMG.
        is_id_like = len(shared) >= _FEWEST_UNNAMED and sum(shared) > len(cells) / 20
        is_id_like = is_named or (is_id_like and max(shared) < len(cells) / 4)
        if is_id_like and not (_SHARD.match(max(cells)) or _counts_rows(cells, given)):
            source = f"the part of {title} such as {max(cells)!r}"
            fewest, is_id = _FEWEST_NAMED if is_named else None, is_named or _are_codes(values)
            guess = _judge(source, cells, labels, given, fewest, is_id)
            # A name's end is more often a frame's number than an id, unless the label follows it.
            if guess and (pattern.pattern != _PARTS[-1] or _agreement(guess.codes, labels) > 0.5):
                yield guess


def _judge(
    source: str, cells: Sequence[str], labels: Codes, given: Codes, fewest: int | None, is_id: bool
) -> Guess | None:
    """``fewest`` is how many values there must be, if the name speaks of a subject."""
    values = len(set(cells))
    if not (fewest or _FEWEST_UNNAMED) <= values < len(cells):
        return None
    if not fewest and _counts_rows(cells, given):
        return None
    codes = codes_of(cells)
    pairs = len(np.unique(codes * (labels.max() + 1) + labels))
    if codes.max() + 1 == len(cells) or pairs == codes.max() + 1 == labels.max() + 1:
        return None  # Nothing repeats, or it is the class by another name.
    agrees = _agreement(codes, labels) > 0.5
    if fewest or is_id or (agrees and len(cells) <= _MOST_ROWS * values):
        return Guess(source, cells, codes, bool(fewest), bool(fewest) or (is_id and agrees))
    return None


def _judge_numbers(source: str, cells: Sequence[str], labels: Codes) -> Guess | None:
    """Whole numbers in a plain table, whose name tells nothing.

    Under a measurement, rows with neighbouring values share their label about as often as rows
    with one value do. Under an id only the latter do, unless the table is sorted by both.
    """
    numbers, _ = read_numbers(cells)
    is_known = np.isfinite(numbers)
    numbers, known_labels = numbers[is_known], labels[is_known]
    distinct, firsts, codes = np.unique(numbers, return_index=True, return_inverse=True)
    if not _IDS_A_CLASS * (labels.max() + 1) <= len(distinct) <= 0.75 * len(numbers):
        return None
    within = _agreement(codes, known_labels)
    if within <= 0.5 or len(distinct) < _FEWEST_UNNAMED:
        return None
    neighbours = np.column_stack([known_labels[firsts[:-1]], known_labels[firsts[1:]]]).ravel()
    between = _agreement(np.arange(len(neighbours)) // 2, neighbours)
    is_counted = within > 0.9 and np.isin(np.diff(numbers), (0, 1)).all()
    if within - between <= 0.5 and not is_counted:
        return None
    return Guess(source, cells, codes_of(cells), False, are_serial(numbers))


def _are_codes(values: Collection[str]) -> bool:
    """Whether nearly all are written as P017 or as a hash is."""
    return sum(_CODE.fullmatch(value) is not None for value in values) >= 0.9 * len(values)


def _counts_rows(cells: Sequence[str], given: Codes) -> bool:
    """Whether no value repeats within a split, as with a counter that starts again in each."""
    return len(set(zip(cells, given.tolist(), strict=True))) == len(cells)


def _agreement(keys: Codes, labels: Codes) -> float:
    """How much more often than by chance two rows of one key share their label, from 0 to 1."""

    def pairs_within(groups: Codes) -> float:
        sizes = np.unique(groups, return_counts=True)[1].astype(float)
        return float((sizes * (sizes - 1)).sum())

    within = pairs_within(keys * (labels.max() + 1) + labels) / pairs_within(keys)
    chance = pairs_within(labels) / (len(labels) * (len(labels) - 1))
    return (within - chance) / (1 - chance) if chance < 1 else 0.0
