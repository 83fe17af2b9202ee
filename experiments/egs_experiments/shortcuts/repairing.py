"""What ``egs repair`` does with a model and its data: refit the head, score it and save it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from egs.io import InputError
from egs.io.arrays import Codes
from egs.metrics import group_metrics
from egs_diagnosis import Diagnosis, Slice, repair_page
from egs_diagnosis.adapter.heads import LastLayer
from egs_diagnosis.mending import Outcome, Outputs, mend, require_same_model
from egs_experiments.models import weights
from egs_experiments.runs import stored_splits
from egs_experiments.shortcuts import repair_folder
from egs_experiments.shortcuts.embeddings import Rows, Source
from egs_experiments.shortcuts.given import Answers, cells
from egs_experiments.shortcuts.recovery import recovered_head
from egs_experiments.shortcuts.showing import Gallery
from egs_experiments.trained import classifiers, export
from egs_experiments.trained.foreign import Foreign
from egs_experiments.trained.predictor import Predictor
from egs_experiments.trained.run_model import Trained

_ROWS_TO_CHECK = 8


@dataclass(frozen=True)
class Decisions:
    """The slices of ``diagnosis`` that the user confirmed, and those that they rejected."""

    diagnosis: Diagnosis | None = None
    confirmed: Sequence[Slice] = ()
    rejected: Sequence[Slice] = ()


@dataclass(frozen=True)
class Repaired:
    """``final`` is the head to hand back: the new one, or the original's own if that is known.

    ``held_out`` has the scores of each split, and ``notes`` are warnings.
    """

    outcome: Outcome
    final: LastLayer | None
    held_out: dict[str, dict[str, dict[str, float | None]]]
    notes: tuple[str, ...]

    def account(self) -> dict[str, Any]:
        outcome = self.outcome
        return outcome.head.to_dict() | {
            "verdict": outcome.verdict,
            "reason": outcome.reason,
            "lacking": list(outcome.lacking),
            "notes": [*outcome.head.notes, *self.notes],
            "attributes_given": len(outcome.head.answers),
            "comparison": outcome.comparison and outcome.comparison.to_dict(),
            "held_out": self.held_out,
        }


def has_backbone(source: Source) -> bool:
    """Whether there is a whole model of images or texts to save, beside its head."""
    return source.model is not None and source.model.reads != "features"


def choose_split(source: Source, asked: str | None) -> str:
    """By default the training rows, or every row of data that states no splits."""
    split = asked.lower() if asked else "all" if "all" in source.sizes else "train"
    if split == "test":
        raise InputError("The test rows are kept for scoring. Give --split train or val.")
    if split not in source.sizes:
        raise InputError(
            f"The data has no {split!r} rows to fit on. Its splits are: {', '.join(source.sizes)}."
        )
    return split


def choose_slices(
    diagnosis: Path | None, confirm: Sequence[int], reject: Sequence[int]
) -> Decisions:
    """The slices with these numbers, which count from 1 as the diagnosis shows them."""
    if diagnosis is None:
        if confirm or reject:
            raise InputError("--confirm and --reject need --diagnosis, the folder of egs diagnose.")
        return Decisions()
    if not (confirm or reject):
        raise InputError("Say which slices of --diagnosis to --confirm or --reject.")
    if both := set(confirm) & set(reject):
        raise InputError(f"Slice {min(both)} is both confirmed and rejected. Choose one.")
    report = Diagnosis.load(diagnosis)
    found = report.slices
    for number in (*confirm, *reject):
        if not 1 <= number <= len(found):
            raise InputError(f"There is no slice {number}: {diagnosis} has {len(found)}.")
    confirmed = [found[number - 1] for number in sorted(set(confirm))]
    return Decisions(report, confirmed, [found[number - 1] for number in sorted(set(reject))])


class Task:
    """To fit on ``rows``, which are ``split``. Validation rows judge, and test rows only score.

    Making it runs the model and checks all that can be checked, so that nobody answers in vain.
    """

    def __init__(self, source: Source, split: str, rows: Rows, decisions: Decisions) -> None:
        source.require_order(rows)
        self._source, self._split, self._rows, self._decisions = source, split, rows, decisions
        unseen = [name for name in source.sizes if name not in (split, *source.trained_on)]
        self._others = {name: source.rows(name) for name in unseen}
        parts = {split: rows, **self._others}
        self._original = cache(lambda: rows.last or recovered_head(list(parts.values())))
        self._notes = []
        if decisions.diagnosis is not None:
            _require_own_diagnosis(decisions.diagnosis, parts, self._original())
            if "test" in decisions.diagnosis.splits and "test" in self._others:
                del self._others["test"]
                self._notes.append(
                    "The test rows helped to find the slices, so they are not scored."
                )
        if split in source.trained_on and source.model is not None and not _is_frozen(source.model):
            self._notes.append(
                "If the backbone was trained on the fitted rows, cross-validated figures flatter "
                "both heads, and fitting on other rows with --split val may mend more."
            )

    def run(self, answers: Answers, columns: Sequence[str], seed: int, **asking: Any) -> Repaired:
        """``columns`` are those that gave ``answers``, and ``asking`` is as for ``repair``."""
        rows, held_out = self._rows, self._others.get("val")
        outcome = mend(
            _outputs(rows, columns),
            None if held_out is None else _outputs(held_out, columns),
            self._source.classes,
            rows.last,
            self._decisions.confirmed,
            self._decisions.rejected,
            answers or None,
            seed,
            **asking,
        )
        new = None
        if not outcome.keeps_original:
            new = outcome.layer or LastLayer.of("head", outcome.head.linear())
        scores = {name: _scores(each, columns, new) for name, each in self._others.items()}
        return Repaired(outcome, new or self._original(), scores, tuple(self._notes))

    def page(self, result: Repaired, title: str, image_folder: Path | None) -> str:
        compared = result.outcome.comparison
        judged = self._others["val"] if compared and compared.held_out else self._rows
        return repair_page.render(
            result.outcome,
            f"{title}, fitted on {len(self._rows.labels):,} rows",
            judged.labels,
            Gallery(self._source, judged, image_folder).example,
            result.held_out,
            result.notes,
        )


def _outputs(rows: Rows, columns: Sequence[str]) -> Outputs:
    return Outputs(
        rows.features, rows.labels, rows.predictions, rows.subjects, _kinds(rows, columns)
    )


def _kinds(rows: Rows, columns: Sequence[str]) -> NDArray[np.str_] | None:
    """What divides each class into groups: these columns, or else the data's own attributes."""
    if columns:
        named = {name: cells(rows, name) for name in columns}
    elif rows.attributes is not None:
        first = list(rows.columns.items())[: rows.attributes.shape[1]]  # They stand first.
        named = {name: [cell or None for cell in column] for name, column in first}
    else:
        return None
    lines = (
        zip(named, line, strict=True) if all(line) else ()
        for line in zip(*named.values(), strict=True)
    )
    return np.array([", ".join(f"{name} = {cell}" for name, cell in line) for line in lines])


def _require_own_diagnosis(
    report: Diagnosis, parts: Mapping[str, Rows], head: LastLayer | None
) -> None:
    """By the model's head if that is known, and by the rows if they are the ones diagnosed."""
    if head is not None:
        require_same_model(
            report.slices, next(iter(parts.values())).features.shape[1], head.probabilities
        )
    if not report.splits or not set(report.splits) <= set(parts):
        return
    rows = Rows.joined([parts[name] for name in report.splits])
    if not np.array_equal(rows.labels, report.labels):
        return
    for found in report.slices:
        members = (found.rule.scores(rows.features) > 0) & (rows.labels == found.label)
        # Another device or precision may move a few rows across the slice's edge.
        if (members != found.members).sum() > max(2, 0.1 * found.size):
            raise InputError(
                "The diagnosis is of another model: on this one's features, its slices hold other "
                "rows. Diagnose this model, and choose among its slices."
            )


def _scores(
    rows: Rows, columns: Sequence[str], new: LastLayer | None
) -> dict[str, dict[str, float | None]]:
    """Each metric of the original model, if its outputs are known, and of the one handed back."""
    kinds = _kinds(rows, columns)
    before = _metrics(rows, kinds, rows.predictions) if (rows.predictions >= 0).all() else {}
    after = _metrics(rows, kinds, new.probabilities(rows.features).argmax(1)) if new else before
    return {name: {"original": before.get(name), "repaired": after[name]} for name in after}


def save(
    source: Source,
    name: str,
    rows: Rows,
    final: LastLayer | None,
    account: Mapping[str, Any],
    folder: Path,
    shown_as: Path,
) -> str | None:
    """Write the folder. If it holds a whole model, as an export does, say how to load that."""
    model, hidden, loading = source.model, None, None
    if model is not None and final is not None and has_backbone(source):
        inputs = rows.inputs[0][0]
        places = [place for each, place in rows.inputs[:_ROWS_TO_CHECK] if each is inputs]
        examples = inputs[places] if isinstance(inputs, np.ndarray) else inputs.take(places)
        expected = torch.tensor(final.probabilities(rows.features[: len(places)]))
        assert rows.last is not None
        model.model.set_submodule(rows.last.name, final.layer)
        origin: dict[str, Any] = {"method": "repair", "original": name}
        origin["weights_hash"] = weights.digest(model.model.state_dict())
        if fingerprint := classifiers.training_fingerprint(model, name):
            origin["data_fingerprint"] = fingerprint
        if pixel_range := getattr(inputs, "pixel_range", None):
            origin["pixel_range"] = pixel_range
        loading = export.save(model, source.classes, origin, folder, shown_as, examples, expected)
    elif isinstance(model, Predictor):
        layers = (each for each in model.model.backbone.modules() if isinstance(each, nn.Linear))
        hidden = next(layers, None)
    stored_splits.write_all(folder, source.records(account["split"]))
    repair_folder.write(folder, _as_linear(final) if final else None, hidden, account)
    return loading


@torch.no_grad()
def _as_linear(last: LastLayer) -> nn.Linear | None:
    """In float32, with a bias and with one output for each class, whatever the model's own has."""
    if not isinstance(last.layer, nn.Linear | nn.Conv2d):
        return None
    own = weights.Head.of(last.layer.weight, last.layer.bias)
    layer = nn.Linear(own.weight.shape[1], max(2, len(own.weight)))
    for target, values in ((layer.weight, own.weight), (layer.bias, own.bias)):
        target.zero_()[-len(values) :] = last.scale * values
    return layer


def _is_frozen(model: Predictor | Foreign) -> bool:
    if not isinstance(model, Trained):
        return False
    return model.recipe.model.trainable == "head" or model.recipe.model.backbone == "linear"


def _metrics(rows: Rows, kinds: NDArray[np.str_] | None, predictions: Codes) -> dict[str, float]:
    metrics = {
        "accuracy": float((predictions == rows.labels).mean()),
        "worst_class_accuracy": _worst(predictions, rows.labels, rows.labels),
    }
    if kinds is not None and (known := kinds != "").any():
        pairs = np.column_stack([rows.labels, np.unique(kinds, return_inverse=True)[1]])[known]
        groups = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
        metrics["worst_group_accuracy"] = _worst(predictions[known], rows.labels[known], groups)
    return metrics


def _worst(predictions: Codes, labels: Codes, groups: Codes) -> float:
    return group_metrics(predictions, labels, groups).worst_group_accuracy
