"""Operations on one element at a time, with the values that torch's kernels take at kinks."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas import functions as fn
from egs_theory._engine.formulas.expressions import ONE, ZERO, Expr, at_most, choose, equal, less
from egs_theory._engine.tracing.recorder import Elements, recorder
from egs_theory._engine.tracing.rules.registry import each, numbers, rule


def _clamp(x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    x = x if low is None else ex.maximum(x, low)
    return x if high is None else fn.minimum(x, high)


def _quotient(x: Expr, y: Expr, rounding: str | None = None) -> Expr:
    if rounding is None:
        return x / y
    recorder().require_finite([x, y], "a division with rounding")
    return (ex.floor if rounding == "floor" else fn.truncated)(x / y)


def _power(base: Expr, exponent: Expr) -> Expr:
    if not (exponent.op == "number" and exponent.kind == "whole"):
        recorder().require_finite([base, exponent], "pow")
    return fn.raised(base, exponent)


def _times_log(x: Expr, y: Expr) -> Expr:
    return choose(equal(x, 0) & ~fn.is_nan(y), ZERO, x * ex.log(y))


def _normal_cdf(x: Expr) -> Expr:
    return (1 + ex.function("erf", x / ex.sqrt(ex.number(2)))) / 2


def _gelu_argument(x: Expr, cubic: Expr) -> Expr:
    return ex.sqrt(2 / ex.PI) * (x + Fraction("0.044715") * cubic)


def _gelu(x: Expr, approximate: str) -> Expr:
    if approximate == "none":
        return x * _normal_cdf(x)
    return x * (1 + fn.tanh(_gelu_argument(x, x * x * x))) / 2


def _gelu_backward(grad: Expr, x: Expr, approximate: str) -> Expr:
    if approximate == "none":
        return grad * (_normal_cdf(x) + x * ex.exp(-(x * x) / 2) / ex.sqrt(2 * ex.PI))
    inner = fn.tanh(_gelu_argument(x, x * x * x))
    return grad * (1 + inner + x * (1 - inner * inner) * _gelu_argument(ONE, 3 * x * x)) / 2


def _elu_backward(grad: Expr, alpha: Expr, scale: Expr, inner: Expr, done: bool, x: Expr) -> Expr:
    slope = inner * (x + alpha * scale if done else alpha * scale * ex.exp(x * inner))
    return grad * choose(at_most(x, 0), slope, scale)


def _mish_backward(grad: Expr, x: Expr) -> Expr:
    inner = fn.tanh(fn.log_one_plus_exp(x))
    return grad * (inner + x * fn.sigmoid(x) * (1 - inner * inner))


def _logit(x: Expr, eps: Expr | None) -> Expr:
    if eps is not None and less(eps, 0) is not ex.TRUE:
        recorder().require(at_most(0, eps) & at_most(2 * eps, 1), "logit's eps is above a half")
        x = _clamp(x, eps, 1 - eps)
    return ex.log(x / (1 - x))


def _replace_specials(x: Expr, nan: Expr | None, up: Expr | None, down: Expr | None) -> Expr:
    largest = ex.rounded(Fraction(2**1023), Fraction(2**1023 - 2**15))  # It depends on the dtype.
    x = choose(equal(x, ex.INFINITY), up or largest, x)
    x = choose(equal(x, ex.MINUS_INFINITY), down or -largest, x)
    return choose(fn.is_nan(x), nan or ZERO, x)


def _shifted(x: Expr, count: Expr, direction: int) -> Expr:
    if count.op != "number" or not 0 <= count.payload < 64:
        recorder().refuse("it shifts by a count that is not a known number from 0 to 63")
    return ex.floor(x * Fraction(2) ** (direction * count.payload))


def _of_positive(name: str, x: Expr) -> Expr:
    recorder().limit(less(0, x), f"{name} gets a number that is not positive")
    return ex.function(name, x)


def _inverse_erf(x: Expr) -> Expr:
    recorder().limit(less(ex.absolute(x), 1), "erfinv gets a number outside (−1, 1)")
    return ex.function("erfinv", x)


def _soft_shrink(x: Expr, limit: Expr) -> Expr:
    recorder().require(at_most(0, limit), "softshrink gets a negative bound")
    return x - _clamp(x, -limit, limit)


ARITHMETIC: dict[str, Callable[..., Expr]] = {
    "add": lambda x, y, alpha: x + alpha * y,
    "sub": lambda x, y, alpha: x - alpha * y,
    "rsub": lambda x, y, alpha: y - alpha * x,
    "mul": ex.multiply,
    "div": _quotient,
    "floor_divide": lambda x, y: _quotient(x, y, "floor"),
    "remainder": fn.remainder,
    "fmod": lambda x, y: x - y * fn.truncated(x / y),
    **dict.fromkeys(("lshift", "ilshift", "bitwise_left_shift"), partial(_shifted, direction=1)),
    **dict.fromkeys(("rshift", "irshift", "bitwise_right_shift"), partial(_shifted, direction=-1)),
    "addcmul": lambda x, y, z, value: x + value * (y * z),
    "addcdiv": lambda x, y, z, value: x + value * (y / z),
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "neg": lambda x: -x,
    "abs": ex.absolute,
    "reciprocal": ex.reciprocal,
    "sign": fn.sign,
    "sgn": fn.sign,
    "floor": ex.floor,
    "ceil": fn.ceiling,
    "trunc": fn.truncated,
    "frac": lambda x: x - fn.truncated(x),
    "round": lambda x, places=0: fn.nearest(x * Fraction(10) ** places) / Fraction(10) ** places,
    "pow": _power,
    "sqrt": ex.sqrt,
    "rsqrt": lambda x: 1 / ex.sqrt(x),
    "hypot": lambda x, y: ex.sqrt(x * x + y * y),
    "exp": ex.exp,
    "exp2": lambda x: ex.exp(x * ex.log(ex.number(2))),
    "expm1": lambda x: ex.exp(x) - 1,
    "log": ex.log,
    "log1p": lambda x: ex.log(1 + x),
    "log2": lambda x: ex.log(x) / ex.log(ex.number(2)),
    "log10": lambda x: ex.log(x) / ex.log(ex.number(10)),
    "logaddexp": lambda x, y: ex.log(ex.exp(x) + ex.exp(y)),
    "logit": _logit,
    "xlogy": _times_log,
    "special_xlog1py": lambda x, y: _times_log(x, 1 + y),
    "special_entr": lambda x: choose(less(x, 0), ex.MINUS_INFINITY, -_times_log(x, x)),
    "erf": lambda x: ex.function("erf", x),
    "erfc": lambda x: 1 - ex.function("erf", x),
    "erfinv": _inverse_erf,
    "lgamma": partial(_of_positive, "lgamma"),
    "digamma": partial(_of_positive, "digamma"),
    "sin": lambda x: ex.function("sin", x),
    "cos": lambda x: ex.function("cos", x),
    "tan": lambda x: ex.function("sin", x) / ex.function("cos", x),
    "atan": lambda x: ex.function("atan", x),
    "asin": fn.arcsine,
    "acos": fn.arccosine,
    "sinh": lambda x: (ex.exp(x) - ex.exp(-x)) / 2,
    "cosh": lambda x: (ex.exp(x) + ex.exp(-x)) / 2,
    "tanh": fn.tanh,
    "atanh": lambda x: (ex.log(1 + x) - ex.log(1 - x)) / 2,
    "asinh": lambda x: fn.sign(x) * ex.log(ex.absolute(x) + ex.sqrt(x * x + 1)),
    "acosh": lambda x: choose(less(x, 1), ex.NAN, ex.log(x + ex.sqrt(x * x - 1))),
    "heaviside": lambda x, at_zero: choose(equal(x, 0), at_zero, fn.as_number(less(0, x))),
    "fmax": lambda x, y: choose(less(x, y) | fn.is_nan(x), y, x),
    "fmin": lambda x, y: choose(less(y, x) | fn.is_nan(x), y, x),
    "maximum": ex.maximum,
    "minimum": fn.minimum,
    "clamp": _clamp,
    "clamp_min": ex.maximum,
    "clamp_max": fn.minimum,
    "nan_to_num": _replace_specials,
    "eq": equal,
    "ne": lambda x, y: ~equal(x, y),
    "lt": less,
    "le": at_most,
    "gt": lambda x, y: less(y, x),
    "ge": lambda x, y: at_most(y, x),
    "isnan": fn.is_nan,
    "isinf": lambda x: equal(ex.absolute(x), ex.INFINITY),
    "isposinf": lambda x: equal(x, ex.INFINITY),
    "isneginf": lambda x: equal(x, ex.MINUS_INFINITY),
    "relu": lambda x: ex.maximum(x, ZERO),
    "threshold": lambda x, limit, value: choose(at_most(x, limit), value, x),
    "threshold_backward": lambda grad, x, limit: choose(at_most(x, limit), ZERO, grad),
    "leaky_relu": lambda x, slope: choose(less(0, x), x, x * slope),
    "leaky_relu_backward": lambda grad, x, slope, _: choose(less(0, x), grad, grad * slope),
    "_prelu_kernel": lambda x, slope: choose(less(0, x), x, x * slope),
    "hardtanh": _clamp,
    "hardtanh_backward": lambda grad, x, low, high: choose(
        at_most(x, low) | at_most(high, x), ZERO, grad
    ),
    "hardsigmoid": lambda x: _clamp(x + 3, ZERO, ex.number(6)) / 6,
    "hardswish": lambda x: x * _clamp(x + 3, ZERO, ex.number(6)) / 6,
    "hardsigmoid_backward": lambda grad, x: choose(less(ex.absolute(x), 3), grad / 6, ZERO),
    "hardswish_backward": lambda grad, x: choose(
        at_most(x, -3), ZERO, choose(less(x, 3), grad * (x / 3 + Fraction(1, 2)), grad)
    ),
    **dict.fromkeys(
        ("hardshrink_backward", "softshrink_backward"),
        lambda grad, x, limit: choose(at_most(ex.absolute(x), limit), ZERO, grad),
    ),
    "mish_backward": _mish_backward,
    "hardshrink": lambda x, limit: choose(at_most(ex.absolute(x), limit), ZERO, x),
    "softshrink": _soft_shrink,
    "sigmoid": fn.sigmoid,
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "silu": lambda x: x * fn.sigmoid(x),
    "silu_backward": lambda grad, x: grad * fn.sigmoid(x) * (1 + x * (1 - fn.sigmoid(x))),
    "mish": lambda x: x * fn.tanh(fn.log_one_plus_exp(x)),
    "softplus": lambda x, beta, limit: choose(
        less(limit, x * beta), x, fn.log_one_plus_exp(x * beta) / beta
    ),
    "softplus_backward": lambda grad, x, beta, limit: choose(
        less(limit, x * beta), grad, grad * fn.sigmoid(x * beta)
    ),
    "elu": lambda x, alpha, scale, inner: (
        scale * choose(less(0, x), x, alpha * (ex.exp(x * inner) - 1))
    ),
    "elu_backward": _elu_backward,
    "celu": lambda x, alpha: choose(less(0, x), x, alpha * (ex.exp(x / alpha) - 1)),
    "gelu": _gelu,
    "gelu_backward": _gelu_backward,
}
LOGIC: dict[str, Callable[..., Expr]] = {
    "and": lambda x, y: x & y,
    "or": lambda x, y: x | y,
    "xor": lambda x, y: ~fn.same(x, y),
    "not": ex.negation,
}


def _register(name: str, function: Callable[..., Expr], read: Callable[[Expr], Expr]) -> None:
    def on_elements(*operands: Any) -> Expr:
        return function(*(read(value) if isinstance(value, Expr) else value for value in operands))

    rule(name)(lambda *operands: each(on_elements, *operands))


def _only_conditions(value: Expr) -> Expr:
    if value.kind != "logical":
        recorder().refuse("it applies &, |, ^ or ~ to integers")
    return value


for _name, _function in ARITHMETIC.items():
    _register(_name, _function, fn.as_number)
for _name, _function in LOGIC.items():
    _register(f"logical_{_name}", _function, fn.as_condition)
    _register(f"bitwise_{_name}", _function, _only_conditions)

rule("log_sigmoid_backward")(lambda grad, x, _: each(lambda g, v: g * fn.sigmoid(-v), grad, x))
rule("log_sigmoid_forward")(lambda x: (each(lambda v: -fn.log_one_plus_exp(-v), x), None))
rule("clone", "_to_copy", "lift_fresh_copy")(lambda x, *_: x)
rule("copy", "fill", "full", "full_like")(lambda _, value, *__: value)
rule("new_full")(lambda _, __, value, *___: value)
rule("scalar_tensor")(lambda value, *_: value)
rule("zero", "zeros", "zeros_like", "new_zeros", "_efficientzerotensor")(lambda *_: ZERO)
rule("ones", "ones_like", "new_ones")(lambda *_: ONE)


@rule("where")
def where(condition: Elements, then: Any, otherwise: Any) -> Elements:
    def on_elements(holds: Expr, one: Expr, other: Expr) -> Expr:
        if "logical" in (one.kind, other.kind) and one.kind != other.kind:
            one, other = fn.as_number(one), fn.as_number(other)
        return choose(fn.as_condition(holds), one, other)

    return each(on_elements, condition, then, otherwise)


@rule("masked_fill")
def masked_fill(values: Elements, mask: Elements, value: Any) -> Elements:
    return where(mask, value, values)


@rule("_assert_async")
def assertion(condition: Elements, message: str = "an assertion fails") -> None:
    recorder().require(fn.as_condition(condition.item()), f"torch raises an error ({message})")


def _huber(gap: Expr, delta: Expr) -> Expr:
    recorder().require(less(0, delta), "huber_loss gets a delta that is not positive")
    size = ex.absolute(gap)
    return choose(less(size, delta), gap * gap / 2, delta * (size - delta / 2))


def _smooth_l1(gap: Expr, beta: Expr) -> Expr:
    recorder().limit(less(0, beta), "smooth_l1_loss gets a beta that is not positive")
    size = ex.absolute(gap)
    return choose(less(size, beta), gap * gap / (2 * beta), size - beta / 2)


def _binary_cross_entropy(p: Expr, y: Expr) -> Expr:
    for value in (p, y):
        inside = at_most(0, value) & at_most(value, 1)
        recorder().require(inside, "binary_cross_entropy gets a value outside [0, 1]")
    lowest = ex.number(-100)
    return (y - 1) * ex.maximum(ex.log(1 - p), lowest) - y * ex.maximum(ex.log(p), lowest)


def _with_logits(x: Expr, y: Expr, positive: Expr) -> Expr:
    return (1 - y) * x + (1 + (positive - 1) * y) * fn.log_one_plus_exp(-x)


def loss_terms(name: str, x: Elements, y: Elements, *options: Any) -> Elements:
    """The terms of a loss that compares two tensors, before they are reduced."""
    x, y = numbers(x), numbers(y)
    weight, positive = (ONE if option is None else option for option in (*options, None, None)[:2])
    match name:
        case "mse_loss":
            return each(lambda a, b: ex.power(a - b, 2), x, y)
        case "huber_loss":
            return each(lambda a, b: _huber(a - b, options[0]), x, y)
        case "smooth_l1_loss":
            return each(lambda a, b: _smooth_l1(a - b, options[0]), x, y)
        case "soft_margin_loss":
            return each(lambda a, b: fn.log_one_plus_exp(-(a * b)), x, y)
        case "binary_cross_entropy":
            return each(lambda a, b, w: w * _binary_cross_entropy(a, b), x, y, weight)
    return each(lambda a, b, w, p: w * _with_logits(a, b, p), x, y, weight, positive)


def loss_slopes(name: str, x: Elements, y: Elements, *options: Any) -> Elements:
    """The derivatives of :func:`loss_terms` with respect to ``x``."""
    x, y = numbers(x), numbers(y)
    match name:
        case "mse_loss":
            return each(lambda a, b: 2 * (a - b), x, y)
        case "huber_loss":
            return each(lambda a, b: _clamp(a - b, -options[0], options[0]), x, y)
        case "smooth_l1_loss":
            return each(lambda a, b: _clamp((a - b) / options[0], -ONE, ONE), x, y)
        case "soft_margin_loss":
            return each(lambda a, b: -b * fn.sigmoid(-(a * b)), x, y)
    weight = ONE if options[0] is None else options[0]
    floor = ex.rounded(Fraction(1, 10**12), Fraction(1, 10**18))  # torch keeps it as a float32.
    return each(lambda a, b, w: w * (a - b) / ex.maximum((1 - a) * a, floor), x, y, weight)
