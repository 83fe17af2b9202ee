"""The sentences around a comparison's tables: what was run, and what qualifies it."""

from collections.abc import Iterator, Mapping
from typing import Any

from egs.settings import SAFEGUARD_NOTES
from egs_experiments.recipes.schema import FEATURE_BACKBONES
from egs_experiments.reports import published
from egs_experiments.reports._names import HASH_DIGITS, portable, spell, without_folders
from egs_experiments.reports.comparisons import Comparison, grouped
from egs_experiments.reports.report import Report, cut_short, facts, flags

SPLITS = {"val": "validation", "test": "test"}
_PACKAGES = ("egs-toolkit", "torch")
_REMARKS = {
    "fitted_on_validation": "Fitted on the validation split, so its figures there are optimistic.",
    "reconstruction": "A reconstruction, which may differ from its authors' method.",
}


def summary(report: Report, comparison: Comparison) -> str:
    results = [each.result for each in comparison.finished]
    figures = comparison.finished[0].selected.on(report.split)
    counts = (each.count for each in figures.groups or figures.classes)
    smallest = min(filter(None, counts), default=0)
    machines = sorted({each.hardware.name for each in results})
    versions = sorted({f"{k} {each.versions.get(k)}" for each in results for k in _PACKAGES})
    return (
        f"Data {comparison.protocol['data_hash'][:HASH_DIGITS]}: "
        f"{figures.count:,} {SPLITS[report.split]} examples, "
        f"{smallest:,} in the smallest {'group' if figures.groups else 'class'}. "
        f"{_backbone(comparison.protocol)}. "
        f"Run on {', '.join(machines)} with {', '.join(versions)}.{limits(comparison)}"
    )


def _backbone(protocol: Mapping[str, Any]) -> str:
    if protocol["model.backbone"] in FEATURE_BACKBONES and protocol["model.weights"] == "random":
        return "Trained on fixed features"
    words = f"Weights: {portable(protocol['model.weights'])}"
    if protocol["weights_hash"]:
        words += f" ({protocol['weights_hash'][:HASH_DIGITS]})"
    trained = str(protocol.get("model.trainable", "all"))
    if "." in trained:
        words += f", training only from {trained} on"
    elif trained != "all":
        part = {"head": "head", "1": "last stage"}.get(trained, f"last {trained} stages")
        words += f", training only the {part}"
    return words


def limits(comparison: Comparison) -> str:
    limits = cut_short(comparison)
    return f" These runs were cut short: {spell(limits)}." if limits else ""


def notes(report: Report, comparison: Comparison) -> Iterator[str]:
    rows = comparison.rows
    explained = [
        (why, row.label) for row in rows for why in flags(comparison, row, report.split).values()
    ]
    for same in grouped(explained, lambda each: each[0]):
        yield f"{', '.join(label for _, label in same)}: {same[0][0]}"
    for key, remark in _REMARKS.items():
        if labels := [row.label for row in rows if facts(comparison, row)[key]]:
            yield f"{', '.join(labels)}: {remark}"
    for guarded, remark in SAFEGUARD_NOTES.items():
        if labels := [row.label for row in rows if row.settings.get("egs.safeguards") is guarded]:
            yield f"{', '.join(labels)}: {remark}"
    unpaired = [row.label for row in rows if row.method != report.against and not row.against]
    if unpaired and any(row.method == report.against and row.finished for row in rows):
        yield (
            f"{', '.join(unpaired)}: No {report.against_name} row has the same "
            "settings, so there is no difference."
        )
    elif unpaired:
        yield (
            f"{report.against_name} has no finished run under this protocol, so there are no "
            "differences."
        )
    if budgets := {row.trials[1] for row in rows if row.trials}:
        yield "Each method's trial was chosen by its mean validation score under its rule." + (
            " The methods had different numbers of trials." if len(budgets) > 1 else ""
        )
    notes = (note for run in comparison.finished for note in run.result.data.notes)
    yield from dict.fromkeys(map(without_folders, notes))
    metrics = [column.metric for column in report.columns(comparison)]
    found = [
        each for row in rows for m in metrics if (each := report.published(comparison, row, m))
    ]
    if sources := " and ".join(sorted({each.source for each in found})):
        own = published.CAUTIONS.get(comparison.dataset, "")
        yield f"{published.CAUTION[found[0].paper]} These are from its {sources}. {own}".rstrip()
