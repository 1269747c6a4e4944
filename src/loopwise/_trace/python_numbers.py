"""The straight-line functions of `math` and the builtins, on scalars, traced or concrete.

They follow Python, except that a float keeps its dtype, and that IEEE 754's inf and NaN stand
in for exceptions.
"""

import functools
import math
from collections.abc import Callable, Iterable

from loopwise._errors import TraceError
from loopwise._ir.ops import primitives as op
from loopwise._trace import arithmetic, functions
from loopwise._trace.arithmetic import absolute, add, divide, multiply, subtract
from loopwise._trace.builder import check
from loopwise._trace.comparisons import equal, greater, less, less_equal, not_equal, where
from loopwise._trace.conversions import to_float, to_int
from loopwise._trace.functions import ELEMENTWISE, isfinite, isinf, isnan
from loopwise._trace.scalars import Scalar, Traced, blame, kind_of, value_of, wrap

_and, _or = arithmetic.bitwise_and, arithmetic.bitwise_or


def _on_floats(function: Callable[..., Scalar]) -> Callable[..., Scalar]:
    return lambda *scalars: function(*map(to_float, scalars))


def _python_bool(condition: Scalar) -> Scalar:
    return wrap(value_of(condition), weak=True)


def log(x: Scalar, base: Scalar = None, /) -> Scalar:
    natural = _on_floats(ELEMENTWISE["log"])
    return natural(x) if base is None else divide(natural(x), natural(base))


def hypot(*coordinates: Scalar) -> Scalar:
    first, *rest = [to_float(x) for x in coordinates] or [0.0]
    if len(rest) > 1:  # the largest leads, since a partial length of 0 would have no derivatives
        for position, x in enumerate(rest):
            is_larger = greater(absolute(x), absolute(first))
            first, rest[position] = where(is_larger, x, first), where(is_larger, first, x)
    return functools.reduce(ELEMENTWISE["hypot"], rest, first) if rest else absolute(first)


def dist(p: Iterable[Scalar], q: Iterable[Scalar], /) -> Scalar:
    return hypot(*(subtract(to_float(a), to_float(b)) for a, b in zip(p, q, strict=True)))


def frexp(x: Scalar, /) -> tuple[Scalar, Scalar]:
    mantissa, exponent = functions.frexp(to_float(x))
    return mantissa, to_int(exponent)


def modf(x: Scalar, /) -> tuple[Scalar, Scalar]:
    x = to_float(x)
    whole = ELEMENTWISE["trunc"](x)
    # `copysign` would give a zero its sign too, but also a kink.
    below_zero = arithmetic.negative(subtract(whole, x))
    fraction = where(ELEMENTWISE["signbit"](x), below_zero, subtract(x, whole))
    return where(isinf(x), ELEMENTWISE["copysign"](0.0, x), fraction), whole


def ulp(x: Scalar, /) -> Scalar:
    size = absolute(to_float(x))
    above, below = (ELEMENTWISE["nextafter"](size, end) for end in (math.inf, 0.0))
    gap = where(isinf(above), subtract(size, below), subtract(above, size))
    return where(isfinite(size), gap, size)


def remainder(x: Scalar, y: Scalar, /) -> Scalar:
    """IEEE 754's remainder, which rounds the quotient to the nearest even integer."""
    x, divisor = to_float(x), absolute(to_float(y))
    sign = ELEMENTWISE["copysign"](1.0, x)
    rest = arithmetic.fmod(multiply(sign, x), divisor)
    shortfall = subtract(divisor, rest)
    is_odd = less_equal(divisor, arithmetic.fmod(absolute(x), add(divisor, divisor)))
    rounds_up = _or(greater(rest, shortfall), _and(equal(rest, shortfall), is_odd))
    result = where(rounds_up, arithmetic.negative(shortfall), rest)
    return multiply(sign, result)


def isclose(a: Scalar, b: Scalar, *, rel_tol: Scalar = 1e-9, abs_tol: Scalar = 0.0) -> Scalar:
    is_negative = _or(less(rel_tol, 0), less(abs_tol, 0))
    check(
        value_of(equal(is_negative, False)), lambda: ValueError("tolerances must be non-negative")
    )
    a, b = to_float(a), to_float(b)
    gap = absolute(subtract(a, b))
    bounds = abs_tol, absolute(multiply(rel_tol, a)), absolute(multiply(rel_tol, b))
    is_near = functools.reduce(_or, (less_equal(gap, bound) for bound in bounds))
    return _python_bool(_or(equal(a, b), _and(is_near, _and(isfinite(a), isfinite(b)))))


def python_type(value: object) -> type | None:
    """`float`, `int` or `bool` for one of Python's own numbers, traced or not."""
    if isinstance(value, Traced):
        return value.kind.type if value.kind.weak else None
    return type(value) if type(value) in (float, int, bool) else None


def two_product(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    product = multiply(a, b)
    return product, functions.fma(a, b, arithmetic.negative(product))


def two_sum(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    total = add(a, b)
    part = subtract(total, a)
    return total, add(subtract(a, subtract(total, part)), subtract(b, part))


def fsum(terms: Iterable[Scalar], /) -> Scalar:
    """The exact sum, rounded once, by Shewchuk's expansions."""
    partials: list[Scalar] = []  # they do not overlap, and the last is the largest
    plain = 0.0
    for term in map(to_float, terms):
        plain = add(plain, term)
        for position, partial in enumerate(partials):
            term, partials[position] = two_sum(term, partial)
        partials.append(term)
    total = error = tail = 0.0
    for partial in reversed(partials):
        is_exact = equal(error, 0)
        tail = where(_or(is_exact, not_equal(tail, 0)), tail, partial)
        summed, lost = two_sum(total, partial)
        total, error = where(is_exact, summed, total), where(is_exact, lost, error)
    # If the first inexact addition was a tie, the partials below it decide the rounding.
    twice = add(error, error)
    beyond = add(total, twice)
    agree = greater(multiply(functions.sign(error), functions.sign(tail)), 0)
    total = where(_and(agree, equal(subtract(beyond, total), twice)), beyond, total)
    return where(isfinite(plain), total, plain)


def _product_error(a: Scalar, b: Scalar, product: Scalar) -> Scalar:
    """What rounding took from `a * b` in float64, by Dekker's splitting."""
    halves = []
    for factor in (a, b):
        scaled = multiply(factor, 2.0**27 + 1)
        high = subtract(scaled, subtract(scaled, factor))
        halves.append((high, subtract(factor, high)))
    error = arithmetic.negative(product)
    for left, right in ((0, 0), (0, 1), (1, 0), (1, 1)):
        error = add(error, multiply(halves[0][left], halves[1][right]))
    return error


def round_to_digits(x: Scalar, digits: Scalar) -> Scalar:
    kind = kind_of(x)
    if not isinstance(digits, Traced) and not kind.is_float and digits >= 0:
        return arithmetic.positive(x)
    fewest = 0 if kind.weak else -22  # up to 1e22, powers of ten are exact
    if isinstance(digits, Traced) or not kind.is_float or not fewest <= digits <= 22:
        raise TraceError(
            f"a traced {kind} cannot be rounded to this number of digits",
            "Give a constant from 0 to 22, or scale the number and use round(x).",
            _blame=blame(x, digits),
        )
    scale = 10.0 ** abs(digits)
    if digits < 0:
        return multiply(ELEMENTWISE["rint"](divide(x, scale)), scale)
    scaled = multiply(x, scale)
    nearest = ELEMENTWISE["rint"](scaled)
    if not kind.weak:
        return divide(nearest, scale)
    # Python rounds the exact product, where NumPy rounds the rounded one.
    offset, error = subtract(scaled, nearest), _product_error(x, scale, scaled)
    is_false_tie = _and(equal(absolute(offset), 0.5), greater(multiply(offset, error), 0))
    nearest = where(is_false_tie, add(nearest, add(offset, offset)), nearest)
    rounded = ELEMENTWISE["copysign"](divide(nearest, scale), x)
    return where(less(absolute(scaled), 2.0**53), rounded, x)


def builtin_round(number: Scalar, ndigits: Scalar = None) -> Scalar:
    return to_int(number, op.rint) if ndigits is None else round_to_digits(number, ndigits)


_SAME_AS_NUMPY = (
    *("sqrt", "cbrt", "exp", "exp2", "expm1", "log2", "log10", "log1p", "pow", "fmod"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "copysign", "nextafter"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "gamma", "lgamma"),
)

MATH: dict[str, Callable[..., Scalar]] = {
    **{name: _on_floats(ELEMENTWISE[name]) for name in _SAME_AS_NUMPY},
    **{f.__name__: f for f in (log, hypot, dist, frexp, modf, ulp, remainder, isclose, fsum)},
    "fma": _on_floats(functions.fma),
    "fabs": _on_floats(absolute),
    "ldexp": lambda x, n, /: functions.ldexp(to_float(x), n),
    "degrees": lambda x, /: multiply(to_float(x), 180 / math.pi),
    "radians": lambda x, /: multiply(to_float(x), math.pi / 180),
    "floor": lambda x, /: to_int(x, op.floor),
    "ceil": lambda x, /: to_int(x, op.ceil),
    "trunc": lambda x, /: to_int(x),
    "isnan": lambda x, /: _python_bool(isnan(x)),
    "isinf": lambda x, /: _python_bool(isinf(x)),
    "isfinite": lambda x, /: _python_bool(isfinite(x)),
}
