"""The regularised incomplete beta function.

The tail on one side of the mean comes from a power series if its parameter is below 1, from a
quadrature near the peak if both parameters are large, and otherwise from the continued fraction of
DiDonato and Morris (1992). Each of them takes a bounded number of steps.

Derivatives in x are the density's. Those in the parameters go through the steps, which then run on
until the derivatives have converged too.
"""

import math
from typing import Any

import loopwise as lw
from loopwise import xp
from loopwise.special._beta_density import (
    Three,
    density,
    deviance,
    peak,
    share,
    shortfall,
    variance,
)
from loopwise.special._gamma_differences import Two, lgamma_rise
from loopwise.special._stirling import lgamma1p, log1pmx
from loopwise.special._wrapping import Number, in_float64, public

_MOST_STEPS = 2000
_TOLERANCE = 2.0**-54
# Each derivative of a late term is some ten times the last, so this leaves room for several.
_SLOPE_TOLERANCE = 1e-24
_LARGE = 1000.0  # at the mean of such parameters, the fraction takes about a hundred steps
_LARGE_FOR_SLOPES = 100.0  # its derivatives begin to cancel sooner
_NEAR_PEAK = 4.0  # a deviance: nearly three standard deviations


@public
def betainc(a: Number, b: Number, x: Number) -> Number:
    """The regularised incomplete beta function, for `a, b >= 0` and `0 <= x <= 1`.

    It is the distribution function of the beta distribution. A parameter of 0 or inf gives the
    limit, and NaN if both are the same. Derivatives at `x` = 0 and 1 are limits from inside, and
    inf or NaN where those are not finite.
    """
    return in_float64(_betainc, a, b, x)


def _betainc(a: Number, b: Number, x: Number) -> Number:
    return _up_to(a, b, lw.stop_gradient(x)) + _onwards(a, b, x)


def _is_defined(a: Number, b: Number, x: Number) -> Number:
    return a >= 0 and b >= 0 and 0 <= x <= 1 and not (a == b and (a == 0 or a == math.inf))


@lw.custom_jvp
def _onwards(a: Number, b: Number, x: Number, *, in_a: int = 0, in_b: int = 0) -> Number:
    """The integral from where `x` stands to where it moves, or a derivative in the parameters.

    Though it is 0, it has all the derivatives that involve `x`.
    """
    return xp.zeros_like(x) if _is_defined(a, b, x) else math.nan


@_onwards.defjvp
def _(primals: Three, tangents: Three, *, in_a: int = 0, in_b: int = 0) -> Two:
    (a, b, x), (da, db, dx) = primals, tangents
    slope: Any = density
    for argument in [0] * in_a + [1] * in_b:
        slope = lw.grad(slope, argument)
    value = _onwards(a, b, x, in_a=in_a, in_b=in_b)
    in_x = slope(a, b, x) if _is_defined(a, b, x) and max(a, b) < math.inf else value
    return value, (
        _onwards(a, b, x, in_a=in_a + 1, in_b=in_b) * da
        + _onwards(a, b, x, in_a=in_a, in_b=in_b + 1) * db
        + in_x * dx
    )


@lw.custom_jvp
def _up_to(a: Number, b: Number, x: Number) -> Number:
    """The function, at an `x` that stands still."""
    return _integral(a, b, x, False)


@_up_to.defjvp
def _(primals: Three, tangents: Three) -> Two:
    in_a, in_b = lw.grad(lambda a, b: _integral(a, b, primals[2], True), (0, 1))(*primals[:2])
    return _up_to(*primals), in_a * tangents[0] + in_b * tangents[1]


def _integral(a: Number, b: Number, x: Number, for_slopes: bool) -> Number:
    if not (_is_defined(a, b, x) and 0 < x < 1 and max(a, b) < math.inf):
        return x if x == 0 or x == 1 else float(a < b)
    is_upper = shortfall(max(a, 1.0), max(b, 1.0), x) < 0
    p, q, t, u = (b, a, 1 - x, x) if is_upper else (a, b, x, 1 - x)
    if p < 1:
        tail, rest = _series(p, q, t, for_slopes)
        return rest if is_upper else tail

    # The density's factor is found for q + 1 if q is small, which keeps it smooth down to 0.
    raised_a, raised_b = a + 1 if a < 1 else a, b + 1 if b < 1 else b
    high, low = deviance(raised_a, raised_b, x)
    if high > 800:
        return float(is_upper)
    gap = -shortfall(a, b, x) if is_upper else shortfall(a, b, x)
    if min(p, q) > (_LARGE_FOR_SLOPES if for_slopes else _LARGE) and high < _NEAR_PEAK:
        tail = _quadrature(p, q, gap, for_slopes)
    else:
        factor = _fraction(p, q, t, u, gap, for_slopes) * (q / ((p + q) * u) if q < 1 else 1.0)
        tail = xp.exp(-high) * (1 - low) * factor
    tail *= peak(raised_a, raised_b)
    return 1 - tail if is_upper else tail


def _series(p: Number, q: Number, x: Number, for_slopes: bool) -> Two:
    """DLMF 8.17.7 and its complement, for `p < 1` and `x <= 1 / (1 + max(q, 1))`."""
    term, total = 1.0, 0.0
    # A term is 0 from an integer q on, but its derivative is not.
    bound = 1.0
    for n in range(1, _MOST_STEPS):
        step = x / n
        term *= (n - q) * step
        total += term / (p + n)
        bound *= (abs(n - q) + (1 if for_slopes else 0)) * step
        if bound <= (_SLOPE_TOLERANCE if for_slopes else _TOLERANCE) * x:
            break
    logarithm = lgamma_rise(1 + q, p) - lgamma1p(p) + xp.log1p(p * total)
    size = lw.stop_gradient(1 + q)
    if for_slopes:  # the derivatives of a tiny base's power would overflow on the way
        logarithm += p * xp.log((1 + q) / size)
    # A subnormal product would lose digits that a small power brings back into range.
    boost = 64.0 if x < 1e-300 else 0.0
    base = x * 2.0**boost * size
    tail = share(q, p) * xp.exp(logarithm) * xp.exp2(-boost * p) * base**p
    logarithm += p * (xp.log(base) - boost * math.log(2))
    return tail, 1 - tail if tail < 0.5 else share(p, q) - share(q, p) * xp.expm1(logarithm)


def _fraction(p: Number, q: Number, x: Number, y: Number, gap: Number, for_slopes: bool) -> Number:
    """The even part of DLMF 8.17.22, summed by Steed's method.

    Written in `gap`, its denominators do not cancel, and divided by `gap + 1` they stay in range.
    """
    unit = 1 / (gap + 1)
    shrink = lw.stop_gradient(1 / p) if for_slopes else 1.0  # or the slope of 1 / p may underflow
    inverse = 1 / ((p + 1) * shrink)
    ratio = 1 + 1 / p
    term = total = bound = ratio
    for n in range(1, _MOST_STEPS):
        scaled, left, last = n * unit, (q - n) * x, (p + (n - 1)) * shrink
        rise = last * inverse * ((last * x + q * x * shrink) * inverse) * scaled
        below = scaled * (1 + left * shrink * inverse)
        inverse = 1 / ((p + (2 * n + 1)) * shrink)
        below += (p + n) * shrink * inverse * (1 + scaled * (1 + y))
        above = rise * (left * unit) * ratio
        following = 1 / (below + above)
        term *= -above * following
        total += term
        # The fraction ends at an integer q, but its derivative does not.
        bound = (
            bound * rise * ((abs(left) + x) * unit) * ratio * following if for_slopes else abs(term)
        )
        ratio = following
        if bound <= (_SLOPE_TOLERANCE if for_slopes else _TOLERANCE) * total:
            break
    return total * unit


def _quadrature(p: Number, q: Number, gap: Number, for_slopes: bool) -> Number:
    """The tail over the peak, as an integral in the shortfall.

    The trapezoidal rule takes it to 15 standard deviations, in a variable in which the integrand
    falls double-exponentially at both ends (Takahasi and Mori, 1974).
    """
    step = 1 / 16 if for_slopes else 3 / 32
    width = xp.sqrt(variance(p, q))
    total = 0.0
    for k in range(round(-3.75 / step), round(2.75 / step)):
        bend = xp.exp(-k * step)
        distance = xp.exp(-bend) / bend
        far = gap + width * distance
        if far >= p:
            break
        left, right = -far / p, far / q
        if width < 1e20:
            exponent = p * log1pmx(left) + q * log1pmx(right)
        else:  # the same to rounding, with derivatives that do not underflow
            exponent = -0.5 * (far / width) ** 2
        total += xp.exp(exponent) / ((1 + left) * (1 + right)) * distance * (1 + bend)
    return total * step / width
