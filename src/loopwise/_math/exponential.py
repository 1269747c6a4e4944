"""Exponentials, as `2**n * exp(r)` with `|r| <= log(2) / 2`."""

import math

from loopwise._math.coefficients import EXP, EXP2, LN2
from loopwise._math.double_word import ordered_sum
from loopwise._math.formats import FORMATS, clamp, nearest_integer, power_of_two, scale
from loopwise._math.polynomial import Scheme, polynomial
from loopwise._math.toolkit import Scalar, fma, where

LOG_2 = math.log(2)

# Far enough out that every result has overflowed or vanished, and near enough for `scale`.
SATURATION = {dtype: float(form.bias) for dtype, form in FORMATS.items()}


def exp(x: Scalar, scheme: Scheme = polynomial) -> Scalar:
    """`e**x`."""
    limit = SATURATION[x.dtype]
    word, reduced = exp_unscaled(clamp(x, -limit, limit), scheme)
    return scale(reduced, word)


def exp2(x: Scalar) -> Scalar:
    """`2**x`, exact at integers."""
    limit = 1.5 * SATURATION[x.dtype]
    x = clamp(x, -limit, limit)
    n, word = nearest_integer(x, 1.0)
    return scale(polynomial(x - n, (1.0, *EXP2[x.dtype])), word)


def expm1(x: Scalar) -> Scalar:
    """`e**x - 1`."""
    form = FORMATS[x.dtype]
    bounded = clamp(x, -(form.fraction_bits + 5) * LOG_2, (form.bias + 1.25) * LOG_2)
    word, r, tail = _exp_terms(bounded, 0.0)
    # Work with halves, because 2**n overflows a little before the result does.
    half = power_of_two(word - 1, x.dtype)
    result = 2 * fma(half, tail, fma(half, r, half - 0.5))
    return where(abs(x) < form.epsilon / 4, x, result)


def exp_unscaled(x: Scalar, scheme: Scheme = polynomial) -> tuple[Scalar, Scalar]:
    """`(n, y)` with `e**x = 2**n * y`, for `|x|` up to `SATURATION`; `n` is a word."""
    ln2_high, ln2_low = LN2[x.dtype]
    n, word = nearest_integer(x, 1 / LOG_2)
    r = fma(n, -ln2_low, fma(n, -ln2_high, x))
    return word, scheme(r, (1.0, 1.0, *EXP[x.dtype]))


def exp_extended(x: Scalar, x_low: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """`(n, head, tail)` with `e**(x + x_low) = 2**n * (head + tail)`, to a quarter of an ulp.

    `|x|` is at most `SATURATION`, and `n` is a word. The tail is up to a tenth of the head.
    """
    word, r, tail = _exp_terms(x, x_low)
    head, error = ordered_sum(1.0, r)
    return word, head, error + tail


def reduce_by_ln2(x: Scalar, x_low: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """`(n, high, low)` with `x + x_low = n log(2) + high + low`; `n` is a word."""
    ln2_high, ln2_low = LN2[x.dtype]
    n, word = nearest_integer(x, 1 / LOG_2)
    return word, fma(n, -ln2_high, x), fma(n, -ln2_low, x_low)


def _exp_terms(x: Scalar, x_low: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """`(n, r, tail)` with `e**(x + x_low) = 2**n * (1 + r + tail)`, where `r` is exact."""
    word, high, low = reduce_by_ln2(x, x_low)
    r = high + low
    return word, high, fma(r * r, polynomial(r, EXP[x.dtype]), low)
