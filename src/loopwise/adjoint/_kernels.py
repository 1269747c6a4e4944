"""A call of a compiled function, as its kernel and the arrays that it ran on."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyadjoint import AdjFloat

from loopwise import _hosts as hosts
from loopwise._api import running
from loopwise._api.function import Function
from loopwise._api.wrappers import APPLY, run_like
from loopwise._backends import python
from loopwise._backends.kernel import Kernel
from loopwise._trees import flatten, map_leaves, split
from loopwise.adjoint import _values as values
from loopwise.adjoint._array import is_taped, plain, stray
from loopwise.adjoint._calls import Call, Slot, inside


@dataclass(frozen=True)
class _Compiled:
    kernel: Kernel
    own: int  # how many of its inputs are the call's

    def run(self, arrays: Sequence[Any]) -> Sequence[Any]:
        # A cotangent has the dtype that its output came back in, which a host may have narrowed.
        dtypes = [type.dtype for type in self.kernel.input_types[: self.own]]
        kernel = self.kernel.with_dtypes([*dtypes, *map(values.dtype_of, arrays[self.own :])])
        return hosts.choose(arrays).call(kernel, arrays)

    def jvp(self, inputs: tuple[int, ...]) -> "_Compiled":
        return _Compiled(self.kernel.jvp(inputs), self.own)

    def vjp(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> "_Compiled":
        return _Compiled(self.kernel.vjp(inputs, outputs), self.own)


def _compiled(function: Callable[..., Any], args: Sequence[Any]) -> tuple[Function, Sequence[Any]]:
    if isinstance(function, Function):
        return function, args
    return run_like(function, APPLY), (function, *args)


def evaluate(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    function, args = _compiled(function, args)
    args, kwargs = map_leaves(plain, (args, kwargs))
    with inside(values.precision(flatten((args, kwargs))[0])):
        return function(*args, **kwargs)


def record(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Call, list[Any]]:
    """The call, and its taped arguments."""
    function, args = _compiled(function, args)
    given = map_leaves(plain, (args, kwargs))
    setting = functools.partial(values.precision, flatten(given)[0])
    with inside(setting()):
        arguments, out, request = function._prepare(given[0], given[1], reports_success=False)
        if out:
            raise TypeError("writing to out= would take the result off the tape")
        if request.options.backend == "python":
            raise python.no_derivatives()
        trace, arrays = function._find(arguments, request)
        reads = trace.reads.retake([*arguments.roots, function._py_func]) or []
        if any(isinstance(each, AdjFloat) for each in reads):
            raise stray("AdjFloat")
        # What it reads from outside, and the seed of its draws, are among these.
        inputs = [values.copied(each) for each in running.seeded(trace, arrays)]
        program = _Compiled(trace.kernel, len(inputs))
        outputs = program.run(inputs)
    parameters = function._parameters
    bound = zip(
        parameters.names, parameters.bind((*function._receiver, *args), kwargs), strict=True
    )
    found = [pair for name, tree in bound for pair in _slots(trace.positions, name, tree, None)]
    call = Call(program, inputs, [slot for _, slot in found], outputs, trace.results.build, setting)
    return call, [argument for argument, _ in found]


def _slots(
    positions: Mapping[str, int], path: str, tree: Any, slot: Slot | None
) -> Iterator[tuple[Any, Slot]]:
    if path in positions:
        slot = Slot(positions[path])
    if is_taped(tree):
        if slot is None:
            raise TypeError(
                f"argument {path!r} is fixed when compiling, so the tape could not change it. It "
                "is static, or decides a shape as a mask does. Use np.where, or its plain value."
            )
        yield tree, slot
    elif parts := split(tree):
        for key, child in zip(parts[0].keys, parts[1], strict=True):
            within = slot and Slot(slot.position, (*slot.within, key))
            yield from _slots(positions, parts[0].path_to(path, key), child, within)
