"""Confidence sequences: intervals for a mean that hold at every number of values at once."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Values: TypeAlias = NDArray[np.float64]
UNBOUNDED = (-math.inf, math.inf)

# The precision c² of the mixture. A high one asks much of the first values, when a tail is unseen.
_PRECISION = 16
# The shares of its wealth that each gambler stakes, from timid to nearly all.
_STAKES = np.array([0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 0.95])


def student(values: Values, error_rate: float) -> tuple[float, float]:
    """The Gaussian-mixture t sequence, lengthened on the side of the values' longer tail.

    Wang and Ramdas, "Anytime-valid t-tests and confidence sequences for Gaussian means with unknown
    variance". For n values whose standard deviation about their mean is s::

        mean ± s·r,  r² = (1 − p) / (p − k),  k = c² / (c² + n),  p = (k·error_rate²)^(1/n)

    That is exact for normal values. A skewness γ moves the quantiles of the t statistic by about
    γ·r²/3 standard deviations (Cornish–Fisher). We add twice that, since few values understate γ.
    It only ever lengthens the interval, so the guarantee for normal values stands.
    """
    mean, spread, reach = float(values.mean()), float(values.std()), radius(len(values), error_rate)
    if reach == math.inf or spread == 0:
        return UNBOUNDED
    skewness = float(np.mean(((values - mean) / spread) ** 3))
    tail = 2 * skewness * reach**2 / 3
    return mean - spread * (reach - min(tail, 0)), mean + spread * (reach + max(tail, 0))


def radius(count: int, error_rate: float) -> float:
    """The r of :func:`student`. It is infinite for too few values."""
    shrinkage = _PRECISION / (_PRECISION + count)
    level = shrinkage ** (1 / count) * error_rate ** (2 / count)
    return math.sqrt((1 - level) / (level - shrinkage)) if level > shrinkage else math.inf


def betting(values: Values, error_rate: float, bounds: tuple[float, float]) -> tuple[float, float]:
    """A sequence that is exact for any distribution within ``bounds``.

    Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting".
    """
    least, most = bounds
    low = least + _least_mean(values - least, error_rate / 2)
    high = most - _least_mean(most - values, error_rate / 2)
    return low, high


def _least_mean(values: Values, error_rate: float) -> float:
    """A lower bound on the mean of values that are never negative.

    If the mean is m, a stake that pays value / m is a fair bet, and gamblers who make it multiply
    their wealth by 1 / error_rate with a chance of at most error_rate (Ville's inequality). The
    wealth falls as m rises, so bisection finds the greatest m that they have ruled out.
    """
    ruled_out, possible = 0.0, float(values.mean())
    if possible == 0:
        return 0.0
    for _ in range(30):
        middle = (ruled_out + possible) / 2
        growths = np.log1p(np.outer(_STAKES, values / middle - 1)).sum(1)
        if np.logaddexp.reduce(growths) >= math.log(len(_STAKES) / error_rate):
            ruled_out = middle
        else:
            possible = middle
    return ruled_out
