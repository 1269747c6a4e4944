"""The summed results of a map, while its elements add to them."""

from collections.abc import Sequence
from typing import Any

from loopwise._backends.batching import Window, batch_of
from loopwise._backends.eager.library import Library
from loopwise._ir.ops.structured import AddTo, Map


class Totals:
    """With a number of `owners`, each of those has its own."""

    def __init__(self, library: Library, node: Map, owners: int | None = None) -> None:
        self._library, self.has_owners = library, owners is not None
        self._types = {n: node.body.results[n].type for n in node.summed}
        batch = () if owners is None else (owners,)
        self._sums = {
            n: library.zeros(batch + type.sizes, library.widest_float)
            for n, type in self._types.items()
        }

    def add(
        self, node: AddTo, window: Window, inputs: Sequence[Any], count: int, owners: Any
    ) -> None:
        """For `count` elements, given each one's owner if they have them."""
        library, type = self._library, node.inputs[0].type
        (terms, *indices), rank = inputs, len(type.shape)
        is_one_place = owners is None and not window.batch(indices)
        if is_one_place and batch_of(terms, rank):
            terms = library.total(terms, type.dtype)
        else:
            terms = library.cast(terms, type.dtype, library.widest_float)
            terms = terms * count if is_one_place and count > 1 else terms
        total = self._sums[node.result]
        self._sums[node.result] = window.add(total, owners, indices, terms, rank, is_shared=True)

    def finished(self) -> dict[int, Any]:
        library = self._library
        return {
            n: library.cast(self._sums[n], library.widest_float, type.dtype)
            for n, type in self._types.items()
        }
