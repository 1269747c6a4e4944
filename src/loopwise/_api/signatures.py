"""Rewrites the arguments of a call in compiled code to suit a signature."""

import inspect
from collections.abc import Mapping, Sequence
from inspect import Parameter
from types import FunctionType
from typing import Any

from loopwise._syntax import access, calls
from loopwise._syntax.objects import StandIn


def _plain(function: Any) -> FunctionType | None:
    """The Python function under loopwise's own wrappers, which keep its signature."""
    while isinstance(function, StandIn) and hasattr(function, "__wrapped__"):
        function = access.read_attribute(function, "__wrapped__")
    is_plain = isinstance(function, FunctionType) and not hasattr(function, "__wrapped__")
    return function if is_plain else None


def by_position(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """The same call, with a positional argument for every parameter that can take one."""
    if not (plain := _plain(function)) or len(args) >= plain.__code__.co_argcount:
        return args, kwargs
    code, defaults = plain.__code__, calls.defaults_of(plain)[0] or ()
    names = code.co_varnames[: code.co_argcount]
    missing = names[len(args) :]
    by_name = [name for name in missing if name not in names[: code.co_posonlyargcount]]
    available = dict(zip(names[::-1], defaults[::-1], strict=False))
    available |= {name: kwargs[name] for name in by_name if name in kwargs}
    if not all(name in available for name in missing):
        return args, kwargs  # the call itself will say what is wrong
    rest = {name: value for name, value in kwargs.items() if name not in by_name}
    return [*args, *(available[name] for name in missing)], rest


def keywords_for(receiver: Any, function: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Those keyword-only arguments of a call to `function` that `receiver` takes."""
    plain = _plain(function)
    given = {**((plain and calls.defaults_of(plain)[1]) or {}), **kwargs}
    try:
        parameters = inspect.signature(receiver).parameters.values() if given else ()
    except ValueError:  # some builtins have no signature
        return {}
    if any(each.kind is Parameter.VAR_KEYWORD for each in parameters):
        return given
    by_name = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    names = {each.name for each in parameters if each.kind in by_name}
    return {name: value for name, value in given.items() if name in names}
