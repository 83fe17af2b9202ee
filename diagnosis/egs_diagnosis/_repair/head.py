"""What ``repair`` returns: an ordinary linear head, and the account of how it came about."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import torch
from torch import nn

from egs.io import InputError
from egs_diagnosis._arrays import Codes, Mask, Reals
from egs_diagnosis._repair.answers import Answers, choose
from egs_diagnosis._repair.learning import Learning
from egs_diagnosis._repair.verdict import Comparison, Verdict

Evidence: TypeAlias = Literal["none", "weak", "strong", "confirmed", "rejected"]


class Change(NamedTuple):
    """Held-out accuracy of the plain head and of this one. ``margin`` is 95%, on the difference."""

    plain: float
    repaired: float
    margin: float

    @classmethod
    def of(cls, before: Mask, after: Mask, weights: Reals) -> Self:
        shares, changes = weights / weights.sum(dtype=float), after.astype(float) - before
        error = np.linalg.norm(shares * (changes - shares @ changes))
        return cls(float(shares @ before), float(shares @ after), 1.96 * float(error))

    def __str__(self) -> str:
        points = 100 * (self.repaired - self.plain)
        return (
            f"{self.plain:.1%} to {self.repaired:.1%} "
            f"({points:+.1f} ± {100 * self.margin:.1f} points)"
        )


@dataclass(frozen=True, eq=False)
class Head:
    """``features @ weight.T + bias`` gives one logit for each of ``classes``.

    ``weight`` and ``bias`` are tensors if the features were, and otherwise NumPy arrays.
    ``strength`` is the share of the correction that was applied, and 0 is the plain
    class-balanced head, whose ``verdict`` is "unchanged". ``conflict`` holds each training row's
    chance of having an attribute that speaks against its class. The accuracies and
    ``comparison`` are cross-validated, against the plain head. ``print(head)`` tells all.

    ``answers`` holds all that were given, and repeats the repair if passed as ``attributes``.
    ``attributes`` says how well each was learnt, and ``needs_answers`` whether more would help.
    """

    weight: Any = field(repr=False)
    bias: Any = field(repr=False)
    classes: tuple[str, ...]
    evidence: Evidence
    strength: float
    finding: str
    accuracy: Change
    balanced_accuracy: Change
    conflicting_accuracy: Change | None
    conflict: Reals = field(repr=False)
    notes: tuple[str, ...]
    _labels: Codes = field(repr=False)
    verdict: Verdict = "unchanged"
    answers: Answers = field(default_factory=dict, repr=False)
    attributes: tuple[Learning, ...] = ()
    needs_answers: bool = False
    comparison: Comparison | None = field(default=None, repr=False)
    _numbers: Codes | None = field(default=None, repr=False)

    def linear(self) -> nn.Linear:
        """This head as a layer. ``repair(model, loader)`` puts one into a copy of the model."""
        classes, width = self.weight.shape
        layer = nn.Linear(width, classes, device="meta")
        layer.weight = nn.Parameter(_parameter(self.weight))
        layer.bias = nn.Parameter(_parameter(self.bias))
        return layer

    def rows_to_label(self, count: int, seed: int = 0) -> Codes:
        """The training rows whose attributes would tell the most.

        Each class in turn gives a row that probably conflicts with it, and one at random.
        """
        if not isinstance(count, int | np.integer) or count < 0:
            raise InputError(f"count must be a whole number from 0, but got {count!r}.")
        numbers = np.arange(len(self._labels)) if self._numbers is None else self._numbers
        free = (self._labels >= 0) & ~np.isin(numbers, list(self.answers))
        interests = [self.conflict**2, np.ones(len(free))]
        return numbers[choose(self._labels, interests, free, count, np.random.default_rng(seed))]

    def to_dict(self) -> dict[str, Any]:
        """The account, without the weights, ready for JSON."""
        changes = {
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            "conflicting_accuracy": self.conflicting_accuracy,
        }
        return {
            "classes": list(self.classes),
            "verdict": self.verdict,
            "evidence": self.evidence,
            "strength": self.strength,
            "finding": self.finding,
            "cross_validated": {
                name: change._asdict() if change else None for name, change in changes.items()
            },
            "attributes": [each._asdict() for each in self.attributes],
            "needs_answers": self.needs_answers,
            "notes": list(self.notes),
        }

    def __str__(self) -> str:
        lines = [self.finding, *self.notes]
        if self.accuracy.margin == 0 and self.strength == 0:
            return "\n".join([*lines, f"Cross-validated accuracy: {self.accuracy.plain:.1%}."])
        lines += [
            "Cross-validated accuracy, from a plain class-balanced head to this one:",
            f"  all rows          {self.accuracy}",
            f"  mean of classes   {self.balanced_accuracy}",
        ]
        if self.conflicting_accuracy:
            lines.append(f"  conflicting rows  {self.conflicting_accuracy}")
        return "\n".join(lines)


def _parameter(values: Any) -> torch.Tensor:
    return values.clone() if isinstance(values, torch.Tensor) else torch.tensor(values).float()
