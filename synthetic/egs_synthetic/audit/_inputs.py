"""A user's arrays, checked and numbered."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from egs.io.arrays import as_array, as_column, as_matrix, check_column, check_features
from egs_synthetic._groups import MAX_VALUES, Codes
from egs_tables.columns import is_unknown

MAX_CLASSES = 1000
MAX_ATTRIBUTES = 16
MAX_ATTRIBUTE_VALUES = 100
MAX_FEATURE = 1e12  # Adam squares gradients, and float32 ends near 1e38.
MIN_TRAINING_ROWS = 20


@dataclass(frozen=True)
class Features:
    """Build one with :meth:`of`. ``attributes`` is ``(N, A)``, with −1 where a value is unknown.

    Heads are fitted on the ``training`` rows alone, and scored on all of them. The rows of one of
    the ``subjects`` share a fold. ``notes`` and ``usage`` tell how a file was read.
    """

    features: NDArray[np.float32]
    labels: Codes
    attributes: Codes
    training: NDArray[np.bool_]
    class_names: list[str]
    value_names: list[list[str]]
    subjects: Codes | None = None
    notes: tuple[str, ...] = ()
    usage: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        features: ArrayLike,
        labels: ArrayLike,
        attributes: ArrayLike | None = None,
        *,
        split: ArrayLike | None = None,
        unknown: int | str | None = None,
        subjects: ArrayLike | None = None,
    ) -> Self:
        """Labels and attributes are whole numbers or text; ``unknown`` marks a missing attribute.

        ``split`` names each row ``train``, ``val`` or ``test``. Test rows are left out entirely.
        """
        matrix = as_matrix(features)
        size = len(matrix)
        parts = _parts(split, size)
        used = parts != "test"
        _require_small(int(used.sum()) * matrix.shape[1])
        check_features(matrix, largest=MAX_FEATURE, unused=~used)
        codes, names = _number("labels", as_column("labels", labels, size), used, MAX_CLASSES)
        training = parts[used] == "train"
        if training.sum() < MIN_TRAINING_ROWS or len(set(codes[training])) < 2:
            raise ValueError(
                f"An audit needs at least {MIN_TRAINING_ROWS} training rows and 2 classes, but got "
                f"{training.sum()} and {len(set(codes[training]))}."
            )
        table = np.empty((size, 0))
        if attributes is not None:
            table = _attribute_table(attributes, size)
        values, value_names = np.full(table.shape, -1), []
        for index, column in enumerate(table.T):
            known = used & _known(column, unknown)
            values[known, index], found = _number("attributes", column, known, MAX_ATTRIBUTE_VALUES)
            value_names.append(found)
        people = None
        if subjects is not None:
            people, _ = _number("subjects", as_column("subjects", subjects, size), used, size)
            if len(np.unique(people[training])) < 2:
                raise ValueError(
                    "An audit holds out whole subjects, so it needs 2 or more to train on."
                )
        kept = matrix if used.all() else matrix[used]
        return cls(kept, codes, values[used], training, names, value_names, people)


def _known(column: NDArray[Any], unknown: int | str | None) -> NDArray[np.bool_]:
    if column.dtype.kind == "S":
        column = check_column("attributes", column)
    missing = column != column
    if column.dtype.kind in "UOT":
        cells = column.astype(object).astype(str)
        missing |= np.isin(cells, list(filter(is_unknown, set(cells.tolist()))))
    return np.asarray((column != unknown) & ~missing)


def _require_small(values: int) -> None:
    if values > MAX_VALUES:
        raise ValueError(
            f"features holds {values:,} values, and the limit is {MAX_VALUES:,}. "
            "Audit a random subset of the rows."
        )


def _attribute_table(attributes: ArrayLike, size: int) -> NDArray[Any]:
    array = as_array("attributes", attributes)
    if array.ndim not in (1, 2) or len(array) != size or not 0 < array[:1].size <= MAX_ATTRIBUTES:
        raise ValueError(
            f"attributes must have shape ({size},) or ({size}, A) with A up to {MAX_ATTRIBUTES}, "
            f"but has shape {array.shape}."
        )
    return array.reshape(size, -1)


def _number(
    name: str, column: NDArray[Any], rows: NDArray[np.bool_], most: int
) -> tuple[Codes, list[str]]:
    """The codes of ``rows``, and the names of their values. Other rows may hold anything."""
    if not rows.any():
        return np.empty(0, dtype=np.int64), []
    if column.dtype != bool:
        column = check_column(name, np.where(rows, column, column[rows][:1]))
    values, codes = np.unique(column[rows], return_inverse=True)
    if len(values) > most:
        raise ValueError(
            f"{name} has {len(values):,} different values, and the limit is {most}. "
            "Bin the values, or audit a subset."
        )
    return codes, [str(value) for value in values]


def _parts(split: ArrayLike | None, size: int) -> NDArray[np.str_]:
    if split is None:
        return np.full(size, "train")
    parts = as_column("split", split, size).astype(str)
    if strange := sorted(set(parts.tolist()) - {"train", "val", "test"}):
        raise ValueError(f"split must hold 'train', 'val' or 'test', but has {strange[0]!r}.")
    return parts
