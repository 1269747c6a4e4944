"""Decides how each call is traced, and runs the functions that have source text."""

import ast
import dataclasses
import functools
import inspect
import operator
from collections.abc import Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from loopwise._environment import describe, look_up, standard_implementation
from loopwise._errors import TraceError
from loopwise._syntax import (
    access,
    builtin_functions,
    classes,
    expressions,
    generators,
    jumps,
    names,
    opaque,
    prelude,
    sharing,
    source,
    statements,
    tensors,
)
from loopwise._syntax.binding import binder
from loopwise._syntax.deferred import Deferred, is_traced
from loopwise._syntax.frame import FLAGS, RESULT, Frame, Scope, Variables, function_scope
from loopwise._syntax.objects import (
    CONTAINERS,
    IRRELEVANT,
    PLACEHOLDER,
    StandIn,
    is_inert,
    only_for_annotations,
    usable,
)
from loopwise._syntax.session import Unreachable, current
from loopwise._syntax.source import FunctionNode, Owner, Source, is_foreign, owner_of
from loopwise._trace.protocol import COMPARISONS
from loopwise._trace.scalars import blame
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import is_array, viewable
from loopwise._trees import is_record

Args = Sequence[Any]
Kwargs = Mapping[str, Any]
Defaults = tuple[tuple[Any, ...] | None, dict[str, Any] | None]

_DEEPEST_TRACED_RECURSION = 24
_Memoised = type(functools.cache(abs))


class Closure(StandIn):
    """A function defined inside compiled code."""

    __slots__ = ("block", "defaults", "frame", "node")  # `functools.wraps` would copy a `__dict__`

    def __init__(self, node: FunctionNode, frame: Frame) -> None:
        self.node, self.frame, self.block = node, frame, current().block
        self.__name__ = self.__qualname__ = function_scope(node).name
        keywords = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        self.defaults: Defaults = (
            tuple(expressions.evaluate(each, frame) for each in node.args.defaults),
            {name.arg: expressions.evaluate(each, frame) for name, each in keywords if each},
        )
        if types := [each.name for each in getattr(node, "type_params", ())]:
            variables = current().heap.new(Variables({n: only_for_annotations(n) for n in types}))
            scope = Scope(frame.scope.name, frozenset(types))
            self.frame = dataclasses.replace(frame, scope=scope, parent=frame, variables=variables)
        enclosing: Frame | None = frame
        while enclosing:
            enclosing.variables.is_captured = True
            enclosing = enclosing.parent

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        frame = self.frame
        return _run(self.node, frame.source, frame.function, frame, self.defaults, args, kwargs)


def call(function: Any, args: Args, kwargs: Kwargs) -> Any:
    session = current()
    if not session.has_registrations or any(function is each for each in session.overridden):
        return _call_unregistered(function, args, kwargs)
    session.outside.pin(function)
    if not (implementation := session.environment._registered(function)):
        return _call_unregistered(function, args, kwargs)
    session.environment._log("dispatch %s", describe(function))
    session.overridden.append(function)  # so that the implementation can call the original
    try:
        return _call_unregistered(implementation, args, kwargs)
    finally:
        session.overridden.pop()


def _call_unregistered(function: Any, args: Args, kwargs: Kwargs) -> Any:
    session = current()
    if isinstance(function, Closure):
        return function(*args, **kwargs)
    if isinstance(function, tensors.Method):
        if function.is_torchs(args, kwargs):
            return function(*args, **kwargs)
        function = access.load_plain_attribute(function.receiver, function.__name__)
    if session.is_torch:
        args, kwargs = tensors.with_numpy_dtypes(function, args, kwargs)
        args = tensors.as_seen_by(function, args)
    if isinstance(function, MethodType) and not is_foreign(function.__self__):
        inner, receiver = (part_of(function, name) for name in ("__func__", "__self__"))
        return call(inner, [receiver, *args], kwargs)
    if implementation := look_up(builtin_functions.BUILTINS, function):
        return implementation(*args, **kwargs)
    if implementation := standard_implementation(function):
        session.environment._log("dispatch %s", describe(function))
        return implementation(*args, **kwargs)
    if tensors.is_leaf(function):
        return tensors.bridge().call(function, args, kwargs)
    if isinstance(function, FunctionType) and owner_of(function) is not Owner.FOREIGN:
        return call_python(function, args, kwargs)
    if isinstance(function, functools.partial):
        inner, first, keywords = (part_of(function, name) for name in ("func", "args", "keywords"))
        return call(inner, _filled(first, args), {**keywords, **kwargs})
    if isinstance(function, _Memoised):
        named = [*enumerate(args), *kwargs.items()]
        if not all(isinstance(value, int | float | str | None) for _, value in named):
            return call(part_of(function, "__wrapped__"), args, kwargs)
        typed = tuple((name, type(value), value) for name, value in named)
        return session.outside.settle(session.outside.read(function, _memoised_result, typed))
    if isinstance(function, type):
        return classes.construct(function, args, kwargs)
    if method := access.special_method(usable(function), "__call__"):
        return call(method, args, kwargs)
    return _call_foreign(function, args, kwargs)


def _filled(first: Args, args: Args) -> list[Any]:
    """The positional arguments of a `functools.partial`, whose placeholders take the first ones."""
    if len(args) < (holes := sum(each is PLACEHOLDER for each in first)):
        raise TypeError(f"this partial needs at least {holes} positional arguments")
    rest = iter(args)
    return [*(next(rest) if each is PLACEHOLDER else each for each in first), *rest]


def part_of(holder: Any, name: str) -> Any:
    outside = current().outside
    if not outside.holds(holder):
        return getattr(holder, name)
    return outside.settle(outside.read(holder, getattr, name))


def _memoised_result(function: Any, typed: tuple[tuple[int | str, type, Any], ...]) -> Any:
    args = [value for name, _, value in typed if isinstance(name, int)]
    return function(*args, **{name: value for name, _, value in typed if isinstance(name, str)})


def _call_foreign(function: Any, args: Args, kwargs: Kwargs) -> Any:
    session = current()
    receiver, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if name == "__init__" and getattr(function, "__objclass__", None) is object and not args:
        return function(**kwargs)  # which reads and changes nothing
    if session.outside.holds(function) and not is_inert(receiver):  # a method of an outside object
        receiver = session.outside.read(function, getattr, "__self__")
        if isinstance(receiver, Mapping) and name == "get" and isinstance(args[0], str | int):
            if session.outside.read(receiver, operator.contains, args[0]):
                return session.outside.settle(access.load_item(receiver, args[0]))
            return args[1] if args[1:] else None
        if isinstance(receiver, Mapping) and name in ("get", "keys", "values", "items"):
            receiver = session.outside.read(receiver, _as_dict)
        function = getattr(receiver := session.outside.settle(receiver), name)
    else:
        session.outside.pin(function)
    if isinstance(receiver, str) and name in ("format", "join") and is_traced(args, kwargs):
        return Deferred(function, *args, **kwargs)
    if isinstance(receiver, dict) and name == "get" and is_traced(args[:1]):
        return call(prelude.get, [receiver, *args], kwargs)
    if is_array(receiver) and is_traced(args, kwargs) and hasattr(TracedArray, name):
        return call(getattr(viewable(receiver), name), args, kwargs)
    if type(receiver) is list and name == "sort":
        return access.store_item(receiver, slice(None), call(sorted, [receiver, *args], kwargs))
    if isinstance(function, np.ufunc) and all("O" in each for each in function.types):
        session.outside.reads.is_volatile = True  # it wraps a Python function
    # A wrapper, or a callable object, may read things that no guard covers.
    wrapped = getattr(function, "__wrapped__", None)
    wraps_user_code = isinstance(wrapped, FunctionType) and owner_of(wrapped) is Owner.USER
    if wraps_user_code or not (is_inert(function) or inspect.isroutine(function)):
        session.outside.reads.is_volatile |= session.outside.holds(function)
    only_moves = type(receiver) in CONTAINERS and name not in ("sort", "index", "count", "remove")
    return opaque.call(function, args, kwargs, only_moves=only_moves)


def _as_dict(mapping: Any, key: None) -> dict[Any, Any]:
    return dict(mapping)


def call_python(function: FunctionType, args: Args, kwargs: Kwargs) -> Any:
    if owner_of(function) is Owner.COMPILER:
        return current().heap.adopt(function(*args, **kwargs))
    if (found := source.find(function)) is None:
        if function.__code__.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE):
            raise generators.refusal(function.__name__, "is `async` or has no source text")
        if args and is_record(args[0]) and function.__name__.strip("_") in COMPARISONS:
            return classes.compare_records(function.__name__.strip("_"), *args)
        if tensors.is_written_for_tensors(function, args):
            return tensors.bridge().call_without_source(function, args, kwargs)
        return opaque.call_without_source(function, args, kwargs)
    return _run(*found, function, None, defaults_of(function), args, kwargs)


def defaults_of(function: FunctionType) -> Defaults:
    outside = current().outside
    positional, keyword = (
        getattr(function, name) and outside.settle(outside.read(function, getattr, name))
        for name in ("__defaults__", "__kwdefaults__")
    )
    return positional and tuple(positional), keyword


def _run(
    node: FunctionNode,
    text: Source,
    function: FunctionType,
    parent: Frame | None,
    defaults: Defaults,
    args: Args,
    kwargs: Kwargs,
) -> Any:
    session, scope = current(), function_scope(node)
    blocks = {block for running, block in session.open_calls if running is node}
    if len(blocks) > _DEEPEST_TRACED_RECURSION:
        raise TraceError(
            f"{scope.name} calls itself, and a traced value decides when that ends",
            "Write the recursion as a `while` loop.",
            _blame=blame(*args),
        )
    values = binder(scope.name, scope.parameters, *defaults)(*args, **kwargs)
    variables = Variables(dict.fromkeys(FLAGS, False) | {RESULT: IRRELEVANT})
    for (name, kind), value in zip(scope.parameters, values, strict=True):
        variables[name] = (
            session.heap.new(value) if kind is inspect.Parameter.VAR_KEYWORD else value
        )
    if parent:
        is_torch = parent.is_torch
    elif text.is_library:  # of which only the builtins' stand-ins speak as their callers do
        is_torch = session.is_torch and function.__module__.endswith(source.PRELUDES)
    else:
        is_torch = session.is_torch or tensors.is_written_for_tensors(function, args)
    frame = Frame(scope, text, function, parent, session.heap.new(variables), is_torch)
    if scope.is_generator:
        return generators.run(frame, values, lambda: _run_body(node, frame))
    return _run_body(node, frame)


def _run_body(node: FunctionNode, frame: Frame) -> Any:
    session, variables = current(), frame.variables
    # After an exception the position stays where it was raised, for the message.
    position, callers, is_torch = session.position, session.callers, session.is_torch
    session.callers = (*callers, position)
    session.open_calls.append((node, session.block))
    try:
        if isinstance(node, ast.Lambda):
            jumps.return_with(frame, expressions.evaluate(node.body, frame))
        else:
            statements.execute(node.body, frame)
            jumps.unless_jumped(frame, lambda: jumps.return_with(frame, None))
    finally:
        session.open_calls.pop()
    if variables[RESULT] is IRRELEVANT:
        raise Unreachable
    session.at(frame, node)
    result = usable(variables[RESULT])
    if frame.is_torch:
        result = sharing.all_refreshed(result)
    session.position, session.callers, session.is_torch = position, callers, is_torch
    return result


def implicit_super_arguments(frame: Frame) -> list[Any]:
    method = frame
    while not method.scope.parameters and method.parent:
        method = method.parent
    return [names.load(frame, "__class__"), names.load(method, method.scope.parameters[0][0])]
