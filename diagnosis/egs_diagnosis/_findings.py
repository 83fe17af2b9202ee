"""What a diagnosis found, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from egs_diagnosis._arrays import Codes, Mask, Reals
from egs_diagnosis.adapter.pictures import Picture
from egs_diagnosis.rule import SliceRule

Verdict: TypeAlias = Literal["confirmed", "edge", "slight", "unconfirmed"]


@dataclass(frozen=True)
class Trait:
    """Something that is commoner in a slice than in the rest of its class.

    It is a word, or a ``column`` and a ``value`` such as ``"land"`` or ``"≥ 65"``.
    """

    column: str | None
    value: str
    share: float
    rest_share: float


@dataclass(frozen=True, eq=False)
class Slice:
    """Rows of one class that look alike, and on which the model may do worse.

    ``members`` and ``size`` cover all the rows. ``accuracy``, its 95% ``interval``,
    ``rest_accuracy``, ``mistaken_for`` and ``p_value`` come from the ``tested`` members, which the
    search never saw. ``p_value`` is already corrected for the number of slices tried.
    ``label`` and ``mistaken_for`` are positions in the report's ``classes``.
    ``typical`` and ``others`` are a few rows to look at, from the slice and the rest of its class.
    """

    label: int
    verdict: Verdict
    size: int
    share: float
    tested: int
    accuracy: float
    interval: tuple[float, float]
    rest_accuracy: float
    mistaken_for: int | None
    p_value: float
    traits: tuple[Trait, ...]
    words: tuple[Trait, ...]
    typical: tuple[int, ...] = field(repr=False)
    others: tuple[int, ...] = field(repr=False)
    members: Mask = field(repr=False)
    rule: SliceRule = field(repr=False)

    @property
    def confirmed(self) -> bool:
        return self.verdict == "confirmed"


@dataclass(frozen=True)
class ClassSummary:
    """``could_miss`` is the share of the class below which a slice would often go unconfirmed,
    even with half the class's accuracy. It is 1 if a slice of any size would."""

    label: int
    size: int
    accuracy: float
    interval: tuple[float, float]
    could_miss: float


@dataclass(frozen=True)
class Portrait:
    """``examples`` are random rows of a class that the model gets right.

    ``traits`` and ``words`` set the rows that it takes for this class apart from all the others.
    """

    label: int
    examples: tuple[int, ...]
    traits: tuple[Trait, ...]
    words: tuple[Trait, ...]


@dataclass(frozen=True, eq=False)
class Removal:
    """The probability of the model's answer, with and without what matters most to it."""

    before: float
    after: float
    changed: bool


@dataclass(frozen=True, eq=False)
class CoveredImage(Removal):
    """On a grid: the fall in log-odds when a cell is covered, and the cells that gave ``after``."""

    falls: Reals
    region: Mask


@dataclass(frozen=True, eq=False)
class ShortenedText(Removal):
    """The fall in log-odds without each word, and the words without which the answer changes."""

    falls: Mapping[str, float]
    changing: frozenset[str]

    @property
    def word(self) -> str:
        """The one that gave ``after``."""
        return max(self.falls, key=self.falls.__getitem__)


@dataclass(frozen=True, eq=False)
class Findings:
    """The fields of a ``Diagnosis``, from which its sentences and its page are written."""

    slices: tuple[Slice, ...]
    classes: tuple[str, ...]
    by_class: tuple[ClassSummary, ...]
    notes: tuple[str, ...]
    subjects: int
    alpha: float
    min_gap: float
    seed: int
    labels: Codes = field(repr=False)
    predictions: Codes = field(repr=False)
    confirming: Mask = field(repr=False)
    texts: Sequence[str] | None = field(default=None, repr=False)
    pictures: Mapping[int, Picture] = field(default_factory=dict, repr=False)
    source: str = ""
    splits: tuple[str, ...] = ()
    portraits: tuple[Portrait, ...] = field(default=(), repr=False)
    removals: Mapping[int, Removal] = field(default_factory=dict, repr=False)

    def removals_of(self, portrait: Portrait) -> list[Removal]:
        return [self.removals[row] for row in portrait.examples if row in self.removals]

    @property
    def labelled(self) -> int:
        """The number of rows, less those whose label is -1 because they had none."""
        return int((self.labels >= 0).sum())

    @property
    def confirmed(self) -> tuple[Slice, ...]:
        return tuple(each for each in self.slices if each.confirmed)

    @property
    def accuracy(self) -> float:
        return float((self.labels == self.predictions).sum() / self.labelled)

    @property
    def could_miss(self) -> float:
        """The largest ``could_miss`` of any class."""
        return max(each.could_miss for each in self.by_class)
