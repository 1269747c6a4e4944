"""A value's type is a dtype and a static shape."""

import math
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

BOOL: DType = np.dtype(np.bool)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)  # for storage only: nothing but casts accepts it
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

FLOATS = frozenset({FLOAT32, FLOAT64})
INTEGERS = frozenset(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
NUMBERS = FLOATS | INTEGERS
BITS = INTEGERS | {BOOL}
COMPUTED = NUMBERS | {BOOL}
STORED = COMPUTED | {FLOAT16}

# Stands for all the batch dimensions, which are only known at run time. It leads a shape.
BATCH = ...


class Type(NamedTuple):
    dtype: DType
    shape: tuple[int | EllipsisType, ...] = ()

    def __str__(self) -> str:
        name = "bool" if self.dtype == BOOL else f"{self.dtype.kind}{8 * self.dtype.itemsize}"
        sizes = ",".join("..." if size is BATCH else str(size) for size in self.shape)
        return f"{name}[{sizes}]" if self.shape else name

    @property
    def sizes(self) -> tuple[int, ...]:
        """The static dimensions."""
        return tuple(size for size in self.shape if isinstance(size, int))

    @property
    def size(self) -> int:
        return math.prod(self.sizes)

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize

    def batched(self, size: int | EllipsisType = BATCH) -> "Type":
        return Type(self.dtype, (size, *self.shape))


def lowest(dtype: DType) -> Any:
    """What no maximum is below."""
    return -math.inf if dtype.kind == "f" else False if dtype.kind == "b" else np.iinfo(dtype).min


def highest(dtype: DType) -> Any:
    return math.inf if dtype.kind == "f" else True if dtype.kind == "b" else np.iinfo(dtype).max


class GraphError(Exception):
    """A graph breaks the rules of its ops. This is a fault in loopwise, not in its user's code."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise GraphError(problem)


def common_shape(*types: Type) -> Shape:
    """The shape that these broadcast to. Unlike NumPy's, it may be too large to allocate."""
    shape: Shape = ()
    for own in (type.sizes for type in types if type.shape):
        rank = max(len(shape), len(own))
        pairs = list(zip(*((1,) * (rank - len(each)) + each for each in (shape, own)), strict=True))
        require(all(m == n or 1 in (m, n) for m, n in pairs), "shapes do not broadcast")
        shape = tuple(n if m == 1 else m for m, n in pairs)
    return shape
