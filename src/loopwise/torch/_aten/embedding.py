"""Operators that look rows up in a table."""

from typing import Any

from loopwise import xp
from loopwise._neural.scattering import combined
from loopwise._neural.toolkit import full, iota, require, reshape
from loopwise.torch._aten.indexing import inside
from loopwise.torch._aten.table import aten, implements

_SUM, _MEAN, _MAX = range(3)


@implements(aten.embedding)
def embedding(weight: Any, indices: Any, *for_backward: Any) -> Any:
    return weight[inside(indices, weight.shape[0])]


@implements(aten.embedding_dense_backward)
def embedding_backward(grad: Any, indices: Any, rows: int, padding: int, by_frequency: bool) -> Any:
    indices = inside(reshape(indices, indices.size), rows)
    grad = reshape(grad, (indices.size, grad.shape[-1]))
    if by_frequency:
        grad = grad / xp.at(full(rows, 0, grad.dtype))[indices].add(1)[indices, None]
    total = xp.at(full((rows, grad.shape[1]), 0, grad.dtype))[indices].add(grad)
    return xp.at(total)[padding].set(0) if 0 <= padding < rows else total


@implements(aten.embedding_renorm)
def embedding_renorm(weight: Any, indices: Any, most: Any, order: Any) -> Any:
    rows = weight[indices := reshape(indices, indices.size)]
    norms = xp.linalg.vector_norm(rows, axis=1, keepdims=True, ord=order)
    return xp.at(weight)[indices].set(xp.where(norms > most, rows * (most / (norms + 1e-7)), rows))


def _bags(indices: Any, offsets: Any, count: int, padding: int) -> Any:
    """For each index, its bag. Those that have none get one more, after the last."""
    bags = xp.searchsorted(xp.astype(offsets, xp.int64), iota(indices.size), side="right") - 1
    return xp.where((bags >= 0) & (indices != padding), bags, count)


def _sizes(bags: Any, count: int) -> Any:
    return xp.at(full(count + 1, 0, xp.int64))[bags].add(1)


@implements(aten._embedding_bag, aten._embedding_bag_forward_only)
def embedding_bag(
    weight: Any,
    indices: Any,
    offsets: Any,
    by_frequency: bool,
    mode: int,
    is_sparse: bool,
    factors: Any,
    has_last_offset: bool,
    padding: int,
    *,
    result: Any,
) -> Any:
    """And for the backward pass: each index's bag, the bags' sizes, and the rows of the maxima."""
    if indices.ndim != 1 or offsets.ndim != 1:
        return NotImplemented
    steps = xp.diff(xp.concat([xp.astype(offsets, xp.int64), full(1, indices.size)]))
    message = "embedding_bag: offsets must ascend from 0, and not pass the number of indices"
    require(xp.all(steps >= 0) & xp.all(offsets[:1] == 0), lambda: RuntimeError(message))
    count, width = result[0].shape
    bags = _bags(indices, offsets, count, padding)
    rows = weight[inside(indices, weight.shape[0], RuntimeError)]
    rows = rows if factors is None else rows * factors[:, None]
    sizes, sources = _sizes(bags, count), full(result[3].shape, 0, result[3].dtype)
    totals = full((count + 1, width), 0, weight.dtype)
    if mode != _MAX:
        totals = xp.at(totals)[bags].add(rows)
    elif indices.size:
        totals = combined(totals, bags, rows, "amax", include_self=False)
        places = xp.where(rows == totals[bags], iota(indices.size, -2), indices.size - 1)
        first = combined(full(totals.shape, 0, xp.int64), bags, places, "amin", include_self=False)
        sources = indices[first[:count]]
    if mode == _MEAN:
        totals = totals / xp.astype(xp.maximum(sizes, 1), totals.dtype)[:, None]
    owners = _bags(indices, offsets, count, padding=-1)[: result[1].size]
    return totals[:count], owners, sizes[: result[2].size], sources


def _of_each_bag(grad: Any, bags: Any) -> Any:
    return xp.concat([grad, full((1, grad.shape[1]), 0, grad.dtype)])[bags]


@implements(aten._embedding_bag_backward)
def embedding_bag_backward(
    grad: Any,
    indices: Any,
    offsets: Any,
    bags: Any,
    sizes: Any,
    sources: Any,
    rows: int,
    by_frequency: bool,
    mode: int,
    is_sparse: bool,
    factors: Any,
    padding: int,
) -> Any:
    if by_frequency or is_sparse:
        return NotImplemented
    count, width = grad.shape
    bags, total = _bags(indices, offsets, count, padding), full((rows, width), 0, grad.dtype)
    sizes = xp.astype(_sizes(bags, count)[:count, None], grad.dtype)
    if mode == _MAX:
        return xp.at(total)[sources, iota(width)].add(xp.where(sizes > 0, grad, 0))
    terms = _of_each_bag(grad / xp.maximum(sizes, 1) if mode == _MEAN else grad, bags)
    return xp.at(total)[indices].add(terms if factors is None else terms * factors[:, None])


@implements(aten._embedding_bag_per_sample_weights_backward)
def embedding_bag_factors_backward(
    grad: Any, weight: Any, indices: Any, offsets: Any, bags: Any, mode: int, padding: int
) -> Any:
    bags = _bags(indices, offsets, grad.shape[0], padding)
    return xp.where(indices == padding, 0, xp.vecdot(_of_each_bag(grad, bags), weight[indices]))
