"""The primitives that move or combine the entries of arrays. Each is evaluated as in NumPy."""

import math
from collections.abc import Callable, Sequence, Set
from typing import Any, TypeAlias

from loopwise._ir.ops.primitive import Primitive
from loopwise._ir.types import (
    COMPUTED,
    FLOATS,
    INT64,
    NUMBERS,
    DType,
    Shape,
    Type,
    common_shape,
    require,
)

# A *window* of an array. For each axis: a slice, or `None` to take the next of the indices. Those
# broadcast together, and are clamped, so that memory safety does not rest on a check. The window
# has their shape, and then the slices' lengths.
Key: TypeAlias = tuple[range | None, ...]


def _primitive(
    name: str, infer: Callable[..., Type], evaluate: Callable[..., Any], **traits: Any
) -> Primitive:
    return Primitive(name, infer, evaluate, is_elementwise=False, **traits)


def _reshape_type(x: Type, *, shape: Shape) -> Type:
    require(math.prod(shape) == x.size and min(shape, default=0) >= 0, "reshape changes the size")
    return Type(x.dtype, shape)


def _transpose_type(x: Type, *, axes: Shape) -> Type:
    require(sorted(axes) == list(range(len(x.shape))), "transpose needs each axis once")
    return Type(x.dtype, tuple(x.shape[axis] for axis in axes))


def _broadcast_type(x: Type, *, shape: Shape) -> Type:
    result = Type(x.dtype, shape)
    require(common_shape(x, result) == shape, "broadcast cannot reach that shape")
    return result


def _concat_type(*parts: Type, axis: int) -> Type:
    others = {(part.dtype, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}
    require(len(others) == 1 and axis >= 0, "concat's parts differ")
    dtype, before, after = others.pop()
    return Type(dtype, (*before, sum(part.sizes[axis] for part in parts), *after))


reshape = _primitive("reshape", _reshape_type, lambda xp, x, *, shape: xp.reshape(x, shape))
transpose = _primitive("transpose", _transpose_type, lambda xp, x, *, axes: xp.transpose(x, axes))
broadcast = _primitive(
    "broadcast", _broadcast_type, lambda xp, x, *, shape: xp.broadcast_to(x, shape)
)
concat = _primitive("concat", _concat_type, lambda xp, *parts, axis: xp.concatenate(parts, axis))
iota = _primitive(
    "iota", lambda *, size: Type(INT64, (size,)), lambda xp, *, size: xp.arange(size, dtype=INT64)
)


def window_shape(array: Type, indices: Sequence[Type], key: Key) -> Shape:
    require(len(key) == len(array.shape), "a key needs an entry for each axis")
    require([each.dtype for each in indices] == [INT64] * key.count(None), "indices must be i64")
    for part, size in zip(key, array.sizes, strict=True):
        ends = [0] if part is None else [*part[:1], *part[-1:]]
        require(all(0 <= end < size for end in ends), "a key is out of range")
    return *common_shape(*indices), *(len(part) for part in key if part is not None)


def whole(shape: Shape) -> Key:
    return tuple(map(range, shape))


def as_slice(part: range | None) -> slice:
    if part is None:
        return slice(None)
    return slice(part.start, part.stop if part.stop >= 0 else None, part.step) if part else slice(0)


def indexed_first(key: Key) -> list[int]:
    return sorted(range(len(key)), key=lambda axis: key[axis] is not None)


def _window(xp: Any, x: Any, indices: Sequence[Any], key: Key) -> tuple[Any, tuple[Any, ...]]:
    """A view with the slices taken and the indexed axes first, and what to index that with."""
    view = xp.transpose(x[(*map(as_slice, key), ...)], indexed_first(key))
    clamped = (xp.clip(at, 0, size - 1) for at, size in zip(indices, view.shape, strict=False))
    return view, (*clamped, ...)


def _index(xp: Any, x: Any, *indices: Any, key: Key) -> Any:
    view, at = _window(xp, x, indices, key)
    return view[at]


def written_type(x: Type, values: Type, *indices: Type, key: Key) -> Type:
    _broadcast_type(values, shape=window_shape(x, indices, key))
    require(values.dtype == x.dtype, "the values differ in dtype from their array")
    return x


def _update(xp: Any, x: Any, values: Any, *indices: Any, key: Key) -> Any:
    view, at = _window(xp, result := xp.array(x), indices, key)
    view[at] = values
    return result


def _accumulate(xp: Any, x: Any, values: Any, *indices: Any, key: Key) -> Any:
    view, at = _window(xp, result := xp.array(x), indices, key)
    xp.add.at(view, at, xp.broadcast_to(values, view[at].shape))
    return result


index = _primitive(
    "index", lambda x, *at, key: Type(x.dtype, window_shape(x, at, key)), _index, cost=10
)
# Of repeated indices, `update` keeps the last and `accumulate` adds them all.
update = _primitive("update", written_type, _update, cost=10)
accumulate = _primitive("accumulate", written_type, _accumulate, cost=10)
WRITES = (update, accumulate)


def _reduction(name: str, accepts: Set[DType], evaluate: Callable[..., Any]) -> Primitive:
    def infer(x: Type, *, axes: Shape) -> Type:
        require(x.dtype in accepts, f"{name} does not accept {x}")
        require(axes == tuple(n for n in range(len(x.shape)) if n in axes), "axes must ascend")
        require(name == "reduce_sum" or all(x.shape[n] for n in axes), f"{name} of nothing")
        return Type(x.dtype, tuple(size for n, size in enumerate(x.shape) if n not in axes))

    return _primitive(name, infer, evaluate, exact=False)


reduce_sum = _reduction("reduce_sum", NUMBERS, lambda xp, x, *, axes: xp.sum(x, axes, x.dtype))
reduce_max = _reduction("reduce_max", COMPUTED, lambda xp, x, *, axes: xp.max(x, axes))
reduce_min = _reduction("reduce_min", COMPUTED, lambda xp, x, *, axes: xp.min(x, axes))
REDUCTIONS = (reduce_sum, reduce_max, reduce_min)


def _matmul_type(a: Type, b: Type) -> Type:
    require(a.dtype == b.dtype and a.dtype in NUMBERS, "matmul takes numbers of one dtype")
    require(len(a.shape) == len(b.shape) >= 2, "matmul takes matrices")
    require(a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2], "matmul's shapes differ")
    return Type(a.dtype, (*a.shape[:-1], b.shape[-1]))


def _weighed_matmul_type(a: Type, b: Type) -> Type:
    require(a.dtype in FLOATS, "weighed_matmul takes floats")
    return _matmul_type(a, b)


def _weighed_matmul(xp: Any, a: Any, b: Any) -> Any:
    a, b = a[..., None], b[..., None, :, :]
    return xp.sum(xp.where((a == 0) | (b == 0), 0, a * b), -2)


matmul = _primitive("matmul", _matmul_type, lambda xp, a, b: a @ b, cost=2, exact=False)
# `matmul` with `weigh` for its products. Like that, it is rewritten before a backend sees it.
weighed_matmul = _primitive(
    "weighed_matmul", _weighed_matmul_type, _weighed_matmul, cost=2, exact=False
)
