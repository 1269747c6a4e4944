"""Operators whose results have shapes that depend on values, and that NumPy therefore runs."""

from typing import Any

import numpy as np

from loopwise.torch._aten.table import aten, implements


@implements(aten.nonzero, is_concrete=True)
def nonzero(x: Any) -> Any:
    return np.argwhere(x)


@implements(aten.masked_select, is_concrete=True)
def masked_select(x: Any, mask: Any) -> Any:
    if mask.dtype != np.bool:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    x, mask = np.broadcast_arrays(x, mask)
    return x[mask]


@implements(aten.repeat_interleave.Tensor, is_concrete=True)
def repeat_interleave(repeats: Any, *, output_size: int | None) -> Any:
    if repeats.ndim != 1 or repeats.dtype not in (np.int32, np.int64) or (repeats < 0).any():
        raise RuntimeError("repeats must be a vector of integers that are not negative")
    if output_size not in (None, total := repeats.sum()):
        raise RuntimeError(f"output_size is {output_size}, but the repeats add up to {total}")
    return np.repeat(np.arange(repeats.size, dtype=repeats.dtype), repeats)


@implements(aten.bincount, is_concrete=True)
def bincount(x: Any, weights: Any, minlength: int) -> Any:
    if x.ndim != 1 or minlength < 0 or (x.size and (x.dtype.kind not in "iu" or x.min() < 0)):
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs")
    if weights is None or not x.size:
        return np.bincount(x.astype(np.int64), minlength=minlength)
    if weights.shape != x.shape:
        raise RuntimeError("weights should be 1-d and have the same length as input")
    dtype = np.float32 if weights.dtype == np.float32 else np.float64
    return np.bincount(x, weights, minlength).astype(dtype)


def _distinct(x: Any, dim: int | None, sorts: bool, has_inverse: bool, has_counts: bool) -> Any:
    """The entries, or the slices, that differ from the one before. NaN differs from everything."""
    items = x.reshape(-1) if dim is None else np.moveaxis(x, dim, 0)
    count, nothing = len(items), np.zeros(0, np.int64)
    if count and not items.size:
        raise RuntimeError("unique cannot be applied along a dimension when another is empty")
    rows = items.reshape(count, items.size // max(count, 1))
    order = np.lexsort(rows.T[::-1]) if sorts and count else np.arange(count)
    is_new = np.ones(count, np.bool)
    is_new[1:] = (rows[order[1:]] != rows[order[:-1]]).any(axis=1)
    inverse = np.empty(count, np.int64)
    inverse[order] = np.cumsum(is_new) - 1
    values, counts = items[order[is_new]], np.bincount(inverse)
    if dim is not None:
        return np.moveaxis(values, 0, dim), inverse, counts
    inverse = inverse.reshape(x.shape) if has_inverse else nothing
    return values, inverse, counts if has_counts else nothing


@implements(aten._unique2, is_concrete=True)
def unique(x: Any, is_sorted: bool, has_inverse: bool, has_counts: bool) -> Any:
    return _distinct(x, None, True, has_inverse, has_counts)


@implements(aten._unique, is_concrete=True)
def unique_without_counts(x: Any, is_sorted: bool, has_inverse: bool) -> Any:
    return unique(x, is_sorted, has_inverse, has_counts=False)[:2]


@implements(aten.unique_dim, is_concrete=True)
def unique_along(x: Any, dim: int, is_sorted: bool, has_inverse: bool, has_counts: bool) -> Any:
    return _distinct(x, dim, True, has_inverse, has_counts)


@implements(aten.unique_consecutive, is_concrete=True)
def unique_consecutive(x: Any, has_inverse: bool, has_counts: bool, dim: int | None) -> Any:
    return _distinct(x, dim, False, has_inverse, has_counts)


@implements(aten.unique_dim_consecutive, is_concrete=True)
def unique_consecutive_along(x: Any, dim: int, has_inverse: bool, has_counts: bool) -> Any:
    return _distinct(x, dim, False, has_inverse, has_counts)
