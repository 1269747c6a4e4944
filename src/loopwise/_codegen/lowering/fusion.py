"""Joins neighbouring loops over the same entries, so that memory is passed through once."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from loopwise._codegen.memory import Access, Allocate, Load, is_independent
from loopwise._ir.graph import Node, Value
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Loop

_LONGEST_JOINED = 200  # nodes, beyond which registers run out


def join_to_last(nodes: list[Node], second: Loop) -> bool:
    """Make `second` part of the last loop among `nodes`, unless that could change a result."""
    position = len(nodes) - 1
    while position >= 0 and isinstance(nodes[position], Apply | Allocate):
        position -= 1
    first = nodes[position] if position >= 0 else None
    if not isinstance(first, Loop) or not _can_join(first, second):
        return False
    (step,), (other,) = first.body.params, second.body.params
    added = [
        replace(node, inputs=[step if value is other else value for value in node.inputs])
        for node in second.body.nodes[1:]
    ]
    del nodes[position]
    nodes.append(replace(first, body=replace(first.body, nodes=[*first.body.nodes, *added])))
    return True


def _can_join(first: Loop, second: Loop) -> bool:
    if first.inputs != second.inputs or not (is_independent(first) and is_independent(second)):
        return False
    nodes = [*first.body.nodes[1:], *second.body.nodes[1:]]
    if len(nodes) > _LONGEST_JOINED or not all(isinstance(x, Apply | Access) for x in nodes):
        return False
    # What one writes, the other may only touch on the same trip.
    return all(
        memory != other or place == other_place or not (writes or other_writes)
        for memory, place, writes in _accesses(first)
        for other, other_place, other_writes in _accesses(second)
    )


def _accesses(loop: Loop) -> Iterator[tuple[Value, Hashable, bool]]:
    for node in loop.body.nodes:
        if isinstance(node, Access):
            terms = tuple((None if x in loop.body.params else x, by) for x, by in node.terms)
            yield node.inputs[0], (terms, node.offsets), not isinstance(node, Load)
