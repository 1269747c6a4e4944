"""Sine, cosine and tangent, from the remainder of the argument after whole quarter turns."""

import math
from collections.abc import Callable

import numpy as np

from loopwise._math.coefficients import COS, HALF_PI, SIN, TWO_OVER_PI_WORDS
from loopwise._math.formats import FORMATS, nearest_integer
from loopwise._math.polynomial import Scheme, polynomial, split_polynomial
from loopwise._math.toolkit import (
    Scalar,
    bitcast,
    cast,
    float32,
    float64,
    fma,
    int64,
    lookup,
    rare,
    subroutine,
    uint64,
    where,
)

# Up to here three parts of pi/2 are enough, even for the floats nearest to its multiples.
_MODEST = {float32: 2.0**17, float64: 2.0**44}

_TWO_OVER_PI = np.array(TWO_OVER_PI_WORDS, uint64)
_LOW_HALF = 2**32 - 1

Reduced = tuple[Scalar, Scalar, Scalar]


@subroutine
def reduced(x: Scalar) -> Reduced:
    return _sine_and_cosine_of_remainder(x, polynomial)


@subroutine
def reduced_quickly(x: Scalar) -> Reduced:
    return _sine_and_cosine_of_remainder(x, split_polynomial)


def sin(x: Scalar, reduce: Callable[[Scalar], Reduced] = reduced) -> Scalar:
    """The sine of an angle in radians."""
    quarters, sine, cosine = reduce(x)
    return _negate_on_half_turn(where((quarters & 1) == 0, sine, cosine), quarters)


def cos(x: Scalar, reduce: Callable[[Scalar], Reduced] = reduced) -> Scalar:
    """The cosine of an angle in radians."""
    quarters, sine, cosine = reduce(x)
    return _negate_on_half_turn(where((quarters & 1) == 0, cosine, sine), quarters + 1)


def tan(x: Scalar) -> Scalar:
    """The tangent of an angle in radians."""
    quarters, sine, cosine = reduced(x)
    even = (quarters & 1) == 0
    return where(even, sine, -cosine) / where(even, cosine, sine)


def _negate_on_half_turn(value: Scalar, quarters: Scalar) -> Scalar:
    form = FORMATS[value.dtype]
    sign = (quarters & 2) << (form.width - 2)
    return bitcast(bitcast(value, form.word) ^ sign, value.dtype)


def _sine_and_cosine_of_remainder(x: Scalar, scheme: Scheme) -> Reduced:
    """`(n, sin(r), cos(r))` where `x = n pi/2 + r`; `n` is a word, right in its last two bits."""
    first, second, third = HALF_PI[x.dtype]
    n, quarters = nearest_integer(x, 2 / math.pi)
    r = fma(n, -third, fma(n, -second, fma(n, -first, x)))
    if abs(x) > _MODEST[x.dtype]:
        quarters, r = _reduce_huge(x)
    square = r * r
    # The constant term of +0 is what keeps the sign of sin(-0).
    sine = fma(r, scheme(square, (0.0, *SIN[x.dtype])), r)
    return quarters, sine, scheme(square, (1.0, *COS[x.dtype]))


@rare
def _reduce_huge(x: Scalar) -> tuple[Scalar, Scalar]:
    """Payne and Hanek's reduction, to `(n, r)` with `x = n pi/2 + r`."""
    top, bottom = _quarter_turns(bitcast(cast(abs(x), float64), uint64))
    quarters = (top + 2**61) >> 62
    remainder = bitcast(top - (quarters << 62), int64)
    high = cast(remainder, float64)
    low = fma(cast(bottom, float64), 2.0**-64, cast(remainder - cast(high, int64), float64))
    first, second, _ = HALF_PI[float64]
    r = cast(fma(high, first, fma(high, second, low * first)) * 2.0**-62, x.dtype)
    r = r + (x - x)  # NaN for an infinite angle
    quarters = cast(quarters, FORMATS[x.dtype].word)
    return where(x < 0, 4 - quarters, quarters), where(x < 0, -r, r)


def _quarter_turns(word: Scalar) -> tuple[Scalar, Scalar]:
    """`x * 2/pi mod 4` in two words with 126 bits of fraction, from the bits of a float64 `x > 1`.

    Only 192 bits of 2/pi matter: earlier ones give whole turns, and later ones too little. They
    are multiplied by the significand 32 at a time, from the last.
    """
    significand_low = word & _LOW_HALF
    significand_high = ((word >> 32) & (2**20 - 1)) | 2**20
    last_bit = (word >> 52) - (1075 - 190)
    last_index = (last_bit + 31) >> 5
    shift = (last_index << 5) - last_bit

    index = cast(last_index, int64)
    top = bottom = carry = cast(0, uint64)
    for _ in range(6):
        digit = (lookup(_TWO_OVER_PI, index) >> shift) & _LOW_HALF
        product = significand_low * digit + (carry & _LOW_HALF)
        carry = significand_high * digit + (carry >> 32) + (product >> 32)
        bottom = (bottom >> 32) | (top << 32)
        top = (top >> 32) | (product << 32)
        index = index - 1
    return top, bottom
