"""Runs a part of a program as a kernel of its own: at once, in one task, or on each chunk."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loopwise._backends.interface import Array
from loopwise._backends.kernel import Kernel
from loopwise._hosts.dask.chunks import Chunks
from loopwise._hosts.dask.tasks import Task
from loopwise._hosts.dask.whole import blocks, faults, shapes
from loopwise._hosts.dask.whole.blocks import OBJECT, divided, volume
from loopwise._hosts.dask.whole.faults import PASSED, FaultError
from loopwise._hosts.dask.whole.space import Space
from loopwise._hosts.dask.whole.values import Held, current, is_here
from loopwise._ir.flow import with_regions
from loopwise._ir.graph import Constant, Node, Region, Var
from loopwise._ir.ops.structured import UNBOUNDED, Call, Check, Failure, Loop, can_fail
from loopwise._ir.types import FLOAT64, Shape, Type
from loopwise._transforms.retype import retyped


class Piece:
    """A closed region, whose results at the positions in `summed` are added over the batch."""

    def __init__(
        self,
        program: Kernel,
        numbers: Mapping[Failure, int],
        region: Region,
        summed: Sequence[int] = (),
    ) -> None:
        self.params = [param.type for param in region.params]
        self.results = [result.type for result in region.results]
        self.summed = tuple(summed)
        self.can_fail = any(map(can_fail, region.nodes))
        bounds = [node.inputs[0] for node in region.walk() if isinstance(node, Loop)]
        self.has_loops = bool(bounds)
        # On values that an earlier check should have stopped, it may never end.
        self.must_wait = any(x == UNBOUNDED or not isinstance(x, Constant) for x in bounds)
        # A kernel sums a result to the shape of an input, so each sum is given one.
        likes = [Var(Type(FLOAT64, self.results[n].shape)) for n in summed]
        body = _reporting(region, numbers, is_caught=False)
        body = replace(body, params=[*body.params, *likes])
        wide = [FLOAT64 if n in summed else type.dtype for n, type in enumerate(self.results)]
        if summed:
            body = retyped(body, [param.type.dtype for param in body.params], wide)
        places = {n: place for place, n in enumerate(summed, len(self.params))}
        self.kernel = replace(
            program,
            body=body,
            labels=(),
            usually_shared=(True,) * len(body.params),
            summed_to=tuple(map(places.get, range(len(self.results)))),
        )
        self._tasks: dict[Shape, Task] = {}

    def task(self, ranks: Shape) -> Task:
        if ranks not in self._tasks:
            extra = [len(self.results[n].shape) for n in self.summed]
            self._tasks[ranks] = Task.of(self.kernel, [*ranks, *extra])
        return self._tasks[ranks]


def _reporting(region: Region, numbers: Mapping[Failure, int], *, is_caught: bool) -> Region:
    """With each check that it does not catch itself raising `FaultError`."""
    nodes: list[Node] = []
    for node in region.nodes:
        if isinstance(node, Check):
            # The program has no number for a check that it has found cannot fail.
            error = functools.partial(FaultError, numbers.get(node.failure, -1), node.recoverable)
            failure = Failure(node.failure.location, error)
            node = replace(node, failure=failure, recoverable=node.recoverable and is_caught)
        inside = is_caught or (isinstance(node, Call) and node.catches)
        change = functools.partial(_reporting, numbers=numbers, is_caught=inside)
        nodes.append(with_regions(node, change))
    return replace(region, nodes=nodes)


@dataclass(frozen=True, eq=False)
class _Run:
    """Gives the results for one chunk, and then its status. If that has a fault they are zeros."""

    code: Task | Kernel  # a kernel runs outside Dask, with all the threads
    shape: Shape
    origin: Shape
    carried: Mapping[int, Array]  # the operands that are not in the graph, by position
    waits: int  # how many statuses come first

    def __call__(self, *given: Any) -> tuple[Array, ...]:
        kernel = self.code.kernel if isinstance(self.code, Task) else self.code
        likes = [n for n in kernel.summed_to if n is not None]
        rest = iter(given[self.waits :])
        inputs = [
            np.broadcast_to(0.0, type.sizes)
            if n in likes
            else np.asarray(self.carried[n] if n in self.carried else next(rest))
            for n, type in enumerate(kernel.input_types)
        ]
        lead, fault = (1,) * len(self.shape), None
        shapes = [
            (*(self.shape if like is None else lead), *type.sizes)
            for type, like in zip(kernel.output_types, kernel.summed_to, strict=True)
        ]
        outputs: Sequence[Array] = [np.zeros((), dtype) for dtype in kernel.output_dtypes]
        if not any(map(faults.fault_in, given[: self.waits])):
            try:
                if isinstance(self.code, Task):
                    outputs = self.code(*inputs, origin=self.origin)
                else:
                    outputs = kernel.run(inputs)
            except FaultError as error:
                fault = error.fault
        results = (
            x.reshape(shape) if x.size == math.prod(shape) else np.broadcast_to(x, shape)
            for x, shape in zip(outputs, shapes, strict=True)
        )
        return *results, faults.status_of(fault, len(lead))


def run_here(piece: Piece, operands: Sequence[Held], batch: Shape) -> list[Held]:
    """On NumPy's arrays. The status comes last."""
    *results, status = _Run(piece.kernel, batch, (), {}, 0)(*map(current, operands))
    with np.errstate(all="ignore"):
        for n in piece.summed:
            results[n] = results[n].reshape(piece.results[n].sizes).astype(piece.results[n].dtype)
    return [*results, status.reshape(())]


def run(
    space: Space, piece: Piece, operands: Sequence[Held], batch: Shape, earlier: Sequence[Held] = ()
) -> list[Held]:
    """Each operand's core is joined, and what comes before it broadcasts to `batch`.

    `earlier` has the statuses so far. The piece's own comes after its results.
    """
    waits = piece.must_wait or (piece.has_loops and not batch)
    earlier = [status for status in earlier if waits and not faults.has_passed(status)]
    outer = [() if n in piece.summed else batch for n in range(len(piece.results))]
    wanted = [(*lead, *type.sizes) for lead, type in zip(outer, piece.results, strict=True)]
    is_cut = bool(batch) and any(space.is_large(shape, operands) for shape in wanted)
    if all(map(is_here, operands)) and not earlier and not is_cut:
        return run_here(piece, operands, batch)
    ranks = [len(type.shape) for type in piece.params]
    batch, operands = shapes.unflattened(space, operands, ranks, batch)
    chunks = _batch_chunks(space, operands, ranks, batch)
    *results, status = run_in_chunks(space, piece, operands, chunks, earlier)
    pairs = zip(results, wanted, strict=True)
    return [*(shapes.reshape(space, result, shape) for result, shape in pairs), status]


def _batch_chunks(
    space: Space, operands: Sequence[Held], ranks: Sequence[int], batch: Shape
) -> Chunks:
    cuts = [
        (cut[: len(cut) - rank], cut[len(cut) - rank :])
        for operand, rank in zip(operands, ranks, strict=True)
        for cut in space.offers([operand])
    ]
    chunks = list(space.chunks(batch, [lead for lead, _ in cuts]))
    # Where cores are joined or are cut from nothing, fewer go in a chunk, so that it does not grow.
    cores = [
        math.prod(x.shape[len(x.shape) - rank :])
        for x, rank in zip(operands, ranks, strict=True)
        if len(x.shape) > rank > 0
    ]
    room = max(space.largest_chunk // max(cores), 1) if any(cores) else volume(tuple(chunks))
    for axis, sizes in enumerate(chunks):
        others = volume(tuple(chunks)) // max(sizes)
        chunks[axis] = divided(sizes, max(room // others, 1))
    return tuple(chunks)


def run_in_chunks(
    space: Space,
    piece: Piece,
    operands: Sequence[Held],
    chunks: Chunks,
    earlier: Sequence[Held] = (),
) -> list[Held]:
    carried, arrays = {}, [(space.array(status), 0) for status in earlier]
    for n, (operand, type) in enumerate(zip(map(current, operands), piece.params, strict=True)):
        own = operand.shape[: len(operand.shape) - len(type.shape)]
        if isinstance(operand, np.ndarray) and not operand.ndim:
            carried[n] = operand
        else:
            cut = (*shapes.broadcast_chunks(own, chunks), *blocks.whole(type.sizes))
            arrays.append((space.array(operand, cut), len(type.shape)))
    task, spans = piece.task(tuple(len(x.shape) for x in operands)), blocks.spans(chunks)

    def step(at: Shape) -> blocks.Step:
        origin = tuple(span.start for span in blocks.pick(spans, at))
        function = _Run(task, blocks.pick(chunks, at), origin, carried, len(earlier))
        return function, *(blocks.key(array, (*at, *[0] * rank)) for array, rank in arrays)

    together = blocks.build("kernel", chunks, OBJECT, [array for array, _ in arrays], step)

    def part(n: int, lead: Chunks, type: Type) -> Any:
        get = functools.partial(_part, n)
        cut = (*lead, *blocks.whole(type.sizes))
        return blocks.build(
            "result",
            cut,
            type.dtype,
            [together],
            lambda at: (get, (together.name, *at[: len(lead)])),
        )

    results: list[Held] = []
    for n, type in enumerate(piece.results):
        if n in piece.summed:
            terms = part(n, blocks.one_each(chunks), Type(FLOAT64, type.shape))
            result = shapes.total(terms, tuple(range(len(chunks))), type.dtype)
        else:
            result = part(n, chunks, type)
        results.append(space.lazy(result))
    if not piece.can_fail:
        return [*results, PASSED]
    statuses = part(len(results), blocks.one_each(chunks), Type(OBJECT))
    return [*results, space.lazy(faults.lowest(statuses))]


def _part(position: int, results: Sequence[Array]) -> Array:
    return results[position]
