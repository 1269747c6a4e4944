"""Powers and roots."""

from loopwise._math.coefficients import INVERSE_CBRT
from loopwise._math.double_word import exact_product
from loopwise._math.exponential import SATURATION, exp_extended
from loopwise._math.formats import (
    FORMATS,
    INFINITY,
    NAN,
    clamp,
    nearest_integer,
    power_of_two,
    scale,
    split_near_one,
)
from loopwise._math.logarithm import log_extended, with_log_limits
from loopwise._math.polynomial import polynomial
from loopwise._math.toolkit import Scalar, cast, copysign, float64, fma, sqrt, trunc, where

CBRT_2 = 2 ** (1 / 3)


def pow(x: Scalar, y: Scalar) -> Scalar:
    """`x**y`, as `exp(y log|x|)` with extra precision in the exponent."""
    base = abs(x)
    logarithm, logarithm_low = log_extended(base)
    exponent, exponent_low = exact_product(y, with_log_limits(base, logarithm))
    limit = SATURATION[x.dtype]
    exponent_low = where(abs(exponent) < limit, fma(y, logarithm_low, exponent_low), 0.0)
    word, head, tail = exp_extended(clamp(exponent, -limit, limit), exponent_low)
    result = scale(head + tail, word)

    whole = trunc(y) == y
    odd = whole & (trunc(0.5 * y) != 0.5 * y)
    result = where(odd, copysign(result, x), result)
    result = where((x < 0) & (x > -INFINITY) & ~whole, NAN, result)
    return where((y == 0) | (x == 1) | ((x == -1) & (abs(y) == INFINITY)), 1.0, result)


def cbrt(x: Scalar) -> Scalar:
    """The real cube root, by Newton's method on its inverse, which needs no division."""
    n, m = split_near_one(abs(x))
    thirds, word = nearest_integer(n, 1 / 3)
    spare = fma(thirds, -3.0, n)
    cube = where(spare == 0, m, where(spare > 0, 2 * m, 0.5 * m))
    inverse = polynomial(m - 1, INVERSE_CBRT[x.dtype])
    inverse = where(
        spare == 0, inverse, inverse * where(spare > 0, cast(1 / CBRT_2, x.dtype), CBRT_2)
    )
    if x.dtype == float64:
        inverse = fma(inverse * (1 / 3), fma(-cube * inverse, inverse * inverse, 1.0), inverse)

    # The last step is on the root itself, with an exact residual, so that perfect cubes are exact.
    inverse_square = inverse * inverse
    root = cube * inverse_square
    square, square_low = exact_product(root, root)
    residual = fma(-root, square_low, fma(-root, square, cube))
    root = fma(residual, inverse_square * (1 / 3), root) * power_of_two(word, x.dtype)
    return where((x != 0) & (abs(x) < INFINITY), copysign(root, x), x)


def hypot(x: Scalar, y: Scalar) -> Scalar:
    """`sqrt(x**2 + y**2)`, without overflow or underflow on the way."""
    a, b = abs(x), abs(y)
    larger, smaller = where(a < b, b, a), where(a < b, a, b)
    # Both the unscaled range and the scaled extremes have normal squares.
    bias = FORMATS[x.dtype].bias
    threshold, step = 2.0 ** (4 * bias // 10), 2.0 ** (7 * bias // 10)
    huge, tiny, one = larger > threshold, larger < 1 / threshold, cast(1, x.dtype)
    factor = where(huge, 1 / step, where(tiny, step, one))
    inverse = where(huge, step, where(tiny, 1 / step, one))
    larger, smaller = larger * factor, smaller * factor
    result = sqrt(fma(larger, larger, smaller * smaller)) * inverse
    return where((a == INFINITY) | (b == INFINITY), INFINITY, result)
