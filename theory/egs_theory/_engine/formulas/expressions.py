"""Expressions over the real numbers, with the infinities and the NaN that torch has.

Nothing is rounded, but 1/0 is infinite and 0·∞ is NaN. Equal expressions are one object. An
operation on constants is carried out at once, exactly or on enclosures, so building an expression
from constants is also how it is evaluated.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

from egs_theory._engine.formulas import enclosures
from egs_theory._engine.formulas.enclosures import Enclosure

Kind: TypeAlias = Literal["real", "whole", "logical"]
Role: TypeAlias = Literal["input", "size", "position", "tie", "random", "state"]
Operand: TypeAlias = "Expr | int | Fraction"

_LOGICAL = {"truth", "less", "at_most", "equal", "and", "not", "all", "sign"}
_KEEP_WHOLE = {"add", "multiply", "power", "abs", "maximum", "nth", "sum", "top"}
# These can leave the real numbers, unless their operand has at least this sign.
_LEAST_SIGN = {"reciprocal": 1, "log": 1, "sqrt": 0}
_REDUCTIONS = {"sum", "top", "all"}
_LONGEST_FRACTION = 20_000  # bits; a longer one is kept as an enclosure


class Variable(NamedTuple):
    """An element of an input, or something that a claim cannot choose, such as a random draw.

    A name in ``index`` stands for any position along that axis.
    """

    name: str
    index: tuple[int | str, ...] = ()  # type: ignore[assignment]
    kind: Kind = "real"
    role: Role = "input"


class Expr:
    """An operation and its operands. Build one with the functions of this module.

    Attributes:
        closed: It has no variables.
        finite: Its form shows that it is never infinite or NaN.
        least_sign: 1 or 0 if its form shows that it is finite and positive, or at least zero.
            Otherwise it is −1.
        axes: The axes of any size along which it varies.
        enclosure: Bounds on a closed number that is not a fraction.
    """

    __slots__ = (
        "__weakref__",
        "axes",
        "closed",
        "enclosure",
        "finite",
        "kind",
        "least_sign",
        "op",
        "operands",
        "payload",
    )

    def __init__(self, op: str, operands: tuple["Expr", ...], payload: Any) -> None:
        self.op, self.operands, self.payload = op, operands, payload
        self.closed = op not in ("variable", "sign")
        needed = _LEAST_SIGN.get(op, -1)
        self.finite = op != "special" and all(o.least_sign >= needed for o in operands)
        self.axes: frozenset[str] = frozenset()
        self.enclosure: Enclosure | None = None
        for operand in operands:
            self.closed &= operand.closed
            self.finite &= operand.finite
            if operand.axes:
                self.axes |= operand.axes
        if op in _REDUCTIONS:
            self.axes -= {payload}
        self.kind: Kind = self._kind()
        if self.kind == "logical":
            self.finite = True
        elif self.closed and operands:
            self._enclose()
        self.least_sign: int = self._least_sign() if self.finite else -1

    def _least_sign(self) -> int:
        signs = [operand.least_sign for operand in self.operands]
        match self.op:
            case "number":
                return int(self.payload > 0) - int(self.payload < 0)
            case "rounded":
                return 1 if self.payload[0] > self.payload[1] else -1
            case "variable":
                return 1 if self.payload.role == "size" else -1
            case "exp" | "pi":
                return 1
            case "add":
                return max(signs) if min(signs) >= 0 else -1
            case "maximum":
                return max(signs)
            case "choose":
                return min(signs[1:])
            case "abs" | "power" if self.op == "abs" or self.payload % 2 == 0:
                return max(signs[0], 0)
            case "multiply" | "power" | "reciprocal" | "sqrt" | "sum" | "top" | "nth":
                return min(signs)
        return -1

    def _kind(self) -> Kind:
        if self.op in _LOGICAL:
            return "logical"
        if self.op == "number":
            return "whole" if self.payload.denominator == 1 else "real"
        if self.op == "choose":
            return "whole" if all(o.kind == "whole" for o in self.operands[1:]) else "real"
        keeps = self.op in _KEEP_WHOLE and all(o.kind == "whole" for o in self.operands)
        return "whole" if keeps or (self.op == "floor" and self.finite) else "real"

    def _enclose(self) -> None:
        known = [bounds for o in self.operands if (bounds := enclosure_of(o)) is not None]
        if len(known) == len(self.operands):
            self.enclosure = enclosures.apply(self.op, known, self.payload)
            self.finite |= self.enclosure is not None

    def __add__(self, other: Operand) -> "Expr":
        return add(self, lift(other)) if isinstance(other, _OPERANDS) else NotImplemented

    def __mul__(self, other: Operand) -> "Expr":
        return multiply(self, lift(other)) if isinstance(other, _OPERANDS) else NotImplemented

    def __sub__(self, other: Operand) -> "Expr":
        return add(self, -lift(other)) if isinstance(other, _OPERANDS) else NotImplemented

    def __truediv__(self, other: Operand) -> "Expr":
        return self * reciprocal(lift(other)) if isinstance(other, _OPERANDS) else NotImplemented

    def __rsub__(self, other: Operand) -> "Expr":
        return lift(other) - self

    def __rtruediv__(self, other: Operand) -> "Expr":
        return lift(other) / self

    def __neg__(self) -> "Expr":
        return multiply(MINUS_ONE, self)

    __radd__, __rmul__ = __add__, __mul__

    def __and__(self, other: "Expr") -> "Expr":
        return every([self, other]) if isinstance(other, Expr) else NotImplemented

    def __or__(self, other: "Expr") -> "Expr":
        return some([self, other]) if isinstance(other, Expr) else NotImplemented

    def __invert__(self) -> "Expr":
        return negation(self)


_OPERANDS = (Expr, int, Fraction)
_BUILT: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()


def node(op: str, *operands: Expr, payload: Any = None) -> Expr:
    """The one expression of this form, with nothing simplified."""
    key = op, operands, payload.as_integer_ratio() if op == "number" else payload
    found = _BUILT.get(key)
    if found is None:
        found = _BUILT[key] = Expr(op, operands, payload)
    return found


def number(value: int | Fraction) -> Expr:
    return node("number", payload=value if type(value) is Fraction else Fraction(value))


def lift(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else number(value)


def truth(value: bool) -> Expr:
    return TRUE if value else FALSE


def variable(description: Variable) -> Expr:
    built = node("variable", payload=description)
    built.kind = description.kind
    built.axes = frozenset(place for place in description.index if isinstance(place, str))
    return built


def size_of(axis: str) -> Expr:
    return variable(Variable(axis, (), "whole", "size"))


def rounded(value: Fraction, radius: Fraction) -> Expr:
    """A constant that is known only to lie within ``radius`` of ``value``."""
    built = node("rounded", payload=(value, radius))
    built.enclosure = enclosures.between(value - radius, value + radius)
    return built


TRUE, FALSE = node("truth", payload=True), node("truth", payload=False)
ZERO, ONE, MINUS_ONE = number(0), number(1), number(-1)
INFINITY, MINUS_INFINITY, NAN = (node("special", payload=name) for name in ("inf", "-inf", "nan"))
PI = node("pi")
PI.enclosure = enclosures.PI


def special(value: float) -> Expr:
    return NAN if math.isnan(value) else INFINITY if value > 0 else MINUS_INFINITY


def enclosure_of(value: Expr) -> Enclosure | None:
    if value.op == "number" and value.enclosure is None:
        value.enclosure = enclosures.between(value.payload, value.payload)
    return value.enclosure


def approximate(value: Expr) -> float:
    """The nearest float to a closed expression, or NaN if it is not known."""
    if value.op in ("special", "truth"):
        return float(value.payload)
    bounds = enclosure_of(value)
    return math.nan if bounds is None else enclosures.middle(bounds)


def _sign(value: Expr) -> int | None:
    if value.op == "number":
        return int(value.payload.numerator > 0) - int(value.payload.numerator < 0)
    if value.op == "special":
        return {"inf": 1, "-inf": -1}.get(value.payload)
    return None if value.enclosure is None else enclosures.sign(value.enclosure)


def add(*terms: Expr) -> Expr:
    constants = [term.payload for term in terms if term.op == "number"]
    rest = [term for term in terms if term.op != "number"]
    if infinite := [float(term.payload) for term in rest if term.op == "special"]:
        total = special(sum(infinite))
        rest = [term for term in rest if term.op != "special" and not term.finite]
        return node("add", *rest, total) if rest and total is not NAN else total
    if len(rest) == 2 and rest[0].finite and rest[1].operands == (MINUS_ONE, rest[0]):
        rest = [] if rest[1].op == "multiply" else rest
    constant = sum(constants[1:], constants[0]) if constants else 0
    if constant or not rest:
        rest.append(number(constant))
    return rest[0] if len(rest) == 1 else node("add", *rest)


def multiply(left: Expr, right: Expr) -> Expr:
    if right.op == "number":
        left, right = right, left
    if left.op == "number":
        if right.op == "number" and _length(left) + _length(right) < _LONGEST_FRACTION:
            return number(left.payload * right.payload)
        if left is ONE:
            return right
        if left is ZERO and right.finite:
            return ZERO
        if right.op == "multiply" and right.operands[0].op == "number" and left is not ZERO:
            return multiply(number(left.payload * right.operands[0].payload), right.operands[1])
    if "special" in (left.op, right.op):
        if NAN in (left, right):
            return NAN
        signs = _sign(left), _sign(right)
        if signs[0] is not None and signs[1] is not None:
            return special(signs[0] * signs[1] * math.inf)
    return power(left, 2) if left is right else node("multiply", left, right)


def _length(value: Expr) -> int:
    return int(value.payload.numerator.bit_length() + value.payload.denominator.bit_length())


def reciprocal(value: Expr) -> Expr:
    if value.op == "number":
        return number(1 / value.payload) if value.payload else INFINITY
    if value.op == "special":
        return NAN if value is NAN else ZERO
    return node("reciprocal", value)


def power(base: Expr, exponent: int) -> Expr:
    if exponent < 0:
        return reciprocal(power(base, -exponent))
    if exponent <= 1:
        return base if exponent else ONE
    if base.op == "number" and (
        base in (ZERO, ONE, MINUS_ONE) or _length(base) * exponent < _LONGEST_FRACTION
    ):
        return number(base.payload**exponent)
    if base.op == "special":
        return special(float(base.payload) ** exponent)
    return node("power", base, payload=exponent)


def absolute(value: Expr) -> Expr:
    sign = _sign(value)
    if sign is not None:
        return -value if sign < 0 else value
    return NAN if value is NAN else node("abs", value)


def maximum(left: Expr, right: Expr) -> Expr:
    """The larger one, or NaN if either is."""
    if NAN in (left, right):
        return NAN
    if left is right or right is MINUS_INFINITY:
        return left
    if left is MINUS_INFINITY:
        return right
    if left.op == right.op == "nth" and left.operands == right.operands and left.finite:
        return left if left.payload > right.payload else right
    if left.closed and right.closed and (order := _order(left, right)) is not None:
        return right if order < 0 else left
    return node("maximum", left, right)


def nth(row: Sequence[Expr], place: int) -> Expr:
    """The element at ``place`` once ``row`` is in ascending order, with NaN last."""
    if all(value.op == "number" for value in row):
        return sorted(row, key=lambda value: value.payload)[place]
    if len(row) == 1 or all(value.closed for value in row):
        return by_exchanges(row)[place]
    return node("nth", *row, payload=place)


def by_exchanges(row: Sequence[Expr]) -> list[Expr]:
    """Sort with a fixed sequence of exchanges."""
    ordered = list(row)
    for end in range(1, len(ordered)):
        for place in range(end, 0, -1):
            first, second = ordered[place - 1 : place + 1]
            swap = less(second, first) | ~equal(first, first)
            ordered[place - 1] = choose(swap, second, first)
            ordered[place] = choose(swap, first, second)
    return ordered


def floor(value: Expr) -> Expr:
    if value.kind == "whole" or value.op == "special":
        return value
    if value.op == "number":
        return number(math.floor(value.payload))
    known = None if value.enclosure is None else enclosures.floor(value.enclosure)
    return node("floor", value) if known is None else number(known)


def sqrt(value: Expr) -> Expr:
    if value is NAN or _sign(value) == -1:
        return NAN
    if value.op == "number":
        root = Fraction(*map(math.isqrt, value.payload.as_integer_ratio()))
        if root * root == value.payload:
            return number(root)
    return value if value is INFINITY else node("sqrt", value)


def exp(value: Expr) -> Expr:
    if value.op == "log" and value.enclosure is not None:
        return value.operands[0]
    known = {ZERO: ONE, INFINITY: INFINITY, MINUS_INFINITY: ZERO, NAN: NAN}
    return known.get(value) or node("exp", value)


def log(value: Expr) -> Expr:
    if value is NAN or _sign(value) == -1:
        return NAN
    if value.op == "exp":
        return value.operands[0]
    return {ONE: ZERO, ZERO: MINUS_INFINITY, INFINITY: INFINITY}.get(value) or node("log", value)


def function(name: str, value: Expr) -> Expr:
    """``erf``, ``erfinv``, ``atan``, ``sin``, ``cos``, ``lgamma`` or ``digamma``.

    Nothing may rest on ``erfinv`` outside (−1, 1), or on the last two where not positive.
    """
    if value is ZERO:
        return ONE if name == "cos" else ZERO
    if value.op == "special":
        sign = _sign(value)
        return NAN if sign is None else limit_of(name) * sign
    if name == "lgamma" and value.op == "number" and value.payload in range(1, 33):
        return log(number(math.factorial(int(value.payload) - 1)))
    if name in ("sin", "cos") and (known := _at_a_usual_angle(name, value)) is not None:
        return known
    return node(name, value)


def _at_a_usual_angle(name: str, angle: Expr) -> Expr | None:
    """At multiples of 30° and of 45°, where schedules and rotations are most often read."""
    factor, rest = angle.operands if angle.op == "multiply" else (ONE, angle)
    if rest is not PI or factor.op != "number":
        return None
    degrees = (180 * factor.payload + 90 * (name == "cos")) % 360
    quarters = {0: 0, 30: 1, 45: 2, 60: 3, 90: 4}.get(min(degrees % 180, -degrees % 180))
    return None if quarters is None else sqrt(number(quarters)) / (2 if degrees < 180 else -2)


def limit_of(name: str) -> Expr:
    return {"erf": ONE, "atan": PI / 2}.get(name, NAN)


def choose(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if condition is TRUE or then is otherwise:
        return then
    if condition is FALSE:
        return otherwise
    if then.kind == "logical":
        return (condition & then) | (~condition & otherwise)
    return node("choose", condition, then, otherwise)


def _order(left: Expr, right: Expr) -> int | None:
    """−1, 0 or 1, where the order of two numbers other than NaN is plain."""
    if left is right and (left.finite or left.op == "special"):
        return 0
    if left.op == right.op == "number":
        return -1 if left.payload < right.payload else 1
    if left.op == "special" and (right.finite or right.op == "special"):
        return _sign(left)
    if right.op == "special" and left.finite:
        return 1 if right is MINUS_INFINITY else -1
    if left.closed and right.closed:
        first, second = enclosure_of(left), enclosure_of(right)
        if first is not None and second is not None:
            if enclosures.below(first, second):
                return -1
            return 1 if enclosures.below(second, first) else None
    return None


def _comparison(op: str, accepted: tuple[int, ...], left: Expr, right: Expr) -> Expr:
    if NAN in (left, right):
        return FALSE
    order = _order(left, right)
    if order is not None:
        return truth(order in accepted)
    if left is ZERO and right.least_sign >= 0 and (right.least_sign or op == "at_most"):
        return truth(op != "equal")
    if right is ZERO and left.least_sign >= 0 and (left.least_sign or op == "less"):
        return FALSE
    if right.op == "number" and _is_table(left):
        return _through_table(left, lambda entry: _comparison(op, accepted, entry, right))
    if left.op == "number" and _is_table(right):
        return _through_table(right, lambda entry: _comparison(op, accepted, left, entry))
    return node(op, left, right)


def _is_table(value: Expr) -> bool:
    """Whether it chooses among constants, as an index or a mask that was cast does."""
    while value.op == "choose" and value.operands[1].op == "number":
        value = value.operands[2]
        if value.op == "number":
            return True
    return False


def _through_table(table: Expr, test: Callable[[Expr], Expr]) -> Expr:
    rows = []
    while table.op == "choose":
        condition, entry, table = table.operands
        rows.append((condition, entry))
    result = test(table)
    for condition, entry in reversed(rows):
        result = (condition | result) if test(entry) is TRUE else (~condition & result)
    return result


def less(left: Operand, right: Operand) -> Expr:
    return _comparison("less", (-1,), lift(left), lift(right))


def at_most(left: Operand, right: Operand) -> Expr:
    return _comparison("at_most", (-1, 0), lift(left), lift(right))


def equal(left: Operand, right: Operand) -> Expr:
    return _comparison("equal", (0,), lift(left), lift(right))


def negation(condition: Expr) -> Expr:
    if condition.op == "truth":
        return truth(not condition.payload)
    return condition.operands[0] if condition.op == "not" else node("not", condition)


def every(conditions: Iterable[Expr]) -> Expr:
    kept: dict[Expr, None] = {}
    for condition in conditions:
        if condition is FALSE:
            return FALSE
        kept.update(dict.fromkeys(conjuncts(condition)))
    if any(part.op == "not" and part.operands[0] in kept for part in kept):
        return FALSE
    return node("and", *kept) if len(kept) > 1 else next(iter(kept), TRUE)


def some(conditions: Iterable[Expr]) -> Expr:
    return negation(every(map(negation, conditions)))


def conjuncts(condition: Expr) -> tuple[Expr, ...]:
    return condition.operands if condition.op == "and" else (condition,) * (condition is not TRUE)


def over_axis(op: str, axis: str, body: Expr) -> Expr:
    """The ``sum``, the ``top`` (largest) or ``all`` of ``body`` along an axis of any size."""
    if axis not in body.axes:
        return size_of(axis) * body if op == "sum" else body
    if op == "all" and body.op == "and":
        return every(over_axis(op, axis, part) for part in body.operands)
    return node(op, body, payload=axis)


def walk(roots: Iterable[Expr], done: Mapping[Expr, Any] | None = None) -> Iterator[Expr]:
    """Each expression inside ``roots`` once, operands first, but for those in ``done``."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        current, expanded = stack.pop()
        if expanded:
            yield current
        elif current not in seen and not (done and current in done):
            seen.add(current)
            stack.append((current, True))
            stack.extend((operand, False) for operand in reversed(current.operands))


def variables_in(roots: Iterable[Expr]) -> list[Expr]:
    return [part for part in walk(roots) if part.op == "variable"]


_BUILDERS: dict[str, Callable[..., Expr]] = {
    "add": add,
    "multiply": multiply,
    "reciprocal": reciprocal,
    "abs": absolute,
    "maximum": maximum,
    "floor": floor,
    "sqrt": sqrt,
    "exp": exp,
    "log": log,
    "choose": choose,
    "less": less,
    "at_most": at_most,
    "equal": equal,
    "not": negation,
}


def substitute(roots: Sequence[Expr], values: Mapping[Expr, Expr]) -> list[Expr]:
    """Build ``roots`` again, with ``values`` in place of some variables."""
    built = dict(values)
    for part in walk(roots, values):
        operands = [built[operand] for operand in part.operands]
        if not operands:
            built[part] = part
        elif part.op in _BUILDERS:
            built[part] = _BUILDERS[part.op](*operands)
        elif part.op == "and":
            built[part] = every(operands)
        elif part.op == "power":
            built[part] = power(operands[0], part.payload)
        elif part.op == "nth":
            built[part] = nth(operands, part.payload)
        elif part.op in _REDUCTIONS:
            built[part] = over_axis(part.op, part.payload, operands[0])
        else:
            built[part] = function(part.op, operands[0])
    return [built[root] for root in roots]
