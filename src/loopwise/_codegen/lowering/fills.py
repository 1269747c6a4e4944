"""Drops the filling of a new array, when a later loop writes over it without looking."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from loopwise._codegen.lowering.nests import rewritten, touching
from loopwise._codegen.memory import Access, Add, Load, Store, is_independent, trip_count
from loopwise._ir.graph import TRUE, Constant, Node, Region, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Loop

_MOST_LEFT = 16  # entries that are still filled, one by one


def without_idle_fills(region: Region) -> Region:
    return rewritten(region, _in_block)


def _in_block(block: Sequence[Node]) -> list[Node]:
    nodes, kept = list(block), list[Node]()
    while nodes:
        node = nodes.pop(0)
        for fill, filled in list(_fills(node)):
            left = _overwrite(nodes, fill, filled)
            if left is not None:
                node = _substituted(node, fill, [])
                inputs = [fill.inputs[0], *fill.values * len(left)]
                kept += [replace(fill, inputs=inputs, strides=(), offsets=left)] if left else []
        kept.append(node)
    return kept


def _fills(node: Node) -> Iterator[tuple[Store, range]]:
    if not isinstance(node, Loop) or not is_independent(node):
        return
    for store in node.body.nodes:
        if isinstance(store, Store) and len(store.offsets) == 1:
            is_alone = isinstance(store.values[0], Constant) and len(touching(node, store)) == 1
            if is_alone and (filled := _footprint(node, store)):
                yield store, filled


def _overwrite(nodes: list[Node], fill: Store, filled: range) -> tuple[int, ...] | None:
    """The entries that still need the fill, if they are few. The loop's node is then changed."""
    earlier: set[int] = set()
    for position, node in enumerate(nodes):  # noqa: B007
        if uses := touching(node, fill):
            if not isinstance(node, Access) or node.strides:
                break
            earlier.update(node.offsets)
    else:
        return None
    accesses = [each for each in uses if isinstance(each, Access)]
    first = next((each for each in accesses if not isinstance(each, Load)), None)
    if len(accesses) < len(uses) or not first or not (written := _footprint(node, first)):
        return None
    for order, other in enumerate(accesses):
        is_same = other.offsets == first.offsets and order >= accesses.index(first)
        if [*other.terms] != [*first.terms] or not (is_same or _looks_back(other, first)):
            return None
    before = range(filled.start, min(written.start, filled.stop), filled.step)
    after = range(max(written.stop, filled.start), filled.stop, filled.step)
    if len(before) + len(after) + len(earlier) > _MOST_LEFT:
        return None
    if isinstance(first, Add):
        if earlier or written[0] not in filled or written[-1] not in filled:
            return None
        sums = [Apply(inputs=[*fill.values, x], primitive=op.add) for x in first.values]
        inputs = [*first.inputs[: -len(sums)], *(each.define_outputs()[0] for each in sums)]
        store = Store(
            inputs=inputs, dtype=first.dtype, strides=first.strides, offsets=first.offsets
        )
        nodes[position] = _substituted(node, first, [*sums, store])
    return tuple(sorted({*before, *after, *(offset for offset in earlier if offset in filled)}))


def _looks_back(read: Access, write: Access) -> bool:
    """Whether it reads only what earlier trips wrote, or what none does."""
    if not isinstance(read, Load) or len(write.strides) != 1:
        return False
    pairs = itertools.product(read.offsets, write.offsets)
    return all((written - offset) * write.strides[0] > 0 for offset, written in pairs)


def _footprint(node: Node, access: Access) -> range | None:
    """Its offsets, if counted loops take it once to each entry of one stretch of memory."""
    counts: dict[Value, int] = {}
    while node is not access:
        if not isinstance(node, Loop) or node.inputs[1] != TRUE or not (trips := trip_count(node)):
            return None
        counts[node.body.params[0]] = trips
        node = next(each for each in node.body.nodes if access in touching(each, access))
    strides, item = dict(access.terms), access.dtype.itemsize
    first, length = access.offsets[0], item * len(access.offsets)
    if strides.keys() != counts.keys() or access.offsets != (*range(first, first + length, item),):
        return None
    for step, stride in sorted(strides.items(), key=lambda term: abs(term[1])):
        if abs(stride) != length:
            return None
        first += min(stride, 0) * (counts[step] - 1)
        length *= counts[step]
    return range(first, first + length, item)


def _substituted(node: Node, old: Node, new: list[Node]) -> Node:
    def change(block: Sequence[Node]) -> list[Node]:
        return [part for each in block for part in (new if each is old else [each])]

    return rewritten(Region([], [node], []), change).nodes[0]
