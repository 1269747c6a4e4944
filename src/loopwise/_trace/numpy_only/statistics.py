"""Orders, ranks and averages."""

import math
from typing import Any

import numpy as np

from loopwise._trace import sorting
from loopwise._trace.builder import check
from loopwise._trace.layout import in_any_order
from loopwise._trace.manipulation import axes_in
from loopwise._trace.numpy_only.toolkit import inexact, is_float, nx, unsupported
from loopwise._trace.scalars import value_of
from loopwise._trace.values import kind_of_any, operand


def _to_sort(a: Any, axis: int | None, kind: Any, order: Any, stable: Any) -> tuple[Any, int]:
    """A stable sort is one of the orders that every kind may give."""
    np.sort([0], kind=kind, order=order, stable=stable)  # for its errors
    return (nx.ravel(operand(a)), 0) if axis is None else (a, axis)


def sort(
    a: Any, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    a, axis = _to_sort(a, axis, kind, order, stable)
    return sorting.sort(a, axis=axis)


def argsort(
    a: Any, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    a, axis = _to_sort(nx.atleast_1d(operand(a)), axis, kind, order, stable)
    return sorting.argsort(a, axis=axis)


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = nx.asarray(bins), "left" if right else "right"
    rises, falls = nx.all(~(bins[1:] < bins[:-1])), nx.all(~(bins[1:] > bins[:-1]))
    check(value_of(rises | falls), lambda: ValueError("the bins must only rise or only fall"))
    positions = nx.searchsorted(nx.where(rises, bins, bins[::-1]), x, side)
    return nx.where(rises, positions, len(bins) - positions)


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = nx.asarray(a)
    axes = axes_in(axis, a.ndim)
    if weights is None:
        mean, total = nx.mean(a, axes, keepdims=keepdims), math.prod(a.shape[n] for n in axes)
    else:
        if (weights := nx.asarray(weights)).shape != a.shape:
            if axis is None:
                raise TypeError("weights of another shape than the array's need an axis")
            if weights.shape != tuple(a.shape[n] for n in axes):
                raise ValueError("the weights must have the array's shape along the axes")
            weights = nx.expand_dims(weights, range(len(axes), a.ndim))
            weights = nx.moveaxis(weights, range(len(axes)), axes)
        dtype = nx.result_type(inexact(a), weights)
        total = nx.sum(weights, axes, dtype, keepdims=keepdims)
        check(value_of(nx.all(total != 0)), lambda: ZeroDivisionError("the weights add up to zero"))
        mean = nx.sum(nx.astype(a, dtype) * weights, axes, keepdims=keepdims) / total
    return (mean, nx.full_like(mean, total)) if returned else mean


def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if kind_of_any(a := operand(a)).is_bool:
        raise TypeError("bools have no difference")
    return nx.subtract(nx.max(a, axis, keepdims=keepdims), nx.min(a, axis, keepdims=keepdims))


def _ranked(a: Any, axis: Any, keepdims: bool) -> Any:
    """Sorted along a first axis, which stands for all the reduced ones."""
    shape, axes = nx.shape(a), axes_in(axis, nx.ndim(a))
    rest = [1 if n in axes else size for n, size in enumerate(shape) if keepdims or n not in axes]
    count = math.prod(shape[n] for n in axes)
    return nx.sort(nx.reshape(nx.moveaxis(a, axes, range(len(axes))), (count, *rest)), 0)


def _unless_nan(ranked: Any, value: Any) -> Any:
    return nx.where(nx.isnan(ranked[-1]), ranked[-1], value) if is_float(ranked) else value


def median(
    a: Any, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    ranked = _ranked(nx.asarray(a), axis, keepdims)
    middle = nx.mean(ranked[(len(ranked) - 1) // 2 : len(ranked) // 2 + 1], 0)
    return _unless_nan(ranked, middle) if len(ranked) else middle


def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    a, q = nx.asarray(a), operand(q)
    if method != "linear" or not is_float(q) or a.dtype == bool:
        raise unsupported(
            "a quantile other than a linear one, of numbers and at a float,",
            "Sort the array, and index it.",
            *(a, q),
        )
    is_inside = nx.all((q >= 0) & (q <= 1))
    check(value_of(is_inside), lambda: ValueError("a quantile must lie between 0 and 100%"))
    ranked = _ranked(a, axis, keepdims)
    place = (len(ranked) - 1) * q
    below = nx.int64(nx.clip(nx.floor(place), 0, len(ranked) - 1))
    low, high = ranked[below], ranked[nx.minimum(below + 1, len(ranked) - 1)]
    part = nx.astype(place - nx.floor(place), nx.result_type(q, a))
    part = nx.reshape(part, (*nx.shape(q), *[1] * (ranked.ndim - 1)))
    rise = nx.subtract(high, low)
    between = nx.where(
        part < 0.5, low + nx.multiply(rise, part), high - nx.multiply(rise, 1 - part)
    )
    return in_any_order(_unless_nan(ranked, between))


def percentile(a: Any, q: Any, axis: Any = None, **options: Any) -> Any:
    return quantile(a, operand(q) / 100, axis, **options)


def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = nx.cov(x, y, rowvar)
    if not nx.ndim(covariance):
        return nx.divide(covariance, covariance)
    deviations = nx.sqrt(nx.diagonal(covariance))
    return nx.clip(covariance / deviations[:, None] / deviations, -1, 1)


def nanprod(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return nx.prod(nx.where(nx.isnan(a), nx.ones_like(a), a), axis, dtype, **options)


def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    is_number = ~nx.isnan(a)
    variance = nx.var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=is_number)
    if not is_float(nx.asarray(a)):
        return variance
    return nx.where(nx.sum(is_number, axis, keepdims=keepdims) > ddof, variance, math.nan)


def nanstd(*args: Any, **kwargs: Any) -> Any:
    return nx.sqrt(nanvar(*args, **kwargs))
