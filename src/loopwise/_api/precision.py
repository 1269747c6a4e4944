"""`compute_dtype`, and the float dtype in which results go back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopwise._ir.types import FLOAT16, FLOAT32, DType
from loopwise._trace.conversions import astype
from loopwise._trace.scalars import Kind, is_scalar, promote
from loopwise._trace.values import is_numeric, kind_of_any
from loopwise._trees import flatten


def cast_floats(tree: Any, dtype: DType | None, seen: list[Kind]) -> Any:
    """Cast every float in a tree, and note in `seen` what each one was."""
    if dtype is None:
        return tree
    leaves, structure = flatten(tree)
    return structure.build(_cast_float(leaf, dtype, seen) for leaf in leaves)


def _cast_float(leaf: Any, dtype: DType, seen: list[Kind]) -> Any:
    if isinstance(leaf, np.ndarray | np.generic):
        kind = Kind(leaf.dtype)
    elif is_numeric(leaf):
        kind = kind_of_any(leaf)
    else:
        return leaf
    if not kind.is_float:
        return leaf
    seen.append(kind)
    return as_float(leaf, dtype)


def as_float(leaf: Any, dtype: DType) -> Any:
    """An array that has this dtype already stays the same array, so that writes reach it."""
    if is_scalar(leaf):
        return astype(leaf, dtype)
    return leaf if kind_of_any(leaf) == Kind(dtype) else leaf.astype(dtype)


def result_dtype(own: DType, argument_floats: Sequence[Kind], compute_dtype: DType | None) -> DType:
    if own.kind != "f" or not argument_floats:
        return own
    given = promote(*argument_floats).dtype
    return given if compute_dtype is not None or (given, own) == (FLOAT16, FLOAT32) else own
