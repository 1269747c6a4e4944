"""Any other Array API library as the host: its arrays run in their own namespace."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from loopwise._backends.eager.engine import EagerEngine
from loopwise._backends.eager.standard import StandardLibrary
from loopwise._backends.interface import Array
from loopwise._backends.kernel import Kernel
from loopwise._ir.types import STORED, DType
from loopwise._syntax.guards import ArrayType

_DTYPES = {dtype.name: dtype for dtype in STORED}


def _is_numpy(array: Any) -> bool:
    return isinstance(array, np.ndarray | np.generic)


def _library_of(arrays: Sequence[Any]) -> StandardLibrary:
    first, *others = (array for array in arrays if not _is_numpy(array))
    xp = first.__array_namespace__()
    for other in others:
        if (other_xp := other.__array_namespace__()) is not xp:
            raise TypeError(
                f"arrays from {xp.__name__} and from {other_xp.__name__} cannot be mixed in one "
                "call; convert one kind, counting any that the function reads from outside"
            )
        if other.device != first.device:
            raise TypeError(
                f"arrays on different devices, {first.device} and {other.device}, cannot be mixed "
                "in one call; move them to one, counting any that the function reads from outside"
            )
    return StandardLibrary(xp, first.device)


def _dtype_of(array: Any) -> DType:
    xp = array.__array_namespace__()
    for name, dtype in _DTYPES.items():
        if hasattr(xp, name) and array.dtype == getattr(xp, name):
            return dtype
    raise TypeError(
        f"it has dtype {array.dtype}; only bool, integers, float16, float32 and float64 "
        "are supported"
    )


class ArrayApiHost:
    name = "an Array API library"
    stack_name = "its stack function"

    def describe(self, array: Any) -> ArrayType:
        if None in array.shape:
            raise TypeError(f"its shape, {array.shape}, is not known yet; compute it first")
        return ArrayType(_dtype_of(array), tuple(array.shape))

    def call(self, kernel: Kernel, arrays: Sequence[Any]) -> Sequence[Any]:
        library = _library_of(arrays)
        if kernel.options.backend is None:
            return kernel.evaluate(EagerEngine(library), arrays)
        copies = [array if _is_numpy(array) else self.to_numpy(array) for array in arrays]
        return [library.from_numpy(output) for output in kernel.run(copies)]

    def move_axis(self, array: Any, source: int, destination: int) -> Any:
        return array.__array_namespace__().moveaxis(array, source, destination)

    def explain(self, kernel: Kernel, arrays: Sequence[Any]) -> dict[str, str] | None:
        library = _library_of(arrays)
        if kernel.options.backend is not None:
            return None
        return {"backend": library.xp.__name__, **EagerEngine(library).describe()}

    def to_numpy(self, array: Any) -> Array:
        library = _library_of([array])
        converted: Array = library.to_numpy(array, _dtype_of(array))
        return converted

    def from_numpy(self, array: Array, beside: Sequence[Any]) -> Any:
        return _library_of(beside).from_numpy(array)


HOST = ArrayApiHost()
