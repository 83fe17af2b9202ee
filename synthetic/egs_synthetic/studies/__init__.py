"""The studies. Each asks one question, and answers with rows, sentences and a figure."""

from typing import Any

from egs_synthetic.studies import (
    ablations,
    collapse,
    controls,
    escape_routes,
    evidence,
    gate_precision,
    margins,
    mean_field,
    phase_diagram,
    recommended,
    regimes,
)
from egs_synthetic.studies._measure import Arm, Reading, Table, Trial, measure, worst_only
from egs_synthetic.studies._study import Answer, Progress, Study, StudySettings

STUDIES: dict[str, Study[Any]] = {
    study.name: study
    for study in (
        regimes.STUDY,
        phase_diagram.STUDY,
        controls.STUDY,
        gate_precision.STUDY,
        ablations.STUDY,
        evidence.STUDY,
        escape_routes.STUDY,
        margins.STUDY,
        collapse.STUDY,
        mean_field.STUDY,
        recommended.STUDY,
    )
}

__all__ = [
    "STUDIES",
    "Answer",
    "Arm",
    "Progress",
    "Reading",
    "Study",
    "StudySettings",
    "Table",
    "Trial",
    "measure",
    "worst_only",
]
