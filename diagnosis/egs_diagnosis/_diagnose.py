"""``diagnose``: search one half of the rows for slices, and judge them on the other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from egs.io import InputError
from egs.io.arrays import as_array, as_rows, check_column
from egs_diagnosis import occlusion
from egs_diagnosis._arrays import Mask, check_probabilities, check_seed
from egs_diagnosis._confirm import judge, summarise_classes
from egs_diagnosis._findings import ClassSummary, Slice
from egs_diagnosis._portraits import portray
from egs_diagnosis._report import Diagnosis
from egs_diagnosis._rows import Rows
from egs_diagnosis._search import FEWEST_CLASS_ROWS, propose
from egs_diagnosis._space import Space
from egs_diagnosis._traits import Describer
from egs_diagnosis._wording import is_shown
from egs_diagnosis.adapter.embedding import Reading, read
from egs_diagnosis.adapter.pictures import Album
from egs_diagnosis.labels import labelled, left_out, require_order
from egs_diagnosis.rule import Witness


def diagnose(
    features: Any,
    labels: Any,
    probabilities: Any = None,
    *,
    head: nn.Module | str | None = None,
    subjects: Any = None,
    classes: Sequence[Any] | None = None,
    check_order: bool = True,
    columns: Mapping[str, Any] | None = None,
    texts: Sequence[str] | None = None,
    encode: Callable[[list[str]], Any] | None = None,
    occlusions: int = occlusion.RUNS,
    alpha: float = 0.05,
    min_gap: float = 0.05,
    seed: int = 0,
) -> Diagnosis:
    """Find coherent slices of a class on which a model does much worse.

    Give rows that the model did not train on, as arrays or tensors, or call
    ``diagnose(model, loader)`` with any ``nn.Module``, which runs :func:`embed` first.

    Args:
        features: ``(N, D)``, from this model or any other.
        labels: ``(N,)``: positions among the model's outputs, or names. -1 and -100 mean
            unlabelled.
        probabilities: ``(N, C)``, the model's outputs. One-hot predictions will do.
        head: As for :func:`embed`, if the model has several.
        subjects: ``(N,)``, where several rows come from one patient, speaker or document.
            By default, only rows with identical features count as one subject.
        classes: The names of the model's outputs, in order. By default, the labels in sorted order.
        check_order: Whether to stop if the model does far better under another order of the
            classes. Turn it off only for rows that were chosen to mislead the model.
        columns: Other facts about each row, by name. They only describe the slices.
        texts: Each row's text, from which a slice's distinctive words are drawn.
        encode: Turns a list of ``texts`` into a batch of the model's inputs, so that words can
            be removed from them.
        occlusions: The most inputs to run the model on with a region or a word removed, to
            see what its answers rest on.
        alpha: The chance of confirming anything if errors have nothing to do with the features.
        min_gap: How far below the rest of its class a confirmed slice's accuracy must be.
        seed: Decides the halves. Trying seeds until something is confirmed voids ``alpha``.
    """
    seed = check_seed(seed)
    if not 0 < alpha < 1:
        raise InputError(f"alpha must be between 0 and 1, but got {alpha!r}.")
    if not 0 <= min_gap < 1:
        raise InputError(f"min_gap must be a share from 0 to below 1, but got {min_gap!r}.")
    if not isinstance(occlusions, int) or occlusions < 0:
        raise InputError(f"occlusions must be a whole number from 0, but got {occlusions!r}.")
    if encode is not None and (texts is None or not isinstance(features, nn.Module)):
        raise InputError("encode needs the model and the texts: diagnose(model, loader, texts=…).")
    notes: list[str] = []
    reading, loader, album = None, labels, Album()
    if isinstance(features, nn.Module):
        if probabilities is not None:
            raise InputError("diagnose(model, loader) computes the probabilities. Leave them out.")
        reading = read(features, loader, head, on_batch=album.add)
        embedded = reading.embedded
        features, labels, probabilities = embedded.features, embedded.labels, embedded.probabilities
        notes += embedded.notes
        subjects = reading.aligned("subjects", subjects, loader)
        texts = reading.aligned("texts", texts, loader)
        if columns is not None and hasattr(columns, "items"):
            columns = {
                name: reading.aligned(name, cells, loader) for name, cells in columns.items()
            }
    elif probabilities is None:
        raise InputError(
            "Call diagnose(features, labels, probabilities) with the model's outputs, or "
            "diagnose(model, loader) with an nn.Module."
        )
    features = as_rows("features", features)
    probabilities = check_probabilities(probabilities, len(features))
    labels = check_column("labels", labels, len(features))
    kept = labelled(labels, classes, probabilities.shape[1])
    notes += left_out(int((~kept).sum()))
    only = partial(_only, kept)
    rows = Rows.of(only(features), only(labels), only(probabilities), only(subjects), classes)
    if check_order:
        require_order(rows.labels, rows.predictions, rows.classes, "classes=")
    describer = Describer(columns, texts, rows.subjects, kept)
    confirming = rows.confirming_half(seed)
    _require_a_class_to_search(rows, ~confirming)

    space = Space.fit(rows.features, rows.labels, np.flatnonzero(~confirming), seed)
    rules = propose(rows, space, ~confirming, seed)
    by_class = summarise_classes(rows, confirming, alpha / (len(rules) + 1))
    witness = Witness.of(rows.features, rows.probabilities)
    slices = tuple(
        _among_all(kept, replace(each, rule=replace(each.rule, witness=witness)))
        for each in judge(rows, space, confirming, rules, describer, alpha, min_gap)
    )
    predictions = probabilities.argmax(1)
    report = Diagnosis(
        slices=slices,
        classes=rows.classes,
        by_class=by_class,
        notes=(*notes, *_notes(rows, by_class, classes is not None)),
        subjects=int(rows.subjects.max()) + 1,
        alpha=float(alpha),
        min_gap=float(min_gap),
        seed=seed,
        labels=_spread(kept, rows.labels, -1),
        predictions=predictions,
        confirming=_spread(kept, confirming, False),
        texts=describer.texts,
        portraits=portray(rows, by_class, describer, np.flatnonzero(kept), seed),
    )
    if reading is None:
        return report
    report = _with_pictures(report, reading, loader, album, occlusions)
    return _without_words(report, reading, encode, occlusions) if encode else report


def _with_pictures(
    report: Diagnosis, reading: Reading, loader: Any, album: Album, runs: int
) -> Diagnosis:
    """The images that the page shows, if the model reads any, and what covering them does."""
    answers: dict[int, int | None] = dict.fromkeys(occlusion.example_images(report))
    for found in filter(is_shown, report.slices):
        answers |= {row: int(report.predictions[row]) for row in (*found.typical, *found.others)}
    pictures = album.pictures(reading, loader, answers)
    report = replace(report, pictures=pictures)
    if not pictures:
        return report
    images = {row: picture.image for row, picture in pictures.items()}
    try:
        return occlusion.cover_regions(
            report, images.get, lambda x: reading.predict(x, len(x)), runs
        )
    except InputError:
        note = "The model does not run on an image alone, so no regions were covered."
        return replace(report, notes=(*report.notes, note))


def _without_words(
    report: Diagnosis, reading: Reading, encode: Callable[[list[str]], Any], runs: int
) -> Diagnosis:
    def predict(parts: list[list[str]]) -> Any:
        return reading.predict(encode([text for (text,) in parts]), len(parts))

    texts = report.texts or ()
    return occlusion.remove_words(report, lambda row: [texts[row]], predict, runs)


def _only(kept: Mask, values: Any) -> Any:
    """Values of the wrong length are passed on, to be refused by their own check."""
    if values is None or kept.all() or len(values) != len(kept):
        return values
    return as_array("subjects", values)[kept]


def _spread(kept: Mask, values: Any, elsewhere: Any) -> Any:
    spread = np.full(len(kept), elsewhere)
    spread[kept] = values
    return spread


def _among_all(kept: Mask, found: Slice) -> Slice:
    """Numbered as the user's rows are, with the unlabelled ones among them."""
    numbers = np.flatnonzero(kept)
    typical, others = (tuple(numbers[list(e)].tolist()) for e in (found.typical, found.others))
    return replace(
        found, members=_spread(kept, found.members, False), typical=typical, others=others
    )


def _require_a_class_to_search(rows: Rows, searching: Mask) -> None:
    if np.bincount(rows.labels[searching]).max() < FEWEST_CLASS_ROWS:
        raise InputError(
            f"Too few rows in every class: one needs about {2 * FEWEST_CLASS_ROWS}, from several "
            f"subjects, and the largest has {np.bincount(rows.labels).max()}. Add rows, or merge "
            "classes."
        )


def _notes(rows: Rows, by_class: Sequence[ClassSummary], are_named: bool) -> Iterator[str]:
    if not rows.errors.any():
        yield (
            "The model is right on every row. If it trained on these rows, they cannot show where "
            "it fails: use held-out rows."
        )
    chance = 1 / len(rows.classes)
    failed = [rows.classes[each.label] for each in by_class if each.interval[1] < chance]
    if np.mean([each.interval[1] for each in by_class]) < chance:
        order = "the order of the classes' names" if are_named else "the labels' sorted order"
        yield f"The model does worse than chance. Check that its outputs are in {order}."
    elif failed:
        yield (
            f"The model does worse than chance on the whole of class {', '.join(failed[:5])}. A "
            "slice is measured against the rest of its class, so none can show that."
        )
