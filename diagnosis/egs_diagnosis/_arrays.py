"""A user's labels, subjects and probabilities, matched with a model's classes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from egs.io import InputError
from egs.io.arrays import as_array, as_numbers, check_column, require_rows
from egs_tables.leakage import numbered, row_digests

Codes: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Reals: TypeAlias = NDArray[np.floating[Any]]

# Rounding to bfloat16, or to two decimals, moves a row's sum by about this much.
_SUM_TOLERANCE = 0.025

# With fewer distinct rows, or more copies of each, equal rows are equal by chance.
_FEWEST_DISTINCT, _MOST_COPIES = 40, 10


def check_labels(
    values: Any,
    rows: int,
    classes: Sequence[Any] | None = None,
    outputs: int | None = None,
    predictions: Codes | None = None,
) -> tuple[Codes, tuple[str, ...]]:
    """Each row's class as a number from 0, and the classes' names. Some classes may have no rows.

    ``classes`` names the model's outputs in order, and ``outputs`` says how many there are.
    Whole numbers from 0 are the outputs' positions. Without ``classes``, any other labels are
    taken in sorted order, as scikit-learn takes them.
    """
    column = check_column("labels", values, rows)
    distinct, codes = np.unique(column, return_inverse=True)
    if len(distinct) < 2:
        raise InputError(
            f"labels has only one class, {distinct[0].item()!r}. Give rows of at least two classes."
        )
    if classes is not None:
        names = _class_names(classes, outputs)
        return class_positions(column, names, predictions), names
    count = outputs or rows
    if _are_positions(distinct, count):
        return column, tuple(map(str, range(outputs or distinct[-1] + 1)))
    if outputs is not None and len(distinct) != outputs:
        raise InputError(
            f"labels has {len(distinct):,} classes, from {distinct[0].item()!r} to "
            f"{distinct[-1].item()!r}, but the model has {outputs:,} outputs. Number the labels "
            "by output from 0, or name the outputs in order with `classes`."
        )
    return codes, tuple(map(str, distinct.tolist()))


def check_subjects(values: Any | None, features: NDArray[Any]) -> Codes:
    """Each row's subject as a number from 0. Without subjects, a row and its copies are one."""
    if values is None:
        copies = numbered(row_digests(features))
        are_discrete = copies.max() + 1 < max(_FEWEST_DISTINCT, len(copies) / _MOST_COPIES)
        return np.arange(len(copies)) if are_discrete else copies
    return np.unique(check_column("subjects", values, len(features)), return_inverse=True)[1]


def check_probabilities(values: Any, rows: int) -> Reals:
    """``(N, C)``. One column is the probability of the second of two classes."""
    array = as_numbers("probabilities", values)
    if array.ndim not in (1, 2) or len(array) != rows or not array.size:
        raise InputError(
            f"probabilities must have shape ({rows}, classes), one row for each row of features, "
            f"but has shape {array.shape}."
        )
    table = array.reshape(rows, -1)
    if table.dtype not in (np.float32, np.float64):
        table = table.astype(np.float32)
    require_rows("probabilities", np.isfinite(table).all(1), "a NaN or an infinity")
    lowest, highest = table.min(), table.max()
    if lowest < -1e-6 or highest > 1 + 1e-6:
        cure = "softmax(-1)" if table.shape[1] > 1 else "sigmoid()"
        if table.shape[1] == 1 and (table == table.round()).all():
            cure += ", or if they are predicted classes, give them one-hot"
        raise InputError(
            f"probabilities runs from {lowest:.3g} to {highest:.3g}, which is not within 0 and 1. "
            f"If these are logits or log-probabilities, apply {cure}."
        )
    if table.shape[1] == 1:
        return np.hstack([1 - table, table])
    sums = table.sum(1)
    if (off := np.abs(sums - 1) > _SUM_TOLERANCE).any():
        raise InputError(
            f"Each row of probabilities must sum to 1, but row {off.argmax()} sums to "
            f"{sums[off.argmax()]:.3g}. If these are logits, apply softmax(-1)."
        )
    return table


def check_seed(seed: Any) -> int:
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise InputError(f"seed must be a whole number from 0 to 2**32 - 1, but got {seed!r}.")
    return int(seed)


def _class_names(classes: Sequence[Any], outputs: int | None) -> tuple[str, ...]:
    names = tuple(str(name) for name in as_array("classes", classes).ravel().tolist())
    if outputs is not None and len(names) != outputs:
        raise InputError(f"classes has {len(names):,} names, but the model has {outputs} outputs.")
    return names


def class_positions(
    column: NDArray[Any], names: tuple[str, ...], predictions: Codes | None = None
) -> Codes:
    """Where each label stands among the names: by its name if all have one, or by its number.

    ImageFolder calls its classes 0, 1, 10, 11, 2 and so on, and labels rows by position. Under
    those names a number is a position, unless the model's ``predictions`` show it to be a name.
    """
    distinct, codes = np.unique(column, return_inverse=True)
    labels = [str(label) for label in distinct.tolist()]
    position = {name: index for index, name in enumerate(names)}
    unknown = [label for label in labels if label not in position]
    if not unknown:
        if repeated := [label for label in labels if names.count(label) > 1]:
            raise InputError(f"Several classes are called {repeated[0]!r}. Give labels as numbers.")
        by_name: Codes = np.array([position[label] for label in labels])[codes]
        if column.dtype.kind != "i" or list(names) != sorted(map(str, range(len(names)))):
            return by_name
        if predictions is not None and np.sum(by_name == predictions) > np.sum(
            column == predictions
        ):
            return by_name
    if _are_positions(distinct, len(names)):
        return column
    shown = ", ".join(map(repr, names[:8])) + (", …" if len(names) > 8 else "")
    raise InputError(f"The label {unknown[0]!r} is not one of the {len(names):,} classes: {shown}.")


def _are_positions(distinct: NDArray[Any], count: int) -> bool:
    return bool(distinct.dtype.kind == "i" and distinct[0] >= 0 and distinct[-1] < count)
