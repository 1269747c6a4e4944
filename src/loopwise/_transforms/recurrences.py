"""Carries into each trip what the one before has computed already.

`while abs(f(x)) > tol: x -= f(x) / slope` finds `f` of the new `x` for its test, and then `f` of
the same `x` again at the top of the next trip.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from loopwise._ir.flow import cost, with_loops
from loopwise._ir.graph import Node, Region, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.ops.structured import Loop
from loopwise._ir.verifier import verified

_COST_OF_CARRYING = 3
# One comes almost free with the other.
_TWINS = {op.sin: op.cos, op.cos: op.sin, op.sinh: op.cosh, op.cosh: op.sinh}


def carry_repeats(program: Region) -> Region:
    return verified(with_loops(program, _with_repeats_carried))


def _key(node: Apply, primitive: Primitive | None, inputs: Sequence[Value]) -> Hashable:
    return primitive, node.fast_math, *node.params.values(), *inputs


def _with_repeats_carried(loop: Loop) -> list[Node]:
    body = loop.body
    applies = [node for node in body.nodes if isinstance(node, Apply)]
    computed = {_key(node, node.primitive, node.inputs): node.outputs[0] for node in applies}
    inner = {*body.params, *(output for node in body.nodes for output in node.outputs)}
    # For some values, the one that holds what it will be on the next trip.
    coming: dict[Value, Value] = dict(zip(body.params[1:], body.results[1:], strict=True))
    repeats: list[Apply] = []
    twins: list[Apply] = []
    for node in applies:
        if not all(x in coming or x not in inner for x in node.inputs):
            continue
        inputs, (output,) = [coming.get(x, x) for x in node.inputs], node.outputs
        if inputs == list(node.inputs):
            inner.remove(output)  # it never changes
        elif found := computed.get(_key(node, node.primitive, inputs)):
            coming[output] = found
            repeats.append(node)
        elif _key(node, _TWINS.get(node.primitive), inputs) in computed:
            twins.append(twin := replace(node, inputs=inputs))
            (coming[output],) = twin.define_outputs()
            repeats.append(node)
    if not repeats:
        return [loop]
    rest = [node for node in body.nodes if coming.keys().isdisjoint(node.outputs)]
    used = {
        *Region([], [*rest, *twins], body.results).uses(),
        *(coming[x.outputs[0]] for x in repeats),
    }
    carried = [node.outputs[0] for node in repeats if node.outputs[0] in used]
    if cost(repeats) <= _COST_OF_CARRYING * len(carried):
        return [loop]

    first: dict[Value, Value] = dict(zip(body.params[1:], loop.inputs[2:], strict=True))
    before: list[Node] = []
    for node in applies:
        if node.outputs[0] in coming or node.outputs[0] not in inner:
            before.append(replace(node, inputs=[first.get(x, x) for x in node.inputs]))
            (first[node.outputs[0]],) = before[-1].define_outputs()
    longer = replace(
        loop,
        inputs=[*loop.inputs, *(first[x] for x in carried)],
        outputs=[*loop.outputs, *(Var(x.type) for x in carried)],
        body=Region(
            [*body.params, *carried],
            [*rest, *twins],
            [*body.results, *(coming[x] for x in carried)],
        ),
    )
    return [*before, longer]
