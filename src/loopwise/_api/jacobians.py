"""`grad`, `jacobian` and `hessian`: the derivatives of each element."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from loopwise._api.function import Function
from loopwise._api.regions import call_on_copies, is_float, trace_region
from loopwise._api.results import localised
from loopwise._api.wrappers import Wrapper, apply_outside, refuse_python_backend
from loopwise._ir.graph import Value
from loopwise._syntax.session import current
from loopwise._trace.builder import ACTIVE
from loopwise._trace.scalars import Kind, cast, describe_type
from loopwise._trace.values import from_graph, graph_value, is_array, kind_of_any, shape_of
from loopwise._transforms import jacobian as jacobians
from loopwise._transforms import tidy
from loopwise._trees import flatten

ArgNums = int | Sequence[int]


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
            return apply_outside(self, args, kwargs)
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
        result = call_on_copies(function, given, kwargs)
        value, aux = split_aux(request.name, result, request.has_aux)
        _check_value(request, localised(value))
        return value, aux

    traced = trace_region(getattr(function, "__name__", "the function"), call, inputs)
    outputs, output_structure = flatten(traced.results.build(traced.kinds)[0], _is_kind)
    region = traced.region.closed()
    operands = [*map(graph_value, inputs), *region.params[len(inputs) :]]
    values, blocks = jacobians.jacobian(tidy(region), operands, len(inputs), len(outputs))
    value, aux = traced.build(values)
    derivative = output_structure.build(
        input_structure.build(_block(x, kind, leaf) for x, leaf in zip(row, inputs, strict=True))
        for kind, row in zip(outputs, blocks, strict=True)
    )
    if request.with_value:
        return ((value, aux) if request.has_aux else value), derivative
    return (derivative, aux) if request.has_aux else derivative


def _is_kind(node: Any) -> bool:
    return isinstance(node, Kind)


def _block(slopes: Value, output: Kind, input: Any) -> Any:
    """A Python float has no precision of its own to give to its derivative."""
    kind = output if kind_of_any(input).weak else kind_of_any(input)
    return from_graph(cast(slopes, kind.dtype), kind.weak and not slopes.type.shape)


def split_aux(name: str, result: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError(f"with has_aux=True, {name} needs a function that returns a pair")
    return result[0], result[1]


def _described(leaf: Any) -> str:
    if is_array(leaf):
        return f"an array of {kind_of_any(leaf).dtype} with shape {shape_of(leaf)}"
    return describe_type(leaf)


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


def _check_value(request: Request, value: Any) -> None:
    if request.name.endswith("grad") and (not is_float(value) or shape_of(value)):
        raise TypeError(
            f"{request.name} needs a function that returns one float, not {_described(value)}; "
            "use has_aux=True for other results, lw.elementwise for each entry's own derivative, "
            "or lw.jacobian"
        )
    if others := [leaf for leaf in flatten(value)[0] if not is_float(leaf)]:
        raise TypeError(
            f"{request.name} needs results that are floats, not {_described(others[0])}; "
            "use has_aux=True for the others"
        )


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
    Python function is differentiated as under `jit`, inside or outside compiled code.

    Parameters
    ----------
    argnums
        The position of the argument to differentiate in, which may be a tree of floats and
        arrays. With a sequence of positions, the derivative is a tuple.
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
    """As `grad`, for a tree of float results: each is replaced by its derivative.

    That has the result's shape followed by the argument's.
    """
    return _derive("jacobian", f, argnums, has_aux)


def value_and_jacobian(
    f: Callable[..., Any], argnums: ArgNums = 0, *, has_aux: bool = False
) -> Any:
    """As `jacobian`, but giving `(value, derivative)`, or `((value, aux), derivative)`."""
    return _derive("value_and_jacobian", f, argnums, has_aux)


def hessian(f: Callable[..., Any], argnums: ArgNums = 0, *, has_aux: bool = False) -> Any:
    """Return the second derivatives of `f`: the `jacobian` of its `jacobian`.

    Their shape is the result's, followed by the argument's twice. The parameters are as for `grad`.

    Examples
    --------
    >>> import loopwise as lw
    >>> lw.hessian(lambda v: v[0] ** 2 * v[1])([3.0, 5.0]).tolist()
    [[10.0, 6.0], [6.0, 0.0]]
    """
    return jacobian(jacobian(f, argnums, has_aux=has_aux), argnums, has_aux=has_aux)
