"""Settles comparisons and overflow checks from the ranges of counters and of what they give."""

from loopwise._ir.graph import FALSE, TRUE, Constant, Region, Undefined, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Loop
from loopwise._transforms import intervals
from loopwise._transforms.intervals import Range, fits, whole

_MOST_TRIPS = 2**59  # which would take decades


def settled_conditions(program: Region) -> dict[Var, Value]:
    """The bools that are the same for every element."""
    ranges = _Ranges()
    for node in program.walk():
        if isinstance(node, Loop):
            ranges.count(node)
        elif isinstance(node, Apply) and not node.outputs[0].type.shape:
            ranges.apply(node)
    return ranges.settled


class _Ranges:
    def __init__(self) -> None:
        self.found: dict[Value, Range[float]] = {}
        self.settled: dict[Var, Value] = {}

    def of(self, value: Value) -> Range[float] | None:
        if isinstance(value, Constant) and not (isinstance(value, Undefined) or value.type.shape):
            exact = Range(value.value.item(), value.value.item())
            return exact if fits(exact, value.type.dtype) else None
        dtype = value.type.dtype
        return self.found.get(value) or (None if dtype.kind == "f" else whole(dtype))

    def note(self, value: Var, found: Range[float] | None) -> None:
        if found and fits(found, value.type.dtype):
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
        source = node.inputs[0].type.dtype
        if (answer := intervals.answer(primitive, given, source)) is not None:
            self.settled[output] = TRUE if answer else FALSE
            self.note(output, Range(answer, answer))
        else:
            self.note(output, intervals.result(primitive, given, source, output.type.dtype))
