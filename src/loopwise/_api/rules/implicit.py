"""`implicit`."""

from collections.abc import Callable, Sequence
from typing import Any

from loopwise._api.jacobians import split_aux
from loopwise._api.regions import call_on_copies, is_float, trace_region
from loopwise._api.rules import systems
from loopwise._api.rules.definitions import Arguments, Definition, Ruled
from loopwise._api.signatures import keywords_for
from loopwise._environment import Environment, current_environment
from loopwise._errors import LoopwiseError, TraceError
from loopwise._ir.graph import Constant, Value
from loopwise._syntax.session import current
from loopwise._trace import shaping
from loopwise._trace.builder import check
from loopwise._trace.comparisons import logical_not
from loopwise._trace.scalars import describe_type, value_of, wrap
from loopwise._trace.values import graph_value, is_array
from loopwise._transforms.jvp import inline, push_forward
from loopwise._transforms.tangents import or_zero
from loopwise._trees import flatten

_LOOSEST_SOLUTION = 1e-3  # under `debug`: the Newton step allowed, relative to 1 + abs(solution)


class _Implicit(Ruled):
    _is_implicit = True

    def __init__(
        self, solver: Callable[..., Any], residual: Callable[..., Any], has_aux: bool
    ) -> None:
        super().__init__(solver)
        self._residual, self._has_aux = residual, has_aux

    def _trace_rule(self, definition: Definition, arguments: Arguments) -> None:
        body, residual = definition.body, self._read("_residual")
        example = body.build([shaping.zeros(result.type) for result in body.region.results])
        solution, _ = split_aux("implicit", example, self._read("_has_aux"))
        leaves, structure = flatten(solution)
        if others := [leaf for leaf in leaves or [solution] if not is_float(leaf)]:
            raise TraceError(
                f"implicit needs a solution made of floats, but {self.__name__} returns "
                f"{describe_type(others[0])}",
                "Return (solution, other results), with has_aux=True.",
            )
        keywords = keywords_for(residual, self._read("_function"), arguments.kwargs)

        def call(*values: Any) -> Any:
            unknowns, args = values[: len(leaves)], arguments.rebuild(values[len(leaves) :])

            def at(unknowns: Sequence[Any]) -> Any:
                x = structure.build(iter(unknowns))
                return call_on_copies(residual, [x, *args], keywords)

            if len(leaves) > 1 or is_array(leaves[0]):
                return systems.linearised(at, unknowns)
            result = at(unknowns)
            if not is_float(result) or is_array(result):
                raise TypeError(f"a residual must be one float, not {describe_type(result)}")
            return result

        name = f"the residual of {self.__name__}"
        examples = [*leaves, *arguments.numbers]
        definition.rule.region = trace_region(name, call, examples, rule_of=body).region

    def _after(
        self, definition: Definition, arguments: Arguments, outputs: Sequence[Value]
    ) -> None:
        region = definition.rule.region
        if not current().outside.read(current_environment, _is_debugging) or region is None:
            return
        inputs = [*map(graph_value, arguments.numbers), *definition.captures]
        parts = outputs[: len(region.params) - len(inputs)]
        if len(region.results) > 1:
            solution, residual, is_off = systems.worst_entry(
                parts, inline(region, [*parts, *inputs]), _LOOSEST_SOLUTION
            )
        else:
            (solution,) = parts
            seed = [Constant(1, solution.type.dtype), *[None] * len(inputs)]
            (residual,), ((slope,),) = push_forward(region, [solution, *inputs], [seed])
            steepness = abs(wrap(or_zero(slope, residual.type)))
            is_off = abs(wrap(residual)) > _LOOSEST_SOLUTION * (1 + abs(wrap(solution))) * steepness

        def no_root(x: Any, r: Any) -> Exception:
            return LoopwiseError(
                f"{self.__name__} returned {x}, where its residual is {r}, and not 0"
            )

        check(value_of(logical_not(is_off)), no_root, solution, residual)


def _is_debugging(environment: Callable[[], Environment], key: None) -> bool:
    return environment().debug


def implicit(residual: Callable[..., Any], *, has_aux: bool = False) -> Callable[..., Any]:
    """Decorate a solver with the equation that it solves: `residual(solution, *args) == 0`.

    Its derivatives are then those of the exact solution, at every order, and not those of the
    steps it took. The solution is a float, an array or a tree of them, and the residual has as
    many entries. With `has_aux`, the solver returns `(solution, aux)`, and `aux` has none.
    The residual also gets those of the solver's keyword-only arguments that it names.
    In an environment with `debug=True`, each solution is checked against the residual.

    Examples
    --------
    >>> import loopwise as lw
    >>> @lw.elementwise
    ... @lw.implicit(lambda x, a: x * x - a)
    ... def heron(a):
    ...     x = 1.0
    ...     while abs(x * x - a) > 1e-12:
    ...         x = (x + a / x) / 2
    ...     return x
    >>> float(lw.grad(heron)(1.0))
    0.5
    """
    if not callable(residual):
        raise TypeError(f"implicit needs a residual function; got {residual!r}")

    def decorate(solver: Any, *others: Any) -> Any:
        if others or not callable(solver):
            raise TypeError("implicit needs a residual; decorate with @lw.implicit(residual)")
        return _Implicit(solver, residual, bool(has_aux))

    return decorate
