"""Take the infinities and the NaN out of an expression, so that only real algebra is left."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

from egs_theory._engine.formulas import enclosures
from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas.expressions import FALSE, TRUE, Expr, Variable, choose, every
from egs_theory._engine.proving.algebra import Algebra, polynomials_in
from egs_theory._engine.proving.polynomials import NOUGHT, UNIT, Polynomial
from egs_theory._engine.proving.ranges import (
    ANY_SIGN,
    NEGATIVE,
    NIL,
    POSITIVE,
    Range,
    flipped,
    signs_of_magnitude,
    signs_of_product,
    signs_of_sum,
)

_RELATIONS = {"less": NEGATIVE, "at_most": NEGATIVE | NIL, "equal": NIL}
# Each function that is known only through lemmas, with its range.
FUNCTIONS = {
    **dict.fromkeys(("erfinv", "lgamma", "digamma"), Range()),
    "erf": Range(-1, 1),
    "atan": Range(Fraction(-11, 7), Fraction(11, 7)),
    "sin": Range(-1, 1, False, False),
    "cos": Range(-1, 1, False, False),
}


class CannotLowerError(Exception):
    pass


@dataclass(frozen=True)
class Value:
    """A real number, unless one of three exclusive conditions says otherwise.

    Attributes:
        signs: Those that it can have where it is finite.
        plain_zero: It is never −0.0, whose reciprocal in torch is −∞.
    """

    real: Polynomial
    signs: int = ANY_SIGN
    nan: Expr = FALSE
    up: Expr = FALSE
    down: Expr = FALSE
    plain_zero: bool = False

    @property
    def infinite(self) -> Expr:
        return self.up | self.down

    @property
    def always_finite(self) -> bool:
        return self.nan is self.up is self.down is FALSE

    @property
    def finite(self) -> Expr:
        return TRUE if self.always_finite else every([~self.nan, ~self.up, ~self.down])


class Lowering:
    """Translates expressions under a growing list of hypotheses.

    Attributes:
        hypotheses: What has been assumed, as conditions of the algebra.
        facts: Signs that an expression shows and its normal form hides, such as a square's.
        curve: Pairs (a, eᵃ) as the claim wrote them, each with the condition that it is finite.
        differences: The two sides of each comparison, subtracted.
    """

    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra
        self.hypotheses: list[Expr] = []
        self.facts: dict[Expr, None] = {}
        self.curve: dict[tuple[Polynomial, Polynomial], Expr] = {}
        self.differences: list[Polynomial] = []
        self._assumed: dict[Expr, Expr] = {}
        self._zeros: dict[Expr, int] = {}
        self._values: dict[Expr, Value] = {}
        self._conditions: dict[Expr, Expr] = {}

    def assume(self, conditions: Iterable[Expr]) -> None:
        """Simple conditions go first, since what they say helps to simplify the others."""
        parts = ex.conjuncts(every(conditions))
        for part in sorted(parts, key=lambda part: sum(1 for _ in ex.walk([part]))):
            self._values, self._conditions = {}, dict(self._assumed)
            self.accept(self.condition(part))
            self._assumed[part] = TRUE
            if part.op == "not":
                self._assumed[~part] = FALSE
        self._values, self._conditions = {}, dict(self._assumed)

    def accept(self, condition: Expr) -> None:
        for part in ex.conjuncts(condition):
            self.hypotheses.append(part)
            leaf = ~part if part.op == "not" else part
            if leaf.op == "sign":
                value, signs, _ = leaf.payload
                self.algebra.learn(value, signs if leaf is part else ANY_SIGN & ~signs)

    def condition(self, expression: Expr) -> Expr:
        self._lower(expression)
        return self._conditions[expression]

    def value(self, expression: Expr) -> Value:
        self._lower(expression)
        return self._values[expression]

    def _lower(self, root: Expr) -> None:
        stack = [root]
        while stack:
            current = stack[-1]
            if current in self._values or current in self._conditions:
                stack.pop()
            elif waiting := self._waiting(current):
                stack.extend(reversed(waiting))
            elif current.kind == "logical":
                self._conditions[current] = self._logical(current)
            else:
                self.algebra.clock.check()
                self._values[current] = self._with_signs(self._numeric(current))

    def _waiting(self, expression: Expr) -> list[Expr]:
        """The operands still to be lowered. A branch that is ruled out never is."""
        operands = expression.operands
        if expression.op == "choose":
            known = self._conditions.get(operands[0])
            needed = {None: operands[:1], TRUE: operands[1:2], FALSE: operands[2:]}
            operands = needed.get(known, operands)
        return [o for o in operands if o not in self._values and o not in self._conditions]

    def _with_signs(self, value: Value) -> Value:
        evident = self.algebra.signs(value.real)
        if evident & ~value.signs and value.signs:
            self.facts[~value.finite | self.algebra.stated(value.real, value.signs)] = None
            if value.always_finite:
                self._learn_factor(value)
        return replace(value, signs=evident & value.signs)

    def _learn_factor(self, value: Value) -> None:
        self.algebra.learn(value.real, value.signs)
        common, rest = self.algebra.factored(value.real)
        if common and all(self.algebra.atom_signs(atom) == POSITIVE for atom, _ in common):
            self.facts[self.algebra.stated(rest, value.signs)] = None
            self.algebra.learn(rest, value.signs)

    def has_sign(self, value: Value, wanted: int) -> Expr:
        """The condition that it has one of these signs. An infinity has a sign, and NaN none."""
        if not value.signs & wanted or not value.signs & ~wanted:
            result = value.finite if value.signs & wanted else FALSE
        else:
            result = value.finite & self.algebra.has_sign(value.real, wanted)
        if value.always_finite:
            return result
        above = value.up if wanted & POSITIVE else FALSE
        return ex.some([result, above, value.down if wanted & NEGATIVE else FALSE])

    def _logical(self, expression: Expr) -> Expr:
        op, operands = expression.op, expression.operands
        if op in _RELATIONS:
            return self._compare(op, *(self._values[operand] for operand in operands))
        parts = [self._conditions[operand] for operand in operands]
        if op == "all":
            return ex.over_axis(op, expression.payload, parts[0])
        return every(parts) if op == "and" else ~parts[0] if op == "not" else expression

    def _compare(self, op: str, left: Value, right: Value) -> Expr:
        signs = signs_of_sum(left.signs, flipped(right.signs))
        gap = Value(left.real - right.real, signs)
        self.differences.append(gap.real)
        finite = left.finite & right.finite
        cases = [FALSE if finite is FALSE else finite & self.has_sign(gap, _RELATIONS[op])]
        if op != "less":
            cases += [left.up & right.up, left.down & right.down]
        if op != "equal":
            cases += [left.down & (right.finite | right.up), right.up & left.finite]
        return ex.some(cases)

    def _numeric(self, expression: Expr) -> Value:
        op, algebra = expression.op, self.algebra
        if op == "choose":
            return self._choose(*expression.operands)
        operands = [self._values[operand] for operand in expression.operands]
        match op:
            case "number":
                # A zero may be all that is left of −x · 0.
                return Value(Polynomial.of(expression.payload), plain_zero=expression.payload != 0)
            case "special":
                nan, up, down = (ex.truth(expression.payload == n) for n in ("nan", "inf", "-inf"))
                return Value(NOUGHT, ANY_SIGN, nan, up, down, plain_zero=True)
            case "variable":
                is_input = expression.payload.role == "input"
                return Value(algebra.atom("variable", expression), plain_zero=is_input)
            case "rounded" | "pi":
                bounds = expression.enclosure and enclosures.rational_bounds(expression.enclosure)
                within = Range(*bounds, False, False) if bounds else None
                return Value(algebra.atom("constant", expression, within=within))
            case "add":
                return self._add(operands)
            case "multiply":
                return self._multiply(*operands)
            case "power":
                return self._power(operands[0], expression.payload)
            case "reciprocal":
                return self._reciprocal(operands[0], expression)
            case "abs":
                fork = ex.less(expression.operands[0], 0)
                return self._magnitude(operands[0], algebra.magnitude(operands[0].real, fork))
            case "maximum":
                # In a fixed order, max(a, b) and max(b, a) are one atom.
                varies = not any(part.closed for part in expression.operands)
                keys = [sorted(value.real.terms.items()) for value in operands]
                way = -1 if varies and keys[0] > keys[1] else 1
                left, right = operands[::way]
                return self._maximum(left, right, ex.less(*expression.operands[::way]))
            case "nth":
                return self._nth(expression, operands)
            case "floor":
                return self._floor(operands[0])
            case "sqrt":
                return self._sqrt(operands[0])
            case "exp":
                return self._exp(operands[0])
            case "log":
                return self._log(operands[0])
            case "sum" | "top":
                return self._reduction(op, expression.payload, operands[0])
        return self._enclosed(self._function(op, operands[0]), expression)

    def _enclosed(self, value: Value, expression: Expr) -> Value:
        """A constant such as cos(π/5) gets its bounds."""
        bounds = expression.enclosure and enclosures.rational_bounds(expression.enclosure, 40)
        for end, side in zip(bounds or (), (POSITIVE, NEGATIVE), strict=False):
            self.algebra.learn(value.real - Polynomial.of(end), side | NIL)
        return value

    def _reduction(self, op: str, axis: str, body: Value) -> Value:
        raise CannotLowerError

    def _add(self, terms: list[Value]) -> Value:
        real = Polynomial.total(term.real for term in terms)
        signs = reduce(signs_of_sum, (term.signs for term in terms))
        up, down = ex.some(term.up for term in terms), ex.some(term.down for term in terms)
        nan = ex.some(term.nan for term in terms) | (up & down)
        plain_zero = any(term.plain_zero for term in terms)
        if signs == ANY_SIGN and len(terms) == 2 and self.algebra.expand:
            signs = self._signs_by_exponential(real)
        return Value(real, signs, nan, up & ~nan, down & ~nan, plain_zero)

    def _signs_by_exponential(self, real: Polynomial) -> int:
        """A log-probability is negative, which shows only once its logarithm is undone."""
        algebra = self.algebra
        logarithms = [index for index in real.atoms if algebra.atoms[index].kind == "log"]
        if len(logarithms) != 1 or real.terms.get(((logarithms[0], 1),)) not in (1, -1):
            return ANY_SIGN
        gap = algebra.exp(real) - UNIT
        return sum(s for s in (NEGATIVE, NIL, POSITIVE) if algebra.has_sign(gap, s) is not FALSE)

    def _multiply(self, left: Value, right: Value) -> Value:
        product = Value(
            self.algebra.product(left.real, right.real),
            signs_of_product(left.signs, right.signs),
            left.nan | right.nan,
            plain_zero=left.plain_zero
            and right.plain_zero
            and not (left.signs | right.signs) & NEGATIVE,
        )
        nan, up, down = product.nan, FALSE, FALSE
        for one, other in ((left, right), (right, left)):
            if one.infinite is not FALSE:
                above, below = self.has_sign(other, POSITIVE), self.has_sign(other, NEGATIVE)
                nan |= one.infinite & self.has_sign(other, NIL)
                up |= (one.up & above) | (one.down & below)
                down |= (one.up & below) | (one.down & above)
        return replace(product, nan=nan, up=up, down=down)

    def _power(self, base: Value, exponent: int) -> Value:
        if exponent > 4096:
            raise CannotLowerError
        real = self.algebra.power(base.real, exponent)
        return replace(base, real=real) if exponent % 2 else self._magnitude(base, real)

    def _magnitude(self, value: Value, real: Polynomial) -> Value:
        signs = signs_of_magnitude(value.signs)
        return Value(real, signs, value.nan, value.infinite, plain_zero=True)

    def _reciprocal(self, value: Value, expression: Expr) -> Value:
        zero = self.has_sign(value, NIL)
        negative_zero = FALSE
        if zero is not FALSE and not value.plain_zero:
            name = f"zero{self._zeros.setdefault(expression, len(self._zeros))}"
            index = tuple(sorted(expression.axes))
            negative_zero = ex.variable(Variable(name, index, "logical", "tie"))
        real = self._masked(~value.infinite, self.algebra.reciprocal(value.real))
        signs = value.signs & ~NIL | (0 if value.infinite is FALSE else NIL)
        up, down = zero & ~negative_zero, zero & negative_zero
        return Value(real, signs, value.nan, up, down, plain_zero=value.down is FALSE)

    def _masked(self, keep: Expr, real: Polynomial, fork: Expr | None = None) -> Polynomial:
        """``real`` where ``keep`` holds, and 0 elsewhere."""
        if keep.op != "truth" and self.algebra.expand and self.algebra.defined(real) is TRUE:
            return self.algebra.product(self.algebra.indicator(keep, fork), real)
        return self.algebra.choice(keep, real, NOUGHT, fork=fork)

    def _choose(self, fork: Expr, first: Expr, second: Expr) -> Value:
        condition = self._conditions[fork]
        if condition.op == "truth":
            return self._values[first if condition is TRUE else second]
        return self._either(condition, self._values[first], self._values[second], fork)

    def _either(self, condition: Expr, then: Value, otherwise: Value, fork: Expr | None) -> Value:
        if FALSE in (then.finite, otherwise.finite):
            real = otherwise.real if then.finite is FALSE else then.real
        elif otherwise.real == NOUGHT:
            real = self._masked(condition, then.real, fork)
        elif then.real == NOUGHT:
            real = self._masked(~condition, otherwise.real, fork)
        else:
            real = self.algebra.choice(condition, then.real, otherwise.real, fork=fork)
        return Value(
            real,
            then.signs | otherwise.signs,
            choose(condition, then.nan, otherwise.nan),
            choose(condition, then.up, otherwise.up),
            choose(condition, then.down, otherwise.down),
            then.plain_zero and otherwise.plain_zero,
        )

    def _maximum(self, left: Value, right: Value, fork: Expr) -> Value:
        algebra = self.algebra
        rises = self._assumed.get(fork) or self._compare("less", left, right)
        plain_zero = left.plain_zero and right.plain_zero
        if not (left.always_finite and right.always_finite):
            return replace(
                self._either(rises | right.nan, right, left, fork), plain_zero=plain_zero
            )
        if rises is TRUE or not algebra.signs(left.real - right.real) & POSITIVE:
            return replace(right, plain_zero=plain_zero)
        floors = (algebra.range(v.real)._replace(high=Range().high) for v in (left, right))
        within = reduce(Range.meet, (floor._replace(high_open=True) for floor in floors))
        real = algebra.choice(rises, right.real, left.real, within=within, fork=fork)
        return Value(real, left.signs | right.signs, plain_zero=plain_zero)

    def _nth(self, expression: Expr, row: list[Value]) -> Value:
        if not all(value.always_finite for value in row):
            return self.value(ex.by_exchanges(expression.operands)[expression.payload])
        # The order of the row does not matter, so it is given a fixed one.
        reals = sorted((value.real for value in row), key=lambda real: sorted(real.terms.items()))
        within = reduce(Range.hull, map(self.algebra.range, reals))
        return Value(self.algebra.atom("nth", expression.payload, *reals, within=within))

    def _floor(self, value: Value) -> Value:
        bounds = self.algebra.range(value.real)
        low, high = (end if isinstance(end, float) else end // 1 for end in bounds[:2])
        if bounds.high_open and high == bounds.high and not isinstance(high, float):
            high -= 1
        if low == high:
            return replace(value, real=Polynomial.of(int(low)), signs=ANY_SIGN)
        within = Range(low, high, isinstance(low, float), isinstance(high, float))
        real = self.algebra.atom("floor", value.real, within=within)
        return replace(value, real=real, signs=ANY_SIGN)

    def _sqrt(self, value: Value) -> Value:
        nan = value.nan | self.has_sign(value, NEGATIVE)
        real = self.algebra.sqrt(value.real)
        return Value(real, value.signs & ~NEGATIVE, nan, value.up, plain_zero=value.plain_zero)

    def _exp(self, value: Value) -> Value:
        real = self.algebra.exp(value.real)
        self._note_on_curve(value.real, real, value.finite)
        signs = POSITIVE | (0 if value.down is FALSE else NIL)
        return Value(self._masked(~value.down, real), signs, value.nan, value.up, plain_zero=True)

    def _log(self, value: Value) -> Value:
        nan, down = value.nan | self.has_sign(value, NEGATIVE), self.has_sign(value, NIL)
        result = Value(self.algebra.log(value.real), ANY_SIGN, nan, value.up, down, True)
        self._note_on_curve(result.real, value.real, result.finite)
        return result

    def _note_on_curve(self, argument: Polynomial, image: Polynomial, finite: Expr) -> None:
        self.curve[argument, image] = self.curve.get((argument, image), FALSE) | finite

    def _applied(self, name: str, argument: Polynomial) -> Polynomial:
        if name == "erfinv" and argument == Polynomial.atom(
            index := max(argument.atoms, default=0)
        ):
            inner = self.algebra.atoms[index]
            if inner.kind == "erf":
                return polynomials_in(inner.parts)[0]
        return self.algebra.atom(name, argument, within=FUNCTIONS[name])

    def _function(self, name: str, value: Value) -> Value:
        if value.real == NOUGHT:
            real = UNIT if name == "cos" else NOUGHT
        elif name == "lgamma" and value.real.value in (1, 2):
            real = NOUGHT
        elif name in ("lgamma", "digamma"):
            real = self.algebra.atom(name, value.real)
        else:
            # Each of these functions is odd or even, so one sign of the argument is enough.
            side = 1 if value.real.leading > 0 else -1
            real = self._applied(name, value.real.scaled(side))
            real = real.scaled(1 if name == "cos" else side)
        if name not in ("erf", "atan"):
            return Value(real, ANY_SIGN, value.nan | value.infinite)
        for side in (1, -1) if name == "atan" else ():
            room = self.value(ex.PI / 2).real + real.scaled(side)
            self.facts[self.algebra.stated(room, POSITIVE)] = None
        result = Value(real, value.signs, value.nan)
        for side, reached in ((1, value.up), (-1, value.down)):
            if reached is not FALSE:
                result = self._either(reached, self.value(ex.limit_of(name) * side), result, None)
        return result
