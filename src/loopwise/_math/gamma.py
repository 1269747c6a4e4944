"""The gamma function and its logarithm.

From 1/2 up they use Stirling's formula, with a rational function for all that it lacks, so nothing
is shifted by recurrence. The reflection formula turns that, for `x <= -1/2`, into the same form:

    log|gamma(x)| = (x - 1/2) (log|x| - 1) + constant(x)                        for x >= 1/2
                  = (x - 1/2) (log|x| - 1) + constant(x) - log|sin(pi x) / pi|  for x <= -1/2

Between the two, `1 / gamma(x)` is a polynomial.
"""

import itertools
import math
import operator

import numpy as np

from loopwise._math.coefficients import (
    LN2,
    RECIPROCAL_GAMMA,
    SIN_PI,
    STIRLING_P,
    STIRLING_Q,
)
from loopwise._math.double_word import exact_product, exact_sum
from loopwise._math.exponential import exp_extended
from loopwise._math.formats import FORMATS, INFINITY, NAN, at_most, clamp, scale
from loopwise._math.logarithm import log_extended, log_terms, sum_log_terms
from loopwise._math.polynomial import polynomial
from loopwise._math.toolkit import Scalar, cast, float64, fma, int32, lookup, rint, where

LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2

# Beyond this, gamma overflows on one side and vanishes on the other, even next to a pole.
_SATURATION = 200.0

FACTORIALS = np.array(list(itertools.accumulate(range(1, 171), operator.mul, initial=1)), float64)


def gamma(x: Scalar) -> Scalar:
    """The gamma function, correctly rounded at integers."""
    wide = cast(x, float64)
    if (wide == rint(wide)) & (wide != 0) & (wide <= len(FACTORIALS)):
        result = where(wide < 0, NAN, lookup(FACTORIALS, cast(wide, int32) - 1))
    else:
        result = _gamma_between_integers(wide)
    return cast(result, x.dtype)


def lgamma(x: Scalar) -> Scalar:
    """`log|gamma(x)|`. Where that is below 1 in size, its error is absolute."""
    a = argument = abs(x)
    if a < 0.5:
        argument = abs(reciprocal_gamma(x))
    n, f, tail = log_terms(argument)
    logarithm = sum_log_terms(n, f, tail)
    remainder = stirling_remainder(a)
    result = fma(x - 0.5, logarithm - 1, remainder + (LOG_SQRT_TWO_PI - 0.5))
    if x <= -0.5:
        ln2_high, ln2_low = LN2[x.dtype]
        logarithm_low = (fma(n, ln2_high, -logarithm) + f) + fma(n, ln2_low, tail)
        result = _reflected_lgamma(x, logarithm, logarithm_low, remainder)
    result = where(a < 0.5, where(x == 0, INFINITY, -logarithm), result)
    return where((x == 1) | (x == 2), 0.0, where(a < INFINITY, result, a))


def _reflected_lgamma(
    x: Scalar, logarithm: Scalar, logarithm_low: Scalar, remainder: Scalar
) -> Scalar:
    """Next to the poles the two large terms cancel, so they meet before anything is rounded."""
    ln2_high, ln2_low = LN2[x.dtype]
    distance = x - rint(x)
    n, f, tail = log_terms(abs(sin_pi_over_pi(distance)))
    large = fma(x, logarithm - 1, n * -ln2_high)
    small = fma(x - 0.5, logarithm_low, -(f + fma(n, ln2_low, tail) + remainder))
    result = (large - fma(logarithm, 0.5, LOG_SQRT_TWO_PI)) + small
    return where(distance == 0, INFINITY, result)


def _gamma_between_integers(x: Scalar) -> Scalar:
    if abs(x) < 0.5:
        return 1 / reciprocal_gamma(x)
    divisor = cast(1, x.dtype)
    if x < 0:
        nearest = rint(x)
        divisor = sin_pi_over_pi(x - nearest)
        divisor = where(rint(0.5 * nearest) == 0.5 * nearest, divisor, -divisor)
    exponent, exponent_low = _stirling_extended(clamp(x, -_SATURATION, _SATURATION))
    word, head, tail = exp_extended(exponent, exponent_low)
    return scale((head + tail) / divisor, word)


def _stirling_extended(x: Scalar) -> tuple[Scalar, Scalar]:
    """`log|gamma(x)|` as `high + low`, but for the sine that a negative `x` also needs."""
    logarithm, logarithm_low = log_extended(abs(x))
    factor, factor_low = exact_sum(x, -0.5)
    high, low = exact_product(factor, logarithm)
    low = fma(factor, logarithm_low, fma(factor_low, logarithm, low))
    high, first_error = exact_sum(high, -x)
    constant = LOG_SQRT_TWO_PI + stirling_remainder(abs(x))
    high, second_error = exact_sum(high, where(x < 0, -constant, constant))
    return high, low + (first_error + second_error)


def stirling_remainder(a: Scalar) -> Scalar:
    """`log(gamma(a)) - (a - 1/2) log(a) + a - log(2 pi) / 2`, for `a >= 1/2`."""
    # Reversed, the polynomials in 1/a take a itself, which saves a division but could overflow.
    a = at_most(a, 1 / FORMATS[a.dtype].epsilon)
    numerator = polynomial(a, STIRLING_P[a.dtype][::-1])
    return numerator / (a * polynomial(a, STIRLING_Q[a.dtype][::-1]))


def reciprocal_gamma(x: Scalar) -> Scalar:
    """`1 / gamma(x)`, for `|x| <= 1/2`."""
    return x * polynomial(x, (1.0, *RECIPROCAL_GAMMA[x.dtype]))


def sin_pi_over_pi(r: Scalar) -> Scalar:
    """`sin(pi r) / pi`, for `|r| <= 1/2`."""
    square = r * r
    return fma(r * square, polynomial(square, SIN_PI[r.dtype]), r)
