"""How many vectors it takes to keep a CPU busy while each waits for its own chain of operations.

The figures are cycles, and are near enough for any recent CPU.
"""

from typing import NamedTuple

from loopwise._codegen import work
from loopwise._codegen.memory import trip_count
from loopwise._ir.graph import Node, Region, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Loop

_MOST_IN_FLIGHT = 4
_OPERATIONS_PER_CYCLE = 2.5
_SPILL = 2.5  # operations a trip, for each value that finds no register
_DIVIDER = {op.divide: (13, 4.5), op.sqrt: (20, 8.5)}  # latency, and cycles for 256 bits
_ARITHMETIC = op.add, op.subtract, op.multiply, op.fma, op.rint, op.floor, op.cast


class _Timing(NamedTuple):
    latency: float
    operations: int
    divider: float


def vectors_in_flight(body: Region, vectors: work.Vectors, *, may_idle: bool) -> int:
    """For the costliest of the innermost loops, or for the whole of a body that has none.

    If lanes `may_idle`, more of them wait for the slowest, so they must come all but free.
    """
    loop = _hottest(body)
    latency, operations, divider = _timing(loop.body if loop else body, {})
    live = 0
    if loop:
        used = {x for node in body.walk() for x in node.inputs}.union(body.results)
        used.update(x for node in body.walk() for region in node.regions for x in region.results)
        finals = len(used.intersection(loop.outputs)) if trip_count(loop) is None else 0
        live = finals + len(used.intersection(loop.body.params[1:])) + len(loop.body.captures())
        operations += finals

    def cycles(count: int) -> float:
        spills = _SPILL * max(count * live - vectors.registers, 0)
        issue = (count * operations + spills) / _OPERATIONS_PER_CYCLE
        return max(latency, issue, count * divider * max(vectors.bits / 256, 1)) / count

    count, least_gain = 1, 1.8 if may_idle else 1.15
    while count < _MOST_IN_FLIGHT and cycles(count) > least_gain * cycles(2 * count):
        count *= 2
    return count


def wants_one_vector(body: Region, vectors: work.Vectors) -> bool:
    """Whether a second would do more harm than good to a loop that decides for itself."""
    loop = _hottest(body)
    is_open = loop is not None and trip_count(loop) is None
    return is_open and vectors_in_flight(body, vectors, may_idle=False) == 1


def _hottest(body: Region) -> Loop | None:
    loops = (node for node in work.usual_nodes(body) if isinstance(node, Loop))
    innermost = (x for x in loops if not any(isinstance(y, Loop) for y in work.usual_nodes(x.body)))
    return max(innermost, key=lambda loop: work.fuel(loop.body.nodes), default=None)


def _timing(region: Region, ready: dict[Value, float]) -> _Timing:
    longest, operations, divider = 0.0, 0, 0.0
    for node in region.nodes:
        own = _own_timing(node)
        end = max((ready.get(value, 0) for value in node.inputs), default=0) + own.latency
        inner = [_timing(each, ready) for each in node.regions if not work.is_rare(each)]
        end = max([end, *(each.latency for each in inner)])
        operations += sum(each.operations for each in (own, *inner))
        divider += sum(each.divider for each in (own, *inner))
        ready.update(dict.fromkeys(node.outputs, end))
        longest = max(longest, end)
    return _Timing(longest, operations, divider)


def _own_timing(node: Node) -> _Timing:
    if not isinstance(node, Apply):
        return _Timing(1, len(node.outputs), 0)
    if node.primitive in _DIVIDER:
        latency, divider = _DIVIDER[node.primitive]
        return _Timing(latency, 1, divider)
    if (size := work.node_size(node)) > 1:
        return _Timing(2 * size, size, 0)
    is_float = node.outputs[0].type.dtype.kind == "f"
    is_slow = node.primitive is op.multiply or (is_float and node.primitive in _ARITHMETIC)
    return _Timing(4 if is_slow else 1, 1, 0)
