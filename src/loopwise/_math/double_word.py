"""Sums and products together with their rounding errors, so that `high + low` is exact."""

from loopwise._math.toolkit import Scalar, fma


def exact_sum(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Knuth's two-sum."""
    high = a + b
    b_part = high - a
    return high, (a - (high - b_part)) + (b - b_part)


def ordered_sum(larger: Scalar, smaller: Scalar) -> tuple[Scalar, Scalar]:
    """Dekker's shorter sum, for when `larger` is zero or has at least the exponent of `smaller`."""
    high = larger + smaller
    return high, (larger - high) + smaller


def exact_product(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Exact unless the product overflows or its error underflows."""
    high = a * b
    return high, fma(a, b, -high)
