"""Runs kernels on the arrays of an Array API library, with only the standard's functions.

The standard cannot write to chosen places, and some arrays cannot be written at all, so whatever
would be scattered is sorted and then read.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from loopwise._backends.eager import Interpreter, Piece
from loopwise._backends.eager_operations import Booleans, Floats, Integers, Operations
from loopwise._backends.interface import Failed
from loopwise._backends.kernel import Kernel, Shape
from loopwise._ir.numpy_namespace import NUMPY
from loopwise._ir.ops.primitive import Apply
from loopwise._ir.types import FLOAT32, FLOAT64, INT64, DType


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
    operations_by_kind: ClassVar[dict[str, type[Operations]]] = {
        "b": Booleans,
        "i": Integers,
        "u": Integers,
        "f": _StandardFloats,
    }

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp, self.device = xp, device
        self._operations: dict[DType, Operations] = {}

    def operations(self, dtype: DType) -> Operations:
        if dtype not in self._operations:
            self._operations[dtype] = self.operations_by_kind[dtype.kind](self, dtype)
        return self._operations[dtype]

    def operation(self, node: Apply) -> Callable[..., Any]:
        operations, primitive = self.operations(node.inputs[0].type.dtype), node.primitive
        if hasattr(type(operations), primitive.name):
            return functools.partial(getattr(operations, primitive.name), **node.params)
        return functools.partial(primitive.evaluate, operations, **node.params)

    def storage(self, dtype: DType) -> Any:
        """The library's dtype for a column of this one."""
        if not hasattr(self.xp, dtype.name):
            raise TypeError(f"{self.xp.__name__} has no {dtype.name}, which this call needs")
        return getattr(self.xp, dtype.name)

    @functools.cached_property
    def widest_float(self) -> DType:
        try:
            self.zeros((), FLOAT64)
        except (TypeError, ValueError, RuntimeError):  # as on Apple's GPUs
            return FLOAT32
        return FLOAT64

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
        return self.xp.arange(size, device=self.device)

    def all(self, condition: Any) -> bool:
        return bool(self.xp.all(condition))

    def places(self, condition: Any, size: int) -> Any:
        return self.xp.nonzero(self.xp.broadcast_to(condition, (size,)))[0]

    def take(self, column: Any, places: Any) -> Any:
        return self.xp.take(column, places, axis=0) if column.ndim else column

    def assemble(self, size: int, dtypes: Sequence[DType], pieces: Sequence[Piece]) -> list[Any]:
        xp = self.xp
        if not pieces or not dtypes:
            return [self.zeros((), dtype) for dtype in dtypes]
        places = xp.concat([places for places, _ in pieces])
        order = xp.argsort(places)
        if places.shape[0] < size:  # the gaps read a zero from beyond the end
            last, found = self.last_of_each(self.take(places, order), size)
            order = xp.where(found, self.take(order, last), xp.full_like(last, places.shape[0]))
        columns = []
        for n, dtype in enumerate(dtypes):
            parts = [xp.broadcast_to(values[n], places.shape) for places, values in pieces]
            columns.append(self.take(xp.concat([*parts, self.zeros((1,), dtype)]), order))
        return columns

    def last_of_each(self, ascending: Any, size: int) -> tuple[Any, Any]:
        """For each number below `size`, where it last occurs, and whether it does."""
        xp, wanted = self.xp, self.arange(size)
        last = xp.searchsorted(ascending, wanted, side="right") - 1
        last = xp.maximum(last, xp.zeros_like(last))
        return last, self.take(ascending, last) == wanted


class EagerEngine:
    """An `Engine`. Its sums use no reduction of the library's, so their order is fixed."""

    def __init__(self, library: StandardLibrary) -> None:
        self.library = library

    def describe(self) -> dict[str, str]:
        lanes = f"blocks of {self.library.block_size:,}, on {self.library.device}"
        return {"lanes": lanes, "loops": "finished elements are dropped"}

    def map(self, kernel: Kernel, arrays: Sequence[Any]) -> Sequence[Any]:
        library, xp = self.library, self.library.xp
        variant = kernel.variant([array.ndim for array in arrays])
        shape = kernel.batch_shape([tuple(array.shape) for array in arrays])
        size, count = math.prod(shape), variant.batched_count
        dtypes = [param.type.dtype for param in kernel.body.params]
        inputs = [library.as_column(*pair) for pair in zip(arrays, dtypes, strict=True)]
        ordered = [inputs[n] for n in variant.order]
        columns = [
            xp.reshape(xp.broadcast_to(array, shape), (size,)) if array.ndim else array
            for array in ordered[:count]
        ]

        def read(position: int, index: Shape) -> Any:
            element = xp.broadcast_to(inputs[position], shape)[index]
            return library.scalar(element, dtypes[position])

        interpreter = Interpreter(library, variant.node.body)
        result_dtypes = [result.type.dtype for result in kernel.body.results]
        outputs = [[library.zeros((0,), dtype)] for dtype in result_dtypes]
        for start, stop in interpreter.blocks(size):
            block = [column[start:stop] if column.ndim else column for column in columns]
            results = interpreter.run(start, stop, [*block, *ordered[count:]])
            if isinstance(results, Failed):
                raise variant.error(results, shape, read)
            for parts, result in zip(outputs, results, strict=True):
                parts.append(xp.broadcast_to(result, (stop - start,)))
        return [
            library.as_result(xp.reshape(xp.concat(parts), shape), dtype)
            for parts, dtype in zip(outputs, result_dtypes, strict=True)
        ]

    def sum_to(self, array: Any, shape: Shape) -> Any:
        xp = self.library.xp
        if tuple(array.shape) == shape:
            return array
        if not math.prod(array.shape):
            return xp.zeros(shape, dtype=array.dtype, device=self.library.device)
        padded = (1,) * (array.ndim - len(shape)) + shape
        summed_first = tuple(sorted(range(array.ndim), key=lambda axis: padded[axis] != 1))
        rows = xp.reshape(xp.permute_dims(array, summed_first), (-1, math.prod(shape)))
        with np.errstate(all="ignore"):
            rows = xp.astype(rows, self.library.storage(self.library.widest_float))
            while half := rows.shape[0] // 2:
                pairs = rows[:half, :] + rows[half : 2 * half, :]
                rows = xp.concat([pairs, rows[-1:, :]]) if rows.shape[0] % 2 else pairs
            return xp.reshape(xp.astype(rows, array.dtype), shape)
