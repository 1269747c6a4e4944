"""Builds Dask arrays from a task for each block, and works out chunks."""

import functools
import itertools
import math
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from loopwise._backends.interface import Array
from loopwise._hosts.dask.chunks import Chunks, checked
from loopwise._ir.types import DType, Shape

OBJECT: DType = np.dtype(object)
# A function, and the keys of its arguments. Dask could take any other argument for a key too.
Step: TypeAlias = tuple[Any, ...]


def new_name(label: str) -> str:
    return f"{label}-{uuid.uuid4().hex}"


def in_steps(
    name: str,
    chunks: Chunks,
    dtype: DType,
    sources: Iterable[Any],
    steps: Callable[[Shape], Sequence[Step]],
) -> Any:
    """Each step for a block, but the first, is also given the result of the one before."""
    layer = {}
    for at in places(chunks):
        own = steps(at)
        keys = [*((f"partial_{name}", *at, n) for n in range(len(own) - 1)), (name, *at)]
        for n, (function, *arguments) in enumerate(own):
            layer[keys[n]] = (function, *keys[max(n - 1, 0) : n], *arguments)
    graph = HighLevelGraph.from_collections(name, layer, dependencies=list(sources))
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def build(
    label: str, chunks: Chunks, dtype: DType, sources: Iterable[Any], task: Callable[[Shape], Step]
) -> Any:
    return in_steps(new_name(label), chunks, dtype, sources, lambda at: [task(at)])


def combined(
    label: str, chunks: Chunks, dtype: DType, function: Callable[..., Any], *sources: Any
) -> Any:
    """`function` of the matching blocks."""
    return build(
        label, chunks, dtype, sources, lambda at: (function, *(key(x, at) for x in sources))
    )


def key(array: Any, at: Shape) -> tuple[Any, ...]:
    """Of the block that broadcasts to the one at this place."""
    pairs = zip(array.numblocks, at[len(at) - array.ndim :], strict=True)
    return array.name, *(n if count > 1 else 0 for count, n in pairs)


def places(chunks: Chunks) -> Iterable[Shape]:
    return itertools.product(*(range(len(sizes)) for sizes in chunks))


def spans(chunks: Chunks) -> list[list[range]]:
    """For each axis, the positions that each chunk holds."""
    edges = ([0, *itertools.accumulate(sizes)] for sizes in chunks)
    return [list(itertools.starmap(range, itertools.pairwise(each))) for each in edges]


def pick(rows: Sequence[Sequence[Any]], at: Shape) -> tuple[Any, ...]:
    """One block's entry for each axis, from its array's chunks or spans."""
    return tuple(row[n] for row, n in zip(rows, at, strict=True))


def whole(shape: Shape) -> Chunks:
    return tuple((size,) for size in shape)


def one_each(chunks: Chunks) -> Chunks:
    """Those of an array with one entry for each block."""
    return tuple((1,) * len(sizes) for sizes in chunks)


def volume(chunks: Chunks) -> int:
    """The entries in the largest chunk."""
    return math.prod(map(max, chunks))


def divided(sizes: Sequence[int], most: int) -> tuple[int, ...]:
    """An axis's chunks, with those that exceed `most` cut about evenly."""
    counts = [max(-(-size // most), 1) for size in sizes]
    return tuple(
        (size + n) // count
        for size, count in zip(sizes, counts, strict=True)
        for n in reversed(range(count))
    )


def filled(chunks: Chunks) -> Chunks:
    return tuple(tuple(int(size) for size in sizes if size) for sizes in chunks)


def verified(array: Any, dtype: DType) -> Any:
    """Without its empty chunks, and with each of the others checked against what it declares."""
    chunks = filled(array.chunks)
    kept = [[n for n, size in enumerate(sizes) if size] for sizes in array.chunks]

    def task(at: Shape) -> Step:
        check = functools.partial(checked, dtype=dtype, shape=pick(chunks, at))
        return check, (array.name, *pick(kept, at))

    return build("chunk", chunks, dtype, [array], task)


def of_numpy(array: Array, chunks: Chunks) -> Any:
    """Unlike `from_array`, this neither copies nor hashes it."""
    own = spans(chunks)

    def task(at: Shape) -> Step:
        window: Any = (*(slice(span.start, span.stop) for span in pick(own, at)), ...)
        return (functools.partial(np.asarray, array[window]),)

    return build("array", chunks, array.dtype, [], task)


def regrouped(array: Any, chunks: Chunks) -> Any:
    """A reshape that leaves each entry in its chunk."""
    sources = dict(zip(places(chunks), places(array.chunks), strict=True))

    def task(at: Shape) -> Step:
        return functools.partial(_in_shape, pick(chunks, at)), (array.name, *sources[at])

    return build("reshape", chunks, array.dtype, [array], task)


def _in_shape(shape: Shape, block: Array) -> Array:
    return np.asarray(block).reshape(shape)


def reshaped(array: Any, shape: Shape) -> Any:
    """Any reshape. Dask's own would join each row that is longer than a chunk."""
    before, after = (_in_order(each, volume(array.chunks)) for each in (array.shape, shape))
    if array.ndim == 1 or all(len(sizes) == 1 for sizes in array.chunks[1:]):
        before = array.chunks
    flat = regrouped(array.rechunk(before, method="tasks"), _flat(before))
    if len(shape) == 1:
        return flat
    return regrouped(flat.rechunk(_flat(after), method="tasks"), after)


def _in_order(shape: Shape, most: int) -> Chunks:
    """Chunks that each hold consecutive entries."""
    return tuple(
        divided((size,), max(most // math.prod(shape[axis + 1 :]), 1))
        for axis, size in enumerate(shape)
    )


def _flat(chunks: Chunks) -> Chunks:
    return (tuple(map(math.prod, itertools.product(*chunks))),)
