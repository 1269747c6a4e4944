"""Settles comparisons and overflow checks from the ranges of counters and of what they give.

A range holds whatever the path, so no condition narrows one. A float has a range only if it is
sure to be finite, and rounding keeps order, so its ends are found by the same arithmetic.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from loopwise._ir.graph import FALSE, TRUE, Constant, Region, Undefined, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.ops.structured import Loop
from loopwise._ir.types import FLOAT64, DType

_MOST_TRIPS = 2**59  # which would take decades


class Range(NamedTuple):
    low: float
    high: float


# Each takes its extremes at the corners of its operands' ranges.
_AT_CORNERS: dict[Primitive, Callable[[float, float], float]] = {
    op.add: operator.add,
    op.subtract: operator.sub,
    op.multiply: operator.mul,
    op.minimum: min,
    op.maximum: max,
}


def settled_conditions(program: Region) -> dict[Var, Value]:
    """The bools that are the same for every element."""
    ranges = _Ranges()
    for node in program.walk():
        if isinstance(node, Loop):
            ranges.count(node)
        elif isinstance(node, Apply) and not node.outputs[0].type.shape:
            ranges.apply(node)
    return ranges.settled


def _whole(dtype: DType) -> Range | None:
    size = 256**dtype.itemsize
    if dtype.kind == "i":
        return Range(-size // 2, size // 2 - 1)
    return {"u": Range(0, size - 1), "b": Range(0, 1)}.get(dtype.kind)


def _fits(found: Range, dtype: DType) -> bool:
    if whole := _whole(dtype):
        return whole.low <= found.low and found.high <= whole.high
    return dtype == FLOAT64 and all(map(math.isfinite, found))


class _Ranges:
    def __init__(self) -> None:
        self.found: dict[Value, Range] = {}
        self.settled: dict[Var, Value] = {}

    def of(self, value: Value) -> Range | None:
        if isinstance(value, Constant) and not (isinstance(value, Undefined) or value.type.shape):
            exact = Range(value.value.item(), value.value.item())
            return exact if _fits(exact, value.type.dtype) else None
        return self.found.get(value) or _whole(value.type.dtype)

    def note(self, value: Var, found: Range | None) -> None:
        if found and _fits(found, value.type.dtype):
            self.found[value] = found

    def count(self, node: Loop) -> None:
        """The step, and each integer that moves by a constant on every trip."""
        bound = self.of(node.inputs[0])
        assert bound
        trips, body = min(max(bound.high, 1), _MOST_TRIPS), node.body
        self.note(body.params[0], Range(0, trips - 1))
        sums = {
            x.outputs[0]: x.inputs
            for x in body.nodes
            if isinstance(x, Apply)
            and x.primitive is op.add
            and x.outputs[0].type.dtype.kind == "i"
        }
        carried = node.inputs[2:], body.params[1:], body.results[1:], node.outputs[1:]
        for initial, param, result, output in zip(*carried, strict=True):
            terms = sums.get(result, ()) if isinstance(result, Var) else ()
            steps = [self.of(x) for x in terms if isinstance(x, Constant)]
            if param in terms and steps and (by := steps[0]) and (start := self.of(initial)):
                reach = Range(
                    start.low + trips * min(by.low, 0), start.high + trips * max(by.high, 0)
                )
                self.note(param, reach)
                self.note(output, reach)

    def apply(self, node: Apply) -> None:
        primitive, (output,) = node.primitive, node.outputs
        given = [each for value in node.inputs if (each := self.of(value))]
        if len(given) < len(node.inputs) or not primitive.is_elementwise:
            return
        if (answer := _answer(primitive, given, node.inputs[0].type.dtype)) is not None:
            self.settled[output] = TRUE if answer else FALSE
            self.note(output, Range(answer, answer))
        elif primitive is op.select and given[0].low == given[0].high:
            self.note(output, given[1 if given[0].low else 2])
        else:
            self.note(output, _result(node, given))


def _answer(primitive: Primitive, given: list[Range], dtype: DType) -> bool | None:
    a, b = given[0], given[-1]
    if primitive is op.less:
        return True if a.high < b.low else False if a.low >= b.high else None
    if primitive is op.less_equal:
        return True if a.high <= b.low else False if a.low > b.high else None
    if primitive in (op.equal, op.not_equal) and (a.high < b.low or b.high < a.low):
        return primitive is op.not_equal
    if primitive is op.add_overflows and _fits(Range(a.low + b.low, a.high + b.high), dtype):
        return False
    return None


def _result(node: Apply, given: list[Range]) -> Range | None:
    primitive, a, b = node.primitive, given[0], given[-1]
    source, target = node.inputs[0].type.dtype, node.outputs[0].type.dtype
    if primitive in _AT_CORNERS:
        corners = [_AT_CORNERS[primitive](x, y) for x in a for y in b]
        return Range(min(corners), max(corners))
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
