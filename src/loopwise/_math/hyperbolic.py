"""Hyperbolic functions and their inverses."""

import math

from loopwise._math.coefficients import EXP, TANH, TANH_SERIES_LIMIT
from loopwise._math.double_word import exact_product, exact_sum, ordered_sum
from loopwise._math.exponential import LOG_2, reduce_by_ln2
from loopwise._math.formats import FORMATS, INFINITY, NAN, at_most, nearest_integer, power_of_two
from loopwise._math.logarithm import log_corrected, log_terms, sum_log_terms, with_log_limits
from loopwise._math.polynomial import polynomial, shallow_polynomial
from loopwise._math.toolkit import Scalar, copysign, fma, sqrt, subroutine, where

# Below this, x**2 vanishes beside 1.
_NEGLIGIBLE = {dtype: math.sqrt(form.epsilon) / 2 for dtype, form in FORMATS.items()}


def sinh(x: Scalar) -> Scalar:
    """The hyperbolic sine."""
    return copysign(_sinh_and_cosh(abs(x))[0], x)


def cosh(x: Scalar) -> Scalar:
    """The hyperbolic cosine."""
    return _sinh_and_cosh(abs(x))[1]


def tanh(x: Scalar) -> Scalar:
    """The hyperbolic tangent: a series near zero, and `1 - 2 / (e**(2 x) + 1)` beyond.

    Recurrences wait for it, so its chain of operations is kept short.
    """
    a = abs(x)
    square = a * a
    series = fma(a * square, shallow_polynomial(square, TANH[x.dtype]), a)
    saturating = 1 - 2 / exp_of_double(a, 1.0)
    return copysign(where(a < TANH_SERIES_LIMIT, series, saturating), x)


def exp_of_double(a: Scalar, offset: float) -> Scalar:
    """`e**(2 a) + offset` for `a >= 0`, as far out as `tanh` needs it."""
    # With a = n log(2) / 2 + h, e**(2 a) is 2**n (1 + 2 h + h**2 Q(h)). The rounding of log(2)
    # grows with n, and its effect on tanh falls with 2**-n.
    bounded = at_most(a, FORMATS[a.dtype].fraction_bits / 2)
    n, word = nearest_integer(bounded, 2 / LOG_2)
    h, power = fma(n, -LOG_2 / 2, bounded), power_of_two(word, a.dtype)
    curve = shallow_polynomial(h, tuple(c * 2.0**k for k, c in enumerate(EXP[a.dtype], 2)))
    return fma(power * (h * h), curve, fma(2 * power, h, power + offset))


def asinh(x: Scalar) -> Scalar:
    """`log(x + sqrt(x**2 + 1))`."""
    a = abs(x)
    ordinary = (a > _NEGLIGIBLE[x.dtype]) & (a < INFINITY)
    return where(ordinary, copysign(_log_of_sum_with_root(a, 1.0), x), x)


def acosh(x: Scalar) -> Scalar:
    """`log(x + sqrt(x**2 - 1))`."""
    result = where(x < INFINITY, _log_of_sum_with_root(x, -1.0), x)
    return where(x == 1, 0.0, where(x < 1, NAN, result))


def atanh(x: Scalar) -> Scalar:
    """`log((1 + x) / (1 - x)) / 2`."""
    a = abs(x)
    above, above_low = ordered_sum(1.0, a)
    below, below_low = ordered_sum(1.0, -a)
    quotient = above / below
    residual = fma(-quotient, below_low, fma(-quotient, below, above) + above_low)
    result = with_log_limits(quotient, 0.5 * log_corrected(quotient, residual / above))
    return where(a < _NEGLIGIBLE[x.dtype], x, copysign(result, x))


@subroutine
def _sinh_and_cosh(a: Scalar) -> tuple[Scalar, Scalar]:
    """Both, for `a >= 0`, by the addition formulas on `a = n log(2) + r`: there is no division."""
    form = FORMATS[a.dtype]
    word, high, low = reduce_by_ln2(at_most(a, (form.bias + 3) * LOG_2), 0.0)
    r = high + low
    square = r * r
    cosh_excess = square * polynomial(square, EXP[a.dtype][0::2])
    sinh_excess = fma(r * square, polynomial(square, EXP[a.dtype][1::2]), low)

    # Once 2**-n is negligible the rest of n is a factor, applied last lest it overflow early.
    capped = at_most(word, form.shifter_word + form.fraction_bits)
    factor = power_of_two(word - capped, a.dtype)
    rising, falling = power_of_two(capped - 1, a.dtype), power_of_two(~capped, a.dtype)
    sinh_n, cosh_n = rising - falling, rising + falling
    sine = sinh_n + fma(cosh_n, high, fma(cosh_n, sinh_excess, sinh_n * cosh_excess))
    cosine = rising + fma(sinh_n, high, fma(sinh_n, sinh_excess, fma(cosh_n, cosh_excess, falling)))
    return sine * factor, cosine * factor


def _log_of_sum_with_root(a: Scalar, offset: float) -> Scalar:
    """`log(a + sqrt(a**2 + offset))` for finite `a > 0`, with the sum to twice the precision."""
    square, square_low = exact_product(a, a)
    radicand, radicand_low = exact_sum(square, offset)
    radicand_low = radicand_low + square_low
    root = sqrt(radicand + radicand_low)
    twice_root = 2 * root
    total, error = ordered_sum(root, a) if offset > 0 else ordered_sum(a, root)
    residual = fma(-root, root, radicand) + radicand_low
    correction = fma(error, twice_root, residual) / (twice_root * total)

    # Far out the sum is 2 a, and the square may have overflowed.
    far = a > 1 / _NEGLIGIBLE[a.dtype]
    n, f, tail = log_terms(where(far, a, total))
    return sum_log_terms(where(far, n + 1, n), f, where(far, tail, tail + correction))
