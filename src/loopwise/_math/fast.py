"""What `fast_math` puts in place of a primitive. Each is right over the whole range."""

import functools
from collections.abc import Callable

from loopwise._ir.ops import primitives as op
from loopwise._math import exponential, hyperbolic, logarithm, trigonometric
from loopwise._math.formats import FORMATS, INFINITY
from loopwise._math.polynomial import split_polynomial
from loopwise._math.toolkit import Scalar, bitcast, cast, copysign, loosely, sqrt, where

_MOST_ROUNDINGS = 4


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


@functools.cache
def power_with(exponent: float) -> Callable[[Scalar, Scalar], Scalar] | None:
    """`pow` by products or quotients and a root, if those round no more than four times.

    Each step moves the same way from 1, so none leaves the range unless the result does.
    """
    if not 0 < abs(exponent) <= _MOST_ROUNDINGS + 1 or (2 * exponent) % 1:
        return None
    whole, has_root = int(abs(exponent)), exponent % 1 != 0
    if whole + 2 * has_root - (exponent > 0) > _MOST_ROUNDINGS:
        return None

    def power(x: Scalar, _: Scalar) -> Scalar:
        if has_root:  # then -0 and -inf have the powers of 0 and inf
            x = where(x == -INFINITY, INFINITY, x + 0.0)
        result = cast(1, x.dtype)
        for factor in (x,) * whole + ((sqrt(x),) if has_root else ()):
            result = result * factor if exponent > 0 else result / factor
        return result

    return power


def exp(x: Scalar) -> Scalar:
    return exponential.exp(x, split_polynomial)


def log(x: Scalar) -> Scalar:
    return logarithm.log(x, split_polynomial)


def tanh(x: Scalar) -> Scalar:
    """One quotient serves near zero too."""
    excess = hyperbolic.exp_of_double(abs(x), -1.0)
    return copysign(excess / (excess + 2), x)


def sin(x: Scalar) -> Scalar:
    return trigonometric.sin(x, trigonometric.reduced_quickly)


def cos(x: Scalar) -> Scalar:
    return trigonometric.cos(x, trigonometric.reduced_quickly)
