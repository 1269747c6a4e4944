"""Rearranges arrays, with the Array API's signatures. Where NumPy gives a view, so do these."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import INT64, Shape
from loopwise._trace import layout, shaping
from loopwise._trace.builder import emit
from loopwise._trace.conversions import to_index
from loopwise._trace.elementwise import astype, common_shape
from loopwise._trace.indexing import get_item, row
from loopwise._trace.scalars import Kind, Traced, promote, strong, value_of
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import (
    converted,
    from_graph,
    graph_value,
    kind_of_any,
    operand,
    reshaped,
    shape_of,
    viewable,
)
from loopwise._trace.views import Axis


def integers(given: Any) -> tuple[int, ...]:
    """A shape or some axes, which may be given as one integer."""
    is_several = isinstance(given, Iterable) and getattr(given, "ndim", None) != 0
    return tuple(map(operator.index, given if is_several else [given]))


def dimensions(shape: Any) -> tuple[int, ...]:
    """The shape of a new array."""
    if min(sizes := integers(shape), default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    return sizes


def axes_in(axis: Any, ndim: int) -> tuple[int, ...]:
    """Counted from the start. `None` names them all."""
    return tuple(range(ndim) if axis is None else normalize_axis_tuple(integers(axis), ndim))


def axis_in(axis: Any, ndim: int) -> int:
    return int(normalize_axis_index(operator.index(axis), ndim))


def along(x: Any, axis: int, key: Any) -> Any:
    """Index one axis, which is counted from the start."""
    return get_item(x, (*[slice(None)] * axis, key))


def copied(x: Any, /) -> Any:
    return from_graph(graph_value(operand(x)))


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Any:
    x, wanted = viewable(x), integers(shape)
    size, known = math.prod(shape_of(x)), math.prod(n for n in wanted if n >= 0)
    shape = tuple(n if n >= 0 else size // max(known, 1) for n in wanted)
    if math.prod(shape) != size or sum(n < 0 for n in wanted) > bool(known):
        raise ValueError(f"cannot reshape array of size {size} into shape {wanted}")
    if isinstance(x, TracedArray) and not copy:
        if [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
            key = tuple(None if n == 1 else slice(None) for n in shape)
            return (
                get_item(squeezed, key) if shape_of(squeezed := squeeze(x)) else _single(x, shape)
            )
        if not x.storage.is_in_c_order and x.ndim > 1:
            return layout.view_or_copy(x, shape)
        try:
            x.view.twin().reshape(shape, copy=False)
            return x.through(x.view.reshaped(shape))
        except ValueError:
            if copy is not None:
                raise
    return reshaped(x, shape)


def _single(x: TracedArray, shape: Shape) -> Any:
    return get_item(x, (*[0] * x.ndim, *[None] * len(shape)))


def ravel(x: Any, /) -> Any:
    x = viewable(x)
    if isinstance(x, TracedArray) and not x.storage.is_in_c_order:
        return layout.view_or_copy(x, (x.size,))
    is_view = isinstance(x, TracedArray) and layout.is_contiguous(x)
    return reshape(x, -1, copy=None if is_view else True)


def permute_dims(x: Any, /, axes: Any = None) -> Any:
    ndim = len(shape_of(x := viewable(x)))
    order = axes_in(axes, ndim)[:: -1 if axes is None else 1]
    if len(order) != ndim:
        raise ValueError(f"the axes {axes} do not match an array of {ndim} dimensions")
    return x.through(x.view.transposed(order)) if ndim else strong(x)


def swapaxes(x: Any, /, axis1: int, axis2: int) -> Any:
    order = list(range(len(shape_of(x := viewable(x)))))
    first, second = axis_in(axis1, len(order)), axis_in(axis2, len(order))
    order[first], order[second] = second, first
    return permute_dims(x, order)


def matrix_transpose(x: Any, /) -> Any:
    return swapaxes(x, -1, -2)


def moveaxis(x: Any, /, source: Any, destination: Any) -> Any:
    ndim = len(shape_of(x := viewable(x)))
    source, destination = axes_in(source, ndim), axes_in(destination, ndim)
    order = [axis for axis in range(ndim) if axis not in source]
    for place, axis in sorted(zip(destination, source, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


def expand_dims(x: Any, /, axis: Any = 0) -> Any:
    shape = list(shape_of(x := viewable(x)))
    for place in sorted(axes_in(axis, len(shape) + len(integers(axis)))):
        shape.insert(place, 1)
    return reshape(x, shape)


def squeeze(x: Any, /, axis: Any = None) -> Any:
    shape = shape_of(x := viewable(x))
    axes = [n for n in axes_in(axis, len(shape)) if axis is not None or shape[n] == 1]
    if any(shape[n] != 1 for n in axes):
        raise ValueError(f"cannot squeeze the axes {axis} out of the shape {shape}")
    key = tuple(0 if n in axes else slice(None) for n in range(len(shape)))
    return get_item(x, key) if shape else strong(x)


def flip(x: Any, /, axis: Any = None) -> Any:
    ndim = len(shape_of(x := viewable(x)))
    axes = axes_in(axis, ndim)
    key = tuple(slice(None, None, -1 if n in axes else 1) for n in range(ndim))
    return get_item(x, key) if ndim else strong(x)


def roll(x: Any, /, shift: Any, axis: Any = None) -> Any:
    shape = shape_of(x := operand(x))
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, 0), shape)
    shifts = list(shift) if isinstance(shift, list | tuple) or shape_of(shift) else [shift]
    axes = [axis_in(each, len(shape)) for each in integers(axis)]
    (count,) = common_shape([(len(shifts),), (len(axes),)])
    value = graph_value(x)
    for n in range(count):
        value = _rolled(value, shifts[n % len(shifts)], axes[n % len(axes)])
    return from_graph(value)


def _rolled(x: Value, shift: Any, axis: int) -> Value:
    size = x.type.sizes[axis]

    def part(span: range | None, *indices: Value) -> Value:
        key = tuple(span if n == axis else range(each) for n, each in enumerate(x.type.sizes))
        return shaping.index(x, *indices, key=key)

    if not x.type.size:
        return x
    if isinstance(shift, Traced):
        moved = emit(op.subtract, shaping.iota(size), value_of(to_index(shift) % size))
        return shaping.move_axis(
            part(None, emit(op.remainder, moved, Constant(size, INT64))), 0, axis
        )
    cut = -operator.index(shift) % size
    return shaping.concat([part(range(cut, size)), part(range(cut))], axis)


def broadcast_to(x: Any, /, shape: Any) -> Any:
    x, shape = viewable(x), integers(shape)
    if min(shape, default=0) < 0 or common_shape([shape_of(x), shape]) != shape:
        raise ValueError(f"cannot broadcast the shape {shape_of(x)} to {shape}")
    if not isinstance(x, TracedArray):
        return from_graph(shaping.broadcast(graph_value(x), shape))
    return x.through(x.view.broadcast(shape), is_writeable=False)


def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    given = [viewable(x) for x in arrays]
    shape = common_shape([shape_of(x) for x in given])
    return tuple(x if shape and shape_of(x) == shape else broadcast_to(x, shape) for x in given)


def _alike(arrays: Iterable[Any], dtype: Any) -> list[Value]:
    """In one dtype. Python's numbers count as the arrays that NumPy would make of them."""
    if not (given := [operand(x) for x in arrays]):
        raise ValueError("at least one array is needed")
    if dtype is not None:
        return [graph_value(astype(x, dtype)) for x in given]
    kind = promote(*dict.fromkeys(Kind(kind_of_any(x).dtype) for x in given))
    return [converted(x, kind.dtype) for x in given]


def stack(arrays: Sequence[Any], /, axis: int = 0, *, dtype: Any = None) -> Any:
    parts = _alike(arrays, dtype)
    if len(shapes := {part.type.sizes for part in parts}) > 1:
        raise ValueError(f"arrays of the shapes {sorted(shapes)} cannot be stacked")
    return from_graph(shaping.stack(parts, axis_in(axis, len(parts[0].type.shape) + 1)))


def concat(arrays: Sequence[Any], /, axis: int | None = 0, *, dtype: Any = None) -> Any:
    parts = _alike(arrays, dtype)
    if axis is None:
        parts, axis = [shaping.reshape(part, [part.type.size]) for part in parts], 0
    shapes = [part.type.sizes for part in parts]
    axis = axis_in(axis, len(shapes[0]))
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ValueError(f"arrays of the shapes {shapes} cannot be joined along axis {axis}")
    return from_graph(shaping.concat(parts, axis))


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    x = moveaxis(x, axis, 0)
    return tuple(row(x, position) for position in range(x.shape[0]))


def take(x: Any, /, indices: Any, axis: int | None = None) -> Any:
    x, axis = (reshape(x, -1), 0) if axis is None else (operand(x), axis)
    if kind_of_any(operand(indices)).is_bool:  # which are 0 and 1 here, and no mask
        indices = astype(indices, INT64)
    return copied(along(x, axis_in(axis, len(shape_of(x))), indices))


def diagonal(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    offset = operator.index(offset)
    x = get_item(x, (..., slice(max(-offset, 0), None), slice(max(offset, 0), None)))
    length, leading = min(x.shape[-2:]), x.shape[:-2]
    if not length:
        return from_graph(shaping.full((*leading, 0), 0, x.dtype))
    if length == 1:
        return x.through(get_item(x, (..., 0, slice(1))).view, is_writeable=False)
    along = Axis(None, shaping.iota(length))
    view = x.view.selected([*(Axis(range(n)) for n in leading), along, along], len(leading))
    return x.through(view.reshaped(view.shape), is_writeable=False)


def offsets_from_diagonal(rows: int, columns: int) -> Any:
    """For each entry of a matrix, the number of its diagonal."""
    down = shaping.reshape(shaping.iota(rows), (rows, 1))
    return from_graph(emit(op.subtract, shaping.iota(columns), down))


def _triangle(x: Any, k: Any, keeps: Any) -> Any:
    shape = shape_of(x := operand(x))
    if not shape:
        raise ValueError("a triangle needs an array")
    is_kept = keeps(offsets_from_diagonal(shape[max(-2, -len(shape))], shape[-1]), k)
    return from_graph(emit(op.select, is_kept.read(), x.read(), Constant(0, x.dtype)))


def tril(x: Any, /, k: Any = 0) -> Any:
    return _triangle(x, k, operator.le)


def triu(x: Any, /, k: Any = 0) -> Any:
    return _triangle(x, k, operator.ge)
