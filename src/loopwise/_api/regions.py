"""Traces part of a compiled function into a region of its own, which can be differentiated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from loopwise._api.results import Results, checked
from loopwise._errors import TraceError
from loopwise._ir.graph import Region, Value, Var
from loopwise._syntax import calls, control
from loopwise._syntax.session import Unreachable, current
from loopwise._trace.scalars import Kind, Scalar, is_scalar, kind_of, value_of, wrap
from loopwise._trace.table import Table
from loopwise._transforms import tidy
from loopwise._transforms.jvp import Direction, inline, push_forward
from loopwise._transforms.tangents import Tangent


@dataclass
class Subprogram:
    """A function's region, which may use enclosing values, and the form of its results."""

    region: Region
    results: Results
    kinds: list[Kind]

    def build(self, values: Sequence[Value]) -> Any:
        pairs = zip(values, self.kinds, strict=True)
        return self.results.build([wrap(value, kind.weak) for value, kind in pairs])


def is_float(leaf: Any) -> bool:
    """Whether a leaf is something that can be differentiated in."""
    kind = leaf.kind if isinstance(leaf, Table) else kind_of(leaf) if is_scalar(leaf) else None
    return bool(kind and kind.is_float)


def input_of(leaf: Scalar | Table) -> Value:
    if not isinstance(leaf, Table):
        return value_of(leaf)
    if not leaf.is_whole:
        raise leaf.refusal("differentiating in a part of it")
    return leaf.var


def trace_region(
    name: str, function: Callable[..., Any], examples: Sequence[Scalar | Table]
) -> Subprogram:
    """Call `function` on new variables like `examples`. If it always fails, this does."""
    session = current()
    inputs = [input_of(example) for example in examples]
    params = [Var(value.type) for value in inputs]
    session.dependencies.update(
        (param, [value]) for param, value in zip(params, inputs, strict=True)
    )

    def body() -> Any:
        args = [
            Table(param, like.kind) if isinstance(like, Table) else wrap(param, kind_of(like).weak)
            for param, like in zip(params, examples, strict=True)
        ]
        results, numbers = Results.of(checked(name, function(*args)))
        return results, list(map(kind_of, numbers)), list(map(value_of, numbers))

    path = control.explore(session, body, [])
    if control.changes_anything(path):
        raise TraceError(
            f"{name} is differentiated, so it cannot change its caller's variables",
            "Return the new values instead, with has_aux=True if need be.",
        )
    if not path.is_reachable:
        region = path.block.region(params, []).closed()
        inline(region, [*inputs, *region.params[len(params) :]])
        raise Unreachable
    results, kinds, values = path.result
    return Subprogram(path.block.region(params, values), results, kinds)


def call_on_copies(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call with arguments that were rebuilt for the region, and so are its own to change."""
    return calls.call(function, current().heap.adopt(tuple(args)), kwargs)


def differentiate(
    traced: Subprogram, examples: Sequence[Scalar | Table], directions: Sequence[Direction]
) -> tuple[list[Value], list[list[Tangent]]]:
    """Emit a traced region, at `examples`, with its tangents in each direction."""
    region = traced.region.closed()
    captures = region.params[len(examples) :]
    padded = [[*direction, *[None] * len(captures)] for direction in directions]
    return push_forward(tidy(region), [*map(input_of, examples), *captures], padded)
