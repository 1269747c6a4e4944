"""What is worked out once for a program: the order of its steps, and the kernels among them."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from loopwise._backends.kernel import Kernel
from loopwise._hosts.dask.whole.pieces import Piece
from loopwise._ir.graph import Node, Region, Value, Var
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Call, Map
from loopwise._ir.types import Shape, Type
from loopwise._transforms.prune import prune
from loopwise._transforms.simplify import simplify


@dataclass(eq=False, kw_only=True)
class Fused(Node):
    """Elementwise primitives whose results have one shape."""

    nodes: Sequence[Apply]


class Step(NamedTuple):
    node: Node
    reads: Sequence[Value]  # its inputs, and then what its regions capture
    dead: Sequence[Var]  # what no later step needs


class Plan:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        # Unlike a backend's graph, this keeps a map's sums among its results.
        self.body = prune(simplify(kernel.body))
        self.variant = kernel.variant([len(type.shape) for type in kernel.input_types])
        self.numbers = {failure: n for n, failure in enumerate(self.variant.failures)}
        self.captures = functools.cache(Region.captures)
        self.steps = functools.cache(_steps)
        self.piece = functools.cache(self._piece)
        self.element = functools.cache(self._element)

    def _piece(self, node: Node) -> Piece:
        """All of a node, as a function of the variables that it reads."""
        if isinstance(node, Fused):
            region = _on_scalars(node)
        else:
            region = Region([], [node], node.outputs)
            region = replace(region, params=variables(reads_of(node)))
        return Piece(self._kernel, self.numbers, region)

    def _element(self, node: Map, sums: bool) -> Piece:
        """A map's body. Unless it `sums`, it stacks the terms of its sums."""
        return Piece(self._kernel, self.numbers, node.body, node.summed if sums else ())


def reads_of(node: Node) -> list[Value]:
    is_closed = isinstance(node, Map) or (isinstance(node, Call) and not node.catches)
    regions = () if is_closed else node.regions
    return [*node.inputs, *dict.fromkeys(var for region in regions for var in region.captures())]


def variables(values: Sequence[Value]) -> list[Var]:
    return [value for value in dict.fromkeys(values) if isinstance(value, Var)]


def _steps(region: Region) -> list[Step]:
    needed: set[Value] = set(region.results)
    steps = []
    for node in reversed(_grouped(region.nodes)):
        if isinstance(node, Fused):
            node.outputs = [output for output in node.outputs if output in needed]
        reads = reads_of(node)
        dead = [var for var in variables([*reads, *node.outputs]) if var not in needed]
        steps.append(Step(node, reads, dead))
        needed.update(reads)
    return steps[::-1]


def _grouped(nodes: Sequence[Node]) -> list[Node]:
    """An elementwise primitive waits, with the others of its shape, until something needs it."""
    ordered: list[Node] = []
    waiting: dict[Shape, list[Apply]] = defaultdict(list)
    homes: dict[Value, Shape] = {}

    def release(shape: Shape) -> None:
        group = waiting.pop(shape)
        outputs = [node.outputs[0] for node in group]
        read = (x for node in group for x in node.inputs if x not in homes or homes[x] != shape)
        inputs = [x for x in dict.fromkeys(read) if isinstance(x, Var) or x.type.shape]
        ordered.append(Fused(inputs=inputs, outputs=outputs, nodes=group))
        for output in outputs:
            del homes[output]

    for node in nodes:
        is_elementwise = isinstance(node, Apply) and node.primitive.is_elementwise
        own = node.outputs[0].type.sizes if is_elementwise else None
        # A loop or a branch may block, and what waits would keep its operands alive meanwhile.
        wanted = [*waiting] if node.regions else [homes[x] for x in node.inputs if x in homes]
        for shape in dict.fromkeys(wanted):
            if shape != own:
                release(shape)
        if isinstance(node, Apply) and own is not None:
            waiting[own].append(node)
            homes[node.outputs[0]] = own
        else:
            ordered.append(node)
    for shape in [*waiting]:
        release(shape)
    return ordered


def _on_scalars(group: Fused) -> Region:
    """What it does to one entry."""
    params = [Var(Type(value.type.dtype)) for value in group.inputs]
    scalars: dict[Value, Value] = dict(zip(group.inputs, params, strict=True))
    nodes = []
    for node in group.nodes:
        nodes.append(replace(node, inputs=[scalars.get(x, x) for x in node.inputs]))
        (scalars[node.outputs[0]],) = nodes[-1].define_outputs()
    return Region(params, nodes, [scalars[output] for output in group.outputs])
