"""Casts from and to float16, which is stored but never computed with."""

from loopwise._ir.types import FLOAT16
from loopwise._math.floats import narrow_to_half, widen_half
from loopwise._math.toolkit import Scalar, bitcast, uint16


def from_half(x: Scalar) -> Scalar:
    return widen_half(bitcast(x, uint16))


def to_half(x: Scalar) -> Scalar:
    return bitcast(narrow_to_half(x), FLOAT16)
