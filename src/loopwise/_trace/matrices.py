"""What the factorisations share: NumPy's rules for their operands, and moves that need no check."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopwise._ir.types import FLOAT32, FLOAT64
from loopwise._trace import shaping
from loopwise._trace.scalars import value_of
from loopwise._trace.values import (
    converted,
    from_graph,
    gathered,
    graph_value,
    kind_of_any,
    operand,
    shape_of,
)

_LARGEST_UNROLLED = 6


def is_small(matrix: Any) -> bool:
    """Whether it is worth code for each entry."""
    return max(shape_of(matrix)) <= _LARGEST_UNROLLED


def as_floats(*arrays: Any) -> list[Any]:
    """Traced copies, in float32 if all of them are, and otherwise in float64."""
    given = list(map(operand, arrays))
    dtype = FLOAT32 if all(kind_of_any(x).dtype == FLOAT32 for x in given) else FLOAT64
    return [from_graph(converted(x, dtype)) for x in given]


def matrix_shape(name: str, x: Any) -> tuple[int, int]:
    if len(shape := shape_of(x)) < 2:
        raise np.linalg.LinAlgError(f"{name} needs at least two dimensions, not the shape {shape}")
    return shape[-2], shape[-1]


def square_size(name: str, x: Any) -> int:
    rows, columns = matrix_shape(name, x)
    if rows != columns:
        raise np.linalg.LinAlgError(f"{name} needs square matrices, not the shape {shape_of(x)}")
    return rows


def steps(*bounds: int) -> tuple[int, ...]:
    """A range whose loop is unrolled from the start."""
    return tuple(range(*bounds))


def entries(matrix: Any) -> list[list[Any]]:
    return [list(each) for each in matrix]


def assembled(rows: Sequence[Any], like: Any) -> Any:
    """An array of the dtype of `like`, from nested lists."""
    return gathered(rows, dtype=like.dtype)


def row(x: Any, position: Any) -> Any:
    """Here and below, the position is known to be in range."""
    return from_graph(shaping.index(graph_value(x), value_of(position)))


def column(x: Any, position: Any) -> Any:
    return from_graph(shaping.index(graph_value(x), value_of(position), key=(range(len(x)), None)))


def with_row(x: Any, position: Any, values: Any) -> Any:
    return from_graph(shaping.update(graph_value(x), graph_value(values), value_of(position)))


def with_column(x: Any, position: Any, values: Any) -> Any:
    key = range(len(x)), None
    written = shaping.update(graph_value(x), graph_value(values), value_of(position), key=key)
    return from_graph(written)


def rows_swapped(x: Any, i: Any, j: Any) -> Any:
    return with_row(with_row(x, i, row(x, j)), j, row(x, i))


def columns_swapped(x: Any, i: Any, j: Any) -> Any:
    return with_column(with_column(x, i, column(x, j)), j, column(x, i))
