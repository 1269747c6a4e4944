"""The functions whose results have shapes that depend on values, on other libraries' arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._errors import TraceError
from loopwise._trace.builder import ACTIVE
from loopwise._trees import map_leaves
from loopwise.xp._dispatch import on_arrays
from loopwise.xp._in_dask import follows_numpy

_astype, _reshape, _take = map(on_arrays, ("astype", "reshape", "take"))


def _values(name: str, x: Any) -> Any:
    host = hosts.host_of(x)
    if host and follows_numpy([x]):
        return x.compute()
    try:
        return host.to_numpy(x) if host else x
    except TraceError:
        raise TraceError(
            f"xp.{name} needs the values of an array, which decide the shape of its result",
            "Call it outside JAX's transformations, or on a tensor that needs no derivative.",
        ) from None


def through_numpy(name: str) -> Callable[..., Any]:
    plain = on_arrays(name)

    @functools.wraps(plain)
    def function(x: Any, /) -> Any:
        if ACTIVE.get() or not (host := hosts.host_of(x)):
            return plain(x)
        if name == "nonzero" and follows_numpy([x]):
            return np.nonzero(x)  # Dask can leave the size unknown, and so stay lazy
        values = _values(name, _astype(x, np.bool) if name == "nonzero" else x)
        return map_leaves(lambda y: host.from_numpy(np.array(y), [x]), plain(values))

    return function


def repeating() -> Callable[..., Any]:
    """`repeat`. Counts in an array are read first, so that only the picking is compiled."""
    plain = on_arrays("repeat")

    @functools.wraps(plain)
    def function(x: Any, repeats: Any, /, axis: int | None = None) -> Any:
        if ACTIVE.get() or isinstance(repeats, int | np.integer):
            return plain(x, repeats, axis=axis)
        counts = _values("repeat", repeats)
        if not hosts.host_of(x):
            return plain(x, counts, axis=axis)
        x, axis = (_reshape(x, (-1,)), 0) if axis is None else (x, axis)
        return _take(x, np.repeat(np.arange(x.shape[axis]), counts), axis=axis)

    return function
