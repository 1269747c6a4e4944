"""Turns many uses of one elementary function into a loop, so that its code appears once.

Each entry of a small array has its own copy of a function, and so does each trip of a loop that
was unrolled. Copies that do not wait for one another take their arguments from scratch in turn.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence

from loopwise._codegen.lowering import arrays as forms
from loopwise._codegen.lowering.nests import rewritten
from loopwise._codegen.lowering.ranges import Position
from loopwise._codegen.lowering.writer import Writer
from loopwise._codegen.memory import Load
from loopwise._ir.graph import Constant, Node, Region, Value
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Call, Check

_LEAST_COST = 25  # of a function that is worth a loop
_MOST_INLINED = 24  # in a program that is left as it is
_FEWEST_TRIPS = 3


def with_repeats_in_loops(body: Region) -> Region:
    nodes = list(body.walk())
    # A slow path has no scratch.
    slow = {x for call in nodes if isinstance(call, Call) and call.rare for x in call.body.walk()}
    costly = {node for node in nodes if _is_costly(node)} - slow

    def block(nodes: Sequence[Node]) -> list[Node]:
        runs = itertools.groupby(nodes, lambda node: isinstance(node, Apply | Load | Check))
        return [node for _, run in runs for node in _gathered(list(run), costly)]

    return rewritten(body, block) if len(costly) > _MOST_INLINED else body


def _is_costly(node: Node) -> bool:
    if not isinstance(node, Apply) or node.params:
        return False
    return node.primitive.cost >= _LEAST_COST and node.outputs[0].type.dtype.kind == "f"


def _gathered(nodes: list[Node], costly: set[Node]) -> list[Node]:
    """In stages, by how many costly nodes each waits for. Checks keep their order."""
    stages: dict[Value, int] = {}
    groups: dict[int, dict[Hashable, list[Apply]]] = defaultdict(lambda: defaultdict(list))
    others: dict[int, list[Node]] = defaultdict(list)
    last_check = 0
    for node in nodes:
        stage = max((stages.get(value, 0) for value in node.inputs), default=0)
        if isinstance(node, Check):
            stage = last_check = max(stage, last_check)
        if isinstance(node, Apply) and node in costly:
            stage += 1
            inputs = (x if isinstance(x, Constant) else x.type for x in node.inputs)
            groups[stage][node.primitive, node.fast_math, *inputs].append(node)
        else:
            others[stage].append(node)
        stages.update(dict.fromkeys(node.outputs, stage))
    if not any(_is_repeated(group) for own in groups.values() for group in own.values()):
        return nodes
    ordered: list[Node] = []
    for stage in range(len(groups) + 1):
        for group in groups[stage].values():
            ordered += _loop(group) if _is_repeated(group) else group
        ordered += others[stage]
    return ordered


def _is_repeated(group: list[Apply]) -> bool:
    return len({tuple(node.inputs) for node in group}) >= _FEWEST_TRIPS


def _loop(group: list[Apply]) -> list[Node]:
    w, first = Writer(), group[0]
    trips = {inputs: n for n, inputs in enumerate(dict.fromkeys(tuple(x.inputs) for x in group))}
    shape, dtype = (len(trips),), first.outputs[0].type.dtype
    operands: list[forms.Array] = []
    for column in zip(*trips, strict=True):
        if len(set(column)) == 1:
            operands.append(forms.filled(column[0], shape))
        else:
            operands.append(forms.Entries(w, column[0].type.dtype, forms.pack(column, shape)))
    results = forms.allocate(w, dtype, shape)

    def trip(n: Position) -> None:
        inputs = (operand.at(w, (n,)) for operand in operands)
        results.put(w, (n,), w.apply(first.primitive, *inputs, fast_math=first.fast_math))

    w.loop(len(trips), trip)
    assert results.memory
    offsets = tuple(trips[tuple(node.inputs)] * dtype.itemsize for node in group)
    outputs = [node.outputs[0] for node in group]
    load = Load(inputs=[results.memory], outputs=outputs, dtype=dtype, strides=(), offsets=offsets)
    return [*w.nodes, load]
