"""Values for many lanes at once, where the number of lanes is only known when the model runs."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ValueInfoProto

from loopwise._ir.ops import primitives as op
from loopwise._ir.types import BOOL, INT32, INT64, DType, Shape, Type
from loopwise.onnx._export import elementwise
from loopwise.onnx._export.graphs import Graph, Tensor, declared


class Column(NamedTuple):
    """One that `varies` has a row for each lane. Otherwise it is the one core that they share."""

    tensor: Tensor
    core: Shape = ()
    varies: bool = False

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def size(self) -> int:
        return math.prod(self.core)

    @property
    def declaration(self) -> ValueInfoProto:
        return declared(self.tensor, [*[None] * self.varies, *self.core])


class Lanes:
    """The elements of one map. Their `count` has the shape (1,), or is `None` with no batch."""

    def __init__(self, graph: Graph, count: Tensor | None) -> None:
        self.graph, self.count = graph, count
        self.true, self.false = self.constant(True, BOOL), self.constant(False, BOOL)

    def constant(self, value: Any, dtype: DType = INT64) -> Column:
        return Column(self.graph.constant(value, dtype), np.shape(value))

    def zeros(self, type: Type, varies: bool = False) -> Column:
        if not type.size:  # no operator ever sees an empty core
            return self.constant(np.zeros(type.sizes), type.dtype)
        return self.spread(self.constant(0, type.dtype), varies, type.sizes)

    def shape(self, core: Sequence[int], varies: bool = True) -> Tensor:
        if not varies:
            return self.graph.constant(core)
        assert self.count
        return joined(self.graph, self.count, core)

    def numbers(self) -> Column:
        assert self.count
        return Column(arange(self.graph, self.count), varies=True)

    def iota(self, size: int) -> Column:
        return Column(arange(self.graph, self.graph.constant([size])), (size,))

    def reshape(self, x: Column, core: Sequence[int]) -> Column:
        if x.core == tuple(core):
            return x
        shape = self.graph.constant([*[0] * x.varies, *core])  # 0 keeps the size that is there
        return Column(self.graph.add("Reshape", x.tensor, shape), tuple(core), x.varies)

    def transpose(self, x: Column, axes: Sequence[int]) -> Column:
        core, moved = tuple(x.core[n] for n in axes), [n for n in axes if x.core[n] != 1]
        if moved == sorted(moved):
            return self.reshape(x, core)
        perm = [*[0] * x.varies, *(axis + x.varies for axis in axes)]
        return Column(self.graph.add("Transpose", x.tensor, perm=perm), core, x.varies)

    def aligned(self, x: Column, rank: int) -> Tensor:
        """Ready to broadcast with cores of this rank."""
        return self.reshape(x, (1,) * (rank - len(x.core)) * x.varies + x.core).tensor

    def spread(self, x: Column, varies: bool = True, core: Shape | None = None) -> Column:
        core = x.core if core is None else core
        assert varies or not x.varies
        if x.varies == varies and x.size == math.prod(core):
            return self.reshape(x, core) if x.size else x
        shape = self.shape(core, varies and not x.varies)
        return Column(self.graph.add("Expand", self.aligned(x, len(core)), shape), core, varies)

    def concat(self, parts: Sequence[Column], axis: int) -> Column:
        first, *others = parts = [x for x in parts if x.size]
        if not others:
            return first
        varies, size = any(x.varies for x in parts), sum(x.core[axis] for x in parts)
        tensors = [self.spread(x, varies).tensor for x in parts]
        core = (*first.core[:axis], size, *first.core[axis + 1 :])
        return Column(self.graph.add("Concat", *tensors, axis=axis + varies), core, varies)

    def apply(self, name: str, *inputs: Column, dtype: DType | None = None) -> Column:
        """An operator that broadcasts."""
        core = np.broadcast_shapes(*(x.core for x in inputs))
        result = self.graph.add(name, *(self.aligned(x, len(core)) for x in inputs), dtype=dtype)
        return Column(result, core, any(x.varies for x in inputs))

    def cast(self, x: Column, dtype: DType) -> Column:
        return x._replace(tensor=elementwise.cast(self.graph, x.tensor, dtype))

    def where(self, condition: Column, if_true: Column, if_false: Column) -> Column:
        if condition == self.true or if_true == if_false:
            return if_true
        inputs = condition, if_true, if_false
        core = np.broadcast_shapes(*(x.core for x in inputs))
        result = elementwise.where(self.graph, *(self.aligned(x, len(core)) for x in inputs))
        return Column(result, core, any(x.varies for x in inputs))

    def both(self, *masks: Column) -> Column:
        masks = tuple(dict.fromkeys(x for x in masks if x != self.true)) or (self.true,)
        return functools.reduce(functools.partial(self.apply, "And"), masks)

    def either(self, a: Column, b: Column) -> Column:
        return b if a == self.false else a if b == self.false else self.apply("Or", a, b)

    def negated(self, mask: Column) -> Column:
        if mask == self.true:
            return self.false
        return mask._replace(tensor=elementwise.apply(self.graph, op.bitwise_invert, mask.tensor))

    def any(self, mask: Column) -> Column:
        """It is false if there are no lanes."""
        graph = self.graph
        if mask.varies:
            most = graph.add("ReduceMax", self.cast(mask, INT32).tensor, keepdims=0)
            return Column(graph.add("Greater", most, graph.constant(0, INT32), dtype=BOOL))
        if self.count is None:
            return mask
        return self.both(mask, self.cast(Column(graph.add("Squeeze", self.count)), BOOL))


class Siblings(Lanes):
    """The lanes of an inner map: `size` for each of the `owners`, or just `size` for them all."""

    def __init__(self, owners: Lanes, size: int, has_owners: bool) -> None:
        count = owners.graph.constant([size])
        if has_owners:
            assert owners.count
            count = owners.graph.add("Mul", owners.count, count)
        super().__init__(owners.graph, count)
        self.owners, self.size, self.has_owners = owners, size, has_owners

    def parts(self, x: Column) -> Column:
        """Each lane takes its own, along the first axis of an owner's value."""
        if not self.has_owners:
            return Column(x.tensor, x.core[1:], True)
        whole = self.owners.spread(x).tensor
        return Column(reshaped(self.graph, whole, self.shape(x.core[1:])), x.core[1:], True)

    def whole(self, x: Column) -> Column:
        """Each lane takes all of its owner's value."""
        return self.parts(self.owners.spread(x, True, (self.size, *x.core))) if x.varies else x

    def stacked(self, x: Column) -> Column:
        """The inverse of `parts`."""
        core = (self.size, *x.core)
        if not x.varies:
            return self.owners.spread(x, False, core)
        if not self.has_owners:
            return Column(x.tensor, core)
        return Column(reshaped(self.graph, x.tensor, self.owners.shape(core)), core, True)


def joined(graph: Graph, leading: Tensor, core: Sequence[int]) -> Tensor:
    """A shape."""
    return graph.add("Concat", leading, graph.constant(core), axis=0) if core else leading


def reshaped(graph: Graph, x: Tensor, shape: Tensor) -> Tensor:
    return graph.add("Reshape", x, shape, allowzero=1)


def arange(graph: Graph, count: Tensor) -> Tensor:
    return graph.add("Range", graph.constant(0), graph.add("Squeeze", count), graph.constant(1))
