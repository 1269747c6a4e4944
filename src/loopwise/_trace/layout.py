"""Whether NumPy would keep an array in C order, which decides if reshaping it gives a view.

NumPy lays a result out like its operands, so `A.T + 1` is in Fortran order. Where the order is in
doubt, a reshaped array is a copy, and a write to either side makes the other unreadable.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from loopwise._ir.types import Shape
from loopwise._trace import shaping
from loopwise._trace.storage import TracedArray


def is_ordered(x: Any) -> bool:
    """Whether the axes of any arrays in `x` lie in memory as they do in C order."""
    if isinstance(x, list | tuple):
        return all(map(is_ordered, x))
    if not isinstance(x, TracedArray | np.ndarray) or x.ndim < 2:
        return True
    if isinstance(x, TracedArray):
        if not x.storage.is_in_c_order or x.unchecked_view.is_whole:
            return x.storage.is_in_c_order
        x = x.unchecked_view.twin()
    strides = [abs(n) for n, size in zip(x.strides, x.shape, strict=True) if n and size > 1]
    return strides == sorted(strides, reverse=True)


def is_contiguous(x: Any) -> bool:
    if isinstance(x, TracedArray):
        view = x.unchecked_view
        return x.storage.is_in_c_order and (view.is_whole or view.twin().flags.c_contiguous)
    return bool(x.flags.c_contiguous)


def laid_out_like(result: Any, operands: Iterable[Any]) -> Any:
    given = list(operands)
    if isinstance(result, TracedArray) and result.ndim > 1 and not is_ordered(given):
        is_view = any(isinstance(x, TracedArray) and x.storage is result.storage for x in given)
        result.storage.is_in_c_order &= is_view
    return result


def in_any_order(result: Any) -> Any:
    """For a new array that NumPy lays out as it sees fit."""
    if isinstance(result, TracedArray) and result.ndim > 1:
        result.storage.is_in_c_order = False
    return result


def keeping_order(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return laid_out_like(function(*args, **kwargs), args)

    call.__name__ = function.__name__
    return call


def view_or_copy(x: TracedArray, shape: Shape) -> TracedArray:
    reshaped = TracedArray.of(shaping.reshape(x.read(), shape))
    entangle(reshaped, x)
    return reshaped


def entangle(copy: TracedArray, x: TracedArray) -> None:
    """Let a new array stand for a view of `x`. A write to either makes the other unreadable."""
    new, old = copy.storage, x.storage
    new.is_in_c_order, copy.is_writeable = False, x.is_writeable
    new.is_outside, new.concrete = old.is_outside, old.concrete
    for alias in [old, *old.aliases]:
        new.aliases[alias] = alias.aliases[new] = False
