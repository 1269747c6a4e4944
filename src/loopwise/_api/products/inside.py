"""`jvp` and `vjp` inside compiled code, where everything is a scalar or a table."""

from collections.abc import Callable
from typing import Any

from loopwise._api.products.matching import TANGENTS, for_numbers, matched, no_tangent
from loopwise._api.regions import call_on_copies, differentiate, input_of, is_float, trace_region
from loopwise._api.results import localised
from loopwise._errors import TraceError
from loopwise._ir.graph import Constant, Value
from loopwise._ir.types import Type
from loopwise._trace.scalars import cast, convert, describe_type, kind_of, wrap
from loopwise._trace.table import Table
from loopwise._transforms.tangents import or_zero, plus, scaled
from loopwise._trees import flatten


def _traced_call(function: Any, primals: tuple[Any, ...]) -> tuple[Any, list[Any], Any]:
    """The traced function, the leaves of the primals, and their structure."""
    leaves, structure = flatten(localised(primals))

    def call(*variables: Any) -> Any:
        given = iter(variables)
        args = structure.build(next(given) if is_float(leaf) else leaf for leaf in leaves)
        return call_on_copies(function, args, {})

    name = getattr(function, "__name__", "the function")
    return trace_region(name, call, list(filter(is_float, leaves))), leaves, structure


def jvp(function: Any, primals: tuple[Any, ...], tangents: Any) -> tuple[Any, Any]:
    traced, leaves, _ = _traced_call(function, primals)
    given = matched(TANGENTS, localised(primals), localised(tangents), lambda node: False)
    direction: list[Value | None] = []
    for leaf, tangent in zip(leaves, given, strict=True):
        if not is_float(leaf):
            if tangent is not None:
                raise no_tangent(describe_type(leaf), "a primal")
        elif tangent is None:
            direction.append(None)
        elif not isinstance(leaf, Table):
            direction.append(convert(tangent, kind_of(leaf).dtype))
        elif getattr(tangent, "shape", None) == leaf.shape:
            direction.append(input_of(tangent if isinstance(tangent, Table) else Table.of(tangent)))
        else:
            raise TypeError(f"the tangent of an array must be one of its shape, {leaf.shape}")
    values, (pushed,) = differentiate(traced, list(filter(is_float, leaves)), [direction])
    changes = [
        wrap(or_zero(tangent, Type(kind.dtype)), kind.weak) if kind.is_float else None
        for tangent, kind in zip(pushed, traced.kinds, strict=True)
    ]
    return traced.build(values), traced.results.build(changes, with_fixed=False)


def vjp(function: Any, primals: tuple[Any, ...]) -> tuple[Any, Callable[[Any], Any]]:
    traced, leaves, structure = _traced_call(function, primals)
    inputs = list(filter(is_float, leaves))
    if any(isinstance(leaf, Table) for leaf in inputs):
        raise TraceError(
            "inside compiled code, vjp cannot give the gradient of an array",
            "Close over the array, or use lw.grad.",
        )
    units = [Constant(1, kind_of(leaf).dtype) for leaf in inputs]
    directions = [
        [unit if m == n else None for m in range(len(units))] for n, unit in enumerate(units)
    ]
    values, columns = differentiate(traced, inputs, directions)
    result = traced.build(values)

    def pullback(cotangent: Any) -> Any:
        weights = list(for_numbers(traced.results, result, localised(cotangent)))
        gradients = []
        for leaf, column in zip(inputs, columns, strict=True):
            kind, total = kind_of(leaf), None
            for weight, slope in zip(weights, column, strict=True):
                if weight is not None and slope is not None:
                    term = scaled(convert(weight, slope.type.dtype), slope)
                    total = plus(total, cast(term, kind.dtype))
            gradients.append(wrap(or_zero(total, Type(kind.dtype)), kind.weak))
        given = iter(gradients)
        return structure.build(next(given) if is_float(leaf) else None for leaf in leaves)

    return result, pullback
