"""The density of the beta distribution and its derivatives in x, in float64.

The large terms of `x**a * (1 - x)**b / beta(a, b)` are cancelled by Stirling's formula. What is
left is the exponential of a deviance, which is found to more than a float's precision.
"""

import math

import loopwise as lw
from loopwise import xp
from loopwise.special import _pairs
from loopwise.special._betaln import corrections, positive_betaln
from loopwise.special._pairs import Pair, exact_product, exact_sum
from loopwise.special._stirling import LOG_SQRT_TWO_PI
from loopwise.special._wrapping import Number

Three = tuple[Number, Number, Number]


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


def peak(a: Number, b: Number) -> Number:
    """The greatest value of `x**a * (1 - x)**b / beta(a, b)`."""
    return xp.sqrt(a * share(b, a) / (2 * math.pi)) * xp.exp(-corrections(a, b))


def density(a: Number, b: Number, x: Number, order: int) -> Number:
    """A derivative of the density, for 0 < x < 1."""
    y = 1 - x
    # A parameter below 1 is raised by one, which changes the beta function by a share.
    p, q = a + 1 if a < 1 else a, b + 1 if b < 1 else b
    factor = (share(a, b) if a < 1 else 1.0) * (share(b, p) if b < 1 else 1.0)
    log_x, log_y = xp.log(x), xp.log1p(-x)
    high, low = deviance(p, q, x)
    log_peak = 0.5 * xp.log(p * share(q, p)) - LOG_SQRT_TWO_PI - corrections(p, q)
    logarithm = log_peak - low - high - (2 if a < 1 else 1) * log_x - (2 if b < 1 else 1) * log_y
    if order == 0:
        return _times_exp(factor, logarithm)

    # Leibniz's rule cancels near the peak of a narrow density. Jacobi's recurrence cancels near
    # an end, if a power of x or of y has been differentiated away.
    if min(a, b) < order + 2:
        a_size, b_size = lw.stop_gradient(max(a, 1.0)), lw.stop_gradient(max(b, 1.0))
        total = 0.0
        for in_x, in_y in [(k, order - k) for k in range(order + 1)]:
            weight = math.comb(order, in_x) * (-1) ** in_y * factor
            weight *= _falling(a, in_x, a_size) * _falling(b, in_y, b_size)
            sizes = in_x * (xp.log(a_size) - log_x) + in_y * (xp.log(b_size) - log_y)
            total += _times_exp(weight, logarithm + sizes)
        return total
    gap, spread = shortfall(a, b, x), a * x * y + b * x * y
    size = lw.stop_gradient(abs(gap) + xp.sqrt(spread) + 1)
    before, now = 0.0, 1.0
    for k in range(order):
        along, across = gap - (k + 1) * (y - x), k * (spread - (k + 1) * x * y)
        before, now = now, along / size * now - across / size / size * before
    return _times_exp(now, logarithm + order * (xp.log(size) - log_x - log_y))


def _falling(a: Number, count: int, size: Number) -> Number:
    """`(a - 1) (a - 2) ... (a - count) / size**count`."""
    return math.prod([(a - k) / size for k in range(1, count + 1)])


def _times_exp(factor: Number, logarithm: Number) -> Number:
    """The exponential alone may be out of range."""
    root = xp.exp(min(logarithm / 2, 709.0))
    return root * factor * root


def density_at_zero(a: Number, b: Number, order: int) -> Number:
    """The finite part of a derivative of the density as x falls to 0, for `a <= order + 1`.

    That is the limit if `a` is an integer, and otherwise has the sign of the infinite limit.
    """
    weight = 1.0
    for k in range(1, order + 1):
        if k < a or a != xp.floor(a):
            weight *= a - k
        else:
            weight *= k / (k - a + 1) * (k - a + 1 - b)
    return weight * xp.exp(-positive_betaln(a, b))
