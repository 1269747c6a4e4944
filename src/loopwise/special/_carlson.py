"""Carlson's symmetric elliptic integrals (DLMF 19.16), over their whole domains.

Their derivatives (from the second on, for R_G) are NaN where an argument is over 1e40, and over
1e100 times another that is not 0.
"""

import functools
from collections.abc import Callable

import loopwise as lw
from loopwise import xp
from loopwise.special._duplication import rc_principal, rf_and_rd, rf_and_rj
from loopwise.special._singular import jump, pole, undefined, without_slopes
from loopwise.special._wrapping import Number, in_float64, public

_Triple = tuple[Number, Number, Number]

_LARGE, _WIDEST = 1e40, 1e100


@public
def elliprc(x: Number, y: Number) -> Number:
    """Carlson's degenerate integral R_C, for `x` >= 0. It is a principal value for `y` < 0."""
    return _homogeneous(_rc, -1, x, y)


@public
def elliprd(x: Number, y: Number, z: Number) -> Number:
    """Carlson's integral of the second kind R_D, which is `elliprj(x, y, z, z)`."""
    return _homogeneous(_rd, -3, x, y, z)


@public
def elliprf(x: Number, y: Number, z: Number) -> Number:
    """Carlson's symmetric integral of the first kind R_F, for arguments >= 0."""
    return _homogeneous(_rf, -1, x, y, z)


@public
def elliprg(x: Number, y: Number, z: Number) -> Number:
    """Carlson's symmetric integral of the second kind R_G, for arguments >= 0."""
    return in_float64(_rg, x, y, z)


@public
def elliprj(x: Number, y: Number, z: Number, p: Number) -> Number:
    """Carlson's symmetric integral of the third kind R_J, for `x`, `y`, `z` >= 0.

    It is a principal value for `p` < 0.
    """
    return _homogeneous(_rj, -3, x, y, z, p)


def _homogeneous(function: Callable[..., Number], halves: int, *numbers: Number) -> Number:
    """A function of degree `halves / 2`, whose derivatives would underflow in large arguments."""

    def scaled(*given: Number) -> Number:
        sizes = [abs(lw.stop_gradient(x)) for x in given]
        largest, root, is_too_wide = max(sizes), 1.0, False
        if _LARGE < largest < xp.inf:
            is_too_wide = min([x if x > 0 else largest for x in sizes]) < largest / _WIDEST
            root = 1.0 if is_too_wide else xp.ldexp(1.0, -(xp.frexp(largest)[1] // 2))
        value = function(*[x * root * root for x in given])
        for _ in range(-halves):
            value *= root
        return without_slopes(value, *given) if is_too_wide else value

    return in_float64(scaled, *numbers)


def _rc(x: Number, y: Number) -> Number:
    if not (x >= 0 and abs(y) > 0) or (x == xp.inf and y < 0):
        return undefined(x, y)
    if max(x, abs(y)) == xp.inf:
        return 0.0
    return rc_principal(_root(x), xp.sqrt(abs(y)), y < 0) + _cusp(x, y)


def _rd(x: Number, y: Number, z: Number) -> Number:
    if not (x >= 0 and y >= 0 and z >= 0):
        return undefined(x, y, z)
    if z > 0 and max(x, y, z) == xp.inf:
        return 0.0
    if z == 0 or x + y == 0:
        return pole(z if z == 0 else x + y)
    return rf_and_rd(_root(x), _root(y), xp.sqrt(z))[1] + _cusp(min(x, y))


def _rf(x: Number, y: Number, z: Number) -> Number:
    if not (x >= 0 and y >= 0 and z >= 0):
        return undefined(x, y, z)
    if max(x, y, z) == xp.inf:
        return 0.0
    least_two = min(x + y, y + z, z + x)
    if least_two == 0:
        return pole(least_two)
    return rf_and_rd(_root(x), _root(y), _root(z))[0] + _cusp(min(x, y, z))


@lw.custom_jvp
def _rg(x: Number, y: Number, z: Number) -> Number:
    if not (x >= 0 and y >= 0 and z >= 0):
        return xp.nan
    x, y, z = _ascending(x, y, z)
    u, v, w = xp.sqrt(x), xp.sqrt(y), xp.sqrt(z)
    if y == 0 or z == xp.inf:
        return w / 2
    # DLMF 19.21.10 about the middle argument, which makes every term positive.
    rf, rd = rf_and_rd(u, w, v, y - x)
    return (y * rf + (z - y) * (rd / 3) + u / v * w) / 2


@_rg.defjvp
def _(primals: _Triple, tangents: _Triple) -> tuple[Number, Number]:
    # The terms' own derivatives cancel where two arguments are small.
    (x, y, z), (dx, dy, dz) = primals, tangents
    slope = functools.partial(_homogeneous, _rg_slope, -1)
    return _rg(x, y, z), slope(y, z, x) * dx + slope(z, x, y) * dy + slope(x, y, z) * dz


def _rg_slope(x: Number, y: Number, z: Number) -> Number:
    """The derivative of R_G in `z`, which is (3 R_F - z R_D) / 12."""
    if not (x >= 0 and y >= 0 and z >= 0):
        return undefined(x, y, z)
    if max(x, y, z) == xp.inf:
        return 0.0
    if x + y == 0:
        return 1 / (4 * xp.sqrt(z + 0.0))
    if z + min(x, y) == 0:
        return pole(z + min(x, y))
    rf, rd = rf_and_rd(xp.sqrt(x), xp.sqrt(y), xp.sqrt(z), z)
    return rf / 4 - (rd / 12 if z > 0 else 0.0)


def _rj(x: Number, y: Number, z: Number, p: Number) -> Number:
    if not (x >= 0 and y >= 0 and z >= 0) or xp.isnan(p):
        return undefined(x, y, z, p)
    x, y, z = _ascending(x, y, z)
    if y == 0 and p != 0:
        return pole(x + y)
    if max(z, abs(p)) == xp.inf:
        return 0.0
    if p == 0:
        return undefined(x, y, z, p)

    u, v, w, r = _root(x), xp.sqrt(y), xp.sqrt(z), xp.sqrt(abs(p))
    is_direct = 0 < p <= 64 * z
    q, weight, g, h, shrink = r, 1.0, 1.0, 1.0, 1.0
    if not is_direct:
        # DLMF 19.21.12 about z exchanges p for a positive q**2, which is hardly more than z.
        g, h = _root_of_distance(v, r, p), _root_of_distance(w, r, p)
        sign = 1.0 if p < 0 else -1.0
        less, more = (g, w) if g < w else (w, g)  # see `_ascending`
        q = less * (more / h) * xp.sqrt(1 + sign * (u / g) ** 2 * ((z - y) / z))
        shrink = 2.0**-700 if g < 1e-50 else 1.0  # lest terms of both signs overflow
        weight = (z - x) / h / h * ((z - y) / h / h) * shrink
    rf, rj = rf_and_rj(u, v, w, q, weight)
    if is_direct:
        return rj + _cusp(x)
    rc = rc_principal(u * (v / g), r * (q / g), p < 0)
    rest = (w / h / g * shrink * rc - rf * shrink / h) * (3 if p < 0 else -3) / h
    return (rest - rj) / shrink + _cusp(x, p)


def _root(x: Number) -> Number:
    """An infinite slope would turn into NaN in the steps, so `_cusp` has it instead."""
    return xp.sqrt(x) if x > 0 else xp.zeros_like(x)


def _cusp(least: Number, sign: Number = 1.0) -> Number:
    """Zero, with the infinite slope of an integral of that sign where `least` is 0."""
    return (jump(least) if sign < 0 else -jump(least)) if least == 0 else 0.0


def _root_of_distance(root: Number, r: Number, p: Number) -> Number:
    """sqrt(abs(p - root**2)), where `r` is sqrt(abs(p)), and a positive `p` is the larger."""
    return xp.hypot(root, r) if p < 0 else r * xp.sqrt(1 - (root / r) ** 2)


def _ascending(x: Number, y: Number, z: Number) -> _Triple:
    # Exchanges keep each argument's tangent at a tie, where `min` and `max` would repeat one.
    x, y = (y, x) if y < x else (x, y)
    y, z = (z, y) if z < y else (y, z)
    x, y = (y, x) if y < x else (x, y)
    return x, y, z
