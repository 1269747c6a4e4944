"""Carlson's integrals by duplication (DLMF 19.26, 19.36), of float64 arguments inside the domain.

Each takes the square roots of its arguments. The integrals are smooth in those even at 0, and a
product of two neither overflows nor vanishes.

Derivatives are those of the steps. A step divides the arguments' differences by four, but the loops
watch `reach`, the largest argument divided likewise. So the closing series is as good for all
arguments nearby, and hence in its derivatives, even if the given ones are equal. Those vanish on
the way for huge arguments, which callers must scale down, and may overflow for tiny ones.
"""

import loopwise as lw
from loopwise import xp
from loopwise.special._polynomials import polynomial
from loopwise.special._wrapping import Number

_MOST_STEPS = 24  # the least float beside the greatest takes 14, and R_J up to 3 more
_TINY, _HUGE = 2.0**-200, 2.0**300


def rc(u: Number, v: Number) -> Number:
    """R_C(u**2, v**2)."""
    largest = lw.stop_gradient(max(u, v))
    scale = _HUGE if largest < _TINY else _TINY if largest > _HUGE else 1.0
    u, v, reach = u * scale, v * scale, (largest * scale) ** 2
    for _ in range(_MOST_STEPS):
        u = (u + v) / 2
        square = u * v
        v, reach = xp.sqrt(square), reach / 4
        if not reach > 0.01 * square:
            break
    inverse = 1 / u
    return _rc_near_one((v - u) * inverse * ((v + u) * inverse)) * inverse * scale


def rc_principal(u: Number, v: Number, is_negative: Number) -> Number:
    """R_C(u**2, v**2), or the principal value R_C(u**2, -v**2)."""
    share = 1.0
    if is_negative:
        both = xp.hypot(u, v)
        u, share = both, u / both
    return share * rc(u, v)


def rf_and_rd(u: Number, v: Number, w: Number, weight: Number = 1.0) -> tuple[Number, Number]:
    """R_F, and `weight` times R_D, which may be in range where R_D is not."""
    largest = lw.stop_gradient(max(u, v, w))
    scale = _HUGE if largest < _TINY else 1.0
    u, v, w, reach = u * scale, v * scale, w * scale, (largest * scale) ** 2
    weight = weight * scale * scale
    total, share = 0.0, 1.0
    for _ in range(_MOST_STEPS):
        x, y, z = _duplicated(u, v, w)
        share /= 4
        total += 3 * share * weight / w / z
        if not reach * share > 0.02 * z:
            break
        u, v, w = xp.sqrt(x), xp.sqrt(y), xp.sqrt(z)
    rest = _rj_near_equal(x, y, z, z, share * weight)
    return _rf_near_equal(x, y, z) * scale, (total + rest) * scale


def rf_and_rj(u: Number, v: Number, w: Number, r: Number, weight: Number) -> tuple[Number, Number]:
    """R_F, and `weight` times R_J. `u` is the least of three, and `r` at most 8 times the most."""
    largest = lw.stop_gradient(max(v, w, r))
    scale = _HUGE if largest < _TINY else 1.0
    u, v, w, r, reach = u * scale, v * scale, w * scale, r * scale, (largest * scale) ** 2
    weight = weight * scale * scale
    total, share = 0.0, 1.0
    for _ in range(_MOST_STEPS):
        x, y, z = _duplicated(u, v, w)
        p = (r / 2) ** 2 + u / 4 * (v + w) + v / 4 * w
        first, others = (r + u) / 2, (r + v) / 2 * ((r + w) / 2)
        ratio = r / first * (p / others)  # Carlson's 1 + e, without its cancellation
        is_far = reach * share > r * r / 2
        term = rc(1.0, xp.sqrt(ratio)) if is_far else _rc_near_one(ratio - 1)
        share /= 4
        total += 3 * share * weight * term / first / others
        if not reach * share > 0.02 * p:
            break
        u, v, w, r = xp.sqrt(x), xp.sqrt(y), xp.sqrt(z), xp.sqrt(p)
    rest = _rj_near_equal(x, y, z, p, share * weight)
    return _rf_near_equal(x, y, z) * scale, (total + rest) * scale


def _duplicated(u: Number, v: Number, w: Number) -> tuple[Number, Number, Number]:
    uv, vw, wu = (u + v) / 2, (v + w) / 2, (w + u) / 2
    return uv * wu, uv * vw, vw * wu


def _rc_near_one(e: Number) -> Number:
    """R_C(1, 1 + e)."""
    return polynomial(e, (1.0, -1 / 3, 1 / 5, -1 / 7, 1 / 9, -1 / 11, 1 / 13, -1 / 15))


def _rf_near_equal(x: Number, y: Number, z: Number) -> Number:
    mean = z + ((x - z) + (y - z)) * (1 / 3)
    inverse = 1 / xp.sqrt(mean)
    a, b = (mean - x) * inverse * inverse, (mean - y) * inverse * inverse
    c = -(a + b)
    e2, e3 = a * b - c * c, a * b * c
    even = e2 * (-1 / 10 + e2 * (1 / 24 - 5 / 208 * e2))
    odd = e3 * (1 / 14 + 3 / 104 * e3 + e2 * (-3 / 44 + e2 / 16))
    return inverse + inverse * (even + odd)


def _rj_near_equal(x: Number, y: Number, z: Number, p: Number, weight: Number) -> Number:
    mean = p + ((x - p) + (y - p) + (z - p)) * (1 / 5)
    inverse = 1 / mean
    a, b, c = (mean - x) * inverse, (mean - y) * inverse, (mean - z) * inverse
    d = -(a + b + c) / 2
    # The elementary symmetric functions of a, b, c, d and d.
    pairs, triple, square = a * b + c * (a + b), a * b * c, d * d
    e2 = pairs - 3 * square
    e3 = triple + 2 * d * (pairs - square)
    e4 = d * (2 * triple + d * pairs)
    e5 = triple * square
    series = (
        e2 * (-3 / 14 + e2 * (9 / 88 - e2 / 16))
        + e3 * (1 / 6 + 3 / 40 * e3 + e2 * (-9 / 52 + 45 / 272 * e2))
        + e4 * (-3 / 22 + 3 / 20 * e2 - 9 / 68 * e3)
        + e5 * (3 / 26 - 9 / 68 * e2)
    )
    return weight / xp.sqrt(mean) * inverse * (1 + series)
