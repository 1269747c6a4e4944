"""`reduce`, `accumulate` and `outer`, for the ufunc whose name comes first."""

import math
from typing import Any

import numpy as np

from loopwise._ir.types import BOOL
from loopwise._trace.manipulation import axes_in, axis_in
from loopwise._trace.numpy_only.toolkit import is_float, nx
from loopwise._trace.scalars import computed_as
from loopwise._trace.sequences import along_last
from loopwise._trace.written import written

_REDUCTIONS = {
    **{"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"},
    **{"logical_or": "any", "logical_and": "all"},
}


def outer(name: str, A: Any, B: Any, /) -> Any:
    a, b = nx.asarray(A), nx.asarray(B)
    return getattr(nx, name)(nx.reshape(a, (*a.shape, *[1] * b.ndim)), b)


def _operands(name: str, array: Any, dtype: Any) -> Any:
    """In the dtype that NumPy works in."""
    array = nx.asarray(array)
    example = getattr(np, name).accumulate(np.ones(1, array.dtype), dtype=dtype)
    return nx.astype(array, computed_as(example.dtype))


def accumulate(name: str, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    array = _operands(name, array, dtype)
    axis = axis_in(axis, array.ndim)
    if name in ("add", "multiply"):
        return (nx.cumsum if name == "add" else nx.cumprod)(array, axis, array.dtype)

    def running(vector: Any) -> Any:
        return written("running.accumulated")(getattr(nx, name), vector)

    return along_last(running, array, axis) if array.size else array


def reduce(
    name: str, array: Any, axis: Any = 0, dtype: Any = None, *, keepdims: bool = False, **rest: Any
) -> Any:
    ufunc, array = getattr(np, name), _operands(name, array, dtype)
    axes = axes_in(axis, array.ndim) if array.ndim else ()
    if name in _REDUCTIONS and not (array.dtype == BOOL and "initial" in rest):
        result = getattr(nx, _REDUCTIONS[name])(array, axes, keepdims=keepdims, **rest)
        return nx.astype(result, array.dtype)
    if rest:
        raise TypeError(f"it takes no argument {next(iter(rest))!r}")
    # NumPy's own errors are for axes whose order would matter, and for having no identity.
    example = ufunc.reduce(np.ones([min(n, 1) for n in array.shape], array.dtype), axes)
    shape = [1 if n in axes else m for n, m in enumerate(array.shape) if keepdims or n not in axes]
    if not array.size:
        return nx.full(shape, example.flat[0] if example.size else 0, array.dtype)
    rows = nx.reshape(nx.moveaxis(array, axes, range(len(axes))), (-1, math.prod(shape)))
    if ufunc.identity is not None and is_float(rows):  # hypot(0, x) is not x
        rows = nx.concatenate([nx.full_like(rows[:1], ufunc.identity), rows])
    return nx.reshape(accumulate(name, rows, 0, array.dtype)[-1], shape, copy=True)
