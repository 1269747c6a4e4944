"""Checks indices, and works out what is known about traced ones."""

from collections import Counter
from typing import Any

import numpy as np

from loopwise._ir.graph import Constant, Value, Var
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.types import INT64, UINT64
from loopwise._trace.builder import active, check, emit
from loopwise._trace.lifting import lifted
from loopwise._trace.scalars import Scalar, Traced, cast, kind_of, value_of, wrap

_DEEPEST_COMPARED = 12


def position_in(size: int, index: Scalar) -> Scalar:
    """Check an index, and count it from the start."""
    kind = kind_of(index)
    if kind.is_float:
        raise TypeError(f"indices must be integers, not {kind}; convert with int()")
    if not isinstance(index, Traced):
        if not -size <= index < size:
            raise _out_of_range(size, index)
        return int(index) % size
    given = value_of(index)
    position = cast(given, INT64)
    if kind.dtype.kind == "i":
        position = from_start(size, position)
    is_inside = emit(op.less, cast(position, UINT64), Constant(size, UINT64))
    check(is_inside, lambda index: _out_of_range(size, index), given)
    return wrap(position, weak=True)


def positions_in(size: int, indices: Value) -> Value:
    """The same, for each entry of an array of integers."""
    if isinstance(indices, Constant):
        for index in indices.value[(indices.value < -size) | (indices.value >= size)]:
            raise _out_of_range(size, index)
        return Constant(indices.value.astype(np.int64) % max(size, 1), INT64)
    return lifted(lambda index: [value_of(position_in(size, wrap(index)))], indices)[0]


def from_start(size: int, position: Value) -> Value:
    from_end = emit(op.add, position, Constant(size, INT64))
    return emit(op.select, emit(op.less, position, Constant(0, INT64)), from_end, position)


def _out_of_range(size: int, index: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for size {size}")


def distance(start: Value, stop: Value) -> int | None:
    """`stop - start`, if that is the same for every element, as from `3 * i` to `3 * (i + 1)`."""
    terms: Counter[Any] = Counter()
    _expand(stop, 1, terms, _DEEPEST_COMPARED)
    _expand(start, -1, terms, _DEEPEST_COMPARED)
    constant = terms.pop(None, 0)
    return None if any(terms.values()) else constant


def _expand(value: Value, factor: int, terms: Counter[Any], depth: int) -> None:
    if isinstance(value, Constant):
        terms[None] += factor * int(value.value)
        return
    node = active().producers.get(value)
    if depth and isinstance(node, Apply) and value.type.dtype.kind in "iu":
        first, last = node.inputs[0], node.inputs[-1]
        parts: list[tuple[Value, int]] = []
        if node.primitive in (op.add, op.subtract):
            parts = [(first, 1), (last, 1 if node.primitive is op.add else -1)]
        elif node.primitive is op.cast and first.type.dtype.kind in "iu":
            parts = [(first, 1)]
        elif node.primitive is op.multiply:
            pairs = (first, last), (last, first)
            parts = [(a, int(b.value)) for a, b in pairs if isinstance(b, Constant)]
        for part, multiple in parts:
            _expand(part, factor * multiple, terms, depth - 1)
        if parts:
            return
    terms[expression(value)] += factor


def expression(value: Value, depth: int = _DEEPEST_COMPARED) -> Any:
    """Equal for values that are computed in the same way from the same others."""
    node = active().producers.get(value) if isinstance(value, Var) else None
    if not depth or not isinstance(node, Apply):
        return value
    inputs = (expression(each, depth - 1) for each in node.inputs)
    return node.primitive, *node.params.values(), *inputs
