"""Images decoded once, at one size, into the cache."""

import hashlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import numpy as np
import PIL.Image
import torch
from numpy.typing import NDArray

from egs.io import InputError
from egs_experiments.data.dataset import Examples, Images
from egs_experiments.inputs.cache import cached_array
from egs_experiments.inputs.preprocessing import View
from egs_experiments.runtime.progress import SILENT, Progress
from egs_tables.leakage import row_digests

_BLOCK = 64
_LISTED = 20


class ArrayImages(Images):
    """``uint8`` images ``(N, 3, H, W)``, so that they take the same path as files."""

    def __init__(self, pixels: NDArray[Any]) -> None:
        self._pixels = pixels

    def __len__(self) -> int:
        return len(self._pixels)

    def name(self, index: int) -> str:
        return str(index)

    def open(self, index: int) -> PIL.Image.Image:
        return PIL.Image.fromarray(self._pixels[index].transpose(1, 2, 0))

    def fingerprint(self) -> str:
        pixels = np.ascontiguousarray(self._pixels)
        return f"{pixels.shape}{hashlib.sha256(pixels.data).hexdigest()}"

    def keys(self) -> list[bytes]:
        return row_digests(self._pixels)

    def take(self, indices: Iterable[int]) -> "ArrayImages":
        return ArrayImages(self._pixels[list(indices)])


def as_images(inputs: Examples | NDArray[Any]) -> Images | None:
    """``None`` if the inputs are of another kind."""
    if isinstance(inputs, Examples):
        return inputs if isinstance(inputs, Images) else None
    return ArrayImages(inputs) if inputs.ndim == 4 else None


def decoded(images: Images, view: View, progress: Progress = SILENT) -> NDArray[Any]:
    """A memory-mapped array of records with the fields of :func:`decode`."""
    key = {"images": images.fingerprint(), "view": asdict(view)}
    record = _record(view)
    rows = cached_array(
        key,
        (len(images), record.itemsize),
        np.uint8,
        lambda: (block.view(np.uint8) for block in decode(images, view, progress)),
        progress,
    )
    return rows.view(record)[:, 0]


def decode(images: Images, view: View, progress: Progress = SILENT) -> Iterator[NDArray[Any]]:
    """Blocks of records: ``pixels`` ``(size, size, 3)``, and the original's ``aspect`` ratio.

    Unreadable images do not stop the pass, so that one error can list them all.
    """
    transform, record = view.transform(), _record(view)

    def read(index: int) -> tuple[NDArray[Any], float] | InputError:
        try:
            image = images.open(index)
        except InputError as error:
            return error
        return np.asarray(transform(image)), image.width / image.height

    failures: list[InputError] = []
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for start in range(0, len(images), _BLOCK):
            stop = min(start + _BLOCK, len(images))
            results = list(pool.map(read, range(start, stop)))
            failures += [result for result in results if isinstance(result, InputError)]
            if not failures:
                yield np.array(results, record)
            progress.update("Decoding images", stop, len(images))
    if failures:
        listed = "".join(f"\n  {failure}" for failure in failures[:_LISTED])
        more = f"\n  and {len(failures) - _LISTED} more" if len(failures) > _LISTED else ""
        raise InputError(f"{len(failures)} of {len(images)} images cannot be read:{listed}{more}")


def _record(view: View) -> np.dtype[Any]:
    return np.dtype([("pixels", np.uint8, (view.size, view.size, 3)), ("aspect", np.float32)])
