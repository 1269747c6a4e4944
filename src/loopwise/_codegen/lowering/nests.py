"""Ways to search and rewrite the nested blocks of a loop program."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from loopwise._codegen.memory import Access
from loopwise._ir.graph import Node, Region
from loopwise._ir.ops.structured import Branch, Call, Loop, Map


def rewritten(region: Region, change: Callable[[Sequence[Node]], list[Node]]) -> Region:
    """With every list of nodes changed, the innermost first."""
    nodes: list[Node] = []
    for node in region.nodes:
        if isinstance(node, Branch):
            if_true, if_false = (rewritten(arm, change) for arm in node.regions)
            node = replace(node, if_true=if_true, if_false=if_false)
        elif isinstance(node, Loop | Call | Map):
            node = replace(node, body=rewritten(node.body, change))
        nodes.append(node)
    return replace(region, nodes=change(nodes))


def touching(node: Node, access: Access) -> list[Node]:
    """Whatever in a node uses the memory that an access does, in order."""
    return [each for each in Region([], [node], []).walk() if access.inputs[0] in each.inputs]
