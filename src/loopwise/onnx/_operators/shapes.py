"""Operators that read a shape, or arrange entries without looking at them."""

import itertools
import math
from typing import Any

import numpy as np

from loopwise import xp
from loopwise._neural.toolkit import along, reshape
from loopwise._trace import gathering, manipulation
from loopwise._trace.elementwise import common_shape
from loopwise._trace.manipulation import axes_in, axis_in
from loopwise.onnx._operators.table import chosen, implements


def listed(numbers: Any) -> list[int]:
    """An attribute or a static input, as Python's integers."""
    return [int(number) for number in np.ravel(numbers)]


@implements("Shape")
def _shape(x: Any, *, start: int = 0, end: int | None = None) -> Any:
    return np.array(x.shape[start:end], np.int64)


@implements("Size")
def _size(x: Any) -> Any:
    return np.int64(math.prod(x.shape))


@implements("Reshape", static="shape")
def _reshape(x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    sizes = listed(shape)
    if min(sizes, default=0) < -1 or (not allowzero and 0 in sizes[x.ndim :]):
        raise ValueError(f"a tensor of shape {x.shape} cannot take the shape {sizes}")
    return reshape(x, sizes if allowzero else [size or x.shape[n] for n, size in enumerate(sizes)])


@implements("Flatten")
def _flatten(x: Any, *, axis: int) -> Any:
    if abs(axis) > x.ndim:
        raise ValueError(f"axis {axis} is out of range for the shape {x.shape}")
    return reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@implements("Squeeze", static="axes")
def _squeeze(x: Any, axes: Any = None) -> Any:
    return manipulation.squeeze(x, None if axes is None else tuple(listed(axes)))


@implements("Unsqueeze", static="axes")
def _unsqueeze(x: Any, axes: Any) -> Any:
    return manipulation.expand_dims(x, tuple(listed(axes)))


@implements("Transpose")
def _transpose(x: Any, *, perm: tuple[int, ...] | None) -> Any:
    return manipulation.permute_dims(x, perm)


@implements("Expand", static="shape")
def _expand(x: Any, shape: Any) -> Any:
    return manipulation.broadcast_to(x, common_shape([x.shape, tuple(listed(shape))]))


@implements("Tile", static="repeats")
def _tile(x: Any, repeats: Any) -> Any:
    counts = listed(repeats)
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise ValueError(f"a tensor of shape {x.shape} cannot be repeated {counts} times")
    return gathering.tile(x, counts)


@implements("Concat")
def _concat(*parts: Any, axis: int) -> Any:
    return manipulation.concat(parts, axis)


@implements("Split", static="split")
def _split(
    x: Any, split: Any = None, *, axis: int, num_outputs: int | None = None, outputs: int
) -> Any:
    size = x.shape[axis := axis_in(axis, x.ndim)]
    if split is not None:
        lengths = listed(split)
    elif num_outputs is None:
        lengths = [size // outputs] * outputs
    else:
        longest = -(-size // outputs)
        lengths = [*[longest] * (outputs - 1), size - longest * (outputs - 1)]
    are_as_many = len(lengths) == outputs and num_outputs in (None, outputs)
    if not are_as_many or sum(lengths) != size or min(lengths) < 0:
        raise ValueError(f"{size} entries cannot be split into {outputs} parts of {lengths}")
    bounds = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return tuple(x[along(axis, slice(*pair))] for pair in bounds)


@implements("Slice", static=("starts", "ends", "axes", "steps"))
def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    count = np.size(starts)
    axes = axes_in(tuple(range(count) if axes is None else listed(axes)), x.ndim)
    steps = [1] * count if steps is None else listed(steps)
    if not count == np.size(ends) == len(axes) == len(steps):
        raise ValueError("starts, ends, axes and steps differ in length")
    for axis, start, end, step in zip(axes, listed(starts), listed(ends), steps, strict=True):
        # Going backwards from before the first entry takes that entry, where Python takes none.
        size = x.shape[axis]
        step = max(min(step, size + 1), -size - 1)
        x = x[along(axis, slice(max(start, -size), end, step))]
    return x


@implements("Trilu")
def _triangle(x: Any, k: Any = None, *, upper: int) -> Any:
    return (xp.triu if upper else xp.tril)(x, k=0 if k is None else reshape(k, ()))


def _block_order(mode: str, blocksize: int) -> tuple[int, ...]:
    """Where the axes of (batch, channel, row, row in a block, column, column in a block) go."""
    if blocksize < 1:
        raise ValueError(f"the blocksize is {blocksize}")
    return chosen("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})


@implements("SpaceToDepth")
def _space_to_depth(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    order, (batch, channels, rows, columns) = _block_order(mode, blocksize), x.shape
    rows, columns = rows // blocksize, columns // blocksize
    blocks = reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    return reshape(xp.permute_dims(blocks, order), (batch, channels * blocksize**2, rows, columns))


@implements("DepthToSpace")
def _depth_to_space(x: Any, *, blocksize: int, mode: str) -> Any:
    order, (batch, depth, rows, columns) = _block_order(mode, blocksize), x.shape
    sizes = batch, depth // blocksize**2, rows, blocksize, columns, blocksize
    blocks = xp.permute_dims(reshape(x, [sizes[n] for n in order]), listed(np.argsort(order)))
    return reshape(blocks, (*sizes[:2], rows * blocksize, columns * blocksize))
