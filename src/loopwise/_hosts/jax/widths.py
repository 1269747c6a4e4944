"""With x64 off JAX has no 64-bit values, though a kernel still computes with them.

Results are narrowed. Python's numbers and NumPy's arrays lose nothing on the way in: they are
*packed* as pairs of uint32, along a new last axis.
"""

import dataclasses
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from loopwise._backends.interface import Array
from loopwise._backends.kernel import Kernel
from loopwise._errors import Location
from loopwise._hosts.numpy import native_dtype
from loopwise._ir.graph import TRUE, Constant, Region, Value
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import Failure
from loopwise._ir.types import DType, Shape
from loopwise._locks import COMPILING
from loopwise._trace import shaping
from loopwise._trace.builder import active, emit
from loopwise._trace.lifting import lifted
from loopwise._trace.scalars import cast
from loopwise._transforms.derivatives import build
from loopwise._transforms.jvp import inline

_HALF: DType = np.dtype(np.uint32)
_NARROWED: weakref.WeakKeyDictionary[Kernel, Kernel] = weakref.WeakKeyDictionary()


def as_operand(array: Array) -> Array:
    array = array.astype(native_dtype(array), copy=False)
    return array if jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype else pack(array)


def pack(array: Any) -> Any:
    """An array of any other width is left as it is."""
    if array.dtype.itemsize != 8:
        return array
    if isinstance(array, np.ndarray):
        return array[..., None].view(_HALF)
    return jax.lax.bitcast_convert_type(array, _HALF)


def unpack(operand: Any, dtype: DType) -> Any:
    """An operand as the kernel takes it. For JAX's arrays, x64 must be on."""
    if not _is_packed(operand, dtype):
        return operand if operand.dtype == dtype else operand.astype(dtype)
    if isinstance(operand, np.ndarray):
        pairs = operand if operand.strides[-1] == _HALF.itemsize else operand.copy()
        return pairs.view(dtype)[..., 0]
    return jax.lax.bitcast_convert_type(operand, dtype)


def _is_packed(operand: Any, dtype: DType) -> bool:
    return bool(dtype.itemsize == 8 and operand.dtype == _HALF)


def input_shapes(kernel: Kernel, avals: Sequence[Any]) -> list[Shape]:
    return [
        aval.shape[:-1] if _is_packed(aval, type.dtype) else aval.shape
        for aval, type in zip(avals, kernel.input_types, strict=True)
    ]


def narrowed(kernel: Kernel, dtypes: Sequence[DType]) -> Kernel:
    """With results of these dtypes. An element fails if one of its integers does not fit.

    Sums are floats, and are left to be cast once they are complete.
    """
    if any(like is not None for like in kernel.summed_to) or list(dtypes) == kernel.output_dtypes:
        return kernel
    if kernel not in _NARROWED:
        with COMPILING, np.errstate(all="ignore"):
            checked = dataclasses.replace(kernel, body=_checked(kernel, dtypes))
            inputs = [type.dtype for type in kernel.input_types]
            _NARROWED.setdefault(kernel, checked.with_dtypes(inputs, dtypes))
    return _NARROWED[kernel]


def _checked(kernel: Kernel, dtypes: Sequence[DType]) -> Region:
    location = Location(f"<the results of {kernel.name}>", 1, kernel.name, "")

    def fitting(dtype: DType, number: Value) -> list[Value]:
        fits = emit(op.equal, cast(cast(number, dtype), number.type.dtype), number)
        if kernel.options.on_error != "nan" and fits != TRUE:
            failure = Failure(location, functools.partial(_does_not_fit, dtype))
            active().append_check(fits, failure, [number])
        return [fits]

    def body(*params: Value) -> list[Value]:
        results = inline(kernel.body, params)
        all_fit: Value = TRUE
        for result, dtype in zip(results, dtypes, strict=True):
            if dtype.kind in "iu" and dtype != result.type.dtype and result.type.size:
                (fits,) = lifted(functools.partial(fitting, dtype), result)
                if kernel.options.on_error == "nan":
                    all_fit = emit(op.bitwise_and, all_fit, shaping.reduce(arrays.reduce_min, fits))
        return [result if all_fit == TRUE else _unless(all_fit, result) for result in results]

    return build([param.type for param in kernel.body.params], body)


def _unless(ok: Value, result: Value) -> Value:
    """What a failed element gives. A zero is also what `attempt` needs for its flag."""
    dtype = result.type.dtype
    if dtype.kind != "f":
        return emit(op.select, ok, result, Constant(0, dtype))
    computed = cast(result, np.result_type(dtype, np.float32))
    return cast(emit(op.nan_unless, ok, computed), dtype)


def narrowed_array(array: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        narrow = array.astype(dtype, copy=False)
    if narrow is not array and dtype.kind in "iu" and (lost := array[narrow != array]).size:
        raise _does_not_fit(dtype, lost[0])
    return narrow


def _does_not_fit(dtype: DType, number: Any) -> OverflowError:
    return OverflowError(
        f"the result {number} does not fit in {dtype}, which is as wide as JAX goes; "
        "turn on jax_enable_x64, or return a float"
    )
