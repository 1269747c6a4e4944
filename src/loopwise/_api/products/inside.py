"""`jvp` and `vjp` inside compiled code."""

from collections.abc import Callable
from typing import Any

from loopwise._api.products.matching import TANGENTS, for_numbers, matched, no_tangent
from loopwise._api.regions import Subprogram, call_on_copies, is_float, is_weak, trace_region
from loopwise._api.results import localised
from loopwise._ir.graph import Value
from loopwise._ir.types import Type
from loopwise._trace.scalars import describe_type
from loopwise._trace.values import converted, from_graph, graph_value, shape_of
from loopwise._transforms import tidy
from loopwise._transforms.jvp import inline, push_forward
from loopwise._transforms.reverse import pull_back
from loopwise._transforms.reverse.residuals import unchecked
from loopwise._transforms.tangents import Tangent, or_zero
from loopwise._trees import flatten


class _Call:
    """A function traced in the float leaves of its primals, which its `inputs` start with."""

    def __init__(self, function: Any, primals: tuple[Any, ...]) -> None:
        self.leaves, self.structure = flatten(localised(primals))
        self.floats = list(filter(is_float, self.leaves))

        def call(*variables: Any) -> Any:
            given = iter(variables)
            args = self.structure.build(next(given) if is_float(x) else x for x in self.leaves)
            return call_on_copies(function, args, {})

        name = getattr(function, "__name__", "the function")
        self.traced: Subprogram = trace_region(name, call, self.floats)
        region = self.traced.region.closed()
        self.inputs = [*map(graph_value, self.floats), *region.params[len(self.floats) :]]
        self.region = tidy(region)


def _change(name: str, given: Any, type: Type) -> Tangent:
    if given is None:
        return None
    if shape_of(given) != type.shape:
        raise ValueError(f"{name} has shape {shape_of(given)}, where {type.shape} is needed")
    return converted(given, type.dtype)


def jvp(function: Any, primals: tuple[Any, ...], tangents: Any) -> tuple[Any, Any]:
    call = _Call(function, primals)
    given = matched(TANGENTS, localised(primals), localised(tangents), lambda node: False)
    direction: list[Tangent] = []
    for leaf, tangent in zip(call.leaves, given, strict=True):
        if is_float(leaf):
            direction.append(_change("a tangent", tangent, call.inputs[len(direction)].type))
        elif tangent is not None:
            raise no_tangent(describe_type(leaf), "a primal")
    direction += [None] * (len(call.inputs) - len(direction))
    values, (pushed,) = push_forward(call.region, call.inputs, [direction])
    changes = [
        from_graph(or_zero(tangent, value.type), kind.weak) if kind.is_float else None
        for tangent, value, kind in zip(pushed, values, call.traced.kinds, strict=True)
    ]
    return call.traced.build(values), call.traced.results.build(changes, with_fixed=False)


def vjp(function: Any, primals: tuple[Any, ...]) -> tuple[Any, Callable[[Any], Any]]:
    call = _Call(function, primals)
    values = inline(call.region, call.inputs)
    form = call.traced.build(values)  # the caller may change the one that it gets

    def weight(given: Any, value: Value) -> Tangent:
        if given is not None and value.type.dtype.kind != "f":
            return None
        return _change("the cotangent", given, value.type)

    def pullback(cotangent: Any) -> Any:
        weights = map(weight, for_numbers(call.traced.results, form, localised(cotangent)), values)
        wanted = range(len(call.floats))
        _, gradients = pull_back(unchecked(call.region), call.inputs, wanted, list(weights))
        found = map(from_graph, gradients, map(is_weak, call.floats))
        return call.structure.build(next(found) if is_float(x) else None for x in call.leaves)

    return call.traced.build(values), pullback
