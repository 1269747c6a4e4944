"""Runs straight-line code for scalars on arrays, so that nothing is written for both."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from loopwise._ir.graph import FALSE, TRUE, Constant, Region, Value, Var, types_of
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Check
from loopwise._ir.types import INT64, Shape, Type, common_shape
from loopwise._trace import shaping
from loopwise._trace.builder import Block, active, emit

Result = TypeVar("Result", Value, Value | None)


def lifted(function: Callable[..., Sequence[Result]], *values: Value) -> list[Result]:
    """Apply `function` to each entry of `values`, which broadcast, as do the results.

    It is traced on scalars, and its nodes are then emitted again, since primitives broadcast too.
    """
    stand_ins = {value: Var(Type(value.type.dtype)) for value in values if value.type.shape}
    if not stand_ins:
        return list(function(*values))
    builder, block, shape = active(), Block(), common_shape(*types_of(values))
    with builder.inside(block):
        results = function(*(stand_ins.get(value, value) for value in values))
    real: dict[Value, Value] = {var: value for value, var in stand_ins.items()}
    for node in block.nodes:
        inputs = [real.get(value, value) for value in node.inputs]
        if isinstance(node, Check):
            _check_each(replace(node, inputs=inputs), shape)
        else:
            assert isinstance(node, Apply)
            folded = node.primitive.fold(inputs, node.params)
            real[node.outputs[0]] = folded or builder.append(replace(node, inputs=inputs))[0]
    return [x and shaping.broadcast(real.get(x, x), shape) for x in results]


def _check_each(node: Check, shape: Shape) -> None:
    """The evidence is that of the first entry that fails."""
    builder, size = active(), math.prod(shape)
    condition, *evidence = node.inputs
    if not size or (all_hold := shaping.reduce(arrays.reduce_min, condition)) == TRUE:
        return
    if not any(value.type.shape for value in evidence):
        builder.append(replace(node, inputs=[all_hold, *evidence]))
        return

    def flat(value: Value) -> Value:
        return shaping.reshape(shaping.broadcast(value, shape), [size])

    with builder.inside(block := Block()):
        positions = emit(op.select, flat(condition), Constant(size, INT64), shaping.iota(size))
        first = shaping.reduce(arrays.reduce_min, positions)
        entries = [shaping.index(flat(value), first) for value in evidence]
        builder.append(replace(node, inputs=[FALSE, *entries]))
    nothing = Region([], [], [])
    builder.append(Branch(inputs=[all_hold], if_true=nothing, if_false=block.region([], [])))
