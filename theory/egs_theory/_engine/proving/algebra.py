"""A normal form for real expressions, in which most identities of ``exp``, ``log``, roots and
quotients become plain cancellation.

A value is a polynomial in atoms. It is *defined* where no negative power has a base of zero, no
root a negative base, and no logarithm a base that is not positive. Every rewrite, range and sign
here holds wherever its operands are defined, and the result is then defined too. Conditions are
expressions whose leaves are ``sign`` nodes: a polynomial, and the signs that it is said to have.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

from sympy import factorint

from egs_theory._engine.clock import Clock
from egs_theory._engine.formulas.expressions import FALSE, TRUE, Expr, choose, every, node, some
from egs_theory._engine.proving.polynomials import (
    NOUGHT,
    UNIT,
    Monomial,
    Polynomial,
    Rational,
    merged,
    modulus,
    raised,
)
from egs_theory._engine.proving.ranges import ANY_SIGN, NEGATIVE, NIL, POSITIVE, Range, flipped

_MOST_TERMS = 3000


class _TooLongError(Exception):
    """Multiplying out would give too many terms."""


@dataclass(eq=False)
class Atom:
    """Something that the algebra does not look into.

    Among its kinds, a ``group`` is a sum under a root or a division, which is multiplied out
    when its exponent reaches 1, and a ``block`` is a sum that never is.

    Attributes:
        parts: The polynomials, conditions and labels that make it what it is.
        fork: For a choice between two values, the condition as the claim wrote it.
    """

    kind: str
    parts: tuple[Any, ...]
    range: Range
    axes: frozenset[str]
    fork: Expr | None = None


class Algebra:
    """The atoms of one proof, and what is known of them.

    With ``expand=False`` products of sums stay as they were written, which proves fewer
    identities but often suits the solver better.
    """

    def __init__(self, clock: Clock, *, expand: bool = True) -> None:
        self.clock, self.expand = clock, expand
        self.atoms: list[Atom] = []
        self.equations: dict[int, Polynomial] = {}
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._known: dict[Polynomial, int] = {}
        self._ranges: dict[Polynomial, Range] = {}
        self._defined: dict[int, Expr] = {}

    def atom(
        self,
        kind: str,
        *parts: Any,
        within: Range | None = None,
        binds: str | None = None,
        fork: Expr | None = None,
    ) -> Polynomial:
        key = kind, *parts
        if key not in self._numbers:
            axes = frozenset[str]().union(*map(self.axes, parts)) - {binds}
            self._numbers[key] = len(self.atoms)
            self.atoms.append(Atom(kind, parts, within or Range(), axes, fork))
        return Polynomial.atom(self._numbers[key])

    def axes(self, part: Any) -> frozenset[str]:
        if isinstance(part, Polynomial):
            return frozenset[str]().union(*(self.atoms[atom].axes for atom in part.atoms))
        return part.axes if isinstance(part, Expr) else frozenset()

    # Products and quotients

    def product(self, left: Polynomial, right: Polynomial) -> Polynomial:
        self.clock.check()
        try:
            if self.expand or left.value is not None or right.value is not None:
                return self._multiplied(left, right)
        except _TooLongError:
            pass
        monomials = self._sealed(left), self._sealed(right)
        try:
            return self._multiplied(*monomials)
        except _TooLongError:
            return self._multiplied(*(self._block(monomial) for monomial in monomials))

    def _sealed(self, value: Polynomial) -> Polynomial:
        return value if len(value.terms) <= 1 else self._block(value)

    def _block(self, value: Polynomial) -> Polynomial:
        unit = value.unit
        return self.atom("block", unit, within=self.range(unit)).scaled(value.leading)

    def _multiplied(self, left: Polynomial, right: Polynomial) -> Polynomial:
        if len(left.terms) * len(right.terms) > _MOST_TERMS:
            raise _TooLongError
        terms: dict[Monomial, Rational] = {}
        for first, first_factor in left.terms.items():
            for second, second_factor in right.terms.items():
                factor = first_factor * second_factor
                for monomial, more in self._normal(merged(first, second)).items():
                    terms[monomial] = terms.get(monomial, 0) + factor * more
            if len(terms) > _MOST_TERMS:
                raise _TooLongError
        return Polynomial(terms)

    def _normal(self, monomial: Monomial) -> dict[Monomial, Rational]:
        """The terms of a monomial, with whole powers of groups multiplied out."""
        for place, (index, exponent) in enumerate(monomial):
            atom = self.atoms[index]
            if atom.kind == "indicator" and exponent != 1:
                return self._normal((*monomial[:place], (index, 1), *monomial[place + 1 :]))
            if atom.kind != "group" or 0 < exponent < 1:
                continue
            base, whole = atom.parts[0], math.floor(exponent)
            if whole < 0 and base.value is None:
                continue
            self.clock.check()
            if abs(whole) > (64 if base.value is None else 4096):
                raise _TooLongError
            rest = Polynomial(self._normal(merged(monomial, ((index, -whole),))))
            if base.value is not None:
                return rest.scaled(Fraction(base.value) ** whole).terms
            return reduce(self._multiplied, [base] * whole, rest).terms
        return {monomial: 1}

    def _monomial(self, monomial: Monomial) -> Polynomial:
        try:
            return Polynomial(self._normal(monomial))
        except _TooLongError:
            sealed: Monomial = ()
            for index, exponent in monomial:
                atom = self.atoms[index]
                if atom.kind == "group":
                    index = self.atom("block", *atom.parts, within=atom.range).atoms[0]
                sealed = merged(sealed, ((index, exponent),))
            return Polynomial({sealed: 1})

    def power(self, value: Polynomial, exponent: int) -> Polynomial:
        if exponent == 1:
            return value
        half = self.power(value, exponent // 2)
        square = self.product(half, half)
        return self.product(square, value) if exponent % 2 else square

    def factored(self, value: Polynomial) -> tuple[Monomial, Polynomial]:
        """A common factor, and a rest that has no denominators, unless that is too long."""
        if len(value.terms) == 1:
            ((monomial, factor),) = value.terms.items()
            return monomial, Polynomial.of(factor)
        rows = [dict(monomial) for monomial in value.terms]
        lowest = ((atom, min(row.get(atom, 0) for row in rows)) for atom in value.atoms)
        common = tuple(
            (atom, exponent)
            for atom, exponent in lowest
            if exponent and (self.expand or self.atoms[atom].kind == "exp")
        )
        if not common:
            return (), value
        try:
            rest = self._multiplied(Polynomial({raised(common, -1): 1}), value)
        except _TooLongError:
            return (), value
        if not rest.terms:
            return (), rest
        more, rest = self.factored(rest)
        return merged(common, more), rest

    def _group(self, value: Polynomial) -> Monomial:
        kind = "group" if self.expand or value.value is not None else "block"
        return ((self.atom(kind, value, within=self.range(value)).atoms[0], 1),)

    def as_product(self, value: Polynomial) -> tuple[Rational, Monomial]:
        """A number and a monomial, whose product is ``value``."""
        common, rest = self.factored(value)
        if rest.value is not None:
            return rest.value, common
        # The sign is chosen so that a group of known sign is positive.
        signs = self.signs(rest)
        scale: Rational = modulus(rest.leading)
        if not signs & POSITIVE:
            scale = -scale
        return scale, merged(common, self._group(rest.scaled(1 / Fraction(scale))))

    def cancelled(self, value: Polynomial) -> Polynomial:
        """``value`` with a sum divided by itself taken out, as in the total of a softmax."""
        scale, monomial = self.as_product(value)
        return Polynomial({monomial: scale})

    def reciprocal(self, value: Polynomial) -> Polynomial:
        scale, monomial = self.as_product(value)
        if not scale:
            return NOUGHT
        return self._monomial(raised(monomial, -1)).scaled(1 / Fraction(scale))

    # Roots, exponentials and logarithms

    def _primes(self, value: Rational) -> Monomial:
        """A positive fraction as a monomial, so that √8 is 2√2 and log 6 is log 2 + log 3."""
        result: Monomial = ()
        for whole, direction in ((value.numerator, 1), (value.denominator, -1)):
            small = whole.bit_length() < 200
            factors = factorint(whole, limit=1000, use_rho=False, use_pm1=False) if small else None
            for prime, count in (factors if factors is not None else {whole: 1}).items():
                group = self._group(Polynomial.of(int(prime)))
                result = merged(result, raised(group, direction * int(count)))
        return result

    def _split(self, value: Polynomial, taken: int) -> Monomial | None:
        """``value`` as a product of atoms whose signs are among ``taken``, and one group."""
        scale, monomial = self.as_product(value)
        if not scale:
            return None
        plain = tuple(
            (atom, exponent)
            for atom, exponent in monomial
            if not self.atom_signs(atom) & ~(taken | (NIL if exponent < 0 else 0))
        )
        rest = self._monomial(merged(monomial, raised(plain, -1))).scaled(1 if scale > 0 else -1)
        result = merged(plain, self._primes(modulus(scale)))
        if rest == UNIT:
            return result
        is_atom = len(rest.terms) == 1 and rest == Polynomial.atom(next(iter(rest.atoms), 0))
        return merged(result, next(iter(rest.terms)) if is_atom else self._group(rest))

    def sqrt(self, value: Polynomial) -> Polynomial:
        scale, monomial = self.as_product(value)
        if scale > 0 and all(
            exponent % 2 == 0 or not self.atom_signs(atom) & NEGATIVE for atom, exponent in monomial
        ):
            # No factor is negative, so each has a root of its own.
            result = self._primes(scale)
            for atom, exponent in monomial:
                size = self._unsigned(atom) if self.atom_signs(atom) & NEGATIVE else ((atom, 1),)
                result = merged(result, raised(size, exponent))
            return self._monomial(raised(result, Fraction(1, 2)))
        factors = self._split(value, POSITIVE)
        return NOUGHT if factors is None else self._monomial(raised(factors, Fraction(1, 2)))

    def _unsigned(self, atom: int) -> Monomial:
        size = self.magnitude(self._monomial(((atom, 1),)))
        return next(iter(size.terms)) if list(size.terms.values()) == [1] else self._group(size)

    def exp(self, value: Polynomial, times: Monomial = ()) -> Polynomial:
        """``times`` joins the result before sums are multiplied out, so it can cancel them."""
        result = times
        for monomial, factor in value.terms.items():
            atom = self.atoms[monomial[0][0]] if len(monomial) == 1 else None
            if atom is not None and atom.kind == "log" and monomial[0][1] == 1:
                base = atom.parts[1]
            else:
                argument = Polynomial({monomial: 1})
                from_one = Range.with_signs(self.signs(argument)).plus(Range.at(1))
                base = self.atom("exp", argument, within=from_one.meet(Range(0))).atoms[0]
            result = merged(result, ((base, factor),))
        return self._monomial(result)

    def log(self, value: Polynomial) -> Polynomial:
        terms = []
        for index, exponent in self._split(value, NIL | POSITIVE) or ():
            atom = self.atoms[index]
            if atom.kind == "exp":
                terms.append(atom.parts[0].scaled(exponent))
            else:
                base = self._monomial(((index, 1),))
                within = Range.with_signs(self.signs(base - UNIT))
                terms.append(self.atom("log", base, index, within=within).scaled(exponent))
        return Polynomial.total(terms)

    # Choices

    def choice(
        self,
        condition: Expr,
        then: Polynomial,
        otherwise: Polynomial,
        *,
        within: Range | None = None,
        fork: Expr | None = None,
    ) -> Polynomial:
        if condition is TRUE or then == otherwise:
            return then
        if condition is FALSE:
            return otherwise
        if condition.op == "not":
            condition, then, otherwise = ~condition, otherwise, then
        bounds = self.range(then).hull(self.range(otherwise)).meet(within or Range())
        return self.atom("choice", condition, then, otherwise, within=bounds, fork=fork)

    def indicator(self, condition: Expr, fork: Expr | None) -> Polynomial:
        if condition.op == "truth":
            return UNIT if condition is TRUE else NOUGHT
        return self.atom("indicator", condition, within=Range(0, 1, False, False), fork=fork)

    def magnitude(self, value: Polynomial, fork: Expr | None = None) -> Polynomial:
        signs = self.signs(value)
        if not signs & NEGATIVE or not signs & POSITIVE:
            return value.scaled(-1 if signs & NEGATIVE else 1)
        common, rest = self.factored(value)
        outside = tuple(item for item in common if not self.atom_signs(item[0]) & NEGATIVE)
        if outside and rest.terms:
            inside = self.product(self._monomial(merged(common, raised(outside, -1))), rest)
            return self.product(self._monomial(outside), self.magnitude(inside, fork))
        unit = value.unit
        size = self.choice(
            self.has_sign(unit, NEGATIVE),
            unit.scaled(-1),
            unit,
            within=self.range(unit).magnitude(),
            fork=fork,
        )
        return size.scaled(modulus(value.leading))

    # What is known

    def range(self, value: Polynomial) -> Range:
        return self._range_by_terms(value).meet(Range.with_signs(self._recalled(value)))

    def _range_by_terms(self, value: Polynomial) -> Range:
        if value not in self._ranges:
            bounds = Range.at(0)
            for monomial, factor in value.terms.items():
                powers = (self.atoms[atom].range.power(exponent) for atom, exponent in monomial)
                bounds = bounds.plus(reduce(Range.times, powers, Range.at(factor)))
                if bounds == Range():
                    break
            self._ranges[value] = bounds
        return self._ranges[value]

    def signs(self, value: Polynomial) -> int:
        return self._range_by_terms(value).signs & self._recalled(value)

    def atom_signs(self, index: int) -> int:
        atom = self.atoms[index]
        itself = atom.parts[0] if atom.kind in ("group", "block") else Polynomial.atom(index)
        return atom.range.signs & self.signs(itself)

    def _recalled(self, value: Polynomial) -> int:
        if not self._known or value.value is not None:
            return ANY_SIGN
        signs = self._known.get(value.unit, ANY_SIGN)
        return signs if value.leading > 0 else flipped(signs)

    def learn(self, value: Polynomial, signs: int) -> None:
        """Take it as known that ``value`` has one of these signs."""
        if value.value is not None:
            return
        unit = value.unit
        signs = signs if value.leading > 0 else flipped(signs)
        signs = self._known[unit] = signs & self._known.get(unit, ANY_SIGN)
        monomial = max(unit.terms)
        if not signs or len(monomial) > 1 or monomial[0][1] != 1:
            return
        index = monomial[0][0]
        rest = Polynomial.atom(index) - unit
        if rest.value is not None:
            atom = self.atoms[index]
            atom.range = atom.range.meet(Range.with_signs(signs).plus(Range.at(rest.value)))
            self._ranges.clear()
        if signs == NIL and index not in rest.atoms and self.defined(unit) is TRUE:
            self.equations.setdefault(index, rest)

    def reduced(self, value: Polynomial) -> Polynomial:
        """``value`` with the known equations applied, each to the atom that it defines."""
        for index in sorted(self.equations, reverse=True):
            if index in value.atoms:
                terms = (self._replaced(*term, index) for term in value.terms.items())
                value = Polynomial.total(terms)
        return value

    def _replaced(self, monomial: Monomial, factor: Rational, index: int) -> Polynomial:
        exponent, by = dict(monomial).get(index, 0), self.equations[index]
        rest = Polynomial({merged(monomial, ((index, -exponent),)): factor}) if exponent else None
        if rest is not None and by == UNIT:
            return rest
        if rest is None or exponent < 0 or exponent.denominator != 1:
            return Polynomial({monomial: factor})
        return self.product(rest, self.power(by, int(exponent)))

    # Conditions

    def has_sign(self, value: Polynomial, wanted: int) -> Expr:
        """The condition that ``value`` has one of the ``wanted`` signs, with no denominators."""
        signs = self.signs(value)
        if not signs & wanted or not signs & ~wanted:
            return TRUE if signs & wanted else FALSE
        common, rest = self.factored(value)
        if self.equations and (settled := self.reduced(rest)).value is not None:
            rest = settled
        return self._product_has_sign(common, rest, wanted)

    def _product_has_sign(self, common: Monomial, rest: Polynomial, wanted: int) -> Expr:
        if not common or wanted in (0, ANY_SIGN):
            return self.plain_sign(rest, wanted)
        (index, exponent), others = common[0], common[1:]
        atom = self.atoms[index]
        base = atom.parts[0] if atom.kind in ("group", "block") else Polynomial.atom(index)
        possible = self.atom_signs(index) & ~(NIL if exponent < 0 else 0)
        possible &= ~(NEGATIVE if exponent.denominator > 1 else 0)
        # For each condition on the other factors, the signs of this one under which it is needed.
        cases: dict[Expr, int] = {}
        for sign in (NEGATIVE, NIL, POSITIVE):
            if sign & possible:
                needed = flipped(wanted) if sign == NEGATIVE and exponent % 2 else wanted
                if sign == NIL:
                    needed = ANY_SIGN if wanted & NIL else 0
                condition = self._product_has_sign(others, rest, needed)
                cases[condition] = cases.get(condition, 0) | sign
        return some(
            condition if signs == possible else self._base_has_sign(atom, base, signs) & condition
            for condition, signs in cases.items()
        )

    def _base_has_sign(self, atom: Atom, base: Polynomial, signs: int) -> Expr:
        if atom.kind == "indicator":
            condition: Expr = atom.parts[0]
            return condition if signs == POSITIVE else ~condition
        return self.plain_sign(base, signs)

    def plain_sign(self, value: Polynomial, wanted: int) -> Expr:
        """As :meth:`has_sign`, with the polynomial left as it is."""
        signs = self.signs(value)
        if not signs & wanted or not signs & ~wanted:
            return TRUE if signs & wanted else FALSE
        return self.stated(value, wanted)

    def stated(self, value: Polynomial, wanted: int) -> Expr:
        """As :meth:`plain_sign`, even if it is already known. This is how a lemma is written."""
        if value.value is not None or wanted in (0, ANY_SIGN):
            return TRUE if Range.at(value.value or 0).signs & wanted else FALSE
        wanted = wanted if value.leading > 0 else flipped(wanted)
        unit = value.unit
        # Of a condition and its negation, only one is a leaf.
        negated = bool(wanted & POSITIVE)
        axes = self.axes(unit)
        leaf = node("sign", payload=(unit, ANY_SIGN & ~wanted if negated else wanted, axes))
        leaf.axes = axes
        return ~leaf if negated else leaf

    def defined(self, *values: Polynomial) -> Expr:
        powers = {item: None for value in values for monomial in value.terms for item in monomial}
        return every(self._power_defined(*item) for item in powers)

    def _power_defined(self, index: int, exponent: Rational) -> Expr:
        atom = self.atoms[index]
        if index not in self._defined:
            self._defined[index] = self._atom_defined(atom)
        refused = (NIL if exponent < 0 else 0) | (NEGATIVE if exponent.denominator > 1 else 0)
        if not refused & self.atom_signs(index):
            return self._defined[index]
        base = atom.parts[0] if atom.kind in ("group", "block") else Polynomial.atom(index)
        return self._defined[index] & self.plain_sign(base, ANY_SIGN & ~refused)

    def _atom_defined(self, atom: Atom) -> Expr:
        if atom.kind == "choice":
            condition, then, otherwise = atom.parts
            return choose(condition, self.defined(then), self.defined(otherwise))
        if atom.kind in ("sum", "top"):  # These are made only of what is defined at every index.
            return TRUE
        inner = self.defined(*polynomials_in(atom.parts))
        return inner & self.plain_sign(atom.parts[0], POSITIVE) if atom.kind == "log" else inner


def polynomials_in(parts: Iterable[Any]) -> list[Polynomial]:
    return [part for part in parts if isinstance(part, Polynomial)]
