"""Evaluating a trained model without training. ``egs evaluate`` calls the same code."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from egs.io import InputError
from egs.io.arrays import Codes
from egs.io.usage import listed
from egs_diagnosis.labels import require_order
from egs_experiments import recipes
from egs_experiments.api import arguments
from egs_experiments.api.outcomes import Evaluation, Result
from egs_experiments.config.settings import flatten, merge, validate
from egs_experiments.data import in_memory
from egs_experiments.data.dataset import Dataset, Split
from egs_experiments.inputs import kinds
from egs_experiments.inputs.preprocessing import Preprocessing
from egs_experiments.models import weights
from egs_experiments.models.transforms import Transform
from egs_experiments.recipes import Recipe
from egs_experiments.runtime import devices
from egs_experiments.runtime.progress import LOGGED, Progress
from egs_experiments.scoring import evaluation
from egs_experiments.trained import class_names, classifiers, predict
from egs_experiments.trained.foreign import Foreign
from egs_experiments.trained.known_rows import Known, as_trained
from egs_experiments.trained.predictor import Predictor
from egs_experiments.trained.run_model import Trained
from egs_experiments.training import plan

_EVERY_ROW = "The data states no splits, so every row is scored as test."


@dataclass(frozen=True)
class _Task:
    """A model and the data to score it on. With ``pooled``, all splits count as one test split.

    ``order_setting`` is how to state the order of the model's outputs, if that is in doubt.
    """

    model: Predictor | Foreign
    recipe: Recipe
    dataset: Dataset
    notes: list[str]
    pooled: bool = False
    order_setting: str = ""


def evaluate(
    source: Result | str | os.PathLike[str],
    data: Any = None,
    *,
    rule: str | None = None,
    settings: Mapping[str, Any] | None = None,
    classes: Sequence[str] = (),
    progress: Progress = LOGGED,
) -> Evaluation:
    """Score a trained model on the validation and test splits of ``data``. No run is written.

    Args:
        source: A result of ``run``, a run's folder, an export, a repair, a timm or Hugging Face
            classifier, or a recipe whose ``model.weights`` has a head.
        data: As for ``run``, but it needs no training split.
        rule: For a run, the selection rule whose weights to use. By default, the reported one.
        settings: Changes to the recipe. For a run, only to ``[data]`` and ``[runtime]``.
        classes: For a model that is no run or recipe, the names of its outputs in order.
        progress: As for ``run``.
    """
    place = source.folder if isinstance(source, Result) else Path(source).expanduser()
    changes = arguments.nested(settings or {})
    if str(place) not in recipes.names() and not classifiers.is_run(str(place)):
        task = _of_model(str(place), rule, data, changes, classes)
    elif classes:
        raise InputError("A run or a recipe takes the names of its classes from its data.")
    elif place.is_dir() and "weights" not in changes.get("model", ()):
        task = _of_run(Trained.load(place, rule, allow_features=True), data, changes)
    elif len(place.parts) > 1 and not place.exists():
        raise InputError(f"{place} does not exist. Give a run's folder, or a recipe.")
    elif rule is not None:
        raise InputError(f"A rule chooses among a run's weights, but {place} is no run's folder.")
    else:
        task = _of_recipe(arguments.recipe(place, changes, data), data)
    dataset = task.dataset
    for line in dataset.usage.describe():
        progress.note(line)
    figures = _figures(task, progress)
    content = {
        "source": str(place),
        "weights_hash": weights.digest(task.model.model.state_dict()),
        "data": {"name": dataset.name, "classes": list(dataset.classes), "notes": [*dataset.notes]},
        "notes": task.notes,
    }
    return Evaluation({**content, **figures})


def _of_run(trained: Trained, given: Any, changes: Mapping[str, Any]) -> _Task:
    for key in flatten(changes):
        if key.partition(".")[0] not in ("data", "runtime"):
            raise InputError(f"A finished run's {key} cannot change. Set only data.* or runtime.*.")
    values = trained.recipe.model_dump(mode="json")
    if not arguments.is_path(given):
        own = values["data"] if values["data"]["name"] == "table" else {"name": "table"}
        values["data"] = {
            k: v
            for k, v in own.items()
            if in_memory.is_table(given) or not in_memory.is_for_files(k)
        }
    if "data.name" in flatten(changes):
        del values["data"]
    recipe = validate(Recipe, merge(values, changes), "The settings")
    known = as_trained(arguments.reader(recipe, given), recipe.data.options, trained)
    dataset = known.dataset
    form = kinds.of(max(dataset.splits.values(), key=len).inputs).form
    if trained.form not in (None, form):
        raise InputError(f"The model reads {trained.form}, but the data has {form}.")
    dataset, pooled, notes = _held_out(known, _with_classes(dataset, trained.classes))
    if known.is_own:
        use = "fitted" if trained.result.get("fitted_on_validation") else "selected"
        notes.append(f"The model was {use} on this validation split, which is thus not held out.")
    return _Task(trained, recipe, dataset, notes, pooled)


def _of_model(
    source: str,
    rule: str | None,
    given: Any,
    changes: Mapping[str, Any],
    stated: Sequence[str],
) -> _Task:
    model = classifiers.open_model(
        source, rule, {k: v for k, v in changes.items() if k != "runtime"}
    )
    own = {key: changes[key] for key in ("data", "runtime") if key in changes}
    if pixel_range := classifiers.pixel_range(model, source):
        own = merge({"data": {"pixel_range": pixel_range}}, own)
    recipe = arguments.recipe("table", own, given)
    trained_on = classifiers.training_fingerprint(model, source)
    known = as_trained(arguments.reader(recipe, given), recipe.data.options, model, source)
    dataset = known.dataset
    present = [name for name, split in dataset.splits.items() if len(split)]
    probe = dataset.splits[min(present, key=("val", "train", "test").index)]
    outputs = partial(predict.probabilities, model, probe.inputs, recipe.runtime.device)
    match = class_names.match(dataset, model.classes, stated, probe, outputs, bool(trained_on))
    pairs = zip(dataset.classes, match.positions, strict=True)
    named = tuple(match.classes[place] if place >= 0 else name for name, place in pairs)
    dataset = _with_classes(replace(dataset, classes=named, label_numbers=()), match.classes)
    dataset, pooled, notes = _held_out(known, dataset)
    may_be_fitted = known.is_own or not known.records
    if classifiers.repaired_on(source) == "val" and may_be_fitted and not pooled:
        dataset = replace(dataset, splits={k: v for k, v in dataset.splits.items() if k != "val"})
        notes.append("The repair was fitted on validation rows, so none is scored.")
    notes = [*getattr(model, "notes", ()), *match.notes, *notes]
    order_setting = "--classes" if match.is_in_doubt else ""
    return _Task(model, recipe, dataset, notes, pooled, order_setting=order_setting)


def _held_out(known: Known, dataset: Dataset) -> tuple[Dataset, bool, list[str]]:
    """The splits that may be scored, whether they count as one test split, and notes."""
    if not (known.is_own or dataset.states_splits):
        return dataset, True, [*known.notes, _EVERY_ROW]
    made = () if known.is_own else dataset.made_splits  # The reader drew them from training rows.
    splits = {name: split for name, split in dataset.splits.items() if name not in made}
    return replace(dataset, splits=splits), False, [*known.notes]


def _of_recipe(recipe: Recipe, given: Any) -> _Task:
    dataset = arguments.reader(recipe, given)(recipe.data.options)
    inputs = max(dataset.splits.values(), key=len).inputs
    whole = recipe.model.model_copy(update={"trainable": "all", "cache_features": False})
    recipe = recipe.model_copy(update={"model": kinds.of(inputs).adapt(whole, dataset.name)})
    own = Transform.brought_by(recipe) if kinds.of(inputs).name == "images" else None
    if own:
        recipe = recipe.model_copy(
            update={"images": recipe.images.model_copy(update={"size": own.size})}
        )
    factory = plan.model_factory(recipe, dataset)
    if factory.head_hash is None:
        raise InputError(
            f"Recipe {recipe.name} has no trained head to evaluate. Give a run's folder, or set "
            f"model.weights to a whole classifier for these classes. {' '.join(factory.notes)}"
        )
    model: Predictor | Foreign
    notes = list(factory.notes)
    if own:
        model = Foreign(factory.build(), dataset.classes, own)
        notes += (
            [own.guessed(recipe.model.weights)] if weights.file_of(recipe.model.weights) else []
        )
    else:
        model = Predictor(
            factory.build(), Preprocessing.of(recipe.images, factory.config), dataset.classes
        )
    is_in_doubt = dataset.name == "table" and factory.head_classes != dataset.classes
    order_setting = "--classes, naming the model in place of the recipe" if is_in_doubt else ""
    return _Task(model, recipe, dataset, notes, order_setting=order_setting)


def _with_classes(dataset: Dataset, classes: tuple[str, ...]) -> Dataset:
    """Number the labels as the model does. The data may lack some classes, or order them anew."""
    dataset = replace(dataset, classes=dataset.classes_for(classes))
    if dataset.classes == classes:
        return dataset
    if unknown := [name for name in dataset.classes if name not in classes]:
        raise InputError(
            f"The model does not know the classes {listed(unknown)}. It has {listed(classes)}."
        )
    codes = np.array([classes.index(name) for name in dataset.classes])
    splits = {key: replace(each, labels=codes[each.labels]) for key, each in dataset.splits.items()}
    attributes = []
    for each in dataset.attributes:
        known = each.aligned and len(codes) == len(classes)
        aligned = tuple(np.array(each.aligned)[codes.argsort()].tolist()) if known else None
        attributes.append(replace(each, aligned=aligned))
    return replace(dataset, classes=classes, splits=splits, attributes=tuple(attributes))


def _figures(task: _Task, progress: Progress) -> dict[str, Any]:
    dataset = task.dataset
    present = {name: split for name, split in dataset.splits.items() if len(split)}
    scored = {name: split for name, split in present.items() if task.pooled or name != "train"}
    if not scored:
        problem = "The data has no validation or test rows to evaluate on."
        raise InputError(" ".join([problem, *task.notes]))
    device = task.recipe.runtime.device
    progress.note(f"Evaluating on {devices.describe(devices.resolve(device))}.")
    if unused := devices.unused_gpu(device, devices.resolve(device)):
        task.notes.append(unused)
    inputs = kinds.of(next(iter(scored.values())).inputs)
    if inputs.name != task.model.reads:
        raise InputError(f"The model reads {task.model.reads}, but the data has {inputs.name}.")
    outputs = {}
    for name, split in scored.items():
        task.notes.extend(
            f"In {name}, {each}" for each in predict.cautions(task.model, split.inputs)
        )
        outputs[name] = predict.probabilities(task.model, split.inputs, device, progress)
    everything = torch.cat(list(outputs.values())).numpy()
    labels = np.concatenate([split.labels for split in scored.values()])
    if task.order_setting:
        require_order(labels, everything.argmax(1), dataset.classes, task.order_setting)
    if task.pooled:
        dataset, rows = _pooled(dataset, [*scored.values()])
        if count := len(labels) - len(rows):
            task.notes.append(f"{count:,} rows have an unknown attribute, and are left out.")
        outputs = {"test": torch.from_numpy(everything[rows])}
    return {name: evaluation.describe(each, dataset, name) for name, each in outputs.items()}


def _pooled(dataset: Dataset, splits: Sequence[Split]) -> tuple[Dataset, Codes]:
    """As one test split, the rows whose group is known. They say nothing of the training groups."""
    labels, count = np.concatenate([split.labels for split in splits]), len(dataset.attributes)
    codes = np.concatenate([split.attributes_or_unknown(count) for split in splits])
    is_known = (codes >= 0).all(axis=1)
    rows = np.flatnonzero(is_known | ~is_known.any())
    test = Split(np.empty((len(labels), 0)), labels, codes if count else None).take(rows)
    attributes = tuple(replace(each, aligned=None) for each in dataset.attributes)
    no_training = Split(np.empty((0, 0)), labels[:0])
    pooled = replace(dataset, splits={"train": no_training, "test": test}, attributes=attributes)
    return pooled, rows
