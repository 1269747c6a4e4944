"""What `fast_math` puts in place of a primitive. Each is right over the whole range."""

from loopwise._ir.ops import primitives as op
from loopwise._math import exponential, logarithm, trigonometric
from loopwise._math.formats import FORMATS
from loopwise._math.polynomial import split_polynomial
from loopwise._math.toolkit import Scalar, bitcast, loosely


def divide(a: Scalar, b: Scalar) -> Scalar:
    """`a / b` as a product, where all that concerns `b` alone can be shared or hoisted.

    The reciprocal of a tiny `b` could overflow, so both are lifted first. `b` stays below 1, so `a`
    only overflows if the quotient does. A huge `b` has a subnormal reciprocal, two bits short.
    """
    form = FORMATS[b.dtype]
    # The top two bits of the exponent, inverted: at most 2, unless `b` is in the lowest quarter.
    smallness = bitcast(~bitcast(b, form.word) & (3 << (form.width - 3)), b.dtype)
    lift = loosely(op.add, loosely(op.multiply, smallness, form.epsilon / 16), 1.0)
    return loosely(op.multiply, a * lift, 1 / (b * lift))


def exp(x: Scalar) -> Scalar:
    return exponential.exp(x, split_polynomial)


def log(x: Scalar) -> Scalar:
    return logarithm.log(x, split_polynomial)


def sin(x: Scalar) -> Scalar:
    return trigonometric.sin(x, trigonometric.reduced_quickly)


def cos(x: Scalar) -> Scalar:
    return trigonometric.cos(x, trigonometric.reduced_quickly)
