"""NumPy's names for the functions on traced values. Their results are never Python numbers."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._ir.types import COMPUTED
from loopwise._trace import (
    arithmetic,
    conversions,
    creation,
    functions,
    indexing,
    library,
    linear_algebra,
    manipulation,
    python_numbers,
)
from loopwise._trace.elementwise import on_entries, store_result
from loopwise._trace.functions import ELEMENTWISE
from loopwise._trace.layout import keeping_order
from loopwise._trace.linalg_table import NUMPY_LINALG
from loopwise._trace.numpy_only import NUMPY_ONLY, UFUNC_METHODS
from loopwise._trace.scalars import Scalar, blame, is_scalar, kind_of, strong
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import is_array, is_numeric, kind_of_any, operand, shape_of, viewable
from loopwise._trace.written import written
from loopwise._trees import map_leaves


def _spelling(function: Callable[..., Scalar]) -> Callable[..., Any]:
    def spelled(*args: Any, **kwargs: Any) -> Scalar:
        if all(is_scalar(x) and kind_of(x).weak for x in args):
            args = tuple(map(strong, args))
        return map_leaves(strong, function(*args, **kwargs))

    return on_entries(spelled)


@functools.cache
def _parameters(original: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(original).parameters)
    except ValueError:  # before NumPy 2.4, a function written in C has none
        return {}


def _is_same(default: Any, given: Any) -> bool:
    return default is given or (isinstance(given, str) and default == given)


def _with_keywords(original: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """Operands may go by NumPy's names for them, and any option may be given its default."""

    def call(*args: Any, **kwargs: Any) -> Any:
        parameters = _parameters(original) if kwargs else {}
        for position, (name, parameter) in enumerate(parameters.items()):
            default = parameter.default
            if name not in kwargs or parameter.kind is parameter.POSITIONAL_ONLY:
                continue
            if default is parameter.empty and position == len(args):
                args = *args, kwargs.pop(name)
            elif position >= len(args) and _is_same(default, kwargs[name]):
                del kwargs[name]
        try:
            return function(*args, **kwargs)
        except TraceError as error:  # NumPy may manage, once a loop's counter is concrete
            error._blame = error._blame or tuple(blame(*args, *kwargs.values()))
            raise

    return call


def _with_out(original: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        takes_mask = out is not None and isinstance(original, np.ufunc) and not original.signature
        mask = kwargs.pop("where", True) if takes_mask else True
        if "casting" in kwargs and _are_alike(out, *args):  # so that no rule can object
            del kwargs["casting"]
        if mask is not True:
            if not kind_of_any(operand(mask)).is_bool:
                raise TypeError("where= needs a mask of bools")
            args = tuple(_harmless(operand(x), mask) for x in args)
        result = function(*args, **kwargs)
        if out is None:
            return result
        outs = out if isinstance(out, tuple) else (out,)
        if isinstance(result, tuple):
            return tuple(_stored(*pair, mask) for pair in zip(outs, result, strict=True))
        (target,) = outs
        if original in _ACCUMULATING and _is_wider(target, result) and kwargs.get("dtype") is None:
            if original is not np.einsum and len(args) == 3 and args[2] is None:
                args = args[:2]
            if original is np.einsum or len(args) < 3:
                result = function(*args, **{**kwargs, "dtype": target.dtype})
        return _stored(target, result, mask)

    return call


# Unless they are given a dtype, these work in that of `out`.
_ACCUMULATING = {
    *(np.sum, np.prod, np.mean, np.nansum, np.nanprod, np.einsum),
    *(np.cumsum, np.cumprod, np.cumulative_sum, np.cumulative_prod),
    *(method for method in UFUNC_METHODS if method.__name__ != "outer"),
}


def _is_wider(out: Any, result: Any) -> bool:
    dtype = kind_of_any(result).dtype
    return is_array(out) and dtype != out.dtype and np.can_cast(dtype, out.dtype)


def _harmless(x: Any, mask: Any) -> Any:
    """Integers that are left out become 1, on which no operation fails."""
    kind = kind_of_any(x)
    return x if kind.weak or kind.is_float else _SPELLED["where"](mask, x, kind.dtype.type(1))


def _are_alike(out: Any, *operands: Any) -> bool:
    given = [out, *(x for x in operands if x is not None)]
    return all(map(is_numeric, given)) and len(set(map(kind_of_any, given))) == 1


def _stored(out: Any, result: Any, mask: Any) -> Any:
    if mask is True:
        return store_result(out, result)
    converted = store_result(manipulation.copied(out), result)
    return store_result(out, _SPELLED["where"](mask, converted, out))


def multiply(a: Any, b: Any, /) -> Any:
    """A product of masks stays one, where integers in its place would index other entries."""
    are_bools = all(is_numeric(x) and kind_of_any(x).is_bool for x in (a, b))
    are_masks = are_bools and (is_array(a) or is_array(b))
    return on_entries(arithmetic.bitwise_and if are_masks else arithmetic.multiply)(a, b)


def real(x: Any, /) -> Any:
    """An array is its own real part, so a write to that reaches it."""
    return x if isinstance(x, TracedArray) else on_entries(functions.real)(x)


def _as_float(x: Scalar) -> Scalar:
    return conversions.astype(x, conversions.float_dtype_for(kind_of(x).dtype))


def _round(a: Scalar, decimals: Scalar = 0) -> Scalar:
    return python_numbers.round_to_digits(strong(a), decimals)


def _clip(a: Scalar, a_min: Scalar = None, a_max: Scalar = None, **bounds: Scalar) -> Scalar:
    return functions.clip(strong(a), **{"min": a_min, "max": a_max, **bounds})


def _constructor(dtype: Any) -> Callable[[Any], Any]:
    return lambda x, /: creation.asarray(x, dtype)


def _degrees(x: Scalar, /) -> Scalar:
    x = _as_float(x)
    return arithmetic.multiply(x, x.dtype.type(180) / x.dtype.type(np.pi))


def _radians(x: Scalar, /) -> Scalar:
    x = _as_float(x)
    return arithmetic.multiply(x, x.dtype.type(np.pi) / x.dtype.type(180))


def _ignoring_nan(name: str) -> Callable[[Scalar, Scalar], Scalar]:
    choose, isnan = ELEMENTWISE["where"], functions.isnan
    return lambda a, b, /: choose(isnan(a), b, choose(isnan(b), a, ELEMENTWISE[name](a, b)))


_FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    **{name: function for name, function in ELEMENTWISE.items() if hasattr(np, name)},
    **dict.fromkeys(("round", "around"), _round),
    **dict.fromkeys(("degrees", "rad2deg"), _degrees),
    **dict.fromkeys(("radians", "deg2rad"), _radians),
    "clip": _clip,
    "fabs": lambda x, /: arithmetic.absolute(_as_float(x)),
    "fmax": _ignoring_nan("maximum"),
    "fmin": _ignoring_nan("minimum"),
    "modf": lambda x, /: python_numbers.modf(_as_float(x)),
    "divmod": arithmetic.divide_with_remainder,
}


def _array(object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Any:
    return _at_least(ndmin, creation.asarray(object, dtype, copy=copy))


def _at_least(ndim: int, x: Any) -> Any:
    shape = shape_of(x := viewable(x))
    return manipulation.reshape(x, (1,) * (ndim - len(shape)) + shape) if ndim > len(shape) else x


def _each_at_least(ndim: int, *arys: Any) -> Any:
    results = tuple(_at_least(ndim, x) for x in arys)
    return results[0] if len(results) == 1 else results


def _vstack(tup: Any, *, dtype: Any = None) -> Any:
    return manipulation.concat([_at_least(2, operand(x)) for x in tup], dtype=dtype)


def _hstack(tup: Any, *, dtype: Any = None) -> Any:
    arrays = [_at_least(1, operand(x)) for x in tup]
    return manipulation.concat(arrays, int(bool(arrays) and arrays[0].ndim > 1), dtype=dtype)


def _column_stack(tup: Any) -> Any:
    arrays = [operand(x) for x in tup]
    columns = [x if len(shape_of(x)) > 1 else manipulation.reshape(x, (-1, 1)) for x in arrays]
    return manipulation.concat(columns, 1)


def _diag(v: Any, k: int = 0) -> Any:
    shape = shape_of(v := viewable(v))
    if len(shape) == 2:
        return manipulation.diagonal(v, k)
    if len(shape) != 1:
        raise ValueError("diag takes a vector or a matrix")
    matrix = creation.zeros((shape[0] + abs(k),) * 2, v.dtype)
    along = creation.arange(shape[0])
    indexing.set_item(matrix, (along + max(-k, 0), along + max(k, 0)), v)
    return matrix


def _outer(a: Any, b: Any) -> Any:
    return linear_algebra.outer(*(manipulation.reshape(operand(x), -1) for x in (a, b)))


def _inner(a: Any, b: Any, /) -> Any:
    is_stack = shape_of(a := operand(a)) and len(shape_of(b := operand(b))) > 1
    return linear_algebra.dot(a, manipulation.matrix_transpose(b) if is_stack else b)


def _vdot(a: Any, b: Any, /) -> Any:
    return linear_algebra.vecdot(*(manipulation.reshape(operand(x), -1) for x in (a, b)))


def _size(a: Any, axis: Any = None) -> int:
    shape = shape_of(operand(a))
    return math.prod(shape[n] for n in manipulation.axes_in(axis, len(shape)))


def _linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, **rest: Any
) -> Any:
    points = creation.linspace(start, stop, num, endpoint, **rest)
    if not retstep:
        return points
    span, intervals = operand(stop) * 1.0 - operand(start), num - bool(endpoint)
    return points, creation.asarray(span / intervals) if intervals > 0 else math.nan


def _add_at(a: Any, indices: Any, b: Any, /) -> None:
    indexing.add_at(viewable(a), indices, b)


_OF_ARRAYS: dict[str, Callable[..., Any]] = {
    "array": _array,
    "asanyarray": creation.asarray,
    "copy": manipulation.copied,
    "identity": lambda n, dtype=None: creation.eye(n, dtype=dtype),
    "ravel": manipulation.ravel,
    "swapaxes": manipulation.swapaxes,
    "diagonal": manipulation.diagonal,
    "diag": _diag,
    "atleast_1d": lambda *arys: _each_at_least(1, *arys),
    "atleast_2d": lambda *arys: _each_at_least(2, *arys),
    "append": lambda arr, values, axis=None: manipulation.concat([arr, values], axis),
    "hstack": _hstack,
    "vstack": _vstack,
    "column_stack": _column_stack,
    "amax": library.FUNCTIONS["max"],
    "amin": library.FUNCTIONS["min"],
    "dot": linear_algebra.dot,
    "inner": _inner,
    "vdot": _vdot,
    "outer": _outer,
    "shape": lambda a: shape_of(operand(a)),
    "ndim": lambda a: len(shape_of(operand(a))),
    "iterable": lambda y: not is_scalar(y) and np.iterable(y),
    **{
        name: written(f"numpy_extras.{name}")
        for name in (
            *("nansum", "nanmean", "nanmin", "nanmax", "nan_to_num", "angle", "sinc", "cov"),
            *("kron", "partition", "argpartition", "unravel_index", "isin"),
        )
    },
    "size": _size,
    "eye": lambda N, M=None, *args, **kwargs: creation.eye(N, M, *args, **kwargs),
    "linspace": _linspace,
}
_SPELLED = {name: _spelling(function) for name, function in _FUNCTIONS.items()}


def _multiply(a: Any, b: Any, /) -> Any:
    return multiply(a, b) if is_array(a) or is_array(b) else _SPELLED["multiply"](a, b)


def where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        raise indexing.varying_shape_error("where with one argument", blame(condition))
    return _SPELLED["where"](condition, *choices)


_NAMED: dict[str, Callable[..., Any]] = {
    **_SPELLED,
    **library.FUNCTIONS,
    **{name: keeping_order(function) for name, function in _OF_ARRAYS.items()},
    **{name: function for name, function in NUMPY_ONLY.items() if hasattr(np, name)},
    "multiply": _multiply,
    "where": where,
    "real": lambda x, /: real(x) if is_array(x) else _SPELLED["real"](x),
}

_BY_ORIGINAL = {getattr(np, name): function for name, function in _NAMED.items()} | UFUNC_METHODS

NUMPY_SPELLINGS: dict[Any, Callable[..., Any]] = {
    **{op: _with_keywords(op, _with_out(op, function)) for op, function in _BY_ORIGINAL.items()},
    **{getattr(np.linalg, name): function for name, function in NUMPY_LINALG.items()},
    **{dtype.type: _constructor(dtype) for dtype in COMPUTED},
    np.add.at: _add_at,
    np.finfo: functions.finfo,
    np.iinfo: functions.iinfo,
    np.result_type: functions.result_type,
    np.isscalar: is_scalar,
}
NUMPY_CREATION = {getattr(np, name) for name in (*library.CREATION, "identity")}
