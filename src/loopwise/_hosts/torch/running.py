"""Runs a kernel on tensors' values, below autograd and tracing."""

from collections.abc import Sequence
from typing import Any

import torch

from loopwise._backends.eager.torch import TorchEngine
from loopwise._backends.kernel import Kernel
from loopwise._hosts.torch.tensors import CPU, TORCH_DTYPES, Tensor, as_numpy, common_device


def run(kernel: Kernel, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The results are new and contiguous, as `empty_results` promises a compiler."""
    device = common_device(tensors)
    if device.type == "meta":
        return empty_results(kernel, tensors)
    if runs_in_memory(kernel, device):
        return run_in_memory(kernel, tensors)
    results = kernel.evaluate(TorchEngine(device), [tensor.detach() for tensor in tensors])
    return [result.clone(memory_format=torch.contiguous_format) for result in results]


def runs_in_memory(kernel: Kernel, device: Any) -> bool:
    return bool(device == CPU) and kernel.options.backend != "torch"


def run_in_memory(kernel: Kernel, arrays: Sequence[Any]) -> list[Tensor]:
    """On CPU tensors and NumPy's arrays."""
    views = [as_numpy(each) if isinstance(each, torch.Tensor) else each for each in arrays]
    return [torch.from_numpy(result) for result in kernel.run(views)]


def empty_results(kernel: Kernel, tensors: Sequence[Tensor]) -> list[Tensor]:
    check_inputs(kernel, tensors)
    device = common_device(tensors)
    shapes = kernel.output_shapes([tuple(tensor.shape) for tensor in tensors])
    return [
        torch.empty(shape, dtype=TORCH_DTYPES[dtype], device=device)
        for shape, dtype in zip(shapes, kernel.output_dtypes, strict=True)
    ]


def check_inputs(kernel: Kernel, tensors: Sequence[Tensor]) -> None:
    """A graph can be run on any tensors. While tracing, this also fixes the sizes of cores."""
    for tensor, type in zip(tensors, kernel.input_types, strict=True):
        has_shape = not type.shape or tuple(tensor.shape)[-len(type.shape) :] == type.sizes
        if tensor.dtype is not TORCH_DTYPES[type.dtype] or not has_shape:
            raise TypeError(
                f"{kernel.name} was traced for {type}, and is given a {tensor.dtype} tensor of "
                f"shape {tuple(tensor.shape)}"
            )
