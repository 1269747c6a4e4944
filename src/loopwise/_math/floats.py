"""Exact operations on the representation of floats."""

from loopwise._math.formats import FORMATS, INFINITY, clamp, scale
from loopwise._math.toolkit import (
    Scalar,
    bitcast,
    cast,
    copysign,
    float32,
    fma,
    int32,
    rare,
    trunc,
    uint16,
    uint32,
    where,
)

_HALF_FRACTION_BITS = 10
_HALF_BIAS = 15
_HALF_SMALLEST_NORMAL = 2.0**-14
_HALF_SMALLEST_SUBNORMAL = 2.0**-24
_HALF_OVERFLOW = 65520.0  # halfway from the largest float16 to the next power of two
_HALF_SIGN = 0x8000
_HALF_INFINITY = 0x7C00
_HALF_NAN = 0x7E00


def fmod(x: Scalar, y: Scalar) -> Scalar:
    """The exact remainder of `x / y` rounded towards zero. It has the sign of `x`."""
    a, b = abs(x), abs(y)
    quotient = a / b
    remainder = _short_remainder(a, b, quotient)
    if quotient > 1 / FORMATS[x.dtype].epsilon:
        remainder = _long_remainder(a, b)
    return copysign(remainder, x)


def mantissa(x: Scalar) -> Scalar:
    """`x / 2**exponent(x)`, which is from 1/2 up to 1 in size unless `x` is zero or not finite."""
    form = FORMATS[x.dtype]
    fraction = _normalised_word(x) & ((1 << form.fraction_bits) - 1)
    result = bitcast(fraction | ((form.bias - 1) << form.fraction_bits), x.dtype)
    return where(_has_exponent(x), copysign(result, x), x)


def exponent(x: Scalar) -> Scalar:
    """The exponent of C's `frexp` as an int32, and 0 where `x` is zero or not finite."""
    form = FORMATS[x.dtype]
    result = cast(_normalised_word(x) >> form.fraction_bits, int32) - (form.bias - 1)
    result = where(abs(x) < form.smallest_normal, result - form.fraction_bits, result)
    return where(_has_exponent(x), result, 0)


def ldexp(x: Scalar, n: Scalar) -> Scalar:
    """`x * 2**n` for any int64 `n`, rounded once."""
    form = FORMATS[x.dtype]
    total = cast(clamp(n, -4 * form.bias, 4 * form.bias), int32) + exponent(x)
    limit = form.bias + form.fraction_bits + 2
    return scale(mantissa(x), cast(clamp(total, -limit, limit), form.word))


def nextafter(x: Scalar, y: Scalar) -> Scalar:
    """The float next to `x` in the direction of `y`."""
    form = FORMATS[x.dtype]
    word = bitcast(x, form.word)
    result = bitcast(where((x < y) == (x > 0), word + 1, word - 1), x.dtype)
    result = where(x == 0, copysign(cast(form.smallest_normal * form.epsilon, x.dtype), y), result)
    return where((x < y) | (x > y), result, where(x == y, y, x + y))


def widen_half(bits: Scalar) -> Scalar:
    """The float32 equal to the float16 with these bits."""
    form = FORMATS[float32]
    word = cast(bits, uint32)
    magnitude = word & (_HALF_SIGN - 1)
    aligned = magnitude << (form.fraction_bits - _HALF_FRACTION_BITS)
    rebias = (form.bias - _HALF_BIAS) << form.fraction_bits
    # A second helping takes the largest exponent of float16 to that of float32.
    result = where(magnitude < _HALF_INFINITY, aligned + rebias, aligned + 2 * rebias)
    subnormal = cast(bitcast(magnitude, int32), float32) * _HALF_SMALLEST_SUBNORMAL
    result = where(magnitude < 1 << _HALF_FRACTION_BITS, bitcast(subnormal, uint32), result)
    return bitcast(result | ((word & _HALF_SIGN) << 16), float32)


def narrow_to_half(x: Scalar) -> Scalar:
    """The bits of the float16 nearest to `x`, with ties to even."""
    form = FORMATS[x.dtype]
    a = abs(x)
    dropped = form.fraction_bits - _HALF_FRACTION_BITS
    word = bitcast(a, form.word) - ((form.bias - _HALF_BIAS) << form.fraction_bits)
    result = (word + ((1 << (dropped - 1)) - 1) + ((word >> dropped) & 1)) >> dropped
    # The sum has the spacing of float16's subnormals, so the addition does the rounding.
    subnormal = bitcast(a + _HALF_SMALLEST_SUBNORMAL / form.epsilon, form.word)
    result = where(a < _HALF_SMALLEST_NORMAL, subnormal, result)
    result = where(a < _HALF_OVERFLOW, result, _HALF_INFINITY)
    result = where(a == a, result, _HALF_NAN)
    sign = (bitcast(x, form.word) >> (form.width - 16)) & _HALF_SIGN
    return cast(result | sign, uint16)


def _short_remainder(a: Scalar, b: Scalar, quotient: Scalar) -> Scalar:
    """`a mod b`, if floats near `quotient = a / b` are at most 1 apart."""
    # Rounding can only lift the quotient to the next integer, and either remainder is exact.
    remainder = fma(-trunc(quotient), b, a)
    return where(a < b, a, where(remainder < 0, remainder + b, remainder))


@rare
def _long_remainder(a: Scalar, b: Scalar) -> Scalar:
    """`a mod b` by long division, in digits as wide as a significand."""
    form = FORMATS[a.dtype]
    radix = 1 / form.epsilon
    most_digits = 2 * form.bias // form.fraction_bits + 3
    divisor = b
    for _ in range(most_digits):
        if divisor * radix > a:
            break
        divisor = divisor * radix
    for _ in range(most_digits):
        a = _short_remainder(a, divisor, a / divisor)
        if divisor == b:
            break
        divisor = divisor * form.epsilon
    return a


def _normalised_word(x: Scalar) -> Scalar:
    """The bits of `|x|`, after scaling a subnormal by `2**fraction_bits`."""
    form = FORMATS[x.dtype]
    a = abs(x)
    return bitcast(where(a < form.smallest_normal, a * (1 / form.epsilon), a), form.word)


def _has_exponent(x: Scalar) -> Scalar:
    return (x != 0) & (abs(x) < INFINITY)
