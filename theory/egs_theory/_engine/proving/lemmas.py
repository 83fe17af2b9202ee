"""True statements about the atoms that the solver cannot see into.

Exponentials and logarithms are treated alike, as points (a, b) on the curve b = eᵃ. The solver may
still find a model that is off the curve, which is why no model counts until it is confirmed.
"""

import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import combinations, islice, permutations
from typing import NamedTuple

from egs_theory._engine.formulas import enclosures
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas.expressions import Expr
from egs_theory._engine.formulas.functions import same
from egs_theory._engine.proving.algebra import polynomials_in
from egs_theory._engine.proving.jensen import jensen
from egs_theory._engine.proving.lowering import FUNCTIONS, Lowering
from egs_theory._engine.proving.polynomials import NOUGHT, UNIT, Polynomial, modulus
from egs_theory._engine.proving.ranges import NEGATIVE, NIL, POSITIVE
from egs_theory._engine.proving.smtlib import Contents

_MOST_PAIRS = 150
_MOST_DIFFERENCES = 4
_RISING = "erf", "erfinv", "atan"
_AT_LEAST = NIL | POSITIVE


class Point(NamedTuple):
    argument: Polynomial
    image: Polynomial
    valid: Expr


class Lemmas:
    """The lemmas for one query. ``depth`` 0 gives order, and 1 adds convexity."""

    def __init__(self, lowering: Lowering, conditions: list[Expr]) -> None:
        self.lowering, self.algebra = lowering, lowering.algebra
        self.contents = Contents(self.algebra, conditions)
        self.present = set(self.contents.exponents)

    def gather(self, depth: int, anchors: Mapping[Fraction, None]) -> list[Expr]:
        found = [*self._signs(), *self._sorted_rows(), *self._functions()]
        for difference in dict.fromkeys(self.lowering.differences[-_MOST_DIFFERENCES:]):
            if self.algebra.expand and self.contents.of_kind("log"):
                found += jensen(self.algebra, difference)
        points = self._points(depth)
        for point in points:
            found.append(~point.valid | ex.every(self._on_curve(point, depth, anchors)))
        for one, other in islice(combinations(points, 2), _MOST_PAIRS):
            found.append(~one.valid | ~other.valid | ex.every(self._between(one, other, depth)))
        found += self._logarithms_removed()
        return [*found, *self._ranges(Contents(self.algebra, [*found, *self.contents.conditions]))]

    def _mentions_only_present(self, *parts: object) -> bool:
        inner = Contents(self.algebra)
        inner.include(*parts)
        atoms = self.algebra.atoms
        return all(
            i in self.present or atoms[i].kind in ("group", "block") for i in inner.exponents
        )

    def _signs(self) -> Iterator[Expr]:
        return filter(self._mentions_only_present, list(self.lowering.facts))

    def _ranges(self, contents: Contents) -> Iterator[Expr]:
        algebra = self.algebra
        for index in sorted(contents.exponents):
            atom, itself = algebra.atoms[index], Polynomial.atom(index)
            if atom.kind in ("variable", "indicator", "exp"):
                continue
            low, high, low_open, high_open = atom.range
            if (value := self._constant(index)) is not None:
                low, high, low_open, high_open = *value, False, False
            for end, is_open, side in ((low, low_open, POSITIVE), (high, high_open, NEGATIVE)):
                if not isinstance(end, float):
                    bound = algebra.stated(itself - Polynomial.of(end), side | NIL * (not is_open))
                    yield ~algebra.defined(itself) | bound
        for index in contents.of_kind("exp"):
            for exponent in (
                contents.exponents[index] if algebra.atoms[index].parts[0] == UNIT else ()
            ):
                if bounds := _bounds(ex.exp(ex.number(exponent))):
                    power = Polynomial.atom(index, exponent)
                    yield algebra.stated(power - Polynomial.of(bounds[0]), _AT_LEAST)
                    yield algebra.stated(Polynomial.of(bounds[1]) - power, _AT_LEAST)

    def _constant(self, index: int) -> tuple[Fraction, Fraction] | None:
        """Tight bounds on a function of a number, such as log 2."""
        atom = self.algebra.atoms[index]
        if atom.kind not in ("log", *FUNCTIONS) or atom.parts[0].value is None:
            return None
        argument = ex.number(atom.parts[0].value)
        return _bounds(ex.log(argument) if atom.kind == "log" else ex.function(atom.kind, argument))

    def _sorted_rows(self) -> Iterator[Expr]:
        rows: dict[tuple[Polynomial, ...], dict[int, Polynomial]] = {}
        for index in self.contents.of_kind("nth"):
            place, *row = self.algebra.atoms[index].parts
            rows.setdefault(tuple(row), {})[place] = Polynomial.atom(index)
        for members, places in rows.items():
            ordered = [places[place] for place in sorted(places)]
            for lower, higher in zip(ordered, ordered[1:], strict=False):  # noqa: RUF007
                yield self.algebra.stated(higher - lower, _AT_LEAST)
            if len(ordered) == len(members):
                yield self.algebra.stated(
                    Polynomial.total(ordered) - Polynomial.total(members), NIL
                )

    def _functions(self) -> Iterator[Expr]:
        algebra = self.algebra
        applied = [
            (algebra.atoms[index].kind, algebra.atoms[index].parts[0], Polynomial.atom(index))
            for index in self.contents.of_kind(*FUNCTIONS)
        ]
        for name, argument, value in applied:
            if name in _RISING:
                yield ~algebra.defined(argument) | self._same_sign(argument, value)
            if name in ("sin", "atan"):  # Each lies below the diagonal on the right of zero.
                yield ~algebra.defined(argument) | self._same_sign(argument, argument - value)
            if name == "sin":
                yield ~algebra.defined(argument) | self._same_sign(argument, argument + value)
        for (name, argument, value), (other, second, image) in combinations(applied[:16], 2):
            valid = algebra.defined(argument, second)
            if name == other and name in _RISING:
                yield ~valid | self._same_sign(argument - second, value - image)
            elif name == other:
                equal = algebra.has_sign(argument - second, NIL)
                yield ~valid | ~equal | algebra.stated(value - image, NIL)
            elif {name, other} == {"sin", "cos"} and argument == second:
                circle = algebra.power(value, 2) + algebra.power(image, 2) - UNIT
                yield algebra.stated(circle, NIL)

    def _same_sign(self, one: Polynomial, other: Polynomial) -> Expr:
        return ex.every(
            same(self._says(one, s), self._says(other, s)) for s in (NEGATIVE, POSITIVE)
        )

    def _says(self, value: Polynomial, signs: int) -> Expr:
        """A condition that the algebra's own knowledge does not shorten to nothing."""
        common, rest = self.algebra.factored(value)
        if all(self.algebra.atom_signs(atom) == POSITIVE for atom, _ in common):
            return self.algebra.stated(rest, signs)
        return self.algebra.stated(value, signs)

    def _points(self, depth: int) -> list[Point]:
        algebra = self.algebra
        found: dict[Polynomial, Point] = {}

        def include(argument: Polynomial, valid: Expr, image: Polynomial | None = None) -> None:
            if argument.terms and argument not in found:
                found[argument] = Point(argument, image or algebra.exp(argument), valid)

        for index in self.contents.of_kind("log"):
            include(Polynomial.atom(index), algebra.defined(Polynomial.atom(index)))
        for index in self.contents.of_kind("exp"):
            argument, step = algebra.atoms[index].parts[0], self.contents.step(index)
            exponents = sorted(self.contents.exponents[index])
            for exponent in [step] if max(map(modulus, exponents)) <= 24 * step else exponents:
                include(argument.scaled(exponent), algebra.defined(argument))
        for (argument, image), finite in list(self.lowering.curve.items()):
            self._with_logarithms(argument)
            if self._mentions_only_present(argument, image):
                include(argument, finite, image)
        for index in self.contents.of_kind("log") if depth else ():
            itself, base = Polynomial.atom(index), algebra.atoms[index].parts[0]
            if base.value is not None or _is_size(algebra.atoms[base.atoms[0]].parts[0]):
                include(itself.scaled(-1), algebra.defined(itself))
        return list(found.values())

    def _with_logarithms(self, argument: Polynomial) -> None:
        """A power such as x^0.7 can be in a query without the logarithm that explains it."""
        for index in argument.atoms:
            atom = self.algebra.atoms[index]
            exponents = self.contents.exponents.get(atom.parts[1], ()) if atom.kind == "log" else ()
            if any(exponent.denominator > 2 for exponent in exponents):
                self.present.add(index)

    def _on_curve(
        self, point: Point, depth: int, anchors: Mapping[Fraction, None]
    ) -> Iterator[Expr]:
        argument, image, _ = point
        yield self._says(image, POSITIVE)
        yield self._same_sign(argument, image - UNIT)
        at_zero = self._says(argument, NIL)
        yield at_zero | self._says(image - UNIT - argument, POSITIVE)
        if depth:
            yield at_zero | self._says(
                UNIT - self.algebra.product(image, UNIT - argument), POSITIVE
            )
            # Taylor's remainder after the square has the sign of the argument.
            square = self.algebra.power(argument, 2).scaled(Fraction(1, 2))
            if depth > 1:
                yield self._same_sign(argument, image - UNIT - argument - square)
                yield self._under_the_chord(point, Point(NOUGHT, UNIT, ex.TRUE))
        for anchor in anchors:
            low, high = _bounds(ex.exp(ex.number(anchor))) or (None, None)
            if low is not None and high is not None:
                gap = argument - Polynomial.of(anchor)
                yield self._says(image - (UNIT + gap).scaled(low), _AT_LEAST)
                yield self._says(gap, POSITIVE) | self._says(Polynomial.of(high) - image, _AT_LEAST)

    def _between(self, one: Point, other: Point, depth: int) -> Iterator[Expr]:
        yield self._same_sign(one.argument - other.argument, one.image - other.image)
        for first, second in permutations((one, other)) if depth else ():
            gap = first.argument - second.argument
            tangent = self.algebra.product(second.image, UNIT + gap)
            yield self._says(gap, NIL) | self._says(first.image - tangent, POSITIVE)

    def _under_the_chord(self, one: Point, other: Point) -> Expr:
        """The area under the curve is less than that under its chord. So |tanh x| ≤ |x|."""
        gap = one.argument - other.argument
        trapezium = self.algebra.product(gap, one.image + other.image).scaled(Fraction(1, 2))
        return self._same_sign(gap, trapezium - (one.image - other.image))

    def _logarithms_removed(self) -> Iterator[Expr]:
        """A sum of logarithms has the sign of its exponential less 1, which is a product."""
        algebra = self.algebra
        logarithms = set(self.contents.of_kind("log"))
        for leaf in [part for part in self.contents.conditions if part.op == "sign"]:
            value = leaf.payload[0]
            with_logs = [monomial for monomial in value.terms if logarithms & dict(monomial).keys()]
            if not with_logs or any(monomial[1:] or monomial[0][1] != 1 for monomial in with_logs):
                continue
            scale = math.lcm(*(value.terms[monomial].denominator for monomial in with_logs))
            if max(abs(value.terms[monomial]) * scale for monomial in with_logs) > 8:
                continue
            image = algebra.exp(value.scaled(scale))
            yield ~algebra.defined(value) | self._same_sign(value, image - UNIT)
            for index in set(image.atoms) - self.present:
                yield from self._new_exponential(index)

    def _new_exponential(self, index: int) -> Iterator[Expr]:
        """What ties the exponential of a choice, such as a maximum, to those of its branches."""
        algebra, atom = self.algebra, self.algebra.atoms[index]
        if atom.kind != "exp":
            return
        argument, itself = atom.parts[0], Polynomial.atom(index)
        valid = algebra.defined(argument)
        yield ~valid | self._same_sign(argument, itself - UNIT)
        for other in self.contents.of_kind("exp"):
            second = algebra.atoms[other].parts[0]
            order = self._same_sign(argument - second, itself - Polynomial.atom(other))
            yield ~valid | ~algebra.defined(second) | order

    def off_curve(self, inputs: Mapping[Expr, Fraction]) -> list[Fraction]:
        """Where a false model puts the arguments, which is where tighter bounds are needed."""
        places = []
        for index in self.contents.of_kind("exp", "log"):
            atom = self.algebra.atoms[index]
            value = self._evaluated(polynomials_in(atom.parts)[0], inputs)
            if atom.kind == "exp":
                value *= self.contents.step(index)
            else:
                value = math.log(value) if value > 0 else math.nan
            if abs(value) < 200:
                places.append(Fraction(round(value * 64), 64))
        return places

    def _evaluated(self, value: Polynomial, inputs: Mapping[Expr, Fraction]) -> float:
        def atom_value(index: int) -> float:
            kind, parts = self.algebra.atoms[index].kind, self.algebra.atoms[index].parts
            if kind == "variable":
                return float(inputs.get(parts[0], 0))
            inner = self._evaluated(parts[0], inputs) if kind in ("exp", "group") else math.nan
            return math.exp(inner) if kind == "exp" else inner

        try:
            return math.fsum(
                float(factor) * math.prod(math.pow(atom_value(i), power) for i, power in monomial)
                for monomial, factor in value.terms.items()
            )
        except (ValueError, OverflowError):
            return math.nan


def _is_size(part: object) -> bool:
    return isinstance(part, Expr) and part.op == "variable" and part.payload.role == "size"


def _bounds(value: Expr) -> tuple[Fraction, Fraction] | None:
    enclosure = ex.enclosure_of(value)
    return None if enclosure is None else enclosures.rational_bounds(enclosure, 40)
