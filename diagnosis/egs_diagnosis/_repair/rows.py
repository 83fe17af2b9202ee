"""A user's training rows, checked and on principal components, and their plain head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from egs.io import InputError
from egs.io.arrays import as_rows, check_column, check_features
from egs_diagnosis._arrays import Codes, Mask, Reals, check_labels, check_seed, check_subjects
from egs_diagnosis._components import Components
from egs_diagnosis._repair.logistic import FOLDS, Folds, Problem
from egs_diagnosis._repair.slices import Judged, check_slices
from egs_diagnosis.labels import labelled

LEAST_ROWS = 20
LEAST_CLASS_ROWS = 5
_COMPONENTS = 256
_SAMPLED_ROWS = 20_000  # to find the attribute and choose the settings; the head sees every row
_MOST_LOGITS = 200_000_000  # rows × classes, of which a few copies must fit in memory
_LOGITS_FOR_ALL_FOLDS = 400_000
_NEVER = -100.0  # the bias of a class with no rows; the other logits sum to zero


class Rows:
    """``points`` and ``labels`` are of the ``kept`` rows, and labels are places among ``names``.

    Those are the ``classes`` that have rows. ``judged`` lists the rows that are cross-validated.
    """

    def __init__(
        self,
        features: Any,
        labels: Any,
        classes: Sequence[Any] | None,
        subjects: Any | None,
        seed: int,
        *,
        by_position: bool = False,
    ) -> None:
        """With ``by_position``, labels are places among ``classes`` or -1, whatever their names."""
        self._like, self.seed = features, check_seed(seed)
        self._matrix = matrix = as_rows("features", features)
        column = check_column("labels", labels, len(matrix))
        self.kept = kept = column >= 0 if by_position else labelled(column, classes)
        check_features(matrix, unused=~kept)
        positions = np.full(len(matrix), -1)
        by_name = None if by_position else classes
        positions[kept], self.classes = check_labels(column[kept], int(kept.sum()), by_name)
        if by_position:
            positions, self.classes = column, tuple(classes or ())
        self._positions = positions
        self._present, self.labels = np.unique(positions[kept], return_inverse=True)
        self.names = [self.classes[position] for position in self._present]
        self.absent = [self.classes[k] for k in np.setdiff1d(range(len(self.classes)), positions)]
        self.owners = np.unique(check_subjects(subjects, matrix)[kept], return_inverse=True)[1]
        _require_size(self.labels, self.owners)

        count = max(_COMPONENTS, min(len(self.names), 512))
        self.components = Components.fit(matrix, count, seed, np.flatnonzero(kept))
        if not len(self.components.variances):
            raise InputError(
                "Every row has the same features, so no head can tell the classes apart."
            )
        points = self.components.project(matrix)
        self.points: Reals = points if kept.all() else points[kept]
        self.sample = sample = _sample(self.labels, seed)
        folds = FOLDS if len(sample) * len(self.names) <= _LOGITS_FOR_ALL_FOLDS else 2
        self._folds = Folds(self.labels[sample], self.owners[sample], seed, folds)
        self.judged: Codes = sample[self._folds.rows]
        if len(np.unique(self.labels[self.judged])) < 2:
            raise InputError(
                "No head can be tested on subjects that it has not seen, because the classes have "
                "too few. Give at least two subjects of each class."
            )
        self.plain = Problem(self.points, self.labels, len(self.names))
        self._penalty, logits = self._folds.tune(self.plain.take(sample))
        self.plain_correct: Mask = logits.argmax(1) == self.labels[self.judged]
        self.plain_head = self.plain.fit(self._whole_penalty, self._folds.last_head)

    @property
    def _whole_penalty(self) -> float:
        """The penalty stands for a prior, whose weight falls as rows are added."""
        return self._penalty * len(self.sample) / len(self.labels)

    def slices(self, name: str, given: Sequence[Any]) -> list[Judged]:
        return [
            Judged(item.members[self.kept], int(self._present.searchsorted(item.label)), item.rule)
            for item in check_slices(name, given, self._matrix, self._positions, self.classes)
        ]

    def cross_validate(self, problem: Problem, stiffness: float) -> Mask:
        """Which of ``judged`` a head gets right that did not see them.

        Its penalty is ``stiffness`` times the plain head's.
        """
        logits = self._folds.logits(problem.take(self.sample), stiffness * self._penalty)
        correct: Mask = logits.argmax(1) == self.labels[self.judged]
        return correct

    def fit(self, problem: Problem, stiffness: float = 1.0) -> tuple[Reals, Reals]:
        """The weight and the bias, on the features and with an output for each of ``classes``."""
        head = self.plain_head
        if problem is not self.plain:
            head = problem.fit(stiffness * self._whole_penalty, head)
        weight = np.zeros((len(self.classes), len(self.components.mean)))
        bias = np.full(len(self.classes), _NEVER)
        lifted = self.components.on_features(head[:, :-1], head[:, -1])
        weight[self._present], bias[self._present] = lifted
        return weight, bias

    def like_features(self, values: Reals) -> Any:
        """In the type, and on the device, that can multiply the features."""
        if isinstance(self._like, torch.Tensor):
            dtype = self._like.dtype if self._like.is_floating_point() else torch.float32
            return torch.tensor(values, dtype=dtype, device=self._like.device)
        return values.astype(np.result_type(self._matrix.dtype, np.float32))


def check_repairable(labels: Any, subjects: Any | None = None) -> None:
    """Raise the ``InputError`` that ``repair`` would for too few rows or subjects."""
    kept = labelled(column := check_column("labels", labels))
    positions, _ = check_labels(column[kept], int(kept.sum()))
    _, codes = np.unique(positions, return_inverse=True)
    owners = np.arange(len(kept)) if subjects is None else check_subjects(subjects, column)
    _require_size(codes, owners[kept])


def _require_size(codes: Codes, owners: Codes) -> None:
    counts = np.sort(np.bincount(codes))
    if len(codes) < LEAST_ROWS or counts[-2] < LEAST_CLASS_ROWS:
        raise InputError(
            f"Too few rows: repair needs {LEAST_ROWS}, and {LEAST_CLASS_ROWS} in each of two "
            f"classes. There are {len(codes):,}, and the second largest class has {counts[-2]:,}."
        )
    if len(codes) * len(counts) > _MOST_LOGITS:
        raise InputError(
            f"{len(codes):,} rows × {len(counts):,} classes is over the limit of "
            f"{_MOST_LOGITS:,}. Give a sample of the rows."
        )
    if owners.max() + 1 < FOLDS:
        raise InputError(
            f"Cross-validation needs {FOLDS} subjects, but there are {owners.max() + 1}."
        )


def _sample(codes: Codes, seed: int) -> Codes:
    """Rows taken from each class in turn, so that small classes stay whole."""
    if len(codes) <= _SAMPLED_ROWS:
        return np.arange(len(codes))
    order = np.random.default_rng(seed).permutation(len(codes))
    order = order[np.argsort(codes[order], kind="stable")]
    rank_in_class = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return np.sort(order[np.argsort(rank_in_class, kind="stable")[:_SAMPLED_ROWS]])
