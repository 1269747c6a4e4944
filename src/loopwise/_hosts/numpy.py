"""NumPy as the host: takes arrays in, broadcasts them, and finds room for the results."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from loopwise._backends.interface import Array, Batch
from loopwise._ir.types import STORED, DType


def as_array(value: Any, name: str) -> Array:
    """A batched argument as a plain array, without a copy if it is one."""
    if type(value) is not np.ndarray:
        if not isinstance(value, np.generic | complex | list | range) and not _is_plain_subclass(
            value
        ):
            raise TypeError(
                f"argument {name!r} is a {_class_name(value)}; pass a NumPy array, a list or a "
                "number, or name the parameter in shared= or static="
            )
        try:
            value = np.asarray(value)
        except (ValueError, TypeError) as error:
            raise ValueError(f"argument {name!r} cannot be read as an array: {error}") from None
    _require_real(value.dtype, f"argument {name!r}")
    array: Array = value
    return array


def check_shared(value: Any, name: str) -> None:
    """Refuse a shared argument that is an array or a number, but not one that can be used."""
    if isinstance(value, np.ndarray | complex | np.number):
        as_array(value, name)


def _is_plain_subclass(value: object) -> bool:
    """A mask or a unit would be lost without a word."""
    return (
        isinstance(value, np.ndarray)
        and type(value).__array_ufunc__ is np.ndarray.__array_ufunc__
        and not hasattr(value, "mask")
    )


def _class_name(value: object) -> str:
    cls = type(value)
    package = cls.__module__.partition(".")[0]
    return cls.__name__ if package in ("builtins", "__main__") else f"{package} {cls.__name__}"


def _require_real(dtype: DType, subject: str) -> None:
    if dtype not in STORED and (dtype.isnative or dtype.newbyteorder("=") not in STORED):
        raise TypeError(
            f"{subject} has dtype {dtype}; only bool, integers, float16, float32 and float64 "
            "are supported"
        )


def native_dtype(array: Array) -> DType:
    dtype: DType = array.dtype
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def broadcast_shape(arrays: Sequence[Array], names: Callable[[], Sequence[str]]) -> tuple[int, ...]:
    shape: tuple[int, ...] = ()
    for array in arrays:
        if array.shape == shape or not shape:
            shape = array.shape
            continue
        rank = max(len(shape), array.ndim)
        a, b = ((1,) * (rank - len(each)) + each for each in (shape, array.shape))
        if any(1 != m != n != 1 for m, n in zip(a, b, strict=True)):
            shapes = (
                f"{name!r} has shape {x.shape}" for name, x in zip(names(), arrays, strict=True)
            )
            raise ValueError(f"the arguments do not broadcast: {', '.join(shapes)}")
        shape = tuple(n if m == 1 else m for m, n in zip(a, b, strict=True))
    return shape


def as_outputs(out: Any) -> tuple[Array | None, ...]:
    """The arrays of `out=`. `None` leaves that result to be allocated."""
    arrays = out if isinstance(out, tuple) else (out,)
    for array in arrays:
        if array is not None:
            if not _is_plain_subclass(array):
                raise TypeError(
                    f"'out' must be a NumPy array or a tuple of them, not a {_class_name(array)}"
                )
            if not array.flags.writeable:
                raise ValueError("'out' is read-only")
            _require_real(array.dtype, "'out'")
    return arrays


def prepare(
    shape: tuple[int, ...],
    inputs: Sequence[Array],
    shared: Sequence[Array],
    dtypes: Sequence[DType],
    out: Sequence[Array | None],
) -> Batch:
    """Allocate the results that `out` does not hold, and copy the inputs that it would clobber."""
    given = [array for array in out if array is not None]
    if not given:
        return Batch(shape, inputs, shared, [np.empty(shape, dtype) for dtype in dtypes])
    for array in given:
        if array.shape != shape:
            raise ValueError(f"'out' has shape {array.shape}, but the result has shape {shape}")
    inputs = [
        x.copy() if any(_clobbers(o, x, is_batched=True) for o in given) else x for x in inputs
    ]
    shared = [
        x.copy() if any(_clobbers(o, x, is_batched=False) for o in given) else x for x in shared
    ]
    outputs = [
        np.empty(shape, d) if o is None else np.asarray(o) for o, d in zip(out, dtypes, strict=True)
    ]
    return Batch(shape, inputs, shared, outputs)


def _clobbers(output: Array, source: Array, *, is_batched: bool) -> bool:
    if not np.may_share_memory(output, source):
        return False
    if is_batched and _layout(output) == _layout(source):  # each element is read, then written
        return False
    try:
        return bool(np.shares_memory(output, source, max_work=1000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _layout(array: Array) -> tuple[object, ...]:
    return array.ctypes.data, array.shape, array.strides, array.itemsize
