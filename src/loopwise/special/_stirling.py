"""Pieces of log-gamma that keep their relative accuracy, in float64.

Each has a rule that leads to the next derivative, so the fits are never differentiated.
"""

import math

import loopwise as lw
from loopwise import xp
from loopwise.special import _gamma_coefficients as fits
from loopwise.special._polynomials import Coefficients, horner, polynomial
from loopwise.special._wrapping import Number

LOG_SQRT_TWO_PI = 0.9189385332046728

# The asymptotic series of an nth derivative reaches full accuracy at this plus n.
_ASYMPTOTIC = 9


def atanh_tail(square: Number, terms: int) -> Number:
    """`(atanh(s) - s) / s**3`, from the square of `s`."""
    return polynomial(square, tuple([1 / (2 * k + 3) for k in range(terms)]))


@lw.custom_jvp
def log1pmx(x: Number, *, order: int = 0) -> Number:
    """`log(1 + x) - x`, or a derivative of it."""
    if order > 1:
        return -math.factorial(order - 1) * (-1 / (1 + x)) ** order
    if order == 1:
        return -x / (1 + x)
    if -0.5 <= x <= 1:
        s = x / (2 + x)
        return s * (2 * s * s * atanh_tail(s * s, 16) - x)
    return xp.log1p(x) - x


@log1pmx.defjvp
def _(primals: tuple[Number], tangents: tuple[Number], *, order: int = 0) -> tuple[Number, Number]:
    return log1pmx(*primals, order=order), log1pmx(*primals, order=order + 1) * tangents[0]


@lw.custom_jvp
def lgamma1p(a: Number) -> Number:
    """`lgamma(1 + a)`."""
    if -0.5 <= a <= 1.5:
        return a * (a - 1) * horner(a, fits.LGAMMA1P[0]) / horner(a, fits.LGAMMA1P[1])
    return xp.lgamma(1 + a)


@lgamma1p.defjvp
def _(primals: tuple[Number], tangents: tuple[Number]) -> tuple[Number, Number]:
    return lgamma1p(*primals), polygamma(1 + primals[0]) * tangents[0]


@lw.custom_jvp
def stirling_correction(x: Number, *, order: int = 0) -> Number:
    """`lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2` for `x > 0`, or a derivative of it."""
    if order == 0:
        if x < 1:
            return lgamma1p(x) - (x + 0.5) * xp.log(x) + (x - LOG_SQRT_TWO_PI)
        t = 1 / x
        return t * polynomial(t, fits.STIRLING[0]) / polynomial(t, fits.STIRLING[1])
    if x >= _ASYMPTOTIC + order:
        return _asymptotic_correction(x, order)
    return polygamma(x, order=order - 1) - _asymptotic_lead(x, order)


@stirling_correction.defjvp
def _(primals: tuple[Number], tangents: tuple[Number], *, order: int = 0) -> tuple[Number, Number]:
    slope = stirling_correction(*primals, order=order + 1)
    return stirling_correction(*primals, order=order), slope * tangents[0]


def _asymptotic_lead(x: Number, order: int) -> Number:
    """A derivative of `(x - 1/2) log(x) - x`."""
    t = 1 / x
    if order == 1:
        return xp.log(x) - 0.5 * t
    return -float(math.factorial(order - 2)) * (-t) ** (order - 1) * (1 + (order - 1) / 2 * t)


def asymptotic_series(order: int) -> Coefficients:
    """DLMF 5.11.1, differentiated term by term, in powers of `x**-2` and but for its sign."""
    return tuple(
        [
            number * (math.factorial(2 * k + order) / math.factorial(2 * k + 2))
            for k, number in enumerate(fits.BERNOULLI)
        ]
    )


def _asymptotic_correction(x: Number, order: int) -> Number:
    t = 1 / x
    return t * (-t) ** order * horner(t * t, asymptotic_series(order))


@lw.custom_jvp
def polygamma(x: Number, *, order: int = 0) -> Number:
    """Digamma for `x >= 0`, or a derivative of it. This one also works in float32."""
    return _digamma(x) if order == 0 else _polygamma(x, order)


@polygamma.defjvp
def _(primals: tuple[Number], tangents: tuple[Number], *, order: int = 0) -> tuple[Number, Number]:
    return polygamma(*primals, order=order), polygamma(*primals, order=order + 1) * tangents[0]


def _digamma(x: Number) -> Number:
    """A sum of two terms that both have the sign of the distance from the zero."""
    (root, root_low), above, below = (
        (fits.ROOT32, *fits.DIGAMMA32) if xp.finfo(x).bits == 32 else (fits.ROOT64, *fits.DIGAMMA64)
    )
    distance = (x - root) - root_low
    # Reversed, the polynomials take x + 1 itself, which saves a division but could overflow.
    near = min(x, 1 / float(xp.finfo(x).eps))
    fit = horner(near + 1, above[::-1]) * ((near - root) - root_low)
    return xp.log1p(distance * (1 / (root + 1))) + fit / (horner(near + 1, below[::-1]) * near)


def _polygamma(x: Number, order: int) -> Number:
    """By recurrence upwards, to where the asymptotic series holds."""
    shift = _ASYMPTOTIC + order + 1
    total = xp.zeros_like(x)
    if x < shift:
        for k in range(shift - 1, 0, -1):
            total += (-1 / (x + k)) ** (order + 1)
        total += (-1 / x) ** (order + 1)
        x = x + shift
    series = _asymptotic_lead(x, order + 1) + _asymptotic_correction(x, order + 1)
    return float(math.factorial(order)) * total + series
