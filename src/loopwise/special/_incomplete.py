"""Incomplete elliptic integrals in Legendre's and Bulirsch's forms, from Carlson's (DLMF 19.25)."""

import loopwise as lw
from loopwise import xp
from loopwise.special._complete import first_kind, second_kind
from loopwise.special._duplication import rc_principal, rf_and_rd, rf_and_rj
from loopwise.special._singular import undefined, without_slopes
from loopwise.special._wrapping import Number, in_float64, public

_Pair = tuple[Number, Number]

_LARGE = 1e40  # beyond this, the derivatives of the steps may underflow


@public
def ellipkinc(phi: Number, m: Number) -> Number:
    """The incomplete elliptic integral of the first kind, F, for any `phi` and `m = k**2 <= 1`."""
    return in_float64(_first, phi, m)


@public
def ellipeinc(phi: Number, m: Number) -> Number:
    """The incomplete elliptic integral of the second kind, E, for any `phi` and `m = k**2 <= 1`."""
    return in_float64(_second, phi, m)


@public
def el3(x: Number, kc: Number, p: Number) -> Number:
    """Bulirsch's incomplete elliptic integral of the third kind.

    It is the integral over t from 0 to atan(x), with `C = cos(t)**2` and `S = sin(t)**2`, of
    `1 / ((C + p*S) * sqrt(C + kc**2 * S))`, and its principal value for `1 + p * x**2` < 0.
    It is NaN where squares leave the range of floats: for a finite `abs(kc)` over 1e150, and for
    some `abs(x)` over 1e140 with `kc**2 / max(p, 1)` under 1e-300. If `kc` or `p` is over 1e40 in
    size, all its derivatives are NaN but the first in `x`. If `x` is, so are higher ones in `x`.
    """
    return in_float64(_third, x, kc, p)


@lw.custom_jvp
def _first(phi: Number, m: Number) -> Number:
    if not m <= 1 or xp.isnan(phi):
        return xp.nan
    if m == -xp.inf:
        return 0.0 * abs(phi)
    if xp.isinf(phi) or (m == 1 and abs(phi) >= xp.pi / 2):
        return phi * xp.inf
    quarters, s, c, delta = _reduced(phi, m)
    part = s * rf_and_rd(c, delta, 1.0)[0]
    return part if quarters == 0 else part + quarters * first_kind(1 - m)


@_first.defjvp
def _(primals: _Pair, tangents: _Pair) -> _Pair:
    (phi, m), (dphi, dm) = primals, tangents
    quarters, s, c, delta = _reduced(phi, m)
    slope = s * rf_and_rd(c, 1.0, delta, s * s / 6)[1]
    if quarters != 0:
        slope -= quarters * lw.grad(first_kind)(1 - m)
    return _first(phi, m), 1 / delta * dphi + _in_m(slope, phi, m) * dm


@lw.custom_jvp
def _second(phi: Number, m: Number) -> Number:
    if not m <= 1 or xp.isnan(phi):
        return xp.nan
    if xp.isinf(phi):
        return phi
    if m == -xp.inf:
        return xp.inf
    quarters, s, c, delta = _reduced(phi, m)
    # DLMF 19.25.9 or 19.25.10, whichever has only positive terms.
    v, w = (delta, 1.0) if m < 0 else (1.0, delta)
    rf, rd = rf_and_rd(c, v, w, abs(m) * s * s * (1 / 3))
    part = s * (rf + rd if m < 0 else (1 - m) * (rf + rd) + m * c / delta)
    return part if quarters == 0 else part + quarters * second_kind(1 - m)


@_second.defjvp
def _(primals: _Pair, tangents: _Pair) -> _Pair:
    (phi, m), (dphi, dm) = primals, tangents
    quarters, s, c, delta = _reduced(phi, m)
    slope = -s * rf_and_rd(c, delta, 1.0, s * s / 6)[1]
    if quarters != 0:
        slope -= quarters * lw.grad(second_kind)(1 - m)
    return _second(phi, m), delta * dphi + _in_m(slope, phi, m) * dm


def _in_m(slope: Number, phi: Number, m: Number) -> Number:
    if m == -xp.inf:
        return 0.0 * phi
    # Many turns would bring a complete integral's derivative back from underflow.
    return undefined(phi, m) if m < -_LARGE and abs(phi) > _LARGE else slope


def _reduced(phi: Number, m: Number) -> tuple[Number, Number, Number, Number]:
    """The even number of quarter turns nearest `phi`, and sin, cos and delta of what remains."""
    s, c = xp.sin(phi), xp.cos(phi)
    s, c = (-s, -c) if c < 0 else (s, c)
    # Taking off most of the remainder lets the cosine's sign decide at odd multiples of pi/2.
    turns = xp.round(phi * (1 / xp.pi) - s / 2)
    square = 1 - m * s * s if m < 0.5 else c * c + (1 - m) * s * s
    return 2 * turns, s, c, xp.sqrt(square if m <= 1 else square + xp.nan)


@lw.custom_jvp
def _third(x: Number, kc: Number, p: Number) -> Number:
    return _third_by_steps(x, kc, p)


@_third.defjvp
def _(primals: tuple[Number, ...], tangents: tuple[Number, ...]) -> _Pair:
    # The steps' own derivative in x cancels where x and p are large.
    x, kc, p = primals
    _, change = lw.jvp(lambda kc, p: _third_by_steps(x, kc, p), (kc, p), tangents[1:])
    s, c = _sine_and_cosine(x)
    r, is_past_pole = _root(c, s, p)
    slope = c / r / xp.hypot(c, kc * s) * (c / r)
    if max(abs(x), abs(kc), abs(p)) > _LARGE:
        slope = without_slopes(slope, x, kc, p)
    return _third(x, kc, p), change + (-slope if is_past_pole else slope) * tangents[0]


def _third_by_steps(x: Number, kc: Number, p: Number) -> Number:
    if xp.isnan(x) or xp.isnan(p) or not (abs(kc) <= 1e150 or xp.isinf(kc)):
        return undefined(x, kc, p)
    if xp.isinf(x) and (kc == 0 or p == 0):
        return -x if p < 0 else x
    if xp.isinf(kc) or xp.isinf(p):
        return 0.0
    s, c = _sine_and_cosine(x)
    delta = xp.hypot(c, kc * s)
    r, is_past_pole = _root(c, s, p)
    if r == 0:
        return x * xp.inf

    # Outside [0, 1], DLMF 19.21.12 exchanges p for a q with which R_F and R_J do not cancel.
    # A small x needs no exchange, whose terms' derivatives in p would cancel.
    is_direct = 0 <= p <= 1 or abs(p) * s * s < c * c / 4
    if is_direct:
        q, of_rf, weight = p, 1.0, 1 - p
    elif p < 0:
        q, of_rf, weight = (kc * kc - p) / (1 - p), 0.0, (kc * kc - 1) / (1 - p)
    else:
        q, of_rf, weight = kc * kc / p, 1 / p, (p - 1) / p * (kc * kc / p)
    if c < 1e-140 and q < 1e-300 and kc != 0 and not is_direct:
        return undefined(x, kc, p)  # q has underflowed, and c**2 does not hide that
    other, _ = _root(c, s, q)
    rf, rj = rf_and_rj(c, delta, 1.0, other, weight * s * s / 3)
    total = of_rf * rf + rj
    if not is_direct:
        u, of_rc = (c * delta, 1.0) if p < 0 else (delta, (p - 1) / p * c)
        total += of_rc * rc_principal(u, r * other, is_past_pole)
    return without_slopes(s * total, kc, p) if max(abs(kc), abs(p)) > _LARGE else s * total


def _sine_and_cosine(tangent: Number) -> _Pair:
    s, c = (xp.copysign(1.0, tangent), 1 / abs(tangent)) if abs(tangent) > 1 else (tangent, 1.0)
    length = xp.sqrt(s * s + c * c)
    return s / length, c / length


def _root(c: Number, s: Number, p: Number) -> _Pair:
    """sqrt(abs(c**2 + p * s**2)) without underflow, and whether that sum is negative."""
    scale = 2.0**520 if c < 1e-140 and abs(p) < 1e-280 else 1.0
    square = (c * scale) ** 2 + p * scale * scale * s * s
    return xp.sqrt(abs(square)) / scale, square < 0
