"""Emits the array primitives on graph values, leaving out those that would do nothing."""

import math
from collections.abc import Iterable, Iterator, Sequence

from loopwise._ir.graph import Constant, Value, types_of
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.arrays import Key
from loopwise._ir.ops.primitive import Primitive
from loopwise._ir.types import DType, Type
from loopwise._trace.builder import emit


def reshape(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    return x if x.type.shape == shape else emit(arrays.reshape, x, shape=shape)


def transpose(x: Value, axes: Iterable[int]) -> Value:
    axes = tuple(axes)
    return x if axes == tuple(range(len(x.type.shape))) else emit(arrays.transpose, x, axes=axes)


def move_axis(x: Value, source: int, destination: int) -> Value:
    axes = list(range(len(x.type.shape)))
    axes.insert(destination % len(axes), axes.pop(source))
    return transpose(x, axes)


def broadcast(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    return x if x.type.shape == shape else emit(arrays.broadcast, x, shape=shape)


def full(shape: Iterable[int], number: float, dtype: DType) -> Value:
    return broadcast(Constant(number, dtype), shape)


def zeros(type: Type) -> Value:
    return full(type.sizes, 0, type.dtype)


def iota(size: int) -> Value:
    return emit(arrays.iota, size=size)


def concat(parts: Sequence[Value], axis: int = 0) -> Value:
    parts = [part for part in parts if part.type.shape[axis]] or parts[:1]
    return parts[0] if len(parts) == 1 else emit(arrays.concat, *parts, axis=axis)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    shape = parts[0].type.sizes
    return concat([reshape(part, (*shape[:axis], 1, *shape[axis:])) for part in parts], axis)


def split(vector: Value, shapes: Iterable[tuple[int, ...]]) -> Iterator[Value]:
    """Consecutive parts, of these shapes."""
    start = 0
    for shape in shapes:
        span = range(start, start := start + math.prod(shape))
        yield reshape(index(vector, key=(span or range(0),)), shape)


def leading(x: Value, count: int) -> Key:
    """The key that indexes the first axes, and keeps the rest whole."""
    return *[None] * count, *arrays.whole(x.type.sizes[count:])


def index(x: Value, *indices: Value, key: Key | None = None) -> Value:
    """Here and below, the indices are for the leading axes unless there is a `key`."""
    key = leading(x, len(indices)) if key is None else key
    return x if key == arrays.whole(x.type.sizes) else emit(arrays.index, x, *indices, key=key)


def update(x: Value, values: Value, *indices: Value, key: Key | None = None) -> Value:
    key = leading(x, len(indices)) if key is None else key
    if key == arrays.whole(x.type.sizes):
        return broadcast(values, x.type.sizes)
    return _write(arrays.update, x, values, indices, key)


def accumulate(x: Value, values: Value, *indices: Value, key: Key | None = None) -> Value:
    key = leading(x, len(indices)) if key is None else key
    if key == arrays.whole(x.type.sizes):
        return emit(op.add, x, values)
    return _write(arrays.accumulate, x, values, indices, key)


def _write(write: Primitive, x: Value, values: Value, indices: Sequence[Value], key: Key) -> Value:
    is_empty = 0 in arrays.window_shape(x.type, types_of(indices), key)
    return x if is_empty else emit(write, x, values, *indices, key=key)


def reduce(reduction: Primitive, x: Value, axes: Iterable[int] | None = None) -> Value:
    """Over every axis, by default."""
    axes = tuple(range(len(x.type.shape)) if axes is None else sorted(axes))
    return emit(reduction, x, axes=axes) if axes else x


def total(x: Value, axes: Iterable[int] | None = None) -> Value:
    return reduce(arrays.reduce_sum, x, axes)


def sum_to(x: Value, shape: tuple[int, ...]) -> Value:
    """The transpose of `broadcast`."""
    padded = (1,) * (len(x.type.shape) - len(shape)) + shape
    return reshape(total(x, (n for n, size in enumerate(padded) if size != x.type.shape[n])), shape)


def matmul(a: Value, b: Value) -> Value:
    return emit(arrays.matmul, a, b)
