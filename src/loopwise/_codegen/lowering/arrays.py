"""The three forms that an array takes while it is lowered: scalars, memory, or a formula."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loopwise._codegen.lowering.ranges import Position
from loopwise._codegen.lowering.writer import Index, Writer
from loopwise._codegen.memory import Access, Allocate, Load, Store
from loopwise._ir.graph import Undefined, Value
from loopwise._ir.types import DType, Shape

Scalars: TypeAlias = np.ndarray[Any, Any]  # of graph values

_LARGEST_BUFFER = 2**56  # beyond any address space, and far from where offsets would wrap


class Axis(NamedTuple):
    """Where an axis of an array goes when that is rearranged."""

    start: Position = Position()
    follows: int | None = None  # the axis of the result that moves along it
    step: int = 1


@dataclass(frozen=True)
class View:
    """Entries in memory. Without a memory, each entry is its own offset."""

    memory: Value | None
    dtype: DType
    shape: Shape
    strides: Shape  # 0 for an axis of length 1, so that equal views compare equal
    offset: Position = field(default_factory=Position)

    depth = 0

    @classmethod
    def of(
        cls, memory: Value | None, dtype: DType, shape: Shape, strides: Shape | None = None
    ) -> "View":
        strides = packed_strides(shape, dtype.itemsize) if strides is None else strides
        return cls(memory, dtype, shape, _without_unused(shape, strides))

    @property
    def reads(self) -> frozenset["View | Value"]:
        return frozenset([self] if self.memory else [])

    def place(self, index: Iterable[Position]) -> Position:
        return sum((n * stride for n, stride in zip(index, self.strides, strict=True)), self.offset)

    def at(self, w: Writer, index: Index) -> Value:
        if self.memory is None:
            return w.value(self.place(index))
        return self._access(w, Load, self.place(index), [0], [])[0]

    def put(self, w: Writer, index: Index, value: Value, how: type[Access] = Store) -> None:
        if not isinstance(value, Undefined):
            self._access(w, how, self.place(index), [0], [value])

    def scalars(self, w: Writer) -> Scalars:
        offsets = self._offsets()
        if self.memory is None:
            return pack([w.value(self.offset + Position(n)) for n in offsets], self.shape)
        distinct = sorted(set(offsets))
        loaded = dict(zip(distinct, self._access(w, Load, self.offset, distinct, []), strict=True))
        return pack([loaded[offset] for offset in offsets], self.shape)

    def put_all(self, w: Writer, scalars: Scalars, how: type[Access] = Store) -> None:
        pairs = zip(self._offsets(), scalars.flat, strict=True)
        written = {offset: x for offset, x in pairs if not isinstance(x, Undefined)}
        offsets = sorted(written)
        self._access(w, how, self.offset, offsets, [written[offset] for offset in offsets])

    def _offsets(self) -> list[int]:
        offsets = [0]
        for size, stride in zip(self.shape, self.strides, strict=True):
            offsets = [offset + n * stride for offset in offsets for n in range(size)]
        return offsets

    def _access(
        self, w: Writer, how: type[Access], at: Position, offsets: list[int], values: list[Value]
    ) -> Sequence[Value]:
        assert self.memory
        node = how(
            inputs=[self.memory, *(var for var, _ in at.terms), *values],
            dtype=self.dtype,
            strides=tuple(factor for _, factor in at.terms),
            offsets=tuple(at.constant + offset for offset in offsets),
        )
        return w.append(node) if offsets else []

    def rearranged(self, shape: Shape, axes: Sequence[Axis]) -> "View":
        strides = [0] * len(shape)
        for axis, stride in zip(axes, self.strides, strict=True):
            if axis.follows is not None:
                strides[axis.follows] += axis.step * stride
        offset = self.place(axis.start for axis in axes)
        return replace(self, shape=shape, strides=_without_unused(shape, strides), offset=offset)

    def reshaped(self, shape: Shape) -> "View | None":
        runs: list[tuple[int, int]] = []  # the lengths and strides of as few axes as will do
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == size * stride and size > 1:
                runs[-1] = runs[-1][0] * size, stride
            elif size > 1:
                runs.append((size, stride))
        strides = []
        for size in shape:
            length, stride = runs.pop(0) if size > 1 else (1, 0)
            if length % size:
                return None
            strides.append(length // size * stride)
            if length > size:
                runs.insert(0, (length // size, stride))
        return replace(self, shape=shape, strides=tuple(strides))


class Entries:
    """A scalar for each entry. They are put in memory too, if a traced index needs that."""

    reads: frozenset[View | Value] = frozenset()
    depth = 0

    def __init__(self, w: Writer, dtype: DType, values: Scalars, home: View | None = None) -> None:
        self.dtype, self.values, self._home, self._block = dtype, values, home, w.nodes
        self.shape: Shape = values.shape

    def home(self, w: Writer) -> View:
        if self._home is None:
            with w.back_in(self._block):  # and not on each trip of the loop that asks
                self._home = allocate(w, self.dtype, self.shape)
                self._home.put_all(w, self.values)
        return self._home

    def at(self, w: Writer, index: Index) -> Value:
        if any(position.terms for position in index):
            return self.home(w).at(w, index)
        entry: Value = self.values[tuple(position.constant for position in index)]
        return entry

    def scalars(self, w: Writer) -> Scalars:
        return self.values


class Formula:
    """Entries that are computed where they are used, from the same entries of its operands.

    It `reads` each view at the index that it is asked for, and each bare memory anywhere.
    """

    def __init__(
        self,
        dtype: DType,
        shape: Shape,
        combine: Callable[..., Value],
        operands: Sequence["Array"] = (),
        gathers: "Array | None" = None,  # an array that `combine` reads for itself
    ) -> None:
        self.dtype, self.shape, self.combine = dtype, shape, combine
        self.operands, self.gathers = operands, gathers
        others = memories(gathers) if gathers else ()
        self.reads: frozenset[View | Value] = frozenset(others).union(*(x.reads for x in operands))
        sources = [*operands, gathers] if gathers else operands
        self.depth: int = max((x.depth + 1 for x in sources), default=0)

    def at(self, w: Writer, index: Index) -> Value:
        return w.once((self, index), lambda: self.combine(*(x.at(w, index) for x in self.operands)))

    def scalars(self, w: Writer) -> Scalars:
        indices = (tuple(map(Position, index)) for index in np.ndindex(self.shape))
        return pack([self.at(w, index) for index in indices], self.shape)


Array: TypeAlias = View | Entries | Formula


def packed_strides(shape: Shape, item_size: int) -> Shape:
    return tuple(item_size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _without_unused(shape: Shape, strides: Sequence[int]) -> Shape:
    return tuple(stride * (size > 1) for size, stride in zip(shape, strides, strict=True))


def pack(values: Sequence[Value], shape: Shape) -> Scalars:
    return np.fromiter(values, object, len(values)).reshape(shape)


def size_of(x: Array) -> int:
    return math.prod(x.shape)


def memories(x: Array) -> set[Value]:
    found = (each.memory if isinstance(each, View) else each for each in x.reads)
    return {memory for memory in found if memory}


def collides(x: Array, targets: Iterable[View]) -> bool:
    """Whether writing these, one index at a time, could change an entry of `x` yet to be read."""
    return any(
        each != target and (each.memory if isinstance(each, View) else each) == target.memory
        for target in targets
        for each in x.reads
    )


def allocate(w: Writer, dtype: DType, shape: Shape) -> View:
    size = math.prod(shape) * dtype.itemsize
    if size > _LARGEST_BUFFER:
        raise MemoryError(f"cannot allocate {size:,} bytes for {dtype} in the shape {shape}")
    return View.of(w.append(Allocate(inputs=[], size=size))[0], dtype, shape)


def filled(value: Value, shape: Shape) -> Formula:
    return Formula(value.type.dtype, shape, lambda: value)


def is_blank(x: Array) -> bool:
    return isinstance(x, Formula) and not x.depth and isinstance(x.combine(), Undefined)


def _at_leaves(
    w: Writer, x: Array, shape: Shape, change: Callable[[View], View | None]
) -> Array | None:
    """Move the entries of every view that `x` is made of, unless one cannot be moved."""
    changed: dict[Array, Array | None] = {}

    def visit(x: Array) -> Array | None:
        if isinstance(x, Entries):
            distinct = set(x.values.flat)
            return filled(distinct.pop(), shape) if len(distinct) == 1 else change(x.home(w))
        if isinstance(x, View):
            return change(x)
        if x not in changed:
            operands = [moved for moved in map(visit, x.operands) if moved]
            is_whole = len(operands) == len(x.operands)
            changed[x] = (
                Formula(x.dtype, shape, x.combine, operands, x.gathers) if is_whole else None
            )
        return changed[x]

    return visit(x)


def rearranged(w: Writer, x: Array, shape: Shape, axes: Sequence[Axis], most: int) -> Array:
    """Any slice, transpose or broadcast. Up to `most` scalars stay scalars."""
    is_static = not any(axis.start.terms for axis in axes)
    if isinstance(x, Entries) and is_static and math.prod(shape) <= most:
        numbering = View.of(None, np.dtype(np.int8), x.shape).rearranged(shape, axes)
        chosen = [numbering.offset.constant + n for n in numbering._offsets()]
        return Entries(w, x.dtype, x.values.reshape(-1)[chosen].reshape(shape))
    moved = _at_leaves(w, x, shape, lambda view: view.rearranged(shape, axes))
    assert moved
    return moved


def reshaped(w: Writer, x: Array, shape: Shape) -> Array | None:
    """None if the strides of some view do not allow it."""
    if isinstance(x, Entries):
        return Entries(w, x.dtype, x.values.reshape(shape))
    return _at_leaves(w, x, shape, lambda view: view.reshaped(shape))


def broadcast_axes(own: Shape, shape: Shape) -> list[Axis]:
    first = len(shape) - len(own)
    return [Axis(follows=n, step=size > 1) for n, size in enumerate(own, first)]


def leading(index: Index, rank: int) -> list[Axis]:
    """The axes that fix the first few of an array's, and keep the rest."""
    return [*map(Axis, index), *(Axis(follows=n) for n in range(rank - len(index)))]
