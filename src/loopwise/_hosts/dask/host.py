"""Takes Dask's arrays in, and chooses between a map over chunks and a program on whole arrays."""

import importlib
import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from loopwise._backends.interface import Array
from loopwise._backends.kernel import Kernel
from loopwise._hosts import numpy
from loopwise._hosts.dask import batched, chunks
from loopwise._syntax.guards import ArrayType


def _has_chunked_cores(kernel: Kernel, arrays: Sequence[Any]) -> bool:
    """Whether the program itself must be shared out. Other kernels' cores are joined."""
    return (
        kernel.is_whole
        and not kernel.batch_shape([array.shape for array in arrays])
        and any(isinstance(array, da.Array) and array.npartitions > 1 for array in arrays)
    )


class DaskHost:
    name = "Dask"
    stack_name = "da.stack"

    def describe(self, array: Any) -> ArrayType:
        if not isinstance(array, da.core.Array):
            raise TypeError("it is an array expression; turn Dask's array.query-planning off")
        if any(map(math.isnan, array.shape)):
            # Nor could a task tell where its elements lie in the whole.
            raise TypeError(
                f"the sizes of its chunks are unknown, so its shape is {array.shape}; "
                "call its compute_chunk_sizes() first"
            )
        chunks.require_plain(array._meta, "its chunks")
        numpy.require_real(array.dtype, "it")
        return ArrayType(numpy.native_dtype(array), tuple(map(int, array.shape)))

    def call(self, kernel: Kernel, arrays: Sequence[Any]) -> Sequence[Any]:
        if _has_chunked_cores(kernel, arrays):
            results: Sequence[Any] = importlib.import_module(f"{__package__}.whole").run(
                kernel, arrays
            )
            return results
        return batched.run(kernel, arrays)

    def move_axis(self, array: Any, source: int, destination: int) -> Any:
        return da.moveaxis(array, source, destination)

    def explain(self, kernel: Kernel, arrays: Sequence[Any]) -> dict[str, str] | None:
        facts = {"backend": f"{kernel.options.backend or 'native'}, in Dask's tasks"}
        if not _has_chunked_cores(kernel, arrays):
            count = math.prod(map(len, chunks.common(kernel, arrays)))
            facts |= kernel.variant([array.ndim for array in arrays]).executable.describe(1)
            facts["tasks"] = f"{count:,}"
        return facts | {"threads": "one in each task"}

    def to_numpy(self, array: Any) -> Array:
        return chunks.checked(array.compute(), numpy.native_dtype(array), array.shape)

    def from_numpy(self, array: Array, beside: Sequence[Any]) -> Any:
        return chunks.cut(np.asarray(array), "auto")


HOST = DaskHost()
