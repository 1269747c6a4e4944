"""Stages a map's body as operations on the whole batch, with a mask of the lanes that count.

A value that varies has the batch's shape, and one that the running lanes share has its own.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from loopwise._backends.xla.namespace import JAX
from loopwise._backends.xla.status import RECOVERING, RUNNING, Quiet, Status
from loopwise._codegen.uniformity import varying_values
from loopwise._ir.flow import cost
from loopwise._ir.graph import Node, Region, Undefined, Value, Var
from loopwise._ir.ops import arrays
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Check, Loop, can_fail
from loopwise._ir.types import FLOATS, INT64

# A `cond` splits XLA's fused loops, which costs more than running a small arm regardless.
_WORTH_SKIPPING = 100


def stage(
    body: Region, batched: Sequence[Any], shared: Sequence[Any], mask: Any, policy: Quiet
) -> tuple[list[Any], Status]:
    """The results, in the shape of `mask`, and who failed. It needs 64-bit types enabled."""
    stager = _Stager(body, body.params[: len(batched)], policy, policy.start(mask.shape))
    stager.bind(body.params, [*batched, *shared])
    results = stager.region(body, mask)
    return [jnp.broadcast_to(result, mask.shape) for result in results], stager.status


def _opaque(x: Any, shape: tuple[int, ...]) -> Any:
    """Hide a float from XLA's algebra, in which `(x + 1) - 1` is `x` and `49 / 49` is below 1.

    Only the CPU's compiler drops barriers before it fuses; elsewhere they would cost too much.
    """
    if jax.default_backend() != "cpu":
        return x
    return lax.optimization_barrier(jnp.broadcast_to(x, shape))


class _Trip(NamedTuple):
    step: Any
    running: Any
    outputs: list[Any]  # as each lane left them
    uniform: dict[int, Any]  # by output: carried values that only differ once lanes have left


class _Stager:
    def __init__(self, body: Region, varying: Iterable[Var], policy: Quiet, status: Status) -> None:
        self.varying = varying_values(body, varying)
        self.policy, self.status = policy, status
        self.values: dict[Var, Any] = {}

    def __getitem__(self, value: Value) -> Any:
        return self.values[value] if isinstance(value, Var) else jnp.asarray(value.value)

    def shape(self, var: Var) -> tuple[int, ...]:
        return self.status.codes.shape if var in self.varying else var.type.sizes

    def shaped_like(self, variables: Sequence[Var], arrays: Sequence[Any]) -> list[Any]:
        pairs = zip(variables, arrays, strict=True)
        return [jnp.broadcast_to(array, self.shape(var)) for var, array in pairs]

    def bind(self, variables: Sequence[Var], arrays: Sequence[Any]) -> None:
        self.values.update(zip(variables, self.shaped_like(variables, arrays), strict=True))

    def region(self, region: Region, mask: Any) -> list[Any]:
        for node in region.nodes:
            self.bind(node.outputs, self.node(node, mask, [self[value] for value in node.inputs]))
        return [self[result] for result in region.results]

    def node(self, node: Node, mask: Any, inputs: list[Any]) -> Sequence[Any]:
        match node:
            case Apply():
                return [self.apply(node, inputs)]
            case Branch() if node.inputs[0] in self.varying:
                return self.divergent_branch(node, mask, *inputs)
            case Branch():
                return self.cond(inputs[0], *(self.arm(node, arm, mask) for arm in node.regions))
            case Loop():
                return self.loop(node, mask, *inputs)
            case Check():
                failing = mask & ~inputs[0] & (self.status.codes == RUNNING)
                self.status = self.policy.fail(self.status, node, failing, inputs[1:])
                return []
        assert isinstance(node, Call)
        return (self.catching_call if node.catches else self.call)(node, mask, inputs)

    def apply(self, node: Apply, inputs: list[Any]) -> Any:
        if not node.fast_math and node.primitive is not arrays.index:
            shape = self.shape(node.outputs[0])
            inputs = [_opaque(x, shape) if x.dtype in FLOATS else x for x in inputs]
        return node.primitive.evaluate(JAX, *inputs, **node.params)

    def arm(self, node: Branch, arm: Region, mask: Any) -> Callable[[], list[Any]]:
        return lambda: self.shaped_like(node.outputs, self.region(arm, mask))

    def cond(self, condition: Any, *arms: Callable[[], list[Any]]) -> list[Any]:
        before = self.status

        def run(arm: Callable[[], list[Any]]) -> tuple[list[Any], Status]:
            self.status = before
            return arm(), self.status

        results: list[Any]
        results, self.status = lax.cond(condition, lambda: run(arms[0]), lambda: run(arms[1]))
        return results

    def divergent_branch(self, node: Branch, mask: Any, condition: Any) -> list[Any]:
        def zeros() -> list[Any]:
            return [jnp.zeros(self.shape(output), output.type.dtype) for output in node.outputs]

        def if_needed(arm: Region, takers: Any) -> list[Any]:
            run = self.arm(node, arm, takers)
            if cost(arm.nodes) < _WORTH_SKIPPING:
                return run()
            return self.cond(jnp.any(takers & (self.status.codes == RUNNING)), run, zeros)

        if_true = if_needed(node.if_true, mask & condition)
        if_false = if_needed(node.if_false, mask & ~condition)

        def merged(n: int) -> Any:
            if isinstance(node.if_true.results[n], Undefined):
                return if_false[n]
            if isinstance(node.if_false.results[n], Undefined):
                return if_true[n]
            return jnp.where(condition, if_true[n], if_false[n])

        return [merged(n) for n in range(len(node.outputs))]

    def loop(self, node: Loop, mask: Any, bound: Any, *initial: Any) -> list[Any]:
        """`initial` is the wish to go on, and then the carried values."""
        params, outputs, fails = node.body.params, node.outputs, can_fail(node)
        uniform = [n for n in range(1, len(params)) if params[n] not in self.varying]

        def one_trip(state: tuple[_Trip, Status]) -> tuple[_Trip, Status]:
            trip, self.status = state
            carried = [trip.uniform.get(n, trip.outputs[n]) for n in range(1, len(params))]
            self.bind(params, [trip.step, *carried])
            results = self.region(node.body, trip.running)
            kept = [
                jnp.where(trip.running, new, old) if output in self.varying else new
                for output, new, old in zip(outputs, results, trip.outputs, strict=True)
            ]
            running = trip.running & kept[0] & (trip.step + 1 < bound)
            if fails:
                running &= self.policy.running(self.status)
            return _Trip(
                trip.step + 1, running, kept, {n: results[n] for n in uniform}
            ), self.status

        first = _Trip(
            jnp.zeros((), INT64),
            mask & initial[0] & (bound > 0) & self.policy.running(self.status),
            self.shaped_like(outputs, initial),
            {n: initial[n] for n in uniform},
        )
        last: _Trip
        last, self.status = lax.while_loop(
            lambda state: jnp.any(state[0].running), one_trip, (first, self.status)
        )
        return last.outputs

    def call(self, node: Call, mask: Any, inputs: list[Any]) -> list[Any]:
        """Its body may be shared with other calls, for which other parameters vary."""
        pairs = zip(node.body.params, node.inputs, strict=True)
        varying = [param for param, value in pairs if value in self.varying]
        inner = _Stager(node.body, varying, self.policy, self.status)
        inner.bind(node.body.params, inputs)
        results = inner.region(node.body, mask)
        self.status = inner.status
        return results

    def catching_call(self, node: Call, mask: Any, inputs: list[Any]) -> list[Any]:
        before = self.status.codes
        self.bind(node.body.params, inputs)
        results = self.region(node.body, mask)
        after = self.status.codes
        self.status = self.status._replace(codes=jnp.where(after == RECOVERING, before, after))
        return [*results, after == RUNNING]
