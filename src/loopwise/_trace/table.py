"""Read-only arrays inside a kernel, indexed by integers that may be traced."""

import math
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from loopwise._errors import TraceError
from loopwise._ir.graph import Constant, Value
from loopwise._ir.ops import primitives as op
from loopwise._ir.types import INT64, UINT64
from loopwise._trace import shaping
from loopwise._trace.builder import check, emit
from loopwise._trace.scalars import (
    Kind,
    Scalar,
    Traced,
    blame,
    cast,
    computed_as,
    describe_type,
    is_scalar,
    kind_of,
    value_of,
    wrap,
)


def position_in(size: int, index: Scalar) -> Scalar:
    """Check an index, and count it from the start."""
    kind = kind_of(index)
    if kind.is_float:
        raise TypeError(f"indices must be integers, not {kind}; convert with int()")
    if not isinstance(index, Traced):
        if not -size <= index < size:
            raise _out_of_range(size, index)
        return int(index) % size
    given = value_of(index)
    position = cast(given, INT64)
    if kind.dtype.kind == "i":
        from_end = emit(op.add, position, Constant(size, INT64))
        position = emit(op.select, emit(op.less, position, Constant(0, INT64)), from_end, position)
    is_inside = emit(op.less, cast(position, UINT64), Constant(size, UINT64))
    check(is_inside, lambda index: _out_of_range(size, index), given)
    return wrap(position, weak=True)


def _out_of_range(size: int, index: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for size {size}")


class Table:
    """A view of an array in the graph. Each axis is a range, or a position already chosen."""

    def __init__(self, array: Value, kind: Kind, axes: tuple[Any, ...] | None = None) -> None:
        self.var = array
        self.kind = kind
        self._axes = tuple(map(range, array.type.sizes)) if axes is None else axes

    @classmethod
    def of(cls, array: Any, *, weak: bool = False) -> "Table":
        """A table of constants."""
        return cls(Constant(array, array.dtype), Kind(computed_as(array.dtype), weak))

    def with_array(self, array: Value) -> "Table":
        """The same view of another array of the same type."""
        return Table(array, self.kind, self._axes)

    def astype(self, dtype: Any) -> "Table":
        if np.dtype(dtype).kind != "f" or self.kind.dtype != computed_as(self.var.type.dtype):
            raise self.refusal("astype")
        return Table(self.var, Kind(computed_as(np.dtype(dtype))), self._axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis) for axis in self._axes if isinstance(axis, range))

    @property
    def is_whole(self) -> bool:
        """Whether this is its array, and not a part of it."""
        whole = map(range, self.var.type.sizes)
        return all(isinstance(a, range) and a == b for a, b in zip(self._axes, whole, strict=True))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        return self.kind.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        keys = list(key) if isinstance(key, tuple) else [key]
        if self.kind.weak and isinstance(key, tuple):
            raise self.refusal("a tuple as an index")
        if len(keys) > self.ndim:
            raise IndexError(f"too many indices for an array of {self.ndim} dimensions")
        axes = tuple(
            self._select(axis, keys.pop(0)) if keys and isinstance(axis, range) else axis
            for axis in self._axes
        )
        if any(isinstance(axis, range) for axis in axes):
            return Table(self.var, self.kind, axes)
        if not math.prod(self.var.type.sizes):  # a check above has failed every element
            return wrap(Constant(0, self.kind.dtype), self.kind.weak)
        entry = shaping.index(self.var, *map(value_of, axes))
        return wrap(cast(entry, self.kind.dtype), self.kind.weak)

    def _select(self, axis: range, key: Any) -> Any:
        if isinstance(key, slice):
            return axis[key]
        if not is_scalar(key) or (kind_of(key).is_bool and not self.kind.weak):
            raise self.refusal(f"{describe_type(key)} as an index")
        position = value_of(position_in(len(axis), key))
        if axis.step != 1:
            position = emit(op.multiply, position, Constant(axis.step, INT64))
        if axis.start:
            position = emit(op.add, position, Constant(axis.start, INT64))
        return wrap(position, weak=True)

    def refusal(self, use: str) -> TraceError:
        return TraceError(
            f"an array in an elementwise function does not support {use}",
            "Index it with integers, slice it or loop over it, or do this before the call.",
            _blame=blame(self),
        )

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(list if self.kind.weak else np.ndarray, name):
            raise self.refusal(f".{name}")
        raise AttributeError(f"an array has no attribute {name!r}")

    def __bool__(self) -> bool:
        if not self.kind.weak:
            raise self.refusal("being tested for truth")
        return len(self) > 0

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise self.refusal("NumPy's whole-array functions")

    def __eq__(self, other: object) -> NoReturn:
        raise self.refusal("comparison")

    def __repr__(self) -> str:
        return f"<traced {self.kind} array of shape {self.shape}>"
