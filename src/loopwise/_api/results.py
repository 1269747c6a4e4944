"""The form of a function's results, and what may be in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._syntax.objects import usable
from loopwise._syntax.session import current
from loopwise._trace.scalars import describe_type, is_scalar, kind_of
from loopwise._trace.storage import TracedArray
from loopwise._trace.values import from_graph, graph_value, is_numeric
from loopwise._trees import Layout, Structure, flatten, is_record, map_leaves, split


@dataclass(frozen=True)
class Results:
    """Each leaf is a number or an array, or else a fixed string or `None`."""

    structure: Structure
    fixed: dict[int, str | None]

    @classmethod
    def of(cls, result: Any) -> tuple["Results", list[Any]]:
        """A checked result's form, and its numbers."""
        leaves, structure = flatten(result)
        fixed = {n: leaf for n, leaf in enumerate(leaves) if isinstance(leaf, str | None)}
        return cls(structure, fixed), [leaf for n, leaf in enumerate(leaves) if n not in fixed]

    def build(self, numbers: Sequence[Any], *, with_fixed: bool = True) -> Any:
        leaves = list(numbers)
        for position, value in self.fixed.items():
            leaves.insert(position, value if with_fixed else None)
        return self.structure.build(iter(leaves))


def localised(tree: Any) -> Any:
    """A copy of a tree, with the fields of any record from outside read."""
    outside = current().outside
    if is_record(tree) and outside.holds(tree):
        fields = outside.items(tree)
        tree = Layout(type(tree), tuple(fields)).build(fields.values())
    if parts := split(tree):
        return parts[0].build([localised(child) for child in parts[1]])
    return tree[()] if isinstance(tree, np.ndarray) and not tree.ndim else usable(tree)


def snapshot(leaf: Any) -> Any:
    """A number or an array as it is now, with whatever could still fail about it done here."""
    return from_graph(graph_value(leaf), is_scalar(leaf) and kind_of(leaf).weak)


def private(tree: Any) -> Any:
    """A copy of a tree and its arrays, which a function is free to change."""

    def copied(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return leaf.copy()
        if not isinstance(leaf, TracedArray):
            return leaf
        if leaf.view.is_whole:  # a cast that waits for a read goes on waiting
            return TracedArray.of(leaf.storage.held().value, leaf.dtype)
        return snapshot(leaf)

    return current().heap.adopt(map_leaves(copied, localised(tree)))


def checked(name: str, result: Any, verb: str = "returns") -> Any:
    """A result that holds only what results may, and that no later write can change."""

    def check(leaf: Any) -> Any:
        if is_numeric(leaf):
            return snapshot(leaf)
        if isinstance(leaf, str | None):
            return leaf
        if hasattr(type(leaf), "refusal"):
            raise leaf.refusal("being returned")
        raise TraceError(
            f"{name} {verb} {describe_type(leaf)}",
            "Use real numbers and arrays, alone or in tuples, lists, dicts or dataclasses.",
        )

    return map_leaves(check, localised(result))
