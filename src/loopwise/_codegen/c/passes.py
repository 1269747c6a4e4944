"""What C++ wants done before and after lowering. `finish` stands in for `lowering.expand`."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from loopwise._codegen.c.expressions import COMPARISONS, FORMS
from loopwise._codegen.lowering.nests import rewritten
from loopwise._codegen.lowering.ranges import Ranges
from loopwise._codegen.memory import Load
from loopwise._ir.graph import FALSE, TRUE, Node, Region, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Call, Map
from loopwise._ir.types import BOOL, FLOAT16, FLOATS
from loopwise._math import composition
from loopwise._transforms import intervals
from loopwise._transforms.prune import prune
from loopwise._transforms.recurrences import carry_repeats
from loopwise._transforms.routines import delegated, has_routines
from loopwise._transforms.simplify import simplify
from loopwise._transforms.sink import sink


def with_routines_spelled_out(node: Map) -> Map:
    if not has_routines(node.body):
        return node
    return replace(node, body=prune(simplify(delegated(node.body, lambda call: None))))


def finish(body: Region) -> Region:
    """Leave only the primitives that have `FORMS`, and no value that nothing uses."""
    body = prune(simplify(sink(carry_repeats(body)), expand=_replacement))
    while True:
        used = {x for node in body.walk() for x in node.inputs}
        used.update(body.results, (x for n in body.walk() for r in n.regions for x in r.results))
        if not any(_spare_outputs(node, used) for node in body.walk()):
            return body
        body = prune(rewritten(body, functools.partial(_trimmed, used=used)))


def _replacement(node: Apply) -> Region | None:
    params, primitive = [Var(x.type) for x in node.inputs], node.primitive
    source = node.inputs[0].type.dtype
    is_test = primitive in COMPARISONS or (primitive is op.bitwise_xor and source == BOOL)
    if is_test and source not in FLOATS:  # compilers warn of one whose outcome is plain
        answer = intervals.answer(primitive, [Ranges().of(x) for x in node.inputs], source)
        if node.inputs[0] is node.inputs[1]:
            answer = primitive in (op.equal, op.less_equal)
        return None if answer is None else Region(params, [], [TRUE if answer else FALSE])
    name = primitive.name
    if primitive is op.cast and FLOAT16 in (source, node.params["dtype"]):
        name = "from_half" if source == FLOAT16 else "to_half"
    elif primitive is arrays.index or (
        primitive in FORMS and (primitive is not op.fmod or source in FLOATS)
    ):
        return None
    body = composition(node)
    assert body, f"{primitive.name} has no C++ form"
    call = Call(inputs=params, name=name, body=body, rare=True)  # so that it is written once
    return Region(params, [call], call.define_outputs())


def _spare_outputs(node: Node, used: set[Value]) -> bool:
    """Whether it has some that `prune` would leave."""
    if isinstance(node, Call) and node.catches:
        return not used.issuperset(node.outputs[:-1])
    return isinstance(node, Load) and not used.issuperset(node.outputs)


def _trimmed(nodes: Sequence[Node], used: set[Value]) -> list[Node]:
    trimmed: list[Node] = []
    for node in nodes:
        kept = [n for n, output in enumerate(node.outputs) if output in used]
        if isinstance(node, Load):
            offsets = tuple(node.offsets[n] for n in kept)
            node = replace(node, offsets=offsets, outputs=[node.outputs[n] for n in kept])
        elif isinstance(node, Call) and node.catches:
            kept = [n for n in kept if n < len(node.body.results)]
            body = replace(node.body, results=[node.body.results[n] for n in kept])
            outputs = [*(node.outputs[n] for n in kept), node.outputs[-1]]
            node = replace(node, body=body, outputs=outputs)
        trimmed.append(node)
    return trimmed
