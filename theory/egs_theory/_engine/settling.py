"""The entry point."""

import math
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from egs_theory._engine import generators, places
from egs_theory._engine.claim import Claim
from egs_theory._engine.clock import Clock, OutOfTime
from egs_theory._engine.inquiry import Inquiry
from egs_theory._engine.invariants import Induction, Invariant, settle_invariant
from egs_theory._engine.outcome import Outcome
from egs_theory._engine.premises import repairing_premise
from egs_theory._engine.searching.drawn import search_drawn
from egs_theory._engine.searching.floats import FLOAT_TYPES, search_floats
from egs_theory._engine.self_settling import SelfSettling
from egs_theory._engine.sizes import Sizes

# Tracing replaces methods of Tensor and the default dtype, which all threads share.
_ONE_AT_A_TIME = threading.RLock()
_TOO_LATE = Outcome("undecided", "There was no answer within the time limit.")


def settle(
    conjecture: Callable[..., Any] | Invariant | SelfSettling,
    *,
    examples: int = 500,
    timeout: float = 10,
    sizes: Mapping[str, int | tuple[int, int | None]] | None = None,
    dtype: torch.dtype | None = None,
    suggest: bool = True,
) -> Outcome:
    """Prove ``conjecture`` for all values of its parameters, or find a small counterexample.

    Args:
        conjecture: A function that returns a condition or ``given(...).then(...)``, or an
            :class:`Invariant`. Each parameter is annotated with its shape or its range; one
            that is not is any real number.
        examples: About how many inputs are drawn.
        timeout: The limit on the whole call, in seconds of processor time.
        sizes: For each named axis, a size or an inclusive range. An axis that is left out has
            every size from 1, and ``(2, None)`` is every size from 2.
        dtype: Ask about floats of this type, as torch computes them. This never proves.
        suggest: For a false claim, look for a simple premise under which it is proved.

    Raises:
        ClaimError: If the claim always raises, returns no condition or has an unknown annotation.
    """
    if not callable(conjecture) and not isinstance(conjecture, Invariant | SelfSettling):
        raise TypeError(f"conjecture must be a function, but got {conjecture!r}.")
    if not isinstance(examples, int) or examples < 1:
        raise ValueError(f"examples must be a positive integer, but got {examples!r}.")
    if not (math.isfinite(timeout) and 0 < timeout <= 86400):
        raise ValueError(f"timeout must be above 0 and at most 86400 seconds, but got {timeout}.")
    if dtype is not None and dtype not in FLOAT_TYPES:
        raise ValueError(
            f"dtype must be one of {', '.join(map(str, FLOAT_TYPES))}, but got {dtype!r}."
        )

    if isinstance(conjecture, SelfSettling):
        if sizes is not None or dtype is not None:
            raise ValueError("A property takes its sizes and its dtype from its example inputs.")
        clock = Clock(timeout)
        with _ONE_AT_A_TIME, generators.kept(), suppress(OutOfTime), clock.interrupting():
            return conjecture.decide(examples, clock)
        return _TOO_LATE

    def settle_claim(claim: Claim, ranges: Sizes, clock: Clock, prove: bool = True) -> Outcome:
        try:
            if any(parameter.domain.drawn is not None for parameter in claim.parameters.values()):
                return search_drawn(claim, examples, clock)
            if dtype is not None:
                return search_floats(claim, ranges, dtype, examples, clock)
            return Inquiry(claim, ranges, examples if prove else min(examples, 30), clock).outcome(
                prove=prove
            )
        except OutOfTime:
            return _TOO_LATE

    with _ONE_AT_A_TIME, generators.kept():
        if isinstance(conjecture, Invariant):
            induction = Induction(conjecture)
            claim = induction.claim(conjecture.holds, induction.parameters)
        else:
            claim = Claim.of(conjecture)
        ranges = Sizes(claim.parameters.values(), sizes)
        place = places.of_function(getattr(conjecture, "holds", conjecture))
        clock, outcome = Clock(timeout), _TOO_LATE
        with suppress(OutOfTime), clock.interrupting():
            if isinstance(conjecture, Invariant):
                outcome = settle_invariant(induction, ranges, clock, settle_claim)
            else:
                outcome = settle_claim(claim, ranges, clock)
                if suggest and outcome.verdict == "false" and dtype is None:
                    premise = repairing_premise(claim, ranges, outcome, clock)
                    outcome = replace(outcome, premise=premise)
        return _placed(outcome, place)


def _placed(outcome: Outcome, start: str | None) -> Outcome:
    """What has no line of its own to name gets the line where the claim starts."""
    if outcome.verdict != "undecided" or outcome.place:
        return outcome
    return replace(outcome, place=places.named_in(outcome.reason) or start)
