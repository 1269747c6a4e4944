"""Attributes and items: loads and stores, on local objects and on those from outside."""

import functools
import operator
from collections.abc import Callable, Sequence
from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._syntax import (
    calls,
    control,
    guards,
    iteration,
    local_arrays,
    opaque,
    tensors,
    writes,
)
from loopwise._syntax.deferred import Deferred, is_traced, raise_exception
from loopwise._syntax.heap import side_effect
from loopwise._syntax.objects import (
    UNBOUND,
    Unusable,
    contents,
    is_container,
    is_plain_instance,
    reachable,
    usable,
)
from loopwise._syntax.session import LONGEST_UNROLLED, Unreachable, current
from loopwise._syntax.source import has_user_methods, is_foreign
from loopwise._trace.comparisons import equal, where
from loopwise._trace.elementwise import Masked
from loopwise._trace.numpy_only import joined_by
from loopwise._trace.positions import position_in
from loopwise._trace.scalars import (
    Scalar,
    Traced,
    blame,
    common_kind,
    describe_type,
    is_scalar,
    kind_of,
)
from loopwise._trace.storage import TracedArray
from loopwise._trace.table import Table
from loopwise._trace.values import is_array, operand, viewable
from loopwise._trees import is_tuple

_SHORT_LOOP = 16
_LABELS = ("__doc__", "__module__", "__name__", "__qualname__", "__signature__")


def _find_in_class(cls: type, key: tuple[str, type | None]) -> Any:
    name, after = key
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    return next((vars(base)[name] for base in bases if name in vars(base)), UNBOUND)


def class_attribute(cls: type, name: str, after: type | None = None) -> Any:
    """An attribute as the class holds it, before any binding; `UNBOUND` if there is none."""
    return current().outside.read(cls, _find_in_class, (name, after))


def special_method(value: Any, name: str) -> MethodType | None:
    """A special method that is written in Python, bound to `value`."""
    if isinstance(value, Traced | TracedArray | Masked | Table | Unusable) or is_foreign(
        type(value)
    ):
        return None
    if not isinstance(found := _find_in_class(type(value), (name, None)), FunctionType):
        return None
    if name != "__call__" and tensors.is_leaf(found) and current().outside.holds(value):
        return None  # torch's containers are read as any from outside are
    return MethodType(class_attribute(type(value), name), value)


def load_attribute(
    holder: Any, name: str, *, is_torch: bool = False, is_called: bool = False
) -> Any:
    found = tensors.attribute(holder, name, is_torch=is_torch, is_called=is_called)
    return load_plain_attribute(holder, name) if found is None else found


def load_plain_attribute(holder: Any, name: str) -> Any:
    outside = current().outside
    is_read_in_place = not is_container(holder) or name == "get"  # which needs just one item
    if isinstance(holder, type | ModuleType | Enum) or (outside.holds(holder) and is_read_in_place):
        return outside.read(holder, getattr, name)
    holder = outside.settle(holder)
    if isinstance(holder, super):
        proxy: Any = holder
        found = class_attribute(proxy.__self_class__, name, proxy.__thisclass__)
        return _bind(found, proxy.__self__, lambda: getattr(holder, name))
    if is_plain_instance(holder) or (is_tuple(holder) and type(holder) is not tuple):
        return usable(_load_from_instance(holder, name))
    if isinstance(holder, Traced) and not hasattr(holder, name) and hasattr(holder.kind.type, name):
        raise TraceError(
            f"a traced {holder.kind} has no .{name}",
            "Use an operator, or a function from math or loopwise.xp.",
            _blame=blame(holder),
        )
    if isinstance(holder, TracedArray) and name == "view":  # NumPy's method is meant, not our field
        raise TraceError(
            "a traced array has no .view",
            "Use x[...] for a view, or .astype to convert the values.",
            _blame=holder.blamed,
        )
    if isinstance(holder, Deferred):
        raise holder.refusal()
    outside.reads.is_volatile |= has_user_methods(holder)  # as a subclass of `list` may
    return current().heap.adopt(getattr(holder, name))


def read_attribute(holder: Any, name: str) -> Any:
    """An attribute that is ready for use, and that keeps the trace fresh."""
    return current().outside.settle(load_attribute(holder, name))


def _load_from_instance(instance: Any, name: str) -> Any:
    if name == "__dict__":
        position = current().position
        if position and tensors.home_of(position.frame.function):  # which only looks for names
            return current().heap.new(contents(instance))
        raise TraceError("compiled code cannot use __dict__", "Use getattr and setattr.")
    if special_method(instance, "__getattribute__"):
        return opaque.call(getattr, [instance, name], {})
    found = class_attribute(type(instance), name)
    if not isinstance(found, property) and name in getattr(instance, "__dict__", ()):
        return vars(instance)[name]
    if found is UNBOUND and (fallback := special_method(instance, "__getattr__")):
        return calls.call(fallback, [name], {})
    return _bind(found, instance, lambda: getattr(instance, name))


def _bind(found: Any, instance: Any, natively: Callable[[], Any]) -> Any:
    """Apply the descriptor protocol to what a class holds."""
    if isinstance(found, property):
        return calls.call(load_attribute(found, "fget"), [instance], {})
    if isinstance(found, functools.cached_property):
        value = calls.call(load_attribute(found, "func"), [instance], {})
        set_field(instance, str(found.attrname), value)
        return value
    if isinstance(found, staticmethod):
        return load_attribute(found, "__func__")
    if isinstance(found, classmethod):
        owner = instance if isinstance(instance, type) else type(instance)
        return MethodType(load_attribute(found, "__func__"), owner)
    if isinstance(found, FunctionType):
        return MethodType(found, instance)
    if getter := special_method(found, "__get__"):
        return calls.call(getter, [instance, type(instance)], {})
    return natively() if found is UNBOUND or hasattr(type(found), "__get__") else found


def store_attribute(holder: Any, name: str, value: Any) -> None:
    if isinstance(holder, calls.Closure) and name in _LABELS and holder.block is current().block:
        setattr(holder, name, value)  # on the path that made it, so there is nothing to undo
        return
    if not is_plain_instance(holder) or current().heap.is_read_only(holder):
        raise side_effect(f"this assigns to .{name} of an object from outside the function")
    found = class_attribute(type(holder), name)
    if setter := special_method(holder, "__setattr__"):
        calls.call(setter, [name, value], {})
    elif isinstance(found, property):
        if (fset := load_attribute(found, "fset")) is None:
            raise AttributeError(f"property {name!r} has no setter")
        calls.call(fset, [holder, value], {})
    elif setter := special_method(found, "__set__"):
        calls.call(setter, [holder, value], {})
    else:
        set_field(holder, name, value)


def set_field(holder: Any, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    writes.write(holder, contents(holder) | {name: value})


def load_item(holder: Any, key: Any) -> Any:
    outside = current().outside
    is_fixed_key = isinstance(key, int | float | str | np.generic)
    if is_fixed_key and is_container(holder) and outside.holds(holder):
        return outside.read(holder, operator.getitem, key)
    holder = outside.settle(holder)
    outside.expose(key)
    if isinstance(holder, Traced) and type(key) is tuple and not key:
        return holder
    if isinstance(holder, np.ndarray) and is_array(holder) and _has_traced_part(key):
        entries = load_item(operand(holder), key)
        is_view = isinstance(entries, TracedArray) and not entries.unchecked_view.is_whole
        return load_item(viewable(holder), key) if is_view else entries
    if isinstance(holder, Table | TracedArray) and isinstance(key, slice) and _has_traced_part(key):
        return iteration.part_of(holder, key)
    if issubclass(type(holder), Traced | TracedArray | Masked | Table | iteration.Indexed):
        return holder[key]
    if method := special_method(holder, "__getitem__"):
        return calls.call(method, [key], {})
    if (holder is np.r_ or holder is np.c_) and is_traced(key):
        return joined_by(holder, key)
    if isinstance(key, Traced):
        if isinstance(holder, range):
            return holder.start + position_in(len(holder), key) * holder.step
        if isinstance(holder, list | tuple) and is_container(holder):
            return usable(_pick(holder, position_in(len(holder), _as_index(key))))
        if isinstance(holder, dict) and is_container(holder):
            return usable(_pick(list(holder.values()), _position_of_key(holder, key)))
    if outside.holds(holder):
        if is_traced(key):
            raise TraceError(
                f"{describe_type(holder)} cannot be indexed by a traced value",
                "Use a plain NumPy array of numbers, a list or a dict.",
                _blame=blame(key),
            )
        if isinstance(key, slice):
            return outside.read(holder, _slice_of, (key.start, key.stop, key.step))
        return outside.read(holder, operator.getitem, key)
    if is_container(holder) or isinstance(holder, np.ndarray):
        return local_arrays.adopt(usable(holder[key]))
    return opaque.call(operator.getitem, [holder, key], {})


def _has_traced_part(key: Any) -> bool:
    if isinstance(key, slice):
        return is_traced(key.start, key.stop, key.step)
    if isinstance(key, tuple):
        return any(map(_has_traced_part, key))
    return isinstance(key, Table | iteration.Part) or is_traced(key)


def _slice_of(holder: Any, key: tuple[Any, ...]) -> Any:
    return holder[slice(*key)]


def _as_index(key: Traced) -> Traced:
    if key.kind.is_bool and not key.kind.weak:
        raise TypeError("list indices must be integers, not NumPy's bool; convert with int()")
    return key


def _position_of_key(mapping: dict[Any, Any], key: Traced) -> Scalar:
    position: Scalar = -1
    for number, candidate in enumerate(mapping):
        if is_scalar(candidate):
            position = where(equal(key, candidate), number, position)
    control.branch(position < 0, lambda: raise_exception(Deferred(KeyError, key)), lambda: None)
    return position


def _pick(items: Sequence[Any], position: Scalar) -> Any:
    """The item at a traced position that is known to be in range."""
    if not items:
        raise Unreachable
    are_constants = all(is_scalar(item) and not isinstance(item, Traced) for item in items)
    if not are_constants or len(set(map(kind_of, items))) > 1:
        # That is faster than choosing among the items, and keeps each one's own dtype.
        current().prefer_concrete(position, _SHORT_LOOP)
    if are_constants and all(map(guards.fits, items)):
        kind = common_kind(items)
        return Table(operand(np.array(items, kind.dtype)), kind.weak)[position]
    return _search(items, position, 0, len(items))


def _search(items: Sequence[Any], position: Scalar, low: int, high: int) -> Any:
    if high - low == 1:
        return items[low]
    middle = (low + high) // 2
    return control.branch(
        position < middle,
        lambda: _search(items, position, low, middle),
        lambda: _search(items, position, middle, high),
    )


def store_item(holder: Any, key: Any, value: Any) -> None:
    session = current()
    if isinstance(holder, Table):
        raise holder.refusal("assignment")  # it may be a slice of a long list, and so a copy
    if session.heap.is_read_only(holder):
        raise side_effect("this writes to an array or a container from outside the function")
    session.outside.expose(key)
    if isinstance(holder, np.flatiter):  # it is new, but the array that it writes to need not be
        session.heap.consume(holder.base)
    if method := special_method(holder, "__setitem__"):
        calls.call(method, [key, value], {})
    elif isinstance(key, Traced) and type(holder) in (list, dict):
        _store_at_traced_key(holder, key, value)
    elif issubclass(type(holder), TracedArray | Masked | iteration.Part):
        holder[key] = value
    elif isinstance(holder, np.ndarray) and _has_traced_part((key, value)):
        raise session.heap.write_refusal([holder], blame(*reachable((key, value))))
    elif type(holder) in (list, dict) and not isinstance(key, slice):
        opaque.call(holder.__setitem__, [key, value], {}, only_moves=True)
    else:
        opaque.call(operator.setitem, [holder, key, value], {}, only_moves=True)


def _store_at_traced_key(holder: Any, key: Traced, value: Any) -> None:
    """A dict cannot gain a key this way, so one that is missing is an error here too."""
    current().prefer_concrete(key, _SHORT_LOOP if type(holder) is list else LONGEST_UNROLLED)
    if type(holder) is list:
        position = position_in(len(holder), _as_index(key))
    else:
        position = _position_of_key(holder, key)
    entries = enumerate(contents(holder).items())
    writes.write(holder, {k: control.choose(position == n, value, old) for n, (k, old) in entries})
