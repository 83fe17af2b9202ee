"""Everything that can be checked before training, and the list of runs that results."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from egs.io import InputError
from egs_experiments import data, methods
from egs_experiments.data.dataset import Dataset
from egs_experiments.inputs import kinds
from egs_experiments.methods.context import TrainingData
from egs_experiments.models.architecture import ModelFactory
from egs_experiments.recipes.schema import FEATURE_BACKBONES, Recipe
from egs_experiments.runtime import randomness
from egs_experiments.training import feature_defaults, selection
from egs_experiments.training.identity import deciding_settings, require_held


@dataclass(frozen=True)
class Run:
    """One method and one seed. ``weights_hash`` is ``None`` if the seed decides the weights.

    ``uncut`` is the data before ``limits`` shrink its validation and test splits.
    """

    recipe: Recipe
    dataset: Dataset
    fingerprint: str
    weights_hash: str | None
    folder: Path
    uncut: Dataset

    @property
    def label(self) -> str:
        return f"{self.recipe.methods[0]}, seed {self.recipe.seeds[0]}"

    def identity(self) -> dict[str, Any]:
        """What must stay the same for a folder's run to be this run."""
        return {
            "recipe": deciding_settings(self.recipe),
            "data_fingerprint": self.fingerprint,
            "backbone_hash": self.weights_hash,
        }

    def require_unchanged(self) -> None:
        require_held(self.folder, self.identity())


def check(recipe: Recipe) -> Recipe:
    """Check what needs no data, and fill in the defaults of the data set and the methods."""
    recipe = methods.resolve(recipe)
    options = data.resolve(recipe.data.name, recipe.data.options, f"Recipe {recipe.name}")
    filled = recipe.data.model_copy(update=options)
    return recipe.model_copy(update={"data": filled})


def cautions(recipe: Recipe) -> Iterator[str]:
    """What is allowed, but unlikely to be meant."""
    yield from methods.cautions(recipe)
    egs, epochs = recipe.egs, recipe.training.epochs
    gated = any(methods.parse(name)[1] for name in recipe.methods)
    if gated and egs.warmup_steps is None and egs.warmup_epochs >= epochs:
        yield (
            f"With egs.warmup_epochs = {egs.warmup_epochs:g} and training.epochs = {epochs}, "
            "training ends before EGS starts to act."
        )


def runs(recipe: Recipe, dataset: Dataset, out: Path, processes: int = 1) -> list[Run]:
    """The runs of a checked recipe, in ``out/METHOD/seed-N``. Reads the weights, trains nothing."""
    recipe = adapt(recipe, dataset)
    fingerprint, cut = data.fingerprint(dataset), _cut(dataset, recipe.limits.eval_examples)
    factory = model_factory(recipe, dataset)
    model = factory.build()
    for name in recipe.methods:
        method = methods.create(name, recipe)
        _require_suitable(name, method, recipe, cut, processes)
        if recipe.training.batch_size == processes * recipe.training.accumulate:
            _require_single_examples_work(recipe, factory)
        try:
            method.check(recipe, TrainingData.of(cut, method.attributes), model)
        except InputError as error:
            raise InputError(f"{name} cannot run: {error}") from error
    weights_hash = None if recipe.model.weights == "random" else factory.weights_hash
    if factory.reads == "features" and factory.head_hash:  # Its backbone may have no weights.
        weights_hash = f"{weights_hash}/{factory.head_hash}"
    return [
        Run(
            recipe.model_copy(update={"methods": (name,), "seeds": (seed,)}),
            cut,
            fingerprint,
            weights_hash,
            out / name / f"seed-{seed}",
            dataset,
        )
        for seed in recipe.seeds
        for name in recipe.methods
    ]


def adapt(recipe: Recipe, dataset: Dataset) -> Recipe:
    """Settle what depends on the data: the "auto" rule, the severity, a model for features."""
    model = kinds.of(dataset.splits["train"].inputs).adapt(recipe.model, dataset.name)
    rules = selection.resolve(recipe.selection.rules, dataset)
    chosen = recipe.selection.model_copy(update={"rules": rules})
    options = recipe.data.model_copy(update={"severity": dataset.severity})
    recipe = recipe.model_copy(update={"model": model, "selection": chosen, "data": options})
    return _fit_optimizer(recipe, dataset)


def _fit_optimizer(recipe: Recipe, dataset: Dataset) -> Recipe:
    model = recipe.model
    if model.scale_features and not model.on_fixed_features:
        raise InputError(
            "model.scale_features needs fixed features. Give features as the data, or set "
            'model.trainable="head" and model.cache_features=true.'
        )
    if not ((recipe.optimizer.from_features or model.scale_features) and model.on_fixed_features):
        return feature_defaults.as_written(recipe)
    factory = model_factory(recipe, dataset)
    if factory.head_hash and model.scale_features:
        raise InputError(
            "The head that comes with the weights reads features as they are. "
            "Set model.scale_features=false."
        )
    if factory.head_hash or not recipe.optimizer.from_features:
        return feature_defaults.as_written(recipe)
    width = factory.input_shape[0] if model.backbone in FEATURE_BACKBONES else factory.width
    return feature_defaults.fitted(recipe, len(dataset.splits["train"]), width)


def model_factory(recipe: Recipe, dataset: Dataset) -> ModelFactory:
    size = kinds.of(next(iter(dataset.splits.values())).inputs).size(recipe)
    return ModelFactory(recipe.model, size, dataset.classes, recipe.seeds[0])


def _require_suitable(
    name: str, method: methods.Method, recipe: Recipe, dataset: Dataset, processes: int
) -> None:
    for split in method.attributes:
        if dataset.splits[split].attributes is None:
            raise InputError(
                f"{name} needs attribute labels in the {split} split, and {dataset.name} has none."
            )
    if selection.INFERRED in recipe.selection.rules and not method.infers_groups:
        raise InputError(
            f"{name} infers no groups, so it cannot be selected by {selection.INFERRED}. "
            "Use --set selection.rules=worst-class."
        )
    stages, parts = method.stages(recipe), processes * recipe.training.accumulate
    if not stages[-1].deployed or len({stage.name for stage in stages}) < len(stages):
        raise InputError(f"{name} must name each stage differently, and deploy the last one.")
    if parts > 1 and not method.divisible:
        raise InputError(
            f"{name} needs each batch whole. Run it in one process, with training.accumulate=1."
        )
    for size in (stage.batch_size or recipe.training.batch_size for stage in stages):
        if size % parts:
            raise InputError(
                f"A batch of {size} does not divide among {processes} processes and "
                f"{recipe.training.accumulate} micro-batches. Make training.batch_size a multiple "
                f"of {parts}."
            )


def _require_single_examples_work(recipe: Recipe, factory: ModelFactory) -> None:
    try:
        model = factory.build().train()
        model.backbone(model.blank(factory.size))
    except ValueError as error:
        raise InputError(
            f"The batch norm of {recipe.model.backbone} cannot train on one example at a time at "
            "this image size. Raise training.batch_size."
        ) from error


def _cut(dataset: Dataset, limit: int | None) -> Dataset:
    """Keep the same random ``limit`` examples of validation and test, whatever the seed."""
    splits = dict(dataset.splits)
    for name, split in dataset.splits.items():
        if name != "train" and limit is not None and limit < len(split):
            rows = np.sort(randomness.generator("cut", name).permutation(len(split))[:limit])
            splits[name] = split.take(rows)
    return replace(dataset, splits=splits)
