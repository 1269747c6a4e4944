"""Comparisons, truth and selection on scalars, traced or concrete."""

import numpy as np

from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Primitive
from loopwise._ir.types import BOOL, FLOAT64, INT64, UINT64
from loopwise._trace.builder import emit
from loopwise._trace.scalars import (
    PYTHON_FLOAT,
    PYTHON_INT,
    Scalar,
    Traced,
    cast,
    common_kind,
    convert,
    kind_of,
    value_of,
    wrap,
)


def _compare(primitive: Primitive, a: Scalar, b: Scalar) -> Scalar:
    kinds = kind_of(a), kind_of(b)
    kind = common_kind((a, b))
    if not any(each.is_float for each in kinds) and not kind.is_bool:
        result = _compare_integers(primitive, a, b)
    elif set(kinds) == {PYTHON_INT, PYTHON_FLOAT}:
        result = _compare_python_numbers(primitive, a, b)
    else:
        result = emit(primitive, convert(a, kind.dtype), convert(b, kind.dtype))
    return wrap(result, kind.weak)


def _span(scalar: Scalar) -> tuple[int, int]:
    if not isinstance(scalar, Traced):
        return int(scalar), int(scalar)
    if scalar.kind.is_bool:
        return 0, 1
    limits = np.iinfo(scalar.kind.dtype)
    return limits.min, limits.max


def _compare_integers(primitive: Primitive, a: Scalar, b: Scalar) -> Value:
    """Compare exactly, even where no dtype holds both operands."""
    (a_low, a_high), (b_low, b_high) = _span(a), _span(b)
    if a_high < b_low or b_high < a_low:
        return _on_ranks(primitive, int(b_high < a_low), int(a_high < b_low))
    for dtype in (common_kind((a, b)).dtype, INT64, UINT64):
        limits = np.iinfo(dtype if dtype.kind in "iu" else INT64)
        if limits.min <= min(a_low, b_low) and max(a_high, b_high) <= limits.max:
            return emit(primitive, convert(a, limits.dtype), convert(b, limits.dtype))
    signed = a if a_low < 0 else b
    is_negative = emit(op.less, convert(signed, INT64), Constant(0, INT64))
    unsigned = emit(primitive, cast(value_of(a), UINT64), cast(value_of(b), UINT64))
    if_negative = _on_ranks(primitive, int(signed is b), int(signed is a))
    return emit(op.select, is_negative, if_negative, unsigned)


def _on_ranks(primitive: Primitive, a: int, b: int) -> Value:
    return emit(primitive, Constant(a, INT64), Constant(b, INT64))


def _compare_python_numbers(primitive: Primitive, a: Scalar, b: Scalar) -> Value:
    """Python compares an int with a float exactly, though the int may have no equal float."""
    x, y = convert(a, FLOAT64), convert(b, FLOAT64)
    integer, rounded = (a, x) if kind_of(a) == PYTHON_INT else (b, y)
    other = b if integer is a else a
    if not isinstance(integer, Traced):
        excess: Value = Constant(integer - int(float(integer)), FLOAT64)
    elif not isinstance(other, Traced) and abs(other) < 2**53:
        return emit(primitive, x, y)
    else:
        # Halving both first keeps 2**63, to which the largest integers round, in range.
        half = cast(emit(op.multiply, rounded, Constant(0.5, FLOAT64)), INT64)
        whole = emit(op.add, half, half)
        is_large = emit(op.less_equal, Constant(2.0**53, FLOAT64), emit(op.absolute, rounded))
        difference = cast(emit(op.subtract, value_of(integer), whole), FLOAT64)
        excess = emit(op.select, is_large, difference, Constant(0, FLOAT64))
    zero = Constant(0, FLOAT64)
    if excess == zero:
        return emit(primitive, x, y)
    tie_break = emit(primitive, *((excess, zero) if integer is a else (zero, excess)))
    return emit(op.select, emit(op.equal, x, y), tie_break, emit(primitive, x, y))


def equal(a: Scalar, b: Scalar, /) -> Scalar:
    return _compare(op.equal, a, b)


def not_equal(a: Scalar, b: Scalar, /) -> Scalar:
    return _compare(op.not_equal, a, b)


def less(a: Scalar, b: Scalar, /) -> Scalar:
    return _compare(op.less, a, b)


def less_equal(a: Scalar, b: Scalar, /) -> Scalar:
    return _compare(op.less_equal, a, b)


def greater(a: Scalar, b: Scalar, /) -> Scalar:
    return _compare(op.less, b, a)


def greater_equal(a: Scalar, b: Scalar, /) -> Scalar:
    return _compare(op.less_equal, b, a)


def truth(a: Scalar, /) -> Scalar:
    """`bool(a)`."""
    return wrap(convert(a, BOOL), weak=True)


def logical_not(a: Scalar, /) -> Scalar:
    return wrap(emit(op.bitwise_invert, convert(a, BOOL)), kind_of(a).weak)


def where(condition: Scalar, a: Scalar, b: Scalar, /) -> Scalar:
    kind = common_kind((a, b))
    choices = convert(a, kind.dtype), convert(b, kind.dtype)
    return wrap(emit(op.select, convert(condition, BOOL), *choices), kind.weak)
