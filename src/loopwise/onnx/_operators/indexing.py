"""Operators that read or write the entries that indices pick. One out of range is an error."""

from typing import Any

import numpy as np

from loopwise import xp
from loopwise._neural.scattering import combined
from loopwise._neural.toolkit import along, full, iota, require, reshape
from loopwise._trace.manipulation import axis_in
from loopwise.onnx._operators.table import chosen, implements

_REDUCTIONS = {
    "none": None,
    "add": "sum",
    "mul": "prod",
    "max": "amax",
    "min": "amin",
    "mean": "mean",
}


def require_between(low: int, high: int, numbers: Any, what: str) -> None:
    """For numbers that may not count from the end."""
    holds = (numbers >= low) & (numbers <= high)
    require(holds, lambda n: IndexError(f"{what} must be from {low} to {high}, not {n}"), numbers)


def _key_of_elements(x: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    if indices.ndim != x.ndim:
        raise ValueError(f"indices of shape {indices.shape} do not suit the shape {x.shape}")
    axis = axis_in(axis, x.ndim)
    return tuple(
        indices if n == axis else iota(size, n, x.ndim) for n, size in enumerate(indices.shape)
    )


def _key_of_tuples(x: Any, indices: Any, batch_dims: int = 0) -> tuple[Any, ...]:
    batch = indices.shape[:batch_dims]
    suits = 0 <= batch_dims < indices.ndim and 0 < indices.shape[-1] <= x.ndim - batch_dims
    if not suits or batch != x.shape[:batch_dims]:
        raise ValueError(f"indices of shape {indices.shape} do not suit the shape {x.shape}")
    positions = (iota(size, n, indices.ndim - 1) for n, size in enumerate(batch))
    return *positions, *xp.unstack(indices, axis=-1)


def _scattered(x: Any, key: Any, updates: Any, shape: tuple[int, ...], reduction: str) -> Any:
    if updates.shape != shape:
        raise ValueError(f"the updates must have the shape {shape}, not {updates.shape}")
    reduce = chosen("reduction", reduction, _REDUCTIONS)
    if 0 in shape:
        return x
    if reduce == "mean" and x.dtype.kind != "f":
        return _whole_mean(x, key, updates)
    return combined(x, key, updates, reduce)


def _whole_mean(x: Any, key: Any, updates: Any) -> Any:
    """Quotients and remainders are added apart, since the terms' own sum may overflow."""
    counts = xp.at(full(x.shape, 1, xp.uint64 if x.dtype.kind == "u" else xp.int64))[key].add(1)
    whole = xp.at(x // counts)[key].add(updates // counts[key])
    rest = xp.at(x % counts)[key].add(updates % counts[key])
    return xp.astype(whole + rest // counts, x.dtype)


@implements("Gather")
def _gather(x: Any, indices: Any, *, axis: int) -> Any:
    return x[along(axis_in(axis, x.ndim), indices)]


@implements("GatherElements")
def _gather_elements(x: Any, indices: Any, *, axis: int) -> Any:
    return x[_key_of_elements(x, indices, axis)]


@implements("GatherND")
def _gather_tuples(x: Any, indices: Any, *, batch_dims: int) -> Any:
    return x[_key_of_tuples(x, indices, batch_dims)]


@implements("ScatterElements", "Scatter")
def _scatter_elements(
    x: Any, indices: Any, updates: Any, *, axis: int, reduction: str = "none"
) -> Any:
    return _scattered(x, _key_of_elements(x, indices, axis), updates, indices.shape, reduction)


@implements("ScatterND")
def _scatter_tuples(x: Any, indices: Any, updates: Any, *, reduction: str = "none") -> Any:
    if indices.shape[-1:] == (0,):  # each tuple stands for the whole tensor
        first = full((*indices.shape[:-1], 1), 0, xp.int64)
        return _scatter_tuples(x[None], first, updates, reduction=reduction)[0]
    key = _key_of_tuples(x, indices)
    return _scattered(x, key, updates, indices.shape[:-1] + x.shape[len(key) :], reduction)


@implements("TensorScatter")
def _write_cache(cache: Any, update: Any, starts: Any = None, *, axis: int, mode: str) -> Any:
    if not (axis := axis_in(axis, cache.ndim)):
        raise ValueError("the axis cannot be that of the batch")
    size, length = cache.shape[axis], update.shape[axis]
    starts = reshape(np.int64(0) if starts is None else starts, (-1, 1))
    positions = starts + iota(length)
    if chosen("mode", mode, {"linear": False, "circular": True}):
        positions = positions % size
    else:
        require_between(0, size - length, starts, "a write index")
    cache, update = (xp.moveaxis(each, axis, 1) for each in (cache, update))
    key, shape = (iota(len(cache), -2), positions), (len(cache), length, *cache.shape[2:])
    return xp.moveaxis(_scattered(cache, key, update, shape, "none"), 1, axis)


@implements("ReverseSequence")
def _reverse_sequence(x: Any, lengths: Any, *, batch_axis: int, time_axis: int) -> Any:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError("the axes of the batch and of time must be 0 and 1")
    require_between(0, x.shape[time_axis], lengths, "a length")
    times, rows = (iota(x.shape[axis], axis, 2) for axis in (time_axis, batch_axis))
    lengths = reshape(lengths, rows.shape)
    times = xp.where(times < lengths, lengths - 1 - times, times)
    return x[rows, times] if time_axis else x[times, rows]


@implements("Compress", static="condition")
def _compress(x: Any, condition: Any, *, axis: int | None) -> Any:
    if axis is None:
        x, axis = reshape(x, (-1,)), 0
    return _gather(x, np.flatnonzero(condition), axis=axis)


@implements("NonZero", static="x")
def _nonzero(x: Any) -> Any:
    return np.argwhere(x).T.astype(np.int64)
