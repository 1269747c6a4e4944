"""Finds the large arrays that are only changed by writes, which masks keep to their own lanes.

A lane that is masked off finds such an array as it left it, so no select has to go over the whole.
"""

from collections.abc import Set

from loopwise._backends.analysis import own_nodes
from loopwise._ir.flow import closure, copies
from loopwise._ir.graph import Node, Region, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Loop

_WORTH_MASKING = 32  # entries


def _reused(body: Region) -> set[Value]:
    loops = [node for node in own_nodes(body) if isinstance(node, Loop)]
    nodes = {*loops, *(node for loop in loops for node in own_nodes(loop.body))}
    applied = [node for node in nodes if isinstance(node, Apply)]
    edges: list[tuple[Value, Value]] = [(new, old) for node in nodes for old, new in copies(node)]
    edges += [(x.outputs[0], x.inputs[0]) for x in applied if x.primitive is arrays.reshape]
    written = closure(
        (node.inputs[0] for node in applied if node.primitive in arrays.WRITES), edges
    )
    return closure(written, ((old, new) for new, old in edges if old.type != new.type))


class Buffers:
    def __init__(self, body: Region, varying: Set[Value]) -> None:
        self._varying = varying
        self._origins: dict[Region, dict[Value, Value]] = {}
        self.through: dict[
            Node, dict[int, Var]
        ] = {}  # a branch's outputs, and what each is made of
        self._region(body)
        self.reused = _reused(body)  # those whose memory a loop may write to after reading it

    def origin(self, value: Value, region: Region) -> Value:
        """What it was before any writes in this region."""
        return self._origins[region].get(value, value)

    def follows(self, value: Value, source: Value) -> bool:
        """Whether `value` could take the memory of `source`, and is large enough to need to."""
        is_alike = (value in self._varying) == (source in self._varying)
        return is_alike and value.type.size > _WORTH_MASKING

    def _region(self, region: Region) -> None:
        origins = self._origins[region] = {}
        for node in region.nodes:
            for position, source in self._sources(node).items():
                if self.follows(output := node.outputs[position], source):
                    origins[output] = origins.get(source, source)

    def _sources(self, node: Node) -> dict[int, Value]:
        if isinstance(node, Apply):
            keeps = node.primitive in (*arrays.WRITES, arrays.reshape)
            return {0: node.inputs[0]} if keeps else {}
        if not isinstance(node, Branch | Loop | Call):
            return {}
        ends = []
        for region in node.regions:
            self._region(region)
            ends.append([self.origin(result, region) for result in region.results])
        if isinstance(node, Loop):
            pairs = enumerate(zip(ends[0], node.body.params, strict=True))
            return {n: node.inputs[n + 1] for n, (end, param) in pairs if n and end is param}
        if isinstance(node, Call):
            passed = dict[Value, Value](zip(node.body.params, node.inputs, strict=True))
            passed |= {var: var for var in node.body.captures()}
            return {n: passed[end] for n, end in enumerate(ends[0]) if end in passed}
        through = self.through[node] = {}
        for n, (output, first, second) in enumerate(zip(node.outputs, *ends, strict=True)):
            is_one = isinstance(first, Var) and first is second and first not in through.values()
            if is_one and first.type == output.type and self.follows(output, first):
                through[n] = first
        return dict(through)
