"""Traces a function into a program."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from loopwise._api import streams
from loopwise._api.cores import SCALARS, outermost
from loopwise._api.parameters import Arguments
from loopwise._api.precision import cast_floats, result_dtype
from loopwise._api.regions import is_weak
from loopwise._api.results import Results, checked, private
from loopwise._backends.kernel import Kernel, Label
from loopwise._backends.native import target
from loopwise._ir.graph import Constant, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import DType, Type
from loopwise._ir.verifier import verified
from loopwise._options import Options
from loopwise._syntax import calls, control
from loopwise._syntax.guards import Reads
from loopwise._syntax.objects import IRRELEVANT
from loopwise._syntax.outside import History, Numbers
from loopwise._syntax.session import Session, with_retries
from loopwise._trace.builder import emit
from loopwise._trace.scalars import PYTHON_INT, Kind, Traced, cast, value_of
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import from_graph, graph_value, is_numeric, kind_of_any
from loopwise._transforms import tidy
from loopwise._trees import flatten, map_leaves


@dataclass(frozen=True)
class Trace:
    kernel: Kernel  # its inputs are the batched arrays, and then the hidden arguments
    results: Results
    reads: Reads
    positions: dict[str, int]  # of the inputs that are arguments or parts of them, by their paths
    returns: bool = True  # if not, every element fails, and `results` is not the function's form
    draws: bool = False  # with no key, so that its kernel also takes a seed and positions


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

    with outermost(arguments.parameters.cores, arguments.cores):
        return with_retries(attempt, request.options, history)


def _trace_kernel(
    session: Session, function: Any, name: str, arguments: Arguments, request: Request
) -> Trace:
    outside, compute_dtype = session.outside, request.options.compute_dtype
    cores = arguments.parameters.cores
    session.is_elementwise = cores is SCALARS
    kinds = [
        Kind(t.dtype, t.weak and not core)
        for t, core in zip(arguments.types, arguments.cores, strict=True)
    ]
    params = [Var(Type(k.dtype, core)) for k, core in zip(kinds, arguments.cores, strict=True)]
    roots = zip(arguments.roots, arguments.root_numbers, arguments.root_names(), strict=True)
    others = [outside.root(position, *root) for position, root in enumerate(roots)]
    if cores.pins_integers:
        for position, root in enumerate(others):
            if isinstance(root, Traced) and root.kind == PYTHON_INT:
                session.choices[root.var] = position
    callee = outside.root(len(others), function, Numbers.WATCHED, "")
    others = list(map(outside.settle, others))

    def call() -> Any:
        own = [from_graph(cast(p, k.computed), k.weak) for p, k in zip(params, kinds, strict=True)]
        args, kwargs = arguments.rebuild(
            cast_floats(own, compute_dtype, []), map(_writable, others, arguments.root_numbers)
        )
        result = checked(name, calls.call(callee, args, kwargs))
        cores.check_results(name, arguments.groups, result)
        return result

    def body() -> Any:
        result, ok = (call(), True) if request.options.on_error == "raise" else or_nan(name, call)
        return (result, ok) if request.reports_success else result

    path = control.explore(session, body, [], session.root)
    if not path.is_reachable:  # every element raises, so any result that fits `out` will do
        placeholders: list[Any] = [np.False_ for _ in request.out_dtypes] or [math.nan]
        placeholder = placeholders[0] if len(placeholders) == 1 else tuple(placeholders)
        path.result = (placeholder, False) if request.reports_success else placeholder
    results, numbers = Results.of(path.result)
    floats = [*(kind for kind in kinds if kind.is_float), *outside.argument_floats]
    values = [graph_value(number) for number in numbers]
    values = [cast(v, result_dtype(v.type.dtype, floats, compute_dtype)) for v in values]
    region = session.root.region([*params, *outside.hidden], _cast_for_out(values, request))
    drawing = streams.in_kernel(region)

    paths = [*arguments.array_names(), *outside.hidden_labels]
    positions = {path: position for position, path in enumerate(paths) if path}
    kernel = Kernel(
        name,
        tidy(verified(drawing or region)),
        request.options,
        target.current(),
        tuple(_labels(arguments, positions, region.params)),
        usually_shared=(
            *(bool(core) or not cores.has_batch for core in arguments.cores),
            *[True] * len(outside.hidden),
            *((True, not cores.has_batch) if drawing else ()),
        ),
        summed_to=(None,) * len(region.results),
        is_whole=not cores.has_batch,
    )
    return Trace(kernel, results, outside.reads, positions, path.is_reachable, draws=bool(drawing))


def _writable(root: Any, numbers: Numbers) -> Any:
    """A shared argument's arrays are each element's own too. Only a write makes the copy."""
    has_arrays = numbers is Numbers.VARIABLE and any(
        isinstance(x, TracedArray) for x in flatten(root)[0]
    )
    return private(root) if has_arrays else root


def _labels(
    arguments: Arguments, positions: dict[str, int], params: Sequence[Var]
) -> Iterator[Label]:
    batched = arguments.array_names()
    for path, value in arguments.by_name(arguments.arrays).items():
        if path in batched or (path in positions and not params[positions[path]].type.shape):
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


def or_nan(name: str, call: Callable[[], Any]) -> tuple[Any, Any]:
    """A `checked` result, with NaN or 0 for an element that fails, and whether it succeeded."""
    result, ok = control.catching(name, call)

    def masked(leaf: Any) -> Any:
        if not is_numeric(leaf):
            return leaf
        kind, value = kind_of_any(leaf), graph_value(leaf)
        if kind.is_float:
            return from_graph(emit(op.nan_unless, value_of(ok), value), is_weak(leaf))
        zero = Constant(0, kind.dtype)
        return from_graph(emit(op.select, value_of(ok), value, zero), is_weak(leaf))

    return map_leaves(masked, math.nan if result is IRRELEVANT else result), ok
