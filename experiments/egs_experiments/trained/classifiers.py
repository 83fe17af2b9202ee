"""Opening a classifier from wherever users keep one: a run, an export, timm or transformers."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from egs.io import InputError, files
from egs_experiments.config import settings
from egs_experiments.models import backbones
from egs_experiments.models.huggingface import library
from egs_experiments.trained import foreign, predictor
from egs_experiments.trained.foreign import Foreign
from egs_experiments.trained.predictor import Predictor
from egs_experiments.trained.run_model import Trained
from egs_experiments.training import results
from egs_tables import features

_MODEL_FILES = ("config.json", "adapter_config.json", "result.json", "run.json")
_RUN_DEPTHS = range(5)


def is_model(source: str, has_data: bool) -> bool:
    """Whether ``source`` names a model, as opposed to a features file or a folder of arrays."""
    place = Path(source).expanduser()
    if not place.exists():
        return backbones.is_timm(source) or (has_data and place.suffix not in features.SUFFIXES)
    if place.is_dir() and features.holds_features(place):
        return False
    patterns = ("*/" * depth + name for depth in _RUN_DEPTHS for name in _MODEL_FILES)
    return place.is_dir() and any(any(place.glob(pattern)) for pattern in patterns)


def is_run(source: str) -> bool:
    """Whether ``source`` can only be a run, or a folder with runs in it."""
    folder = Path(source).expanduser()
    if not folder.exists():
        on_the_hub = (
            not folder.parent.exists() and len(folder.parts) == 2 and folder.suffix != ".toml"
        )
        return not (on_the_hub or _name_in_timm(source) or _is_bare_hub_name(source))
    has_config = any((folder / name).is_file() for name in _MODEL_FILES[:2])
    return results.exists(folder) or not has_config


def open_model(
    source: str, rule: str | None = None, changes: Mapping[str, Any] | None = None
) -> Predictor | Foreign:
    """Only a timm model takes ``changes`` beyond ``data``, since its weights may be a bare file."""
    changes = changes or {}
    name = _name_in_timm(source)
    allowed = ("data.", "images.", "model.weights", "model.arguments.") if name else ("data.",)
    if strays := [key for key in settings.flatten(changes) if not key.startswith(allowed)]:
        keys = ", ".join(f"{key}*" if key.endswith(".") else key for key in allowed)
        raise InputError(f"{strays[0]} cannot be set for {source}. Set only {keys}.")
    if is_run(source):
        return Trained.load(Path(source).expanduser(), rule, allow_features=True)
    if rule:
        raise InputError(f"{source} is no run, so it has no weights for the rule {rule!r}.")
    if _config(source).get("format") == "egs/export":
        files.read_json(Path(source, "config.json").expanduser(), "export")  # It may be too new.
    if name:
        return foreign.from_timm(name, changes)
    config = library.configuration(source, {})
    if "pooling" in getattr(config, "egs", {}):
        return predictor.from_transformers_export(source, config)
    return foreign.from_transformers(source, config)


def training_fingerprint(model: Predictor | Foreign, source: str) -> str | None:
    """That of the data on which one of our runs, or its export, was trained."""
    if isinstance(model, Trained):
        return str(model.result["data"]["fingerprint"])
    config = _config(source)
    with suppress(KeyError, TypeError):
        return str(config.get("egs", config)["source"]["data_fingerprint"])
    return None


def repaired_on(source: str) -> str | None:
    """The split on which a repair's head was fitted. Any other model has none."""
    path = Path(source).expanduser() / "repair.json"
    return str(files.read_json(path, "repair").get("split")) if path.is_file() else None


def pixel_range(model: Predictor | Foreign, source: str) -> tuple[float, float] | None:
    """Black and white in the deep images that one of our runs, or its export, was trained on."""
    config = _config(source)
    stated = config.get("egs", config).get("source")
    options = model.recipe.data.options if isinstance(model, Trained) else stated
    found = options.get("pixel_range") if isinstance(options, dict) else None
    return (found[0], found[1]) if found else None


def _config(source: str) -> dict[str, Any]:
    is_folder = Path(source).expanduser().is_dir()
    return dict(library.stated(source, "config.json")) if is_folder else {}


def _is_bare_hub_name(source: str) -> bool:
    """The hub's oldest models have no owner, as in distilbert-base-uncased."""
    return (
        len(Path(source).parts) == 1
        and "-" in source
        and bool(library.stated(source, "config.json"))
    )


def _name_in_timm(source: str) -> str | None:
    place = Path(source).expanduser()
    if place.exists():
        config = _config(source)
        return (
            f"local-dir:{place}"
            if "architecture" in config and "model_type" not in config
            else None
        )
    if source.startswith("timm/"):
        return f"hf-hub:{source}"
    return source if source.startswith("hf-hub:") or backbones.is_timm(source) else None
