"""Operators that combine the values which are sent to one place."""

from typing import Any

from loopwise import xp
from loopwise._ir.types import Type
from loopwise._neural.scattering import combined
from loopwise._neural.toolkit import along, full, reshape
from loopwise.torch._aten.creation import fitted
from loopwise.torch._aten.indexing import entries_along, inside, with_axis
from loopwise.torch._aten.table import aten, implements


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
