"""Near-minimax polynomials and rational functions, with coefficients that fit a float format.

The method is Lawson's: weighted least squares, repeated with more weight wherever the error was
large. Coefficients run from the constant term up.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import mpmath
from mpmath import mpf

# The normal equations square a condition number that is already large.
mpmath.mp.prec = 400

NODES_PER_COEFFICIENT = 12
REWEIGHTINGS = 16


@dataclass(frozen=True)
class Target:
    """A function to approximate, such that `weight * (approximation - function)` is small."""

    function: Callable[[mpf], mpf]
    lower: mpf | float
    upper: mpf | float
    weight: Callable[[mpf], mpf]


@dataclass(frozen=True)
class Fit:
    """A quotient of polynomials, and the largest weighted error of its rounded coefficients."""

    numerator: tuple[float, ...]
    denominator: tuple[float, ...]
    error: mpf


def round_to(value: mpf, bits: int, rounding: str = "n") -> float:
    """Round to `bits` significant bits: to nearest, or with "d" towards zero."""
    return float(mpmath.fadd(value, 0, prec=bits, rounding=rounding))


def fit(target: Target, bits: int, terms: int, poles: int = 0) -> Fit:
    """Fit a polynomial of `terms` coefficients, over one of degree `poles` that starts at 1."""
    nodes = _chebyshev_nodes(target, NODES_PER_COEFFICIENT * (terms + poles))
    values = [target.function(x) for x in nodes]
    weights = [abs(target.weight(x)) for x in nodes]
    # numerator - value * denominator = 0 is linear in the coefficients of both.
    basis = [[x**k for x in nodes] for k in range(terms)]
    basis += [[-y * x**k for x, y in zip(nodes, values, strict=True)] for k in range(1, poles + 1)]

    def denominators(solution: Sequence[mpf]) -> list[mpf]:
        return [_evaluate([1, *solution[terms:]], x) for x in nodes]

    def errors(solution: Sequence[mpf]) -> list[mpf]:
        return [
            weight * abs(_evaluate(solution[:terms], x) / below - y)
            for x, y, weight, below in zip(
                nodes, values, weights, denominators(solution), strict=True
            )
        ]

    emphasis = [mpf(1)] * len(nodes)
    solution = [mpf(0)] * len(basis)
    for step in range(REWEIGHTINGS):
        scales = [
            share * (weight / below) ** 2
            for share, weight, below in zip(emphasis, weights, denominators(solution), strict=True)
        ]
        gram, moments = _normal_equations(basis, values, scales)
        solution = list(mpmath.lu_solve(gram, moments))
        if step >= 2:  # until then the denominator is still settling
            emphasis = [a * b for a, b in zip(emphasis, errors(solution), strict=True)]
            total = mpmath.fsum(emphasis)
            emphasis = [share / total for share in emphasis]

    rounded = _solve_rounded(gram, moments, bits)
    _refuse_poles([1.0, *rounded[terms:]], target)
    return Fit(tuple(rounded[:terms]), (1.0, *rounded[terms:]), max(errors(rounded)))


def _refuse_poles(denominator: Sequence[float], target: Target) -> None:
    """A pole can hide between the nodes, beside a zero that all but cancels it."""
    for root in mpmath.polyroots(denominator[::-1], maxsteps=500, extraprec=200):
        if not mpmath.im(root) and target.lower <= root <= target.upper:
            raise ValueError(f"the fit has a pole at {float(root)}; try other degrees")


def _chebyshev_nodes(target: Target, count: int) -> list[mpf]:
    """An even count avoids the centre and both ends, where targets are often 0/0."""
    lower, upper = mpf(target.lower), mpf(target.upper)
    return [
        (upper + lower + (upper - lower) * mpmath.cospi(mpf(2 * k + 1) / (2 * count))) / 2
        for k in range(count)
    ]


def _evaluate(coefficients: Sequence[mpf], x: mpf) -> mpf:
    total = mpf(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def _normal_equations(
    basis: list[list[mpf]], values: list[mpf], scales: list[mpf]
) -> tuple[mpmath.matrix, mpmath.matrix]:
    scaled = [[a * b for a, b in zip(column, scales, strict=True)] for column in basis]
    gram = mpmath.matrix([[mpmath.fdot(left, right) for right in basis] for left in scaled])
    moments = mpmath.matrix([mpmath.fdot(left, values) for left in scaled])
    largest = mpmath.mnorm(gram, 1)
    return gram / largest, moments / largest


def _solve_rounded(gram: mpmath.matrix, moments: mpmath.matrix, bits: int) -> list[float]:
    """Round one coefficient at a time, so that the later ones make up for its rounding."""
    rounded: list[float] = []
    for k in range(gram.rows):
        rounded.append(round_to(mpmath.lu_solve(gram[k:, k:], moments[k:, 0])[0], bits))
        moments = moments - gram[:, k] * rounded[k]
    return rounded
