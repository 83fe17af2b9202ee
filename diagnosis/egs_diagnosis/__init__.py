"""Find the shortcut that a trained model takes, and mend it."""

from egs_diagnosis._diagnose import diagnose
from egs_diagnosis._findings import ClassSummary, Slice, Trait
from egs_diagnosis._repair.head import Head
from egs_diagnosis._repair.rows import check_repairable
from egs_diagnosis._report import Diagnosis
from egs_diagnosis.adapter.embedding import Embedded, embed
from egs_diagnosis.adapter.pictures import grad_cam
from egs_diagnosis.mending import Repair, repair
from egs_diagnosis.rule import SliceRule

__all__ = [
    "ClassSummary",
    "Diagnosis",
    "Embedded",
    "Head",
    "Repair",
    "Slice",
    "SliceRule",
    "Trait",
    "check_repairable",
    "diagnose",
    "embed",
    "grad_cam",
    "repair",
]
