"""A trained model as a folder that timm or transformers loads by itself."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor

from egs.io import InputError
from egs_experiments.data.texts import Texts
from egs_experiments.inputs.kind import Inputs
from egs_experiments.models import backbones
from egs_experiments.models.huggingface import exports
from egs_experiments.models.huggingface.encoders import HEAD_FILE, Encoder
from egs_experiments.runs import stored_splits
from egs_experiments.trained import classifiers, predict, timm_folder
from egs_experiments.trained.foreign import Foreign
from egs_experiments.trained.predictor import Predictor
from egs_experiments.trained.run_model import Trained

# Whatever an earlier export may have left, so that none of it stays beside a new one.
FILES = (
    *("config.json", "model.safetensors", HEAD_FILE, "preprocessor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.txt"),
)


def export(trained: Trained, folder: Path, shown_as: Path | None = None) -> str:
    """Write a run's model to ``folder``, and say how to load it from ``shown_as``."""
    result = trained.result
    source = {
        "recipe": trained.recipe.name,
        "method": result["method"],
        "seed": result["seed"],
        "rule": trained.rule,
        "weights_hash": result["rules"][trained.rule]["weights_hash"],
        "data_fingerprint": result["data"]["fingerprint"],
    }
    if pixel_range := trained.recipe.data.options.get("pixel_range"):
        source["pixel_range"] = pixel_range
    stored_splits.write_all(folder, stored_splits.in_folder(trained.folder))
    examples = _made_up(trained)
    expected = predict.probabilities(trained, examples, "cpu")
    return save(trained, trained.classes, source, folder, shown_as or folder, examples, expected)


def save(
    model: Predictor | Foreign,
    classes: Sequence[str],
    source: Mapping[str, Any],
    folder: Path,
    shown_as: Path,
    examples: Inputs,
    expected: Tensor,
) -> str:
    """Write the model, load it again, and require the probabilities ``expected`` of ``examples``.

    ``source`` says where it came from. The result says how to load it from ``shown_as``.
    """
    model.model.cpu()
    if isinstance(model, Foreign):
        assert model.write is not None
        loading = model.write(folder, classes, source)
    elif isinstance(encoder := model.model.backbone, Encoder):
        facts: dict[str, Any] = {"inputs": model.form, "source": dict(source)}
        if model.reads == "images":
            facts["preprocessing"] = model.preprocessing.for_timm()
        loading = exports.write(folder, encoder, model.model.head, classes, facts)
    else:
        assert isinstance(model, Trained)
        loading = _for_timm(model, folder, classes, source)
    found = predict.probabilities(classifiers.open_model(str(folder)), examples, "cpu")
    is_half = any(each.element_size() < 4 for each in model.model.parameters())
    tolerance = 0.1 if is_half else 0.005
    logs = [each.clamp(min=1e-30).log() for each in (found, expected)]
    if found.shape != expected.shape or not torch.allclose(logs[0], logs[1], tolerance, tolerance):
        raise InputError(
            "Once saved and loaded again, the model gives other probabilities, so nothing was "
            "written. Its library cannot hold this head."
        )
    return loading.format(folder=str(shown_as), local_dir=f"local-dir:{shown_as}")


def _made_up(trained: Trained) -> Inputs:
    if trained.reads == "images":
        size = trained.preprocessing.view.resized
        return np.random.default_rng(0).integers(256, size=(2, 3, size, size), dtype=np.uint8)
    texts = ["It is good.", "No, that was never a very good film."]
    return Texts(texts, texts[::-1] if trained.form == "pairs of texts" else None)


@torch.no_grad()
def _for_timm(
    trained: Trained, folder: Path, classes: Sequence[str], source: Mapping[str, Any]
) -> str:
    """Put our backbone and head into timm's layout."""
    model, built = trained.model, trained.recipe.model
    arguments = backbones.timm_arguments(built, trained.preprocessing.view.size)
    network = timm.create_model(built.backbone, num_classes=len(classes), **arguments)
    missing = network.load_state_dict(model.backbone.state_dict(), strict=False).missing_keys
    # Only timm's classifier is left: a linear layer, a 1 × 1 convolution, or a distilled pair.
    for name in missing:
        target = network.state_dict()[name]
        values = model.head.bias if name.endswith("bias") else model.head.weight
        if values.numel() == target.numel():
            target.copy_(values.view_as(target))
    stated = trained.preprocessing.for_timm()
    return timm_folder.write(network, arguments, stated, folder, classes, source)
