"""Diagnosing a stored model on stored data. ``egs diagnose`` calls this."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from egs.io import InputError, files
from egs.io.usage import listed
from egs_diagnosis import Diagnosis, diagnose, grad_cam, occlusion
from egs_diagnosis.adapter.calls import Caller, scores_in
from egs_diagnosis.adapter.heads import as_probabilities
from egs_experiments.data.texts import Texts
from egs_experiments.runtime.progress import SILENT, Progress
from egs_experiments.shortcuts.embeddings import Rows, Source
from egs_experiments.shortcuts.showing import Gallery
from egs_experiments.trained.foreign import Foreign
from egs_experiments.trained.predict import probabilities
from egs_experiments.trained.predictor import Predictor

__all__ = ["FILES", "choose_splits", "diagnose_source"]

FILES = _PAGE, _STORED, _TABLE = "diagnosis.html", "diagnosis.json", "rows.csv"


def choose_splits(source: Source, asked: Sequence[str]) -> list[str]:
    """Those ``asked`` for, or else the first that is held out, or else whatever there is.

    So the test rows are spared where there are validation rows.
    """
    if "all" in asked:
        return list(source.sizes)
    if absent := [name for name in asked if name not in source.sizes]:
        raise InputError(
            f"There are no {absent[0]!r} rows. Choose from: {listed([*source.sizes])}."
        )
    held_out = [
        name for name in sorted(source.sizes, key="test".__eq__) if name not in source.trained_on
    ][:1]
    return [name for name in source.sizes if name in (asked or held_out or source.sizes)]


def diagnose_source(
    source: Source,
    splits: Sequence[str],
    out: Path,
    title: str,
    image_folder: Path | None = None,
    *,
    check_order: bool = True,
    occlusions: int = occlusion.RUNS,
    device: str = "auto",
    progress: Progress = SILENT,
    **options: Any,
) -> Diagnosis:
    """Diagnose these splits together, and write ``FILES`` to ``out``.

    ``image_folder`` is where the rows' names are paths, if the source holds only features.
    ``options`` go to :func:`egs_diagnosis.diagnose`.
    """
    parts = {name: part for name in splits if _has_outputs(part := source.rows(name))}
    if not parts:
        raise InputError(
            f"The {listed(splits)} rows have no outputs of a model. Save them in the file as "
            "'probabilities', 'logits' or 'predictions'. Or train a head with `egs run table "
            "--data FILE`, and diagnose that run with the same --data."
        )
    sizes = {name: len(part.labels) for name, part in parts.items()}
    rows = Rows.joined(list(parts.values()))
    del parts  # They are a second copy of the features.
    _require_outputs(rows)
    if check_order:
        _require_order(source, rows)
    gallery = Gallery(source, rows, image_folder)
    # By name if it can be, since a class that is called "2" need not be the third.
    are_distinct = len(set(source.classes)) == len(source.classes)
    labels = np.array(source.classes)[rows.labels] if are_distinct else rows.labels
    report = diagnose(
        rows.features,
        labels,
        rows.probabilities,
        subjects=rows.subjects,
        classes=source.classes,
        check_order=False,  # The source has checked it, if it is in doubt.
        columns=gallery.columns,
        texts=gallery.texts,
        **options,
    )
    notes = (*_warnings(source, splits, sizes), *rows.notes, *report.notes, *source.notes)
    used = "all rows" if "all" in sizes else f"the {' and '.join(sizes)} rows"
    report = replace(report, notes=notes, source=f"{title}, on {used}", splits=tuple(sizes))
    if source.model is not None and gallery.reads != "features":
        report = _with_removals(report, source.model, gallery, occlusions, device, progress)

    _write_page(out / _PAGE, report, source, gallery)
    report.save(out / _STORED)
    _write_table(out / _TABLE, report, rows, np.repeat(list(sizes), list(sizes.values())).tolist())
    return report


def _require_order(source: Source, rows: Rows) -> None:
    try:
        source.require_order(rows)
    except InputError as error:
        raise InputError(f"{str(error).removesuffix('.')}, or pass --no-check-order.") from error


def _has_outputs(rows: Rows) -> bool:
    return rows.probabilities is not None and not np.isnan(rows.probabilities).all()


def _require_outputs(rows: Rows) -> None:
    assert rows.probabilities is not None
    if (lacking := np.isnan(rows.probabilities).any(1)).any():
        raise InputError(
            f"{lacking.sum():,} rows have no output of the model, first the one at index "
            f"{rows.numbers[lacking.argmax()]}. Fill them in, or drop them."
        )


def _warnings(source: Source, asked: Sequence[str], sizes: dict[str, int]) -> list[str]:
    notes = [
        f"The {name} rows have no outputs of the model, and are left out."
        for name in asked
        if name not in sizes
    ]
    if seen := [name for name in sizes if name in source.trained_on]:
        notes.append(
            f"{sum(sizes[name] for name in seen):,} of these rows are training rows "
            f"({listed(seen)}). A model may have memorised the very rows that show its shortcut, "
            "so diagnose on held-out rows."
        )
    return notes


def _with_removals(
    report: Diagnosis,
    model: Predictor | Foreign,
    gallery: Gallery,
    runs: int,
    device: str,
    progress: Progress,
) -> Diagnosis:
    """Run the model on its own inputs, less a region or a word."""
    done = 0

    def counted(outputs: torch.Tensor) -> Any:
        nonlocal done
        progress.update("Removing regions or words", done := done + len(outputs), runs)
        return outputs.cpu().numpy()

    def of_texts(parts: list[list[str]]) -> Any:
        first, *second = zip(*parts, strict=True)
        return counted(probabilities(model, Texts(first, second[0] if second else None), device))

    @torch.no_grad()
    def of_images(images: torch.Tensor) -> Any:
        logits, *_ = scores_in(call(images), len(images)).values()
        return counted(as_probabilities(logits.float()))

    def image(row: int) -> torch.Tensor | None:
        given = gallery.as_seen(row)[1]
        return given if given.ndim == 3 else None  # Otherwise it is cut into patches.

    call = Caller(model.model)
    if model.reads == "text":
        return occlusion.remove_words(report, gallery.parts, of_texts, runs)
    return occlusion.cover_regions(report, image, of_images, runs)


def _write_page(path: Path, report: Diagnosis, source: Source, gallery: Gallery) -> None:
    if source.model is None or gallery.reads != "images":
        return report.write_page(path, images=gallery.image, names=gallery.names)
    network = source.model.model

    def heat(row: int, label: int) -> Any:
        given = gallery.as_seen(row)[1]
        return grad_cam(network, given, label) if given.ndim == 3 else None

    return report.write_page(
        path, images=lambda row: gallery.as_seen(row)[0], heat=heat, names=gallery.names
    )


def _write_table(path: Path, report: Diagnosis, rows: Rows, splits: Sequence[str]) -> None:
    """A line for each row, in the order in which the stored diagnosis counts them.

    It lists the confirmed slices that the row is in, and then all the others that were tested.
    """

    def slices(row: int, confirmed: bool) -> str:
        numbered = enumerate(report.slices, 1)
        return " ".join(str(n) for n, e in numbered if e.members[row] and e.confirmed == confirmed)

    files.write_csv(
        path,
        ["row", "split", "name", "class", "prediction", "slices", "other_slices"],
        (
            [
                number,
                splits[row],
                rows.names[row],
                report.classes[report.labels[row]],
                report.classes[report.predictions[row]],
                slices(row, confirmed=True),
                slices(row, confirmed=False),
            ]
            for row, number in enumerate(rows.numbers.tolist())
        ),
    )
