"""Decoding images as people have them, and finding the bad ones before training does."""

import hashlib
import io
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePath
from typing import BinaryIO, Self, TypeAlias, TypeVar

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from egs.io import InputError
from egs_experiments.data.dataset import Dataset, Images

Result = TypeVar("Result")
Range: TypeAlias = tuple[float, float]

MAX_PIXELS = 80_000_000
MAX_BYTES = 512 << 20
SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"}
    | {".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
_DICOM = "DICOM is not supported; convert it to PNG with dcmtk's dcm2pnm or with pydicom"
_VOLUME = "volumes are not supported; export slices as PNG, for example with nibabel"
_HEIF = "HEIF is not supported; convert it to JPEG, for example with heif-convert"
_RAW = "camera raw files are not supported; convert it to JPEG, for example with darktable-cli"
CONVERSION_HINTS = {
    **dict.fromkeys([".dcm", ".dicom"], _DICOM),
    **dict.fromkeys([".nii", ".nii.gz", ".nrrd", ".mha"], _VOLUME),
    **dict.fromkeys([".heic", ".heif"], _HEIF),
    **dict.fromkeys([".arw", ".cr2", ".cr3", ".dng", ".nef"], _RAW),
}
_TOO_LARGE = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels; shrink it"
_SHOWN = 50
_LOOKED_AT = 64
_FEWEST_LEVELS = 64


class StoredImages(Images):
    """Images in files (a source is a path) or in memory (a source is the file's bytes).

    ``pixel_range`` gives black and white in those that have more than 8 bits.
    """

    def __init__(
        self, names: Sequence[str], sources: Sequence[str | bytes], pixel_range: Range | None = None
    ) -> None:
        self.names, self.sources, self.pixel_range = names, sources, pixel_range
        self._digests: list[bytes] | None = None

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        names = [name for part in parts for name in part.names]
        whole = cls(names, [at for part in parts for at in part.sources], parts[0].pixel_range)
        whole._digests = [digest for part in parts for digest in part.digests()]
        return whole

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        return self.names[index]

    def open(self, index: int) -> Image.Image:
        return _decode(self.sources[index], self.names[index], self.pixel_range)

    def problem(self, index: int) -> str | None:
        """Why this image cannot be used, found without decoding it at full size."""
        try:
            _decode(self.sources[index], self.names[index], self.pixel_range, draft=True)
        except InputError as error:
            return str(error)
        return None

    def digests(self) -> list[bytes]:
        """A digest of each file's bytes, which is empty if the file cannot be read."""
        if self._digests is None:
            self._digests = list(_in_threads(lambda index: _digest(self.sources[index]), len(self)))
        return self._digests

    def fingerprint(self) -> str:
        scale = repr(self.pixel_range).encode() if self.pixel_range else b""
        return hashlib.sha256(b"\n".join(self.digests()) + scale).hexdigest()

    def keys(self) -> list[bytes]:
        return self.digests()

    def take(self, indices: Iterable[int]) -> "StoredImages":
        kept = list(indices)
        names, sources = [self.names[i] for i in kept], [self.sources[i] for i in kept]
        taken = StoredImages(names, sources, self.pixel_range)
        if self._digests is not None:
            taken._digests = [self._digests[i] for i in kept]
        return taken


def open_image(path: Path) -> Image.Image:
    """The upright 8-bit RGB image in a file, or an ``InputError`` that names it."""
    return _decode(str(path), str(path))


def is_image_name(name: str) -> bool:
    """Whether a file is meant as an image, even in a format that must be converted first."""
    return not name.startswith(".") and name.lower().endswith((*SUFFIXES, *CONVERSION_HINTS))


def require_contrast(images: StoredImages, setting: str = "data.pixel_range=[0,4095]") -> None:
    """Refuse deep images of which most would keep few of the 256 levels, or with a range only one.

    Stretching each by itself would erase the differences in brightness between them.
    """
    spans = []
    for row in np.random.default_rng(0).permutation(len(images))[:_LOOKED_AT].tolist():
        # Bad files are listed elsewhere, and a blank slice tells nothing.
        with suppress(Exception), _stream(images.sources[row]) as stream:
            is_deep = _is_deep(image := Image.open(stream)) or _is_deep_colour(image)
            if is_deep and np.ptp(np.asarray(_upright(stream, draft=False))):
                spans.append(np.ptp(np.asarray(images.open(row))))
    if spans and (levels := np.median(spans) + 1) < (2 if images.pixel_range else _FEWEST_LEVELS):
        raise InputError(
            f"Most of these images would keep only {levels:.0f} of 256 levels, as 12-bit scans in "
            f"16-bit files do. Say which values are black and white, as with {setting}, or "
            "rescale them."
        )


def image_problems(dataset: Dataset, advance: Callable[[], object] = lambda: None) -> list[str]:
    """One line for each image that is missing or unusable. Calls ``advance`` after each image."""
    problems = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our limit is lower.
        for split in dataset.splits.values():
            if isinstance(split.inputs, StoredImages):
                for problem in _in_threads(split.inputs.problem, len(split)):
                    advance()
                    if problem:
                        problems.append(problem)
    return problems


def describe_problems(dataset: Dataset, problems: Sequence[str]) -> str:
    total = sum(map(len, dataset.splits.values()))
    lines = [f"{len(problems):,} of {total:,} images cannot be used:"]
    lines += [f"  {problem}" for problem in problems[:_SHOWN]]
    if len(problems) > _SHOWN:
        lines.append(f"  and {len(problems) - _SHOWN:,} more; `egs data check --json` lists all.")
    return "\n".join([*lines, dataset.missing_advice])


def verify_images(dataset: Dataset, advance: Callable[[], object] = lambda: None) -> None:
    """Raise one ``InputError`` that lists the images that are missing or unusable."""
    if problems := image_problems(dataset, advance):
        raise InputError(describe_problems(dataset, problems))


def _in_threads(function: Callable[[int], Result], count: int) -> Iterator[Result]:
    # Blocks, because a future for each image would cost more than a small image does.
    def block(start: int) -> list[Result]:
        return [function(index) for index in range(start, min(start + 128, count))]

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for results in pool.map(block, range(0, count, 128)):
            yield from results


def _stream(source: str | bytes) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    # Making a Path for each of a million images would take seconds.
    if not os.path.isfile(source):  # noqa: PTH113
        exists = os.path.exists(source)  # noqa: PTH110
        raise ValueError("it is not a file" if exists else "it is missing")
    if os.path.getsize(source) > MAX_BYTES:  # noqa: PTH202
        raise ValueError(f"it is over the limit of {MAX_BYTES >> 20} MiB; shrink it")
    return open(source, "rb")  # noqa: PTH123


def _digest(source: str | bytes) -> bytes:
    try:
        with _stream(source) as stream:
            return hashlib.sha256(stream.read()).digest()
    except (OSError, ValueError):
        return b""


def _decode(
    source: str | bytes, name: str, pixel_range: Range | None = None, *, draft: bool = False
) -> Image.Image:
    try:
        stream = _stream(source)
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}.") from error
    with stream:
        try:
            if pixel_range and [*pixel_range] != [0, 65535] and _is_deep_colour(Image.open(stream)):
                raise InputError("pixel_range cannot scale 16-bit colour; save it as grey")
            return _to_rgb(_upright(stream, draft), pixel_range)
        except UnidentifiedImageError as error:
            raise InputError(f"{name}: {_explain_format(stream, name)}.") from error
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise InputError(f"{name}: {_TOO_LARGE}.") from error
        except InputError as error:
            raise InputError(f"{name}: {error}.") from error
        except Exception as error:  # Pillow's decoders raise many types on damaged files.
            raise InputError(f"{name}: it is corrupt ({error}).") from error


def _upright(stream: BinaryIO, draft: bool) -> Image.Image:
    image = Image.open(stream)
    if image.format == "EPS":  # Pillow would hand it to Ghostscript.
        raise UnidentifiedImageError
    if image.width * image.height > MAX_PIXELS:
        raise InputError(_TOO_LARGE)
    if draft:
        image.draft(None, (1, 1))
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def _is_deep_colour(unloaded: ImageFile.ImageFile) -> bool:
    """Pillow keeps only the upper 8 bits of such an image."""
    return not _is_deep(unloaded) and re.search(r"[AB];16[BLN]", str(unloaded.tile)) is not None


def _to_rgb(image: Image.Image, pixel_range: Range | None) -> Image.Image:
    if _is_deep(image):
        # Pillow's own conversion clips at 255, which would turn most of such an image white.
        black, white = pixel_range or (0, 1 if image.mode == "F" else 65535)
        pixels = np.asarray(image, np.float32)
        if not (pixel_range or (pixels.min() >= 0 and pixels.max() <= white)):
            raise InputError(f"its values are not within 0 to {white}; set data.pixel_range")
        levels = np.rint((pixels - black) * np.float32(255 / (white - black)))
        image = Image.fromarray(np.nan_to_num(levels).clip(0, 255).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _explain_format(stream: BinaryIO, name: str) -> str:
    stream.seek(0)
    start = stream.read(132)
    if not start:
        return "it is empty"
    if start[128:] == b"DICM":
        return _DICOM
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`"
    for suffix, hint in CONVERSION_HINTS.items():
        if name.lower().endswith(suffix):
            return hint
    if PurePath(name).suffix.lower() in SUFFIXES:
        return "it is corrupt, or not an image"
    return "its format is not supported; convert it to PNG or JPEG"
