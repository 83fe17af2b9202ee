"""Claims about every step of an update."""

import math
from typing import Annotated

import pytest
import torch
from jaxtyping import Float
from torch import Tensor

from egs_theory import ClaimError, Count, Invariant, Positive, Rate, Unit, given, implies, settle

pytestmark = pytest.mark.slow

Vector = Float[Tensor, "N"]
Scalar = Float[Tensor, ""]


def quickly(invariant):
    return settle(invariant, examples=40, timeout=600)


def average(limit):
    def holds(m: Vector, beta: Unit):
        return m.abs() <= limit

    def update(m, beta, g: Vector):
        return given(g.abs() <= 1).then({"m": beta * m + (1 - beta) * g})

    return Invariant(holds, start=lambda: {"m": 0}, update=update)


def test_an_invariant_is_proved_or_refuted_by_a_run():
    assert quickly(average(1)).verdict == "true"
    outcome = quickly(average(0.5))
    assert (outcome.verdict, "by step 1" in outcome.reason) == ("false", True)
    assert outcome.counterexample.keys() == {"beta", "g_1"}
    with pytest.raises(AssertionError, match="fails at step 1"):
        exec(outcome.script, {})


def test_an_invariant_with_a_step_count():
    def holds(m: Scalar, g: Scalar, beta: Rate, t: Count):
        return m == (1 - beta**t) * g, implies(t > 0, beta**t < 1)

    def update(m, g, beta, t):
        return {"m": beta * m + (1 - beta) * g, "t": t + 1}

    assert quickly(Invariant(holds, lambda: {"m": 0, "t": 0}, update)).verdict == "true"


def test_a_step_that_fails_only_from_unreachable_states_refutes_nothing():
    outcome = quickly(Invariant(lambda x: x != -1, lambda: {"x": 0}, lambda x: {"x": x + 1}))
    assert (outcome.verdict, outcome.parts["step"].verdict) == ("undecided", "false")


def test_a_failure_after_many_steps_is_reached():
    outcome = quickly(Invariant(lambda x: x != 20, lambda: {"x": 0}, lambda x: {"x": x + 1}))
    assert outcome.verdict == "false"


def test_a_range_may_be_stated_in_any_of_the_functions():
    def annotated(x, beta: Rate):
        return {"x": beta * x}

    def bounded(beta):
        return given(beta > 0, beta < 1).then({"x": 1})

    def plain(x, beta):
        return {"x": beta * x}

    def clashing(x, beta: Positive):
        return x <= 1

    for start, update in [(lambda: {"x": 1}, annotated), (bounded, plain)]:
        assert quickly(Invariant(lambda x, beta: abs(x) <= 1, start, update)).verdict == "true"
    with pytest.raises(ClaimError, match="beta has two"):
        quickly(Invariant(clashing, bounded, annotated))


def test_an_infinite_start_is_neither_a_failure_nor_covered_by_the_step():
    def improved(best: Scalar, loss: Annotated[Scalar, Positive]):
        return {"best": torch.minimum(best, loss)}

    for update in (improved, lambda best: {"best": best - best + 1}):
        outcome = quickly(Invariant(lambda best: best > 0, lambda: {"best": math.inf}, update))
        assert (outcome.verdict, "infinite" in outcome.reason) == ("undecided", True)


@pytest.mark.parametrize(("keep", "verdict"), [(torch.clone, "true"), (lambda w: w, "false")])
def test_parts_of_the_state_that_share_memory(keep, verdict):
    def update(weight: Scalar, best: Scalar, gradient: Scalar):
        weight.data -= gradient
        return {"weight": weight, "best": keep(weight) if weight < best else best}

    start = lambda: {"weight": torch.tensor(0.0), "best": torch.tensor(0.0)}  # noqa: E731
    assert quickly(Invariant(lambda weight, best: best <= 0, start, update)).verdict == verdict


def test_a_change_in_place_counts_although_it_is_not_returned():
    def update(w: Scalar, steps: Count):
        w.sub_(1)
        return {"steps": steps + 1}

    invariant = Invariant(lambda w, steps: w >= 0, lambda: {"w": 1, "steps": 0}, update)
    assert quickly(invariant).verdict == "false"


def test_an_update_may_call_the_state_a_bare_tensor():
    def bounded(total: Float[Tensor, "2"]):
        return total.abs() <= 1

    def halve(total: Tensor):
        return {"total": total / 2}

    def add(total: Tensor, x: Tensor):
        return {"total": total + x}

    assert settle(Invariant(bounded, lambda: {"total": 1}, halve))
    with pytest.raises(ClaimError, match="parameter x is annotated"):
        settle(Invariant(bounded, lambda: {"total": 1}, add))


def test_a_premise_may_stand_alone_in_an_update():
    def update(m, g):
        given(abs(g) <= 1)
        return {"m": (m + g) / 2}

    assert quickly(Invariant(lambda m: abs(m) <= 1, lambda: {"m": 0}, update))
    assert quickly(Invariant(lambda m: abs(m) <= 0.9, lambda: {"m": 0}, update)).verdict == "false"
