"""Polynomial evaluation."""

from loopwise._math.toolkit import Scalar, fma


def polynomial(x: Scalar, coefficients: tuple[float, ...]) -> Scalar:
    """Horner's rule, for two or more coefficients that run from the constant term up."""
    total: Scalar = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total
