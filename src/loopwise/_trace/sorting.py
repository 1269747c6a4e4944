"""Sorting, which is always stable and puts NaN last, and searching in what is sorted."""

from typing import Any

from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import INT64
from loopwise._trace import creation, shaping
from loopwise._trace.builder import emit
from loopwise._trace.manipulation import axis_in, copied, flip, take
from loopwise._trace.scalars import Kind, promote, value_of, wrap
from loopwise._trace.sequences import along_last
from loopwise._trace.values import (
    converted,
    from_graph,
    graph_value,
    kind_of_any,
    operand,
    shape_of,
)
from loopwise._trace.written import written

_LONGEST_IN_REGISTERS = 16


def _precedes(a: Value, b: Value) -> Value:
    """`a < b`, where NaN is the largest number."""
    if a.type.dtype.kind != "f":
        return emit(op.less, a, b)
    is_not_above = emit(op.bitwise_invert, emit(op.less_equal, b, a))
    return emit(op.bitwise_and, is_not_above, emit(op.equal, a, a))


def precedes(a: Any, b: Any) -> Any:
    return wrap(_precedes(value_of(a), value_of(b)))


def _network(x: Any) -> tuple[Any, Any]:
    """The entries and their positions. Only neighbours are exchanged, which keeps it stable."""
    entries = [value_of(entry) for entry in x]
    positions: list[Value] = [Constant(n, INT64) for n in range(len(x))]
    for sweep in range(len(x)):
        for n in range(sweep % 2, len(x) - 1, 2):
            swaps = _precedes(entries[n + 1], entries[n])
            for row in entries, positions:
                a, b = row[n : n + 2]
                row[n : n + 2] = emit(op.select, swaps, b, a), emit(op.select, swaps, a, b)
    return from_graph(shaping.stack(entries)), from_graph(shaping.stack(positions))


def _order(x: Any) -> Any:
    if len(x) <= _LONGEST_IN_REGISTERS:
        return _network(x)[1]
    is_float = x.dtype.kind == "f"
    keys = from_graph(emit(op.stop_gradient, graph_value(x))) if is_float else x
    return written("merging.order")(keys)


def _sorted(x: Any) -> Any:
    if len(x) <= _LONGEST_IN_REGISTERS:
        return _network(x)[0]
    return from_graph(shaping.index(graph_value(x), graph_value(_order(x))))


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    axis = axis_in(axis, len(shape_of(x := operand(x))))
    if descending:  # the first flip keeps equal entries in their order
        return copied(flip(sort(flip(x, axis), axis=axis), axis))
    return along_last(_sorted, x, axis) if x.size else copied(x)


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    axis = axis_in(axis, len(shape_of(x := operand(x))))
    if descending:
        return x.shape[axis] - 1 - flip(argsort(flip(x, axis), axis=axis), axis)
    return along_last(_order, x, axis) if x.size else creation.zeros(x.shape, INT64)


def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right'; got {side!r}")
    x1, x2 = operand(x1), operand(x2)
    if len(shape_of(x1)) != 1:
        raise ValueError(f"searchsorted looks in a vector, not in the shape {shape_of(x1)}")
    if sorter is not None:
        if shape_of(sorter := operand(sorter)) != x1.shape:
            raise ValueError("the sorter must have the shape of the array")
        x1 = take(x1, sorter)
    if not x1.size or 0 in shape_of(x2):
        return creation.zeros(shape_of(x2), INT64)
    dtype = promote(*(Kind(kind_of_any(x).dtype) for x in (x1, x2))).dtype
    table = converted(x1, dtype)

    def search(key: Any) -> Any:
        return wrap(_bisected(table, value_of(key), side))

    return written("toolkit.on_cores")(search, [0], from_graph(converted(x2, dtype)))


def _bisected(table: Value, key: Value, side: str) -> Value:
    """Every key takes the same steps, so that lanes do not diverge."""
    start: Value = Constant(0, INT64)
    candidates = table.type.size + 1
    while half := candidates // 2:
        middle = emit(op.add, start, Constant(half, INT64))
        entry = shaping.index(table, emit(op.add, start, Constant(half - 1, INT64)))
        if side == "left":
            start = emit(op.select, _precedes(entry, key), middle, start)
        else:
            start = emit(op.select, _precedes(key, entry), start, middle)
        candidates -= half
    return start
