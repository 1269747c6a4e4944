"""Takes a call's arrays in, and picks the cheapest route that loses nothing."""

from collections.abc import Sequence
from typing import Any

import torch

from loopwise._backends.eager.torch import TorchEngine
from loopwise._backends.interface import Array
from loopwise._backends.kernel import Kernel
from loopwise._errors import TraceError
from loopwise._hosts.torch import autograd, operator, running, tensors
from loopwise._hosts.torch.tensors import Tensor, as_tensor, common_device
from loopwise._syntax.guards import ArrayType


class TorchHost:
    name = "PyTorch"
    stack_name = "torch.stack"

    def describe(self, array: Tensor) -> ArrayType:
        return tensors.describe(array)

    def call(self, kernel: Kernel, arrays: Sequence[Any]) -> Sequence[Tensor]:
        if any(each.dtype is torch.bfloat16 for each in arrays):
            results = self.call(kernel, [widened(each) for each in arrays])
            return [*map(narrowed, results)] if are_bfloat16(arrays) else results
        device = common_device(arrays)
        own = [each for each in arrays if isinstance(each, torch.Tensor)]
        if running.runs_in_memory(kernel, device) and not (
            autograd.is_transformed(own) or operator.is_watched(own)
        ):
            return running.run_in_memory(kernel, arrays)
        return autograd.apply(kernel, [as_tensor(each, device) for each in arrays])

    def move_axis(self, array: Tensor, source: int, destination: int) -> Tensor:
        return array.movedim(source, destination)

    def explain(self, kernel: Kernel, arrays: Sequence[Any]) -> dict[str, str] | None:
        device = common_device(arrays)
        if running.runs_in_memory(kernel, device):
            return None
        return {"backend": "torch", **TorchEngine(device).describe()}

    def to_numpy(self, array: Tensor) -> Array:
        if autograd.has_derivative(array):
            raise TraceError(
                'backend="python" has no derivatives, and a tensor here needs one',
                "Use any other backend, or detach the tensor.",
            )
        return tensors.as_numpy(widened(array))

    def from_numpy(self, array: Array, beside: Sequence[Any]) -> Tensor:
        tensor = as_tensor(array, common_device(beside))
        return narrowed(tensor) if are_bfloat16(beside) else tensor


def widened(array: Any) -> Any:
    """NumPy, and so the graph, has no bfloat16."""
    return array.float() if array.dtype is torch.bfloat16 else array


def narrowed(result: Tensor) -> Tensor:
    return result.bfloat16() if result.dtype is torch.float32 else result


def are_bfloat16(arrays: Sequence[Any]) -> bool:
    return {each.dtype for each in arrays if _is_float_array(each)} == {torch.bfloat16}


def _is_float_array(array: Any) -> bool:
    """Python's numbers arrive as NumPy's arrays with no dimensions, and do not count."""
    if isinstance(array, torch.Tensor):
        return bool(array.is_floating_point())
    return bool(array.ndim and array.dtype.kind == "f")
