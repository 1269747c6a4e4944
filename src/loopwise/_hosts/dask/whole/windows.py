"""Reads and writes windows of chunked arrays.

Where indices are arrays, any chunk of them may name any chunk of the array. So a block is built up
in steps, each of which sees one chunk of either.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopwise._backends.interface import Array
from loopwise._hosts.dask.chunks import Chunks
from loopwise._hosts.dask.whole import blocks, shapes
from loopwise._hosts.dask.whole.space import Space
from loopwise._hosts.dask.whole.values import Held, current, is_here
from loopwise._ir.ops.arrays import Key, as_slice, indexed_first
from loopwise._ir.types import Shape


def position(index: Held, size: int) -> int | None:
    """Of a scalar index that is known."""
    is_known = is_here(index) and not index.shape
    return min(max(int(np.asarray(current(index))), 0), size - 1) if is_known else None


def _with_known(shape: Shape, indices: Sequence[Held], key: Key) -> tuple[Key, list[Held]]:
    """With a slice of one entry in place of each index that is known."""
    given, parts, others = iter(indices), [], []
    for part, size in zip(key, shape, strict=True):
        if part is None and (at := position(index := next(given), size)) is None:
            others.append(index)
        elif part is None and at is not None:
            part = range(at, at + 1)
        parts.append(part)
    return tuple(parts), others


class _Indices:
    """Index arrays, cut alike."""

    def __init__(self, space: Space, indices: Sequence[Held], sizes: Shape, chunks: Chunks) -> None:
        self._indices, self._sizes, self._spans = indices, sizes, blocks.spans(chunks)
        self.arrays = [space.array(x, shapes.broadcast_chunks(x.shape, chunks)) for x in indices]

    def keys(self, at: Shape) -> list[Any]:
        return [blocks.key(array, at) for array in self.arrays]

    def reach(self, at: Shape, spans: Sequence[Sequence[range]]) -> list[Shape]:
        """The blocks, along the indexed axes, that one chunk of the indices may name."""
        reached: list[Sequence[int]] = []
        for index, size, own in zip(map(current, self._indices), self._sizes, spans, strict=True):
            if not isinstance(index, np.ndarray):
                reached.append(range(len(own)))
                continue
            whole = np.broadcast_to(index, [each[-1].stop for each in self._spans])
            part = np.clip(whole[tuple(map(as_slice, blocks.pick(self._spans, at)))], 0, size - 1)
            found = np.searchsorted([span.stop for span in own], part, side="right")
            reached.append(np.unique(found).tolist())
        return list(itertools.product(*reached))


def _inside(
    indices: Sequence[Array], sizes: Shape, spans: Sequence[range]
) -> tuple[Array, tuple[Array, ...]]:
    """Which indices name an entry of a block, and those entries' places in it."""
    local = np.broadcast_arrays(
        *(
            np.clip(index, 0, size - 1) - span.start
            for index, size, span in zip(indices, sizes, spans, strict=True)
        )
    )
    tests = [(at >= 0) & (at < len(span)) for at, span in zip(local, spans, strict=True)]
    inside = np.asarray(functools.reduce(np.logical_and, tests))
    return inside, tuple(at[inside] for at in local)


def read(space: Space, x: Held, indices: Sequence[Held], key: Key, shape: Shape) -> Held:
    key, indices = _with_known(x.shape, indices, key)
    if isinstance(here := current(x), np.ndarray):
        sliced = space.array(here[tuple(map(as_slice, key))])
    else:
        sliced = space.array(x)[tuple(map(as_slice, key))]
    if indices:
        source = space.lazy(sliced.transpose(indexed_first(key)))
        sliced = _gathered(space, space.array(source), indices)
    return shapes.reshape(space, space.lazy(sliced), shape)


def _gathered(space: Space, source: Any, indices: Sequence[Held]) -> Any:
    count, lead = len(indices), np.broadcast_shapes(*(index.shape for index in indices))
    sizes, spans = source.shape[:count], blocks.spans(source.chunks[:count])
    chunks = (*space.chunks(lead, space.offers(indices)), *source.chunks[count:])
    cut = _Indices(space, indices, sizes, chunks[: len(lead)])
    reach = functools.cache(lambda at: cut.reach(at, spans))

    def steps(at: Shape) -> list[blocks.Step]:
        own, rest = at[: len(lead)], at[len(lead) :]
        picks = [
            (
                functools.partial(_picked, sizes, blocks.pick(spans, where)),
                (source.name, *where, *rest),
                *cut.keys(own),
            )
            for where in reach(own)
        ]
        return [(functools.partial(np.zeros, blocks.pick(chunks, at), source.dtype),), *picks]

    sources = [source, *cut.arrays]
    return blocks.in_steps(blocks.new_name("index"), chunks, source.dtype, sources, steps)


def _picked(
    sizes: Shape, spans: Sequence[range], so_far: Array, block: Array, *indices: Array
) -> Array:
    inside, places = _inside(indices, sizes, spans)
    if not inside.any():
        return so_far
    result = np.array(so_far)
    result[inside] = block[places]
    return result


def write(
    space: Space, x: Held, values: Held, indices: Sequence[Held], key: Key, *, adds: bool
) -> Any:
    lead = np.broadcast_shapes(*(index.shape for index in indices))
    values = _fitted(space, values, (*lead, *(len(part) for part in key if part is not None)))
    key, indices = _with_known(x.shape, indices, key)
    window = [part for part in key if part is not None]
    values = shapes.reshape(space, values, (*lead, *map(len, window)))
    if any(part.step < 0 for part in window):
        steps = (slice(None, None, -1 if part.step < 0 else 1) for part in window)
        values = space.lazy(space.array(values)[(..., *steps)])
        key = tuple(part[::-1] if part and part.step < 0 else part for part in key)
    offers = space.offers(indices) or [cut[: len(lead)] for cut in space.offers([values])]
    chunks = space.chunks(lead, offers)
    if not adds and any(len(sizes) > 1 for sizes in chunks[1:]):
        # Of repeated indices the last is kept, so their chunks must follow one another.
        flat = (math.prod(lead),)
        values = shapes.reshape(space, values, (*flat, *map(len, window)))
        indices = [shapes.reshape(space, _fitted(space, each, lead), flat) for each in indices]
        chunks = space.chunks(flat, space.offers(indices))
    return _written(space, space.array(x), values, indices, key, chunks, adds)


def _fitted(space: Space, values: Held, shape: Shape) -> Held:
    if isinstance(here := current(values), np.ndarray) and not space.is_large(shape):
        return np.broadcast_to(here, shape)
    return values if values.shape == shape else shapes.broadcast(space, values, shape)


def _overlap(part: range, span: range) -> range:
    """What an ascending slice takes from a chunk, as places in that."""
    first, last = (max(-((part.start - end) // part.step), 0) for end in (span.start, span.stop))
    own = part[first:last]
    return range(own.start - span.start, own.stop - span.start, own.step)


def _written(
    space: Space,
    target: Any,
    values: Held,
    indices: Sequence[Held],
    key: Key,
    lead: Chunks,
    adds: bool,
) -> Any:
    spans, order = blocks.spans(target.chunks), indexed_first(key)
    indexed, sliced = order[: len(indices)], order[len(indices) :]
    sizes = tuple(target.shape[axis] for axis in indexed)
    overlaps = {
        axis: {n: own for n, span in enumerate(spans[axis]) if (own := _overlap(part, span))}
        for axis, part in enumerate(key)
        if part is not None
    }
    numbers = {axis: {n: k for k, n in enumerate(own)} for axis, own in overlaps.items()}
    source = space.array(values, (*lead, *(tuple(map(len, x.values())) for x in overlaps.values())))
    cut = _Indices(space, indices, sizes, lead)
    visitors: dict[Shape, list[Shape]] = {}
    for place in blocks.places(lead):
        for reached in cut.reach(place, [spans[axis] for axis in indexed]):
            visitors.setdefault(reached, []).append(place)

    def steps(at: Shape) -> list[blocks.Step]:
        where, start = tuple(at[axis] for axis in indexed), (target.name, *at)
        if where not in visitors or any(at[axis] not in overlaps[axis] for axis in sliced):
            return [(np.asarray, start)]
        local = tuple(overlaps[n][at[n]] if n in overlaps else None for n in range(len(at)))
        reach = [spans[axis][at[axis]] for axis in indexed]
        put = functools.partial(_put, adds, local, sizes, reach)
        rest = [numbers[axis][at[axis]] for axis in sliced]
        first, *others = [((source.name, *own, *rest), *cut.keys(own)) for own in visitors[where]]
        return [(put, start, *first), *((put, *each) for each in others)]

    sources = [target, source, *cut.arrays]
    return blocks.in_steps(blocks.new_name("update"), target.chunks, target.dtype, sources, steps)


def _put(
    adds: bool,
    key: Key,
    sizes: Shape,
    spans: Sequence[range],
    block: Array,
    values: Array,
    *indices: Array,
) -> Array:
    places: Any = ...
    if indices:
        inside, places = _inside(indices, sizes, spans)
        if not inside.any():
            return block
        values = np.asarray(values)[inside]
    result = np.array(block)
    view = result[tuple(map(as_slice, key))].transpose(indexed_first(key))
    with np.errstate(all="ignore"):
        if not adds:
            view[places] = values
        elif indices:
            np.add.at(view, places, values)
        else:
            view += values
    return result
