"""The order of a long vector, by a merge sort."""

from typing import Any

import numpy as np

from loopwise._library.toolkit import routine
from loopwise._trace.sorting import precedes


def order(x: Any) -> Any:
    return routine("argsort", _order, x)[0]


def _order(x: Any) -> Any:
    keys, positions = x.copy(), np.zeros_like(x, np.int64)
    for k in range(len(x)):
        positions[k] = k
    width = 1
    for _ in range((len(x) - 1).bit_length()):
        keys, positions = _merged(keys, positions, width)
        width *= 2
    return positions


def _merged(keys: Any, positions: Any, width: int) -> tuple[Any, Any]:
    """Joins neighbouring runs of this width, with one trip for each entry whatever the keys."""
    size = len(keys)
    new_keys, new_positions = np.zeros_like(keys), np.zeros_like(positions)
    left = right = middle = end = 0
    for k in range(size):
        if k == end:
            left, middle, end = k, min(k + width, size), min(k + 2 * width, size)
            right = middle
        a, b = keys[min(left, size - 1)], keys[min(right, size - 1)]
        takes_right = (right < end) & ((left == middle) | precedes(b, a))
        new_keys[k] = b if takes_right else a
        new_positions[k] = positions[right if takes_right else left]
        right += int(takes_right)
        left += 1 - int(takes_right)
    return new_keys, new_positions
