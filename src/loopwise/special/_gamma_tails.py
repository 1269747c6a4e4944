"""The two tails of the gamma distribution, P and Q, and their derivatives, in float64.

The methods are divided much as by Gil, Segura and Temme (2012). Each finds the tail that is small.
The sums run backwards from a length that is known beforehand, which needs no division, and never
ends early at a whole `a`. `order` says how many derivatives in `a` the length must allow for.
"""

import functools
import math

import numpy as np

import loopwise as lw
from loopwise import xp
from loopwise.special._gamma_coefficients import TEMME
from loopwise.special._gamma_density import (
    density,
    derivative,
    height,
    log_peak,
    peak,
    plain_weight,
)
from loopwise.special._normal import erfcx
from loopwise.special._stirling import lgamma1p
from loopwise.special._wrapping import Number

# The uniform expansion serves from this `a`, and between these multiples of it, where |eta| < 1.
_LARGE, _LOWEST, _HIGHEST = 12.0, 0.31, 2.35
_TEMME = np.array(TEMME)


@lw.custom_jvp
def tail(a: Number, x: Number, *, upper: bool = False, in_a: int = 0, in_x: int = 0) -> Number:
    """P or Q. Derivatives are always those of P."""
    if not (0 < a < math.inf and 0 < x < math.inf):
        if not (a >= 0 and x >= 0) or a == x:
            return math.nan
        if in_a + in_x == 0:
            return 1.0 if (x < a) == upper else 0.0
        if max(a, x) == math.inf or (x == 0 and in_x == 0):
            return 0.0
    if in_x:
        return density(a, x, in_a, in_x - 1)
    if in_a:
        return derivative(functools.partial(_varying_part, order=in_a), in_a)(a, x)
    return tail_and_weight(a, x, upper)[0]


@tail.defjvp
def _(
    primals: tuple[Number, Number],
    tangents: tuple[Number, Number],
    *,
    upper: bool = False,
    in_a: int = 0,
    in_x: int = 0,
) -> tuple[Number, Number]:
    change = (
        tail(*primals, in_a=in_a + 1, in_x=in_x) * tangents[0]
        + tail(*primals, in_a=in_a, in_x=in_x + 1) * tangents[1]
    )
    return tail(*primals, upper=upper, in_a=in_a, in_x=in_x), -change if upper else change


def _varying_part(a: Number, x: Number, order: int) -> Number:
    """P or P - 1, in a form that can be differentiated."""
    if a < 1 and x < 1:
        return x**a * xp.exp(-lgamma1p(a)) * (1 + alternating(a, x, order))
    if a < 1:
        top, factor = 1.0, plain_weight(a, x)
    else:
        top, factor = peak(a, x), height(a)
    if _is_central(a, x):
        return top * _uniform(a, x, _eta((x - a) / a, order), factor, order)
    return top * (factor * (_series(a, x, order) if x < a else -_fraction(a, x, order)))


def tail_and_weight(a: Number, x: Number, upper: bool, lift: Number = 0.0) -> tuple[Number, Number]:
    """A tail, and `x**a exp(-x) / gamma(1 + a)`, for finite and positive `a` and `x`.

    Where `1 <= a` and `x < a`, P and the weight can be kept from underflow by a factor `exp(lift)`.
    """
    if a < 1:
        exponent, top, factor = 0.0, 1.0, plain_weight(a, x)
        if x < 1:
            power, series = factor * xp.exp(x), alternating(a, x, 0)
            if upper:
                return -xp.expm1(a * xp.log(x) - lgamma1p(a)) - power * series, factor
            return min(power + power * series, 1.0), factor
    else:
        exponent, low = log_peak(a, x)
        top, factor = xp.exp(exponent + lift) * (1 + low), height(a)
    if _is_central(a, x):
        part = _uniform(a, x, xp.copysign(xp.sqrt(-2 * exponent / a), x - a), factor, 0)
    else:
        part = factor * (_series(a, x, 0) if x < a else -_fraction(a, x, 0))
    small = top * abs(part)
    return 1 - small if (x < a) == upper else small, top * factor


def _is_central(a: Number, x: Number) -> Number:
    return a >= _LARGE and _LOWEST * a < x < _HIGHEST * a


def alternating(a: Number, x: Number, order: int) -> Number:
    """P over `x**a / gamma(1 + a)`, less 1, for `x < 1` (DLMF 8.7.1)."""
    total = xp.zeros_like(x)
    for k in range(18 + order, 0, -1):
        total = (total + 1 / (a + k)) * (-x / k)
    return a * total


def _series(a: Number, x: Number, order: int) -> Number:
    """P over the weight (DLMF 8.7.1)."""
    length = xp.ceil(lw.stop_gradient(min(8 + 10 * xp.sqrt(x), 43 if a < _LARGE else 32)))
    length += 3 * order
    scale = lw.stop_gradient(1 / (a + length))
    above = below = xp.ones_like(x)
    while length > 0:
        below *= (a + length) * scale
        above = below + x * scale * above
        length -= 1
    return above / below


def _fraction(a: Number, x: Number, order: int) -> Number:
    """Q over the weight, for `x >= 1`, by the even part of Legendre's fraction (DLMF 8.9.2)."""
    length = xp.ceil(lw.stop_gradient((9 + 90 / x + 16 / xp.sqrt(x)) * (1 + min(order, 8) / 4)))
    scale = lw.stop_gradient(1 / (x + length))
    above, below = (x - a + (2 * length + 1)) * scale, xp.ones_like(x)
    while length > 0:
        numerator = (length * scale) * ((a - length) * scale)
        above, below = (x - a + (2 * length - 1)) * scale * above + numerator * below, above
        length -= 1
    return a * (scale * below / above)


def _eta(mu: Number, order: int) -> Number:
    """`sqrt(2 mu - 2 log(1 + mu))` with the sign of `mu`, in a form that is smooth at 0."""
    inverse = 1 / (2 + mu)
    s, total = mu * inverse, 0.0
    for k in range(59 + 6 * order, 1, -2):  # (atanh(s) - s) / s**3
        total = total * (s * s) + 1 / k
    return mu * xp.sqrt(2 * inverse * (1 - 2 * s * inverse * total))


def _uniform(a: Number, x: Number, eta: Number, factor: Number, order: int) -> Number:
    """P or -Q over the peak, by Temme's expansion (DLMF 8.12), summed in powers of `eta`."""
    total, last, before, inverse = 0.0, 0.0, 0.0, 1 / a
    powers = range(min(32 + 4 * order, len(TEMME) - 1), 0, -1)
    # A tuple is unrolled, which runs faster, but is slow to compile when differentiated.
    for k in powers if order else tuple(powers):
        last, before = _TEMME[k] + (k + 1) * inverse * before, last
        total = total * eta + last
    side = -1.0 if x < a else 1.0
    return -0.5 * side * erfcx(side * eta * xp.sqrt(0.5 * a)) - factor * total
