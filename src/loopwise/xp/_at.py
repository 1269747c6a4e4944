"""`xp.at`: item assignment that gives a new array."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._syntax.objects import StandIn
from loopwise._trace import indexing, manipulation
from loopwise._trace.scalars import is_scalar
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import operand
from loopwise.xp._dispatch import dispatched


@dataclass
class _Slice:
    """A slice as a tree, so that its bounds are seen."""

    start: Any
    stop: Any
    step: Any


def _key(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(slice(x.start, x.stop, x.step) if isinstance(x, _Slice) else x for x in parts)


def _in_numpy(x: Any, parts: tuple[Any, ...], value: Any, adds: bool) -> Any:
    result = np.array(x)
    if adds:
        np.add.at(result, _key(parts), np.asarray(value, result.dtype))
    else:
        result[_key(parts)] = value
    return result


def _on_traced(x: Any, parts: tuple[Any, ...], value: Any, adds: bool) -> Any:
    result, write = manipulation.copied(x), indexing.add_at if adds else indexing.set_item
    if isinstance(result, TracedArray):
        write(result, _key(parts), value)
        return result
    write(result := operand([result]), (0, *_key(parts)), value)
    return result[0]


_updated = dispatched(_on_traced, _in_numpy)


class At(StandIn):
    """Some entries of an array."""

    def __init__(self, x: Any, parts: tuple[Any, ...] = (...,)) -> None:
        self._x, self._parts = x, parts

    def __getitem__(self, key: Any) -> "At":
        parts = key if isinstance(key, tuple) else (key,)
        return At(
            self._x,
            tuple(_Slice(x.start, x.stop, x.step) if isinstance(x, slice) else x for x in parts),
        )

    def set(self, value: Any, /) -> Any:
        return self._update(value, adds=False)

    def add(self, value: Any, /) -> Any:
        return self._update(value, adds=True)

    def _update(self, value: Any, *, adds: bool) -> Any:
        parts = list(self._parts)
        if hosts.host_of(self._x):  # as arrays, new numbers do not compile anew
            *parts, value = (np.asarray(x) if is_scalar(x) else x for x in (*parts, value))
        return _updated(self._x, tuple(parts), value, adds)


def at(x: Any, /) -> At:
    """`at(x)[key].set(value)` and `.add(value)` give a copy of `x` with those entries changed.

    Where `key` names an entry several times, `set` keeps the last value and `add` adds them all.
    """
    return At(x)
