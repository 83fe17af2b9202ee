"""The recipe and the data that a call from Python or a command asks for."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from egs_experiments import data, recipes
from egs_experiments.config import settings
from egs_experiments.data import in_memory, table
from egs_experiments.data.dataset import Dataset
from egs_experiments.recipes import Recipe
from egs_experiments.runs.stored_splits import Reader
from egs_experiments.training import resuming


def is_path(given: Any) -> bool:
    return given is None or isinstance(given, str | os.PathLike)


def recipe(source: str | os.PathLike[str], changes: Mapping[str, Any], given: Any) -> Recipe:
    """Data in memory takes the place of the recipe's own data set, and of its options."""
    return recipes.load(os.fspath(source), nested(changes), own_data=not is_path(given))


def nested(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted or nested settings, with paths, tuples and NumPy's values as TOML would give them."""
    return settings.nest({key: _plain(each) for key, each in settings.flatten(changes).items()})


def reader(recipe: Recipe, given: Any) -> Reader:
    """What reads the data with some options, even if it is too little to train on."""

    def read(options: Mapping[str, Any]) -> Dataset:
        if isinstance(given, Dataset):
            return given
        if is_path(given):
            return data.read(recipe.data.name, _path(given), options)
        own = dict(options) if recipe.data.name == "table" else {}
        is_implied = own.get("input_columns") and not recipe.data.options.get("input_columns")
        if is_implied and not in_memory.is_table(given):
            del own["input_columns"]  # A run on a table reads its columns as an array too.
        checked = settings.validate_table(table.Options, own, f"Recipe {recipe.name}", "data")
        return data.completed(in_memory.read(given, checked), checked)

    return read


def for_training(recipe: Recipe, given: Any, folder: Path) -> tuple[Recipe, Dataset, list[str]]:
    """The recipe and the data with which the runs in ``folder`` go on, and notes."""
    runs = resuming.begun(folder)
    options, dataset = resuming.data_of(recipe, reader(recipe, given), runs)
    data.require_trainable(
        dataset, str(given or recipe.data.name) if is_path(given) else "this data"
    )
    recipe, notes = resuming.recipe_of(recipe, options, dataset, runs, folder)
    return recipe, dataset, notes


def _path(given: Any) -> Path | None:
    return None if given is None else Path(given)


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return [_plain(each) for each in value] if isinstance(value, list | tuple | range) else value
