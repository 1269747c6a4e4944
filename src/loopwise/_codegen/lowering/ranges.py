"""What is known of a loop program's integers, which makes most checks and clamps of indices idle.

It follows from arithmetic alone, and never from a check, so it holds in masked lanes too.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from loopwise._ir.graph import FALSE, TRUE, Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Primitive
from loopwise._ir.types import INT64, DType


@dataclass(frozen=True)
class Position:
    """A constant plus multiples of variables, kept apart so that a contiguous access shows."""

    constant: int = 0
    terms: tuple[tuple[Value, int], ...] = ()

    def __add__(self, other: "Position") -> "Position":
        factors = dict(self.terms)
        for var, factor in other.terms:
            factors[var] = factors.get(var, 0) + factor
        terms = tuple(term for term in factors.items() if term[1])
        return Position(self.constant + other.constant, terms)

    def __mul__(self, factor: int) -> "Position":
        terms = tuple((var, factor * own) for var, own in self.terms) if factor else ()
        return Position(self.constant * factor, terms)


class Range(NamedTuple):
    low: int
    high: int  # included

    def holds(self, other: "Range") -> bool:
        return self.low <= other.low and other.high <= self.high


@functools.cache
def _whole(dtype: DType) -> Range:
    return Range(0, 1) if dtype.kind == "b" else Range(np.iinfo(dtype).min, np.iinfo(dtype).max)


class Ranges:
    def __init__(self) -> None:
        self._ranges: dict[Value, Range] = {}
        self._positions: dict[Value, Position] = {}

    def of(self, value: Value) -> Range:
        if isinstance(value, Constant):
            return Range(int(value.value), int(value.value))
        return self._ranges.get(value) or _whole(value.type.dtype)

    def position(self, value: Value) -> Position:
        low, high = self.of(value)
        if low == high:
            return Position(low)
        return self._positions.get(value) or Position(0, ((value, 1),))

    def span(self, position: Position) -> Range:
        ends = [sorted(factor * end for end in self.of(var)) for var, factor in position.terms]
        return Range(*(position.constant + sum(pair[side] for pair in ends) for side in (0, 1)))

    def limit(self, counter: Value, count: int) -> Position:
        """Note that a variable is below `count`, and not negative."""
        self._ranges[counter] = Range(0, max(count - 1, 0))
        return self.position(counter)

    def decide(self, primitive: Primitive, inputs: Sequence[Value]) -> Value | None:
        """The result, if the ranges leave only one."""
        if primitive is op.select and inputs[0] in (TRUE, FALSE):
            return inputs[1 if inputs[0] == TRUE else 2]
        if len(inputs) != 2 or any(x.type.dtype.kind not in "iu" for x in inputs):
            return None
        a, b = map(self.of, inputs)
        if primitive in (op.less, op.less_equal):
            margin = primitive is op.less_equal
            return TRUE if a.high < b.low + margin else FALSE if a.low >= b.high + margin else None
        if primitive in (op.equal, op.not_equal) and (a.high < b.low or b.high < a.low):
            return FALSE if primitive is op.equal else TRUE
        if primitive in (op.minimum, op.maximum) and (a.high <= b.low or b.high <= a.low):
            return inputs[(a.high <= b.low) == (primitive is op.maximum)]
        if primitive is op.add_overflows:
            sums = Range(a.low + b.low, a.high + b.high)
            return FALSE if _whole(inputs[0].type.dtype).holds(sums) else None
        return None

    def note(self, primitive: Primitive, inputs: Sequence[Value], output: Value) -> None:
        dtype = output.type.dtype
        if dtype.kind not in "iu" or any(x.type.dtype.kind == "f" for x in inputs):
            return
        position = self._affine(primitive, inputs) if dtype == INT64 else None
        found = self.span(position) if position else self._bounded(primitive, inputs)
        if found and _whole(dtype).holds(found):  # or else it may wrap
            self._ranges[output] = found
            if position:
                self._positions[output] = position

    def _affine(self, primitive: Primitive, inputs: Sequence[Value]) -> Position | None:
        if primitive not in (op.add, op.subtract, op.multiply, op.negative):
            return None
        a, b = self.position(inputs[0]), self.position(inputs[-1])
        if primitive is op.multiply:
            return None if a.terms and b.terms else a * b.constant if a.terms else b * a.constant
        return a * -1 if primitive is op.negative else a + b * (1 if primitive is op.add else -1)

    def _bounded(self, primitive: Primitive, inputs: Sequence[Value]) -> Range | None:
        ranges = [self.of(value) for value in inputs]
        a, b = ranges[0], ranges[-1]
        if primitive is op.cast:
            return a
        if primitive is op.select:
            return Range(min(ranges[1].low, b.low), max(ranges[1].high, b.high))
        if primitive in (op.minimum, op.maximum):
            return Range(*map(min if primitive is op.minimum else max, a, b))
        if primitive is op.remainder and b.low > 0:
            return Range(0, b.high - 1)
        return None
