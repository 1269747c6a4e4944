"""What the library's functions need of the compiler. Python runs these, uninterpreted."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from loopwise._api.maps import over_batch
from loopwise._api.regions import call_on_copies, trace_region
from loopwise._api.rules.custom import custom_jvp
from loopwise._api.rules.definitions import Arguments, Definition
from loopwise._ir.graph import Region
from loopwise._ir.ops.structured import Call
from loopwise._syntax.session import current
from loopwise._trace import shaping
from loopwise._trace.values import from_graph, graph_value, operand, shape_of
from loopwise._transforms import tidy
from loopwise._transforms.reverse.residuals import unchecked

_LARGEST_IN_LANES = 12


def is_large(matrix: Any) -> bool:
    """Whether LAPACK, on one element at a time, beats lanes across the elements."""
    rows, columns = shape_of(matrix)[-2:]
    return bool(rows and columns) and max(rows, columns) > _LARGEST_IN_LANES


def _called(function: Callable[..., Any], *args: Any) -> Any:
    return call_on_copies(function, args, {})


def on_cores(function: Callable[..., Any], ranks: Sequence[int], *arrays: Any) -> Any:
    """Apply a function of arrays of these ranks over their leading dimensions, which broadcast."""
    given = [operand(x) for x in arrays]
    batches = [shape_of(x)[: len(shape_of(x)) - n] for x, n in zip(given, ranks, strict=True)]
    return over_batch("an array function", functools.partial(_called, function), given, batches)


def routine(name: str, function: Callable[..., Any], *arrays: Any) -> tuple[Any, ...]:
    """Call `function`, in whose place a backend may run its library's routine of this name."""
    given = [operand(x) for x in arrays]
    return _results(name, _body_of(name, function, given), given, is_routine=True)


def factorised(name: str, function: Callable[..., Any], *arrays: Any) -> tuple[Any, ...]:
    """A `routine` if the first matrix is large, and otherwise the same steps in place."""
    key = function, *(graph_value(x).type for x in arrays), current().options.fast_math
    if key not in _TRACED:
        _TRACED[key] = tidy(_body_of(name, function, arrays))
    return _results(name, _TRACED[key], arrays, is_routine=is_large(arrays[0]))


# Each use traces its rules, which need the same factorisation several times.
_TRACED: dict[Hashable, Region] = {}


def _body_of(name: str, function: Callable[..., Any], arrays: Sequence[Any]) -> Region:
    return unchecked(trace_region(name, functools.partial(_called, function), arrays).region)


def _results(name: str, body: Region, arrays: Sequence[Any], is_routine: bool) -> tuple[Any, ...]:
    tag = name if is_routine else None
    call = Call(inputs=list(map(graph_value, arrays)), name=name, body=body, routine=tag)
    return tuple(map(from_graph, current().append(call)))


class linear(custom_jvp):  # noqa: N801
    """A function with one result that is linear in its last argument, which is an array.

    Rules, its own too, may pass it a tangent there. Reverse mode then calls what `deftranspose`
    was given, with the result's cotangent in that place.
    """

    def deftranspose(self, transpose: Callable[..., Any]) -> Callable[..., Any]:
        self._transpose = transpose
        return transpose

    def _trace_rule(self, definition: Definition, arguments: Arguments) -> None:
        super()._trace_rule(definition, arguments)
        if arguments.positions[-1:] != [len(arguments.leaves) - 1]:
            return  # the argument is a constant

        def call(*numbers: Any) -> Any:
            return call_on_copies(self._transpose, arguments.rebuild(numbers), arguments.kwargs)

        cotangent = from_graph(shaping.zeros(definition.body.region.results[0].type))
        examples = [*arguments.numbers[:-1], cotangent]
        definition.rule.transpose = trace_region(self.__name__, call, examples).region


class directional(custom_jvp):  # noqa: N801
    """A function of traced float arrays that has a second rule: see `Rule.directional`."""

    def defdirectional(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        self._directional = rule
        return rule

    def _trace_rule(self, definition: Definition, arguments: Arguments) -> None:
        super()._trace_rule(definition, arguments)
        definition.rule.directional = self._region_of(
            self._directional, arguments.kwargs, definition.body, arguments
        )
