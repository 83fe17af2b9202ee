"""A diagnosis in sentences, the same on the page, in the terminal and from ``print``."""

import math
from collections import Counter
from typing import NamedTuple

from egs.io.names import printable
from egs_diagnosis._findings import ClassSummary, Findings, Portrait, ShortenedText, Slice, Trait

WORD = r"\w+(?:['’]\w+)*"
VERDICTS = {
    "confirmed": "Confirmed",
    "edge": "The model's own hardest rows: its features show nothing else that they share",
    "slight": "Worse, but only slightly",
    "unconfirmed": "Not confirmed: it could be chance",
}
_MOST_WORDS = 6


class Decisive(NamedTuple):
    """A word, the texts that it was removed from, and how many then got another answer."""

    word: str
    texts: int
    changed: int


def is_shown(found: Slice) -> bool:
    """Whether a slice gets its examples and details, and not just a line in the table."""
    return found.verdict in ("confirmed", "edge")


def percent(share: float) -> str:
    """Whole percent, except that a share near 0 or 1 is not passed off as exactly that."""
    if 0 < share < 0.01 or 0.99 < share < 1:
        return f"{min(max(share, 0.001), 0.999):.1%}"
    return f"{share:.0%}"


def span(interval: tuple[float, float]) -> str:
    return f"{percent(interval[0])} to {percent(interval[1])}"


def conclusion(report: Findings) -> str:
    confirmed, tried = len(report.confirmed), len(report.slices)
    if confirmed:
        return (
            f"Confirmed {_count(confirmed, 'slice')} on which the model does much worse, of "
            f"{tried} tested."
        )
    tested = f"of {_count(tried, 'slice')} tested" if tried else "and no slice was worth testing"
    hardest = ""
    if edges := sum(each.verdict == "edge" for each in report.slices):
        hardest = f" The model does worse on {edges}, but they are only its own hardest rows."
    return f"Nothing confirmed, {tested}.{hardest} {blind_spot(report)}"


def reliance(report: Findings, portrait: Portrait) -> str:
    """How often the model's answer for a class rests on one region or word, if that was tried."""
    if not (removals := report.removals_of(portrait)):
        return ""
    changed = f"changes the answer for {sum(each.changed for each in removals)} of {len(removals)}"
    if isinstance(removals[0], ShortenedText):
        return f"Removing one word {changed} texts."
    return f"Covering a quarter of the image or less {changed}."


def decisive_words(report: Findings, portrait: Portrait) -> list[Decisive]:
    """Those that change the most answers. Ties go to the greatest fall over all the texts."""
    texts: Counter[str] = Counter()
    changed: Counter[str] = Counter()
    falls: Counter[str] = Counter()
    for removal in report.removals_of(portrait):
        if isinstance(removal, ShortenedText):
            texts.update(removal.falls.keys())
            changed.update(removal.changing)
            falls.update(removal.falls)
    ranked = sorted(changed, key=lambda word: (-changed[word], -falls[word]))
    return [Decisive(word, texts[word], changed[word]) for word in ranked[:_MOST_WORDS]]


def blind_spot(report: Findings) -> str:
    """How large a slice could have been missed."""
    seen = [each for each in report.by_class if each.could_miss < 1]
    blind = [report.classes[each.label] for each in report.by_class if each.could_miss == 1]
    sentences = []
    if seen:
        worst = max(seen, key=lambda each: each.could_miss)
        sentences.append(
            "A slice with half its class's accuracy could have been missed if it holds under "
            f"{could_miss(worst)} of class {report.classes[worst.label]}"
            + (", or a share no larger of another class." if len(seen) > 1 else ".")
            + " So could a larger one that these features do not clearly set apart."
        )
    if blind:
        listed = ", ".join(blind[:3]) + (f" and {len(blind) - 3} more" if len(blind) > 3 else "")
        noun = "class" if len(blind) == 1 else "classes"
        sentences.append(
            f"A slice of any size could have been missed in {noun} {listed}, for want of rows, "
            "subjects or right answers."
        )
    return " ".join(sentences)


def could_miss(summary: ClassSummary) -> str:
    if summary.could_miss == 1:
        return "any size"
    return f"{percent(summary.could_miss)} ({math.ceil(summary.could_miss * summary.size):,} rows)"


def title(report: Findings, found: Slice) -> str:
    name = f"Class {found.rule.name}"
    if found.mistaken_for is None:
        return name
    return f"{name}, mistaken for {report.classes[found.mistaken_for]}"


def condition(trait: Trait) -> str:
    if trait.column is None:
        return f"“{trait.value}”"
    is_bound = trait.value.startswith(("≥ ", "≤ "))
    return f"{trait.column} {trait.value}" if is_bound else f"{trait.column} = {trait.value}"


def summary(report: Findings) -> str:
    lines = [
        f"The model is right on {report.accuracy:.1%} of {report.labelled:,} rows.",
        conclusion(report),
    ]
    for number, found in enumerate(report.slices, 1):
        if is_shown(found):
            lines += ["", f"{number}. {title(report, found)}", *_details(found)]
    if report.removals:
        lines += ["", "What the model's right answers rest on"]
    for portrait in filter(report.removals_of, report.portraits):
        words = ", ".join(each.word for each in decisive_words(report, portrait))
        told = f"{reliance(report, portrait)} {f'Most often: {words}.' * bool(words)}"
        lines.append(f"   Class {report.classes[portrait.label]}. {told.strip()}")
    warnings = [f"Warning: {note}" for note in report.notes]
    return "\n".join(map(printable, [*lines, *([""] if warnings else []), *warnings]))


def _details(found: Slice) -> list[str]:
    lines = [] if found.confirmed else [f"{VERDICTS[found.verdict]}."]
    lines.append(
        f"{found.size:,} rows, {percent(found.share)} of the class. Accuracy "
        f"{percent(found.accuracy)} ({span(found.interval)}), against "
        f"{percent(found.rest_accuracy)} for the rest."
    )
    lines += [
        f"{condition(trait)} in {percent(trait.share)} of it, and {percent(trait.rest_share)} of "
        "the rest."
        for trait in found.traits
    ]
    if found.words:
        lines.append(f"Its words: {', '.join(word.value for word in found.words)}.")
    return [f"   {line}" for line in lines]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
