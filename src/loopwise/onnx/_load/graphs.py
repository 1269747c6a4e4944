"""Checks a model's graphs and functions, and gives them the form in which they are run."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto
from onnx.defs import OpSchema

from loopwise.onnx._load.reading import read_tensor
from loopwise.onnx._operators.table import TABLE, UnsupportedError

DEEPEST = 32  # graphs and functions within each other
# Calls may add this many nodes to those that are written out, which takes minutes to trace.
MOST_REPEATED = 200_000

Opsets = Mapping[str, int]


class Attribute(NamedTuple):
    proto: AttributeProto
    value: Any  # `None` if it refers to an attribute of the enclosing function


@dataclass(eq=False)
class Node:
    op: str
    name: str
    inputs: list[str]  # an omitted one has no name
    outputs: list[str]
    attributes: dict[str, Attribute]
    callee: "Graph | OpSchema"
    opsets: Opsets

    def __str__(self) -> str:
        return f"{self.op} (the node {self.name!r})" if self.name else self.op

    @property
    def opset(self) -> int:
        return self.opsets[self.callee.domain] if isinstance(self.callee, OpSchema) else 0

    @property
    def subgraphs(self) -> list["Graph"]:
        return [each.value for each in self.attributes.values() if isinstance(each.value, Graph)]

    @property
    def reads(self) -> list[str]:
        captured = (name for graph in self.subgraphs for name in graph.captures)
        return [*filter(None, self.inputs), *captured]


@dataclass(eq=False)
class Graph:
    """A graph or a function, whose nodes are in an order in which they can run."""

    inputs: list[str]
    outputs: list[str]
    nodes: list[Node]
    constants: dict[str, Any]
    captures: list[str]  # the names that it takes from enclosing graphs
    size: int  # in nodes, and `depth` in levels, once every call is written out
    depth: int
    defaults: dict[str, Attribute] = field(default_factory=dict)  # of a function's attributes


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class Reader:
    def __init__(
        self, functions: Iterable[onnx.FunctionProto] = (), folder: Path | None = None
    ) -> None:
        self._protos = {
            (_domain(each.domain), each.name, each.overload): each for each in functions
        }
        self._functions: dict[tuple[str, str, str], Graph | None] = {}  # `None` while it is read
        self._folder = folder
        self._level = self._written = 0
        self.standard: list[Node] = []  # every node of one of ONNX's own operators

    def model(self, proto: onnx.ModelProto) -> Graph:
        graph = _closed(self._graph(proto.graph, opsets_of(proto.opset_import)), "the model")
        if graph.size > self._written + MOST_REPEATED:
            raise ValueError(f"the model's functions multiply its nodes to {graph.size:,}")
        return graph

    def function(self, proto: onnx.FunctionProto, opsets: Opsets) -> Graph:
        opsets = {**opsets, **opsets_of(proto.opset_import)}
        graph = self._body(list(proto.input), list(proto.output), proto.node, {}, opsets)
        graph.defaults = self._attributes(proto.attribute_proto, opsets)
        _refuse_graphs(proto.name, graph.defaults)
        return _closed(graph, f"the function {proto.name!r}")

    def _graph(self, proto: onnx.GraphProto, opsets: Opsets) -> Graph:
        if proto.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported")
        constants = {each.name: read_tensor(each, self._folder) for each in proto.initializer}
        inputs = [each.name for each in proto.input if each.name not in constants]
        outputs = [each.name for each in proto.output]
        if not all(outputs):
            raise ValueError("an output of a graph has no name")
        return self._body(inputs, outputs, proto.node, constants, opsets)

    def _body(
        self,
        inputs: list[str],
        outputs: list[str],
        protos: Sequence[onnx.NodeProto],
        constants: dict[str, Any],
        opsets: Opsets,
    ) -> Graph:
        self._level += 1
        _require_shallow(self._level)
        nodes = [self._node(each, opsets) for each in protos]
        self._level -= 1
        self._written += len(nodes)
        defined = set()
        for name in [*inputs, *constants, *(name for node in nodes for name in node.outputs)]:
            if name and name in defined:
                raise ValueError(f"the model defines {name!r} twice")
            defined.add(name)
        read = [*(name for node in nodes for name in node.reads), *outputs]
        captures = [name for name in dict.fromkeys(read) if name and name not in defined]
        inner = [
            each
            for node in nodes
            for each in (*node.subgraphs, node.callee)
            if isinstance(each, Graph)
        ]
        size = len(nodes) + sum(each.size for each in inner)
        _require_shallow(depth := 1 + max((each.depth for each in inner), default=0))
        return Graph(inputs, outputs, _fused(_in_order(nodes)), constants, captures, size, depth)

    def _node(self, proto: onnx.NodeProto, opsets: Opsets) -> Node:
        domain, op = _domain(proto.domain), str(proto.op_type)
        key = domain, proto.op_type, proto.overload
        is_local = key in self._protos
        callee = self._local(key, opsets) if is_local else _schema(domain, op, opsets)
        try:
            attributes = self._attributes(proto.attribute, opsets)
        except UnsupportedError as error:
            raise UnsupportedError(f"{op}: {error}") from None
        inputs, outputs = list(proto.input), list(proto.output)
        node = Node(op, proto.name, inputs, outputs, attributes, callee, opsets)
        if isinstance(callee, Graph):
            _refuse_graphs(op, attributes)
            if len(inputs) > len(callee.inputs) or len(outputs) > len(callee.outputs):
                raise ValueError(f"{node} has more inputs or outputs than its function")
        else:
            _check(node, callee)
            self.standard.append(node)
        return node

    def _local(self, key: tuple[str, str, str], opsets: Opsets) -> Graph:
        if key not in self._functions:
            self._functions[key] = None
            self._functions[key] = self.function(self._protos[key], opsets)
        if (function := self._functions[key]) is None:
            raise ValueError(f"the model is cyclic: the function {key[1]!r} calls itself")
        return function

    def _attributes(self, protos: Iterable[AttributeProto], opsets: Opsets) -> dict[str, Attribute]:
        return {each.name: Attribute(each, self.value(each, opsets)) for each in protos}

    def value(self, proto: AttributeProto, opsets: Opsets) -> Any:
        if proto.ref_attr_name:
            return None
        if proto.type == AttributeProto.GRAPH:
            return self._graph(proto.g, opsets)
        if proto.type == AttributeProto.TENSOR:
            return read_tensor(proto.t, self._folder)
        if proto.type == AttributeProto.STRING:
            return proto.s.decode(errors="replace")
        if proto.type == AttributeProto.STRINGS:
            return tuple(each.decode(errors="replace") for each in proto.strings)
        if proto.type == AttributeProto.UNDEFINED:
            raise ValueError(f"the attribute {proto.name!r} has no type")
        value = onnx.helper.get_attribute_value(proto)
        return tuple(value) if isinstance(value, list) else value


def _require_shallow(depth: int) -> None:
    if depth > DEEPEST:
        raise ValueError(f"the model nests graphs and functions more than {DEEPEST} deep")


def _refuse_graphs(function: str, attributes: Mapping[str, Attribute]) -> None:
    if any(isinstance(each.value, Graph) for each in attributes.values()):
        raise UnsupportedError(f"{function}: a graph as a function's attribute is not supported")


def _closed(graph: Graph, subject: str) -> Graph:
    if graph.captures:
        raise ValueError(f"{subject} uses {graph.captures[0]!r}, which nothing defines")
    return graph


def _in_order(nodes: list[Node]) -> list[Node]:
    makers = {name: n for n, node in enumerate(nodes) for name in node.outputs}
    needs = {n: [makers[x] for x in node.reads if x in makers] for n, node in enumerate(nodes)}
    if all(earlier < n for n in needs for earlier in needs[n]):
        return nodes
    try:
        return [nodes[n] for n in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        node = nodes[error.args[1][0]]
        raise ValueError(f"the model is cyclic: {node} depends on its own output") from None


def _fused(nodes: list[Node]) -> list[Node]:
    """A softmax that is written out takes the log of a sum near 1, which is better done at once."""
    makers = {name: node for node in nodes for name in node.outputs}

    def maker(node: Node | None, op: str) -> Node | None:
        found = makers.get(node.inputs[0]) if node else None
        return found if found and found.op == op and found.opset else None

    def fused(node: Node) -> Node:
        total = maker(node, "ReduceSum") if node.op == "Log" and node.opset else None
        if total and maker(total, "Exp"):
            schema = onnx.defs.get_schema("ReduceLogSum", 18)  # the first with axes as an input
            return replace(total, op="ReduceLogSum", outputs=node.outputs, callee=schema)
        return node

    return list(map(fused, nodes))


def _schema(domain: str, op: str, opsets: Opsets) -> OpSchema:
    name = f"{domain}.{op}" if domain else op
    if domain not in opsets:
        raise ValueError(f"the model uses {name!r}, but names no opset for its domain")
    opset, newest = opsets[domain], onnx.defs.onnx_opset_version()
    if not domain and opset > newest:
        raise UnsupportedError(f"{name}: opset {opset} is newer than onnx's, {newest}")
    if not (isinstance(domain, str) and 0 < opset <= newest and onnx.defs.has(op, opset, domain)):
        raise UnsupportedError(f"the operator {name!r} is unknown in opset {opset}")
    return onnx.defs.get_schema(op, opset, domain)


def _check(node: Node, schema: OpSchema) -> None:
    counts = (
        ("inputs", len(node.inputs), schema.min_input, schema.max_input),
        ("outputs", len(node.outputs), schema.min_output, schema.max_output),
    )
    for what, count, least, most in counts:
        if not least <= count <= most:
            raise ValueError(f"{node} cannot have {count} {what}")
    for name, formal in zip(node.inputs, schema.inputs, strict=False):
        if not name and formal.option == OpSchema.FormalParameterOption.Single:
            raise ValueError(f"{node} lacks its input {formal.name}")
    declared = schema.attributes
    for name, (proto, _) in node.attributes.items():
        if name not in declared:
            raise UnsupportedError(f"{node}: the attribute {name!r} is unknown")
        if not proto.ref_attr_name and proto.type != int(declared[name].type):
            raise ValueError(f"{node} needs {name} as {declared[name].type.name.lower()}")
    for name, each in declared.items():
        if each.required and name not in node.attributes:
            raise ValueError(f"{node} lacks its attribute {name}")


def require_supported(nodes: Iterable[Node]) -> None:
    lacking = {
        node.op
        for node in nodes
        if isinstance(schema := node.callee, OpSchema)
        and (schema.domain or node.op not in TABLE)
        and not (schema.function_opset_versions or schema.context_dependent_function_opset_versions)
    }
    if lacking:
        raise UnsupportedError(f"these operators are not supported: {', '.join(sorted(lacking))}")
