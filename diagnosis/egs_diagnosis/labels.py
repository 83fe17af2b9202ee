"""Labels that do not mean what they seem to: marks for "unlabelled", and classes out of order."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, stats

from egs.io import InputError
from egs_diagnosis._arrays import Codes, Mask
from egs_tables.columns import MARKERS, is_unknown

MARKS = tuple(map(int, MARKERS))
_PLAIN_GAIN = 0.25  # in the accuracy of the classes that another order moves
_BY_CHANCE = 1e-4
_MOST_CLASSES = 5000  # The search holds a table of every pair.


def unlabelled(
    labels: NDArray[Any], classes: Sequence[Any] | None = None, outputs: int | None = None
) -> Mask:
    """The rows labelled -1 or -100.

    But -1 is a class if ``classes`` names it, if it stands beside 1 alone or beside another
    negative label, or if the model has one output for it, as for the labels -1, 0 and 1.
    """
    if labels.dtype.kind not in "if":
        return np.zeros(labels.shape, bool)
    others = np.unique(labels[~np.isin(labels, MARKS)]).tolist()
    is_class = (
        (classes is not None and "-1" in map(str, classes))
        or others == [1]
        or min(others, default=0) < 0
        or (outputs is not None and others == list(range(outputs - 1)))
    )
    return np.isin(labels, MARKS[1:] if is_class else MARKS)


def labelled(
    labels: NDArray[Any], classes: Sequence[Any] | None = None, outputs: int | None = None
) -> Mask:
    """The other rows, of which there must be some."""
    words = set(labels.tolist()) if labels.dtype.kind == "U" else set()
    if gaps := sorted(filter(is_unknown, words.difference(() if classes is None else classes))):
        cure = "Drop those rows or, if it is a class, name it among the classes."
        raise InputError(f"The label {gaps[0]!r} reads as unknown. {cure}")
    kept = ~unlabelled(labels, classes, outputs)
    if not kept.any():
        raise InputError("Every label is -1 or -100, which means unlabelled. Give labelled rows.")
    return kept


def left_out(count: int) -> list[str]:
    """The note to give, if any rows were unlabelled."""
    note = (
        f"{count:,} rows are labelled -1 or -100, and were left out as unlabelled. If -1 is a "
        "class, name it among the classes."
    )
    return [note] if count else []


def _better_order(labels: Codes, predictions: Codes, classes: int) -> Codes | None:
    """The class that each output seems to stand for, if their present order is plainly wrong.

    The order is chosen on half of each class, and must be far better on the other half.
    """
    if classes > _MOST_CLASSES:
        return None
    choosing = np.zeros(len(labels), bool)
    choosing[np.argsort(labels, kind="stable")[::2]] = True
    weights = 1 / np.bincount(labels)[labels]
    table = np.eye(classes) * 1e-9  # An output about which the rows say nothing stays in place.
    np.add.at(table, (predictions[choosing], labels[choosing]), weights[choosing])
    order: Codes = optimize.linear_sum_assignment(table, maximize=True)[1]

    moved = ~choosing & (order[labels] != labels)
    if not moved.any():
        return None
    before, after = (each[moved] == labels[moved] for each in (predictions, order[predictions]))
    old, new = (np.average(each, weights=weights[moved]) for each in (before, after))
    chance = stats.binom.sf(after.sum() - 1, after.sum() + before.sum(), 0.5)
    return order if new > max(old + _PLAIN_GAIN, 3 * old) and chance < _BY_CHANCE else None


def require_order(labels: Codes, predictions: Codes, classes: Sequence[str], option: str) -> None:
    """Refuse a plainly wrong order, which ``option`` states. Rows with a -1 say nothing."""
    known = (labels >= 0) & (predictions >= 0)
    labels, predictions = labels[known], predictions[known]
    if not known.any() or (order := _better_order(labels, predictions, len(classes))) is None:
        return
    names = [classes[label] for label in order[:40]] + ["…"] * (len(order) > 40)
    raise InputError(
        f"The model's outputs seem to be in another order than the classes. It is right on "
        f"{(predictions == labels).mean():.0%} of the rows, but on "
        f"{(order[predictions] == labels).mean():.0%} if its outputs are {','.join(names)}. State "
        f"their true order with {option}. If these rows were chosen to mislead the model, add "
        "ordinary ones."
    )
