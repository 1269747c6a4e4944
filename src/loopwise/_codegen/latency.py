"""How many vectors it takes to keep a CPU busy while each waits for its own chain of operations.

The figures are cycles, and are near enough for any recent CPU.
"""

from collections.abc import Iterator
from typing import NamedTuple

from loopwise._codegen import work
from loopwise._ir.graph import Node, Region, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Loop

_MOST_IN_FLIGHT = 4
_OPERATIONS_PER_CYCLE = 3.5
_DIVIDER = {op.divide: (13, 4.5), op.sqrt: (20, 8.5)}  # latency, and cycles for 256 bits
_ARITHMETIC = op.add, op.subtract, op.multiply, op.fma, op.rint, op.floor, op.cast


class _Timing(NamedTuple):
    latency: float
    operations: int
    divider: float


def vectors_in_flight(body: Region, vectors: work.Vectors) -> int:
    """For the costliest of the innermost loops, or for the whole of a body that has none."""
    region = max(_innermost(body), key=lambda each: work.fuel(each.nodes), default=body)
    latency, operations, divider = _timing(region, {})
    busy = max(operations / _OPERATIONS_PER_CYCLE, divider * max(vectors.bits / 256, 1), 1)
    carried = 0 if region is body else len(set(region.params[1:]) & set(region.uses()))
    count = 1
    # State that does not fit in registers only hurts if a trip is too short to hide its spills.
    while count < _MOST_IN_FLIGHT and 1.25 * count * busy < latency:
        if 2 * count * carried > vectors.registers and operations < 8 * carried:
            break
        count *= 2
    return count


def _innermost(body: Region) -> Iterator[Region]:
    for node in body.nodes:
        inner = [x for each in node.regions if not work.is_rare(each) for x in _innermost(each)]
        yield from [node.body] if isinstance(node, Loop) and not inner else inner


def _timing(region: Region, ready: dict[Value, float]) -> _Timing:
    longest, operations, divider = 0.0, 0, 0.0
    for node in region.nodes:
        end = max((ready.get(value, 0) for value in node.inputs), default=0) + _latency(node)
        operations += len(node.outputs)
        if isinstance(node, Apply) and node.primitive in _DIVIDER:
            divider += _DIVIDER[node.primitive][1]
        for inner in node.regions:
            if not work.is_rare(inner):
                timing = _timing(inner, ready)
                end = max(end, timing.latency)
                operations, divider = operations + timing.operations, divider + timing.divider
        ready.update(dict.fromkeys(node.outputs, end))
        longest = max(longest, end)
    return _Timing(longest, operations, divider)


def _latency(node: Node) -> float:
    if not isinstance(node, Apply):
        return 1
    if node.primitive in _DIVIDER:
        return _DIVIDER[node.primitive][0]
    is_float = node.outputs[0].type.dtype.kind == "f"
    return 4 if node.primitive is op.multiply or (is_float and node.primitive in _ARITHMETIC) else 1
