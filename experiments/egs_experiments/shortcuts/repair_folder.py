"""The folder that ``egs repair`` writes: a linear head that plain torch loads, and its account."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from egs.io import InputError, files
from egs.io.outputs import Output
from egs_experiments.models import weights
from egs_experiments.runs import stored_splits
from egs_experiments.runtime.progress import Progress
from egs_experiments.trained import export
from egs_experiments.trained.predict import find_rows
from egs_experiments.training.results import write_tensors
from egs_tables import array_files
from egs_tables.features import SUFFIXES, read_unlabelled

__all__ = ["ANSWERS", "HEAD", "PAGE", "TO_LABEL", "output", "predict", "reads_features", "write"]

HEAD, PAGE, TO_LABEL = "linear.safetensors", "repair.html", "rows-to-label.csv"
ANSWERS = "answers.json"  # It is no part of the result, and stays in place when that is replaced.
_ACCOUNT, _HIDDEN = "repair.json", "hidden.safetensors"


def output(folder: Path, source: Path, *, whole_model: bool) -> Output:
    """A repair or an export goes neither over its original, nor into a run. It replaces either."""
    if folder.exists() and source.exists() and folder.samefile(source):
        raise InputError(f"{folder} holds the original, which is never replaced. Change --out.")
    if any((folder / name).exists() for name in ("result.json", "run.json")):
        raise InputError(f"{folder} holds a run. Give another --out.")
    has_model = whole_model or files.is_stamped(folder / "config.json")
    own = HEAD, PAGE, TO_LABEL, _ACCOUNT, _HIDDEN, stored_splits.ALL_FILES
    return Output(folder, *own, *(export.FILES if has_model else ()))


def write(
    folder: Path, head: nn.Linear | None, hidden: nn.Linear | None, account: Mapping[str, Any]
) -> None:
    """``hidden`` is the layer of a model that reads features through a ReLU."""
    layers = {name: each for name, each in ((_HIDDEN, hidden), (HEAD, head)) if each is not None}
    hashes = {name: weights.digest(layer.state_dict()) for name, layer in layers.items()}
    for name, layer in layers.items():
        write_tensors(folder / name, layer.state_dict(), "repair")
    files.write_json(folder / _ACCOUNT, {**account, "layers": hashes}, "repair")


def reads_features(folder: Path, inputs: Sequence[Path]) -> bool:
    """Whether to predict with the layers alone: there is no more, or the inputs are features."""
    if not (folder / _ACCOUNT).is_file():
        return False
    # A Parquet file is more likely a table of texts.
    are_features = any(path.suffix.lower() in set(SUFFIXES) - {".parquet"} for path in inputs)
    return are_features or not (folder / "config.json").exists()


def predict(
    folder: Path, inputs: Sequence[Path], progress: Progress
) -> tuple[tuple[str, ...], list[str], Tensor]:
    """The classes, each row's name, and the probabilities for the rows of features files."""
    account = files.read_json(folder / _ACCOUNT, "repair")
    hashes, classes = account.get("layers"), account.get("classes")
    if hashes == {}:
        raise InputError(f"{folder} holds no head: no repair beat the original. Use that model.")
    if not isinstance(hashes, dict) or HEAD not in hashes or not isinstance(classes, list):
        raise InputError(f"{folder / _ACCOUNT} is damaged. Repair again.")
    states = {name: weights.read(folder / name) for name in (_HIDDEN, HEAD) if name in hashes}
    for name, state in states.items():
        if weights.digest(state) != hashes[name]:
            raise InputError(f"{folder / name} does not belong to {_ACCOUNT}. Repair again.")
    if not inputs:
        raise InputError(f"{folder} holds a head for features. Give a features file.")
    width = states.get(_HIDDEN, states[HEAD])["weight"].shape[1]
    names, blocks, stored = list[str](), [], stored_splits.StoredSplits.read(folder)
    for path in inputs:
        is_table = stored and stored.encoding and path.suffix.lower() not in array_files.SUFFIXES
        rows = find_rows(folder, [path], progress)[1] if is_table else read_unlabelled(path)
        features = torch.tensor(rows)
        if features.shape[1] != width:
            raise InputError(
                f"{path} has {features.shape[1]:,} features, but this model reads {width:,}."
            )
        if _HIDDEN in states:
            features = nn.functional.linear(features, **states[_HIDDEN]).relu()
        names += [f"{path}:{row}" for row in range(len(features))]
        blocks.append(nn.functional.linear(features, **states[HEAD]).softmax(-1))
    return tuple(classes), names, torch.cat(blocks)
