"""Copies and conversions of any library's arrays, none of which loses a bit."""

import contextlib
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from loopwise import _hosts as hosts
from loopwise._ir.types import DType


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) or hosts.host_of(value) is not None


def library_of(value: object) -> str:
    return hosts.choose([value]).name


def dtype_of(array: Any) -> DType:
    return hosts.choose([array]).describe(array).dtype


def is_float(array: Any) -> bool:
    return dtype_of(array).kind == "f"


def precision(values: Iterable[Any]) -> contextlib.AbstractContextManager[Any]:
    """Where JAX keeps the 64 bits of these arrays, or of Python's floats if no array has floats."""
    if (jax := sys.modules.get("jax")) is None:
        return contextlib.nullcontext()
    dtypes = [dtype_of(each) for each in values if is_array(each)]
    is_wide = any(d.itemsize == 8 for d in dtypes) or all(d.kind != "f" for d in dtypes)
    setting: contextlib.AbstractContextManager[Any] = jax.enable_x64(
        is_wide or jax.config.jax_enable_x64
    )
    return setting


def copied(array: Any) -> Any:
    """One that no write to the original reaches, and that its library records nothing about."""
    match library_of(array):
        case "NumPy":
            copy = np.array(array, dtype_of(array))
            copy.flags.writeable = False
            return copy.view()  # whose flag cannot be set again
        case "JAX":  # it may be a view of NumPy's memory, or be donated later
            with precision([array]):
                return array.copy()
        case "Dask":
            return array.copy()
    if hasattr(array, "detach"):
        return array.detach().clone()
    return array.__array_namespace__().asarray(array, copy=True)


def to_numpy(array: Any) -> np.ndarray[Any, Any]:
    array = array.detach() if hasattr(array, "detach") else array
    return np.asarray(hosts.choose([array]).to_numpy(array))


def are_equal(first: Any, second: Any) -> bool:
    if library_of(first) == "Dask":
        return bool(first.name == second.name)
    return np.array_equal(to_numpy(first), to_numpy(second), equal_nan=True)


def beside(array: Any, example: Any) -> Any:
    """In the library, and on the device, of the example."""
    host = hosts.choose([example])
    if hosts.choose([array]) is host and _device(array) == _device(example):
        return array
    with precision([array]):
        return host.from_numpy(np.array(to_numpy(array)), [example])


def _device(array: Any) -> Any:
    return getattr(array, "device", None)


def like(value: Any, example: Any, name: str) -> Any:
    """A number or an array in the example's library and dtype. It must have its shape."""
    array = value if is_array(value) else np.asarray(value)
    if tuple(array.shape) != tuple(example.shape):
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, but the tape has {tuple(example.shape)}"
        )
    own, dtype = dtype_of(array), dtype_of(example)
    if own != dtype:
        if not np.can_cast(own, dtype, "same_kind"):
            raise TypeError(f"{name} has dtype {own}, but the tape has {dtype}")
        array = to_numpy(array).astype(dtype)
    return beside(array, example)


def zeros_like(example: Any) -> Any:
    return beside(np.zeros(tuple(example.shape), dtype_of(example)), example)
