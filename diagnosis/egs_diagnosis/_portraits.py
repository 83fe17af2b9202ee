"""The classes side by side. This shows a shortcut even where no row conflicts with it."""

from collections.abc import Sequence

import numpy as np

from egs_diagnosis._arrays import Codes
from egs_diagnosis._findings import ClassSummary, Portrait
from egs_diagnosis._rows import Rows
from egs_diagnosis._traits import Describer

_MOST_CLASSES = 6
_EXAMPLES = 32
_ROWS_TO_DESCRIBE = 4000


def portray(
    rows: Rows, by_class: Sequence[ClassSummary], describer: Describer, numbers: Codes, seed: int
) -> tuple[Portrait, ...]:
    """``numbers`` are the places of ``rows`` among the user's own."""
    shuffled = np.random.default_rng(seed).permutation(len(rows.labels))
    described = shuffled[:_ROWS_TO_DESCRIBE]
    portraits = []
    for label in sorted(_worth_showing(rows, by_class)):
        right = shuffled[(rows.labels == label)[shuffled] & ~rows.errors[shuffled]]
        first_of_subject = np.sort(np.unique(rows.subjects[right], return_index=True)[1])
        examples = tuple(numbers[right[first_of_subject[:_EXAMPLES]]].tolist())
        # The model's answers are described, since it is these that a shortcut follows.
        answered = rows.predictions[described] == label
        if examples:
            traits, words = (
                tell(described, answered) if answered.any() and not answered.all() else ()
                for tell in (describer.traits, describer.words)
            )
            portraits.append(Portrait(label, examples, traits, words))
    return tuple(portraits)


def _worth_showing(rows: Rows, by_class: Sequence[ClassSummary]) -> list[int]:
    """The least accurate classes, each with the one that it is most often mistaken for."""
    chosen: list[int] = []
    for summary in sorted(by_class, key=lambda each: each.accuracy)[:_MOST_CLASSES]:
        mistakes = rows.predictions[(rows.labels == summary.label) & rows.errors]
        chosen += [summary.label, *([int(np.bincount(mistakes).argmax())] if len(mistakes) else [])]
    return list(dict.fromkeys(chosen))[:_MOST_CLASSES]
