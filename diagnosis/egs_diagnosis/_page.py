"""A diagnosis as one HTML page: the classes side by side, and each slice beside its class."""

import re
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

from egs.io import InputError, pages
from egs.io.arrays import as_array
from egs_diagnosis import _wording
from egs_diagnosis._arrays import Mask, Reals
from egs_diagnosis._findings import CoveredImage, Findings, Portrait, ShortenedText
from egs_diagnosis.examples import address, shortened, thumbnail

_THUMBNAIL = 192
_LONGEST_TEXT = 400
_OF_A_CLASS = 8
_DIMMED = 0.4  # the brightness of what lies outside a covered region


def render(
    report: Findings,
    images: Callable[[int], Any] | None,
    heat: Callable[[int, int], Any] | None,
    names: Sequence[str] | None,
) -> str:
    if names is not None and len(names) != len(report.labels):
        raise InputError(f"names must hold one name for each of the {len(report.labels):,} rows.")

    def picture(row: int) -> Image.Image | None:
        image = None if images is None else images(row)
        return None if image is None else thumbnail(image, _THUMBNAIL)

    def example(row: int, seen: Image.Image | None, marked: Container[str]) -> dict[str, Any]:
        return {
            "name": f"row {row}" if names is None else str(names[row]),
            "answer": report.classes[report.predictions[row]],
            "is_right": report.predictions[row] == report.labels[row],
            "picture": seen and address(seen),
            "text": None if report.texts is None else _marked(report.texts[row], marked),
        }

    def of_slice(row: int, words: Container[str]) -> dict[str, Any]:
        seen = picture(row)
        evidence = heat(row, int(report.predictions[row])) if seen and heat else None
        mapped = address(_overlay(seen, evidence)) if seen and evidence is not None else None
        return example(row, seen, words) | {"heat": mapped}

    def of_class(row: int, portrait: Portrait) -> dict[str, Any]:
        seen, removal = picture(row), report.removals.get(row)
        words, region = {word.value for word in portrait.words}, None
        if isinstance(removal, ShortenedText):
            words = {removal.word}
        elif isinstance(removal, CoveredImage) and seen:
            region = address(_spotlight(seen, removal.region))
        return example(row, seen, words) | {"removal": removal, "region": region}

    maps = _mean_maps(report)
    classes = [
        {
            "portrait": portrait,
            "examples": [of_class(row, portrait) for row in _rows_to_show(report, portrait)],
            "map": maps.get(portrait.label),
        }
        for portrait in report.portraits
    ]
    shown = []
    for number, found in enumerate(report.slices, 1):
        if _wording.is_shown(found):
            words = {word.value for word in found.words}
            sides = ([of_slice(row, words) for row in e] for e in (found.typical, found.others))
            shown.append((number, found, *sides))
    page = pages.render(
        "egs_diagnosis", "diagnosis.html", report=report, classes=classes, shown=shown, say=_wording
    )
    # A file's name need not be UTF-8, and the page must be.
    return page.encode(errors="replace").decode()


def _rows_to_show(report: Findings, portrait: Portrait) -> Sequence[int]:
    tried = [row for row in portrait.examples if row in report.removals]
    return (tried or portrait.examples)[:_OF_A_CLASS]


def _mean_maps(report: Findings) -> dict[int, str]:
    """Where covering lowers the answer on average. They share a scale, so faint ones stay so."""
    means: dict[int, Reals] = {}
    for portrait in report.portraits:
        if covered := [e for e in report.removals_of(portrait) if isinstance(e, CoveredImage)]:
            means[portrait.label] = np.mean([each.falls for each in covered], axis=0).clip(min=0)
    top = max([1.0, *(each.max() for each in means.values())])
    colours = {
        k: colormaps["inferno"](each / top, bytes=True)[..., :3] for k, each in means.items()
    }
    return {k: address(thumbnail(Image.fromarray(each), _THUMBNAIL)) for k, each in colours.items()}


def _spotlight(picture: Image.Image, region: Mask) -> Image.Image:
    mask = Image.fromarray(region).resize(picture.size, Image.Resampling.NEAREST)
    dimmed = picture.convert("L").point(lambda value: _DIMMED * value).convert("RGB")
    return Image.composite(picture, dimmed, mask)


def _overlay(picture: Image.Image, evidence: Any) -> Image.Image:
    grid = as_array("heat", evidence).astype(np.float32).clip(min=0)
    if grid.ndim != 2:
        raise InputError(f"heat(row, label) must give a 2-D map, not shape {grid.shape}.")
    scaled = Image.fromarray(grid / (grid.max() or 1))
    enlarged = np.asarray(scaled.resize(picture.size, Image.Resampling.BILINEAR))
    colours = Image.fromarray(colormaps["inferno"](enlarged, bytes=True)[..., :3])
    return Image.blend(picture.convert("L").convert("RGB"), colours, 0.55)


def _marked(text: str, words: Container[str]) -> list[tuple[str, bool]]:
    """Each piece of the text, and whether it is one of the words."""
    pieces = re.split(f"({_wording.WORD})", shortened(text, _LONGEST_TEXT))
    return [(piece, piece.lower() in words) for piece in pieces]
