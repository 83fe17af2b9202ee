"""Heads with more or less of a correction, and the account of each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from egs_diagnosis._arrays import Codes, Mask, Reals
from egs_diagnosis._repair.head import Change, Head
from egs_diagnosis._repair.logistic import Problem, balancing_weights
from egs_diagnosis._repair.plan import Knowledge, Planner
from egs_diagnosis._repair.rows import Rows
from egs_diagnosis._repair.slices import emphasis
from egs_diagnosis._repair.verdict import Grouping, Judgement, Referee
from egs_diagnosis.labels import left_out

# A blurred attribute corrects too little, so more than the whole is tried too.
_STRENGTHS = (1.0, 1.3, 0.75, 0.5, 0.25)
# The penalty that suits the plain head may not suit the whole correction.
_STIFFNESSES = (5.0, 0.2)
_TAUGHT_STRENGTHS = (1.0, 1.3, 1.7, 0.75, 0.5)
# A backbone that has memorised its rows sets them so far apart that a head hardly feels the whole
# correction, and cross-validation on them asks for almost no penalty. Only other rows can tell.
_FOR_MEMORISED = ((1.5, 10.0), (2.2, 10.0), (3.0, 10.0))
_PREFERENCE = 0.3  # for the whole correction, as a share of the gain for each unit of strength


class Trial(NamedTuple):
    """A share of the correction and of the penalty, and the cross-validated rows that are right."""

    strength: float
    stiffness: float
    correct: Mask

    def merit(self, judgement: Judgement) -> tuple[bool, float]:
        distance = abs(min(self.strength, 1.5) - 1)
        return judgement.is_better, judgement.gain * (1 - _PREFERENCE * distance)


class Fit:
    """While a head is fitted, what the shortcut says of the class is added to the logits.

    The head then has no need to learn that. ``trials`` ends with the plain head, and lacks any that
    costs more than the user has allowed.
    """

    def __init__(self, rows: Rows, knowledge: Knowledge, *, is_memorised: bool = False) -> None:
        self.rows, self._planner = rows, Planner(rows, knowledge)
        self.plan = plan = self._planner.plan()
        confirmed, shortcut = self._planner.confirmed, plan.shortcut
        offsets = shortcut.offsets() if shortcut else None
        for item in self._planner.rejected if offsets is not None else ():
            offsets[item.members] = 0  # type: ignore[index]
        self._apart = [
            item
            for item in confirmed
            if not (shortcut and item.stands_for(plan.conflict, rows.labels))
        ]
        weights = emphasis(self._apart, rows.labels)
        self._problem = replace(rows.plain, offsets=offsets, emphasis=weights)

        chances = shortcut.chances[rows.judged] if shortcut else None
        members = [item.members[rows.judged] for item in confirmed]
        self.own_groupings = self._groupings(rows.labels[rows.judged], chances, members)
        owners = rows.owners[rows.judged]
        self.referee = Referee(rows.plain_correct, owners, self.own_groupings, plan.is_taught)
        strengths = _TAUGHT_STRENGTHS if plan.is_taught else _STRENGTHS
        self._tried = [self._try(strength) for strength in strengths if shortcut or confirmed]
        # Other penalties only refine a sure gain. On small groups, one of them would win by luck.
        if plan.at_any_cost and not self.referee.lacking and self._judge(self._tried[0]).is_better:
            self._tried += [self._try(1.0, stiffness) for stiffness in _STIFFNESSES]
        if plan.is_taught and is_memorised:
            self._tried += [self._try(*settings) for settings in _FOR_MEMORISED]
        allowed = [t for t in self._tried if plan.at_any_cost or self.referee.is_cheap(t.correct)]
        self.trials = [*allowed, Trial(0.0, 1.0, rows.plain_correct)]

    def best(self) -> Head:
        """The correction that beats a plain class-balanced head by most, or else that head."""
        best = max(self.trials, key=lambda trial: trial.merit(self._judge(trial)))
        return self.head(best if self._judge(best).is_better else self.trials[-1])

    def weights(self, trial: Trial) -> tuple[Reals, Reals]:
        """Fitted to every row."""
        return self.rows.fit(self._at(trial.strength), trial.stiffness)

    def groupings(self, features: Any, labels: Codes) -> list[Grouping]:
        """Of other rows, if every class is present."""
        shortcut, points = self.plan.shortcut, self.rows.components.project(features)
        ruled = [item for item in self._planner.confirmed if item.rule]
        members = [(item.rule.scores(features) > 0) & (labels == item.label) for item in ruled]
        chances = shortcut.chances_of(points, labels) if shortcut else None
        return self._groupings(labels, chances, members)

    def head(self, trial: Trial) -> Head:
        rows, plan = self.rows, self.plan
        weight, bias = map(rows.like_features, self.weights(trial))
        conflict, labels = np.zeros(len(rows.kept)), np.full(len(rows.kept), -1)
        conflict[rows.kept], labels[rows.kept] = plan.conflict, rows.labels
        judged = rows.labels[rows.judged]
        balanced = balancing_weights(judged)

        def change(weights: Reals) -> Change:
            return Change.of(rows.plain_correct, trial.correct, weights)

        places = np.flatnonzero(rows.kept)[rows.judged]
        return Head(
            weight,
            bias,
            rows.classes,
            plan.evidence,
            trial.strength,
            self._finding(trial.strength),
            change(balanced * np.bincount(rows.labels)[judged]),
            change(balanced),
            change(balanced * plan.conflict[rows.judged] + 1e-30) if trial.strength else None,
            conflict,
            self._notes(),
            labels,
            "mended" if trial.strength else "unchanged",
            self._planner.answers,
            plan.learnings,
            plan.needs_answers,
            self.referee.compare(trial.correct, places, "plain", held_out=False),
            self._planner.numbers,
        )

    def _try(self, strength: float, stiffness: float = 1.0) -> Trial:
        return Trial(strength, stiffness, self.rows.cross_validate(self._at(strength), stiffness))

    def _at(self, strength: float) -> Problem:
        return self._problem.at(strength) if strength else self.rows.plain

    def _judge(self, trial: Trial) -> Judgement:
        return self.referee.judge(trial.correct, at_any_cost=self.plan.at_any_cost)

    def _groupings(
        self, labels: Codes, chances: Reals | None, slices: list[Mask]
    ) -> list[Grouping]:
        names, shortcut, groupings = self.rows.names, self.plan.shortcut, []
        if shortcut and chances is not None:
            title = "the worst inferred group"
            inferred = Grouping.within(title, labels, names, chances, shortcut.values)
            groupings.append(replace(inferred, is_joint=not shortcut.is_single))
        # With several attributes, a row that conflicts in one is mostly helped by another.
        if shortcut and chances is not None and shortcut.is_single:
            conflict = shortcut.conflict_of(chances, labels)
            sides, kinds = np.column_stack([1 - conflict, conflict]), ("usual", "conflicting")
            pooled = "the worse of the usual and the conflicting rows"
            groupings.append(Grouping.within(pooled, 0 * labels, ["all classes"], sides, kinds))
        if slices and self.plan.at_any_cost:  # Otherwise they are mere errors, and prove no gain.
            codes = np.where(np.any(slices, 0), len(names) + np.argmax(slices, axis=0), labels)
            parts = [*names, *(f"confirmed slice {n + 1}" for n in range(len(slices)))]
            groupings.append(Grouping.of("the worst slice or rest of a class", codes, parts))
        return [*groupings, Grouping.of("the worst class", labels, names, is_coarse=True)]

    def _finding(self, strength: float) -> str:
        plan, labels = self.plan, self.rows.labels
        shares = np.bincount(labels, plan.conflict) / np.bincount(labels)
        parts = listed([f"{s:.0%} of {n!r}" for n, s in zip(self.rows.names, shares, strict=True)])
        source = "What you pointed out" if plan.evidence == "confirmed" else "A hidden attribute"
        found = f"{source} speaks against the class in {parts}: the conflicting rows."
        sentences = [plan.doubt or found]
        if plan.evidence == "strong":
            sentences.append("It was taken for a shortcut, though real signal can look the same.")
        applied = f"The head was fitted with {strength:.0%} of the correction for that."
        sentences.append(applied if strength else "This is a plain class-balanced head.")
        whole = next((self._judge(t) for t in self._tried if t.strength == 1 > strength), None)
        if whole and not whole.is_better:
            sentences.append(
                f"In cross-validation, the whole correction would take {whole.reason}."
            )
        if plan.evidence in ("weak", "strong") and strength < 1:
            sentences.append(
                "A stronger correction needs your word on what the shortcut is: answer questions "
                "about some rows, or confirm a slice of a diagnosis."
            )
        return " ".join(sentences)

    def _notes(self) -> tuple[str, ...]:
        notes = [
            f"{each.name!r} was learnt from {each.answers:,} answers, of which it predicted "
            f"{each.agreement:.0%} while they were held out."
            for each in self.plan.learnings
            if each.is_learnt
        ]
        notes += [*self.plan.notes, *left_out(int((~self.rows.kept).sum()))]
        if self._apart:
            notes.append(
                f"{len(self._apart)} of the confirmed slices matched no attribute that the classes "
                "share. The rows of each were given more weight instead."
            )
        if absent := self.rows.absent:
            notes.append(f"The head never predicts a class that has no rows: {listed(absent)}.")
        return tuple(notes)


def listed(items: Sequence[str], most: int = 6) -> str:
    more = f", and so on for {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
