"""Builds a Dask array from a task for each of its blocks."""

import itertools
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from loopwise._hosts.dask.chunks import Chunks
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
