"""Compiled functions as ONNX models, and ONNX models as compiled functions."""

from loopwise._extras import require as _require

_require(__name__, "onnx", "onnx")

from loopwise.onnx._export import export  # noqa: E402
from loopwise.onnx._load import load  # noqa: E402

__all__ = ["export", "load"]
