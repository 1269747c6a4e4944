"""Softmax, the norms, and dropout."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from loopwise import xp
from loopwise._api.rules.stop import stop_gradient
from loopwise._neural import normalization, pooling
from loopwise._neural.normalization import affine, mean, moments, standardized
from loopwise._neural.toolkit import full, iota, reshape, resized
from loopwise._neural.windows import Slide
from loopwise.onnx._operators.table import UnsupportedError, chosen, dtype_from, implements


@implements("Softmax")
def softmax(x: Any, *, axis: int) -> Any:
    return normalization.softmax(x, axis)


@implements("LogSoftmax")
def log_softmax(x: Any, *, axis: int) -> Any:
    return normalization.log_softmax(x, axis)


@implements("Hardmax")
def hardmax(x: Any, *, axis: int) -> Any:
    if not x.size:
        return x
    first = xp.argmax(x, axis=axis, keepdims=True)
    return xp.astype(first == iota(x.shape[axis], axis, x.ndim), x.dtype)


def by_channel(vector: Any, x: Any) -> Any:
    """A value for each channel, to broadcast with `x`."""
    if vector is None:
        return None
    if vector.shape != (channels := x.shape[1:2] or (1,)):
        raise ValueError(f"{channels[0]} channels need as many values, not shape {vector.shape}")
    return reshape(vector, (*channels, *[1] * (x.ndim - 2)))


@implements("BatchNormalization")
def batch_norm(
    x: Any,
    scale: Any,
    shift: Any,
    old_mean: Any,
    old_variance: Any,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
    outputs: int,
) -> Any:
    if outputs > 1 and not training_mode:
        raise UnsupportedError("statistics are given only with training_mode=1, from opset 14 on")
    centre, variance = by_channel(old_mean, x), by_channel(old_variance, x)
    if training_mode:
        centre, variance = moments(x, (0, *range(2, x.ndim)))
    gain = by_channel(scale, x) / xp.sqrt(variance + epsilon)
    running = (
        xp.astype(old * momentum + reshape(new, old.shape) * (1 - momentum), old.dtype)
        for old, new in [(old_mean, centre), (old_variance, variance)]
    )
    return xp.astype(affine(x - centre, gain, by_channel(shift, x)), x.dtype), *running


def _stashed(x: Any, stash_type: int) -> Any:
    """Exporters leave `stash_type` at float32 for float64 too, so it only ever widens."""
    return xp.astype(x, np.promote_types(x.dtype, dtype_from(stash_type)))


def _from(axis: int, x: Any) -> range:
    return range(normalize_axis_index(axis, x.ndim), x.ndim)


def _fitted(y: Any, scale: Any, shift: Any = None) -> Any:
    scale, shift = (None if a is None else xp.broadcast_to(a, y.shape) for a in (scale, shift))
    return affine(xp.astype(y, scale.dtype), scale, shift)


@implements("LayerNormalization")
def layer_norm(
    x: Any, scale: Any, shift: Any, *, axis: int, epsilon: float, stash_type: int
) -> Any:
    y, *statistics = standardized(_stashed(x, stash_type), _from(axis, x), epsilon)
    return _fitted(y, scale, shift), *(xp.astype(a, dtype_from(stash_type)) for a in statistics)


@implements("RMSNormalization")
def rms_norm(x: Any, scale: Any, *, axis: int, epsilon: float, stash_type: int) -> Any:
    x = _stashed(x, stash_type)
    return _fitted(x / xp.sqrt(mean(x * x, _from(axis, x)) + epsilon), scale)


@implements("InstanceNormalization")
def instance_norm(x: Any, scale: Any, shift: Any, *, epsilon: float) -> Any:
    y = standardized(x, range(2, x.ndim), epsilon)[0]
    return affine(y, by_channel(scale, x), by_channel(shift, x))


@implements("GroupNormalization")
def group_norm(
    x: Any,
    scale: Any,
    shift: Any,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: int = 1,
    version: int,
) -> Any:
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"{x.shape[1]} channels do not make {num_groups} groups")
    each = x.shape[1] // num_groups
    grouped = resized(_stashed(x, stash_type), 1, 1, num_groups, each)
    y = reshape(standardized(grouped, range(2, grouped.ndim), epsilon)[0], x.shape)
    if version < 21:  # which has one of each for a group
        scale, shift = xp.repeat(scale, each), xp.repeat(shift, each)
    return _fitted(y, by_channel(scale, x), by_channel(shift, x))


def scaled_norm(x: Any, p: int, axes: tuple[int, ...]) -> tuple[Any, Any]:
    """A unit in which no power overflows, and the norm in that unit. Both keep the axes."""
    peak = stop_gradient((xp.max if x.size else xp.sum)(xp.abs(x), axis=axes, keepdims=True))
    unit = xp.where((peak > 0) & (peak < math.inf), peak, 1)
    return unit, xp.sum(xp.abs(x / unit) ** p, axis=axes, keepdims=True) ** (1 / p)


@implements("LpNormalization")
def lp_normalization(x: Any, *, axis: int, p: int) -> Any:
    unit, norm = scaled_norm(x, chosen("p", p, {1: 1, 2: 2}), (axis,))
    return xp.where(norm == 0, 0, x / unit / norm)


@implements("LRN")
def local_response_norm(x: Any, *, alpha: float, beta: float, bias: float, size: int) -> Any:
    if size < 1:
        raise ValueError(f"size must be positive, not {size}")
    slide = Slide(size, before=(size - 1) // 2, after=size // 2)
    means = pooling.average_pool(xp.moveaxis(x * x, 1, -1), [slide], divisor=size)
    return x / (bias + alpha * xp.moveaxis(means, -1, 1)) ** beta


@implements("Dropout", static=("ratio", "training_mode"))
def dropout(x: Any, ratio: Any = 0.5, training_mode: Any = False, *, seed: int) -> Any:
    if training_mode and ratio:
        raise UnsupportedError("training_mode draws numbers that ONNX does not specify")
    return x, full(x.shape, True, xp.bool)
