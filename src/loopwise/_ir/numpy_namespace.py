"""NumPy, together with the few functions that primitives need and NumPy lacks."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np


def _vectorised(function: Callable[..., float], arity: int = 1) -> Callable[..., Any]:
    ufunc = np.frompyfunc(function, arity, 1)
    return lambda *values: np.asarray(ufunc(*values), np.float64).astype(values[0].dtype)


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (OverflowError, ValueError):
        return math.nan if x <= -1 else math.copysign(math.inf, x)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):
        return math.inf


def _fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _fma_for_narrowing(a: float, b: float, c: float) -> float:
    """Of float32 values. If inexact its last bit is set, so that rounding again does no harm."""
    total = a * b + c
    error = math.fsum((a * b, c, -total)) if math.isfinite(total) else 0
    if error and total / math.ulp(total) % 2 == 0:
        return math.nextafter(total, math.copysign(math.inf, error))
    return total


_FMA_BY_SIZE = {4: _vectorised(_fma_for_narrowing, 3), 8: _vectorised(_fma, 3)}


class _Namespace:
    erf = staticmethod(_vectorised(math.erf))
    erfc = staticmethod(_vectorised(math.erfc))
    gamma = staticmethod(_vectorised(_gamma))
    lgamma = staticmethod(_vectorised(_lgamma))

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return _FMA_BY_SIZE[a.dtype.itemsize](a, b, c)

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


NUMPY: Any = _Namespace()
