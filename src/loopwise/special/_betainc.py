"""The regularised incomplete beta function.

The tail on one side of the mean comes from a power series if its parameter is below 1, from a
quadrature near the peak if both parameters are large, and otherwise from the continued fraction of
DiDonato and Morris (1992). Each of them takes a bounded number of steps.

Derivatives in x are the density's. Those in the parameters go through the steps, which then run on
until the derivatives have converged too.
"""

import math
from collections.abc import Callable
from typing import Any

import loopwise as lw
from loopwise import xp
from loopwise.special._beta_density import (
    Three,
    density,
    density_at_zero,
    deviance,
    peak,
    share,
    shortfall,
)
from loopwise.special._gamma_differences import Two, lgamma_rise
from loopwise.special._stirling import lgamma1p, log1pmx
from loopwise.special._wrapping import Number, in_float64, public

_MOST_STEPS = 2000
_LARGE = 500.0  # at the mean of such parameters, the fraction costs as much as the quadrature
_NEAR_PEAK = 4.0  # a deviance: nearly three standard deviations


@public
def betainc(a: Number, b: Number, x: Number) -> Number:
    """The regularised incomplete beta function, for `a, b >= 0` and `0 <= x <= 1`.

    It is the distribution function of the beta distribution. A parameter of 0 or inf gives the
    limit, and NaN if both are the same. Derivatives at `x` = 0 and 1 are limits from inside, and
    may be infinite.
    """
    return in_float64(_partial, a, b, x)


@lw.custom_jvp
def _partial(
    a: Number, b: Number, x: Number, *, in_a: int = 0, in_b: int = 0, in_x: int = 0
) -> Number:
    """The function, differentiated so many times in each argument."""
    order = in_a + in_b + in_x
    if not (a >= 0 and b >= 0 and 0 <= x <= 1) or (a == b and (a == 0 or a == math.inf)):
        return math.nan
    is_end = x == 0 or x == 1
    if max(a, b) == math.inf or (is_end and not in_x):
        return 0.0 if order else x if is_end else float(a < b)
    if not in_x:
        return _differentiated(_integral, in_a, in_b)(a, b, x, order)
    if x == 0:
        return _at_zero(a, b, in_a, in_b, in_x)
    if x == 1:
        return (-1) ** (in_x + 1) * _at_zero(b, a, in_b, in_a, in_x)
    return _differentiated(density, in_a, in_b)(a, b, x, in_x - 1)


@_partial.defjvp
def _(primals: Three, tangents: Three, *, in_a: int = 0, in_b: int = 0, in_x: int = 0) -> Two:
    da, db, dx = tangents
    return _partial(*primals, in_a=in_a, in_b=in_b, in_x=in_x), (
        _partial(*primals, in_a=in_a + 1, in_b=in_b, in_x=in_x) * da
        + _partial(*primals, in_a=in_a, in_b=in_b + 1, in_x=in_x) * db
        + _partial(*primals, in_a=in_a, in_b=in_b, in_x=in_x + 1) * dx
    )


def _differentiated(function: Callable[..., Any], in_a: int, in_b: int) -> Callable[..., Any]:
    """In its first two arguments."""
    for argument in [0] * in_a + [1] * in_b:
        function = lw.grad(function, argument)
    return function


def _at_zero(a: Number, b: Number, in_a: int, in_b: int, in_x: int) -> Number:
    """The limit of a derivative in x. Each one in `a` brings a factor of log(x)."""
    if a > in_x:
        return 0.0
    if a == 0 or b == 0:
        return math.nan
    part = _differentiated(density_at_zero, 0, in_b)(a, b, in_x - 1)
    if a == xp.floor(a) and not in_a:
        return part
    if a == xp.floor(a) and a < in_x:
        # The lowest power of x, whose coefficient is 0, now leads, with one logarithm fewer.
        leading = _differentiated(density_at_zero, 0, in_b)(a, b, 0)
        return (-1.0) ** (in_x - a + in_a) * leading * math.inf
    return (-1) ** in_a * part * math.inf


def _integral(a: Number, b: Number, x: Number, order: int) -> Number:
    """For 0 < x < 1, with enough steps for derivatives of this order."""
    is_upper = shortfall(max(a, 1.0), max(b, 1.0), x) < 0
    p, q, t, u = (b, a, 1 - x, x) if is_upper else (a, b, x, 1 - x)
    if p < 1:
        tail, rest = _series(p, q, t, order)
        return rest if is_upper else tail

    # The density's factor is found for q + 1 if q is small, which keeps it smooth down to 0.
    raised_a, raised_b = a + 1 if a < 1 else a, b + 1 if b < 1 else b
    high, low = deviance(raised_a, raised_b, x)
    if high > 800:
        return float(is_upper)
    gap = -shortfall(a, b, x) if is_upper else shortfall(a, b, x)
    if q > _LARGE and p > _LARGE and high < _NEAR_PEAK:
        tail = _quadrature(p, q, gap, order)
    else:
        factor = _fraction(p, q, t, u, gap, order) * (q / ((p + q) * u) if q < 1 else 1.0)
        tail = xp.exp(-high) * (1 - low) * factor
    tail *= peak(raised_a, raised_b)
    return 1 - tail if is_upper else tail


def _tolerance(order: int) -> float:
    return float(2.0**-54 / 100.0**order)


def _series(p: Number, q: Number, x: Number, order: int) -> Two:
    """DLMF 8.17.7 and its complement, for `p < 1` and `x <= 1 / (1 + max(q, 1))`."""
    term, total = 1.0, 0.0
    # A term is 0 from an integer q on, but its derivative is not.
    bound = 1.0
    for n in range(1, _MOST_STEPS):
        step = x / n
        term *= (n - q) * step
        total += term / (p + n)
        bound *= (abs(n - q) + (1 if order else 0)) * step
        if bound <= _tolerance(order) * x:
            break
    logarithm = lgamma_rise(1 + q, p) - lgamma1p(p) + xp.log1p(p * total)
    # A subnormal product would lose digits that a small power brings back into range.
    boost = 64.0 if x < 1e-300 else 0.0
    base = x * 2.0**boost * (1 + q)
    tail = share(q, p) * xp.exp(logarithm) * xp.exp2(-boost * p) * base**p
    logarithm += p * (xp.log(base) - boost * math.log(2))
    return tail, share(p, q) - share(q, p) * xp.expm1(logarithm)


def _fraction(p: Number, q: Number, x: Number, y: Number, gap: Number, order: int) -> Number:
    """The even part of DLMF 8.17.22, summed by Steed's method.

    Written in `gap`, its denominators do not cancel, and divided by `gap + 1` they stay in range.
    """
    unit = 1 / (gap + 1)
    inverse = 1 / (p + 1)
    ratio = (p + 1) / p
    term = total = bound = ratio
    for n in range(1, _MOST_STEPS):
        scaled, left = n * unit, (q - n) * x
        rise = (p + (n - 1)) * inverse * (((p + (n - 1)) * x + q * x) * inverse) * scaled
        below = scaled * (1 + left * inverse)
        inverse = 1 / (p + (2 * n + 1))
        below += (p + n) * inverse * (1 + scaled * (1 + y))
        above = rise * (left * unit) * ratio
        following = 1 / (below + above)
        term *= -above * following
        total += term
        # The fraction ends at an integer q, but its derivative does not.
        bound = bound * rise * ((abs(left) + x) * unit) * ratio * following if order else abs(term)
        ratio = following
        if bound <= _tolerance(order) * total:
            break
    return total * unit


def _quadrature(p: Number, q: Number, gap: Number, order: int) -> Number:
    """The tail over the peak, as an integral in the shortfall.

    The trapezoidal rule takes it to 15 standard deviations, in a variable in which the integrand
    falls double-exponentially at both ends (Takahasi and Mori, 1974).
    """
    step = 1 / 16 if order else 3 / 32
    width = xp.sqrt(p * share(q, p))
    total = 0.0
    for k in range(round(-3.75 / step), round(2.75 / step)):
        bend = xp.exp(-k * step)
        distance = xp.exp(-bend) / bend
        far = gap + width * distance
        left, right = -far / p, far / q
        height = xp.exp(p * log1pmx(left) + q * log1pmx(right)) / ((1 + left) * (1 + right))
        total += height * distance * (1 + bend)
    return total * step / width
