"""Arithmetic, comparisons and the elementary functions, as formulas for scalars."""

import math
from typing import Any

import loopwise as lw
from loopwise import xp
from loopwise._ir.ops import primitives as op
from loopwise._neural.activations import scaled
from loopwise._neural.toolkit import whole_power
from loopwise._trace.builder import emit
from loopwise._trace.scalars import convert, kind_of, wrap
from loopwise.torch._aten.entrywise import enter, is_float, require
from loopwise.torch._aten.table import aten, implements


def _add(a: Any, b: Any, alpha: Any = 1) -> Any:
    return a + scaled(b, alpha)


def _subtract(a: Any, b: Any, alpha: Any = 1) -> Any:
    return a - scaled(b, alpha)


def _divisor(b: Any) -> Any:
    if not is_float(b):
        require(xp.not_equal(b, 0), "ZeroDivisionError")
    return b


def _divide(a: Any, b: Any, *, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor":
        return xp.floor_divide(a, _divisor(b))
    return xp.trunc(a / b) if is_float(a) else xp.floor_divide(a - xp.fmod(a, _divisor(b)), b)


def _remainder(a: Any, b: Any) -> Any:
    """Unlike in Python, a zero has the sign of `a`."""
    rest = xp.fmod(a, _divisor(b))
    return xp.where((rest != 0) & xp.not_equal(rest < 0, b < 0), rest + b, rest)


def _flat_where(is_flat: Any, x: Any) -> Any:
    """For points without a derivative, where torch says 0."""
    return xp.where(is_flat, lw.stop_gradient(x), x)


def _power(x: Any, n: Any) -> Any:
    if is_float(x):  # not `**`, which rounds twice for some constant exponents
        dtype, n = kind_of(x).dtype, _flat_where((x == 0) & (n == 0), n)
        return wrap(emit(op.power, convert(x, dtype), convert(n, dtype)))
    return whole_power(x, n)


def _round(x: Any, *, decimals: int = 0) -> Any:
    if not decimals:
        return xp.round(x)
    unit = 10.0 ** abs(decimals)
    return xp.round(x * unit) / unit if decimals > 0 else xp.round(x / unit) * unit


def sign(x: Any) -> Any:
    """NaN has the sign 0."""
    return xp.astype(x > 0, x.dtype) - xp.astype(x < 0, x.dtype)


def clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    return xp.clip(x, min, max)


def _lerp(start: Any, end: Any, weight: Any) -> Any:
    """From the nearer end, so that both are met exactly."""
    gap = end - start
    return xp.where(abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))


def _logaddexp2(a: Any, b: Any) -> Any:
    high, low = xp.where(a > b, a, b), xp.where(a > b, b, a)
    return xp.where(xp.isinf(a) & (a == b), a, high + xp.log1p(xp.exp2(low - high)) / math.log(2))


_AS_IN_XP = """abs acos acosh asin asinh atan atanh bitwise_and bitwise_left_shift bitwise_or
bitwise_right_shift bitwise_xor ceil cos cosh erf erfc exp exp2 expm1 floor hypot lgamma
log log10 log1p log2 logaddexp maximum minimum nextafter reciprocal sin sinh sqrt tan tanh trunc"""
_TESTS = "isinf isnan logical_and logical_not logical_or logical_xor signbit"

enter({name: getattr(xp, name) for name in _AS_IN_XP.split()})
enter({name: getattr(xp, name) for name in _TESTS.split()}, promotes=False)
enter(
    {
        "add": _add,
        "sub": _subtract,
        "rsub": lambda a, b, alpha=1: _subtract(b, a, alpha),
        "mul": xp.multiply,
        "div": _divide,
        "floor_divide": lambda a, b: _divide(a, b, rounding_mode="floor"),
        "remainder": _remainder,
        "fmod": lambda a, b: xp.fmod(a, _divisor(b)),
        "pow.Tensor_Tensor pow.Scalar": _power,
        "neg": xp.negative,
        "rsqrt": lambda x: 1 / xp.sqrt(x),
        "addcmul": lambda x, a, b, *, value=1: x + scaled(a, value) * b,
        "addcdiv": lambda x, a, b, *, value=1: x + scaled(a, value) / b,
        "lerp": _lerp,
        "atan2": lambda a, b: _flat_where((a == 0) & (b == 0), xp.atan2(a, b)),
        "copysign": lambda a, b: xp.copysign(abs(a), b),
        "logaddexp2": _logaddexp2,
        "deg2rad": lambda x: x * (math.pi / 180),
        "rad2deg": lambda x: x * (180 / math.pi),
        "round": _round,
        "frac": lambda x: x - xp.trunc(x),
        "sign sgn": sign,
        "angle": lambda x: xp.where(x < 0, math.pi, xp.where(xp.isnan(x), lw.stop_gradient(x), 0)),
        "heaviside": lambda x, value: xp.where(x == 0, value, xp.astype(x > 0, x.dtype)),
        "clamp clamp_min": clamp,
        "clamp_max": lambda x, max: clamp(x, max=max),
        "fmax": lambda a, b: xp.where((a >= b) | xp.isnan(b), a, b),
        "fmin": lambda a, b: xp.where((a <= b) | xp.isnan(b), a, b),
        "bitwise_not": xp.bitwise_invert,
        "__lshift__": xp.bitwise_left_shift,
        "__rshift__": xp.bitwise_right_shift,
        "eq": xp.equal,
        "ne": xp.not_equal,
        "lt": xp.less,
        "le": xp.less_equal,
        "gt": xp.greater,
        "ge": xp.greater_equal,
    }
)
enter(
    {
        "frexp.Tensor": xp.frexp,
        "isposinf": lambda x: xp.isinf(x) & (x > 0),
        "isneginf": lambda x: xp.isinf(x) & (x < 0),
    },
    promotes=False,
)


@implements(aten.where.self)
def _where(condition: Any, a: Any, b: Any, *, result: Any) -> Any:
    a, b = (xp.astype(x, result.dtype, copy=False) for x in (a, b))
    return xp.where(condition, a, b)


@implements(aten.pow.Tensor_Scalar)
def _fixed_power(x: Any, n: Any, *, result: Any) -> Any:
    x = xp.astype(x, result.dtype, copy=False)
    if n < 0 and result.dtype.kind != "f":
        raise RuntimeError("Integers to negative integer powers are not allowed.")
    if abs(n) == 0.5:  # which differs from a power at -0 and -inf
        return xp.sqrt(x) if n > 0 else 1 / xp.sqrt(x)
    return x**n


@implements(aten.ldexp.Tensor)
def _ldexp(x: Any, n: Any, *, result: Any) -> Any:
    x = xp.astype(x, result.dtype, copy=False)
    return x * xp.exp2(n) if n.dtype.kind == "f" else xp.ldexp(x, n)


@implements(aten.gcd, promotes=True)
def _gcd(a: Any, b: Any) -> Any:
    def step(pair: Any) -> Any:
        a, b = pair
        return xp.where(b == 0, a, b), xp.fmod(a, xp.where(b == 0, 1, b))

    start = tuple(xp.broadcast_arrays(abs(a), abs(b)))
    return lw.while_loop(lambda pair: xp.any(pair[1] != 0), step, start)[0]


@implements(aten.lcm, promotes=True)
def _lcm(a: Any, b: Any) -> Any:
    divisor = _gcd(a, b)
    return abs(a // xp.where(divisor == 0, 1, divisor) * b)
