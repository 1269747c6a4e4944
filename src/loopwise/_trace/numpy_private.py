"""The private parts of `numpy.linalg.solve`, of which libraries build variants of their own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._trace.creation import asarray
from loopwise._trace.linalg_table import LINALG


def _solve(a: Any, b: Any, /, *, signature: str = "dd->d") -> Any:
    if signature != "dd->d":
        raise TypeError(f"its argument signature cannot be {signature!r}")
    if np.ndim(b) < 2:
        raise ValueError("the right side must be a matrix")
    return LINALG["solve"](asarray(a, np.float64), asarray(b, np.float64))


def _solve_vectors(a: Any, b: Any, /, **options: Any) -> Any:
    return _solve(a, asarray(b)[..., None], **options)[..., 0]


_BY_PATH: dict[tuple[str, str], Callable[..., Any]] = {
    ("_linalg", "_makearray"): lambda a: (asarray(a), asarray),
    ("_umath_linalg", "solve"): _solve,
    ("_umath_linalg", "solve1"): _solve_vectors,
}
# Any release of NumPy may drop them.
NUMPY_PRIVATE = {
    op: function
    for (module, name), function in _BY_PATH.items()
    if (op := getattr(getattr(np.linalg, module, None), name, None))
}
