"""The summed results of a map, while its elements add to them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from loopwise._backends.batching import Arrays, Window, aligned, batch_of
from loopwise._backends.outer_products import AddOuter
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
        library, xp, dtype = self._library, self._library.xp, node.inputs[0].type.dtype
        window, rank, operands, indices = self._parts(node, inputs)
        is_summed = self._is_one_place(window, indices) and any(batch_of(x, rank) for x in operands)
        if is_summed and len(operands) == 1:
            terms = library.total(operands[0], dtype)
        else:
            terms, *others = (library.cast(x, dtype, library.widest_float) for x in operands)
            if others and is_summed:
                left, right = (
                    xp.broadcast_to(x, (*members.shape, x.shape[-1])) for x in (terms, *others)
                )
                terms, rank = library.matmul(left.mT, right, library.widest_float), 2
            elif others:
                terms, rank = terms[..., None] * others[0][..., None, :], 2
            if self._is_one_place(window, indices) and not is_summed:
                terms = terms * count
        owners = members // self.siblings if self.has_owners else None
        total = self.sums[node.result]
        self.sums[node.result] = window.add(total, owners, indices, terms, rank, is_shared=True)

    def add_masked(self, node: AddTo, inputs: Sequence[Any], mask: Any) -> None:
        """For those of all the elements that are in the mask."""
        xp, (window, rank, operands, indices) = self._library.xp, self._parts(node, inputs)
        are_alike = self._is_one_place(window, indices) and not any(
            batch_of(x, rank) for x in operands
        )
        chosen = aligned(xp, xp.any(mask) if are_alike else mask, 0, rank)
        inputs = [*(xp.where(chosen, x, 0) for x in operands), *indices]
        self.add(node, inputs, self._library.arange(mask.size), xp.sum(mask))

    def _parts(
        self, node: AddTo, inputs: Sequence[Any]
    ) -> tuple[Window, int, Sequence[Any], Sequence[Any]]:
        """The window; the rank and the columns of what makes its terms; and its indices."""
        count = 2 if isinstance(node, AddOuter) else 1
        window = Window(self._library, node.key, node.inputs[count:])
        return window, len(node.inputs[0].type.shape), inputs[:count], inputs[count:]

    def _is_one_place(self, window: Window, indices: Sequence[Any]) -> bool:
        return not (self.has_owners or window.batch(indices))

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
