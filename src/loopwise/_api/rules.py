"""`custom_jvp`, `implicit` and `stop_gradient`: saying what a derivative is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._api.function import Function
from loopwise._api.jacobians import split_aux
from loopwise._api.regions import Subprogram, is_float, trace_region
from loopwise._api.results import localised
from loopwise._api.wrappers import Wrapper, apply_to_scalars
from loopwise._environment import Environment, current_environment
from loopwise._errors import LoopwiseError, TraceError
from loopwise._ir.graph import Constant, Region, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import Call, Rule
from loopwise._syntax import calls
from loopwise._syntax.session import current
from loopwise._trace.builder import ACTIVE, check, emit
from loopwise._trace.comparisons import logical_not
from loopwise._trace.conversions import astype
from loopwise._trace.scalars import describe_type, identical, is_scalar, kind_of, value_of, wrap
from loopwise._trace.table import Table
from loopwise._transforms.jvp import push_forward
from loopwise._transforms.tangents import or_zero
from loopwise._trees import Structure, flatten, map_leaves

_DEEPEST_RULES = 8
_LOOSEST_SOLUTION = 1e-3  # under `debug`: the Newton step allowed, relative to 1 + abs(solution)


@dataclass(eq=False)
class _Definition:
    """One function with a rule, traced for one form of arguments."""

    wrapper: "_Ruled"
    form: list[Any]
    body: Subprogram
    rule: Rule
    is_finished: bool = False

    @property
    def captures(self) -> Sequence[Var]:
        return self.body.region.params[self.rule.arity :]

    def regions(self) -> list[Region]:
        return [self.body.region, *([self.rule.region] if self.rule.region else [])]

    def capture(self) -> bool:
        """Make parameters of the enclosing values that it uses; tell whether there were any."""
        new = list(dict.fromkeys(var for region in self.regions() for var in region.captures()))
        for region in self.regions():
            region.params = [*region.params, *new]
        return bool(new)


class _Arguments:
    """A call's arguments, with the numbers told apart from everything that is fixed."""

    def __init__(self, site: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.leaves, self.structure = flatten(localised(tuple(args)))
        self.kwargs = kwargs
        # A concrete integer is traced, so that a rule that calls its function with n - 1 is still
        # one definition, unless it turns out to be needed while compiling.
        self.choices = {
            position: (site, position)
            for position, leaf in enumerate(self.leaves)
            if isinstance(leaf, int | np.integer | np.bool)
        }
        pinned = {n for n, choice in self.choices.items() if choice in current().pinned}
        self.positions = [n for n, x in enumerate(self.leaves) if is_scalar(x) and n not in pinned]
        self.numbers = [self.leaves[position] for position in self.positions]

    def form(self) -> list[Any]:
        kinds = dict(zip(self.positions, map(kind_of, self.numbers), strict=True))
        leaves = [kinds.get(position, leaf) for position, leaf in enumerate(self.leaves)]
        return [self.structure, tuple(self.kwargs), *leaves, *self.kwargs.values()]

    def rebuild(self, numbers: Sequence[Any]) -> tuple[Any, ...]:
        given = dict(zip(self.positions, numbers, strict=True))
        for position in self.choices.keys() & given.keys():
            current().choices[given[position].var] = self.choices[position]
        leaves = (given.get(position, leaf) for position, leaf in enumerate(self.leaves))
        return tuple(self.structure.build(leaves))


def _is_same_form(a: list[Any], b: list[Any]) -> bool:
    def is_same(x: Any, y: Any) -> bool:
        return x is y or (isinstance(x, Structure | tuple | str | int) and identical(x, y))

    return len(a) == len(b) and all(map(is_same, a, b))


class _Ruled(Wrapper):
    """A function whose calls carry their own derivative."""

    _is_implicit = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get():
            return self._trace(args, kwargs)
        if any(map(hosts.host_of, flatten((args, kwargs))[0])):  # their library must see the rule
            return apply_to_scalars(self, args, kwargs)
        return self._function(*args, **kwargs)

    def _trace_rule(self, definition: _Definition, arguments: _Arguments) -> None:
        """Give the definition's rule its region, or else its problem."""
        raise NotImplementedError

    def _after(
        self, definition: _Definition, arguments: _Arguments, outputs: Sequence[Value]
    ) -> None:
        """Check a call, if there is anything to check."""

    def _trace(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        session, function = current(), self._read("_function")
        arguments = _Arguments(
            (self.__qualname__, session.locate()), *_by_position(function, args, kwargs)
        )
        unfinished = [each for each in session.definitions if not each.is_finished]
        form = arguments.form()
        # A rule usually calls its own function, and that call shares the definition.
        same = (d for d in unfinished if d.wrapper is self and _is_same_form(d.form, form))
        definition = next(same, None) or self._define(function, arguments, len(unfinished))
        inputs = [*map(value_of, arguments.numbers), *definition.captures]
        body = definition.body
        outputs = session.append(
            Call(inputs=inputs, name=self.__name__, body=body.region, rule=definition.rule)
        )
        self._after(definition, arguments, outputs)
        return body.build(outputs)

    def _define(self, function: Any, arguments: _Arguments, depth: int) -> _Definition:
        session = current()
        rule = Rule(session.locate(), len(arguments.numbers), self._is_implicit)

        def call(*numbers: Any) -> Any:
            return calls.call(function, arguments.rebuild(numbers), arguments.kwargs)

        body = trace_region(self.__name__, call, arguments.numbers)
        definition = _Definition(self, arguments.form(), body, rule)
        definition.capture()
        session.definitions.append(definition)
        try:
            if depth < _DEEPEST_RULES:
                self._trace_rule(definition, arguments)
            else:
                rule.problem = f"rules that call other rules are followed {_DEEPEST_RULES} deep"
        finally:
            definition.is_finished = True
        if rule.region:
            rule.region.params = [*rule.region.params, *definition.captures]
        _close(session.definitions)
        if not depth:
            session.definitions.clear()
        return definition


def _close(definitions: Sequence[_Definition]) -> None:
    """Pass each call what its function and rule close over. They may call one another."""
    by_rule = {definition.rule: definition for definition in definitions}
    is_growing = True
    while is_growing:
        for node in (n for each in definitions for region in each.regions() for n in region.walk()):
            if isinstance(node, Call) and node.rule in by_rule:
                node.inputs = [*node.inputs, *node.body.params[len(node.inputs) :]]
        is_growing = sum(definition.capture() for definition in definitions) > 0


def _by_position(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Bind a call, so that a rule gets every positional parameter however it was passed."""
    if not isinstance(function, FunctionType) or hasattr(function, "__wrapped__"):
        return args, kwargs
    code, defaults = function.__code__, calls.defaults_of(function)[0] or ()
    names = code.co_varnames[: code.co_argcount]
    available = dict(zip(names[::-1], defaults[::-1], strict=False)) | dict(kwargs)
    missing = names[len(args) :]
    if not all(name in available for name in missing):
        return args, kwargs  # the call itself will say what is wrong
    rest = {name: value for name, value in kwargs.items() if name not in missing}
    return [*args, *(available[name] for name in missing)], rest


class custom_jvp(_Ruled):  # noqa: N801
    """Decorate a function whose derivative you will state, with `defjvp`.

    Reverse mode and higher orders follow from the rule. Put `lw.elementwise` above this decorator.

    Examples
    --------
    >>> import math
    >>> import loopwise as lw
    >>> @lw.custom_jvp
    ... def staircase(x):
    ...     return float(math.floor(x))
    >>> @staircase.defjvp
    ... def _(primals, tangents):
    ...     return staircase(*primals), tangents[0]
    >>> float(lw.grad(staircase)(2.5))
    1.0
    """

    __module__ = "loopwise"

    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__(fn)
        self._rule: Callable[..., Any] | None = None

    def defjvp(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """Set `rule(primals, tangents) -> (value, tangent)`, which must be linear in the tangents.

        Both are tuples over the positional parameters. What is not a float has the tangent `None`.
        """
        if not callable(rule):
            raise TypeError(f"defjvp needs a function; got {rule!r}")
        self._rule = rule
        return rule

    def _trace_rule(self, definition: _Definition, arguments: _Arguments) -> None:
        rule, body = self._read("_rule"), definition.body
        if rule is None:
            definition.rule.problem = f"{self.__name__} has no rule; give it one with defjvp"
            return
        count = len(arguments.numbers)

        def call(*numbers: Any) -> Any:
            primals, given = arguments.rebuild(numbers[:count]), iter(numbers[count:])

            def tangent_of(leaf: Any) -> Any:
                if isinstance(leaf, Table) and is_float(leaf):  # it counts as closed over
                    return Table.of(np.zeros(leaf.shape, leaf.dtype))
                return next(given) if is_float(leaf) else None

            return self._conformed(
                calls.call(rule, [primals, map_leaves(tangent_of, primals)], {}), body
            )

        floats = list(filter(is_float, arguments.numbers))
        name = f"the rule of {self.__name__}"
        definition.rule.region = trace_region(name, call, [*arguments.numbers, *floats]).region

    def _conformed(self, result: Any, body: Subprogram) -> list[Any]:
        """A rule's numbers and then their tangents, in the dtypes of the function's own."""
        value, tangent = (
            result if isinstance(result, tuple | list) and len(result) == 2 else ((), ())
        )
        (values, form), (tangents, tangent_form) = (flatten(localised(x)) for x in (value, tangent))
        if not form == tangent_form == body.results.structure:
            raise TraceError(
                f"the rule of {self.__name__} does not return (value, tangent)",
                "Return a pair, each in the form of the function's own result.",
            )
        numbers = [n for n in range(len(values)) if n not in body.results.fixed]
        pairs = list(zip(numbers, body.kinds, strict=True))
        changes = [(0.0 if tangents[n] is None else tangents[n], k) for n, k in pairs if k.is_float]
        return [
            astype(x, kind.dtype) for x, kind in [*((values[n], k) for n, k in pairs), *changes]
        ]


class _Implicit(_Ruled):
    _is_implicit = True

    def __init__(
        self, solver: Callable[..., Any], residual: Callable[..., Any], has_aux: bool
    ) -> None:
        super().__init__(solver)
        self._residual, self._has_aux = residual, has_aux

    def _trace_rule(self, definition: _Definition, arguments: _Arguments) -> None:
        body, residual = definition.body, self._read("_residual")
        example = body.results.build([kind.type(0) for kind in body.kinds])
        solution, _ = split_aux("implicit", example, self._read("_has_aux"))
        if not is_float(solution):
            raise TraceError(
                f"implicit needs a solution that is one float, but {self.__name__} returns "
                f"{describe_type(solution)}",
                "Return (solution, other results), with has_aux=True.",
            )

        def call(x: Any, *numbers: Any) -> Any:
            result = calls.call(residual, [x, *arguments.rebuild(numbers)], {})
            if not is_float(result):
                raise TypeError(f"a residual must be one float, not {describe_type(result)}")
            return result

        name = f"the residual of {self.__name__}"
        definition.rule.region = trace_region(name, call, [solution, *arguments.numbers]).region

    def _after(
        self, definition: _Definition, arguments: _Arguments, outputs: Sequence[Value]
    ) -> None:
        region = definition.rule.region
        if not current().outside.read(current_environment, _is_debugging) or region is None:
            return
        solution, inputs = outputs[0], [*map(value_of, arguments.numbers), *definition.captures]
        seed = [Constant(1, solution.type.dtype), *[None] * len(inputs)]
        (residual,), ((slope,),) = push_forward(region, [solution, *inputs], [seed])
        allowed = (
            _LOOSEST_SOLUTION
            * (1 + abs(wrap(solution)))
            * abs(wrap(or_zero(slope, residual.type.dtype)))
        )

        def no_root(x: Any, r: Any) -> Exception:
            return LoopwiseError(
                f"{self.__name__} returned {x}, where its residual is {r}, and not 0"
            )

        check(value_of(logical_not(abs(wrap(residual)) > allowed)), no_root, solution, residual)


def _is_debugging(environment: Callable[[], Environment], key: None) -> bool:
    return environment().debug


def implicit(residual: Callable[..., Any], *, has_aux: bool = False) -> Callable[..., Any]:
    """Decorate a solver with the equation that it solves: `residual(solution, *args) == 0`.

    Its derivatives are then those of the exact solution, at every order, and not those of the
    steps it took. With `has_aux`, the solver returns `(solution, aux)`, and `aux` has none.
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
    return lambda solver: _Implicit(solver, residual, bool(has_aux))


def stop_gradient(x: Any) -> Any:
    """Return `x`, a number, an array or a tree of them, as a constant to every derivative."""
    if not ACTIVE.get():
        return map_leaves(lambda leaf: _CONSTANT(leaf) if hosts.host_of(leaf) else leaf, x)

    def stopped(leaf: Any) -> Any:
        if isinstance(leaf, Table) and is_float(leaf):
            return leaf.with_array(emit(op.stop_gradient, leaf.var))
        if not is_float(leaf):
            return leaf
        return wrap(emit(op.stop_gradient, value_of(leaf)), kind_of(leaf).weak)

    return map_leaves(stopped, localised(x))


_CONSTANT = Function(stop_gradient)
