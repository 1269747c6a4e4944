"""The exponential integral and Lambert's W."""

import math
from typing import Any

import loopwise as lw
from loopwise import xp
from loopwise.special._fits import EXP1_FAR, EXP1_NEAR, LAMBERT, LAMBERT_SEAM, RECIPROCAL_E
from loopwise.special._polynomials import polynomial, rational
from loopwise.special._wrapping import Number, in_float64, public


@public
def exp1(x: Number) -> Number:
    """The integral of `exp(-t) / t` from `x` to infinity, for `x >= 0`."""
    return in_float64(_exp1, x)


@public
def lambertw(x: Number, k: Any = 0) -> Number:
    """The real `w` at which `w * exp(w)` is `x`.

    It is at least -1 on the branch `k=0`, and at most -1 on `k=-1`. Where SciPy's result has an
    imaginary part, this one is NaN.
    """
    return in_float64(lambda x: _lambertw(x, xp.astype(k, xp.float64)), x)


@lw.custom_jvp
def _exp1(x: Number) -> Number:
    if x > 1:
        u = 1 / x
        return xp.exp(-x) * (u * rational(u, EXP1_FAR))
    return polynomial(x, EXP1_NEAR) - xp.log(x)


@_exp1.defjvp
def _exp1_change(primals: Any, tangents: Any) -> Any:
    x = primals[0] * (math.nan if primals[0] < 0 else 1.0)
    return _exp1(*primals), tangents[0] * (-xp.exp(-x) / x)


@lw.custom_jvp
def _lambertw(x: Number, k: Number) -> Number:
    is_lower = k == -1
    if k != 0 and not is_lower:
        return -math.inf if x == 0 else math.nan
    square = 2 * math.e * ((x + RECIPROCAL_E[0]) + RECIPROCAL_E[1])
    if square <= (0.3 if is_lower else LAMBERT_SEAM**2):  # at a negative p, the terms cancel
        p = -xp.sqrt(square) if is_lower else xp.sqrt(square)
        return p * rational(p, LAMBERT) - 1
    if x == 0 or (x == math.inf and not is_lower):
        return -math.inf if is_lower else x
    shift, scaled = 0.0, x
    if is_lower:
        first = xp.log(-x)
        second = xp.log(-first)
        w = first - second * (1 - 1 / first + (1 - second / 2) / (first * first))
        if first < -600:  # so that x / w is no subnormal
            shift, scaled = 64 * math.log(2), 2.0**64 * x
    else:  # Winitzki's guess, in *Uniform approximations for transcendental functions*
        first = xp.log1p(x)
        w = first * (1 - xp.log1p(first) / (2 + first))
    for _ in range(2):  # each of order four: Fritsch, Shafer and Crowley, Algorithm 443
        z = xp.log(scaled / w) - shift - w
        q = 2 * (1 + w) * (1 + w + 2 / 3 * z)
        w += w * (z * (q - z) / ((1 + w) * (q - 2 * z)))
    return w


@_lambertw.defjvp
def _lambertw_change(primals: Any, tangents: Any) -> Any:
    w = _lambertw(*primals)
    return w, tangents[0] * (xp.exp(-w) / (1 + w))
