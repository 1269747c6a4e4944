"""Evaluates a kernel on the arrays of a library other than NumPy, where they are."""

import math
from collections.abc import Sequence
from typing import Any

from loopwise._backends.batching import sum_of_rows
from loopwise._backends.eager.columns import Held, Right
from loopwise._backends.eager.interpreter import Interpreter
from loopwise._backends.eager.maps import run_stacked
from loopwise._backends.eager.standard import StandardLibrary
from loopwise._backends.kernel import Kernel
from loopwise._backends.routines import for_library
from loopwise._ir.types import Shape


class EagerEngine:
    """An `Engine`. Its sums use no reduction of the library's, so their order is fixed."""

    def __init__(self, library: StandardLibrary) -> None:
        self.library = library

    def describe(self) -> dict[str, str]:
        lanes = f"blocks of up to {self.library.block_size:,}, on {self.library.device}"
        return {"lanes": lanes, "loops": "finished elements are dropped"}

    def map(self, kernel: Kernel, arrays: Sequence[Any]) -> Sequence[Any]:
        library, xp, types = self.library, self.library.xp, kernel.input_types
        variant = kernel.variant([array.ndim for array in arrays])
        shapes = [tuple(array.shape) for array in arrays]
        shape, dimensions = kernel.batch_shape(shapes), kernel.batch_dimensions(shapes)
        inputs = [library.as_column(x, type.dtype) for x, type in zip(arrays, types, strict=True)]
        ordered = [self._column(inputs[n], dimensions[n], shape) for n in variant.order]
        is_own = [bool(dimensions[n]) for n in variant.order]

        def block(start: int, stop: int) -> list[Any]:
            return [
                x._replace(rows=x.rows[start:stop])
                if isinstance(x, Held)
                else (x[start:stop, ...] if own else x)
                for x, own in zip(ordered, is_own, strict=True)
            ]

        def read(position: int, index: Shape) -> Any:
            dtype, core = types[position].dtype, types[position].sizes
            element = xp.broadcast_to(inputs[position], shape + core)[(*index, ...)]
            return library.to_numpy(element, dtype) if core else library.scalar(element, dtype)

        node = for_library(variant.node)
        with self.library.running():
            outputs, failed, _ = run_stacked(
                Interpreter(library, node), node, math.prod(shape), is_own, block
            )
        if failed:
            raise variant.error(failed, shape, read)
        return [
            library.as_result(xp.reshape(outputs[n], own), kernel.output_dtypes[n])
            for n, own in enumerate(variant.result_shapes(shape))
        ]

    def _column(self, array: Any, own: Shape, batch: Shape) -> Any:
        """A core is not copied to each of the elements that it broadcasts to."""
        xp, core, size = self.library.xp, tuple(array.shape[len(own) :]), math.prod(batch)
        if not own:
            return array
        if not core or own == batch:
            return xp.reshape(xp.broadcast_to(array, batch + core), (size, *core))
        rows = self._column(xp.reshape(self.library.arange(math.prod(own)), own), own, batch)
        return Held(xp.reshape(array, (math.prod(own), *core)), rows, Right.FROZEN)

    def sum_to(self, array: Any, shape: Shape) -> Any:
        xp = self.library.xp
        if tuple(array.shape) == shape:
            return array
        if not math.prod(array.shape):
            return xp.zeros(shape, dtype=array.dtype, device=self.library.device)
        padded = (1,) * (array.ndim - len(shape)) + shape
        summed_first = tuple(sorted(range(array.ndim), key=lambda axis: padded[axis] != 1))
        rows = xp.reshape(xp.permute_dims(array, summed_first), (-1, math.prod(shape)))
        with self.library.running():
            total = sum_of_rows(
                xp, xp.astype(rows, self.library.storage(self.library.widest_float))
            )
            return xp.reshape(xp.astype(total, array.dtype), shape)
