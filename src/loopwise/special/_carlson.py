"""Carlson's symmetric elliptic integrals (DLMF 19.16), over their whole domains."""

import loopwise as lw
from loopwise import xp

from ._duplication import rc_principal, rf_and_rd, rf_and_rj
from ._singular import pole, undefined
from ._wrapping import Number, in_float64, public

_Triple = tuple[Number, Number, Number]


@public
def elliprc(x: Number, y: Number) -> Number:
    """Carlson's degenerate integral R_C, for `x` >= 0. It is a principal value for `y` < 0."""
    return in_float64(_rc, x, y)


@public
def elliprd(x: Number, y: Number, z: Number) -> Number:
    """Carlson's integral of the second kind R_D, which is `elliprj(x, y, z, z)`."""
    return in_float64(_rd, x, y, z)


@public
def elliprf(x: Number, y: Number, z: Number) -> Number:
    """Carlson's symmetric integral of the first kind R_F, for arguments >= 0."""
    return in_float64(_rf, x, y, z)


@public
def elliprg(x: Number, y: Number, z: Number) -> Number:
    """Carlson's symmetric integral of the second kind R_G, for arguments >= 0."""
    return in_float64(_rg, x, y, z)


@public
def elliprj(x: Number, y: Number, z: Number, p: Number) -> Number:
    """Carlson's symmetric integral of the third kind R_J, for `x`, `y`, `z` >= 0.

    It is a principal value for `p` < 0.
    """
    return in_float64(_rj, x, y, z, p)


def _rc(x: Number, y: Number) -> Number:
    if not (x >= 0 and abs(y) > 0):
        return undefined(x, y)
    if max(x, abs(y)) == xp.inf:
        return 0.0
    return rc_principal(xp.sqrt(x), xp.sqrt(abs(y)), y < 0)


def _rd(x: Number, y: Number, z: Number) -> Number:
    if not (x >= 0 and y >= 0 and z >= 0):
        return undefined(x, y, z)
    if z > 0 and max(x, y, z) == xp.inf:
        return 0.0
    if z == 0 or x + y == 0:
        return pole(z if z == 0 else x + y)
    return rf_and_rd(xp.sqrt(x), xp.sqrt(y), xp.sqrt(z))[1]


def _rf(x: Number, y: Number, z: Number) -> Number:
    if not (x >= 0 and y >= 0 and z >= 0):
        return undefined(x, y, z)
    if max(x, y, z) == xp.inf:
        return 0.0
    least_two = min(x + y, y + z, z + x)
    if least_two == 0:
        return pole(least_two)
    return rf_and_rd(xp.sqrt(x), xp.sqrt(y), xp.sqrt(z))[0]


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
    return _rg(x, y, z), _rg_slope(y, z, x) * dx + _rg_slope(z, x, y) * dy + _rg_slope(x, y, z) * dz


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

    u, v, w, r = xp.sqrt(x), xp.sqrt(y), xp.sqrt(z), xp.sqrt(abs(p))
    is_direct = 0 < p <= 64 * z
    q, weight, g, h = r, 1.0, 1.0, 1.0
    if not is_direct:
        # DLMF 19.21.12 about z exchanges p for a positive q**2, which is hardly more than z.
        g, h = _root_of_distance(v, r, p), _root_of_distance(w, r, p)
        sign = 1.0 if p < 0 else -1.0
        q = min(g, w) * (max(g, w) / h) * xp.sqrt(1 + sign * (u / g) ** 2 * ((z - y) / z))
        weight = (z - x) / h / h * ((z - y) / h / h)
    rf, rj = rf_and_rj(u, v, w, q, weight)
    if is_direct:
        return rj
    rc = rc_principal(u * (v / g), r * (q / g), p < 0)
    return (3 if p < 0 else -3) * ((w / h / g * rc - rf / h) / h) - rj


def _root_of_distance(root: Number, r: Number, p: Number) -> Number:
    """sqrt(abs(p - root**2)), where `r` is sqrt(abs(p)), and a positive `p` is the larger."""
    return xp.hypot(root, r) if p < 0 else r * xp.sqrt(1 - (root / r) ** 2)


def _ascending(x: Number, y: Number, z: Number) -> _Triple:
    # Exchanges keep each argument's tangent at a tie, where `min` and `max` would repeat one.
    x, y = (y, x) if y < x else (x, y)
    y, z = (z, y) if z < y else (y, z)
    x, y = (y, x) if y < x else (x, y)
    return x, y, z
