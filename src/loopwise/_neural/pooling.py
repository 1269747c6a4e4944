"""The largest entry, or the mean, of each window on the last axes."""

import math
from collections.abc import Sequence
from typing import Any

from loopwise import xp
from loopwise._ir.types import lowest
from loopwise._neural.toolkit import along, iota, quotient, reshape, resized
from loopwise._neural.windows import Slide, windows


def _on_axis(x: Any, number: int, rank: int) -> Any:
    """A vector, or a matrix of columns, as it stands among `rank` spatial axes."""
    return reshape(x, (*x.shape, *[1] * (rank - number - 1)))


def average_pool(
    x: Any, slides: Sequence[Slide], *, counts_padding: bool = False, divisor: int | None = None
) -> Any:
    rank, total, count = len(slides), x, 1
    for number, slide in enumerate(slides):
        total = xp.sum(windows(total, [slide, *[Slide(1)] * (rank - number - 1)]), axis=0)
        total = reshape(total, total.shape[-x.ndim :])
        at = slide.positions(length := x.shape[number - rank])
        start, stop = (-slide.before, length + slide.after) if counts_padding else (0, length)
        count = count * _on_axis(
            xp.count_nonzero((at >= start) & (at < stop), axis=0), number, rank
        )
    return quotient(total, xp.maximum(count, 1) if divisor is None else divisor)


def _largest(x: Any, entries: Any, places: Sequence[Any]) -> tuple[Any, Any]:
    """The first of the largest entries or else the last NaN, and its place in the flat space.

    `entries` has the axes within a window first. For each of those, `places` has the positions.
    """
    rank = len(places)
    space, within = x.shape[-rank:], tuple(range(rank))
    area = math.prod(space)
    flat, first = 0, 0
    for number, (at, length) in enumerate(zip(places, space, strict=True)):
        start = xp.min(xp.where(at >= 0, at, xp.max(at) + 1), axis=0)
        first = first * length + _on_axis(start, number, rank)
        shape = [1] * entries.ndim
        shape[number], shape[number - rank] = at.shape
        flat = flat * length + reshape(at, shape)
    flat = xp.astype(flat, xp.int32 if area < 2**29 else xp.int64)
    peak = xp.max(entries, axis=within)
    order = xp.min(
        xp.where(entries == peak, flat, xp.where(xp.isnan(entries), -flat, area)), axis=within
    )
    is_lowest = peak == lowest(x.dtype)  # as the padding is, which must not be chosen
    chosen = xp.where(is_lowest, first, xp.abs(order))
    # Reading the entry again sends all of a derivative to it, and none to those that it ties with.
    leading = x.shape[:-rank]
    is_real = chosen < area
    wanted = reshape(xp.where(is_real, chosen, 0), (*leading, math.prod(chosen.shape[-rank:])))
    values = reshape(xp.take_along_axis(reshape(x, (*leading, area)), wanted, axis=-1), peak.shape)
    return xp.where(values == peak, values, peak), chosen


def max_pool(x: Any, slides: Sequence[Slide]) -> tuple[Any, Any]:
    """The values, and their places in the flattened spatial axes."""
    places = list(map(Slide.positions, slides, x.shape[-len(slides) :]))
    return _largest(x, windows(x, slides, fill=lowest(x.dtype)), places)


def _adaptive(length: int, count: int) -> tuple[Any, Any]:
    """Columns of positions for windows that cover an axis evenly, and where those stop."""
    starts, stops = iota(count) * length // count, -(-(iota(count) + 1) * length // count)
    widest = (length + count - math.gcd(length, count) - 1) // count + 1
    return starts + iota(widest, -2), stops


def adaptive_average_pool(x: Any, shape: Sequence[int]) -> Any:
    """To this spatial shape, with windows whose sizes differ if they must."""
    rank = len(shape)
    for number, count in enumerate(shape):
        axis = number - rank
        if (length := x.shape[axis]) % count:
            at, stops = _adaptive(length, count)
            is_own = _on_axis(at < stops, number, rank)
            entries = xp.where(is_own, x[along(axis, xp.minimum(at, length - 1))], 0)
            x = quotient(xp.sum(entries, axis=axis - 1), xp.count_nonzero(is_own, axis=0))
        else:
            x = xp.mean(resized(x, axis, 1, count, length // count), axis=axis)
    return x


def adaptive_max_pool(x: Any, shape: Sequence[int]) -> tuple[Any, Any]:
    places, entries = [], x
    for number, count in enumerate(shape):
        axis = number - len(shape)
        at, stops = _adaptive(x.shape[axis], count)
        places.append(xp.minimum(at, stops - 1))  # a short window repeats its last entry
        entries = xp.moveaxis(entries[along(axis, places[-1])], axis - 1, number)
    return _largest(x, entries, places)
