"""The summed results of a map, while its elements add to them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from loopwise._backends.batching import Arrays, Window, aligned, batch_of
from loopwise._ir.ops.structured import AddTo, Map

Sums: TypeAlias = dict[int, Any]  # by result, in the widest float


class Totals:
    """With a number of `owners`, each run of `siblings` elements has totals of its own."""

    def __init__(self, library: Arrays, node: Map, owners: int | None = None) -> None:
        self._library, self.has_owners = library, owners is not None
        self.siblings = node.size
        self._types = {n: node.body.results[n].type for n in sorted(node.summed)}
        batch = () if owners is None else (owners,)
        self.sums: Sums = {
            n: library.zeros(batch + type.sizes, library.widest_float)
            for n, type in self._types.items()
        }

    def add(self, node: AddTo, inputs: Sequence[Any], members: Any, count: Any) -> None:
        """For the elements with these numbers. A term that they share is taken `count` times."""
        library, type = self._library, node.inputs[0].type
        (terms, *indices), rank = inputs, len(type.shape)
        window = Window(library, node.key, node.inputs[1:])
        is_one_place = not (self.has_owners or window.batch(indices))
        if is_one_place and batch_of(terms, rank):
            terms = library.total(terms, type.dtype)
        else:
            terms = library.cast(terms, type.dtype, library.widest_float)
            terms = terms * count if is_one_place else terms
        total, owners = (
            self.sums[node.result],
            members // self.siblings if self.has_owners else None,
        )
        self.sums[node.result] = window.add(total, owners, indices, terms, rank, is_shared=True)

    def add_masked(self, node: AddTo, inputs: Sequence[Any], mask: Any) -> None:
        """For those of all the elements that are in the mask."""
        xp, (terms, *indices), rank = self._library.xp, inputs, len(node.inputs[0].type.shape)
        is_one_place = not (
            self.has_owners or Window(self._library, node.key, node.inputs[1:]).batch(indices)
        )
        chosen = xp.any(mask) if is_one_place and not batch_of(terms, rank) else mask
        terms = xp.where(aligned(xp, chosen, 0, rank), terms, 0)
        self.add(node, [terms, *indices], self._library.arange(mask.size), xp.sum(mask))

    def finished(self) -> dict[int, Any]:
        library = self._library
        return {
            n: library.cast(self.sums[n], library.widest_float, type.dtype)
            for n, type in self._types.items()
        }

    def among(self, stacked: Sequence[Any]) -> list[Any]:
        """All of the map's outputs, given the others."""
        outputs = list(stacked)
        for position, total in self.finished().items():
            outputs.insert(position, total)
        return outputs
