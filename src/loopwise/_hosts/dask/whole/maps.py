"""Runs a nested map on each chunk of what it is given."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from loopwise._hosts.dask.whole import primitives, shapes
from loopwise._hosts.dask.whole.space import Space
from loopwise._hosts.dask.whole.values import Held, is_chunked
from loopwise._ir.graph import Node, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Call, Map
from loopwise._ir.types import INT64, Shape, Type

if TYPE_CHECKING:
    from loopwise._hosts.dask.whole.interpreter import Interpreter

RUNNING = {"cumsum": np.add, "cumprod": np.multiply}
_MOST_UNROLLED = 32


def run(
    interpreter: "Interpreter", node: Map, operands: Sequence[Held], outer: Shape = ()
) -> list[Held]:
    """The operands and the results start with the axes of the maps `outer` to this one."""
    assert isinstance(node.size, int)
    space, batch, depth = interpreter.space, (*outer, node.size), len(outer)
    operands = [
        x if own or not depth else shapes.reshape(space, x, (*x.shape[:depth], 1, *x.shape[depth:]))
        for x, own in zip(operands, node.is_batched, strict=True)
    ]
    opens = any(map(is_chunked, operands)) and _only_passes_on(node.body.nodes)
    sums = not opens and not outer
    if opens:
        results = _opened(interpreter, node, operands, batch)
    else:
        results = interpreter.run_piece(interpreter.plan.element(node, sums), operands, batch)
    return [
        space.lazy(shapes.total(space.array(x), (depth,), x.dtype))
        if n in node.summed and not sums
        else x
        for n, x in enumerate(results)
    ]


def _only_passes_on(nodes: Sequence[Node]) -> bool:
    """Whether a body has no need of whole cores, as when a batch's axes take several maps."""
    work = [x for x in nodes if not (isinstance(x, Apply) and x.primitive is arrays.reshape)]
    if len(work) != 1:
        return False
    if isinstance(inner := work[0], Map):
        return bool(inner.size) and not any(inner.outputs[n].type.shape for n in inner.summed)
    return isinstance(inner, Call) and inner.routine in RUNNING


def _opened(
    interpreter: "Interpreter", node: Map, operands: Sequence[Held], batch: Shape
) -> list[Held]:
    space = interpreter.space
    values: dict[Value, Held] = dict(zip(node.body.params, operands, strict=True))

    def get(value: Value, sizes: Shape | None = None) -> Held:
        x = values[value] if isinstance(value, Var) else interpreter.constant(value)
        lead = x.shape[: len(x.shape) - len(value.type.shape)] or (1,) * len(batch)
        return shapes.reshape(space, x, (*lead, *(value.type.sizes if sizes is None else sizes)))

    for inner in node.body.nodes:
        if isinstance(inner, Map):
            outputs = run(interpreter, inner, list(map(get, inner.inputs)), batch)
        elif isinstance(inner, Call):
            ufunc = RUNNING[str(inner.routine)]
            outputs = [space.lazy(shapes.running(space.array(get(inner.inputs[0])), ufunc))]
        else:
            outputs = [get(inner.inputs[0], inner.outputs[0].type.sizes)]
        values.update(zip(inner.outputs, outputs, strict=True))
    wanted = [(get(x), (*batch, *x.type.sizes)) for x in node.body.results]
    return [x if x.shape == shape else shapes.broadcast(space, x, shape) for x, shape in wanted]


def is_unrolled(space: Space, node: Map, operands: Sequence[Held]) -> bool:
    """Whether a few elements each work on a chunked array, which is better than joining it."""
    if not isinstance(node.size, int) or node.size > _MOST_UNROLLED:
        return False
    return not _only_passes_on(node.body.nodes) and any(
        is_chunked(x) and param.type.size > space.largest_chunk
        for x, param in zip(operands, node.body.params, strict=True)
    )


def unrolled(interpreter: "Interpreter", node: Map, operands: Sequence[Held]) -> list[Held]:
    assert isinstance(node.size, int)
    space, params, rows = interpreter.space, node.body.params, []
    for position in map(np.asarray, range(node.size)):
        values: dict[Value, Held] = dict(zip(params, operands, strict=True))
        for param in itertools.compress(params, node.is_batched):
            key = (None, *arrays.whole(param.type.sizes))
            inputs = [Var(param.type.batched(node.size)), Var(Type(INT64))]
            read = Apply(inputs=inputs, primitive=arrays.index, params={"key": key})
            read.define_outputs()
            values[param] = primitives.apply(space, read, [values[param], position])
        rows.append(interpreter.region(node.body, values))
    results: list[Held] = []
    for n, column in enumerate(zip(*rows, strict=True)):
        parts = [shapes.reshape(space, x, (1, *x.shape)) for x in column]
        if not parts[0].size:
            results.append(np.empty(node.outputs[n].type.sizes, parts[0].dtype))
            continue
        stack = shapes.concat(space, parts, 0)
        results.append(
            space.lazy(shapes.total(stack, (0,), stack.dtype) if n in node.summed else stack)
        )
    return results
