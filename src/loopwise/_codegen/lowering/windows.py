"""Lowers the primitives that move entries: reshaping, joining, and reading or writing windows."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from loopwise._codegen.lowering import arrays as forms
from loopwise._codegen.lowering.arrays import Array, Axis, Entries, Formula, View, size_of
from loopwise._codegen.lowering.ranges import Position
from loopwise._codegen.lowering.scope import Scope
from loopwise._codegen.lowering.writer import Index
from loopwise._codegen.memory import Access, Add, Store
from loopwise._ir.graph import Value, types_of
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.arrays import Key
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.types import INT64, Shape, common_shape


def iota(scope: Scope, node: Apply) -> Array:
    return View.of(None, INT64, (node.params["size"],), (1,))


def broadcast(scope: Scope, node: Apply) -> Array:
    return scope.stretched(scope.array(node.inputs[0]), node.params["shape"])


def reshape(scope: Scope, node: Apply) -> Array:
    x, shape = scope.array(node.inputs[0]), node.params["shape"]
    result = forms.reshaped(scope.w, x, shape) or forms.reshaped(scope.w, scope.detached(x), shape)
    assert result
    return result


def transpose(scope: Scope, node: Apply) -> Array:
    order = node.params["axes"]
    axes = [Axis(follows=order.index(axis)) for axis in range(len(order))]
    return scope.rearranged(scope.array(node.inputs[0]), node.outputs[0].type.sizes, axes)


def concat(scope: Scope, node: Apply) -> Array:
    type, axis = node.outputs[0].type, node.params["axis"]
    parts = [scope.array(value) for value in node.inputs if value.type.size]
    if scope.is_small(type.sizes):
        joined = np.concatenate([part.scalars(scope.w) for part in parts], axis)
        return Entries(scope.w, type.dtype, joined)
    target, start = scope.room(node.outputs[0], node.inputs), 0
    for part in _joined_if_small(scope, parts, axis):
        axes = [Axis(Position(start * (n == axis)), n) for n in range(len(type.shape))]
        scope.write([(part, target.rearranged(part.shape, axes))])
        start += part.shape[axis]
    return target


def _joined_if_small(scope: Scope, parts: list[Array], axis: int) -> Iterator[Array]:
    """Neighbouring scalars are stored together, which lets lanes transpose them."""
    for is_small, run in itertools.groupby(parts, lambda part: isinstance(part, Entries)):
        if is_small:
            joined = np.concatenate([part.scalars(scope.w) for part in run], axis)
            yield Entries(scope.w, parts[0].dtype, joined)
        else:
            yield from run


def _slices(key: Key) -> Shape:
    return tuple(len(part) for part in key if part is not None)


def _axes(scope: Scope, shape: Shape, key: Key, indices: Sequence[Value]) -> list[Axis]:
    """For the window at one scalar of each index."""
    axes, given, kept = [], iter(indices), iter(range(len(key)))
    for part, size in zip(key, shape, strict=True):
        if part is None:
            axes.append(Axis(scope.w.clamped(next(given), size)))
        else:
            axes.append(Axis(Position(part.start), next(kept), part.step))
    return axes


def index(scope: Scope, node: Apply) -> Array:
    w, key, type = scope.w, node.params["key"], node.outputs[0].type
    x, indices = scope.array(node.inputs[0]), node.inputs[1:]
    outer = common_shape(*types_of(indices))
    if not outer:
        axes = _axes(scope, x.shape, key, [scope.scalar(value) for value in indices])
        if not type.shape:
            return forms.filled(x.at(w, tuple(axis.start for axis in axes)), ())
        return scope.rearranged(x, type.sizes, axes)

    source = scope.computed(x) if type.size > size_of(x) else x
    operands, given, kept = [], iter(indices), iter(range(len(outer), len(type.shape)))
    for part in key:
        if part is None:
            own = scope.array(next(given))
            own = scope.computed(own) if type.size > size_of(own) else own
            axes = forms.broadcast_axes(own.shape, outer)
        else:
            own = View.of(None, INT64, (max(part[0], part[-1]) + 2,), (1,))
            axes = [Axis(Position(part.start), next(kept), part.step)]
        operands.append(scope.rearranged(own, type.sizes, axes))

    def gather(*at: Value) -> Value:
        return source.at(w, tuple(map(w.clamped, at, source.shape)))

    return Formula(type.dtype, type.sizes, gather, operands, source)


def write(scope: Scope, node: Apply, *, in_memory: bool) -> Array:
    """`update` and `accumulate`."""
    (output,), (old, values, *indices) = node.outputs, node.inputs
    key, adds = node.params["key"], node.primitive is arrays.accumulate
    shape = arrays.window_shape(old.type, types_of(indices), key)
    if not math.prod(shape):
        return scope.array(old)
    if scope.is_small(old.type.sizes) and scope.is_small(shape) and not in_memory:
        return _write_scalars(scope, node, shape)
    target = scope.take_over(old, ()) or scope.claim(old, output, node.inputs[1:])
    write_window(scope, target, key, scope.array(values), indices, Add if adds else Store)
    return target


def _write_scalars(scope: Scope, node: Apply, shape: Shape) -> Entries:
    """At constant indices."""
    w, (old, values, *indices) = scope.w, node.inputs
    numbers = np.arange(old.type.size).reshape(old.type.sizes)
    at = [getattr(value, "value") for value in indices]  # noqa: B009
    places = np.ravel(arrays.index.evaluate(np, numbers, *at, key=node.params["key"]))
    entries = scope.array(old).scalars(w).flatten()
    given = np.broadcast_to(scope.array(values).scalars(w), shape)
    for place, value in zip(places, given.flat, strict=True):
        adds = node.primitive is arrays.accumulate
        entries[place] = w.apply(op.add, entries[place], value) if adds else value
    return Entries(w, old.type.dtype, entries.reshape(old.type.sizes))


def write_window(
    scope: Scope, target: View, key: Key, values: Array, indices: Sequence[Value], how: type[Access]
) -> None:
    w, outer, inner = scope.w, common_shape(*types_of(indices)), _slices(key)
    if not math.prod(outer + inner):
        return
    if not outer:
        axes = _axes(scope, target.shape, key, [scope.scalar(value) for value in indices])
        window = target.rearranged(inner, axes)
        if forms.collides(values, [window]):
            values = scope.detached(values)
        scope.write([(scope.stretched(values, inner), window)], how)
        return

    def apart(x: Array, shape: Shape) -> Array:
        return scope.stretched(
            scope.detached(x) if target.memory in forms.memories(x) else x, shape
        )

    terms = apart(values, outer + inner)
    places = [apart(scope.array(value), outer) for value in indices]

    def one_window(at: Index) -> None:
        axes = _axes(scope, target.shape, key, [x.at(w, at) for x in places])
        window = target.rearranged(inner, axes)
        w.nest(inner, lambda index: window.put(w, index, terms.at(w, at + index), how))

    w.nest(outer, one_window, ordered=len(outer))
