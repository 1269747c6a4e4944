"""The arithmetic of tangents, and the namespace in which primitives state their derivatives."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.types import FLOAT32, DType, Type
from loopwise._trace import shaping
from loopwise._trace.builder import active, emit
from loopwise._trace.functions import ELEMENTWISE
from loopwise._trace.lifting import lifted
from loopwise._trace.scalars import Scalar, cast, common_kind, convert, value_of, wrap

Tangent = Value | None  # `None` is a zero that is known without running anything


def is_float(value: Value) -> bool:
    return value.type.dtype.kind == "f"


def or_zero(tangent: Tangent, type: Type) -> Value:
    return shaping.zeros(type) if tangent is None else tangent


def plus(a: Tangent, b: Tangent) -> Tangent:
    return b if a is None else a if b is None else emit(op.add, a, b)


def scaled(tangent: Value, factor: Value, product: Primitive = op.scale) -> Value:
    """`op.scale` or `op.weigh`, or something cheaper where a constant makes it the same."""
    if tangent.type.shape or factor.type.shape:
        products: list[Value] = lifted(lambda a, b: [scaled(a, b, product)], tangent, factor)
        return products[0]
    for zero in (tangent, factor)[: 1 + (product is op.weigh)]:
        if isinstance(zero, Constant) and not zero.value:
            return zero
    for constant, other in ((tangent, factor), (factor, tangent)):
        if isinstance(constant, Constant) and math.isfinite(constant.value):
            return other if constant.value == 1 else emit(op.multiply, other, constant)
    return emit(product, tangent, factor)


def dot(weights: Sequence[Tangent], values: Sequence[Tangent], product: Primitive) -> Value:
    """The sum of all their entries' products, in float64 if any of them is."""
    pairs = [(a, b) for a, b in zip(weights, values, strict=True) if a and b]
    dtype = np.result_type(FLOAT32, *(each.type.dtype for pair in pairs for each in pair))
    terms = (shaping.total(scaled(cast(a, dtype), cast(b, dtype), product)) for a, b in pairs)
    return or_zero(functools.reduce(plus, terms, None), Type(dtype))


def term(partial: Any, change: Value, dtype: DType, product: Primitive) -> Value:
    """Apply one of a primitive's `partials` to a scalar. Each is its own transpose."""
    if callable(partial):
        return cast(value_of(partial(wrap(change))), dtype)
    return scaled(change, convert(partial, dtype), product)


def partials_of(node: Apply, output: Value, inputs: Sequence[Value]) -> Sequence[Any]:
    assert node.primitive.partials
    return node.primitive.partials(_NAMESPACE, *map(wrap, (output, *inputs)))


@contextmanager
def rounding_as(node: Apply) -> Iterator[None]:
    """A derivative has `fast_math` where its value does."""
    builder = active()
    options = builder.options
    builder.options = options._replace(fast_math=node.fast_math)
    try:
        yield
    finally:
        builder.options = options


def _product(product: Primitive) -> Callable[[Scalar, Scalar], Scalar]:
    def multiply(a: Scalar, b: Scalar) -> Scalar:
        kind = common_kind((a, b))
        return wrap(scaled(convert(a, kind.dtype), convert(b, kind.dtype), product), kind.weak)

    return multiply


_NAMESPACE = SimpleNamespace(
    **ELEMENTWISE,
    scale=_product(op.scale),
    weigh=_product(op.weigh),
    cast=lambda x, dtype: wrap(cast(value_of(x), dtype)),
    stop_gradient=lambda x: wrap(emit(op.stop_gradient, value_of(x))),
    nan_unless=lambda ok, x: wrap(emit(op.nan_unless, value_of(ok), value_of(x))),
)
