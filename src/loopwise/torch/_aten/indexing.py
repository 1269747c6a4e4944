"""Operators that read or write the entries that indices and masks pick."""

import math
from collections.abc import Sequence
from typing import Any

from loopwise import xp
from loopwise._ir.types import Type
from loopwise._neural.scattering import put_at
from loopwise._neural.toolkit import along, full, iota, require, reshape
from loopwise.torch._aten.creation import converted, fitted
from loopwise.torch._aten.table import aten, implements


def with_axis(x: Any) -> Any:
    """torch lets a tensor without dimensions stand for one with a single entry."""
    return reshape(x, x.shape or (1,))


def inside(index: Any, size: int, error: type[Exception] = IndexError) -> Any:
    """Check indices that may not count from the end."""
    if index.dtype.kind != "i" or index.dtype.itemsize < 4:
        raise RuntimeError(f"expected dtype int32 or int64 for an index, not {index.dtype}")
    index = xp.astype(index, xp.int64)
    is_inside = (index >= 0) & (index < size)
    require(is_inside, lambda n: error(f"index {n} is out of bounds for size {size}"), index)
    return index


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (xp.bool, xp.uint8)


def _key(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


@implements(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(x: Any, indices: Sequence[Any], *, result: Type) -> Any:
    return x[_key(indices)] if result.size else full(result.shape, 0, result.dtype)


@implements(aten.index_put, aten._unsafe_index_put, aten._index_put_impl)
def index_put(
    x: Any, indices: Sequence[Any], values: Any, accumulate: bool, unsafe: bool = False
) -> Any:
    if values.dtype != x.dtype and values.ndim:
        raise RuntimeError(f"index_put needs values of dtype {x.dtype}, not {values.dtype}")
    values = converted(values, x.dtype)
    if not any(map(_is_mask, indices)):
        return put_at(x, _key(indices), values, accumulate)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) > 1:
        return NotImplemented
    ((axis, mask),) = given
    return _put_under(x, axis, xp.astype(mask, xp.bool), values, accumulate)


def _put_under(x: Any, axis: int, mask: Any, values: Any, accumulate: bool) -> Any:
    """Each entry looks up its value, so no shape depends on how many the mask picks."""
    before, after = x.shape[:axis], x.shape[axis + mask.ndim :]
    if x.shape != (*before, *mask.shape, *after):
        raise IndexError(f"a mask of shape {mask.shape} does not match the shape {x.shape}")
    rows, mask = reshape(x, (*before, mask.size, *after)), reshape(mask, (mask.size,))
    values = reshape(values, ((1,) * rows.ndim + values.shape)[-rows.ndim :])
    if (count := values.shape[axis]) != 1:
        picked = xp.count_nonzero(mask)
        message = f"shape mismatch: {count} values cannot be put in {{}} places"
        require(picked == count, lambda n: RuntimeError(message.format(n)), picked)
        if not count:
            return x
        values = values[along(axis, _ranks(mask, count))]
    values = xp.broadcast_to(values, rows.shape)
    if accumulate:
        values = rows | values if x.dtype == xp.bool else rows + values
    return reshape(xp.where(reshape(mask, (mask.size, *[1] * len(after))), values, rows), x.shape)


def _ranks(mask: Any, count: int) -> Any:
    """For each true entry, how many come before it. All are below `count`."""
    return xp.clip(xp.cumulative_sum(xp.astype(mask, xp.int64)) - 1, 0, count - 1)


@implements(aten.masked_scatter)
def masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    if mask.dtype != xp.bool or source.dtype != x.dtype:
        raise RuntimeError("masked_scatter needs a boolean mask, and a source of the same dtype")
    x, mask = xp.broadcast_arrays(x, mask)
    message = "masked_scatter: the source has fewer elements than the mask has ones"
    require(xp.count_nonzero(mask) <= source.size, lambda: RuntimeError(message))
    if not (source.size and x.size):
        return x
    values = reshape(source, -1)[_ranks(reshape(mask, -1), source.size)]
    return xp.where(mask, reshape(values, x.shape), x)


@implements(aten.masked_scatter_backward)
def masked_scatter_backward(grad: Any, mask: Any, sizes: Sequence[int]) -> Any:
    grad, mask = (reshape(x, x.size) for x in xp.broadcast_arrays(grad, mask))
    size = math.prod(sizes)
    places = xp.where(mask, _ranks(mask, size + 1), size)  # the last takes what is not picked
    return reshape(xp.at(full(size + 1, 0, grad.dtype))[places].add(grad)[:size], sizes)


@implements(aten.masked_fill)
def masked_fill(x: Any, mask: Any, value: Any, *, result: Type) -> Any:
    return xp.where(mask, fitted(value, result.dtype), x)


@implements(aten.index_select.default)
def index_select(x: Any, dim: int, index: Any, *, result: Type) -> Any:
    x = with_axis(x)
    return reshape(x[along(dim, inside(with_axis(index), x.shape[dim]))], result.shape)


def entries_along(x: Any, dim: int, index: Any) -> tuple[Any, ...]:
    """The key of `gather` and `scatter`, whose index may be smaller than `x` on the other axes."""
    return tuple(
        inside(index, x.shape[dim], RuntimeError) if axis == dim % x.ndim else iota(n, axis, x.ndim)
        for axis, n in enumerate(index.shape)
    )


@implements(aten.gather.default)
def gather(x: Any, dim: int, index: Any, *, sparse_grad: bool, result: Type) -> Any:
    if not index.size:
        return full(result.shape, 0, result.dtype)
    x = with_axis(x)
    return reshape(x[entries_along(x, dim, with_axis(index))], result.shape)


@implements(aten.take)
def take(x: Any, index: Any) -> Any:
    return reshape(x, x.size)[index] if index.size else full(index.shape, 0, x.dtype)


@implements(aten.put)
def put(x: Any, index: Any, source: Any, accumulate: bool) -> Any:
    if not index.size:
        return x
    flat = put_at(reshape(x, x.size), reshape(index, -1), reshape(source, -1), accumulate)
    return reshape(flat, x.shape)


@implements(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(x: Any, dim: int, index: Any, value: Any, *, result: Type) -> Any:
    if not (index.size and x.size):
        return x
    filled = xp.at(with_axis(x))[along(dim, with_axis(index))].set(fitted(value, result.dtype))
    return reshape(filled, x.shape)


@implements(aten.nonzero_static)
def nonzero_static(x: Any, *, size: int, fill_value: int) -> Any:
    table = full((size + 1, x.ndim), fill_value, xp.int64)  # the last row takes what is left over
    if x.ndim and x.size:
        mask = reshape(x != 0, -1)
        grids = xp.broadcast_arrays(*(iota(n, axis, x.ndim) for axis, n in enumerate(x.shape)))
        rows = reshape(xp.stack(grids, axis=-1), (x.size, x.ndim))
        table = xp.at(table)[xp.where(mask, _ranks(mask, size + 1), size)].set(rows)
    return table[:size]
