"""Broadcasts a call's arrays, and finds room for its results."""

import itertools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopwise._backends import recycling
from loopwise._backends.interface import Array, Batch
from loopwise._ir.types import DType, Shape

_WORTH_ALIGNING = 4096
WORTH_RECYCLING = 2**18


def broadcast_shape(
    shapes: Sequence[Shape],
    names: Callable[[], Sequence[str | None]],
    with_cores: Sequence[Shape] | None = None,
) -> Shape:
    """An error lists those that have names, in their shapes `with_cores`."""
    shape: Shape = ()
    for own in shapes:
        if own == shape or not shape:
            shape = own
            continue
        rank = max(len(shape), len(own))
        a, b = ((1,) * (rank - len(each)) + each for each in (shape, own))
        if any(1 != m != n != 1 for m, n in zip(a, b, strict=True)):
            pairs = zip(names(), with_cores or shapes, strict=True)
            listed = (f"{name!r} has shape {tuple(x)}" for name, x in pairs if name)
            raise ValueError(f"the arguments do not broadcast: {', '.join(listed)}")
        shape = tuple(n if m == 1 else m for m, n in zip(a, b, strict=True))
    return shape


def require_addressable(shape: Shape, dtype: DType) -> int:
    """The size in bytes. NumPy would raise `ValueError` for one that is beyond any memory."""
    if (size := math.prod(shape) * dtype.itemsize) > sys.maxsize // 2:
        raise MemoryError(f"cannot allocate {size:,} bytes for {dtype} in the shape {shape}")
    return size


def empty(shape: Shape, dtype: DType) -> Array:
    size = require_addressable(shape, dtype)
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    if size >= WORTH_RECYCLING:
        return recycling.empty(shape, dtype, size)
    memory = np.empty(size + recycling.ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % recycling.ALIGNMENT)


def prepare(
    shape: Shape,
    inputs: Sequence[Array],
    shared: Sequence[Array],
    dtypes: Sequence[DType],
    out: Sequence[Array | None],
    shapes: Sequence[Shape] | None = None,
    has_cores: bool = False,
) -> Batch:
    """Allocate the results that `out` does not hold, and copy the inputs that it would clobber.

    The results have these `shapes`, or else the batch's.
    """
    shapes = [shape] * len(dtypes) if shapes is None else shapes
    outputs = [
        empty(own, dtype) if array is None else _fitting(array, own)
        for array, own, dtype in zip(out, shapes, dtypes, strict=True)
    ]
    if given := [array for array in out if array is not None]:
        if has_cores and _are_tangled(given):  # a result's memory is worked in, and read back
            raise ValueError("entries of 'out' share memory with one another")
        # A scalar is read before its place is written. The entries of a core keep no such order.
        in_order = not has_cores
        inputs = [x.copy() if any(_clobbers(o, x, in_order) for o in given) else x for x in inputs]
        shared = [x.copy() if any(_clobbers(o, x, False) for o in given) else x for x in shared]
    return Batch(shape, inputs, shared, outputs)


def read(array: Array, batch: Shape, core: Shape, start: int, stop: int) -> Array:
    """A copy of what some elements get of an array that broadcasts to `batch + core`."""
    whole = np.broadcast_to(array, batch + core)
    if core:
        rows, key = _rows(whole, batch, start, stop)
        return np.array(rows[key], array.dtype.newbyteorder("="), order="C")
    # `flat` takes at most 32 dimensions, and no array in memory has more that are not 1.
    return whole.squeeze().flat[start:stop].astype(array.dtype.newbyteorder("="))


def write(array: Array, batch: Shape, start: int, stop: int, values: Array) -> None:
    if array.ndim == len(batch):
        array.squeeze().flat[start:stop] = values
    else:
        rows, key = _rows(array, batch, start, stop)
        rows[key] = values


def _rows(array: Array, batch: Shape, start: int, stop: int) -> tuple[Array, Any]:
    """A view, and the key that picks a range of elements out of it."""
    try:
        shape = math.prod(batch), *array.shape[len(batch) :]
        return array.reshape(shape, copy=False), slice(start, stop)
    except ValueError:
        return array, np.unravel_index(np.arange(start, stop), batch)


def _fitting(array: Array, shape: Shape) -> Array:
    if array.shape != shape:
        raise ValueError(f"'out' has shape {array.shape}, but the result has shape {shape}")
    return np.asarray(array)


def _are_tangled(outputs: Sequence[Array]) -> bool:
    for array in outputs:
        extent = array.itemsize
        for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
            if size > 1 and stride < extent and array.size:
                return True
            extent += stride * (size - 1)
    pairs = itertools.combinations(outputs, 2)
    return any(_clobbers(a, b, False, if_unsure=False) for a, b in pairs)


def _clobbers(output: Array, source: Array, may_coincide: bool, if_unsure: bool = True) -> bool:
    if not np.may_share_memory(output, source):
        return False
    if may_coincide and _layout(output) == _layout(source):
        return False
    try:
        return bool(np.shares_memory(output, source, max_work=1000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return if_unsure


def _layout(array: Array) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.itemsize
