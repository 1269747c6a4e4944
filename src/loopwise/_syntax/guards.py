"""The steps that a call retakes to find a trace's hidden arguments, and their guards."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from loopwise._ir.types import FLOAT64, INT64, DType, Type
from loopwise._syntax.objects import PLACEHOLDER, VALUES, contents
from loopwise._trace.scalars import identical

Fetch = Callable[[Any, Any], Any]
Guard = Callable[[Any, list[Any]], bool]  # given a step's value, and those of the steps before

_LONG_LIST = 64


class ArrayType(NamedTuple):
    """What a trace depends on in an array, of any library."""

    dtype: DType
    shape: tuple[int, ...]
    weak: bool = False  # it stands for a Python number, as JAX's can


Describe = Callable[[Any], ArrayType | None]  # for the arrays of libraries other than NumPy


class Raised(NamedTuple):
    """The value of a step that failed. `hasattr` and `try` make that something to depend on."""

    error: Exception


class Step(NamedTuple):
    parent: int  # 0 is the list of roots, and n is the value of the nth step
    fetch: Fetch
    key: Any
    guard: Guard = lambda value, earlier: True


@dataclass
class Reads:
    steps: list[Step] = field(default_factory=list)
    # For each hidden argument, its step, and the dtype of the NumPy array to make of it, if any.
    hidden: list[tuple[int, DType | None]] = field(default_factory=list)
    # Code that the interpreter could not watch may have read something, so nothing is kept.
    is_volatile: bool = False

    def replay(self, roots: Sequence[Any]) -> list[Any] | None:
        """The hidden arguments as arrays, or `None` if the trace no longer holds."""
        if (values := self.retake(roots)) is None:
            return None
        return [as_argument(values[step], dtype) for step, dtype in self.hidden]

    def retake(self, roots: Sequence[Any]) -> list[Any] | None:
        """The roots and then the value of each step, if every guard holds."""
        values: list[Any] = [roots]
        for parent, fetch, key, guard in self.steps:
            if not guard(value := fetched(fetch, key, values[parent]), values):
                return None
            values.append(value)
        return values


def fetched(fetch: Fetch, key: Any, holder: Any) -> Any:
    try:
        return fetch(holder, key)
    except Exception as error:
        return Raised(error)


def as_argument(value: Any, dtype: DType | None) -> Any:
    return value if dtype is None else np.asarray(value, dtype)


def itself(holder: Any, key: None) -> Any:
    return holder


def constant(roots: Any, key: Any) -> Any:
    return key


def global_variable(function: Any, name: str) -> Any:
    for namespace in (function.__globals__, function.__builtins__):
        if name in namespace:
            return namespace[name]
    raise NameError(f"name {name!r} is not defined")


def cell_variable(function: FunctionType, position: int) -> Any:
    try:
        return (function.__closure__ or ())[position].cell_contents
    except ValueError:
        raise NameError(f"{function.__code__.co_freevars[position]!r} has no value yet") from None


def stored_item(container: Any, key: Any) -> Any:
    """Not through a named tuple's own `__getitem__`, if it has one."""
    return tuple.__getitem__(container, key) if isinstance(container, tuple) else container[key]


def keys(holder: Any) -> tuple[Any, ...]:
    return tuple(range(len(holder)) if isinstance(holder, list | tuple) else contents(holder))


def fits(number: Any) -> bool:
    return not isinstance(number, int) or -(2**63) <= number < 2**63


def type_of_long_list(value: Any) -> Type | None:
    """The array type for a long, rectangular nest of lists that holds only floats or only ints."""
    shape: list[int] = []
    level = [value]
    while (types := set(map(type, level))) and types <= {list, tuple}:
        sizes = set(map(len, level))
        if len(sizes) > 1 or len(shape) > 8:
            return None
        shape.append(sizes.pop())
        level = level[0] if len(level) == 1 else [item for row in level for item in row]
    if len(level) <= _LONG_LIST:
        return None
    if types == {int} and fits(min(level)) and fits(max(level)):
        return Type(INT64, tuple(shape))
    return Type(FLOAT64, tuple(shape)) if types == {float} else None


# The commonest guards are these functions with their first argument given, so that a plan can
# tell what they test.


def is_value(expected: Any, value: Any, earlier: list[Any]) -> bool:
    return value is expected or identical(value, expected)


def is_object(expected: Any, value: Any, earlier: list[Any]) -> bool:
    return value is expected


def is_step(step: int, value: Any, earlier: list[Any]) -> bool:
    return value is earlier[step]


def has_type(expected: type, value: Any, earlier: list[Any]) -> bool:
    return type(value) is expected


def is_number(expected: type, value: Any, earlier: list[Any]) -> bool:
    return type(value) is expected and fits(value)


def has_code(expected: CodeType, value: Any, earlier: list[Any]) -> bool:
    return type(value) is FunctionType and value.__code__ is expected


def same_value(expected: Any) -> Guard:
    return partial(is_value, expected)


def same_object(expected: Any) -> Guard:
    if expected is PLACEHOLDER:  # which `partial` would take for its own
        return same_type(expected)
    # Each read of a method makes a new object, which `identical` compares by type and equality.
    return partial(is_value if isinstance(expected, BuiltinFunctionType) else is_object, expected)


def same_as_step(step: int) -> Guard:
    return partial(is_step, step)


def same_type(example: Any) -> Guard:
    return partial(has_type, type(example))


def same_number_type(example: Any) -> Guard:
    return partial(is_number, type(example))


def same_array_type(example: Any) -> Guard:
    expected = type(example), example.dtype, example.shape
    return lambda value, _: (
        type(value) is expected[0] and (value.dtype, value.shape) == expected[1:]
    )


def same_array(expected: Any) -> Guard:
    is_alike, data = same_array_type(expected), expected.tobytes()
    return lambda value, earlier: is_alike(value, earlier) and value.tobytes() == data


def same_slice(example: slice) -> Guard:
    """A bound that is no plain value could change in place, so it never counts as the same."""
    bounds = operator.attrgetter("start", "stop", "step")
    is_fixed = all(isinstance(each, VALUES) for each in bounds(example))
    return lambda value, _: (
        is_fixed and type(value) is slice and _is_same_key(bounds(value), bounds(example))
    )


def same_code(example: FunctionType) -> Guard:
    return partial(has_code, example.__code__)


def same_keys(expected: tuple[Any, ...]) -> Guard:
    def holds(value: Any, earlier: list[Any]) -> bool:
        found = keys(value)
        return len(found) == len(expected) and all(map(_is_same_key, found, expected))

    return holds


def _is_same_key(a: Any, b: Any) -> bool:
    """1, 1.0 and True are equal, and so may be two objects that hold different things."""
    if type(a) is type(b) is tuple:
        return len(a) == len(b) and all(map(_is_same_key, a, b))
    return a is b or (isinstance(a, VALUES) and identical(a, b))


def same_error(example: Raised) -> Guard:
    expected = type(example.error)
    return lambda value, _: type(value) is Raised and type(value.error) is expected
