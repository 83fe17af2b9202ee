"""Sums of products of powers of numbered atoms. An exponent may be negative or a fraction."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import TypeAlias

Rational: TypeAlias = Fraction | int
Monomial: TypeAlias = tuple[tuple[int, Rational], ...]


def tidy(value: Rational) -> Rational:
    """Whole numbers are kept as ints, which are many times faster than fractions."""
    return value.numerator if value.denominator == 1 else value


def modulus(value: Rational) -> Rational:
    """``abs``, with a type that the checker can follow."""
    return -value if value < 0 else value


def merged(left: Monomial, right: Monomial) -> Monomial:
    """The product of two monomials."""
    if not (left and right):
        return left or right
    powers = dict(left)
    for atom, exponent in right:
        powers[atom] = tidy(powers.get(atom, 0) + exponent)
    return tuple(sorted(item for item in powers.items() if item[1]))


def raised(monomial: Monomial, exponent: Rational) -> Monomial:
    return tuple((atom, tidy(own * exponent)) for atom, own in monomial)


class Polynomial:
    """Immutable. Products are the business of :class:`Algebra`, which knows what the atoms are."""

    __slots__ = ("_hash", "_unit", "terms")

    def __init__(self, terms: Mapping[Monomial, Rational]) -> None:
        self.terms = {monomial: tidy(factor) for monomial, factor in terms.items() if factor}
        self._hash: int | None = None
        self._unit: Polynomial | None = None

    @staticmethod
    def of(value: Rational) -> "Polynomial":
        return Polynomial({(): value})

    @staticmethod
    def atom(index: int, exponent: Rational = 1) -> "Polynomial":
        return Polynomial({((index, exponent),): 1})

    @staticmethod
    def total(parts: Iterable["Polynomial"]) -> "Polynomial":
        terms: dict[Monomial, Rational] = {}
        for part in parts:
            for monomial, factor in part.terms.items():
                terms[monomial] = terms.get(monomial, 0) + factor
        return Polynomial(terms)

    @property
    def value(self) -> Rational | None:
        """The number that it equals, if it has no atoms."""
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def leading(self) -> Rational:
        return self.terms[max(self.terms)]

    @property
    def unit(self) -> "Polynomial":
        """The multiple whose leading factor is 1."""
        if self._unit is None and self.leading != 1:
            self._unit = self.scaled(1 / Fraction(self.leading))
        return self._unit or self

    @property
    def atoms(self) -> list[int]:
        return sorted({atom for monomial in self.terms for atom, _ in monomial})

    def scaled(self, by: Rational) -> "Polynomial":
        if by == 1:
            return self
        return Polynomial({monomial: factor * by for monomial, factor in self.terms.items()})

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial.total((self, other))

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + other.scaled(-1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash


NOUGHT, UNIT = Polynomial.of(0), Polynomial.of(1)
