"""Running totals and differences along an axis."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Primitive
from loopwise._ir.types import BOOL, INT64
from loopwise._trace import creation, reductions, shaping
from loopwise._trace.builder import emit
from loopwise._trace.elementwise import astype
from loopwise._trace.manipulation import (
    along,
    axis_in,
    broadcast_to,
    concat,
    copied,
    moveaxis,
    reshape,
    unstack,
)
from loopwise._trace.values import from_graph, graph_value, operand, shape_of
from loopwise._trace.written import written

_LONGEST_UNROLLED = 16


def along_last(function: Callable[[Any], Any], x: Any, axis: int) -> Any:
    """Apply a function from vector to vector along an axis."""
    result = written("toolkit.on_cores")(function, [1], moveaxis(x, axis, -1))
    return copied(moveaxis(result, -1, axis))


def _running(step: Primitive, x: Any, axis: Any, dtype: Any, include_initial: bool) -> Any:
    if dtype is not None and np.dtype(dtype) == BOOL:
        return astype(_running(step, astype(x, BOOL), axis, INT64, include_initial), BOOL)
    x = from_graph(reductions.accumulated(x, dtype))
    x = x if shape_of(x) else reshape(x, 1)
    if axis is None and x.ndim > 1:
        raise ValueError("an array of several dimensions needs an axis to run along")
    axis = axis_in(axis or 0, x.ndim)
    if x.size and x.shape[axis] > _LONGEST_UNROLLED:
        x = along_last(written("running.sums" if step is op.add else "running.products"), x, axis)
    elif x.size:
        parts = map(graph_value, unstack(x, axis=axis))
        totals = itertools.accumulate(parts, lambda total, part: emit(step, total, part))
        x = from_graph(shaping.stack(list(totals), axis))
    if not include_initial:
        return x
    return concat([creation.full(_edge(x, axis), int(step is op.multiply), x.dtype), x], axis)


def _edge(x: Any, axis: int) -> list[int]:
    return [1 if n == axis else size for n, size in enumerate(x.shape)]


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    return _running(op.add, x, axis, dtype, include_initial)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    return _running(op.multiply, x, axis, dtype, include_initial)


def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Any:
    if (n := operator.index(n)) < 0:
        raise ValueError(f"the order of a difference cannot be negative; got {n}")
    if not shape_of(x := operand(x)):
        raise ValueError("diff needs an array of at least one dimension")
    axis = axis_in(axis, x.ndim)
    parts = [operand(part) for part in (prepend, x, append) if part is not None]
    x = concat([p if shape_of(p) else broadcast_to(p, _edge(x, axis)) for p in parts], axis)
    for _ in range(min(n, x.shape[axis])):
        after, before = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
        x = after != before if x.dtype == BOOL else after - before
    return x
