"""NumPy's functions beyond the standard, to which portable code hands NumPy's arrays."""

import math
from typing import Any

import numpy as np


def _is_float(x: Any) -> bool:
    return bool(x.dtype.kind == "f")


def _without_nan(a: Any, instead: float) -> Any:
    return np.where(np.isnan(a), instead, a) if _is_float(a) else a


def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(_without_nan(np.asarray(a), 0), axis, dtype, keepdims=keepdims)


def nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if not _is_float(a := np.asarray(a)):
        return np.mean(a, axis, keepdims=keepdims)
    count = np.sum(~np.isnan(a), axis, keepdims=keepdims)
    return nansum(a, axis, keepdims=keepdims) / count.astype(a.dtype)


def _extreme(reduce: Any, worst: float, a: Any, axis: Any, keepdims: bool) -> Any:
    result = reduce(_without_nan(a, worst), axis, keepdims=keepdims)
    if not _is_float(a):
        return result
    return np.where(np.all(np.isnan(a), axis, keepdims=keepdims), math.nan, result)


def nanmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _extreme(np.max, -math.inf, np.asarray(a), axis, keepdims)


def nanmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _extreme(np.min, math.inf, np.asarray(a), axis, keepdims)


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if not _is_float(x := np.array(x)):
        return x
    limits = np.finfo(x.dtype)
    high = np.asarray(limits.max if posinf is None else posinf, x.dtype)
    low = np.asarray(limits.min if neginf is None else neginf, x.dtype)
    bounded = np.where(x == math.inf, high, np.where(x == -math.inf, low, x))
    return np.where(np.isnan(x), np.asarray(nan, x.dtype), bounded)


def angle(z: Any, deg: bool = False) -> Any:
    radians = np.atan2(0, np.asarray(z))
    return radians * (180 / math.pi) if deg else radians


def sinc(x: Any) -> Any:
    y = math.pi * np.asarray(x)
    # The derivatives of the quotient cancel near 0, where those of the series do not.
    square, series = y * y, 1.0
    for k in (14, 12, 10, 8, 6, 4, 2):
        series = 1 - square / (k * (k + 1)) * series
    return np.where(square < 0.25, series, np.sin(y) / y)


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
) -> Any:
    rows: list[Any] = []
    for each in [m] if y is None else [m, y]:
        given = np.asarray(each, np.float64)
        if given.ndim > 2:
            raise ValueError("cov takes vectors and matrices")
        is_columns = not rowvar and (given.shape[0] != 1 if rows else given.ndim != 1)
        rows.append(given.T if is_columns and given.ndim == 2 else np.atleast_2d(given))
    x = np.concat(rows)
    if not rows[0].shape[0]:
        return np.zeros((0, 0))
    if ddof is None:
        ddof = 0 if bias else 1
    elif ddof != int(ddof):
        raise ValueError("ddof must be an integer")
    counts, trust = _weights(fweights, x.shape[1]), _weights(aweights, x.shape[1])
    if fweights is not None and np.any(counts != np.round(counts)):
        raise TypeError("fweights must be integers")
    weights = counts * trust
    total = np.sum(weights)
    if total == 0 and (fweights is not None or aweights is not None):
        raise ZeroDivisionError("the weights add up to 0")
    freedom = total - (ddof if aweights is None else ddof * np.sum(weights * trust) / total)
    deviations = x - np.sum(x * weights, 1, keepdims=True) / total
    return np.squeeze(deviations @ (deviations * weights).T / np.maximum(freedom, 0))


def _weights(given: Any, count: int) -> Any:
    if given is None:
        return np.ones(count)
    weights = np.asarray(given, np.float64)
    if weights.shape != (count,):
        raise ValueError("cov needs one weight for each observation")
    if np.any(weights < 0):
        raise ValueError("weights cannot be negative")
    return weights


def kron(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    left = (1,) * (b.ndim - a.ndim) + a.shape
    right = (1,) * (a.ndim - b.ndim) + b.shape
    blocks = np.reshape(a, [size for n in left for size in (n, 1)])
    within = np.reshape(b, [size for n in right for size in (1, n)])
    return np.reshape(blocks * within, [n * m for n, m in zip(left, right, strict=True)])


def _require_ranks(a: Any, kth: Any, axis: int | None) -> None:
    size = np.size(a) if axis is None else np.shape(a)[axis]
    if np.size(a) and np.any((np.asarray(kth) < -size) | (np.asarray(kth) >= size)):
        raise ValueError("kth is out of bounds")


def partition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    """NumPy leaves the order on each side open, so a sorted array will do."""
    _require_ranks(a, kth, axis)
    return np.sort(a, axis)


def argpartition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    _require_ranks(a, kth, axis)
    return np.argsort(a, axis)


def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    rest, sizes = np.asarray(indices), np.atleast_1d(shape).tolist()
    if _is_float(rest):
        raise TypeError("indices must be integers")
    rest = rest.astype(np.int64)
    if np.any((rest < 0) | (rest >= math.prod(sizes))):
        raise ValueError("an index is out of bounds for this shape")
    return tuple([rest // math.prod(sizes[n + 1 :]) % sizes[n] for n in range(len(sizes))])


def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: str | None = None,
) -> Any:
    """`assume_unique` and `kind` only choose among NumPy's methods."""
    x, known = np.asarray(element), np.ravel(test_elements)
    if known.size <= 32 or {x.dtype.kind, known.dtype.kind} == {"i", "u"}:  # no common dtype
        is_known = np.any(x[..., None] == known, -1)
    else:
        known = np.sort(known)
        is_known = known[np.minimum(np.searchsorted(known, x), known.size - 1)] == x
    return ~is_known if invert else is_known
