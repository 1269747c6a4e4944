"""Convolution and its relatives."""

import math
from typing import Any

from loopwise import xp
from loopwise._neural import convolution, grids, resizing
from loopwise._neural.normalization import affine
from loopwise._neural.toolkit import reshape
from loopwise._neural.windows import counts, overlap_add
from loopwise.onnx._operators import slides
from loopwise.onnx._operators.normalizing import by_channel
from loopwise.onnx._operators.slides import Sizes
from loopwise.onnx._operators.table import implements


def _kernel(x: Any, weight: Any, kernel_shape: Sizes, group: int, channels: int) -> Sizes:
    """Check the weights, which are for so many channels of input."""
    if weight.ndim != x.ndim or group < 1 or weight.shape[0] % group or x.shape[1] != channels:
        raise ValueError(f"weights of shape {weight.shape} in {group} groups do not fit {x.shape}")
    if kernel_shape is not None and tuple(kernel_shape) != weight.shape[2:]:
        raise ValueError(f"kernel_shape is {kernel_shape}, but the weights are {weight.shape}")
    return tuple(weight.shape[2:])


def _biased(y: Any, bias: Any) -> Any:
    return affine(y, None, by_channel(bias, y))


@implements("Conv")
def conv(
    x: Any,
    weight: Any,
    bias: Any,
    *,
    auto_pad: str,
    dilations: Sizes,
    group: int,
    kernel_shape: Sizes,
    pads: Sizes,
    strides: Sizes,
) -> Any:
    kernel = _kernel(x, weight, kernel_shape, group, weight.shape[1] * group)
    moves = slides.over(x.shape, kernel, strides, dilations, pads, auto_pad)
    return _biased(convolution.convolve(x, weight, moves, group), bias)


@implements("ConvTranspose")
def conv_transpose(
    x: Any,
    weight: Any,
    bias: Any,
    *,
    auto_pad: str,
    dilations: Sizes,
    group: int,
    kernel_shape: Sizes,
    output_padding: Sizes,
    output_shape: Sizes,
    pads: Sizes,
    strides: Sizes,
) -> Any:
    rank, kernel = x.ndim - 2, _kernel(x, weight, kernel_shape, group, weight.shape[0])
    moves = slides.explicit(rank, kernel, strides, dilations, pads)
    extras = slides.listed("output_padding", output_padding, rank, 0)
    whole = [
        (length - 1) * move.stride + move.span + extra
        for length, move, extra in zip(x.shape[2:], moves, extras, strict=True)
    ]
    if slides.is_same(auto_pad, moves) and output_shape is None:
        output_shape = [n * move.stride for n, move in zip(x.shape[2:], moves, strict=True)]
    space = output_shape or [n - m.before - m.after for n, m in zip(whole, moves, strict=True)]
    space = slides.listed("the output's shape", space, rank, 0)
    if output_shape:
        triples = zip(moves, whole, space, strict=True)
        moves = [slides.halved(move, length - kept, auto_pad) for move, length, kept in triples]
    return _biased(convolution.convolve_transposed(x, weight, moves, space, group), bias)


@implements("DeformConv")
def deform_conv(
    x: Any,
    weight: Any,
    offset: Any,
    bias: Any,
    mask: Any,
    *,
    dilations: Sizes,
    group: int,
    kernel_shape: Sizes,
    offset_group: int,
    pads: Sizes,
    strides: Sizes,
) -> Any:
    kernel = _kernel(x, weight, kernel_shape, group, weight.shape[1] * group)
    moves = slides.over(x.shape, kernel, strides, dilations, pads)
    (batch, channels, *space), found = x.shape, counts(x.shape, moves)
    rank, area, images = len(space), math.prod(weight.shape[2:]), batch * offset_group
    if offset.shape != (batch, offset_group * area * rank, *found):
        raise ValueError(f"offsets of shape {offset.shape} do not fit {found} windows")
    offset = reshape(offset, (images, *weight.shape[2:], rank, *found))
    taps = []
    for n, shift in enumerate(xp.unstack(offset, axis=1 + rank)):
        shape = [1] * (2 * rank)
        shape[n], shape[rank + n] = moves[n].size, found[n]
        at = xp.astype(reshape(moves[n].positions(space[n]), shape), x.dtype)
        taps.append(resizing.linear_taps(at + shift))
    read = grids.sampled(reshape(x, (images, channels // offset_group, *space)), taps)
    if mask is not None:
        read = read * reshape(mask, (images, 1, *read.shape[2:]))
    depth = weight.shape[1] * area
    columns = reshape(read, (batch, group, depth, math.prod(found)))
    y = reshape(weight, (group, weight.shape[0] // group, depth)) @ columns
    return _biased(reshape(y, (batch, weight.shape[0], *found)), bias)


@implements("Col2Im", static=("image", "block"))
def col2im(x: Any, image: Any, block: Any, *, dilations: Sizes, pads: Sizes, strides: Sizes) -> Any:
    image, block = image.tolist(), block.tolist()
    moves = slides.over((*x.shape[:2], *image), block, strides, dilations, pads)
    shape = (x.shape[0], x.shape[1] // math.prod(block), *block, *counts(image, moves))
    return overlap_add(reshape(x, shape), image, moves, place=2)
