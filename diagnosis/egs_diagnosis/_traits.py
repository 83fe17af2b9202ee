"""Which columns and words set a slice apart. They describe it, and play no part in finding it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egs.io import InputError
from egs.io.arrays import as_array
from egs_diagnosis._arrays import Codes, Mask
from egs_diagnosis._findings import Trait
from egs_diagnosis._statistics import Flags
from egs_diagnosis._wording import WORD
from egs_tables.columns import is_unknown

_LEVEL = 0.05
_MOST_TRAITS = 5
_MOST_WORDS = 8
_COLUMN_GAP = 0.15  # between a value's share of the slice and of the rest
_WORD_GAP = 0.03
_WORD_RATIO = 1.5
_MOST_CATEGORIES = 12  # A column of more numbers than this is a measurement.


class Describer:
    def __init__(
        self,
        columns: Mapping[str, Any] | None,
        texts: Sequence[str] | None,
        subjects: Codes,
        kept: Mask,
    ) -> None:
        """``columns`` and ``texts`` cover every row, and ``subjects`` those that are ``kept``."""
        rows, self._subjects, self._numbers = len(kept), subjects, np.flatnonzero(kept)
        if columns is not None and not hasattr(columns, "items"):
            raise InputError("columns must map each column's name to its values, as a dict does.")
        given = () if columns is None else columns.items()
        self._columns = {str(name): _column(str(name), values, rows) for name, values in given}
        self.texts = None if texts is None else _texts(texts, rows)

    def traits(self, own: Codes, inside: Mask) -> tuple[Trait, ...]:
        """Each column's most telling value, if chance cannot explain it. ``own`` is the class."""
        found = []
        for name, column in self._columns.items():
            values = column[self._numbers[own]]
            known = np.isfinite(values) if values.dtype.kind == "f" else values != ""
            values, members = values[known], inside[known]
            if members.all() or not members.any():
                continue
            conditions = dict(_conditions(values, members))
            value = max(conditions, key=lambda each: _gap(conditions[each], members))
            flags = conditions[value]
            tried = len(self._columns) * max(len(conditions), _categories(values))
            p_value = Flags(flags, self._subjects[own][known]).excess_p_value(members)
            if _gap(flags, members) >= _COLUMN_GAP and p_value * tried <= _LEVEL:
                found.append(_trait(name, value, flags, members))
        found.sort(key=lambda trait: trait.rest_share - trait.share)
        return tuple(found[:_MOST_TRAITS])

    def words(self, own: Codes, inside: Mask) -> tuple[Trait, ...]:
        """Words that are commoner in the slice. Small ones count, since "not" can be a shortcut."""
        if self.texts is None:
            return ()
        bags = [set(re.findall(WORD, self.texts[row].lower())) for row in self._numbers[own]]
        within: Counter[str] = Counter()
        beyond: Counter[str] = Counter()
        for bag, is_member in zip(bags, inside, strict=True):
            (within if is_member else beyond).update(bag)
        members, others = inside.sum(), (~inside).sum()
        shares = {word: (count / members, beyond[word] / others) for word, count in within.items()}
        gaps = {
            w: share - rest for w, (share, rest) in shares.items() if share > _WORD_RATIO * rest
        }
        # A word that is in too few texts could never pass, so it does not count as tried.
        tried = sum(count >= 5 for count in (within + beyond).values())
        found = []
        for word in sorted(gaps, key=lambda each: (-gaps[each], each))[: 4 * _MOST_WORDS]:
            flags = np.array([word in bag for bag in bags])
            if gaps[word] < _WORD_GAP or flags.sum() < 5:
                continue
            if Flags(flags, self._subjects[own]).excess_p_value(inside) * tried <= _LEVEL:
                found.append(_trait(None, word, flags, inside))
        return tuple(found[:_MOST_WORDS])


def _column(name: str, values: Any, rows: int) -> NDArray[Any]:
    """Floats if it is a measurement, and otherwise text."""
    array = as_array(f"The column {name!r}", values)
    if array.shape != (rows,):
        raise InputError(
            f"The column {name!r} must have one value for each of the {rows:,} rows, but has "
            f"shape {array.shape}."
        )
    cells = [str(value).strip() for value in array.tolist()]
    unknown = {"None", "NaT", *filter(is_unknown, set(cells))}
    text = np.array(["" if cell in unknown else cell for cell in cells])
    try:
        numbers = np.where(text == "", "nan", text).astype(np.float64)
    except ValueError:
        return text
    return numbers if len(np.unique(numbers)) > _MOST_CATEGORIES else text


def _texts(texts: Any, rows: int) -> list[str]:
    listed = [] if isinstance(texts, str) else list(texts)
    if len(listed) != rows or not all(isinstance(text, str) for text in listed):
        raise InputError(f"texts must hold one string for each of the {rows:,} rows.")
    return listed


def _conditions(values: NDArray[Any], members: Mask) -> Iterator[tuple[str, Mask]]:
    if values.dtype.kind == "f":
        for cut in np.unique(np.quantile(values, np.arange(1, 20) / 20, method="nearest")):
            yield f"≥ {cut:.12g}", values >= cut
            yield f"≤ {cut:.12g}", values <= cut
    else:
        for value, _ in Counter(values[members].tolist()).most_common(_MOST_CATEGORIES):
            yield value, values == value


def _categories(values: NDArray[Any]) -> int:
    return 0 if values.dtype.kind == "f" else len(np.unique(values))


def _gap(flags: Mask, members: Mask) -> float:
    return float(flags[members].mean() - flags[~members].mean())


def _trait(column: str | None, value: str, flags: Mask, members: Mask) -> Trait:
    return Trait(column, value, float(flags[members].mean()), float(flags[~members].mean()))
