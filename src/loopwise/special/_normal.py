"""The normal distribution, and the error function's inverse and scaled complement."""

import math
from typing import Any

import loopwise as lw
from loopwise import xp
from loopwise.special._fits import (
    ERFCX,
    ERFCX_CENTRE,
    ERFINV_FAR,
    ERFINV_FAR_SEAM,
    ERFINV_MIDDLE,
    ERFINV_SEAM,
    ERFINV_TAIL,
)
from loopwise.special._polynomials import polynomial, rational
from loopwise.special._wrapping import Number, in_float64, public


@public
def ndtr(x: Number) -> Number:
    """The probability that a standard normal variable is less than `x`."""
    return in_float64(_ndtr, x)


@public
def ndtri(p: Number) -> Number:
    """The `x` at which `ndtr(x)` is `p`."""
    return in_float64(_ndtri, p)


@public
def erfinv(y: Number) -> Number:
    """The `x` at which `erf(x)` is `y`."""
    return in_float64(_erfinv, y)


@public
def erfcx(x: Number) -> Number:
    """`exp(x**2) * erfc(x)`, which does not underflow for large `x`."""
    return in_float64(_erfcx, x)


def _ndtr(x: Number) -> Number:
    return 0.5 * xp.erfc(-math.sqrt(0.5) * x)


def _erfinv_factor(complement: Number) -> Number:
    """`erfinv(y) / y` from `1 - y**2`, as in Giles's *Approximating the erfinv function*."""
    w = -xp.log(complement)
    if w <= ERFINV_SEAM:
        return rational(w, ERFINV_MIDDLE)
    if w <= ERFINV_FAR_SEAM:
        return rational(xp.sqrt(w) - math.sqrt(ERFINV_SEAM), ERFINV_TAIL)
    return w if w == math.inf else rational(xp.sqrt(w) - math.sqrt(ERFINV_FAR_SEAM), ERFINV_FAR)


@lw.custom_jvp
def _erfinv(y: Number) -> Number:
    return y * _erfinv_factor((1 - y) * (1 + y))


@_erfinv.defjvp
def _erfinv_change(primals: Any, tangents: Any) -> Any:
    x = _erfinv(*primals)
    return x, tangents[0] * (math.sqrt(math.pi) / 2 * xp.exp(x * x))


@lw.custom_jvp
def _ndtri(p: Number) -> Number:
    return math.sqrt(8) * (p - 0.5) * _erfinv_factor(4 * p * (1 - p))


@_ndtri.defjvp
def _ndtri_change(primals: Any, tangents: Any) -> Any:
    x = _ndtri(*primals)
    return x, tangents[0] * (math.sqrt(2 * math.pi) * xp.exp(x * x / 2))


@lw.custom_jvp
def _erfcx(x: Number, *, order: int = 0) -> Number:
    """Or its derivative of that order."""
    if order:
        return _erfcx_derivative(x, order)
    reciprocal = 1 / (abs(x) + ERFCX_CENTRE)
    value = reciprocal * polynomial(1 - 2 * ERFCX_CENTRE * reciprocal, ERFCX)
    return 2 * xp.exp(x * x) - value if x < 0 else value


@_erfcx.defjvp
def _erfcx_change(primals: Any, tangents: Any, *, order: int = 0) -> Any:
    return _erfcx(*primals, order=order), tangents[0] * _erfcx(*primals, order=order + 1)


def _erfcx_derivative(x: Number, order: int) -> Number:
    """By `y[n + 1] = 2 x y[n] + 2 n y[n - 1]` (DLMF 7.18.7), in the direction that is stable."""
    value = _erfcx(x)
    if not x > 3 / math.sqrt(order):
        before, value = value, 2 * x * value - 2 / math.sqrt(math.pi)
        for n in range(1, order):
            before, value = value, 2 * x * value + 2 * n * before
        return value
    ratio = 0.0
    for n in range(32 * order + 12, 0, -1):
        ratio = -n / (x - ratio / 2)
        if n <= order:
            value *= ratio
    return value
