"""Class-balanced logistic heads on principal components, and their logits on held-out rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import optimize, special

from egs.io.folds import deal
from egs_diagnosis._arrays import Codes, Reals

FOLDS = 5
_VALUES_AT_ONCE = 1 << 20
_PENALTY_STEP = 10**0.5


def balancing_weights(labels: Codes) -> Reals:
    """One weight for each row, such that they sum to 1 and every class weighs the same."""
    counts = np.bincount(labels)
    weights: Reals = (1 / (counts[labels] * np.count_nonzero(counts))).astype(np.float32)
    return weights


def logits_of(head: Reals, points: Reals) -> Reals:
    """A head is ``(C, K + 1)``, with its biases in the last column."""
    head = head.astype(points.dtype)
    return points @ head[:, :-1].T + head[:, -1]


@dataclass(frozen=True)
class Problem:
    """Rows to fit. ``offsets`` is added to the logits while fitting, and never afterwards."""

    points: Reals
    labels: Codes
    classes: int
    emphasis: Reals | None = None  # a row's weight within its class
    offsets: Reals | None = None

    def take(self, rows: Codes) -> Self:
        return replace(
            self,
            points=self.points[rows],
            labels=self.labels[rows],
            emphasis=None if self.emphasis is None else self.emphasis[rows],
            offsets=None if self.offsets is None else self.offsets[rows],
        )

    def at(self, strength: float) -> Self:
        """With that share of the correction."""
        return replace(
            self,
            emphasis=None if self.emphasis is None else self.emphasis ** min(strength, 1),
            offsets=None if self.offsets is None else strength * self.offsets,
        )

    def weights(self) -> Reals:
        if self.emphasis is None:
            return balancing_weights(self.labels)
        totals = np.bincount(self.labels, self.emphasis)
        weights: Reals = self.emphasis / totals[self.labels] / np.count_nonzero(totals)
        return weights.astype(np.float32)

    def fit(self, penalty: float, start: Reals | None = None, tolerance: float = 1e-4) -> Reals:
        """Minimise the weighted cross-entropy plus ``penalty / 2`` times the squared weights."""
        weights = self.weights()
        # Components are uncorrelated, so scaling by the curvature of each is nearly Newton's step.
        curvature = 0.2 / self.classes
        variances = np.einsum("n,nk,nk->k", weights, self.points, self.points)
        scale = 1 / np.sqrt(np.append(curvature * variances + penalty, curvature))

        def objective(scaled: Reals) -> tuple[float, Reals]:
            head = scaled.reshape(self.classes, -1) * scale
            loss, gradient = self._cross_entropy(head.astype(np.float32), weights)
            gradient[:, :-1] += penalty * head[:, :-1]
            return loss + penalty / 2 * np.square(head[:, :-1]).sum(), (gradient * scale).ravel()

        first = np.zeros((self.classes, len(scale))) if start is None else start / scale
        options = {"maxiter": 100, "ftol": tolerance / 100, "gtol": tolerance, "maxcor": 6}
        found = optimize.minimize(
            objective, first.ravel(), jac=True, method="L-BFGS-B", options=options
        )
        head: Reals = found.x.reshape(self.classes, -1) * scale
        head -= head.mean(0)
        return head

    def _cross_entropy(self, head: Reals, weights: Reals) -> tuple[float, Reals]:
        loss, gradient = 0.0, np.zeros(head.shape)
        step = max(1, _VALUES_AT_ONCE // max(head.shape))
        for start in range(0, len(weights), step):
            rows = slice(start, start + step)
            points, weight = self.points[rows], weights[rows]
            own = self.labels[rows], np.arange(len(points))
            # Classes come first, because NumPy reduces slowly along a short last axis.
            logits = head[:, :-1] @ points.T + head[:, -1:]
            if self.offsets is not None:
                logits += self.offsets[rows].T
            logits -= logits.max(0)
            # The floor keeps out subnormal numbers, which slow a matrix product many times over.
            errors = np.exp(np.maximum(logits, -40))
            totals = errors.sum(0)
            loss += float(((np.log(totals) - logits[own]) * weight).sum(dtype=np.float64))
            errors *= weight / totals
            errors[own] -= weight
            gradient[:, :-1] += errors @ points
            gradient[:, -1] += errors.sum(1)
        return loss, gradient


class Folds:
    """Cross-validation that keeps each subject's rows together and spreads each class evenly.

    ``rows`` lists the rows that get held-out logits. It leaves out any row whose whole class
    falls in its own fold, and it is only a part of them where ``most`` folds are enough.
    """

    def __init__(self, labels: Codes, subjects: Codes, seed: int, most: int = FOLDS) -> None:
        _, first_rows, subject_of = np.unique(subjects, return_index=True, return_inverse=True)
        order = np.random.default_rng(seed).permutation(len(first_rows))
        fold = deal(order, [labels[first_rows]], FOLDS)[subject_of]

        self._splits = []
        for number in range(most):
            fitted = np.flatnonzero(fold != number)
            held = np.flatnonzero((fold == number) & np.isin(labels, labels[fitted]))
            if len(held):
                self._splits.append((fitted, held))
        self.rows: Codes = np.array([row for _, held in self._splits for row in held], dtype=int)
        self._starts: list[Reals | None] = [None] * len(self._splits)

    @property
    def last_head(self) -> Reals | None:
        """The latest fit to one fold, as a start for a fit to all rows."""
        return self._starts[0]

    def logits(self, problem: Problem, penalty: float) -> Reals:
        """For ``rows``, each from a head that did not see it. Offsets are not added."""
        parts = []
        for index, (fitted, held) in enumerate(self._splits):
            head = problem.take(fitted).fit(penalty, self._starts[index], tolerance=1e-3)
            self._starts[index] = head
            parts.append(logits_of(head, problem.points[held]))
        return np.concatenate(parts)

    def tune(self, problem: Problem) -> tuple[float, Reals]:
        """The penalty with the least held-out cross-entropy, and the logits that it gives."""
        labels = problem.labels[self.rows]
        weights, variances = balancing_weights(labels), problem.points.var(0)
        penalty, least = 10**-1.5, np.inf
        while True:
            logits = self.logits(problem, penalty)
            loss = -weights @ special.log_softmax(logits, 1)[np.arange(len(labels)), labels]
            if loss < least:
                least, best, starts = loss, (penalty, logits), list(self._starts)
            # A small rise may be a plateau before the fainter components come into play.
            if loss > 1.01 * least or penalty < variances.min() / 300:
                break
            penalty /= _PENALTY_STEP
        self._starts = starts
        return best
