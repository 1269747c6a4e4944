"""The density of the beta distribution, in float64.

The large terms of `x**a * (1 - x)**b / beta(a, b)` are cancelled by Stirling's formula. What is
left is the exponential of a deviance, which is found to more than a float's precision.
"""

import math

import loopwise as lw
from loopwise import xp
from loopwise.special import _pairs
from loopwise.special._betaln import corrections
from loopwise.special._gamma_differences import lgamma_rise
from loopwise.special._pairs import Pair, exact_product, exact_sum
from loopwise.special._polynomials import horner
from loopwise.special._stirling import lgamma1p
from loopwise.special._wrapping import Number

Three = tuple[Number, Number, Number]

_SMOOTH = 12  # a power this high outlasts any derivative that is likely to be taken


@lw.custom_jvp
def share(a: Number, b: Number) -> Number:
    """`a / (a + b)`. The quotient's own derivative cancels if `b` is the smaller by far."""
    return 1 / (1 + b / a) if a > b else (a / b) / (1 + a / b)


@share.defjvp
def _(primals: Pair, tangents: Pair) -> Pair:
    (a, b), (da, db) = primals, tangents
    return share(a, b), share(b, a) / (a + b) * da - share(a, b) / (a + b) * db


@lw.custom_jvp
def shortfall(a: Number, b: Number, x: Number) -> Number:
    """`a - (a + b) x`, which is positive below the mean. DiDonato and Morris call it lambda."""
    scale = _scale(a, b)
    return _means(a / scale, b / scale, x)[2][0] * scale


@shortfall.defjvp
def _(primals: Three, tangents: Three) -> Pair:
    (a, b, x), (da, db, dx) = primals, tangents
    return shortfall(a, b, x), (1 - x) * da - x * db - (a + b) * dx


@lw.custom_jvp
def deviance(a: Number, b: Number, x: Number) -> Pair:
    """`-log(x**a * (1 - x)**b)`, less its least value, for `a` and `b` of 1 or more."""
    scale = _scale(a, b)
    a, b = a / scale, b / scale
    of_a, of_b, (gap, gap_low) = _means(a, b, x)
    left = _pairs.deviance(a, of_a, (-gap, -gap_low))
    right = _pairs.deviance(b, of_b, (gap, gap_low))
    high, low = exact_sum(left[0], right[0])
    # The exponential of anything so large is 0, and its low part alone could overflow one.
    if high * scale > 1e9:
        return 1e9, 0.0
    return high * scale, (low + left[1] + right[1]) * scale


@deviance.defjvp
def _(primals: Three, tangents: Three) -> tuple[Pair, Pair]:
    (a, b, x), (da, db, dx) = primals, tangents
    gap = shortfall(a, b, x)
    in_a = xp.log1p(-gap / a) if abs(gap) < a / 2 else xp.log(x) + xp.log1p(b / a)
    in_b = xp.log1p(gap / b) if abs(gap) < b / 2 else xp.log1p(-x) + xp.log1p(a / b)
    change = -(in_a * da + in_b * db + gap / (x * (1 - x)) * dx)
    return deviance(a, b, x), (change, xp.zeros_like(change))


def _scale(a: Number, b: Number) -> Number:
    """A power of two that leaves room for exact products."""
    return 2.0**64 if max(a, b) > 1e290 else 1.0


def _means(a: Number, b: Number, x: Number) -> tuple[Pair, Pair, Pair]:
    """`(a + b) x`, `(a + b) (1 - x)`, and `a` less the first."""
    total, total_low = exact_sum(a, b)
    first, second = exact_product(total, x)
    third, fourth = exact_product(total_low, x)
    middle, middle_low = exact_sum(second, third)
    lowest = middle_low + fourth
    return (
        (first, middle),
        _less(total, first, _less(total_low, second, (third, fourth)), sign=-1),
        _less(a, first, (middle, lowest)),
    )


def _less(x: Number, y: Number, z: Pair, *, sign: int = 1) -> Pair:
    """`x - y - sign * z`, to the precision of a pair however much of it cancels."""
    high, low = exact_sum(x, -y)
    high, lower = exact_sum(high, -sign * z[0])
    return exact_sum(high, (low + lower) - sign * z[1])


def variance(a: Number, b: Number) -> Number:
    """`a b / (a + b)`, which is about the variance of the shortfall."""
    small, large = (a, b) if a < b else (b, a)
    return small * share(large, small)


def peak(a: Number, b: Number) -> Number:
    """The greatest value of `x**a * (1 - x)**b / beta(a, b)`."""
    return xp.sqrt(variance(a, b) / (2 * math.pi)) * xp.exp(-corrections(a, b))


def density(a: Number, b: Number, x: Number) -> Number:
    """For finite `a` and `b` and `0 <= x <= 1`, in forms that are fit to be differentiated."""
    log_x, log_y = xp.log(x), xp.log1p(-x)
    if min(a, b) >= _SMOOTH:
        high, low = deviance(a, b, x)
        logarithm = xp.log(peak(a, b)) - low - log_x - log_y - high
        return xp.exp(logarithm) if 0 < x < 1 and logarithm > -746 else 0.0

    # The logarithm's derivatives would cancel near an end, so a low power is kept as a power.
    p, q, t, u, log_u = (a, b, x, 1 - x, log_y) if a < b else (b, a, 1 - x, x, log_x)
    size = lw.stop_gradient(1.0 if q < _SMOOTH else q)
    # With both parameters raised by one, the gamma functions have no poles.
    factor = variance(p, q)
    logarithm = lgamma_rise(1 + q, p) - lgamma1p(p) + p * xp.log((1 + q) / size)
    if q < _SMOOTH:
        factor *= _power(u, q)
    else:
        logarithm += (q - 1) * log_u
    if logarithm < -1400:
        return 0.0
    root = xp.exp(logarithm / 2)  # the whole may underflow where the density does not
    return _power(t * size, p) * (factor * size * root * root)


@lw.custom_jvp
def _power(x: Number, c: Number, *, in_x: int = 0, in_c: int = 0) -> Number:
    """A derivative of `x**(c - 1)`, or its limit at `x` = 0."""
    # Each derivative in x brings a factor c - k. Their product is expanded in a change of c.
    series = [1.0] + [0.0] * in_c
    for k in range(1, in_x + 1):
        series = [(c - k) * now + low for now, low in zip(series, [0.0, *series[:-1]], strict=True)]
    power = x ** (c - (in_x + 1))
    logarithm = xp.log(x) if x > 0 else -1e30  # the limit has the sign of the highest power
    factor = horner(logarithm, tuple([math.perm(in_c, k) * series[k] for k in range(in_c, -1, -1)]))
    if x == 0 and in_c and power == 1:
        return factor * math.inf
    return 0.0 if factor == 0 else factor * power


@_power.defjvp
def _(primals: Pair, tangents: Pair, *, in_x: int = 0, in_c: int = 0) -> Pair:
    return _power(*primals, in_x=in_x, in_c=in_c), (
        _power(*primals, in_x=in_x + 1, in_c=in_c) * tangents[0]
        + _power(*primals, in_x=in_x, in_c=in_c + 1) * tangents[1]
    )
