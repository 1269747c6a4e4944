"""Python's arithmetic and bitwise operators on scalars, traced or concrete."""

import math

from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Primitive
from loopwise._ir.types import FLOAT64, INT64
from loopwise._trace.builder import check, emit
from loopwise._trace.scalars import (
    PYTHON_BOOL,
    PYTHON_INT,
    Kind,
    Scalar,
    Traced,
    cast,
    common_kind,
    convert,
    kind_of,
    wrap,
)

_ZERO = Constant(0, INT64)
_LOWEST = Constant(-(2**63), INT64)


def _numeric_kind(*scalars: Scalar) -> Kind:
    kind = common_kind(scalars)
    return PYTHON_INT if kind.is_bool else kind


def _numbers(*scalars: Scalar) -> tuple[Kind, list[Value]]:
    kind = _numeric_kind(*scalars)
    return kind, [convert(scalar, kind.dtype) for scalar in scalars]


def _overflow() -> OverflowError:
    return OverflowError(
        "a Python integer does not fit in 64 bits; start from a float (1.0, not 1) instead"
    )


def _check_near(wrapped: Value, estimate: Value) -> None:
    """Detect overflow: a wrapped result is a multiple of 2**64 away from its float estimate."""
    error = emit(op.absolute, emit(op.subtract, estimate, cast(wrapped, FLOAT64)))
    check(emit(op.less, error, Constant(2.0**62, FLOAT64)), _overflow)


def _check_sum(a: Value, b: Value) -> None:
    check(emit(op.bitwise_invert, emit(op.add_overflows, a, b)), _overflow)


def add(a: Scalar, b: Scalar, /) -> Scalar:
    kind, (x, y) = _numbers(a, b)
    if kind == PYTHON_INT:
        _check_sum(x, y)
    return wrap(emit(op.add, x, y), kind.weak)


def subtract(a: Scalar, b: Scalar, /) -> Scalar:
    kind, (x, y) = _numbers(a, b)
    if kind == PYTHON_INT and isinstance(y, Constant) and y != _LOWEST:
        return add(wrap(x, weak=True), -int(y.value))
    if kind == PYTHON_INT:
        _check_sum(emit(op.bitwise_invert, x), y)  # x - y is ~(~x + y)
    return wrap(emit(op.subtract, x, y), kind.weak)


def multiply(a: Scalar, b: Scalar, /) -> Scalar:
    kind, (x, y) = _numbers(a, b)
    product = emit(op.multiply, x, y)
    if kind == PYTHON_INT:
        _check_near(product, emit(op.multiply, cast(x, FLOAT64), cast(y, FLOAT64)))
    return wrap(product, kind.weak)


def divide(a: Scalar, b: Scalar, /) -> Scalar:
    kind = common_kind((a, b))
    dtype = kind.dtype if kind.is_float else FLOAT64
    return wrap(emit(op.divide, convert(a, dtype), convert(b, dtype)), kind.weak)


def _division(primitive: Primitive, a: Scalar, b: Scalar) -> Scalar:
    kind, (x, y) = _numbers(a, b)
    if not kind.is_float:
        nonzero = emit(op.not_equal, y, Constant(0, kind.dtype))
        check(nonzero, lambda: ZeroDivisionError("integer division or modulo by zero"))
    if kind == PYTHON_INT and primitive is op.floor_divide:
        other_divisor = emit(op.not_equal, y, Constant(-1, INT64))
        check(emit(op.bitwise_or, other_divisor, emit(op.not_equal, x, _LOWEST)), _overflow)
    return wrap(emit(primitive, x, y), kind.weak)


def floor_divide(a: Scalar, b: Scalar, /) -> Scalar:
    return _division(op.floor_divide, a, b)


def remainder(a: Scalar, b: Scalar, /) -> Scalar:
    return _division(op.remainder, a, b)


def fmod(a: Scalar, b: Scalar, /) -> Scalar:
    return _division(op.fmod, a, b)


def divide_with_remainder(a: Scalar, b: Scalar, /) -> tuple[Scalar, Scalar]:
    return floor_divide(a, b), remainder(a, b)


def power(a: Scalar, b: Scalar, /) -> Scalar:
    kind = _numeric_kind(a, b)
    if kind == PYTHON_INT and not isinstance(b, Traced) and b < 0:
        kind = Kind(FLOAT64, weak=True)
    x, y = convert(a, kind.dtype), convert(b, kind.dtype)
    if kind.is_float:
        return wrap(_float_power(x, y), kind.weak)
    check(emit(op.less_equal, Constant(0, kind.dtype), y), _negative_power)
    if isinstance(y, Constant) and y.value == 2:
        return multiply(wrap(x, kind.weak), wrap(x, kind.weak))
    if x == Constant(-1, INT64):  # the sign of an alternating series
        odd = emit(op.not_equal, emit(op.bitwise_and, y, Constant(1, INT64)), _ZERO)
        return wrap(emit(op.select, odd, x, Constant(1, INT64)), kind.weak)
    result = emit(op.integer_pow, x, y)
    if kind.weak:
        _check_near(result, emit(op.power, cast(x, FLOAT64), cast(y, FLOAT64)))
    return wrap(result, kind.weak)


def _negative_power() -> ValueError:
    return ValueError("an integer cannot be raised to a negative power; make the base a float")


def _float_power(x: Value, y: Value) -> Value:
    """`pow`, with the small exponents whose products stay within its error bound."""
    if isinstance(x, Constant) or not isinstance(y, Constant):
        return emit(op.power, x, y)
    dtype, exponent = x.type.dtype, float(y.value)
    if exponent == 0.5:
        root = emit(op.add, emit(op.sqrt, x), Constant(0, dtype))  # turns -0.0 into 0.0
        is_lowest = emit(op.equal, x, Constant(-math.inf, dtype))
        return emit(op.select, is_lowest, Constant(math.inf, dtype), root)
    if exponent not in (-2, -1, 1, 2, 3, 4):
        return emit(op.power, x, y)
    result = base = x if exponent > 0 else emit(op.divide, Constant(1, dtype), x)
    for _ in range(int(abs(exponent)) - 1):
        result = emit(op.multiply, result, base)
    return result


def _sign_change(primitive: Primitive, a: Scalar) -> Scalar:
    kind, (x,) = _numbers(a)
    if kind == PYTHON_INT:
        check(emit(op.not_equal, x, _LOWEST), _overflow)
    return wrap(emit(primitive, x), kind.weak)


def negative(a: Scalar, /) -> Scalar:
    return _sign_change(op.negative, a)


def absolute(a: Scalar, /) -> Scalar:
    kind = kind_of(a)
    return a if kind.is_bool and not kind.weak else _sign_change(op.absolute, a)


def positive(a: Scalar, /) -> Scalar:
    kind, (x,) = _numbers(a)
    return wrap(x, kind.weak)


def _bits(kind: Kind, *scalars: Scalar) -> list[Value]:
    if kind.is_float:
        kinds = " and ".join(str(kind_of(scalar)) for scalar in scalars)
        raise TypeError(f"bitwise operators need integers of a common type, not {kinds}")
    return [convert(scalar, kind.dtype) for scalar in scalars]


def _bitwise(primitive: Primitive, *scalars: Scalar) -> Scalar:
    kind = common_kind(scalars)
    return wrap(emit(primitive, *_bits(kind, *scalars)), kind.weak)


def bitwise_and(a: Scalar, b: Scalar, /) -> Scalar:
    return _bitwise(op.bitwise_and, a, b)


def bitwise_or(a: Scalar, b: Scalar, /) -> Scalar:
    return _bitwise(op.bitwise_or, a, b)


def bitwise_xor(a: Scalar, b: Scalar, /) -> Scalar:
    return _bitwise(op.bitwise_xor, a, b)


def bitwise_invert(a: Scalar, /) -> Scalar:
    return _bitwise(op.bitwise_invert, a)


def invert(a: Scalar, /) -> Scalar:
    """`~a`. On Python's own bool, unlike NumPy's, that works on the integer: ~True is -2."""
    return bitwise_invert(positive(a) if kind_of(a) == PYTHON_BOOL else a)


def _shift(primitive: Primitive, a: Scalar, b: Scalar) -> Scalar:
    kind = _numeric_kind(a, b)
    x, count = _bits(kind, a, b)
    result = emit(primitive, x, count)
    if kind.weak:
        check(emit(op.less_equal, _ZERO, count), lambda: ValueError("negative shift count"))
        if primitive is op.bitwise_left_shift:
            check(emit(op.equal, emit(op.bitwise_right_shift, result, count), x), _overflow)
    return wrap(result, kind.weak)


def bitwise_left_shift(a: Scalar, b: Scalar, /) -> Scalar:
    return _shift(op.bitwise_left_shift, a, b)


def bitwise_right_shift(a: Scalar, b: Scalar, /) -> Scalar:
    return _shift(op.bitwise_right_shift, a, b)
