"""Whose arrays these are."""

import functools
import importlib
import itertools
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from loopwise._backends.interface import Array
from loopwise._backends.kernel import Kernel
from loopwise._environment import current_environment
from loopwise._hosts import numpy
from loopwise._ir.types import DType
from loopwise._syntax.guards import ArrayType

_MOST_DIMENSIONS = 64  # NumPy's limit
_JAX_CLASSES = {
    ("jax", "Tracer"),
    ("jax", "Array"),
    ("jax", "PRNGKeyArray"),
    ("jaxlib", "ArrayImpl"),
}


class Host(Protocol):
    """An array library. Wherever it takes several arrays, some may be NumPy's."""

    name: str
    stack_name: str  # what its users call the function

    def describe(self, array: Any) -> ArrayType:
        """Raises `TypeError`, which the caller adds a name to, for one that cannot be used."""

    def call(self, kernel: Kernel, arrays: Sequence[Any]) -> Sequence[Any]:
        """Run a kernel as one of the library's own operations, with its derivatives."""

    def move_axis(self, array: Any, source: int, destination: int) -> Any:
        """As one of the library's own operations, with its derivatives."""

    def explain(self, kernel: Kernel, arrays: Sequence[Any]) -> dict[str, str] | None:
        """How `call` would run, unless that is with the kernel's own executable."""

    def to_numpy(self, array: Any) -> Array:
        """For the `python` backend. Raises if that would lose a derivative."""

    def from_numpy(self, array: Array, beside: Sequence[Any]) -> Any:
        """On the device of the arrays that it goes `beside`."""


def host_of(value: object) -> Host | None:
    """The library of an array that is not NumPy's. A library is never imported to find out."""
    return _host_of_class(type(value))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _host_of_class(cls: type) -> Host | None:
    # The class of Cython's functions has a descriptor for its `__module__`.
    names = {(str(base.__module__).partition(".")[0], base.__name__) for base in cls.__mro__}
    packages = {package for package, _ in names}
    if ("torch", "Tensor") in names:
        module = "torch"
    elif names & _JAX_CLASSES:
        module = "jax"
    elif ("dask", "Array") in names:
        module = "dask"
    elif hasattr(cls, "__array_namespace__") and not packages & {"numpy", "loopwise"}:
        module = "array_api"
    else:
        return None
    return _named(module)


def _named(module: str) -> Host:
    host: Host = importlib.import_module(f"{__name__}.{module}").HOST
    return host


def of_backend() -> Host:
    """The library of the arrays that are made from nothing, outside compiled code."""
    backend = current_environment().backend
    return _named(backend) if backend in ("torch", "jax") else numpy.HOST


def held_as(host: Host, dtype: DType) -> DType:
    """The nearest dtype that a library has. JAX's are narrow unless x64 is on."""
    return np.dtype(
        sys.modules["jax"].dtypes.canonicalize_dtype(dtype) if host.name == "JAX" else dtype
    )


def is_under_jax() -> bool:
    """Whether this is under `jax.jit`, `jax.grad` or the like."""
    if "jax" not in sys.modules:
        return False
    trace = importlib.import_module("jax.extend.core").find_top_trace(())
    return type(trace).__name__ != "EvalTrace"


def describe(value: object) -> ArrayType | None:
    host = host_of(value)
    return host.describe(value) if host else None


def choose(arrays: Iterable[Any]) -> Host:
    """NumPy's arrays mix with any others, and those with no third kind."""
    chosen: Host = numpy.HOST
    for array in arrays:
        if type(array) is not np.ndarray and (host := host_of(array)) and host is not chosen:
            if chosen is not numpy.HOST:
                raise TypeError(
                    f"arrays from {chosen.name} and from {host.name} cannot be mixed in one call; "
                    "convert one kind, counting any that the function reads from outside"
                )
            chosen = host
    return chosen


def may_be_differentiated(value: object) -> bool:
    """Whether it is an array whose library may be recording. Dask, like NumPy, never is."""
    host = host_of(value)
    return host is not None and host.name != "Dask"


def _check_list(items: Sequence[Any], name: str) -> None:
    """NumPy would read the values in nested lists, and lose devices, derivatives and masks."""
    for _ in range(_MOST_DIMENSIONS):  # a list may hold itself
        classes = set(map(type, items))
        if host := next(filter(None, map(_host_of_class, classes)), None):
            raise TypeError(
                f"argument {name!r} is a list that holds arrays from {host.name}; "
                f"join them with {host.stack_name} first"
            )
        if any(issubclass(cls, np.ndarray) and hasattr(cls, "mask") for cls in classes):
            raise TypeError(
                f"argument {name!r} is a list that holds masked arrays; "
                "join them with np.ma.stack first"
            )
        if not any(issubclass(cls, list | tuple) for cls in classes):
            break
        rows = {id(row): row for row in items if isinstance(row, list | tuple)}
        items = list(itertools.chain.from_iterable(rows.values()))


def as_array(value: Any, name: str) -> tuple[Any, ArrayType]:
    """A batched argument as some library's array."""
    if type(value) is np.ndarray or not (host := host_of(value)):
        if isinstance(value, list):
            _check_list(value, name)
        array = numpy.as_array(value, name)
        return array, numpy.HOST.describe(array)
    try:
        return value, host.describe(value)
    except TypeError as error:
        raise TypeError(f"argument {name!r}: {error}") from None
