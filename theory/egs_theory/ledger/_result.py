"""One claim with its verdict, and everything that the verdict rests on."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias

from egs_theory.ledger._findings import RAISED, Finding

Judgement: TypeAlias = Literal["vacuous", "empirical", "note"]
Verdict: TypeAlias = (
    Literal["true", "false", "premise", "supported", "contradicted", "undecided"] | Judgement
)
Kind: TypeAlias = Literal["mathematics", "definition", "assumption", "arithmetic", "ours", "code"]

VERDICTS = {
    "true": "holds as stated",
    "premise": "holds once a condition that the source supplies elsewhere is spelled out",
    "false": "fails as stated",
    "supported": "an experiment bears it out, which is not a proof",
    "contradicted": "an experiment tells against it, which is not a refutation",
    "vacuous": "our judgement: correct, but says little in practice",
    "empirical": "our judgement: needs an experiment",
    "note": "our judgement: a matter of wording or degree",
    "undecided": "its checks did not decide it",
}


@dataclass(frozen=True)
class DecidedReading:
    """Another reading of a claim's words, with its own verdict."""

    text: str
    verdict: Verdict
    expected: Verdict
    checks: list[Finding]


@dataclass(frozen=True)
class Result:
    """A claim with its verdict. For a refuted claim, ``strength`` is that of the repair."""

    id: str
    verdict: Verdict
    expected: Verdict
    decided_by: Literal["checks", "judgement"]
    strength: str | None
    error: str | None
    kind: Kind
    same_as: str | None
    place: str
    statement: str
    premises: str
    repair: str | None
    remark: str
    study: str | None
    checks: list[Finding]
    repair_checks: list[Finding]
    support_checks: list[Finding]
    readings: list[DecidedReading]

    @property
    def findings(self) -> list[Finding]:
        return [finding for _, findings in self.headed_findings() for finding in findings]

    @property
    def measurement(self) -> dict[str, Any] | None:
        """An experiment's ``mean``, ``interval``, ``seeds``, ``error_rate``, ``effects``."""
        return next((found.measurement for found in self.checks if found.measurement), None)

    @property
    def fault(self) -> str | None:
        """The first exception that one of its checks raised."""
        return next((found.detail for found in self.findings if found.method == RAISED), None)

    @property
    def as_expected(self) -> bool:
        """``undecided`` does not excuse a claim that could not be run, or that failed a run."""
        hides_failure = self.verdict == "undecided" and self._failure is not None
        return self.verdict == self.expected and self.fault is None and not hides_failure

    @property
    def _failure(self) -> Finding | None:
        return next((f for f in self.checks if f.failed or f.status == "fails"), None)

    @property
    def surprise(self) -> str:
        """For a claim that is not as expected: what changed, and the finding that shows it."""
        if self.fault:
            return f"{self.id} cannot be checked. {self.fault}"
        if self.verdict == self.expected and (failure := self._failure):
            shown = dict(failure.notes).get("values", "")
            return f"{self.id} is undecided, but a run of it fails. {failure.detail} {shown}"
        wanted = [(self.checks, self.expected), (self.repair_checks + self.support_checks, "true")]
        wanted += [(reading.checks, reading.expected) for reading in self.readings]
        odd = [
            finding
            for findings, verdict in wanted
            for finding in findings
            if finding.status != ("fails" if verdict in ("false", "premise") else "holds")
        ]
        opening = f"{self.id} was expected to be {self.expected}, but is {self.verdict}."
        if self.measurement:
            return " ".join([opening, *(finding.detail for finding in self.checks)])
        if not odd:
            return opening
        values = dict(odd[0].notes).get("values")
        return " ".join(filter(None, [opening, odd[0].title, odd[0].detail, values]))

    @property
    def basis(self) -> str:
        """What the verdict rests on, in a few words."""
        if self.measurement and self.verdict != "false":
            return f"measured on {self.measurement['seeds']} seeds"
        if self.verdict == "undecided":
            return "not settled by its checks"
        if self.decided_by == "judgement":
            return "our judgement"
        if self.verdict == "true":
            return str(self.strength)
        if self.verdict == "premise":
            opening = "fails without its premise"
        else:
            opening = "a probable typo" if self.error == "probable typo" else "refuted"
        return f"{opening}; the repair: {self.strength}" if self.strength else opening

    @property
    def counterexample(self) -> dict[str, Any] | None:
        """The first refutation: a sentence, the exact values, and the runs that gave them."""
        for finding in self.checks:
            if finding.status == "fails" and not finding.measurement:
                return {"text": finding.detail, "values": finding.values, "runs": finding.runs}
        return None

    @property
    def counterexample_text(self) -> str:
        """The values of the first refutation, written for a reader. It is empty without any."""
        failed = (finding for finding in self.checks if finding.status == "fails")
        return next((dict(finding.notes).get("values", "") for finding in failed), "")

    @property
    def snippet(self) -> str:
        """A script that repeats the first check. It is empty for a claim that has none."""
        return next((finding.snippet for finding in self.findings if finding.snippet), "")

    def facts(self) -> Iterator[tuple[str, str]]:
        """What a reader should know beside the statement and its place, as labelled lines."""
        if self.premises:
            yield "Given", self.premises
        if self.repair:
            yield "Premise" if self.expected == "premise" else "Repair", self.repair
        for reading in self.readings:
            yield f"Also read as ({reading.verdict})", reading.text
        if self.same_as:
            yield "Counted with", self.same_as
        if self.remark:
            yield "Remark", self.remark
        if self.study:
            yield "Study", self.study

    def headed_findings(self) -> list[tuple[str, list[Finding]]]:
        groups = [("As stated", self.checks), ("The repair", self.repair_checks)]
        groups += [(f"Also read as: {reading.text}", reading.checks) for reading in self.readings]
        groups.append(("In support", self.support_checks))
        return [(heading, findings) for heading, findings in groups if findings]

    def to_dict(self) -> dict[str, Any]:
        def plain(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {name: value for name, value in fields if name not in ("mathml", "notes")}

        return asdict(self, dict_factory=plain) | {
            "as_expected": self.as_expected,
            "counterexample": self.counterexample,
            "snippet": self.snippet,
        }
