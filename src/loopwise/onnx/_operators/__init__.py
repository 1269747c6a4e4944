"""ONNX's operators, each as a function of traced arrays. Importing a module enters its own."""

from loopwise.onnx._operators import table

__all__ = ["table"]
