"""Where a loop program is cut into stages, each of which runs only the elements that need it.

The cuts are at the loops that lanes leave at different trips and at costly arms, apart from those
inside a loop.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from loopwise._codegen import work
from loopwise._codegen.memory import Allocate
from loopwise._ir.graph import TRUE, Node, Region, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Loop, can_fail
from loopwise._ir.types import BOOL, Type

_MOVE = 2  # the price of taking one value into a list of elements, or back out
_USUAL_MOVES = 5  # through a loop's lists; an arm has one in and one out
_LEAST_GAIN = 3  # an arm must cost this many times more than moving its values does


def reads(nodes: Iterable[Node], results: Iterable[Value] = ()) -> list[Var]:
    return Region([], list(nodes), list(results)).captures()


class Cuts:
    def __init__(self, body: Region, varying: set[Value]) -> None:
        self._varying = varying
        self.prices: dict[Node | Region, int] = {}  # of a loop's trip, or an arm's own nodes
        self.overhead = 0  # the price of moving an element through the stages
        self.nodes: set[Node] = set()
        self._find(body)
        self.is_possible = bool(self.nodes) and not self._divides_scratch(body)

    def leaves_lanes_idle(self, body: Region) -> bool:
        """Whether lanes leave some loop at different trips even when they are compacted."""
        return any(
            isinstance(node, Loop)
            and node.outputs[0] in self._varying
            and not (self.is_possible and node in self.nodes)
            for node in work.usual_nodes(body)
        )

    def moves(self, part: Loop | Region) -> int:
        if isinstance(part, Loop):
            values = [*reads([part]), *part.body.params, *part.outputs]
        else:
            values = [*part.captures(), *(x for x in part.results if isinstance(x, Var))]
        return _MOVE * (sum(value in self._varying for value in values) + 3)

    def _find(self, region: Region) -> bool:
        for node in region.nodes:
            if isinstance(node, Loop) and node.outputs[0] in self._varying:
                self._cut(node, node, work.work(node.body.nodes, usual_trips=4).total + 2)
            elif isinstance(node, Call) and node.catches and self._find(node.body):
                self.nodes.add(node)
            elif isinstance(node, Branch):
                for arm in itertools.filterfalse(work.is_rare, node.regions):
                    has_cuts, price = self._find(arm), self._price(arm)
                    is_costly = node.inputs[0] in self._varying
                    if has_cuts or (is_costly and price > _LEAST_GAIN * self.moves(arm)):
                        self._cut(node, arm, price)
        return not self.nodes.isdisjoint(region.nodes)

    def _price(self, arm: Region) -> int:
        return work.work((x for x in arm.nodes if x not in self.nodes), usual_trips=4).total

    def _cut(self, node: Node, part: Loop | Region, price: int) -> None:
        self.nodes.add(node)
        self.prices[part] = price
        self.overhead += self.moves(part) * (_USUAL_MOVES if part is node else 2)

    def _divides_scratch(self, region: Region) -> bool:
        """Scratch belongs to a lane, so it cannot follow an element to another stage."""
        scratch: set[Var] = set()
        for position, node in enumerate(region.nodes):
            if isinstance(node, Allocate):
                scratch.update(node.outputs)
            elif node in self.nodes and (
                (scratch and not scratch.isdisjoint(reads(region.nodes[position:])))
                or any(map(self._divides_scratch, node.regions))
            ):
                return True
        return False

    def outside_catches(self, region: Region) -> Region:
        """The same program, in which a call that catches lies within one stage."""
        return self._rewritten(region, None)

    def _rewritten(self, region: Region, catch: "_Catch | None") -> Region:
        """Under a `catch`, it gives one more result: whether the element has yet to fail."""
        nodes: list[Node] = []
        plain: list[Node] = []
        catch = catch and replace(catch)

        def flush(later: Sequence[Node]) -> None:
            nodes.extend(catch.around(plain, reads(later, region.results)) if catch else plain)
            plain.clear()

        for position, node in enumerate(region.nodes):
            if node not in self.nodes or (catch and isinstance(node, Call)):
                plain.append(node)
                continue
            flush(region.nodes[position:])
            nodes += self._cut_node(node, catch)
        flush([])
        results = [*region.results, *([catch.is_ok] if catch else [])]
        return replace(region, nodes=nodes, results=results)

    def _cut_node(self, node: Node, catch: "_Catch | None") -> Iterator[Node]:
        if isinstance(node, Call):
            checks = (x for x in node.body.walk() if isinstance(x, Check) and x.recoverable)
            body = self._rewritten(node.body, _Catch(next(checks, None), TRUE))
            yield from map(_copy, node.inputs, body.params)
            yield from body.nodes
            yield from map(_copy, body.results, node.outputs)
            return
        if isinstance(node, Branch):
            if_true, if_false = arms = [self._rewritten(arm, catch) for arm in node.regions]
            for old, new in zip(node.regions, arms, strict=True):
                if old in self.prices:
                    self.prices[new] = self.prices[old]
            cut: Node = replace(node, if_true=if_true, if_false=if_false)
            if catch:
                catch.is_ok = is_ok = Var(Type(BOOL))
                cut.outputs = [*node.outputs, is_ok]
        else:
            assert isinstance(node, Loop)
            before, cut = catch.through(node) if catch else ([], node)
            yield from before
            self.prices[cut] = self.prices[node]
        self.nodes.add(cut)
        yield cut


@dataclass
class _Catch:
    """The inside of a call that catches, with failure made a value."""

    check: Check | None  # any that is recoverable
    is_ok: Value

    def around(self, nodes: Sequence[Node], wanted: Sequence[Var]) -> list[Node]:
        if not self.check or all(isinstance(node, Apply) for node in nodes):
            return list(nodes)
        defined = {output for node in nodes for output in node.outputs}
        results = [value for value in wanted if value in defined]
        body = Region([], [replace(self.check, inputs=[self.is_ok]), *nodes], results)
        self.is_ok = is_ok = Var(Type(BOOL))
        return [Call(inputs=[], outputs=[*results, is_ok], name="stage", body=body, catches=True)]

    def through(self, node: Loop) -> tuple[list[Node], Loop]:
        """The nodes that come before the new loop, and that loop."""
        enters = _both(node.inputs[1], self.is_ok)
        loop = replace(node, inputs=[node.inputs[0], enters.outputs[0], *node.inputs[2:]])
        if self.check and can_fail(node):
            trip, (go_on, *results) = _Catch(self.check, TRUE), node.body.results
            nodes = trip.around(node.body.nodes, reads([], node.body.results))
            nodes.append(goes_on := _both(go_on, trip.is_ok))
            params = [*node.body.params, Var(Type(BOOL))]
            loop.body = Region(params, nodes, [goes_on.outputs[0], *results, trip.is_ok])
            loop.inputs = [*loop.inputs, self.is_ok]
            self.is_ok = is_ok = Var(Type(BOOL))
            loop.outputs = [*node.outputs, is_ok]
        return [enters], loop


def _both(a: Value, b: Value) -> Apply:
    return Apply(inputs=[a, b], outputs=[Var(Type(BOOL))], primitive=op.bitwise_and)


def _copy(value: Value, output: Var) -> Apply:
    return Apply(inputs=[TRUE, value, value], outputs=[output], primitive=op.select)
