"""What a model declares of its inputs, and the fitting of arguments to that."""

import keyword
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx

from loopwise._api.cores import is_list_of_numbers
from loopwise._ir.types import DType, Shape
from loopwise._neural.toolkit import require
from loopwise._trace.scalars import cast, computed_as, describe_type
from loopwise._trace.values import (
    from_graph,
    gathered,
    graph_value,
    is_numeric,
    kind_of_any,
)
from loopwise.onnx._load.graphs import Graph
from loopwise.onnx._load.interpreter import static_positions
from loopwise.onnx._operators.table import TABLE, UnsupportedError, dtype_from, widened


class Input(NamedTuple):
    name: str  # as a parameter
    dtype: DType
    shape: tuple[int | None, ...] | None  # `None` for what is left open
    is_sequence: bool
    is_optional: bool

    def fits(self, shape: Shape) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(m in (None, n) for m, n in pairs)

    def __str__(self) -> str:
        sizes = ", ".join("any" if size is None else str(size) for size in self.shape or ())
        return f"{self.name!r} was saved with the shape ({sizes})"

    def taken(self, x: Any) -> Any:
        """An argument in the declared dtype."""
        if x is None and self.is_optional:
            return None
        if not self.is_sequence:
            return as_tensor(x, self.dtype, repr(self.name))
        if not isinstance(x, list | tuple):
            raise TypeError(f"{self.name!r} must be a list of arrays, not {describe_type(x)}")
        return [as_tensor(each, self.dtype, f"each of {self.name!r}") for each in x]


def as_tensor(x: Any, dtype: DType, subject: str) -> Any:
    """Cast, if that at most rounds a float."""
    if isinstance(x, list | tuple) and (not x or is_list_of_numbers(list(x))):
        x = gathered(x, dtype=None if x else dtype)
    if not is_numeric(x):
        raise TypeError(f"{subject} must be an array of {dtype}, not {describe_type(x)}")
    own, dtype = kind_of_any(x).dtype, widened(computed_as(dtype))
    if own.kind not in {"f": "biuf", "b": "b"}.get(dtype.kind, "biu"):
        raise TypeError(f"{subject} must be of {dtype}, and a cast from {own} would change it")
    if isinstance(x, np.ndarray) and own == x.dtype == dtype:
        return x
    value = graph_value(x)
    if dtype.kind in "iu" and not np.can_cast(own, dtype):
        x, ours, theirs = from_graph(value), np.iinfo(own), np.iinfo(dtype)
        holds = (x >= max(ours.min, theirs.min)) & (x <= min(ours.max, theirs.max))
        require(holds, lambda n: OverflowError(f"{subject} holds {n}, which is no {dtype}"), x)
    return from_graph(cast(value, dtype))


def declared_inputs(protos: Iterable[onnx.ValueInfoProto]) -> list[Input]:
    inputs: list[Input] = []
    taken = {"self", "weights"}
    for proto in protos:
        # Other letters could be changed by the normalising that Python does to names in source.
        stem = re.sub(r"\W", "_", str(proto.name), flags=re.ASCII)
        stem = stem if stem.isidentifier() else f"input_{stem}"
        name, repeats = stem, 0
        while name in taken or keyword.iskeyword(name) or name == "__debug__":
            name, repeats = f"{stem}_{len(inputs) + repeats if repeats else ''}", repeats + 1
        taken.add(name)
        inputs.append(_declared(name, proto.type))
    return inputs


def _declared(name: str, type: onnx.TypeProto) -> Input:
    if is_optional := type.HasField("optional_type"):
        type = type.optional_type.elem_type
    if is_sequence := type.HasField("sequence_type"):
        type = type.sequence_type.elem_type
    if not type.HasField("tensor_type"):
        raise UnsupportedError(f"the input {name!r} is no tensor, nor a sequence of them")
    tensor, shape = type.tensor_type, None
    if tensor.HasField("shape") and not is_sequence:
        shape = tuple(
            each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else None
            for each in tensor.shape.dim
        )
    return Input(name, dtype_from(tensor.elem_type), shape, is_sequence, is_optional)


def static_names(graph: Graph, *, through_nodes: bool, memo: dict[Graph, set[str]]) -> set[str]:
    """The names whose values decide a shape: directly, or else also `through_nodes`."""
    if graph in memo:
        return memo[graph]
    names: set[str] = set()
    for node in reversed(graph.nodes):
        positions = []
        if isinstance(node.callee, Graph):
            inner = static_names(node.callee, through_nodes=through_nodes, memo=memo)
            positions = [n for n, name in enumerate(node.callee.inputs) if name in inner]
        elif node.op in TABLE:
            positions = static_positions(TABLE[node.op])
        names.update(node.inputs[n] for n in positions if n < len(node.inputs) and node.inputs[n])
        for each in node.subgraphs:
            names |= static_names(each, through_nodes=through_nodes, memo=memo) & {*each.captures}
        if through_nodes and node.op not in ("Shape", "Size") and names & {*node.outputs}:
            names.update(node.reads[: 1 if node.op == "CastLike" else None])
    memo[graph] = names
    return names
