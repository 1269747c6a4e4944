"""The derivative programs of a map's body, which the hosts' differentiation rules run."""

from collections.abc import Sequence

from loopwise._ir.graph import Region, Value, types_of
from loopwise._ir.types import Type
from loopwise._ir.verifier import verified
from loopwise._transforms import tidy
from loopwise._transforms.jvp import push_forward
from loopwise._transforms.reverse import pull_back
from loopwise._transforms.structures import Body, closed_region
from loopwise._transforms.tangents import Tangent, or_zero


def build(types: Sequence[Type], body: Body) -> Region:
    """A closed region, from a function that emits its nodes."""
    return tidy(verified(closed_region(types, body)))


def _placed(size: int, positions: Sequence[int], values: Sequence[Value]) -> list[Tangent]:
    return list(map(dict(zip(positions, values, strict=True)).get, range(size)))


def tangent_program(body: Region, inputs: Sequence[int], results: Sequence[int]) -> Region:
    """(parameters, tangents of those at `inputs`) -> the tangents of those at `results`."""
    size = len(body.params)

    def tangents(*values: Value) -> list[Value]:
        direction = _placed(size, inputs, values[size:])
        outputs, (pushed,) = push_forward(body, values[:size], [direction])
        return [or_zero(pushed[position], outputs[position].type) for position in results]

    return build(types_of([*body.params, *(body.params[n] for n in inputs)]), tangents)


def pullback_program(body: Region, inputs: Sequence[int], results: Sequence[int]) -> Region:
    """(parameters, cotangents of those at `results`) -> the gradients of those at `inputs`."""
    size = len(body.params)

    def gradients(*values: Value) -> list[Value]:
        weights = _placed(len(body.results), results, values[size:])
        return pull_back(body, values[:size], inputs, weights)[1]

    return build(types_of([*body.params, *(body.results[n] for n in results)]), gradients)
