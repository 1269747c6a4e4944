"""The derivative programs of a map's body, which the hosts' differentiation rules run.

An element has few inputs, so reverse mode is one forward direction for each, weighted by the
cotangents. That needs no tape. A table can have any number of entries, so its gradient is
gathered in *rounds*: each finds the sensitivity to one load, and tells which entry that read.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from loopwise._ir.graph import TRUE, Constant, Node, Region, Value, Var, types_of
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.ops.structured import Branch, Call, Loop
from loopwise._ir.types import FLOAT32, FLOAT64, INT64, DType, Type
from loopwise._ir.verifier import verified
from loopwise._options import Options
from loopwise._trace import shaping
from loopwise._trace.builder import Block, Builder, active, emit
from loopwise._trace.scalars import cast
from loopwise._transforms import tidy
from loopwise._transforms.jvp import inline, push_forward
from loopwise._transforms.tangents import Tangent, or_zero, plus, scaled

_ZERO, _ONE = Constant(0, INT64), Constant(1, INT64)
_MANY = Constant(2**62, INT64)


def build(types: Sequence[Type], body: Callable[..., Sequence[Value]]) -> Region:
    """A closed region, from a function that emits its nodes."""
    params = [Var(type) for type in types]
    with Builder(Options()).activated() as builder:
        region = builder.root.region(params, body(*params))
    return tidy(verified(region))


def _seed(size: int, tangents: dict[int, Value]) -> list[Tangent]:
    return [tangents.get(position) for position in range(size)]


def _sum_dtype(values: Sequence[Value]) -> DType:
    return FLOAT64 if any(value.type.dtype == FLOAT64 for value in values) else FLOAT32


def tangent_program(body: Region, inputs: Sequence[int], results: Sequence[int]) -> Region:
    """(parameters, tangents of those at `inputs`) -> the tangents of those at `results`."""
    size = len(body.params)

    def tangents(*values: Value) -> list[Value]:
        seed = _seed(size, dict(zip(inputs, values[size:], strict=True)))
        outputs, (pushed,) = push_forward(body, values[:size], [seed])
        return [or_zero(pushed[position], outputs[position].type.dtype) for position in results]

    return build(
        [*types_of(body.params), *(body.params[position].type for position in inputs)], tangents
    )


def weighted_sum(body: Region, results: Sequence[int]) -> Region:
    """(parameters, cotangents of those at `results`) -> the sum whose gradient is the pullback."""
    size = len(body.params)

    def total(*values: Value) -> list[Value]:
        outputs, dtype, result = inline(body, values[:size]), _sum_dtype(values[size:]), None
        for position, weight in zip(results, values[size:], strict=True):
            result = plus(result, scaled(cast(weight, dtype), cast(outputs[position], dtype)))
        return [or_zero(result, dtype)]

    return build(
        [*types_of(body.params), *(body.results[position].type for position in results)], total
    )


def gradient_program(objective: Region, inputs: Sequence[int]) -> Region:
    """The partial derivatives of a region's one result, in the scalar parameters at `inputs`."""

    def gradient(*values: Value) -> list[Value]:
        dtypes = [values[position].type.dtype for position in inputs]
        seeds = [
            _seed(len(values), {position: Constant(1, dtype)})
            for position, dtype in zip(inputs, dtypes, strict=True)
        ]
        pairs = zip(push_forward(objective, values, seeds)[1], dtypes, strict=True)
        return [cast(or_zero(pushed[0], dtype), dtype) for pushed, dtype in pairs]

    return build(types_of(objective.params), gradient)


def pullback_program(body: Region, inputs: Sequence[int], results: Sequence[int]) -> Region:
    """(parameters, cotangents of those at `results`) -> the gradients of those at `inputs`."""
    return gradient_program(weighted_sum(body, results), inputs)


def rounds_program(objective: Region, table: int) -> Region:
    """(parameters, round) -> (rounds needed, flat position in the table, term of its gradient).

    An element that loads more often than the table is long takes a round for each entry instead.
    """
    linear = tangent_program(objective, [table], [0])
    tangent_table = linear.params[-1]
    entries = Constant(math.prod(tangent_table.type.sizes), INT64)

    def probed(by_entry: Value, wanted: Value, *values: Value) -> list[Value]:
        stand_in = Var(tangent_table.type)
        block = Block()
        with active().inside(block):
            results = inline(linear, [*values, stand_in])
        probe = _Probe(stand_in, by_entry, wanted)
        return probe.region(block.region([], results), [_ZERO, _ZERO])

    def one_round(*values: Value) -> list[Value]:
        *inputs, number = values
        _, loads, _ = probed(TRUE, _ZERO, *inputs)
        by_entry = emit(op.less_equal, entries, loads)
        term, _, position = probed(by_entry, number, *inputs)
        rounds = emit(op.select, by_entry, entries, loads)
        is_due = emit(op.less, number, rounds)
        position = emit(op.select, is_due, emit(op.select, by_entry, number, position), _ZERO)
        return [rounds, position, emit(op.select, is_due, term, Constant(0, term.type.dtype))]

    return build([*types_of(objective.params), Type(INT64)], one_round)


class _Probe:
    """Replaces a table by 1 at one entry, or at one load, and by 0 elsewhere.

    Its state, which it threads through the graph, is the count of loads so far and the position
    of the one that was hit.
    """

    def __init__(self, table: Var, by_entry: Value, wanted: Value) -> None:
        self.table, self.by_entry, self.wanted = table, by_entry, wanted
        self.builder = active()

    def region(self, region: Region, state: Sequence[Value]) -> list[Value]:
        """Emit the nodes, keeping their variables; return the results and then the state."""
        for node in region.nodes:
            if self.table not in Region([], [node], []).captures():
                self.builder.block.nodes.append(node)
            elif isinstance(node, Apply):
                state = self.load(node, *state)
            else:
                state = self.structured(node, state)
        return [*region.results, *state]

    def load(self, node: Apply, count: Value, hit_at: Value) -> list[Value]:
        position: Value = _ZERO
        for index, size in zip(node.inputs[1:], self.table.type.sizes, strict=True):
            position = emit(op.add, emit(op.multiply, position, Constant(size, INT64)), index)
        is_hit = emit(op.equal, emit(op.select, self.by_entry, position, count), self.wanted)
        choices = (Constant(number, self.table.type.dtype) for number in (1, 0))
        entry = Apply(inputs=[is_hit, *choices], outputs=node.outputs, primitive=op.select)
        self.builder.block.nodes.append(entry)
        return [emit(op.add, count, _ONE), emit(op.select, is_hit, position, hit_at)]

    def nested(self, region: Region, params: Sequence[Var], state: Sequence[Value]) -> Region:
        block = Block()
        with self.builder.inside(block):
            return block.region([*region.params, *params], self.region(region, state))

    def structured(self, node: Node, state: Sequence[Value]) -> Sequence[Value]:
        after = [Var(value.type) for value in state]
        outputs, nodes = [*node.outputs, *after], self.builder.block.nodes
        if isinstance(node, Loop):
            params = [Var(value.type) for value in state]
            body = self.nested(node.body, params, params)
            nodes.append(Loop(inputs=[*node.inputs, *state], outputs=outputs, body=body))
        elif isinstance(node, Branch):
            if_true, if_false = (self.nested(arm, [], state) for arm in node.regions)
            nodes.append(replace(node, outputs=outputs, if_true=if_true, if_false=if_false))
        else:
            assert isinstance(node, Call) and node.catches
            *results, ok = node.outputs
            body = self.nested(node.body, [], state)
            nodes.append(replace(node, outputs=[*results, *after, ok], body=body))
            # What a failed element loaded is lost, so it takes a round for every entry.
            return [emit(op.select, ok, after[0], _MANY), after[1]]
        return after


def rounds_tangent_program(rounds: Region, inputs: Sequence[int]) -> Region:
    """`tangent_program` for a `rounds_program`, whose round stays its last parameter."""
    size, linear = len(rounds.params) - 1, tangent_program(rounds, inputs, [2])

    def one_round(*values: Value) -> list[Value]:
        primals, tangents = [*values[:size], values[-1]], values[size:-1]
        return [*inline(rounds, primals)[:2], *inline(linear, [*primals, *tangents])]

    types = types_of(linear.params)
    return build([*types[:size], *types[size + 1 :], types[size]], one_round)


def rounds_weighted_sum(rounds: Region, table: Type) -> Region:
    """`weighted_sum` for a `rounds_program`, whose cotangent has the type of its table."""

    def total(*values: Value) -> list[Value]:
        *inputs, weights = values
        dtype = _sum_dtype([weights, rounds.results[2]])
        step, so_far, block = Var(Type(INT64)), Var(Type(dtype)), Block()
        with active().inside(block):
            _, position, term = inline(rounds, [*inputs, step])
            indices: list[Value] = []
            for size in reversed([Constant(size, INT64) for size in table.sizes]):
                indices.insert(0, emit(op.fmod, position, size))
                position = emit(op.truncate_divide, position, size)
            weight = cast(shaping.index(weights, *indices), dtype)
            following = emit(op.add, so_far, scaled(weight, cast(term, dtype)))
        count = inline(rounds, [*inputs, _ZERO])[0]
        body = block.region([step, so_far], [TRUE, following])
        return [active().append(Loop(inputs=[count, TRUE, Constant(0, dtype)], body=body))[1]]

    return build([*types_of(rounds.params)[:-1], table], total)
