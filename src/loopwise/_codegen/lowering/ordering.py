"""Moves a read of an array above a write to it, which then need not keep the old array."""

from dataclasses import replace

from loopwise._codegen.lowering.plan import used_values
from loopwise._ir.graph import Node, Region, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.arrays import WRITES
from loopwise._ir.ops.primitive import Apply


def reads_first(region: Region) -> Region:
    nodes: list[Node] = []
    writers: dict[Value, Node] = {}  # the first node that might write to each array
    for node in region.nodes:
        nodes.append(node)
        if isinstance(node, Apply) and node.primitive is arrays.index:
            array = node.inputs[0]
            if array in writers and node.outputs[0].type.size < array.type.size:
                first = nodes.index(writers[array])
                nodes[first:] = _with_last_first(nodes[first:])
        elif not isinstance(node, Apply) or node.primitive in WRITES:
            for value in node.inputs[:1] if isinstance(node, Apply) else used_values(node):
                if value.type.shape:
                    writers.setdefault(value, node)
    return replace(region, nodes=nodes)


def _with_last_first(nodes: list[Node]) -> list[Node]:
    """It takes what it needs with it, unless that is a write, or more than a primitive."""
    needed, moved = set(nodes[-1].outputs), list[Node]()
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            if not isinstance(node, Apply) or node.primitive in WRITES:
                return nodes
            needed.update(value for value in node.inputs if isinstance(value, Var))
            moved.insert(0, node)
    return [*moved, *(node for node in nodes if node not in moved)]
