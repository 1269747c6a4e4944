"""Memory for large results. Faulting fresh pages in can outlast the work, so some is used again."""

import collections
from typing import Any, NamedTuple

import numpy as np

from loopwise._backends.interface import Array
from loopwise._ir.types import DType, Shape

MOST_HELD = 2**26  # bytes that no array is using
# NumPy asks for huge pages from twice this size. Ragged ends would cost 512 page faults more.
_HUGE_PAGE = 2**21
_STEP = 2**16


class _Block(NamedTuple):
    size: int
    address: int
    memory: Array


# A lease can end in any thread, and between any two instructions, so there can be no lock. Each
# step on a deque is atomic, and whoever removes a block owns it.
_spare: collections.deque[_Block] = collections.deque()


class _Lease:
    """The base of a result, and so of every view of it."""

    __slots__ = ("__array_interface__", "_block")

    def __init__(self, block: _Block, shape: Shape, dtype: DType) -> None:
        self._block = block
        self.__array_interface__: dict[str, Any] = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": (block.address, False),
        }

    def __del__(self, spare: collections.deque[_Block] = _spare, most: int = MOST_HELD) -> None:
        # The module's names may be gone by now, if the interpreter is exiting.
        if self._block.size <= most:
            spare.append(self._block)
            while sum([block.size for block in spare.copy()]) > most:
                try:
                    spare.popleft()
                except IndexError:
                    break


def empty(shape: Shape, dtype: DType, size: int) -> Array:
    """`size` is in bytes."""
    step = _HUGE_PAGE if size >= 2 * _HUGE_PAGE else _STEP
    size += -size % step
    block = _take(size)
    if block is None:
        alignment = step if step == _HUGE_PAGE else 64
        memory = np.empty(size + alignment, np.uint8)
        address = memory.ctypes.data
        block = _Block(size, address + -address % alignment, memory)
    return np.asarray(_Lease(block, shape, dtype))


def _take(size: int) -> _Block | None:
    """The latest that fits, since it is the likeliest to be in a cache."""
    passed = []
    try:
        while (block := _spare.pop()).size != size:
            passed.append(block)
    except IndexError:
        return None
    finally:
        _spare.extend(reversed(passed))
    return block
