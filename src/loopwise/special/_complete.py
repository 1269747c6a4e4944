"""Complete elliptic integrals, by the arithmetic-geometric mean (DLMF 19.8; Bulirsch, 1969).

Derivatives are those of the steps. After n steps the error is the nome to a power 2**n, also for
complex arguments nearby, so a few steps that are always taken make it negligible at every order.
"""

import math

import loopwise as lw
from loopwise import xp

from ._wrapping import Number, floats, public

_MOST_STEPS = 16  # the means of 1 and the least float take 13
_NEAR = 0.01  # means this close leave a squared modulus whose fourth power is below rounding


@public
def ellipk(m: Number) -> Number:
    """The complete elliptic integral of the first kind, K, for a parameter `m` = k**2 <= 1."""
    (m,) = floats(m)
    return first_kind(1 - m)


@public
def ellipkm1(p: Number) -> Number:
    """`ellipk(1 - p)`, without the rounding of `1 - p`."""
    (p,) = floats(p)
    return first_kind(p)


@public
def ellipe(m: Number) -> Number:
    """The complete elliptic integral of the second kind, E, for a parameter `m` = k**2 <= 1."""
    (m,) = floats(m)
    return second_kind(1 - m)


def first_kind(y: Number) -> Number:
    """K(1 - y)."""
    if y == 0 or y == math.inf:
        return 1 / (y + 0.0)  # the sum drops the sign of a zero
    b = math.sqrt(y)
    a, b = (1 + b) / 2, math.sqrt(b)
    for _ in range(_MOST_STEPS):
        a, b = (a + b) / 2, math.sqrt(a * b)
        if not a - b > _NEAR * a:
            break
    inverse = 1 / (a + b)
    t = ((a - b) * inverse) ** 2
    return inverse * (math.pi + math.pi * t * (1 / 4 + t * (9 / 64 + t * (25 / 256))))


@lw.custom_jvp
def second_kind(y: Number) -> Number:
    """E(1 - y)."""
    if y == 0 or y == math.inf:
        return 1 + y
    return _weighted(y, 1.0, y)


@second_kind.defjvp
def _(primals: tuple[Number], tangents: tuple[Number]) -> tuple[Number, Number]:
    # The steps' own derivatives cancel as y nears 0.
    (y,), (change,) = primals, tangents
    slope = 1 / (y + 0.0) if y == 0 or y == math.inf else _weighted(y, 0.0, 0.5)
    return second_kind(y), slope * change


def _weighted(y: Number, c: Number, s: Number) -> Number:
    """`cel(sqrt(y), 1, c, s)`."""
    b = math.sqrt(y)
    a, b, c, s = (1 + b) / 2, math.sqrt(b), (c + s) / 2, (c * b + s) / (1 + b)
    for _ in range(_MOST_STEPS):
        inverse = 1 / (a + b)
        c, s = (c + s) / 2, c * (b * inverse) + s * (a * inverse)
        a, b = (a + b) / 2, math.sqrt(a * b)
        if not a - b > _NEAR * a:
            break
    inverse = 1 / (a + b)
    c, s = (c + s) / 2, c * (b * inverse) + s * (a * inverse)
    t = ((a - b) * inverse) ** 2
    of_c = 1 / 8 + t * (3 / 64 + t * (25 / 1024))
    of_s = 3 / 8 + t * (15 / 64 + t * (175 / 1024))
    return math.pi / 2 * inverse * (c + s + t * (c * of_c + s * of_s))


@public
def cel(kc: Number, p: Number, c: Number, s: Number) -> Number:
    """Bulirsch's general complete elliptic integral.

    It is the integral over t from 0 to pi/2, with C = cos(t)**2 and S = sin(t)**2, of
    `(c*C + s*S) / ((C + p*S) * sqrt(C + kc**2 * S))`, and its principal value for `p` < 0.
    Where `kc` or `p` is 0 it is infinite unless `s` is 0.
    """
    kc, p, c, s = floats(kc, p, c, s)
    wide = [xp.astype(number, xp.float64) for number in (kc, p, c, s)]
    return xp.astype(_cel(*wide), xp.result_type(kc))


def _cel(kc: Number, p: Number, c: Number, s: Number) -> Number:
    diverges = (kc == 0 or p == 0) and s != 0
    pole = (-s if p < 0 else s) * math.inf
    a, b = 1.0, max(abs(kc), 5e-324)
    if p <= 0:
        inverse = 1 / (1 - p)
        p, c, s = (b * b - p) * inverse, (c - s) * inverse, (c * b * b - s) * inverse
    r = math.sqrt(p)
    w = s / r
    for step in range(_MOST_STEPS):
        product, inverse = a * b, 1 / r
        g = product * inverse
        c, w, r = (c + w * inverse) / 2, (w + c * g) / 2, (r + g) / 2
        is_last = step >= 3 and not abs(a - b) > 1e-9 * a
        a, b = (a + b) / 2, math.sqrt(product)
        if is_last:
            break
    value = math.pi / 2 * (c * a + w) / (a * (a + r))
    return pole if diverges else value
