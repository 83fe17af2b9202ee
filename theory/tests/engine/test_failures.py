"""No failure passes in silence."""

import math
import time
import uuid
from typing import Annotated

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from jaxtyping import Float
from scipy import special
from sklearn import metrics, preprocessing
from torch import Tensor, nn

from egs_theory import (
    ClaimError,
    Count,
    Coverage,
    Ledger,
    Outcome,
    Real,
    Row,
    Unit,
    given,
    implies,
    settle,
)
from egs_theory._engine import SelfSettling
from egs_theory._engine.clock import Clock

Vector = Float[Tensor, "3"]


def quickly(claim):
    return settle(claim, examples=20, timeout=600, suggest=False)


pytestmark = pytest.mark.slow


def test_only_a_proof_is_truthy():
    claims = [lambda x: x * x >= 0, lambda x: x > 0, lambda x: x**2 != 2]
    outcomes = [settle(claim, suggest=False) for claim in claims]
    assert [bool(outcome) for outcome in outcomes] == [True, False, False]
    assert [outcome.failed for outcome in outcomes] == [False, True, False]


def checked_log(x):
    assert (x > 0).all(), f"{x} is not positive"
    return x.log()


def close_but_for_one_number(x: Vector):
    torch.testing.assert_close(x.where(x != 1234.5, 0), x)


def only_asserts(x: Vector):
    given(x > 0)
    assert (x.sqrt() > 0).all()


def asserts_outside_its_premises(x: Vector):
    logarithm = checked_log(x)
    return given(x > 1).then(logarithm > 0)


def asserts_inside_its_premises(x: Vector):
    logarithm = checked_log(x)
    return given(x >= 0).then(logarithm < x)


def test_an_assertion_is_part_of_a_claim():
    assert quickly(only_asserts)
    assert quickly(asserts_outside_its_premises)
    assert quickly(asserts_inside_its_premises).counterexample["x"].min() == 0
    outcome = quickly(close_but_for_one_number)
    assert 1234.5 in outcome.counterexample["x"]
    assert outcome.place.startswith("test_failures.py:")


def test_a_lost_return_is_not_taken_for_a_claim_of_assertions():
    def claim(x: Vector):
        checked_log(x.exp()) > 0  # noqa: B015

    with pytest.raises(ClaimError, match="must return a comparison"):
        quickly(claim)


def test_a_run_that_raises_has_failed():
    def first_is_not_zero(row: Row):
        return 1 / row[0] != 0

    for claim in (first_is_not_zero, lambda x: x / x == 1):
        outcome = quickly(claim)
        assert (outcome.verdict, outcome.failed, bool(outcome.candidate)) == (
            "undecided",
            True,
            True,
        )


@pytest.mark.parametrize("batch_first", [False, True])
def test_a_model_too_large_to_trace_is_refuted_by_runs_but_not_by_rounding(batch_first):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=batch_first).eval()

    def rows_are_independent(x: Float[Tensor, "2 48 64"]):
        return layer(x)[:1] == layer(x[:1])

    outcome = quickly(rows_are_independent)
    assert outcome.failed is not batch_first
    if outcome.failed:
        assert "far larger than rounding" in outcome.reason
        assert not rows_are_independent(**outcome.counterexample).all()


@pytest.mark.parametrize(
    "body",
    [
        lambda x: torch.linalg.eigvalsh(x[:, None] * x) >= 0,
        lambda x: torch.fft.ifft(torch.fft.fft(x)).real == x,
        lambda x: torch.special.log_ndtr(100 * x) < 0,
        lambda x: x.i0().tanh() < 1,
    ],
)
def test_rounding_is_no_failure_where_there_are_no_formulas(body):
    def claim(x: Vector):
        return body(x)

    assert not quickly(claim).failed


def test_a_seed_repeats_a_failure_of_dropout():
    def claim(x: Vector):
        return F.dropout(x, 0.1).abs() >= x.abs()

    outcome = quickly(claim)
    torch.manual_seed(outcome.seed)
    assert not claim(**outcome.counterexample).all()
    with pytest.raises(AssertionError, match="The claim fails"):
        exec(outcome.script, {})


@pytest.mark.parametrize("lowest", [-math.inf, -1e9, torch.finfo(torch.float32).min])
def test_a_large_negative_mask_refutes_nothing(lowest):
    def claim(scores: Annotated[Vector, Unit]):
        weights = (scores + scores.new_tensor([0, 0, lowest])).softmax(0)
        return weights[2] == 0, weights[:2] == scores[:2].softmax(0)

    outcome = quickly(claim)
    assert not outcome.failed
    assert outcome if lowest == -math.inf else "too small for floats" in outcome.reason


def test_the_budget_is_not_spent_while_others_have_the_processor():
    clock = Clock(0.05)
    time.sleep(0.1)
    assert clock.left > 0


def test_an_implies_among_the_premises_may_be_ruled_out_by_the_others():
    def by_contradiction(rank: Count, low: Count, energy: Real):
        return given(implies(rank > low, energy > 0), energy < 0).then(rank <= low)

    def says_nothing(x):
        conclusion = implies(x < 0, x == 7)
        return given(x > 0).then(conclusion)

    assert settle(by_contradiction)
    assert "vacuous" in settle(says_nothing).reason


class Stated(SelfSettling):
    statement = "The model is causal."

    def __init__(self, outcome):
        self.outcome = outcome

    def decide(self, examples, clock):
        return self.outcome


def entered(outcome, expect):
    ledger = Ledger("A model")
    ledger.claim("M", source="here", expect=expect)(Stated(outcome))
    return ledger.verify()["M"]


def test_a_claim_may_settle_itself():
    leak = Outcome("false", "It leaks.", {"x": torch.ones(99, 99)}, place="a.py:3", picture="##")
    assert "a.py:3" in str(settle(Stated(leak)))
    assert "shape (99, 99)" in entered(leak, "false").counterexample_text
    proved = entered(Outcome("true", "So.", coverage=Coverage(scope="Any value.")), "true")
    assert (proved.as_expected, proved.checks[0].coverage) == (True, "Any value.")
    with pytest.raises(ValueError, match="example inputs"):
        settle(Stated(leak), sizes={"N": 1})


def test_undecided_does_not_excuse_a_failing_run():
    result = entered(Outcome("undecided", "Hm.", candidate={"x": 1}, failed=True), "undecided")
    assert not result.as_expected
    assert "a run of it fails" in result.surprise
    assert entered(Outcome("undecided", "Hm."), "undecided").as_expected


def test_a_lone_failure_outside_torch_is_shown():
    def has_a_length(x: Vector):
        return np.linalg.norm(np.asarray(x.numpy())) > 0

    outcome = quickly(has_a_length)
    assert "fails on the input shown" in outcome.reason
    assert not has_a_length(**outcome.candidate)


@pytest.mark.parametrize(("offset", "failed"), [(0, False), (1, True)])
def test_a_library_that_draws_an_id_does_not_turn_rounding_into_a_failure(offset, failed):
    def centres(x: Float[Tensor, "9"]):
        uuid.uuid4()
        values = np.asarray(x.numpy())
        return (values - values.mean()).sum() == offset

    assert quickly(centres).failed == failed


@pytest.mark.parametrize(
    "body",
    [
        lambda x: (x + 1000).repeat(99).tanh_() < 1,
        lambda x: torch.full((300,), 1e-30).to(x).add_(1) > 1,
        lambda x: (x.numpy() + 1e17 - 1e17 == x.numpy()).all(),
    ],
)
def test_rounding_in_place_or_in_numpy_refutes_nothing(body):
    def claim(x: Vector):
        return body(x)

    assert quickly(claim).verdict != "false"


def unseen(function, x):
    """As in scikit-learn, whose check of its inputs hides the arithmetic that follows."""
    return bool(function(np.array(x.numpy())))


def test_a_failure_outside_torch_counts_if_it_goes_with_a_tie():
    def has_a_spread(x: Vector):
        return unseen(lambda values: values.max() - values.min() > 0, x)

    def mean_is_at_most_the_largest(x: Vector):
        return unseen(lambda values: values.mean() <= values.max(), x)

    assert quickly(has_a_spread).failed
    assert not settle(mean_is_at_most_the_largest, timeout=600).failed


def standardised(x):
    return preprocessing.StandardScaler().fit_transform(x.numpy()[:, None])


OUTSIDE_TORCH = {
    "a wide gap": (lambda x: metrics.r2_score(x.numpy(), x.flip(0).numpy()) >= 0, "false"),
    "at a tie": (lambda x: math.isclose(standardised(x).std(), 1), "false"),
    "a residue": (lambda x: standardised(x).sum() == 0, "clean"),
    "saturation": (lambda x: (special.logit(special.expit(x.numpy())) == x.numpy()).all(), "clean"),
    "only far out": (lambda x: float(np.max(x.numpy())) < 50, "failed"),
}


@pytest.mark.parametrize("name", OUTSIDE_TORCH)
def test_a_failure_outside_torch_refutes_only_where_rounding_cannot_be_the_cause(name):
    body, expected = OUTSIDE_TORCH[name]
    body.__annotations__ = {"x": Vector}
    outcome = settle(body, examples=100, timeout=600, suggest=False)
    found = "false" if outcome.verdict == "false" else "failed" if outcome.failed else "clean"
    assert found == expected, outcome
    assert found != "false" or not body(**outcome.counterexample)


def test_the_numbers_in_the_code_are_tried_where_there_are_no_formulas():
    def has_no_entry(c: Real):
        return {37.25: -1}.get(c, 1) > 0

    assert quickly(has_no_entry).counterexample == {"c": 37.25}


def test_a_premise_that_stands_alone_restricts_what_is_returned():
    def returned(x: Float[Tensor, "N"]):
        given(x > 1)
        return x * x > x

    def both_ways(x, y):
        given(x > 1)
        return given(y > x).then(y > 1)

    def too_weak(x: Float[Tensor, "2"]):
        given(x > 0)
        return x * x > x

    def impossible(x):
        given(x > 1, x < 0)
        return x > 0

    assert settle(returned, timeout=600)
    assert settle(both_ways, timeout=600)
    assert (settle(too_weak, timeout=600).counterexample["x"] > 0).all()
    assert settle(impossible, examples=20).verdict == "undecided"
