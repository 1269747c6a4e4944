"""Convolution and pooling."""

import math
from collections.abc import Sequence
from typing import Any

from loopwise import xp
from loopwise._ir.types import Type
from loopwise._neural import convolution as convolving
from loopwise._neural import pooling
from loopwise._neural.toolkit import full, iota, reshape, transposed
from loopwise._neural.windows import Slide, counts, overlap_add, windows
from loopwise.torch._aten.indexing import inside
from loopwise.torch._aten.table import aten, implements

Sizes = Sequence[int]


def _slides(
    rank: int, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil: bool = False
) -> list[Slide]:
    """One number stands for every axis, and no stride for the window's size."""
    settings = (size, stride or size, dilation, padding, padding)
    each = ([x] * rank if isinstance(x, int) else [*x] * (rank // len(x)) for x in settings)
    return [Slide(*own, ceil) for own in zip(*each, strict=True)]  # type: ignore[call-arg]


@implements(aten.convolution, aten._convolution)
def convolution(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
    *hints: Any,
    result: Type,
) -> Any:
    if min(*padding, *output_padding) < 0 or min(*stride, *dilation) < 1:
        raise RuntimeError("padding cannot be negative, and strides and dilations must be positive")
    for other in (weight, bias):
        if other is not None and other.dtype != x.dtype:
            raise RuntimeError(f"the input is {x.dtype}, so the weight and bias should be too")
    if x.shape[1] != (channels := weight.shape[0] if is_transposed else weight.shape[1] * groups):
        raise RuntimeError(f"expected the input to have {channels} channels, not {x.shape[1]}")
    if bias is not None and bias.shape != result.shape[1:2]:
        raise RuntimeError(f"expected a bias of shape {result.shape[1:2]}, not {bias.shape}")
    if not result.size:
        return full(result.shape, 0, result.dtype)
    slides = _slides(x.ndim - 2, weight.shape[2:], stride, padding, dilation)
    if is_transposed:
        y = convolving.convolve_transposed(x, weight, slides, result.sizes[2:], groups)
    else:
        y = convolving.convolve(x, weight, slides, groups)
    return y if bias is None else y + reshape(bias, (-1, *[1] * len(slides)))


@implements(aten.convolution_backward)
def convolution_backward(
    grad: Any,
    x: Any,
    weight: Any,
    bias_sizes: Any,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
    mask: Sequence[bool],
) -> Any:
    slides = _slides(x.ndim - 2, weight.shape[2:], stride, padding, dilation)
    to_x = to_weight = None
    if mask[0] and is_transposed:
        to_x = convolving.convolve(grad, weight, slides, groups)[tuple(map(slice, x.shape))]
    elif mask[0]:
        to_x = convolving.convolve_transposed(grad, weight, slides, x.shape[2:], groups)
    if mask[1]:
        wide, narrow = (grad, x) if is_transposed else (x, grad)
        to_weight = convolving.weight_gradient(wide, narrow, slides, groups)
    return to_x, to_weight, xp.sum(grad, axis=(0, *range(2, grad.ndim))) if mask[2] else None


@implements(aten.im2col)
def im2col(
    x: Any, size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes, *, result: Type
) -> Any:
    slides = _slides(2, size, stride, padding, dilation)
    return reshape(windows(x, slides, x.ndim - 2), result.shape)


@implements(aten.col2im)
def col2im(
    x: Any,
    space: Sizes,
    size: Sizes,
    dilation: Sizes,
    padding: Sizes,
    stride: Sizes,
    *,
    result: Type,
) -> Any:
    slides, shape = _slides(2, size, stride, padding, dilation), result.sizes
    parts = reshape(x, (*shape[:-2], *size, *counts(shape, slides)))
    return overlap_add(parts, space, slides, len(shape) - 2)


def _placed(values: Any, indices: Any, shape: Sizes, rank: int, *, adds: bool) -> Any:
    """Zeros, with each value at its index into the flattened last axes."""
    rows, area = math.prod(shape[:-rank]), math.prod(shape[-rank:])
    values, indices = (reshape(x, (rows, math.prod(x.shape[-rank:]))) for x in (values, indices))
    places = xp.at(full((rows, area), 0, values.dtype))[
        iota(rows, -2), inside(indices, area, RuntimeError)
    ]
    return reshape(places.add(values) if adds else places.set(values), shape)


def _pooling(rank: int) -> None:
    def op(name: str) -> Any:
        return getattr(aten, name.format(f"{rank}d"))

    @implements(op("max_pool{}_with_indices"))
    def max_pool(x: Any, *window: Any) -> Any:
        return pooling.max_pool(x, _slides(rank, *window))

    @implements(op("adaptive_max_pool{}"))
    def adaptive_max_pool(x: Any, space: Sizes, *, result: Sequence[Type]) -> Any:
        if not result[0].size:
            return tuple(full(type.shape, 0, type.dtype) for type in result)
        return pooling.adaptive_max_pool(x, space)

    @implements(op("max_pool{}_with_indices_backward"), op("adaptive_max_pool{}_backward"))
    def max_pool_backward(grad: Any, x: Any, *rest: Any) -> Any:
        return _placed(grad, rest[-1], x.shape, rank, adds=True)

    @implements(op("max_unpool{}"))
    def max_unpool(x: Any, indices: Any, *window: Any, result: Type) -> Any:
        return _placed(x, indices, result.sizes, rank, adds=False)

    @implements(op("avg_pool{}"))
    def average_pool(
        x: Any, size: Sizes, stride: Sizes, padding: Sizes, ceil: bool, padded: bool, divisor: Any
    ) -> Any:
        slides = _slides(rank, size, stride, padding, [1], ceil)
        return pooling.average_pool(x, slides, counts_padding=padded, divisor=divisor)

    @implements(op("avg_pool{}_backward"))
    def average_pool_backward(grad: Any, x: Any, *window: Any) -> Any:
        return transposed(lambda x: average_pool(x, *window), x.shape, grad)

    @implements(op("_adaptive_avg_pool{}"))
    def adaptive_average_pool(x: Any, space: Sizes) -> Any:
        if not math.prod(space):
            return full((*x.shape[:-rank], *space), 0, x.dtype)
        return pooling.adaptive_average_pool(x, space)

    @implements(op("_adaptive_avg_pool{}_backward"))
    def adaptive_average_pool_backward(grad: Any, x: Any) -> Any:
        return transposed(lambda x: adaptive_average_pool(x, grad.shape[-rank:]), x.shape, grad)


_pooling(2)
_pooling(3)
