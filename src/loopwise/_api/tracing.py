"""Traces a function into a program, or into the program that is calling it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loopwise._api.parameters import Arguments, Parameters, Role
from loopwise._api.precision import cast_floats, result_dtype
from loopwise._api.results import Results, checked
from loopwise._api.signatures import by_position
from loopwise._backends.kernel import Kernel, Label
from loopwise._backends.native import target
from loopwise._errors import TraceError
from loopwise._ir.graph import Region, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import DType, Type
from loopwise._ir.verifier import verified
from loopwise._options import Options
from loopwise._syntax import calls, control
from loopwise._syntax.guards import Reads
from loopwise._syntax.objects import IRRELEVANT
from loopwise._syntax.outside import History, Numbers
from loopwise._syntax.session import Session, Unreachable, current, with_retries
from loopwise._trace.builder import emit
from loopwise._trace.comparisons import where
from loopwise._trace.conversions import astype
from loopwise._trace.scalars import (
    Kind,
    cast,
    is_scalar,
    kind_of,
    value_of,
    wrap,
)
from loopwise._trace.table import Table
from loopwise._transforms import tidy
from loopwise._trees import map_leaves


@dataclass(frozen=True)
class Trace:
    kernel: Kernel  # its inputs are the batched arrays, and then the hidden arguments
    results: Results
    reads: Reads
    positions: dict[str, int]  # of the inputs that are arguments or parts of them, by their paths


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
        session.start_at(function, name)
        traced = _trace_kernel(session, function, name, arguments, request)
        return traced, session.outside.hidden_values

    return with_retries(attempt, request.options, history)


def _trace_kernel(
    session: Session, function: Any, name: str, arguments: Arguments, request: Request
) -> Trace:
    outside, compute_dtype = session.outside, request.options.compute_dtype
    kinds = [Kind(type.dtype, type.weak) for type in arguments.types]
    params = [Var(Type(kind.dtype)) for kind in kinds]
    scalars = [wrap(cast(p, k.computed), k.weak) for p, k in zip(params, kinds, strict=True)]
    roots = zip(arguments.roots, arguments.root_numbers, arguments.root_names(), strict=True)
    others = [outside.root(position, *root) for position, root in enumerate(roots)]
    callee = outside.root(len(others), function, Numbers.WATCHED, "")
    scalars = cast_floats(scalars, compute_dtype, [])
    args, kwargs = arguments.rebuild(scalars, map(outside.settle, others))

    def body() -> Any:
        result, ok = _run(name, lambda: calls.call(callee, args, kwargs), request.options)
        return (result, ok) if request.reports_success else result

    path = control.explore(session, body, [], session.root)
    if not path.is_reachable:  # every element raises, so any result that fits `out` will do
        placeholders: list[Any] = [np.False_ for _ in request.out_dtypes] or [math.nan]
        placeholder = placeholders[0] if len(placeholders) == 1 else tuple(placeholders)
        path.result = (placeholder, False) if request.reports_success else placeholder
    results, numbers = Results.of(path.result)
    floats = [*(kind for kind in kinds if kind.is_float), *outside.argument_floats]
    values = [value_of(number) for number in numbers]
    values = [cast(v, result_dtype(v.type.dtype, floats, compute_dtype)) for v in values]
    region = session.root.region([*params, *outside.hidden], _cast_for_out(values, request))

    paths = [*arguments.array_names(), *outside.hidden_labels]
    positions = {path: position for position, path in enumerate(paths) if path}
    kernel = Kernel(
        name,
        tidy(verified(region)),
        request.options,
        target.current(),
        tuple(_labels(arguments, positions, region)),
        usually_shared=(*[False] * len(params), *[True] * len(outside.hidden)),
        summed_to=(None,) * len(region.results),
    )
    return Trace(kernel, results, outside.reads, positions)


def _labels(arguments: Arguments, positions: dict[str, int], region: Region) -> Iterator[Label]:
    for path, value in arguments.by_name(arguments.arrays).items():
        if path in positions and not region.params[positions[path]].type.shape:
            yield Label(path, positions[path])
        elif isinstance(value, int | float | np.generic):
            yield Label(path, None, value)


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
        return checked(name, call()), True
    result, ok = control.catching(name, lambda: checked(name, call()))

    def or_nan(leaf: Any) -> Any:
        if not is_scalar(leaf):
            return leaf
        kind = kind_of(leaf)
        if not kind.is_float:
            return where(ok, leaf, kind.type(0))
        return wrap(emit(op.nan_unless, value_of(ok), value_of(leaf)), kind.weak)

    return map_leaves(or_nan, math.nan if result is IRRELEVANT else result), ok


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

    args, kwargs = by_position(function, args, kwargs)  # as from outside, for `argnums`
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
