"""Applies a function along axes of its arguments, inside compiled code."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopwise._api import streams
from loopwise._api.regions import Subprogram, subprogram, trace_apart
from loopwise._api.results import checked
from loopwise._ir.graph import Value, Var
from loopwise._ir.ops.structured import Map
from loopwise._ir.types import Shape, Type
from loopwise._syntax import calls
from loopwise._syntax.session import Unreachable, current
from loopwise._trace import shaping
from loopwise._trace.values import from_graph, graph_value, is_numeric, reshaped, shape_of
from loopwise._trees import map_leaves


def emit_map(
    name: str,
    function: Callable[..., Any],
    inputs: Sequence[Value],
    size: int,
    inner_size: int | None = None,
) -> tuple[Subprogram, Sequence[Value]]:
    """Call `function` on a copy of each slice of `inputs`. Return its trace and the stacks.

    With an `inner_size`, `function` only maps over that many more elements of the same batch.
    """
    params = [Var(Type(value.type.dtype, value.type.shape[1:])) for value in inputs]
    path = trace_apart(
        name,
        "runs once for each element",
        lambda: checked(name, function(*map(from_graph, params))),
    )
    if not path.is_reachable:
        path.result = math.nan  # every element fails, so it is seen only if there is none
    traced = subprogram(path, params)
    traced.region, positions = streams.in_map(traced.region, size, inner_size)
    body, inputs = traced.region.closed(), [*inputs, *positions]
    outputs = current().append(
        Map(inputs=[*inputs, *body.params[len(inputs) :]], body=body, size=size)
    )
    if size and not path.is_reachable:
        raise Unreachable
    return traced, outputs


def over_batch(
    name: str, function: Callable[..., Any], operands: Sequence[Any], batches: Sequence[Shape]
) -> Any:
    """Call `function` on the cores of `operands`, whose leading `batches` broadcast."""
    batch: Shape = np.broadcast_shapes(*batches)
    if not batch:
        return function(*operands)
    padded = [(1,) * (len(batch) - len(own)) + own for own in batches]
    # One map takes as many dimensions as it can without any operand having to be repeated.
    count = max(
        n
        for n in range(1, len(batch) + 1)
        if all(own[:n] in (batch[:n], (1,) * n) for own in padded)
    )
    outer, size = batch[:count], math.prod(batch[:count])
    is_mapped = [
        bool(own) and pad[:count] == outer for own, pad in zip(batches, padded, strict=True)
    ]
    inputs, others, remaining = [], [], []
    for operand, own, pad, moves in zip(operands, batches, padded, is_mapped, strict=True):
        remaining.append(pad[count:] if own else ())
        shape = (*remaining[-1], *shape_of(operand)[len(own) :])
        if moves:
            inputs.append(shaping.reshape(graph_value(operand), (size, *shape)))
        else:
            others.append(reshaped(operand, shape) if own else operand)

    def element(*slices: Any) -> Any:
        sources = iter(others), iter(slices)
        return over_batch(name, function, [next(sources[n]) for n in is_mapped], remaining)

    inner_size = math.prod(batch[count:]) if batch[count:] else None
    traced, outputs = emit_map(name, element, inputs, size, inner_size)
    stacked = traced.results.build([from_graph(output) for output in outputs])
    return map_leaves(
        lambda leaf: reshaped(leaf, (*outer, *shape_of(leaf)[1:])) if is_numeric(leaf) else leaf,
        stacked,
    )


def as_array(numbers: Any) -> Any:
    """A list, which may hold traced values, as an array."""
    return calls.call(np.array, [numbers], {})
