"""Threefry-2x32 with 20 rounds (Salmon et al., 2011), on traced values or NumPy's scalars.

It only adds, shifts and xors 32-bit words, which every backend does alike and in wide vectors.
A key's counters from 0 up give its draws, and those from -1 down give further keys.
"""

from typing import Any

import numpy as np

from loopwise._ir.types import INT64, UINT64, DType
from loopwise._trace.scalars import cast
from loopwise._trace.values import from_graph, graph_value

_WORD: DType = np.dtype(np.uint32)
_PARITY = 0x1BD11BDA
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def wrapped(x: Any, dtype: DType) -> Any:
    """Cast with no check, even for one of Python's integers."""
    return from_graph(cast(graph_value(x), dtype))


def _words(x: Any) -> tuple[Any, Any]:
    return wrapped(x, _WORD), wrapped(x >> 32, _WORD)


def threefry(key: Any, counter: Any) -> Any:
    """A uint64 for each pair of int64, which broadcast. In all three, the low word is the first."""
    with np.errstate(over="ignore"):
        (k0, k1), (a, b) = _words(key), _words(counter)
        schedule = k0, k1, k0 ^ k1 ^ _PARITY
        a, b = a + k0, b + k1
        for group in range(1, 6):
            for places in _ROTATIONS[(group - 1) % 2]:
                a = a + b
                b = ((b << places) | (b >> (32 - places))) ^ a
            a, b = a + schedule[group % 3], b + (schedule[(group + 1) % 3] + group)
        return wrapped(a, UINT64) | (wrapped(b, UINT64) << 32)


def child(key: Any, number: Any) -> Any:
    """One of a key's own keys, which are counted from 0."""
    return wrapped(threefry(key, ~number), INT64)
