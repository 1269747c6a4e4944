"""The partial derivatives that take more than a line. `m` is a namespace of traced functions.

Each is itself differentiated for higher orders, so it is smooth wherever its function is.
"""

import math
from typing import Any

_SHIFT = 12
# B(2k) / 2k for the Bernoulli numbers B: the asymptotic series of digamma (DLMF 5.11.2).
_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12, -3617 / 8160)


def of_tanh(m: Any, y: Any, x: Any) -> Any:
    """1 - y * y would lose every digit in the tails."""
    decay = m.exp(m.where(x < 0, 2 * x, -2 * x))
    return m.where(m.abs(x) < 1, (1 - y) * (1 + y), 4 * decay / ((1 + decay) * (1 + decay)))


def of_atan2(m: Any, y: Any, a: Any, b: Any) -> list[Any]:
    radius = m.hypot(a, b)  # its square could overflow
    return [b / radius / radius, -a / radius / radius]


def of_logaddexp(m: Any, y: Any, a: Any, b: Any) -> list[Any]:
    gap = m.where(m.isinf(a) & (a == b), 0, a - b)
    smaller = m.exp(m.where(gap < 0, gap, -gap))
    major, minor = 1 / (1 + smaller), smaller / (1 + smaller)
    return [m.where(gap < 0, minor, major), m.where(gap < 0, major, minor)]


def digamma(m: Any, x: Any) -> Any:
    """By reflection to the right half-line, recurrence upwards, and then the asymptotic series."""
    z = m.where(x < 0, 1 - x, x)
    inverse = 1 / (z + _SHIFT)
    series = 0.0
    for coefficient in reversed(_SERIES):
        series = (series + coefficient) * (inverse * inverse)
    result = m.log(z + _SHIFT) - 0.5 * inverse - series
    for k in reversed(range(_SHIFT)):
        result = result - 1 / (z + k)
    angle = math.pi * (x - m.rint(x))
    return m.where(x < 0, result - math.pi * m.cos(angle) / m.sin(angle), result)
