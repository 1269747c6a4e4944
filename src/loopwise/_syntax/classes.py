"""Making instances inside compiled code."""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from types import FunctionType, SimpleNamespace
from typing import Any

from loopwise._syntax import access, calls, opaque, operators, prelude, source
from loopwise._syntax.deferred import Deferred, is_traced
from loopwise._syntax.objects import is_plain_class
from loopwise._syntax.session import current
from loopwise._syntax.source import Owner, is_foreign, owner_of
from loopwise._trees import is_record


def construct(cls: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if issubclass(cls, BaseException):
        if is_traced(args, kwargs):
            return Deferred(cls, *args, **kwargs)
        current().outside.reads.is_volatile |= _has_python_constructor(cls)
        return cls(*args, **kwargs)
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and not _has_python_constructor(cls):
        return cls(*args, **kwargs)
    if is_foreign(cls) or not is_plain_class(cls) or type(cls).__call__ is not type.__call__:
        current().outside.reads.is_volatile |= _has_python_constructor(cls)
        return opaque.call(
            cls, args, kwargs, only_moves=cls in (SimpleNamespace, functools.partial)
        )
    if isinstance(cls.__new__, FunctionType):
        instance = calls.call(access.load_attribute(cls, "__new__"), [cls, *args], kwargs)
    else:
        instance = current().heap.new(object.__new__(cls))
    if not isinstance(instance, cls):
        return instance
    initialiser = access.special_method(instance, "__init__")
    if initialiser is None:
        if args or kwargs:
            raise TypeError(f"{cls.__name__}() takes no arguments")
    elif is_record(instance) and source.find(cls.__init__) is None:
        _initialise_record(instance, args, kwargs)
    else:
        calls.call(initialiser, args, kwargs)
    return instance


def _has_python_constructor(cls: Any) -> bool:
    methods = (cls.__new__, cls.__init__, type(cls).__call__)
    return any(
        isinstance(each, FunctionType) and owner_of(each) is Owner.USER and source.find(each)
        for each in methods
    )


def _initialise_record(instance: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """What a dataclass's generated `__init__` does, with `__post_init__` interpreted."""
    owner: Any = next(base for base in type(instance).__mro__ if "__init__" in vars(base))
    bound = inspect.signature(owner.__init__).bind(instance, *args, **kwargs)
    given = set(bound.arguments)
    bound.apply_defaults()
    values = dict(list(bound.arguments.items())[1:])
    for field in dataclasses.fields(owner):
        value = values.pop(field.name, None)
        if field.name not in given and field.default_factory is not dataclasses.MISSING:
            value = calls.call(field.default_factory, [], {})
        elif field.name not in given:
            if field.default is dataclasses.MISSING:
                continue
            value = current().outside.settle(current().outside.read(field, getattr, "default"))
        access.set_field(instance, field.name, value)
    if finish := access.special_method(instance, "__post_init__"):
        calls.call(finish, list(values.values()), {})


def compare_records(name: str, a: Any, b: Any) -> Any:
    """What a dataclass's generated comparisons do."""
    if type(a) is not type(b):
        return NotImplemented
    names = [field.name for field in dataclasses.fields(a) if field.compare]
    left, right = (tuple(calls.call(getattr, [each, n], {}) for n in names) for each in (a, b))
    if sys.version_info >= (3, 13) and name == "eq":
        return calls.call(prelude.equal_records, [a, b, left, right], {})
    return operators.binary(name, left, right)
