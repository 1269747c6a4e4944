"""Reverse-mode differentiation. The result is ordinary graph, and can be differentiated again."""

import functools
from collections.abc import Sequence

from loopwise._ir.graph import Region, Value, types_of
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import Call, Dual, Loop
from loopwise._trace.builder import active
from loopwise._trace.scalars import cast
from loopwise._transforms import tidy
from loopwise._transforms.jvp import inline, push_forward
from loopwise._transforms.reverse import curvature, forward, sweep
from loopwise._transforms.structures import closed_region
from loopwise._transforms.tangents import Tangent, dot


def pull_back(
    region: Region, inputs: Sequence[Value], wanted: Sequence[int], weights: Sequence[Tangent]
) -> tuple[list[Value], list[Value]]:
    """Emit a copy of a closed region; return its results, and the gradients of some inputs.

    `weights` has a cotangent, or `None`, for each result.
    """
    if curvature.needs_directions(region, weights):
        # Only a sweep shows the rules their cotangents, which they check.
        return curvature.gradient(_swept, region, inputs, wanted, weights)
    loops = [node for node in region.walk() if isinstance(node, Loop)]
    wants_tape = any(loop.reversal.gradient in ("bounded", "checkpointed") for loop in loops)
    if not wants_tape and forward.suits(region, [inputs[position] for position in wanted]):
        return forward.gradients(region, inputs, wanted, weights, op.scale)
    return _swept(region, inputs, wanted, weights)


def _swept(
    region: Region, inputs: Sequence[Value], wanted: Sequence[int], weights: Sequence[Tangent]
) -> tuple[list[Value], list[Value]]:
    weighted = [position for position, weight in enumerate(weights) if weight]
    operands = [*inputs, *filter(None, weights)]

    def both_ways(*values: Value) -> list[Value]:
        given = dict(zip(weighted, values[len(inputs) :], strict=True))
        own = [given.get(position) for position in range(len(weights))]
        results, gradients = sweep.gradients(region, values[: len(inputs)], wanted, own)
        return [
            *results,
            *(cast(x, inputs[n].type.dtype) for x, n in zip(gradients, wanted, strict=True)),
        ]

    body = tidy(closed_region(types_of(operands), both_ways))
    outputs: list[Value]
    if any(isinstance(node, Loop) for node in region.walk()):
        dual = Dual(functools.partial(_dual, region, body, wanted, weighted))
        outputs = list(active().append(Call(inputs=operands, name="reverse", body=body, rule=dual)))
    else:
        outputs = inline(body, operands)
    return outputs[: len(weights)], outputs[len(weights) :]


def _dual(
    region: Region,
    both_ways: Region,
    wanted: Sequence[int],
    weighted: Sequence[int],
    positions: Sequence[int],
) -> Region:
    """Weighting a gradient by `u` is weighting the tangent along `u` by the cotangents."""
    size, count = len(region.params), len(region.results)

    def total(*values: Value) -> list[Value]:
        cotangents = values[size : len(both_ways.params)]
        weights = dict(zip(positions, values[len(both_ways.params) :], strict=True))
        along = {position: weights.get(n) for n, position in enumerate(wanted, count)}
        results, (pushed,) = push_forward(
            region, values[:size], [list(map(along.get, range(size)))]
        )
        factors = [*map(weights.get, range(count)), *cotangents]
        return [dot(factors, [*results, *(pushed[n] for n in weighted)], op.weigh)]

    types = types_of([*both_ways.params, *(both_ways.results[n] for n in positions)])
    return tidy(closed_region(types, total))
