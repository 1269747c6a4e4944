"""Moves work out of a loop when only its last trip's result is used, as with `return f(x)`.

Otherwise it would run on every trip at which any lane leaves.
"""

from dataclasses import replace

from loopwise._ir.flow import cost, with_loops
from loopwise._ir.graph import Node, Region, Undefined, Value, Var
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Loop
from loopwise._ir.verifier import verified


def sink(program: Region) -> Region:
    return verified(with_loops(program, _out_of))


def _out_of(loop: Loop) -> list[Node]:
    body = loop.body
    used = set(body.uses())
    last_only = [
        position
        for position in range(1, len(body.params))
        if body.params[position] not in used and isinstance(loop.inputs[position + 1], Undefined)
    ]
    kept = [position for position in range(len(body.params)) if position not in last_only]
    needed: set[Value] = {body.results[position] for position in kept}
    staying: list[Node] = []
    leaving: list[Node] = []
    for node in reversed(body.nodes):
        whole = Region([], [node], [])
        is_straight = all(isinstance(each, Apply | Branch) for each in whole.walk())
        if is_straight and needed.isdisjoint(node.outputs):
            leaving.insert(0, node)
        else:
            staying.insert(0, node)
            needed.update(whole.captures())

    after = Region([], leaving, [body.results[position] for position in last_only])
    inner = {*body.params, *(output for node in staying for output in node.outputs)}
    crossing = [var for var in after.captures() if var in inner]
    if cost(leaving) <= 2 * len(crossing) + 4:  # each one that crosses costs a select a trip
        return [loop]
    finals = [Var(var.type) for var in crossing]
    shorter = Loop(
        inputs=[
            loop.inputs[0],
            *(loop.inputs[position + 1] for position in kept),
            *(Undefined(var.type.dtype) for var in crossing),
        ],
        outputs=[*(loop.outputs[position] for position in kept), *finals],
        body=Region(
            [*(body.params[position] for position in kept), *(Var(var.type) for var in crossing)],
            staying,
            [*(body.results[position] for position in kept), *crossing],
        ),
    )
    outer = [var for var in after.captures() if var not in inner]
    rest = Call(
        inputs=[*finals, *outer],
        outputs=[loop.outputs[position] for position in last_only],
        name="after the loop",
        body=replace(after, params=[*crossing, *outer]),
    )
    return [shorter, rest]
