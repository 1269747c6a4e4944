"""Values at singular points, whose derivatives are singular too, where a constant's would be 0."""

import loopwise as lw
from loopwise import xp
from loopwise.special._wrapping import Number


def undefined(*arguments: Number) -> Number:
    """NaN, as are its derivatives of every order."""
    return xp.sqrt(sum(arguments, xp.nan))


def without_slopes(value: Number, *arguments: Number) -> Number:
    """The value, with NaN for its derivatives in those arguments."""
    return value - _no_slope(sum(arguments))


@lw.custom_jvp
def _no_slope(x: Number) -> Number:
    return xp.zeros_like(x)


@_no_slope.defjvp
def _(primals: tuple[Number], tangents: tuple[Number]) -> tuple[Number, Number]:
    return _no_slope(*primals), undefined(*primals) * tangents[0]


def pole(x: Number) -> Number:
    """Infinity at a zero of either sign, and 0 at infinity."""
    return 1 / (x + 0.0)


@lw.custom_jvp
def jump(x: Number) -> Number:
    """`x` times an infinite factor, which leaves 0 as it is."""
    return x if x == 0 else x * xp.inf


@jump.defjvp
def _(primals: tuple[Number], tangents: tuple[Number]) -> tuple[Number, Number]:
    return jump(primals[0]), xp.inf * tangents[0]


@lw.custom_jvp
def bend(zero: Number) -> Number:
    """`-x**2 * log(abs(x))` at 0, where it has no slope and an infinite curvature."""
    return zero


@bend.defjvp
def _(primals: tuple[Number], tangents: tuple[Number]) -> tuple[Number, Number]:
    return bend(primals[0]), jump(primals[0]) * tangents[0]
