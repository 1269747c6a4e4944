"""Reading, writing and deleting variables."""

from typing import Any

from loopwise._syntax import guards
from loopwise._syntax.frame import Frame
from loopwise._syntax.heap import side_effect
from loopwise._syntax.objects import IRRELEVANT, UNBOUND, MaybeBound, usable
from loopwise._syntax.session import Unreachable, current
from loopwise._trace.builder import check, escape_error
from loopwise._trace.scalars import Traced, value_of


def load(frame: Frame, name: str) -> Any:
    holder = frame.holder(name)
    if holder is None:
        return _load_outside(frame, frame.mangled(name))
    value = holder.variables.get(name, UNBOUND)
    if isinstance(value, MaybeBound):
        check(value_of(value.is_bound), lambda: _unbound(name))
        value = value.value
    if value is UNBOUND:
        raise _unbound(name)
    if value is IRRELEVANT:
        raise Unreachable
    if isinstance(value, Traced) and not value.block.is_open:
        raise escape_error()
    return usable(value)


def _unbound(name: str) -> UnboundLocalError:
    return UnboundLocalError(f"the local variable {name!r} has no value on this path")


def _load_outside(frame: Frame, name: str) -> Any:
    function, outside = frame.function, current().outside
    cells = function.__code__.co_freevars
    if name in cells and not frame.declares_global(name):
        return outside.read(function, guards.cell_variable, cells.index(name))
    if frame.source.is_library:  # whose globals never change
        return guards.global_variable(function, name)
    return outside.read(function, guards.global_variable, name)


def store(frame: Frame, name: str, value: Any) -> None:
    holder = frame.holder(name)
    if holder is None:
        raise side_effect(f"this assigns to {name!r}, a variable outside the function")
    if holder is not frame:
        current().heap.note_stored(value, holder.variables)
    update(holder, {name: value})


def update(frame: Frame, values: dict[str, Any]) -> None:
    current().heap.save(frame.variables)
    frame.variables.update(values)


def delete(frame: Frame, name: str) -> None:
    load(frame, name)
    store(frame, name, UNBOUND)
