"""Activations and their backward operators, as formulas for scalars."""

import math
from typing import Any

from loopwise import xp
from loopwise._neural.activations import (
    CUBIC,
    STEEPNESS,
    elu,
    gelu,
    hardswish,
    hardtanh,
    leaky_relu,
    mish,
    relu,
    scaled,
    sigmoid,
    smooth_relu,
)
from loopwise.torch._aten.entrywise import enter, require
from loopwise.torch._aten.table import aten, implements


def log_sigmoid(x: Any) -> Any:
    return 0 - smooth_relu(-x)


def softplus(x: Any, beta: Any = 1, threshold: Any = 20) -> Any:
    z = scaled(x, beta)
    return xp.where(z > threshold, x, smooth_relu(z) / beta)


def _softplus_backward(grad: Any, x: Any, beta: Any, threshold: Any) -> Any:
    return xp.where(x * beta > threshold, grad, grad * sigmoid(x * beta))


def _elu_backward(
    grad: Any, alpha: Any, scale: Any, input_scale: Any, is_result: bool, x: Any
) -> Any:
    curve = x + alpha * scale if is_result else alpha * scale * xp.exp(x * input_scale)
    return grad * xp.where(x <= 0, input_scale * curve, scale)


def _celu(x: Any, alpha: Any = 1.0) -> Any:
    require(xp.not_equal(alpha, 0), "ZeroDivisionError: alpha cannot be 0 for CELU")
    return elu(x, alpha, 1, 1 / alpha)


def _gelu_backward(grad: Any, x: Any, *, approximate: str = "none") -> Any:
    if approximate == "tanh":
        t = xp.tanh(STEEPNESS * (x + CUBIC * (x * x * x)))
        return 0.5 * grad * (1 + t + x * (1 - t * t) * STEEPNESS * (1 + 3 * CUBIC * (x * x)))
    return 0.5 * grad * (1 + xp.erf(x * math.sqrt(0.5)) + x * STEEPNESS * xp.exp(-0.5 * x * x))


def _silu_backward(grad: Any, x: Any) -> Any:
    gate = sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


def _mish_backward(grad: Any, x: Any) -> Any:
    gate = xp.tanh(smooth_relu(x))
    return grad * (gate + x * sigmoid(x) * (1 - gate * gate))


def _hardswish_backward(grad: Any, x: Any) -> Any:
    return xp.where(x <= -3, 0, xp.where(x < 3, grad * (x / 3 + 0.5), grad))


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
        "mish": mish,
        "mish_backward": _mish_backward,
        "hardtanh": hardtanh,
        "hardtanh_backward": lambda grad, x, low, high: xp.where((x <= low) | (x >= high), 0, grad),
        "hardsigmoid": lambda x: hardtanh(x + 3, 0, 6) / 6,
        "hardsigmoid_backward": lambda grad, x: xp.where(abs(x) < 3, grad / 6, 0),
        "hardswish": hardswish,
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
