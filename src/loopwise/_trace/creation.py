"""Makes arrays, with the Array API's signatures. No graph grows with the size of one."""

import math
import operator
from typing import Any

import numpy as np

from loopwise._ir.types import FLOAT64, INT64
from loopwise._trace import conversions, functions, shaping
from loopwise._trace.builder import check
from loopwise._trace.comparisons import where
from loopwise._trace.elementwise import assigned, astype, on_entries
from loopwise._trace.manipulation import (
    copied,
    dimensions,
    offsets_from_diagonal,
    reshape,
)
from loopwise._trace.positions import distance
from loopwise._trace.scalars import Kind, Traced, promote, value_of
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import (
    from_graph,
    gathered,
    graph_value,
    kind_of_any,
    operand,
    shape_of,
)


def asarray(obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Any:
    if isinstance(obj, list | tuple | range) and dtype is not None:
        return gathered(obj, lambda x, dtype: graph_value(astype(x, dtype)), np.dtype(dtype))
    x = operand(obj)
    if dtype is not None and (np.dtype(dtype) != kind_of_any(x).dtype):
        if copy is False and isinstance(x, TracedArray):
            raise ValueError("changing the dtype of an array needs a copy")
        return astype(x, dtype)
    return x if isinstance(x, TracedArray) and not copy else copied(x)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    return asarray(x, copy=copy)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Any:
    shape, fill = dimensions(shape), asarray(fill_value, dtype)
    return from_graph(shaping.broadcast(assigned(fill, kind_of_any(fill).dtype, shape), shape))


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Any:
    return full(shape, 0.0, dtype)


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Any:
    return full(shape, 1.0, dtype)


def full_like(
    x: Any, /, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Any:
    x = operand(x)
    dtype = kind_of_any(x).dtype if dtype is None else dtype
    return full(shape_of(x) if shape is None else shape, fill_value, dtype)


def zeros_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Any:
    return full_like(x, 0, dtype, shape=shape)


def ones_like(x: Any, /, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Any:
    return full_like(x, 1, dtype, shape=shape)


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    kind = promote(Kind(INT64), *(Kind(kind_of_any(x).dtype) for x in (start, stop, step)))
    span = None
    if not kind.is_float and isinstance(start, Traced):
        span = distance(*(value_of(conversions.to_int(bound)) for bound in (start, stop)))
    if span is None:
        span = stop - start
    else:
        is_exact = conversions.to_int(stop) - conversions.to_int(start) == span
        check(value_of(is_exact), lambda: OverflowError("a bound of arange has wrapped around"))
    if kind.is_float:
        length = math.ceil(float(span) / float(step))
    else:
        length = -(-operator.index(span) // operator.index(step))
    # As NumPy does, it takes the step from the first two entries, once they have their dtype.
    dtype = kind.dtype if dtype is None else dtype
    first, second = (conversions.astype(x, dtype) for x in (start, start + step))
    counts = from_graph(shaping.iota(max(length, 0)))
    counts = astype(counts, dtype) if np.dtype(dtype).kind == "f" else counts
    return astype(first + counts * (second - first), dtype)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Any:
    (num,), start, stop = dimensions(num), operand(start), operand(stop)
    kind = promote(kind_of_any(start), kind_of_any(stop))
    computed = kind.dtype if kind.is_float else FLOAT64
    start, stop = astype(start, computed), astype(stop, computed)
    span, intervals = stop - start, num - bool(endpoint)
    counts = reshape(from_graph(shaping.iota(num)), (num, *[1] * len(shape_of(span))))
    points = astype(counts, computed) * (span / intervals if intervals > 0 else span) + start
    if endpoint and num > 1:
        points = on_entries(where)(counts == intervals, stop, points)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        points = on_entries(functions.ELEMENTWISE["floor"])(points)
    return points if dtype is None else astype(points, dtype)


def eye(
    n_rows: int, n_cols: int | None = None, /, k: Any = 0, dtype: Any = None, *, device: Any = None
) -> Any:
    offsets = offsets_from_diagonal(*dimensions((n_rows, n_rows if n_cols is None else n_cols)))
    return astype(offsets == k, FLOAT64 if dtype is None else dtype)
