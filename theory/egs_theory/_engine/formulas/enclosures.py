"""Interval arithmetic with outward rounding, for numbers that are not fractions.

An enclosure is a pair of mpmath's raw floats. ``None`` stands for a number of which nothing is
known, not even that it is finite.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, TypeAlias

import mpmath
from mpmath import libmp

Enclosure: TypeAlias = tuple[Any, Any]

BITS = 256
_ZERO = libmp.fzero
_ONE = (libmp.fone, libmp.fone)
_LARGEST_ARGUMENT = libmp.from_int(10**15)
PI: Enclosure = (libmp.mpf_pi(BITS, "f"), libmp.mpf_pi(BITS, "c"))


def between(low: Fraction, high: Fraction) -> Enclosure:
    return (
        libmp.from_rational(low.numerator, low.denominator, BITS, "f"),
        libmp.from_rational(high.numerator, high.denominator, BITS, "c"),
    )


def rational_bounds(enclosure: Enclosure, bits: int = 64) -> tuple[Fraction, Fraction] | None:
    """Short fractions on either side, unless the number is too large or small to write out."""
    ends = libmp.mpf_pos(enclosure[0], bits, "f"), libmp.mpf_pos(enclosure[1], bits, "c")
    if any(abs(exponent) > 2000 for _, _, exponent, _ in ends):
        return None
    low, high = (Fraction(*map(int, libmp.to_rational(end))) for end in ends)
    return low, high


def middle(enclosure: Enclosure) -> float:
    return float(libmp.to_float(libmp.mpi_mid(enclosure, BITS), rnd="n"))


def below(left: Enclosure, right: Enclosure) -> bool:
    """Whether every number in ``left`` is less than every number in ``right``."""
    return bool(libmp.mpf_lt(left[1], right[0]))


def sign(enclosure: Enclosure) -> int | None:
    if libmp.mpf_gt(enclosure[0], _ZERO):
        return 1
    return -1 if libmp.mpf_lt(enclosure[1], _ZERO) else None


def floor(enclosure: Enclosure) -> int | None:
    if not _moderate(enclosure):
        return None
    low, high = (int(libmp.to_int(end, "f")) for end in enclosure)
    return low if low == high else None


def apply(name: str, operands: Sequence[Enclosure], payload: Any = None) -> Enclosure | None:
    """Enclose the result of an operation of :mod:`expressions`."""
    first = operands[0]
    result: Enclosure | None = None
    match name:
        case "add":
            result = reduce(lambda a, b: libmp.mpi_add(a, b, BITS), operands)
        case "multiply":
            result = libmp.mpi_mul(first, operands[1], BITS)
        case "power":
            result = libmp.mpi_pow_int(first, payload, BITS)
        case "abs":
            result = libmp.mpi_abs(first, BITS)
        case "maximum":
            low, high = (b if libmp.mpf_lt(a, b) else a for a, b in zip(*operands, strict=True))
            result = low, high
        case "reciprocal" if sign(first):
            result = libmp.mpi_div(_ONE, first, BITS)
        case "sqrt" if libmp.mpf_ge(first[0], _ZERO):
            result = libmp.mpi_sqrt(first, BITS)
        case "log" if sign(first) == 1:
            result = _widened(libmp.mpi_log(first, BITS))
        case "exp" | "sin" | "cos" | "atan" if _moderate(first):
            result = _widened(getattr(libmp, f"mpi_{name}")(first, BITS))
        case "erf":
            result = _rising(mpmath.erf, first)
        case "erfinv" if below(libmp.mpi_abs(first, BITS), _NEARLY_ONE):
            result = _rising(mpmath.erfinv, first)
        case "digamma" if sign(first) == 1 and _moderate(first):
            result = libmp.mpi_add(_rising(mpmath.digamma, first), _NEARLY_ZERO, BITS)
        case "lgamma" if sign(first) == 1 and _moderate(first):
            # It rises from 2 on, and Γ(x + 2) = x (x + 1) Γ(x).
            next_up = libmp.mpi_add(first, _ONE, BITS)
            factors = _widened(libmp.mpi_log(libmp.mpi_mul(first, next_up, BITS), BITS))
            shifted = _rising(mpmath.loggamma, libmp.mpi_add(next_up, _ONE, BITS))
            result = libmp.mpi_add(libmp.mpi_sub(shifted, factors, BITS), _NEARLY_ZERO, BITS)
    return result


def _rising(function: Any, enclosure: Enclosure) -> Enclosure:
    with mpmath.workprec(BITS + 64):
        low, high = (function(mpmath.mpf(end))._mpf_ for end in enclosure)
    return _widened((low, high))


def _moderate(enclosure: Enclosure) -> bool:
    return all(libmp.mpf_lt(libmp.mpf_abs(end), _LARGEST_ARGUMENT) for end in enclosure)


_SLACK = between(1 - Fraction(1, 2 ** (BITS - 8)), 1 + Fraction(1, 2 ** (BITS - 8)))
# Near a root, a function's error need not be small beside its value.
_NEARLY_ZERO = between(-Fraction(1, 2 ** (BITS - 8)), Fraction(1, 2 ** (BITS - 8)))
_NEARLY_ONE = between(1 - Fraction(1, 2**32), Fraction(1))


def _widened(enclosure: Enclosure) -> Enclosure:
    """mpmath does not promise to round the last bit of a transcendental function correctly."""
    low, high = libmp.mpi_mul(enclosure, _SLACK, BITS)
    return low, high
