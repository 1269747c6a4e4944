"""Layer, group and batch normalisation."""

import math
from collections.abc import Sequence
from typing import Any

from loopwise import xp
from loopwise._ir.types import Type
from loopwise._neural.normalization import affine, mean, moments, standardized
from loopwise._neural.toolkit import full, reshape
from loopwise.torch._aten.table import aten, implements


def _shaped(x: Any, shape: Sequence[int]) -> Any:
    return None if x is None else reshape(x, shape)


def _through_moments(grad: Any, standard: Any, scale: Any, axes: Sequence[int]) -> Any:
    """From the gradient in the standardised array to that in the original."""
    return (grad - mean(grad, axes) - standard * mean(grad * standard, axes)) * scale


def _wanted(mask: Sequence[bool], *gradients: Any) -> tuple[Any, ...]:
    return tuple(x if is_wanted else None for is_wanted, x in zip(mask, gradients, strict=True))


@implements(aten.native_layer_norm)
def layer_norm(x: Any, shape: Sequence[int], weight: Any, bias: Any, eps: Any) -> Any:
    standard, centre, scale = standardized(x, range(x.ndim - len(shape), x.ndim), eps)
    return affine(standard, weight, bias), centre if x.size else xp.zeros_like(centre), scale


@implements(aten.native_layer_norm_backward)
def layer_norm_backward(
    grad: Any,
    x: Any,
    shape: Sequence[int],
    centre: Any,
    scale: Any,
    weight: Any,
    bias: Any,
    mask: Sequence[bool],
) -> Any:
    outer, inner = tuple(range(x.ndim - len(shape))), range(x.ndim - len(shape), x.ndim)
    standard = (x - centre) * scale
    to_x = _through_moments(affine(grad, weight, None), standard, scale, inner)
    return _wanted(mask, to_x, xp.sum(grad * standard, axis=outer), xp.sum(grad, axis=outer))


@implements(aten.native_group_norm)
def group_norm(
    x: Any, weight: Any, bias: Any, batch: int, channels: int, area: int, groups: int, eps: Any
) -> Any:
    each = (groups, channels // groups, 1)
    standard, centre, scale = standardized(reshape(x, (batch, *each[:2], area)), (2, 3), eps)
    y = affine(standard, _shaped(weight, each), _shaped(bias, each))
    return reshape(y, x.shape), centre[..., 0, 0], scale[..., 0, 0]


@implements(aten.native_group_norm_backward)
def group_norm_backward(
    grad: Any,
    x: Any,
    centre: Any,
    scale: Any,
    weight: Any,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    mask: Sequence[bool],
) -> Any:
    each = (groups, channels // groups, 1)
    grad, grouped = (reshape(array, (batch, *each[:2], area)) for array in (grad, x))
    standard = (grouped - centre[..., None, None]) * (scale := scale[..., None, None])
    to_x = _through_moments(affine(grad, _shaped(weight, each), None), standard, scale, (2, 3))
    totals = (reshape(xp.sum(terms, axis=(0, 3)), channels) for terms in (grad * standard, grad))
    return _wanted(mask, reshape(to_x, x.shape), *totals)


def _by_channel(x: Any, *vectors: Any) -> list[Any]:
    for vector in vectors:
        if vector is not None and vector.size != x.shape[1]:
            raise RuntimeError(f"{x.shape[1]} channels need as many values, not {vector.size}")
    return [_shaped(vector, (x.shape[1], *[1] * (x.ndim - 2))) for vector in vectors]


def _over_batch(x: Any) -> tuple[int, ...]:
    return 0, *range(2, x.ndim)


@implements(aten._native_batch_norm_legit_functional)
def batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_variance: Any,
    is_training: bool,
    momentum: Any,
    eps: Any,
    *,
    result: Sequence[Type],
) -> Any:
    weight, bias, centre, variance = _by_channel(x, weight, bias, running_mean, running_variance)
    if is_training:
        centre, variance = moments(x, _over_batch(x))
    scale = 1 / xp.sqrt(variance + eps)
    y = affine(x - centre, affine(scale, weight, None), bias)
    if not is_training:
        unused = (full(type.shape, 0, type.dtype) for type in result[1:3])
        return y, *unused, running_mean, running_variance
    count = math.prod(x.shape[axis] for axis in _over_batch(x))
    centre, variance, scale = (reshape(each, x.shape[1]) for each in (centre, variance, scale))
    updated = (
        None if old is None else momentum * new + (1 - momentum) * old
        for old, new in [(running_mean, centre), (running_variance, variance * count / (count - 1))]
    )
    return y, centre, scale, *updated


@implements(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_statistics(x: Any, weight: Any, bias: Any, *rest: Any, result: Any) -> Any:
    return batch_norm(x, weight, bias, None, None, *rest, result=result)[:3]


@implements(aten.native_batch_norm_backward)
def batch_norm_backward(
    grad: Any,
    x: Any,
    weight: Any,
    running_mean: Any,
    running_variance: Any,
    centre: Any,
    scale: Any,
    is_training: bool,
    eps: Any,
    mask: Sequence[bool],
) -> Any:
    if not is_training:
        centre, scale = running_mean, 1 / xp.sqrt(running_variance + eps)
    weight, centre, scale = _by_channel(x, weight, centre, scale)
    standard, gain, axes = (x - centre) * scale, affine(scale, weight, None), _over_batch(x)
    to_x = _through_moments(grad, standard, gain, axes) if is_training else grad * gain
    return _wanted(mask, to_x, xp.sum(grad * standard, axis=axes), xp.sum(grad, axis=axes))
