"""A finished run's model, read back from its folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from egs.io import InputError
from egs_experiments.config import settings
from egs_experiments.inputs.preprocessing import Preprocessing
from egs_experiments.models import backbones
from egs_experiments.models.architecture import ModelFactory
from egs_experiments.recipes import Recipe
from egs_experiments.recipes.schema import FEATURE_BACKBONES, ModelSettings
from egs_experiments.trained.predictor import Predictor
from egs_experiments.training import results

_LISTED = 10


@dataclass(frozen=True)
class Trained(Predictor):
    """A run's model, with the recipe and the result that it came from."""

    recipe: Recipe
    rule: str
    result: dict[str, Any]
    folder: Path

    @classmethod
    def load(cls, folder: Path, rule: str | None = None, *, allow_features: bool = False) -> Self:
        """The weights that ``rule`` selected; by default, those of the reported result."""
        folder = _locate(folder)
        result = results.read(folder)
        recipe = settings.validate(Recipe, result["recipe"], str(folder / "result.json"))
        # timm would unpickle the file that this names, and the run's own weights replace it anyway.
        recipe.model.arguments.pop("checkpoint_path", None)
        rule = rule.lower() if rule else recipe.selection.rules[0]
        if rule not in recipe.selection.rules:
            raise InputError(
                f"{folder} kept no weights for the rule {rule!r}, only for "
                f"{', '.join(recipe.selection.rules)}."
            )
        path = results.weights_path(folder, rule)
        stated = result["backbone"]["preprocessing"]
        on_features = recipe.model.backbone in FEATURE_BACKBONES
        if on_features and not allow_features:
            raise InputError(
                f"This run was trained on features, not on images. Its weights are in {path}."
            )
        preprocessing = Preprocessing.of(recipe.images, stated or {})
        # A setting that is missing from the recipe would otherwise pass for its default.
        if (stated and preprocessing.for_timm() != stated) or not recipe.method:
            raise InputError(f"{folder / 'result.json'} is damaged: its settings disagree.")
        if not path.is_file():
            raise InputError(f"{path} is missing. Restore it, or train the run again.")
        weights = backbones.read_weights(path)
        if backbones.digest(weights) != result["rules"].get(rule, {}).get("weights_hash"):
            raise InputError(f"{path} is damaged: it does not have the hash in result.json.")
        classes = tuple(result["data"]["classes"])
        size = recipe.images.size if stated else None
        if on_features:
            size = weights.get("backbone.0.weight", weights["head.weight"]).shape[1]
        factory = ModelFactory(_untrained(recipe.model, folder), size, len(classes), seed=0)
        if any(result["backbone"].get(key) != each for key, each in factory.describe().items()):
            raise InputError(f"The pooling or the tokenizer is not the one that {folder} used.")
        model = factory.build().eval()
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                f"{path} does not fit the model that result.json describes. Restore that file."
            ) from error
        form = result["data"].get("inputs")
        return cls(model, preprocessing, classes, recipe, rule, result, folder, form=form)


def _untrained(model: ModelSettings, folder: Path) -> ModelSettings:
    """The run's architecture. A transformers model is built from the description that it kept."""
    changes: dict[str, Any] = {"weights": "random", "trainable": "all", "cache_features": False}
    if (kept := folder / results.BACKBONE_FOLDER).is_dir():
        changes |= {"backbone": str(kept.absolute()), "arguments": {}}
    return model.model_copy(update=changes)


def find_runs(folder: Path) -> list[Path]:
    """The finished run in ``folder``, or else those a little below it."""
    if results.exists(folder):
        return [folder]
    if (folder / "run.json").exists():
        raise InputError(f"The run in {folder} is not finished. Repeat its command to resume it.")
    if (folder / "repair.json").exists():
        raise InputError(f"{folder} holds no whole model. Its scores are in repair.json.")
    patterns = ("*/" * depth + "result.json" for depth in range(1, 5))
    found = sorted(path.parent for pattern in patterns for path in folder.glob(pattern))
    if not found:
        raise InputError(
            f"{folder} holds no finished run. Give a folder like runs/toy/egs/seed-77."
        )
    return found


def _locate(folder: Path) -> Path:
    first, *others = find_runs(folder)
    if others:
        listed = "".join(f"\n  {path}" for path in [first, *others][:_LISTED])
        raise InputError(
            f"{folder} holds {1 + len(others)} runs. Give one of them, such as:{listed}"
        )
    return first
