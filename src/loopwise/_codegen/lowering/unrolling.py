"""Spells out short loops that index small arrays, which can then stay in registers."""

from collections.abc import Sequence

from loopwise._codegen.lowering.nests import rewritten
from loopwise._codegen.lowering.plan import MOST_IN_REGISTERS
from loopwise._codegen.lowering.writer import integer
from loopwise._codegen.memory import trip_count
from loopwise._ir.flow import cost
from loopwise._ir.graph import TRUE, Node, Region, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.arrays import WRITES
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Call, Loop, Map
from loopwise._transforms.prune import prune
from loopwise._transforms.simplify import simplify

_MOST_TRIPS = 9
_MOST_COST = 4000  # of one loop once it is spelled out
_MOST_ADDED_COST = 12_000  # to a whole program


def unroll(node: Map) -> Region:
    """The map's body. An inner loop's bound may only be known once the outer one is gone."""
    body, room = node.body, _MOST_ADDED_COST
    while True:
        tables = [x for x, own in zip(body.params, node.is_batched, strict=True) if not own]
        unroller = _Unroller(tables, room)
        unrolled = rewritten(body, unroller.block)
        if unroller.room == room:
            return body
        body, room = prune(simplify(unrolled)), unroller.room


class _Unroller:
    def __init__(self, tables: list[Var], room: int) -> None:
        self.tables, self.room = tables, room

    def block(self, nodes: Sequence[Node]) -> list[Node]:
        return [part for x in nodes for part in (self.loop(x) if isinstance(x, Loop) else [x])]

    def loop(self, node: Loop) -> list[Node]:
        trips = trip_count(node)
        if not trips or trips > _MOST_TRIPS or node.inputs[1] != TRUE:
            return [node]
        total = trips * cost(node.body.nodes)
        if total > min(_MOST_COST, self.room) or not any(map(self.gains, node.body.walk())):
            return [node]
        self.room -= total
        body, captures = node.body.closed(), node.body.captures()
        carried: list[Value] = list(node.inputs[2:])
        calls: list[Node] = []
        for step in range(trips):
            calls.append(Call(inputs=[integer(step), *carried, *captures], name="trip", body=body))
            carried = list(calls[-1].define_outputs()[1:])
        calls[-1].outputs = node.outputs
        return calls

    def gains(self, node: Node) -> bool:
        """A shared table is as quick to read at a counter as at a constant."""
        if not isinstance(node, Apply) or node.primitive not in (arrays.index, *WRITES):
            return False
        array, indices = node.inputs[0], node.inputs[1 + (node.primitive in WRITES) :]
        is_table = node.primitive is arrays.index and (
            array in self.tables or not isinstance(array, Var)
        )
        is_small = array.type.size <= MOST_IN_REGISTERS
        return is_small and not is_table and any(isinstance(index, Var) for index in indices)
