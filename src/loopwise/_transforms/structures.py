"""Emits regions, loops and branches from Python functions of graph values."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from loopwise._ir.graph import TRUE, Constant, Region, Value, Var, types_of
from loopwise._ir.ops.structured import Branch, Loop, Map
from loopwise._ir.types import INT64, Type
from loopwise._options import Options
from loopwise._trace.builder import Block, Builder, active

Body = Callable[..., Sequence[Value]]


def integer(number: int) -> Constant:
    return Constant(number, INT64)


def closed_region(types: Sequence[Type], body: Body) -> Region:
    with Builder(Options()).activated():
        return region_of(types, body)


def region_of(types: Sequence[Type], body: Body) -> Region:
    """One that may use the values of the graph under construction."""
    params = [Var(type) for type in types]
    with active().inside(block := Block()):
        return block.region(params, body(*params))


def loop(bound: Value, enter: Value, initial: Sequence[Value], trip: Body) -> Sequence[Value]:
    """`trip(step, *carried)` gives the wish to go on and the carried values, as does this."""
    body = region_of([Type(INT64), *types_of(initial)], trip)
    return active().append(Loop(inputs=[bound, enter, *initial], body=body))


def repeat(count: Value, initial: Sequence[Value], trip: Body) -> Sequence[Value]:
    """`trip(step, *carried)` gives the carried values, as does this."""
    return loop(count, TRUE, initial, lambda *values: [TRUE, *trip(*values)])[1:]


def branch(
    condition: Value, if_true: Body, if_false: Body, *, is_unlikely: bool = False
) -> Sequence[Value]:
    arms = replace(region_of([], if_true), is_unlikely=is_unlikely), region_of([], if_false)
    return active().append(Branch(inputs=[condition], if_true=arms[0], if_false=arms[1]))


def mapped(inputs: Sequence[Value], body: Body, summed: Sequence[int] = ()) -> Sequence[Value]:
    """Apply `body` along the first axis of `inputs`. What else it uses is shared."""
    types = [Type(each.type.dtype, each.type.shape[1:]) for each in inputs]
    region = region_of(types, body)
    node = Map(
        inputs=[*inputs, *region.captures()],
        body=region.closed(),
        size=inputs[0].type.sizes[0],
        summed=tuple(summed),
    )
    return active().append(node)
