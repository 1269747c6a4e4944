"""Torch programs on any backend, and compiled functions as torch modules."""

from loopwise._extras import require as _require

_require(__name__, "torch", "torch")

from loopwise.torch._crossing import call_jax, call_torch  # noqa: E402
from loopwise.torch._environment import Environment  # noqa: E402
from loopwise.torch._extract import extract  # noqa: E402
from loopwise.torch._modules import as_module  # noqa: E402

__all__ = ["Environment", "as_module", "call_jax", "call_torch", "extract"]
