"""Traces the call that is to be exported, and says what each input and output of its kernel is."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from loopwise import _hosts as hosts
from loopwise._api import vmap
from loopwise._api.cores import Whole
from loopwise._api.function import Function
from loopwise._api.parameters import Arguments, Parameters, Role
from loopwise._api.tracing import Trace
from loopwise._backends.kernel import Kernel
from loopwise._syntax import guards
from loopwise._trees import Structure, flatten, split

# A name, and then the keys that lead into its tree.
Path: TypeAlias = tuple[Any, ...]


class Operand(NamedTuple):
    name: str
    value: Any  # the example, or what the export is to hold
    place: tuple[int, ...] | None  # orders it among the export's inputs, if it is one
    is_batched: bool  # whether each element could have its own, even if the example is one number
    axis: int = 0  # where its batch dimension is, under `vmap`


class Result(NamedTuple):
    name: str
    axis: int | None = 0


class Call(NamedTuple):
    name: str
    kernel: Kernel
    operands: list[Operand]  # for the kernel's inputs, apart from a seed and positions
    results: list[Result]
    draws: bool
    broadcasts: bool  # or else its batches must be equal


class _Given(NamedTuple):
    """The arguments of a call, of which a `partial` or a method supplies some."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    bound: int  # how many of `args` are not examples
    keywords: Sequence[str]  # those that are

    def place(self, slot: int | str) -> int | None:
        if isinstance(slot, int):
            return slot if slot >= self.bound else None
        return len(self.args) + self.keywords.index(slot) if slot in self.keywords else None

    def apart(self, is_constant: Callable[[int | str], bool]) -> "_Given":
        """A trace reads an object once, however it is reached, so each example gets its own."""

        def own(slot: int | str, value: Any) -> Any:
            return value if self.place(slot) is None or is_constant(slot) else _copied(value)

        args = [own(n, value) for n, value in enumerate(self.args)]
        return self._replace(args=args, kwargs={k: own(k, x) for k, x in self.kwargs.items()})


def _copied(tree: Any) -> Any:
    """New containers for the same leaves. One that has no numbers may stand for itself."""
    parts = split(tree)
    if parts and any(isinstance(x, int | float) or hasattr(x, "shape") for x in flatten(tree)[0]):
        return parts[0].build(map(_copied, parts[1]))
    return tree


def traced(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    if not callable(function):
        raise TypeError(f"export needs a function; got {function!r}")
    given = _Given(args, kwargs, 0, list(kwargs))
    while type(function) is functools.partial:
        args, kwargs = (*function.args, *given.args), {**function.keywords, **given.kwargs}
        given = _Given(args, kwargs, given.bound + len(function.args), given.keywords)
        function = function.func
    if isinstance(function, vmap.Mapped):
        return _mapped(function, given)
    if attempts := _is_attempt(function):
        function = function.__self__
    if not isinstance(function, Function):
        function = _as_jit(function)
    parameters, skipped = function._parameters, len(function._receiver)
    roles = parameters.roles_given(bool(skipped))
    given = given.apart(functools.partial(_is_static, function))
    trace, arguments, found = _trace(function, given.args, given.kwargs, attempts)
    operands = []
    for n, (path, value, order) in enumerate(found):
        place, is_batched = None, False
        if order is not None:
            position = parameters.names.index(path[0])
            is_own = n < len(arguments.arrays) or not np.ndim(value)
            is_batched = is_own and roles[position] is Role.BATCHED and not trace.kernel.is_whole
            kind, slot = parameters.kinds[position], path[0]
            if kind is Parameter.VAR_KEYWORD:
                slot, path = path[1], path[1:]
            elif kind is Parameter.VAR_POSITIONAL:
                slot = position + path[1] - skipped
            elif kind is not Parameter.KEYWORD_ONLY and position - skipped < len(given.args):
                slot = position - skipped
            place = None if given.place(slot) is None else order
        operands.append(Operand(_spelled(path), value, place, is_batched))
    results = [Result(_spelled(path)) for path in _result_paths(trace)]
    return Call(function.__name__, trace.kernel, operands, results, trace.draws, broadcasts=True)


def _is_attempt(function: Any) -> bool:
    return getattr(function, "__func__", None) is Function.attempt


def _unwrapped(function: Any) -> Any:
    """`vmap` and `attempt` keep the parameters of their function."""
    while isinstance(function, vmap.Mapped):
        function = function._function
    return function.__self__ if _is_attempt(function) else function


def _is_static(function: Any, slot: int | str) -> bool:
    function = _unwrapped(function)
    if type(function) is functools.partial:
        slot = slot if isinstance(slot, str) else slot + len(function.args)
        return _is_static(function.func, slot)
    if not isinstance(function, Function):
        return False
    parameters, skipped = function._parameters, len(function._receiver)
    roles = dict(zip(parameters.names, parameters.roles_given(bool(skipped)), strict=True))
    name = slot if isinstance(slot, str) else parameters.name_at(slot + skipped)
    return roles.get(name) in (Role.STATIC, Role.RECEIVER)


def _as_jit(function: Any) -> Function:
    return Function(function, _cores=Whole(pins_integers=True))


def _mapped(mapped: vmap.Mapped, given: _Given) -> Call:
    function, out_axes = _unwrapped(mapped), mapped._out_axes
    names = _parameters_of(function).names
    keywords = sorted(given.keywords, key=lambda key: [*names, key].index(key))
    given = given._replace(keywords=keywords).apart(functools.partial(_is_static, function))
    if any(axis is None for axis in flatten(out_axes)[0]):  # this refuses one that is not the same
        _trace(_as_jit(mapped), given.args, given.kwargs)
    element, args, kwargs, axes = vmap.batched_call(
        mapped._function, mapped._in_axes, given.args, given.kwargs
    )
    trace, _, found = _trace(element, args, kwargs)
    operands = []
    for n, (path, value, order) in enumerate(found):
        place = None
        if order is not None:
            slot, *keys = path[2:] if path[0] == "whole" else path[1:]
            path = (*_parameter_at(function, slot), *keys)
            is_constant = n >= len(axes) and _is_static(function, slot)
            place = None if (first := given.place(slot)) is None or is_constant else (first, *order)
        axis = axes[n] if n < len(axes) else 0
        operands.append(Operand(_spelled(path), value, place, n < len(axes), axis))
    types = trace.kernel.output_types
    stand_ins = [np.broadcast_to(n, (1, *type.sizes)) for n, type in enumerate(types)]
    placed = vmap.result_axes(out_axes, trace.results.build(stand_ins))
    results = [
        Result(_spelled(p), axis) for p, axis in zip(_result_paths(trace), placed, strict=True)
    ]
    return Call(mapped.__name__, trace.kernel, operands, results, trace.draws, broadcasts=False)


def _parameters_of(function: Any) -> Parameters:
    if isinstance(function, Function):
        return function._parameters
    return Parameters(function, "", (), (), Whole())


def _parameter_at(function: Any, slot: int | str) -> Path:
    if isinstance(slot, str):
        return (slot,)
    parameters = _parameters_of(function)
    slot += len(function._receiver) if isinstance(function, Function) else 0
    position = parameters.names.index(name := parameters.name_at(slot))
    is_variadic = parameters.kinds[position] is Parameter.VAR_POSITIONAL
    return (name, slot - position) if is_variadic else (name,)


def _trace(
    function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], attempts: bool = False
) -> tuple[Trace, Arguments, list[tuple[Path, Any, tuple[int, ...] | None]]]:
    """With each input's path and value, and for a part of an argument its order among those."""
    arguments, out, request = function._prepare(args, dict(kwargs), reports_success=attempts)
    if out:
        raise TypeError("an exported function makes its own results, so export takes no 'out'")
    trace, values = function._find(arguments, request)
    pairs = zip(arguments.parameters.names, arguments.structures, strict=True)
    leaves = list(enumerate(path for name, tree in pairs for path in _paths(tree, (name,))))
    places: list[tuple[Path, tuple[int, ...] | None]] = [
        (path, (n,)) for n, path in leaves if arguments.are_arrays[n]
    ]
    roots = [(n, path) for n, path in leaves if not arguments.are_arrays[n]]
    # For each step of the trace's reads: what it gave, its path, and the leaf that it began at.
    steps: list[tuple[Any, Path, int]] = [([*arguments.roots, function._py_func], (), -1)]
    for parent, fetch, key, _ in trace.reads.steps:
        holder, path, leaf = steps[parent]
        if fetch is guards.global_variable:
            path = (key,)
        elif fetch is guards.cell_variable:
            path = (holder.__code__.co_freevars[key],)
        elif not parent and fetch is not guards.constant and key < len(roots):
            leaf, path = roots[key]
        elif isinstance(holder, functools.partial) and key in ("args", "keywords"):
            path = (holder,) if key == "args" else ()  # named after the parameters that they fill
        elif path and isinstance(path[0], functools.partial) and isinstance(key, int):
            path = _parameter_at(path[0].func, key)
        elif parent and isinstance(key, str | int):
            path = (*path, _key(type(holder), key))
        steps.append((guards.fetched(fetch, key, holder), path, leaf))
    given = set(trace.positions.values())
    for position, (step, _) in enumerate(trace.reads.hidden, len(places)):
        _, path, leaf = steps[step]
        places.append((path, (leaf, step) if position in given else None))
    found = [(path, x, order) for (path, order), x in zip(places, values, strict=True)]
    return trace, arguments, found


def _key(container: type, key: Any) -> Any:
    fields = getattr(container, "_fields", None)
    return fields[key] if fields and isinstance(key, int) else key


def _paths(structure: Structure, root: Path) -> Iterator[Path]:
    for route in structure.routes():
        yield (*root, *(_key(layout.type, key) for layout, key in route))


def _result_paths(trace: Trace) -> list[Path]:
    paths = enumerate(_paths(trace.results.structure, ("result",)))
    return [path for n, path in paths if n not in trace.results.fixed]


def _spelled(path: Path) -> str:
    name = ".".join(map(str, path))
    return name if name[:1].isidentifier() else f"constant.{name}".rstrip(".")


def as_numpy(value: Any) -> Any:
    if host := hosts.host_of(value):
        return host.to_numpy(value.detach() if hasattr(value, "detach") else value)
    return value
