"""torch's dtypes in the graph. The 16-bit floats are float32, rounded after each operator."""

from typing import Any

import numpy as np
import torch

from loopwise._hosts.torch.tensors import NUMPY_DTYPES
from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import FLOAT16, FLOAT32, DType
from loopwise._trace.builder import emit
from loopwise._trace.scalars import cast

HALVES = (torch.float16, torch.bfloat16)

_COMPUTED: dict[Any, DType] = {**NUMPY_DTYPES, **dict.fromkeys(HALVES, FLOAT32)}
_UINT32: DType = np.dtype(np.uint32)


class UnservedError(Exception):
    """A call that loopwise cannot run, for a reason that completes "... is not supported"."""


def computed(dtype: Any) -> DType:
    if dtype not in _COMPUTED:
        raise UnservedError(f"with the dtype {dtype}")
    return _COMPUTED[dtype]


def converted(value: Value, dtype: Any) -> Value:
    """As a tensor with this dtype holds it."""
    if dtype is torch.float16:
        return cast(cast(value, FLOAT16), FLOAT32)
    value = cast(value, computed(dtype))
    if dtype is not torch.bfloat16:
        return value
    fixed = emit(op.stop_gradient, value)
    bits = emit(op.bitcast, fixed, dtype=_UINT32)
    last = emit(op.bitwise_and, emit(op.bitwise_right_shift, bits, _bits(16)), _bits(1))
    bits = emit(op.add, bits, emit(op.add, last, _bits(0x7FFF)))  # ties go to even
    nearest = emit(op.bitcast, emit(op.bitwise_and, bits, _bits(0xFFFF0000)), dtype=FLOAT32)
    # This takes away 0, and lets derivatives pass.
    corrected = emit(op.subtract, nearest, emit(op.subtract, fixed, value))
    is_finite = emit(op.equal, emit(op.subtract, fixed, fixed), Constant(0, FLOAT32))
    return emit(op.select, is_finite, corrected, value)


def rounded(array: Any, dtype: Any) -> Any:
    """As `converted`, for one of NumPy's arrays."""
    with np.errstate(all="ignore"):
        array = np.array(array, computed(dtype))
    if dtype not in HALVES:
        return array
    with torch._C._DisableTorchDispatch():
        return torch.from_numpy(array).to(dtype).float().numpy()


def _bits(number: int) -> Value:
    return Constant(number, _UINT32)
