"""The tangent of a primitive's output, and the cotangents of its inputs."""

import functools
import itertools
import math
from collections.abc import Iterator, MutableMapping, Sequence, Set

import numpy as np

from loopwise._ir.graph import Constant, Value, types_of
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.types import INT64, Type, common_shape
from loopwise._trace import shaping
from loopwise._trace.builder import emit
from loopwise._trace.lifting import lifted
from loopwise._trace.scalars import cast, computed_as
from loopwise._transforms.structures import integer
from loopwise._transforms.tangents import Tangent, or_zero, partials_of, plus, scaled, term

Cotangents = MutableMapping[Value, Value]  # what has been found so far, by value
_PRODUCTS = (arrays.matmul, arrays.weighed_matmul)
_EXTREMES = (arrays.reduce_max, arrays.reduce_min)


def cotangent_type(value: Value) -> Type:
    return Type(computed_as(value.type.dtype), value.type.shape)


def add_to(cotangents: Cotangents, value: Value, change: Value) -> None:
    known = cotangents.get(value)
    cotangents[value] = change if known is None else emit(op.add, known, change)


def tangents_of(node: Apply, directions: Sequence[Sequence[Tangent]]) -> list[Tangent]:
    """One for each direction, in which some input has a tangent."""
    if not node.primitive.is_elementwise:
        return [_array_tangent(node, direction) for direction in directions]

    def on_scalars(output: Value, *values: Value) -> list[Tangent]:
        inputs, given = values[: len(node.inputs)], iter(values[len(node.inputs) :])
        partials, dtype, found = partials_of(node, output, inputs), output.type.dtype, []
        for direction in directions:
            changes = [each and next(given) for each in direction]
            if node.primitive is op.select and changes[1] and changes[2]:  # not a sum of two
                terms = [emit(op.select, inputs[0], changes[1], changes[2])]
            else:
                pairs = zip(partials, changes, strict=True)
                terms = [term(p, t, dtype, op.scale) for p, t in pairs if p is not None and t]
            found.append(functools.reduce(plus, terms, None))
        return found

    changes = [each for direction in directions for each in direction if each]
    return lifted(on_scalars, *node.outputs, *node.inputs, *changes)


def _array_tangent(node: Apply, direction: Sequence[Tangent]) -> Tangent:
    primitive, (first, *rest) = node.primitive, node.inputs
    if primitive in _PRODUCTS:
        left, right = direction
        return plus(
            left and emit(arrays.weighed_matmul, left, rest[0]),
            right and emit(arrays.weighed_matmul, first, right),
        )
    if primitive is arrays.accumulate and direction[1] is None:
        return direction[0]
    pairs = zip(node.inputs, direction, strict=True)
    changes = [or_zero(t, x.type) if x.type.dtype.kind == "f" else x for x, t in pairs]
    if primitive in _EXTREMES:
        is_extreme, count = _ties(node)
        shares = emit(op.select, is_extreme, changes[0], Constant(0, first.type.dtype))
        return emit(op.divide, shaping.total(shares, node.params["axes"]), count)
    return emit(primitive, *changes, **node.params)  # the rest are linear


def _unreduced(node: Apply, value: Value) -> Value:
    """With the axes that a reduction has dropped, of size 1."""
    sizes = enumerate(node.inputs[0].type.sizes)
    return shaping.reshape(value, (1 if n in node.params["axes"] else size for n, size in sizes))


def _ties(node: Apply) -> tuple[Value, Value]:
    """Which entries gave the result, and how many did. They share its derivative evenly."""
    (x,) = node.inputs
    is_equal = emit(op.equal, x, _unreduced(node, node.outputs[0]))
    is_extreme = emit(op.bitwise_or, is_equal, emit(op.not_equal, x, x))
    return is_extreme, shaping.total(cast(is_extreme, x.type.dtype), node.params["axes"])


def pull_through(node: Apply, weight: Value, wanted: Set[Value], cotangents: Cotangents) -> None:
    """Add what the output's cotangent, `weight`, gives to those of the inputs that are `wanted`."""
    primitive, x = node.primitive, node.inputs[0]
    if primitive is arrays.index:  # in place, so that it costs no more than the read did
        known = or_zero(cotangents.get(x), cotangent_type(x))
        cotangents[x] = shaping.accumulate(known, weight, *node.inputs[1:], **node.params)
        return
    rule = _elementwise_cotangents if primitive.is_elementwise else _array_cotangents
    for value, change in rule(node, weight, wanted):
        add_to(cotangents, value, change)


def _elementwise_cotangents(
    node: Apply, weight: Value, wanted: Set[Value]
) -> Iterator[tuple[Value, Value]]:
    dtype = weight.type.dtype

    def on_scalars(weight: Value, output: Value, *inputs: Value) -> list[Tangent]:
        if node.primitive in (op.scale, op.weigh):
            return [scaled(weight, other, op.weigh) for other in reversed(inputs)]
        if node.primitive is op.nan_unless:  # a cotangent of zero masks the failure
            factor = emit(op.nan_unless, inputs[0], Constant(1, dtype))
            return [None, scaled(weight, factor, op.weigh)]
        pairs = zip(partials_of(node, output, inputs), node.inputs, strict=True)
        return [
            term(partial, weight, dtype, op.weigh) if partial is not None and x in wanted else None
            for partial, x in pairs
        ]

    if node.primitive is op.cast:
        yield node.inputs[0], cast(weight, cotangent_type(node.inputs[0]).dtype)
        return
    changes = lifted(on_scalars, weight, *node.outputs, *node.inputs)
    for value, change in zip(node.inputs, changes, strict=True):
        if change and value in wanted:
            yield value, shaping.sum_to(change, value.type.sizes)


def _array_cotangents(
    node: Apply, weight: Value, wanted: Set[Value]
) -> Iterator[tuple[Value, Value]]:
    primitive, x, zero = node.primitive, node.inputs[0], Constant(0, weight.type.dtype)
    if primitive is arrays.reshape:
        yield x, shaping.reshape(weight, x.type.sizes)
    elif primitive is arrays.transpose:
        yield x, shaping.transpose(weight, np.argsort(node.params["axes"]).tolist())
    elif primitive is arrays.broadcast:
        yield x, shaping.sum_to(weight, x.type.sizes)
    elif primitive is arrays.reduce_sum:
        yield x, shaping.broadcast(_unreduced(node, weight), x.type.sizes)
    elif primitive in _EXTREMES:
        is_extreme, count = _ties(node)
        share = _unreduced(node, emit(op.divide, weight, count))
        yield x, emit(op.select, is_extreme, share, zero)
    elif primitive is arrays.concat:
        axis, key = node.params["axis"], list(arrays.whole(weight.type.sizes))
        ends = itertools.accumulate(part.type.sizes[axis] for part in node.inputs)
        for part, end in zip(node.inputs, ends, strict=True):
            key[axis] = range(end - part.type.sizes[axis], end)
            if part in wanted:
                yield part, shaping.index(weight, key=tuple(key))
    elif primitive in _PRODUCTS:
        a, b = node.inputs
        if a in wanted:
            yield a, emit(arrays.weighed_matmul, weight, shaping.move_axis(b, -1, -2))
        if b in wanted:
            yield b, emit(arrays.weighed_matmul, shaping.move_axis(a, -1, -2), weight)
    else:
        _, values, *indices = node.inputs
        overwrites = primitive is arrays.update
        if values in wanted:
            window = shaping.index(weight, *indices, **node.params)
            if overwrites and (is_lost := _overwritten(node, window)):
                window = emit(op.select, is_lost, zero, window)
            yield values, shaping.sum_to(window, values.type.sizes)
        if x in wanted:
            yield x, shaping.update(weight, zero, *indices, **node.params) if overwrites else weight


def _overwritten(node: Apply, window: Value) -> Value | None:
    """The entries of an update's window that a repeated index writes over, if any may be."""
    x, _, *indices = node.inputs
    shape = common_shape(*types_of(indices))
    if (count := math.prod(shape)) <= 1:
        return None
    pairs = zip(x.type.sizes, node.params["key"], strict=True)
    sizes = [size for size, part in pairs if part is None]
    position: Value = integer(0)
    for index, size in zip(indices, sizes, strict=True):
        inside = emit(op.minimum, emit(op.maximum, index, integer(0)), integer(size - 1))
        position = emit(op.add, emit(op.multiply, position, integer(size)), inside)
    position, order = shaping.reshape(position, [count]), shaping.iota(count)
    if isinstance(position, Constant) and len(set(position.value)) == count:
        return None
    if count * count <= math.prod(sizes):  # comparing pairs is then less work than a table
        is_same = emit(op.equal, shaping.reshape(position, [count, 1]), position)
        last = shaping.reduce(arrays.reduce_max, emit(op.select, is_same, order, integer(0)), [1])
    else:
        table = shaping.update(shaping.full([math.prod(sizes)], 0, INT64), order, position)
        last = shaping.index(table, position)
    kept = [1] * (len(window.type.shape) - len(shape))
    return shaping.reshape(emit(op.not_equal, last, order), [*shape, *kept])
