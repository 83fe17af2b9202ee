"""A trained model and labelled data, as rows of features: what diagnosis and repair start from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from egs.io import InputError
from egs.io.arrays import Codes
from egs_diagnosis.adapter.heads import LastLayer
from egs_diagnosis.labels import left_out, require_order
from egs_experiments import data
from egs_experiments.config import settings
from egs_experiments.data.dataset import SPLITS, Dataset, Examples, Split
from egs_experiments.runs.stored_splits import StoredSplits
from egs_experiments.runtime.progress import SILENT, Progress
from egs_experiments.trained import class_names, classifiers
from egs_experiments.trained.foreign import Foreign
from egs_experiments.trained.known_rows import as_trained
from egs_experiments.trained.predict import Seen, see
from egs_experiments.trained.predictor import Predictor
from egs_experiments.trained.run_model import Trained
from egs_tables.features import FeatureFile, read_features

__all__ = ["Rows", "Source", "open_source"]

_UNDIVIDED = "all"


@dataclass(frozen=True)
class Rows:
    """Some examples as a model sees them. ``labels`` are positions among the model's classes.

    ``probabilities`` is ``None`` if a features file holds no outputs, and NaN in a row that lacks
    them. ``numbers`` count from 0 in the user's table or file. ``names`` may be empty strings.
    ``columns`` holds as text what else is known of each row, its attributes included.
    ``inputs`` has the images, texts or array that each row came from, and its position there.
    ``last`` is the model's head, if it has a linear one. Otherwise ``notes`` say what the
    features are.
    """

    features: NDArray[np.float32]
    labels: Codes
    probabilities: NDArray[np.floating[Any]] | None
    numbers: Codes
    names: list[str]
    subjects: NDArray[Any] | None
    attributes: Codes | None
    columns: dict[str, list[str]]
    inputs: list[tuple[Any, int]]
    last: LastLayer | None = None
    notes: tuple[str, ...] = ()

    @property
    def predictions(self) -> Codes:
        """-1 where the model's outputs are not known."""
        if self.probabilities is None:
            return np.full(len(self.labels), -1)
        return np.where(np.isnan(self.probabilities).any(1), -1, self.probabilities.argmax(1))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """What one of the parts lacks is dropped, but for a column, which is empty there."""
        if len(parts) == 1:
            return parts[0]
        columns = {
            name: [cell for p in parts for cell in p.columns.get(name, [""] * len(p.labels))]
            for name in dict.fromkeys(name for part in parts for name in part.columns)
        }
        others = [
            each.name for each in fields(cls) if each.name not in ("columns", "last", "notes")
        ]
        joined = {name: _joined([getattr(part, name) for part in parts]) for name in others}
        return cls(**joined, columns=columns, last=parts[0].last, notes=parts[0].notes)


@dataclass(frozen=True)
class Source:
    """``sizes`` counts each split's rows. Data that states no splits has the one split "all".

    ``trained_on`` names the splits that the model is known, or stated, to have been fitted on.
    ``rows(split)`` runs the model on that split. ``notes`` are warnings. ``order_setting``
    is how to state the order of the model's outputs, unless its own names have settled it.
    ``records(split)`` says which rows the model has seen, once it is fitted on that split too.
    """

    classes: tuple[str, ...]
    sizes: Mapping[str, int]
    trained_on: tuple[str, ...]
    rows: Callable[[str], Rows] = field(repr=False)
    notes: tuple[str, ...] = ()
    model: Predictor | Foreign | None = None
    order_setting: str = ""
    records: Callable[[str], list[StoredSplits]] = field(default=lambda _: [], repr=False)

    def require_order(self, rows: Rows) -> None:
        """Refuse to go on if the model's answers show that its outputs are in another order."""
        if self.order_setting:
            require_order(rows.labels, rows.predictions, self.classes, self.order_setting)


def open_source(
    source: str,
    path: Path | None = None,
    overrides: Sequence[str] = (),
    rule: str | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
    classes: Sequence[str] = (),
    *,
    needs_head: bool = False,
) -> Source:
    """A features file, or a model with the data in ``path``.

    A model is a run, an export, or a timm or transformers classifier by its name or its folder.
    ``overrides`` are ``KEY=VALUE`` settings. ``classes`` renames the model's outputs, in order.
    """
    changes = settings.parse_overrides(list(overrides))
    if classifiers.is_model(source, has_data=path is not None):
        model = classifiers.open_model(source, rule, changes)
        run = partial(see, model, device=device, progress=progress, needs_head=needs_head)
        opened = _from_model(model, classes, source, path, changes, run, progress)
    elif Path(source).suffix.lower() in (".csv", ".tsv", ".jsonl"):
        raise InputError(f"{source} is a table. Name the model first, and give this as --data.")
    elif path or changes or rule:
        raise InputError(
            f"{source} is no model, so it takes no --data, --set or --rule. For a state dict, "
            "name its timm architecture instead, and add --set model.weights=FILE."
        )
    elif classes:
        raise InputError(f"To name the outputs in {source}, save an array 'classes' in it.")
    else:
        opened = _from_file(Path(source).expanduser(), progress)
    for note in opened.notes:
        progress.note(f"Warning: {note}")
    return opened


def _joined(parts: Sequence[Any]) -> Any:
    if any(part is None for part in parts):
        return None
    if isinstance(parts[0], list):
        return [each for part in parts for each in part]
    return np.concatenate(parts)


def _from_file(path: Path, progress: Progress) -> Source:
    file = read_features(path, outputs=True)
    for line in file.describe():
        progress.note(line)
    if file.split is None:
        numbers = {_UNDIVIDED: np.arange(len(file))}
    else:
        numbers = {name: np.flatnonzero(file.split == name) for name in SPLITS}
    sizes = {name: len(rows) for name, rows in numbers.items() if len(rows)}
    trained_on = ("train",) if "train" in sizes else ()
    return Source(
        file.classes,
        sizes,
        trained_on,
        lambda name: _file_rows(file, numbers[name]),
        file.notes,
        order_setting="an array 'classes' in the file",
    )


def _file_rows(file: FeatureFile, numbers: Codes) -> Rows:
    part = file if len(numbers) == len(file) else file.take(numbers)
    columns = {name: cells.tolist() for name, cells in part.columns.items()}
    attributes = _spelt(part.attribute_names, part.attribute_values, part.attributes)
    return Rows(
        part.features,
        part.labels,
        _stored_probabilities(part),
        part.rows,
        [""] * len(part) if part.names is None else part.names.tolist(),
        part.subjects,
        part.attributes if part.attribute_names else None,
        attributes | columns,
        [(file.features, number) for number in numbers.tolist()],
    )


def _stored_probabilities(file: FeatureFile) -> NDArray[np.floating[Any]] | None:
    """The predictions decide if the scores disagree, as they do after a threshold was tuned."""
    scores = file.probabilities
    if scores is None and file.logits is not None:
        scores = softmax(file.logits, axis=1)
    if file.predictions is None:
        return scores
    if scores is not None and (scores.argmax(1) == file.predictions).all():
        return scores
    is_predicted = file.predictions[:, None] == np.arange(len(file.classes))
    one_hot: NDArray[np.float32] = is_predicted.astype(np.float32)
    one_hot[file.predictions < 0] = np.nan
    return one_hot


def _spelt(
    names: Sequence[str], values: Sequence[Sequence[str]], codes: Codes
) -> dict[str, list[str]]:
    """Attributes as text. An unknown value, -1, takes the empty cell at the end."""
    return {
        name: np.array([*spellings, ""], dtype=object)[column].tolist()
        for name, spellings, column in zip(names, values, codes.T, strict=True)
    }


def _from_model(
    model: Predictor | Foreign,
    stated: Sequence[str],
    source: str,
    path: Path | None,
    changes: Mapping[str, Any],
    run: Callable[[Any], Seen],
    progress: Progress,
) -> Source:
    options: dict[str, Any] = {"name": "table"}
    if isinstance(model, Trained) and "name" not in changes.get("data", {}):
        options = {"name": model.recipe.data.name, **model.recipe.data.options}
    elif pixel_range := classifiers.pixel_range(model, source):
        options["pixel_range"] = pixel_range
    options |= changes.get("data", {})
    trained_on = classifiers.training_fingerprint(model, source)
    name = str(options.pop("name"))
    known = as_trained(partial(data.read, name, path), options, model, source)
    dataset, is_own = known.dataset, known.is_own

    # A split that the reader made up says nothing of a model that was trained without it.
    made = () if is_own else dataset.made_splits
    pooled = _UNDIVIDED if {"val", "test"} <= set(made) and not dataset.states_splits else "train"
    used = {k: v for k, v in dataset.usage.used.items() if (k, pooled) != ("split", _UNDIVIDED)}
    for line in replace(dataset.usage, used=used).describe():
        progress.note(line)
    parts: dict[str, list[Split]] = {}
    for key, split in dataset.splits.items():
        if len(split):
            parts.setdefault(pooled if key in (*made, "train") else key, []).append(split)
    fitted = ["train"]
    if isinstance(model, Trained) and model.result.get("fitted_on_validation"):
        fitted.append("val")
    probed = min(parts, key=lambda key: (key == "test", sum(map(len, parts[key]))))
    probe = max(parts[probed], key=len)
    run_probe = cache(lambda: run(probe.inputs))
    match = class_names.match(
        dataset, model.classes, stated, probe, lambda: run_probe().probabilities, bool(trained_on)
    )
    unlabelled = sum(int((match.positions[e.labels] < 0).sum()) for e in dataset.splits.values())
    notes = [*dataset.notes, *getattr(model, "notes", ()), *match.notes, *left_out(unlabelled)]
    undone = tuple(f"No {split} split is given" for split in made)  # Those rows were put back.
    notes = [note for note in (*notes, *known.notes) if not note.startswith(undone)]

    def records(fitted_on: str) -> list[StoredSplits]:
        return [*known.records, StoredSplits.of(dataset, (*made, fitted_on))]

    def rows(split: Split) -> Rows:
        seen = run_probe() if split is probe else run(split.inputs)
        return _split_rows(seen, dataset, match.positions, split)

    return Source(
        match.classes,
        {key: sum(map(len, splits)) for key, splits in parts.items()},
        tuple(key for key in fitted if key in parts),
        lambda key: Rows.joined([rows(split) for split in parts[key]]),
        tuple(notes),
        model,
        "--classes" if match.is_in_doubt else "",
        records,
    )


def _split_rows(seen: Seen, dataset: Dataset, positions: Codes, split: Split) -> Rows:
    """Those of the split's rows that have a label."""
    places = np.flatnonzero(positions[split.labels] >= 0)
    kept = slice(None) if len(places) == len(split) else places
    inputs, numbers = split.inputs, places if split.rows is None else split.rows[kept]
    known = {} if split.rows is None else dataset.columns
    columns = {name: [cells[row] for row in numbers.tolist()] for name, cells in known.items()}
    if split.attributes is not None:
        kinds = dataset.attributes
        names, values = [each.name for each in kinds], [each.values for each in kinds]
        columns = _spelt(names, values, split.attributes[kept]) | columns
    if isinstance(inputs, Examples):
        row_names = [inputs.name(place) for place in places.tolist()]
    elif dataset.row_names and split.rows is not None:
        row_names = [dataset.row_names[row] for row in numbers.tolist()]
    else:
        row_names = [""] * len(places)
    return Rows(
        seen.features[kept],
        positions[split.labels[kept]],
        seen.probabilities[kept],
        numbers,
        row_names,
        None if split.subjects is None else split.subjects[kept],
        None if split.attributes is None else split.attributes[kept],
        columns,
        [(inputs, place) for place in places.tolist()],
        seen.last,
        seen.notes,
    )
