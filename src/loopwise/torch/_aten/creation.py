"""Operators that make tensors, or copy them."""

import math
from typing import Any

import numpy as np

from loopwise import xp
from loopwise._ir.types import Type
from loopwise._neural.toolkit import full, iota, require, reshape
from loopwise.torch._aten.table import aten, implements


def converted(x: Any, dtype: Any) -> Any:
    """As C converts. What no integer holds becomes the lowest one, as it does on x86."""
    x = xp.asarray(x)
    if x.dtype.kind == "f" and dtype.kind in "iu":
        wide: Any = np.dtype(np.int64 if dtype.itemsize == 8 or dtype.kind == "u" else np.int32)
        least = float(np.iinfo(wide).min)
        if dtype == np.uint64:
            x = xp.where(x >= -least, x + 2 * least, x)
        x = xp.astype(xp.where((x >= least) & (x < -least), x, least), wide)
    return xp.astype(x, dtype)


def fitted(number: Any, dtype: Any) -> Any:
    """A `Scalar` as an entry of this dtype, in which torch requires it to fit."""
    is_whole = isinstance(number, int)
    if dtype.kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        fits = (number >= (-most if is_whole and not least else least)) & (number <= most)
    elif dtype.kind == "f" and not is_whole:
        fits = xp.logical_not(xp.isfinite(number) & (abs(number) > float(np.finfo(dtype).max)))
    else:
        fits = True
    message = f"value cannot be converted to type {dtype} without overflow"
    require(fits, lambda: RuntimeError(message))
    return converted(np.asarray(number)[()] if is_whole else number, dtype)


def _filled(number: Any, result: Type) -> Any:
    return full(result.shape, fitted(number, result.dtype), result.dtype)


@implements(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero)
@implements(aten.empty, aten.empty_like, aten.empty_strided, aten.empty_permuted)
@implements(aten.new_empty, aten.new_empty_strided)
def zeros(*args: Any, result: Type, **options: Any) -> Any:
    return _filled(0, result)


@implements(aten.ones, aten.ones_like, aten.new_ones)
def ones(*args: Any, result: Type, **options: Any) -> Any:
    return _filled(1, result)


@implements(aten.full, aten.full_like, aten.new_full, aten.scalar_tensor, aten.fill.Scalar)
def filled(*args: Any, result: Type, **options: Any) -> Any:
    return _filled(args[-1], result)


@implements(aten.clone, aten._to_copy, aten.lift_fresh_copy)
def copied(x: Any, *, result: Type, **options: Any) -> Any:
    return x if x.dtype == result.dtype else converted(x, result.dtype)


@implements(aten.copy.default, aten.fill.Tensor)
def copy(x: Any, source: Any, non_blocking: bool = False, *, result: Type) -> Any:
    return xp.broadcast_to(copied(source, result=result), result.shape)


@implements(aten.arange)
def arange(*bounds: Any, result: Type, **options: Any) -> Any:
    start, step = bounds[0] if bounds[1:] else 0, bounds[2] if bounds[2:] else 1
    wide = np.dtype(np.float64 if result.dtype.kind == "f" else np.int64)
    counts = xp.astype(iota(result.size), wide)
    return converted(start, wide) + counts * converted(step, wide)


@implements(aten.linspace)
def linspace(start: Any, end: Any, steps: int, *, result: Type, **options: Any) -> Any:
    start, end = (xp.astype(converted(x, result.dtype), xp.float64) for x in (start, end))
    return converted(_spaced(start, end, steps), result.dtype)


@implements(aten.logspace)
def logspace(start: Any, end: Any, steps: int, base: Any, *, result: Type, **options: Any) -> Any:
    start, end = (xp.astype(converted(x, result.dtype), xp.float64) for x in (start, end))
    return converted(xp.pow(base, _spaced(start, end, steps)), result.dtype)


def _spaced(start: Any, end: Any, steps: int) -> Any:
    """Each half is counted from its own end."""
    if steps == 1:
        return reshape(start, (1,))
    counts, step = iota(steps), (end - start) / (steps - 1)
    return xp.where(counts < steps // 2, start + step * counts, end - step * (steps - 1 - counts))


@implements(aten.eye)
def eye(*sizes: int, result: Type, **options: Any) -> Any:
    return iota(result.sizes[0], -2) == iota(result.sizes[1])


def _cosine_window(length: int, periodic: bool, *terms: Any) -> Any:
    if length == 1:
        return full((1,), 1.0)
    angles = iota(length) * (2 * math.pi / max(length - (not periodic), 1))
    return sum(term * xp.cos(n * angles) for n, term in enumerate(terms))


@implements(aten.hann_window)
def hann_window(length: int, periodic: bool = True, **options: Any) -> Any:
    return _cosine_window(length, periodic, 0.5, -0.5)


@implements(aten.hamming_window)
def hamming_window(
    length: int, periodic: bool = True, alpha: Any = 0.54, beta: Any = 0.46, **options: Any
) -> Any:
    return _cosine_window(length, periodic, alpha, -beta)


@implements(aten.blackman_window)
def blackman_window(length: int, periodic: bool = True, **options: Any) -> Any:
    return _cosine_window(length, periodic, 0.42, -0.5, 0.08)
