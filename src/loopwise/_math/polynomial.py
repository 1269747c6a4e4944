"""Polynomial evaluation."""

from collections.abc import Callable

from loopwise._math.toolkit import Scalar, fma

Scheme = Callable[[Scalar, tuple[float, ...]], Scalar]


def polynomial(x: Scalar, coefficients: tuple[float, ...]) -> Scalar:
    """Horner's rule, for two or more coefficients that run from the constant term up."""
    total: Scalar = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def split_polynomial(x: Scalar, coefficients: tuple[float, ...]) -> Scalar:
    """Estrin's scheme, but for the constant term, whose rounding is the one that counts."""
    return fma(shallow_polynomial(x, coefficients[1:]), x, coefficients[0])


def shallow_polynomial(x: Scalar, coefficients: tuple[Scalar, ...]) -> Scalar:
    """The same by Estrin's scheme: a few more products, but far fewer that wait for each other."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
    odd_one = coefficients[len(coefficients) // 2 * 2 :]
    return shallow_polynomial(x * x, (*(fma(high, x, low) for low, high in pairs), *odd_one))
