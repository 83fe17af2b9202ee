"""Bias severity: the percentage of each class's training examples that conflict with the bias."""

from dataclasses import replace

import numpy as np

from egs.io import InputError
from egs_experiments.data.dataset import Dataset, Images
from egs_experiments.data.groups import conflicts
from egs_experiments.data.splits import lottery


def subsample(dataset: Dataset, severity: float, seed: int) -> Dataset:
    """Drop as few training examples as give every class this severity.

    Each example has a fixed place in a seeded order, so the conflicting examples of a lower
    severity are among those of a higher one. Validation and test stay as they are.
    """
    train = dataset.splits["train"]
    conflicting = conflicts(dataset.attributes, train.labels, train.attributes)
    if conflicting is None:
        raise InputError(
            "data.severity needs attribute labels in the training split, with one value that goes "
            f"with each class. {dataset.name} has no such labels."
        )
    inputs, odds, kept = train.inputs, severity / (100 - severity), list[int]()

    def place(row: int) -> bytes:
        return lottery(seed, inputs.name(row) if isinstance(inputs, Images) else row)

    for label, name in enumerate(dataset.classes):
        aligned, against = (
            sorted(np.flatnonzero((train.labels == label) & side).tolist(), key=place)
            for side in (~conflicting, conflicting)
        )
        if (wanted := round(odds * len(aligned))) <= len(against):
            chosen = aligned, against[:wanted]
        else:
            chosen = aligned[: round(len(against) / odds)], against
        if not all(chosen):
            raise InputError(
                f"data.severity = {severity:g} is a percentage that the class {name!r} cannot "
                f"reach with its {len(aligned):,} aligned and {len(against):,} conflicting "
                "training examples. Choose another severity, or add examples."
            )
        kept += chosen[0] + chosen[1]
    rows = np.array(sorted(kept), np.int64)
    note = (
        f"Subsampling to a bias severity of {severity:g}% keeps {len(rows):,} of {len(train):,} "
        f"training examples, {conflicting[rows].sum():,} of them conflicting. "
        "Results are not comparable with published ones."
    )
    splits = {**dataset.splits, "train": train.take(rows)}
    return replace(dataset, splits=splits, notes=(*dataset.notes, note), severity=severity)
