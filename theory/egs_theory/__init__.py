"""The theory of EGS, checked by machine: claims, conjectures, conformance and a live monitor."""

from egs_theory import properties
from egs_theory._conformance import assert_conforms, check_implementation
from egs_theory._engine import (
    Below,
    Bit,
    ClaimError,
    Count,
    Coverage,
    Invariant,
    NonNegative,
    Outcome,
    Positive,
    Rate,
    Real,
    Unit,
    given,
    implies,
    settle,
    where,
)
from egs_theory._measuring import Measurement, measure
from egs_theory._monitor import Monitor
from egs_theory._strategies import Case, Percent, Row
from egs_theory.claims import verify
from egs_theory.ledger import Ledger, html_report

__all__ = [
    "Below",
    "Bit",
    "Case",
    "ClaimError",
    "Count",
    "Coverage",
    "Invariant",
    "Ledger",
    "Measurement",
    "Monitor",
    "NonNegative",
    "Outcome",
    "Percent",
    "Positive",
    "Rate",
    "Real",
    "Row",
    "Unit",
    "assert_conforms",
    "check_implementation",
    "given",
    "html_report",
    "implies",
    "measure",
    "properties",
    "settle",
    "verify",
    "where",
]
