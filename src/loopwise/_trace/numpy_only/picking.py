"""Takes entries out of arrays, and puts them in."""

from typing import Any

import numpy as np

from loopwise._trace import gathering, indexing, manipulation
from loopwise._trace.layout import in_any_order
from loopwise._trace.manipulation import axis_in
from loopwise._trace.numpy_only.entries import brought_in_range
from loopwise._trace.numpy_only.toolkit import is_float, nx, unsupported
from loopwise._trace.values import kind_of_any, operand, viewable


def _with_axis(x: Any, axis: int | None) -> tuple[Any, int]:
    x = operand(x)
    return (nx.ravel(x), 0) if axis is None else (x, axis_in(axis, nx.ndim(x)))


def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, axis = _with_axis(a, axis)
    if mode != "raise":
        if is_float(indices := operand(indices)):
            raise TypeError("indices must be integers")
        indices = brought_in_range(nx.int64(indices), a.shape[axis], mode)
    return manipulation.take(a, indices, axis)


def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    arr, axis = _with_axis(arr, axis)
    size = arr.shape[axis]
    if isinstance(obj, slice) or nx.ndim(obj) or kind_of_any(operand(obj)).is_bool:
        key = obj if isinstance(obj, slice | list | tuple) else gathering.known("delete", obj)
        return in_any_order(take(arr, np.delete(np.arange(size), key), axis))
    others = nx.arange(size - 1)
    return take(arr, others + (others >= nx.arange(size)[obj]), axis)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    arr, axis = _with_axis(arr, axis)
    places = obj if isinstance(obj, slice | list | tuple) else np.asarray(obj)
    values = nx.array(values, arr.dtype, ndmin=arr.ndim)
    if isinstance(places, np.ndarray) and not places.ndim:
        values = nx.moveaxis(values, 0, axis)
    size = arr.shape[axis]
    count = len(np.insert(np.arange(size), places, 0)) - size
    count = values.shape[axis] if count == 1 else count  # one place takes them all
    new = nx.broadcast_to(values, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    order = np.insert(np.arange(size), places, size + np.arange(count))
    return take(nx.concatenate([arr, new], axis), order, axis)


def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    shape = nx.shape(a := viewable(a))
    if len(shape) < 2 or (len(shape) > 2 and len(set(shape)) > 1):
        raise ValueError(f"the shape {shape} has no diagonal to fill")
    if wrap and shape[0] > shape[1]:
        raise unsupported("numpy.fill_diagonal with wrap=True", "Assign to the entries.", a)
    positions = nx.arange(min(shape))
    if nx.ndim(val) and not nx.size(val):
        return
    values = nx.ravel(operand(val))[positions % nx.size(val)] if nx.ndim(val) else val
    indexing.set_item(a, (positions,) * len(shape), values)


def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        raise unsupported("numpy.put_along_axis with axis=None", "Name an axis.", arr, indices)
    indexing.set_item(arr := viewable(arr), gathering.key_along(arr, indices, axis), values)


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    dst, src = viewable(dst), operand(src)
    dtype = nx.result_type(src, dst) if kind_of_any(src).weak else src.dtype
    if not np.can_cast(dtype, dst.dtype, casting) or not kind_of_any(operand(where)).is_bool:
        raise TypeError(f"{dtype} cannot be copied to {dst.dtype}, or where= is not a mask")
    indexing.set_item(dst, ..., nx.where(where, nx.astype(src, dst.dtype), dst))
