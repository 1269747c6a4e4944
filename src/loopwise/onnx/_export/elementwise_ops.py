"""Selection, casts and arithmetic, put so that onnxruntime and its optimisers keep their bits."""

from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._ir.types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType
from loopwise.onnx._export.graphs import Graph, Tensor, element_type


def number(graph: Graph, x: Tensor) -> Any:
    """The value of a constant that has one entry, or else `None`."""
    value = graph.constants.get(x)
    return None if value is None or value.size != 1 else value.flat[0]


def converted(graph: Graph, x: Tensor, dtype: DType, op: str = "Cast") -> Tensor:
    if x.dtype == dtype:
        return x
    if op == "Cast" and x in graph.constants and graph.constants[x].size == 1:
        with np.errstate(all="ignore"):
            return graph.constant(graph.constants[x].astype(dtype), dtype)
    return graph.add(op, x, dtype=dtype, to=element_type(dtype))


def bitcast(graph: Graph, x: Tensor, dtype: DType) -> Tensor:
    return converted(graph, x, dtype, "BitCast")


def unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def through(graph: Graph, dtype: DType, compute: Callable[..., Tensor], *xs: Tensor) -> Tensor:
    """Computes in another dtype, for want of a kernel."""
    return converted(graph, compute(*(converted(graph, x, dtype) for x in xs)), xs[0].dtype)


def negation(graph: Graph, condition: Tensor) -> Tensor:
    """Given `Not`, an optimiser would swap the choices of a `Where`, and their order matters."""
    return graph.add("Xor", condition, graph.constant(True, BOOL))


def where(graph: Graph, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    def plain(test: Tensor, first: Tensor, second: Tensor) -> Tensor:
        return graph.add("Where", test, first, second, dtype=first.dtype)

    def is_safe(x: Tensor) -> bool:
        value = number(graph, x)
        return value is not None and not (value == 0 and np.signbit(value))

    if a.dtype == BOOL:
        otherwise = graph.add("And", negation(graph, condition), b)
        return graph.add("Or", graph.add("And", condition, a), otherwise)
    if a.dtype == FLOAT16:
        return through(graph, FLOAT32, lambda *xs: where(graph, condition, *xs), a, b)
    if a.dtype.kind != "f":
        wide = INT64 if a.dtype.itemsize == 8 else INT32
        return through(graph, wide, lambda *xs: plain(condition, *xs), a, b)
    # onnxruntime is only sure to keep -0.0 as the second choice, when the first is one number.
    if is_safe(a):
        return plain(condition, a, b)
    if is_safe(b):
        return plain(negation(graph, condition), b, a)
    one = graph.constant(1, a.dtype)
    return graph.add("Mul", plain(negation(graph, condition), one, a), plain(condition, one, b))


def _may_look_like(graph: Graph, x: Tensor, neutral: int) -> bool:
    """An optimiser drops `+ 0` and `* 1`, which it recognises after rounding to float32."""
    if x.dtype.kind != "f":
        return False
    value = number(graph, x)
    with np.errstate(all="ignore"):
        return x in graph.numbers if value is None else bool(np.float32(value) == neutral)


def _disguised(graph: Graph, x: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """Two with the same product and quotient, of which the optimiser will not take `x` for 1."""
    if other in graph.settled:  # then all is folded before it looks
        return graph.add("Neg", x), graph.add("Neg", other)
    if number(graph, x) is not None:
        return negative(graph, x), negative(graph, other)
    sign = negative(graph, unit(graph, x))
    below_zero = graph.add("Mul", negative(graph, x), unit(graph, x))
    return below_zero, graph.add("Mul", other, sign)


def negative(graph: Graph, x: Tensor) -> Tensor:
    if x.dtype.kind == "u":
        return graph.add("Sub", graph.constant(0, x.dtype), x)
    if x.dtype.kind == "f" and number(graph, x) is not None:
        return graph.constant(-graph.constants[x], x.dtype)
    return graph.add("Neg", x)


def add(graph: Graph, a: Tensor, b: Tensor) -> Tensor:
    is_at_risk = _may_look_like(graph, a, 0) or _may_look_like(graph, b, 0)
    return graph.add("Sum" if is_at_risk else "Add", a, b)


def subtract(graph: Graph, a: Tensor, b: Tensor) -> Tensor:
    if _may_look_like(graph, b, 0):
        return graph.add("Sum", a, negative(graph, b))
    return graph.add("Sub", a, b)


def multiply(graph: Graph, a: Tensor, b: Tensor) -> Tensor:
    for x, factor in (a, b), (b, a):
        if _may_look_like(graph, factor, 1) and number(graph, factor) != 1:
            return graph.add("Mul", *_disguised(graph, factor, x))
    return graph.add("Mul", a, b)


def divide(graph: Graph, a: Tensor, b: Tensor) -> Tensor:
    if number(graph, a) == 1 and graph.constants[a].ndim == 0:
        return graph.add("Reciprocal", b)  # an optimiser would make `1 / b * c` into `c / b`
    if _may_look_like(graph, b, 1):
        b, a = _disguised(graph, b, a)
    elif _may_look_like(graph, a, 1):
        a, b = _disguised(graph, a, b)
    return graph.add("Div", a, b)


def stop_gradient(graph: Graph, x: Tensor) -> Tensor:
    """The same value, with no slope once the model is loaded."""
    return bitcast(graph, bitcast(graph, x, unsigned(x.dtype)), x.dtype)


def unit(graph: Graph, x: Tensor) -> Tensor:
    """1 or -1, by the sign bit of a float."""
    if number(graph, x) is not None:
        return graph.constant(np.copysign(1, graph.constants[x]), x.dtype)
    if x.dtype != FLOAT64:  # whose bits would not fit their word once `compute_dtype` widens it
        return through(graph, FLOAT64, lambda wide: unit(graph, wide), x)
    word = unsigned(x.dtype)
    sign, one = (graph.constant(bits, word) for bits in np.array([-0.0, 1], x.dtype).view(word))
    kept = graph.add("BitwiseAnd", bitcast(graph, x, word), sign)
    return bitcast(graph, graph.add("BitwiseOr", kept, one), x.dtype)


def copysign(graph: Graph, a: Tensor, b: Tensor) -> Tensor:
    """Unlike a product with `unit`, this also sets the sign of NaN."""
    if number(graph, a) is not None and not np.isnan(number(graph, a)):
        return multiply(graph, unit(graph, b), graph.constant(abs(graph.constants[a]), a.dtype))
    agree = graph.add("Equal", unit(graph, a), unit(graph, b), dtype=BOOL)
    return where(graph, agree, a, negative(graph, a))
