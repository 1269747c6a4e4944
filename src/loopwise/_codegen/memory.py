"""The nodes that a loop program has beyond the graph's own: memory, and independent loops.

A *memory* is an i64 that only these nodes use: a parameter, the output of `Allocate`, or else a
constant array. Offsets are in bytes, as if the element were alone, and are always in range.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from loopwise._ir.graph import TRUE, Constant, Node, Value
from loopwise._ir.ops.structured import Effect, Loop
from loopwise._ir.types import INT64, DType, Type

MEMORY = Type(INT64)
LINE = 64  # bytes, which a cache fetches together


@dataclass(eq=False, kw_only=True)
class Allocate(Effect):
    """Scratch, which lasts until its last use."""

    removable: ClassVar[bool] = True
    size: int

    def output_types(self) -> list[Type]:
        return [MEMORY]

    def describe(self) -> str:
        return f"allocate[{self.size}]"


@dataclass(eq=False, kw_only=True)
class Access(Effect):
    """Its inputs are a memory, an index for each of the `strides`, and any values to write.

    It reaches one entry for each of the `offsets`, to which the scaled indices are added.
    """

    dtype: DType
    strides: tuple[int, ...]
    offsets: tuple[int, ...]
    ahead: int = 0  # if not 0, the memory this far on will be wanted soon

    @property
    def terms(self) -> Iterator[tuple[Value, int]]:
        return zip(self.inputs[1:], self.strides, strict=False)

    @property
    def values(self) -> list[Value]:
        return list(self.inputs[1 + len(self.strides) :])

    def output_types(self) -> list[Type]:
        return []

    def describe(self) -> str:
        return f"{type(self).__name__.lower()}[{self.strides} + {self.offsets}]"


class Load(Access):
    removable: ClassVar[bool] = True

    def output_types(self) -> list[Type]:
        return [Type(self.dtype)] * len(self.offsets)


class Store(Access):
    pass


class Add(Access):
    """Adds to the entries. Where lanes share one, they take turns."""


@dataclass(eq=False, kw_only=True)
class Gufunc(Effect):
    """Calls one of `abi.GUFUNCS`. Its inputs are a memory and an offset for each operand."""

    name: str
    dtype: DType
    sizes: tuple[int, ...]  # one for each letter of its signature
    strides: tuple[int, ...]  # one for each axis of each operand
    cost: int

    def output_types(self) -> list[Type]:
        return []

    def describe(self) -> str:
        return f"{self.name}[{self.dtype} {self.sizes} {self.strides}]"


@dataclass(eq=False, kw_only=True)
class Independent(Effect):
    """Opens the body of a counted loop whose trips may run at once, one to a lane."""

    def output_types(self) -> list[Type]:
        return []

    def describe(self) -> str:
        return "independent"


def is_independent(node: Node) -> bool:
    return isinstance(node, Loop) and any(isinstance(x, Independent) for x in node.body.nodes[:1])


def trip_count(node: Loop) -> int | None:
    """If it is known: the bound of a loop that never asks to stop."""
    bound = node.inputs[0]
    is_counted = node.body.results[0] == TRUE
    return max(int(bound.value), 0) if isinstance(bound, Constant) and is_counted else None
