"""Ordinary claims that invite a wrong verdict."""

import copy
import itertools
import math
import operator
import random
import time
from concurrent.futures import ThreadPoolExecutor
from math import exp

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int, Int16, UInt8
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.utils.data import TensorDataset

from egs_theory import Count, Positive, Rate, Row, given, implies, settle
from egs_theory._engine.formulas.expressions import ZERO, maximum, number
from egs_theory._engine.formulas.functions import minimum
from egs_theory._engine.tracing.rules.registry import RULES, Rule, each

pytestmark = pytest.mark.slow

Vector = Float[Tensor, "N"]


def quickly(claim, **options):
    return settle(claim, **{"examples": 40, "timeout": 600, "suggest": False, **options})


def on_tensor(body, sizes=2, annotation=Vector):
    def claim(x: annotation):
        return body(x)

    return quickly(claim, sizes={"N": sizes})


def on_scalars(body):
    def claim(x: Positive, p: Rate, q: Rate):
        return body(x, p, q)

    return quickly(claim)


@pytest.mark.parametrize(
    ("body", "verdict", "words"),
    [
        (lambda x, p, q: x * math.sqrt(2) * math.sqrt(2) == 2 * x, "true", ""),
        (lambda x, p, q: x * (2 / 3) * 3 == 2 * x, "true", ""),
        (lambda x, p, q: x * (math.log(6) - math.log(3)) == x * math.log(2), "true", ""),
        (lambda x, p, q: x * (2 / 3 + 1e-15) * 3 == 2 * x, "undecided", "rounded"),
        (lambda x, p, q: 1 - 0.5 ** (100 * x) < 1, "true", ""),
        (lambda x, p, q: np.float64(2) * x > x, "true", ""),
        (lambda x, p, q: x * (1 - 0.9) == 0.1 * x, "true", ""),
        (lambda x, p, q: x * (1 - 0.999) > 0.001 * x, "false", "Rounding hides"),
        (lambda x, p, q: x * (0.1 * 0.1) == 0.01 * x, "undecided", "rounded"),
        (lambda x, p, q: x * (2 / 3) < x, "true", ""),
        (lambda x, p, q: x * (2 / 3) > x, "false", ""),
        (lambda x, p, q: 0.1 * x + 0.2 * x == 0.3 * x, "true", ""),
        (lambda x, p, q: p ** (q + 1) == p**q * p, "true", ""),
        (lambda x, p, q: math.log(x * p) == math.log(x) + math.log(p), "true", ""),
        (lambda x, p, q: math.sqrt(x) ** 2 == x, "true", ""),
        (lambda x, p, q: exp(x) < 100, "false", ""),
        (lambda x, p, q: max(p, q) < 1, "true", ""),
        (lambda x, p, q: x * (random.random() < 0.999) > 0, "undecided", "random"),
        (lambda x, p, q: x * (np.random.default_rng().random() < 0.999) > 0, "undecided", "random"),
        (lambda x, p, q: x * (random.Random().random() < 0.999) > 0, "undecided", "random"),
        (lambda x, p, q: x * (time.time() > 0) > 0, "undecided", "clock"),
        (lambda x, p, q: x < 0 if isinstance(x, float) else x > 0, "false", ""),
        (lambda x, p, q: x + 1 == x if type(x) is float else x == x, "undecided", "type"),
        (lambda x, p, q: implies(p > 1, x < 0), "undecided", "can never hold"),
        (lambda x, p, q: implies(p > 1, False), "true", ""),
        (lambda x, p, q: x * math.tanh(20) == x, "undecided", "rounded"),
        (lambda x, p, q: x * math.log2(8) == 3 * x, "true", ""),
        (lambda x, p, q: np.maximum(np.log(x - 1), 0) >= 0, "undecided", "NumPy"),
        (lambda x, p, q: np.isfinite(x), "undecided", "only tested"),
        (lambda x, p, q: divmod(x, p)[1] < p, "true", ""),
        (lambda x, p, q: math.log(x - 1) < x, "undecided", "math domain error"),
    ],
)
def test_claims_about_numbers(body, verdict, words):
    outcome = on_scalars(body)
    assert (outcome.verdict, words in outcome.reason) == (verdict, True), outcome


def through_a_view(x):
    before = x.clone()
    x[1:].mul_(2)
    return x[1] == 2 * before[1]


def changed_behind_numpy(x):
    before, array = x.tolist(), x.numpy()
    x[x == 12345.678] = 0
    return array[0] == before[0]


def written_into_numpy(x):
    array = np.zeros(2)
    torch.from_numpy(array).copy_(x)
    return bool(2 * array[0] != 2469)


def copied_with_its_view(x):
    whole, part = copy.deepcopy((x, x[:1]))
    whole[0] = 7
    return part == 7


def in_another_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: 2 * x != 2469).result()


def saved_by_alias(x):
    before = x.detach()
    x += 1
    return x == before + 1


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (lambda x: x[0] != x[0] if x.sum() == 12345.678 else x[0] == x[0], "false"),
        (lambda x: x.sum().item() != 12345.678, "false"),
        (lambda x: float(x.sum()) != 12345.678, "false"),
        (lambda x: float(x.abs().sum()) >= 0, "true"),
        (lambda x: int(x[0]) != 4321, "false"),
        (lambda x: sorted(x.tolist())[0] == x.min(), "true"),
        (lambda x: bool(x.numpy().sum() != 12345.678), "undecided"),
        (lambda x: np.var(x.numpy()) == x.var(correction=0).item(), "undecided"),
        (lambda x: np.var(x.numpy()) == x.var().item(), "false"),
        (lambda x: x.abs().numpy() / x.abs().numpy().sum() >= 0, "false"),
        (changed_behind_numpy, "undecided"),
        (lambda x: math.floor(x[0]) <= x[0], "true"),
        (lambda x: x.unique().numel() == 2, "false"),
        (lambda x: x.unique(return_counts=True)[1].sum() == 2, "true"),
        (lambda x: x <= torch.finfo(torch.float32).max, "false"),
        (lambda x: x.long() == x.trunc(), "false"),
        (lambda x: given(x.abs() < 1e9).then(x.long() == x.trunc()), "true"),
        (lambda x: given(x == 0).then(1 / -x > 0), "false"),
        (lambda x: given(x < -1000).then(1 / (x * 0) > 0), "false"),
        (lambda x: x[torch.randperm(2)].sum() == x.sum(), "true"),
        (lambda x: x[torch.randint(2, ())] <= x.max(), "true"),
        (lambda x: x[torch.randint(2, ())] == x[0], "false"),
        (lambda x: x + torch.rand(2) < x + 1, "true"),
        (lambda x: x + torch.empty(2).uniform_(-2, 2) < x + 1.999999, "undecided"),
        (lambda x: x.sigmoid().bernoulli() <= 1, "true"),
        (lambda x: x * (torch.seed() % 1000 != 0) == x, "undecided"),
        (lambda x: torch.tensor([x[0], x[1]]).sum() != 12345.678, "false"),
        (lambda x: torch.allclose(x + 1e-9, x), "true"),
        (lambda x: torch.allclose(x + 1e-7, x), "false"),
        (lambda x: torch.equal(x + 1e-30, x), "false"),
        (lambda x: x * torch.tensor(0.1, dtype=torch.float32) * 10 == x, "true"),
        (lambda x: x * torch.tensor(1 / 3, dtype=torch.float32) * 3 == x, "undecided"),
        (lambda x: torch.tensor(2.0).sqrt() ** 2 * x == 2 * x, "true"),
        (lambda x: x.half().double() == x, "false"),
        (lambda x: x.half() + 1 >= x.half(), "undecided"),
        (lambda x: x / x == 1, "false"),
        (lambda x: x.log().exp() == x, "false"),
        (lambda x: (1 / -x.abs() > 0) | (x != 0), "false"),
        (lambda x: x.sigmoid() < 1, "true"),
        (lambda x: x.exp() >= 1 + x, "true"),
        (lambda x: x.long() == x.floor(), "false"),
        (lambda x: x.sort().values[0] == x[x.argmin()], "true"),
        (lambda x: x.argmax() == 1 - x.flip(0).argmax(), "false"),
        (lambda x: x.topk(1).indices == x.argmax(), "undecided"),
        (lambda x: x * (torch.rand(2) < 0.999999) == x, "undecided"),
        (lambda x: F.dropout(x, 0.001) * x > -1, "true"),
        (lambda x: F.dropout(x) == x, "false"),
        (lambda x: x != x + 1 if x.dtype == torch.float64 else x != x, "undecided"),
        (lambda x: given(x > 0, x.sum() < 0).then(x == 7), "undecided"),
        (lambda x: torch.linalg.eigvalsh(x.diag())[0] <= x.max() + 1, "undecided"),
        (through_a_view, "true"),
        (saved_by_alias, "false"),
        (written_into_numpy, "undecided"),
        (copied_with_its_view, "true"),
        (in_another_thread, "undecided"),
        (lambda x: (x == x) & (x.data_ptr() > 0), "undecided"),
        (lambda x: given(x >= 1.5, x <= 1.7).then(x.prod(dtype=torch.int64) == 1), "true"),
        (lambda x: x.new_zeros(1).scatter(0, torch.tensor([0, 0]), x) == x[1], "undecided"),
        (lambda x: torch.empty_like(x).scatter(0, *x.sort()[::-1]) == x, "true"),
        (lambda x: given(x == 0).then(torch.lerp(1 / x, x, 0.75).isnan()), "false"),
        (lambda x: (x.float() * 3).to(x.dtype) == 3 * x, "true"),
        (lambda x: (x if type(x) is Tensor else -x).relu() >= x, "true"),
        (lambda x: torch._foreach_addcmul([x], [x], [x], [2.0])[0] >= x, "true"),
    ],
)
def test_claims_about_tensors(body, verdict):
    outcome = on_tensor(body)
    assert outcome.verdict == verdict, outcome


def test_an_operation_with_no_rule_is_named():
    outcome = on_tensor(lambda x: x.abs().add(1).i0() >= -1)
    assert (outcome.strength, "i0" in outcome.reason) == ("tested", True)
    line = test_an_operation_with_no_rule_is_named.__code__.co_firstlineno + 1
    assert outcome.place == f"test_soundness.py:{line}"


@pytest.mark.parametrize(
    "body",
    [
        lambda x: x.sum() == (0 if x.shape[0] == 3001 * 3001 else x.sum()),
        lambda x: x.sum() == (0 if len(x) > 3001 * 3001 else x.sum()),
        lambda x: x[:100_000].sum() == x.sum(),
        lambda x: x.flip(0) == x,
        lambda x: x[0] == x.mean(),
        lambda x: x.abs().sum() <= 100_000 * x.abs().max(),
        lambda x: torch.ones_like(x).sum() != 3001 * 3001,
        lambda x: (x == x) & (len(TensorDataset(x)) < 3001 * 3001),
        lambda x: (x == x) & (Normal(x, 1).batch_shape.numel() < 3001 * 3001),
    ],
)
def test_no_proof_for_every_size_comes_from_small_ones(body):
    def claim(x: Vector):
        return body(x)

    assert quickly(claim, timeout=0.7).verdict != "true"


def test_a_distribution_is_followed_at_every_size():
    def claim(x: Vector, y: Vector):
        return kl_divergence(Normal(x, y.exp()), Normal(y, 1)) >= 0

    assert quickly(claim).coverage.every_size


def test_a_python_number_as_a_bound_has_torchs_own_gradient():
    def slope(x, bound):
        x.requires_grad_().clamp(-bound, bound).sum().backward()
        return x.grad

    at_the_bound = slope(torch.ones(1), 1.0).item()

    def claim(x: Vector, bound: Positive):
        return implies(x == bound, slope(x, bound) == at_the_bound)

    assert quickly(claim)


def test_a_route_that_only_plain_runs_take_ends_the_proof():
    attention = nn.MultiheadAttention(2, 2, batch_first=True).eval()

    @torch.no_grad()
    def claim(x: Float[Tensor, "1 1 2"]):
        return attention(x, x, x)[0].isfinite()

    assert "_native_multi_head_attention" in quickly(claim).reason


def test_a_cache_is_no_hidden_state_unless_it_goes_stale():
    cache = {}
    assert on_tensor(lambda x: x * cache.setdefault(x.ndim, 2) == x + x)
    stale = on_tensor(lambda x: x * cache.setdefault("n", len(x)) == x * len(x), (1, 2))
    remembers = on_tensor(lambda x: cache.setdefault("x", x.clone()) * x >= 0)
    assert all("hidden state" in outcome.reason for outcome in (stale, remembers))
    assert not cache


def test_a_proof_covers_the_calls_that_find_a_cache_full():
    cache = {}

    def differs_when_full(x):
        is_full = "full" in cache
        cache["full"] = True
        return x * x != 2 if is_full else x == x

    assert "first call only" in on_tensor(differs_when_full, 1).reason


def test_whole_numbers_wrap_and_labels_have_a_range():
    whole = Int[Tensor, "N"]
    assert on_tensor(lambda n: n.to(torch.uint8) == n.abs(), 1, whole).verdict == "false"
    assert "overflows" in on_tensor(lambda n: n + 1 > n, 1, whole).reason
    assert on_tensor(lambda n: given(n > 0, n < 9).then(n * n >= n), 1, whole).verdict == "true"
    assert "out of range" in on_tensor(lambda n: torch.ones(3)[n] == 1, 1, whole).reason


def test_narrow_integers_keep_their_range():
    assert on_tensor(lambda n: n.int() == n, 1, Int[Tensor, "N"]).verdict == "false"
    assert on_tensor(lambda n: n.int() == n, 1, Int16[Tensor, "N"]).verdict == "true"
    assert on_tensor(lambda n: n < 300, 1, UInt8[Tensor, "N"]).verdict == "false"


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (lambda x: x.sort().values.sum() * (1 / len(x)) == x.mean(), "true"),
        (lambda x: x.sort().values.sum() * (1 / len(x)) != x.mean(), "false"),
        (lambda x: x[0] * math.sqrt(x.shape[0]) ** 2 == 3 * x[0], "true"),
        (lambda x: x[0] * (1 / 3) == x[0] / x.size(0), "true"),
    ],
)
def test_arithmetic_on_a_length_is_not_rounded(body, verdict):
    assert on_tensor(body, 3).verdict == verdict


def test_a_rule_that_is_wrong_for_a_few_inputs_spoils_the_proof(monkeypatch):
    def clipped_too_early(x):
        return each(lambda value: minimum(maximum(value, ZERO), number(3)), x)

    monkeypatch.setitem(RULES, "relu", Rule(clipped_too_early, generic=True))
    assert on_tensor(lambda x: x.relu() <= 3, 1).verdict == "false"


def test_a_premise_that_defines_a_number_is_met_exactly():
    def geometric(weight, first: Positive, power: Rate, rate: Rate):
        return given(weight == power * first / 3).then(3 * weight * rate < first)

    assert quickly(geometric).verdict == "true"


def test_premises_that_fail_at_one_size_are_reported():
    outcome = on_tensor(lambda x: given(x[0] < x[-1]).then(x.max() > x.min()), (1, 2))
    assert (outcome.verdict, outcome.coverage.vacuous) == ("true", ({"N": 1},))


def test_hidden_state_is_noticed():
    calls, counter, total = {"count": 0}, itertools.count(), torch.zeros(())

    def counted(x):
        calls["count"] += 1
        return x == x if calls["count"] < 10**6 else x != x

    for body in (
        counted,
        lambda x: (x == x) & (next(counter) < 10**6),
        lambda x: total.add_(1) < 99,
    ):
        outcome = on_tensor(body)
        assert (outcome.verdict, "hidden state" in outcome.reason) == ("undecided", True)
    assert total == 0


def test_fresh_weights_are_arbitrary_and_fixed_ones_are_not():
    fixed = nn.Linear(2, 2)
    assert on_tensor(lambda x: nn.Linear(2, 2)(x).relu() >= 0).verdict == "true"
    assert on_tensor(lambda x: nn.Linear(2, 2)(x) >= 0).seed is not None
    assert on_tensor(lambda x: fixed(x) >= 0).verdict == "false"
    assert on_tensor(lambda x: fixed(2 * x) + fixed.bias == 2 * fixed(x)).verdict == "true"


def test_rounding_does_not_refute_a_drawn_claim():
    def logarithms(row: Row, n: Count):
        return math.log(math.exp(row[0] / 10)) == row[0] / 10

    assert quickly(logarithms).verdict == "undecided"


def test_fused_attention_is_not_proved_at_infinities():
    """Its kernel skips the keys that a causal mask hides, while plain operations give NaN."""

    def spoils_every_key(x: Float[Tensor, "1 1 1 2"]):
        key = torch.ones(1, 1, 2, 2, dtype=x.dtype, requires_grad=True)
        query = x + math.inf
        F.scaled_dot_product_attention(query, key, key, is_causal=True).sum().backward()
        return key.grad.isnan()

    assert settle(spoils_every_key, examples=20, timeout=600, suggest=False).verdict != "true"


def by_case(flag):
    match flag:
        case True:
            return 1
    return 0


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (lambda c: (3 * c == 55.5) is not True, "false"),
        (lambda c: by_case(3 * c == 55.5) == 0, "false"),
        (lambda c: (c < 0) is (-c > 0), "true"),
        # A library's own `is` cannot be seen, but the run on the boundary shows its effect.
        (lambda c: operator.is_not(3 * c == 55.5, True), "false"),
    ],
)
def test_a_traced_comparison_does_not_slip_past_is(body, verdict):
    outcome = quickly(body)
    assert (outcome.verdict, outcome.failed) == (verdict, verdict != "true"), outcome
