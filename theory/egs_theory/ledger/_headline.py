"""The count that may be quoted: each mathematical claim once, and everything else apart."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from egs_theory.ledger._findings import MEASURED
from egs_theory.ledger._result import Result

# Each in the singular and the plural.
_VERDICTS = {
    "true": ("holds", "hold"),
    "premise": ("needs a premise", "need a premise"),
    "false": ("is false", "are false"),
    "undecided": ("is undecided", "are undecided"),
}
_MEASURED = {
    "supported": ("is supported", "are supported"),
    "contradicted": ("is contradicted", "are contradicted"),
    "undecided": _VERDICTS["undecided"],
}
_APART = {
    "typo": ("probable typo", "probable typos"),
    "repeat": ("repeat of another claim", "repeats of other claims"),
    "definition": ("definition", "definitions"),
    "assumption": ("stated assumption", "stated assumptions"),
    "arithmetic": ("sum of printed figures", "sums of printed figures"),
    "judgement": ("matter of judgement", "matters of judgement"),
    "ours": ("theorem of our own", "theorems of our own"),
    "code": ("check of our code", "checks of our code"),
}


class Headline:
    """``distinct`` maps a verdict to groups of ids that agree; ``apart`` counts the rest.

    ``measured`` counts the verdicts of experiments, and ``error_rate`` is the sum of theirs.
    """

    def __init__(self, results: Iterable[Result]) -> None:
        self.apart: Counter[str] = Counter()
        self.two_sided: list[str] = []
        self.measured: Counter[str] = Counter()
        self.error_rate = 0.0
        groups: dict[str, dict[str, list[str]]] = defaultdict(dict)
        # An original comes before its repeats, so that it leads its group.
        for result in sorted(results, key=lambda result: result.same_as is not None):
            if result.verdict in _MEASURED and any(f.strength == MEASURED for f in result.checks):
                self.measured[result.verdict] += 1
                self.error_rate += result.measurement["error_rate"] if result.measurement else 0
                continue
            if reason := _why_apart(result):
                self.apart[reason] += 1
                continue
            group = groups[result.verdict].setdefault(result.same_as or result.id, [])
            group.append(result.id)
            if group[1:]:
                self.apart["repeat"] += 1
            elif result.verdict == "true" and any(r.verdict == "false" for r in result.readings):
                self.two_sided.append(result.id)
        self.distinct = {name: list(groups[name].values()) for name in _VERDICTS if name in groups}

    @property
    def errors(self) -> list[list[str]]:
        """Each distinct error, as the ids of the claims that make it."""
        return self.distinct.get("false", [])

    def __str__(self) -> str:
        sentences = []
        if total := sum(map(len, self.distinct.values())):
            claims = _counted(
                total, ("distinct mathematical claim", "distinct mathematical claims")
            )
            tally = [_counted(len(ids), _VERDICTS[name]) for name, ids in self.distinct.items()]
            sentences.append(f"Of {claims}, {_listed(tally)}.")
        if self.errors:
            named = [
                f"{first} (again in {_listed(repeats)})" if repeats else first
                for first, *repeats in self.errors
            ]
            sentences.append(f"The {'errors are' if named[1:] else 'error is'} {_listed(named)}.")
        if self.two_sided:
            ambiguous = _counted(len(self.two_sided), ("is", "are"))
            sentences.append(f"Of those that hold, {ambiguous} false if read in another way.")
        if self.measured:
            claims = _counted(self.measured.total(), ("measured claim", "measured claims"))
            tally = [_counted(n, w) for k, w in _MEASURED.items() if (n := self.measured[k])]
            sentences.append(f"Of {claims}, {_listed(tally)}.")
            sentences.append(f"Their error rates add up to {100 * self.error_rate:.2g}%.")
        if self.apart:
            rest = [_counted(self.apart[k], words) for k, words in _APART.items() if self.apart[k]]
            sentences.append(f"Counted apart: {_listed(rest)}.")
        return " ".join(sentences)

    def to_dict(self) -> dict[str, Any]:
        return {
            "text": str(self),
            "distinct": {verdict: len(groups) for verdict, groups in self.distinct.items()},
            "errors": self.errors,
            "false_on_a_second_reading": self.two_sided,
            "measured": dict(self.measured),
            "apart": dict(self.apart),
        }


def _why_apart(result: Result) -> str | None:
    if result.error == "probable typo":
        return "typo"
    if result.kind != "mathematics":
        return result.kind
    return "judgement" if result.decided_by == "judgement" else None


def _counted(count: int, words: tuple[str, str]) -> str:
    return f"{count} {words[count != 1]}"


def _listed(items: Sequence[str]) -> str:
    *most, last = items
    return f"{', '.join(most)} and {last}" if most else last
