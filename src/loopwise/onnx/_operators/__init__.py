"""ONNX's operators, each as a function of traced arrays. Importing a module enters its own."""

from loopwise.onnx._operators import (
    convolving,
    fourier,
    losses,
    normalizing,
    pooling,
    quantizing,
    recurrent,
    resizing,
    table,
)

__all__ = [
    "convolving",
    "fourier",
    "losses",
    "normalizing",
    "pooling",
    "quantizing",
    "recurrent",
    "resizing",
    "table",
]
