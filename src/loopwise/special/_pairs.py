"""Arithmetic in float64 that keeps its rounding errors (Dekker, 1971).

A pair stands for the sum of its high and low parts. Only functions with rules of their own should
use pairs, since the derivative of a rounding error means nothing.
"""

import math

from loopwise import xp
from loopwise.special._gamma_coefficients import LN2
from loopwise.special._stirling import atanh_tail
from loopwise.special._wrapping import Number

Pair = tuple[Number, Number]


def exact_sum(x: Number, y: Number) -> Pair:
    high = x + y
    of_y = high - x
    return high, (x - (high - of_y)) + (y - of_y)


def exact_product(x: Number, y: Number) -> Pair:
    """For factors below 1e299, whose product is far from underflow."""
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    high = x * y
    return high, ((x_high * y_high - high) + x_high * y_low + x_low * y_high) + x_low * y_low


def _halves(x: Number) -> Pair:
    spread = x * 2.0**27 + x  # the product is exact, so a backend that fuses it changes nothing
    high = spread - (spread - x)
    return high, x - high


def deviance(count: Number, mean: Pair, excess: Pair) -> Pair:
    """`count * log(count / mean) + excess`, where `excess` is `mean - count`.

    A power of two brings the mean near the count. What remains of the logarithm is `2 atanh(s)`,
    whose first term is cancelled against the excess in advance.
    """
    _, power = xp.frexp(mean[0] / count * math.sqrt(0.5))
    near, near_low = xp.ldexp(mean[0], -power), xp.ldexp(mean[1], -power)
    gap, gap_low = excess if power == 0 else exact_sum(near - count, near_low)
    total, total_low = exact_sum(2 * count, gap)
    inverse = 1 / total
    s = gap * inverse
    back, back_low = exact_product(s, total)
    s_low = ((gap - back) - back_low + (gap_low - s * (total_low + gap_low))) * inverse
    square, square_low = exact_product(gap, s)
    square_low += gap * s_low + gap_low * s
    curve, curve_low = exact_sum(square, -square * (s - s * s) * atanh_tail(s * s, 11))

    n = xp.astype(power, xp.float64)
    whole, whole_low = exact_product(count, n * LN2[0])
    moved, moved_low = exact_sum(excess[0], -gap)
    line, line_low = exact_sum(moved, -whole)
    line_low += (moved_low + (excess[1] - gap_low)) - (whole_low + count * (n * LN2[1]))
    high, low = exact_sum(line, curve)
    return exact_sum(high, low + line_low + (curve_low + square_low))
