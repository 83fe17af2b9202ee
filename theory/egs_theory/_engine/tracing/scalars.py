"""A stand-in for a Python number, which records what is done with it."""

import math
import operator
import sys
from collections.abc import Callable
from fractions import Fraction
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas import functions as fn
from egs_theory._engine.formulas.constants import constant
from egs_theory._engine.formulas.expressions import Expr
from egs_theory._engine.tracing.recorder import current, recorder

_NUMBERS = (bool, int, float, Fraction, np.integer, np.floating, np.bool_)
_NOT_THE_CLAIM = ("egs_theory._engine", "mpmath", "sympy", "fractions")
_OPERATORS: dict[Any, Callable[..., Any]] = {
    **{np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul},
    **{np.divide: operator.truediv, np.equal: operator.eq, np.not_equal: operator.ne},
    **{np.less: operator.lt, np.less_equal: operator.le},
    **{np.greater: operator.gt, np.greater_equal: operator.ge},
}


def is_number(value: object) -> bool:
    return issubclass(type(value), (Scalar, *_NUMBERS))


def expression_of(value: Any) -> Expr:
    if type(value) in (Scalar, _Known):
        return value.expression  # type: ignore[no-any-return]
    if isinstance(value, np.generic):
        return constant(value.item(), "float32" if value.dtype == np.float32 else "float64")
    return constant(value)


def wrap(expression: Expr, acts_as: type | None = None) -> Any:
    if expression.op == "truth":
        return expression.payload
    if expression.kind == "logical" and (active := current()) and active.plain_truths:
        return active.decide(expression)
    return Scalar(expression, acts_as)


def _require(condition: Expr, error: Exception) -> None:
    """Python raises where torch would give an infinity or NaN."""
    if not recorder().decide(condition):
        raise error


def _divisor(value: Expr) -> Expr:
    _require(~ex.equal(value, 0), ZeroDivisionError("division by zero"))
    return value


def _raised(base: Expr, exponent: Expr) -> Expr:
    _require(~(ex.less(exponent, 0) & ex.equal(base, 0)), ZeroDivisionError("division by zero"))
    is_real = ex.equal(ex.floor(exponent), exponent) | ~ex.less(base, 0)
    _require(is_real, ValueError("a fractional power of a negative number is not real"))
    return fn.raised(base, exponent)


def _logarithm(value: Expr, base: Expr | None = None) -> Expr:
    _require(~ex.at_most(value, 0), ValueError("math domain error"))
    return ex.log(value) if base is None else ex.log(value) / _divisor(_logarithm(base))


def _root(value: Expr) -> Expr:
    _require(~ex.less(value, 0), ValueError("math domain error"))
    return ex.sqrt(value)


def _close(
    left: Expr, right: Expr, rel_tol: Expr | None = None, abs_tol: Expr | None = None
) -> Expr:
    largest = ex.maximum(ex.absolute(left), ex.absolute(right))
    allowed = ex.maximum((rel_tol or constant(1e-9)) * largest, abs_tol or ex.ZERO)
    gap = ex.absolute(left - right)
    return ex.equal(left, right) | (fn.is_finite(gap) & ex.at_most(gap, allowed))


# What stands in for the functions of ``math`` while a claim is traced.
MATH: dict[str, Callable[..., Expr]] = {
    "exp": ex.exp,
    "expm1": lambda x: ex.exp(x) - 1,
    "log": _logarithm,
    "log1p": lambda x: _logarithm(1 + x),
    "log2": lambda x: _logarithm(x, ex.number(2)),
    "log10": lambda x: _logarithm(x, ex.number(10)),
    "sqrt": _root,
    "pow": _raised,
    "hypot": lambda *parts: ex.sqrt(ex.add(*(part * part for part in parts))),
    "fabs": ex.absolute,
    "tanh": fn.tanh,
    "sinh": lambda x: (ex.exp(x) - ex.exp(-x)) / 2,
    "cosh": lambda x: (ex.exp(x) + ex.exp(-x)) / 2,
    "erf": lambda x: ex.function("erf", x),
    "sin": lambda x: ex.function("sin", x),
    "cos": lambda x: ex.function("cos", x),
    "atan": lambda x: ex.function("atan", x),
    "floor": ex.floor,
    "ceil": fn.ceiling,
    "trunc": fn.truncated,
    "isclose": _close,
    "isfinite": fn.is_finite,
    "isnan": fn.is_nan,
    "isinf": lambda x: ex.equal(ex.absolute(x), ex.INFINITY),
}


def _binary(rule: Callable[[Expr, Expr], Expr], *, keeps_ints: bool = True) -> tuple[Any, Any]:
    def method(self: "Scalar", other: Any, flip: bool = False) -> Any:
        if not is_number(other):
            return NotImplemented
        operands = [fn.as_number(self.expression), fn.as_number(expression_of(other))]
        ints = keeps_ints and _is_int(self) and _is_int(other)
        result = rule(*operands[:: -1 if flip else 1])
        if result.kind == "logical":
            recorder().note([result, *(value for value in operands if value.op == "rounded")])
        return wrap(result, int if ints else None)

    return method, lambda self, other: method(self, other, True)


def _is_int(value: Any) -> bool:
    if type(value) is Scalar:
        return value.acts_as is int or value.expression.kind == "logical"
    return isinstance(value, int | np.integer)


def _connective(rule: Callable[[Expr, Expr], Expr]) -> Any:
    def method(self: "Scalar", other: Any) -> Any:
        if not is_number(other):
            return NotImplemented
        if not self.expression.kind == expression_of(other).kind == "logical":
            recorder().refuse("& and | bind tightly: put each comparison in parentheses")
        return wrap(rule(self.expression, expression_of(other)))

    return method


def _unary(rule: Callable[[Expr], Expr], acts_as: type | None = None) -> Any:
    return lambda self: wrap(rule(fn.as_number(self.expression)), acts_as or self.acts_as)


def _is_numpy_float(value: Any) -> bool:
    return type(value) in (np.float64, np.ndarray) and value.dtype == float and not value.shape


class Scalar:
    """A number or a truth value. ``acts_as`` is the type that ``isinstance`` finds it to have."""

    def __init__(self, expression: Expr, acts_as: type | None = None) -> None:
        self.expression, self.acts_as = expression, acts_as

    __add__, __radd__ = _binary(ex.add)
    __sub__, __rsub__ = _binary(lambda a, b: a - b)
    __mul__, __rmul__ = _binary(ex.multiply)
    __truediv__, __rtruediv__ = _binary(lambda a, b: a / _divisor(b), keeps_ints=False)
    __floordiv__, __rfloordiv__ = _binary(lambda a, b: ex.floor(a / _divisor(b)))
    __mod__, __rmod__ = _binary(lambda a, b: fn.remainder(a, _divisor(b)))
    __pow__, __rpow__ = _binary(_raised, keeps_ints=False)
    __lt__, __gt__ = _binary(ex.less)
    __le__, __ge__ = _binary(ex.at_most)
    __eq__ = _binary(ex.equal)[0]
    __ne__ = _binary(lambda a, b: ~ex.equal(a, b))[0]
    __and__ = __rand__ = _connective(lambda a, b: a & b)
    __or__ = __ror__ = _connective(lambda a, b: a | b)
    __xor__ = __rxor__ = _connective(lambda a, b: ~fn.same(a, b))
    __neg__, __pos__, __abs__ = _unary(lambda a: -a), _unary(lambda a: a), _unary(ex.absolute)
    __floor__, __ceil__ = _unary(ex.floor, int), _unary(fn.ceiling, int)
    __trunc__ = _unary(fn.truncated, int)
    conjugate = __pos__

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        recorder().refuse("it hands a value to NumPy")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """Arithmetic with one of NumPy's numbers comes here, and is Python's but for its errors."""
        plain = [value.item() if _is_numpy_float(value) else value for value in inputs]
        is_plain = method == "__call__" and not options and len(plain) == 2
        if ufunc not in _OPERATORS or not is_plain or {*map(type, plain)} != {Scalar, float}:
            self.__array__()
        return _OPERATORS[ufunc](*plain)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __round__(self, digits: int | None = None) -> Any:
        scale = Fraction(10) ** (digits or 0)
        result = fn.nearest(fn.as_number(self.expression) * scale) / scale
        return wrap(result, int if digits is None else None)

    def __invert__(self) -> Any:
        # On actual numbers ~True is −2, which counts as true.
        raise InvertedConditionError("Write implies(condition, False) in place of ~condition.")

    def __bool__(self) -> bool:
        return recorder().decide(fn.as_condition(self.expression))

    def __int__(self) -> int:
        note_escape(sys._getframe(1))
        return recorder().decide_whole(fn.truncated(fn.as_number(self.expression)))

    def __index__(self) -> int:
        if self.expression.kind == "real":
            raise TypeError("a real number cannot be interpreted as an integer")
        return recorder().decide_whole(fn.as_number(self.expression))

    def __float__(self) -> NoReturn:
        note_escape(sys._getframe(1))
        recorder().refuse(
            "it turns a value into a Python float, for code that needs actual numbers"
        )

    def _fraction(self, use: str) -> Fraction:
        if self.expression.op != "number":
            recorder().refuse(f"it {use}, which needs actual numbers")
        return Fraction(self.expression.payload)

    def __hash__(self) -> int:
        return hash(self._fraction("puts a value in a set or a dictionary"))

    def __repr__(self) -> str:
        return recorder().text() if current() else "<traced number>"

    def __format__(self, _: str) -> str:
        return repr(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Fraction, name):
            raise AttributeError(name)
        return getattr(self._fraction(f"reads a number's {name}"), name)

    def __deepcopy__(self, _: Any) -> "Scalar":
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """``isinstance`` asks for this, so a claim takes the branch that real numbers take."""
        frame: FrameType | None = sys._getframe(1)
        if frame is not None and frame.f_globals.get("__name__") == "abc":
            frame = frame.f_back
        module = "" if frame is None else frame.f_globals.get("__name__", "")
        in_arithmetic = module == "fractions" and frame and frame.f_code.co_name != "__new__"
        active = current()
        if (
            active is None
            or in_arithmetic
            or module.startswith(("egs_theory._engine", "torch.utils"))
        ):
            return Scalar
        return bool if self.expression.kind == "logical" else self.acts_as or active.scalar_type

    @classmethod
    def __torch_function__(cls, *call: Any, **options: Any) -> Any:
        """This is reached inside torch's own functions, where the function mode is off."""
        return recorder().interception.__torch_function__(*call, **options)


class InvertedConditionError(ValueError):
    pass


def note_escape(frame: FrameType | None) -> None:
    """Remember whose code called ``float``, ``len`` or the like, so that a retry can replace it."""
    if frame is not None:
        recorder().escaped_from = frame.f_globals


def traced_math(name: str, lift: Callable[[Any], Any]) -> Callable[..., Any]:
    original = getattr(math, name)

    def replacement(*arguments: Any, **options: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if current() is None or caller.startswith(_NOT_THE_CLAIM):
            return original(*arguments, **options)
        values = [lift(value) for value in (*arguments, *options.values())]
        if not any(type(value) is Scalar for value in values):
            result = original(*values[: len(arguments)], **options)
            return _with_meaning(result, MATH[name], values)
        numbers = [fn.as_number(expression_of(value)) for value in values]
        named = dict(zip(options, numbers[len(arguments) :], strict=True))
        result = MATH[name](*numbers[: len(arguments)], **named)
        return wrap(result, int if name in ("floor", "ceil", "trunc") else float)

    return replacement


class _Known(float):
    """A float such as the value of ``math.log(3)``, which remembers what it was rounded from."""

    expression: Expr

    def __new__(cls, value: float, expression: Expr) -> "_Known":
        made = super().__new__(cls, value)
        made.expression = expression
        return made

    def __reduce__(self) -> Any:
        return float, (float(self),)


def _with_meaning(result: Any, rule: Callable[..., Expr], operands: list[Any]) -> Any:
    if current() is None or type(result) is not float or not math.isfinite(result):
        return result
    if not all(map(is_number, operands)):
        return result
    exact = rule(*(fn.as_number(expression_of(value)) for value in operands))
    read = constant(result)
    if read.op == "number":
        if ex.equal(exact, read) is not ex.FALSE:
            return result
        # math.tanh(20) rounds to 1.0, which must not pass for the number 1.
        return wrap(ex.rounded(read.payload, 4 * Fraction(math.ulp(result))), float)
    if ex.enclosure_of(exact) is None or any(part.op == "rounded" for part in ex.walk([exact])):
        return result
    recorder().meanings.setdefault(-result, -exact)
    return _Known(result, recorder().meanings.setdefault(result, exact))


def _keep_meaning(name: str, rule: Callable[..., Expr]) -> None:
    def method(self: _Known, *others: Any) -> Any:
        result = getattr(float, f"__{name}__")(self, *others)
        if sys._getframe(1).f_globals.get("__name__", "").startswith(_NOT_THE_CLAIM):
            return result
        return _with_meaning(result, rule, [self, *others][:: -1 if name[0] == "r" else 1])

    setattr(_Known, f"__{name}__", method)


for _name in ("add", "sub", "mul", "truediv", "pow"):
    _rule = fn.raised if _name == "pow" else getattr(operator, _name)
    _keep_meaning(_name, _rule)
    _keep_meaning(f"r{_name}", _rule)
_keep_meaning("neg", operator.neg)

MATH_CONSTANTS = {"pi": _Known(math.pi, ex.PI), "e": _Known(math.e, ex.exp(ex.ONE))}
