"""How data flows through a graph's regions, for the analyses that follow it."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from loopwise._ir.graph import Node, Region, Undefined, Value, Var, types_of
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Loop, Map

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


def partings(node: Node) -> Iterator[tuple[Value, Var]]:
    """Each condition, with an output that differs between elements if that condition does."""
    if isinstance(node, Loop):
        exits = (*node.inputs[:2], node.body.results[0])
        yield from ((value, output) for value in exits for output in node.outputs)
    elif isinstance(node, Branch):
        for output, *results in zip(node.outputs, *(a.results for a in node.regions), strict=True):
            if not any(isinstance(result, Undefined) for result in results):
                yield node.inputs[0], output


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


def independent_nodes(region: Region, params: Iterable[Value], result: Value) -> list[Node] | None:
    """Those that none of these parameters reach; `None` if they do reach the result."""
    reached, nodes = set(params), []
    for node in region.nodes:
        if reached.isdisjoint(Region([], [node], []).uses()):
            nodes.append(node)
        else:
            reached.update(node.outputs)
    return None if result in reached else nodes


def cost(nodes: Iterable[Node]) -> int:
    """A rough price for some nodes, with one trip of each loop and both arms of each branch."""
    return sum(map(_cost, nodes))


def _cost(node: Node) -> int:
    if isinstance(node, Apply):
        return node.primitive.cost * volume(node)
    repeats = node.size if isinstance(node, Map) and isinstance(node.size, int) else 1
    return 2 + repeats * sum(cost(region.nodes) for region in node.regions)


def volume(node: Apply) -> int:
    """How many entries, or products, a primitive works on. A write is taken to be in place."""
    output = node.outputs[0].type
    if node.primitive in arrays.WRITES:
        return math.prod(arrays.window_shape(output, types_of(node.inputs[2:]), node.params["key"]))
    if node.primitive in (arrays.matmul, arrays.weighed_matmul):
        return output.size * node.inputs[0].type.sizes[-1]
    if node.primitive in arrays.REDUCTIONS:
        return node.inputs[0].type.size
    return output.size if output.shape else 1


def with_regions(node: Node, change: Callable[[Region], Region]) -> Node:
    """The same node, with a change made to each of its regions."""
    if isinstance(node, Branch):
        return replace(node, if_true=change(node.if_true), if_false=change(node.if_false))
    return replace(node, body=change(node.body)) if isinstance(node, Loop | Call | Map) else node


def with_loops(region: Region, change: Callable[[Loop], list[Node]]) -> Region:
    """With other nodes in place of each loop, the innermost first."""
    nodes: list[Node] = []
    for node in region.nodes:
        node = with_regions(node, lambda inner: with_loops(inner, change))
        nodes += change(node) if isinstance(node, Loop) else [node]
    return replace(region, nodes=nodes)
