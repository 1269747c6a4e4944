"""What follows from singular values: ranks, pseudo-inverses, least squares and conditioning."""

import math
from typing import Any

import numpy as np

from loopwise._api.rules.custom import custom_jvp
from loopwise._api.rules.stop import stop_gradient
from loopwise._library.eigen import symmetric
from loopwise._library.singular import svd, svdvals
from loopwise._library.solving import inv
from loopwise._library.toolkit import on_cores
from loopwise._trace.creation import zeros
from loopwise._trace.matrices import as_floats, matrix_shape
from loopwise._trace.values import shape_of

_NUMPY_TOLERANCE = 1e-15


def _rounding(a: Any) -> Any:
    """The fraction of the largest singular value up to which another is taken for zero."""
    return max(a.shape[-2:]) * np.finfo(a.dtype).eps


def _for_each_value(tolerance: Any) -> Any:
    return np.expand_dims(tolerance, -1)


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Any:
    return numpy_matrix_rank(x, rtol=rtol)


def numpy_matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank takes tol or rtol, but not both")
    (a,) = stop_gradient(as_floats(A))
    if len(shape_of(a)) < 2:
        return np.any(a != 0).astype(np.int64)
    s = svdvals(symmetric(a, "L") if hermitian else a)
    if tol is not None:
        return np.count_nonzero(s > _for_each_value(tol), axis=-1)
    cutoff = s[..., :1] * _for_each_value(_rounding(a) if rtol is None else rtol)
    return np.count_nonzero(s > cutoff, axis=-1)


def pinv(x: Any, /, *, rtol: Any = None) -> Any:
    (a,) = as_floats(x)
    matrix_shape("pinv", a)
    return _pseudo_inverse(a, rtol)[0].astype(a.dtype)


def numpy_pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Any:
    if rcond is not None and rtol is not ...:
        raise ValueError("pinv takes rcond or rtol, but not both")
    if rtol is ...:
        rtol = _NUMPY_TOLERANCE if rcond is None else rcond
    return pinv(symmetric(a, "L") if hermitian else a, rtol=rtol)


def _pseudo_inverse(a: Any, rtol: Any) -> Any:
    """With the rank that is left, and two factors of it that have no derivatives.

    It is in float64, as NumPy works, whose default tolerances are below the rounding of float32.
    """
    may_truncate = rtol is not None and (np.ndim(rtol) > 0 or rtol != _NUMPY_TOLERANCE)

    def of_one(core: Any, tolerance: Any) -> tuple[Any, ...]:
        left, right, s, is_dropped = _by_vectors(stop_gradient(core), tolerance)
        # The rule takes what was dropped for zero, which a coarse tolerance may make untrue.
        if may_truncate and np.any(is_dropped & (s > s[:1] * _rounding(a))):
            inverse = np.matmul(*_by_vectors(core, tolerance)[:2])
        else:
            inverse = _at_constant_rank(core, left @ right)
        return inverse, np.count_nonzero(~is_dropped), left, right

    return on_cores(of_one, (2, 0), a.astype(np.float64), _rounding(a) if rtol is None else rtol)


def _by_vectors(a: Any, rtol: Any) -> tuple[Any, ...]:
    u, s, vh = svd(a, full_matrices=False)
    is_dropped = s <= s[:1] * rtol
    return vh.T * np.where(is_dropped, 0, 1 / s), u.T, s, is_dropped


@custom_jvp
def _at_constant_rank(a: Any, inverse: Any) -> Any:
    """`inverse`, as a function of `a`. Repeated singular values do its derivative no harm."""
    return inverse.copy()


@_at_constant_rank.defjvp
def _pseudo_inverse_change(primals: Any, tangents: Any) -> Any:
    a, da, p = primals[0], tangents[0], _at_constant_rank(*primals)
    is_wide = len(a) < len(p)
    return p, _change_if_tall(a.T, da.T, p.T).T if is_wide else _change_if_tall(a, da, p)


def _change_if_tall(a: Any, da: Any, p: Any) -> Any:
    """Golub and Pereyra's formula, in an order that makes no matrix larger than `a`."""
    inner = p @ da
    left, right = (p @ p.T) @ da.T, inner.T @ p
    return left - (left @ a + inner) @ p + right - (p @ a) @ right


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    """NumPy gives no residuals if the rank falls short. A shape cannot say so, and NaN does."""
    a, b = as_floats(a, b)
    if len(shape_of(a)) != 2 or len(shape_of(b)) not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(
            "lstsq needs a matrix, and a vector or a matrix with as many rows, but has the shapes "
            f"{shape_of(a)} and {shape_of(b)}"
        )
    dtype, a = a.dtype, a.astype(np.float64)
    if rcond is not None:
        rcond = np.where((rcond <= 0) | (rcond >= 1), np.finfo(a.dtype).eps / 2, rcond)
    inverse, rank, left, right = _pseudo_inverse(a, rcond)
    x, residuals = inverse @ b, zeros(0, a.dtype)
    # The inverse's rounding would multiply the residual by the condition number.
    x = x + stop_gradient(left @ (right @ b) - x)
    if len(a) > len(x):
        squares = np.atleast_1d(np.sum((b - a @ x) ** 2, axis=0))
        residuals = np.where(rank < len(x), math.nan, squares)
    return x.astype(dtype), residuals.astype(dtype), rank.astype(np.int32), svdvals(a).astype(dtype)


def cond(x: Any, p: Any = None) -> Any:
    (a,) = as_floats(x)
    if 0 in matrix_shape("cond", a):
        raise np.linalg.LinAlgError("an empty matrix has no condition number")
    if p in (None, 2, -2):
        s = svdvals(a)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = np.linalg.norm(a, p, (-2, -1)) * np.linalg.norm(inv(a), p, (-2, -1))
    is_singular = np.isnan(ratio) & ~np.any(np.isnan(a), axis=(-2, -1))
    return np.where(is_singular, math.inf, ratio)
