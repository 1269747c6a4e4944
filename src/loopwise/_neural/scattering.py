"""Combines the values that are sent to one place."""

from typing import Any

from loopwise import xp
from loopwise._neural.toolkit import full, iota, reshape

_COMBINING = {"prod": xp.multiply, "amax": xp.maximum, "amin": xp.minimum}
_SYNONYMS = {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}


def put_at(x: Any, key: Any, values: Any, accumulate: bool) -> Any:
    if not accumulate:
        return xp.at(x)[key].set(values)
    if x.dtype == xp.bool:
        return xp.at(xp.astype(x, xp.int64))[key].add(values) != 0
    return xp.at(x)[key].add(values)


def combined(x: Any, key: Any, values: Any, reduce: str | None, include_self: bool = True) -> Any:
    """Without a reduction, the last value for a place is kept."""
    if reduce is None:
        return xp.at(x)[key].set(values)
    reduce = _SYNONYMS.get(reduce, reduce)
    if reduce in _COMBINING:
        places = reshape(iota(x.size), x.shape)[key]
        values = xp.broadcast_to(values, places.shape)
        flat = (reshape(each, each.size) for each in (x, places, values))
        return reshape(_folded(_COMBINING[reduce], include_self, *flat), x.shape)
    total = put_at(x if include_self else xp.at(x)[key].set(0), key, values, accumulate=True)
    if reduce == "sum":
        return total
    counts = xp.at(full(x.shape, int(include_self), xp.int64))[key].add(1)
    counts = xp.maximum(counts, 1)
    return total / xp.astype(counts, x.dtype) if x.dtype.kind == "f" else total // counts


def _folded(combine: Any, include_self: bool, x: Any, places: Any, values: Any) -> Any:
    """Sorting makes a run of each place's values, which doubling gathers in the run's last."""
    order = xp.argsort(places, stable=True)
    places, values, reach = places[order], values[order], 1
    while reach < places.size:
        is_in_run = places[reach:] == places[:-reach]
        joined = xp.astype(combine(values[:-reach], values[reach:]), x.dtype)
        values = xp.concat([values[:reach], xp.where(is_in_run, joined, values[reach:])])
        reach *= 2
    return xp.at(x)[places].set(combine(x[places], values) if include_self else values)
