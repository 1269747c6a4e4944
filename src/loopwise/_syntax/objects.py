"""What the interpreter knows about Python objects, and its own stand-ins for values."""

import abc
import enum
import functools
import numbers
import re
import types
import typing
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, MappingView
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NoReturn

import numpy as np

from loopwise._errors import TraceError
from loopwise._trace.elementwise import Masked
from loopwise._trace.scalars import Scalar, Traced
from loopwise._trace.storage import TracedArray
from loopwise._trace.table import Table
from loopwise._trees import attributes, is_tuple


class Marker(enum.Enum):
    UNBOUND = enum.auto()  # a variable with no value
    IRRELEVANT = enum.auto()  # a value that nothing will read


UNBOUND, IRRELEVANT = Marker


class StandIn:
    """The base of the interpreter's own values. They have no state that a program can change."""


@dataclass(eq=False)
class MaybeBound(StandIn):
    """A variable that has a value on some paths only."""

    is_bound: Scalar
    value: Any


class Unusable(StandIn):
    """A value that may be passed around, but that Python itself cannot be let use."""

    def refusal(self, use: str = "") -> TraceError:
        raise NotImplementedError

    def _refuse(self, *args: object) -> NoReturn:
        raise self.refusal()

    __eq__ = __bool__ = __hash__ = __len__ = __str__ = _refuse


class Conflict(Unusable):
    """What paths that disagree leave behind. It is only an error if something uses it."""

    def __init__(self, cause: str, remedy: str, blame: Iterable[object]) -> None:
        self.cause, self.remedy, self.blame = cause, remedy, tuple(blame)

    def refusal(self, use: str = "") -> TraceError:
        return TraceError(self.cause, self.remedy, _blame=self.blame)


def usable(value: Any) -> Any:
    if isinstance(value, Conflict):
        raise value.refusal()
    return value


def only_for_annotations(name: str) -> Conflict:
    """A type alias or a type parameter that compiled code defines."""
    return Conflict(
        f"the type {name} is defined in compiled code, so only annotations can use it",
        "Define it outside the function.",
        (),
    )


class TorchValue(abc.ABC):  # noqa: B024
    """torch's immutable values, which are known by name so that it need not be imported."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        names = ("dtype", "device", "layout", "memory_format", "Size")
        return other.__module__ == "torch" and other.__name__ in names


PLACEHOLDER: Any = getattr(functools, "Placeholder", StandIn())  # new in Python 3.14
# Immutable, and equal values are interchangeable.
VALUES = (
    *(type(None), types.EllipsisType, types.NotImplementedType, str, bytes, range),
    *(numbers.Number, np.bool, np.datetime64, np.dtype, np.finfo, np.iinfo, re.Pattern, PurePath),
    TorchValue,
)
CONTAINERS = (list, dict, OrderedDict, set, frozenset)
_INERT = (
    *VALUES,
    *(Traced, TracedArray, Masked, Table),  # a storage sees to the writes to its arrays
    *(StandIn, slice, enum.Enum, MappingView, BaseException, super, types.CodeType),
    *(type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType),
    *(np.ufunc, type(np.where), types.UnionType, types.GenericAlias, type(PLACEHOLDER)),
    *(typing.TypeVar, typing.TypeVarTuple, typing.ParamSpec),
    getattr(typing, "TypeAliasType", type),
)


def is_inert(value: object) -> bool:
    """Whether code that receives this can neither change it nor find anything to change in it."""
    return isinstance(value, _INERT)


def is_container(value: object) -> bool:
    return type(value) in CONTAINERS or is_tuple(value)


def is_plain_class(cls: Any) -> bool:
    """Whether instances keep all their state in attributes, as those of a `class` statement do."""
    if cls is types.SimpleNamespace:
        return True
    return cls is not object and all(
        (base.__dictoffset__ or "__slots__" in vars(base))
        and isinstance(vars(base).get("__new__"), staticmethod | None)
        for base in cls.__mro__[:-1]
        if base is not typing.Generic  # which is written in C from Python 3.12 on
    )


def is_plain_instance(value: object) -> bool:
    return not is_inert(value) and is_plain_class(type(value))


def contents(holder: Any) -> dict[Any, Any]:
    """A copy of what a container or a plain instance holds, by index, key or attribute."""
    if isinstance(holder, list | tuple):
        return dict(enumerate(holder))
    if isinstance(holder, set | frozenset):
        return dict.fromkeys(holder)
    return dict(holder) if isinstance(holder, dict) else attributes(holder)


def refill(holder: Any, items: dict[Any, Any]) -> None:
    """The inverse of `contents`."""
    if isinstance(holder, list):
        holder[:] = items.values()
    elif isinstance(holder, dict | set):
        holder.clear()
        holder.update(items)
    else:
        for name in attributes(holder).keys() - items.keys():
            object.__delattr__(holder, name)
        for name, value in items.items():
            object.__setattr__(holder, name, value)


def reachable(root: Any, is_closed: Callable[[Any], bool] = lambda value: False) -> Iterator[Any]:
    """Every object inside `root`, once. It does not look into those that are closed."""
    pending, seen = [root], {}
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            descends = not is_inert(value) and not is_closed(value)
            yield value
            if descends and (is_container(value) or is_plain_instance(value)):
                pending.extend(contents(value).values())


def is_one_object(a: Any, b: Any) -> bool:
    """The shortcut by which Python's containers find a NaN equal to itself."""
    return a is b
