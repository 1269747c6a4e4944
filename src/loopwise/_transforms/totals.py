"""Turns the summed results of maps into `AddTo` nodes.

An element's share of a table's gradient is an array of zeros with a few terms added. Where such
an array is used for nothing but its total, the terms go straight there and it is never made.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from loopwise._ir.graph import Constant, Node, Region, Undefined, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import AddTo, Branch, Call, Loop, Map
from loopwise._ir.types import FLOAT16, FLOAT32
from loopwise._ir.verifier import verified

_KEPT_IN_REGISTERS = 32
Totals = dict[Value, int]  # for some values, the summed result that they end up in
Slots = Mapping[int, int]  # the same, for positions among a region's results


def with_totals(program: Region) -> Region:
    return verified(_in_region(program))


def _in_region(region: Region) -> Region:
    return replace(region, nodes=[_in_node(node) for node in region.nodes])


def _in_node(node: Node) -> Node:
    if isinstance(node, Branch):
        return replace(node, if_true=_in_region(node.if_true), if_false=_in_region(node.if_false))
    if not isinstance(node, Loop | Call | Map):
        return node
    body = _in_region(node.body)
    if isinstance(node, Map) and node.summed:
        large = {n: n for n in node.summed if body.results[n].type.size > _KEPT_IN_REGISTERS}
        rewriter = _Rewriter(body, _analyse(body, large)[1])
        body = rewriter.region(body, {n: n for n in node.summed})
    return replace(node, body=body)


def _terms(node: Apply) -> Sequence[Value]:
    """The inputs that are simply part of the output."""
    if node.primitive is arrays.accumulate:
        return node.inputs[:1]
    is_sum = node.primitive in (op.add, op.cast) and node.inputs[0].type.dtype.kind == "f"
    return node.inputs if is_sum else ()


def _analyse(region: Region, slots: Slots) -> tuple[Totals, Totals]:
    """The values that go just once into a total and nowhere else; and those never to be made."""
    uses = Counter(region.results)
    for node in region.nodes:
        uses.update([*node.inputs, *{var for each in node.regions for var in each.captures()}])
    linear: Totals = {}
    absorbed: Totals = {}

    def note(value: Value, total: int) -> None:
        if isinstance(value, Var) and uses[value] == 1:
            linear[value] = total

    for position, total in slots.items():
        note(region.results[position], total)
    for node in reversed(region.nodes):
        own = {n: linear[output] for n, output in enumerate(node.outputs) if output in linear}
        if own and isinstance(node, Apply) and _terms(node):
            for term in _terms(node):
                if term.type.shape == node.outputs[0].type.shape:
                    note(term, own[0])
        elif own and isinstance(node, Branch):
            (first, inside_first), (second, inside_second) = (
                _analyse(arm, own) for arm in node.regions
            )
            absorbed |= inside_first | inside_second
            for value, total in first.items() & second.items():
                note(value, total)
        elif own and isinstance(node, Loop):
            own, inside = _carried_totals(node.body, own)
            absorbed |= inside | {node.body.params[n]: total for n, total in own.items()}
            for position, total in own.items():
                note(node.inputs[position + 1], total)
        else:
            continue
        absorbed |= {node.outputs[n]: total for n, total in own.items()}
    return linear, absorbed


def _carried_totals(body: Region, slots: dict[int, int]) -> tuple[dict[int, int], Totals]:
    while True:
        linear, absorbed = _analyse(body, slots)
        kept = {n: total for n, total in slots.items() if linear.get(body.params[n]) == total}
        if kept == slots:
            return slots, absorbed
        slots = kept


class _Rewriter:
    """Leaves what has been absorbed unused, for `prune` to remove."""

    def __init__(self, body: Region, absorbed: Totals) -> None:
        self.absorbed = absorbed
        self.spread = {
            node.outputs[0]: node.inputs[0]
            for node in body.walk()
            if isinstance(node, Apply) and node.primitive is arrays.broadcast
        }

    def add(self, value: Value, total: int, like: Value) -> Iterator[Node]:
        source = self.spread.get(value, value) if isinstance(value, Var) else value
        is_zero = isinstance(source, Undefined) or (
            isinstance(source, Constant) and not source.value.any()
        )
        if value in self.absorbed or is_zero:
            return
        if value.type.dtype == FLOAT16:
            widened = Apply(inputs=[value], primitive=op.cast, params={"dtype": FLOAT32})
            (value,) = widened.define_outputs()
            yield widened
        yield AddTo(inputs=[value], result=total, key=arrays.whole(like.type.sizes))

    def region(self, region: Region, slots: Slots) -> Region:
        nodes = [new for node in region.nodes for new in self.node(node)]
        results = list(region.results)
        for position, total in slots.items():
            nodes += self.add(results[position], total, results[position])
            results[position] = Undefined.of(results[position].type)
        return Region(region.params, nodes, results)

    def node(self, node: Node) -> Iterator[Node]:
        own = {n: self.absorbed[x] for n, x in enumerate(node.outputs) if x in self.absorbed}
        if own and isinstance(node, Apply):
            for term in _terms(node):
                yield from self.add(term, own[0], node.outputs[0])
            if node.primitive is arrays.accumulate:
                yield AddTo(inputs=node.inputs[1:], result=own[0], key=node.params["key"])
        elif own and isinstance(node, Branch):
            if_true, if_false = (self.region(arm, own) for arm in node.regions)
            node = replace(node, if_true=if_true, if_false=if_false)
        elif own and isinstance(node, Loop):
            for position, total in own.items():
                yield from self.add(node.inputs[position + 1], total, node.outputs[position])
            node = replace(node, body=self.region(node.body, own))
        yield node
