"""Finds the overflow checks that a counter does not need.

A counter starts within 32 bits and moves by at most 8 for each operation that runs. To overflow
64 bits would take 2**60 operations, which is decades.
"""

from loopwise._ir.flow import closure, copies
from loopwise._ir.graph import FALSE, Constant, Region, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Effect
from loopwise._ir.types import BOOL


def impossible_overflows(program: Region) -> dict[Var, Value]:
    """The outputs of `add_overflows` that are always false."""
    applies = [node for node in program.walk() if isinstance(node, Apply)]
    casts = {n.outputs[0]: n.inputs[0].type.dtype for n in applies if n.primitive is op.cast}

    def is_step(value: Value) -> bool:
        if isinstance(value, Constant):
            return not value.type.shape and bool(abs(int(value.value)) <= 8)
        return value in casts and casts[value] == BOOL

    def counted(node: Apply) -> Value | None:
        a, b = node.inputs
        return a if is_step(b) else b if is_step(a) else None

    edges: list[tuple[Value, Value]] = [pair for node in program.walk() for pair in copies(node)]
    unbounded: list[Value] = list(program.params)
    for node in applies:
        (output,) = node.outputs
        is_sum = node.primitive is op.add and output.type.dtype.kind == "i"
        if is_sum and (operand := counted(node)):
            edges.append((operand, output))
        elif node.primitive is op.select:
            edges += [(choice, output) for choice in node.inputs[1:]]
        elif output.type.shape or not (
            output in casts and casts[output].kind != "f" and casts[output].itemsize <= 4
        ):
            unbounded.append(output)
    unbounded += [x for node in program.walk() if isinstance(node, Effect) for x in node.outputs]
    used = [source for source, _ in edges] + [value for node in applies for value in node.inputs]
    unbounded += [value for value in used if _is_large_constant(value)]
    others = closure(unbounded, edges)
    return {
        node.outputs[0]: FALSE
        for node in applies
        if node.primitive is op.add_overflows
        and not node.outputs[0].type.shape
        and (operand := counted(node))
        and operand not in others
    }


def _is_large_constant(value: Value) -> bool:
    if not isinstance(value, Constant) or value.type.dtype.kind not in "iu":
        return False
    return bool(value.type.shape) or abs(int(value.value)) > 2**32
