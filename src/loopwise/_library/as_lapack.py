"""Vectors that come from LAPACK however small the matrix, and so have the signs that it picks."""

from typing import Any

from loopwise._library import eigen, jacobi, singular, spectral, toolkit


def eigh(a: Any) -> Any:
    if not a.size:
        return eigen.eigh(a)
    return toolkit.on_cores(lambda core: spectral.decomposition(core, _eigenpairs), [2], a)


def svd(a: Any, full_matrices: bool) -> Any:
    if not a.size:
        return singular.svd(a, full_matrices)
    is_wide, method = a.shape[-2] < a.shape[-1], _full if full_matrices else _reduced
    tall = a.mT if is_wide else a
    s, u, v = toolkit.on_cores(lambda core: spectral.decomposition(core, method), [2], tall)
    return (v, s, u.mT) if is_wide else (u, s, v.mT)


def _eigenpairs(a: Any) -> tuple[Any, ...]:
    return toolkit.factorised("eigh", jacobi.symmetric, a, always=True)


def _reduced(a: Any) -> tuple[Any, ...]:
    u, s, vh = toolkit.factorised("svd", singular.factors, a, always=True)
    return s, u, vh.T


def _full(a: Any) -> tuple[Any, ...]:
    u, s, vh = toolkit.factorised("svd_full", singular.complete_factors, a, always=True)
    return s, u, vh.T
