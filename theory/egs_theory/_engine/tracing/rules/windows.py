"""Convolution and max pooling, which slide a window over an image."""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas import functions as fn
from egs_theory._engine.formulas.expressions import ZERO, Expr
from egs_theory._engine.tracing.recorder import Elements, recorder
from egs_theory._engine.tracing.rules.reductions import total
from egs_theory._engine.tracing.rules.registry import each, rule

Index: TypeAlias = tuple[int, ...]


def _windows(
    image: Index,
    kernel: Sequence[int],
    stride: Any,
    padding: Any,
    dilation: Any,
    rounds_up: bool = False,
) -> dict[Index, list[tuple[Index, Index | None]]]:
    """For each place of the output, the pixel under each tap, or ``None`` in the padding."""
    reach = (np.array(kernel) - 1) * dilation + 1
    windows = {}
    slack = (np.array(stride) - 1) * rounds_up
    counts = (np.array(image) + 2 * np.array(padding) - reach + slack) // stride + 1
    counts -= rounds_up * ((counts - 1) * stride >= np.array(image) + padding)  # It starts outside.
    for place in np.ndindex(*counts):
        recorder().clock.check()
        corner = np.array(place) * stride - padding
        pixels = {tap: corner + np.array(tap) * dilation for tap in np.ndindex(*kernel)}
        windows[place] = [
            (tap, tuple(pixel.tolist()) if ((pixel >= 0) & (pixel < image)).all() else None)
            for tap, pixel in pixels.items()
        ]
    return windows


def _products(
    image: Elements, kernel: Elements, *settings: Any
) -> Iterator[tuple[Index, Index, Index | None]]:
    """Each product of a convolution, as its places in the output, the kernel and the image."""
    stride, padding, dilation, _, _, groups = settings[:6]
    windows = _windows(image.shape[2:], kernel.shape[2:], stride, padding, dilation)
    for example, made, read in np.ndindex(len(image), *kernel.shape[:2]):
        recorder().clock.check()
        channel = made // (len(kernel) // groups) * kernel.shape[1] + read
        for place, window in windows.items():
            for tap, pixel in window:
                source = None if pixel is None else (example, channel, *pixel)
                yield (example, made, *place), (made, read, *tap), source


def _summed(terms: dict[Index, list[Expr]], shape: Any) -> Elements:
    result = np.full(shape, ZERO, object)
    for place, parts in terms.items():
        result[place] = ex.add(*parts)
    return result


@rule("convolution", generic=False)
def convolution(image: Elements, kernel: Elements, bias: Elements | None, *rest: Any) -> Elements:
    if rest[3]:
        return _transposed(image, kernel, bias, *rest)
    terms: dict[Index, list[Expr]] = {}
    for place, tap, pixel in _products(image, kernel, *rest):
        start = [] if bias is None else [bias[place[1]]]
        terms.setdefault(place, start).append(kernel[tap] * (image[pixel] if pixel else ZERO))
    return _summed(terms, np.array(max(terms)) + 1)


def _transposed(image: Elements, kernel: Elements, bias: Elements | None, *rest: Any) -> Elements:
    """The gradient of the convolution that would make ``image``."""
    stride, padding, dilation, _, extra, groups = map(np.array, rest[:6])
    reach = (np.array(kernel.shape[2:]) - 1) * dilation + 1
    lengths = (np.array(image.shape[2:]) - 1) * stride - 2 * padding + reach + extra
    blank = np.full((len(image), kernel.shape[1] * groups, *lengths), ZERO, object)
    terms: dict[Index, list[Expr]] = {}
    for place, tap, pixel in _products(blank, kernel, *rest):
        if pixel and np.less(place, image.shape).all():
            terms.setdefault(pixel, []).append(image[place] * kernel[tap])
    shift = ZERO if bias is None else bias.reshape(-1, *[1] * len(lengths))
    return each(ex.add, _summed(terms, blank.shape), shift)


@rule("convolution_backward", generic=False)
def convolution_backward(
    grad: Elements, image: Elements, kernel: Elements, _: Any, *rest: Any
) -> tuple[Elements, ...]:
    if rest[3]:
        recorder().refuse("it differentiates a transposed convolution")
    of_image: dict[Index, list[Expr]] = {}
    of_kernel: dict[Index, list[Expr]] = {}
    for place, tap, pixel in _products(image, kernel, *rest):
        of_kernel.setdefault(tap, []).append(grad[place] * (image[pixel] if pixel else ZERO))
        if pixel:
            of_image.setdefault(pixel, []).append(grad[place] * kernel[tap])
    of_bias = total(grad, [0, *range(2, grad.ndim)])
    return _summed(of_image, image.shape), _summed(of_kernel, kernel.shape), of_bias


def _max_pool(rank: int, image: Elements, kernel: Any, *settings: Any) -> tuple[Elements, Elements]:
    stride, padding, dilation, rounds_up = settings
    kernel, planes, extent = (
        np.broadcast_to(kernel, rank).tolist(),
        image.shape[:-rank],
        image.shape[-rank:],
    )
    windows = _windows(extent, kernel, stride or kernel, padding, dilation, rounds_up)
    values, indices = np.empty((2, *planes, len(windows)), object)
    for plane in np.ndindex(*planes):
        for place, window in enumerate(windows.values()):
            pixels = [pixel for _, pixel in window if pixel is not None]
            row = [image[(*plane, *pixel)] for pixel in pixels]
            serials = [ex.number(int(np.ravel_multi_index(pixel, extent))) for pixel in pixels]
            index = serials[0]
            for count in range(1, len(row)):  # The first of the largest wins, or the last NaN.
                wins = ex.less(reduce(ex.maximum, row[:count]), row[count]) | fn.is_nan(row[count])
                index = ex.choose(wins, serials[count], index)
            values[(*plane, place)], indices[(*plane, place)] = reduce(ex.maximum, row), index
    return values, indices


def _max_pool_backward(rank: int, grad: Elements, image: Elements, *rest: Any) -> Elements:
    serials = each(ex.number, np.arange(math.prod(image.shape[-rank:])))

    def share(value: Expr, index: Expr, serial: Expr) -> Expr:
        return ex.choose(ex.equal(index, serial), value, ZERO)

    shares = each(share, grad[..., None], rest[-1][..., None], serials)
    return total(shares, list(range(-1 - rank, -1)))


for _rank in (2, 3):
    rule(f"max_pool{_rank}d_with_indices", generic=False)(partial(_max_pool, _rank))
    rule(f"max_pool{_rank}d_with_indices_backward", generic=False)(
        partial(_max_pool_backward, _rank)
    )
