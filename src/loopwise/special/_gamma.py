"""The incomplete gamma functions, and an inverse."""

import functools
import math

import loopwise as lw
from loopwise import xp
from loopwise.special._gamma_tails import alternating, tail, tail_and_weight
from loopwise.special._normal import ndtri
from loopwise.special._polynomials import horner
from loopwise.special._singular import pole, without_slopes
from loopwise.special._stirling import lgamma1p
from loopwise.special._wrapping import Number, in_float64, public

_MOST_STEPS = 40
_HUGE = 1e8
_LIFT = 256.0
_FAINT = 1e-300  # below this tail, the density may have lost digits to underflow


@public
def gammainc(a: Number, x: Number) -> Number:
    """The regularised lower incomplete gamma function, P, for `a >= 0` and `x >= 0`.

    The work is bounded for any `a`, by Temme's uniform expansion (DLMF 8.12). Derivatives at
    `x = 0` and at `a = 0` are limits from above, and may be infinite.
    """
    return in_float64(tail, a, x)


@public
def gammaincc(a: Number, x: Number) -> Number:
    """The upper tail, Q = `1 - gammainc(a, x)`, which keeps its accuracy where it is small."""
    return in_float64(functools.partial(tail, upper=True), a, x)


@public
def gammaincinv(a: Number, y: Number) -> Number:
    """The `x` for which `gammainc(a, x)` is `y`, for `a > 0` and `0 <= y <= 1`.

    Derivatives are those of the exact solution. They may be NaN for `y` under 1e-300, and are NaN
    in `a` at `y = 1`. For `a < 1` the relative error grows as `1 / a`, as does the effect of
    rounding `y`, up to about 1e-13.
    """
    return in_float64(_inverse, a, y)


def _inverse(a: Number, y: Number) -> Number:
    """Where `x` underflows, or is rounded coarsely, it cannot say where to differentiate."""
    # The first term of the series gives a lower bound.
    least = lw.stop_gradient(xp.exp((xp.log(y) + lgamma1p(a)) / a))
    if 0 < a <= _HUGE and y < 1 and least < 1e-17 and (y > 0 or a <= 1):
        return _small_root(a, y)
    if _HUGE < a < math.inf and 0 < y < 1:
        return _nearly_normal(a, ndtri(y))
    if y == 1 and a >= 0:
        return without_slopes(pole(1 - y), a)
    x = _solve(a, y, least)
    return without_slopes(x, a, y) if 0 < y < _FAINT or xp.isnan(x) else x


def _small_root(a: Number, y: Number) -> Number:
    if a < 1e-30:
        return 0.0
    root = y ** (1 / a)
    if a > 0.01 and root > 1e-315 and y > 1e-307:  # make up for the rounding of 1 / a
        root *= lw.stop_gradient(1 + (y / root**a - 1) / a)
    root *= xp.exp(lgamma1p(a) / a)
    return root * _stretch(a, root)


@lw.implicit(lambda ratio, a, root: a * xp.log(ratio) + xp.log1p(alternating(a, root * ratio, 0)))
def _stretch(a: Number, root: Number) -> Number:
    """The solution over the root of the series' first term. Only derivatives tell it from 1."""
    return xp.ones_like(root)


def _nearly_normal(a: Number, z: Number) -> Number:
    """The expansion of Cornish and Fisher (Abramowitz and Stegun, 26.2.49)."""
    square, deviation = z * z, xp.sqrt(a)
    terms = (
        (square - 1) / 3,
        z * (square - 7) / 36,
        (16 - square * (7 + 3 * square)) / 810,
        z * (square * (256 + 9 * square) - 433) / 38880,
    )
    return a + (z * deviation + horner(1 / deviation, terms))


def _excess(x: Number, a: Number, y: Number, least: Number) -> Number:
    """Relative to `y`, since higher derivatives divide by powers of its slope."""
    return (tail(a, x) - y) * lw.stop_gradient(1 / y if y > _FAINT else 1.0)


@lw.implicit(_excess)
def _solve(a: Number, y: Number, least: Number) -> Number:
    if not (0 < a < math.inf and 0 < y < 1):
        return 0.0 if y == 0 and a >= 0 else math.nan
    x = _estimate(a, y, least)
    upper = y > 0.5
    lift = _LIFT if y < 1e-200 else 0.0
    target = 1 - y if upper else y * math.exp(_LIFT) if lift else y
    # The logarithm of either tail is concave in log(x), so Newton's steps cannot cycle.
    for _ in range(_MOST_STEPS):
        value, weight = tail_and_weight(a, x, upper, lift)
        slope = (-a if upper else a) * weight / value
        step = xp.log(target / value) / slope
        bend = a - x - slope  # the second derivative over the first
        size = abs(step) * (1 + abs(bend) + xp.sqrt(x))
        if size < 1:  # Householder's step, of the fourth order
            third = bend * (bend - slope) - x
            step *= (1 + 0.5 * bend * step) / (1 + step * (bend + step * third * (1 / 6)))
        change = x * xp.expm1(min(step, 1.0))
        x += change
        if not (size > 1e-4 and abs(change) > 1e-15 * x):
            break
    return x


def _estimate(a: Number, y: Number, least: Number) -> Number:
    ratio = least / (1 + a)
    if ratio < 0.2:
        return least * (1 + ratio * (1 + ratio * (3 * a + 5) / (2 * a + 4)))
    if a < 0.3:
        far = xp.log(a / (1 - y)) - lgamma1p(a)
        return max(least, far - (1 - a) * xp.log1p(max(far, 0.0)))
    spread = 1 / (3 * xp.sqrt(a))
    root = 1 + spread * (ndtri(y) - spread)  # Wilson and Hilferty (1931)
    return max(least, a * root * root * root)
