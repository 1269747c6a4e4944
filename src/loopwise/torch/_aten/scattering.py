"""Operators that combine the values which are sent to one place."""

from typing import Any

from loopwise import xp
from loopwise._ir.types import Type
from loopwise._neural.toolkit import along, full, iota, reshape
from loopwise.torch._aten.creation import fitted
from loopwise.torch._aten.indexing import entries_along, inside, put_at, with_axis
from loopwise.torch._aten.table import aten, implements

_COMBINING = {"prod": xp.multiply, "amax": xp.maximum, "amin": xp.minimum}
_SYNONYMS = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}


def combined(x: Any, key: Any, values: Any, reduce: str | None, include_self: bool = True) -> Any:
    """Without a reduction, the last value for a place is kept."""
    if reduce is None:
        return xp.at(x)[key].set(values)
    reduce = _SYNONYMS.get(reduce, reduce)
    if reduce in _COMBINING:
        places = reshape(iota(x.size), x.shape)[key]
        values = xp.broadcast_to(values, places.shape)
        flat = (reshape(each, each.size) for each in (x, places, values))
        return reshape(_folded(_COMBINING[reduce], include_self, *flat), x.shape)
    total = put_at(x if include_self else xp.at(x)[key].set(0), key, values, accumulate=True)
    if reduce == "sum":
        return total
    counts = xp.at(full(x.shape, int(include_self), xp.int64))[key].add(1)
    counts = xp.maximum(counts, 1)
    return total / xp.astype(counts, x.dtype) if x.dtype.kind == "f" else total // counts


def _folded(combine: Any, include_self: bool, x: Any, places: Any, values: Any) -> Any:
    """Sorting makes a run of each place's values, which doubling gathers in the run's last."""
    order = xp.argsort(places, stable=True)
    places, values, reach = places[order], values[order], 1
    while reach < places.size:
        is_in_run = places[reach:] == places[:-reach]
        joined = xp.astype(combine(values[:-reach], values[reach:]), x.dtype)
        values = xp.concat([values[:reach], xp.where(is_in_run, joined, values[reach:])])
        reach *= 2
    return xp.at(x)[places].set(combine(x[places], values) if include_self else values)


@implements(aten.scatter.src, aten.scatter.reduce, aten.scatter_reduce.two)
def scatter(
    x: Any, dim: int, index: Any, source: Any, reduce: str | None = None, include_self: bool = True
) -> Any:
    if not index.size:
        return x
    target, index = with_axis(x), with_axis(index)
    values = with_axis(source)[tuple(map(slice, index.shape))]
    key = entries_along(target, dim, index)
    return reshape(combined(target, key, values, reduce, include_self), x.shape)


@implements(aten.scatter.value, aten.scatter.value_reduce)
def scatter_value(
    x: Any, dim: int, index: Any, value: Any, *, result: Type, reduce: str | None = None
) -> Any:
    return scatter(x, dim, index, full(index.shape, fitted(value, result.dtype), x.dtype), reduce)


@implements(aten.scatter_add.default)
def scatter_add(x: Any, dim: int, index: Any, source: Any) -> Any:
    return scatter(x, dim, index, source, "sum")


@implements(aten.index_copy.default, aten.index_reduce)
def index_reduce(
    x: Any, dim: int, index: Any, source: Any, reduce: str | None = None, include_self: bool = True
) -> Any:
    target, source, index = with_axis(x), with_axis(source), with_axis(index)
    shape = list(target.shape)
    shape[dim] = index.size
    if source.shape != tuple(shape) or source.dtype != x.dtype:
        raise RuntimeError(f"the source must be {x.dtype} of shape {tuple(shape)}")
    key = along(dim, inside(index, target.shape[dim]))
    return reshape(combined(target, key, source, reduce, include_self), x.shape)


@implements(aten.index_add.default)
def index_add(x: Any, dim: int, index: Any, source: Any, *, alpha: Any) -> Any:
    scaled = xp.astype(source * fitted(alpha, source.dtype), source.dtype)
    return index_reduce(x, dim, index, scaled, "sum")
