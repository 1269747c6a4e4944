"""The density of the gamma distribution, and the factor that it shares with both tails."""

import functools
import math
from collections.abc import Callable
from typing import Any

import loopwise as lw
from loopwise import xp
from loopwise.special._pairs import deviance, exact_sum
from loopwise.special._stirling import lgamma1p, stirling_correction
from loopwise.special._wrapping import Number


def log_peak(a: Number, x: Number) -> tuple[Number, Number]:
    """`a log(x / a) + a - x` as `high + low`, for `a >= 1`. Not to be differentiated.

    Rounded to one float, it would cost the far tails three digits.
    """
    high, low = deviance(a, (x, 0.0), exact_sum(x, -a))
    if not (high < 2000 and x / a > 0):  # the steps may have overflowed
        high, low = 0.0 if x == a else 2000.0, 0.0
    return -high, -low


@lw.custom_jvp
def peak(a: Number, x: Number) -> Number:
    """`x**a exp(-x)` over its largest value, for `a >= 1`."""
    high, low = log_peak(a, x)
    return xp.exp(high) * (1 + low)


@peak.defjvp
def _(primals: tuple[Number, Number], tangents: tuple[Number, Number]) -> tuple[Number, Number]:
    (a, x), value = primals, peak(*primals)
    logarithm = xp.log1p((x - a) / a) if 0.5 * a < x < 2 * a else xp.log(x) - xp.log(a)
    return value, value * logarithm * tangents[0] + value * ((a - x) / x) * tangents[1]


def height(a: Number) -> Number:
    """The largest value of `x**a exp(-x) / gamma(1 + a)`."""
    return xp.exp(-stirling_correction(a)) / (math.sqrt(2 * math.pi) * xp.sqrt(a))


def plain_weight(a: Number, x: Number) -> Number:
    """`x**a exp(-x) / gamma(1 + a)`, for `a < 1`."""
    return x**a * xp.exp(-lgamma1p(a)) * xp.exp(-x)


def derivative(function: Callable[..., Any], in_a: int, in_x: int = 0) -> Callable[..., Any]:
    for tangents in [(None, 1.0)] * in_x + [(1.0, None)] * in_a:
        function = functools.partial(_along, function, tangents)
    return function


def _along(function: Callable[..., Any], tangents: Any, *arguments: Number) -> Number:
    return lw.jvp(function, arguments, tangents)[1]


def density(a: Number, x: Number, in_a: int, in_x: int) -> Number:
    """A derivative of `x**(a - 1) exp(-x) / gamma(a)`."""
    if x >= 1:
        return derivative(_density, in_a, in_x)(a, x)
    result = derivative(functools.partial(_near_zero, in_x=in_x), in_a)(a, x)
    # A NaN is from powers of x that overflow, so the limit holds there too.
    return _at_zero(a, in_a, in_x + 1) if x == 0 or xp.isnan(result) else result


def _density(a: Number, x: Number) -> Number:
    return a / x * (plain_weight(a, x) if a < 1 else height(a) * peak(a, x))


def _near_zero(a: Number, x: Number, in_x: int) -> Number:
    """Leibniz's rule. The chain rule's powers of 1 / x would have to cancel at a whole `a`."""
    total, falling = 0.0, 1.0
    for k in range(in_x + 1):
        falling = falling * (a - k)
        total = total + (-1) ** (in_x - k) * math.comb(in_x, k) * falling * x ** (a - (k + 1))
    return total * xp.exp(-x - lgamma1p(a))


def _at_zero(a: Number, in_a: int, in_x: int) -> Number:
    """The limit of a derivative of the lower tail, which starts as `x**a / gamma(1 + a)`."""
    if a > in_x:
        return 0.0
    sign = 1 - 2 * ((in_a + xp.floor(in_x - a)) % 2)
    if in_a > 0 or a != xp.floor(a):
        return sign * math.inf
    return sign * sum([(a == k + 1) * float(math.comb(in_x - 1, k)) for k in range(in_x)])
