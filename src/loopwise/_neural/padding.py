"""Extends an array past its edges."""

from collections.abc import Sequence
from typing import Any

from loopwise import xp
from loopwise._neural.toolkit import along, full, iota

# For each of the last axes, how many entries go before it and after it. A negative count crops.
Widths = Sequence[tuple[int, int]]


def pad(x: Any, widths: Widths, value: Any = 0) -> Any:
    for axis, (before, after) in enumerate(widths, x.ndim - len(widths)):
        if before or after:
            x = _padded(x, axis, before, after, value)
    return x


def _padded(x: Any, axis: int, before: int, after: int, value: Any) -> Any:
    def border(width: int) -> Any:
        return full((*x.shape[:axis], max(width, 0), *x.shape[axis + 1 :]), value, x.dtype)

    whole = xp.concat([border(before), x, border(after)], axis=axis)
    return whole[along(axis, slice(max(-before, 0), whole.shape[axis] - max(-after, 0)))]


def extend(x: Any, widths: Widths, mode: str) -> Any:
    """Pad with the array's own entries. The modes are NumPy's "edge", "reflect" and "wrap"."""
    for axis, (before, after) in enumerate(widths, x.ndim - len(widths)):
        if before or after:
            size = x.shape[axis]
            x = x[along(axis, folded(iota(before + size + after) - before, size, mode))]
    return x


def folded(positions: Any, size: int, mode: str) -> Any:
    """Bring positions into range."""
    if mode == "edge" or size == 1:
        return xp.clip(positions, 0, size - 1)
    if mode == "wrap":
        return positions % size
    return size - 1 - xp.abs(positions % (2 * size - 2) - (size - 1))
