"""Lowers reductions. Shapes alone decide the order of the terms, so lanes never change a bit."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from loopwise._codegen.lowering import arrays as forms
from loopwise._codegen.lowering.arrays import Array, Axis, Entries, Formula
from loopwise._codegen.lowering.ranges import Position
from loopwise._codegen.lowering.scope import Scope
from loopwise._codegen.lowering.writer import Index
from loopwise._ir.graph import Constant, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.types import FLOAT64, DType, highest, lowest

_OPERATIONS = {
    arrays.reduce_sum: op.add,
    arrays.reduce_max: op.maximum,
    arrays.reduce_min: op.minimum,
}

PARTIALS = 16  # a long reduction keeps this many running results, for lanes to share
_LONG = 128  # no less than the most entries in registers, which are reduced in turn
_BLOCK = 64  # the terms that each partial result takes at a time
_FEWEST_BLOCKS = 32  # or else one, lest much be left over to be done without lanes
_SHORT = 8  # so few terms are spelled out
_SHORT_IN_A_LOOP = 16  # and so few cheap ones, within the loop over the results
_MOST_SPELLED = 512  # terms of a reduction over several short axes
_FEW_RESULTS = 8  # too few to have the lanes


def reduction(scope: Scope, node: Apply) -> Array:
    x, operation = scope.array(node.inputs[0]), _OPERATIONS[node.primitive]
    (output,), pending = node.outputs, list(node.params["axes"])
    if not node.inputs[0].type.size:
        return forms.filled(Constant(0, x.dtype), output.type.sizes)
    # A small result is spelled out, and with it every term of the formulas that lead to it.
    is_spelled_out = scope.is_small(output.type.sizes) and node.inputs[0].type.size > _MOST_SPELLED
    while pending:
        axis = max(reversed(pending), key=x.shape.__getitem__)
        pending = [other - (other > axis) for other in pending if other != axis]
        x = reduce_axis(scope, operation, x, axis, None if pending else output, node.inputs)
        if pending and is_spelled_out and isinstance(x, Formula):
            x = scope.stored(x)
    return x


def reduce_axis(
    scope: Scope,
    operation: Primitive,
    x: Array,
    axis: int,
    output: Var | None = None,
    inputs: Sequence[Value] = (),
) -> Array:
    w, count, shape = scope.w, x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]

    def fold(*terms: Value) -> Value:
        start = [_neutral(operation, x.dtype)] if operation is op.add else []
        return functools.reduce(functools.partial(w.apply, operation), [*start, *terms])

    if isinstance(x, Entries) or scope.is_small(x.shape):
        rows = np.moveaxis(x.scalars(w), axis, -1).reshape(-1, count)
        return Entries(w, x.dtype, forms.pack([fold(*row) for row in rows], shape))
    if count <= _SHORT and x.depth <= 2:
        kept = [Axis(follows=n) for n in range(len(shape))]
        cuts = ([*kept[:axis], Axis(Position(n)), *kept[axis:]] for n in range(count))
        return Formula(x.dtype, shape, fold, [scope.rearranged(x, shape, cut) for cut in cuts])

    is_last = math.prod(x.shape[axis + 1 :]) == 1
    in_parts = count > _LONG and (is_last or math.prod(shape) < _FEW_RESULTS)
    # A long sum of float32 would lose most of its digits.
    dtype = FLOAT64 if count > _LONG and x.dtype.kind == "f" and operation is op.add else x.dtype

    def cast(value: Value, dtype: DType) -> Value:
        return value if value.type.dtype == dtype else w.apply(op.cast, value, dtype=dtype)

    def result(index: Index) -> Value:
        def term(position: Position) -> Value:
            return cast(x.at(w, (*index[:axis], position, *index[axis:])), dtype)

        if count <= _SHORT_IN_A_LOOP and x.depth <= 1:
            return fold(*(term(Position(n)) for n in range(count)))
        reducer = _Reducer(scope, operation, dtype, term)
        return cast(reducer.in_parts(count) if in_parts else reducer.in_turn(count), x.dtype)

    if math.prod(shape) == 1:
        return Entries(w, x.dtype, forms.pack([result((Position(),) * len(shape))], shape))
    target = scope.room(output, inputs) if output else scope.allocate(x.dtype, shape)
    w.nest(shape, lambda at: target.put(w, at, result(at)), ordered=len(shape) * in_parts)
    return target


class _Reducer:
    def __init__(
        self, scope: Scope, operation: Primitive, dtype: DType, term: Callable[[Position], Value]
    ) -> None:
        self.scope, self.w, self.term = scope, scope.w, term
        self.combine = functools.partial(scope.w.apply, operation)
        self.neutral = _neutral(operation, dtype)

    def in_turn(self, count: int, start: Position = Position(), step: int = 1) -> Value:  # noqa: B008
        def trip(n: Position, total: Value) -> list[Value]:
            return [self.combine(total, self.term(start + n * step))]

        return self.w.loop(count, trip, [self.neutral])[0]

    def in_parts(self, count: int) -> Value:
        w, partials = self.w, self.scope.allocate(self.neutral.type.dtype, (PARTIALS,))
        w.nest((PARTIALS,), lambda at: partials.put(w, at, self.neutral))

        rounds = count // PARTIALS if count < _FEWEST_BLOCKS * _BLOCK * PARTIALS else _BLOCK
        blocks, left = divmod(count, rounds * PARTIALS)

        def take(block: Position, at: Index) -> None:
            more = self.in_turn(rounds, block * (rounds * PARTIALS) + at[0], PARTIALS)
            partials.put(w, at, self.combine(partials.at(w, at), more))

        w.loop(blocks, lambda block: w.nest((PARTIALS,), functools.partial(take, block)))
        results = list(partials.scalars(w))
        while len(results) > 1:
            half = len(results) // 2
            results = list(map(self.combine, results[:half], results[half:]))
        return self.combine(results[0], self.in_turn(left, Position(count - left)))


def _neutral(operation: Primitive, dtype: DType) -> Constant:
    if operation is op.add:
        return Constant(0, dtype)
    return Constant(lowest(dtype) if operation is op.maximum else highest(dtype), dtype)
