"""Runs a model's graphs on traced values."""

import functools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from inspect import Parameter
from typing import Any

import numpy as np
import onnx
from onnx.defs import OpSchema

from loopwise._errors import TraceError
from loopwise._syntax.session import current
from loopwise._trace.scalars import blame
from loopwise._trace.values import (
    converted,
    from_graph,
    graph_value,
    is_numeric,
    kind_of_any,
    shape_of,
)
from loopwise.onnx._load.graphs import Attribute, Graph, Node, Reader, require_supported
from loopwise.onnx._operators.constants import required
from loopwise.onnx._operators.table import TABLE, Entry, UnsupportedError, widened

Attributes = Mapping[str, Attribute]
Scope = ChainMap[str, Any]

_LARGEST_CONSTANT = 1024  # a larger tensor is a hidden argument
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class MismatchError(TraceError, ValueError):
    """Shapes or attributes do not fit. Unlike a plain `ValueError`, it is no element's own."""


class Interpreter:
    """One trace of a model."""

    def __init__(self) -> None:
        self._hidden: dict[int, Any] = {}

    def run(self, graph: Graph, outer: Scope, attributes: Attributes, /, *inputs: Any) -> list[Any]:
        """The `attributes` are those of the function that the graph is, or is in."""
        if len(inputs) != len(graph.inputs):
            raise ValueError(f"a graph with {len(graph.inputs)} inputs is given {len(inputs)}")
        scope = outer.new_child({name: self._stored(x) for name, x in graph.constants.items()})
        scope.update(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            try:
                outputs = self._node(node, scope, attributes)
            except Exception as error:
                raise _naming(node, error) from None
            scope.update(zip(node.outputs, map(self._stored, outputs), strict=False))
        return [scope[name] if name else None for name in graph.outputs]

    def _stored(self, x: Any) -> Any:
        x = self._hidden_if_large(x)
        if is_numeric(x) and (dtype := widened(kind_of_any(x).dtype)) != kind_of_any(x).dtype:
            return from_graph(converted(x, dtype))
        return x

    def _hidden_if_large(self, x: Any) -> Any:
        if not isinstance(x, np.ndarray) or x.size <= _LARGEST_CONSTANT:
            return x
        if id(x) not in self._hidden:
            outside = current().outside
            self._hidden[id(x)] = x, (hidden := outside.constant(x))  # `x` keeps its id in use
            outside.may_pin(blame(hidden))
        return self._hidden[id(x)][1]

    def _node(self, node: Node, scope: Scope, outer: Attributes) -> Sequence[Any]:
        inputs = [scope[name] if name else None for name in node.inputs]
        attributes = {}
        for name, attribute in node.attributes.items():
            if not (reference := attribute.proto.ref_attr_name):
                attributes[name] = attribute
            elif reference in outer:
                attributes[name] = outer[reference]
        if isinstance(node.callee, Graph):
            return self._call(node.callee, inputs, attributes)
        results: Any = NotImplemented
        if not node.callee.domain and (entry := TABLE.get(node.op)):
            values = {
                name: functools.partial(self.run, x, scope, outer) if isinstance(x, Graph) else x
                for name, (_, x) in attributes.items()
            }
            results = _apply(entry, node, node.callee, inputs, values)
        if results is NotImplemented:
            body = _function_body(node, node.callee, inputs, attributes)
            results = tuple(self._call(body, inputs, {**_defaults(node.callee), **attributes}))
        results = results if isinstance(results, tuple) else (results,)
        if any(node.outputs[len(results) :]):
            raise ValueError(f"it has {len(results)} outputs, not {len(node.outputs)}")
        return list(results)

    def _call(self, function: Graph, inputs: list[Any], attributes: Attributes) -> list[Any]:
        padded = [*inputs, *[None] * len(function.inputs)][: len(function.inputs)]
        return self.run(function, ChainMap(), {**function.defaults, **attributes}, *padded)


def _naming(node: Node, error: Exception) -> Exception:
    """The error, with the node's name in its message."""
    if isinstance(error, TraceError):
        error._cause = f"{node}: {error._cause}"
        error.args = (f"{node}: {error}",)
        return error
    if isinstance(error, LookupError | ArithmeticError):  # only an element that gets here fails
        error.args = (f"{node}: {error}",)
        return error
    return MismatchError(f"{node}: {error}").with_traceback(error.__traceback__)


def _traced(x: Any) -> Any:
    if isinstance(x, list):
        return list(map(_traced, x))
    return from_graph(graph_value(x)) if isinstance(x, np.ndarray | np.generic) else x


def static_positions(entry: Entry) -> list[int]:
    return [n for n, name in enumerate(entry.parameters) if name in entry.static]


def _apply(
    entry: Entry, node: Node, schema: OpSchema, inputs: list[Any], attributes: dict[str, Any]
) -> Any:
    defaults = {name: value for name, (_, value) in _defaults(schema).items()}
    for name in attributes.keys() - entry.parameters.keys():
        if name not in defaults or attributes[name] != defaults[name]:
            raise UnsupportedError(f"the attribute {name} is not supported")
    named = {**defaults, **attributes, "version": schema.since_version}
    named["outputs"] = len(node.outputs)
    args: list[Any] = []
    kwargs, remaining = {}, list(inputs)
    for name, parameter in entry.parameters.items():
        if parameter.kind is Parameter.VAR_POSITIONAL:
            args += map(_traced, remaining)
            remaining = []
            continue
        is_positional = parameter.kind in _POSITIONAL
        given = remaining.pop(0) if is_positional and remaining else None
        if given is not None:
            value = required(given, f"its input {name}") if name in entry.static else _traced(given)
        elif name in named:
            value = np.asarray(named[name]) if name in entry.static else named[name]
        else:
            value = None if parameter.default is Parameter.empty else parameter.default
        if is_positional:
            args.append(value)
        else:
            kwargs[name] = value
    if any(x is not None for x in remaining):
        raise UnsupportedError(f"more than {len(inputs) - len(remaining)} inputs are not supported")
    return entry.function(*args, **kwargs)


def _defaults(schema: OpSchema) -> Attributes:
    protos = {name: each.default_value for name, each in schema.attributes.items()}
    return {name: Attribute(x, Reader().value(x, {})) for name, x in protos.items() if x.type}


def _function_body(
    node: Node, schema: OpSchema, inputs: Sequence[Any], attributes: Attributes
) -> Graph:
    """The schema's own definition, which may depend on the node and on its inputs' types."""
    fixed, fitted = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    versions = sorted([*fixed, *fitted])
    if not versions:
        raise UnsupportedError("this use of the operator is not supported")
    version = max([each for each in versions if each <= node.opset] or versions[:1])
    if version in fixed:
        text = schema.get_function_with_opset_version(version)
    else:
        proto = onnx.helper.make_node(node.op, node.inputs, node.outputs, domain=schema.domain)
        for name, attribute in attributes.items():
            proto.attribute.append(attribute.proto)
            proto.attribute[-1].name = name
        text = schema.get_context_dependent_function_with_opset_version(
            version, proto.SerializeToString(), [_type_of(x).SerializeToString() for x in inputs]
        )
    if not (function := onnx.FunctionProto.FromString(text)).output:
        raise UnsupportedError("this use of the operator is not supported")
    for n in range(len(function.output)):  # it need not define those that are not asked for
        if not any(node.outputs[n : n + 1]):
            function.output[n] = ""
    reader = Reader()
    body = reader.function(function, node.opsets)
    require_supported(reader.standard)
    return body


def _type_of(x: Any) -> onnx.TypeProto:
    if x is None or isinstance(x, list):
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(kind_of_any(x).dtype)
    return onnx.helper.make_tensor_type_proto(code, shape_of(x))
