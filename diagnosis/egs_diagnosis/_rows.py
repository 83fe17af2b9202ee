"""The rows under diagnosis, and their division into a searching and a confirming half."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from egs.io import InputError
from egs.io.arrays import check_features
from egs_diagnosis import _arrays
from egs_diagnosis._arrays import Codes, Mask, Reals

FEWEST_ROWS = 40
FEWEST_SUBJECTS = 8


@dataclass(frozen=True)
class Rows:
    features: NDArray[Any]
    labels: Codes
    probabilities: Reals
    predictions: Codes
    errors: Mask
    subjects: Codes
    classes: tuple[str, ...]

    @classmethod
    def of(
        cls,
        features: Any,
        labels: Any,
        probabilities: Any,
        subjects: Any | None = None,
        classes: Sequence[Any] | None = None,
    ) -> Self:
        matrix = check_features(features)
        count = len(matrix)
        table = _arrays.check_probabilities(probabilities, count)
        if count < FEWEST_ROWS:
            raise InputError(
                f"Too few rows: a diagnosis needs at least {FEWEST_ROWS}, half to search and half "
                f"to confirm, but got {count}."
            )
        predictions = table.argmax(1)
        codes, names = _arrays.check_labels(labels, count, classes, table.shape[1], predictions)
        subject_codes = _arrays.check_subjects(subjects, matrix)
        if (found := subject_codes.max() + 1) < FEWEST_SUBJECTS:
            raise InputError(
                f"Too few subjects: a diagnosis needs at least {FEWEST_SUBJECTS}, half to search "
                f"and half to confirm, but got {found}."
            )
        return cls(matrix, codes, table, predictions, predictions != codes, subject_codes, names)

    def confirming_half(self, seed: int) -> Mask:
        """Whole subjects, dealt so that both halves get like shares of each class and its errors.

        The features play no part, so where errors are unrelated to them, they still are in each
        half, and the tests stay valid.
        """
        random, sizes = np.random.default_rng(seed), np.bincount(self.subjects)
        first_rows = np.unique(self.subjects, return_index=True)[1]
        error_rates = np.bincount(self.subjects, self.errors) / sizes
        keys = (
            random.random(len(sizes)),
            sizes,
            (4 * error_rates).round(),
            self.labels[first_rows],
        )
        # Neighbours in this order are alike, and a coin sends one of each pair either way.
        coins = random.integers(2, size=(len(sizes) + 1) // 2).astype(bool)
        confirming = np.empty(len(sizes), dtype=bool)
        confirming[np.lexsort(keys)] = np.column_stack([coins, ~coins]).ravel()[: len(sizes)]
        return confirming[self.subjects]
