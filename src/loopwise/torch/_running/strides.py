"""Reads and writes any view of a storage, given only its sizes, strides and offset."""

import math
from typing import NamedTuple

from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.arrays import Key
from loopwise._ir.types import INT64, Shape
from loopwise._trace import shaping
from loopwise._trace.builder import emit


class Geometry(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def moving(self) -> list[int]:
        """The axes along which the position changes, slowest first."""
        axes = [n for n, size in enumerate(self.shape) if size > 1 and self.strides[n]]
        return sorted(axes, key=lambda n: -self.strides[n])

    @property
    def extent(self) -> int:
        """The length of the shortest storage that holds it."""
        if 0 in self.shape:
            return 0
        return self.offset + 1 + sum((self.shape[n] - 1) * self.strides[n] for n in self.moving)

    @property
    def is_dense(self) -> bool:
        """Whether it shows each position below its extent just once."""
        step = 1
        for n in reversed(self.moving):
            if self.strides[n] != step:
                return False
            step *= self.shape[n]
        return not self.offset and step == math.prod(self.shape)


def read(whole: Geometry, view: Geometry, array: Value) -> Value:
    """The entries of `view`, in a storage that is `array` when seen as the dense `whole`."""
    if 0 in view.shape:
        return shaping.full(view.shape, 0, array.type.dtype)
    source, indices, key = _access(_flat(array, whole, view.extent), view)
    return _spread(shaping.index(source, *indices, key=key), view)


def write(whole: Geometry, view: Geometry, array: Value, values: Value) -> Value:
    """The storage as a vector, with these values in the view."""
    flat = _flat(array, whole, view.extent)
    source, indices, key = _access(flat, view)
    window = [*(len(part) for part in key if part is not None)] or indices[0].type.sizes
    values = shaping.reshape(_in_order(values, view), window)
    return shaping.reshape(shaping.update(source, values, *indices, key=key), flat.type.sizes)


def _flat(array: Value, whole: Geometry, length: int) -> Value:
    """`resize_` may have made the storage longer."""
    flat = shaping.reshape(_in_order(array, whole), [array.type.size])
    missing = max(length - array.type.size, 0)
    return shaping.concat([flat, shaping.full([missing], 0, array.type.dtype)])


def _in_order(values: Value, view: Geometry) -> Value:
    """With just the moving axes. Of those that repeat a position, the first entry stands."""
    if 0 in view.shape:
        return values
    moving = view.moving
    key = tuple(range(size if n in moving else 1) for n, size in enumerate(view.shape))
    kept = shaping.reshape(shaping.index(values, key=key), [view.shape[n] for n in sorted(moving)])
    return shaping.transpose(kept, map(sorted(moving).index, moving))


def _spread(entries: Value, view: Geometry) -> Value:
    """The inverse of `_in_order`."""
    moving = view.moving
    entries = shaping.reshape(entries, [view.shape[n] for n in moving])
    entries = shaping.transpose(entries, map(moving.index, sorted(moving)))
    sizes = [size if n in moving else 1 for n, size in enumerate(view.shape)]
    return shaping.broadcast(shaping.reshape(entries, sizes), view.shape)


def _access(flat: Value, view: Geometry) -> tuple[Value, list[Value], Key]:
    """Slices of the storage folded into a grid, if there are such, and else each position."""
    grid, key, cell, rest = [], [], flat.type.size, view.offset
    for size, stride in [*((view.shape[n], view.strides[n]) for n in view.moving), (1, 1)]:
        finer = math.gcd(cell, stride)
        start, rest = divmod(rest, finer)
        step = stride // finer
        grid.append(cell // finer)
        key.append(range(start, start + (size - 1) * step + 1, step))
        cell = finer
    if all(part[-1] < size for part, size in zip(key, grid, strict=True)):
        return shaping.reshape(flat, grid), [], tuple(key)
    positions: Value = Constant(view.offset, INT64)
    for n in view.moving:
        steps = emit(op.multiply, shaping.iota(view.shape[n]), Constant(view.strides[n], INT64))
        positions = emit(op.add, shaping.reshape(positions, (*positions.type.sizes, 1)), steps)
    return flat, [positions], (None,)
