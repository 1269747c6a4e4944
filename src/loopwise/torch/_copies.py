"""Copies between tensors and other libraries' arrays, which share no memory with the original."""

from typing import Any

import numpy as np
import torch

from loopwise import _hosts as hosts
from loopwise._backends.interface import Array
from loopwise._hosts.torch.tensors import CPU, Tensor, as_numpy, as_tensor


def tensor_from(array: Any) -> Tensor:
    if isinstance(array, torch.Tensor):
        return array.detach().clone()
    if str(array.dtype) == "bfloat16":  # which NumPy has only as an extension
        return as_tensor(np.asarray(array, np.float32), CPU).bfloat16()
    host = hosts.host_of(array)
    return as_tensor(np.asarray(host.to_numpy(array) if host else array), CPU)


def numpy_from(tensor: Tensor) -> Array:
    """bfloat16 becomes float32. The memory is torch's, aligned so that JAX can use it in place."""
    dtype = torch.float32 if tensor.dtype is torch.bfloat16 else tensor.dtype
    values = torch.empty(tensor.shape, dtype=dtype, device=CPU).copy_(tensor.detach())
    return as_numpy(values)
