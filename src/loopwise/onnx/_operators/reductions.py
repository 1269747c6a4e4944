"""Reductions and running totals along axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise import xp
from loopwise._ir.types import highest, lowest
from loopwise._neural.toolkit import along, full, quotient, reshape
from loopwise._neural.totals import logsumexp, scanned
from loopwise._trace.manipulation import axis_in
from loopwise.onnx._operators.casts import converted
from loopwise.onnx._operators.shapes import listed
from loopwise.onnx._operators.table import implements

Axes = tuple[int, ...]


def _enter_reduction(op: str, reduce: Callable[..., Any]) -> None:
    """`reduce(x, axis=)` is given at least one axis, and may keep it."""

    @implements(op, static="axes")
    def entry(x: Any, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Any:
        given = [] if axes is None else listed(axes)
        if not given and not noop_with_empty_axes:
            given = [*range(x.ndim)]
        axes = tuple(sorted({axis_in(axis, x.ndim) for axis in given}))
        kept = [1 if n in axes else size for n, size in enumerate(x.shape)]
        shape = kept if keepdims else [size for n, size in enumerate(kept) if n not in axes]
        with np.errstate(all="ignore"):
            total = reduce(x, axis=axes) if axes else reduce(reshape(x, (1, *x.shape)), axis=(0,))
        return reshape(converted(total, x.dtype), shape)


def _floats(x: Any) -> Any:
    return x if x.dtype.kind == "f" else converted(x, xp.float64)


def _mean(x: Any, axis: Axes) -> Any:
    return quotient(xp.sum(x, axis=axis), np.int64(math.prod(x.shape[n] for n in axis)))


def _log_of_sum(x: Any, axis: Axes) -> Any:
    """A term of 1, such as a softmax's largest, is set aside so that it cannot swamp the others."""
    is_one = x == 1
    rest = xp.sum(xp.where(is_one, x - 1, x), axis=axis)
    ones = xp.astype(xp.count_nonzero(is_one, axis=axis), x.dtype)
    return xp.where(ones == 1, xp.log1p(rest), xp.log(rest + ones))


def _extreme(find: Callable[..., Any], start: Callable[[Any], Any]) -> Callable[..., Any]:
    def reduce(x: Any, axis: Axes) -> Any:
        if x.size:
            return find(x, axis=axis)
        shape = [size for n, size in enumerate(x.shape) if n not in axis]
        return full(shape, x.dtype.type(start(x.dtype)), x.dtype)

    return reduce


_enter_reduction("ReduceSum", xp.sum)
_enter_reduction("ReduceProd", xp.prod)
_enter_reduction("ReduceMean", _mean)
_enter_reduction("ReduceMax", _extreme(xp.max, lowest))
_enter_reduction("ReduceMin", _extreme(xp.min, highest))
_enter_reduction("ReduceL1", lambda x, axis: xp.sum(abs(x), axis=axis))
_enter_reduction("ReduceL2", lambda x, axis: xp.linalg.vector_norm(_floats(x), axis=axis))
_enter_reduction("ReduceSumSquare", lambda x, axis: xp.sum(x * x, axis=axis))
_enter_reduction("ReduceLogSum", lambda x, axis: _log_of_sum(_floats(x), axis))
_enter_reduction("ReduceLogSumExp", lambda x, axis: logsumexp(_floats(x), axis))


def _enter_position(op: str, find: Callable[..., Any]) -> None:
    @implements(op)
    def entry(x: Any, *, axis: int, keepdims: int, select_last_index: int) -> Any:
        if not select_last_index:
            return find(x, axis=axis, keepdims=bool(keepdims))
        from_end = find(xp.flip(x, axis=axis), axis=axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - from_end


_enter_position("ArgMax", xp.argmax)
_enter_position("ArgMin", xp.argmin)


def _enter_running(op: str, run: Callable[..., Any]) -> None:
    @implements(op, static="axis")
    def entry(x: Any, axis: Any, *, exclusive: int, reverse: int) -> Any:
        axis = axis_in(axis.item(), x.ndim)
        order = along(axis, slice(None, None, -1 if reverse else 1))
        totals = run(x[order], axis=axis, dtype=x.dtype, include_initial=bool(exclusive))
        return totals[along(axis, slice(x.shape[axis]))][order]


_enter_running("CumSum", xp.cumulative_sum)
_enter_running("CumProd", xp.cumulative_prod)


@implements("LogCumSumExp")
def _running_logsumexp(x: Any, *, axis: int) -> Any:
    return xp.moveaxis(scanned(xp.logaddexp, xp.moveaxis(x, axis, -1)), -1, axis)
