"""Products, traces and norms, with the Array API's signatures."""

import math
from typing import Any

from loopwise._errors import TraceError
from loopwise._ir.graph import Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import BOOL, FLOAT64, INT64, DType
from loopwise._trace import manipulation, reductions, shaping
from loopwise._trace.builder import emit
from loopwise._trace.elementwise import astype, common_shape, on_entries
from loopwise._trace.functions import ELEMENTWISE
from loopwise._trace.scalars import Kind, cast, promote
from loopwise._trace.values import converted, from_graph, kind_of_any, operand, shape_of

_abs, _sqrt, _pow = (on_entries(ELEMENTWISE[name]) for name in ("abs", "sqrt", "pow"))


def _factors(x1: Any, x2: Any) -> tuple[Value, Value, DType]:
    """As numbers of one dtype, and the dtype of their product."""
    x1, x2 = operand(x1), operand(x2)
    dtype = promote(*(Kind(kind_of_any(x).dtype) for x in (x1, x2))).dtype
    computed = INT64 if dtype == BOOL else dtype
    return converted(x1, computed), converted(x2, computed), dtype


def _mismatch(a: Value, b: Value) -> ValueError:
    return ValueError(f"the shapes {a.type.shape} and {b.type.shape} do not fit in a product")


def matmul(x1: Any, x2: Any, /) -> Any:
    a, b, dtype = _factors(x1, x2)
    left, right = a.type.sizes, b.type.sizes
    if not left or not right or left[-1] != right[-2:][0]:
        raise _mismatch(a, b)
    if len(left) == len(right) == 1:
        return vecdot(x1, x2)
    rows, inner, columns = left[-2:-1], left[-1], right[1:][-1:]
    leading, width = common_shape([left[:-2], right[:-2]]), math.prod(columns)
    if len(right) <= 2:  # a stack of matrices times one is a single product
        a = shaping.reshape(a, (math.prod(left[:-1]), inner))
        b = shaping.reshape(b, (inner, width))
    else:
        a = shaping.broadcast(a, (*leading, math.prod(rows), inner))
        b = shaping.broadcast(b, (*leading, inner, width))
    return from_graph(cast(shaping.reshape(shaping.matmul(a, b), leading + rows + columns), dtype))


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    a, b, dtype = _factors(*(manipulation.moveaxis(operand(x), axis, -1) for x in (x1, x2)))
    if a.type.shape[-1] != b.type.shape[-1]:
        raise _mismatch(a, b)
    last = len(common_shape([a.type.sizes, b.type.sizes])) - 1
    return from_graph(cast(shaping.total(emit(op.multiply, a, b), [last]), dtype))


def dot(a: Any, b: Any, /) -> Any:
    """NumPy's, which does not broadcast stacks of matrices but takes every pair."""
    x, y, dtype = _factors(a, b)
    left, right = x.type.sizes, y.type.sizes
    if not left or not right:
        return from_graph(cast(emit(op.multiply, x, y), dtype))
    if len(right) <= 2:
        return matmul(a, b)
    others = (*right[:-2], right[-1])
    wide = manipulation.moveaxis(operand(b), -2, 0)
    wide = manipulation.reshape(wide, (right[-2], math.prod(others)))
    return manipulation.reshape(matmul(a, wide), left[:-1] + others)


def outer(x1: Any, x2: Any, /) -> Any:
    a, b, dtype = _factors(x1, x2)
    if len(a.type.shape) != 1 or len(b.type.shape) != 1:
        raise _mismatch(a, b)
    return from_graph(cast(emit(op.multiply, shaping.reshape(a, (a.type.size, 1)), b), dtype))


def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    return manipulation.diagonal(x, offset, -2, -1)


def trace_along(
    x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None
) -> Any:
    return reductions.sum(manipulation.diagonal(operand(x), offset, axis1, axis2), -1, dtype)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return trace_along(x, offset, -2, -1, dtype)


def _floats(x: Any) -> Any:
    x = operand(x)
    return x if kind_of_any(x).is_float else astype(x, FLOAT64)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = _floats(x)
    if isinstance(ord, str):
        raise ValueError(f"{ord!r} is not an order for vectors")
    ord = float(ord)
    if math.isinf(ord) and (ord < 0 or 0 not in shape_of(x)):
        return (reductions.max if ord > 0 else reductions.min)(_abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return reductions.sum(x != 0, axis, kind_of_any(x).dtype, keepdims=keepdims)
    if ord == 2:
        return _sqrt(reductions.sum(x * x, axis, keepdims=keepdims))
    if ord in (1, math.inf):
        return reductions.sum(_abs(x), axis, keepdims=keepdims)
    return _pow(reductions.sum(_pow(_abs(x), ord), axis, keepdims=keepdims), 1 / ord)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


def norm(x: Any, /, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """NumPy's, which is a vector's or a matrix's by the number of axes."""
    x = _floats(x)
    axes = manipulation.axes_in(axis, len(shape_of(x)))
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise ValueError("a norm is taken over one axis or two")
    if ord is None or (len(axes) == 2 and isinstance(ord, str) and ord in ("fro", "f")):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if ord in ("nuc", 2, -2):
        raise TraceError(
            f"the matrix norm of order {ord!r} needs singular values, which loopwise lacks",
            'Use the order "fro", 1, -1, inf or -inf.',
        )
    if ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"{ord!r} is not an order for matrices")
    sums = reductions.sum(_abs(x), axes[abs(ord) != 1], keepdims=True)
    return (reductions.max if ord > 0 else reductions.min)(sums, axes, keepdims=keepdims)
