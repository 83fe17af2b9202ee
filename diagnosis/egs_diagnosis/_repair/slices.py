"""The slices that the user confirmed or rejected, among the training rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from egs.io import InputError
from egs.io.arrays import as_array
from egs_diagnosis._arrays import Codes, Mask, Reals


@dataclass(frozen=True)
class Judged:
    """A slice's members among the training rows. Its class is ``label``."""

    members: Mask
    label: int
    rule: Any = None  # It finds the members among other rows. A mask has none.

    def stands_for(self, conflict: Reals, labels: Codes) -> bool:
        """Whether it is the attribute's conflicting group in its class, and not a corner of it."""
        inside, whole = conflict[self.members], conflict[labels == self.label]
        # A rule for a slice is blunt, and takes in some ordinary rows too.
        is_enriched = inside.mean() > min(0.5, 2 * whole.mean())
        return bool(is_enriched and inside.sum() >= 0.25 * whole.sum())


def check_slices(
    name: str, slices: Iterable[Any], features: Any, labels: Codes, classes: tuple[str, ...]
) -> list[Judged]:
    """Each is a slice from ``diagnose``, its rule, or a mask over the rows of one class."""
    judged = []
    for index, item in enumerate(slices):
        rule = getattr(item, "rule", item)
        if hasattr(rule, "scores"):
            members = (rule.scores(features) > 0) & (labels == _position(rule, classes))
        else:
            members = as_array(name, item)
            if members.dtype != bool or members.shape != labels.shape:
                raise InputError(
                    f"{name} must be a list of slices from diagnose, or of boolean masks over the "
                    f"{len(labels):,} rows, but item {index} is neither."
                )
            rule = None
        found = np.unique(labels[members & (labels >= 0)])
        if not len(found):
            raise InputError(
                f"No training row lies in the slice {name}[{index}], so there is nothing to learn "
                "it from. Leave it out, or add rows like its members."
            )
        judged += [Judged(members & (labels == label), int(label), rule) for label in found]
    return judged


def _position(rule: Any, classes: tuple[str, ...]) -> int:
    if rule.name in classes:
        return classes.index(rule.name)
    if classes == tuple(map(str, range(len(classes)))) and rule.label < len(classes):
        return int(rule.label)
    raise InputError(f"A slice is of the class {rule.name!r}, which these labels do not have.")


def emphasis(slices: list[Judged], labels: Codes) -> Reals | None:
    """Weights for the rows, by which each slice weighs as much as the rest of its class."""
    if not slices:
        return None
    weights = np.ones(len(labels))
    for item in slices:
        rest = np.count_nonzero(labels == item.label) - item.members.sum()
        weights[item.members] = np.maximum(weights[item.members], rest / item.members.sum())
    return weights
