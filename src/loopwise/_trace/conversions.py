"""Explicit conversions between kinds of scalar."""

import functools
import math
from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Primitive
from loopwise._ir.types import FLOAT32, FLOAT64, INT64, STORED, UINT64, DType
from loopwise._trace.builder import check, emit
from loopwise._trace.scalars import Scalar, cast, computed_as, convert, kind_of, value_of, wrap


def astype(x: Scalar, dtype: Any, /) -> Scalar:
    """Convert to a NumPy dtype. A float that no integer of that dtype can hold is an error."""
    dtype = np.dtype(dtype)
    if dtype not in STORED:
        raise TraceError(
            f"compiled code has no {dtype} values", "Use bool, an integer, float32 or float64."
        )
    if kind_of(x).is_float and dtype.kind in "iu":
        return wrap(_whole_to_integer(emit(op.trunc, value_of(x)), dtype))
    return wrap(cast(convert(x, dtype), computed_as(dtype)))


def to_float(x: Scalar, /) -> Scalar:
    """`float(x)`, except that a float keeps its dtype."""
    return x if kind_of(x).is_float else wrap(convert(x, FLOAT64), weak=True)


def to_int(x: Scalar, rounding: Primitive = op.trunc, /) -> Scalar:
    """`int(x)`: one of Python's own integers."""
    value = value_of(x)
    if kind_of(x).is_float:
        return wrap(_whole_to_integer(emit(rounding, value), INT64), weak=True)
    if value.type.dtype == UINT64:
        fits = emit(op.less, value, Constant(2**63, UINT64))
        check(fits, functools.partial(unrepresentable, INT64), value)
    return wrap(cast(value, INT64), weak=True)


def to_index(x: Scalar, /) -> Scalar:
    """`operator.index(x)`."""
    kind = kind_of(x)
    if kind.is_float or (kind.is_bool and not kind.weak):
        raise TypeError(f"'{kind}' object cannot be interpreted as an integer")
    return to_int(x)


def _whole_to_integer(whole: Value, dtype: DType) -> Value:
    limits, own = np.iinfo(dtype), whole.type.dtype
    above = emit(op.less_equal, Constant(float(limits.min), own), whole)
    below = emit(op.less, whole, Constant(float(limits.max + 1), own))
    check(emit(op.bitwise_and, above, below), functools.partial(unrepresentable, dtype), whole)
    return cast(whole, dtype)


def unrepresentable(dtype: DType, number: Any) -> Exception:
    if math.isnan(number):
        return ValueError("cannot convert float NaN to integer")
    if math.isinf(number):
        return OverflowError("cannot convert float infinity to integer")
    return OverflowError(f"{number} does not fit in {dtype}; keep it as a float instead")


def float_dtype_for(dtype: DType) -> DType:
    """The dtype in which NumPy computes a function such as `sin` of this one."""
    return np.result_type(dtype, FLOAT32)
