"""A hidden attribute: row = class's mean + attribute's effect + Gaussian noise.

The effect is the same in every class, and the noise has one covariance. How often each class has
each value of the attribute is free, and is what makes the attribute a shortcut.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from egs_diagnosis._arrays import Codes, Reals
from egs_diagnosis._repair.logistic import balancing_weights

# No one number of components suits every task.
_WIDTHS = (24, 64, 160)
_ROWS_PER_COMPONENT = 8
_SETTLED = 0.1  # rows that change their value in a step
_RIDGE = 1e-5
SLIPS = 0.2  # the share of answers that are taken to be random


class Attribute(NamedTuple):
    """The log-odds of a row's values are ``directions @ point + biases[label]``."""

    directions: Reals  # (A, K)
    biases: Reals  # (C, A)

    @classmethod
    def sum(cls, parts: list[Self], weights: Reals) -> Self:
        return cls(*(np.tensordot(weights, each, 1) for each in zip(*parts, strict=True)))

    def logits(self, points: Reals, labels: Codes) -> Reals:
        logits: Reals = points @ self.directions.T.astype(points.dtype) + self.biases[labels]
        return logits


class Residuals:
    """Components less each class's mean, whitened in their order. Classes weigh the same."""

    def __init__(self, points: Reals, labels: Codes) -> None:
        self.labels, self.weights = labels, balancing_weights(labels)
        self.means = class_means(points, labels)
        residuals = points - self.means[labels]
        covariance = (residuals.T * self.weights) @ residuals
        covariance += _RIDGE * np.diag(np.square(points).mean(0) + 1e-30)
        self.variances = np.diag(covariance)
        self._whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        most = min(points.shape[1], max(2, len(labels) // _ROWS_PER_COMPONENT))
        self.widths = sorted({min(width, most) for width in _WIDTHS})
        self.points, self.white = points, self._whiten(points, labels)

    def fit(
        self, guess: Reals, width: int, steps: int, answered: "Answered | None" = None
    ) -> Attribute:
        """Expectation-maximisation from each row's chances, on the first ``width`` components.

        Rows that are ``answered`` together weigh half as much as the rest, and keep their values
        unless their features plainly say otherwise.
        """
        white, labels, weights = self.white[:, :width], self.labels, self.weights
        chances, covariance = guess, np.eye(width)
        centres: Reals = np.zeros((len(self.means), width))
        if answered is not None:
            white = np.vstack([white, self._whiten(answered.points, answered.labels)[:, :width]])
            labels = np.append(labels, answered.labels)
            weights = np.append(weights, np.full(len(answered.labels), 0.5 / len(answered.labels)))
            weights = (weights / 1.5).astype(np.float32)
            chances, extra = np.vstack([guess, answered.values]), white[len(guess) :]
            centres = class_means(white, labels, weights)
            covariance = (covariance + 0.5 * extra.T @ extra / len(extra)) / 1.5
            covariance -= (centres.T * np.bincount(labels, weights)) @ centres
        # Values come first, because NumPy reduces slowly along a short last axis.
        white, chances = white - centres.astype("f")[labels], np.array(chances.T, "f", order="C")
        precision, free = np.linalg.inv(covariance), len(guess)
        sizes = np.bincount(labels, weights).astype(float)
        previous: Reals = np.zeros(())
        for _ in range(steps):
            counts = _totals(chances[:, :free], self.labels)
            weighted = chances * weights
            observed = _totals(weighted, labels) / sizes[:, None]
            directions, distances = discriminant(weighted @ white, precision, observed, sizes)
            biases = np.log(smoothed(counts)) - distances / 2
            scores = directions.astype("f") @ white[:free].T + biases.T.astype("f")[:, self.labels]
            chances[:, :free] = softmax(scores)
            if answered is not None:
                fits = directions @ white[free:].T - distances.T[:, answered.labels] / 2
                chances[:, free:] = softmax(fits + np.log(with_slips(answered.values)).T)
            if np.abs(counts - previous).max() < _SETTLED:
                break
            previous = counts
        lifted = directions @ self._whitening[:width]
        return Attribute(lifted, biases - centres @ directions.T - self.means @ lifted.T)

    def _whiten(self, points: Reals, labels: Codes) -> Reals:
        whitening = self._whitening[: self.widths[-1]]
        white: Reals = (points - self.means[labels]).astype("f") @ whitening.T.astype("f")
        return white


class Answered(NamedTuple):
    points: Reals
    labels: Codes
    values: Reals  # one-hot

    def take(self, rows: Codes) -> Self:
        return type(self)(*(each[rows] for each in self))  # type: ignore[arg-type]


def discriminant(
    moments: Reals, precision: Reals, shares: Reals, sizes: Reals
) -> tuple[Reals, Reals]:
    """The values' directions ``(A, K)``, and their squared distances ``(C, A)`` from class means.

    ``moments`` is the covariance of the values with the residuals, whose own covariance has the
    inverse ``precision``. The noise is what the values leave, which Woodbury's identity inverts.
    """
    spread = spread_of(shares, sizes)
    scaled = moments @ precision
    directions = np.linalg.solve((1 + 1e-4) * spread - scaled @ moments.T, scaled)
    products = directions @ np.linalg.solve(spread, moments).T
    mixed = shares @ products
    return directions, np.diag(products) - 2 * mixed + (mixed * shares).sum(1, keepdims=True)


def spread_of(shares: Reals, sizes: Reals | None = None) -> Reals:
    """The within-class covariance of the values' indicators, for classes of these ``sizes``.

    Effects matter only up to a constant, and adding 1 / values pins that constant to zero.
    """
    sizes = np.full(len(shares), 1 / len(shares)) if sizes is None else sizes
    spread: Reals = np.diag(sizes @ shares + 1e-7) - (shares.T * sizes) @ shares
    return spread + 1 / len(spread)


def class_means(values: Reals, labels: Codes, weights: Reals | None = None) -> Reals:
    weights = np.ones(len(labels)) if weights is None else weights.astype(float)
    shares = weights / np.bincount(labels, weights)[labels]
    means: Reals = sparse.csr_array((shares, (labels, np.arange(len(labels))))) @ values
    return means


def with_slips(chances: Reals, slips: float = SLIPS) -> Reals:
    """The chance of each answer, from that of each true value along the last axis."""
    blurred: Reals = (1 - slips) * chances + slips / chances.shape[-1]
    return blurred


def smoothed(counts: Reals) -> Reals:
    """P(value | class). One more row in each class keeps it within what the rows can show."""
    shares: Reals = (counts + 1 / counts.shape[1]) / (counts.sum(1, keepdims=True) + 1)
    return shares


def softmax(scores: Reals) -> Reals:
    """Along the first axis. The floor keeps out subnormal numbers, which are slow."""
    terms = np.exp(np.maximum(scores - scores.max(0), -40))
    chances: Reals = terms / terms.sum(0)
    return chances


def _totals(chances: Reals, labels: Codes) -> Reals:
    return np.stack([np.bincount(labels, row) for row in chances], axis=1)
