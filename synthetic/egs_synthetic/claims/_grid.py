"""The grid of verdicts: what it is expected to hold, and how a cell is written."""

from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["supported", "contradicted", "undecided"]
MARKS: dict[Verdict, str] = {"supported": "✓", "contradicted": "✗", "undecided": "?"}
# As published: narrow, wide and no shortcut, with a fixed and then a trainable backbone.
_FOUND = {
    "worst": "✓✗✗✗✗?",
    "last": "✓✗✗✗✗✓",
    "average": "??✗✓✓✓",
    "calibration": "✗✓✗✓✓?",
    "stability": "??✗?✓✓",
    "decay": "✓✓✗✓✓?",
    "dro": "?✗✗???",
    "jtt": "?✗✗??✗",
    "spurious": "?✓✗?✗?",
    "batch": "✗✗✓✗✗✗",
    "balance": "✓✓✗✗✗✗",
    "beta": "✓✓✓✓✓✓",
    "rare": "?✓✓✗✗✗",
    "damping": "✗✗✗✗✗✗",
    "evidence": "✓✗✗✗✗?",
    "smoothing": "✗?????",
    "percentile": "✓✓????",
    "alpha": "✓?✗✗✗?",
    "overshoot": "???✓✓?",
    "small": "✓✓✗?✗?",
}


def expected(comparison: str) -> list[Verdict]:
    verdicts = {mark: verdict for verdict, mark in MARKS.items()}
    return [verdicts[mark] for mark in _FOUND[comparison]]


def cell(verdict: Verdict, mean: float) -> str:
    """The verdict's mark, and the mean effect in points. A small one keeps its first digit."""
    points = 100 * mean
    digits = next((n for n in (1, 2, 3) if round(points, n)), None)
    size = f"{points:+.{digits}f}".replace("-", "−") if digits else "0"
    return f"{MARKS[verdict]} {size}"
