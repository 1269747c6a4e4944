"""What Dask runs: a kernel on NumPy's chunks, with one thread, in this process or another."""

from collections.abc import Sequence
from typing import Any

from loopwise._backends.interface import Array
from loopwise._backends.kernel import Kernel, NumpyEngine, Variant
from loopwise._hosts.dask import shipping
from loopwise._ir.types import Shape


class Task:
    """Pickles as its optimised graph, which each process compiles when it first runs it."""

    def __init__(self, parcel: shipping.Parcel, variant: Variant | None = None) -> None:
        self._parcel, self._variant = parcel, variant

    @classmethod
    def of(cls, kernel: Kernel, ranks: Sequence[int]) -> "Task":
        """For chunks with these numbers of dimensions. Any before a core's are the batch's."""
        variant = kernel.variant(ranks)
        return cls(shipping.pack(variant), variant)

    @property
    def kernel(self) -> Kernel:
        return self._found().kernel

    def _found(self) -> Variant:
        return self._variant or shipping.unpack(self._parcel)

    def __call__(self, *chunks: Array, origin: Shape = ()) -> list[Array]:
        """The kernel's results. `origin` is the index of the first element in the whole batch.

        The chunks must have the kernel's dtypes and cores, which `chunks.checked` sees to.
        """
        variant = self._found()
        return variant.kernel.evaluate(_ChunkEngine(variant, origin), chunks)

    def __reduce__(self) -> tuple[Any, ...]:
        return Task, (self._parcel,)

    def __dask_tokenize__(self) -> str:
        return self._parcel.token


class _ChunkEngine(NumpyEngine):
    def __init__(self, variant: Variant, origin: Shape) -> None:
        super().__init__()
        self._variant, self._origin = variant, origin

    def map(self, kernel: Kernel, arrays: Sequence[Array]) -> Sequence[Array]:
        return self._variant.run(arrays, threads=1, origin=self._origin)
