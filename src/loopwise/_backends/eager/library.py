"""What the interpreter needs from an array library, and NumPy as one."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

import numpy as np

from loopwise._backends import batches
from loopwise._backends.batching import Arrays, Places, indexed_first
from loopwise._backends.interface import Array
from loopwise._backends.native import gufuncs
from loopwise._backends.routines import Table, standard_table
from loopwise._ir.numpy_namespace import NUMPY
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.types import FLOAT64, INT64, DType, Shape, Type

# Some places, in ascending order, and for each of several columns the values that belong there.
Piece: TypeAlias = tuple[Any, Sequence[Any]]


class Library(Arrays, Protocol):
    block_size: int  # the most elements in a block
    block_entries: int  # and the most entries that they should hold between them

    def running(self) -> AbstractContextManager[object]:
        """In this nothing warns, and an allocation that fails raises `MemoryError`."""

    def from_numpy(self, array: Any) -> Any: ...

    def to_numpy(self, column: Any, dtype: DType) -> Any: ...

    def scalar(self, column: Any, dtype: DType) -> Any:
        """A column of no dimensions, as NumPy's scalar."""

    def copy(self, column: Any) -> Any:
        """One that `put` may write to."""

    def coincide(self, a: Any, b: Any) -> bool:
        """Whether two arrays are known to have the same entries in the same memory."""

    def all(self, condition: Any) -> bool: ...

    def places(self, condition: Any, size: int) -> Any:
        """Where it is true, among that many elements."""

    def take(self, column: Any, places: Any) -> Any:
        """A copy of these rows. A column of no dimensions is the same for them all."""

    def assemble(self, size: int, types: Sequence[Type], pieces: Sequence[Piece]) -> list[Any]:
        """New columns from pieces that do not overlap, with zeros in any gaps."""


def scattered(
    library: Library, size: int, types: Sequence[Type], pieces: Sequence[Piece]
) -> list[Any]:
    """`assemble`, for a library whose arrays can be written to."""
    columns = [library.zeros((size, *type.sizes), type.dtype) for type in types]
    for places, parts in pieces:
        for column, part in zip(columns, parts, strict=True):
            column[places] = part
    return columns


def _unchecked(name: str, *operands: Array) -> Any:
    """`numpy.linalg` raises for the whole stack, where its gufunc has given one matrix NaN."""
    wide = (x.astype(FLOAT64, copy=False) for x in operands)
    return gufuncs.find(name)(*wide).astype(operands[0].dtype, copy=False)


_ROUTINES: Table = standard_table(np) | {
    "solve": functools.partial(_unchecked, "solve"),
    "cholesky": functools.partial(_unchecked, "cholesky_lo"),
    "eigh": np.linalg.eigh,
    "eigvalsh": np.linalg.eigvalsh,
}


class NumpyLibrary:
    xp: Any = np
    writes_in_order = True
    block_size = 2**14
    block_entries = 2**21
    widest_float = FLOAT64

    def running(self) -> AbstractContextManager[object]:
        return np.errstate(all="ignore")

    def elementwise(self, node: Apply) -> Callable[..., Any]:
        return functools.partial(node.primitive.evaluate, NUMPY, **node.params)

    def routine(self, name: str, dtype: DType) -> Callable[..., Any]:
        return _ROUTINES[name]

    def from_numpy(self, array: Any) -> Any:
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    def to_numpy(self, column: Any, dtype: DType) -> Any:
        return column

    def scalar(self, column: Any, dtype: DType) -> Any:
        return column[()]

    def cast(self, column: Any, source: DType, target: DType) -> Any:
        return column.astype(target, copy=False)

    def zeros(self, shape: Shape, dtype: DType) -> Array:
        batches.require_addressable(shape, dtype)
        return np.zeros(shape, dtype)

    def copy(self, column: Any) -> Array:
        if column.size > 1 and not any(column.strides) and not any(column.flat[0].tobytes()):
            return self.zeros(column.shape, column.dtype)  # whose pages cost nothing until used
        return np.array(column, order="C")

    def coincide(self, a: Array, b: Array) -> bool:
        return a is b or a.__array_interface__ == b.__array_interface__

    def arange(self, size: int) -> Array:
        return np.arange(size, dtype=INT64)

    def clamp(self, indices: Any, size: int) -> Any:
        if not indices.ndim and 0 <= indices < size:
            return indices
        return np.minimum(np.maximum(indices, 0), size - 1)

    def all(self, condition: Any) -> bool:
        return bool(condition.all() if condition.ndim else condition)

    def places(self, condition: Any, size: int) -> Array:
        return condition.nonzero()[0] if condition.ndim else np.arange(size if condition else 0)

    def take(self, column: Any, places: Array) -> Any:
        return column[places] if column.ndim else column

    def reduce(self, primitive: Primitive, x: Any, axes: Shape, dtype: DType) -> Any:
        return primitive.evaluate(np, x, axes=axes)

    def total(self, rows: Any, dtype: DType) -> Any:
        return np.sum(rows, 0, FLOAT64)

    def matmul(self, a: Any, b: Any, dtype: DType) -> Any:
        return a @ b

    def get(self, x: Any, places: Places) -> Any:
        view, at = indexed_first(np, x, places)
        return view[at]

    def put(self, x: Any, places: Places, values: Any) -> Any:
        view, at = indexed_first(np, x, places)
        view[at] = values
        return x

    def add(self, x: Any, places: Places, values: Any, is_distinct: bool) -> Any:
        view, at = indexed_first(np, x, places)
        if is_distinct:
            view[at] += values
        else:
            np.add.at(view, at, values)
        return x

    def assemble(self, size: int, types: Sequence[Type], pieces: Sequence[Piece]) -> list[Any]:
        return scattered(self, size, types, pieces)
