"""From a map's body to a *loop program*: scalars, loops, branches, and the nodes of `memory`."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from loopwise._codegen.lowering.arrays import Array, View
from loopwise._codegen.lowering.fills import without_idle_fills
from loopwise._codegen.lowering.guards import unguarded
from loopwise._codegen.lowering.hoisting import hoist
from loopwise._codegen.lowering.pressure import depth_first
from loopwise._codegen.lowering.regions import Lowering
from loopwise._codegen.lowering.repeats import with_repeats_in_loops
from loopwise._codegen.lowering.unrolling import unroll
from loopwise._codegen.memory import MEMORY
from loopwise._ir.graph import Region, Value, Var
from loopwise._ir.ops.structured import Map
from loopwise._ir.types import FLOAT64, Shape, Type
from loopwise._math import composition
from loopwise._transforms.prune import prune
from loopwise._transforms.reciprocals import reciprocal_quotients
from loopwise._transforms.recurrences import carry_repeats
from loopwise._transforms.simplify import simplify
from loopwise._transforms.sink import sink


class LoopProgram(NamedTuple):
    """A scalar is passed as it is, and a core as a memory.

    The body's parameters are the map's inputs, then the cores among its stacked results, and then
    its totals, which are packed float64. The body's results are the stacked scalars.
    """

    body: Region
    batched: list[Type]
    shared: list[Type]
    cores: list[Type]
    totals: list[Type]  # as the results that they become

    def split(self, params: Sequence[Var]) -> list[list[Var]]:
        """Into those four groups."""
        rest = iter(params)
        groups = self.batched, self.shared, self.cores, self.totals
        return [[next(rest) for _ in group] for group in groups]


def loop_program(node: Map, strides: Sequence[Shape], *, has_blas: bool) -> LoopProgram:
    """`strides` are those of each core among the inputs and stacked results; none if all packed."""
    node = replace(node, body=unroll(node))
    lowering, layouts, params = Lowering(node.body, has_blas=has_blas), iter(strides), []

    def core(type: Type) -> View:
        params.append(Var(MEMORY))
        return View.of(params[-1], type.dtype, type.sizes, next(layouts, None))

    inputs: list[Value | Array] = []
    for param in node.body.params:
        if param.type.shape:
            inputs.append(core(param.type))
        else:
            params.append(Var(param.type))
            inputs.append(params[-1])
    stacked = [x for position, x in enumerate(node.body.results) if position not in node.summed]
    targets = [core(result.type) if result.type.shape else None for result in stacked]
    totals = [node.body.results[position].type for position in node.summed]
    for position, type in zip(node.summed, totals, strict=True):
        lowering.totals[position] = core(Type(FLOAT64, type.shape))
    results = lowering.region(replace(node.body, results=stacked), inputs, targets)

    types, count = [param.type for param in node.body.params], sum(node.is_batched)
    cores = [result.type for result in stacked if result.type.shape]
    body = prune(without_idle_fills(prune(Region(params, lowering.w.nodes, results))))
    body = with_repeats_in_loops(body)
    return LoopProgram(body, types[:count], types[count:], cores, totals)


def expand(body: Region) -> Region:
    """Leave only the primitives that CPUs have instructions for."""
    body = sink(unguarded(carry_repeats(body)))
    compose = functools.partial(composition, by_reciprocal=reciprocal_quotients(body))
    return depth_first(hoist(prune(simplify(body, expand=compose))))
