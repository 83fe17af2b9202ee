"""What to correct for: what the user's answers teach, or else their slices, or else a guess."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from egs.io import InputError
from egs_diagnosis._arrays import Codes, Mask, Reals
from egs_diagnosis._repair import guess
from egs_diagnosis._repair.answers import Answers, Ask, as_codes, choose, put
from egs_diagnosis._repair.head import Evidence
from egs_diagnosis._repair.learning import Learner, Learning
from egs_diagnosis._repair.logistic import logits_of
from egs_diagnosis._repair.mixture import SLIPS, Attribute, Residuals
from egs_diagnosis._repair.rows import Rows
from egs_diagnosis._repair.shortcut import Part, Shortcut
from egs_diagnosis._repair.slices import Judged

_ROUND = 20  # questions; the first such round is put in two halves
_SUSPECT_SHARE = 0.05  # of each class, before anything is learnt
_SHARP = 0.8  # the chance that a row which is taken for conflicting is so
# Every good model has a group that is its errors, as wrong labels are, and any change raises that
# group. These are the most that a group may overlap with the errors, and still be trusted.
_OVERLAP_IF_GUESSED, _OVERLAP_IF_CONFIRMED = 1 / 2, 2 / 3


@dataclass(frozen=True)
class Knowledge:
    """What the user has said, and how to ask for more. ``numbers`` are their names for the rows."""

    confirm: Sequence[Any]
    reject: Sequence[Any]
    answers: Answers
    ask: Ask | None
    questions: int
    numbers: Codes | None = None

    def __post_init__(self) -> None:
        if self.ask is not None and not callable(self.ask):
            raise InputError("ask must be a function from a list of row numbers to their answers.")
        if not hasattr(self.questions, "__index__") or self.questions < 0:
            raise InputError(f"questions must be a whole number from 0, not {self.questions!r}.")


@dataclass(frozen=True)
class Plan:
    """``conflict`` says which rows are suspect, even if no ``shortcut`` is to be corrected for.

    The user's word lets a correction come ``at_any_cost`` in ordinary accuracy. ``unused`` names
    the attributes that they gave and that the shortcut lacks.
    """

    evidence: Evidence
    shortcut: Shortcut | None
    conflict: Reals
    doubt: str = ""
    at_any_cost: bool = False
    learnings: tuple[Learning, ...] = ()
    needs_answers: bool = True
    notes: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()

    @property
    def is_taught(self) -> bool:
        """Whether attributes were named and all were learnt. One that was not hides groups."""
        return bool(self.learnings) and all(each.is_learnt for each in self.learnings)


class Planner:
    def __init__(self, rows: Rows, knowledge: Knowledge) -> None:
        self._rows, self._knowledge, self.answers = rows, knowledge, dict(knowledge.answers)
        self.numbers = np.arange(len(rows.kept)) if knowledge.numbers is None else knowledge.numbers
        self.confirmed = rows.slices("confirm", knowledge.confirm)
        self.rejected = rows.slices("reject", knowledge.reject)
        if any(np.array_equal(a.members, b.members) for a in self.confirmed for b in self.rejected):
            raise InputError("The same slice is both confirmed and rejected. Choose one.")
        self._residuals = Residuals(rows.points[rows.sample], rows.labels[rows.sample])
        self._learner = Learner(self._residuals, rows.plain_head, rows.seed)

    def plan(self) -> Plan:
        plan = self._interview()
        if plan.shortcut is not None:
            return plan
        if self.confirmed:
            return self._from_slices(plan)
        return plan if any(each.answers for each in plan.learnings) else self._guessed(plan)

    def _interview(self) -> Plan:
        """Each round depends on nothing but the rows, the seed and the answers so far."""
        rows, ask, numbers = self._rows, self._knowledge.ask, self.numbers[self._rows.kept]
        plan, interests = self._from_answers()
        left = self._knowledge.questions
        while ask is not None and left:
            free = ~np.isin(numbers, list(self.answers))
            random = np.random.default_rng([rows.seed, len(self.answers)])
            size = _ROUND if len(self.answers) >= _ROUND else _ROUND // 2
            chosen = random.permutation(choose(rows.labels, interests, free, size, random))[:left]
            if not (new := put(ask, numbers[chosen].tolist()) if len(chosen) else {}):
                break
            self.answers |= new
            left = left - len(new) if len(new) == len(chosen) else 0
            plan, interests = self._from_answers()
        return plan

    def _from_answers(self) -> tuple[Plan, list[Reals]]:
        """Also the rows of interest: those that probably conflict, and those in doubt."""
        rows, parts, learnings, interests, notes = self._rows, [], [], [], []
        unused, goes_with_class = [], False
        for name, (values, known) in as_codes(self.answers, self.numbers[rows.kept]).items():
            learning, attribute = self._learner.learn(name, values, rows.points, rows.labels, known)
            is_given = (known >= 0).mean() > 0.5  # Then there is little left to infer.
            learnings.append(learning)
            if attribute is None or not (learning.is_learnt or is_given):
                notes.append(_not_learnt(learning))
                unused.append(name)
                interests += [self._suspects(), np.ones(len(known))]
                continue
            kinds = [f"{name} = {value}" for value in values]
            parts.append(Part(attribute, kinds, known, 0.0 if is_given else SLIPS))
            alone = Shortcut(parts[-1:], rows.points, rows.labels)
            goes_with_class |= is_given or _goes_with_class(alone, learning)
            interests += [alone.conflict**2, 1 - alone.chances.max(1)]
            if np.square(alone.conflict).sum() < _SHARP * alone.conflict.sum():
                notes.append(f"{name!r} is learnt only roughly, so more answers would mend more.")
        plan = Plan("none", None, self._suspects(), "No attribute was learnt from the answers.")
        if parts and not goes_with_class:
            doubt = "What was learnt differs between the classes no more than its errors explain."
            plan = replace(plan, doubt=doubt)
        elif parts:
            shortcut = Shortcut(parts, rows.points, rows.labels)
            plan = Plan("confirmed", shortcut, shortcut.conflict, "", at_any_cost=True)
            plan = replace(plan, needs_answers=bool(notes), unused=tuple(unused))
        plan = replace(plan, learnings=tuple(learnings), notes=tuple(notes))
        return plan, interests or [plan.conflict, np.ones(len(rows.labels))]

    def _suspects(self) -> Reals:
        """Near 1 for the rows of each class that the plain head finds hardest, and else near 0."""
        rows = self._rows
        suspects = np.zeros(len(rows.labels))
        for label in range(len(rows.names)):
            own = rows.labels == label
            logits = logits_of(rows.plain_head, rows.points[own])
            margins = logits[:, label] - np.delete(logits, label, axis=1).max(1)
            suspects[own] = np.exp(-np.argsort(np.argsort(margins)) / (_SUSPECT_SHARE * own.sum()))
        return suspects

    def _from_slices(self, plan: Plan) -> Plan:
        rows = self._rows
        members = np.any([item.members for item in self.confirmed], axis=0)
        shortcut = self._hidden(guess.guess(self._residuals).attribute)
        if not self._matches(self.confirmed, shortcut):
            shortcut = self._hidden(guess.from_slices(self._residuals, members[rows.sample]))
        overlaps = [self._overlap(s.members, rows.labels == s.label) for s in self.confirmed]
        plan = replace(plan, evidence="confirmed", doubt="", conflict=members.astype(float))
        if self._matches(self.confirmed, shortcut):
            overlaps.append(self._overlap(shortcut.conflict > 0.5))
            plan = replace(plan, shortcut=shortcut, conflict=shortcut.conflict)
        if max(overlaps) <= _OVERLAP_IF_CONFIRMED:
            return replace(plan, at_any_cost=True, needs_answers=bool(plan.notes))
        note = (
            "What you confirmed is little more than the errors that any head makes here, which "
            "hard rows explain as well as a shortcut does. So the limit on cost still holds. "
            "To lift it, give the attributes of some rows."
        )
        return replace(plan, notes=(*plan.notes, note))

    def _guessed(self, plan: Plan) -> Plan:
        found = guess.guess(self._residuals)
        shortcut, doubt = self._hidden(found.attribute), found.doubt
        if not doubt and self._overlap(shortcut.conflict > 0.5) > _OVERLAP_IF_GUESSED:
            doubt = "marks little more than a head's errors, as hard rows and wrong labels do"
        if doubt:
            doubt = f"The evidence of a shortcut is weak: the likeliest hidden attribute {doubt}."
            return replace(plan, evidence="weak", doubt=doubt)
        if self._matches(self.rejected, shortcut):
            doubt = "Your decisions say that the attribute that was found is no shortcut."
            return replace(plan, evidence="rejected", doubt=doubt, needs_answers=False)
        return replace(
            plan, evidence="strong", shortcut=shortcut, conflict=shortcut.conflict, doubt=""
        )

    def _overlap(self, group: Mask, among: Mask | None = None) -> float:
        """Of the group's rows and the plain head's errors together, the share that is both."""
        judged, errors = self._rows.judged, ~self._rows.plain_correct
        errors = errors if among is None else errors & among[judged]
        return float((group[judged] & errors).sum() / max(1, (group[judged] | errors).sum()))

    def _hidden(self, attribute: Attribute) -> Shortcut:
        values = [f"hidden value {number + 1}" for number in range(len(attribute.directions))]
        part = Part(attribute, values, np.full(len(self._rows.labels), -1))
        return Shortcut([part], self._rows.points, self._rows.labels)

    def _matches(self, slices: list[Judged], shortcut: Shortcut) -> bool:
        return any(item.stands_for(shortcut.conflict, self._rows.labels) for item in slices)


def _goes_with_class(shortcut: Shortcut, learning: Learning) -> bool:
    """Whether two classes' shares of a value lie two standard errors of the learning apart."""
    variance = learning.agreement * (1 - learning.agreement) * 4 / learning.answers
    return bool(np.ptp(shortcut.shares, axis=0).max() > 2 * np.sqrt(variance))


def _not_learnt(learning: Learning) -> str:
    why = "they are too few, or the features do not show it"
    if len(learning.values) < 2:
        why = "they do not show two different values (None and -1 mean unknown)"
    return (
        f"{learning.name!r} was not learnt from {learning.answers:,} answers, and was not used: "
        f"{why}. Give more, above all for rows whose value is unusual in their class."
    )
