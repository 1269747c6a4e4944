"""Operators that change a tensor's dtype."""

from typing import Any

import numpy as np

from loopwise import xp
from loopwise._ir.ops import primitives as op
from loopwise._trace.builder import emit
from loopwise._trace.scalars import cast
from loopwise._trace.values import from_graph, graph_value
from loopwise.onnx._operators.table import UnsupportedError, dtype_from, implements, widened


def converted(x: Any, dtype: Any) -> Any:
    """As `astype`, but a float that no integer holds is no error.

    ONNX leaves that result open, and models compute it for entries that a `Where` then drops.
    """
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    if dtype.kind in "iu":
        return from_graph(cast(graph_value(x), dtype))
    return xp.astype(x, dtype)


# `saturate` and `round_mode` only concern the floats of 8 bits, which `dtype_from` refuses.
@implements("Cast")
def _cast(x: Any, *, to: int, saturate: int = 1, round_mode: str = "up") -> Any:
    return converted(x, widened(dtype_from(to)))


@implements("CastLike")
def _cast_like(x: Any, like: Any, *, saturate: int = 1, round_mode: str = "up") -> Any:
    return converted(x, like.dtype)


@implements("BitCast")
def _bit_cast(x: Any, *, to: int) -> Any:
    dtype = dtype_from(to)
    if dtype == np.float16 or (x.dtype == np.float32 and dtype.itemsize == 2):
        raise UnsupportedError("the bits of a float16 are not kept")
    if dtype.itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype} and {dtype} differ in width")
    if (dtype.kind == "f") == (x.dtype.kind == "f"):
        return converted(x, dtype)
    return from_graph(emit(op.bitcast, graph_value(x), dtype=dtype))
