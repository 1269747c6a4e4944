"""Special functions: those of `loopwise.special`, and what follows from them in a few lines."""

import math
from collections.abc import Callable
from typing import Any

import loopwise as lw
from loopwise import special, xp
from loopwise.torch._aten.entrywise import enter, overloads
from loopwise.torch._aten.table import aten, implements


def xlogy(x: Any, y: Any) -> Any:
    return xp.where((x == 0) & ((y <= 0) | (y == math.inf)), 0, x * xp.log(y))


def _xlog1py(x: Any, y: Any) -> Any:
    return xp.where((x == 0) & ((y <= -1) | (y == math.inf)), 0, x * xp.log1p(y))


def _logit(x: Any, eps: Any = None) -> Any:
    if eps is not None:
        x = xp.where(eps < 0, x, xp.where(x < eps, eps, xp.where(x > 1 - eps, 1 - eps, x)))
    return xp.log(x / (1 - x))


def _sinc(x: Any) -> Any:
    """Next to 0, the quotient's slope would cancel."""
    angle = math.pi * x
    square = angle * angle
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
    return xp.where(abs(angle) < 0.1, series, xp.sin(angle) / angle)


enter(
    {
        "xlogy": xlogy,
        "special_xlog1py": _xlog1py,
        "special_entr": lambda x: xp.where(x < 0, -math.inf, xp.where(x == 0, 0, -x * xp.log(x))),
        "logit": _logit,
        "sinc": _sinc,
    }
)


def _log_ndtr(x: Any) -> Any:
    t = x * math.sqrt(0.5)
    return xp.where(x < -1, xp.log(special.erfcx(-t) / 2) - t * t, xp.log1p(-xp.erfc(t) / 2))


_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "digamma": special.digamma,
    "erfinv": special.erfinv,
    "special_erfcx": special.erfcx,
    "special_ndtri": special.ndtri,
    "special_log_ndtr": _log_ndtr,
    "igamma": special.gammainc,
    "igammac": special.gammaincc,
}
for _names, _function in _ON_ARRAYS.items():
    implements(*overloads(_names), promotes=True)(lambda *x, _of=_function: _of(*x))

# B(2k) / (2k)! for the Bernoulli numbers B, as the Euler-Maclaurin formula has them.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_CORRECTIONS = tuple(b / math.factorial(2 * k + 2) for k, b in enumerate(_BERNOULLI))


@lw.elementwise
def _hurwitz(s: Any, q: Any) -> Any:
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


@implements(aten.special_zeta, promotes=True)
def _zeta(s: Any, q: Any) -> Any:
    return _hurwitz(xp.astype(s, xp.float64), xp.astype(q, xp.float64))


@implements(aten.polygamma)
def _polygamma(order: int, x: Any, *, result: Any) -> Any:
    x = xp.astype(x, result.dtype)
    if not order:
        return special.digamma(x)
    return (-1) ** (order + 1) * math.gamma(order + 1) * _zeta(order + 1.0, x)


@lw.elementwise
def _scaled_bessel(order: Any, x: Any) -> Any:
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


def _enter_bessel(names: str, order: int, is_scaled: bool) -> None:
    @implements(*overloads(names), promotes=True)
    def entry(x: Any) -> Any:
        value = _scaled_bessel(order, xp.astype(x, xp.float64))
        return value if is_scaled else value * xp.exp(abs(x))


_enter_bessel("i0 special_modified_bessel_i0", 0, False)
_enter_bessel("special_i1 special_modified_bessel_i1", 1, False)
_enter_bessel("special_i0e", 0, True)
_enter_bessel("special_i1e", 1, True)


# Each family's polynomial of degree 1, and that of degree k + 1 from those of degrees k and k - 1.
_RECURRENCES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "chebyshev_polynomial_t": (lambda x: x, lambda k, x, p, q: 2 * x * p - q),
    "chebyshev_polynomial_u": (lambda x: 2 * x, lambda k, x, p, q: 2 * x * p - q),
    "chebyshev_polynomial_v": (lambda x: 2 * x - 1, lambda k, x, p, q: 2 * x * p - q),
    "chebyshev_polynomial_w": (lambda x: 2 * x + 1, lambda k, x, p, q: 2 * x * p - q),
    "hermite_polynomial_h": (lambda x: 2 * x, lambda k, x, p, q: 2 * x * p - 2 * k * q),
    "hermite_polynomial_he": (lambda x: x, lambda k, x, p, q: x * p - k * q),
    "laguerre_polynomial_l": (
        lambda x: 1 - x,
        lambda k, x, p, q: ((2 * k + (1 - x)) * p - k * q) / (k + 1),
    ),
    "legendre_polynomial_p": (
        lambda x: x,
        lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1),
    ),
}


def _enter_polynomials(name: str, first: Any, following: Any, is_shifted: bool) -> None:
    @lw.elementwise
    def polynomial(x: Any, degree: Any) -> Any:
        x, degree = 2 * x - 1 if is_shifted else x, xp.trunc(degree)
        k, value, before = 1, first(x), 1
        while k < degree and not xp.isnan(value):
            k, value, before = k + 1, following(k, x, value, before), value
        return value if degree > 0 else 1 if degree == 0 else 0

    implements(*overloads(f"special_{name}"), promotes=True)(lambda x, n: polynomial(x, n))


for _name, _recurrence in _RECURRENCES.items():
    _enter_polynomials(_name, *_recurrence, False)
    if _name.startswith("chebyshev"):
        _enter_polynomials(f"shifted_{_name}", *_recurrence, True)
