"""Gives each of a loop program's arrays a place, which a later one may have after its last use."""

from collections import defaultdict

from loopwise._codegen.memory import LINE, Allocate
from loopwise._ir.graph import Node, Region, Value

MOST_SCRATCH = 2**62  # which no allocator will give


def aligned(size: int) -> int:
    return size + -size % LINE


class Scratch:
    def __init__(self) -> None:
        self.size = 0
        self._in_use: dict[Value, range] = {}

    def reserve(self, memory: Value, size: int) -> int:
        """The offset of the first gap that is large enough."""
        start, size = 0, aligned(size)
        for taken in sorted(self._in_use.values(), key=lambda each: (each.start, each.stop)):
            if taken.start - start >= size:
                break
            start = taken.stop
        self._in_use[memory] = range(start, start + size)
        self.size = max(self.size, start + size)
        return start

    def release(self, memory: Value) -> None:
        del self._in_use[memory]


def last_uses(region: Region) -> dict[Node, list[Value]]:
    """The scratch that each node is the last to use."""
    last: dict[Value, Node] = {n.outputs[0]: n for n in region.nodes if isinstance(n, Allocate)}
    for node in region.nodes if last else ():
        for inner in Region([], [node], []).walk():
            last.update((value, node) for value in inner.inputs if value in last)
    releases = defaultdict(list)
    for memory, node in last.items():
        releases[node].append(memory)
    return releases
