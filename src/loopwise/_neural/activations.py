"""Activations, as formulas for scalars.

Each selects so that a kink has the slope that torch gives it, and no slope overflows.
"""

import math
from typing import Any

from loopwise import xp
from loopwise._ir.graph import Constant
from loopwise._trace.scalars import is_scalar, value_of

CUBIC, STEEPNESS = 0.044715, math.sqrt(2 / math.pi)


def known(x: Any) -> Any:
    """The value of a constant, or else None. Unlike a test, this leaves a traced float traced."""
    value = value_of(x) if is_scalar(x) else None
    return value.value if isinstance(value, Constant) else None


def scaled(x: Any, factor: Any) -> Any:
    return x if known(factor) == 1 else x * factor


def sigmoid(x: Any) -> Any:
    small = xp.exp(xp.where(x < 0, x, -x))
    return xp.where(x < 0, small, 1) / (1 + small)


def relu(x: Any) -> Any:
    return xp.where(x <= 0, 0, x)


def smooth_relu(x: Any) -> Any:
    return xp.logaddexp(x, 0)


def elu(x: Any, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Any:
    negative = scaled(xp.expm1(scaled(x, input_scale)), alpha * scale)
    return xp.where(x > 0, scaled(x, scale), negative)


def gelu(x: Any, *, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + xp.tanh(STEEPNESS * (x + CUBIC * (x * x * x))))
    return 0.5 * x * (1 + xp.erf(x * math.sqrt(0.5)))


def hardtanh(x: Any, low: Any = -1, high: Any = 1) -> Any:
    x = xp.where(x <= low, low, x)
    return xp.where(x >= high, high, x)


def leaky_relu(x: Any, slope: Any = 0.01) -> Any:
    return xp.where(x > 0, x, x * slope)


def mish(x: Any) -> Any:
    return x * xp.tanh(smooth_relu(x))


def hardswish(x: Any) -> Any:
    return x * hardtanh(x + 3, 0, 6) / 6
