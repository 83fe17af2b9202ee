"""A claim, and how its verdict follows from its checks."""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, get_args

from egs_theory.ledger._findings import Check, Finding, strength_of
from egs_theory.ledger._result import VERDICTS, DecidedReading, Judgement, Kind, Result, Verdict


@dataclass(frozen=True)
class Repair:
    """A corrected statement, with its proof."""

    text: str
    checks: Sequence[Check]


class Premise(Repair):
    """A repair that only spells out a condition which the source supplies elsewhere."""


@dataclass(frozen=True)
class Reading:
    """Another reasonable reading of the same words. It is decided too."""

    text: str
    checks: Sequence[Check]
    _: KW_ONLY
    expect: Literal["true", "false"]


@dataclass(frozen=True)
class Claim:
    """``checks`` decide the claim as stated; ``support`` backs the remark and must hold too.

    ``expect`` is compared with the verdict and has no say in it, unless it is one of the three
    judgements, which no check can compute. ``same_as`` names a claim that this one repeats, and
    ``kind`` sets apart what is not a mathematical claim of the source. Both shape the headline.
    """

    id: str
    place: str
    statement: str
    checks: Sequence[Check] = ()
    _: KW_ONLY
    expect: Verdict
    kind: Kind = "mathematics"
    same_as: str | None = None
    typo: bool = False
    premises: str = ""
    repair: Repair | None = None
    readings: Sequence[Reading] = ()
    remark: str = ""
    support: Sequence[Check] = ()
    study: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not re.fullmatch(r"[^\s-]\S*", self.id):
            raise ValueError(
                f'An id is one word that does not start with "-", such as "L1.a", not {self.id!r}.'
            )
        for name, text in ("source", self.place), ("statement", self.statement):
            if not isinstance(text, str) or not text.strip():
                raise ValueError(f"The claim {self.id} needs a {name} in words, but has {text!r}.")
        for name, value, allowed in (
            ("expect", self.expect, list(VERDICTS)),
            ("kind", self.kind, get_args(Kind)),
        ):
            if value not in allowed:
                choices = ", ".join(f'"{choice}"' for choice in allowed)
                raise ValueError(f"The claim {self.id} has {name}={value!r}. Use one of {choices}.")

    @property
    def judgement(self) -> Verdict | None:
        return self.expect if self.expect in get_args(Judgement) else None

    @property
    def every_check(self) -> list[Check]:
        repairing = self.repair.checks if self.repair else ()
        rereading = (check for reading in self.readings for check in reading.checks)
        return [*self.checks, *repairing, *rereading, *self.support]

    def verify(self, run: Callable[[Check], Finding] = lambda check: check.run(10)) -> Result:
        stated = [run(check) for check in self.checks]
        repaired = [run(check) for check in self.repair.checks] if self.repair else []
        supporting = [run(check) for check in self.support]
        readings = []
        for reading in self.readings:
            found = [run(check) for check in reading.checks]
            readings.append(DecidedReading(reading.text, _decide(found), reading.expect, found))
        backed = all(finding.status == "holds" for finding in repaired + supporting) and all(
            reading.verdict == reading.expected for reading in readings
        )
        verdict = self._verdict(stated, backed=backed)
        proof = repaired if verdict in ("false", "premise") else stated
        error = "probable typo" if self.typo else "mathematical"
        return Result(
            id=self.id,
            verdict=verdict,
            expected=self.expect,
            decided_by="judgement" if verdict == self.judgement else "checks",
            strength=None if verdict == "undecided" else strength_of(proof),
            error=error if verdict == "false" else None,
            kind=self.kind,
            same_as=self.same_as,
            place=self.place,
            statement=self.statement,
            premises=self.premises,
            repair=self.repair.text if self.repair else None,
            remark=self.remark,
            study=self.study,
            checks=stated,
            repair_checks=repaired,
            support_checks=supporting,
            readings=readings,
        )

    def _verdict(self, stated: list[Finding], *, backed: bool) -> Verdict:
        verdict = _decide(stated)
        if not backed:
            return "undecided"
        if self.judgement:
            return self.judgement if verdict == "true" or not stated else "undecided"
        return "premise" if verdict == "false" and isinstance(self.repair, Premise) else verdict


def _decide(findings: list[Finding]) -> Verdict:
    statuses = {finding.status for finding in findings}
    if not statuses or "undecided" in statuses:
        return "undecided"
    failing = [finding for finding in findings if finding.status == "fails"]
    if failing:
        return "contradicted" if all(finding.measurement for finding in failing) else "false"
    return "supported" if any(finding.measurement for finding in findings) else "true"
