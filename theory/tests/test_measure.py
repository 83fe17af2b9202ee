"""``measure``, alone and in a ledger. benchmarks/measure.py has the large simulation."""

import json
import math
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from egs_theory import ClaimError, Ledger, Real, measure, settle
from egs_theory._measuring import sequences

pytest_plugins = ["pytester"]

NO_EFFECT = {
    "normal": lambda random, n: random.normal(size=n),
    "exponential": lambda random, n: random.exponential(size=n) - 1,
    "log-normal": lambda random, n: random.lognormal(size=n) - math.exp(0.5),
    "heavy tails": lambda random, n: random.standard_t(3, n),
    "rare and large": lambda random, n: 20.0 * (random.random(n) < 0.05) - 1,
    "mostly zero": lambda random, n: random.choice([0, -1, 4], n, p=[0.75, 0.2, 0.05]),
}


def noisy(mean, spread=1.0):
    return lambda seed: np.random.default_rng(seed).normal(mean, spread)


def trials(draw, count, **options):
    random = np.random.default_rng(0)
    return [measure(draw(random, 60).__getitem__, **options) for _ in range(count)]


@pytest.mark.filterwarnings("ignore:Every seed gave")
@pytest.mark.parametrize("name", NO_EFFECT)
def test_no_effect_seldom_gets_a_verdict(name):
    assert sum(result.verdict != "undecided" for result in trials(NO_EFFECT[name], 100)) <= 5


def test_one_standard_deviation_is_found_in_under_25_seeds():
    results = trials(lambda random, n: random.normal(1, 1, n), 100)
    assert sum(map(bool, results)) >= 90
    assert np.median([result.seeds for result in results]) < 25


def test_the_radius_is_where_the_mixture_of_likelihood_ratios_reaches_the_error_rate():
    count, error_rate = 25, 0.05
    t = sequences.radius(count, error_rate) * math.sqrt(count - 1)

    def weighted(size):
        return stats.nct.pdf(t, count - 1, size * math.sqrt(count)) * stats.norm.pdf(size, 0, 1 / 4)

    ratio = integrate.fixed_quad(weighted, -0.5, 2, n=80)[0] / stats.t.pdf(t, count - 1)
    assert ratio == pytest.approx(1 / error_rate, rel=1e-4)


def test_bounds_guard_against_a_rare_loss_that_no_seed_has_shown():
    def draw(random, n):
        return np.where(random.random(n) < 0.02, -0.98, random.uniform(0.01, 0.03, n))

    assert sum(map(bool, trials(draw, 40, max_seeds=20))) > 20
    assert not any(trials(draw, 10, max_seeds=20, bounds=(-1, 1)))


def test_bounds_decide_a_clear_case_sooner():
    result = measure(lambda seed: 0.9 + seed % 2 / 10, bounds=(-1, 1))
    assert result
    assert result.seeds < 15
    assert 0 < result.interval[0] < 0.95 < result.interval[1] <= 1


@pytest.mark.parametrize(
    ("mean", "question", "verdict"),
    [
        (5, {}, "supported"),
        (-5, {"above": 0}, "contradicted"),
        (5, {"above": 10}, "contradicted"),
        (0, {"above": 0}, "undecided"),
        (-5, {"below": 0}, "supported"),
        (5, {"below": 0}, "contradicted"),
        (0, {"within": 1}, "supported"),
        (-5, {"within": 1}, "contradicted"),
        (5, {"within": 1}, "contradicted"),
        (1, {"within": 1}, "undecided"),
    ],
)
def test_each_question(mean, question, verdict):
    result = measure(noisy(mean), **question)
    assert (result.verdict, bool(result)) == (verdict, verdict == "supported")
    assert result.interval[0] < mean < result.interval[1]
    assert (result.seeds == 60) == (verdict == "undecided")


def test_batches_take_each_seed_once_and_stop_at_the_limit():
    asked = []

    def effects(seeds):
        asked.append(seeds)
        return torch.tensor(list(map(noisy(0), seeds)), dtype=torch.float64, requires_grad=True)

    result = measure(effects, batch=8, max_seeds=20, first_seed=100)
    assert asked == [list(range(100, 108)), list(range(108, 116)), list(range(116, 120))]
    assert result == measure(noisy(0), max_seeds=20, first_seed=100)


@pytest.mark.parametrize(
    "effect",
    [
        noisy(0.3, 0),
        lambda seed: 0,
        lambda seed: np.float32(seed / 70 + 0.3) - np.float32(seed / 70),
    ],
)
def test_an_effect_that_ignores_its_seed_gets_no_verdict_and_is_told_so(effect):
    with pytest.warns(UserWarning, match="uses its seed"):
        result = measure(effect)
    assert (result.verdict, result.interval) == ("undecided", (-math.inf, math.inf))
    assert "uses its seed" in str(result)


def test_too_few_seeds_are_warned_of_before_any_is_run():
    with pytest.warns(UserWarning, match="takes 15"), pytest.raises(ZeroDivisionError):
        measure(lambda seed: 1 / seed, max_seeds=3)


@pytest.mark.parametrize(
    ("effect", "options", "words"),
    [
        (lambda seed: math.nan if seed == 3 else seed, {}, "seed 3 is nan"),
        (lambda seed: torch.tensor(math.inf), {}, "seed 0 is inf"),
        (lambda seed: None, {}, "returned None"),
        (lambda seed: "0.1", {}, "one number"),
        (lambda seed: np.ones(2), {}, "one number"),
        (lambda seeds: 0.5, {"batch": 4}, "1 for 4 seeds"),
        (lambda seeds: dict.fromkeys(seeds, -1.0), {"batch": 4}, "in the order of the seeds"),
        (lambda seed: seed % 2 == 0, {}, "above=0.5"),
        (lambda seed: torch.tensor(seed) % 2 == 0, {"below": 1}, "above=0.5"),
        (lambda seed: np.ma.masked_invalid([math.nan]).mean(), {}, "seed 0 is nan"),
        (lambda seed: 2, {"bounds": (0, 1)}, "outside the bounds"),
        (float, {"bounds": (1, 0)}, "lower first"),
        (float, {"bounds": 1}, "two finite"),
        (float, {"above": 0, "within": 1}, "not above and within"),
        (float, {"above": math.nan}, "finite"),
        (float, {"within": 0}, "above 0"),
        (float, {"max_seeds": 0}, "max_seeds"),
        (float, {"batch": True}, "batch"),
        (float, {"error_rate": 0.95}, "error_rate"),
    ],
)
def test_bad_input_is_named(effect, options, words):
    with pytest.raises(ValueError, match=words):
        measure(effect, **options)


def test_wins_can_be_held_against_a_share():
    assert measure(lambda seed: seed % 10 > 0, above=Fraction(1, 2))


def test_rounding_does_not_put_an_effect_outside_its_bounds():
    assert max(measure(lambda seed: (0.8 - 0.7) * (seed % 2), bounds=(0, 0.1)).effects) == 0.1


def test_the_reason_has_the_digits_that_show_the_verdict():
    reason = measure(noisy(0.9503, 0.0001), above=0.95).reason
    assert reason.endswith("it is 0.9503, with a 95% interval of 0.9501 to 0.9505.")


@pytest.mark.parametrize("kind", [RuntimeError, KeyboardInterrupt])
def test_an_effect_that_raises_half_way_leaves_the_finished_seeds(kind):
    def effect(seed):
        if seed == 12:
            raise kind
        return seed / 4

    with pytest.raises(kind) as raised:
        measure(effect, first_seed=10)
    assert raised.value.__notes__ == ["The seeds before 12 gave {10: 2.5, 11: 2.75}."]


def test_settle_does_not_prove_what_was_measured():
    earlier = measure(noisy(5))

    def asserted():
        assert measure(noisy(5))

    def compared(x: Real):
        return measure(noisy(5)).mean + x * x > 0

    for claim in asserted, compared, lambda: bool(earlier):
        with pytest.raises(ClaimError, match=r"@ledger\.measure"):
            settle(claim)
    assert earlier


CLAIMS = '''
import random
from egs_theory import Ledger

ledger = Ledger("My method")

@ledger.measure("E1", source="Table 1", expect="supported")
def gains(seed):
    """It gains."""
    return random.Random(seed).gauss(5, 1)

ledger.measure("E2", source="Table 2", expect="contradicted", within=1)(gains)
ledger.measure("E3", source="Table 3", expect="undecided", statement="It gains 5.", above=5)(gains)
'''


def test_egs_verify_shows_measured_claims_and_calls_none_proved(egs_verify):
    Path("mine.py").write_text(CLAIMS)
    code, out, _ = egs_verify("mine.py")
    text = " ".join(out.split())
    assert code == 0
    assert "Of 3 measured claims, 1 is supported, 1 is contradicted and 1 is undecided." in text
    assert "98.3333% interval" in text
    stored = Path("egs-out/verify/mine/claims.json").read_text()
    assert json.loads(stored)["claims"][0]["checks"][0]["measurement"]["seeds"] == 15
    page = Path("egs-out/verify/mine/report.html").read_text()
    shown = out, page, egs_verify("mine.py", "E1")[1]
    assert not any("proved" in each for each in (stored, *shown))
    assert not any("holds" in each for each in shown)


def test_pytest_runs_measured_claims(pytester):
    file = pytester.makepyfile(mine=CLAIMS.replace('"contradicted"', '"supported"'))
    passed, _, (failed,) = pytester.inline_run(file).listoutcomes()
    assert len(passed) == 2
    assert "E2 was expected to be supported, but is contradicted" in failed.longreprtext


def test_the_error_rate_is_shared_over_all_parts_whichever_claims_are_run():
    parts = [Ledger("A", error_rate=0.01), Ledger("B")]
    for index in range(4):
        options = {"source": "§1", "expect": "supported", "statement": "It gains."}
        parts[index % 2].measure(f"E{index}", **options)(noisy(1))
    found = Ledger("Both", parts=parts).verify("E1")["E1"].measurement
    assert found["error_rate"] == 0.0025
    assert found["interval"] == measure(noisy(1), error_rate=0.0025).interval


def test_a_measured_claim_cannot_expect_a_proof_or_hide_a_nan():
    ledger = Ledger("A")
    with pytest.raises(ValueError, match="supported"):
        ledger.measure("E", source="§1", expect="true")
    ledger.measure("E", source="§1", expect="undecided", statement="E.")(lambda seed: math.nan)
    ledger.measure("F", source="§1", expect="undecided", statement="F.")(lambda s: 1 / (1 - s))
    report = ledger.verify()
    nan, raised = report.unexpected
    assert "seed 0 is nan" in nan.surprise
    assert raised.surprise.endswith("test_measure.py) The seeds before 1 gave {0: 1.0}.")
    assert str(report.headline).startswith("Of 2 measured claims, 2 are undecided.")


def test_a_partial_function_is_stated_by_the_function_s_own_docstring():
    def gains(seed, mean):
        """It gains."""

    ledger = Ledger("A")
    ledger.measure("E", source="§1", expect="supported")(partial(gains, mean=1))
    assert ledger.claims[0].statement == "It gains."
