"""Tells the values that differ between lanes from those that every running lane shares.

A uniform value is one scalar. Lanes that are masked off do not count, so a loop's counter is
uniform inside the loop even if lanes leave at different trips.
"""

from collections.abc import Iterable, Iterator

from loopwise._codegen.memory import Allocate
from loopwise._ir.flow import closure, copies, partings
from loopwise._ir.graph import Node, Region, Value
from loopwise._ir.ops.structured import Call


def varying_values(body: Region, varying_params: Iterable[Value]) -> set[Value]:
    nodes = list(_outside_rare_calls(body))
    successes = [node.outputs[-1] for node in nodes if isinstance(node, Call) and node.catches]
    scratch = [node.outputs[0] for node in nodes if isinstance(node, Allocate)]
    edges = (edge for node in nodes for edge in _spreads(node))
    return closure([*varying_params, *successes, *scratch], edges)


def _outside_rare_calls(region: Region) -> Iterator[Node]:
    for node in region.nodes:
        yield node
        if not (isinstance(node, Call) and node.rare):
            for inner in node.regions:
                yield from _outside_rare_calls(inner)


def _spreads(node: Node) -> Iterator[tuple[Value, Value]]:
    if not node.regions or (isinstance(node, Call) and node.rare):
        yield from ((value, output) for value in node.inputs for output in node.outputs)
        return
    yield from copies(node)
    yield from partings(node)
