"""Reads an array between its entries, which lie at the whole coordinates."""

import math
from typing import Any

from loopwise import xp
from loopwise._api.rules.stop import stop_gradient
from loopwise._neural.toolkit import along, iota, reshape

# The entries that a coordinate is read from: for each, its position as a float, and its weight.
Taps = list[tuple[Any, Any]]

SLOPE = -0.75  # the usual one for the cubic kernel


def linear_taps(coordinates: Any) -> Taps:
    below = stop_gradient(xp.floor(coordinates))
    return [(below, 1 - (coordinates - below)), (below + 1, coordinates - below)]


def cubic_taps(coordinates: Any, a: float) -> Taps:
    below = stop_gradient(xp.floor(coordinates))
    t = coordinates - below
    weights = [_far(t + 1, a), _near(t, a), _near(1 - t, a), _far(2 - t, a)]
    return [(below + step, weight) for step, weight in enumerate(weights, -1)]


def _near(distance: Any, a: float) -> Any:
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def _far(distance: Any, a: float) -> Any:
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a


def triangle(distance: Any) -> Any:
    return xp.maximum(1 - distance, 0)


def cubic(distance: Any, a: float) -> Any:
    """Keys's kernel, whose slope at 1 is `a`."""
    return xp.where(distance < 1, _near(distance, a), xp.where(distance < 2, _far(distance, a), 0))


def picked(x: Any, axis: int, positions: Any) -> Any:
    """Past the edges, their entries go on."""
    return x[along(axis, xp.astype(xp.clip(positions, 0, x.shape[axis] - 1), xp.int64))]


def resampled(x: Any, axis: int, taps: Taps) -> Any:
    """Along an axis that is counted from the end, at a vector of coordinates."""
    ones = [1] * (-axis - 1)
    terms = (picked(x, axis, at) * reshape(weight, (-1, *ones)) for at, weight in taps)
    return sum(terms, next(terms))


def filtered(
    x: Any,
    axis: int,
    coordinates: Any,
    kernel: Any,
    radius: float,
    width: float,
    *,
    extends: bool = False,
) -> Any:
    """With a kernel that is stretched by `width`, against aliasing.

    It is cut off at the edges, unless it `extends` their entries.
    """
    length, reach = x.shape[axis], radius * width
    steps = xp.astype(iota(2 * math.ceil(reach) + 1, -2), coordinates.dtype)
    first = xp.floor(coordinates - reach + 1)
    at = (first if extends else xp.maximum(first, 0)) + steps
    is_read = (extends | (at < length)) & (at <= coordinates + reach)
    weights = xp.where(is_read, kernel(xp.abs(at - coordinates) / width), 0)
    weights = xp.astype(weights / xp.sum(weights, axis=0), x.dtype)
    weights, is_read = (reshape(a, (*a.shape, *[1] * (-axis - 1))) for a in (weights, is_read))
    return xp.sum(xp.where(is_read, picked(x, axis, at), 0) * weights, axis=axis - 1)
