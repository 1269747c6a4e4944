"""The building blocks of the elementary functions, and the way they become subgraphs."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._ir.graph import Constant, Region
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import Apply, Primitive
from loopwise._ir.ops.structured import Call
from loopwise._ir.types import DType, Type
from loopwise._syntax.subgraph import trace_subgraph
from loopwise._trace import scalars, shaping
from loopwise._trace.builder import active, emit
from loopwise._trace.comparisons import where as where
from loopwise._trace.functions import fma as fma
from loopwise._trace.scalars import Scalar as Scalar
from loopwise._trace.scalars import common_kind, convert, value_of, wrap

float32, float64 = np.dtype(np.float32), np.dtype(np.float64)
int32, int64 = np.dtype(np.int32), np.dtype(np.int64)
uint16, uint32, uint64 = np.dtype(np.uint16), np.dtype(np.uint32), np.dtype(np.uint64)


def direct(primitive: Primitive) -> Callable[..., Scalar]:
    def apply(*operands: Scalar) -> Scalar:
        kind = common_kind(operands)
        return wrap(emit(primitive, *(convert(x, kind.dtype) for x in operands)), kind.weak)

    return apply


sqrt = direct(op.sqrt)
rint = direct(op.rint)
floor = direct(op.floor)
trunc = direct(op.trunc)
copysign = direct(op.copysign)
fmod = direct(op.fmod)
truncate_divide = direct(op.truncate_divide)


def loosely(primitive: Primitive, a: Scalar, b: Scalar) -> Scalar:
    """A product or a sum with `fast_math`, so that it fuses where the CPU can do that."""
    node = Apply(inputs=[value_of(a), convert(b, a.dtype)], primitive=primitive, fast_math=True)
    return wrap(active().append(node)[0])


def cast(x: Scalar, dtype: DType) -> Scalar:
    """Convert without any check."""
    return wrap(convert(x, dtype))


def bitcast(x: Scalar, dtype: DType) -> Scalar:
    return wrap(emit(op.bitcast, value_of(x), dtype=dtype))


def lookup(table: Any, index: Scalar) -> Scalar:
    """An entry of a constant array. The index is clamped into range."""
    position = scalars.cast(value_of(index), int64)
    return wrap(shaping.index(Constant(table, table.dtype), position))


@functools.cache
def subgraph(function: Callable[..., Any], *types: Type) -> Region:
    return trace_subgraph(function, types)


def _called(function: Callable[..., Any], *, is_rare: bool) -> Callable[..., Any]:
    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def call(*operands: Scalar) -> Any:
        inputs = [value_of(x) for x in operands]
        body = subgraph(function, *(value.type for value in inputs))
        outputs = active().append(Call(inputs=inputs, name=name, body=body, rare=is_rare))
        return wrap(outputs[0]) if len(outputs) == 1 else tuple(map(wrap, outputs))

    return call


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Trace a function once for each dtype. Calls with the same arguments share their work."""
    return _called(function, is_rare=False)


def rare(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a slow path once, as scalar code that runs for just the lanes that reach it."""
    return _called(function, is_rare=True)
