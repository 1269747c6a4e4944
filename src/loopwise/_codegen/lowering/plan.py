"""What is decided about arrays before they are lowered. None of it changes a bit of a result."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator

from loopwise._ir.flow import closure, copies, volume
from loopwise._ir.graph import Node, Region, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Loop, Map

# For each size, the instructions that it may lead to. About 8,000 take a second to compile, and
# the larger arrays gain the least, since they are spilled anyway.
_BUDGETS = {128: 1500, 64: 3000, 32: 5000, 16: 12_000, 9: 16_000, 4: math.inf}
MOST_IN_REGISTERS = max(_BUDGETS)
_PRODUCTS_PER_ENTRY = 8
_PER_ACCESS = 4  # instructions
_COMBINING = (*arrays.REDUCTIONS, arrays.matmul)


def most_in_registers(body: Region) -> int:
    """The size up to which an array is separate scalars: as large as compile time allows."""
    nodes = [node for node in body.walk() if isinstance(node, Apply)]
    for most, budget in _BUDGETS.items():
        if sum(_instructions(node, most) for node in nodes) <= budget:
            break
    return most


def most_products(most_entries: int) -> int:
    return _PRODUCTS_PER_ENTRY * most_entries


def _instructions(node: Apply, most: int) -> int:
    """Roughly, for a node that would be spelled out. A loop is short, and moving scalars free."""
    primitive, largest = node.primitive, max(x.type.size for x in (*node.inputs, *node.outputs))
    if primitive in (arrays.index, *arrays.WRITES):
        return _PER_ACCESS * volume(node) if volume(node) <= most < largest else 0
    if not 1 < largest <= most or not (primitive.is_elementwise or primitive in _COMBINING):
        return 0
    # Division and square roots are slow, but short.
    return volume(node) * (2 * primitive.cost if primitive.cost > 15 else 1)


def written_at_traced_indices(body: Region) -> set[Value]:
    """The arrays that stay in memory, however small."""
    nodes = list(body.walk())
    writes = [node for node in nodes if isinstance(node, Apply) and node.primitive in arrays.WRITES]
    start = [n.outputs[0] for n in writes if any(isinstance(x, Var) for x in n.inputs[2:])]
    edges: list[tuple[Value, Value]] = [(node.inputs[0], node.outputs[0]) for node in writes]
    edges += (pair for node in nodes if not isinstance(node, Map) for pair in copies(node))
    return closure(start, edges) if start else set()


def used_values(node: Node) -> list[Value]:
    return [*node.inputs, *(var for region in node.regions for var in region.captures())]


def used_by_several_loops(region: Region) -> set[Value]:
    """The arrays whose formulas would be computed more than once, unless they were stored."""
    loops: defaultdict[Value, set[Hashable]] = defaultdict(set)
    for result in region.results:
        loops[result].add(result.type.shape)  # results of one shape are written together
    for node in reversed(region.nodes):
        if isinstance(node, Apply) and node.primitive.is_elementwise:
            own = loops[node.outputs[0]]
            for value in node.inputs:
                is_fused = len(own) == 1 and value.type.size == node.outputs[0].type.size
                loops[value].update(own if is_fused else [node])
            continue
        for value in node.inputs:
            loops[value].add(node)
        repeated = node.inputs if isinstance(node, Map) else used_values(node)[len(node.inputs) :]
        for value in repeated:
            loops[value].update([node, None])
    return {value for value, own in loops.items() if len(own) > 1}


def origins(region: Region, result: Value) -> Iterator[Value]:
    """The enclosing values that a result may be, but for writes that can be done in place."""
    wanted = {result: None}  # an ordered set, so that the code is the same in every run
    for node in reversed(region.nodes):
        for position, output in enumerate(node.outputs):
            if output in wanted:
                del wanted[output]
                wanted.update(dict.fromkeys(_sources(node, position)))
    return iter(wanted)


def _sources(node: Node, position: int) -> list[Value]:
    if isinstance(node, Apply):
        keeps_memory = node.primitive in (*arrays.WRITES, arrays.reshape, arrays.transpose)
        return [node.inputs[0]] if keeps_memory else []
    if isinstance(node, Loop):
        return [node.inputs[position + 1]]
    arms = () if isinstance(node, Map) else node.regions
    return [value for arm in arms for value in origins(arm, arm.results[position])]
