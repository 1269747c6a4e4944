"""`jvp` and `vjp`, which treat a call as a whole."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._api import running
from loopwise._api.function import Function
from loopwise._api.jacobians import split_aux
from loopwise._api.regions import differentiate, input_of, is_float, trace_region
from loopwise._api.results import localised
from loopwise._api.wrappers import APPLY, refuse_python_backend, require_scalars
from loopwise._backends.kernel import Kernel
from loopwise._errors import TraceError
from loopwise._ir.graph import Constant, Value
from loopwise._syntax import calls
from loopwise._trace.builder import ACTIVE
from loopwise._trace.scalars import cast, convert, describe_type, kind_of, wrap
from loopwise._trace.table import Table
from loopwise._transforms.tangents import or_zero, plus, scaled
from loopwise._trees import flatten, map_leaves, split


def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """Return `f(*primals)`, and how it changes as they move along `tangents`.

    `tangents` has the form of `primals`, with `None` for what does not move. In the result, the
    tangent of anything but a float is `None`. With `has_aux`, `f` returns `(value, aux)`, and this
    returns `(value, tangent, aux)`.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp needs its primals, and its tangents, as a tuple or a list")
    run = _traced_jvp if ACTIVE.get() else _call_jvp
    result, tangent = run(f, tuple(primals), tuple(tangents))
    value, aux = split_aux("jvp", result, has_aux)
    return (value, tangent[0], aux) if has_aux else (value, tangent)


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """Return `f(*primals)`, and a function from its cotangent to a tuple of the primals'.

    The gradients of broadcast and shared arguments are summed to their own shapes, and those of
    anything but floats are `None`. With `has_aux`, `f` returns `(value, aux)`, and this returns
    `(value, pullback, aux)`.
    """
    result, pullback = (_traced_vjp if ACTIVE.get() else _call_vjp)(f, primals)
    value, aux = split_aux("vjp", result, has_aux)
    if not has_aux:
        return value, pullback
    return value, lambda cotangent: pullback(type(result)((cotangent, None))), aux


def _matched(what: str, tree: Any, given: Any, is_leaf: Callable[[Any], bool]) -> Iterator[Any]:
    """What `given` has for each leaf of `tree`. `None` may stand for a whole part."""
    parts = None if is_leaf(tree) else split(tree)
    if parts is None:
        yield given
        return
    layout, children = parts
    found = split(given)
    if given is not None and (not found or set(found[0].keys) != set(layout.keys)):
        raise TypeError(f"{what}: {describe_type(tree)} of {len(children)} is matched by {given!r}")
    by_key = dict(zip(found[0].keys, found[1], strict=True)) if found else {}
    for key, child in zip(layout.keys, children, strict=True):
        yield from _matched(what, child, by_key.get(key), is_leaf)


_TANGENTS = "the tangents must have the form of the primals"
_COTANGENT = "the cotangent must have the form of the result"


def _no_tangent(leaf: Any, name: str) -> TypeError:
    return TypeError(f"{name} is {leaf}, which has no derivative; make it a float, or give None")


def _traced_call(function: Any, primals: tuple[Any, ...]) -> tuple[Any, list[Any], Any]:
    """The traced function, the leaves of the primals, and their structure."""
    leaves, structure = flatten(localised(primals))

    def call(*variables: Any) -> Any:
        given = iter(variables)
        args = structure.build(next(given) if is_float(leaf) else leaf for leaf in leaves)
        return calls.call(function, args, {})

    name = getattr(function, "__name__", "the function")
    return trace_region(name, call, list(filter(is_float, leaves))), leaves, structure


def _traced_jvp(function: Any, primals: tuple[Any, ...], tangents: Any) -> tuple[Any, Any]:
    traced, leaves, _ = _traced_call(function, primals)
    given = _matched(_TANGENTS, localised(primals), localised(tangents), lambda node: False)
    direction: list[Value | None] = []
    for leaf, tangent in zip(leaves, given, strict=True):
        if not is_float(leaf):
            if tangent is not None:
                raise _no_tangent(describe_type(leaf), "a primal")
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
        wrap(or_zero(tangent, kind.dtype), kind.weak) if kind.is_float else None
        for tangent, kind in zip(pushed, traced.kinds, strict=True)
    ]
    return traced.build(values), traced.results.build(changes, with_fixed=False)


def _traced_vjp(function: Any, primals: tuple[Any, ...]) -> tuple[Any, Callable[[Any], Any]]:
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
        weights = list(_for_numbers(traced.results, result, localised(cotangent)))
        gradients = []
        for leaf, column in zip(inputs, columns, strict=True):
            kind, total = kind_of(leaf), None
            for weight, slope in zip(weights, column, strict=True):
                if weight is not None and slope is not None:
                    term = scaled(convert(weight, slope.type.dtype), slope)
                    total = plus(total, cast(term, kind.dtype))
            gradients.append(wrap(or_zero(total, kind.dtype), kind.weak))
        given = iter(gradients)
        return structure.build(next(given) if is_float(leaf) else None for leaf in leaves)

    return result, pullback


def _for_numbers(results: Any, result: Any, cotangent: Any) -> Iterator[Any]:
    matched = _matched(_COTANGENT, result, cotangent, lambda node: False)
    return (each for position, each in enumerate(matched) if position not in results.fixed)


class _Call:
    """A call from outside compiled code, and where each part of its arguments went."""

    def __init__(self, function: Any, primals: tuple[Any, ...]) -> None:
        refuse_python_backend()
        # Fresh containers, since one that is reached by two paths is read by only the first.
        self.primals = primals = map_leaves(lambda leaf: leaf, primals)
        if isinstance(function, Function):
            args, skipped = primals, len(function._receiver)
        else:
            require_scalars(function, primals)
            function, args, skipped = APPLY, (function, *primals), 1
        arguments, _, request = function._prepare(args, {}, reports_success=False)
        if request.options.backend == "python":
            raise TraceError('backend="python" has no derivatives', "Use any other backend.")
        self.trace, self.arrays = function._programs.find(
            function._py_func, function.__name__, arguments, request
        )
        if self.trace.results.has_entries:
            raise TypeError(
                "jvp and vjp cannot take a function that returns a derivative in a table"
            )
        self.kernel, self._static = self.trace.kernel, function._parameters.declared["static"]
        self.result = running.run(self.trace, self.arrays)
        self.paths = [function._parameters.path_at(skipped + n) for n in range(len(primals))]

    def inputs(self) -> Iterator[tuple[str, Any, int | None]]:
        """The path of each leaf of the primals, the leaf, and its position among the inputs."""
        for path, primal in zip(self.paths, self.primals, strict=True):
            yield from self._inputs(path, primal)

    def _inputs(self, path: str, tree: Any) -> Iterator[tuple[str, Any, int | None]]:
        if path in self.trace.positions or not (parts := split(tree)):
            yield path, tree, self.trace.positions.get(path)
            return
        for key, child in zip(parts[0].keys, parts[1], strict=True):
            yield from self._inputs(parts[0].path_to(path, key), child)

    def is_leaf(self) -> Callable[[Any], bool]:
        """Lists that were taken as arrays are leaves."""
        leaves = {id(leaf) for _, leaf, _ in self.inputs()}
        return lambda node: id(node) in leaves

    def is_static(self, path: str) -> bool:
        return re.split(r"[.\[]", path)[0] in self._static

    def is_float(self, position: int | None) -> bool:
        return position is not None and self.kernel.input_types[position].dtype.kind == "f"

    def run(
        self, kernel: Kernel, extras: Sequence[tuple[str, Any, tuple[int, ...]]]
    ) -> Sequence[Any]:
        """Run a derivative, given each further input's name, value and greatest shape."""
        arrays, dtypes = list(self.arrays), [type.dtype for type in kernel.input_types]
        for position, (name, value, shape) in enumerate(extras, len(arrays)):
            array, type = hosts.as_array(
                np.asarray(value) if isinstance(value, int | float) else value, name
            )
            is_table = bool(kernel.input_types[position].shape)
            pairs = zip(type.shape[::-1], shape[::-1], strict=False)
            spreads = len(type.shape) <= len(shape) and all(m in (1, n) for m, n in pairs)
            if type.shape != shape and (is_table or not spreads):
                raise ValueError(f"{name} has shape {type.shape}, where {shape} is needed")
            if isinstance(array, np.ndarray) and (
                is_table or kernel.gathers is not None or not type.shape
            ):
                array = array.astype(dtypes[position])
            elif type.dtype != dtypes[position] and (is_table or kernel.gathers is not None):
                raise TypeError(
                    f"{name} has dtype {type.dtype}, where {dtypes[position]} is needed"
                )
            else:
                dtypes[position] = type.dtype
            arrays.append(array)
        return hosts.choose(arrays).call(kernel.with_dtypes(dtypes), arrays)


def _is_float_value(leaf: Any) -> bool:
    host = hosts.host_of(leaf)
    dtype = host.describe(leaf).dtype if host else getattr(leaf, "dtype", None)
    return isinstance(leaf, float) or getattr(dtype, "kind", "") == "f"


def _call_jvp(function: Any, primals: tuple[Any, ...], tangents: Any) -> tuple[Any, Any]:
    call = _Call(function, primals)
    moving = {}
    given = _matched(_TANGENTS, call.primals, tangents, call.is_leaf())
    for (path, leaf, position), tangent in zip(call.inputs(), given, strict=True):
        if tangent is None:
            continue
        if position is not None and call.is_float(position):
            moving[position] = f"the tangent of {path}", tangent, tuple(call.arrays[position].shape)
        elif position is not None or not _is_float_value(leaf) or call.is_static(path):
            raise _no_tangent("static, or not a float", repr(path))
    order = tuple(sorted(moving))
    floats = iter(call.run(call.kernel.jvp(order), [moving[position] for position in order]))
    changes = [next(floats) if dtype.kind == "f" else None for dtype in call.kernel.output_dtypes]
    return call.result, call.trace.results.build(changes, with_fixed=False)


def _call_vjp(function: Any, primals: tuple[Any, ...]) -> tuple[Any, Callable[[Any], Any]]:
    call = _Call(function, primals)
    leaves, kernel = list(call.inputs()), call.kernel
    structure = flatten(call.primals, call.is_leaf())[1]
    wanted = tuple(sorted(n for _, _, n in leaves if n is not None and call.is_float(n)))
    shape = kernel.batch_shape([tuple(array.shape) for array in call.arrays])

    def pullback(cotangent: Any) -> Any:
        weights = _for_numbers(call.trace.results, call.result, cotangent)
        given = {n: weight for n, weight in enumerate(weights) if weight is not None}
        if any(kernel.output_dtypes[n].kind != "f" for n in given):
            raise TypeError("a result that is not a float has no cotangent; give None")
        extras = [("the cotangent", weight, shape) for weight in given.values()]
        gradients: dict[int, Any] = {}
        for part in kernel.vjp(wanted, tuple(given)):
            gradients.update(zip(part.inputs, call.run(part.kernel, extras), strict=True))

        def gradient(path: str, leaf: Any, position: int | None) -> Any:
            if position in gradients:
                return gradients[position]
            is_unread = position is None and _is_float_value(leaf) and not call.is_static(path)
            return (hosts.host_of(leaf) or hosts.numpy.HOST).zeros(leaf) if is_unread else None

        return structure.build(gradient(*each) for each in leaves)

    return call.result, pullback
