"""Replaces `draw` nodes with a key, and a counter that loops, branches and calls carry."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from loopwise._ir.graph import Constant, Node, Region, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Draw, Loop
from loopwise._ir.types import INT64, Type

ZERO = Constant(0, INT64)


class Stream(NamedTuple):
    key: Value
    used: Value = ZERO  # how many of the key's counters have been taken


def draws_in(nodes: Sequence[Node]) -> list[Draw]:
    return [node for node in Region([], nodes, []).walk() if isinstance(node, Draw)]


def threaded(nodes: Iterable[Node], stream: Stream) -> tuple[list[Node], Value]:
    """Nodes that define the same variables without drawing, and how much they leave used.

    A map has no draws inside it, since its elements got their streams when it was traced.
    """
    (key, used), done = stream, list[Node]()
    for node in nodes:
        if not draws_in([node]):
            done.append(node)
        elif isinstance(node, Call) and node.catches:
            # An element that fails has no count to give, so this is all that its stream serves.
            body = threaded(node.body.nodes, Stream(key, used))[0]
            done.append(replace(node, body=replace(node.body, nodes=body)))
        else:
            after = _counter()
            done += _counting(node, Stream(key, used), after)
            used = after
    return done, used


def _counter() -> Var:
    return Var(Type(INT64))


def _counting(node: Node, stream: Stream, after: Var) -> list[Node]:
    outputs = [*node.outputs, after]
    if isinstance(node, Draw):
        terms = (stream.key, ZERO), (stream.used, ZERO), (stream.used, *node.inputs)
        return [
            Apply(inputs=pair, outputs=[output], primitive=op.add)
            for pair, output in zip(terms, outputs, strict=True)
        ]
    if isinstance(node, Branch):
        if_true, if_false = (_with_count(arm, stream) for arm in node.regions)
        return [replace(node, outputs=outputs, if_true=if_true, if_false=if_false)]
    used = _counter()
    if isinstance(node, Loop):
        body = _with_count(node.body, Stream(stream.key, used), used)
        return [replace(node, inputs=[*node.inputs, stream.used], outputs=outputs, body=body)]
    assert isinstance(node, Call)
    key = _counter()
    body = _with_count(node.body, Stream(key, used), key, used)
    return [replace(node, inputs=[*node.inputs, *stream], outputs=outputs, body=body)]


def _with_count(region: Region, stream: Stream, *params: Var) -> Region:
    nodes, used = threaded(region.nodes, stream)
    results = [*region.results, used]
    return replace(region, params=[*region.params, *params], nodes=nodes, results=results)
