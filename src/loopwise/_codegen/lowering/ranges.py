"""What is known of a loop program's integers, which makes most checks and clamps of indices idle.

It follows from arithmetic alone, and never from a check, so it holds in masked lanes too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from loopwise._ir.graph import FALSE, TRUE, Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Primitive
from loopwise._ir.types import INT64
from loopwise._transforms import intervals
from loopwise._transforms.intervals import Range, fits, whole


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


class Ranges:
    def __init__(self) -> None:
        self._ranges: dict[Value, Range[int]] = {}
        self._positions: dict[Value, Position] = {}

    def of(self, value: Value) -> Range[int]:
        if isinstance(value, Constant):
            return Range(int(value.value), int(value.value))
        return self._ranges.get(value) or whole(value.type.dtype)

    def position(self, value: Value) -> Position:
        low, high = self.of(value)
        if low == high:
            return Position(low)
        return self._positions.get(value) or Position(0, ((value, 1),))

    def span(self, position: Position) -> Range[int]:
        ends = [sorted(factor * end for end in self.of(var)) for var, factor in position.terms]
        low, high = (position.constant + sum(pair[side] for pair in ends) for side in (0, 1))
        return Range(low, high)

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
        if (answer := intervals.answer(primitive, (a, b), inputs[0].type.dtype)) is not None:
            return TRUE if answer else FALSE
        if primitive in (op.minimum, op.maximum) and (a.high <= b.low or b.high <= a.low):
            return inputs[(a.high <= b.low) == (primitive is op.maximum)]
        return None

    def note(self, primitive: Primitive, inputs: Sequence[Value], output: Value) -> None:
        dtype = output.type.dtype
        if dtype.kind not in "iu" or any(x.type.dtype.kind == "f" for x in inputs):
            return
        position = self._affine(primitive, inputs) if dtype == INT64 else None
        found = self.span(position) if position else self._bounded(primitive, inputs, output)
        if found and fits(found, dtype):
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

    def _bounded(
        self, primitive: Primitive, inputs: Sequence[Value], output: Value
    ) -> Range[int] | None:
        given, source = [self.of(value) for value in inputs], inputs[0].type.dtype
        found = intervals.result(primitive, given, source, output.type.dtype)
        return cast("Range[int] | None", found)
