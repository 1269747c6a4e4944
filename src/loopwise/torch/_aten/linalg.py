"""Factorisations, and the systems that they solve.

Singular vectors and eigenvectors may differ from torch's in sign, as they do between its devices.
"""

from typing import Any

import torch

import loopwise as lw
from loopwise import xp
from loopwise.torch._aten import triangles
from loopwise.torch._aten.entrywise import require
from loopwise.torch._aten.table import aten, implements
from loopwise.torch._aten.triangles import first_failure, identities, solve_triangular

_FAILURES = {
    "inv": "The diagonal element {} is zero, the inversion could not be completed because the "
    "input matrix is singular.",
    "solve": "The solver failed because the input matrix is singular.",
    "cholesky": "The factorization could not be completed because the input is not "
    "positive-definite (the leading minor of order {} is not positive-definite).",
    "lu_factor": "The pivot {} is zero, so the factors cannot solve a system.",
}


@implements(aten._linalg_check_errors)
def _check(info: Any, name: str, *, is_matrix: bool | None = None) -> None:
    """In torch's words, since programs look for them."""
    if not (codes := xp.reshape(info, (-1,))).size:
        return
    reason = next((text for part, text in _FAILURES.items() if part in name), "Error code {}.")
    is_alone = codes.size == 1 if is_matrix is None else is_matrix

    def message(position: Any, code: Any) -> str:
        return f"{name}: {'' if is_alone else f'(Batch element {position}): '}{reason.format(code)}"

    first = xp.argmax(codes != 0)
    require(codes == 0, message, first, codes[first], error=torch.linalg.LinAlgError)


def _checked(info: Any, name: str, check_errors: bool) -> Any:
    if check_errors:
        _check(info, name)
    return info


def _info_if_failed(result: Any, diagnose: Any, a: Any) -> Any:
    """Only a result that is not finite is worth a second factorisation."""
    fine = xp.zeros(a.shape[:-2], dtype=xp.int32)
    return lw.cond(xp.all(xp.isfinite(result)), lambda _: fine, diagnose, lw.stop_gradient(a))


@implements(aten.linalg_lu_factor_ex)
def _lu_factor(a: Any, *, pivot: bool = True, check_errors: bool = False) -> Any:
    if not pivot:
        raise RuntimeError("linalg.lu_factor: LU without pivoting is not implemented on the CPU")
    factors, pivots = triangles.lu(a)
    info = first_failure(xp.linalg.diagonal(factors) == 0)
    return factors, pivots + 1, _checked(info, "torch.linalg.lu_factor_ex", check_errors)


def _order(pivots: Any, size: int) -> Any:
    require((pivots >= 1) & (pivots <= size), "a pivot must be from 1 to the number of rows")
    return triangles.order_of(xp.astype(pivots, xp.int64) - 1, size)


@implements(aten.lu_unpack)
def _lu_unpack(a: Any, pivots: Any, has_factors: bool = True, has_order: bool = True) -> Any:
    rows, count, nothing = a.shape[-2], min(a.shape[-2:]), xp.zeros(0, dtype=a.dtype)
    order = xp.arange(rows)[:, None] == _order(pivots, rows)[..., None, :] if has_order else nothing
    if not has_factors:
        return order, nothing, nothing
    lower = xp.tril(a[..., :count], k=-1) + identities(a, rows, count)
    return order, lower, xp.triu(a[..., :count, :])


@implements(aten.linalg_lu)
def _lu(a: Any, *, pivot: bool) -> Any:
    return _lu_unpack(*_lu_factor(a, pivot=pivot)[:2])


@implements(aten.linalg_lu_solve)
def _lu_solve(a: Any, pivots: Any, b: Any, *, left: bool, adjoint: bool) -> Any:
    if not left:
        return _lu_solve(a, pivots, b.mT, left=True, adjoint=not adjoint).mT
    order = _order(pivots, a.shape[-1])
    if adjoint:
        x = solve_triangular(a.mT, solve_triangular(a.mT, b, upper=False), upper=True, is_unit=True)
        return triangles.rows_of(x, xp.argsort(order))
    x = solve_triangular(a, triangles.rows_of(b, order), upper=False, is_unit=True)
    return solve_triangular(a, x, upper=True)


@implements(aten.linalg_solve_triangular)
def _solve_triangular(a: Any, b: Any, *, upper: bool, left: bool, unitriangular: bool) -> Any:
    if left:
        return solve_triangular(a, b, upper=upper, is_unit=unitriangular)
    return solve_triangular(a.mT, b.mT, upper=not upper, is_unit=unitriangular).mT


@implements(aten.triangular_solve)
def _triangular_solve(b: Any, a: Any, upper: bool, transpose: bool, is_unit: bool) -> Any:
    x = solve_triangular(a.mT if transpose else a, b, upper=upper != transpose, is_unit=is_unit)
    return x, xp.broadcast_to(a, (*x.shape[:-2], *a.shape[-2:]))


@implements(aten._linalg_solve_ex)
def _solve(a: Any, b: Any, *, left: bool, check_errors: bool) -> Any:
    factors, pivots, info = _lu_factor(lw.stop_gradient(a))
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        x = xp.linalg.solve(a, b[..., None])[..., 0]
    else:
        x = xp.linalg.solve(a, b) if left else xp.linalg.solve(a.mT, b.mT).mT
    return x, factors, pivots, _checked(info, "torch.linalg.solve_ex", check_errors)


@implements(aten.linalg_inv_ex)
def _inv(a: Any, *, check_errors: bool) -> Any:
    inverse = xp.linalg.inv(a)
    info = _info_if_failed(inverse, lambda a: _lu_factor(a)[2], a)
    return inverse, _checked(info, "linalg.inv_ex", check_errors)


@implements(aten._linalg_det)
def _det(a: Any) -> Any:
    return xp.linalg.det(a), *_lu_factor(lw.stop_gradient(a))[:2]


@implements(aten._linalg_slogdet)
def _slogdet(a: Any) -> Any:
    return *xp.linalg.slogdet(a), *_lu_factor(lw.stop_gradient(a))[:2]


@lw.custom_jvp
def _symmetric(a: Any) -> Any:
    """The lower triangle stands for both, but as in torch both have a share of the derivative."""
    rows = xp.arange(a.shape[-1])
    return xp.where(rows <= rows[:, None], a, a.mT)


@_symmetric.defjvp
def _(primals: Any, tangents: Any) -> Any:
    return _symmetric(*primals), (tangents[0] + tangents[0].mT) / 2


@implements(aten.linalg_cholesky_ex)
def _cholesky_ex(a: Any, *, upper: bool, check_errors: bool) -> Any:
    a = _symmetric(a.mT if upper else a)
    lower = xp.linalg.cholesky(a)
    info = _info_if_failed(lower, lambda a: first_failure(~(triangles.cholesky_pivots(a) > 0)), a)
    return lower.mT if upper else lower, _checked(info, "linalg.cholesky_ex", check_errors)


@implements(aten.cholesky)
def _cholesky(a: Any, upper: bool) -> Any:
    factor, info = _cholesky_ex(a, upper=upper, check_errors=False)
    _check(info, "cholesky")
    return factor


@implements(aten.cholesky_solve)
def _cholesky_solve(b: Any, factor: Any, upper: bool) -> Any:
    lower = factor.mT if upper else factor
    return solve_triangular(lower.mT, solve_triangular(lower, b, upper=False), upper=True)


@implements(aten.cholesky_inverse)
def _cholesky_inverse(factor: Any, upper: bool) -> Any:
    _check(first_failure(xp.linalg.diagonal(factor) == 0), "cholesky_inverse")
    return _cholesky_solve(identities(factor, *factor.shape[-2:]), factor, upper)


@implements(aten._linalg_eigh)
def _eigh(a: Any, triangle: str, has_vectors: bool) -> Any:
    a = _symmetric(a.mT if triangle.upper() == "U" else a)
    if has_vectors:
        return tuple(xp.linalg.eigh(a))
    return xp.linalg.eigvalsh(a), xp.zeros(0, dtype=a.dtype)


@implements(aten._linalg_svd)
def _svd(a: Any, full_matrices: bool, has_vectors: bool, *, driver: Any) -> Any:
    reason = "The algorithm failed to converge because the input matrix contained non-finite values"
    require(~xp.isnan(a), f"linalg.svd: {reason}.", error=torch.linalg.LinAlgError)
    if has_vectors:
        return tuple(xp.linalg.svd(a, full_matrices=full_matrices))
    return xp.zeros(0, dtype=a.dtype), xp.linalg.svdvals(a), xp.zeros(0, dtype=a.dtype)


@implements(aten.linalg_qr)
def _qr(a: Any, mode: str) -> Any:
    q, r = xp.linalg.qr(a, mode="reduced" if mode == "r" else mode)
    return xp.zeros(0, dtype=a.dtype) if mode == "r" else q, r


@implements(aten.linalg_householder_product)
def _householder_product(vectors: Any, taus: Any) -> Any:
    start = identities(vectors, *vectors.shape[-2:])
    return triangles.reflected(vectors, taus, start, is_transposed=False)


@implements(aten.ormqr)
def _ormqr(vectors: Any, taus: Any, b: Any, left: bool, transpose: bool) -> Any:
    if left:
        return triangles.reflected(vectors, taus, b, is_transposed=transpose)
    return triangles.reflected(vectors, taus, b.mT, is_transposed=not transpose).mT


@implements(aten.linalg_pinv.atol_rtol_tensor)
def _pinv(a: Any, *, atol: Any, rtol: Any, hermitian: bool) -> Any:
    if not a.size:
        return a.mT
    if hermitian:
        a = xp.tril(a) + xp.tril(a, k=-1).mT
    if rtol is None:
        rounding = max(a.shape[-2:]) * xp.finfo(a.dtype).eps
        rtol = rounding if atol is None else xp.where(atol > 0, 0, rounding)
    if atol is not None:
        largest = xp.linalg.svdvals(lw.stop_gradient(a))[..., 0]
        rtol = xp.maximum(rtol, xp.where(largest > 0, atol / largest, 0))
    return xp.linalg.pinv(a, rtol=rtol)
