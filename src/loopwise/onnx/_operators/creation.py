"""Operators that make a tensor from a few numbers."""

import math
from typing import Any

import numpy as np

from loopwise import xp
from loopwise._neural.toolkit import full, iota, reshape
from loopwise._trace.creation import eye
from loopwise._trace.manipulation import axis_in, expand_dims
from loopwise.onnx._operators.casts import converted
from loopwise.onnx._operators.table import dtype_from, implements


@implements("ConstantOfShape", static="shape")
def _constant_of_shape(shape: Any, *, value: Any) -> Any:
    fill = np.float32(0) if value is None else value.reshape(())[()]
    return full(shape.tolist(), fill, fill.dtype)


@implements("Range", static=("start", "limit", "delta"))
def _range(start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Any:
    first, last, step = start.item(), limit.item(), delta.item()
    if not step or not math.isfinite(last - first):
        raise ValueError(f"there is no range from {first} to {last} in steps of {step}")
    if start.dtype.kind != "f":
        return converted(first + iota(len(range(first, last, step))) * step, start.dtype)
    count = math.ceil((last - first) / step)
    return converted(first + converted(iota(max(count, 0)), xp.float64) * step, start.dtype)


@implements("EyeLike")
def _eye_like(x: Any, *, dtype: int | None, k: int) -> Any:
    if x.ndim != 2:
        raise ValueError(f"the input must be a matrix, not of shape {x.shape}")
    return eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else dtype_from(dtype))


@implements("OneHot", static="depth")
def _one_hot(indices: Any, depth: Any, values: Any, *, axis: int) -> Any:
    if (count := int(depth.item())) < 0:
        raise ValueError(f"the depth is {count}")
    rank = indices.ndim + 1
    axis = axis_in(axis, rank)
    if indices.dtype == xp.uint64:
        indices = xp.minimum(indices, count)
    indices = expand_dims(converted(indices, xp.int64), axis)
    off, on = reshape(values, (2,))
    is_hot = xp.where(indices < 0, indices + count, indices) == iota(count, axis, rank)
    return xp.where(is_hot, on, off)
