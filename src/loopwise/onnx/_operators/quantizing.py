"""Integers that stand for floats, by a scale and a zero point."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from loopwise import xp
from loopwise._neural.toolkit import along, iota, reshape
from loopwise.onnx._operators.convolving import conv
from loopwise.onnx._operators.slides import Sizes
from loopwise.onnx._operators.table import chosen, dtype_from, implements


def _spread(values: Any, x: Any, axis: int, block_size: int | None = 0) -> Any:
    """Scales or zero points, which are for all of `x`, for each slice, or for each block."""
    if values is None:
        return 0
    if values.size == 1 and not block_size:
        return reshape(values, ())
    axis = normalize_axis_index(axis, x.ndim)
    length = x.shape[axis]
    if not block_size and values.shape == (length,):
        return reshape(values, (length, *[1] * (x.ndim - axis - 1)))
    blocks = -(-length // block_size) if block_size else None
    if values.shape == (*x.shape[:axis], blocks, *x.shape[axis + 1 :]):
        return values[along(axis, iota(length) // block_size)]
    raise ValueError(f"scales or zero points of shape {values.shape} do not fit {x.shape}")


def _centred(x: Any, zero: Any) -> Any:
    return xp.astype(x, xp.int32) - xp.astype(zero, xp.int32)


def _saturated(steps: Any, zero: Any, dtype: Any) -> Any:
    """NaN becomes the lowest integer, so that every backend gives the same."""
    limits, moved = np.iinfo(dtype), xp.round(steps) + xp.astype(zero, steps.dtype)
    return xp.astype(xp.where(moved > limits.min, xp.minimum(moved, limits.max), limits.min), dtype)


@implements("QuantizeLinear")
def quantize(
    x: Any,
    scale: Any,
    zero: Any,
    *,
    axis: int = 1,
    block_size: int,
    output_dtype: int,
    precision: int = 0,
    saturate: int,  # which is only for floats of eight bits
) -> Any:
    dtype = dtype_from(output_dtype) if output_dtype else xp.uint8 if zero is None else zero.dtype
    usual = scale.dtype if scale.dtype.kind == "f" else xp.float64
    number = chosen("precision", precision, {0: usual, 1: xp.float32, 11: xp.float64})
    scale, zero = (_spread(each, x, axis, block_size) for each in (scale, zero))
    return _saturated(xp.astype(x, number) / xp.astype(scale, number), zero, dtype)


@implements("DequantizeLinear")
def dequantize(
    x: Any, scale: Any, zero: Any, *, axis: int = 1, block_size: int, output_dtype: int
) -> Any:
    if output_dtype:
        dtype_from(output_dtype)  # float32 holds each that this does not refuse
    scale, zero = (_spread(each, x, axis, block_size) for each in (scale, zero))
    return xp.astype(_centred(x, zero), scale.dtype) * scale


@implements("ConvInteger")
def conv_integer(
    x: Any,
    weight: Any,
    zero: Any,
    weight_zero: Any,
    *,
    auto_pad: str,
    dilations: Sizes,
    group: int,
    kernel_shape: Sizes,
    pads: Sizes,
    strides: Sizes,
) -> Any:
    return conv(
        _centred(x, 0 if zero is None else reshape(zero, ())),
        _centred(weight, _spread(weight_zero, weight, 0)),
        None,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


def _requantized(total: Any, unit: Any, scale: Any, zero: Any) -> Any:
    return _saturated(xp.astype(total, unit.dtype) * (unit / scale), zero, zero.dtype)


@implements("QLinearConv")
def quantized_conv(
    *inputs: Any,
    auto_pad: str,
    dilations: Sizes,
    group: int,
    kernel_shape: Sizes,
    pads: Sizes,
    strides: Sizes,
) -> Any:
    x, scale, zero, weight, weight_scale, weight_zero, y_scale, y_zero, bias = (*inputs, None)[:9]
    total = conv_integer(
        x,
        weight,
        zero,
        weight_zero,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    unit = reshape(scale, ()) * _spread(weight_scale, total, 1)
    total = total + _spread(bias, total, 1)
    return _requantized(total, unit, reshape(y_scale, ()), reshape(y_zero, ()))


@implements("QLinearMatMul")
def quantized_matmul(*inputs: Any) -> Any:
    """A vector of scales or zero points is for the rows of `a`, or for the columns of `b`."""
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    a_scale, a_zero, y_scale, y_zero = (
        _spread(x, a, -2) if x.ndim < 2 else x for x in (a_scale, a_zero, y_scale, y_zero)
    )
    b_scale, b_zero = (_spread(x, b, -1) if x.ndim < 2 else x for x in (b_scale, b_zero))
    total = _centred(a, a_zero) @ _centred(b, b_zero)
    return _requantized(total, a_scale * b_scale, y_scale, y_zero)
