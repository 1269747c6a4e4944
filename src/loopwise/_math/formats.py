"""The layout of IEEE 754 binary floats, and exact steps that rely on it.

Integers travel as unsigned words whose low bits hold the value in two's complement. That avoids
conversions between float64 and int64, and 64-bit arithmetic shifts, which x86 vectors lack before
AVX-512.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from loopwise._math.toolkit import Scalar, bitcast, float32, float64, fma, uint32, uint64, where

INFINITY = math.inf
NAN = math.nan


class Format(NamedTuple):
    """The constants of one float dtype."""

    word: np.dtype[Any]  # the unsigned integer of the same width
    width: int
    fraction_bits: int
    bias: int
    epsilon: float
    smallest_normal: float
    shifter: float  # adding it rounds to an integer, which lands in the low bits of the sum
    shifter_word: int
    sqrt_half_word: int


def _describe(dtype: np.dtype[Any], word: np.dtype[Any]) -> Format:
    info = np.finfo(dtype)
    shifter = 1.5 * 2.0**info.nmant
    shifter_word, sqrt_half_word = np.array([shifter, math.sqrt(0.5)], dtype).view(word).tolist()
    return Format(
        word=word,
        width=info.bits,
        fraction_bits=info.nmant,
        bias=info.maxexp - 1,
        epsilon=float(info.eps),
        smallest_normal=float(info.smallest_normal),
        shifter=shifter,
        shifter_word=shifter_word,
        sqrt_half_word=sqrt_half_word,
    )


FORMATS = {float32: _describe(float32, uint32), float64: _describe(float64, uint64)}


def at_most(x: Scalar, limit: Scalar) -> Scalar:
    """The smaller of the two, keeping a NaN in `x`. One instruction on x86."""
    return where(x > limit, limit, x)


def clamp(x: Scalar, lower: Scalar, upper: Scalar) -> Scalar:
    """`x` moved into the range, keeping a NaN."""
    return at_most(where(x < lower, lower, x), upper)


def nearest_integer(x: Scalar, factor: float) -> tuple[Scalar, Scalar]:
    """The integer nearest to a modest `x * factor`, as a float and in the low bits of a word."""
    form = FORMATS[x.dtype]
    shifted = fma(x, factor, form.shifter)
    return shifted - form.shifter, bitcast(shifted, form.word)


def power_of_two(word: Scalar, dtype: np.dtype[Any]) -> Scalar:
    """`2**n`, which must be a normal number, for the `n` in the low bits of `word`."""
    form = FORMATS[dtype]
    return bitcast((word + form.bias) << form.fraction_bits, dtype)


def scale(x: Scalar, word: Scalar) -> Scalar:
    """`x * 2**n`, for `n` up to twice the range of exponents. Rounds once if `x` is near 1."""
    half = word >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(word - half, x.dtype)


def split_near_one(x: Scalar) -> tuple[Scalar, Scalar]:
    """Floats `(n, m)` with `x = 2**n * m` and `m` within `sqrt(2)` of 1, for finite `x > 0`."""
    form = FORMATS[x.dtype]
    subnormal = x < form.smallest_normal
    word = bitcast(where(subnormal, x * (1 / form.epsilon), x), form.word)
    # The offset carries into the exponent exactly when the significand reaches sqrt(2).
    word = word + ((form.bias << form.fraction_bits) - form.sqrt_half_word)
    fraction = word & ((1 << form.fraction_bits) - 1)
    biased = bitcast((word >> form.fraction_bits) | form.shifter_word, x.dtype)
    n = biased - (form.shifter + form.bias)
    n = where(subnormal, n - form.fraction_bits, n)
    return n, bitcast(fraction + form.sqrt_half_word, x.dtype)
