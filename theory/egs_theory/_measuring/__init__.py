"""Verdicts on claims that need an experiment."""

from egs_theory._measuring.experiment import (
    Effect,
    Experiment,
    Measurement,
    measure,
    require_error_rate,
)

__all__ = ["Effect", "Experiment", "Measurement", "measure", "require_error_rate"]
