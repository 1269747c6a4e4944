"""Sorting, picking by rank, searching, and running totals.

Where torch leaves it open which of equal entries is picked, it is the one that a stable sort gives.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import loopwise as lw
from loopwise import xp
from loopwise._neural.totals import scanned
from loopwise._trace.values import shape_of
from loopwise.torch._aten.entrywise import overloads, require
from loopwise.torch._aten.table import aten, implements


def _to_last(x: Any, dim: int) -> Any:
    return xp.moveaxis(x, dim, -1) if shape_of(x) else xp.reshape(x, (1,))


def _from_last(x: Any, dim: int, like: Any) -> Any:
    return xp.reshape(xp.moveaxis(x, -1, dim), like.shape)


def _picked(x: Any, dim: int, choose: Callable[[Any], Any], result: Any) -> tuple[Any, Any]:
    """The entries and their positions, which `choose` finds along the last axis."""
    rows = _to_last(x, dim)
    if 0 in result[0].shape:
        return xp.zeros(result[0].shape, dtype=x.dtype), xp.zeros(result[0].shape, dtype=xp.int64)
    positions = choose(lw.stop_gradient(rows))
    values = xp.take_along_axis(rows, positions)
    return _from_last(values, dim, result[0]), _from_last(positions, dim, result[0])


@implements(aten.sort.default, aten.sort.stable)
def _sort(x: Any, dim: int, descending: bool, *, stable: Any = None, result: Any) -> Any:
    return _picked(x, dim, functools.partial(xp.argsort, descending=descending), result)


@implements(aten.topk)
def _topk(x: Any, k: int, dim: int, largest: bool, is_sorted: bool, *, result: Any) -> Any:
    return _picked(x, dim, lambda rows: xp.argsort(rows, descending=largest)[..., :k], result)


@implements(aten.kthvalue.default)
def _kthvalue(x: Any, k: int, dim: int, keepdim: bool, *, result: Any) -> Any:
    return _picked(x, dim, lambda rows: xp.argsort(rows)[..., k - 1 : k], result)


def _first_largest(rows: Any) -> Any:
    return xp.argmax(rows, axis=-1, keepdims=True)


def _first_smallest(rows: Any) -> Any:
    return xp.argmin(rows, axis=-1, keepdims=True)


def _middle_of_numbers(rows: Any) -> Any:
    count = xp.count_nonzero(~xp.isnan(rows), axis=-1, keepdims=True)
    rank = xp.where(count == 0, rows.shape[-1], count - 1) // 2
    return xp.take_along_axis(xp.argsort(rows), rank)


def _middle(rows: Any) -> Any:
    has_nan = xp.any(xp.isnan(rows), axis=-1, keepdims=True)
    return xp.where(has_nan, _first_largest(rows), _middle_of_numbers(rows))


def _commonest(rows: Any) -> Any:
    """The last of the smallest of the commonest entries."""
    order, places = xp.argsort(rows), xp.arange(rows.shape[-1])
    ordered = xp.take_along_axis(rows, order)
    starts = scanned(xp.maximum, xp.where(ordered != xp.roll(ordered, 1, axis=-1), places, 0))
    return xp.take_along_axis(order, _first_largest(places - starts))


def _records(best_of: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    def latest(rows: Any) -> Any:
        is_record = (rows == scanned(best_of, rows)) | xp.isnan(rows)
        return scanned(xp.maximum, xp.where(is_record, xp.arange(rows.shape[-1]), 0))

    return latest


def _enter_choice(names: str, choose: Callable[[Any], Any]) -> None:
    @implements(*overloads(names))
    def entry(x: Any, dim: int, keepdim: bool = False, *, result: Any) -> Any:
        return _picked(x, dim, choose, result)


_enter_choice("max.dim", _first_largest)
_enter_choice("min.dim", _first_smallest)
_enter_choice("median.dim", _middle)
_enter_choice("nanmedian.dim", _middle_of_numbers)
_enter_choice("mode.default", _commonest)
_enter_choice("cummax.default", _records(xp.maximum))
_enter_choice("cummin.default", _records(xp.minimum))


def _position(find: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim, keepdim: find(x, axis=dim if shape_of(x) else None, keepdims=keepdim)


implements(aten.argmax)(_position(xp.argmax))
implements(aten.argmin)(_position(xp.argmin))


def _of_all(choose: Callable[[Any], Any]) -> Callable[..., Any]:
    def entry(x: Any) -> Any:
        """The entries that equal the median share its derivative."""
        if not (flat := xp.reshape(x, (-1,))).size:
            return math.nan if x.dtype.kind == "f" else NotImplemented
        value = xp.take(flat, choose(lw.stop_gradient(flat)))[0]
        if x.dtype.kind != "f":
            return value
        return xp.max(xp.where((flat == value) | xp.isnan(value), flat, -math.inf))

    return entry


implements(aten.median.default)(_of_all(_middle))
implements(aten.nanmedian.default)(_of_all(_middle_of_numbers))


def _enter_running(names: str, run: Callable[[Any], Any]) -> None:
    @implements(*overloads(names))
    def entry(x: Any, dim: int, *, dtype: Any = None, result: Any) -> Any:
        """As in torch, floats run in float64."""
        x = xp.astype(x, result.dtype, copy=False)
        x = xp.astype(x, xp.float64) if result.dtype.kind == "f" else x
        return _from_last(run(_to_last(x, dim)), dim, result)


_enter_running("cumsum.default", lambda rows: xp.cumulative_sum(rows, axis=-1) + 0)
_enter_running("cumprod.default", functools.partial(xp.cumulative_prod, axis=-1))
_enter_running("logcumsumexp.default _logcumsumexp", functools.partial(scanned, xp.logaddexp))


@implements(aten.searchsorted)
def _searchsorted(
    table: Any, keys: Any, *, out_int32: bool, right: bool, side: Any = None, sorter: Any = None
) -> Any:
    """By torch's own steps, which decide where NaN goes, and what an unsorted table gives."""
    size, shape = table.shape[-1], shape_of(keys)
    if not size or 0 in shape:
        return xp.zeros(shape, dtype=xp.int64)
    if sorter is not None:
        require((sorter >= 0) & (sorter < size), "searchsorted's sorter is out of range")
        table = xp.take_along_axis(table, sorter)
    keys = xp.reshape(keys, (*table.shape[:-1], -1)) if shape else keys
    is_beyond = xp.greater if right or side == "right" else xp.greater_equal
    low = xp.zeros(shape_of(keys) or (1,), dtype=xp.int64)
    high = low + size
    for _ in range(size.bit_length()):
        middle = (low + high) >> 1
        stops = is_beyond(xp.take_along_axis(table, xp.minimum(middle, size - 1)), keys)
        stops = stops | (low == high)
        low, high = xp.where(stops, low, middle + 1), xp.where(stops, middle, high)
    return xp.reshape(low, shape)


@implements(aten.bucketize)
def _bucketize(keys: Any, table: Any, **options: Any) -> Any:
    return _searchsorted(table, keys, **options)
