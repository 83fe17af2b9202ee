"""Whether one head may replace another, judged on rows that neither was fitted on."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import compress
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse

from egs_diagnosis._arrays import Codes, Mask, Reals

Verdict: TypeAlias = Literal["mended", "unchanged"]

MOST_COST = 0.03  # of ordinary accuracy, unless the user has said what the shortcut is
_ALL_ERRORS = 0.05  # an accuracy
_UNSEEN_LOSS = 3.0  # points, for each point that the class loses
_DRAWS = 1000
_MOST_BUCKETS = 2000
_FEWEST_POOLED, _FEWEST_JUDGED, _FEWEST_TRUSTED = 2, 5, 10  # rows of a group
# The share of the draws that must agree. A gain needs more, since several heads are tried.
_SURE_OF_GAIN, _SURE_OF_NO_LOSS, _SURE_OF_COST = 0.975, 0.75, 0.75
_SURE_IF_SHOWN = 0.9  # An attribute that was taught, and divides every class, is evidence itself.


@dataclass(frozen=True)
class Estimate:
    """An accuracy, and its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Group:
    """``before`` and ``after`` are None if the group has no rows."""

    name: str
    count: int
    before: Estimate | None
    after: Estimate | None


@dataclass(frozen=True, eq=False)
class Comparison:
    """The head to beat and the new one, even if that lost, on rows that neither was fitted on.

    These are the ``held_out`` rows, or else the training rows in cross-validation. ``fixed`` and
    ``broken`` are places among them. If the groups are ``inferred``, a row counts towards each by
    its chance of being in it.
    """

    held_out: bool
    baseline: Literal["original", "plain"]
    accuracy: Group
    groups: tuple[Group, ...]
    inferred: bool
    fixed: Codes = field(repr=False)
    broken: Codes = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON, with the numbers of rows that were fixed and broken."""
        return asdict(self) | {"fixed": len(self.fixed), "broken": len(self.broken)}


@dataclass(frozen=True)
class Grouping:
    """One way to divide the rows. ``members`` is ``(G, N)``: each row's chance of each group.

    A coarse one cannot show a shortcut. Only a large gain on it counts, and a loss on it is the
    price of a correction.
    """

    title: str
    members: sparse.csr_array
    names: Sequence[str]
    is_coarse: bool = False
    is_inferred: bool = False
    classes: int = 0  # that it divides
    is_joint: bool = False  # of several attributes, whose worst groups are always the rarest

    @classmethod
    def of(cls, title: str, codes: Codes, names: Sequence[str], *, is_coarse: bool = False) -> Self:
        """``codes`` are positions in ``names``, or -1 for no group."""
        rows = np.flatnonzero(codes >= 0)
        shape = len(names), len(codes)
        members = sparse.csr_array((np.ones(len(rows)), (codes[rows], rows)), shape)
        return cls(title, members, names, is_coarse)

    @classmethod
    def within(
        cls, title: str, labels: Codes, classes: Sequence[str], chances: Reals, kinds: Sequence[str]
    ) -> Self:
        """Each class divided by ``chances``, which has a column for each of ``kinds``."""
        rows, values = np.nonzero(chances > 1e-3)
        names = [f"{name} ({kind})" for name in classes for kind in kinds]
        entries = chances[rows, values].astype(float), (labels[rows] * len(kinds) + values, rows)
        members = sparse.csr_array(entries, (len(names), len(labels)))
        is_inferred = bool((members.data < 1).any())
        return cls(title, members, names, is_inferred=is_inferred, classes=len(classes))

    @property
    def sizes(self) -> Codes:
        sizes: Codes = self.members.sum(1).round().astype(int)
        return sizes

    @property
    def lacking(self) -> list[str]:
        return list(compress(self.names, self.sizes < _FEWEST_TRUSTED))

    @property
    def shows_shortcut(self) -> bool:
        """Whether its groups that have enough rows divide some class."""
        return not self.is_coarse and (self.sizes >= _FEWEST_JUDGED).sum() > self.classes

    @property
    def undivided(self) -> "Grouping | None":
        """As one group, the rows of every class in which no second group has enough rows."""
        if self.classes < 2:
            return None
        is_judged = self.sizes.reshape(self.classes, -1) >= _FEWEST_JUDGED
        chosen = np.repeat(is_judged.sum(1) < 2, is_judged.shape[1])
        title = "the classes in which no conflicting group shows"
        return Grouping(title, self._pooled(chosen), [title]) if self.sizes[chosen].any() else None

    @property
    def judged(self) -> sparse.csr_array:
        """The groups with enough rows. Of joint ones, the others count together as one more."""
        is_large = self.sizes >= min(_FEWEST_JUDGED, self.sizes.max())
        if self.is_joint and (rare := self._pooled(~is_large)).sum().round() >= _FEWEST_POOLED:
            return sparse.vstack([self.members[is_large], rare], format="csr")
        return self.members[is_large]

    def _pooled(self, chosen: Mask) -> sparse.csr_array:
        """``(1, N)``: each row's chance of being in any of the ``chosen`` groups."""
        return sparse.csr_array(chosen[None].astype(float)) @ self.members

    def worst(self, correct: Mask) -> float:
        return float((self.judged @ correct / self.judged.sum(1)).min())


class Judgement(NamedTuple):
    """``gain`` is what the worst group can expect, as a mean over the groupings."""

    is_better: bool
    gain: float
    reason: str


class Referee:
    """Compares heads with the one that stands, which is right on the rows ``before``.

    Uncertainty comes from the Bayesian bootstrap (Rubin, 1981) over subjects. Each group also gets
    half a fixed and half a broken row, so that a few rows never seem certain. The finest of
    ``groupings`` comes first. Their shortcut ``is_taught`` if it was learnt from answers.
    """

    def __init__(
        self, before: Mask, subjects: Codes, groupings: Sequence[Grouping], is_taught: bool = False
    ) -> None:
        is_shown = is_taught and not any(each.undivided for each in groupings)
        self._sure = _SURE_IF_SHOWN if is_shown else _SURE_OF_GAIN
        self._before, random = before, np.random.default_rng(0)
        codes = np.unique(subjects, return_inverse=True)[1]
        buckets = random.permutation(codes.max() + 1)[codes] % _MOST_BUCKETS
        self._buckets = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), buckets)))
        self._weights = random.exponential(size=(buckets.max() + 1, _DRAWS))
        self._all = Grouping.of("accuracy", np.zeros(len(before), int), ["all"], is_coarse=True)
        self._groupings = [each for each in groupings if each.sizes.max() >= _FEWEST_JUDGED]
        self._groupings.append(self._all)
        self.lacking = tuple(dict.fromkeys(name for each in groupings for name in each.lacking))

    def is_cheap(self, after: Mask) -> bool:
        return bool(np.quantile(-self._gains(after, self._all), _SURE_OF_COST) <= MOST_COST)

    def judge(
        self, after: Mask, *, at_any_cost: bool, chance: float = 0.0, is_foreign: bool = False
    ) -> Judgement:
        """A group that is all errors gains by any change, so it must rise above ``chance``.

        If the head that stands ``is_foreign``, which is to say not our plain one, it may lean on
        the shortcut less than ours do. Then a gain counts only where a shortcut would show, or
        where the worst group has nothing to lose.
        """
        accuracy = self._change(after, self._all)
        measure = self._net_gains if at_any_cost else self._gains
        draws = [measure(after, grouping) for grouping in self._groupings]
        fine = [
            gains for each, gains in zip(self._groupings, draws, strict=True) if not each.is_coarse
        ]
        gain, gained = float(np.mean(fine or draws)), []
        if not (at_any_cost or self.is_cheap(after)):
            cost = f"{accuracy}, which may cost over {100 * MOST_COST:g} points"
            return Judgement(False, gain, cost)
        for grouping, gains in zip(self._groupings, draws, strict=True):
            old, new = grouping.worst(self._before), grouping.worst(after)
            if not grouping.is_coarse and (gains >= 0).mean() < _SURE_OF_NO_LOSS:
                told = "worse" if round(new, 3) < round(old, 3) else "no clear gain"
                unseen = grouping.undivided if at_any_cost else None
                both = [grouping, unseen] if unseen else [grouping]
                changes = ", and ".join(self._change(after, each) for each in both)
                return Judgement(False, gain, f"{changes}, which is {told}")
            least, sure = (MOST_COST, _SURE_OF_GAIN) if grouping.is_coarse else (0, self._sure)
            is_sure = (gains > least).mean() >= sure
            if is_sure and (old > _ALL_ERRORS or new >= chance):
                gained.append(grouping)
        is_more_accurate = bool((draws[-1] > 0).mean() >= _SURE_OF_NO_LOSS)
        is_safe = any(self._speaks(each, is_more_accurate) for each in gained)
        if is_foreign and gained and not is_safe:
            doubt = "which it could also gain by leaning harder on a shortcut"
            return Judgement(False, gain, f"{self._change(after, gained[0])}, {doubt}")
        shown = (gained or self._groupings)[0]
        changes = ", and ".join(dict.fromkeys([self._change(after, shown), accuracy]))
        reason = changes if gained else f"{changes}, which is no clear gain"
        return Judgement(bool(gained), gain, reason)

    def compare(
        self, after: Mask, rows: Codes, baseline: Literal["original", "plain"], *, held_out: bool
    ) -> Comparison:
        """``rows`` are the places of the judged rows."""
        finest = self._groupings[0]
        (accuracy,), groups = self._groups(after, self._all), self._groups(after, finest)
        fixed, broken = np.sort(rows[after & ~self._before]), np.sort(rows[self._before & ~after])
        return Comparison(held_out, baseline, accuracy, groups, finest.is_inferred, fixed, broken)

    def _groups(self, after: Mask, grouping: Grouping) -> tuple[Group, ...]:
        sides = []
        both = self._draws(after, grouping.members)
        for correct, draws in zip((self._before, after), both, strict=True):
            values = grouping.members @ correct / np.maximum(grouping.members.sum(1), 1e-12)
            low, high = np.quantile(draws, [0.025, 0.975], axis=1)
            table = np.column_stack([values, np.minimum(low, values), np.maximum(high, values)])
            sides.append([Estimate(*row) for row in table.tolist()])
        return tuple(
            Group(name, count, old if count else None, new if count else None)
            for name, count, old, new in zip(
                grouping.names, grouping.sizes.tolist(), *sides, strict=True
            )
        )

    def _draws(self, after: Mask, members: sparse.csr_array) -> tuple[Reals, Reals]:
        """``(G, draws)``: each group's accuracy before, and after."""
        old, new, total = (
            (members * counted @ self._buckets) @ self._weights
            for counted in (self._before, after, 1.0)
        )
        broken, fixed = np.random.default_rng(1).gamma(0.5, size=(2, *total.shape))
        total = total + broken + fixed
        return (old + broken) / total, (new + fixed) / total

    def _gains(self, after: Mask, grouping: Grouping) -> Reals:
        """Draws of the change in the worst group's accuracy."""
        old, new = self._draws(after, grouping.judged)
        gains: Reals = new.min(0) - old.min(0)
        return gains

    def _net_gains(self, after: Mask, grouping: Grouping) -> Reals:
        """Less what conflicting rows may lose unseen. They lose more than their class does."""
        gains, unseen = self._gains(after, grouping), grouping.undivided
        if unseen is None:
            return gains
        return gains + _UNSEEN_LOSS * np.minimum(0, self._gains(after, unseen))

    def _speaks(self, grouping: Grouping, is_more_accurate: bool) -> bool:
        """Whether a gain on it cannot come from leaning harder on a shortcut.

        More accuracy is just what that gives, and groups that are misread would hide the harm.
        """
        if grouping.worst(self._before) < MOST_COST:
            return True
        if is_more_accurate and grouping.is_inferred:
            return grouping.classes > 1 and not grouping.undivided
        return grouping.shows_shortcut

    def _change(self, after: Mask, grouping: Grouping) -> str:
        old, new = grouping.worst(self._before), grouping.worst(after)
        return f"{grouping.title} from {old:.1%} to {new:.1%}"
