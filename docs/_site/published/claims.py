"""How well claims are settled, and what became of the paper's."""

import re

from published.files import Figures, Rows, benchmark, read


def corpus() -> Rows:
    for name, label in {"weak_spots": "Weak spots", "libraries": "Libraries"}.items():
        result = benchmark("claims")["sets"][name]
        counts = [result[key] for key in ("proved", "refuted", "undecided", "wrong")]
        yield label, result["answers"]["false"], *counts, f"{result['median_seconds']} s"


def corpus_failures() -> Figures:
    sets = benchmark("claims")["sets"].values()
    yield f"{sum(len(result['false_claims_missed']) for result in sets)} false claims"
    yield f"{sum(len(result['false_alarms']) for result in sets) or 'no'} true claim"


def rules() -> Figures:
    result = benchmark("claim_rules")
    yield f"{result['translated']} of {result['operations']}"
    yield f"{result['translated'] / result['operations']:.0%}"
    yield f"{len(result['wrong']) or 'none'} differs"


def headline() -> Figures:
    sets = benchmark("claims")["sets"].values()
    yield f"{sum(result['wrong'] for result in sets) or 'no'} wrong"
    yield str(sum(sum(result["answers"].values()) for result in sets))
    yield str(sum(result["proved"] + result["refuted"] for result in sets))


def paper() -> Figures:
    """The counts in the first sentence of the page that the paper's ledger writes."""
    (sentence,) = re.findall(r"^Of \d+ distinct .*? false\.", read("docs/claims.md"), re.MULTILINE)
    yield from re.findall(r"\d+", sentence)


def monitor() -> Figures:
    every, wrong = (benchmark("monitor")["property_4"][key] for key in ("all", "misclassified"))
    yield f"{every['proof_premises']:.0%}" if every["proof_premises"] else "never"
    yield from (f"{every['examples']:,}", f"{wrong['examples']:,}")
    yield from (f"{wrong['stated_bound']:.0%}", f"{wrong['margin_rose']:.0%}")
