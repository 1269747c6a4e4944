"""Fits, written as the tuples that `loopwise/special/_polynomials.py` evaluates."""

from collections.abc import Callable

from mpmath import mpf

from derive_coefficients import error_note, tuple_lines
from minimax import Target, fit


def relative(function: Callable[[mpf], mpf], lower: float, upper: float) -> Target:
    return Target(function, lower, upper, lambda x: 1 / function(x))


def entry(
    name: str, meaning: str, target: Target, terms: int, poles: int = 0, bits: int = 53
) -> str:
    """A polynomial, or a numerator and a denominator."""
    result = fit(target, bits, terms, poles)
    lines = tuple_lines("", result.numerator, error_note(result.error))
    if poles:
        lines = ["(", *(f"    {x}" for x in lines + tuple_lines("", result.denominator)), "),"]
    return "\n".join([f"# {meaning}", f"{name} = {lines[0]}", *lines[1:-1], ")"])
