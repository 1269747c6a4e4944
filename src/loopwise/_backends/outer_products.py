"""Finds the terms of a total that are outer products, as those of a matrix's gradient are.

Over a batch their sum is one product of matrices, so no element needs a matrix of its own.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from loopwise._ir.graph import Constant, Node, Region, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.ops.structured import AddTo, Branch, Call, Loop, Map
from loopwise._trace import shaping
from loopwise._trace.builder import active, emit
from loopwise._transforms.prune import prune
from loopwise._transforms.structures import branch, closed_region, integer, repeat

_WORTH_A_PRODUCT = 256  # entries

Producers = Mapping[Value, Apply]


@dataclass(eq=False, kw_only=True)
class AddOuter(AddTo):
    """Its values are the outer product of its first two inputs, and the rest are scalar indices."""


def with_outer_products(node: Map) -> Map:
    if not any(isinstance(each, AddTo) for each in node.body.walk()):
        return node
    inputs = [value for value in node.inputs if isinstance(value, Var)]
    (rewritten,) = prune(_region(Region(inputs, [node], node.outputs), {})).nodes
    assert isinstance(rewritten, Map)
    return rewritten


def _region(region: Region, enclosing: Producers) -> Region:
    producers, nodes = dict(enclosing), list[Node]()
    for node in region.nodes:
        if isinstance(node, Apply):
            producers[node.outputs[0]] = node
        elif isinstance(node, Branch):
            if_true, if_false = (_region(arm, producers) for arm in node.regions)
            node = replace(node, if_true=if_true, if_false=if_false)
        elif isinstance(node, Loop | Call | Map):
            node = replace(node, body=_region(node.body, producers))
        nodes += (isinstance(node, AddTo) and _factored(node, producers)) or [node]
    return replace(region, nodes=nodes)


def _factored(node: AddTo, producers: Producers) -> Sequence[Node]:
    """The nodes to take its place, if there are any."""
    value, *indices = node.inputs
    window = tuple(len(part) for part in node.key if part is not None)
    is_matrix = len(window) == 2 and value.type.shape == window
    if not is_matrix or value.type.size < _WORTH_A_PRODUCT or any(x.type.shape for x in indices):
        return []

    def operands(value: Value, primitive: Primitive) -> Sequence[Value]:
        producer = producers.get(value)
        return producer.inputs if producer and producer.primitive is primitive else []

    is_turned = bool(turned := operands(value, arrays.transpose))
    value, zero = turned[0] if turned else value, Constant(0, value.type.dtype)
    choice = operands(value, op.select)
    if not (factors := operands(choice[1] if choice else value, op.multiply)):
        return []
    if choice:  # as `weigh` leaves it: 0 wherever either factor is
        counts, *others = operands(choice[0], op.bitwise_or) or choice[:1]
        if any([*operands(x, op.equal)] != [choice[1]] * 2 for x in others):  # or is not NaN
            return []
        tests = {tuple(operands(x, op.not_equal)) for x in operands(counts, op.bitwise_and)}
        if choice[2] != zero or tests != {(factor, zero) for factor in factors}:
            return []
    sources = [(operands(factor, arrays.broadcast) or [factor])[0] for factor in factors]
    by_shape = {(1, 1, *source.type.sizes)[-2:]: source for source in sources}
    rows, columns = value.type.sizes
    if by_shape.keys() != {(rows, 1), (1, columns)} or len(by_shape) < 2:
        return []
    left, right = (by_shape[rows, 1], by_shape[1, columns])[:: -1 if is_turned else 1]
    return closed_region([], lambda: _add(node, left, right, is_weighed=bool(choice))).nodes


def _add(node: AddTo, left: Value, right: Value, *, is_weighed: bool) -> list[Value]:
    left, right = (shaping.reshape(x, [x.type.size]) for x in (left, right))
    indices, dtype = node.inputs[1:], left.type.dtype
    zero = Constant(0, dtype)
    axis, part = next((n, part) for n, part in enumerate(node.key) if part is not None)

    def at_once() -> Sequence[Value]:
        inputs = [left, right, *indices]
        return active().append(AddOuter(inputs=inputs, result=node.result, key=node.key))

    def one_row(step: Value) -> Sequence[Value]:
        at = emit(op.add, integer(part.start), emit(op.multiply, step, integer(part.step)))
        factor = shaping.index(left, step)
        counts = emit(op.bitwise_and, *(emit(op.not_equal, x, zero) for x in (factor, right)))
        terms = emit(op.select, counts, emit(op.multiply, factor, right), zero)
        key = (*node.key[:axis], None, *node.key[axis + 1 :])
        inputs = [terms, *indices[:axis], at, *indices[axis:]]
        return active().append(AddTo(inputs=inputs, result=node.result, key=key))

    def is_finite(x: Value) -> Value:
        entries = emit(op.less, emit(op.absolute, x), Constant(math.inf, dtype))
        return shaping.reduce(arrays.reduce_min, entries)

    if is_weighed:  # which makes a difference only where 0 meets inf or NaN
        is_plain = emit(op.bitwise_and, is_finite(left), is_finite(right))
        branch(is_plain, at_once, lambda: repeat(integer(len(part)), [], one_row))
    else:
        at_once()
    return []
