"""Memory for large results. Faulting fresh pages in can outlast the work, so some is used again."""

import weakref

import numpy as np

from loopwise._backends.interface import Array
from loopwise._ir.types import DType, Shape

ALIGNMENT = 64  # a cache line, and what XLA needs to take a buffer over without a copy
MOST_HELD = 2**27  # bytes, whether or not arrays are using them
_MOST_BLOCKS = 32
# NumPy asks for huge pages from twice this size. Ragged ends would cost 512 page faults more.
_HUGE_PAGE = 2**21
_STEP = 2**16

# The latest blocks, each of which is free once its lease has gone. No code runs at that moment,
# since Python would discard a Ctrl-C that arrived there. Whoever removes a block owns it.
_held: dict[object, tuple[memoryview, weakref.ref[Array]]] = {}


def empty(shape: Shape, dtype: DType, size: int) -> Array:
    """`size` is in bytes."""
    is_huge = size >= 2 * _HUGE_PAGE
    size += -size % (_HUGE_PAGE if is_huge else _STEP)
    if (block := _take(size)) is None:
        alignment = _HUGE_PAGE if is_huge else ALIGNMENT
        memory = np.empty(size + alignment, np.uint8)
        block = memory[-memory.ctypes.data % alignment :][:size].data
    # The base of every view is the last array before the block, so this outlives them all.
    lease = np.frombuffer(block, np.uint8)
    if size <= MOST_HELD // 2:
        _hold(block, lease)
    return np.ndarray(shape, dtype, lease)


def _take(size: int) -> memoryview | None:
    """The latest that fits, since it is the likeliest to be in a cache."""
    for key, (block, lease) in reversed(_held.copy().items()):
        if len(block) == size and lease() is None and _held.pop(key, None) is not None:
            return block
    return None


def _hold(block: memoryview, lease: Array) -> None:
    _held[object()] = block, weakref.ref(lease)
    total = 0
    for count, (key, (each, _)) in enumerate(reversed(_held.copy().items())):
        total += len(each)
        if total > MOST_HELD or count >= _MOST_BLOCKS:
            _held.pop(key, None)
