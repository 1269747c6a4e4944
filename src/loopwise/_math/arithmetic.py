"""The exact primitives that no CPU has an instruction for."""

from loopwise._math.toolkit import Scalar, cast, copysign, floor, fmod, truncate_divide, where


def needs_correction(rest: Scalar, divisor: Scalar) -> Scalar:
    """Whether truncating a quotient, as C does, went the other way from flooring it."""
    return (rest != 0) & ((rest < 0) != (divisor < 0))


def remainder(a: Scalar, b: Scalar) -> Scalar:
    rest = fmod(a, b)
    result = where(needs_correction(rest, b), rest + b, rest)
    return where(rest == 0, copysign(0.0, b), result) if a.dtype.kind == "f" else result


def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    rest = fmod(a, b)
    if a.dtype.kind != "f":
        return truncate_divide(a, b) - cast(needs_correction(rest, b), a.dtype)
    # Dividing what is an exact multiple keeps this consistent with `remainder`.
    quotient = (a - rest) / b
    quotient = where(needs_correction(rest, b), quotient - 1, quotient)
    whole = floor(quotient)
    whole = where(quotient - whole > 0.5, whole + 1, whole)
    plain = a / b
    return where(b == 0, plain, where(quotient == 0, copysign(0.0, plain), whole))


def integer_fmod(a: Scalar, b: Scalar) -> Scalar:
    return where(b == 0, 0, a - truncate_divide(a, b) * b)


def integer_pow(base: Scalar, exponent: Scalar) -> Scalar:
    result = cast(1, base.dtype)
    while exponent > 0:
        result = where(exponent & 1 != 0, result * base, result)
        base *= base
        exponent >>= 1
    return result


def add_overflows(a: Scalar, b: Scalar) -> Scalar:
    return (a + b < a) != (b < 0)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    return where((a > b) | (a != a), a, b)


def minimum(a: Scalar, b: Scalar) -> Scalar:
    return where((a < b) | (a != a), a, b)
