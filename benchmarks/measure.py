"""How often ``measure`` is wrong, and how soon it finds an effect, beside a t-test on three seeds.

    python benchmarks/measure.py [--trials 1000]

With no effect, any verdict is wrong. The effect to find is one standard deviation, added in half of
the trials and taken away in the others, since a skewed distribution favours one side.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from egs_theory import measure

RESULT = Path(__file__).parent / "results" / "measure.json"
MAX_SEEDS = 60
T_QUANTILE = stats.t.ppf(0.975, 2)


def table(chances: dict[float, float]) -> Any:
    return stats.rv_discrete(values=(list(chances), list(chances.values())))


def rare_failure(chance: float) -> Any:
    """Runs vary a little, and now and then one fails: by 20 times as much."""
    usual, failed = (stats.Uniform(a=centre - 1.7, b=centre + 1.7) for centre in (0, -20))
    return stats.Mixture([usual, failed], weights=[1 - chance, chance])


# The defaults were chosen on the first set. The second was fixed afterwards, and run once.
DISTRIBUTIONS = {
    "design": {
        "normal": stats.norm(),
        "exponential": stats.expon(),
        "log-normal": stats.lognorm(1),
        "Student's t, 3 degrees": stats.t(3),
        "1 in 10 is large": stats.bernoulli(0.1),
        "mostly zero": table({0: 0.75, -1: 0.2, 4: 0.05}),
    },
    "held out": {
        "uniform": stats.uniform(),
        "Laplace": stats.laplace(),
        "Gumbel": stats.gumbel_r(),
        "beta(0.5, 3)": stats.beta(0.5, 3),
        "Weibull(0.8)": stats.weibull_min(0.8),
        "Pareto(5)": stats.pareto(5),
        "geometric(0.3)": stats.geom(0.3),
        "correct of 50, at 95%": stats.binom(50, 0.95),
        "1 in 30 is large": stats.bernoulli(1 / 30),
        "mostly zero, five values": table({-2: 0.05, -1: 0.1, 0: 0.77, 1: 0.05, 5: 0.03}),
    },
    # These were among the worst of sixteen further kinds.
    "hard": {"log-normal, σ = 1.5": stats.lognorm(1.5), "1 run in 10 fails": rare_failure(0.1)},
    # No method can tell these from a real effect in 25 seeds, unless it is given bounds.
    "limit": {"1 run in 20 fails": rare_failure(0.05)},
}


def t_test(effects: Any) -> str:
    """At the 5% level. Three equal values get no verdict, which is kinder than SciPy's p = 0."""
    three = effects[:3]
    if np.ptp(three) == 0 or abs(three.mean()) <= T_QUANTILE * three.std(ddof=1) / np.sqrt(3):
        return "undecided"
    return "supported" if three.mean() > 0 else "contradicted"


def score(distribution: Any, trials: int, *, with_bounds: bool) -> dict[str, Any]:
    random, shape = np.random.default_rng(1), (2, trials, MAX_SEEDS)
    if isinstance(distribution, stats.Mixture):
        draws, spread = distribution.sample(shape, rng=random), distribution.standard_deviation()
    else:
        draws, spread = distribution.rvs(size=shape, random_state=random), distribution.std()
    mean = round(float(distribution.mean()), 12)
    null, moved = (draws - mean) / spread
    signs = np.resize([1, -1], trials)
    moved = signs[:, None] * moved + 1

    def share(verdict_of: Callable[[Any], str], rows: Any, *verdicts: str) -> float:
        return sum(verdict_of(row) in verdicts for row in rows) / trials

    def measured(row: Any, **options: Any) -> Any:
        return measure(row.__getitem__, max_seeds=MAX_SEEDS, **options)

    decided = "supported", "contradicted"
    found = [measured(row) for row in moved]
    scores = {
        "wrong": share(lambda row: measured(row).verdict, null, *decided),
        "found": sum(map(bool, found)) / trials,
        "median_seeds": float(np.median([result.seeds for result in found])),
        "t_test_wrong": share(t_test, null, *decided),
        "t_test_found": share(t_test, moved, "supported"),
    }
    if with_bounds:
        bounds = tuple((end - mean) / spread for end in distribution.support())
        scores["wrong_with_bounds"] = share(
            lambda row: measured(row, bounds=bounds).verdict, null, *decided
        )
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    results: dict[str, Any] = {"trials": trials, "max_seeds": MAX_SEEDS}
    for group, distributions in DISTRIBUTIONS.items():
        results[group] = {}
        for name, distribution in distributions.items():
            with warnings.catch_warnings(action="ignore"):  # Discrete effects may not vary.
                results[group][name] = score(distribution, trials, with_bounds=group == "limit")
            print(name, results[group][name], flush=True)
    RESULT.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
