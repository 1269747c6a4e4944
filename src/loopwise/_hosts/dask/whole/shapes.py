"""The primitives that spread, rearrange and combine whole arrays, on chunks."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from loopwise._backends.interface import Array
from loopwise._hosts.dask.chunks import Chunks
from loopwise._hosts.dask.whole import blocks
from loopwise._hosts.dask.whole.space import Space
from loopwise._hosts.dask.whole.values import (
    Held,
    Lazy,
    Loose,
    Reshaped,
    current,
    is_chunked,
    is_whole,
)
from loopwise._ir.types import FLOAT64, INT64, DType, Shape


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def reshape(space: Space, x: Held, shape: Shape) -> Held:
    x = current(x.source if isinstance(x, Reshaped) else x)
    if x.shape == shape:
        return x
    if isinstance(x, np.ndarray):
        return x.reshape(shape)
    if isinstance(x, Loose) and x.in_shape:
        return x.in_shape(shape)
    if _squeezed(x.shape) != _squeezed(shape) and not is_whole(x):
        return Reshaped(shape, x.dtype, x if isinstance(x, Loose) else _as_lazy(space, x))
    if isinstance(x, Loose):
        return Loose(shape, x.dtype, lambda cut: _regrouped(space, x, cut, _like(cut, x.shape)))
    own = space.array(x).chunks
    return _regrouped(space, x, blocks.whole(shape) if is_whole(x) else _like(own, shape), own)


def _as_lazy(space: Space, x: Held) -> Lazy:
    return x if isinstance(x, Lazy) else space.lazy(space.array(x))


def _like(chunks: Chunks, shape: Shape) -> Chunks:
    """The same, for a shape that differs only in axes of one entry."""
    own = (sizes for sizes in chunks if sum(sizes) != 1)
    return tuple((1,) if size == 1 else next(own) for size in shape)


def _regrouped(space: Space, x: Held, chunks: Chunks, own: Chunks) -> Lazy:
    return space.lazy(blocks.regrouped(space.array(x, own), chunks))


def unflattened(
    space: Space, operands: Sequence[Held], ranks: Sequence[int], batch: Shape
) -> tuple[Shape, list[Held]]:
    """The batch and its operands, with the axes that reshapes have merged apart again."""
    leads = [x.shape[: len(x.shape) - rank] for x, rank in zip(operands, ranks, strict=True)]
    splits: list[Shape] = [(size,) for size in batch]
    for operand, lead in zip(operands, leads, strict=True):
        if isinstance(operand, Reshaped):
            for axis, split in enumerate(_split(lead, operand.source.shape), -len(lead)):
                splits[axis] = max(splits[axis], split, key=len)
    changed = []
    for operand, lead in zip(operands, leads, strict=True):
        pairs = zip(lead, splits[len(splits) - len(lead) :], strict=True)
        sizes = (1 if size == 1 else part for size, split in pairs for part in split)
        shape = (*sizes, *operand.shape[len(lead) :])
        changed.append(operand if shape == operand.shape else reshape(space, operand, shape))
    return tuple(size for split in splits for size in split), changed


def _split(lead: Shape, source: Shape) -> list[Shape]:
    """For the leading axes, as far as there are any: the source's axes that make up each."""
    sizes, splits = iter(_squeezed(source)), []
    for size in lead:
        split: Shape = ()
        while math.prod(split) < size:
            split = (*split, next(sizes))
        if math.prod(split) != size:
            break
        splits.append(split)
    return splits


def broadcast_chunks(shape: Shape, chunks: Chunks) -> Chunks:
    """For an array of this shape, so that its blocks broadcast to these."""
    pairs = zip(shape, chunks[len(chunks) - len(shape) :], strict=True)
    return tuple((1,) if size == 1 else sizes for size, sizes in pairs)


def broadcast(space: Space, x: Held, shape: Shape) -> Held:
    def make(chunks: Chunks) -> Lazy:
        source = space.array(x, broadcast_chunks(x.shape, chunks))

        def task(at: Shape) -> blocks.Step:
            spread = functools.partial(np.broadcast_to, shape=blocks.pick(chunks, at))
            return spread, blocks.key(source, at)

        return space.lazy(blocks.build("broadcast", chunks, x.dtype, [source], task))

    if is_chunked(x):
        return make(space.chunks(shape, space.offers([x])))
    if not space.is_large(shape) and not isinstance(x, Loose):
        return make(blocks.whole(shape))
    if x.size != 1:
        return Loose(shape, x.dtype, make)
    return Loose(shape, x.dtype, make, lambda other: _filled(space, x, other))


def _filled(space: Space, x: Held, shape: Shape) -> Any:
    return broadcast(space, reshape(space, x, ()), shape)


def iota(space: Space, shape: Shape) -> Loose:
    """Each entry's position, in C order."""

    def make(chunks: Chunks) -> Lazy:
        spans = blocks.spans(chunks)

        def task(at: Shape) -> blocks.Step:
            return (functools.partial(_positions, blocks.pick(spans, at), shape),)

        return space.lazy(blocks.build("iota", chunks, INT64, [], task))

    return Loose(shape, INT64, make, functools.partial(iota, space))


def _positions(spans: Sequence[range], shape: Shape) -> Array:
    positions = np.zeros((), INT64)
    for span, size in zip(spans, shape, strict=True):
        positions = positions[..., None] * size + np.arange(span.start, span.stop)
    return positions


def concat(space: Space, parts: Sequence[Held], axis: int) -> Any:
    parts = [part for part in parts if part.size]
    others = [(*cut[:axis], *cut[axis + 1 :]) for cut in space.offers(parts)]
    shape = parts[0].shape[:axis] + parts[0].shape[axis + 1 :]
    if others:
        across = min(others, key=lambda cut: math.prod(map(max, cut)))
    else:
        across = space.chunks(shape) if space.is_large(shape) else blocks.whole(shape)
    along = [space.array(part).chunks[axis] for part in parts]
    cuts = [(*across[:axis], sizes, *across[axis:]) for sizes in along]
    joined = da.concatenate(list(map(space.array, parts, cuts)), axis)
    stays_whole = all(map(is_whole, parts)) and not space.is_large(joined.shape)
    return joined.rechunk(-1, method="tasks") if stays_whole else joined


def total(array: Any, axes: Shape, dtype: DType) -> Any:
    wide = FLOAT64 if dtype.kind == "f" else dtype
    part, last = (functools.partial(_total, wide, to) for to in (wide, dtype))
    return _reduced(array, part, last, axes, dtype)


def _total(wide: DType, to: DType, block: Array, axis: Shape, keepdims: bool) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(np.sum(block, axis, wide, keepdims=keepdims)).astype(to, copy=False)


def extreme(array: Any, axes: Shape, ufunc: np.ufunc) -> Any:
    part = functools.partial(_extreme, ufunc)
    return _reduced(array, part, part, axes, array.dtype)


def _extreme(ufunc: np.ufunc, block: Array, axis: Shape, keepdims: bool) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(ufunc.reduce(block, axis, keepdims=keepdims))


def _reduced(array: Any, part: Any, last: Any, axes: Shape, dtype: DType) -> Any:
    meta = np.empty((0,) * (array.ndim - len(axes)), dtype)
    return da.reduction(
        array, part, last, combine=part, axis=axes, dtype=dtype, name="reduce", meta=meta
    )


def matmul(space: Space, a: Held, b: Held) -> Any:
    """The products of blocks, summed. Dask's own would warn of NaN, and widen small integers."""
    first, second = (space.array(x).chunks for x in (a, b))
    leads_with_a = (is_chunked(a), a.size) >= (is_chunked(b), b.size)
    stack, inner = (first[:-2], first[-1]) if leads_with_a else (second[:-2], second[-2])
    rows, columns = first[-2], second[-1]
    left, right = space.array(a, (*stack, rows, inner)), space.array(b, (*stack, inner, columns))

    def task(at: Shape) -> blocks.Step:
        k, *outer, i, j = at
        return _product, (left.name, *outer, i, k), (right.name, *outer, k, j)

    chunks = ((1,) * len(inner), *stack, rows, columns)
    return total(blocks.build("matmul", chunks, a.dtype, [left, right], task), (0,), a.dtype)


def _product(a: Array, b: Array) -> Any:
    with np.errstate(all="ignore"):
        return np.matmul(a, b)[None]


def running(array: Any, ufunc: np.ufunc) -> Any:
    """Along the last axis. Each chunk goes on from the one before, so the bits are a loop's."""
    name = blocks.new_name("running")

    def steps(at: Shape) -> list[blocks.Step]:
        before = [(name, *at[:-1], at[-1] - 1)] if at[-1] else []
        return [(functools.partial(_running, ufunc), (array.name, *at), *before)]

    return blocks.in_steps(name, array.chunks, array.dtype, [array], steps)


def _running(ufunc: np.ufunc, block: Array, before: Array | None = None) -> Array:
    totals = np.array(block)
    with np.errstate(all="ignore"):
        if before is not None:
            totals[..., 0] = ufunc(before[..., -1], block[..., 0])
        return ufunc.accumulate(totals, -1, totals.dtype, out=totals)
