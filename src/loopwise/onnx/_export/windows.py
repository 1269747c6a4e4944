"""Reads and writes the window of a column that a key and its indices choose.

The indexed axes are brought first and made one, so that an index picks a *row*.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from loopwise._ir.ops.arrays import Key, indexed_first, whole
from loopwise._ir.types import BOOL, Shape
from loopwise.onnx._export.columns import Column, Lanes, reshaped
from loopwise.onnx._export.graphs import Tensor

_BEFORE_THE_START = -(2**63)

Block: TypeAlias = tuple[range, ...]


def read(lanes: Lanes, x: Column, key: Key, indices: Sequence[Column]) -> Column:
    graph, axes = lanes.graph, [n for n, part in enumerate(key) if part is None]
    if not indices:
        return _sliced(lanes, x, key)
    if not (indices[0].varies or indices[0].core):  # no other axis need move for this one
        axis = axes[0]
        at = _rows(lanes, indices[:1], [x.core[axis]])
        taken = graph.add("Gather", x.tensor, at.tensor, axis=axis + x.varies)
        x = Column(taken, x.core[:axis] + x.core[axis + 1 :], x.varies)
        return read(lanes, x, key[:axis] + key[axis + 1 :], indices[1:])
    at = _rows(lanes, indices, [x.core[n] for n in axes])
    x = lanes.transpose(_sliced(lanes, x, key), indexed_first(key))
    row = x.core[len(axes) :]
    x = lanes.reshape(x, (math.prod(x.core[: len(axes)]), *row))
    if x.varies and at.varies:
        taken = graph.add("Gather", _merged(lanes, x), _in_merged(lanes, at, x).tensor)
    else:
        taken = graph.add("Gather", x.tensor, at.tensor, axis=int(x.varies))
    return Column(taken, at.core + row, x.varies or at.varies)


def write(
    lanes: Lanes, x: Column, key: Key, indices: Sequence[Column], values: Column, *, adds: bool
) -> Column:
    outer = np.broadcast_shapes(*(index.core for index in indices))
    window = outer + tuple(len(part) for part in key if part is not None)
    if not math.prod(window):
        return x
    values = lanes.spread(values, values.varies, window)
    if (block := _as_block(lanes, x.core, key, indices)) is not None and not outer:
        values = lanes.reshape(values, [len(part) for part in block])
        if not adds:
            return _spliced(lanes, x, block, values)
        if x.dtype.kind == "f":  # an optimiser would drop the `Add` of a tiny constant
            return _spliced(lanes, x, block, lanes.apply("Sum", _sliced(lanes, x, block), values))

    # A slice that leaves something out is one more index, along a further axis of the window.
    slices = [n for n, part in enumerate(key) if part is not None]
    partial = [n for n in slices if key[n] != range(x.core[n])]
    by_axis = dict(zip((n for n in range(len(key)) if n not in slices), indices, strict=True))
    by_axis = {n: lanes.reshape(at, at.core + (1,) * len(partial)) for n, at in by_axis.items()}
    for later, n in enumerate(reversed(partial)):
        by_axis[n] = lanes.constant(np.reshape(np.array(key[n]), (-1,) + (1,) * later))
    order = [*by_axis, *(n for n in slices if n not in partial)]
    at = _rows(lanes, [*by_axis.values()], [x.core[n] for n in by_axis])
    moved = lanes.transpose(x, order)
    width = math.prod(moved.core[len(by_axis) :])
    kept = [len(outer) + slices.index(n) for n in (*partial, *order[len(by_axis) :])]
    values = lanes.reshape(lanes.transpose(values, [*range(len(outer)), *kept]), (at.size, width))
    rows, at = lanes.reshape(moved, (x.size // width, width)), lanes.reshape(at, (at.size,))
    rows = _scattered(lanes, rows, at, values, adds, may_repeat=math.prod(outer) > 1)
    return lanes.transpose(lanes.reshape(rows, moved.core), np.argsort(order).tolist())


def _scattered(
    lanes: Lanes, x: Column, at: Column, values: Column, adds: bool, may_repeat: bool
) -> Column:
    graph = lanes.graph
    if may_repeat and not adds:  # ONNX does not say which of them would be kept
        none = lanes.spread(lanes.constant(-1), at.varies, x.core[:1])
        numbers = lanes.spread(lanes.iota(at.size), at.varies)
        tensors = none.tensor, at.tensor, numbers.tensor
        last = none._replace(
            tensor=graph.add("ScatterElements", *tensors, axis=-1, reduction="max")
        )
        is_kept = lanes.reshape(
            lanes.apply("Less", last, lanes.constant(0), dtype=BOOL), (*last.core, 1)
        )
        return lanes.where(is_kept, x, read(lanes, values, (None, range(x.core[1])), [last]))
    varies = x.varies or at.varies or values.varies
    x, values = lanes.spread(x, varies), lanes.spread(values, varies)
    at = lanes.reshape(_in_merged(lanes, at, x), (at.size, 1))
    if adds:  # onnxruntime's ScatterND would add to one row from several threads
        places = lanes.spread(at, varies, values.core)
        tensors = _merged(lanes, x), _merged(lanes, places), _merged(lanes, values)
        result = graph.add("ScatterElements", *tensors, reduction="add")
    else:
        result = graph.add("ScatterND", *(_merged(lanes, each) for each in (x, at, values)))
    return x._replace(tensor=reshaped(graph, result, lanes.shape(x.core)) if varies else result)


def _merged(lanes: Lanes, x: Column) -> Tensor:
    """The rows of all lanes along one axis."""
    if not x.varies:
        return x.tensor
    return lanes.graph.add("Reshape", x.tensor, lanes.graph.constant([-1, *x.core[1:]]))


def _in_merged(lanes: Lanes, at: Column, x: Column) -> Column:
    if not x.varies:
        return at
    return lanes.apply("Add", lanes.apply("Mul", lanes.numbers(), lanes.constant(x.core[0])), at)


def _rows(lanes: Lanes, indices: Sequence[Column], sizes: Sequence[int]) -> Column:
    """Clamped, since ONNX stops the whole run at an index that is out of range."""
    rows = None
    for index, size in zip(indices, sizes, strict=True):
        if (known := lanes.graph.constants.get(index.tensor)) is not None:
            index = lanes.constant(np.clip(known, 0, size - 1))
        else:
            index = lanes.apply("Clip", index, lanes.constant(0), lanes.constant(size - 1))
        if rows is not None:
            index = lanes.apply("Add", lanes.apply("Mul", rows, lanes.constant(size)), index)
        rows = index
    return lanes.constant(0) if rows is None else rows


def _sliced(lanes: Lanes, x: Column, key: Key) -> Column:
    parts = {n: part for n, part in enumerate(key) if part not in (None, range(x.core[n]))}
    bounds = [
        (part.start, part.stop if part.stop >= 0 else _BEFORE_THE_START, n + x.varies, part.step)
        for n, part in parts.items()
        if part
    ]
    if not bounds:
        return x
    core = tuple(
        size if part is None else len(part) for part, size in zip(key, x.core, strict=True)
    )
    operands = map(lanes.graph.constant, zip(*bounds, strict=True))
    return Column(lanes.graph.add("Slice", x.tensor, *operands), core, x.varies)


def _as_block(lanes: Lanes, core: Shape, key: Key, indices: Sequence[Column]) -> Block | None:
    """The window as ascending slices with no gaps, if it is one that is known beforehand."""
    block, remaining = [], iter(indices)
    for part, size in zip(key, core, strict=True):
        if part is None:
            known = lanes.graph.constants.get(next(remaining).tensor)
            if known is None or known.ndim:
                return None
            part = range(size)[min(max(int(known), 0), size - 1) :][:1]
        if part.step != 1 and len(part) > 1:
            return None
        block.append(range(part[0], part[-1] + 1))
    return tuple(block)


def _spliced(lanes: Lanes, x: Column, block: Block, values: Column) -> Column:
    everything = whole(x.core)
    axis = next((n for n, part in enumerate(block) if part != everything[n]), None)
    if axis is None:
        return values

    def along(part: range) -> Column:
        return _sliced(lanes, x, (*everything[:axis], part, *everything[axis + 1 :]))

    part = block[axis]
    inner = (*block[:axis], range(len(part)), *block[axis + 1 :])
    before, after = range(part.start), range(part.stop, x.core[axis])
    parts = [_spliced(lanes, along(part), inner, values)]
    return lanes.concat([along(before)] * bool(before) + parts + [along(after)] * bool(after), axis)
