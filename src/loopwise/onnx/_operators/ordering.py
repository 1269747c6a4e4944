"""Operators that sort."""

from typing import Any

import numpy as np

from loopwise import xp
from loopwise._api.rules.stop import stop_gradient
from loopwise._neural.toolkit import along
from loopwise._trace.manipulation import axis_in
from loopwise.onnx._operators.table import implements


@implements("TopK", static="k")
def _top(x: Any, k: Any, *, axis: int, largest: int, sorted: int) -> Any:
    """Any order will do where none is asked for, so it is always sorted."""
    axis, count = axis_in(axis, x.ndim), k.item()
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"{count} of {x.shape[axis]} entries cannot be picked")
    order = xp.argsort(stop_gradient(x), axis=axis, descending=bool(largest), stable=True)
    positions = order[along(axis, slice(count))]
    return xp.take_along_axis(x, positions, axis=axis), positions


@implements("Unique", static="x")
def _unique(x: Any, *, axis: int | None, sorted: int) -> Any:
    x, axis = (x.reshape(-1), 0) if axis is None else (x, axis_in(axis, x.ndim))
    _, firsts, inverse, counts = np.unique(x, True, True, True, axis=axis)
    order = np.arange(firsts.size) if sorted else np.argsort(firsts)
    numbers = firsts[order], np.argsort(order)[inverse.reshape(-1)], counts[order]
    return np.take(x, numbers[0], axis), *(each.astype(np.int64) for each in numbers)
