"""Lowers `matmul`: to BLAS if it is large, and otherwise to a sum of products."""

import functools
import math

import numpy as np

from loopwise._codegen.lowering import arrays as forms
from loopwise._codegen.lowering import plan
from loopwise._codegen.lowering.arrays import Array, Axis, Entries, Formula, View
from loopwise._codegen.lowering.ranges import Position
from loopwise._codegen.lowering.reductions import reduce_axis
from loopwise._codegen.lowering.scope import Scope
from loopwise._codegen.lowering.writer import Index
from loopwise._codegen.memory import Gufunc
from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply

_WORTH_BLAS = 2**15  # products in one matrix multiplication
_BETWEEN_POLLS = 2**32  # nothing can stop BLAS, so it is given this many at a time


def matmul(scope: Scope, node: Apply, *, has_blas: bool) -> Array:
    w, (output,), (a, b) = scope.w, node.outputs, map(scope.array, node.inputs)
    *batch, rows, terms = a.shape
    columns, dtype, rank = b.shape[-1], a.dtype, len(batch)
    if not terms:
        return forms.filled(Constant(0, dtype), output.type.sizes)
    # A dot product and an outer one only stream through memory, and gain more from being fused.
    is_large = rows * terms * columns >= _WORTH_BLAS and terms > 1 and rows * columns > 1
    if has_blas and is_large and dtype.kind == "f" and (result := _with_blas(scope, node, a, b)):
        return result

    multiply = functools.partial(w.apply, op.multiply, fast_math=node.fast_math)
    shape = (*batch, rows, terms, columns)
    is_small = all(scope.is_small(each.type.sizes) for each in (*node.inputs, output))
    products: Array
    if is_small and math.prod(shape) <= plan.most_products(scope.most):
        pairs = np.broadcast_arrays(a.scalars(w)[..., None], b.scalars(w)[..., None, :, :])
        values = list(map(multiply, *(each.flat for each in pairs)))
        products = Entries(w, dtype, forms.pack(values, shape))
    else:
        same = [Axis(follows=n) for n in range(rank)]
        factors = [
            scope.rearranged(
                scope.computed(x) if repeats > 1 else x,
                shape,
                [*same, Axis(follows=first), Axis(follows=first + 1)],
            )
            for x, repeats, first in ((a, columns, rank), (b, rows, rank + 1))
        ]
        products = Formula(dtype, shape, multiply, factors)
    return reduce_axis(scope, op.add, products, rank + 1, output, node.inputs)


def _blas_strides(x: Array) -> tuple[int, int] | None:
    """Those of its matrices, if BLAS can read them where they are."""
    if not isinstance(x, View) or x.memory is None:
        return None
    (rows, columns), (down, across), item = x.shape[-2:], x.strides[-2:], x.dtype.itemsize
    across = across if columns > 1 else item
    down = down if rows > 1 else columns * across
    for outer, inner, length in ((down, across, columns), (across, down, rows)):
        is_packed = inner == item or length == 1
        if is_packed and outer >= length * item and not outer % item:
            return down, across
    return None


def _with_blas(scope: Scope, node: Apply, *operands: Array) -> View | None:
    w, (output,) = scope.w, node.outputs
    *batch, rows, columns = output.type.sizes
    terms, views = operands[0].shape[-1], []
    for x, repeats in zip(operands, (columns, rows), strict=True):
        if repeats == 1 and isinstance(x, View) and not _blas_strides(x):
            return None  # copying the matrix would take longer than using it
    for x in operands:
        views.append(x if isinstance(x, View) and _blas_strides(x) else scope.stored(x))
    target = scope.room(output, node.inputs)
    if not _blas_strides(target) or (rows > 1 < columns and not _is_by_rows(target)):
        target = scope.allocate(target.dtype, target.shape)
    views.append(target)
    strides = tuple(stride for view in views for stride in _blas_strides(view) or ())

    def multiply(at: Index, first: Position, count: int) -> None:
        inputs: list[Value] = []
        for view, row in zip(views, (first, Position(), first), strict=True):
            assert view.memory
            inputs += view.memory, w.value(view.place((*at, row, Position())))
        sizes, dtype = (count, terms, columns), target.dtype
        cost = count * terms * columns // 16 + terms * (count + columns) // 4
        w.append(
            Gufunc(
                inputs=inputs, name="matmul", dtype=dtype, sizes=sizes, strides=strides, cost=cost
            )
        )

    def in_bands(at: Index) -> None:
        height = max(_BETWEEN_POLLS // (terms * columns), 64)
        bands, left = divmod(rows, height)
        w.loop(bands, lambda n: multiply(at, n * height, height))
        if left:
            multiply(at, Position(bands * height), left)

    w.nest(tuple(batch), in_bands, ordered=len(batch))
    return target


def _is_by_rows(view: View) -> bool:
    return view.strides[-1] == view.dtype.itemsize
