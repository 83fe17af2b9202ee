"""An attribute from a few answers, and whether answers that it did not see bear it out.

Several experts fit the answers: a ridge regression, and mixtures that also read the unanswered
rows. They are weighted by how well each predicts answers that were held out of its fit, so one
that has found some other structure in the rows gets no say.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from egs_diagnosis._arrays import Codes, Reals
from egs_diagnosis._repair.logistic import FOLDS
from egs_diagnosis._repair.mixture import Answered, Attribute, Residuals, softmax

_MOST_ANSWERS = 2000  # that are fitted; every answer still counts for its own row
_LEAST_EVIDENCE = 3.0  # nats, or odds of 20 to 1, over knowing only the class
_RIDGE, _SHARPNESS = 0.3, 6.0
_SUREST = 10.0  # the spread of an expert's logits
# Of the answers, when experts are weighed. Slips beyond these would blur a clear attribute.
_MOST_SLIPS = 0.4
_FREE_STEPS, _HELD_STEPS = 20, 8


class Learning(NamedTuple):
    """``agreement`` is the share of the ``answers`` that were predicted while held out.

    An attribute ``is_learnt`` if it predicts them clearly better than their class alone does.
    """

    name: str
    values: tuple[str, ...]
    answers: int
    agreement: float
    is_learnt: bool


class Learner:
    def __init__(self, residuals: Residuals, head: Reals, seed: int) -> None:
        """``head`` is the plain one. What it reads, and what parts the class means, are suspect."""
        self._residuals, self._seed = residuals, seed
        variances, means = residuals.variances, residuals.means
        half_whitened = np.diag(1 / np.sqrt(variances + 0.3 * variances.mean()))
        self._easy = self._unit((means - means.mean(0)).T)
        views = [self._unit(half_whitened), 0.2 * self._unit(head[:, :-1].T), 0.2 * self._easy]
        self._view = np.hstack(views)

    def learn(
        self, name: str, values: tuple[str, ...], points: Reals, labels: Codes, known: Codes
    ) -> tuple[Learning, Attribute | None]:
        count, classes = int((known >= 0).sum()), len(self._residuals.means)
        if len(values) < 2 or count < FOLDS:
            return Learning(name, values, count, 0.0, False), None
        order = np.random.default_rng(self._seed).permutation(len(known))
        rows = order[known[order] >= 0][:_MOST_ANSWERS]
        rows = rows[np.lexsort((known[rows], labels[rows]))]
        answered = Answered(points[rows], labels[rows], np.eye(len(values))[known[rows]])
        experts, fold = self._experts(answered), np.arange(len(rows)) % FOLDS
        held_out = np.zeros((len(experts), *answered.values.shape))
        for number in range(FOLDS):
            held = answered.take(np.flatnonzero(fold == number))
            others = self._experts(answered.take(np.flatnonzero(fold != number)))
            held_out[:, fold == number] = [each.logits(held.points, held.labels) for each in others]

        weights, biases, loss = _stack(held_out, answered, classes)
        evidence = _stack(held_out[:1], answered, classes)[2] - loss
        guessed = (np.tensordot(weights, held_out, 1) + biases[answered.labels]).argmax(1)
        agreement = float((guessed == known[rows]).mean())
        mixed = Attribute.sum(experts, weights)
        learning = Learning(name, values, count, agreement, evidence > _LEAST_EVIDENCE)
        return learning, mixed._replace(biases=mixed.biases + biases)

    def _experts(self, answered: Answered) -> list[Attribute]:
        """The first knows only the class."""
        rows = self._residuals
        ridge = self._ridge(self._view, answered, rows.means)
        loose = self._ridge(self._easy, answered, 0 * rows.means)
        first, second = (
            softmax(2 * a.logits(rows.points, rows.labels).T).T for a in (ridge, loose)
        )
        held = [rows.fit(first, width, _HELD_STEPS, answered) for width in rows.widths]
        by_class = self._ridge(self._easy[:, :0], answered, rows.means)
        free = [rows.fit(second, width, _FREE_STEPS) for width in rows.widths[:2]]
        return [by_class, ridge, *(_tempered(each, answered) for each in (*held, *free))]

    def _ridge(self, view: Reals, answered: Answered, centres: Reals) -> Attribute:
        """Of the values on the class and on ``(point - centres[label]) @ view``."""
        seen = (answered.points - centres[answered.labels]) @ view
        design = np.hstack([seen, 0.3 * np.eye(len(centres))[answered.labels]])
        targets = _SHARPNESS * (answered.values - answered.values.mean(1, keepdims=True))
        if len(design) < design.shape[1]:  # The same solution, from the smaller system.
            gram = design @ design.T + _RIDGE * np.eye(len(design))
            solved = design.T @ np.linalg.solve(gram, targets)
        else:
            gram = design.T @ design + _RIDGE * np.eye(design.shape[1])
            solved = np.linalg.solve(gram, design.T @ targets)
        directions = view @ solved[: view.shape[1]]
        return Attribute(directions.T, 0.3 * solved[view.shape[1] :] - centres @ directions)

    def _unit(self, view: Reals) -> Reals:
        """Scaled so that a residual is about 1 long."""
        scaled: Reals = view / np.sqrt(self._residuals.variances @ np.square(view).sum(1) + 1e-30)
        return scaled


def _tempered(expert: Attribute, answered: Answered) -> Attribute:
    """On a table's yes-or-no column a mixture finds no noise, and would drown the other experts."""
    spread = np.sqrt(expert.logits(answered.points, answered.labels).var(1).mean())
    return Attribute.sum([expert], np.array([_SUREST / max(spread, _SUREST)]))


def _stack(logits: Reals, answered: Answered, classes: int) -> tuple[Reals, Reals, float]:
    """The experts' weights, a bias for each class and value, and the loss of the answers."""
    experts, values = len(logits), answered.values.shape[1]
    by_class = np.eye(classes)[answered.labels]

    def objective(terms: Reals) -> tuple[float, Reals]:
        weights, biases = terms[:experts], terms[experts:].reshape(classes, values)
        chances = softmax((np.tensordot(weights, logits, 1) + by_class @ biases).T).T
        meant = (1 - _MOST_SLIPS) * (chances * answered.values).sum(1)
        likelihoods = meant + _MOST_SLIPS / values
        errors = (chances - answered.values) * (meant / likelihoods)[:, None]
        gradient = np.append((logits * errors).sum((1, 2)), by_class.T @ errors)
        return float(terms @ terms / 2 - np.log(likelihoods).sum()), gradient + terms

    bounds = [(0, None)] * experts + [(None, None)] * (classes * values)
    found = optimize.minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds)
    return found.x[:experts], found.x[experts:].reshape(classes, values), float(found.fun)
