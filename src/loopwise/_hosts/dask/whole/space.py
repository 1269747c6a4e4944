"""The arrays of one call: which chunks each gets, and when they are computed."""

import itertools
import math
import sys
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from loopwise._backends.interface import Array
from loopwise._hosts.dask.chunks import Chunks
from loopwise._hosts.dask.whole import blocks
from loopwise._hosts.dask.whole.blocks import divided, volume
from loopwise._hosts.dask.whole.values import (
    Held,
    Lazy,
    Loose,
    Reshaped,
    Rows,
    current,
    is_chunked,
)
from loopwise._ir.types import DType, Shape

# So few entries cost less than a task does, however small the call's chunks are.
SMALL = 2**12


class Space:
    def __init__(self, arrays: Sequence[Any]) -> None:
        cuts = [blocks.filled(x.chunks) for x in arrays if isinstance(x, da.Array) and x.size]
        self.largest_chunk = max(map(volume, cuts), default=1)
        self.few = min(self.largest_chunk, SMALL)
        self._limit = max(self.largest_chunk, SMALL)
        cuts = [cut for cut in reversed(cuts) if any(len(sizes) > 1 for sizes in cut)]
        self._by_shape = {tuple(map(sum, cut)): cut for cut in cuts}
        self._by_size = {sum(sizes): sizes for cut in cuts for sizes in cut}
        # A value that nothing refers to any more drops out, and so is never computed.
        self._pending: weakref.WeakSet[Lazy] = weakref.WeakSet()
        self._inputs: weakref.WeakSet[Lazy] = weakref.WeakSet()
        self._given: dict[int, tuple[Array, dict[Chunks, Lazy]]] = {}

    def admit(self, array: Any, dtype: DType) -> Held:
        """One of the call's inputs."""
        if not array.size:
            return np.empty(array.shape, dtype)
        if not isinstance(array, da.Array):
            copy = np.array(array, dtype, order="C")  # its owner may change it before it is read
            self._given[id(copy)] = copy, {}
            return copy
        value = self.lazy(blocks.verified(array, dtype))
        self._inputs.add(value)
        return value

    def lazy(self, array: Any) -> Lazy:
        if array.size and any(0 in sizes for sizes in array.chunks):  # as Dask's slices may have
            array = blocks.verified(array, array.dtype)
        value = Lazy(tuple(map(int, array.shape)), array.dtype, array)
        self._pending.add(value)
        return value

    def is_large(self, shape: Shape, beside: Iterable[Held] = ()) -> bool:
        """Whether a new array needs chunks. None does if NumPy's operands are no smaller."""
        size = math.prod(shape)
        if any(isinstance(current(x), np.ndarray) and x.size >= size for x in beside):
            return False
        return size > self._limit or shape in self._by_shape

    def chunks(self, shape: Shape, beside: Iterable[Any] = ()) -> Chunks:
        """For an array that the Dask arrays with the chunks `beside` broadcast to."""
        offers = [cut for cut in beside if any(len(sizes) > 1 for sizes in cut)]
        # The largest array moves least. Finer chunks merge nothing, but slivers must not spread.
        offers.sort(key=lambda c: (-math.prod(map(sum, c)), volume(c), math.prod(map(len, c))))
        found: dict[int, Any] = {}
        for cut in offers:
            for axis, sizes in enumerate(cut, len(shape) - len(cut)):
                if sum(sizes) == shape[axis]:
                    found.setdefault(axis, sizes)
        usual = self._by_shape.get(shape) or [self._by_size.get(size) for size in shape]
        for axis, sizes in enumerate(usual):
            if sizes:
                found.setdefault(axis, sizes)
        for axis in reversed(range(len(shape))):
            if axis not in found:
                room = max(self._limit // volume(tuple(found.values())), 1)
                found[axis] = divided((shape[axis],), room)
        return tuple(found[axis] for axis in range(len(shape)))

    def offers(self, values: Iterable[Held]) -> list[Chunks]:
        """The chunks of those that have their own."""
        return [self.array(value).chunks for value in values if is_chunked(value)]

    def array(self, value: Held, chunks: Chunks | None = None) -> Any:
        """As a Dask array, in its own chunks unless others are given."""
        value = current(value)
        if isinstance(value, Reshaped | Rows):
            if value.made is None:
                value.made = self.lazy(self._assembled(value))
            return self.array(value.made, chunks)
        if isinstance(value, Lazy):
            is_ready = chunks is None or chunks == value.array.chunks
            return value.array if is_ready else value.array.rechunk(chunks, method="tasks")
        if chunks is None:
            is_cut = isinstance(value, Loose) or self.is_large(value.shape)
            chunks = self.chunks(value.shape) if is_cut else blocks.whole(value.shape)
        if isinstance(value, Loose):
            if chunks not in value.made:
                value.made[chunks] = value.make(chunks)
            return self.array(value.made[chunks], chunks)
        assert isinstance(value, np.ndarray)
        if value.size <= SMALL or id(value) not in self._given:
            return blocks.of_numpy(value, chunks)
        made = self._given[id(value)][1]  # so that a loop sends it to a cluster only once
        if chunks not in made:
            made[chunks] = self.lazy(blocks.of_numpy(value, chunks))
        return self.array(made[chunks], chunks)

    def _assembled(self, value: Reshaped | Rows) -> Any:
        if isinstance(value, Reshaped):
            return blocks.reshaped(self.array(value.source), value.shape)
        inner = self.chunks(value.shape[1:], self.offers(value.rows.values()))
        parts = []
        for is_replaced, run in itertools.groupby(range(value.shape[0]), value.rows.__contains__):
            numbers = list(run)
            if is_replaced:
                parts += [self.array(value.rows[n], inner)[None] for n in numbers]
            else:
                base = self.array(value.base, ((1,) * value.shape[0], *inner))
                parts.append(base[numbers[0] : numbers[-1] + 1])
        return da.concatenate(parts)

    @property
    def has_pending_work(self) -> bool:
        return any(value not in self._inputs for value in self._pending)

    def settle(self, *needed: Held) -> None:
        """Compute and keep all that is still in use, in one pass, so that nothing runs twice.

        An input is left alone if none of that reads what it reads.
        """
        chosen = [x for x in self._pending if x not in self._inputs or any(x is y for y in needed)]
        waiting = set(self._pending).difference(chosen)
        layers = {name for value in chosen for name in value.array.dask.layers}
        while related := [x for x in waiting if not layers.isdisjoint(x.array.dask.layers)]:
            chosen += related
            waiting.difference_update(related)
            layers.update(name for value in related for name in value.array.dask.layers)
        self._pending.difference_update(chosen)
        for value, array in zip(chosen, dask.persist(*(x.array for x in chosen)), strict=True):
            value.array = array
        _wait([value.array for value in chosen])
        small = [x for x in chosen if x.array.npartitions == 1 and x.size <= SMALL]
        arrays = dask.compute(*(x.array for x in small), optimize_graph=False)
        for value, array in zip(small, arrays, strict=True):
            value.array = np.asarray(array, value.dtype)

    def fetch(self, value: Held) -> Array:
        """The value of a scalar."""
        if not isinstance(current(value), np.ndarray):
            value = value if isinstance(value, Lazy) else self.lazy(self.array(value))
            self.settle(value)
        return np.asarray(current(value))


def _wait(arrays: Sequence[Any]) -> None:
    """On a cluster, `persist` only starts the work."""
    if distributed := sys.modules.get("distributed"):
        for future in distributed.futures_of(arrays):
            if future.exception() is not None:
                future.result()
