"""The attribute that the rows suggest when the user has given no answers."""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.cluster import hierarchy

from egs_diagnosis._arrays import Codes, Mask, Reals
from egs_diagnosis._repair.answers import MOST_VALUES
from egs_diagnosis._repair.mixture import (
    Attribute,
    Residuals,
    class_means,
    discriminant,
    softmax,
    spread_of,
)

_STEPS = 40
# Any data has traits that follow the class loosely, or that one class alone has. They are mostly
# real signal.
_LEAST_DEPENDENCE, _LEAST_SUPPORT = 0.35, 0.5
# On Gaussian rows with no attribute, overfitting alone gains up to about 1.6 nats a parameter.
_LEAST_GAIN = 2.0


class Guess(NamedTuple):
    attribute: Attribute
    doubt: str  # why it is not taken for a shortcut, or "" if it is


def guess(rows: Residuals) -> Guess:
    """Started from what a head learns first: which class's mean a row is most like."""
    counts = sorted({min(len(rows.means), most) for most in (2, MOST_VALUES)}, reverse=True)
    attributes = [_fit(rows, _likeness(rows, count)[1].argmax(1), count) for count in counts]
    guesses = [Guess(attribute, _doubt(rows, attribute)) for attribute in attributes]
    # Merging two true values does more harm than splitting one, so more values come first.
    return min(guesses, key=lambda each: bool(each.doubt))


def from_slices(rows: Residuals, members: Mask) -> Attribute:
    """Started from the guess that the members, and no other rows of their classes, conflict."""
    count = min(len(rows.means), MOST_VALUES)
    families, likeness = _likeness(rows, count)
    own, start = families[rows.labels], likeness.argmax(1)
    likeness[np.arange(len(own)), own] = -np.inf
    start = np.where(np.isin(rows.labels, rows.labels[members]), own, start)
    return _fit(rows, np.where(members, likeness.argmax(1), start), count)


def _fit(rows: Residuals, start: Codes, count: int) -> Attribute:
    fits = [rows.fit(np.eye(count)[start], width, _STEPS) for width in rows.widths[-2:]]
    return Attribute.sum(fits, np.full(len(fits), 1 / len(fits)))


def _likeness(rows: Residuals, count: int) -> tuple[Codes, Reals]:
    """Each class's family, of ``count`` whose means lie in like directions, and each row's fit."""
    centre = rows.means.mean(0)
    means, families = rows.means - centre, np.arange(count)
    if count < len(means):
        lengths = np.linalg.norm(means, axis=1, keepdims=True)
        tree = hierarchy.linkage(means / np.maximum(lengths, 1e-30), "ward")
        families = hierarchy.cut_tree(tree, count)[:, 0]
    return families, (rows.points - centre) @ class_means(means, families).T


def _doubt(rows: Residuals, attribute: Attribute) -> str:
    chances = softmax(attribute.logits(rows.points, rows.labels).T)
    shares, white = class_means(chances.T, rows.labels), rows.white[:, : rows.widths[-2:][0]]
    entropy = special.entr(shares).sum(1).mean()  # that is left once the class is known

    # The log-likelihood over that of one Gaussian for each class.
    spread, moments = spread_of(shares), (chances * rows.weights) @ white
    unexplained = np.linalg.slogdet(spread - moments @ moments.T)[1] - np.linalg.slogdet(spread)[1]
    gain = special.entr(chances).sum(0) @ rows.weights - entropy - unexplained / 2
    if gain / np.square(rows.weights).sum() < _LEAST_GAIN * (len(chances) - 1) * white.shape[1]:
        return "does not stand out from noise"
    if entropy > (1 - _LEAST_DEPENDENCE) * special.entr(shares.mean(0)).sum():
        return "follows the class only loosely, as much real signal does"
    supports = [
        _support(white[rows.labels == label], chances[:, rows.labels == label], is_rare)
        for label, is_rare in enumerate(shares < shares.mean(0))
    ]
    if np.count_nonzero(np.array(supports) >= _LEAST_SUPPORT) < max(2, len(shares) / 4):
        return "does not show in each class on its own, so it may be a subclass"
    return ""


def _support(white: Reals, chances: Reals, is_rare: Mask) -> float:
    """The correlation of a class's conflicting rows before and after a further fit to it alone.

    A shared attribute stays where it is. A subclass of another class does not: this one had only a
    tail to match it, and its effects wander off.
    """
    before = is_rare @ chances
    covariance = (white.T @ white).astype(float) / len(white)
    ridge = 0.5 * white.shape[1] / len(white)  # A class may have fewer rows than components.
    precision = np.linalg.inv(covariance + ridge * np.eye(len(covariance)))
    for _ in range(_STEPS):
        shares = chances.mean(1, dtype=float)[None]
        moments = chances.astype("f") @ white / len(white)
        directions, distances = discriminant(moments, precision, shares, np.ones(1))
        biases = np.log(shares + 1e-9) - distances / 2
        chances = softmax(directions.astype("f") @ white.T + biases.T.astype("f"))
    after = is_rare @ chances
    # Fewer than three rows can be fitted anywhere, and so bear nothing out.
    if min(before.sum(), after.sum()) < 3 or min(before.std(), after.std()) < 1e-6:
        return 0.0
    return float(np.corrcoef(before, after)[0, 1])
