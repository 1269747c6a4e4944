"""`grad`, `jacobian` and `hessian`: the derivatives of each element."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from loopwise._api.function import Function
from loopwise._api.regions import call_on_copies, differentiate, input_of, is_float, trace_region
from loopwise._api.results import Entries, localised
from loopwise._api.wrappers import Wrapper, apply_to_scalars, refuse_python_backend
from loopwise._errors import TraceError
from loopwise._ir.graph import Constant
from loopwise._ir.types import Type
from loopwise._syntax.session import current
from loopwise._trace.builder import ACTIVE
from loopwise._trace.scalars import Kind, cast, describe_type, kind_of, wrap
from loopwise._trace.table import Table
from loopwise._transforms.tangents import Tangent, or_zero
from loopwise._trees import flatten

ArgNums = int | Sequence[int]

_LARGEST_TABLE = 128  # each entry is a direction of its own


class Request(NamedTuple):
    name: str
    argnums: int | tuple[int, ...]
    has_aux: bool
    skipped: int = 0  # leading arguments that `argnums` does not count, as a bound method's `self`

    def of(self, function: Callable[..., Any]) -> "Derivative":
        return Derivative(function, self)

    @property
    def with_value(self) -> bool:
        return self.name.startswith("value_and_")


class Derivative(Wrapper):
    def __init__(self, function: Callable[..., Any], request: Request) -> None:
        super().__init__(function)
        self.__name__ = self.__qualname__ = f"{request.name}({self.__name__})"
        self._request = frozenset({tuple(request)})  # a set is guarded by value, and as a whole

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        refuse_python_backend()
        if not ACTIVE.get():
            return apply_to_scalars(self, args, kwargs)
        (request,) = self._read("_request")
        return _derivative(self._read("_function"), Request(*request), args, kwargs)


def _derivative(function: Any, request: Request, args: Sequence[Any], kwargs: Any) -> Any:
    positions = _positions(request, len(args))
    chosen = [localised(args[position]) for position in positions]
    inputs, input_structure = flatten(
        chosen[0] if isinstance(request.argnums, int) else tuple(chosen)
    )
    for position, tree in zip(positions, chosen, strict=True):
        if others := [leaf for leaf in flatten(tree)[0] if not is_float(leaf)]:
            raise TypeError(
                f"{request.name} needs floats in argument {position - request.skipped}, not "
                f"{_described(others[0])}; pass 2.0 and not 2, or choose another with argnums"
            )

    def call(*variables: Any) -> Any:
        rebuilt, given = input_structure.build(iter(variables)), list(args)
        trees = [rebuilt] if isinstance(request.argnums, int) else rebuilt
        for position, tree in zip(positions, trees, strict=True):
            given[position] = tree
        return split_aux(request.name, call_on_copies(function, given, kwargs), request.has_aux)

    traced = trace_region(getattr(function, "__name__", "the function"), call, inputs)
    directions = [
        [seed if other == position else None for other in range(len(inputs))]
        for position, leaf in enumerate(inputs)
        for seed in _seeds(leaf)
    ]
    values, tangents = differentiate(traced, inputs, directions)
    value, aux = traced.build(values)
    outputs, output_structure = flatten(value, lambda node: isinstance(node, Entries))
    _check_outputs(request, value, outputs)

    rows = zip(
        traced.kinds,
        zip(*tangents, strict=True) if tangents else itertools.repeat(()),
        strict=False,
    )
    blocks = [input_structure.build(iter(_blocks(output, rows, inputs))) for output in outputs]
    derivative = output_structure.build(iter(blocks))
    if request.with_value:
        return ((value, aux) if request.has_aux else value), derivative
    return (derivative, aux) if request.has_aux else derivative


def split_aux(name: str, result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"with has_aux=True, {name} needs a function that returns a pair")
    return result[0], result[1]


def _described(leaf: Any) -> str:
    return f"an array of {leaf.dtype}" if isinstance(leaf, Table) else describe_type(leaf)


def _positions(request: Request, count: int) -> list[int]:
    numbers = [request.argnums] if isinstance(request.argnums, int) else request.argnums
    available = count - request.skipped
    if not all(-available <= number < available for number in numbers):
        raise TypeError(
            f"{request.name} has argnums={request.argnums}, but the call has {available} "
            "positional arguments"
        )
    positions = [request.skipped + number % available for number in numbers]
    if len(set(positions)) < len(positions):
        raise TypeError(f"{request.name} has argnums={request.argnums}, which repeats an argument")
    return positions


def _check_outputs(request: Request, value: Any, outputs: Sequence[Any]) -> None:
    if request.name.endswith("grad") and not is_float(value):
        raise TypeError(
            f"{request.name} needs a function that returns one float, not {describe_type(value)}; "
            "use has_aux=True for other results, or lw.jacobian"
        )
    if others := [leaf for leaf in outputs if not is_float(leaf) and not isinstance(leaf, Entries)]:
        raise TypeError(
            f"{request.name} needs results that are floats, not {describe_type(others[0])}; "
            "use has_aux=True for the others"
        )


def _seeds(leaf: Any) -> list[Constant]:
    """A unit tangent for each number in an input."""
    dtype = input_of(leaf).type.dtype
    if not isinstance(leaf, Table):
        return [Constant(1, dtype)]
    if not 0 < leaf.size <= _LARGEST_TABLE:
        raise TraceError(
            f"each element's derivative in a table needs from 1 to {_LARGEST_TABLE} entries, and "
            f"this one has {leaf.size:,}",
            "For the sum over the elements, use lw.vjp or your array library's gradient.",
        )
    return [Constant(row.reshape(leaf.shape), dtype) for row in np.eye(leaf.size)]


def _blocks(
    output: Any, rows: Iterator[tuple[Kind, Sequence[Tangent]]], inputs: Sequence[Any]
) -> list[Any]:
    """One output's derivative in each input. `rows` has the tangents of each number in turn."""
    output_shape = _shape(output)
    own = list(itertools.islice(rows, math.prod(output_shape)))
    blocks, start = [], 0
    for leaf in inputs:
        size, kind = (
            math.prod(_shape(leaf)),
            leaf.kind if isinstance(leaf, Table) else kind_of(leaf),
        )
        entries = np.empty(len(own) * size, object)
        pairs = ((k, tangent) for k, row in own for tangent in row[start : start + size])
        for position, (output_kind, tangent) in enumerate(pairs):
            # A Python float has no precision of its own to give to its derivative.
            wanted = output_kind if kind.weak else kind
            entries[position] = wrap(
                cast(or_zero(tangent, Type(wanted.dtype)), wanted.dtype), wanted.weak
            )
        shape = (*output_shape, *_shape(leaf))
        blocks.append(Entries(entries.reshape(shape).tolist()) if shape else entries[0])
        start += size
    return blocks


def _shape(leaf: Any) -> tuple[int, ...]:
    if isinstance(leaf, Entries | list):
        return len(leaf), *_shape(leaf[0])
    return leaf.shape if isinstance(leaf, Table) else ()


def _derive(name: str, function: Any, argnums: ArgNums, has_aux: bool) -> Any:
    numbers = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    if not all(type(number) is int for number in numbers):
        raise TypeError(f"argnums must be an integer or a sequence of them; got {argnums!r}")
    request = Request(name, argnums if isinstance(argnums, int) else numbers, bool(has_aux))
    if isinstance(function, Function):
        if ACTIVE.get():
            current().outside.pin(function)  # its derivative's attributes are not watched
        return function._derivative(request._replace(skipped=len(function._receiver)))
    return Derivative(function, request)


def grad(f: Callable[..., Any], argnums: ArgNums = 0, *, has_aux: bool = False) -> Any:
    """Return the derivative of a function with one float result.

    For an `lw.Function` this is another, which gives each element's own derivative. A plain
    Python function is differentiated at scalars, inside or outside compiled code.

    Parameters
    ----------
    argnums
        The position of the argument to differentiate in, which may be a tree of floats. With a
        sequence of positions, the derivative is a tuple.
    has_aux
        Whether `f` returns `(value, aux)`. The result is then `(derivative, aux)`.

    Examples
    --------
    >>> import loopwise as lw
    >>> @lw.elementwise
    ... def square_past_100(y):
    ...     while y < 100:
    ...         y = y * y
    ...     return y
    >>> lw.grad(square_past_100)([2.0, 200.0]).tolist()
    [1024.0, 1.0]
    """
    return _derive("grad", f, argnums, has_aux)


def value_and_grad(f: Callable[..., Any], argnums: ArgNums = 0, *, has_aux: bool = False) -> Any:
    """As `grad`, but giving `(value, derivative)`, or `((value, aux), derivative)`, in one pass."""
    return _derive("value_and_grad", f, argnums, has_aux)


def jacobian(f: Callable[..., Any], argnums: ArgNums = 0, *, has_aux: bool = False) -> Any:
    """As `grad`, for a tree of float results: each is replaced by its derivative."""
    return _derive("jacobian", f, argnums, has_aux)


def value_and_jacobian(
    f: Callable[..., Any], argnums: ArgNums = 0, *, has_aux: bool = False
) -> Any:
    """As `jacobian`, but giving `(value, derivative)`, or `((value, aux), derivative)`."""
    return _derive("value_and_jacobian", f, argnums, has_aux)


def hessian(f: Callable[..., Any], argnums: ArgNums = 0, *, has_aux: bool = False) -> Any:
    """The `jacobian` of the `jacobian`."""
    return jacobian(jacobian(f, argnums, has_aux=has_aux), argnums, has_aux=has_aux)
