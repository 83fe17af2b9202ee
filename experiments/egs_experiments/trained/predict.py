"""A trained model's features and class probabilities for new examples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from egs.io import InputError
from egs.io.arrays import Codes
from egs_diagnosis.adapter.calls import Caller, scores_in
from egs_diagnosis.adapter.embedding import read
from egs_diagnosis.adapter.heads import LastLayer, as_probabilities
from egs_experiments.config.settings import validate_table
from egs_experiments.data import table_texts
from egs_experiments.data.images import Range, StoredImages, is_image_name
from egs_experiments.data.table_options import Options
from egs_experiments.data.texts import Texts
from egs_experiments.inputs import kinds
from egs_experiments.inputs.kind import Call, Inputs
from egs_experiments.models.huggingface.tokens import Tokenizer
from egs_experiments.runs.stored_splits import StoredSplits
from egs_experiments.runtime import devices
from egs_experiments.runtime.progress import SILENT, Progress
from egs_experiments.trained.foreign import Foreign
from egs_experiments.trained.predictor import Predictor
from egs_experiments.trained.run_model import Trained
from egs_tables import formats, plain
from egs_tables.folders import walk


def find_images(paths: Sequence[Path], pixel_range: Range | None = None) -> StoredImages:
    """The files that are named, and the images in and below the folders that are named."""
    files: list[str] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        found = _images_below(path) if path.is_dir() else [str(path)]
        if not found:
            raise InputError(f"{path} holds no images.")
        files += found
    return StoredImages(files, files, pixel_range)


def find_rows(
    folder: Path, paths: Sequence[Path], progress: Progress
) -> tuple[list[str], NDArray[np.float32]]:
    """The names and the features of the rows of plain tables, for a model that reads such."""
    if not ((stored := StoredSplits.read(folder)) and stored.encoding):
        raise InputError("This model was trained on features, not on images, texts or a table.")
    columns = [each.column for each in stored.encoding]
    sheets = [formats.open_table(path, columns) for path in paths]
    names = [f"{s.path.name}, {s.line_word} {place}" for s in sheets for place in s.places()]
    blocks = [plain.of_sheet(sheet, stored.encoding, progress.note) for sheet in sheets]
    return names, np.concatenate(blocks)


def find_texts(
    trained: Predictor | Foreign, paths: Sequence[Path], given: Sequence[str], columns: str | None
) -> Texts:
    """The texts of these files, then those ``given``. ``columns`` default to the run's own."""
    chosen: Any = columns or ()
    if isinstance(trained, Trained) and not columns:
        chosen = trained.recipe.data.options.get("text_columns", ())
    options = validate_table(Options, {"text_columns": chosen}, "--text-columns", table="data")
    parts = [table_texts.read_unlabelled(path, options, bool(columns)) for path in paths]
    if given:
        parts.append(Texts(given, names=[f"--text {row + 1}" for row in range(len(given))]))
    return Texts.joined(parts)


@dataclass(frozen=True)
class Seen:
    """A model on some examples. ``last`` is its head, or else ``notes`` say that it has none."""

    features: NDArray[np.float32]
    probabilities: NDArray[np.float32]
    last: LastLayer | None
    notes: tuple[str, ...] = ()


@torch.no_grad()
def probabilities(
    trained: Predictor | Foreign, inputs: Inputs, device: str = "auto", progress: Progress = SILENT
) -> Tensor:
    """``(N, C)`` for images, texts or features, read as the model's own evaluation reads them."""
    place = _prepare(trained, inputs, device, progress)
    if not isinstance(trained, Foreign):
        return _finite(_outputs(trained, trained.model, inputs, progress).softmax(-1))
    call, blocks, order = Caller(trained.model.eval()), [], []
    with devices.without_tf32():
        for batch, rows in _batches(trained, inputs, place, progress):
            logits, *_ = scores_in(call(batch), len(rows)).values()
            blocks.append(as_probabilities(logits.float()).cpu())
            order.append(rows)
    return _finite(torch.cat(blocks)[np.concatenate(order).argsort()])


@torch.no_grad()
def see(
    trained: Predictor | Foreign,
    inputs: Inputs,
    device: str,
    progress: Progress,
    *,
    needs_head: bool,
) -> Seen:
    """With ``needs_head``, a model that ends in no single linear layer is refused at once."""
    place = _prepare(trained, inputs, device, progress)
    if isinstance(trained, Foreign):
        with devices.without_tf32():
            batches = _batches(trained, inputs, place, progress)
            reading = read(trained.model, batches, needs_head=needs_head)
        if needs_head and list((last := reading.require_head()).layer.children()):
            raise InputError(
                f"The model's head, {last.name!r}, is made of several layers, as when it averages "
                "several heads, so its library could not load a new one. It can still be "
                "diagnosed, or repaired from Python."
            )
        found = reading.embedded
        order = found.labels.argsort()  # The rows' numbers stood in for their labels.
        return Seen(found.features[order], found.probabilities[order], reading.last, found.notes)
    # Our own models are built as a head on features, so there is nothing to search for.
    last = LastLayer.of(
        "head", trained.model.head, getattr(trained.model.backbone, "head_has_bias", True)
    )
    features = _outputs(trained, trained.model.features, inputs, progress).numpy()
    return Seen(features, _finite(torch.tensor(last.probabilities(features))).numpy(), last)


def _finite(outputs: Tensor) -> Tensor:
    if not outputs.isfinite().all():
        raise InputError("The model's outputs are not finite. Its weights may have diverged.")
    return outputs


def cautions(trained: Predictor | Foreign, inputs: Inputs) -> list[str]:
    """What the user should know of how the model reads these inputs, if it can read them."""
    kind = kinds.of(inputs)
    if kind.name != trained.reads or trained.form not in (None, kind.form):
        raise InputError(f"The model reads {trained.form or trained.reads}, not {kind.form}.")
    if not isinstance(trained, Foreign):
        return kind.notes({"all": kind}, trained.model)
    if not isinstance(trained.reader, Tokenizer) or not (cut := trained.reader(kind.inputs).cut):
        return []
    limit = trained.reader.max_tokens
    return [f"{cut:,} of {len(inputs):,} texts were cut at the model's limit of {limit:,} tokens."]


def _prepare(
    trained: Predictor | Foreign, inputs: Inputs, device: str, progress: Progress
) -> torch.device:
    for note in cautions(trained, inputs):
        progress.note(f"Warning: {note}")
    place = devices.choose(device)
    if isinstance(trained, Foreign):
        trained.model.to(place)  # Its own code may rely on the usual layout in memory.
    else:
        devices.place(trained.model, place).eval()
    return place


def _batches(
    trained: Foreign, inputs: Inputs, device: torch.device, progress: Progress
) -> Iterator[tuple[Any, Codes]]:
    done = 0
    for batch, rows in trained.batches(inputs, devices.evaluation_batch(device)):
        yield batch, rows
        progress.update("Predicting", done := done + len(rows), len(inputs))


def _outputs(trained: Predictor, call: Call, inputs: Inputs, progress: Progress) -> Tensor:
    blocks, done = [], 0
    for block in kinds.of(inputs).outputs(call, trained.model, trained.preprocessing):
        blocks.append(block)
        progress.update("Predicting", done := done + len(block), len(inputs))
    return torch.cat(blocks)


def _images_below(start: Path) -> list[str]:
    try:
        return [
            str(folder.path / name)
            for folder in walk(start)
            for name in filter(is_image_name, folder.files)
        ]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
