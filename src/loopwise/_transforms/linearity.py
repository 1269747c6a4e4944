"""Checks that a custom rule is linear in its tangents, which reverse mode relies on."""

from collections.abc import Callable, Iterable, Sequence

from loopwise._ir.flow import closure, copies
from loopwise._ir.graph import Constant, Node, Region, Undefined, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Call, Rule
from loopwise._transforms.activity import dependences
from loopwise._transforms.tangents import is_float

_LINEAR = (
    *(op.add, op.subtract, op.negative, op.select, op.cast, op.ldexp, op.nan_unless),
    *(arrays.reshape, arrays.transpose, arrays.broadcast, arrays.concat, arrays.reduce_sum),
    *(arrays.index, arrays.update, arrays.accumulate),
)
_PRODUCTS = (op.multiply, op.scale, op.weigh, op.fma, arrays.matmul, arrays.weighed_matmul)


def has_transpose(node: Call, varies: Iterable[bool]) -> bool:
    """Whether a call states its transpose in the inputs that vary."""
    moving = [position for position, does in enumerate(varies) if does]
    rule = node.rule
    return isinstance(rule, Rule) and moving == [rule.arity - 1] and bool(rule.traced().transpose)


def is_linear(region: Region, tangents: Sequence[Var], results: Sequence[Value]) -> bool:
    """Whether `results`, and all that the region computes from `tangents`, are linear in them."""
    varying = closure(tangents, dependences(region))
    applies = {node.outputs[0]: node for node in region.walk() if isinstance(node, Apply)}

    def is_zero(x: Value) -> bool:
        if isinstance(x, Constant):
            return isinstance(x, Undefined) or not x.value.any()
        node = applies.get(x)
        return bool(node and node.primitive in _LINEAR and floats_are(node, is_zero))

    def is_term(x: Value) -> bool:
        return x in varying or is_zero(x)

    def floats_are(node: Node, test: Callable[[Value], bool]) -> bool:
        floats = list(filter(is_float, node.inputs))
        return bool(floats) and all(map(test, floats))

    def holds_for(node: Node) -> bool:
        inputs = node.inputs
        if isinstance(node, Call) and has_transpose(node, (x in varying for x in inputs)):
            return True
        if isinstance(node, Call) and node.rule:  # its body is shared with calls on other values
            params = [
                new for old, new in zip(inputs, node.body.params, strict=True) if old in varying
            ]
            return not params or is_linear(node.body, params, [])
        if not isinstance(node, Apply):
            return all(is_term(old) for old, new in copies(node) if new in varying)
        if varying.isdisjoint(inputs):
            return True
        if node.primitive in _PRODUCTS:
            is_product = sum(factor in varying for factor in inputs[:2]) == 1
            return is_product and all(map(is_term, inputs[2:]))
        if node.primitive is op.divide:
            return inputs[1] not in varying
        return node.primitive in _LINEAR and floats_are(node, is_term)

    return all(map(holds_for, region.walk())) and all(map(is_term, results))
