"""Stages a map's body as operations on many lanes at once, with a mask of those that count.

A value that varies is a column with a row for each lane, and one that the running lanes share has
just its own shape. With no batch there are no lanes, and control flow is plain.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from loopwise._backends import analysis, batching, routines
from loopwise._backends.batching import Window, aligned, batch_of
from loopwise._backends.totals import Sums, Totals
from loopwise._backends.xla import chunks
from loopwise._backends.xla.buffers import Buffers
from loopwise._backends.xla.library import LIBRARY
from loopwise._backends.xla.status import RECOVERING, RUNNING, Policy, Status, inherited
from loopwise._ir.flow import cost
from loopwise._ir.graph import Node, Region, Undefined, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import AddTo, Branch, Call, Check, Loop, Map, can_fail
from loopwise._ir.types import INT64, Shape
from loopwise._transforms.routines import Routine

# A `cond` splits XLA's fused loops, which costs more than running a small arm regardless.
_WORTH_SKIPPING = 100

# Copying a buffer of more entries than this costs more than keeping its reads in order does.
_WORTH_ORDERING = 1024

Carry = tuple[Status, Sums]


class _State(NamedTuple):
    status: Status
    sums: Sums
    never: Any


def stage(
    body: Region, inputs: Sequence[Any], mask: Any, policy: Policy, totals: Totals
) -> tuple[list[Any], Status]:
    """The results' columns, and who failed. It needs 64-bit types enabled."""
    pairs = zip(body.params, inputs, strict=True)
    varying = [param for param, x in pairs if batch_of(x, len(param.type.shape))]
    stager = _Stager(body, varying, mask.shape, policy, totals)
    stager.bind(body.params, inputs)
    return stager.region(body, mask), stager.status


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Each lane takes the whole of one core."""
    rank = max(jnp.ndim(if_true), jnp.ndim(if_false)) - condition.ndim
    return jnp.where(aligned(jnp, condition, 0, rank), if_true, if_false)


class _Trip(NamedTuple):
    step: Any
    running: Any
    outputs: list[Any]  # as each lane left them
    uniform: dict[int, Any]  # by output: carried values that only differ once lanes have left


class _Stager:
    def __init__(
        self, body: Region, varying: Sequence[Var], lanes: Shape, policy: Policy, totals: Totals
    ) -> None:
        self.varying = analysis.varying_values(body, varying, masked=True) if lanes else set()
        self.buffers = Buffers(body, self.varying)
        self.lanes, self.policy, self.status, self.totals = (
            lanes,
            policy,
            policy.start(lanes),
            totals,
        )
        self.values: dict[Var, Any] = {}
        self.is_catching = False
        self.never = jnp.array(False)  # but XLA only learns that after the reads so far

    def __getitem__(self, value: Value) -> Any:
        if isinstance(value, Undefined):
            return jnp.zeros(value.type.sizes, value.type.dtype)
        return self.values[value] if isinstance(value, Var) else jnp.asarray(value.value)

    def shape(self, var: Var) -> Shape:
        return (self.lanes if var in self.varying else ()) + var.type.sizes

    def shaped_like(self, variables: Sequence[Var], columns: Sequence[Any]) -> list[Any]:
        pairs = zip(variables, columns, strict=True)
        return [jnp.broadcast_to(column, self.shape(var)) for var, column in pairs]

    def bind(self, variables: Sequence[Var], columns: Sequence[Any]) -> None:
        self.values.update(zip(variables, self.shaped_like(variables, columns), strict=True))

    def state(self, *regions: Region) -> _State:
        """What they may change, beyond their results."""
        nodes = (node for region in regions for node in analysis.own_nodes(region))
        touched = {node.result for node in nodes if isinstance(node, AddTo)}
        return _State(self.status, {n: self.totals.sums[n] for n in touched}, self.never)

    def restore(self, state: _State) -> None:
        self.status, self.never = state.status, state.never
        self.totals.sums.update(state.sums)

    def alive(self, mask: Any) -> Any:
        return mask & (self.status.codes == RUNNING)

    def region(self, region: Region, mask: Any) -> list[Any]:
        for node in region.nodes:
            self.bind(node.outputs, self.node(node, mask, [self[value] for value in node.inputs]))
        return [self[result] for result in region.results]

    def node(self, node: Node, mask: Any, inputs: list[Any]) -> Sequence[Any]:
        match node:
            case Apply() if node.primitive is arrays.index:
                return [self.read(node, *inputs)]
            case Apply() if node.primitive in (arrays.update, arrays.accumulate):
                return [self.write(node, mask, *inputs)]
            case Apply():
                return [batching.rule(LIBRARY, node)(*inputs)]
            case Branch():
                return self.branch(node, mask, *inputs)
            case Loop():
                return self.loop(node, mask, *inputs)
            case Map():
                return self.map(node, mask, inputs)
            case Routine():
                return routines.run(LIBRARY, node, inputs)
            case AddTo():
                self.totals.add_masked(node, inputs, self.alive(mask))
                return []
            case Check():
                failing, evidence = self.alive(mask & ~inputs[0]), inputs[1:]
                self.status = self.policy.fail(
                    self.status, node, failing, evidence, self.is_catching
                )
                return []
        assert isinstance(node, Call)
        return self.call(node, mask, inputs)

    def read(self, node: Apply, x: Any, *indices: Any) -> Any:
        """XLA would fuse a read into its users, and copy the buffer to serve any after a write.

        Nothing is fused with a loop, even of one trip, and later writes wait for that to end.
        """
        window, (output,) = Window(LIBRARY, node.params["key"], node.inputs[1:]), node.outputs
        if x.size <= _WORTH_ORDERING or node.inputs[0] not in self.buffers.reused:
            return window.read(x, None, indices)
        self.never, entries = lax.while_loop(
            lambda carry: carry[0],
            lambda carry: (False, window.read(x, None, indices)),
            (~self.never, jnp.zeros(self.shape(output), x.dtype)),
        )
        return entries

    def write(self, node: Apply, mask: Any, x: Any, values: Any, *indices: Any) -> Any:
        window, (output,) = Window(LIBRARY, node.params["key"], node.inputs[2:]), node.outputs
        rank, adds = len(node.inputs[1].type.shape), node.primitive is arrays.accumulate
        if output in self.varying and self.buffers.follows(output, node.inputs[0]):
            nothing = -jnp.zeros((), x.dtype) if adds else window.read(x, None, indices)
            values, rank = aligned(jnp, values, rank, window.rank), window.rank
            values = jnp.where(aligned(jnp, mask, 0, rank), values, nothing)
        if x.size > _WORTH_ORDERING:
            values = jnp.where(self.never, values == 0, values)  # which no constant folds away
        change = window.add if adds else window.write
        return change(jnp.broadcast_to(x, self.shape(output)), None, indices, values, rank)

    def branch(self, node: Branch, mask: Any, condition: Any) -> list[Any]:
        through, before = self.buffers.through[node], self.state(*node.regions)

        def alone(arm: Region) -> tuple[list[Any], _State]:
            self.restore(before)
            return self.shaped_like(node.outputs, self.region(arm, mask)), self.state(*node.regions)

        results: list[Any]
        if not (condition.ndim or through or before.sums):
            results, after = lax.cond(
                condition, lambda: alone(node.if_true), lambda: alone(node.if_false)
            )
            self.restore(after)
            return results
        # The arms run in turn, and the second writes to the buffers that the first left.
        originals = {var: self[var] for var in through.values()}
        if_true = self.arm(node, node.if_true, mask, condition)
        self.values.update({var: if_true[n] for n, var in through.items()})
        if_false = self.arm(node, node.if_false, mask, ~condition)
        self.values.update(originals)

        def merged(n: int) -> Any:
            if n in through or isinstance(node.if_true.results[n], Undefined):
                return if_false[n]
            if isinstance(node.if_false.results[n], Undefined):
                return if_true[n]
            return _where(condition, if_true[n], if_false[n])

        return [merged(n) for n in range(len(node.outputs))]

    def arm(self, node: Branch, arm: Region, mask: Any, takes: Any) -> list[Any]:
        through, before = self.buffers.through[node], self.state(arm)
        if not arm.nodes or (takes.ndim and cost(arm.nodes) < _WORTH_SKIPPING):
            return self.shaped_like(node.outputs, self.region(arm, mask & takes))

        def run(results: list[Any], state: _State) -> tuple[list[Any], _State]:
            self.restore(state)
            self.values.update({var: results[n] for n, var in through.items()})
            return self.shaped_like(node.outputs, self.region(arm, mask & takes)), self.state(arm)

        is_needed = jnp.any(self.alive(mask & takes)) if takes.ndim else takes
        results: list[Any] = [
            self[through[n]] if n in through else jnp.zeros(self.shape(output), output.type.dtype)
            for n, output in enumerate(node.outputs)
        ]
        if through or before.sums:  # a `cond` would copy them, and a loop of one trip does not
            _, results, after = lax.while_loop(
                lambda carry: carry[0],
                lambda carry: (False, *run(*carry[1:])),
                (is_needed, results, before),
            )
        else:
            results, after = lax.cond(
                is_needed, lambda: run(results, before), lambda: (results, before)
            )
        self.restore(after)
        return results

    def loop(self, node: Loop, mask: Any, bound: Any, *initial: Any) -> list[Any]:
        """`initial` is the wish to go on, and then the carried values."""
        params, outputs, fails = node.body.params, node.outputs, can_fail(node)
        uniform = [
            n
            for n in range(1, len(params))
            if outputs[n] in self.varying and params[n] not in self.varying
        ]
        is_selected = [
            output in self.varying and self.buffers.origin(result, node.body) is not param
            for output, result, param in zip(outputs, node.body.results, params, strict=True)
        ]

        def one_trip(carry: tuple[_Trip, _State]) -> tuple[_Trip, _State]:
            trip, state = carry
            self.restore(state)
            carried = [trip.uniform.get(n, trip.outputs[n]) for n in range(1, len(params))]
            self.bind(params, [trip.step, *carried])
            results = self.region(node.body, trip.running)
            kept = [
                _where(trip.running, new, old) if selects else new
                for selects, new, old in zip(
                    is_selected, self.shaped_like(outputs, results), trip.outputs, strict=True
                )
            ]
            running = trip.running & kept[0] & (trip.step + 1 < bound)
            if fails:
                running &= self.policy.running(self.status)
            following = _Trip(trip.step + 1, running, kept, {n: results[n] for n in uniform})
            return following, self.state(node.body)

        first = _Trip(
            jnp.zeros((), INT64),
            mask & initial[0] & (bound > 0) & self.policy.running(self.status),
            self.shaped_like(outputs, initial),
            {n: initial[n] for n in uniform},
        )
        last: _Trip
        last, after = lax.while_loop(
            lambda carry: jnp.any(carry[0].running), one_trip, (first, self.state(node.body))
        )
        self.restore(after)
        return last.outputs

    def call(self, node: Call, mask: Any, inputs: list[Any]) -> list[Any]:
        self.bind(node.body.params, inputs)
        if not node.catches:
            return self.region(node.body, mask)
        before, was_catching, self.is_catching = self.status.codes, self.is_catching, True
        results = self.region(node.body, mask)
        after, self.is_catching = self.status.codes, was_catching
        self.status = self.status._replace(codes=jnp.where(after == RECOVERING, before, after))
        return [*results, after == RUNNING]

    def map(self, node: Map, mask: Any, inputs: list[Any]) -> list[Any]:
        """Its elements join the lanes that own them. If those are alike, one stands for all."""
        body, differs = node.body, [value in self.varying for value in node.inputs]
        owners = self.lanes if any(differs) else ()
        assert isinstance(node.size, int)
        if not node.size:
            return [jnp.zeros(output.type.sizes, output.type.dtype) for output in node.outputs]
        totals = Totals(LIBRARY, node, *owners)

        def run(state: Carry, part: Callable[..., Any], counts: Any) -> tuple[Carry, list[Any]]:
            (status, totals.sums), shape = state, owners + counts.shape
            totals.siblings, size = counts.size, math.prod(shape)

            def joined(x: Any, param: Var, is_mapped: bool, is_varying: bool) -> Any:
                if not (is_mapped or is_varying):
                    return x
                x = part(x, int(is_varying)) if is_mapped else x[:, None]
                return jnp.broadcast_to(x, shape + param.type.sizes).reshape(
                    size, *param.type.sizes
                )

            columns = [*map(joined, inputs, body.params, node.is_batched, differs)]
            running = mask & self.policy.running(status)
            lanes = ((running[:, None] if owners else running.any()) & counts).reshape(size)
            policy = self.policy.inner(
                body, counts.size, has_owners=bool(owners), is_caught=self.is_catching
            )
            results, inner = stage(body, columns, lanes, policy, totals)
            if can_fail(node):
                status = inherited(status, inner, shape, running, self.is_catching)
            cores = [result.type.sizes for result in body.results]
            stacked = [
                jnp.broadcast_to(x, (size, *core)).reshape(shape + core).swapaxes(0, len(owners))
                for n, (x, core) in enumerate(zip(results, cores, strict=True))
                if n not in node.summed
            ]
            return (status, totals.sums), stacked

        is_own = [a or b for a, b in zip(differs, node.is_batched, strict=True)]
        footprint = analysis.footprint(node, is_own, has_owners=bool(owners), masked=True)
        most = max(chunks.most_lanes(footprint) // math.prod(owners), 1)
        (self.status, totals.sums), stacked = chunks.in_chunks(
            node.size, most, run, (self.status, totals.sums)
        )
        return totals.among([x.swapaxes(0, len(owners)) for x in stacked])
