"""Torch programs on any backend, and compiled functions as torch modules."""

from loopwise._extras import require as _require

_require(__name__, "torch", "torch")

__all__: list[str] = []
