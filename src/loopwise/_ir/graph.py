"""Values, nodes and regions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from loopwise._ir.types import DType, Shape, Type


class Var:
    """A value that one node or region defines. Equal only to itself."""

    __slots__ = ("type",)

    def __init__(self, type: Type) -> None:
        self.type = type

    def __repr__(self) -> str:
        return f"Var({self.type})"


class Constant:
    """A NumPy scalar or array. Constants are equal when their bits are."""

    __slots__ = ("_key", "type", "value")

    def __init__(self, value: Any, dtype: DType) -> None:
        array = np.array(value, dtype, order="C")
        self.value: Any = array[()]
        self.type = Type(dtype, array.shape)
        self._key = (type(self), self.type, array.tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.value}, {self.type})"


class Undefined(Constant):
    """A value that no element will observe, so a pass may put any other in its place."""

    __slots__ = ()

    def __init__(self, dtype: DType, shape: Shape = ()) -> None:
        super().__init__(0, dtype)
        if shape:  # it may be a tape, which must take no memory yet
            self.type = Type(dtype, shape)
            self.value = np.broadcast_to(self.value, shape)
            self._key = (Undefined, self.type, b"")

    @classmethod
    def of(cls, type: Type) -> "Undefined":
        return cls(type.dtype, type.sizes)


Value: TypeAlias = Var | Constant

TRUE = Constant(True, np.dtype(np.bool))
FALSE = Constant(False, np.dtype(np.bool))


@dataclass(eq=False, kw_only=True)
class Node:
    """One use of an op. Each op is a subclass, in `ops`."""

    inputs: Sequence[Value]
    outputs: Sequence[Var] = ()

    @property
    def regions(self) -> Sequence["Region"]:
        return ()

    def output_types(self) -> list[Type]:
        """The op's type rule. Raises `GraphError` for inputs or regions that do not fit."""
        raise NotImplementedError

    def define_outputs(self) -> Sequence[Var]:
        self.outputs = [Var(type) for type in self.output_types()]
        return self.outputs


@dataclass(eq=False)
class Region:
    """Nodes that run in order. Unless its op says otherwise, it may use enclosing values.

    A whole program is a region too.
    """

    params: Sequence[Var]
    nodes: Sequence[Node]
    results: Sequence[Value]
    is_unlikely: bool = False  # an arm that is not worth making fast

    def walk(self) -> Iterator[Node]:
        """Every node at any depth, each before the nodes of its own regions."""
        pending = list(reversed(self.nodes))
        while pending:
            node = pending.pop()
            yield node
            for region in reversed(node.regions):
                pending.extend(reversed(region.nodes))

    def captures(self) -> list[Var]:
        """The enclosing values that this region uses."""
        defined = {*self.params, *(output for node in self.nodes for output in node.outputs)}
        return [var for var in self.uses() if var not in defined]

    def closed(self) -> "Region":
        """The same, with its captures as further parameters."""
        return Region([*self.params, *self.captures()], self.nodes, self.results)

    def uses(self) -> list[Var]:
        """The variables that its nodes and results use, apart from those of nested regions."""
        used: list[Value] = []
        for node in self.nodes:
            used += node.inputs
            used += (var for region in node.regions for var in region.captures())
        return [value for value in dict.fromkeys([*used, *self.results]) if isinstance(value, Var)]


def types_of(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]
