"""What the backends that are an array library ask about the body of a map."""

from collections.abc import Iterable, Iterator, Set

from loopwise._backends.outer_products import AddOuter
from loopwise._ir.flow import closure, copies, partings
from loopwise._ir.graph import Node, Region, Value
from loopwise._ir.ops.structured import Call, Loop, Map


def own_nodes(region: Region) -> Iterator[Node]:
    """Those at any depth that the region's own elements run, and not those of inner maps."""
    for node in region.nodes:
        yield node
        if not isinstance(node, Map):
            for inner in node.regions:
                yield from own_nodes(inner)


def varying_values(body: Region, params: Iterable[Value], *, masked: bool = False) -> set[Value]:
    """The values that may differ between the elements that run, given the parameters that do.

    If elements that have left a loop are `masked`, and so still there, an array that they take
    with them differs inside the loop too. Copying it to them on each trip would cost too much.
    """
    nodes = list(own_nodes(body))
    successes = [node.outputs[-1] for node in nodes if isinstance(node, Call) and node.catches]
    edges = (edge for node in nodes for edge in _spreads(node, masked))
    return closure([*params, *successes], edges)


def _spreads(node: Node, masked: bool) -> Iterator[tuple[Value, Value]]:
    if not node.regions or isinstance(node, Map):
        yield from ((value, output) for value in node.inputs for output in node.outputs)
        return
    yield from copies(node)
    yield from partings(node)
    if masked and isinstance(node, Loop):
        pairs = zip(node.outputs[1:], node.body.params[1:], strict=True)
        yield from ((output, param) for output, param in pairs if param.type.shape)


def footprint(
    node: Map, is_own: Iterable[bool], *, has_owners: bool = False, masked: bool = False
) -> int:
    """About the most entries that one element holds at a time, given the inputs that differ."""
    params = [param for param, own in zip(node.body.params, is_own, strict=True) if own]
    varying = varying_values(node.body, params, masked=masked) if params else set()
    # The elements of different owners add to different totals, so they cannot be summed first.
    sums = sum(node.body.results[n].type.size for n in node.summed) if has_owners else 0
    return max(_most_held(node.body, varying) + sums, 1)


def _most_held(region: Region, varying: Set[Value]) -> int:
    def entries(values: Iterable[Value]) -> int:
        return sum(value.type.size for value in values if value in varying)

    live: set[Value] = {*region.results}
    most = held = entries(live)
    for node in reversed(region.nodes):
        used = {*node.inputs, *(var for inner in node.regions for var in inner.captures())}
        held += entries(used - live) + entries({*node.outputs} - live)
        regions = () if isinstance(node, Map) else node.regions  # a map has blocks of its own
        most = max(most, held + max((_most_held(each, varying) for each in regions), default=0))
        if isinstance(node, AddOuter) and entries(node.inputs[2:]):  # each adds to its own place
            most = max(most, held + node.inputs[0].type.size * node.inputs[1].type.size)
        held -= entries(node.outputs)
        live |= used
    return most
