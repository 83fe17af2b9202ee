"""Attributes that go with the class: each row's chances of their values, and the correction."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from egs_diagnosis._arrays import Codes, Reals
from egs_diagnosis._repair.mixture import Attribute, class_means, smoothed, softmax, with_slips

Matrix = TypeVar("Matrix", Reals, Tensor)


def shortcut_odds(likelihoods: Matrix, shares: Matrix, overall: Matrix) -> Matrix:
    """How much likelier the training set makes a row than a set without the shortcut would.

    ``likelihoods`` is ``(N, A)``: of each row, given one class and each value of the attribute.
    ``shares`` is how often that class has each value, and ``overall`` how often all classes do.
    """
    return (likelihoods @ shares) / (likelihoods @ overall)


class Part(NamedTuple):
    """One attribute. ``known`` has each training row's place in ``values``, or -1.

    A share of these, ``slips``, are taken to be random, so that clear features can overrule one.
    """

    attribute: Attribute
    values: Sequence[str]
    known: Codes
    slips: float = 0.0


class Shortcut:
    """One attribute or several, whose values here are every combination of theirs."""

    def __init__(self, parts: Sequence[Part], points: Reals, labels: Codes) -> None:
        self.is_single = len(parts) == 1
        self.values = [", ".join(each) for each in product(*(part.values for part in parts))]
        directions = reduce(_combined, (part.attribute.directions.T for part in parts)).T
        biases = reduce(_combined, (part.attribute.biases for part in parts))
        self._attribute = Attribute(directions, biases)
        self._scores = reduce(_combined, (_scores(part, points) for part in parts))
        self.chances = softmax((self._scores + biases[labels]).T).T
        self.shares = smoothed(class_means(self.chances, labels) * np.bincount(labels)[:, None])
        self.conflict = self.conflict_of(self.chances, labels)

    def chances_of(self, points: Reals, labels: Codes) -> Reals:
        """For rows other than the training ones."""
        return softmax(self._attribute.logits(points, labels).T).T

    def conflict_of(self, chances: Reals, labels: Codes) -> Reals:
        """Each row's chance of a value that speaks against its class, which has it less often."""
        is_rare = self.shares < self.shares.mean(0)
        conflict: Reals = (chances * is_rare[labels]).sum(1).clip(0, 1)
        return conflict

    def offsets(self) -> Reals:
        """``(N, C)``: the part of the training set's log-odds that is owed to the shortcut.

        It is zero for a row whose features say nothing of its attributes.
        """
        by_row = _relative(self._scores)
        by_class = _relative(self._attribute.biases - np.log(self.shares))
        overall = self.shares.mean(0)
        offsets = np.empty((len(self.shares), len(by_row)), dtype=np.float32)
        for label, (factor, shares) in enumerate(zip(by_class, self.shares, strict=True)):
            offsets[label] = np.log(shortcut_odds(by_row, factor * shares, factor * overall))
        return offsets.T


def _scores(part: Part, points: Reals) -> Reals:
    scores: Reals = points @ part.attribute.directions.T.astype(points.dtype)
    given = part.known >= 0
    said = np.eye(len(part.values))[part.known[given]]
    with np.errstate(divide="ignore"):
        scores[given] += np.log(with_slips(said, part.slips))
    return scores


def _combined(first: Reals, second: Reals) -> Reals:
    """Every sum of a column of the first and a column of the second."""
    return (first[:, :, None] + second[:, None, :]).reshape(len(first), -1)


def _relative(scores: Reals) -> Reals:
    """exp(scores) over each row's largest. A finite score is floored, so that no product is 0."""
    gaps = (scores - scores.max(1, keepdims=True)).astype(float)
    relative: Reals = np.exp(gaps.clip(-300)) * np.isfinite(gaps)
    return relative
