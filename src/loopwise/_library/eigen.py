"""Eigenvalues and eigenvectors of symmetric matrices."""

from typing import Any

import numpy as np

from loopwise._library import jacobi, spectral, toolkit
from loopwise._trace.manipulation import offsets_from_diagonal
from loopwise._trace.matrices import as_floats, square_size

# NumPy's own class, so that a concrete result and a traced one are the same kind of tree.
_Pairs: Any = type(np.linalg.eigh(np.empty((0, 0))))


def eigh(a: Any, UPLO: str = "L") -> Any:
    return _Pairs(*toolkit.on_cores(_with_vectors, [2], symmetric(a, UPLO)))


def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return toolkit.on_cores(_values, [2], symmetric(a, UPLO))


def symmetric(a: Any, triangle: str) -> Any:
    """As in NumPy, one triangle stands for both."""
    (a,) = as_floats(a)
    if triangle.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    size = square_size("eigh", a)
    is_lower = offsets_from_diagonal(size, size) <= 0
    return np.where(is_lower if triangle.upper() == "L" else is_lower.T, a, a.mT)


def _with_vectors(a: Any) -> tuple[Any, ...]:
    return spectral.decomposition(a, spectral.eigenpairs) if len(a) else (np.sum(a, axis=0), a)


def _values(a: Any) -> Any:
    return (
        spectral.values_of(a, method=_only_values, with_frames=spectral.eigenpairs)
        if len(a)
        else np.sum(a, axis=0)
    )


def _only_values(a: Any) -> tuple[Any, ...]:
    return toolkit.factorised("eigvalsh", _by_rotations, a)


def _by_rotations(a: Any) -> Any:
    return jacobi.symmetric(a)[0]
