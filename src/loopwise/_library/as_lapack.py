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
    is_wide = a.shape[-2] < a.shape[-1]
    tall, method = a.mT if is_wide else a, _METHODS[full_matrices, is_wide]
    s, u, v = toolkit.on_cores(lambda core: spectral.decomposition(core, method), [2], tall)
    return (v, s, u.mT) if is_wide else (u, s, v.mT)


def _eigenpairs(a: Any) -> tuple[Any, ...]:
    return toolkit.factorised("eigh", jacobi.symmetric, a, always=True)


def _method(name: str, factors: spectral.Method, is_wide: bool) -> spectral.Method:
    """The rules need a tall matrix, but a wide one's signs are not those of its transpose."""

    def of_wide(a: Any) -> tuple[Any, ...]:
        u, s, vh = factors(a.T)
        return vh.T, s, u.T

    def method(tall: Any) -> tuple[Any, ...]:
        if is_wide:
            u, s, vh = toolkit.factorised(name, of_wide, tall.T, always=True)
            return s, vh.T, u
        u, s, vh = toolkit.factorised(name, factors, tall, always=True)
        return s, u, vh.T

    return method


_KINDS = {False: ("svd", singular.factors), True: ("svd_full", singular.complete_factors)}
_METHODS = {
    (is_full, is_wide): _method(*_KINDS[is_full], is_wide)
    for is_full in _KINDS
    for is_wide in (False, True)
}
