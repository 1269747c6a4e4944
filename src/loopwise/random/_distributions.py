"""From random bits to numbers, on traced values."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from loopwise import xp
from loopwise._ir.types import FLOAT32, UINT64, DType
from loopwise._trace.builder import check
from loopwise._trace.scalars import value_of
from loopwise._trace.threefry import wrapped
from loopwise._trace.values import kind_of_any

Bits = Callable[[int], Any]  # gives each entry's first or second uint64


class Distribution(NamedTuple):
    name: str
    sample: Callable[..., Any]  # (bits, dtype, *parameters)
    counters: int  # that each entry has to itself
    gives_floats: bool


def _fraction(bits: Any, digits: int, dtype: DType) -> Any:
    """The leading bits, as a float below 1. Signed integers convert sooner."""
    whole = wrapped(bits >> (64 - digits), np.dtype(np.int32 if digits < 32 else np.int64))
    return wrapped(whole, dtype) * 2.0**-digits


def _uniform(bits: Bits, dtype: DType, low: Any, high: Any) -> Any:
    u = _fraction(bits(0), np.finfo(dtype).nmant + 1, dtype)
    low, high = wrapped(low, dtype), wrapped(high, dtype)
    if all(isinstance(x, np.generic) for x in (low, high)) and (low, high) == (0, 1):
        return u
    is_wide = xp.isinf(high - low)
    shrink, grow = (xp.where(is_wide, dtype.type(x), dtype.type(1)) for x in (0.5, 2))
    span = high * shrink - low * shrink
    span = xp.where(xp.isinf(span), math.nan, span)
    # Copying the sign changes nothing, but keeps every backend from fusing the product and the sum.
    x = (low * shrink + xp.copysign(span * u, span)) * grow
    return xp.where(x == high, xp.nextafter(x, low), x)


def _normal(bits: Bits, dtype: DType) -> Any:
    """Box and Muller's transform."""
    first = bits(0)
    if dtype == FLOAT32:
        tail, turn = _fraction(first, 40, dtype) + 2.0**-41, _fraction(first << 40, 24, dtype)
    else:
        tail, turn = _fraction(first, 63, dtype) + 2.0**-64, _fraction(bits(1), 53, dtype)
    return xp.sqrt(-2 * xp.log(tail)) * xp.cos(math.pi * turn)


def _high_product(a: Any, b: Any) -> Any:
    """The upper half of the exact product of two uint64."""
    (a0, a1), (b0, b1) = ((x & 0xFFFFFFFF, x >> 32) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & 0xFFFFFFFF)) >> 32)


def _require(holds: Any, problem: str) -> None:
    check(value_of(xp.all(holds)), lambda: ValueError(problem))


def _integers(bits: Bits, dtype: DType, low: Any, high: Any) -> Any:
    _require(low < high, "integers needs low < high")
    return _integers_through(bits, dtype, low, high - 1)


def _integers_through(bits: Bits, dtype: DType, low: Any, last: Any) -> Any:
    """Scales a fraction of 128 bits, so each value's chance is right to one part in 2**64."""
    if any(kind_of_any(bound).is_float for bound in (low, last)):
        raise TypeError("integers needs bounds that are integers")
    limits = np.iinfo(dtype)
    _require(low <= last, "integers needs low < high")
    _require(
        (low >= dtype.type(limits.min)) & (last <= dtype.type(limits.max)),
        f"integers has bounds that {dtype} cannot hold",
    )
    first, upper = wrapped(low, UINT64), bits(0)
    count = wrapped(last, UINT64) - first + 1  # 0 stands for 2**64
    rest = upper * count
    carry = wrapped(rest + _high_product(bits(1), count) < rest, UINT64)
    offset = xp.where(count == 0, upper, _high_product(upper, count) + carry)
    return wrapped(first + offset, dtype)


uniform = Distribution("uniform", _uniform, 1, gives_floats=True)
normal = Distribution("normal", _normal, 2, gives_floats=True)
integers = Distribution("integers", _integers, 2, gives_floats=False)
integers_through = Distribution("integers", _integers_through, 2, gives_floats=False)
BY_NAME = {each.sample.__name__: each for each in (uniform, normal, integers, integers_through)}
