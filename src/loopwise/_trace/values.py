"""Scalars and arrays, traced or concrete, to and from graph values."""

from typing import Any

import numpy as np

from loopwise._errors import TraceError
from loopwise._ir.graph import Constant, Value
from loopwise._ir.types import FLOAT64, STORED, DType, Shape
from loopwise._trace import shaping
from loopwise._trace.layout import laid_out_like
from loopwise._trace.scalars import (
    Kind,
    cast,
    computed_as,
    convert,
    describe_type,
    is_scalar,
    kind_of,
    promote,
    value_of,
    wrap,
)
from loopwise._trace.storage import TracedArray, memory
from loopwise._trace.table import Table


def _is_concrete_array(x: object) -> bool:
    return type(x) is np.ndarray and x.dtype.newbyteorder("=") in STORED


def is_array(x: Any) -> bool:
    """Whether it is an array of numbers with at least one dimension, or a long list of them."""
    return isinstance(x, TracedArray | Table) or (_is_concrete_array(x) and x.ndim > 0)


def is_numeric(x: object) -> bool:
    return is_scalar(x) or isinstance(x, TracedArray | Table) or _is_concrete_array(x)


def kind_of_any(x: Any) -> Kind:
    if isinstance(x, TracedArray | Table):
        return x.kind
    return Kind(computed_as(x.dtype.newbyteorder("="))) if is_array(x) else kind_of(x)


def shape_of(x: Any) -> Shape:
    return tuple(x.shape) if is_array(x) else ()


def graph_value(x: Any) -> Value:
    """With its own dtype."""
    if isinstance(x, TracedArray | Table):
        return x.read()
    return _constant(x) if is_array(x) else value_of(x)


def _constant(array: Any) -> Value:
    dtype = kind_of_any(array).dtype
    bits = array.view(f"u{array.itemsize}")
    if array.size and bits.min() == bits.max():
        return shaping.full(array.shape, array.flat[0], dtype)
    return Constant(array, dtype)


def converted(x: Any, dtype: DType) -> Value:
    """Cast to `dtype`. A Python integer must fit."""
    return cast(graph_value(x), dtype) if is_array(x) else convert(x, dtype)


def from_graph(value: Value, weak: bool = False) -> Any:
    """A scalar, or a new array, which is never weak."""
    return TracedArray.of(value) if value.type.shape else wrap(value, weak)


def reshaped(x: Any, shape: Shape) -> Any:
    """A new array or a scalar, and never a view."""
    return from_graph(shaping.reshape(graph_value(x), shape))


def like(example: Any, value: Value) -> Any:
    """As `from_graph`, for a value that takes the place of `example`: a list stays a list."""
    if isinstance(example, Table):
        return Table(TracedArray.of(value), example.kind.weak)
    return from_graph(value, kind_of_any(example).weak)


def operand(x: Any) -> Any:
    """A scalar or a `TracedArray`, from anything that `np.asarray` takes."""
    if isinstance(x, TracedArray) or is_scalar(x):
        return x
    if isinstance(x, np.ndarray) and not x.ndim and is_numeric(x):
        return x[()]
    if is_array(x):
        return laid_out_like(TracedArray.of(graph_value(x)), [x])
    if isinstance(x, list | tuple | range):
        return gathered(x)
    if refusal := getattr(x, "refusal", None):
        raise refusal("being used as an array")
    raise TraceError(
        f"a real number or an array of them is needed here, not {describe_type(x)}",
        "Compiled code computes with bools, integers and floats.",
    )


def viewable(x: Any) -> Any:
    """As `operand`, for a caller that returns a view, through which writes must not be lost."""
    array = operand(x)
    if isinstance(x, np.ndarray) and x.ndim:
        memory().lend(x)
        array.storage.concrete = (x,)
    return array


def gathered(items: Any, convert_leaf: Any = converted, dtype: DType | None = None) -> Any:
    """`np.array` of nested lists. As there, a Python float in them counts as a float64."""
    leaves: list[Any] = []
    shape = _collect(items, leaves)
    if dtype is None:
        kinds = dict.fromkeys(Kind(kind_of_any(leaf).dtype) for leaf in leaves)
        dtype = promote(*kinds).dtype if kinds else FLOAT64
    if not leaves:
        return from_graph(shaping.full(shape, 0, computed_as(dtype)))
    return from_graph(shaping.reshape(_joined([convert_leaf(x, dtype) for x in leaves]), shape))


def _joined(parts: list[Value]) -> Value:
    if len({part.type.shape for part in parts}) == 1:
        return shaping.stack(parts)
    return shaping.concat([shaping.reshape(part, [part.type.size]) for part in parts])


def _collect(items: Any, leaves: list[Any]) -> Shape:
    if not isinstance(items, list | tuple | range):
        leaves.append(operand(items))
        return shape_of(leaves[-1])
    shapes = {_collect(item, leaves) for item in items}
    if len(shapes) > 1:
        raise ValueError(f"an array cannot be made of items of the shapes {sorted(shapes)}")
    return len(items), *next(iter(shapes), ())
