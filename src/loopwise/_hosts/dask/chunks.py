"""Aligns the chunks of a call's operands, and checks that each is what its array promised."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np

from loopwise._backends.interface import Array
from loopwise._backends.kernel import Kernel
from loopwise._hosts import numpy
from loopwise._ir.types import DType, Shape

Chunks: TypeAlias = tuple[tuple[int, ...], ...]


def common(kernel: Kernel, arrays: Sequence[Any]) -> Chunks:
    """The batch's chunks. Each lies within one chunk of every operand."""
    shapes = [array.shape for array in arrays]
    return _common(kernel.batch_shape(shapes), arrays, kernel.batch_dimensions(shapes))


def lazy_positions(shape: Shape, arrays: Sequence[Any], batches: Sequence[Shape]) -> Any:
    """Each entry's place in C's order, cut like these arrays. No task needs the whole."""
    if not shape:
        return np.zeros((), np.int64)
    pairs: list[Any] = []
    for axis, sizes in enumerate(_common(shape, arrays, batches)):
        steps = da.arange(shape[axis], chunks=(sizes,), dtype=np.int64)
        pairs += steps * math.prod(shape[axis + 1 :]), (axis,)
    meta = np.empty((0,) * len(shape), np.int64)
    return da.blockwise(_outer_sum, tuple(range(len(shape))), *pairs, align_arrays=False, meta=meta)


def _outer_sum(*vectors: Array) -> Any:
    return functools.reduce(np.add.outer, vectors)


def _common(batch: Shape, arrays: Sequence[Any], batches: Sequence[Shape]) -> Chunks:
    found: list[set[tuple[int, ...]]] = [set() for _ in batch]
    for array, own in zip(arrays, batches, strict=True):
        if isinstance(array, da.Array):
            for axis, sizes in enumerate(array.chunks[: len(own)], len(batch) - len(own)):
                if sum(sizes) == batch[axis]:
                    found[axis].add(tuple(map(int, sizes)))
    return tuple(map(_refined, found, map(int, batch)))


def _refined(choices: set[tuple[int, ...]], size: int) -> tuple[int, ...]:
    if size <= 1:  # in one chunk, such an axis can broadcast
        return (size,)
    if len(choices) == 1:
        return next(iter(choices))
    edges = sorted({0, size}.union(*map(itertools.accumulate, choices)))
    return tuple(stop - start for start, stop in itertools.pairwise(edges))


def aligned(array: Any, batch: Chunks, core: Shape) -> Any:
    """As a Dask array that is cut like the batch, apart from its core and where it broadcasts."""
    own = array.shape[: array.ndim - len(core)]
    pairs = zip(own, batch[len(batch) - len(own) :], strict=True)
    wanted = (*((1,) if size == 1 else sizes for size, sizes in pairs), *((n,) for n in core))
    return rechunked(array, wanted) if isinstance(array, da.Array) else cut(array, wanted)


def rechunked(array: Any, chunks: Chunks) -> Any:
    if array.chunks == chunks:
        return array
    if not array.size:  # Dask would leave it as it is
        return da.zeros(array.shape, dtype=array.dtype, chunks=chunks)
    return array.rechunk(chunks)


def cut(array: Array, chunks: Chunks | str) -> Any:
    """A Dask array of a copy. Dask names it by its memory, as if that were in C's order."""
    return da.from_array(np.asarray(array, order="C"), chunks=chunks)


def require_plain(chunk: object, subject: str) -> None:
    if isinstance(chunk, np.ma.MaskedArray):
        raise TypeError(f"{subject} are masked arrays; fill them first, with da.ma.filled")
    if not isinstance(chunk, np.generic | int | float) and not numpy.is_plain_subclass(chunk):
        raise TypeError(
            f"{subject} are of the class {numpy.class_name(chunk)}; "
            "make them NumPy's arrays first, with map_blocks"
        )


def checked(chunk: Any, dtype: DType, shape: Shape) -> Array:
    """Dask takes on trust what `map_blocks` and the like are told. Machine code cannot."""
    require_plain(chunk, "some chunks of a Dask array")
    array = np.asarray(chunk)
    if array.shape != shape:
        raise ValueError(
            f"a chunk has the shape {array.shape}, where its Dask array declares {shape}; "
            "correct the chunks= of the step that made it"
        )
    if array.dtype == dtype:
        return array
    if array.size and not np.can_cast(array.dtype, dtype):
        raise TypeError(
            f"a chunk has the dtype {array.dtype}, where its Dask array declares {dtype}; "
            "correct the dtype= of the step that made it"
        )
    return array.astype(dtype)
