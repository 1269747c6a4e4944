"""Tensors' dtypes and devices, and their conversion to and from NumPy's arrays."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import torch

from loopwise._backends.interface import Array
from loopwise._ir.types import FLOAT32, STORED, DType
from loopwise._syntax.guards import ArrayType

Tensor: TypeAlias = Any

CPU = torch.device("cpu")
TORCH_DTYPES: dict[DType, Any] = {dtype: getattr(torch, dtype.name) for dtype in STORED}
NUMPY_DTYPES: dict[Any, DType] = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def describe(tensor: Tensor) -> ArrayType:
    if tensor.layout is not torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else str(tensor.layout)
        raise TypeError(f"a {kind} tensor cannot be used; convert it to a dense one")
    if tensor.is_quantized:
        raise TypeError("a quantized tensor cannot be used; call .dequantize() first")
    dtype = FLOAT32 if tensor.dtype is torch.bfloat16 else NUMPY_DTYPES.get(tensor.dtype)
    if dtype is None:
        raise TypeError(
            f"a tensor has dtype {tensor.dtype}; only bool, integers, bfloat16, float16, float32 "
            "and float64 are supported"
        )
    return ArrayType(dtype, tuple(map(present_value, tensor.shape)))


def present_value(number: Any) -> Any:
    """What a number that torch may be tracing is now, without fixing it at that."""
    return number.node.hint if isinstance(number, torch.SymInt | torch.SymFloat) else number


def common_device(arrays: Iterable[Any]) -> Any:
    """As in torch's own operations, a CPU tensor with no dimensions goes with any device."""
    devices = {
        each.device
        for each in arrays
        if isinstance(each, torch.Tensor) and (each.ndim or not each.is_cpu)
    }
    if len(devices) > 1:
        raise ValueError(
            f"the tensors are on different devices ({', '.join(sorted(map(str, devices)))}); move "
            "them to one, counting any that the function reads from outside"
        )
    return devices.pop() if devices else CPU


def is_plain(tensor: Tensor) -> bool:
    """Whether it is just its memory, with no class or wrapper that must see each operation."""
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and not (
        torch._is_functional_tensor(tensor)
    )


def as_numpy(tensor: Tensor) -> Array:
    """A view of a CPU tensor's memory, unless its values are not the ones stored there."""
    if tensor._is_zerotensor():
        return np.broadcast_to(np.zeros((), NUMPY_DTYPES[tensor.dtype]), tensor.shape)
    array: Array = tensor.numpy(force=True)
    return array


def as_tensor(array: Any, device: Any) -> Tensor:
    """NumPy's arrays are copied, since autograd would not notice a later write to one."""
    if not isinstance(array, torch.Tensor):
        array = torch.from_numpy(np.array(array, array.dtype.newbyteorder("="), order="C"))
    return array if array.device == device else array.to(device)
