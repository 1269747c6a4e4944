"""What a function reads from outside itself, and the guards that keep that fresh.

Each read is one step from an earlier one: a global of a function, an attribute of an object, an
item of a dict. Every call takes the steps again. Arrays, and numbers that have been seen to
change, become hidden arguments; anything else must still be what it was.
"""

import operator
from collections.abc import Hashable, Iterable, MappingView
from dataclasses import dataclass, field
from enum import Enum, auto
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from loopwise._ir.graph import Var
from loopwise._ir.types import BOOL, STORED, DType, Type
from loopwise._syntax import guards
from loopwise._syntax.guards import Describe, Fetch, Guard, Raised, Reads, Step
from loopwise._syntax.objects import VALUES, is_container, is_plain_instance, reachable
from loopwise._syntax.source import Owner, has_user_methods, owner_of
from loopwise._trace.builder import untraced
from loopwise._trace.scalars import Kind, cast, identical, is_scalar, kind_of, wrap
from loopwise._trace.storage import TracedArray
from loopwise._trace.table import Table
from loopwise._trees import Layout, is_record

if TYPE_CHECKING:
    from loopwise._syntax.session import Session


class Numbers(Enum):
    """What becomes of the numbers that a path leads to."""

    CONSTANT = auto()  # static arguments
    WATCHED = auto()  # constants, until they are seen to change
    VARIABLE = auto()  # shared arguments


@dataclass(frozen=True)
class _Place:
    step: int
    path: Hashable  # names the same place in every trace
    numbers: Numbers
    is_argument: bool = False
    label: str = ""  # within an argument, how it is spelled in Python


@dataclass
class History:
    """What earlier traces of a function have read, and how to recognise other libraries' arrays."""

    describe: Describe
    numbers: dict[Hashable, Any] = field(default_factory=dict)
    changed: set[Hashable] = field(default_factory=set)


class Outside:
    """With no `history`, it is for loopwise's own functions, whose globals never change."""

    def __init__(self, session: "Session", history: History | None) -> None:
        self.reads = Reads()
        self.hidden: list[Var] = []
        self.hidden_values: list[Any] = []
        self.hidden_labels: list[str] = []
        self.argument_floats: list[Kind] = []
        self._session = session
        self._history = history
        self._places: dict[int, tuple[Any, _Place]] = {}
        self._results: dict[Hashable, Any] = {}
        self._copies: dict[int, Any] = {}
        self._paths: dict[Var, Hashable] = {}  # of the hidden arguments

    def holds(self, value: object) -> bool:
        return id(value) in self._places

    def root(self, position: int, value: Any, numbers: Numbers, label: str) -> Any:
        """Take in one of the values that each call starts its steps from."""
        step = Step(0, operator.getitem, position)
        return self._admit(value, step, position, numbers, is_argument=True, label=label)

    def read(self, holder: Any, fetch: Fetch, key: Any = None) -> Any:
        """`fetch(holder, key)`, repeated on each call. A container needs `settle` before use."""
        if self._history is None:
            return fetch(holder, key)
        self._hold(holder)
        place = self._places[id(holder)][1]
        path: Any = place.path, fetch, type(key), key
        if path not in self._results:
            is_tree = is_container(holder) or is_record(holder)
            numbers = place.numbers if is_tree else Numbers.WATCHED
            value = _fetch_untraced(fetch, holder, key)
            part = f".{key}" if fetch is getattr else f"[{key!r}]"
            label = place.label + part if numbers is Numbers.VARIABLE else ""
            step = Step(place.step, fetch, key)
            self._results[path] = self._admit(value, step, path, numbers, label=label)
        if isinstance(result := self._results[path], Raised):
            raise result.error
        return result

    def _hold(self, value: Any) -> None:
        """Start from an object that guarded values have fixed: a class, a module or a key."""
        if not self.holds(value):
            self.constant(value)

    def constant(self, value: Any) -> Any:
        """Take in an object that no path leads to, but whose contents may change between calls."""
        return self._admit(value, Step(0, guards.constant, value), id(value), Numbers.WATCHED)

    def expose(self, value: Any) -> None:
        """Note that Python itself gets to use a value, as a key, an index or an argument."""
        for part in value if isinstance(value, tuple) else [value]:
            if isinstance(part, slice | tuple):
                self.expose((part.start, part.stop, part.step) if isinstance(part, slice) else part)
            elif (isinstance(part, MappingView) and self.holds(part)) or _has_own_protocol(part):
                self.reads.is_volatile = True
            else:
                self.pin(part)

    def pin(self, value: object) -> None:
        """Require this very object, where another that holds the same would otherwise do."""
        if self.holds(value):
            self._guard(value, guards.same_object(value))

    def may_pin(self, values: Iterable[object]) -> None:
        """Let any hidden arguments among these become constants, if an error blames them."""
        for value in values:
            if isinstance(value, Var) and value in self._paths:
                self._session.choices[value] = self._paths[value]

    def settle(self, value: Any) -> Any:
        """Swap a container from outside for a read-only copy that holds what was read from it."""
        if id(value) not in self._places:
            return value
        # An argument is copied whole, so that its properties are computed from traced fields.
        is_argument = self._places[id(value)][1].numbers is Numbers.VARIABLE
        if not is_container(value) and not (is_argument and is_record(value)):
            return value
        if id(value) not in self._copies:
            table = self._as_table(value)
            self._copies[id(value)] = self._copy(value) if table is None else table
        return self._copies[id(value)]

    def items(self, holder: Any) -> dict[Any, Any]:
        """Everything in a container or a plain instance from outside."""
        keys = guards.keys(holder)
        self._guard(holder, guards.same_keys(keys))
        for part in reachable(keys, is_plain_instance):
            if not isinstance(part, (*VALUES, tuple)):
                self._hold(part)
        if isinstance(holder, set | frozenset):
            return dict.fromkeys(keys)
        fetch = getattr if is_plain_instance(holder) else guards.stored_item
        return {key: self.settle(self.read(holder, fetch, key)) for key in keys}

    def _copy(self, container: Any) -> Any:
        items = self.items(container)
        if isinstance(container, set | frozenset):
            copy = type(container)(items)
        else:
            copy = Layout(type(container), tuple(items)).build(items.values())
        self._session.heap.record(copy).is_outside = True
        return copy

    def _as_table(self, container: Any) -> Table | None:
        """A long list of numbers is one hidden array, and not a guard for each number."""
        place = self._places[id(container)][1]
        type = guards.type_of_long_list(container)
        if type is None or place.numbers is Numbers.CONSTANT or place.path in self._session.pinned:
            return None
        self._guard(container, lambda value, _: guards.type_of_long_list(value) == type)
        table: Table = self._hide(container, place, type, weak=True)
        self._session.choices[self.hidden[-1]] = place.path
        return table

    def _guard(self, value: Any, guard: Guard) -> None:
        self.reads.steps.append(Step(self._places[id(value)][1].step, guards.itself, None, guard))

    def _admit(
        self,
        value: Any,
        step: Step,
        path: Hashable,
        numbers: Numbers,
        is_argument: bool = False,
        label: str = "",
    ) -> Any:
        place = _Place(len(self.reads.steps) + 1, path, numbers, is_argument, label)
        result, guard = self._classify(value, place)
        self.reads.steps.append(step._replace(guard=guard))
        return result

    def _classify(self, value: Any, place: _Place) -> tuple[Any, Guard]:
        if isinstance(value, Raised):
            return value, guards.same_error(value)
        if (guest := self._session.guest) and (held := guest.value_of(value)) is not None:
            return held, guards.same_object(value)
        if type(value) in (np.ndarray, np.memmap) and value.dtype.newbyteorder("=") in STORED:
            if place.numbers is Numbers.CONSTANT or place.path in self._session.pinned:
                frozen = np.array(value)
                self._session.heap.record(frozen).is_outside = True
                return frozen, guards.same_array(frozen)
            type_ = Type(value.dtype.newbyteorder("="), value.shape)
            hidden = self._hide(value, place, type_, weak=False)
            if place.numbers is Numbers.WATCHED and value.dtype == BOOL:  # a mask decides a shape
                self._session.choices[self.hidden[-1]] = place.path
            return hidden, guards.same_array_type(value)
        if self._history and (found := (describe := self._history.describe)(value)):
            type_ = Type(found.dtype, found.shape)
            hidden = self._hide(
                value, place, type_, weak=found.weak and not found.shape, is_numpy=False
            )
            if place.path in self._session.pinned and (frozen := _values_of(value)) is not None:
                self._session.heap.record(frozen).is_outside = True
                is_same = guards.same_array(frozen)
                return frozen, lambda x, _: describe(x) == found and is_same(_values_of(x), [])
            return hidden, lambda value, _: describe(value) == found
        if is_scalar(value) and self._is_variable(value, place):
            kind = kind_of(value)
            hidden = self._hide(value, place, Type(_dtype(value)), weak=kind.weak)
            # An argument never recompiles, unless it is a flag, which has just the two values.
            # A float in one could be differentiated, which a constant could not.
            is_given = place.numbers is Numbers.VARIABLE and (place.is_argument or kind.is_float)
            if kind.is_bool or not is_given:
                self._session.choices[self.hidden[-1]] = place.path
            return hidden, guards.same_number_type(value)
        if isinstance(value, VALUES) and not isinstance(value, Enum):
            self.reads.is_volatile |= has_user_methods(value)  # a subclass can do anything
            return value, guards.same_value(value)
        if isinstance(value, slice):
            return value, guards.same_slice(value)
        if self.holds(value):
            return value, guards.same_as_step(self._places[id(value)][1].step)
        self._places[id(value)] = value, place
        if isinstance(value, FunctionType) and owner_of(value) is Owner.USER:
            return value, guards.same_code(value)  # so that a fresh lambda is no new function
        if isinstance(value, BY_IDENTITY):
            return value, guards.same_object(value)
        return value, guards.same_type(value)

    def _is_variable(self, number: Any, place: _Place) -> bool:
        assert self._history is not None
        if (
            has_user_methods(number)
            or not guards.fits(number)
            or place.path in self._session.pinned
        ):
            return False
        if place.numbers is not Numbers.WATCHED:
            return place.numbers is Numbers.VARIABLE
        if not identical(self._history.numbers.setdefault(place.path, number), number):
            self._history.changed.add(place.path)
        return place.path in self._history.changed and not kind_of(number).is_bool

    def _hide(
        self, value: Any, place: _Place, type: Type, *, weak: bool, is_numpy: bool = True
    ) -> Any:
        var = Var(type)
        self.hidden.append(var)
        self._paths[var] = place.path
        self.hidden_labels.append(place.label)
        self.reads.hidden.append((place.step, type.dtype if is_numpy else None))
        self.hidden_values.append(guards.as_argument(value, self.reads.hidden[-1][1]))
        dtype = Kind(type.dtype, weak).computed
        if place.numbers is Numbers.VARIABLE and dtype.kind == "f":
            self.argument_floats.append(Kind(type.dtype, weak))
            if (compute_dtype := self._session.compute_dtype) is not None:
                dtype, weak = compute_dtype, False
        if type.shape:
            array = TracedArray.from_outside(var, dtype)
            return Table(array, weak) if isinstance(value, list | tuple) else array
        with self._session.inside(self._session.root):
            return wrap(cast(var, dtype), weak)


BY_IDENTITY = (type, ModuleType, FunctionType, BuiltinFunctionType, np.ufunc, type(np.where), Enum)


def _has_own_protocol(value: Any) -> bool:
    """Whether hashing, comparing or converting a value runs the user's code."""
    methods = (getattr(type(value), name, None) for name in ("__hash__", "__eq__", "__index__"))
    return any(isinstance(f, FunctionType) and owner_of(f) is Owner.USER for f in methods)


def _values_of(array: Any) -> Any:
    """Another library's array as NumPy's; `None` if that library is tracing or recording it."""
    try:
        return np.asarray(array).copy()
    except (TypeError, RuntimeError):
        return None


def _dtype(number: Any) -> DType:
    return number.dtype if isinstance(number, np.generic) else kind_of(number).dtype


def _fetch_untraced(fetch: Fetch, holder: Any, key: Any) -> Any:
    """A property may call a compiled function, which must then run as it will on later calls."""
    with untraced():
        return guards.fetched(fetch, key, holder)
