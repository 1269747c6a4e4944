"""Gives each part of a program that draws without a key its stream of random numbers.

A stream is a key and a counter. Draws are traced as nodes, and become plain arithmetic before any
pass sees them, so none can be merged or moved, and a derivative repeats them with the rest.
"""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from loopwise._ir.graph import Constant, Node, Region, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import UNBOUNDED, Call, Draw, Loop
from loopwise._ir.types import INT64, Shape, Type
from loopwise._syntax.session import current
from loopwise._trace import shaping
from loopwise._trace.builder import Block, emit
from loopwise._trace.scalars import value_of, wrap
from loopwise._trace.threefry import child
from loopwise._transforms.prune import prune
from loopwise._transforms.reverse.residuals import unchecked
from loopwise._transforms.streams import Stream, draws_in, threaded

T = TypeVar("T")

_KEPT_FOR_A_RULE = 2**32


def take(count: int | Value) -> Stream:
    """Reserve counters of the stream in force. The result says where they start."""
    session = current()
    session.has_drawn = True
    amount = Constant(count, INT64) if isinstance(count, int) else count
    return Stream(*session.append(Draw(inputs=[amount])))


def _draws(nodes: Sequence[Node]) -> list[Draw]:
    return draws_in(nodes) if current().has_drawn else []


def _child(stream: Stream) -> Stream:
    return Stream(value_of(child(wrap(stream.key), wrap(stream.used))))


def _started(region: Region, start: Callable[[], Stream], *params: Var) -> Region:
    """With further parameters, and first the nodes that find its stream."""
    with current().inside(block := Block()):
        stream = start()
    nodes = [*block.nodes, *threaded(region.nodes, stream)[0]]
    return replace(region, params=[*region.params, *params], nodes=nodes)


def in_kernel(body: Region) -> Region | None:
    """If it draws, with two more parameters: the call's seed and the element's position.

    A call with no batch has the position -1, and draws as it would if it were inlined.
    """
    if not _draws(body.nodes):
        return None
    seed, position = Var(Type(INT64)), Var(Type(INT64))

    def start() -> Stream:
        is_alone = emit(op.less, position, Constant(0, INT64))
        return Stream(emit(op.select, is_alone, seed, _child(Stream(seed, position)).key))

    return _started(body, start, seed, position)


def in_map(body: Region, size: int, inner_size: int | None) -> tuple[Region, list[Value]]:
    """A body in which each element has its own stream, and the further inputs that it takes.

    One with an `inner_size` only maps over that many more elements of the same batch.
    """
    if not _draws(body.nodes):
        return body, []
    step = 1 if inner_size is None else inner_size
    (key, first), position = take(size * step), Var(Type(INT64))

    def start() -> Stream:
        own = Stream(key, emit(op.add, first, emit(op.multiply, position, Constant(step, INT64))))
        return _child(own) if inner_size is None else own

    return _started(body, start, position), [shaping.iota(size)]


def apart(trace: Callable[[], T]) -> T:
    """Give code that may stop at a failure its own stream, since its count would be lost."""
    return _with_stream(lambda: _child(take(1)), trace)


def keyed(key: Value, trace: Callable[[], T]) -> T:
    """Have code draw from this key, where it gives none."""
    return _with_stream(lambda: Stream(key), trace)


def _with_stream(find: Callable[[], Stream], trace: Callable[[], T]) -> T:
    nodes = current().block.nodes
    start = len(nodes)
    result = trace()
    if _draws(own := nodes[start:]):
        del nodes[start:]
        stream = find()
        nodes += threaded(own, stream)[0]
    return result


def in_line(region: Region, inputs: Sequence[Value]) -> tuple[Region, Stream | None]:
    """A region that draws what it would if it ran here on `inputs`, and where its stream starts."""
    if not _draws(region.nodes):
        return region, None
    stream = take(0)
    nodes, used = threaded(region.nodes, stream)
    # Its own results will go through a transformation, so a copy finds how much it draws.
    counting = Region(region.params, nodes, [used])
    if not any(isinstance(n, Loop) and n.inputs[0] == UNBOUNDED for n in counting.walk()):
        counting = unchecked(counting)
    counting = prune(counting.closed())
    given = [*inputs, *counting.params[len(inputs) :]]
    (end,) = current().append(Call(inputs=given, name="count", body=counting))
    take(emit(op.subtract, end, stream.used))
    return replace(region, nodes=nodes), stream


def in_rule(region: Region, stream: Stream | None) -> Region:
    """A rule draws what its function did, and beyond that what no other code does."""
    if not _draws(region.nodes):
        return region
    reserved = take(_KEPT_FOR_A_RULE)
    return replace(region, nodes=threaded(region.nodes, stream or reserved)[0])


class Running:
    """A stream on the `python` backend. It looks for its key only when something draws."""

    def __init__(self, find_key: Callable[[], Any]) -> None:
        self._find_key, self._key, self._used = find_key, None, 0

    def take(self, count: int) -> tuple[Any, Any]:
        if self._key is None:
            self._key = self._find_key()
        self._used += count
        return self._key, np.int64(self._used - count)

    def children(self, count: int) -> Callable[[int], "Running"]:
        reserved: list[Any] = []

        def key_of(number: int) -> Any:
            reserved[:] = reserved or self.take(count)
            return child(reserved[0], reserved[1] + number)

        return lambda number: Running(lambda: key_of(number))

    def elements(self, batch: Shape) -> Callable[[Shape], "Running"]:
        """The stream of each element, by its index."""
        if not batch:
            return lambda index: self
        numbered = self.children(math.prod(batch))
        return lambda index: numbered(int(np.ravel_multi_index(index, batch)))


RUNNING: ContextVar[Running | None] = ContextVar("stream", default=None)
