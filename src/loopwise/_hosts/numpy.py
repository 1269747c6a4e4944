"""NumPy as the host: takes arrays in, broadcasts them, and finds room for the results."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopwise._backends.interface import Array
from loopwise._backends.kernel import Kernel
from loopwise._ir.types import STORED, DType
from loopwise._syntax.guards import ArrayType


def as_array(value: Any, name: str) -> Array:
    """A batched argument as a plain array, without a copy if it is one."""
    if type(value) is not np.ndarray:
        if not isinstance(value, np.generic | complex | list | range) and not is_plain_subclass(
            value
        ):
            raise TypeError(
                f"argument {name!r} is a {class_name(value)}; pass an array, a list or a "
                "number, or name the parameter in shared= or static="
            )
        try:
            value = np.asarray(value)
        except (ValueError, TypeError) as error:
            raise ValueError(f"argument {name!r} cannot be read as an array: {error}") from None
    require_real(value.dtype, f"argument {name!r}")
    array: Array = value
    return array


def check_shared(value: Any, name: str) -> None:
    """Refuse a shared argument that is an array or a number, but not one that can be used."""
    if isinstance(value, np.ndarray | complex | np.number):
        as_array(value, name)


def is_plain_subclass(value: object) -> bool:
    """A mask or a unit would be lost without a word."""
    return (
        isinstance(value, np.ndarray)
        and type(value).__array_ufunc__ is np.ndarray.__array_ufunc__
        and not hasattr(value, "mask")
    )


def class_name(value: object) -> str:
    cls = type(value)
    package = cls.__module__.partition(".")[0]
    return cls.__name__ if package in ("builtins", "__main__") else f"{package} {cls.__name__}"


def require_real(dtype: DType, subject: str) -> None:
    if dtype not in STORED and (dtype.isnative or dtype.newbyteorder("=") not in STORED):
        raise TypeError(
            f"{subject} has dtype {dtype}; only bool, integers, float16, float32 and float64 "
            "are supported"
        )


def native_dtype(array: Array) -> DType:
    dtype: DType = array.dtype
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def as_outputs(out: Any) -> tuple[Array | None, ...]:
    """The arrays of `out=`. `None` leaves that result to be allocated."""
    arrays = out if isinstance(out, tuple) else (out,)
    for array in arrays:
        if array is not None:
            if not is_plain_subclass(array):
                raise TypeError(
                    f"'out' must be a NumPy array or a tuple of them, not a {class_name(array)}"
                )
            if not array.flags.writeable:
                raise ValueError("'out' is read-only")
            require_real(array.dtype, "'out'")
    return arrays


class NumpyHost:
    name = "NumPy"
    stack_name = "np.stack"

    def describe(self, array: Array) -> ArrayType:
        return ArrayType(native_dtype(array), array.shape)

    def call(self, kernel: Kernel, arrays: Sequence[Array]) -> list[Any]:
        return [each if each.ndim else each[()] for each in kernel.run(arrays)]

    def move_axis(self, array: Array, source: int, destination: int) -> Array:
        return np.moveaxis(array, source, destination)

    def explain(self, kernel: Kernel, arrays: Sequence[Array]) -> None:
        return None

    def to_numpy(self, array: Array) -> Array:
        return array

    def from_numpy(self, array: Array, beside: Sequence[Any]) -> Array:
        return array


HOST = NumpyHost()
