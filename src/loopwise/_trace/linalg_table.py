"""The functions of `xp.linalg` and of `numpy.linalg`, by name, on traced values."""

from collections.abc import Callable
from typing import Any

from loopwise._trace import contractions, linear_algebra, manipulation
from loopwise._trace.library import named
from loopwise._trace.written import written

Implementation = Callable[..., Any]


def _written(module: str, names: str) -> dict[str, Implementation]:
    return {name: written(f"{module}.{name}") for name in names.split()}


LINALG: dict[str, Implementation] = {
    **named(linear_algebra, "vector_norm matrix_norm matmul trace vecdot outer diagonal cross"),
    **named(contractions, "tensordot"),
    "matrix_transpose": manipulation.matrix_transpose,
    **_written("solving", "solve inv matrix_power"),
    **_written("determinants", "det slogdet"),
    **_written("cholesky", "cholesky"),
    **_written("qr", "qr"),
    **_written("eigen", "eigh eigvalsh"),
    **_written("singular", "svd svdvals"),
    **_written("ranks", "matrix_rank pinv"),
}
NUMPY_LINALG: dict[str, Implementation] = {
    **LINALG,
    **named(linear_algebra, "multi_dot"),
    **_written("ranks", "cond lstsq"),
    "norm": linear_algebra.norm,
    "matrix_rank": written("ranks.numpy_matrix_rank"),
    "pinv": written("ranks.numpy_pinv"),
    "solve": lambda a, b: LINALG["solve"](a, b),
    "inv": lambda a: LINALG["inv"](a),
    "det": lambda a: LINALG["det"](a),
    "slogdet": lambda a: LINALG["slogdet"](a),
    "matrix_power": lambda a, n: LINALG["matrix_power"](a, n),
    "qr": lambda a, mode="reduced": LINALG["qr"](a, mode=mode),
}
