"""A built library as a Python module, for each binding."""

import builtins
import ctypes
import importlib
import importlib.util
import math
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from loopwise._ir.types import DType

# In the order of `loopwise_dtype`, which counts from 1.
_DTYPES = list(
    map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
)
# For each of Python's numbers, the kinds of dtype that it may become.
_WEAK: dict[type, str] = {bool: "biuf", int: "iuf", float: "f"}
_Sizes = ctypes.POINTER(ctypes.c_int64)


class _Array(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("ndim", ctypes.c_int),
        ("shape", _Sizes),
        ("strides", _Sizes),
    )


class _Error(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_char_p), ("message", ctypes.c_char_p))


def extension(path: Path, name: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _module(
    name: str,
    manifest: Mapping[str, Any],
    convert: Callable[[str, Any, DType, bool], Any],
    run: Callable[[str, Sequence[Any], int], Sequence[Any]],
) -> ModuleType:
    """`convert(subject, argument, dtype, is_weak)`, and then `run(entry, arguments, results)`."""

    def function(entry: str) -> Callable[..., Any]:
        title, count = f"{manifest['name']}.{entry}", manifest[entry]["results"]
        names = ", ".join(own for own, _ in manifest[entry]["arguments"])
        wanted = [
            (f"{title}: '{own}'", dtype := np.dtype(spelled), _weak_types(dtype))
            for own, spelled in manifest[entry]["arguments"]
        ]

        def call(*args: Any) -> Any:
            if len(args) != len(wanted):
                raise TypeError(f"{title} takes the arguments ({names}), but got {len(args)}")
            pairs = zip(args, wanted, strict=True)
            results = run(
                entry, [convert(s, x, t, type(x) in weak) for x, (s, t, weak) in pairs], count
            )
            return results[0] if entry == "entry" and len(results) == 1 else tuple(results)

        call.__name__ = call.__qualname__ = entry
        call.__doc__ = f"{entry}({names})"
        return call

    module = ModuleType(name)
    vars(module).update(entry=function("entry"), entry_vjp=function("entry_vjp"))
    return module


def _weak_types(dtype: DType) -> tuple[type, ...]:
    return tuple(type for type, kinds in _WEAK.items() if dtype.kind in kinds)


def on_tensors(path: Path, name: str, space: str, manifest: Mapping[str, Any]) -> ModuleType:
    """An operator takes only tensors, so Python's numbers are made into those first."""
    torch = importlib.import_module("torch")
    torch.ops.load_library(str(path))
    operators = {x: getattr(getattr(torch.ops, space), x).default for x in ("entry", "entry_vjp")}
    takes_list = {x: "(Tensor[] " in str(own._schema) for x, own in operators.items()}

    def convert(subject: str, x: Any, dtype: DType, is_weak: bool) -> Any:
        if isinstance(x, torch.Tensor):
            return x
        if not is_weak and not isinstance(x, np.generic):
            raise TypeError(f"{subject} must be a tensor, or a number that fits {dtype}; got {x!r}")
        return torch.from_numpy(np.array(x, dtype if is_weak else None))

    def run(entry: str, arguments: Sequence[Any], count: int) -> Any:
        results = operators[entry](*([arguments] if takes_list[entry] else arguments))
        return [results] if isinstance(results, torch.Tensor) else results

    module = _module(name, manifest, convert, run)
    vars(module)["set_logging"] = getattr(torch.ops, space).set_logging
    return module


def through_c(path: Path, name: str, manifest: Mapping[str, Any]) -> ModuleType:
    library = ctypes.CDLL(str(path))
    names = "entry", "entry_vjp", "last_error", "free", "set_logging", "set_threads"
    functions = {each: library[f"{manifest['name']}_{each}"] for each in names}
    functions["last_error"].restype = ctypes.POINTER(_Error)
    counts = (ctypes.c_int * 4).in_dll(library, f"{manifest['name']}_counts")
    entries = manifest["entry"], manifest["entry_vjp"]
    if list(counts) != [n for x in entries for n in (len(x["arguments"]), x["results"])]:
        raise ValueError(f"the manifest of {name} does not describe its sources; export it again")

    def set_logging(is_on: bool) -> None:
        functions["set_logging"](bool(is_on))

    def set_threads(count: int) -> None:
        functions["set_threads"](min(max(operator.index(count), 0), 2**31 - 1))

    def run(entry: str, arguments: Sequence[Any], count: int) -> list[Any]:
        results = [_Array() for _ in range(count)]
        if functions[entry](*map(ctypes.byref, [*map(_described, arguments), *results])):
            error = functions["last_error"]().contents
            raise getattr(builtins, error.kind.decode())(error.message.decode(errors="replace"))
        return [_adopted(result, functions["free"]) for result in results]

    module = _module(name, manifest, _as_array, run)
    vars(module).update(set_logging=set_logging, set_threads=set_threads)
    return module


def _as_array(subject: str, x: Any, dtype: DType, is_weak: bool) -> Any:
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{subject} is a masked array, whose mask would be lost")
    array = np.asarray(x, dtype if is_weak else None)
    if array.dtype not in (dtype, dtype.newbyteorder()):
        raise TypeError(f"{subject} has dtype {array.dtype}, but was exported as {dtype}")
    return array.astype(dtype, copy=False)


def _described(array: Any) -> _Array:
    sizes = ctypes.c_int64 * array.ndim
    code = _DTYPES.index(array.dtype) + 1
    return _Array(array.ctypes.data, code, array.ndim, sizes(*array.shape), sizes(*array.strides))


def _adopted(result: _Array, free: Callable[..., Any]) -> Any:
    """The library's memory, which goes back to it with the last view."""
    dtype, shape = _DTYPES[result.dtype - 1], result.shape[: result.ndim]
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(result.data)
    weakref.finalize(memory, free, ctypes.byref(result)).atexit = False
    return np.ndarray(shape, dtype, memory)[()]
