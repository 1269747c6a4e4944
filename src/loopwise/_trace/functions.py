"""The Array API's elementwise functions on scalars, traced or concrete, beyond the operators.

They follow NumPy, except that Python numbers give a Python number.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Primitive
from loopwise._ir.types import BOOL, INT64
from loopwise._trace import arithmetic, comparisons
from loopwise._trace.builder import emit
from loopwise._trace.comparisons import equal, greater, less, not_equal, where
from loopwise._trace.conversions import float_dtype_for
from loopwise._trace.scalars import (
    PYTHON_FLOAT,
    PYTHON_INT,
    Kind,
    Scalar,
    common_kind,
    convert,
    is_scalar,
    kind_of,
    promote,
    value_of,
    wrap,
)


def _float_kind(*scalars: Scalar) -> Kind:
    kind = common_kind(scalars)
    if kind.is_float:
        return kind
    kinds = map(kind_of, scalars)
    return promote(*(PYTHON_FLOAT if k.weak else Kind(float_dtype_for(k.dtype)) for k in kinds))


def _apply(primitive: Primitive, kind: Kind, *scalars: Scalar) -> Scalar:
    return wrap(emit(primitive, *(convert(x, kind.dtype) for x in scalars)), kind.weak)


def _unary(primitive: Primitive) -> Callable[..., Scalar]:
    return lambda x, /: _apply(primitive, _float_kind(x), x)


def _binary(primitive: Primitive) -> Callable[..., Scalar]:
    return lambda x1, x2, /: _apply(primitive, _float_kind(x1, x2), x1, x2)


def _rounding(primitive: Primitive) -> Callable[..., Scalar]:
    return lambda x, /: _apply(primitive, kind_of(x), x) if kind_of(x).is_float else x


def _logical(primitive: Primitive) -> Callable[..., Scalar]:
    return lambda x1, x2, /: _apply(primitive, Kind(BOOL, common_kind((x1, x2)).weak), x1, x2)


def fma(x: Scalar, y: Scalar, z: Scalar, /) -> Scalar:
    return _apply(op.fma, _float_kind(x, y, z), x, y, z)


def maximum(x1: Scalar, x2: Scalar, /) -> Scalar:
    return _apply(op.maximum, common_kind((x1, x2)), x1, x2)


def minimum(x1: Scalar, x2: Scalar, /) -> Scalar:
    return _apply(op.minimum, common_kind((x1, x2)), x1, x2)


def clip(x: Scalar, /, min: Scalar = None, max: Scalar = None) -> Scalar:
    for bound, beyond in ((min, less), (max, greater)):
        if bound is None:
            continue
        kind = kind_of(x)
        if kind_of(bound) == PYTHON_INT and kind.dtype.kind in "iu" and not kind.weak:
            # A Python integer beyond the dtype's range is no bound at all.
            ends = np.iinfo(kind.dtype)
            end = ends.min if beyond is less else ends.max
            if end < 2**63:
                bound = where(beyond(bound, end), end, bound)
        # Unlike `maximum`, this has slope 1 at a bound.
        x = where(arithmetic.bitwise_or(beyond(x, bound), isnan(bound)), bound, x)
    return x


def sign(x: Scalar, /) -> Scalar:
    x = arithmetic.positive(x)
    lowest = 0 if kind_of(x).dtype.kind == "u" else -1
    zero_or_nan = _apply(op.absolute, kind_of(x), x)
    return where(greater(x, 0), 1, where(less(x, 0), lowest, zero_or_nan))


def signbit(x: Scalar, /) -> Scalar:
    return less(_apply(op.copysign, _float_kind(x), 1, x), 0)


def square(x: Scalar, /) -> Scalar:
    return arithmetic.multiply(x, x)


def reciprocal(x: Scalar, /) -> Scalar:
    if not kind_of(x).is_float:
        raise TypeError("reciprocal needs a float; write 1 / x for an integer")
    return arithmetic.divide(1, x)


def isnan(x: Scalar, /) -> Scalar:
    return not_equal(x, x)


def isinf(x: Scalar, /) -> Scalar:
    return equal(_apply(op.absolute, _float_kind(x), x), math.inf)


def isfinite(x: Scalar, /) -> Scalar:
    return less(_apply(op.absolute, _float_kind(x), x), math.inf)


def frexp(x: Scalar, /) -> tuple[Scalar, Scalar]:
    kind = _float_kind(x)
    value = convert(x, kind.dtype)
    exponent = wrap(emit(op.exponent, value))
    if kind.weak:
        exponent = wrap(convert(exponent, INT64), weak=True)
    return wrap(emit(op.mantissa, value), kind.weak), exponent


def ldexp(x1: Scalar, x2: Scalar, /) -> Scalar:
    if kind_of(x2).is_float:
        raise TypeError("ldexp needs an integer exponent")
    kind = _float_kind(x1)
    if kind_of(x2).dtype == np.uint64:
        x2 = minimum(x2, 2**62)
    return wrap(emit(op.ldexp, convert(x1, kind.dtype), convert(x2, INT64)), kind.weak)


def real(x: Scalar, /) -> Scalar:
    return wrap(value_of(x), kind_of(x).weak)


def imag(x: Scalar, /) -> Scalar:
    kind = kind_of(x)
    return wrap(convert(0, kind.dtype), kind.weak)


def dtype_of(value: Any) -> Any:
    """The dtype of a scalar or an array. Anything else is taken to name a dtype."""
    if isinstance(value, np.generic | np.ndarray):
        return value.dtype
    if is_scalar(value):
        return kind_of(value).dtype
    if isinstance(getattr(value, "kind", None), Kind):
        return value.kind.dtype
    if hasattr(value, "shape") and not isinstance(value, type | np.dtype):
        value = value.dtype
    is_foreign = type(value).__name__.lower() == "dtype" and not isinstance(value, np.dtype)
    return np.dtype(str(value).rpartition(".")[2]) if is_foreign else value  # as "torch.int8"


def finfo(type: Any, /) -> Any:
    """The `bits`, `eps`, `max`, `min` and `smallest_normal` of a float dtype, or of a value's."""
    return np.finfo(dtype_of(type))


def iinfo(type: Any, /) -> Any:
    """The `bits`, `max` and `min` of an integer dtype, or of a value's."""
    return np.iinfo(dtype_of(type))


def result_type(*arrays_and_dtypes: Any) -> Any:
    """The dtype that these promote to. Python's numbers are weak."""
    examples = (kind_of(x).type() if is_scalar(x) else dtype_of(x) for x in arrays_and_dtypes)
    return np.result_type(*examples)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether a dtype, or an array's, promotes to the dtype `to`."""
    return bool(np.can_cast(dtype_of(from_), dtype_of(to)))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether a dtype is of a kind: a dtype, a name such as "integral", or a tuple of those."""
    given = map(dtype_of, kind if isinstance(kind, tuple) else (kind,))
    # NumPy 2.6 warns of a dtype as the kind, which the standard allows.
    kinds = tuple(each.type if isinstance(each, np.dtype) else each for each in given)
    return bool(np.isdtype(dtype_of(dtype), kinds))


_OF_ONE_FLOAT = (
    *(op.sqrt, op.cbrt, op.rint, op.erf, op.erfc, op.gamma, op.lgamma),
    *(op.exp, op.exp2, op.expm1, op.log, op.log2, op.log10, op.log1p),
    *(op.sin, op.cos, op.tan, op.asin, op.acos, op.atan),
    *(op.sinh, op.cosh, op.tanh, op.asinh, op.acosh, op.atanh),
)
_OF_TWO_FLOATS = (op.atan2, op.copysign, op.hypot, op.logaddexp, op.nextafter)

# Everything that acts on each element, by its name in the Array API or else in NumPy.
ELEMENTWISE: dict[str, Callable[..., Scalar]] = {
    **{primitive.name: _unary(primitive) for primitive in _OF_ONE_FLOAT},
    **{primitive.name: _binary(primitive) for primitive in _OF_TWO_FLOATS},
    **{primitive.name: _rounding(primitive) for primitive in (op.floor, op.ceil, op.trunc)},
    **{
        function.__name__: function
        for function in (
            *(arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.divide),
            *(arithmetic.floor_divide, arithmetic.remainder, arithmetic.fmod),
            *(arithmetic.negative, arithmetic.positive),
            *(arithmetic.bitwise_and, arithmetic.bitwise_or, arithmetic.bitwise_xor),
            *(arithmetic.bitwise_left_shift, arithmetic.bitwise_right_shift),
            *(equal, not_equal, less, comparisons.less_equal, greater, comparisons.greater_equal),
            *(comparisons.logical_not, where, maximum, minimum, clip, sign, signbit, square),
            *(reciprocal, isnan, isinf, isfinite, frexp, ldexp, real, imag),
        )
    },
    "abs": arithmetic.absolute,
    "pow": arithmetic.power,
    "round": _rounding(op.rint),
    "conj": real,
    "bitwise_invert": arithmetic.bitwise_invert,
    "logical_and": _logical(op.bitwise_and),
    "logical_or": _logical(op.bitwise_or),
    "logical_xor": _logical(op.bitwise_xor),
}
