"""Which values a derivative passes through."""

from collections.abc import Iterable, Iterator

from loopwise._ir.flow import closure, copies
from loopwise._ir.graph import Region, Value
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Call
from loopwise._transforms.tangents import is_float

Edge = tuple[Value, Value]


def is_differentiable(node: Apply) -> bool:
    primitive = node.primitive
    return is_float(node.outputs[0]) and bool(primitive.partials or not primitive.is_elementwise)


def dependences(region: Region) -> list[Edge]:
    """Each pair of floats of which the second may move if the first does."""
    return [edge for edge in _edges(region) if all(map(is_float, edge))]


def _edges(region: Region) -> Iterator[Edge]:
    for node in region.walk():
        is_custom = isinstance(node, Call) and node.rule
        if is_custom or (isinstance(node, Apply) and is_differentiable(node)):
            yield from ((value, output) for value in node.inputs for output in node.outputs)
        else:
            yield from copies(node)


def between(region: Region, sources: Iterable[Value], targets: Iterable[Value]) -> set[Value]:
    """The values that move with the sources, and that move the targets."""
    edges = dependences(region)
    return closure(sources, edges) & closure(targets, (edge[::-1] for edge in edges))
