"""Compiled functions, and JAX's and torch's, as blocks on pyadjoint's tape."""

from loopwise._extras import require as _require

_require(__name__, "adjoint", "pyadjoint")

from loopwise.adjoint._array import Array  # noqa: E402
from loopwise.adjoint._overloads import overload, overload_jax, overload_torch  # noqa: E402

__all__ = ["Array", "overload", "overload_jax", "overload_torch"]
