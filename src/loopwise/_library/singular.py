"""The singular value decomposition."""

from typing import Any

import numpy as np

from loopwise._library import eigen, jacobi, spectral, toolkit
from loopwise._trace.matrices import as_floats, matrix_shape

_Factors: Any = type(np.linalg.svd(np.ones((1, 1))))


def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    (a,) = as_floats(eigen.symmetric(a, "L") if hermitian else a)
    if not compute_uv:
        return svdvals(a)
    (rows, columns), leading = matrix_shape("svd", a), a.shape[:-2]
    if rows < columns:
        u, s, vh = svd(a.mT, full_matrices)
        return _Factors(vh.mT, s, u.mT)
    if not columns:
        u = np.eye(rows, rows if full_matrices else 0, dtype=a.dtype)
        return _Factors(np.broadcast_to(u, (*leading, *u.shape)).copy(), svdvals(a), a[..., :0, :])
    method = _full if full_matrices else _reduced
    s, u, v = toolkit.on_cores(lambda a: spectral.decomposition(a, method), [2], a)
    return _Factors(u, s, v.mT)


def svdvals(x: Any, /) -> Any:
    (a,) = as_floats(x)
    rows, columns = matrix_shape("svd", a)
    tall = a.mT if rows < columns else a
    if not tall.shape[-1]:
        return np.sum(tall, axis=-2)
    return toolkit.on_cores(
        lambda a: spectral.values_of(a, method=_only_values, with_frames=_reduced), [2], tall
    )


def _only_values(a: Any) -> tuple[Any, ...]:
    return toolkit.factorised("svdvals", _by_rotations, a)


def _by_rotations(a: Any) -> Any:
    return jacobi.orthogonalised(a)[0]


def _reduced(a: Any) -> tuple[Any, ...]:
    u, s, vh = toolkit.factorised("svd", _factors, a)
    return s, u, vh.T


def _full(a: Any) -> tuple[Any, ...]:
    u, s, vh = toolkit.factorised("svd_full", _complete_factors, a)
    return s, u, vh.T


def _complete_factors(a: Any) -> tuple[Any, Any, Any]:
    return _factors(a, "complete")


def _factors(a: Any, mode: Any = "reduced") -> tuple[Any, Any, Any]:
    """QR gives unit vectors for zero singular values too, and completes the basis."""
    s, columns, v = jacobi.orthogonalised(a)
    u, r = np.linalg.qr(columns, mode)
    u[:, : len(s)] *= np.copysign(1, np.diagonal(r))
    return u, s, v.T
