"""A row as a person sees it on a page: its picture, its text, or its cells."""

import base64
import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from egs.io import InputError
from egs.io.arrays import as_array

_MOST_CELLS = 60


class Example(NamedTuple):
    """``image`` is as :func:`thumbnail` takes it. ``cells`` are those of a table's row."""

    name: str
    image: Any = None
    text: str | None = None
    cells: Mapping[str, str] = {}

    def for_page(self, pixels: int, characters: int) -> dict[str, Any]:
        """Plain values, with the picture no wider than ``pixels`` and long texts cut."""
        return {
            "name": self.name,
            "picture": None if self.image is None else address(thumbnail(self.image, pixels)),
            "text": self.text and shortened(self.text, characters),
            "cells": [
                (name, shortened(cell, characters))
                for name, cell in list(self.cells.items())[:_MOST_CELLS]
            ],
        }


def shortened(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[:characters]}…"


def thumbnail(image: Any, pixels: int) -> Image.Image:
    """Of a PIL image, or an array or tensor with channels first or last, at this size."""
    picture = (image if isinstance(image, Image.Image) else _from_array(image)).convert("RGB")
    scale = pixels / max(picture.size)
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    is_tiny = max(picture.size) <= 64
    return picture.resize(size, Image.Resampling.NEAREST if is_tiny else Image.Resampling.BICUBIC)


def address(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _from_array(image: Any) -> Image.Image:
    pixels = as_array("An image", image)
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3) and pixels.shape[2] not in (1, 3):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if (
        pixels.shape[2:] not in ((), (3,), (4,))
        or pixels.ndim < 2
        or pixels.dtype.kind not in "fiub"
    ):
        raise InputError(f"images(row) must give one grey or RGB image, not shape {pixels.shape}.")
    if pixels.dtype != np.uint8:
        # A normalised image no longer says what its range was.
        low, high = min(float(pixels.min()), 0), max(float(pixels.max()), 1)
        pixels = (255 * (pixels.astype(np.float32) - low) / (high - low)).astype(np.uint8)
    return Image.fromarray(pixels)
