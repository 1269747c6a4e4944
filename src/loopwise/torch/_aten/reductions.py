"""Sums, extremes, moments and norms along dimensions."""

import math
from collections.abc import Callable
from typing import Any

from loopwise import xp
from loopwise._neural.totals import logsumexp
from loopwise._trace.values import shape_of
from loopwise.torch._aten.entrywise import overloads
from loopwise.torch._aten.table import aten, implements

Axes = tuple[int, ...]


def axes_of(x: Any, dim: Any) -> Axes:
    """No dimensions stand for all, and a scalar may be reduced along a first one."""
    rank = len(shape_of(x))
    dims = [dim] if isinstance(dim, int) else dim
    return tuple(each % rank for each in dims) if dims and rank else tuple(range(rank))


def _reduction(names: str, reduce: Callable[..., Any], *, casts: bool = True) -> None:
    """`reduce(x, axis=)` is given `x` in the result's dtype, if it `casts`."""

    @implements(*overloads(names))
    def entry(x: Any, dim: Any = None, *_: Any, result: Any, **options: Any) -> Any:
        x = xp.astype(x, result.dtype, copy=False) if casts else x
        return xp.reshape(reduce(x, axis=axes_of(x, dim)), result.shape)


_reduction("sum", xp.sum)
_reduction("prod", xp.prod)
_reduction("mean", xp.mean)
_reduction("amax max.default", xp.max)
_reduction("amin min.default", xp.min)
_reduction("any.default any.dim _is_any_true", xp.any, casts=False)
_reduction("all.default all.dim _is_all_true", xp.all, casts=False)
_reduction("count_nonzero", xp.count_nonzero, casts=False)
_reduction("logsumexp", logsumexp)


@implements(aten.nansum)
def _nansum(x: Any, dim: Any, keepdim: bool, *, dtype: Any, result: Any) -> Any:
    numbers = xp.where(xp.isnan(x), 0, x)
    return xp.sum(numbers, axis=axes_of(x, dim), dtype=result.dtype, keepdims=keepdim)


def _of_listed(reduce: Callable[..., Any]) -> Callable[..., Any]:
    """Only for these does an empty list mean no dimensions."""

    def entry(x: Any, dim: Any, keepdim: bool) -> Any:
        return reduce(x, axis=axes_of(x, dim) if dim is None or dim else (), keepdims=keepdim)

    return entry


implements(aten.any.dims)(_of_listed(xp.any))
implements(aten.all.dims)(_of_listed(xp.all))


@implements(aten.aminmax, aten._aminmax)
def _aminmax(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return tuple(each(x, axis=axes_of(x, dim), keepdims=keepdim) for each in (xp.min, xp.max))


def _moments(finish: Callable[[Any], Any], has_mean: bool) -> Callable[..., Any]:
    """In float64, as torch has them, so that no square of a float32 overflows."""

    def entry(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
        if x.dtype.kind != "f":
            raise RuntimeError("std and var only support floating point and complex dtypes")
        x, along = xp.astype(x, xp.float64), {"axis": axes_of(x, dim), "keepdims": keepdim}
        spread = finish(xp.var(x, correction=1 if correction is None else correction, **along))
        return (spread, xp.mean(x, **along)) if has_mean else spread

    return entry


implements(aten.var.correction)(_moments(xp.positive, False))
implements(aten.std.correction)(_moments(xp.sqrt, False))
implements(aten.var_mean.correction)(_moments(xp.positive, True))
implements(aten.std_mean.correction)(_moments(xp.sqrt, True))


@implements(aten.var.dim)
def _var(x: Any, dim: Any, unbiased: bool, keepdim: bool) -> Any:
    return _moments(xp.positive, False)(x, dim, correction=int(unbiased), keepdim=keepdim)


def norm(x: Any, order: Any, axis: Any, keepdims: bool = False) -> Any:
    return xp.linalg.vector_norm(x, ord=order, axis=axis, keepdims=keepdims)


@implements(aten.linalg_vector_norm)
def _vector_norm(x: Any, order: Any, dim: Any, keepdim: bool, *, dtype: Any, result: Any) -> Any:
    x = xp.astype(x, result.dtype, copy=False)
    axes = axes_of(x, dim)
    if order != 0 and math.prod(shape_of(x)[axis] for axis in axes) == 1:
        return xp.reshape(abs(x), result.shape)
    return norm(x, order, axes, keepdim)
