"""Traces a function into a program, or into the program that is calling it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loopwise._api.parameters import Arguments, Parameters, Role
from loopwise._api.precision import cast_floats, result_dtype
from loopwise._errors import Location, TraceError
from loopwise._hosts.numpy import native_dtype
from loopwise._ir.graph import Region, Value, Var
from loopwise._ir.ops.structured import Map
from loopwise._ir.types import DType, Type
from loopwise._ir.verifier import verified
from loopwise._options import Options
from loopwise._syntax import calls, control
from loopwise._syntax.guards import Reads
from loopwise._syntax.objects import IRRELEVANT, usable
from loopwise._syntax.outside import History, Numbers
from loopwise._syntax.session import Session, Unreachable, current, with_retries
from loopwise._trace.comparisons import where
from loopwise._trace.conversions import astype
from loopwise._trace.scalars import (
    Kind,
    cast,
    computed_as,
    describe_type,
    is_scalar,
    kind_of,
    value_of,
    wrap,
)
from loopwise._trace.table import Table
from loopwise._transforms import optimise
from loopwise._trees import Layout, Structure, flatten, is_record, map_leaves, split


@dataclass(frozen=True)
class Results:
    """The form of a function's results. Each leaf is an output, or else a fixed string or None."""

    structure: Structure
    fixed: dict[int, str | None]

    def build(self, outputs: Sequence[Any]) -> Any:
        leaves = list(outputs)
        for position, value in self.fixed.items():
            leaves.insert(position, value)
        return self.structure.build(iter(leaves))


@dataclass(frozen=True)
class Trace:
    program: Region  # one map
    results: Results
    reads: Reads


class Request(NamedTuple):
    """What a call asks for, beyond its arguments."""

    options: Options
    reports_success: bool  # as `attempt` does
    out_types: tuple[Any, ...]  # scalar types, since a dtype compares equal to `None`

    @property
    def out_dtypes(self) -> list[DType | None]:
        return [each and np.dtype(each) for each in self.out_types]


def trace(
    function: Any, name: str, arguments: Arguments, request: Request, history: History
) -> tuple[Trace, list[Any]]:
    """Return the trace, and the hidden arguments for this call."""

    def attempt(session: Session) -> tuple[Trace, list[Any]]:
        if code := getattr(function, "__code__", None):
            session.origin = Location(code.co_filename, code.co_firstlineno, name, "")
        return _trace_map(
            session, function, name, arguments, request
        ), session.outside.hidden_values

    return with_retries(attempt, request.options, history)


def _trace_map(
    session: Session, function: Any, name: str, arguments: Arguments, request: Request
) -> Trace:
    outside, compute_dtype = session.outside, request.options.compute_dtype
    params = [Var(Type(native_dtype(array))) for array in arguments.arrays]
    floats = [Kind(param.type.dtype) for param in params if param.type.dtype.kind == "f"]
    scalars = [wrap(cast(param, computed_as(param.type.dtype))) for param in params]
    roots = zip(
        [*arguments.roots, function], [*arguments.root_numbers, Numbers.WATCHED], strict=True
    )
    *others, callee = [outside.root(position, *root) for position, root in enumerate(roots)]
    args, kwargs = arguments.rebuild(
        cast_floats(scalars, compute_dtype, []), map(outside.settle, others)
    )

    def body() -> Any:
        result, ok = _run(name, lambda: calls.call(callee, args, kwargs), request.options)
        return (result, ok) if request.reports_success else result

    path = control.explore(session, body, [], session.root)
    if not path.is_reachable:  # every element raises, so any result that fits `out` will do
        placeholders: list[Any] = [np.False_ for _ in request.out_dtypes] or [math.nan]
        placeholder = placeholders[0] if len(placeholders) == 1 else tuple(placeholders)
        path.result = (placeholder, False) if request.reports_success else placeholder
    leaves, structure = flatten(path.result)
    fixed = {n: leaf for n, leaf in enumerate(leaves) if isinstance(leaf, str | None)}
    values = [value_of(leaf) for n, leaf in enumerate(leaves) if n not in fixed]
    floats += outside.argument_floats
    values = [cast(v, result_dtype(v.type.dtype, floats, compute_dtype)) for v in values]
    values = _cast_for_out(values, request)

    inputs = [Var(param.type.batched()) for param in params] + [Var(v.type) for v in outside.hidden]
    node = Map(inputs=inputs, body=session.root.region([*params, *outside.hidden], values))
    program = verified(Region(inputs, [node], node.define_outputs()))
    return Trace(optimise(program), Results(structure, fixed), outside.reads)


def _cast_for_out(values: list[Value], request: Request) -> list[Value]:
    dtypes = [value.type.dtype for value in values[: len(values) - request.reports_success]]
    check_out(dtypes, request.out_dtypes)
    given = [
        v if d is None else cast(v, d) for v, d in zip(values, request.out_dtypes, strict=False)
    ]
    return given + values[len(given) :]


def check_out(results: Sequence[DType], out: Sequence[DType | None]) -> None:
    if out and len(out) != len(results):
        raise ValueError(f"'out' holds {len(out)} arrays, but there are {len(results)} results")
    for own, given in zip(results, out, strict=False):
        if given is not None and not np.can_cast(own, given, "same_kind"):
            raise TypeError(f"'out' has dtype {given}, which cannot hold a {own} result")


def _run(name: str, call: Callable[[], Any], options: Options) -> tuple[Any, Any]:
    """The result and whether the element succeeded, under the current `on_error`."""
    if options.on_error == "raise":
        return _as_result(name, call()), True
    result, ok = control.catching(name, lambda: _as_result(name, call()))

    def or_nan(leaf: Any) -> Any:
        if not is_scalar(leaf):
            return leaf
        kind = kind_of(leaf)
        return where(ok, leaf, kind.type(math.nan if kind.is_float else 0))

    return map_leaves(or_nan, math.nan if result is IRRELEVANT else result), ok


def _as_result(name: str, value: Any) -> Any:
    """Check a result, and read the fields of any record in it that came from outside."""
    outside = current().outside
    if is_record(value) and outside.holds(value):
        fields = outside.items(value)
        value = Layout(type(value), tuple(fields)).build(fields.values())
    if parts := split(value):
        return parts[0].build([_as_result(name, child) for child in parts[1]])
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if is_scalar(value):
        value_of(value)  # a Python integer may be too large
    elif not isinstance(usable(value), str | None):
        raise TraceError(
            f"{name} returns {describe_type(value)}",
            "Return real numbers, alone or in tuples, lists, dicts or dataclasses.",
        )
    return value


def inline(
    function: Any,
    name: str,
    parameters: Parameters,
    settings: Mapping[str, Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    has_receiver: bool,
    reports_success: bool,
) -> Any:
    """Trace a call from one compiled function to another, under the callee's own settings."""
    session = current()
    caller = session.options
    compute_dtype, floats = settings.get("compute_dtype"), list[Kind]()
    roles = dict(zip(parameters.names, parameters.roles_given(has_receiver), strict=True))

    def passed(parameter: str, value: Any) -> Any:
        role = roles.get(parameter, Role.SHARED)
        is_array = isinstance(value, list | Table) or getattr(value, "ndim", 0) > 0
        if role is Role.BATCHED and is_array:
            raise TraceError(
                f"{name} is called on an array or a list inside a compiled function",
                f"Loop over it, or name {parameter!r} in shared=.",
            )
        return (
            cast_floats(value, compute_dtype, floats)
            if role in (Role.BATCHED, Role.SHARED)
            else value
        )

    args = [passed(parameters.name_at(position), value) for position, value in enumerate(args)]
    kwargs = {parameter: passed(parameter, value) for parameter, value in kwargs.items()}
    session.options = caller._replace(**settings)
    try:
        if reports_success or settings.get("on_error") == "nan":
            session.options = session.options._replace(on_error="nan")
            result, ok = _run(name, lambda: calls.call(function, args, kwargs), session.options)
        else:
            result = _under_own_checks(session, lambda: calls.call(function, args, kwargs))
    finally:
        session.options = caller

    def cast_back(leaf: Any) -> Any:
        if not is_scalar(leaf) or not kind_of(leaf).is_float:
            return leaf
        return astype(leaf, result_dtype(kind_of(leaf).dtype, floats, compute_dtype))

    if compute_dtype is not None:
        result = map_leaves(cast_back, result)
    return (result, ok) if reports_success else result


def _under_own_checks(session: Session, call: Callable[[], Any]) -> Any:
    """An exception on a concrete path must become a check while the callee's options hold."""
    try:
        return call()
    except Exception as error:
        if not session.is_run_time(error):
            raise
        session.fail_with(error)
        raise Unreachable from None
