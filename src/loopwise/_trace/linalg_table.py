"""The functions of `xp.linalg` and of `numpy.linalg`, by name, on traced values."""

from collections.abc import Callable
from typing import Any

from loopwise._trace import linear_algebra, manipulation
from loopwise._trace.library import named

LINALG: dict[str, Callable[..., Any]] = {
    **named(linear_algebra, "vector_norm matrix_norm matmul trace vecdot outer diagonal"),
    "matrix_transpose": manipulation.matrix_transpose,
}
NUMPY_LINALG: dict[str, Callable[..., Any]] = {**LINALG, "norm": linear_algebra.norm}
