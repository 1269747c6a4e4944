"""The largest entry, the mean or the norm of each window, and the way back from the largest."""

import math
from typing import Any

from loopwise import xp
from loopwise._neural import pooling
from loopwise._neural.toolkit import full, iota, require, reshape
from loopwise._neural.windows import Slide
from loopwise.onnx._operators import slides
from loopwise.onnx._operators.normalizing import scaled_norm
from loopwise.onnx._operators.slides import Sizes
from loopwise.onnx._operators.table import UnsupportedError, chosen, implements


def _by_columns(places: Any, space: tuple[int, ...]) -> Any:
    """Flat positions, as they are if the first axis varies fastest."""
    total = 0
    for length in reversed(space):
        total, places = total * length + places % length, places // length
    return total


@implements("MaxPool")
def max_pool(
    x: Any,
    *,
    auto_pad: str,
    ceil_mode: int,
    dilations: Sizes,
    kernel_shape: Sizes,
    pads: Sizes,
    storage_order: int,
    strides: Sizes,
) -> Any:
    moves = slides.over(x.shape, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    values, places = pooling.max_pool(x, moves)
    if chosen("storage_order", storage_order, {0: False, 1: True}):
        places = _by_columns(places, x.shape[2:])
    images = iota(x.shape[0], 0, x.ndim) * x.shape[1] + iota(x.shape[1], 1, x.ndim)
    return values, images * math.prod(x.shape[2:]) + places


@implements("AveragePool")
def average_pool(
    x: Any,
    *,
    auto_pad: str,
    ceil_mode: int,
    count_include_pad: int,
    dilations: Sizes,
    kernel_shape: Sizes,
    pads: Sizes,
    strides: Sizes,
) -> Any:
    moves = slides.over(x.shape, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    for move, length in zip(moves, x.shape[2:], strict=True):
        overhangs = move.count(length) > move._replace(rounds_up=False).count(length)
        if count_include_pad and overhangs and move.dilation > 1:
            # ONNX's own examples count what lies past the padding here, and onnxruntime does not.
            raise UnsupportedError("count_include_pad is ambiguous with ceil_mode and dilations")
    return pooling.average_pool(x, moves, counts_padding=bool(count_include_pad))


def _power(p: int) -> int:
    if p < 1:
        raise ValueError(f"p must be positive, not {p}")
    return p


@implements("LpPool")
def lp_pool(
    x: Any,
    *,
    auto_pad: str,
    ceil_mode: int,
    dilations: Sizes,
    kernel_shape: Sizes,
    p: int,
    pads: Sizes,
    strides: Sizes,
) -> Any:
    moves = slides.over(x.shape, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return pooling.average_pool(xp.abs(x) ** _power(p), moves, divisor=1) ** (1 / p)


@implements("GlobalAveragePool")
def global_average_pool(x: Any) -> Any:
    return xp.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@implements("GlobalMaxPool")
def global_max_pool(x: Any) -> Any:
    return pooling.max_pool(x, [Slide(length) for length in x.shape[2:]])[0] if x.ndim > 2 else x


@implements("GlobalLpPool")
def global_lp_pool(x: Any, *, p: int) -> Any:
    unit, norm = scaled_norm(x, _power(p), tuple(range(2, x.ndim)))
    return unit * norm


@implements("MaxUnpool", static="shape")
def max_unpool(
    x: Any, places: Any, shape: Any, *, kernel_shape: Sizes, pads: Sizes, strides: Sizes
) -> Any:
    if places.shape != x.shape:
        raise ValueError(f"indices of shape {places.shape} do not fit {x.shape}")
    if shape is None:
        moves = slides.explicit(x.ndim - 2, kernel_shape, strides, None, pads)
        pairs = zip(x.shape[2:], moves, strict=True)
        shape = *x.shape[:2], *((n - 1) * m.stride + m.size - m.before - m.after for n, m in pairs)
    size = math.prod(shape := slides.listed("the output's shape", shape, x.ndim, 0))
    is_inside = (places >= 0) & (places < size)
    require(is_inside, lambda n: IndexError(f"MaxUnpool: {n} is not among {size} places"), places)
    return reshape(xp.at(full(size, 0, x.dtype))[places].set(x), shape)
