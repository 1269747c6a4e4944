"""What `fast_math` puts in place of a primitive. Each is right over the whole range."""

from loopwise._math import exponential, logarithm, trigonometric
from loopwise._math.formats import FORMATS
from loopwise._math.polynomial import split_polynomial
from loopwise._math.toolkit import Scalar, cast, loosely, where


def divide(a: Scalar, b: Scalar) -> Scalar:
    """`a / b` as a product, where all that concerns `b` alone can be shared or hoisted.

    A subnormal's reciprocal may overflow, so both are scaled up first. If `a` then overflows, so
    does the quotient. The reciprocal of a huge `b` is subnormal, and lacks up to two bits.
    """
    form = FORMATS[b.dtype]
    is_tiny, lift = abs(b) < form.smallest_normal, cast(1 / form.epsilon, b.dtype)
    reciprocal = 1 / where(is_tiny, b * lift, b)
    return loosely(a * where(is_tiny, lift, 1), reciprocal)


def exp(x: Scalar) -> Scalar:
    return exponential.exp(x, split_polynomial)


def log(x: Scalar) -> Scalar:
    return logarithm.log(x, split_polynomial)


def sin(x: Scalar) -> Scalar:
    return trigonometric.sin(x, trigonometric.reduced_quickly)


def cos(x: Scalar) -> Scalar:
    return trigonometric.cos(x, trigonometric.reduced_quickly)
