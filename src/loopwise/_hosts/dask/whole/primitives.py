"""Applies an array primitive in whichever way suits the forms of its operands."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopwise._hosts.dask.whole import shapes, windows
from loopwise._hosts.dask.whole.space import Space
from loopwise._hosts.dask.whole.values import (
    Held,
    Loose,
    Reshaped,
    Rows,
    current,
    is_chunked,
    is_here,
)
from loopwise._ir.numpy_namespace import NUMPY
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.types import DType, Shape


def evaluate(node: Apply, inputs: Sequence[Held]) -> Held:
    """On NumPy's arrays."""
    with np.errstate(all="ignore"):
        result = node.primitive.evaluate(NUMPY, *map(current, inputs), **node.params)
        return np.asarray(result, node.outputs[0].type.dtype)


def apply(space: Space, node: Apply, inputs: Sequence[Held]) -> Held:
    primitive, type = node.primitive, node.outputs[0].type
    shape = type.sizes
    if not type.size:
        return np.empty(shape, type.dtype)
    if primitive in arrays.WRITES and not all(x.size for x in inputs):
        return inputs[0]
    if inputs and not any(x.size for x in inputs):  # a sum of no terms
        return shapes.broadcast(space, np.zeros((), type.dtype), shape)
    if all(map(is_here, inputs)) and not space.is_large(shape, inputs):
        return evaluate(node, inputs)
    if primitive is arrays.iota:
        return shapes.iota(space, shape)
    if primitive is arrays.broadcast:
        return shapes.broadcast(space, inputs[0], shape)
    if primitive is arrays.reshape:
        return shapes.reshape(space, inputs[0], shape)
    if (row := _by_rows(space, node, inputs)) is not None:
        return row
    result = _on_chunks(space, node, inputs, shape, type.dtype)
    if any(map(is_chunked, inputs)) or not space.is_large(shape):
        return result
    return Loose(shape, type.dtype, lambda chunks: space.lazy(space.array(result, chunks)))


def _on_chunks(
    space: Space, node: Apply, inputs: Sequence[Held], shape: Shape, dtype: DType
) -> Held:
    primitive, (x, *rest), params = node.primitive, inputs, node.params
    if primitive is arrays.index:
        return windows.read(space, x, rest, params["key"], shape)
    if primitive in arrays.WRITES:
        adds = primitive is arrays.accumulate
        result = windows.write(space, x, rest[0], rest[1:], params["key"], adds=adds)
    elif primitive is arrays.transpose:
        result = space.array(x).transpose(params["axes"])
    elif primitive is arrays.concat:
        result = shapes.concat(space, inputs, params["axis"])
    elif primitive is arrays.matmul:
        result = shapes.matmul(space, x, rest[0])
    else:
        result = _reduced(space, node, x, dtype)
    return space.lazy(result)


def _reduced(space: Space, node: Apply, x: Held, dtype: DType) -> Any:
    axes = node.params["axes"]
    if isinstance(x, Reshaped) and len(axes) == len(x.shape):
        axes = tuple(range(len(x.source.shape)))
        x = x.source
    if node.primitive is arrays.reduce_sum:
        return shapes.total(space.array(x), axes, dtype)
    ufunc = np.maximum if node.primitive is arrays.reduce_max else np.minimum
    return shapes.extreme(space.array(x), axes, ufunc)


def _by_rows(space: Space, node: Apply, inputs: Sequence[Held]) -> Held | None:
    """Storing a large row, and reading it back, take no tasks and touch no other row."""
    x, row = inputs[0], inputs[0].shape[1:]
    if node.params.get("key") != (None, *arrays.whole(row)):
        return None
    if (at := windows.position(inputs[-1], x.shape[0])) is None:
        return None
    if node.primitive is arrays.index:
        if not isinstance(x, Rows):
            return None
        return x.rows[at] if at in x.rows else apply(space, node, [x.base, inputs[-1]])
    if node.primitive is not arrays.update:
        return None
    values = inputs[1]
    if not (isinstance(x, Rows) or is_chunked(values) or space.is_large(row)):
        return None
    if values.shape != row:
        values = shapes.broadcast(space, values, row)
    base, rows = (x.base, x.rows) if isinstance(x, Rows) else (x, {})
    return Rows(x.shape, x.dtype, base, {**rows, at: values})
