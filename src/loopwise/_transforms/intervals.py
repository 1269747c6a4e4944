"""Interval arithmetic on primitives, for the analyses that follow the ranges of values.

A result's range follows from its operands' alone, and never from a check or a condition, so it
holds whatever the path, and in masked lanes too. A float has a range only if it is sure to be
finite, and rounding keeps order, so its ends are found by the same arithmetic.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Primitive
from loopwise._ir.types import FLOAT64, DType

N = TypeVar("N", bound=float, covariant=True)

# Each takes its extremes at the corners of its operands' ranges.
_AT_CORNERS: dict[Primitive, Callable[[float, float], float]] = {
    op.add: operator.add,
    op.subtract: operator.sub,
    op.multiply: operator.mul,
    op.minimum: min,
    op.maximum: max,
}


class Range(NamedTuple, Generic[N]):
    low: N
    high: N  # included

    def holds(self, other: "Range[float]") -> bool:
        return self.low <= other.low and other.high <= self.high


@functools.cache
def whole(dtype: DType) -> Range[int]:
    """Of an integer or a bool."""
    size = 2 if dtype.kind == "b" else 256**dtype.itemsize
    return Range(-size // 2, size // 2 - 1) if dtype.kind == "i" else Range(0, size - 1)


def fits(found: Range[float], dtype: DType) -> bool:
    """If not, the value may have wrapped, or been rounded in some other way."""
    if dtype.kind == "f":
        return dtype == FLOAT64 and all(map(math.isfinite, found))
    return whole(dtype).holds(found)


def answer(primitive: Primitive, given: Sequence[Range[float]], source: DType) -> bool | None:
    """What a comparison or an overflow check gives, if the ranges leave no doubt."""
    a, b = given[0], given[-1]
    if primitive is op.less:
        return True if a.high < b.low else False if a.low >= b.high else None
    if primitive is op.less_equal:
        return True if a.high <= b.low else False if a.low > b.high else None
    if primitive in (op.equal, op.not_equal) and (a.high < b.low or b.high < a.low):
        return primitive is op.not_equal
    if primitive is op.add_overflows and fits(Range(a.low + b.low, a.high + b.high), source):
        return False
    return None


def result(
    primitive: Primitive, given: Sequence[Range[float]], source: DType, target: DType
) -> Range[float] | None:
    """It holds only if it `fits` the target. `source` is the first operand's dtype."""
    a, b = given[0], given[-1]
    if primitive in _AT_CORNERS:
        corners = [_AT_CORNERS[primitive](x, y) for x in a for y in b]
        return Range(min(corners), max(corners))
    if primitive is op.select and a.low == a.high:
        return given[1 if a.low else 2]
    if primitive is op.select:
        return Range(min(given[1].low, b.low), max(given[1].high, b.high))
    if primitive is op.absolute:
        return Range(0, max(-a.low, a.high))
    if source.kind == "f":
        return None
    if primitive is op.cast:
        return Range(float(a.low), float(a.high)) if target.kind == "f" else a
    if primitive is op.remainder and b.low > 0:
        return Range(0, b.high - 1)
    if primitive is op.bitwise_and and b.low >= 0:
        return Range(0, b.high)
    return None
