"""Proposing slices, from the searching half of the rows alone."""

import heapq
import warnings
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from egs_diagnosis._arrays import Codes, Mask
from egs_diagnosis._mixture import Cloud, Fit, two_bells
from egs_diagnosis._rows import Rows
from egs_diagnosis._space import Space, sample_rows
from egs_diagnosis.rule import SliceRule

FEWEST_CLASS_ROWS = 10
MOST_PROPOSALS = 20  # Each one makes the test of the others stricter.
_MOST_CLASSES = 40  # to search in full. A quick fit to every class chooses them.
_PER_CLASS = 3
_RIVALS = 3
_RIVAL_SHARE = 0.15  # of a class's errors
_WORTH_TESTING = 1.5  # log-likelihood: about p = 0.04 for a slice fixed in advance
_SEPARATION_WEIGHT = 0.5
_CLEAR_GAP = 4.0  # Between two bells, in widths. Cutting one bell in half gives 2.7.
_FEWEST_TO_DIVIDE = 24
_CLUSTERS = (2, 4, 8)
_CLUSTER_AXES = 32
_CLUSTER_WORTH_TESTING = 3.0  # It is the best of several, so chance alone gives it more.
_SAME_SLICE = 0.6  # the share of two slices' rows that are in both
_MOSTLY = 0.7
_RIVAL_ROWS = 4000  # A large class shows an attribute that a small one has too few rows for.


class Proposal(NamedTuple):
    rule: SliceRule
    promise: float


def propose(rows: Rows, space: Space, searching: Mask, seed: int) -> list[SliceRule]:
    """The most promising slices of all classes. No other row than ``searching`` is read."""
    random = np.random.default_rng(seed)
    class_rows = {
        label: sample_rows(np.flatnonzero(searching & (rows.labels == label)), space.width, random)
        for label in space.means
    }
    class_rows = {k: found for k, found in class_rows.items() if len(found) >= FEWEST_CLASS_ROWS}
    labels = [k for k, found in class_rows.items() if 0 < rows.errors[found].sum() < len(found)]
    search = partial(_ClassSearch, rows, space, class_rows, random=random)
    if len(labels) > _MOST_CLASSES:
        labels = heapq.nlargest(_MOST_CLASSES, labels, key=lambda k: search(k).first_promise())
    proposals = [proposal for label in labels for proposal in search(label).proposals()]
    proposals.sort(key=lambda proposal: -proposal.promise)
    return [proposal.rule for proposal in proposals[:MOST_PROPOSALS]]


class _ClassSearch:
    """Fits the hidden attribute from several starts, and keeps the best fits that differ."""

    def __init__(
        self,
        rows: Rows,
        space: Space,
        class_rows: dict[int, Codes],
        label: int,
        random: np.random.Generator,
    ) -> None:
        self._rows, self._space, self._class_rows = rows, space, class_rows
        self._label, self._random, self._own = label, random, class_rows[label]
        self._errors = rows.errors[self._own]
        self._cloud = Cloud(space, space.points(self._own, label))

    def first_promise(self) -> tuple[float, int]:
        """What the quickest fits find and, to break ties, how many errors there are to explain."""
        found = [_excess_errors(fit.members, self._errors) for fit in self._alone(self._errors)]
        return max(found, default=0.0), int(self._errors.sum())

    def proposals(self) -> Iterator[Proposal]:
        fits = [*self._alone(self._errors)]
        for rival in self._rivals():
            mistaken = self._rows.predictions[self._own] == rival
            if (mistaken != self._errors).any():
                fits += self._alone(mistaken)
            if rival in self._class_rows:
                fits += self._beside(rival)
        covered = np.zeros(len(self._own), dtype=bool)
        chosen: list[Fit] = []
        for _ in range(_PER_CLASS):
            best = self._best(fits, covered)
            if best is None:
                break
            chosen += self._parts(best)
            covered |= best.members
            fits += self._alone(self._errors & ~covered)
        cluster = self._cluster()
        if cluster and self._adds_to(cluster, chosen, covered):
            chosen = [*(fit for fit in chosen if not self._is_tip_of(fit, cluster)), cluster]
        for fit in chosen:
            weight, bias = self._space.on_features(self._label, fit.direction, fit.threshold)
            rule = SliceRule(self._label, self._rows.classes, weight, bias)
            yield Proposal(rule, _excess_errors(fit.members, self._errors))

    def _rivals(self) -> list[int]:
        """The classes that this one is most often mistaken for."""
        counts = np.bincount(self._rows.predictions[self._own][self._errors])
        ranked = np.argsort(-counts, kind="stable")[:_RIVALS]
        return [int(k) for k in ranked if counts[k] >= max(2, _RIVAL_SHARE * counts.sum())]

    def _alone(self, flagged: Mask) -> list[Fit]:
        """From this class alone. Many rounds find a large cluster; a few stay by a small one."""
        doubt = 1 - self._rows.probabilities[self._own, self._label]
        belief = np.where(self._errors & ~flagged, 0, (doubt + flagged) / 2)
        fits = [self._cloud.fit(belief, flagged, ridge=0.1, rounds=rounds) for rounds in (2, 8)]
        return [fit for fit in fits if fit]

    def _beside(self, rival: int) -> list[Fit]:
        """With the rival's rows, most of which have the attribute if it is a shortcut.

        A slice too rare to show its own direction borrows it from the step between the classes.
        """
        label = self._label
        cloud, both = self._with_rival(rival, most=max(len(self._own), 200))
        predictions = self._rows.predictions[both]
        flagged = np.where(cloud.side, predictions != label, predictions == rival)
        for_own, for_rival = (self._rows.probabilities[both, k] + 1e-12 for k in (label, rival))
        by_model = (for_rival / (for_own + for_rival) + flagged) / 2
        offset = self._space.offset(label, rival)
        past_midway = cloud.points @ offset + (cloud.side - 0.5) * (offset @ offset) > 0
        by_nearest_mean = past_midway.astype(np.float64)
        fits = [
            cloud.fit(by_model, flagged, ridge=0.003, rounds=6),
            cloud.fit(by_model, flagged, ridge=0.03, rounds=6, prior=5 * offset),
            cloud.fit(by_nearest_mean, flagged, ridge=0.003, rounds=6, prior=5 * offset),
            cloud.fit(by_nearest_mean, flagged, ridge=0.03, rounds=3, prior=10 * offset),
        ]
        return [fit for fit in fits if fit]

    def _with_rival(self, rival: int, most: int) -> tuple[Cloud, Codes]:
        """This class's points and then the rival's, up to ``most``, with their rows."""
        theirs = self._class_rows[rival]
        if len(theirs) > most:
            theirs = np.sort(self._random.choice(theirs, most, replace=False))
        cloud = Cloud(self._space, self._cloud.points, self._space.points(theirs, rival))
        return cloud, np.concatenate([self._own, theirs])

    def _cluster(self) -> Fit | None:
        """A natural cluster with many errors, whose bounds are drawn without looking at them.

        Fits that follow the errors often keep only the worst end of a large group.
        """
        fits = [*self._own_clusters()]
        for rival in self._rivals()[:1]:
            if rival in self._class_rows:
                fits.append(self._shared_cluster(rival))
        everyone = np.ones(len(self._own), dtype=bool)
        failing = [fit for fit in fits if fit and self._is_worse_beyond(fit, ~everyone)]
        return max(failing, key=lambda fit: self._merit(fit, everyone), default=None)

    def _own_clusters(self) -> Iterator[Fit | None]:
        points = self._cloud.points @ self._space.axes[:_CLUSTER_AXES].T
        unflagged = np.zeros(len(points), dtype=bool)
        for count in _CLUSTERS:
            if points.size and len(points) >= 5 * count:
                with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                    found = KMeans(count, n_init=2, random_state=0).fit_predict(points)
                cells = found == np.arange(count)[:, None]
                start = max(cells, key=lambda cell: _excess_errors(cell, self._errors))
                yield self._cloud.fit(start * 1.0, unflagged, ridge=0.03, rounds=4)

    def _shared_cluster(self, rival: int) -> Fit | None:
        """A division that both classes have, begun from their halves that look like the rival."""
        cloud, both = self._with_rival(rival, most=max(len(self._own), _RIVAL_ROWS))
        for_own, for_rival = (self._rows.probabilities[both, k] for k in (self._label, rival))
        odds = np.log(for_rival + 1e-30) - np.log(for_own + 1e-30)
        # The features break ties, which one-hot outputs are full of.
        order = np.lexsort((cloud.points @ self._space.offset(self._label, rival), odds))
        start = np.zeros(len(both))
        for side in (0, 1):
            ranked = order[cloud.side[order] == side]
            start[ranked[len(ranked) // 2 :]] = 1
        return cloud.fit(start, np.zeros(len(both), dtype=bool), ridge=0.003, rounds=6)

    def _adds_to(self, cluster: Fit, chosen: list[Fit], covered: Mask) -> bool:
        inside = cluster.members
        for fit in chosen:
            if (inside & fit.members).sum() > _SAME_SLICE * (inside | fit.members).sum():
                return False
        return self._is_worse_beyond(cluster, covered)

    def _is_tip_of(self, fit: Fit, cluster: Fit) -> bool:
        """Whether a slice is just the worst part of a cluster that stands as well apart."""
        return bool(
            cluster.members[fit.members].mean() > _MOSTLY
            and cluster.separation > _MOSTLY * fit.separation
            and self._is_worse_beyond(cluster, fit.members)
        )

    def _is_worse_beyond(self, cluster: Fit, known: Mask) -> bool:
        excess = _excess_errors(cluster.members[~known], self._errors[~known])
        return excess >= _CLUSTER_WORTH_TESTING

    def _merit(self, fit: Fit, rows: Mask) -> float:
        excess = _excess_errors(fit.members[rows], self._errors[rows])
        return excess + _SEPARATION_WEIGHT * fit.separation

    def _best(self, fits: list[Fit], covered: Mask) -> Fit | None:
        """The fit that best explains the errors not yet covered, and stands apart from its class.

        Errors alone would favour a copy of the model's own boundary, which explains nothing.
        """
        best, highest = None, -np.inf
        for fit in fits:
            is_new = 2 * (fit.members & covered).sum() < min(fit.members.sum(), covered.sum())
            if covered.any() and not is_new:
                continue
            excess = _excess_errors(fit.members[~covered], self._errors[~covered])
            if min(excess, _excess_errors(fit.members, self._errors)) < _WORTH_TESTING:
                continue
            if (merit := self._merit(fit, ~covered)) > highest:
                best, highest = fit, merit
        return best

    def _parts(self, fit: Fit) -> list[Fit]:
        """The slice itself, or its parts if they are clusters with clear space between them."""
        points = self._cloud.points[fit.members]
        if len(points) < _FEWEST_TO_DIVIDE:
            return [fit]
        widest = randomized_svd(points - points.mean(0), 1, n_iter=3, random_state=0)[0][:, 0]
        bells = two_bells(widest, (widest > 0).astype(np.float64))
        for _ in range(10):
            bells = two_bells(widest, bells.belief)
        if bells.gap < _CLEAR_GAP or not 0.2 < bells.belief.mean() < 0.8:
            return [fit]
        parts = []
        for half in (bells.belief > 0.5, bells.belief <= 0.5):
            inside = np.zeros_like(fit.members)
            inside[fit.members] = half
            part = self._cloud.fit(inside * 1.0, inside, ridge=0.01, rounds=1)
            if part and _excess_errors(part.members, self._errors) >= _WORTH_TESTING:
                parts.append(part)
        return parts or [fit]


def _excess_errors(members: Mask, errors: Mask) -> float:
    """The log-likelihood that members gain from an error rate of their own, if it is higher."""
    if members.all() or not members.any() or errors[members].mean() <= errors.mean():
        return 0.0
    return _likelihood(errors[members]) + _likelihood(errors[~members]) - _likelihood(errors)


def _likelihood(flags: Mask) -> float:
    counts = np.bincount(flags, minlength=2)
    return float(xlogy(counts, counts / len(flags)).sum())
