"""Runs a program's graph over Dask's arrays. It adds tasks, and blocks only to choose a path."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopwise._hosts.dask.chunks import Chunks
from loopwise._hosts.dask.whole import faults, maps, pieces, primitives, shapes
from loopwise._hosts.dask.whole.blocks import OBJECT
from loopwise._hosts.dask.whole.faults import PASSED, Fault
from loopwise._hosts.dask.whole.pieces import Piece
from loopwise._hosts.dask.whole.planning import Fused, Plan, variables
from loopwise._hosts.dask.whole.space import Space
from loopwise._hosts.dask.whole.values import (
    Held,
    Lazy,
    Loose,
    Rows,
    current,
    is_chunked,
    is_here,
    is_whole,
)
from loopwise._ir import flow
from loopwise._ir.graph import Constant, Node, Region, Undefined, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Loop, Map
from loopwise._ir.types import BOOL

# Loops add this many trips to the task graph, at most, before it is computed.
LAZY_TRIPS = 32

Values = dict[Value, Held]


class Stopped(Exception):  # noqa: N818
    """A check is known to have failed, inside this many calls that catch."""

    def __init__(self, fault: Fault, depth: int) -> None:
        self.fault, self.depth = fault, depth


class Interpreter:
    """A value is dropped as soon as it is dead: `Space` computes and keeps all the others."""

    def __init__(self, plan: Plan, space: Space) -> None:
        self.plan, self.space = plan, space
        self.statuses: list[Held] = [PASSED]  # the program's, and then each catching call's
        self._trips = 0

    def constant(self, constant: Constant) -> Held:
        if isinstance(constant, Undefined):
            return self._zeros(constant)
        return np.asarray(constant.value)

    def _zeros(self, like: Value) -> Held:
        shape, dtype = like.type.sizes, like.type.dtype
        if self.space.is_large(shape):
            return shapes.broadcast(self.space, np.zeros((), dtype), shape)
        return np.zeros(shape, dtype)

    def _get(self, values: Values, value: Value) -> Held:
        return current(values[value]) if isinstance(value, Var) else self.constant(value)

    def region(self, region: Region, values: Values) -> list[Held]:
        """It uses up `values`."""
        for node, reads, dead in self.plan.steps(region):
            given = {value: self._get(values, value) for value in reads}
            for var in dead:
                values.pop(var, None)
            values.update(zip(node.outputs, self._node(node, given), strict=True))
            for var in dead:
                values.pop(var, None)
        results = [self._get(values, result) for result in region.results]
        values.clear()
        return results

    def _node(self, node: Node, given: Values) -> Sequence[Held]:
        if isinstance(node, Fused):
            return self._fused(node, given)
        if isinstance(node, Apply):
            return [primitives.apply(self.space, node, [given[x] for x in node.inputs])]
        if isinstance(node, Check):
            number, inputs = (
                self.plan.numbers.get(node.failure, -1),
                [given[x] for x in node.inputs],
            )
            test = functools.partial(faults.unless, number, node.recoverable)
            self._note(faults.on_scalars(self.space, test, OBJECT, *inputs))
            return []
        if isinstance(node, Map):
            return self._map(node, [given[x] for x in node.inputs])
        if isinstance(node, Branch) and is_here(given[node.inputs[0]]):
            return self._branch(node, given)
        if self._is_one_piece(node, given):
            return self._in_one_piece(node, given)
        if isinstance(node, Loop):
            return self._loop(node, given)
        if isinstance(node, Branch):
            return self._branch(node, given)
        assert isinstance(node, Call)
        return self._call(node, given)

    def _note(self, status: Held) -> None:
        self.statuses[-1] = faults.first(self.space, self.statuses[-1], status)

    def _stop_if_failed(self) -> None:
        """A fault is only the first once all the checks before it are known to have passed."""
        for depth, status in enumerate(self.statuses):
            if not is_here(status):
                return
            if fault := faults.fault_in(current(status)):
                raise Stopped(fault, depth)

    def _decide(self, value: Held) -> Any:
        if not is_here(value):
            value, self._trips = self.space.fetch(value), 0
        self._stop_if_failed()
        return np.asarray(current(value))[()]

    def run_piece(self, piece: Piece, operands: Sequence[Held], batch: Any) -> list[Held]:
        *results, status = pieces.run(self.space, piece, operands, batch, self.statuses)
        self._note(status)
        return results

    def _fused(self, node: Fused, given: Values) -> Sequence[Held]:
        space, shape = self.space, node.nodes[0].outputs[0].type.sizes
        operands = [given[x] for x in node.inputs]
        if 0 in shape:
            return [self._zeros(output) for output in node.outputs]
        if not shape and all(map(is_here, operands)) and all(x.primitive.exact for x in node.nodes):
            for each in node.nodes:  # counters and flags, which would not repay compiling
                inputs = [self._get(given, x) for x in each.inputs]
                given[each.outputs[0]] = primitives.evaluate(each, inputs)
            return [given[output] for output in node.outputs]
        piece = self.plan.piece(node)
        if any(map(is_chunked, operands)) or not space.is_large(shape, operands):
            return self.run_piece(piece, operands, shape)
        made = functools.cache(lambda chunks: pieces.run_in_chunks(space, piece, operands, chunks))

        def make(position: int, chunks: Chunks) -> Any:
            return made(chunks)[position]

        return [
            Loose(shape, output.type.dtype, functools.partial(make, position))
            for position, output in enumerate(node.outputs)
        ]

    def _map(self, node: Map, operands: Sequence[Held]) -> Sequence[Held]:
        if not node.size:
            return [self._zeros(output) for output in node.outputs]
        if maps.is_unrolled(self.space, node, operands):
            return maps.unrolled(self, node, operands)
        return maps.run(self, node, operands)

    def _is_one_piece(self, node: Node, given: Values) -> bool:
        """Whether to run all of a loop, branch or call natively, joining what it reads."""
        if isinstance(node, Call) and node.routine:
            return node.routine not in maps.RUNNING or all(map(is_whole, given.values()))
        inner = [each for region in node.regions for each in region.walk()]
        if all(is_whole(x) or isinstance(value, Undefined) for value, x in given.items()):
            return not any(
                self.space.is_large(each.outputs[0].type.sizes)
                for each in inner
                if isinstance(each, Apply) and each.primitive in (arrays.broadcast, arrays.iota)
            )
        return isinstance(node, Loop) and self._goes_entry_by_entry(node, inner, given)

    def _goes_entry_by_entry(self, node: Loop, inner: Sequence[Node], given: Values) -> bool:
        """Whether a long loop does so little on each trip that tasks would take all the time."""
        bound = given[node.inputs[0]]
        if is_here(bound) and np.asarray(bound) <= LAZY_TRIPS:
            return False
        if any(isinstance(x, Rows) for x in given.values()):
            return False
        most = self.space.few
        return all(
            flow.volume(each) <= most
            if isinstance(each, Apply)
            else not isinstance(each, Map) or all(x.type.size <= most for x in each.inputs)
            for each in inner
        )

    def _in_one_piece(self, node: Node, given: Values) -> Sequence[Held]:
        operands = [given[var] for var in variables(list(given))]
        results = self.run_piece(self.plan.piece(node), operands, ())
        space = self.space
        return [
            space.lazy(space.array(x, space.chunks(x.shape)))
            if isinstance(x, Lazy) and space.is_large(x.shape)
            else x
            for x in results
        ]

    def _loop(self, node: Loop, given: Values) -> Sequence[Held]:
        body, step = node.body, 0
        bound, *state = (given[x] for x in node.inputs)
        captured: Values = {var: given[var] for var in self.plan.captures(body)}
        given.clear()
        homes: dict[int, Chunks] = {}
        limit = self._decide(bound)
        while self._decide(state[0]) and step < limit:
            if self._trips >= LAZY_TRIPS:
                self.space.settle()
                self._trips = 0
                self._stop_if_failed()
            self._keep_chunks(state, homes, step)
            values = captured | dict(zip(body.params, (np.asarray(step), *state[1:]), strict=True))
            state.clear()
            state, step = self.region(body, values), step + 1
            self._trips += self.space.has_pending_work
        return state

    def _keep_chunks(self, state: list[Held], homes: dict[int, Chunks], step: int) -> None:
        """Trips must not cut a carried array ever finer, nor pile up work that has no chunks."""
        for n, value in enumerate(map(current, state)):
            if isinstance(value, Lazy):
                if homes.setdefault(n, value.array.chunks) != value.array.chunks:
                    state[n] = self.space.lazy(self.space.array(value, homes[n]))
            elif isinstance(value, Loose) and step and not value.in_shape:
                state[n] = self.space.lazy(self.space.array(value, homes.get(n)))

    def _branch(self, node: Branch, given: Values) -> Sequence[Held]:
        condition = given[node.inputs[0]]
        if not is_here(condition) and not node.outputs and _only_checks(node):
            statuses = []
            for arm in node.regions:
                self.statuses.append(PASSED)
                self.region(arm, dict(given))
                statuses.append(self.statuses.pop())
            self._note(faults.on_scalars(self.space, faults.chosen, OBJECT, condition, *statuses))
            return []
        holds = condition if is_here(condition) else self._decide(condition)
        arm = node.if_true if holds else node.if_false
        values: Values = {var: given[var] for var in self.plan.captures(arm)}
        given.clear()
        return self.region(arm, values)

    def _call(self, node: Call, given: Values) -> Sequence[Held]:
        space = self.space
        if node.routine:
            ufunc = maps.RUNNING[node.routine]
            return [space.lazy(shapes.running(space.array(given[node.inputs[0]]), ufunc))]
        values: Values = {var: given[var] for var in self.plan.captures(node.body)}
        values.update(zip(node.body.params, (given[x] for x in node.inputs), strict=True))
        given.clear()
        if not node.catches:
            return self.region(node.body, values)
        depth = len(self.statuses)
        self.statuses.append(PASSED)
        try:
            results = self.region(node.body, values)
        except Stopped as stop:
            if stop.depth != depth or not stop.fault.is_recoverable:
                raise
            results = [self._zeros(result) for result in node.body.results]
        status, self.statuses = self.statuses[depth], self.statuses[:depth]
        self._note(faults.on_scalars(space, faults.uncaught, OBJECT, status))
        return [*results, faults.on_scalars(space, faults.succeeded, BOOL, status)]


def _only_checks(node: Branch) -> bool:
    """Whether both arms can run, whatever the condition, with nothing to wait for."""
    return all(
        isinstance(inner, Apply | Check) or (isinstance(inner, Branch) and not inner.outputs)
        for arm in node.regions
        for inner in arm.walk()
    )
