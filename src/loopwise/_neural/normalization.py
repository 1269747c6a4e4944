"""Softmax, and scaling to a mean of 0 and a variance of 1."""

import math
from collections.abc import Sequence
from typing import Any

from loopwise import xp
from loopwise._api.rules.stop import stop_gradient


def _shifted(x: Any, axis: int) -> Any:
    return x - stop_gradient(xp.max(x, axis=axis, keepdims=True)) if x.size else x


def softmax(x: Any, axis: int) -> Any:
    powers = xp.exp(_shifted(x, axis))
    return powers / xp.sum(powers, axis=axis, keepdims=True)


def log_softmax(x: Any, axis: int) -> Any:
    shifted = _shifted(x, axis)
    # The sum goes without its 1, which would swamp the other terms where one class is near certain.
    is_peak, powers = shifted == 0, xp.exp(shifted)
    rest = xp.sum(xp.where(is_peak, powers - 1, powers), axis=axis, keepdims=True)
    ties = xp.astype(xp.count_nonzero(is_peak, axis=axis, keepdims=True) - 1, rest.dtype)
    return shifted - xp.log1p(rest + ties)


def masked_softmax(x: Any, axis: int) -> tuple[Any, Any]:
    """The weights, and the log of what they were divided by. Both are 0 where all of x is -inf."""
    if not x.size:
        return x, xp.sum(x, axis=axis, keepdims=True)
    peak = stop_gradient(xp.max(x, axis=axis, keepdims=True))
    is_masked = peak == -math.inf
    peak = xp.where(is_masked, 0, peak)
    powers = xp.exp(x - peak)
    total = xp.where(is_masked, 1, xp.sum(powers, axis=axis, keepdims=True))
    return powers / total, peak + xp.log(total)


def mean(x: Any, axes: Sequence[int]) -> Any:
    """It keeps the axes."""
    return xp.mean(x, axis=tuple(axes), keepdims=True)


def moments(x: Any, axes: Sequence[int]) -> tuple[Any, Any]:
    """The mean and the biased variance."""
    centre = mean(x, axes)
    return centre, mean(xp.square(x - centre), axes)


def affine(x: Any, scale: Any, shift: Any) -> Any:
    """Either may be `None`."""
    x = x if scale is None else x * scale
    return x if shift is None else x + shift


def standardized(x: Any, axes: Sequence[int], eps: Any) -> tuple[Any, Any, Any]:
    """And the mean, and one over the standard deviation."""
    centre, variance = moments(x, axes)
    scale = 1 / xp.sqrt(variance + eps)
    return (x - centre) * scale, centre, scale
