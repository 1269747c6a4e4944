"""Removes what neither the results nor an effect depend on, down to a loop's carried values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from loopwise._ir.flow import closure, copies
from loopwise._ir.graph import Node, Region
from loopwise._ir.ops.structured import AddTo, Branch, Call, Loop, Map, is_effect
from loopwise._ir.types import BATCH
from loopwise._ir.verifier import verified

T = TypeVar("T")


def prune(program: Region) -> Region:
    # A whole program keeps its map, even if that has no results.
    maps = [node for node in program.nodes if isinstance(node, Map) and node.size is BATCH]
    roots = [*program.results, *maps, *filter(is_effect, program.walk())]
    return verified(_keep(program, closure(roots, _needs(program))))


def _needs(program: Region) -> Iterator[tuple[object, object]]:
    for node in program.walk():
        yield from ((output, node) for output in node.outputs)
        yield from ((inner, node) for region in node.regions for inner in region.nodes)
        yield from ((copy, original) for original, copy in copies(node))
        if isinstance(node, Loop):
            yield from ((node, value) for value in (*node.inputs[:2], node.body.results[0]))
        elif not _is_inner_map(node):
            yield from ((node, value) for value in node.inputs)
            if isinstance(node, Call | Map):
                yield from ((node, value) for value in node.body.results)


def _is_inner_map(node: Node) -> bool:
    """Whether its inputs and outputs can be dropped, which `AddTo`'s numbering forbids."""
    is_inner = isinstance(node, Map) and node.size is not BATCH
    return is_inner and not any(isinstance(each, AddTo) for each in node.regions[0].walk())


def _keep(region: Region, live: set[object]) -> Region:
    nodes = [_trimmed(node, live) for node in region.nodes if node in live]
    return replace(region, nodes=nodes)


def _trimmed(node: Node, live: set[object]) -> Node:
    if isinstance(node, Loop):
        kept = [True, *(param in live for param in node.body.params[1:])]
        body = _keep(node.body, live)
        body = Region(_those(body.params, kept), body.nodes, _those(body.results, kept))
        inputs = _those(node.inputs, [True, *kept])
        return replace(node, inputs=inputs, outputs=_those(node.outputs, kept), body=body)
    if isinstance(node, Branch):
        kept = [output in live for output in node.outputs]
        if_true, if_false = (
            replace(_keep(arm, live), results=_those(arm.results, kept)) for arm in node.regions
        )
        return replace(node, outputs=_those(node.outputs, kept), if_true=if_true, if_false=if_false)
    if isinstance(node, Map) and _is_inner_map(node):
        body = _keep(node.body, live)
        given, kept = [x in live for x in body.params], [x in live for x in node.outputs]
        positions = _those(range(len(kept)), kept)
        return Map(
            inputs=_those(node.inputs, given),
            outputs=_those(node.outputs, kept),
            body=Region(_those(body.params, given), body.nodes, _those(body.results, kept)),
            size=node.size,
            summed=tuple(n for n, old in enumerate(positions) if old in node.summed),
        )
    if isinstance(node, Map) or (isinstance(node, Call) and not node.rule):
        return replace(node, body=_keep(node.body, live))
    return node


def _those(items: Sequence[T], kept: Sequence[bool]) -> list[T]:
    return [item for item, keep in zip(items, kept, strict=True) if keep]
