"""NumPy's names for the functions on scalars. Their results are never Python numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._ir.types import COMPUTED
from loopwise._trace import arithmetic, conversions, functions, python_numbers
from loopwise._trace.functions import ELEMENTWISE
from loopwise._trace.scalars import Scalar, is_scalar, kind_of, strong
from loopwise._trees import map_leaves


def _spelling(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    def spelled(*args: Any, **kwargs: Any) -> Scalar:
        if all(is_scalar(x) and kind_of(x).weak for x in args):
            args = tuple(map(strong, args))
        return map_leaves(strong, function(*args, **kwargs))

    return spelled


def _as_float(x: Scalar) -> Scalar:
    return conversions.astype(x, conversions.float_dtype_for(kind_of(x).dtype))


def _round(a: Scalar, decimals: Scalar = 0) -> Scalar:
    return python_numbers.round_to_digits(strong(a), decimals)


def _clip(a: Scalar, a_min: Scalar = None, a_max: Scalar = None, **bounds: Scalar) -> Scalar:
    return functions.clip(strong(a), **{"min": a_min, "max": a_max, **bounds})


def _constructor(dtype: Any) -> Callable[[Scalar], Scalar]:
    return lambda x, /: conversions.astype(x, dtype)


def _degrees(x: Scalar, /) -> Scalar:
    x = _as_float(x)
    return arithmetic.multiply(x, x.dtype.type(180) / x.dtype.type(np.pi))


def _radians(x: Scalar, /) -> Scalar:
    x = _as_float(x)
    return arithmetic.multiply(x, x.dtype.type(np.pi) / x.dtype.type(180))


def _ignoring_nan(name: str) -> Callable[[Scalar, Scalar], Scalar]:
    where, isnan = ELEMENTWISE["where"], functions.isnan
    return lambda a, b, /: where(isnan(a), b, where(isnan(b), a, ELEMENTWISE[name](a, b)))


_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    **{name: function for name, function in ELEMENTWISE.items() if hasattr(np, name)},
    **dict.fromkeys(("round", "around"), _round),
    **dict.fromkeys(("degrees", "rad2deg"), _degrees),
    **dict.fromkeys(("radians", "deg2rad"), _radians),
    **dict.fromkeys(("asarray", "array"), functions.asarray),
    "clip": _clip,
    "fabs": lambda x, /: arithmetic.absolute(_as_float(x)),
    "fmax": _ignoring_nan("maximum"),
    "fmin": _ignoring_nan("minimum"),
    "modf": lambda x, /: python_numbers.modf(_as_float(x)),
    "divmod": arithmetic.divide_with_remainder,
    "astype": conversions.astype,
    "full_like": functions.full_like,
    "zeros_like": functions.zeros_like,
    "ones_like": functions.ones_like,
}

NUMPY_SPELLINGS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): _spelling(function) for name, function in _FUNCTIONS.items()},
    **{dtype.type: _constructor(dtype) for dtype in COMPUTED},
    np.finfo: functions.finfo,
    np.iinfo: functions.iinfo,
    np.result_type: functions.result_type,
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a: a.size,
    np.isscalar: is_scalar,
}
