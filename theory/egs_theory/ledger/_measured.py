"""The check that hands an effect to ``measure``."""

import math
from dataclasses import dataclass, replace
from typing import Any

from egs.io import InputError
from egs.io.code import describe_error
from egs_theory._measuring import Experiment
from egs_theory.ledger._findings import MEASURED, RAISED, Finding, Status

_STATUSES: dict[str, Status] = {
    "supported": "holds",
    "contradicted": "fails",
    "undecided": "undecided",
}


@dataclass(frozen=True, eq=False)
class Measured:
    """A ledger sets ``error_rate`` to this check's share of its own."""

    experiment: Experiment
    title: str
    error_rate: float = 0.05

    def run(self, timeout: float) -> Finding:
        """``max_seeds`` is the only limit, so that no verdict depends on the machine's speed."""
        try:
            found = replace(self.experiment, effect=self._effect).run(self.error_rate)
        except InputError as error:
            detail = " ".join([str(error), *getattr(error, "__notes__", [])])
            return Finding(RAISED, self.title, "undecided", detail, MEASURED)
        return Finding(
            "measure",
            self.title,
            _STATUSES[found.verdict],
            found.reason,
            MEASURED,
            measurement={
                "mean": found.mean,
                "interval": found.interval if math.isfinite(found.interval[0]) else None,
                "seeds": found.seeds,
                "error_rate": found.error_rate,
                "effects": found.effects,
            },
        )

    def _effect(self, seed: Any) -> Any:
        """An exception is caught here, so that its message names the line of the user's file."""
        try:
            return self.experiment.effect(seed)
        except Exception as error:
            raise InputError(f"The effect raised {describe_error(error)}") from error
