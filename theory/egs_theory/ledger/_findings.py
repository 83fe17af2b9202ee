"""What a check is, and what it reports."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, Protocol, TypeAlias

from egs.io.code import describe_error

Status: TypeAlias = Literal["holds", "fails", "undecided"]

PROVED = "proved"
INDUCTION = "proved by checked induction"
SOME_SIZES = "proved at the listed sizes"
ARGUED = "proved step, argued induction"
TESTED = "tested only"
STRENGTHS = {
    PROVED: "z3, SymPy or exact arithmetic settles it, for every size",
    INDUCTION: "the machine proves the base and the step, so it holds after any number of steps",
    SOME_SIZES: "the machine proves it for all real values, at the sizes that the check lists",
    ARGUED: "the machine proves each step, and a short written argument joins the steps",
    TESTED: "a search found no counterexample",
}
# An experiment is no proof, so it stands apart from the strengths of proofs.
MEASURED = "measured"
# The method of a finding whose check raised an exception.
RAISED = "error"


@dataclass(frozen=True)
class Line:
    """One line of a formula, such as "given", "α < 1"."""

    lead: str
    text: str
    mathml: str = ""


@dataclass(frozen=True)
class Finding:
    """What one check found. ``notes`` are labelled lines for a reader, and stay out of the JSON."""

    method: str
    title: str
    status: Status
    detail: str
    strength: str | None = None
    formula: list[Line] = field(default_factory=list)
    argument: str = ""
    values: dict[str, str] | None = None
    runs: list[dict[str, Any]] = field(default_factory=list)
    snippet: str = ""
    coverage: str = ""
    notes: list[tuple[str, str]] = field(default_factory=list)
    failed: bool = False  # A run failed, whatever the status.
    measurement: dict[str, Any] | None = None  # An experiment's mean, interval and seeds.

    @property
    def outcome(self) -> str:
        """The status for a reader. What an experiment finds is never said to hold or fail."""
        words = {"holds": "supported", "fails": "contradicted"} if self.measurement else {}
        return words.get(self.status, self.status)


class Check(Protocol):
    """Anything that can be run within ``timeout`` seconds, and then holds, fails or neither."""

    def run(self, timeout: float) -> Finding: ...


def run_check(check: Check, timeout: float) -> Finding:
    """An exception becomes a finding, so that one claim cannot cost the verdicts of the others."""
    try:
        return check.run(timeout)
    except (Exception, SystemExit) as error:
        return Finding(RAISED, "", "undecided", describe_error(error))


def strength_of(findings: Iterable[Finding]) -> str | None:
    """The weakest link of the proof. A test beside a proof only ties it to the code."""
    found = {finding.strength for finding in findings}
    ranked = MEASURED, SOME_SIZES, ARGUED, INDUCTION, PROVED, TESTED
    return next((strength for strength in ranked if strength in found), None)


def title_of(function: Callable[..., Any]) -> str:
    """A function's docstring, on one line."""
    if isinstance(function, partial) and "__doc__" not in vars(function):
        return title_of(function.func)
    return " ".join((inspect.getdoc(function) or "").split())
