"""Reductions, with the Array API's signatures, and NumPy's order for those given by position."""

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Primitive
from loopwise._ir.types import BOOL, FLOAT64, INT64, UINT64
from loopwise._trace import shaping
from loopwise._trace.builder import emit
from loopwise._trace.elementwise import astype
from loopwise._trace.manipulation import axes_in, axis_in
from loopwise._trace.scalars import cast
from loopwise._trace.values import from_graph, graph_value, operand

Axes = tuple[int, ...]


def _reduced(reduce: Callable[[Value, Axes], Value], x: Value, axis: Any, keepdims: bool) -> Any:
    axes = tuple(sorted(axes_in(axis, len(x.type.shape))))
    result = reduce(x, axes)
    return from_graph(_kept(result, x, axes) if keepdims else result)


def _kept(result: Value, x: Value, axes: Axes) -> Value:
    return shaping.reshape(result, (1 if n in axes else m for n, m in enumerate(x.type.sizes)))


def _count(x: Value, axes: Axes) -> int:
    return math.prod(x.type.sizes[axis] for axis in axes)


def _filled(x: Value, axes: Axes, number: float) -> Value:
    shape = (size for axis, size in enumerate(x.type.sizes) if axis not in axes)
    return shaping.full(shape, number, x.type.dtype)


def _value(x: Any, dtype: Any = None) -> Value:
    return graph_value(operand(x) if dtype is None else astype(operand(x), dtype))


def accumulated(x: Any, dtype: Any) -> Value:
    """In the dtype in which NumPy adds or multiplies it up."""
    value = _value(x, dtype)
    if dtype is not None or value.type.dtype.kind == "f":
        return value
    return cast(value, UINT64 if value.type.dtype.kind == "u" else INT64)


def floats(x: Any, dtype: Any) -> Value:
    value = _value(x, dtype)
    return value if value.type.dtype.kind == "f" else cast(value, FLOAT64)


def sum(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    if dtype is not None and np.dtype(dtype) == BOOL:
        return any(x, axis, keepdims=keepdims)
    return _reduced(shaping.total, accumulated(x, dtype), axis, keepdims)


def prod(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    if dtype is not None and np.dtype(dtype) == BOOL:
        return all(x, axis, keepdims=keepdims)
    return _reduced(_product, accumulated(x, dtype), axis, keepdims)


def _product(x: Value, axes: Axes) -> Value:
    """By halving, so that its derivatives never divide by an entry."""
    if not (count := _count(x, axes)):
        return _filled(x, axes, 1)
    others = [axis for axis in range(len(x.type.shape)) if axis not in axes]
    rest = tuple(x.type.sizes[axis] for axis in others)
    x = shaping.reshape(shaping.transpose(x, (*axes, *others)), (count, *rest))
    while count > 1:
        half = count // 2
        spans = range(half), range(half, 2 * half), range(2 * half, count)
        low, high, odd = (shaping.index(x, key=(span, *arrays.whole(rest))) for span in spans)
        x, count = shaping.concat([emit(op.multiply, low, high), odd]), count - half
    return shaping.reshape(x, rest)


def _mean(x: Value, axes: Axes, correction: float = 0) -> Value:
    count = Constant(builtins.max(_count(x, axes) - correction, 0), x.type.dtype)
    return emit(op.divide, shaping.total(x, axes), count)


def mean(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    result = _reduced(_mean, floats(x, dtype), axis, keepdims)
    return result if dtype is None else astype(result, dtype)


def var(
    x: Any,
    /,
    axis: Any = None,
    dtype: Any = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Any:
    def variance(x: Value, axes: Axes) -> Value:
        deviation = emit(op.subtract, x, _kept(_mean(x, axes), x, axes))
        return _mean(emit(op.multiply, deviation, deviation), axes, float(correction or ddof))

    return _reduced(variance, floats(x, dtype), axis, keepdims)


def std(x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return from_graph(emit(op.sqrt, graph_value(var(x, *args, **kwargs))))


def empty_error() -> ValueError:
    return ValueError("an empty array has no largest or smallest entry")


def _extreme(reduction: Primitive, if_empty: bool | None = None) -> Callable[[Value, Axes], Value]:
    def reduce(x: Value, axes: Axes) -> Value:
        if _count(x, axes):
            return shaping.reduce(reduction, x, axes)
        if if_empty is None:
            raise empty_error()
        return _filled(x, axes, if_empty)

    return reduce


def max(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(_extreme(arrays.reduce_max), _value(x), axis, keepdims)


def min(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(_extreme(arrays.reduce_min), _value(x), axis, keepdims)


def any(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(_extreme(arrays.reduce_max, False), _value(x, BOOL), axis, keepdims)


def all(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced(_extreme(arrays.reduce_min, True), _value(x, BOOL), axis, keepdims)


def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum(astype(operand(x), BOOL), axis, keepdims=keepdims)


def _position_of(reduction: Primitive, x: Any, axis: Any, keepdims: bool) -> Any:
    """The first extreme entry, or the first NaN."""

    def position(x: Value, axes: Axes) -> Value:
        is_hit = emit(op.equal, x, _kept(_extreme(reduction)(x, axes), x, axes))
        if x.type.dtype.kind == "f":
            is_hit = emit(op.bitwise_or, is_hit, emit(op.not_equal, x, x))
        shape = (size if n in axes else 1 for n, size in enumerate(x.type.sizes))
        positions = shaping.reshape(shaping.iota(_count(x, axes)), shape)
        hits = emit(op.select, is_hit, positions, Constant(_count(x, axes), INT64))
        return shaping.reduce(arrays.reduce_min, hits, axes)

    value = _value(x)
    axis = None if axis is None else axis_in(axis, len(value.type.shape))
    return _reduced(position, value, axis, keepdims)


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Any:
    return _position_of(arrays.reduce_max, x, axis, keepdims)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Any:
    return _position_of(arrays.reduce_min, x, axis, keepdims)
