"""The images to explain: the user's files, or a split of a run's data set."""

from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from egs.io import InputError
from egs.io.arrays import Codes
from egs_experiments import data
from egs_experiments.data import shapes
from egs_experiments.data.dataset import Dataset, Images, Mask, SplitName
from egs_experiments.data.groups import conflicts
from egs_experiments.inputs.decoding import as_images
from egs_experiments.runtime import randomness
from egs_experiments.trained.known_rows import as_trained
from egs_experiments.trained.run_model import Trained


@dataclass(frozen=True)
class Examples:
    """``masks`` holds ``(N, H, W)`` for each region whose pixels are known."""

    images: Images
    labels: Codes | None = None
    groups: list[str] | None = None
    conflicting: Mask | None = None
    masks: dict[str, NDArray[Any]] | None = None

    def choose(self, count: int, seed: int) -> list[int]:
        """The first files; or each group in turn, at random and with no look at any model."""
        if self.groups is None:
            return list(range(min(count, len(self.images))))
        members: dict[str, list[int]] = {name: [] for name in sorted(set(self.groups))}
        for row in randomness.generator(seed, "explain").permutation(len(self.groups)).tolist():
            members[self.groups[row]].append(row)
        rounds = zip_longest(*members.values())
        rows = [row for each in rounds for row in each if row is not None][:count]
        return sorted(rows, key=self.groups.__getitem__)

    def partner(self, row: int, seed: int) -> int:
        """Another image of the same class, which conflicts with the bias if any is known to."""
        assert self.labels is not None
        others = (self.labels == self.labels[row]) & (np.arange(len(self.labels)) != row)
        if self.conflicting is not None and (others & self.conflicting).any():
            others &= self.conflicting
        pool = np.flatnonzero(others) if others.any() else [row]
        return int(randomness.generator(seed, "partner", row).choice(pool))


def from_split(trained: Trained, path: Path | None, name: SplitName) -> Examples:
    settings = trained.recipe.data
    read = partial(data.read, settings.name, path)
    dataset = as_trained(read, settings.options, trained).dataset
    if not len(split := dataset.splits[name]):
        raise InputError(f"{dataset.source} has no {name} rows. Give another --split.")
    if (images := as_images(split.inputs)) is None or dataset.classes != trained.classes:
        raise InputError(
            f"{dataset.source} does not hold images of this run's classes "
            f"({', '.join(trained.classes[:8])}). Give --data the data set that it was trained on."
        )
    masks = shapes.masks(settings.options, name) if settings.name == "shapes" else None
    conflicting = conflicts(dataset.attributes, split.labels, split.attributes)
    return Examples(images, split.labels, _group_names(dataset, name), conflicting, masks)


def _group_names(dataset: Dataset, name: SplitName) -> list[str]:
    split = dataset.splits[name]
    columns = [np.array(dataset.classes)[split.labels]]
    if split.attributes is not None:
        pairs = zip(dataset.attributes, split.attributes.T, strict=True)
        columns += [np.array(kind.values)[codes] for kind, codes in pairs]
    return [", ".join(parts) for parts in zip(*columns, strict=True)]
