"""NumPy's indexing and item assignment, on traced arrays."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from loopwise._errors import TraceError
from loopwise._ir.graph import TRUE, Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import BOOL, INT64
from loopwise._trace import shaping
from loopwise._trace.builder import check, emit
from loopwise._trace.conversions import to_index
from loopwise._trace.elementwise import Masked, assigned, common_shape
from loopwise._trace.layout import is_ordered
from loopwise._trace.positions import distance, from_start, position_in, positions_in
from loopwise._trace.scalars import Scalar, Traced, blame, describe_type, value_of
from loopwise._trace.storage import TracedArray, slice_error
from loopwise._trace.values import from_graph, graph_value, kind_of_any, operand, shape_of
from loopwise._trace.views import Axis, View


class _Selection(NamedTuple):
    view: View
    is_copy: bool  # as NumPy's is, with arrays as indices
    mask: Value | None = None  # a traced one, which broadcasts to the view
    trailing: int = 0  # how many of the view's axes follow the mask's


def get_item(array: TracedArray, key: Any) -> Any:
    view, is_copy, mask, trailing = _select(array.view, key)
    if not is_copy:
        return array.through(view)
    entries = TracedArray.of(array.read(view))
    # NumPy keeps the axes of the indices first in memory, wherever they are in the shape.
    entries.storage.is_in_c_order = (view.order[0] or 0) < 0 and is_ordered([array, key])
    return entries if mask is None else Masked(entries, mask, trailing)


def set_item(array: TracedArray, key: Any, value: Any) -> None:
    view, _, mask, trailing = _select(array.view, key)
    if mask is None:
        array.write(assigned(value, array.dtype, view.shape), view)
        return
    old = array.read(view)
    entries = Masked(from_graph(old), mask, trailing).spread(value)
    array.write(emit(op.select, mask, assigned(entries, array.dtype, view.shape), old), view)


def add_at(array: TracedArray, key: Any, value: Any) -> None:
    """As `np.add.at`: an entry that is named several times gets every value."""
    view, _, mask, _ = _select(array.view, key)
    if mask is not None or array.dtype == BOOL:
        set_item(array, key, get_item(array, key) + value)
        return
    values = assigned(value, array.dtype, view.shape)
    whole = View.of(array.storage.type.sizes)
    array.write(view.write(array.read(whole), values, shaping.accumulate), whole)


def row(array: TracedArray, position: Scalar) -> Any:
    """The item at a position that is known to be in range."""
    rest = (Axis(range(size)) for size in array.shape[1:])
    return array.through(array.view.selected([Axis(None, value_of(position)), *rest]))


def unchecked_slice(array: TracedArray, bounds: slice) -> TracedArray | None:
    """A slice with traced bounds, if its length is known. Only using it whole checks them."""
    if (found := _moving_slice(array.shape[0], bounds)) is None:
        return None
    rest = (Axis(range(size)) for size in array.shape[1:])
    part: TracedArray = array.through(array.view.selected([found[0], *rest]))
    part.fits = found[1]
    return part


def _moving_slice(size: int, bounds: slice) -> tuple[Axis, Value] | None:
    if bounds.start is None or bounds.stop is None or isinstance(bounds.step, Traced):
        return None
    start, stop = (value_of(to_index(bound)) for bound in (bounds.start, bounds.stop))
    if (length := distance(start, stop)) is None or abs(length) > size:
        return None
    if not (span := range(0, length, 1 if bounds.step is None else bounds.step)):
        return None
    first, last = from_start(size, start), from_start(size, stop)
    end = emit(op.add, first, Constant(span[-1], INT64))
    fits = emit(op.equal, emit(op.subtract, last, first), Constant(length, INT64))
    for position in (first, end):
        is_inside = emit(op.less, position, Constant(size, INT64))
        is_inside = emit(op.bitwise_and, is_inside, emit(op.less, Constant(-1, INT64), position))
        fits = emit(op.bitwise_and, fits, is_inside)
    return Axis(span, first), fits


def varying_slice_error(*bounds: Any) -> TraceError:
    return TraceError(
        "the length of this slice depends on traced values, and shapes must be known while "
        "compiling",
        "Give it a fixed length, as in x[i:i + 3], loop over it, or mask the whole with xp.where.",
        _blame=blame(*bounds),
    )


_WAYS_OUT = {
    "repeat": "Give it constant counts, or name them in static=",
    "unique": "Sort the array, and compare each entry with the next",
}


def varying_shape_error(name: str, blamed: Iterable[object]) -> TraceError:
    way_out = _WAYS_OUT.get(name.partition("_")[0], "Keep the shape, with a mask and xp.where")
    return TraceError(
        f"the shape of the result of {name} depends on traced values, and shapes must be known "
        "while compiling",
        f"{way_out}; or call it outside the compiled function.",
        _blame=blamed,
    )


def _slice(size: int, bounds: slice) -> Axis:
    given = bounds.start, bounds.stop, bounds.step
    if not any(isinstance(bound, Traced) for bound in given):
        return Axis(range(size)[bounds])
    if (found := _moving_slice(size, bounds)) is None:
        raise varying_slice_error(*given)
    if found[1] is not TRUE:
        check(found[1], slice_error)
    return found[0]


def _index(item: Any) -> Any:
    """One item of a key. An array in it becomes a graph value, a concrete mask one of NumPy's."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, list | tuple) and not item:
        return Constant([], INT64)
    if isinstance(item, np.ndarray) and item.dtype == BOOL and item.ndim:
        return item
    item = operand(item)
    kind = kind_of_any(item)
    if not shape_of(item):
        if kind.is_bool:
            raise TraceError(
                "a single bool cannot index an array", "Convert it with int(), or use `if`."
            )
        return item
    if kind.is_float:
        raise TypeError(f"indices must be integers or booleans, not {describe_type(item)}")
    value = graph_value(item)
    return value.value if kind.is_bool and isinstance(value, Constant) else value


def _is_mask(item: Any) -> bool:
    return isinstance(item, np.ndarray) or (isinstance(item, Value) and item.type.dtype == BOOL)


def _mask_shape(mask: Any) -> tuple[int, ...]:
    return mask.type.sizes if isinstance(mask, Value) else tuple(mask.shape)


def _width(item: Any) -> int:
    """How many axes an item takes."""
    return (
        0 if item is None or item is Ellipsis else len(_mask_shape(item)) if _is_mask(item) else 1
    )


def _select(view: View, key: Any) -> _Selection:
    items = [_index(item) for item in (key if isinstance(key, tuple) else [key])]
    sizes = list(view.shape)
    spare = len(sizes) - sum(map(_width, items))
    if spare < 0:
        raise IndexError(f"too many indices for an array of {len(sizes)} dimensions")
    if (ellipses := sum(item is Ellipsis for item in items)) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    parts: list[Axis | None] = []
    places: dict[int, int] = {}  # for each item that is no slice, how many axes come before it
    for number, item in enumerate(items if ellipses else [*items, ...]):
        own = [sizes.pop(0) for _ in range(spare if item is Ellipsis else _width(item))]
        if not (item is None or item is Ellipsis or isinstance(item, slice)):
            places[number] = sum(part is None or part.span is not None for part in parts)
        parts += _parts(item, own)

    arrays = [part.start for part in parts if part and part.start and part.is_gathered]
    try:
        common_shape([array.type.sizes for array in arrays])
    except ValueError as error:
        raise IndexError(f"the arrays in an index do not fit one another: {error}") from None
    are_adjacent = not places or max(places) - min(places) == len(places) - 1
    view = view.selected(parts, min(places.values(), default=0) if are_adjacent else 0)
    masks = {n: x for n, x in enumerate(items) if isinstance(x, Value) and _is_mask(x)}
    if not masks:
        return _Selection(view, is_copy=bool(arrays))
    (number, mask), *others = masks.items()
    before = places[number]
    if arrays or others or (before and not are_adjacent):
        raise TraceError(
            "a traced mask can only be combined with slices, and with integers that are next to it",
            "Combine the conditions in one mask, or use xp.where.",
            _blame=masks.values(),
        )
    trailing = len(view.order) - before - len(mask.type.shape)
    mask = shaping.reshape(mask, (1,) * before + mask.type.sizes + (1,) * trailing)
    return _Selection(view, True, mask, trailing)


def _parts(item: Any, sizes: list[int]) -> list[Axis | None]:
    if item is None:
        return [None]
    if isinstance(item, slice):
        return [_slice(sizes[0], item)]
    if _is_mask(item) and _mask_shape(item) != tuple(sizes):
        raise IndexError(
            f"a mask of shape {_mask_shape(item)} does not match axes of shape {tuple(sizes)}"
        )
    if isinstance(item, np.ndarray):
        return [Axis(None, Constant(positions, INT64)) for positions in item.nonzero()]
    if item is Ellipsis or _is_mask(item):
        return [Axis(range(size)) for size in sizes]
    if isinstance(item, Value):
        return [Axis(None, positions_in(sizes[0], item))]
    return [Axis(None, value_of(position_in(sizes[0], item)))]
