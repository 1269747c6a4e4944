"""Hands the calls that stand for routines to a backend's library."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from loopwise._ir.flow import with_regions
from loopwise._ir.graph import Constant, Node, Region, Value, types_of
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.routines import FACTORISATIONS
from loopwise._ir.ops.structured import Call, Effect
from loopwise._ir.types import FLOAT16, Type
from loopwise._trace import shaping
from loopwise._trace.builder import active, emit
from loopwise._transforms.structures import Body, closed_region

# LAPACK's iterations may complain, or never end, unless every entry is finite.
_SYMMETRIC = ("eigh", "eigvalsh")
_ITERATIVE = (*_SYMMETRIC, "svd", "svd_full", "svdvals")


@dataclass(eq=False, kw_only=True)
class Routine(Effect):
    """Calls a function of the backend's library, which gives new arrays."""

    removable: ClassVar[bool] = True
    name: str
    types: Sequence[Type]
    fallback: Region | None = None  # to run if the library refuses

    def output_types(self) -> list[Type]:
        return list(self.types)

    def describe(self) -> str:
        return f"library {self.name}"


def has_routines(region: Region) -> bool:
    return any(isinstance(node, Call) and node.routine for node in region.walk())


def as_it_is(call: Call) -> Body:
    name, types = str(call.routine), types_of(call.outputs)
    return lambda *inputs: active().append(
        Routine(inputs=inputs, name=name, types=types, fallback=call.body)
    )


def delegated(region: Region, choose: Callable[[Call], Body | None]) -> Region:
    """`choose` gives what emits a call's results, or `None` to leave them to its body."""
    nodes: list[Node] = []
    for node in region.nodes:
        if isinstance(node, Call) and node.routine:
            if _is_usual(node) and (emitter := choose(node)):
                if node.routine in _ITERATIVE:
                    emitter = functools.partial(_if_finite, emitter, node.routine in _SYMMETRIC)
                node = replace(node, body=closed_region(types_of(node.inputs), emitter))
            node = replace(node, routine=None)
        nodes.append(with_regions(node, lambda inner: delegated(inner, choose)))
    return replace(region, nodes=nodes)


def lower_triangle(rows: int, columns: int) -> Value:
    """Whether each entry is in it."""
    return emit(
        op.less_equal, shaping.iota(columns), shaping.reshape(shaping.iota(rows), (rows, 1))
    )


def _is_usual(call: Call) -> bool:
    """Libraries disagree about empty arrays, and none factorises in half precision."""
    is_half = call.routine in FACTORISATIONS and call.inputs[0].type.dtype == FLOAT16
    return not is_half and all(x.type.size for x in call.inputs)


def _if_finite(emitter: Body, reads_lower: bool, a: Value) -> Sequence[Value]:
    zero, infinity, nan = (Constant(x, a.type.dtype) for x in (0, math.inf, math.nan))
    if reads_lower:
        a = emit(op.select, lower_triangle(*a.type.sizes), a, zero)
    is_finite = shaping.reduce(arrays.reduce_min, emit(op.less, emit(op.absolute, a), infinity))
    results = emitter(emit(op.select, is_finite, a, zero))
    return [emit(op.select, is_finite, x, nan) for x in results]
