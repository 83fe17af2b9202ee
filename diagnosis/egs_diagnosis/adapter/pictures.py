"""Where any image classifier found its evidence, and the images that a loader gave it."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from egs.io import InputError
from egs_diagnosis.adapter import loaders
from egs_diagnosis.adapter.calls import Caller, evaluating, scores_in
from egs_diagnosis.adapter.embedding import Reading

_MOST_CLASS_TOKENS = 8
_ALBUM_BYTES = 1 << 28


class Picture(NamedTuple):
    image: Tensor
    heat: NDArray[np.float32] | None


def grad_cam(model: nn.Module, image: Tensor, label: int) -> NDArray[np.float32] | None:
    """Grad-CAM (Selvaraju et al., 2017) of one input ``(C, H, W)``, for the output ``label``.

    It is drawn on the model's last feature map, less the evidence for the average class. A model
    that has no such map, or that reads a class token instead, gives ``None``.
    """
    heat, _ = grad_cams(model, image[None], torch.tensor([label]))
    return None if heat is None else heat[0].cpu().numpy()


def grad_cams(
    model: nn.Module, images: Tensor, labels: Tensor | None, place: str | None = None
) -> tuple[Tensor | None, Tensor]:
    """The maps ``(B, H, W)`` for ``labels``, or for the predicted classes, and the scores."""
    last: list[tuple[Tensor, bool]] = []  # The map, and whether its channels come last.
    width = None  # That of the latest layer with weights, if its channels come last.

    def record(layer: nn.Module, _: Any, output: Any) -> None:
        nonlocal width
        if not isinstance(output, Tensor) or output.ndim not in (3, 4):
            return
        if isinstance(getattr(layer, "weight", None), Tensor):
            by_token = isinstance(layer, nn.Linear | nn.LayerNorm | nn.RMSNorm)
            is_last = by_token and "2d" not in type(layer).__name__
            width = output.shape[-1] if is_last else None
        channels_last = output.shape[-1] == width
        if output.shape[1:-1].numel() > 1 if channels_last else output.shape[2:].numel() > 1:
            last[:] = [(output, channels_last)]

    with ExitStack() as hooks, evaluating(model), torch.inference_mode(False), torch.enable_grad():
        for layer in model.modules():
            if not (isinstance(layer, torch.jit.ScriptModule) or hasattr(layer, "_orig_mod")):
                hooks.enter_context(layer.register_forward_hook(record))
        # A frozen backbone builds a graph only if its input asks for one.
        given = images.detach().clone().requires_grad_(images.is_floating_point())
        found = scores_in(Caller(model)(given.clone()), len(images))
        scores = found[place] if place else min(found.values(), key=lambda each: each.shape[1])
        if not (last and last[0][0].requires_grad and scores.requires_grad):
            return None, scores.detach()
        both = torch.cat([-scores, scores], 1) if scores.shape[1] == 1 else scores
        chosen = both.argmax(1) if labels is None else labels.to(scores.device)
        # Adding one number to every logit changes no answer, so it should change no map.
        evidence = both.gather(1, chosen[:, None]).sum() - both.mean(1).sum()
        (gradient,) = torch.autograd.grad(evidence, last[0][0], allow_unused=True)
    maps, channels_last = last[0]
    aspect = images.shape[-2] / images.shape[-1]
    grids = [_on_a_grid(each, channels_last, aspect) for each in (maps.detach(), gradient)]
    if grids[0] is None or grids[1] is None or (maps.ndim == 3 and not grids[1].any()):
        return None, scores.detach()
    return (grids[1].mean((2, 3), keepdim=True) * grids[0]).sum(1).relu(), scores.detach()


def _on_a_grid(values: Tensor | None, channels_last: bool, aspect: float) -> Tensor | None:
    """``(B, D, H, W)``. Tokens are the image's patches, perhaps after a few class tokens."""
    if values is None or (values.ndim == 3 and not channels_last):
        return None
    if values.ndim == 4:
        return (values.movedim(3, 1) if channels_last else values).float()
    for skipped in range(min(_MOST_CLASS_TOKENS + 1, values.shape[1] - 1)):
        patches = values.shape[1] - skipped
        height = round(math.sqrt(patches * aspect))
        if height * round(height / aspect) == patches:
            return torch.unflatten(values[:, skipped:].mT, 2, (height, -1)).float()
    return None


class Album:
    """Keeps the images of a pass over a loader for as long as they fit in a fixed memory."""

    def __init__(self) -> None:
        self._images: dict[int, Tensor] = {}
        self._seen = self._bytes = 0

    def add(self, inputs: Any, rows: int) -> None:
        if (images := _images_in(inputs)) is not None and self._bytes < _ALBUM_BYTES:
            self._images |= dict(enumerate(images.detach().to("cpu", copy=True), self._seen))
            self._bytes += images.nbytes
        self._seen += rows

    def pictures(
        self, reading: Reading, loader: Any, answers: Mapping[int, int | None]
    ) -> dict[int, Picture]:
        """For these rows, with a map of the evidence for those that have an answer.

        A row that was not kept is read again by its index.
        """
        pictures = {}
        for row, answer in answers.items() if self._images else ():
            seen = row if reading.seen is None else int(reading.seen[row])
            image = self._images.get(seen)
            if image is None and loaders.is_indexed(loader) and loader.batch_sampler is not None:
                index = (
                    list(loader.sampler)[row] if reading.indices is None else reading.indices[row]
                )
                inputs, _ = loaders.inputs_and_labels(
                    loader.collate_fn([loader.dataset[int(index)]])
                )
                image = images[0].cpu() if (images := _images_in(inputs)) is not None else None
            if image is not None:
                pictures[row] = Picture(
                    image, None if answer is None else _heat(reading, image, answer)
                )
        return pictures


def _images_in(inputs: Any) -> Tensor | None:
    parts = inputs.values() if isinstance(inputs, Mapping) else [inputs]
    images = [each for each in parts if isinstance(each, Tensor) and each.ndim == 4]
    return max(images, key=torch.numel) if images and images[0].shape[1] in (1, 3) else None


def _heat(reading: Reading, image: Tensor, answer: int) -> NDArray[np.float32] | None:
    try:
        heat, _ = grad_cams(reading.model, image[None], torch.tensor([answer]), reading.place)
    except (InputError, RuntimeError):  # It needs more than the image, or has no gradient.
        return None
    return None if heat is None else heat[0].cpu().numpy()
