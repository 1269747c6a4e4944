"""Traces a function together with its derivative rule, which may call it in turn."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from loopwise import _hosts as hosts
from loopwise._api.regions import Subprogram, call_on_copies, trace_region
from loopwise._api.results import localised
from loopwise._api.signatures import by_position
from loopwise._api.wrappers import Wrapper, apply_outside, reads_differentiable_arrays
from loopwise._errors import TraceError
from loopwise._ir.graph import Region, Value, Var
from loopwise._ir.ops.structured import Call, Rule
from loopwise._ir.types import Type
from loopwise._syntax.session import Session, Unreachable, current, with_retries
from loopwise._syntax.source import Owner, owner_of
from loopwise._trace.builder import ACTIVE
from loopwise._trace.scalars import identical
from loopwise._trace.table import Table
from loopwise._trace.values import (
    from_graph,
    graph_value,
    is_array,
    is_numeric,
    kind_of_any,
    shape_of,
)
from loopwise._transforms import tidy
from loopwise._trees import Structure, flatten

T = TypeVar("T")

_DEEPEST_RULES = 8
_MOST_KEPT = 1024
_KEPT: dict[Hashable, "Definition"] = {}


@dataclass(eq=False)
class Definition:
    """One function with a rule, traced for one form of arguments."""

    wrapper: "Ruled"
    form: list[Any]
    body: Subprogram
    rule: Rule
    is_finished: bool = False

    @property
    def captures(self) -> Sequence[Var]:
        return self.body.region.params[self.rule.arity :]

    def regions(self) -> list[Region]:
        rule = self.rule
        return [self.body.region, *filter(None, [rule.region, rule.transpose, rule.directional])]

    def capture(self) -> bool:
        """Make parameters of the enclosing values that it uses; tell whether there were any."""
        new = list(dict.fromkeys(var for region in self.regions() for var in region.captures()))
        for region in self.regions():
            region.params = [*region.params, *new]
        return bool(new)


class Arguments:
    """A call's arguments, with the numbers and arrays told apart from everything that is fixed."""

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
        self.positions = [
            position
            for position, leaf in enumerate(self.leaves)
            if is_numeric(leaf) and not isinstance(leaf, np.ndarray) and position not in pinned
        ]
        self.numbers = [self.leaves[position] for position in self.positions]
        pairs = zip(self.positions, self.numbers, strict=True)
        self.types = {position: (kind_of_any(x), shape_of(x)) for position, x in pairs}

    def form(self) -> list[Any]:
        leaves = [self.types.get(position, leaf) for position, leaf in enumerate(self.leaves)]
        return [self.structure, tuple(self.kwargs), *leaves, *self.kwargs.values()]

    def are_plain(self) -> bool:
        """Whether `form` says all that a function could learn of them when compiling."""
        fixed = [leaf for n, leaf in enumerate(self.leaves) if n not in self.positions]
        return (
            not self.choices
            and not any(isinstance(number, Table) for number in self.numbers)
            and all(
                isinstance(x, str | int | None) or _is_library_function(x)
                for x in (*fixed, *self.kwargs.values())
            )
        )

    def renewer(self) -> Callable[[], "Arguments"]:
        """Makes the same form in any trace, of new variables, and keeps nothing of this one."""
        types, structure, kwargs = self.types, self.structure, self.kwargs
        fixed = [None if n in types else leaf for n, leaf in enumerate(self.leaves)]

        def renewed() -> Arguments:
            new = {n: from_graph(Var(Type(k.dtype, s)), k.weak) for n, (k, s) in types.items()}
            leaves = (new.get(position, leaf) for position, leaf in enumerate(fixed))
            return Arguments(None, structure.build(leaves), kwargs)

        return renewed

    def rebuild(self, numbers: Sequence[Any]) -> tuple[Any, ...]:
        given = dict(zip(self.positions, numbers, strict=True))
        for position in self.choices.keys() & given.keys():
            current().choices[given[position].var] = self.choices[position]
        leaves = (given.get(position, leaf) for position, leaf in enumerate(self.leaves))
        return tuple(self.structure.build(leaves))


def _is_library_function(x: Any) -> bool:
    return isinstance(x, FunctionType) and owner_of(x) is Owner.LIBRARY and not x.__closure__


def _is_same_form(a: list[Any], b: list[Any]) -> bool:
    def is_same(x: Any, y: Any) -> bool:
        return x is y or (isinstance(x, Structure | tuple | str | int) and identical(x, y))

    return len(a) == len(b) and all(map(is_same, a, b))


class Ruled(Wrapper):
    """A function whose calls carry their own derivative."""

    _is_implicit = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if ACTIVE.get():
            return self._trace(args, kwargs)
        has_arrays = any(map(hosts.may_be_differentiated, flatten((args, kwargs))[0]))
        if has_arrays or reads_differentiable_arrays(self, args, kwargs):
            # Their library must see the rule, and not the steps.
            return apply_outside(self, args, kwargs)
        return self._function(*args, **kwargs)

    def _trace_rule(self, definition: Definition, arguments: Arguments) -> None:
        """Give the definition's rule its region, or else its problem."""
        raise NotImplementedError

    def _after(
        self, definition: Definition, arguments: Arguments, outputs: Sequence[Value]
    ) -> None:
        """Check a call, if there is anything to check."""

    def _trace(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        session, function = current(), self._read("_function")
        arguments = Arguments(
            (self.__qualname__, session.locate()), *by_position(function, args, kwargs)
        )
        if (definition := self._kept(function, arguments)) is None:
            unfinished = [each for each in session.definitions if not each.is_finished]
            form = arguments.form()
            # A rule usually calls its own function, and that call shares the definition.
            same = (d for d in unfinished if d.wrapper is self and _is_same_form(d.form, form))
            definition = next(same, None) or self._define(function, arguments, len(unfinished))
        inputs = [*map(graph_value, arguments.numbers), *definition.captures]
        body = definition.body
        outputs = session.append(
            Call(inputs=inputs, name=self.__name__, body=body.region, rule=definition.rule)
        )
        self._after(definition, arguments, outputs)
        return body.build(outputs)

    def _kept(self, function: Any, arguments: Arguments) -> Definition | None:
        """loopwise's own functions read nothing that can change, so one trace serves all callers.

        A rule then waits until a derivative needs it, and rules may lead to one another for ever.
        """
        if self._is_implicit or not _is_library_function(function) or not arguments.are_plain():
            return None
        options = current().options._replace(backend=None, threads=None)
        key = self, options.key(), *((type(x), x) for x in arguments.form())
        renewed = arguments.renewer()

        def apart(step: Callable[[Arguments], T]) -> T:
            def attempt(session: Session) -> T:
                session.start_at(function, self.__name__)
                return step(renewed())

            return with_retries(attempt, options, None)

        if key not in _KEPT:
            try:
                definition = apart(functools.partial(self._without_rule, function))
            except Unreachable:  # it raises, which the caller's own trace must record
                return None
            definition.body.region = tidy(definition.body.region)
            definition.rule.pending = lambda: apart(functools.partial(self._trace_rule, definition))
            if len(_KEPT) >= _MOST_KEPT:
                _KEPT.clear()
            _KEPT[key] = definition
        return _KEPT[key]

    def _without_rule(self, function: Any, arguments: Arguments) -> Definition:
        rule = Rule(current().locate(), len(arguments.numbers), self._is_implicit)

        def call(*numbers: Any) -> Any:
            arrays = list(filter(is_array, numbers))
            before = list(map(graph_value, arrays))
            result = call_on_copies(function, arguments.rebuild(numbers), arguments.kwargs)
            if list(map(graph_value, arrays)) != before:
                raise TraceError(
                    f"{self.__name__} has a derivative rule, so it cannot write to its arguments",
                    "Write to a .copy().",
                )
            return result

        body = trace_region(self.__name__, call, arguments.numbers)
        return Definition(self, arguments.form(), body, rule)

    def _define(self, function: Any, arguments: Arguments, depth: int) -> Definition:
        session, definition = current(), self._without_rule(function, arguments)
        definition.capture()
        session.definitions.append(definition)
        try:
            if depth < _DEEPEST_RULES:
                self._trace_rule(definition, arguments)
            else:
                problem = f"rules that call other rules are followed {_DEEPEST_RULES} deep"
                definition.rule.problem = problem
        finally:
            definition.is_finished = True
        for region in definition.regions()[1:]:
            region.params = [*region.params, *definition.captures]
        _close(session.definitions)
        if not depth:
            session.definitions.clear()
        return definition


def _close(definitions: Sequence[Definition]) -> None:
    """Pass each call what its function and rule close over. They may call one another."""
    by_rule = {definition.rule: definition for definition in definitions}
    is_growing = True
    while is_growing:
        for node in (n for each in definitions for region in each.regions() for n in region.walk()):
            if isinstance(node, Call) and node.rule in by_rule:
                node.inputs = [*node.inputs, *node.body.params[len(node.inputs) :]]
        is_growing = sum(definition.capture() for definition in definitions) > 0
