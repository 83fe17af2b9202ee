"""The studies on generated features."""

from collections import Counter
from statistics import median

from egs_synthetic.claims import BACKBONES, REGIMES, SECTIONS, cell
from published.files import Figures, Rows, benchmark, lines, points, study


def grid() -> Rows:
    claims = benchmark("paper_experiments")["claims"]
    columns = [f"{regime}.{backbone}" for backbone in BACKBONES for regime in REGIMES]
    for title, comparisons in SECTIONS.items():
        yield f"**{title}**", *[""] * len(columns)
        for each in comparisons:
            found = (claims[f"{each.id}.{column}"] for column in columns)
            # A narrow column would otherwise break a cell between its mark and its number.
            cells = (
                cell(f["verdict"], f["mean"]).replace(" ", "\N{NO-BREAK SPACE}") for f in found
            )
            yield each.label, *cells


def headline() -> Figures:
    """The paper promises no gain where there is no shortcut, so those tests do not count."""
    every = benchmark("paper_experiments")["claims"]
    claims = {name: claim for name, claim in every.items() if ".none." not in name}
    yield from (points(claims["worst.narrow.fixed"]["mean"], ".0f"), str(len(claims)))
    yield from map(str, Counter(claim["verdict"] for claim in claims.values()).values())


def measure() -> Rows:
    result = benchmark("measure")
    others = result["held out"]
    rare = others.pop("1 in 30 is large")
    for label, cases in {
        "Nine kinds: skewed, discrete, heavy-tailed": list(others.values()),
        "Constant, but for 1 seed in 30": [rare],
        "Very skewed, or 1 run in 10 fails badly": list(result["hard"].values()),
        "1 run in 20 fails badly": list(result["limit"].values()),
    }.items():
        wrong, found = (
            f"{_span(cases, key, 100, form)}% ({_span(cases, f't_test_{key}', 100, '.0f')}%)"
            for key, form in (("wrong", ".1f"), ("found", ".0f"))
        )
        yield label, wrong, found, _span(cases, "median_seeds", 1, ".0f")


def measure_with_bounds() -> Figures:
    (case,) = benchmark("measure")["limit"].values()
    yield f"{points(case['wrong_with_bounds'])}%"


def _span(cases: list[dict[str, float]], key: str, scale: int, form: str) -> str:
    ends = (format(scale * pick(case[key] for case in cases), form) for pick in (min, max))
    return "–".join(dict.fromkeys(ends))


def largest_loss() -> Figures:
    yield points(-min(_effects()), ".0f")


def mean_field() -> Figures:
    pairs = [
        (float(line["simulated_effect"]), float(line["predicted_effect"]))
        for line in lines("synthetic/results/mean-field.csv")
    ]
    signs = [simulated * predicted > 0 for simulated, predicted in pairs if abs(simulated) > 0.02]
    errors = [abs(simulated - predicted) for simulated, predicted in pairs]
    yield from (f"{sum(signs)} of {len(signs)}", points(median(errors)), points(max(errors)))


def _effects() -> list[float]:
    cases = study("phase-diagram", method="EGS", backbone="fixed")
    return [float(line["minus_erm"]) for line in cases]
