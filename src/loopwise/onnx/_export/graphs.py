"""Builds ONNX graphs a node at a time. Equal nodes and constants are made only once."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from loopwise._ir.types import INT64, DType

OPSET, IR_VERSION = 26, 13


class Tensor(NamedTuple):
    name: str
    dtype: DType


def element_type(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def declared(x: Tensor, shape: Sequence[int | str | None] | None = None) -> ValueInfoProto:
    return helper.make_tensor_value_info(x.name, element_type(x.dtype), shape)


class Scope:
    """The nodes of one graph. It may use what the graphs around it have made so far."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.made: dict[Any, Tensor] = {}


class Graph:
    """Nodes go to the innermost scope that is open. Constants all belong to the outermost."""

    def __init__(self) -> None:
        self.scopes = [Scope()]
        self.constants: dict[Tensor, Any] = {}  # their values
        self.settled: set[Tensor] = set()  # what a runtime can compute before any input comes
        self.numbers: set[Tensor] = set()  # those of them that are known to have one entry
        self._by_bits: dict[Any, Tensor] = {}
        self._numbers = itertools.count()

    def fresh(self, dtype: DType) -> Tensor:
        """No parameter's name starts with a digit, so none is the same as this one's."""
        return Tensor(str(next(self._numbers)), np.dtype(dtype))

    def constant(self, value: Any, dtype: DType = INT64) -> Tensor:
        array = np.array(value, dtype, order="C")
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._by_bits:
            self._by_bits[key] = self.fresh(array.dtype)
            self.constants[self._by_bits[key]] = array
            self.settled.add(self._by_bits[key])
        return self._by_bits[key]

    def add(
        self, op: str, *inputs: Tensor, dtype: DType | None = None, **attributes: Any
    ) -> Tensor:
        """A node with one output, whose dtype is the first input's unless it is given."""
        key = (op, inputs, repr(attributes))
        for scope in self.scopes:
            if key in scope.made:
                return scope.made[key]
        dtype = inputs[0].dtype if dtype is None else dtype
        (self.scopes[-1].made[key],) = self.add_many(op, inputs, [dtype], **attributes)
        return self.scopes[-1].made[key]

    def add_many(
        self, op: str, inputs: Sequence[Tensor | None], dtypes: Sequence[DType], **attributes: Any
    ) -> list[Tensor]:
        """A node with an output of each dtype. `None` leaves an optional input out."""
        outputs = [self.fresh(dtype) for dtype in dtypes]
        names = ["" if x is None else x.name for x in inputs]
        node = helper.make_node(op, names, [x.name for x in outputs], **attributes)
        self.scopes[-1].nodes.append(node)
        if op != "Loop" and all(x is None or x in self.settled for x in inputs):
            self.settled.update(outputs)
        return outputs

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Opens a graph for `If` or `Loop`, which `subgraph` finishes."""
        self.scopes.append(Scope())
        try:
            yield
        finally:
            self.scopes.pop()

    def subgraph(
        self, name: str, inputs: Sequence[ValueInfoProto], results: Sequence[Tensor]
    ) -> GraphProto:
        # Each output must be made by a node of this graph, and have a name to itself.
        outputs = [self.add_many("Identity", [x], [x.dtype])[0] for x in results]
        return helper.make_graph(self.scopes[-1].nodes, name, inputs, [*map(declared, outputs)])
