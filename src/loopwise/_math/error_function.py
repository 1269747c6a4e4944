"""The error function and its complement."""

from loopwise._math.coefficients import (
    ERF,
    ERF_SATURATION,
    ERFC_CENTRE,
    ERFC_UNDERFLOW,
    LOG_ERFC,
    SCALED_ERFC,
)
from loopwise._math.double_word import exact_product
from loopwise._math.exponential import exp_extended, exp_unscaled
from loopwise._math.formats import at_most, power_of_two, scale
from loopwise._math.polynomial import polynomial
from loopwise._math.toolkit import Scalar, copysign, fma, where


def erf(x: Scalar) -> Scalar:
    """The error function."""
    if abs(x) < 1:
        return erf_series(x)
    # Subtracted from 1, the complement needs only absolute accuracy, which is much cheaper.
    a = at_most(abs(x), ERF_SATURATION[x.dtype])
    word, reduced = exp_unscaled(polynomial(a - 1, LOG_ERFC[x.dtype]))
    return copysign(fma(-reduced, power_of_two(word, x.dtype), 1.0), x)


def erfc(x: Scalar) -> Scalar:
    """`1 - erf(x)`, accurate until it underflows."""
    if abs(x) < 0.5:
        return 1 - erf_series(x)
    a = at_most(abs(x), ERFC_UNDERFLOW[x.dtype])
    centre = ERFC_CENTRE[x.dtype]
    excess = polynomial((a - centre) / (a + centre), SCALED_ERFC[x.dtype])
    exponent, exponent_low = exact_product(a, -a)
    word, head, tail = exp_extended(exponent, exponent_low)
    product = head + fma(head + tail, excess, tail)
    result = scale(product / fma(a, 2.0, 1.0), word)
    return where(x < 0, 2 - result, result)


def erf_series(x: Scalar) -> Scalar:
    return fma(x, polynomial(x * x, ERF[x.dtype]), x)
