"""Picks and repeats entries, with the Array API's signatures."""

import operator
from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._trace import creation
from loopwise._trace.indexing import get_item, varying_shape_error
from loopwise._trace.manipulation import (
    axis_in,
    broadcast_to,
    copied,
    expand_dims,
    integers,
    reshape,
    take,
)
from loopwise._trace.values import kind_of_any, operand, shape_of, viewable


def key_along(x: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    """The key that takes these indices along one axis, and each position along the others."""
    shape, indices = shape_of(x), operand(indices)
    if kind_of_any(indices).dtype.kind not in "iu":
        raise IndexError("the indices must be an array of integers")
    if len(shape_of(indices)) != len(shape):
        raise ValueError("the indices must have as many dimensions as the array")
    axis = axis_in(axis, len(shape))
    return tuple(
        indices if n == axis else standing(creation.arange(size), n, len(shape))
        for n, size in enumerate(shape)
    )


def standing(vector: Any, axis: int, ndim: int) -> Any:
    return reshape(vector, [vector.size if n == axis else 1 for n in range(ndim)])


def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Any:
    x, axis = (reshape(operand(x), -1), 0) if axis is None else (operand(x), axis)
    return get_item(x, key_along(x, indices, axis))


def tile(x: Any, repetitions: Any, /) -> Any:
    shape, counts = shape_of(x := operand(x)), integers(repetitions)
    shape, counts = ((1,) * (max(len(shape), len(counts)) - len(s)) + s for s in (shape, counts))
    spread = reshape(x, [n for size in shape for n in (1, size)])
    tiles = broadcast_to(spread, [n for pair in zip(counts, shape, strict=True) for n in pair])
    return reshape(tiles, map(operator.mul, counts, shape), copy=True)


def known(name: str, numbers: Any) -> Any:
    """As a concrete array, for a function in which they decide a shape."""
    try:
        return np.asarray(numbers)
    except TraceError as error:
        raise varying_shape_error(name, error._blame) from None


def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Any:
    x = operand(x)
    x, axis = (reshape(x, -1), axis or 0) if axis is None or not shape_of(x) else (x, axis)
    axis = axis_in(axis, x.ndim)
    counts = known("repeat", repeats)
    if counts.shape not in ((), (1,)):
        return take(x, np.repeat(np.arange(x.shape[axis]), counts), axis)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if (count := operator.index(counts.item())) < 0:
        raise ValueError("an entry cannot be repeated a negative number of times")
    copies = broadcast_to(expand_dims(x, axis + 1), (*before, size, count, *after))
    return reshape(copies, (*before, size * count, *after), copy=True)


def meshgrid(
    *arrays: Any, indexing: str = "xy", sparse: bool = False, copy: bool = True
) -> list[Any]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij'; got {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    given = [reshape(operand(x) if copy else viewable(x), -1) for x in arrays]
    grids = [standing(x, axis, len(axes)) for x, axis in zip(given, axes, strict=True)]
    if not sparse:
        grids = [broadcast_to(grid, [given[axis].size for axis in axes]) for grid in grids]
    return list(map(copied, grids)) if copy else grids
