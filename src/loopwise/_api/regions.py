"""Traces part of a compiled function into a region of its own, to differentiate or repeat."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from loopwise._api import streams
from loopwise._api.results import Results, checked
from loopwise._errors import TraceError
from loopwise._ir.graph import Region, Value, Var
from loopwise._syntax import calls, control
from loopwise._syntax.session import Unreachable, current
from loopwise._trace.builder import Block
from loopwise._trace.scalars import Kind, is_scalar, kind_of
from loopwise._trace.values import from_graph, graph_value, is_numeric, kind_of_any, like
from loopwise._transforms.jvp import inline
from loopwise._transforms.streams import Stream

_WHY = "is differentiated"


@dataclass
class Subprogram:
    """A function's region, which may use enclosing values, and the form of its results."""

    region: Region
    results: Results
    kinds: list[Kind]
    stream: Stream | None = None  # where its draws start, if it has any

    def build(self, values: Sequence[Value]) -> Any:
        pairs = zip(values, self.kinds, strict=True)
        return self.results.build([from_graph(value, kind.weak) for value, kind in pairs])


def is_float(leaf: Any) -> bool:
    """Whether a leaf is something that can be differentiated in."""
    return is_numeric(leaf) and kind_of_any(leaf).is_float


def is_weak(leaf: Any) -> bool:
    return is_scalar(leaf) and kind_of(leaf).weak


def trace_apart(
    name: str, because: str, body: Callable[[], Any], block: Block | None = None
) -> control.Path:
    """Trace `body` into a block of its own. It must leave all that is older as it was."""
    path = control.explore(current(), body, [], block)
    if control.changes_anything(path):
        raise TraceError(
            f"{name} {because}, so it cannot change its caller's variables",
            f"Return the new values instead{', with has_aux=True if need be' * (because == _WHY)}.",
        )
    return path


def subprogram(path: control.Path, params: Sequence[Var]) -> Subprogram:
    """Of a path that ends with a `checked` result."""
    results, numbers = Results.of(path.result)
    with current().inside(path.block):
        values = list(map(graph_value, numbers))
    return Subprogram(path.block.region(params, values), results, list(map(kind_of_any, numbers)))


def trace_region(
    name: str,
    function: Callable[..., Any],
    examples: Sequence[Any],
    because: str = _WHY,
    *,
    rule_of: Subprogram | None = None,
) -> Subprogram:
    """Call `function` on new variables like `examples`. If it always fails, this does.

    One that is differentiated draws as if it ran here, on the examples.
    """
    inputs = list(map(graph_value, examples))
    params = [Var(value.type) for value in inputs]
    current().dependencies.update(
        (param, [value]) for param, value in zip(params, inputs, strict=True)
    )

    def body() -> Any:
        return checked(name, function(*map(like, examples, params)))

    path = trace_apart(name, because, body)
    if not path.is_reachable:
        region = path.block.region(params, []).closed()
        inline(region, [*inputs, *region.params[len(params) :]])
        raise Unreachable
    traced = subprogram(path, params)
    if rule_of:
        traced.region = streams.in_rule(traced.region, rule_of.stream)
    elif because == _WHY:
        traced.region, traced.stream = streams.in_line(traced.region, inputs)
    return traced


def call_on_copies(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call with arguments that were rebuilt for the region, and so are its own to change."""
    return calls.call(function, current().heap.adopt(tuple(args)), kwargs)
