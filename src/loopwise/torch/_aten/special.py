"""Special functions: those of `loopwise.special`, and what follows from them in a few lines."""

import math
from collections.abc import Callable
from typing import Any

from loopwise import special, xp
from loopwise.special import _series as series
from loopwise.torch._aten.entrywise import enter, overloads
from loopwise.torch._aten.table import aten, implements


def xlogy(x: Any, y: Any) -> Any:
    return _times(x, xp.log(y), y)


def _times(x: Any, logarithm: Any, y: Any) -> Any:
    """+0 where `x` is zero, unless `y` is NaN."""
    product = x * xp.where((x == 0) & ~xp.isfinite(logarithm) & ~xp.isnan(y), 0, logarithm)
    return xp.where(x == 0, product + 0, product)


def _logit(x: Any, eps: Any = None) -> Any:
    if eps is not None:
        x = xp.where(eps < 0, x, xp.where(x < eps, eps, xp.where(x > 1 - eps, 1 - eps, x)))
    return xp.log(x / (1 - x))


def _sinc(x: Any) -> Any:
    """Next to 0, the quotient's slope would cancel."""
    angle = math.pi * x
    square = angle * angle
    near = 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
    return xp.where(abs(angle) < 0.1, near, xp.sin(angle) / angle)


enter(
    {
        "xlogy": xlogy,
        "special_xlog1py": lambda x, y: _times(x, xp.log1p(y), y),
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


@implements(aten.special_zeta, promotes=True)
def _zeta(s: Any, q: Any) -> Any:
    return series.hurwitz_zeta(xp.astype(s, xp.float64), xp.astype(q, xp.float64))


@implements(aten.polygamma)
def _polygamma(order: int, x: Any, *, result: Any) -> Any:
    x = xp.astype(x, result.dtype)
    if not order:
        return special.digamma(x)
    if order == 1:
        rest = _zeta(2.0, xp.where(x < 0.5, 1 - x, x))
        return xp.where(x < 0.5, math.pi**2 / xp.sin(math.pi * x) ** 2 - rest, rest)
    return (-1) ** (order + 1) * math.gamma(order + 1) * _zeta(order + 1.0, x)


def _enter_bessel(names: str, order: int, is_scaled: bool) -> None:
    @implements(*overloads(names), promotes=True)
    def entry(x: Any) -> Any:
        value = series.scaled_bessel(order, xp.astype(x, xp.float64))
        return value if is_scaled else value * xp.exp(abs(x))


_enter_bessel("i0 special_modified_bessel_i0", 0, False)
_enter_bessel("special_i1 special_modified_bessel_i1", 1, False)
_enter_bessel("special_i0e", 0, True)
_enter_bessel("special_i1e", 1, True)


def _enter_polynomials(family: str) -> None:
    polynomial = series.polynomials(family)
    implements(*overloads(f"special_{family}"), promotes=True)(lambda x, n: polynomial(x, n))
    if family.startswith("chebyshev"):
        shifted = overloads(f"special_shifted_{family}")
        implements(*shifted, promotes=True)(lambda x, n: polynomial(2 * x - 1, n))


for _family in series.RECURRENCES:
    _enter_polynomials(_family)
