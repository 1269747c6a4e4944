"""Activations and their backward operators, as formulas for scalars.

Each selects so that a kink has the slope that torch gives it, and no slope overflows.
"""

import math
from typing import Any

from loopwise import xp
from loopwise.torch._aten.entrywise import enter, require
from loopwise.torch._aten.pointwise import scaled
from loopwise.torch._aten.table import aten, implements

_CUBIC, _STEEPNESS = 0.044715, math.sqrt(2 / math.pi)


def sigmoid(x: Any) -> Any:
    small = xp.exp(xp.where(x < 0, x, -x))
    return xp.where(x < 0, small, 1) / (1 + small)


def relu(x: Any) -> Any:
    return xp.where(x <= 0, 0, x)


def log_sigmoid(x: Any) -> Any:
    return 0 - _smooth_relu(-x)


def _smooth_relu(x: Any) -> Any:
    return xp.logaddexp(x, 0)


def softplus(x: Any, beta: Any = 1, threshold: Any = 20) -> Any:
    z = scaled(x, beta)
    return xp.where(z > threshold, x, _smooth_relu(z) / beta)


def _softplus_backward(grad: Any, x: Any, beta: Any, threshold: Any) -> Any:
    return xp.where(x * beta > threshold, grad, grad * sigmoid(x * beta))


def elu(x: Any, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Any:
    negative = scaled(xp.expm1(scaled(x, input_scale)), alpha * scale)
    return xp.where(x > 0, scaled(x, scale), negative)


def _elu_backward(
    grad: Any, alpha: Any, scale: Any, input_scale: Any, is_result: bool, x: Any
) -> Any:
    curve = x + alpha * scale if is_result else alpha * scale * xp.exp(x * input_scale)
    return grad * xp.where(x <= 0, input_scale * curve, scale)


def _celu(x: Any, alpha: Any = 1.0) -> Any:
    require(xp.not_equal(alpha, 0), "ZeroDivisionError: alpha cannot be 0 for CELU")
    return elu(x, alpha, 1, 1 / alpha)


def gelu(x: Any, *, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + xp.tanh(_STEEPNESS * (x + _CUBIC * (x * x * x))))
    return 0.5 * x * (1 + xp.erf(x * math.sqrt(0.5)))


def _gelu_backward(grad: Any, x: Any, *, approximate: str = "none") -> Any:
    if approximate == "tanh":
        t = xp.tanh(_STEEPNESS * (x + _CUBIC * (x * x * x)))
        return 0.5 * grad * (1 + t + x * (1 - t * t) * _STEEPNESS * (1 + 3 * _CUBIC * (x * x)))
    return 0.5 * grad * (1 + xp.erf(x * math.sqrt(0.5)) + x * _STEEPNESS * xp.exp(-0.5 * x * x))


def _silu_backward(grad: Any, x: Any) -> Any:
    gate = sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


def _mish_backward(grad: Any, x: Any) -> Any:
    gate = xp.tanh(_smooth_relu(x))
    return grad * (gate + x * sigmoid(x) * (1 - gate * gate))


def hardtanh(x: Any, low: Any = -1, high: Any = 1) -> Any:
    x = xp.where(x <= low, low, x)
    return xp.where(x >= high, high, x)


def _hardswish_backward(grad: Any, x: Any) -> Any:
    return xp.where(x <= -3, 0, xp.where(x < 3, grad * (x / 3 + 0.5), grad))


def leaky_relu(x: Any, slope: Any = 0.01) -> Any:
    return xp.where(x > 0, x, x * slope)


def _leaky_relu_backward(grad: Any, x: Any, slope: Any, is_result: bool) -> Any:
    if is_result:
        require(slope >= 0, "an in-place leaky_relu with a negative slope has no derivative")
    return xp.where(x > 0, grad, grad * slope)


def _softshrink(x: Any, size: Any = 0.5) -> Any:
    require(size >= 0, "softshrink's lambda must not be negative")
    return xp.where(abs(x) <= size, 0, x - xp.copysign(size, x))


def _log_sigmoid_backward(grad: Any, x: Any, buffer: Any) -> Any:
    return grad * sigmoid(-x)


enter(
    {
        "relu": relu,
        "threshold": lambda x, threshold, value: xp.where(x <= threshold, value, x),
        "threshold_backward": lambda grad, x, threshold: xp.where(x <= threshold, 0, grad),
        "leaky_relu _prelu_kernel": leaky_relu,
        "leaky_relu_backward": _leaky_relu_backward,
        "sigmoid": sigmoid,
        "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
        "tanh_backward": lambda grad, y: grad * (1 - y * y),
        "softplus": softplus,
        "softplus_backward": _softplus_backward,
        "elu": elu,
        "elu_backward": _elu_backward,
        "celu": _celu,
        "gelu": gelu,
        "gelu_backward": _gelu_backward,
        "silu": lambda x: x * sigmoid(x),
        "silu_backward": _silu_backward,
        "mish": lambda x: x * xp.tanh(_smooth_relu(x)),
        "mish_backward": _mish_backward,
        "hardtanh": hardtanh,
        "hardtanh_backward": lambda grad, x, low, high: xp.where((x <= low) | (x >= high), 0, grad),
        "hardsigmoid": lambda x: hardtanh(x + 3, 0, 6) / 6,
        "hardsigmoid_backward": lambda grad, x: xp.where(abs(x) < 3, grad / 6, 0),
        "hardswish": lambda x: x * hardtanh(x + 3, 0, 6) / 6,
        "hardswish_backward": _hardswish_backward,
        "hardshrink": lambda x, size=0.5: xp.where(abs(x) <= size, 0, x),
        "softshrink": _softshrink,
        "hardshrink_backward softshrink_backward": lambda grad, x, size: xp.where(
            abs(x) <= size, 0, grad
        ),
    }
)
implements(aten.log_sigmoid_backward)(_log_sigmoid_backward)


@implements(aten.log_sigmoid_forward)
def _log_sigmoid_forward(x: Any, *, result: Any) -> Any:
    return log_sigmoid(x), xp.zeros(result[1].shape, dtype=x.dtype)
