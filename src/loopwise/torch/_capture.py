"""Lets torch code run inside a trace, on tensors that hold traced values."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from loopwise._hosts.torch.tensors import Tensor
from loopwise._trace.values import from_graph, operand, shape_of
from loopwise.torch._environment import FOR_TRACED
from loopwise.torch._running import arrays, kernels, tensors
from loopwise.torch._running.dtypes import UnservedError
from loopwise.torch._swaps import CONTROL_FLOW


@contextlib.contextmanager
def capturing() -> Iterator[None]:
    """Add torch's operators to the trace. Ordinary tensors are constants, and not to be written.

    What comes of constants alone is a constant too, unless it is large, so Python can read it.
    """
    with CONTROL_FLOW, FOR_TRACED._functions, FOR_TRACED._operators:
        yield


def hold(value: Any, dtype: Any = None) -> Tensor:
    """A new tensor with a traced or concrete value, in its own dtype unless torch's is given."""
    value = np.asarray(value) if isinstance(value, int | float | np.ndarray) else operand(value)
    form = dtype and tensors.Form.contiguous(dtype, shape_of(value))
    with torch._C.DisableTorchFunction():
        return arrays.wrap(value, FOR_TRACED._setting(), form)


def release(tensor: Tensor) -> Any:
    """A new traced array, or a scalar, with a tensor's values. 16-bit floats come as float32."""
    with torch._C.DisableTorchFunction():
        try:
            return from_graph(kernels.as_value(tensors.read(tensor)))
        except UnservedError as error:
            raise NotImplementedError(f"a tensor cannot be traced {error}") from None
