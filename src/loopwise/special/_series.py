"""Functions that torch has, and that a short series or recurrence gives."""

import math
from collections.abc import Callable
from typing import Any

from loopwise import xp
from loopwise.special._wrapping import Number, public

# B(2k) / (2k)! for the Bernoulli numbers B, as the Euler-Maclaurin formula has them.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_CORRECTIONS = tuple(b / math.factorial(2 * k + 2) for k, b in enumerate(_BERNOULLI))


@public
def hurwitz_zeta(s: Number, q: Number) -> Number:
    """The sum of `(q + k) ** -s` over all `k`, in float64 (DLMF 25.11.43)."""
    if s <= 1 or (q <= 0 and q == xp.floor(q)):
        return math.nan if s < 1 else math.inf
    if q < 0 and s != xp.floor(s):
        return math.nan
    total, end = 0.0, xp.maximum(q, 0) + 20
    while q < end:
        total, q = total + q**-s, q + 1
    term = s * q ** (-s - 1)
    total += q ** (1 - s) / (s - 1) + q**-s / 2
    for k, correction in enumerate(_CORRECTIONS):
        total, term = total + correction * term, term * (s + 2 * k + 1) / q * (s + 2 * k + 2) / q
    return total


@public
def scaled_bessel(order: Number, x: Number) -> Number:
    """`exp(-abs(x))` times the modified Bessel function I, of order 0 or 1 (DLMF 10.25, 10.40)."""
    size = abs(x)
    if size < 20:
        total = term = xp.exp(-size) * (x / 2 if order else 1)
        for k in range(1, 40):
            term *= x * x / (4 * k * (k + order))
            total += term
        return total
    total = term = (xp.sign(x) if order else 1) / xp.sqrt(size) / math.sqrt(2 * math.pi)
    for k in range(1, 30):
        term *= ((2 * k - 1) ** 2 - 4 * order) / (8 * k * size)
        total += term
    return total


# Each family's polynomial of degree 1, and that of degree k + 1 from those of degrees k and k - 1.
RECURRENCES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "chebyshev_polynomial_t": (lambda x: x, lambda k, x, p, q: 2 * x * p - q),
    "chebyshev_polynomial_u": (lambda x: 2 * x, lambda k, x, p, q: 2 * x * p - q),
    "chebyshev_polynomial_v": (lambda x: 2 * x - 1, lambda k, x, p, q: 2 * x * p - q),
    "chebyshev_polynomial_w": (lambda x: 2 * x + 1, lambda k, x, p, q: 2 * x * p - q),
    "hermite_polynomial_h": (lambda x: 2 * x, lambda k, x, p, q: 2 * x * p - 2 * k * q),
    "laguerre_polynomial_l": (
        lambda x: 1 - x,
        lambda k, x, p, q: ((2 * k + (1 - x)) * p - k * q) / (k + 1),
    ),
    "legendre_polynomial_p": (
        lambda x: x,
        lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1),
    ),
}


def polynomials(family: str) -> Callable[[Number, Number], Number]:
    first, following = RECURRENCES[family]

    def polynomial(x: Number, degree: Number) -> Number:
        k, value, before, degree = 1, first(x), 1, xp.trunc(degree)
        while k < degree and not xp.isnan(value):
            k, value, before = k + 1, following(k, x, value, before), value
        return value if degree > 0 else 1 if degree == 0 else 0

    return public(polynomial)
