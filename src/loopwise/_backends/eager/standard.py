"""An Array API library for the interpreter, with only the standard's functions.

The standard cannot write through an array of indices, and some arrays cannot be written at all, so
whatever would be scattered is sorted and then read.
"""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import numpy as np

from loopwise._backends.batching import Places, indexed_first, sum_of_rows, tight_slice
from loopwise._backends.eager.library import Piece
from loopwise._backends.eager.operations import Booleans, Floats, Integers, Operations
from loopwise._backends.routines import standard_table
from loopwise._ir.numpy_namespace import NUMPY
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.types import BOOL, FLOAT32, FLOAT64, INT64, DType, Shape, Type
from loopwise._locks import cached_property


class _StandardFloats(Floats):
    def erf(self, x: Any) -> Any:
        return self.library.through_numpy("erf", NUMPY.erf, x, self.dtype)

    def erfc(self, x: Any) -> Any:
        return self.library.through_numpy("erfc", NUMPY.erfc, x, self.dtype)

    def lgamma(self, x: Any) -> Any:
        return self.library.through_numpy("lgamma", NUMPY.lgamma, x, self.dtype)


class StandardLibrary:
    """A `Library` for the interpreter."""

    block_size = 2**20  # the device is unknown, and an accelerator needs a lot to be kept busy
    block_entries = 2**25
    writes_in_order = False
    operations_by_kind: ClassVar[dict[str, type[Operations]]] = {
        "b": Booleans,
        "i": Integers,
        "u": Integers,
        "f": _StandardFloats,
    }

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp, self.device = xp, device
        self._operations: dict[DType, Operations] = {}

    def running(self) -> AbstractContextManager[object]:
        return np.errstate(all="ignore")  # for a library that is built on NumPy

    def operations(self, dtype: DType) -> Operations:
        if dtype not in self._operations:
            self._operations[dtype] = self.operations_by_kind[dtype.kind](self, dtype)
        return self._operations[dtype]

    def elementwise(self, node: Apply) -> Callable[..., Any]:
        operations, primitive = self.operations(node.inputs[0].type.dtype), node.primitive
        if hasattr(type(operations), primitive.name):
            return functools.partial(getattr(operations, primitive.name), **node.params)
        return functools.partial(primitive.evaluate, operations, **node.params)

    def routine(self, name: str, dtype: DType) -> Callable[..., Any]:
        return standard_table(self.xp)[name]

    def storage(self, dtype: DType) -> Any:
        """The library's dtype for a column of this one."""
        if not hasattr(self.xp, dtype.name):
            raise TypeError(f"{self.xp.__name__} has no {dtype.name}, which this call needs")
        return getattr(self.xp, dtype.name)

    @cached_property
    def widest_float(self) -> DType:
        try:
            self.zeros((), FLOAT64)
        except (TypeError, ValueError, RuntimeError):  # as on Apple's GPUs
            return FLOAT32
        return FLOAT64

    @cached_property
    def _is_writable(self) -> bool:
        try:
            self.zeros((1,), BOOL)[0] = True
        except (TypeError, ValueError, RuntimeError):
            return False
        return True

    def as_column(self, array: Any, dtype: DType) -> Any:
        """A caller's array, as the interpreter holds it."""
        return self.from_numpy(array) if isinstance(array, np.ndarray | np.generic) else array

    def as_result(self, column: Any, dtype: DType) -> Any:
        return column

    def from_numpy(self, array: Any) -> Any:
        # A copy, since few libraries take arrays that are read-only, reversed or byte-swapped.
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
        return self.xp.asarray(array, dtype=self.storage(array.dtype), device=self.device)

    def to_numpy(self, column: Any, dtype: DType) -> Any:
        for device in (None, "cpu"):  # the second asks for a copy, which not every library can make
            try:
                return np.from_dlpack(column, device=device)
            except Exception as error:  # libraries do not agree on which
                problem = error
        raise TypeError(
            f"{self.xp.__name__} cannot pass arrays on {self.device} to NumPy"
        ) from problem

    def through_numpy(self, name: str, function: Callable[..., Any], x: Any, dtype: DType) -> Any:
        try:
            array = self.to_numpy(x, dtype)
        except TypeError as error:
            raise TypeError(
                f"the Array API standard has no {name}, and {error}; move the arguments to the CPU"
            ) from error
        return self.from_numpy(function(array))

    def scalar(self, column: Any, dtype: DType) -> Any:
        return dtype.type({"b": bool, "f": float}.get(dtype.kind, int)(column))

    def cast(self, column: Any, source: DType, target: DType) -> Any:
        return self.xp.astype(column, self.storage(target))

    def bitcast(self, column: Any, source: DType, target: DType) -> Any:
        if "f" not in (source.kind, target.kind):
            return self.cast(column, source, target)
        return self.through_numpy("bitcast", lambda x: x.view(target), column, source)

    def zeros(self, shape: Shape, dtype: DType) -> Any:
        return self.xp.zeros(shape, dtype=self.storage(dtype), device=self.device)

    def arange(self, size: int) -> Any:
        return self.xp.arange(size, dtype=self.storage(INT64), device=self.device)

    def copy(self, column: Any) -> Any:
        return self.xp.asarray(column, copy=True) if self._is_writable else column

    def coincide(self, a: Any, b: Any) -> bool:
        return False

    def clamp(self, indices: Any, size: int) -> Any:
        return self.operations(INT64).clamp(indices, 0, size - 1)

    def reduce(self, primitive: Primitive, x: Any, axes: Shape, dtype: DType) -> Any:
        return getattr(self.operations(dtype), primitive.name.removeprefix("reduce_"))(x, axes)

    def total(self, rows: Any, dtype: DType) -> Any:
        return sum_of_rows(self.xp, self.cast(rows, dtype, self.widest_float))

    def matmul(self, a: Any, b: Any, dtype: DType) -> Any:
        return a @ b

    def all(self, condition: Any) -> bool:
        return bool(self.xp.all(condition))

    def places(self, condition: Any, size: int) -> Any:
        return self.xp.nonzero(self.xp.broadcast_to(condition, (size,)))[0]

    def take(self, column: Any, places: Any) -> Any:
        return self.xp.take(column, places, axis=0) if column.ndim else column

    def assemble(self, size: int, types: Sequence[Type], pieces: Sequence[Piece]) -> list[Any]:
        xp = self.xp
        places = xp.concat([places for places, _ in pieces])
        if not places.shape[0]:
            return [self.zeros((size, *type.sizes), type.dtype) for type in types]
        order = xp.argsort(places)
        if places.shape[0] < size:  # the gaps read a zero from beyond the end
            last, found = self._last_of_each(self.take(places, order), size)
            order = xp.where(found, self.take(order, last), xp.full_like(last, places.shape[0]))
        columns = []
        for n, type in enumerate(types):
            parts = [xp.broadcast_to(values[n], (*at.shape, *type.sizes)) for at, values in pieces]
            zero = self.zeros((1, *type.sizes), type.dtype)
            columns.append(self.take(xp.concat([*parts, zero]), order))
        return columns

    def get(self, x: Any, places: Places) -> Any:
        view, at = indexed_first(self.xp, x, places)
        if not at or not at[0].ndim:
            return view[(*map(int, at), ...)]
        position = at[0]
        for index, size in zip(at[1:], view.shape[1:], strict=False):
            position = position * size + index
        rows = math.prod(view.shape[: len(at)])
        return self.take(self.xp.reshape(view, (rows, *view.shape[len(at) :])), position)

    def put(self, x: Any, places: Places, values: Any) -> Any:
        if not self._is_writable or any(not isinstance(at, range) and at.ndim for at in places):
            return self._scatter(x, places, values, adds=False)
        x[tuple(tight_slice(at) if isinstance(at, range) else int(at) for at in places)] = values
        return x

    def add(self, x: Any, places: Places, values: Any, is_distinct: bool) -> Any:
        if is_distinct:
            return self.put(x, places, self.get(x, places) + values)
        return self._scatter(x, places, values, adds=True)

    def _scatter(self, x: Any, places: Places, values: Any, *, adds: bool) -> Any:
        xp, size = self.xp, math.prod(x.shape)
        if not math.prod(values.shape):
            return x
        positions = xp.reshape(self.get(xp.reshape(self.arange(size), x.shape), places), (-1,))
        order = xp.argsort(positions, stable=True)
        positions, terms = self.take(positions, order), self.take(xp.reshape(values, (-1,)), order)
        last, found = self._last_of_each(positions, size)
        new = self.take(self._running_sums(positions, terms) if adds else terms, last)
        new = xp.reshape(new, x.shape)
        return xp.where(xp.reshape(found, x.shape), x + new if adds else new, x)

    def _running_sums(self, positions: Any, terms: Any) -> Any:
        """Within each run of equal positions. Each pass reaches twice as far."""
        xp, reach = self.xp, 1
        while reach < positions.shape[0]:
            differs = positions[reach:] != positions[:-reach]
            if self.all(differs):
                break
            later = xp.where(differs, terms[reach:], terms[reach:] + terms[:-reach])
            terms, reach = xp.concat([terms[:reach], later]), 2 * reach
        return terms

    def _last_of_each(self, ascending: Any, size: int) -> tuple[Any, Any]:
        """For each number below `size`, where it last occurs, and whether it does."""
        xp, wanted = self.xp, self.arange(size)
        last = xp.searchsorted(ascending, wanted, side="right") - 1
        last = xp.maximum(last, xp.zeros_like(last))
        return last, self.take(ascending, last) == wanted
