"""Functions whose derivatives other systems get wrong, with the right ones, for every host."""

import math
from typing import NamedTuple

import loopwise as lw
from loopwise import xp


class Case(NamedTuple):
    name: str
    function: lw.Function  # of one float
    at: list[float]
    derivatives: list[list[float]]  # the first, the second and so on
    rtol: float = 1e-12


@lw.elementwise
def kepler(M, e):
    E = M + math.copysign(0.85 * e, math.sin(M))
    while True:
        step = (E - e * math.sin(E) - M) / (1 - e * math.cos(E))
        E -= step
        if step * step < xp.finfo(E).eps:
            return E


@lw.elementwise
def square_past_100(y):
    while y < 100:
        y = y * y
    return y


@lw.elementwise
def nested(x, y):
    """Nested loops and early exits, and smooth near x in [0.2, 1.5] and y in [0.5, 2]."""
    total = 0.0
    for i in range(1, 6):
        term = x / i
        while abs(term) > 0.01:
            total += math.sin(term * y)
            term *= 0.31
            if total > 4:
                return total * y
        if i > 2 * y + 1.03:
            break
    return total + x * y


@lw.elementwise(shared="table")
def interpolate(x, table):
    i = 0
    while i + 2 < len(table) and x >= i + 1:
        i += 1
    return math.sin(table[i]) * (i + 1 - x) + table[i + 1] ** 2 * (x - i)


def cube(x):
    p = 1
    for _ in range(3):
        p *= x
    return p


def logs(y):
    while y > 1:
        y = math.log(y)
    return y


@lw.implicit(lambda x, a: x * x - a)
def heron(a):
    x = 1
    while abs(x * x - a) > 1e-12:
        x = (x + a / x) / 2
    return x


@lw.implicit(lambda E, M, e: E - e * math.sin(E) - M)
def kepler_from_mean(M, e):
    E = M
    while abs(E - e * math.sin(E) - M) > 1e-14:
        E -= (E - e * math.sin(E) - M) / (1 - e * math.cos(E))
    return E


@lw.implicit(lambda x, a: x * x - a)
def bisection(a):
    low, high = 0.0, 4.0
    while high - low > 1e-14:
        middle = (low + high) / 2
        low, high = (middle, high) if middle * middle < a else (low, middle)
    return low


def closes_over(p):
    return lw.implicit(lambda x, a: x * x - a * p)(lambda a: bisection(lw.stop_gradient(a * p)))(
        2.0
    )


_SIN, _COS = math.sin(1), math.cos(1)
_each = lw.elementwise
CASES = [
    Case("zero trips", square_past_100, [200.0, 2.0], [[1, 1024], [0, 3584]]),
    Case("constant start", _each(cube), [2.0], [[12], [12], [6]]),
    Case(
        "untaken NaN", _each(lambda x: x if x < 1 else math.sqrt(x)), [-1.0, 0, 4], [[1, 1, 0.25]]
    ),
    Case(
        "unselected NaN",
        _each(lambda x: xp.where(x < 1, x, xp.sqrt(x))),
        [-1.0, 0, 4],
        [[1, 1, 0.25], [0, 0, -1 / 32]],
    ),
    Case("finished NaN", _each(logs), [0.0, 10.0], [[1, 0.1 / math.log(10)]]),
    Case("converged at once", _each(heron), [1.0], [[0.5], [-0.25]]),
    Case(
        "third order at a root",
        _each(lambda e: kepler_from_mean(1.0, e)),
        [0.0],
        [[_SIN], [2 * _SIN * _COS], [6 * _SIN * _COS**2 - 3 * _SIN**3]],
    ),
    Case("only compared", _each(bisection), [2.0], [[2**-1.5]]),
    Case("closed over", _each(closes_over), [2.0], [[0.5], [-0.125]]),
    Case("power at zero", _each(lambda x: sum(x**k for k in range(3))), [0.0], [[1], [2]]),
]
