"""A repair as one HTML page: each group before and after, and rows that were fixed and broken."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from egs.io import pages
from egs_diagnosis import _wording
from egs_diagnosis._arrays import Codes
from egs_diagnosis.examples import Example
from egs_diagnosis.mending import Outcome

_SHOWN = 12
_PIXELS, _CHARACTERS = 192, 400


def render(
    outcome: Outcome,
    source: str,
    labels: Codes,
    example: Callable[[int], Example],
    scores: Mapping[str, Any],
    notes: Sequence[str],
) -> str:
    """``labels`` and ``example`` are of the rows that ``outcome.comparison`` was made on.

    ``scores`` has, for other splits, each metric of the "original" model and the "repaired" one.
    """

    def some(rows: Codes) -> list[dict[str, Any]]:
        drawn = np.random.default_rng(0).permutation(rows)[:_SHOWN].tolist()
        return [
            example(row).for_page(_PIXELS, _CHARACTERS)
            | {"class": outcome.head.classes[labels[row]]}
            for row in sorted(drawn, key=labels.__getitem__)
        ]

    compared = outcome.comparison
    page = pages.render(
        "egs_diagnosis",
        "repair.html",
        outcome=outcome,
        compared=compared,
        fixed=some(compared.fixed) if compared else [],
        broken=some(compared.broken) if compared else [],
        source=source,
        scores=scores,
        notes=notes,
        say=_wording,
    )
    # A file's name need not be UTF-8, and the page must be.
    return page.encode(errors="replace").decode()
