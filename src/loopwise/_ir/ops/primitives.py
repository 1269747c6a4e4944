"""The primitives. Unless a comment says otherwise, each means what it does in NumPy."""

from collections.abc import Callable, Set
from typing import Any

from loopwise._ir.ops.primitive import Primitive
from loopwise._ir.types import (
    BITS,
    BOOL,
    COMPUTED,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    NUMBERS,
    STORED,
    DType,
    GraphError,
    Type,
    require,
)


def _elementwise(
    name: str,
    arity: int,
    accepts: Set[DType],
    *,
    gives: DType | None = None,
    evaluate: Callable[..., Any] | None = None,
    cost: int = 1,
    exact: bool = True,
) -> Primitive:
    """A primitive whose inputs all have one type."""

    def infer(*types: Type) -> Type:
        first = types[0]
        if types != (first,) * arity or first.dtype not in accepts:
            raise GraphError(f"{name} does not accept ({', '.join(map(str, types))})")
        return first if gives is None else Type(gives, first.shape)

    def by_name(xp: Any, *values: Any) -> Any:
        return getattr(xp, name)(*values)

    return Primitive(name, infer, evaluate or by_name, cost, exact)


def _elementary(name: str, arity: int = 1, *, cost: int = 40) -> Primitive:
    return _elementwise(name, arity, FLOATS, cost=cost, exact=False)


add = _elementwise("add", 2, NUMBERS)
subtract = _elementwise("subtract", 2, NUMBERS)
multiply = _elementwise("multiply", 2, NUMBERS)
divide = _elementwise("divide", 2, FLOATS, cost=10)
negative = _elementwise("negative", 1, NUMBERS)
absolute = _elementwise("abs", 1, NUMBERS)
fma = _elementwise("fma", 3, FLOATS)
sqrt = _elementwise("sqrt", 1, FLOATS, cost=15)

# Integer division by zero gives 0, and the lowest integer over -1 wraps.
floor_divide = _elementwise("floor_divide", 2, NUMBERS, cost=40)
remainder = _elementwise("remainder", 2, NUMBERS, cost=40)
fmod = _elementwise("fmod", 2, NUMBERS, cost=40)
truncate_divide = _elementwise(
    "truncate_divide",
    2,
    INTEGERS,
    evaluate=lambda xp, a, b: xp.floor_divide(a - xp.fmod(a, b), b),
    cost=40,
)
# A negative exponent counts as 0.
integer_pow = _elementwise(
    "integer_pow", 2, INTEGERS, evaluate=lambda xp, a, b: xp.pow(a, xp.maximum(b, 0)), cost=40
)
# Whether the exact sum of two i64 is out of range. A primitive, so that a pass can rule it out.
add_overflows = _elementwise(
    "add_overflows",
    2,
    {INT64},
    gives=BOOL,
    evaluate=lambda xp, a, b: (a + b < a) != (b < 0),
    cost=3,
)

bitwise_and = _elementwise("bitwise_and", 2, BITS)
bitwise_or = _elementwise("bitwise_or", 2, BITS)
bitwise_xor = _elementwise("bitwise_xor", 2, BITS)
bitwise_invert = _elementwise("bitwise_invert", 1, BITS)
# A count that is negative, or not less than the width, shifts every bit out.
bitwise_left_shift = _elementwise("bitwise_left_shift", 2, INTEGERS)
bitwise_right_shift = _elementwise("bitwise_right_shift", 2, INTEGERS)

equal = _elementwise("equal", 2, COMPUTED, gives=BOOL)
not_equal = _elementwise("not_equal", 2, COMPUTED, gives=BOOL)
less = _elementwise("less", 2, COMPUTED, gives=BOOL)
less_equal = _elementwise("less_equal", 2, COMPUTED, gives=BOOL)
# NaN wins. Between 0.0 and -0.0, NumPy's choice depends on the CPU.
maximum = _elementwise("maximum", 2, COMPUTED, cost=3, exact=False)
minimum = _elementwise("minimum", 2, COMPUTED, cost=3, exact=False)

floor = _elementwise("floor", 1, FLOATS)
ceil = _elementwise("ceil", 1, FLOATS)
trunc = _elementwise("trunc", 1, FLOATS)
rint = _elementwise("rint", 1, FLOATS)
copysign = _elementwise("copysign", 2, FLOATS)
nextafter = _elementwise("nextafter", 2, FLOATS, cost=15)
mantissa = _elementwise("mantissa", 1, FLOATS, evaluate=lambda xp, x: xp.frexp(x)[0], cost=10)
exponent = _elementwise(
    "exponent", 1, FLOATS, gives=INT32, evaluate=lambda xp, x: xp.frexp(x)[1], cost=10
)

exp = _elementary("exp", cost=25)
exp2 = _elementary("exp2", cost=25)
expm1 = _elementary("expm1")
log = _elementary("log")
log2 = _elementary("log2")
log10 = _elementary("log10")
log1p = _elementary("log1p")
logaddexp = _elementary("logaddexp", 2, cost=80)
power = _elementary("pow", 2, cost=100)
cbrt = _elementary("cbrt")
hypot = _elementary("hypot", 2)
sin = _elementary("sin")
cos = _elementary("cos")
tan = _elementary("tan")
asin = _elementary("asin")
acos = _elementary("acos")
atan = _elementary("atan")
atan2 = _elementary("atan2", 2)
sinh = _elementary("sinh")
cosh = _elementary("cosh")
tanh = _elementary("tanh")
asinh = _elementary("asinh", cost=80)
acosh = _elementary("acosh", cost=80)
atanh = _elementary("atanh", cost=80)
erf = _elementary("erf", cost=80)
erfc = _elementary("erfc", cost=80)
gamma = _elementary("gamma", cost=150)
lgamma = _elementary("lgamma", cost=150)


def _ldexp_type(x: Type, n: Type) -> Type:
    require(x.dtype in FLOATS and n == Type(INT64, x.shape), "ldexp takes a float and an i64")
    return x


ldexp = Primitive(
    "ldexp",
    _ldexp_type,
    lambda xp, x, n: xp.ldexp(x, xp.astype(xp.clip(n, -(2**16), 2**16), INT32)),
    cost=15,
)


def _select_type(condition: Type, if_true: Type, if_false: Type) -> Type:
    require(condition == Type(BOOL, if_true.shape), "select takes a bool")
    require(if_true == if_false, "select's choices differ in type")
    return if_true


select = Primitive("select", _select_type, lambda xp, *values: xp.where(*values))


def _cast_type(x: Type, *, dtype: DType) -> Type:
    require(dtype in STORED, "cast to an unknown dtype")
    return Type(dtype, x.shape)


# A float that does not fit in the integer type gives an unspecified value.
cast = Primitive("cast", _cast_type, lambda xp, x, *, dtype: xp.astype(x, dtype))


def _bitcast_type(x: Type, *, dtype: DType) -> Type:
    require(dtype.itemsize == x.dtype.itemsize, "bitcast changes the size")
    require(BOOL not in (dtype, x.dtype), "a bool has no bits to cast")
    return Type(dtype, x.shape)


bitcast = Primitive("bitcast", _bitcast_type, lambda xp, x, *, dtype: x.view(dtype))


def _index_type(array: Type, *indices: Type) -> Type:
    require(array.sizes == array.shape and all(array.sizes), "index needs a static, full array")
    require(indices == (Type(INT64),) * len(array.shape), "index takes one i64 for each axis")
    return Type(array.dtype)


def _index(xp: Any, array: Any, *indices: Any) -> Any:
    pairs = zip(indices, array.shape, strict=True)
    return array[tuple(xp.clip(index, 0, size - 1) for index, size in pairs)]


# Indices are clamped into range, so that memory safety does not rest on a check.
index = Primitive("index", _index_type, _index, cost=10)
