"""Stages a map's body as ONNX's operators on many lanes at once, with a mask of those that count.

Every primitive is total, so a lane that does not count may compute anything. The mask only decides
who fails, who adds to a total, and whether a loop or an arm need run.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from loopwise._backends import analysis
from loopwise._ir.flow import cost
from loopwise._ir.graph import Node, Region, Undefined, Value, Var
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import UNBOUNDED, AddTo, Branch, Call, Check, Loop, Map, can_fail
from loopwise._ir.types import BOOL, FLOAT64, INT32, INT64, Type
from loopwise._transforms.routines import Routine
from loopwise.onnx._export import arrays, totals
from loopwise.onnx._export.columns import Column, Lanes, Siblings
from loopwise.onnx._export.graphs import Tensor

# Asking whether any lane takes an arm costs more than running a small one regardless.
_WORTH_SKIPPING = 100

# Protobuf refuses about 30 graphs inside each other. Masks can stand in for `If`, but not `Loop`.
_DEEPEST_IF = 12

# Who has not failed; and inside a call that catches, who has failed in a way that it cannot catch.
_ALIVE, _ENDED = "alive", "ended"

# Those two masks, and the map's totals by their positions among its results.
State: TypeAlias = dict[str | int, Column]


class Stager:
    def __init__(
        self, lanes: Lanes, body: Region, inputs: Sequence[Column], is_caught: bool = False
    ) -> None:
        self.lanes, self.graph, self.is_caught = lanes, lanes.graph, is_caught
        self.values: dict[Var, Column] = dict(zip(body.params, inputs, strict=True))
        varying = [param for param, x in self.values.items() if x.varies]
        self.varying = analysis.varying_values(body, varying) if lanes.count else set()
        nodes = list(body.walk())
        regions = [body, *(region for node in nodes for region in node.regions)]
        self.used = {x for n in nodes for x in n.inputs} | {x for r in regions for x in r.results}
        self.state: State = {_ALIVE: lanes.true, _ENDED: lanes.false}

    def __getitem__(self, value: Value) -> Column:
        if isinstance(value, Undefined) or not value.type.size:
            return self.lanes.zeros(value.type)
        if isinstance(value, Var):
            return self.values[value]
        return self.lanes.constant(value.value, value.type.dtype)

    @property
    def alive(self) -> Column:
        return self.state[_ALIVE]

    def shaped_like(self, variables: Sequence[Var], columns: Sequence[Column]) -> list[Column]:
        return [
            self.lanes.spread(x, var in self.varying) if x.size else self[var]
            for var, x in zip(variables, columns, strict=True)
        ]

    def changed_by(self, *regions: Region) -> list[str | int]:
        """The parts of the state that they may change."""
        own = (node for region in regions for node in analysis.own_nodes(region))
        checks = [node for region in regions for node in region.walk() if isinstance(node, Check)]
        return [
            *sorted({node.result for node in own if isinstance(node, AddTo)}),
            *[_ALIVE] * bool(checks),
            *[_ENDED] * (self.is_caught and not all(check.recoverable for check in checks)),
        ]

    def saved(self, parts: Sequence[str | int]) -> list[Column]:
        """In shapes that stay the same from one arm or trip to another."""
        return [
            self.lanes.spread(self.state[part], bool(self.lanes.count))
            if isinstance(part, str)
            else self.state[part]
            for part in parts
        ]

    def restored(self, parts: Sequence[str | int], columns: Sequence[Column]) -> list[Column]:
        """Takes the state from the front of the columns, and gives the rest."""
        self.state.update(zip(parts, columns, strict=False))
        return list(columns[len(parts) :])

    def region(self, region: Region, mask: Column) -> list[Column]:
        for node in region.nodes:
            outputs = self.node(node, mask, [self[value] for value in node.inputs])
            self.values.update(zip(node.outputs, outputs, strict=True))
        return [self[result] for result in region.results]

    def node(self, node: Node, mask: Column, inputs: list[Column]) -> Sequence[Column]:
        lanes = self.lanes
        match node:
            case Apply():
                return [arrays.apply(lanes, node, inputs)]
            case Routine():
                return [arrays.routine(lanes, node, *inputs)]
            case Branch():
                return self.branch(node, mask, *inputs)
            case Loop():
                return self.loop(node, mask, *inputs)
            case Map():
                return self.map(node, mask, inputs)
            case AddTo():
                assert isinstance(lanes, Siblings)
                total, counts = self.state[node.result], lanes.both(mask, self.alive)
                self.state[node.result] = totals.added(lanes, total, node, inputs, counts)
                return []
            case Check():
                self.require(mask, inputs[0], lanes.false if node.recoverable else lanes.true)
                return []
        assert isinstance(node, Call)
        return self.call(node, mask, inputs)

    def require(self, mask: Column, condition: Column, ends: Column) -> None:
        lanes = self.lanes
        passes = lanes.either(lanes.negated(mask), condition)
        if self.is_caught and ends != lanes.false:
            ending = lanes.both(self.alive, lanes.negated(passes), ends)
            self.state[_ENDED] = lanes.either(self.state[_ENDED], ending)
        self.state[_ALIVE] = lanes.both(self.alive, passes)

    def call(self, node: Call, mask: Column, inputs: list[Column]) -> list[Column]:
        self.values.update(zip(node.body.params, inputs, strict=True))
        if not node.catches:
            return self.region(node.body, mask)
        before, was_caught, self.is_caught = self.alive, self.is_caught, True
        results = self.region(node.body, mask)
        succeeded, self.is_caught = self.alive, was_caught
        self.state[_ALIVE] = before
        if (ended := self.state[_ENDED]) != self.lanes.false:
            self.state[_ALIVE] = self.lanes.both(before, self.lanes.negated(ended))
        if not was_caught:
            self.state[_ENDED] = self.lanes.false
        return [*results, succeeded]

    def branch(self, node: Branch, mask: Column, condition: Column) -> list[Column]:
        lanes = self.lanes
        if not condition.varies and len(self.graph.scopes) < _DEEPEST_IF:

            def run(arm: Region) -> Callable[[], list[Column]]:
                return lambda: self.shaped_like(node.outputs, self.region(arm, mask))

            parts = self.changed_by(*node.regions)
            return self.choose(condition, parts, run(node.if_true), run(node.if_false))
        if_true = self.arm(node.if_true, lanes.both(mask, condition))
        if_false = self.arm(node.if_false, lanes.both(mask, lanes.negated(condition)))

        def merged(n: int) -> Column:
            if isinstance(node.if_true.results[n], Undefined):
                return if_false[n]
            if isinstance(node.if_false.results[n], Undefined) or not if_true[n].size:
                return if_true[n]
            return lanes.where(condition, if_true[n], if_false[n])

        return [merged(n) for n in range(len(node.outputs))]

    def arm(self, arm: Region, mask: Column) -> list[Column]:
        if cost(arm.nodes) < _WORTH_SKIPPING or len(self.graph.scopes) >= _DEEPEST_IF:
            return self.region(arm, mask)
        results: list[Column] = []

        def run() -> list[Column]:
            results.extend(self.region(arm, mask))
            return results

        def skip() -> list[Column]:
            return [self.lanes.zeros(Type(x.dtype, x.core), x.varies) for x in results]

        return self.choose(self.lanes.any(mask), self.changed_by(arm), run, skip)

    def choose(
        self, condition: Column, parts: Sequence[str | int], *arms: Callable[[], list[Column]]
    ) -> list[Column]:
        graph, before, branches = self.graph, dict(self.state), {}
        for name, arm in zip(("then_branch", "else_branch"), arms, strict=True):
            with graph.scope():
                results = arm()
                results = [*self.saved(parts), *results]
                branches[name] = graph.subgraph(name, [], [x.tensor for x in results])
            self.state = dict(before)
        if not results:
            return []
        outputs = graph.add_many("If", [condition.tensor], [x.dtype for x in results], **branches)
        return self.restored(parts, _holding(results, outputs))

    def loop(self, node: Loop, mask: Column, bound: Column, *initial: Column) -> list[Column]:
        """`initial` is the wish to go on, and then the carried values."""
        lanes, graph, outputs = self.lanes, self.graph, node.outputs
        variables, parts = [outputs[0], *node.body.params[1:]], self.changed_by(node.body)
        is_uneven = outputs[0] in self.varying
        # These stay the same for the lanes that run, but each takes its own copy as it leaves.
        copied = [
            n
            for n, output in enumerate(outputs)
            if output in self.varying and variables[n] not in self.varying and output in self.used
        ]
        copies, count = [outputs[n] for n in copied], len(variables)

        def going_on(running: Column, wish: Column, step: Column) -> list[Column]:
            """Whether any lane goes on, and if they leave at different times then which do."""
            running = lanes.both(running, wish, self.needed(node))
            if bound.varies:
                running = lanes.both(running, lanes.apply("Less", step, bound, dtype=BOOL))
            return [lanes.any(running), *([lanes.spread(running)] if is_uneven else [])]

        starts, *running = going_on(mask, initial[0], lanes.constant(0))
        carried = self.shaped_like(variables + copies, [*initial, *(initial[n] for n in copied)])
        first, before = [*self.saved(parts), *carried, *running], dict(self.state)
        with graph.scope():
            step, condition = Column(graph.fresh(INT64)), Column(graph.fresh(BOOL))
            params = _holding(first, [graph.fresh(x.dtype) for x in first])
            old = self.restored(parts, params)
            active = old.pop() if is_uneven else mask
            self.values.update(zip(node.body.params, [step, *old[1:count]], strict=True))
            results = self.region(node.body, active)
            new = self.shaped_like(variables + copies, [*results, *(results[n] for n in copied)])
            if is_uneven:
                pairs = zip(new, old, strict=True)
                new = [lanes.where(active, x, kept) if x.varies else x for x, kept in pairs]
            following = lanes.apply("Add", step, lanes.constant(1))
            goes_on, *running = going_on(active, results[0], following)
            last = [goes_on, *self.saved(parts), *new, *running]
            declarations = [x.declaration for x in (step, condition, *params)]
            body = graph.subgraph("body", declarations, [x.tensor for x in last])
        self.state = before
        most = None if bound.varies or node.inputs[0] == UNBOUNDED else bound.tensor
        inputs = [most, starts.tensor, *(x.tensor for x in first)]
        final = graph.add_many("Loop", inputs, [x.dtype for x in first], body=body)
        results = self.restored(parts, _holding(first, final))
        own = dict(zip(copied, results[count:], strict=False))
        return [own.get(n, x) for n, x in enumerate(results[:count])]

    def needed(self, node: Loop) -> Column:
        """The lanes that are alive. A loop that may never end also stops after a failed sibling."""
        lanes = self.lanes
        if not (isinstance(lanes, Siblings) and self.alive.varies and node.inputs[0] == UNBOUNDED):
            return self.alive
        return lanes.negated(lanes.cast(lanes.parts(self.failures_so_far(lanes)), BOOL))

    def failures_so_far(self, lanes: Siblings) -> Column:
        """For each owner, how many of its lanes up to each one have failed."""
        failed = lanes.stacked(lanes.cast(lanes.negated(self.alive), INT32))
        return failed._replace(
            tensor=self.graph.add("CumSum", failed.tensor, self.graph.constant(-1))
        )

    def map(self, node: Map, mask: Column, inputs: list[Column]) -> list[Column]:
        """Its elements join the lanes that own them. If those are alike, one stands for all."""
        owners = self.lanes
        assert isinstance(node.size, int)
        if not node.size:
            return [owners.zeros(output.type) for output in node.outputs]
        lanes = Siblings(owners, node.size, has_owners=any(x.varies for x in inputs))
        columns = [
            (lanes.parts if is_mapped else lanes.whole)(x) if x.size else self[param]
            for x, param, is_mapped in zip(inputs, node.body.params, node.is_batched, strict=True)
        ]
        inner = Stager(lanes, node.body, columns, self.is_caught)
        for n in node.summed:
            inner.state[n] = owners.zeros(
                Type(FLOAT64, node.outputs[n].type.shape), lanes.has_owners
            )
        running = owners.both(mask, self.alive)
        results = inner.region(
            node.body, lanes.whole(running) if lanes.has_owners else owners.any(running)
        )
        if can_fail(node):
            passes = arrays.reduce(owners, "reduce_min", lanes.stacked(inner.alive), (0,))
            if (ends := inner.state[_ENDED]) != lanes.false:  # an owner fails as its first lane did
                counts = inner.failures_so_far(lanes)
                is_first = owners.apply("Equal", counts, owners.constant(1, INT32), dtype=BOOL)
                ends = owners.both(lanes.stacked(ends), is_first)
                ends = arrays.reduce(owners, "reduce_max", ends, (0,))
            self.require(mask, passes, ends)

        def gathered(n: int, output: Var) -> Column:
            if not output.type.size:
                return self[output]
            if n in node.summed:
                return owners.cast(inner.state[n], output.type.dtype)
            return lanes.stacked(results[n])

        return [gathered(n, output) for n, output in enumerate(node.outputs)]


def _holding(forms: Sequence[Column], tensors: Sequence[Tensor]) -> list[Column]:
    return [x._replace(tensor=tensor) for x, tensor in zip(forms, tensors, strict=True)]
