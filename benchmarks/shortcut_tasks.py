"""Thirty tasks on real frozen features, with and without a shortcut.

python benchmarks/shortcut_tasks.py   # lists them; EGS_TEST_DATA names the data folder

A task keeps its source's own splits, or takes two thirds of every group for training. One with a
``strength`` then drops training rows until that share of each class has the class's own attribute.
Test rows are never dropped. A third are set aside from the design of ``diagnose``, but not of
``repair``, which is measured on the tasks of ``repair_data.py``.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from egs_tables.features import FeatureFile, read_features

Codes = NDArray[np.int64]
Merge = tuple[str, ...]  # one entry for each new value: the old values that it joins, with spaces


class Rows(NamedTuple):
    features: NDArray[np.float32]
    labels: Codes
    attributes: Codes

    @property
    def groups(self) -> Codes:
        return self.labels * (int(self.attributes.max()) + 1) + self.attributes

    def worst_group(self, predictions: NDArray[Any]) -> float:
        correct, groups = predictions == self.labels, self.groups
        return min(float(correct[groups == group].mean()) for group in np.unique(groups))


@dataclass(frozen=True)
class Task:
    source: str
    shortcut: bool
    classes: Merge = ()  # by default, every value is its own class
    attributes: Merge = ()
    strength: float | None = None
    own_splits: bool = False
    pool: tuple[str, ...] = ()  # the source's splits to draw from; by default, all
    swapped: bool = False  # the source's attribute is the class, and its class the attribute
    class_shares: tuple[float, ...] = ()  # how much of each class's training rows to keep
    rows: int | None = None  # the most training rows to keep
    label_noise: float = 0.0  # the share of training labels that are changed at random
    set_aside: bool = False

    def load(self, seed: int = 0) -> tuple[Rows, Rows]:
        """The training rows and the test rows."""
        source, random = _read(self.source), np.random.default_rng(seed)
        by_class = source.labels, source.classes
        by_attribute: tuple[Codes, tuple[str, ...]] = np.zeros_like(source.labels), ("none",)
        if source.attribute_names:
            by_attribute = source.attributes[:, 0], source.attribute_values[0]
        if self.swapped:
            by_class, by_attribute = by_attribute, by_class
        labels = _merged(*by_class, self.classes)
        attributes = _merged(*by_attribute, self.attributes)
        usable = (labels >= 0) & (attributes >= 0)
        if self.pool:
            usable &= np.isin(np.asarray(source.split), self.pool)

        if self.own_splits:
            train = np.flatnonzero(usable & (source.split == "train"))
            test = np.flatnonzero(usable & (source.split == "test"))
        else:
            rows = random.permutation(np.flatnonzero(usable))
            rows = rows[np.lexsort((attributes[rows], labels[rows]))]
            train, test = np.delete(rows, np.s_[::3]), rows[::3]
        train = random.permutation(train)
        kept = [
            self._thin(train[labels[train] == label], label, attributes)
            for label in range(labels.max() + 1)
        ]
        train = random.permutation(np.concatenate(kept))[: self.rows]

        shown = labels[train]
        changed = random.random(len(train)) < self.label_noise
        shown[changed] += random.integers(1, len(kept), changed.sum())
        features = source.features
        return (
            Rows(features[train].astype(np.float32), shown % len(kept), attributes[train]),
            Rows(features[test].astype(np.float32), labels[test], attributes[test]),
        )

    def _thin(self, rows: Codes, label: int, attributes: Codes) -> Codes:
        """As many of one class's rows as the strength allows. Class k owns attribute k mod A."""
        if self.strength is not None:
            values = int(attributes.max()) + 1
            shares = np.full(values, (1 - self.strength) / (values - 1))
            shares[label % values] = self.strength
            cells = [rows[attributes[rows] == value] for value in range(values)]
            total = min(len(cell) / share for cell, share in zip(cells, shares, strict=True))
        else:
            cells, shares, total = [rows], np.ones(1), len(rows)
        if self.class_shares:
            total *= self.class_shares[label]
        return np.concatenate(
            [cell[: round(total * share)] for cell, share in zip(cells, shares, strict=True)]
        )


@cache
def _read(source: str) -> FeatureFile:
    folder = os.environ.get("EGS_TEST_DATA")
    if not folder:
        raise SystemExit("Set EGS_TEST_DATA to the folder that holds features/.")
    written = Path(folder) / "features" / source / "features.npz"  # as `egs features` names it
    return read_features(written if written.exists() else written.parent.with_suffix(".npz"))


def _merged(codes: Codes, names: Sequence[str], merge: Merge) -> Codes:
    """Number the merged values from 0. A value that ``merge`` leaves out gets -1."""
    if not merge:
        return codes
    new_code = {name: code for code, joined in enumerate(merge) for name in joined.split()}
    return np.array([new_code.get(name, -1) for name in names])[codes]


BIRDS, PACS, EDOS, BAR = "waterbirds-resnet50", "pacs-resnet18", "edos-minilm", "bar-resnet50"
BALANCED = ("val", "test")  # in these splits of Waterbirds, the background says nothing
ANIMALS = ("dog elephant", "giraffe horse")
OTHER_ANIMALS = ("dog giraffe", "elephant horse")
FOUR_ANIMALS = ("dog", "elephant", "giraffe", "horse")
DRAWN = ("photo art_painting", "cartoon sketch")
PAINTING = "art_painting"

TASKS = {
    # With a shortcut.
    "waterbirds": Task(BIRDS, True, own_splits=True),
    "waterbirds-800-rows": Task(BIRDS, True, own_splits=True, rows=800),
    "waterbirds-85": Task(BIRDS, True, strength=0.85, pool=BALANCED),
    "backgrounds-95": Task(BIRDS, True, own_splits=True, swapped=True),
    "animals-photo-sketch-95": Task(PACS, True, ANIMALS, ("photo", "sketch"), 0.95),
    "animals-painting-cartoon-95": Task(PACS, True, ANIMALS, (PAINTING, "cartoon"), 0.95),
    "animals-drawn-90": Task(PACS, True, ANIMALS, DRAWN, 0.9),
    "dog-horse-80": Task(PACS, True, ("dog", "horse"), ("cartoon", "sketch"), 0.8),
    "four-animals-four-styles-90": Task(PACS, True, FOUR_ANIMALS, (), 0.9),
    "seven-classes-drawn-95": Task(PACS, True, (), DRAWN, 0.95),
    "edos": Task(EDOS, True, own_splits=True),
    "edos-90": Task(EDOS, True, strength=0.9),
    # Without one, or with no conflicting rows to learn from (BAR).
    "waterbirds-balanced": Task(BIRDS, False, pool=BALANCED),
    "waterbirds-noisy-labels": Task(BIRDS, False, pool=BALANCED, rows=2500, label_noise=0.1),
    "animals-drawn": Task(PACS, False, ANIMALS, DRAWN),
    "animals-300-rows": Task(PACS, False, ANIMALS, (PAINTING, "cartoon"), 0.5, rows=300),
    "seven-classes": Task(PACS, False),
    "styles": Task(PACS, False, (), ANIMALS, swapped=True),
    "edos-50": Task(EDOS, False, strength=0.5),
    "bar": Task(BAR, False, own_splits=True),
    # Set aside.
    "waterbirds-98": Task(BIRDS, True, strength=0.98, set_aside=True),
    "waterbirds-rare-class-90": Task(
        BIRDS, True, strength=0.9, class_shares=(1, 0.3), set_aside=True
    ),
    "other-animals-photo-cartoon-90": Task(
        PACS, True, OTHER_ANIMALS, ("photo", "cartoon"), 0.9, set_aside=True
    ),
    "elephant-horse-95": Task(
        PACS, True, ("elephant", "horse"), (PAINTING, "sketch"), 0.95, set_aside=True
    ),
    "three-classes-three-styles-85": Task(
        PACS,
        True,
        ("person", "dog", "giraffe"),
        (PAINTING, "cartoon", "sketch"),
        0.85,
        set_aside=True,
    ),
    "four-animals-drawn-90": Task(PACS, True, FOUR_ANIMALS, DRAWN, 0.9, set_aside=True),
    "edos-80": Task(EDOS, True, strength=0.8, rows=4000, set_aside=True),
    "backgrounds-balanced": Task(BIRDS, False, pool=BALANCED, swapped=True, set_aside=True),
    "four-animals-unbalanced": Task(
        PACS, False, FOUR_ANIMALS, DRAWN, 0.5, class_shares=(1, 0.5, 0.25, 0.1), set_aside=True
    ),
    "other-animals-noisy-labels": Task(
        PACS, False, OTHER_ANIMALS, DRAWN, 0.5, label_noise=0.05, set_aside=True
    ),
}


def main() -> None:
    for name, task in TASKS.items():
        train, test = task.load()
        print(
            f"{name:32} {'shortcut' if task.shortcut else 'none':8} "
            f"{train.labels.max() + 1} classes, {len(train.labels):6,} training rows, smallest "
            f"group {np.bincount(train.groups).min():4} in training and "
            f"{np.bincount(test.groups).min():4} in test{', set aside' if task.set_aside else ''}"
        )


if __name__ == "__main__":
    main()
