"""The frame of a model: its inputs, its batch, its outputs and what it holds."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto, helper, numpy_helper

import loopwise
from loopwise._api.exporting import Call, Result, as_numpy
from loopwise._backends.outer_products import with_outer_products
from loopwise._ir.flow import independent_nodes
from loopwise._ir.graph import Region
from loopwise._ir.types import BOOL, INT64, DType, Type
from loopwise._transforms.routines import delegated
from loopwise.onnx._export import arrays
from loopwise.onnx._export.columns import Column, Lanes, joined, reshaped
from loopwise.onnx._export.graphs import IR_VERSION, OPSET, Graph, Tensor, declared
from loopwise.onnx._export.slopes import with_slopes
from loopwise.onnx._export.staging import Stager

MOST_BYTES = 2**31 - 1  # in one protobuf message
_OVERHEAD = 256  # more than the bytes that describe a tensor


def model_of(call: Call) -> ModelProto:
    if not call.results:
        raise TypeError(f"{call.name} returns no numbers or arrays, and a model needs an output")
    frame = _Frame(call)
    columns = frame.columns()
    kernel = replace(call.kernel, body=with_slopes(call.kernel.body))
    variant = kernel.variant([x.varies + len(x.core) for x in columns])
    body = with_outer_products(variant.node).body
    body = delegated(body, arrays.emitter_of)
    inputs = [columns[n] for n in variant.order]
    stager = Stager(frame.lanes, body, inputs)
    results = stager.region(body, frame.lanes.true)
    for n, result in enumerate(call.results):
        if result.axis is None:
            results[n] = _unmapped(frame.graph, body, inputs, n, result.name)
    pairs = zip(call.results, results, strict=True)
    return frame.finish([frame.output(result, x, stager.alive) for result, x in pairs])


def _unmapped(graph: Graph, body: Region, inputs: Sequence[Column], n: int, name: str) -> Column:
    """A result that `vmap` gives once. It has a value even when there are no elements."""
    mapped = [param for param, x in zip(body.params, inputs, strict=True) if x.varies]
    nodes = independent_nodes(body, mapped, body.results[n])
    if nodes is None:
        raise ValueError(f"export cannot take None in out_axes for {name}; give it an axis")
    lanes, region = Lanes(graph, None), Region(body.params, nodes, [body.results[n]])
    stager = Stager(lanes, region, inputs)
    (x,) = stager.region(region, lanes.true)
    return _unless_failed(lanes, x, stager.alive)


def _unless_failed(lanes: Lanes, x: Column, alive: Column) -> Column:
    if alive == lanes.true or not x.size:
        return x
    if x.dtype.kind != "f":
        return lanes.where(alive, x, lanes.constant(0, x.dtype))
    one, nan = (lanes.constant(each, x.dtype) for each in (1, math.nan))
    return lanes.apply("Mul", x, lanes.where(alive, one, nan))  # so that its slopes are NaN too


class _Frame:
    def __init__(self, call: Call) -> None:
        self.call, self.graph, self.names = call, Graph(), set[str]()
        self.types = call.kernel.input_types[: len(call.operands)]
        pairs = zip(call.operands, self.types, strict=True)
        self.ranks = [np.ndim(x.value) - len(type.shape) for x, type in pairs]
        self.rank = max(self.ranks, default=0)
        # Inputs have the first choice of names.
        order = sorted(range(len(self.types)), key=lambda n: call.operands[n].place or (math.inf,))
        self.tensors = {n: self.named(call.operands[n].name, self.types[n].dtype) for n in order}
        self.inputs = [self.declaration(n) for n in order if call.operands[n].place]
        self.graph.settled.update(self.tensors[n] for n in order if not call.operands[n].place)
        self.batch = self.batch_shape()
        count = self.graph.add("ReduceProd", self.batch) if self.rank > 1 else self.batch
        self.lanes = Lanes(self.graph, count if self.rank else None)

    def named(self, name: str, dtype: DType) -> Tensor:
        while name in self.names:
            name += "_"
        self.names.add(name)
        return Tensor(name, dtype)

    def declaration(self, n: int) -> ValueInfoProto:
        """Sizes with one name must be equal, so those that may broadcast have their own."""
        is_alone = not self.call.broadcasts or sum(map(bool, self.ranks)) == 1
        batch = _dimensions("batch" if is_alone else f"{self.tensors[n].name}_batch", self.ranks[n])
        return declared(self.tensors[n], _placed(batch, self.types[n], self.call.operands[n].axis))

    def batch_first(self, n: int) -> Tensor:
        x, axis = self.tensors[n], self.call.operands[n].axis
        others = [each for each in range(len(self.types[n].shape) + 1) if each != axis]
        return self.graph.add("Transpose", x, perm=[axis, *others]) if axis else x

    def batch_shape(self) -> Tensor:
        graph, shapes = self.graph, []
        for n, rank in enumerate(self.ranks):
            if rank:
                own = graph.add("Shape", self.batch_first(n), dtype=INT64, end=rank)
                if rank < self.rank:
                    own = graph.add("Concat", graph.constant([1] * (self.rank - rank)), own, axis=0)
                shapes.append(own)
        batch, *others = shapes or [graph.constant([])]
        for own in others if self.call.broadcasts else ():
            is_one = graph.add("Equal", batch, graph.constant(1), dtype=BOOL)
            batch = graph.add("Where", is_one, own, batch, dtype=INT64)
        return batch

    def columns(self) -> list[Column]:
        """The kernel's inputs."""
        graph, lanes, columns = self.graph, self.lanes, []
        has_several = sum(map(bool, self.ranks)) > 1
        for n, (type, rank) in enumerate(zip(self.types, self.ranks, strict=True)):
            x = self.batch_first(n)
            if rank and has_several and self.call.broadcasts:
                x = graph.add("Expand", x, joined(graph, self.batch, type.sizes))
            if rank and (self.rank > 1 or (has_several and not self.call.broadcasts)):
                x = reshaped(graph, x, lanes.shape(type.sizes))
            columns.append(Column(x, type.sizes, bool(rank)))
        if self.call.draws:
            seed = Column(self.named("seed", INT64))
            self.inputs.append(seed.declaration)
            columns += [seed, lanes.numbers() if self.rank else lanes.constant(-1)]
        return columns

    def output(self, result: Result, x: Column, alive: Column) -> ValueInfoProto:
        graph, lanes, type = self.graph, self.lanes, Type(x.dtype, x.core)
        rank = 0 if result.axis is None else self.rank
        if result.axis is None:
            alive = lanes.negated(lanes.any(lanes.negated(alive)))
        tensor = lanes.spread(_unless_failed(lanes, x, alive), bool(rank)).tensor
        if rank > 1:
            tensor = reshaped(graph, tensor, joined(graph, self.batch, x.core))
        if result.axis:
            tensor = graph.add(
                "Transpose",
                tensor,
                perm=[*range(1, result.axis + 1), 0, *range(result.axis + 1, len(x.core) + 1)],
            )
        output = self.named(result.name, x.dtype)
        graph.scopes[0].nodes.append(helper.make_node("Identity", [tensor.name], [output.name]))
        return declared(output, _placed(_dimensions("batch", rank), type, result.axis or 0))

    def finish(self, outputs: Sequence[ValueInfoProto]) -> ModelProto:
        opsets = [helper.make_opsetid("", OPSET)]
        graph = helper.make_graph(self.graph.scopes[0].nodes, self.call.name, self.inputs, outputs)
        used = _prune(graph)
        constants = {x: value for x, value in self.graph.constants.items() if x.name in used}
        held = {
            x: self.call.operands[n].value
            for n, x in self.tensors.items()
            if x.name in used and not self.call.operands[n].place
        }
        size = graph.ByteSize() + sum(
            math.prod(np.shape(value)) * x.dtype.itemsize + len(x.name) + _OVERHEAD
            for x, value in (constants | held).items()
        )
        if size > MOST_BYTES:
            raise ValueError(
                f"the model of {self.call.name} would take {size / 1e9:.1f} GB, and ONNX's limit "
                "is 2 GB; pass its large arrays as arguments, so that they become inputs"
            )
        model = helper.make_model(
            helper.make_graph([], self.call.name, [], []),
            opset_imports=opsets,
            ir_version=IR_VERSION,
            producer_name="loopwise",
            producer_version=loopwise.__version__,
        )
        # Only what has a name is an initializer, since tools take those for the weights.
        for x, value in constants.items():
            tensor = numpy_helper.from_array(value)
            model.graph.node.append(helper.make_node("Constant", [], [x.name], value=tensor))
        model.graph.MergeFrom(graph)
        for x, value in held.items():
            array = np.asarray(as_numpy(value), x.dtype)
            model.graph.initializer.append(numpy_helper.from_array(array, x.name))
        return model


def _dimensions(name: str, rank: int) -> list[str]:
    return [name] if rank == 1 else [f"{name}{n}" for n in range(rank)]


def _placed(batch: Sequence[str], type: Type, axis: int) -> list[int | str]:
    return [*type.sizes[:axis], *batch, *type.sizes[axis:]]


def _prune(graph: GraphProto) -> set[str]:
    """Drops the nodes that no output needs, and gives the names that the others use."""
    used = {output.name for output in graph.output}
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if used.isdisjoint(node.output):
            del graph.node[position]
            continue
        used.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                used |= _prune(attribute.g)
    return used
