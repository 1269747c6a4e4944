"""Digamma on the whole real line, by reflection (DLMF 5.15.6)."""

import math

import loopwise as lw
from loopwise import xp
from loopwise.special._polynomials import horner
from loopwise.special._stirling import polygamma
from loopwise.special._wrapping import Number, floats, public


@public
def digamma(x: Number) -> Number:
    """The derivative of `lgamma`. It is NaN at the negative integers, and -inf at +0.

    The error is relative for positive `x`, also next to the zero at 1.46. Next to the negative
    zeros it is relative to `log(2 - x)`.
    """
    return _reflected(*floats(x))


@lw.custom_jvp
def _reflected(x: Number, *, order: int = 0) -> Number:
    result = polygamma(1 - x if x < 0 else x, order=order)
    return (-1) ** order * result - _cotangent(x, order) if x < 0 else result


@_reflected.defjvp
def _(primals: tuple[Number], tangents: tuple[Number], *, order: int = 0) -> tuple[Number, Number]:
    slope = _reflected(*primals, order=order + 1)
    return _reflected(*primals, order=order), slope * tangents[0]


def _cotangent(x: Number, order: int) -> Number:
    """`pi cot(pi x)` or a derivative, which is a polynomial in the cotangent. NaN at the poles."""
    offset = x - xp.round(x)
    is_steep = abs(offset) < 0.25
    tangent = xp.tan(math.pi * (offset if is_steep else xp.copysign(0.5, offset) - offset))
    series = [0.0, math.pi]
    for _ in range(order):
        slope = [-math.pi * k * series[k] for k in range(1, len(series))]
        series = [p + q for p, q in zip([*slope, 0.0, 0.0], [0.0, 0.0, *slope], strict=True)]
    cotangent = 1 / tangent if is_steep else tangent
    return math.nan if offset == 0 else horner(cotangent, tuple(series))
