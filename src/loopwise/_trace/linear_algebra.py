"""Products, traces and norms, with the Array API's signatures."""

import functools
import math
from typing import Any

from loopwise._ir.graph import Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import BOOL, FLOAT64, INT64, DType
from loopwise._trace import manipulation, reductions, shaping
from loopwise._trace.builder import emit
from loopwise._trace.elementwise import astype, common_shape, on_entries
from loopwise._trace.functions import ELEMENTWISE
from loopwise._trace.scalars import Kind, cast, promote
from loopwise._trace.values import converted, from_graph, kind_of_any, operand, shape_of
from loopwise._trace.written import written

_abs, _sqrt, _pow = (on_entries(ELEMENTWISE[name]) for name in ("abs", "sqrt", "pow"))
_svdvals = written("singular.svdvals")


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


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    x, y = (manipulation.moveaxis(operand(each), axis, -1) for each in (x1, x2))
    if not x.shape[-1] == y.shape[-1] == 3:
        raise ValueError(f"cross needs vectors of 3 entries, not {x.shape[-1]} and {y.shape[-1]}")
    a, b = (manipulation.unstack(each, axis=-1) for each in (x, y))
    if kind_of_any(x).is_bool and kind_of_any(y).is_bool:
        raise TypeError("cross needs numbers, not bools")

    def product(i: int, j: int) -> Value:
        return emit(op.multiply, *_factors(a[i], b[j])[:2])

    pairs = (1, 2), (2, 0), (0, 1)
    parts = [from_graph(emit(op.subtract, product(i, j), product(j, i))) for i, j in pairs]
    return manipulation.stack(parts, axis)


def multi_dot(arrays: Any) -> Any:
    """In the order that takes the fewest multiplications."""
    given = list(map(operand, arrays))
    if len(given) < 2:
        raise ValueError("multi_dot needs at least two arrays")
    if len(given) == 2:
        return dot(*given)
    first, *middle, last = map(shape_of, given)
    if any(len(each) != 2 for each in middle) or not {len(first), len(last)} <= {1, 2}:
        raise ValueError("multi_dot needs matrices, or a vector at either end")
    sizes = [math.prod(first[:-1]), *(each[0] for each in (*middle, last)), math.prod(last[1:])]

    @functools.cache
    def best(i: int, j: int) -> tuple[int, int]:
        """The cost of the product of `given[i:j]`, and where to split it."""
        splits = range(i + 1, j)
        costs = (best(i, k)[0] + best(k, j)[0] + sizes[i] * sizes[k] * sizes[j] for k in splits)
        return min(zip(costs, splits, strict=True), default=(0, i))

    def product(i: int, j: int) -> Any:
        k = best(i, j)[1]
        return given[i] if k == i else matmul(product(i, k), product(k, j))

    return product(0, len(given))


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
        values = _svdvals(manipulation.moveaxis(x, axes, (-2, -1)))
        parts = manipulation.moveaxis(manipulation.expand_dims(values, -1), (-2, -1), axes)
    elif ord in (1, -1, math.inf, -math.inf):
        parts = reductions.sum(_abs(x), axes[abs(ord) != 1], keepdims=True)
    else:
        raise ValueError(f"{ord!r} is not an order for matrices")
    if ord == "nuc" or (ord > 0 and not parts.size):
        return reductions.sum(parts, axes, keepdims=keepdims)
    return (reductions.max if ord > 0 else reductions.min)(parts, axes, keepdims=keepdims)
