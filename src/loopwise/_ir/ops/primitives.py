"""The elementwise primitives. Unless a comment says otherwise, each means what it does in NumPy.

Their inputs broadcast.
"""

import math
from collections.abc import Callable, Sequence, Set
from typing import Any

from loopwise._ir.ops import slopes
from loopwise._ir.ops.primitive import Primitive
from loopwise._ir.types import (
    BITS,
    BOOL,
    COMPUTED,
    FLOAT16,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    NUMBERS,
    STORED,
    DType,
    GraphError,
    Type,
    common_shape,
    require,
)

Partials = Callable[..., Sequence[Any]]


def _elementwise(
    name: str,
    arity: int,
    accepts: Set[DType],
    *,
    gives: DType | None = None,
    evaluate: Callable[..., Any] | None = None,
    cost: int = 1,
    exact: bool = True,
    partials: Partials | None = None,
) -> Primitive:
    """A primitive whose inputs all have one dtype."""

    def infer(*types: Type) -> Type:
        dtype = types[0].dtype
        if [type.dtype for type in types] != [dtype] * arity or dtype not in accepts:
            raise GraphError(f"{name} does not accept ({', '.join(map(str, types))})")
        return Type(dtype if gives is None else gives, common_shape(*types))

    def by_name(xp: Any, *values: Any) -> Any:
        return getattr(xp, name)(*values)

    return Primitive(name, infer, evaluate or by_name, cost, exact, partials)


def _elementary(name: str, arity: int, partials: Partials, *, cost: int = 40) -> Primitive:
    return _elementwise(name, arity, FLOATS, cost=cost, exact=False, partials=partials)


def _of_one(name: str, slope: Callable[..., Any], *, cost: int = 40) -> Primitive:
    return _elementary(name, 1, lambda m, y, x: [slope(m, y, x)], cost=cost)


def _modulo_partials(m: Any, y: Any, a: Any, b: Any) -> list[Any]:
    return [1, -m.rint((a - y) / b)]


def _share_of(m: Any, wins: Any, loses: Any) -> Any:
    """The tangent of one operand of `maximum` or `minimum`. A tie is split evenly."""
    return lambda t: m.where(wins, t, m.where(loses, 0, 0.5 * t))


add = _elementwise("add", 2, NUMBERS, partials=lambda m, y, a, b: [1, 1])
subtract = _elementwise("subtract", 2, NUMBERS, partials=lambda m, y, a, b: [1, -1])
multiply = _elementwise("multiply", 2, NUMBERS, partials=lambda m, y, a, b: [b, a])
divide = _elementwise(
    "divide", 2, FLOATS, cost=10, partials=lambda m, y, a, b: [1 / b, -y * (1 / b)]
)
negative = _elementwise("negative", 1, NUMBERS, partials=lambda m, y, x: [-1])
absolute = _elementwise("abs", 1, NUMBERS, partials=lambda m, y, x: [m.sign(m.stop_gradient(x))])
fma = _elementwise("fma", 3, FLOATS, partials=lambda m, y, a, b, c: [b, a, 1])
sqrt = _elementwise("sqrt", 1, FLOATS, cost=15, partials=lambda m, y, x: [0.5 / y])

# Integer division by zero gives 0, and the lowest integer over -1 wraps.
floor_divide = _elementwise("floor_divide", 2, NUMBERS, cost=40)
remainder = _elementwise("remainder", 2, NUMBERS, cost=40, partials=_modulo_partials)
fmod = _elementwise("fmod", 2, NUMBERS, cost=40, partials=_modulo_partials)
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
maximum = _elementwise(
    "maximum",
    2,
    COMPUTED,
    cost=3,
    exact=False,
    partials=lambda m, y, a, b: [_share_of(m, a > b, a < b), _share_of(m, b > a, b < a)],
)
minimum = _elementwise(
    "minimum",
    2,
    COMPUTED,
    cost=3,
    exact=False,
    partials=lambda m, y, a, b: [_share_of(m, a < b, a > b), _share_of(m, b < a, b > a)],
)

floor = _elementwise("floor", 1, FLOATS)
ceil = _elementwise("ceil", 1, FLOATS)
trunc = _elementwise("trunc", 1, FLOATS)
rint = _elementwise("rint", 1, FLOATS)
copysign = _elementwise(
    "copysign", 2, FLOATS, partials=lambda m, y, a, b: [m.copysign(1, a) * m.copysign(1, b), None]
)
nextafter = _elementwise("nextafter", 2, FLOATS, cost=15, partials=lambda m, y, a, b: [1, None])
mantissa = _elementwise(
    "mantissa",
    1,
    FLOATS,
    evaluate=lambda xp, x: xp.frexp(x)[0],
    cost=10,
    partials=lambda m, y, x: [lambda t: m.ldexp(t, -m.frexp(x)[1])],
)
exponent = _elementwise(
    "exponent", 1, FLOATS, gives=INT32, evaluate=lambda xp, x: xp.frexp(x)[1], cost=10
)

exp = _of_one("exp", lambda m, y, x: y, cost=25)
exp2 = _of_one("exp2", lambda m, y, x: y * math.log(2), cost=25)
expm1 = _of_one("expm1", lambda m, y, x: m.exp(x))
log = _of_one("log", lambda m, y, x: 1 / x)
log2 = _of_one("log2", lambda m, y, x: 1 / math.log(2) / x)
log10 = _of_one("log10", lambda m, y, x: 1 / math.log(10) / x)
log1p = _of_one("log1p", lambda m, y, x: 1 / (1 + x))
cbrt = _of_one("cbrt", lambda m, y, x: 1 / (3 * y * y))
sin = _of_one("sin", lambda m, y, x: m.cos(x))
cos = _of_one("cos", lambda m, y, x: -m.sin(x))
tan = _of_one("tan", lambda m, y, x: 1 + y * y)
asin = _of_one("asin", lambda m, y, x: 1 / m.sqrt((1 - x) * (1 + x)))
acos = _of_one("acos", lambda m, y, x: -1 / m.sqrt((1 - x) * (1 + x)))
atan = _of_one("atan", lambda m, y, x: 1 / (1 + x * x))
sinh = _of_one("sinh", lambda m, y, x: m.cosh(x))
cosh = _of_one("cosh", lambda m, y, x: m.sinh(x))
tanh = _of_one("tanh", slopes.of_tanh)
asinh = _of_one("asinh", lambda m, y, x: 1 / m.hypot(x, 1), cost=80)
acosh = _of_one("acosh", lambda m, y, x: 1 / (m.sqrt(x - 1) * m.sqrt(x + 1)), cost=80)
atanh = _of_one("atanh", lambda m, y, x: 1 / ((1 - x) * (1 + x)), cost=80)
erf = _of_one("erf", lambda m, y, x: 2 / math.sqrt(math.pi) * m.exp(-x * x), cost=80)
erfc = _of_one("erfc", lambda m, y, x: -2 / math.sqrt(math.pi) * m.exp(-x * x), cost=80)
gamma = _of_one("gamma", lambda m, y, x: y * slopes.digamma(m, x), cost=150)
lgamma = _of_one("lgamma", lambda m, y, x: slopes.digamma(m, x), cost=150)
hypot = _elementary("hypot", 2, lambda m, y, a, b: [m.scale(a, 1 / y), m.scale(b, 1 / y)])
atan2 = _elementary("atan2", 2, slopes.of_atan2)
logaddexp = _elementary("logaddexp", 2, slopes.of_logaddexp, cost=80)
# `scale` gives x**0 the slope 0 at 0, and 0**n the slope 0 in n.
power = _elementary(
    "pow", 2, lambda m, y, x, n: [m.scale(n, x ** (n - 1)), m.scale(y, m.log(x))], cost=100
)


def _ldexp_type(x: Type, n: Type) -> Type:
    require(x.dtype in FLOATS and n.dtype == INT64, "ldexp takes a float and an i64")
    return Type(x.dtype, common_shape(x, n))


ldexp = Primitive(
    "ldexp",
    _ldexp_type,
    lambda xp, x, n: xp.ldexp(x, xp.astype(xp.clip(n, -(2**16), 2**16), INT32)),
    cost=15,
    partials=lambda m, y, x, n: [lambda t: m.ldexp(t, n), None],
)


def _select_type(condition: Type, if_true: Type, if_false: Type) -> Type:
    require(condition.dtype == BOOL, "select takes a bool")
    require(if_true.dtype == if_false.dtype, "select's choices differ in dtype")
    return Type(if_true.dtype, common_shape(condition, if_true, if_false))


select = Primitive(
    "select",
    _select_type,
    lambda xp, *values: xp.where(*values),
    partials=lambda m, y, c, a, b: [None, lambda t: m.where(c, t, 0), lambda t: m.where(c, 0, t)],
)


def _cast_type(x: Type, *, dtype: DType) -> Type:
    require(dtype in STORED, "cast to an unknown dtype")
    return Type(dtype, x.shape)


# A float that does not fit in the integer type gives an unspecified value.
cast = Primitive(
    "cast",
    _cast_type,
    lambda xp, x, *, dtype: xp.astype(x, dtype),
    partials=lambda m, y, x: [lambda t: m.cast(t, y.dtype)],
)


def _bitcast_type(x: Type, *, dtype: DType) -> Type:
    require(dtype.itemsize == x.dtype.itemsize, "bitcast changes the size")
    require(BOOL not in (dtype, x.dtype), "a bool has no bits to cast")
    return Type(dtype, x.shape)


bitcast = Primitive("bitcast", _bitcast_type, lambda xp, x, *, dtype: x.view(dtype))

# These matter only to derivatives, and are rewritten before a backend sees the graph.
stop_gradient = _elementwise("stop_gradient", 1, FLOATS | {FLOAT16}, evaluate=lambda xp, x: x)
# `t * factor`, but 0 where `t` is 0, even if the factor is inf or NaN. A select on `t == 0`
# would give the same values, and lose terms of the second derivative.
scale = _elementwise(
    "scale",
    2,
    FLOATS,
    evaluate=lambda xp, t, factor: xp.where(t == 0, t, t * factor),
    cost=2,
    partials=lambda m, y, t, factor: [factor, lambda change: m.scale(t, change)],
)
# The same for reverse mode: 0 where either is. Then a zero slope stops an infinite cotangent, as
# it would have stopped the tangent that goes the other way.
weigh = _elementwise(
    "weigh",
    2,
    FLOATS,
    evaluate=lambda xp, a, b: xp.where((a == 0) | (b == 0), 0, a * b),
    cost=3,
    partials=lambda m, y, a, b: [lambda t: m.weigh(t, b), lambda t: m.weigh(a, t)],
)
# NaN where an element has failed, and so are all its derivatives.
nan_unless = Primitive(
    "nan_unless",
    lambda ok, x: _select_type(ok, x, x),
    lambda xp, ok, x: xp.where(ok, x, math.nan),
    partials=lambda m, y, ok, x: [None, lambda t: m.nan_unless(ok, t)],
)
DERIVATIVE_ONLY = (stop_gradient, scale, weigh, nan_unless)
