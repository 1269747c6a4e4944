"""Broadcasts a call's arrays, and finds room for its results."""

import math
import sys
from collections.abc import Callable, Sequence

import numpy as np

from loopwise._backends.interface import Array, Batch
from loopwise._ir.types import DType

_ALIGNMENT = 64  # a cache line, and what XLA needs to take a buffer over without a copy
_WORTH_ALIGNING = 4096
# NumPy asks for huge pages from twice this size. Ragged ends would cost 512 page faults more.
_HUGE_PAGE = 2**21


def broadcast_shape(
    shapes: Sequence[tuple[int, ...]],
    names: Callable[[], Sequence[str | None]],
    with_cores: Sequence[tuple[int, ...]] | None = None,
) -> tuple[int, ...]:
    """An error lists those that have names, in their shapes `with_cores`."""
    shape: tuple[int, ...] = ()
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


def empty(shape: tuple[int, ...], dtype: DType) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if size > sys.maxsize // 2:  # for which NumPy would raise ValueError
        raise MemoryError(f"cannot allocate {size:,} bytes for {dtype} in the shape {shape}")
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    alignment = _HUGE_PAGE if size >= 2 * _HUGE_PAGE else _ALIGNMENT
    memory = np.empty(size + -size % alignment + alignment, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % alignment)


def prepare(
    shape: tuple[int, ...],
    inputs: Sequence[Array],
    shared: Sequence[Array],
    dtypes: Sequence[DType],
    out: Sequence[Array | None],
    shapes: Sequence[tuple[int, ...]] | None = None,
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
        # A scalar is read before its place is written. The entries of a core keep no such order.
        in_order = not has_cores
        inputs = [x.copy() if any(_clobbers(o, x, in_order) for o in given) else x for x in inputs]
        shared = [x.copy() if any(_clobbers(o, x, False) for o in given) else x for x in shared]
    return Batch(shape, inputs, shared, outputs)


def _fitting(array: Array, shape: tuple[int, ...]) -> Array:
    if array.shape != shape:
        raise ValueError(f"'out' has shape {array.shape}, but the result has shape {shape}")
    return np.asarray(array)


def _clobbers(output: Array, source: Array, may_coincide: bool) -> bool:
    if not np.may_share_memory(output, source):
        return False
    if may_coincide and _layout(output) == _layout(source):
        return False
    try:
        return bool(np.shares_memory(output, source, max_work=1000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _layout(array: Array) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.itemsize
