"""The `jax` backend: runs a map with XLA, and its loops and branches as `lax` control flow."""

from loopwise._backends.xla.engine import LaxEngine
from loopwise._backends.xla.executable import XlaExecutable

__all__ = ["LaxEngine", "XlaExecutable"]
