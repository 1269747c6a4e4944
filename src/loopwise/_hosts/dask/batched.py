"""A kernel as `Blockwise` layers, which Dask can fuse with their neighbours.

A block's index is the batch's axes, and then the core's, each of which is in one chunk.
"""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.blockwise import blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep

from loopwise._backends.interface import Array
from loopwise._backends.kernel import Kernel
from loopwise._hosts.dask import chunks
from loopwise._hosts.dask.chunks import Chunks
from loopwise._hosts.dask.tasks import Task
from loopwise._ir.types import FLOAT64, DType, Shape

_SMALL = 1024  # bytes, which cost each task less to carry than to fetch


class _Operand(NamedTuple):
    array: Any
    core_rank: int


def run(kernel: Kernel, arrays: Sequence[Any]) -> list[Any]:
    """One task for each chunk of the batch, which gets its cores and tables whole."""
    batch, dtypes = chunks.common(kernel, arrays), kernel.output_dtypes
    shapes = [tuple(map(int, array.shape)) for array in arrays]
    own = kernel.batch_dimensions(shapes)
    # The axes along which each result is a sum of several tasks' parts.
    across = [() if n is None else _cut_and_broadcast(own[n], batch) for n in kernel.summed_to]
    kernel = kernel.with_dtypes(
        [type.dtype for type in kernel.input_types],
        [FLOAT64 if axes else dtype for axes, dtype in zip(across, dtypes, strict=True)],
    )
    carried, operands = dict[int, Array](), list[_Operand]()
    for position, (array, type) in enumerate(zip(arrays, kernel.input_types, strict=True)):
        if not isinstance(array, da.Array) and not own[position] and array.nbytes <= _SMALL:
            carried[position] = np.array(array, order="C")
            continue
        operand = _Operand(chunks.aligned(array, batch, type.sizes), len(type.shape))
        operands.append(_as_one_block(operand) if batch and not own[position] else operand)

    task = Task.of(kernel, [len(shape) for shape in shapes])
    block = _Block(task, carried, tuple(own))
    name = re.sub(r"\W+", "_", kernel.name).strip("_")
    cuts = [
        (*(batch if like is None else _as_parts(own[like], batch)), *((n,) for n in type.sizes))
        for type, like in zip(kernel.output_types, kernel.summed_to, strict=True)
    ]
    if len(cuts) == 1:
        results = [_layer(name, block, operands, batch, cuts[0], kernel.output_dtypes[0])]
    else:
        rank = max((each.core_rank for each in operands), default=0)
        together = _layer(name, block, operands, batch, (*batch, *[(1,)] * rank), np.dtype(object))
        results = [
            _layer(f"{name}_{n}", _Part(n), [_Operand(together, rank)], batch, cut, dtype)
            for n, (cut, dtype) in enumerate(zip(cuts, kernel.output_dtypes, strict=True))
        ]
    return [
        result if like is None else _summed(result, axes, arrays[like], dtype)
        for result, like, axes, dtype in zip(results, kernel.summed_to, across, dtypes, strict=True)
    ]


def _padded(own: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(own)) + own


def _cut_and_broadcast(own: Shape, batch: Chunks) -> Shape:
    sizes = _padded(own, len(batch))
    return tuple(axis for axis, cut in enumerate(batch) if sizes[axis] == 1 and len(cut) > 1)


def _as_parts(own: Shape, batch: Chunks) -> Chunks:
    """The chunks of a sum to these batch dimensions, while each task has only its own terms."""
    pairs = zip(_padded(own, len(batch)), batch, strict=True)
    return tuple((1,) * len(cut) if size == 1 else cut for size, cut in pairs)


def _summed(parts: Any, axes: Shape, like: Any, dtype: DType) -> Any:
    if axes:
        parts = da.reduction(
            parts,
            _total,
            functools.partial(_total, to=dtype),
            combine=_total,
            axis=axes,
            keepdims=True,
            dtype=dtype,
            name="total",
            meta=np.empty((0,) * parts.ndim, dtype),
        )
    total = parts[(0,) * (parts.ndim - like.ndim)]
    return chunks.rechunked(total, like.chunks) if isinstance(like, da.Array) else total


def _total(parts: Array, axis: Shape, keepdims: bool, to: DType = FLOAT64) -> Any:
    with np.errstate(all="ignore"):
        return np.sum(parts, axis, FLOAT64, keepdims=keepdims).astype(to)


def _as_one_block(operand: _Operand) -> _Operand:
    """A table with no axes, as far as Dask can see. Axes that a result lacks would stop fusion."""
    if not operand.core_rank:
        return operand
    return _Operand(_layer("table", _Part(None), [operand], (), (), np.dtype(object)), 0)


def _layer(
    label: str,
    function: Callable[..., Any],
    operands: Sequence[_Operand],
    batch: Chunks,
    cut: Chunks,
    dtype: DType,
) -> Any:
    """The array whose chunks are `function(window of the batch, *the operands' chunks)`."""
    rank, inputs = len(batch), [each.array for each in operands]
    name = f"{label}-{tokenize(function, [each.name for each in inputs], batch, cut)}"
    pairs: list[Any] = [ArraySliceDep(batch), tuple(range(rank))] if batch else [None, None]
    for array, core_rank in operands:
        pairs += array.name, tuple(range(rank + core_rank - array.ndim, rank + core_rank))
    first_new = rank + max((each.core_rank for each in operands), default=0)
    layer = blockwise(
        function,
        name,
        tuple(range(len(cut))),
        *pairs,
        numblocks={each.name: each.numblocks for each in inputs},
        new_axes=dict.fromkeys(range(first_new, len(cut)), 1),
    )
    graph = HighLevelGraph.from_collections(name, layer, dependencies=inputs)
    return da.Array(graph, name, cut, meta=np.empty((0,) * len(cut), dtype))


def _unwrapped(block: Any) -> Any:
    """Dask gives a list for each axis that the result does not have."""
    while type(block) is list and len(block) == 1:
        (block,) = block
    return block


@dataclass(frozen=True)
class _Part:
    """One of a task's results, or all of a block."""

    position: int | None

    def __call__(self, window: object, block: Any) -> Any:
        whole = _unwrapped(block)
        return whole if self.position is None else whole[self.position]

    def __dask_tokenize__(self) -> object:
        return "part", self.position


@dataclass(frozen=True, eq=False)
class _Block:
    """Runs one chunk of the batch. Several results are given as a tuple."""

    task: Task
    carried: dict[int, Array]  # the inputs that are not in the graph, by position
    batch_dimensions: tuple[Shape, ...]  # of each whole input

    def __call__(self, window: Sequence[slice] | None, *blocks: Any) -> Any:
        kernel, given, window = self.task.kernel, iter(blocks), window or ()
        shape = tuple(each.stop - each.start for each in window)
        inputs = []
        for n, (type, own) in enumerate(
            zip(kernel.input_types, self.batch_dimensions, strict=True)
        ):
            chunk = self.carried[n] if n in self.carried else _unwrapped(next(given))
            pairs = zip(own, shape[len(shape) - len(own) :], strict=True)
            sizes = (1 if whole == 1 else size for whole, size in pairs)
            chunk = chunks.checked(chunk, type.dtype, (*sizes, *type.sizes))
            # Code is compiled for the strides of cores, which could differ in every chunk.
            inputs.append(np.ascontiguousarray(chunk) if own and type.shape else chunk)
        outputs = self.task(*inputs, origin=tuple(each.start for each in window))
        results = tuple(
            output.reshape(_padded(output.shape, len(shape) + len(type.shape)))[()]
            for output, type in zip(outputs, kernel.output_types, strict=True)
        )
        return results[0] if len(results) == 1 else results

    def __dask_tokenize__(self) -> object:
        carried = [(n, x.dtype.str, x.tobytes()) for n, x in self.carried.items()]
        return self.task.__dask_tokenize__(), carried, self.batch_dimensions
