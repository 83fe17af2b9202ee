"""What inputs in memory are: features, texts or images."""

import hashlib
import reprlib
import threading
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from egs.io import InputError
from egs.io.arrays import as_array, as_matrix, check_features
from egs_experiments.data.dataset import Images
from egs_experiments.data.images import StoredImages, is_image_name
from egs_experiments.data.table_texts import are_numbers
from egs_experiments.data.texts import Texts

_CHANNELS = (1, 3, 4)
_TWELVE_BITS = 16  # of the 256 levels, once a 12-bit scan is divided by 65,535
_READ_TWICE = _LOOKED_AT = 16


def is_sequence(value: Any) -> bool:
    has_axis = getattr(value, "ndim", 1) > 0
    return has_axis and hasattr(value, "__len__") and hasattr(value, "__getitem__")


def inputs_of(parts: Sequence[Any]) -> "NDArray[Any] | StoredImages | LiveImages | Texts":
    """The inputs of all ``parts``, one after the other. The first decides their kind."""
    # A pandas column is indexed by its labels, which a shuffle has reordered.
    parts = [part.to_numpy() if hasattr(part, "to_numpy") else part for part in parts]
    first = parts[0][0]
    if isinstance(first, Path) or _are_image_names(_each(parts)):
        paths = [str(each) for each in _each(parts)]
        return StoredImages(paths, paths)
    if any(_strings(each) for each in islice(_each(parts), _LOOKED_AT)):
        return _texts(parts)
    is_image = isinstance(first, Image.Image) or as_array("An input", first).squeeze().ndim > 1
    if is_image:
        return LiveImages.of(parts)
    matrices = [as_matrix(_whole(part), "data: ") for part in parts]
    if len(widths := {matrix.shape[1] for matrix in matrices}) > 1:
        raise InputError(f"The splits have different numbers of features: {sorted(widths)}.")
    return check_features(np.concatenate(matrices), "data")


def _each(parts: Sequence[Any]) -> Iterable[Any]:
    return (part[index] for part in parts for index in range(len(part)))


def _are_image_names(inputs: Iterable[Any]) -> bool:
    return all(isinstance(each, str) and is_image_name(each) for each in islice(inputs, _LOOKED_AT))


def _strings(value: Any) -> list[str]:
    """A text or a pair of texts as a list, which is empty for any other input."""
    if isinstance(value, str):
        return [str(value)]
    is_short = (
        isinstance(value, tuple | list | np.ndarray) and np.iterable(value) and len(value) < 3
    )
    return list(map(str, value)) if is_short and all(isinstance(v, str) for v in value) else []


def _texts(parts: Sequence[Any]) -> Texts:
    rows = []
    for index, value in enumerate(_each(parts)):
        rows.append([text.strip() for text in _strings(value)])
        if not rows[-1] or len(rows[-1]) != len(rows[0]):
            raise InputError(
                f"data, index {index}: the input is {reprlib.repr(value)}. Every input must be a "
                "string, or every one a pair of strings."
            )
    first, *second = zip(*rows, strict=True)
    if are_numbers(first):
        raise InputError(
            "data: the inputs are strings that hold numbers or nothing. Give sentences as "
            "strings, and features as numbers."
        )
    return Texts(first, second[0] if second else None)


def _whole(part: Any) -> NDArray[Any]:
    is_array = hasattr(part, "shape") and str(getattr(part, "dtype", "")) != "object"
    rows = part if is_array else [as_array("An input", row) for row in _each([part])]
    return as_array("The inputs", rows)


class LiveImages(Images):
    """Images that the user's own objects give on demand. Each row is ``(part, index, digest)``."""

    _lock = threading.Lock()  # A user's data set need not be thread-safe.

    def __init__(self, rows: Sequence[tuple[Any, int, bytes]]) -> None:
        self._rows = rows

    @classmethod
    def of(cls, parts: Sequence[Any]) -> "LiveImages":
        rows, brightest = [], 0
        for part in parts:
            for index in range(len(part)):
                image = _image(part[index])
                rows.append((part, index, _digest(image)))
                if brightest <= _TWELVE_BITS:  # One bright image settles it.
                    brightest = max(brightest, np.asarray(image).max())
                if index < _READ_TWICE:
                    cls(rows).open(-1)
        is_dark = 0 < brightest <= _TWELVE_BITS and len(rows) > _LOOKED_AT
        if is_dark and as_array("An image", parts[0][0]).dtype.kind == "f":
            raise InputError("Every image is nearly black. Scale them so that white is 1.")
        return cls(rows)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls([row for part in parts for row in part._rows])

    def keys(self) -> list[bytes]:
        return [digest for *_, digest in self._rows]

    def __len__(self) -> int:
        return len(self._rows)

    def name(self, index: int) -> str:
        return str(self._rows[index][1])

    def open(self, index: int) -> Image.Image:
        part, place, digest = self._rows[index]
        with self._lock:
            image = _image(part[place])
        if _digest(image) != digest:
            raise InputError(
                f"Image {place} changes from one reading to the next. Remove the data set's random "
                "transforms, and use the recipe's [augment] settings."
            )
        return image

    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(self.keys())).hexdigest()

    def take(self, indices: Iterable[int]) -> "LiveImages":
        return LiveImages([self._rows[index] for index in indices])


def _image(value: Any) -> Image.Image:
    if isinstance(value, Image.Image) and value.mode[0] not in "IF":  # Those have over 8 bits.
        return value.convert("RGB")
    pixels = as_array("An image", value)
    if pixels.ndim == 3 and pixels.shape[0] in _CHANNELS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 2 and not (pixels.ndim == 3 and pixels.shape[2] in _CHANNELS):
        raise InputError(
            f"An input has shape {pixels.shape}, which is neither a row of features nor an image."
        )
    top = 1 if pixels.dtype.kind in "fb" else 255
    if not (pixels.min() >= 0 and pixels.max() <= top + 1e-3):
        raise InputError(
            f"An image has values from {pixels.min():.3g} to {pixels.max():.3g}. Give floats from "
            "0 to 1 or integers from 0 to 255, and leave out Normalize: the run normalises them."
        )
    levels = np.rint(pixels * 255.0) if top == 1 else pixels
    grey = pixels.ndim == 3 and pixels.shape[2] == 1
    return Image.fromarray((levels[..., 0] if grey else levels).astype(np.uint8)).convert("RGB")


def _digest(image: Image.Image) -> bytes:
    return hashlib.sha256(f"{image.size}".encode() + image.tobytes()).digest()
