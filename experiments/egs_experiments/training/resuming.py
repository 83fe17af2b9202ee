"""A folder's runs go on with the splits and the recipe that they began with.

Further seeds, methods and trials there follow them, so that all can be compared. What the user
states is never replaced: a run whose stated settings differ is refused where it is opened.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from egs.io import InputError, files
from egs_experiments import data
from egs_experiments.config import settings
from egs_experiments.data.dataset import Dataset
from egs_experiments.recipes import Recipe
from egs_experiments.runs import migration, records, stored_splits
from egs_experiments.runs.stored_splits import Reader, StoredSplits
from egs_experiments.training import identity, plan, results

_RUN_DEPTHS = ("*/seed-*", "*/*/seed-*")  # METHOD/seed-N, and TRIAL/METHOD/seed-N
# These say which run it is, or are found from the files that it names.
_OWN = ("name", "methods", "seeds", "file", "file_hash", "imports_hash")


@dataclass(frozen=True)
class Begun:
    """A stored run. ``stated`` is ``None`` if its release did not record what the user stated."""

    folder: Path
    fingerprint: str
    settings: dict[str, Any]
    stated: dict[str, Any] | None


def begun(folder: Path) -> list[Begun]:
    """The runs of a recipe's or a sweep's folder. A damaged one is reported where it is opened."""
    found = []
    for run in sorted(run for pattern in _RUN_DEPTHS for run in folder.glob(pattern)):
        with suppress(InputError):
            if (path := run / "run.json").exists():
                content = files.read_json(path, "run")
                record = records.check(content, records.Identity, str(path))
            else:
                content, record = {}, records.Result(**results.read(run)).identity()
            flat = settings.flatten(identity.up_to_date(record, str(run))["recipe"])
            stated = content.get("stated")
            stated = stated if isinstance(stated, dict) else None
            found.append(Begun(run, record.data_fingerprint, flat, stated))
    return found


def data_of(recipe: Recipe, read: Reader, runs: Sequence[Begun]) -> tuple[dict[str, Any], Dataset]:
    """The data in the splits of these ``runs`` if it is theirs, and the options that read it so."""
    options = recipe.data.options
    runs = [run for run in runs if run.settings["data.name"] == recipe.data.name]
    readings: list[Mapping[str, Any]] = [options]
    if any(run.settings.get("data.release") for run in runs):
        readings += migration.readings(options)
    for key, then, _ in migration.CHANGED_DEFAULTS:
        if key.startswith("data.") and key not in recipe.stated:
            readings += [{**options, key[5:]: then} for r in runs if r.settings.get(key) == then][
                :1
            ]
    if not runs:
        return options, read(options)
    used, dataset, is_theirs = stored_splits.first_reading(
        read, readings, {r.fingerprint for r in runs}
    )
    if used != options and used.get("release"):
        note = (
            "The runs in this folder began with release 0.2 or before, and keep the splits that it "
            "made, which may part subjects or copies and so flatter every figure. To start again "
            "with today's guards, give another --out."
        )
        dataset = replace(dataset, notes=(*dataset.notes, note))
    alike = {run.fingerprint: run for run in runs if _states_data_alike(run, recipe)}
    for fingerprint, run in {} if is_theirs else alike.items():
        stored = StoredSplits.read(run.folder)
        if stored and (same := stored.restored(dataset)) and data.fingerprint(same) == fingerprint:
            return options, same
    return dict(used), dataset


def recipe_of(
    recipe: Recipe, options: Mapping[str, Any], dataset: Dataset, runs: Sequence[Begun], out: Path
) -> tuple[Recipe, list[str]]:
    """The recipe as it fits the data, with the values that those ``runs`` keep, and a note of them.

    The runs in ``out`` that the recipe names count before the others.
    """
    filled = recipe.data.model_copy(update=data.resolve(recipe.data.name, options))
    today = plan.adapt(recipe.model_copy(update={"data": filled}), dataset)
    if not runs:
        return today, []
    now, fingerprint = settings.flatten(today.model_dump(mode="json")), data.fingerprint(dataset)
    named = {out / name / f"seed-{seed}" for name in recipe.methods for seed in recipe.seeds}
    kept: dict[str, Any] = {}
    for run in sorted(runs, key=lambda run: run.folder in named):
        if run.fingerprint == fingerprint:
            kept |= _kept_by(run, recipe, now)
    is_gated = any(identity.is_gated(name) for name in recipe.methods)
    kept = {k: v for k, v in kept.items() if v != now[k] and (is_gated or not k.startswith("egs."))}
    if not kept:
        return today, []
    values = settings.merge(today.model_dump(), settings.nest(kept))
    resumed = settings.validate(Recipe, values, f"Recipe {recipe.name}").stating(recipe.stated)
    listed = ", ".join(f"{key} = {value!r}" for key, value in kept.items())
    note = (
        f"The runs in this folder began with {listed}, so they and any new ones there keep that. "
        "For the recipe's present settings, give another --out."
    )
    return resumed, [note]


def _states_data_alike(run: Begun, recipe: Recipe) -> bool:
    def of_data(stated: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in stated.items() if key.startswith("data.")}

    return run.stated is not None and of_data(run.stated) == of_data(recipe.stated)


def _kept_by(run: Begun, recipe: Recipe, now: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a run's settings that neither its user nor today's has decided."""
    own = {k: v for k, v in run.settings.items() if k in now and not k.startswith("data.")}
    if run.stated == recipe.stated:
        return {key: value for key, value in own.items() if key.rpartition(".")[2] not in _OWN}
    stated = {*recipe.stated, *(run.stated or ())}
    kept = {
        key: own[key]
        for key, then, today in migration.CHANGED_DEFAULTS
        if key in own and key not in stated and now[key] == today and own[key] in (then, today)
    }
    if run.stated is None:
        worst = "worst-group" if "worst-group" in own["selection.rules"] else "worst-class"
        rules = dict.fromkeys(worst if rule == "auto" else rule for rule in recipe.selection.rules)
        kept |= {"selection.rules": [*rules]} if [*rules] == own["selection.rules"] else {}
    written = {"model.scale_features": False, "optimizer.lr": recipe.optimizer.lr}
    if run.stated is None and recipe.optimizer.from_features and written.items() <= own.items():
        kept = written | {"optimizer.weight_decay": recipe.optimizer.weight_decay} | kept  # as 0.1
    return kept
