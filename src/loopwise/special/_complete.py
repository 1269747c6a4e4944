"""Complete elliptic integrals, by the arithmetic-geometric mean (DLMF 19.8; Bulirsch, 1969).

Derivatives are those of the steps. After n steps the error is the nome to a power 2**n, also for
complex arguments nearby, so a few steps that are always taken make it negligible at every order.
"""

from collections.abc import Callable

import loopwise as lw
from loopwise import xp
from loopwise.special._singular import bend, jump, pole, undefined, without_slopes
from loopwise.special._wrapping import Number, floats, in_float64, public

_MOST_STEPS = 16  # the means of 1 and the least float take 13
_NEAR = 0.01  # means this close leave a squared modulus whose fourth power is below rounding
_SMALL = 1e-4  # a ratio at which derivatives have lost four digits
_LARGE = 1e40  # beyond this, the derivatives of the steps may underflow

_Pair = tuple[Number, Number]


@public
def ellipk(m: Number) -> Number:
    """The complete elliptic integral of the first kind, K, for a parameter `m = k**2 <= 1`."""
    (m,) = floats(m)
    return first_kind(1 - m)


@public
def ellipkm1(p: Number) -> Number:
    """`ellipk(1 - p)`, without the rounding of `1 - p`."""
    (p,) = floats(p)
    return first_kind(p)


@public
def ellipe(m: Number) -> Number:
    """The complete elliptic integral of the second kind, E, for a parameter `m = k**2 <= 1`."""
    (m,) = floats(m)
    return second_kind(1 - m)


def first_kind(y: Number) -> Number:
    """K(1 - y)."""
    if y == 0 or y == xp.inf:
        return pole(y)
    b = xp.sqrt(y)
    a, b = (1 + b) / 2, xp.sqrt(b)
    for _ in range(_MOST_STEPS):
        a, b = (a + b) / 2, xp.sqrt(a * b)
        if not a - b > _NEAR * a:
            break
    inverse = 1 / (a + b)
    t = ((a - b) * inverse) ** 2
    return inverse * (xp.pi + xp.pi * t * (1 / 4 + t * (9 / 64 + t * (25 / 256))))


@lw.custom_jvp
def second_kind(y: Number) -> Number:
    """E(1 - y)."""
    if y == 0 or y == xp.inf:
        return 1 + y
    return _weighted(y, 1.0, y)


@second_kind.defjvp
def _(primals: tuple[Number], tangents: tuple[Number]) -> tuple[Number, Number]:
    # The steps' own derivatives cancel as y nears 0.
    (y,), (change,) = primals, tangents
    slope = pole(y) if y == 0 or y == xp.inf else _weighted(y, 0.0, 0.5)
    return second_kind(y), slope * change


def _weighted(y: Number, c: Number, s: Number) -> Number:
    """`cel(sqrt(y), 1, c, s)`."""
    b = xp.sqrt(y)
    a, b, c, s = (1 + b) / 2, xp.sqrt(b), (c + s) / 2, (c * b + s) / (1 + b)
    for _ in range(_MOST_STEPS):
        inverse = 1 / (a + b)
        c, s = (c + s) / 2, c * (b * inverse) + s * (a * inverse)
        a, b = (a + b) / 2, xp.sqrt(a * b)
        if not a - b > _NEAR * a:
            break
    inverse = 1 / (a + b)
    c, s = (c + s) / 2, c * (b * inverse) + s * (a * inverse)
    t = ((a - b) * inverse) ** 2
    of_c = 1 / 8 + t * (3 / 64 + t * (25 / 1024))
    of_s = 3 / 8 + t * (15 / 64 + t * (175 / 1024))
    return xp.pi / 2 * inverse * (c + s + t * (c * of_c + s * of_s))


@public
def cel(kc: Number, p: Number, c: Number, s: Number) -> Number:
    """Bulirsch's general complete elliptic integral.

    It is the integral over t from 0 to pi/2, with `C = cos(t)**2` and `S = sin(t)**2`, of
    `(c*C + s*S) / ((C + p*S) * sqrt(C + kc**2 * S))`, and its principal value for `p` < 0.
    Where `kc` or `p` is 0 it is infinite unless `s` is 0. Its derivatives at `p` = `s` = 0 are
    those from the side of negative `p`. They are NaN if `kc` or `p` is over 1e40 in size, or
    if `0 < p < 1e-200 * kc**2`.
    """
    return in_float64(_cel, kc, p, c, s)


def _cel(kc: Number, p: Number, c: Number, s: Number) -> Number:
    value = _regular(kc, p, c, s)
    if not (0 < abs(kc) < xp.inf and 0 < abs(p) < xp.inf):
        value = _at_edge(value, kc, p, c, s)
    is_beyond = max(abs(kc), abs(p)) > _LARGE or 0 < p < 1e-200 * kc * kc or xp.isnan(value)
    return without_slopes(value, kc, p, c, s) if is_beyond else value


def _regular(kc: Number, p: Number, c: Number, s: Number) -> Number:
    """The part in `c` hardly varies with a small `kc` or `p`, so its steps' derivatives cancel."""
    is_kc_small = kc != 0 and kc * kc < _SMALL * abs(p)
    is_p_small = 0 < p < _SMALL * min(kc * kc, 1.0)
    apart = 0.0
    if is_kc_small or is_p_small:
        # For a small p, C is written as (C + p S) - p S.
        apart = c * _cosine_part(kc, p if is_kc_small else 0.0)
        c, s = 0.0, s if is_kc_small else s - c * p
    return apart + _by_steps(kc, p, c, s)


@lw.custom_jvp
def _cosine_part(kc: Number, p: Number, *, in_p: int = 0) -> Number:
    """`cel(kc, p, 1, 0)`, or a derivative in `p`, where `p` is far from `kc**2`."""
    return _in_p(lambda p: _by_steps(kc, p, 1.0, 0.0), in_p)(p)


@_cosine_part.defjvp
def _(primals: _Pair, tangents: _Pair, *, in_p: int = 0) -> _Pair:
    (kc, p), (dkc, dp) = primals, tangents

    def in_kc(p: Number) -> Number:  # by partial fractions
        return (_by_steps(kc, p, 0.0, p) - _regular(kc, 1.0, 1.0, 0.0)) / (kc - p / kc)

    change = _in_p(in_kc, in_p)(p) * dkc + _cosine_part(kc, p, in_p=in_p + 1) * dp
    return _cosine_part(kc, p, in_p=in_p), change


def _in_p(function: Callable[..., Number], order: int) -> Callable[..., Number]:
    for _ in range(order):
        function = lw.grad(function)
    return function


def _by_steps(kc: Number, p: Number, c: Number, s: Number) -> Number:
    b = abs(kc)
    if p > 0:
        r = xp.sqrt(p)
    else:
        # The principal value is an ordinary integral, whose p is (kc**2 - p) / (1 - p).
        size = lw.stop_gradient(max(b, xp.sqrt(-p)))
        r = size * xp.sqrt(((b / size) ** 2 - p / size / size) / (1 - p))
    factor = xp.pi / 2
    if abs(s) > 1e270 * r * r:
        # The steps pass through s / r**2, which can overflow where the integral does not.
        excess = xp.frexp(lw.stop_gradient(s))[1] - 2 * xp.frexp(lw.stop_gradient(r))[1]
        shrink = xp.ldexp(1.0, 890 - min(max(excess, 890), 1900))
        factor, c, s = factor / shrink, c * shrink, s * shrink
    if p > 0:
        w = s / r
    else:
        gap = 1 - p
        c, w = (c - s) / gap, c * (b / r) * (b / gap) - s / r / gap
    if b > 1e20:
        # Integrating from the other end inverts kc and p, and keeps the products in range.
        factor, c, w = (factor, c / b, w / b) if factor > 2 else (factor / b, c, w)
        b, r, c, w = 1 / b, 1 / r, w / r, c / r
    return factor * _means(max(b, 5e-324), r, c, w)


def _at_edge(value: Number, kc: Number, p: Number, c: Number, s: Number) -> Number:
    if xp.isnan(kc) or xp.isnan(p) or xp.isnan(c) or xp.isnan(s):
        return undefined(kc, p, c, s)
    if kc == 0 and p == 0:
        return jump(c if s == 0 else s)
    if p == 0 and s != 0:
        return jump(s)
    if xp.isinf(kc) or xp.isinf(p):
        value = 0.0 * c * s
    if kc == 0:
        value += (jump(s) - c * bend(kc)) * (-1 if p < 0 else 1)
    return value


def _means(b: Number, r: Number, c: Number, w: Number) -> Number:
    """`cel(b, r**2, c, w * r)` over pi/2, by Bartky's transformation."""
    a = 1.0
    for step in range(_MOST_STEPS):
        product, inverse = a * b, 1 / r
        g = product * inverse
        c, w, r = (c + w * inverse) / 2, (w + c * g) / 2, (r + g) / 2
        is_last = step >= 3 and not abs(a - b) > 1e-9 * a
        a, b = (a + b) / 2, xp.sqrt(product)
        if is_last:
            break
    return (c + w / a) / (a + r)
