"""Memory for large results. Faulting fresh pages in can outlast the work, so some is used again."""

import collections
import contextlib
import weakref

import numpy as np

from loopwise._backends.interface import Array
from loopwise._ir.types import DType, Shape

ALIGNMENT = 64  # a cache line, and what XLA needs to take a buffer over without a copy
MOST_HELD = 2**26  # bytes that no array is using
# NumPy asks for huge pages from twice this size. Ragged ends would cost 512 page faults more.
_HUGE_PAGE = 2**21
_STEP = 2**16

# A block can come back in any thread, and between any two instructions, so there can be no lock.
# Each step on a deque is atomic, and whoever removes a block owns it.
_spare: collections.deque[memoryview] = collections.deque()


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
    if size <= MOST_HELD:
        weakref.finalize(lease, _give_back, block).atexit = False
    return np.ndarray(shape, dtype, lease)


def _take(size: int) -> memoryview | None:
    """The latest that fits, since it is the likeliest to be in a cache."""
    passed = []
    try:
        while len(block := _spare.pop()) != size:
            passed.append(block)
    except IndexError:
        return None
    finally:
        _spare.extend(reversed(passed))
    return block


def _give_back(block: memoryview) -> None:
    _spare.append(block)
    with contextlib.suppress(IndexError):
        while sum(map(len, _spare.copy())) > MOST_HELD:
            _spare.popleft()
