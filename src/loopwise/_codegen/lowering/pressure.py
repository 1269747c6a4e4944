"""Orders a long run of arithmetic so that values are used while they are still in registers.

Arrays are lowered an operation at a time, so the whole of one result is live before the next is
begun, and LLVM spills it. Here each *tree* of values that have one use is computed in one go, and
is followed by the trees that were waiting for it.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

from loopwise._codegen.lowering.nests import rewritten
from loopwise._ir.graph import Node, Region, Value
from loopwise._ir.ops.primitive import Apply

_LONG = 200  # nodes; LLVM orders a shorter run well enough


def depth_first(program: Region) -> Region:
    if all(len(region.nodes) <= _LONG for region in _regions(program)):
        return program
    uses: Counter[Value] = Counter()
    for region in _regions(program):
        uses.update(itertools.chain(region.results, *(node.inputs for node in region.nodes)))

    def block(nodes: Sequence[Node]) -> list[Node]:
        ordered: list[Node] = []
        for is_pure, group in itertools.groupby(nodes, lambda node: isinstance(node, Apply)):
            run = list(group)
            ordered += _eagerly(_trees(run, uses)) if is_pure and len(run) > _LONG else run
        return ordered

    return rewritten(program, block)


def _regions(program: Region) -> list[Region]:
    return [program, *(region for node in program.walk() for region in node.regions)]


def _trees(run: list[Node], uses: Counter[Value]) -> dict[Value, list[Node]]:
    """By their roots."""
    trees: dict[Value, list[Node]] = {}
    for node in run:
        first, *rest = [trees.pop(x) for x in node.inputs if x in trees and uses[x] == 1] or [[]]
        first.extend(itertools.chain(*rest, [node]))
        trees[node.outputs[0]] = first
    return trees


def _eagerly(trees: dict[Value, list[Node]]) -> list[Node]:
    missing, users = {}, defaultdict(list)
    for root in reversed(trees):
        missing[root] = {x for node in trees[root] for x in node.inputs if x in trees}
        for x in missing[root]:
            users[x].append(root)
    ordered, ready = [], [root for root in missing if not missing[root]]
    while ready:
        ordered += trees[root := ready.pop()]
        for user in users[root]:
            missing[user].remove(root)
            if not missing[user]:
                ready.append(user)
    return ordered
