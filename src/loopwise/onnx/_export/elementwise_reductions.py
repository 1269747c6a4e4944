"""Reductions and matrix products."""

import numpy as np

from loopwise._ir.types import BOOL, FLOAT64, INT32, INT64, UINT64, Shape
from loopwise.onnx._export.elementwise_ops import add, converted, through, where
from loopwise.onnx._export.graphs import Graph, Tensor

# onnxruntime adds integers as float64, where 2**31 digits of this width still have an exact sum.
_DIGIT_BITS = 22


def reduce(graph: Graph, name: str, x: Tensor, axes: Shape) -> Tensor:
    """Applies `reduce_sum`, `reduce_max` or `reduce_min`, and drops the axes."""
    if not axes:
        return x
    if name == "reduce_sum":
        return _sum(graph, x, axes)
    return _extreme(graph, {"reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}[name], x, axes)


def _reduced(graph: Graph, op: str, x: Tensor, axes: Shape) -> Tensor:
    return graph.add(op, x, graph.constant(axes), keepdims=0)


def _sum(graph: Graph, x: Tensor, axes: Shape) -> Tensor:
    if x.dtype.kind == "f":
        # onnxruntime adds one term after another, for which float32 is too short. And a sum starts
        # from +0.
        total = _reduced(graph, "ReduceSum", converted(graph, x, FLOAT64), axes)
        return converted(graph, add(graph, total, graph.constant(0, FLOAT64)), x.dtype)
    word, mask = converted(graph, x, UINT64), graph.constant(2**_DIGIT_BITS - 1, UINT64)
    total = graph.constant(0)
    for place in range(0, 8 * x.dtype.itemsize, _DIGIT_BITS):
        moved = graph.add("BitShift", word, graph.constant(place, UINT64), direction="RIGHT")
        digits = converted(graph, graph.add("BitwiseAnd", moved, mask), INT64)
        part = graph.add(
            "Mul", _reduced(graph, "ReduceSum", digits, axes), graph.constant(2**place)
        )
        total = graph.add("Add", total, part)
    return converted(graph, total, x.dtype)


def _extreme(graph: Graph, op: str, x: Tensor, axes: Shape) -> Tensor:
    if x.dtype.kind == "f":  # onnxruntime overlooks most NaNs
        has_nan = _extreme(graph, "ReduceMax", graph.add("IsNaN", x, dtype=BOOL), axes)
        return where(graph, has_nan, graph.constant(np.nan, x.dtype), _reduced(graph, op, x, axes))
    if x.dtype == UINT64:
        top = graph.constant(2**63, UINT64)  # flipping it gives the order of int64
        flipped = graph.add("BitwiseXor", x, top)
        found = through(graph, INT64, lambda y: _reduced(graph, op, y, axes), flipped)
        return graph.add("BitwiseXor", found, top)
    wide = INT32 if np.can_cast(x.dtype, INT32) else INT64
    return through(graph, wide, lambda y: _reduced(graph, op, y, axes), x)


def matmul(graph: Graph, a: Tensor, b: Tensor) -> Tensor:
    """Of operands with two or more axes, whose leading ones broadcast."""
    dtype = a.dtype if a.dtype.kind == "f" else INT64 if a.dtype.itemsize == 8 else INT32
    return through(graph, dtype, lambda *xs: graph.add("MatMul", *xs), a, b)
