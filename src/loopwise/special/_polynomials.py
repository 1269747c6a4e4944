"""Polynomials and their quotients, with coefficients that run from the constant term up."""

from loopwise.special._wrapping import Number

Coefficients = tuple[float, ...]


def horner(x: Number, coefficients: Coefficients) -> Number:
    total: Number = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def polynomial(x: Number, coefficients: Coefficients) -> Number:
    """The even and the odd terms do not wait for one another. There must be three or more."""
    square = x * x
    odd, even = horner(square, coefficients[1::2]), horner(square, coefficients[2::2])
    return coefficients[0] + x * (odd + x * even)


def rational(x: Number, coefficients: tuple[Coefficients, Coefficients]) -> Number:
    return horner(x, coefficients[0]) / horner(x, coefficients[1])
