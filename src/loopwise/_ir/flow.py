"""How data flows through a graph's regions, for the analyses that follow it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

from loopwise._ir.graph import Node, Value, Var
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Loop

T = TypeVar("T", bound=Hashable)


def copies(node: Node) -> Iterator[tuple[Value, Var]]:
    """Each pair of a value and the variable that a structured op passes it on as."""
    if isinstance(node, Loop):
        params, results = node.body.params[1:], node.body.results[1:]
        yield from zip(node.inputs[2:], params, strict=True)
        yield from zip(results, params, strict=True)
        yield from zip(params, node.outputs[1:], strict=True)
        return
    for region in node.regions:
        yield from zip(node.inputs, region.params, strict=False)
        yield from zip(region.results, node.outputs, strict=False)


def closure(start: Iterable[T], edges: Iterable[tuple[T, T]]) -> set[T]:
    """Everything that the edges lead to from `start`, and `start` itself."""
    successors = defaultdict(list)
    for source, target in edges:
        successors[source].append(target)
    pending, found = list(start), set()
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending.extend(successors[item])
    return found


def cost(nodes: Iterable[Node]) -> int:
    """A rough price for some nodes, with one trip of each loop and both arms of each branch."""
    return sum(
        node.primitive.cost
        if isinstance(node, Apply)
        else 2 + sum(cost(region.nodes) for region in node.regions)
        for node in nodes
    )
