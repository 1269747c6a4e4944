"""The arithmetic of tangents, and the namespace in which primitives state their derivatives."""

import math
from types import SimpleNamespace
from typing import Any

from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import DType
from loopwise._trace.builder import emit
from loopwise._trace.functions import ELEMENTWISE
from loopwise._trace.scalars import Scalar, cast, common_kind, convert, value_of, wrap

Tangent = Value | None  # `None` is a zero that is known without running anything


def is_float(value: Value) -> bool:
    return value.type.dtype.kind == "f"


def or_zero(tangent: Tangent, dtype: DType) -> Value:
    return Constant(0, dtype) if tangent is None else tangent


def plus(a: Tangent, b: Tangent) -> Tangent:
    return b if a is None else a if b is None else emit(op.add, a, b)


def scaled(tangent: Value, factor: Value) -> Value:
    """`op.scale`, or something cheaper where a constant makes it the same."""
    if isinstance(tangent, Constant) and not tangent.value:
        return tangent
    for constant, other in ((tangent, factor), (factor, tangent)):
        if isinstance(constant, Constant) and math.isfinite(constant.value):
            return other if constant.value == 1 else emit(op.multiply, other, constant)
    return emit(op.scale, tangent, factor)


def scale(tangent: Scalar, factor: Scalar) -> Scalar:
    kind = common_kind((tangent, factor))
    return wrap(scaled(convert(tangent, kind.dtype), convert(factor, kind.dtype)), kind.weak)


def operand(value: Value) -> Any:
    """What a derivative rule sees of a value. It only ever hands an array on."""
    return value if value.type.shape else wrap(value)


NAMESPACE = SimpleNamespace(
    **ELEMENTWISE,
    scale=scale,
    cast=lambda x, dtype: wrap(cast(value_of(x), dtype)),
    stop_gradient=lambda x: wrap(emit(op.stop_gradient, value_of(x))),
    nan_unless=lambda ok, x: wrap(emit(op.nan_unless, value_of(ok), value_of(x))),
)
