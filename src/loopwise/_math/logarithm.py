"""Logarithms, as `n log(2) + log(m)` with `m` within `sqrt(2)` of 1.

With `s = (m - 1) / (m + 1)`, `log(m) = 2 atanh(s)`. The one division saves two thirds of the terms
that a polynomial in `m` would need.
"""

from loopwise._math.coefficients import LN2, LOG, LOG2_E, LOG10_2, LOG10_E, LOG_EXTENDED, TWO_THIRDS
from loopwise._math.double_word import exact_product, exact_sum, ordered_sum
from loopwise._math.exponential import SATURATION, exp_extended
from loopwise._math.formats import INFINITY, NAN, scale, split_near_one
from loopwise._math.polynomial import Scheme, polynomial
from loopwise._math.toolkit import Scalar, fma, where


def log(x: Scalar, scheme: Scheme = polynomial) -> Scalar:
    """The natural logarithm."""
    n, f, tail = log_terms(x, scheme)
    return with_log_limits(x, sum_log_terms(n, f, tail))


def log2(x: Scalar) -> Scalar:
    """The logarithm to base 2, exact at powers of two."""
    high, low = LOG2_E[x.dtype]
    n, f, tail = log_terms(x)
    return with_log_limits(x, n + fma(f, high, fma(tail, high + low, f * low)))


def log10(x: Scalar) -> Scalar:
    """The logarithm to base 10, exact at powers of ten."""
    high, low = LOG10_E[x.dtype]
    octave_high, octave_low = LOG10_2[x.dtype]
    n, f, tail = log_terms(x)
    small = fma(tail, high + low, fma(f, low, n * octave_low))
    return with_log_limits(x, fma(n, octave_high, fma(f, high, small)))


def log1p(x: Scalar) -> Scalar:
    """`log(1 + x)`."""
    total, error = ordered_sum(1.0, x)  # out of order only where the error no longer matters
    return where(x == 0, x, with_log_limits(total, log_corrected(total, error / total)))


def logaddexp(a: Scalar, b: Scalar) -> Scalar:
    """`log(e**a + e**b)`, as `larger + log1p(e**(smaller - larger))`.

    Where the two terms cancel, the error is in ulps of the second, which is at most `log(2)`.
    """
    larger, smaller = where(a < b, b, a), where(a < b, a, b)
    # Where `larger` is near zero the second term is the whole result, so it gets extra precision.
    gap, gap_low = exact_sum(smaller, -larger)
    word, head, tail = exp_extended(gap, gap_low)
    ratio, ratio_low = ordered_sum(head, tail)
    total, error = ordered_sum(1.0, scale(ratio, word))
    excess = log_corrected(total, (error + scale(ratio_low, word)) / total)
    # The gap is also NaN between equal infinities.
    excess = where(gap > -SATURATION[a.dtype], excess, 0.0)
    return where(b == b, larger + excess, b)


def log_terms(x: Scalar, scheme: Scheme = polynomial) -> tuple[Scalar, Scalar, Scalar]:
    """`(n, f, tail)` with `log(x) = n log(2) + f + tail`, for finite `x > 0`.

    Only `tail` is rounded, and it is at most a fifth of `f`.
    """
    n, m = split_near_one(x)
    f = m - 1
    s = f / (m + 1)
    square = s * s
    # Since 2 s = f - s f, the rounding of s reaches only the tail.
    return n, f, s * fma(square, scheme(square, LOG[x.dtype]), -f)


def sum_log_terms(n: Scalar, f: Scalar, tail: Scalar) -> Scalar:
    """`n log(2) + f + tail`, added from the smallest up."""
    ln2_high, ln2_low = LN2[f.dtype]
    return fma(n, ln2_high, f + fma(n, ln2_low, tail))


def log_corrected(x: Scalar, correction: Scalar) -> Scalar:
    """`log(x * (1 + correction))`, for finite `x > 0` and a correction of rounding size."""
    n, f, tail = log_terms(x)
    return sum_log_terms(n, f, tail + correction)


def log_extended(x: Scalar) -> tuple[Scalar, Scalar]:
    """`log(x)` as `high + low` with about 11 extra bits, for finite `x > 0`."""
    n, m = split_near_one(x)
    f = m - 1
    divisor, divisor_low = ordered_sum(1.0, m)
    inverse = 1 / divisor
    s = f * inverse
    s_low = fma(-s, divisor_low, fma(-s, divisor, f)) * inverse

    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(s, square)
    cube_low = fma(s, square_low, cube_low)
    two_thirds, two_thirds_low = TWO_THIRDS[x.dtype]
    rest = fma(square, polynomial(square, LOG_EXTENDED[x.dtype]), two_thirds_low)
    factor, factor_low = ordered_sum(two_thirds, rest)
    series, low = exact_product(cube, factor)
    low = fma(cube, factor_low, fma(cube_low, factor, low))
    # The slope of 2 atanh(s) is 2 / (1 - s**2).
    low = fma(s_low, polynomial(square, (2.0, 2.0, 2.0)), low)

    ln2_high, ln2_low = LN2[x.dtype]
    high, first_error = ordered_sum(n * ln2_high, 2 * s)
    high, second_error = ordered_sum(high, series)
    return high, fma(n, ln2_low, low + (first_error + second_error))


def with_log_limits(x: Scalar, result: Scalar) -> Scalar:
    """`result` where `x` is finite and positive, and the logarithm of `x` elsewhere."""
    result = where(x < INFINITY, result, x)
    return where(x == 0, -INFINITY, where(x < 0, NAN, result))
