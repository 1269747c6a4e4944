"""Which entries of an array a view shows, and the graph that reads or writes just those.

A view of a view is one view, so `A[i][j]` and `A.T[j, i]` are the same single access.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from loopwise._ir.graph import Constant, Undefined, Value, types_of
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.arrays import Key
from loopwise._ir.types import INT64, Shape, common_shape
from loopwise._trace import shaping
from loopwise._trace.builder import emit


class Axis(NamedTuple):
    """The positions `start + span`. Without a span the axis is dropped; without a start, static."""

    span: range | None
    start: Value | None = None

    @property
    def is_gathered(self) -> bool:
        return self.span is None and self.start is not None and bool(self.start.type.shape)

    def select(self, part: "Axis") -> "Axis":
        """The positions that `part` picks from these."""
        assert self.span is not None
        first, step = self.span.start, self.span.step
        start = _plus(self.start, part.start and _times(part.start, step))
        if part.span is None:
            return Axis(None, _plus(start, Constant(first, INT64)) if first else start)
        first, step = first + part.span.start * step, step * part.span.step
        step = step if len(part.span) > 1 else 1
        return Axis(
            range(first, first + len(part.span) * step, step) if part.span else range(0), start
        )


def _are_apart(a: Axis, b: Axis) -> bool:
    ends = []
    for span, start in a, b:
        start = start or Constant(0, INT64)
        if not isinstance(start, Constant) or start.type.shape:
            return False
        offset, span = int(start.value), span or range(1)
        ends.append(sorted((offset + span[0], offset + span[-1])))
    return ends[0][1] < ends[1][0] or ends[1][1] < ends[0][0]


def _plus(a: Value | None, b: Value | None) -> Value | None:
    return emit(op.add, a, b) if a and b else a or b


def _times(a: Value, factor: int) -> Value:
    return a if factor == 1 else emit(op.multiply, a, Constant(factor, INT64))


class Layer(NamedTuple):
    """A view that is reshaped or broadcast, which no choice of positions can express."""

    view: "View"
    is_broadcast: bool = False


@dataclass(frozen=True)
class View:
    """Positions in a source, which is the whole array or else a `layer` over it."""

    source: Shape
    axes: tuple[Axis, ...]
    # For each of its own axes: the source's, or `None` for a new one, or if negative an axis of
    # the arrays of positions, which broadcast together.
    order: tuple[int | None, ...]
    layer: Layer | None = None

    @classmethod
    def of(cls, shape: Shape, layer: Layer | None = None) -> "View":
        return cls(shape, tuple(Axis(range(n)) for n in shape), tuple(range(len(shape))), layer)

    @property
    def gathered_shape(self) -> Shape:
        return common_shape(*types_of([a.start for a in self.axes if a.start and a.is_gathered]))

    @property
    def shape(self) -> Shape:
        gathered = self.gathered_shape
        return tuple(
            1 if n is None else gathered[n] if n < 0 else len(self.axes[n].span or ())
            for n in self.order
        )

    @property
    def is_whole(self) -> bool:
        return self == View.of(self.source)

    def is_apart_from(self, other: "View") -> bool:
        """Whether two views of one array are known to share no entry."""
        return not (self.layer or other.layer) and any(map(_are_apart, self.axes, other.axes))

    def transposed(self, axes: Sequence[int]) -> "View":
        return replace(self, order=tuple(self.order[axis] for axis in axes))

    def reshaped(self, shape: Shape) -> "View":
        is_reshaped = self.layer and not self.layer.is_broadcast
        if is_reshaped and self == View.of(self.source, self.layer):
            return View.of(shape, self.layer)
        return View.of(shape, Layer(self))

    def broadcast(self, shape: Shape) -> "View":
        return View.of(shape, Layer(self, is_broadcast=True))

    def selected(self, parts: Sequence[Axis | None], place: int = 0) -> "View":
        """Pick a part of each axis, or add one for `None`. Gathered axes come at `place`."""
        given = zip(self.order, [part for part in parts if part is not None], strict=True)
        for n, part in given:
            if n is None and (part.is_gathered or part.span == range(0)):
                return View.of(self.shape, Layer(self)).selected(parts, place)
        axes, old = list(self.axes), iter(self.order)
        order: list[int | None] = []
        for each in parts:
            n = None if each is None else next(old)
            if each is not None and n is not None:
                axes[n] = axes[n].select(each)
            if each is None or each.span is not None:
                order.append(n)
        view = replace(self, axes=tuple(axes))
        order[place:place] = range(-len(view.gathered_shape), 0)
        return replace(view, order=tuple(order))

    def offsets(self) -> list[Value]:
        """The graph values that it depends on."""
        below = self.layer.view.offsets() if self.layer else []
        return [*below, *(axis.start for axis in self.axes if axis.start)]

    def with_offsets(self, offsets: Iterator[Value]) -> "View":
        layer = self.layer and self.layer._replace(view=self.layer.view.with_offsets(offsets))
        axes = tuple(Axis(axis.span, axis.start and next(offsets)) for axis in self.axes)
        return replace(self, axes=axes, layer=layer)

    @property
    def form(self) -> "View":
        """Equal for views that differ only in their offsets."""
        return self.with_offsets(Undefined.of(offset.type) for offset in self.offsets())

    def twin(self) -> Any:
        """A NumPy array with the same strides, whose entries must not be read."""
        if self.layer is None:
            strides = [int(np.prod(self.source[n + 1 :])) for n in range(len(self.source))]
        elif self.layer.is_broadcast:
            strides = list(np.broadcast_to(self.layer.view.twin(), self.source).strides)
        else:
            strides = list(self.layer.view.twin().reshape(self.source, copy=False).strides)
        pairs = list(zip(self.axes, strides, strict=True))
        diagonal = sum(stride * axis.is_gathered for axis, stride in pairs)
        steps = [stride * (axis.span or range(0)).step for axis, stride in pairs]
        own = [0 if n is None else diagonal if n < 0 else steps[n] for n in self.order]
        return np.lib.stride_tricks.as_strided(np.empty(1, np.int8), self.shape, own)

    def read(self, array: Value) -> Value:
        if 0 in self.source:  # then it is empty too, unless a check has failed every element
            return shaping.full(self.shape, 0, array.type.dtype)
        indices, key, window = self._access()
        entries = shaping.index(self._source_in(array), *indices, key=key)
        axes = [window.index(n) for n in self.order if n is not None]
        return shaping.reshape(shaping.transpose(entries, axes), self.shape)

    def write(
        self, array: Value, values: Value, put: Callable[..., Value] = shaping.update
    ) -> Value:
        """The array with these values, which broadcast to this view's shape."""
        if 0 in self.source:
            return array
        indices, key, window = self._access()
        if values.type.shape:
            sizes = (1,) * (len(self.order) - len(values.type.shape)) + values.type.sizes
            kept = {n: size for n, size in zip(self.order, sizes, strict=True) if n is not None}
            values = shaping.reshape(values, kept.values())
            values = shaping.transpose(values, map(list(kept).index, window))
        source = put(self._source_in(array), values, *indices, key=key)
        if self.layer is None:
            return source
        return self.layer.view.write(array, shaping.reshape(source, self.layer.view.shape))

    def _source_in(self, array: Value) -> Value:
        if self.layer is None:
            return array
        change = shaping.broadcast if self.layer.is_broadcast else shaping.reshape
        return change(self.layer.view.read(array), self.source)

    def _access(self) -> tuple[list[Value], Key, list[int]]:
        """The indices and the key, and the window's axes as `order` names them."""
        spans = [n for n, axis in enumerate(self.axes) if axis.span is not None]
        moving = [n for n in spans if self.axes[n].start]
        indices = []
        for n, (span, start) in enumerate(self.axes):
            if start is None:
                continue
            if span is not None:
                steps = _times(shaping.iota(len(span)), span.step)
                start = emit(op.add, emit(op.add, start, Constant(span.start, INT64)), steps)
            after = sum(span is None or other > n for other in moving) if start.type.shape else 0
            indices.append(shaping.reshape(start, start.type.sizes + (1,) * after))
        key = tuple(None if axis.start else axis.span for axis in self.axes)
        static = [n for n in spans if n not in moving]
        return indices, key, [*range(-len(self.gathered_shape), 0), *moving, *static]
