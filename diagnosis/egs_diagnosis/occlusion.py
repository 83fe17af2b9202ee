"""What a model's answer rests on, found by running it again with a region or a word taken out."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import product, zip_longest
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from egs_diagnosis._arrays import Mask, Reals
from egs_diagnosis._findings import CoveredImage, Findings, ShortenedText
from egs_diagnosis._wording import WORD

Report = TypeVar("Report", bound=Findings)

RUNS = 1200  # By default, the most inputs that the model is run on.
_MOST_IMAGES = 8  # of a class
_GRID = 8
# Squares of a quarter of the image's side, each overlapping the next by half.
_WINDOWS = np.zeros(((_GRID - 1) ** 2, _GRID, _GRID), dtype=bool)
for _window, (_top, _left) in zip(_WINDOWS, product(range(_GRID - 1), repeat=2), strict=True):
    _window[_top : _top + 2, _left : _left + 2] = True
_TOGETHER = (1, 2, 4)  # One window may cover only a part of what matters.
_MOST_WORDS = 24  # of a text
_ROWS_TO_COUNT = 2000


def example_images(report: Findings) -> list[int]:
    return _in_turn(report, _MOST_IMAGES)


def cover_regions(
    report: Report,
    image: Callable[[int], Tensor | None],
    predict: Callable[[Tensor], Any],
    runs: int,
) -> Report:
    """``image(row)`` is an input ``(C, H, W)``, and ``predict`` gives a batch's probabilities."""
    affordable = runs // (1 + len(_WINDOWS) + len(_TOGETHER))
    covered = {
        row: _cover(given, int(report.predictions[row]), predict)
        for row in example_images(report)[:affordable]
        if (given := image(row)) is not None
    }
    return replace(report, removals=covered)


def remove_words(
    report: Report,
    parts: Callable[[int], Sequence[str]],
    predict: Callable[[list[list[str]]], Any],
    runs: int,
) -> Report:
    """``parts(row)`` is a text, or the two of a pair. ``predict`` gives probabilities for many."""
    counted = range(0, len(report.labels), 1 + len(report.labels) // _ROWS_TO_COUNT)
    bags = {row: _words(parts(row)) for row in counted}
    leanings = {each.label: _leaning(report, bags, each.label) for each in report.portraits}
    shortened = {}
    for row in _in_turn(report, None):
        answer = int(report.predictions[row])
        # Of a long text, the words are tried that most often go with this answer.
        words = sorted(sorted(_words(parts(row))), key=leanings[answer].__getitem__, reverse=True)
        if (words := words[:_MOST_WORDS]) and (runs := runs - 1 - len(words)) >= 0:
            texts = [[_without(word, part) for part in parts(row)] for word in (None, *words)]
            shortened[row] = _shorten(words, answer, predict(texts))
    return replace(report, removals=shortened)


def _shorten(words: list[str], answer: int, found: Reals) -> ShortenedText:
    """``found`` has the probabilities for the whole text, and then without each word."""
    falls, changes = _falls(found, answer), found[1:].argmax(1) != answer
    return ShortenedText(
        before=float(found[0, answer]),
        after=float(found[1 + falls.argmax(), answer]),
        changed=bool(changes.any()),
        falls=dict(zip(words, falls.tolist(), strict=True)),
        changing=frozenset(np.array(words)[changes].tolist()),
    )


def _in_turn(report: Findings, most: int | None) -> list[int]:
    """The classes' examples, one of each class at a time, so that all share a small budget."""
    turns = zip_longest(*(each.examples[:most] for each in report.portraits))
    return [row for turn in turns for row in turn if row is not None]


def _cover(image: Tensor, answer: int, predict: Callable[[Tensor], Any]) -> CoveredImage:
    fill = image.float().mean((1, 2), keepdim=True).to(image.dtype)

    def run(masks: Mask) -> Reals:
        down, along = (np.arange(size) * _GRID // size for size in image.shape[1:])
        hidden = torch.from_numpy(masks[:, None, down[:, None], along]).to(image.device)
        return np.concatenate([predict(torch.where(e, fill, image)) for e in hidden.split(10)])

    found = run(np.concatenate([np.zeros_like(_WINDOWS[:1]), _WINDOWS]))
    falls = _falls(found, answer)
    ranked = _WINDOWS[np.argsort(-falls, kind="stable")]
    unions = np.stack([ranked[:count].any(0) for count in _TOGETHER])
    after = run(unions)
    changes = after.argmax(1) != answer
    smallest = changes.argmax()  # The single window, if none changes the answer.
    return CoveredImage(
        before=float(found[0, answer]),
        after=float(after[smallest, answer]),
        changed=bool(changes.any()),
        falls=np.tensordot(falls, _WINDOWS, 1) / _WINDOWS.sum(0),
        region=unions[smallest],
    )


def _falls(probabilities: Reals, answer: int) -> Reals:
    """How far the answer's log-odds fall from the first row to each of the others."""
    own = probabilities[:, answer].astype(np.float64)
    others = np.delete(probabilities, answer, axis=1).sum(1, dtype=np.float64)
    odds: Reals = np.log(own + 1e-30) - np.log(others + 1e-30)
    return odds[:1] - odds[1:]


def _words(parts: Iterable[str]) -> set[str]:
    return {word.lower() for part in parts for word in re.findall(WORD, part)}


def _leaning(report: Findings, bags: dict[int, set[str]], answer: int) -> Counter[str]:
    """For each word, the texts that have it and got this answer, beyond what chance would give."""
    answered = report.predictions[list(bags)] == answer
    leaning: Counter[str] = Counter()
    for bag, weight in zip(bags.values(), (answered - answered.mean()).tolist(), strict=True):
        leaning.update(dict.fromkeys(bag, weight))
    return leaning


def _without(word: str | None, text: str) -> str:
    return re.sub(f"({WORD}) ?", lambda found: "" if found[1].lower() == word else found[0], text)
