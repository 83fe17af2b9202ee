"""Judging proposed slices on the confirming half of the rows, which the search never saw."""

from collections.abc import Sequence

import numpy as np

from egs_diagnosis._arrays import Codes, Mask, Reals
from egs_diagnosis._boundary import is_only_the_edge
from egs_diagnosis._findings import ClassSummary, Slice, Verdict
from egs_diagnosis._rows import Rows
from egs_diagnosis._space import Space, project
from egs_diagnosis._statistics import Flags, holm
from egs_diagnosis._traits import Describer
from egs_diagnosis.rule import SliceRule

_SHOWN = 8
# The search needs about this many members to place a slice, however powerful the test is.
_FEWEST_MEMBERS = 15
_MARKED = 0.6  # A column or word that is so much commoner in a slice shows that it is a group.


def judge(
    rows: Rows,
    space: Space,
    confirming: Mask,
    rules: Sequence[SliceRule],
    describer: Describer,
    alpha: float,
    min_gap: float,
) -> tuple[Slice, ...]:
    """The confirmed slices, then the others, each lot from the least accurate."""
    trials = [_Trial(rows, space, confirming, rule, describer) for rule in rules]
    corrected = holm(np.array([trial.p_value for trial in trials]))
    slices = [
        trial.as_slice(float(p_value), trial.verdict(p_value <= alpha, min_gap))
        for trial, p_value in zip(trials, corrected, strict=True)
        if trial.is_testable
    ]
    return tuple(sorted(slices, key=lambda each: (not each.confirmed, each.accuracy, -each.size)))


def summarise_classes(rows: Rows, confirming: Mask, level: float) -> tuple[ClassSummary, ...]:
    summaries = []
    for label in np.unique(rows.labels).tolist():
        own = np.flatnonzero(rows.labels == label)
        tested = own[confirming[own]]
        correct = ~rows.errors[own]
        interval = Flags(correct, rows.subjects[own]).interval(np.ones(len(own), dtype=bool))
        errors = Flags(rows.errors[tested], rows.subjects[tested])
        could_miss = errors.detectable_share(level, _FEWEST_MEMBERS)
        summaries.append(ClassSummary(label, len(own), float(correct.mean()), interval, could_miss))
    return tuple(summaries)


class _Trial:
    def __init__(
        self, rows: Rows, space: Space, confirming: Mask, rule: SliceRule, describer: Describer
    ) -> None:
        self._rows, self._space, self._confirming, self._rule = rows, space, confirming, rule
        self._own = np.flatnonzero(rows.labels == rule.label)
        self._scores = project(rows.features, self._own, rule.weight) + rule.bias
        tested = self._own[confirming[self._own]]
        self._inside = self._scores[confirming[self._own]] > 0
        self._errors = rows.errors[tested]
        self._flags = Flags(self._errors, rows.subjects[tested])
        mistakes = rows.predictions[tested[self._inside & self._errors]]
        self._rival = int(np.bincount(mistakes).argmax()) if len(mistakes) else None
        self.is_testable = self._inside.any() and not self._inside.all()
        self.p_value = self._flags.excess_p_value(self._inside)
        self._traits, self._words = (
            describe(self._own, self._scores > 0) if self.is_testable else ()
            for describe in (describer.traits, describer.words)
        )

    def verdict(self, is_significant: bool, min_gap: float) -> Verdict:
        if not is_significant or self._rival is None:
            return "unconfirmed"
        if self._errors[self._inside].mean() - self._errors[~self._inside].mean() < min_gap:
            return "slight"
        if any(each.share - each.rest_share >= _MARKED for each in self._traits + self._words):
            return "confirmed"
        if is_only_the_edge(self._rows, self._space, self._confirming, self._rule, self._rival):
            return "edge"
        return "confirmed"

    def as_slice(self, p_value: float, verdict: Verdict) -> Slice:
        own, inside = self._own, self._scores > 0
        members = np.zeros(len(self._rows.labels), dtype=bool)
        members[own[inside]] = True
        fewest_errors, most_errors = self._flags.interval(self._inside)
        return Slice(
            label=self._rule.label,
            verdict=verdict,
            size=int(inside.sum()),
            share=float(inside.mean()),
            tested=int(self._inside.sum()),
            accuracy=float(1 - self._errors[self._inside].mean()),
            interval=(1 - most_errors, 1 - fewest_errors),
            rest_accuracy=float(1 - self._errors[~self._inside].mean()),
            mistaken_for=self._rival,
            p_value=p_value,
            traits=self._traits,
            words=self._words,
            typical=_typical(own[inside], self._scores[inside], self._rows),
            others=_typical(own[~inside], -self._scores[~inside], self._rows),
            members=members,
            rule=self._rule,
        )


def _typical(members: Codes, depths: Reals, rows: Rows) -> tuple[int, ...]:
    """Rows of different subjects, spread over the deeper half but for its extremes.

    As many are errors as the members' error rate implies, so a glance gives a fair impression.
    """
    ranked = members[np.argsort(-depths, kind="stable")]
    ranked = ranked[np.sort(np.unique(rows.subjects[ranked], return_index=True)[1])]
    wrong, right = ranked[rows.errors[ranked]], ranked[~rows.errors[ranked]]
    count = min(_SHOWN, len(ranked))
    errors = round(count * rows.errors[members].mean())
    errors = max(min(errors, len(wrong)), count - len(right))
    return (*_spread(wrong, errors), *_spread(right, count - errors))


def _spread(ranked: Codes, count: int) -> list[int]:
    start = len(ranked) // 20
    middle = ranked[start : max(len(ranked) // 2, start + count)]
    places = np.linspace(0, len(middle) - 1, min(count, len(middle))).round().astype(int)
    chosen: list[int] = middle[places].tolist()
    return chosen
