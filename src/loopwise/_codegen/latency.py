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
_LONG = 256
_FEW_TRIPS = 4
_OPERATIONS_PER_CYCLE = 2.5
_SPILL = 1.5  # operations a trip, for each value that finds no register
_DIVIDER = {op.divide: (13, 4.5), op.sqrt: (20, 8.5)}  # latency, and cycles for its full width
_ARITHMETIC = op.add, op.subtract, op.multiply, op.fma, op.rint, op.floor, op.cast


class _Timing(NamedTuple):
    latency: float
    operations: int
    divider: float


def vectors_in_flight(body: Region, vectors: work.Vectors, *, may_idle: bool) -> int:
    """For the loop that matters most, or else for the whole body.

    If lanes `may_idle`, more of them wait for the slowest, so they must come all but free.
    """
    loop, ready = _hottest(body), dict[Value, float]()
    latency, operations, divider = _timing(loop.body if loop else body, ready)
    divider *= max(vectors.bits / vectors.divider_bits, 1)
    live = 0
    if loop:
        # The next trip starts without waiting for this one's test.
        latency = max((ready.get(x, 0) for x in loop.body.results[1:]), default=0) or latency
        used = {x for node in body.walk() for x in node.inputs}.union(body.results)
        used.update(x for node in body.walk() for region in node.regions for x in region.results)
        finals = len(used.intersection(loop.outputs)) if trip_count(loop) is None else 0
        live = finals + len(used.intersection(loop.body.params[1:])) + len(loop.body.captures())
        operations += finals

    def cycles(count: int) -> float:
        spills = _SPILL * max(count * live - vectors.registers, 0)
        issue = (count * operations + spills) / _OPERATIONS_PER_CYCLE
        return max(latency, issue, count * divider) / count

    # Where even one vector spills, reloads lengthen the chain too, which `cycles` leaves out.
    count, least_gain = 1, 1.8 if may_idle else 1.25 if live > vectors.registers else 1.1
    while count < _MOST_IN_FLIGHT and cycles(count) > least_gain * cycles(2 * count):
        count *= 2
    return count


def wants_one_vector(body: Region, vectors: work.Vectors) -> bool:
    """Whether a second would only cause spills, in an open loop or in a long body."""
    loop = _hottest(body)
    may_spill = trip_count(loop) is None if loop else work.fuel(body.nodes) > _LONG
    return may_spill and vectors_in_flight(body, vectors, may_idle=False) == 1


def _hottest(body: Region) -> Loop | None:
    """The costliest of the innermost loops, unless most of the work lies outside it."""
    loops = (node for node in work.usual_nodes(body) if isinstance(node, Loop))
    innermost = (x for x in loops if not any(isinstance(y, Loop) for y in work.usual_nodes(x.body)))
    loop = max(innermost, key=lambda loop: work.fuel(loop.body.nodes), default=None)
    if loop and 3 * work.work([loop], _FEW_TRIPS).total < work.work(body.nodes, 1).total:
        is_nested = any(isinstance(x, Loop) and loop in x.body.walk() for x in body.walk())
        return loop if is_nested else None
    return loop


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
