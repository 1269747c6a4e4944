"""Activations that act on each entry."""

from typing import Any

from loopwise import xp
from loopwise._neural import activations
from loopwise.onnx._operators.arithmetic import entrywise
from loopwise.onnx._operators.casts import converted
from loopwise.onnx._operators.table import chosen

entrywise("Relu")(activations.relu)
entrywise("Sigmoid")(activations.sigmoid)
entrywise("Softplus")(activations.smooth_relu)
entrywise("Mish")(activations.mish)
entrywise("HardSwish")(activations.hardswish)
entrywise("PRelu")(activations.leaky_relu)


@entrywise("LeakyRelu")
def _leaky_relu(x: Any, *, alpha: float) -> Any:
    return activations.leaky_relu(x, alpha)


@entrywise("ThresholdedRelu")
def _thresholded_relu(x: Any, *, alpha: float) -> Any:
    return xp.where(x > alpha, x, 0)


@entrywise("Elu", "Selu")
def _elu(x: Any, *, alpha: float, gamma: float = 1.0) -> Any:
    return activations.elu(x, alpha, gamma)


@entrywise("Celu")
def _celu(x: Any, *, alpha: float) -> Any:
    if not alpha:
        raise ValueError("alpha cannot be 0")
    return activations.elu(x, alpha, 1, 1 / alpha)


@entrywise("Gelu")
def _gelu(x: Any, *, approximate: str) -> Any:
    form = chosen("approximate", approximate, {"none": "none", "tanh": "tanh"})
    return activations.gelu(x, approximate=form)


@entrywise("HardSigmoid")
def _hard_sigmoid(x: Any, *, alpha: float, beta: float) -> Any:
    return activations.hardtanh(alpha * x + beta, 0, 1)


@entrywise("Swish")
def _swish(x: Any, *, alpha: float) -> Any:
    return x * activations.sigmoid(activations.scaled(x, alpha))


@entrywise("Softsign")
def _softsign(x: Any) -> Any:
    return x / (1 + abs(x))


@entrywise("Shrink")
def _shrink(x: Any, *, bias: float, lambd: float) -> Any:
    return converted(xp.where(x < -lambd, x + bias, xp.where(x > lambd, x - bias, 0)), x.dtype)
