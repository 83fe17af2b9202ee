"""Proves or refutes claims about PyTorch code. It knows nothing of any one method.

A claim is run once on expressions (``tracing``), which gives formulas (``formulas``). Draws and
the solver suggest counterexamples (``searching``), and only an exact run of the claim's own code
confirms one. A proof (``proving``) counts once the formulas have been held against that code.
``inquiry`` puts these in order.
"""

from egs_theory._engine.conditions import (
    ClaimError,
    Condition,
    given,
    implies,
    is_inside_a_claim,
    where,
)
from egs_theory._engine.invariants import Invariant
from egs_theory._engine.outcome import Coverage, Outcome
from egs_theory._engine.parameters import Below, Bit, Count, NonNegative, Positive, Rate, Real, Unit
from egs_theory._engine.self_settling import SelfSettling
from egs_theory._engine.settling import settle

__all__ = [
    "Below",
    "Bit",
    "ClaimError",
    "Condition",
    "Count",
    "Coverage",
    "Invariant",
    "NonNegative",
    "Outcome",
    "Positive",
    "Rate",
    "Real",
    "SelfSettling",
    "Unit",
    "given",
    "implies",
    "is_inside_a_claim",
    "settle",
    "where",
]
