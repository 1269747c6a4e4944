"""The BLAS and LAPACK that NumPy was built with, reached through the inner loops of its gufuncs."""

import ctypes
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from loopwise._codegen.abi import GUFUNCS

_Words = ctypes.POINTER(ctypes.c_ssize_t)
_Loop = ctypes.CFUNCTYPE(None, _Words, _Words, _Words, ctypes.c_void_p)

# The address of each loop that `is_usable` has vouched for, where kernels look it up.
TABLE = (ctypes.c_void_p * len(GUFUNCS))()

# Its corners are positive definite, so that every routine takes them.
_SAMPLE = 8 * np.eye(4) + np.add.outer(np.arange(4), np.arange(4)) / 4
_SAMPLE_SIZES = {"m": 4, "n": 3, "p": 3, "k": 3}


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's public C interface."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        ("nin", ctypes.c_int),
        ("nout", ctypes.c_int),
        ("nargs", ctypes.c_int),
        ("identity", ctypes.c_int),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
        ("ntypes", ctypes.c_int),
    )


def find(name: str) -> Any:
    """One of NumPy's gufuncs, or `None`."""
    if name == "matmul":
        return np.matmul
    return getattr(getattr(np.linalg, "_umath_linalg", None), name, None)


@functools.cache
def is_usable(name: str, char: str) -> bool:
    """Whether the loop for this dtype is laid out, and behaves, as expected."""
    gufunc, signature = find(name), GUFUNCS[name, char]
    if type(gufunc) is not np.ufunc or re.sub("[ ?]", "", gufunc.signature or "") != signature:
        return False
    ufunc, types = _Ufunc.from_address(id(gufunc)), gufunc.types
    counts = ufunc.nin, ufunc.nout, ufunc.nargs, ufunc.ntypes
    wanted = f"{char * gufunc.nin}->{char * gufunc.nout}"
    if counts != (gufunc.nin, gufunc.nout, gufunc.nargs, len(types)) or wanted not in types:
        return False
    position = types.index(wanted)
    address = ufunc.functions and ufunc.functions[position]
    if not address or (ufunc.data and ufunc.data[position]):
        return False
    if (name != "matmul" and _is_lapack_lite()) or not _works(gufunc, address, signature, char):
        return False
    TABLE[list(GUFUNCS).index((name, char))] = address
    return True


def _is_lapack_lite() -> bool:
    """NumPy's stand-in for a missing LAPACK has global state, which threads would share."""
    libraries = (np.show_config("dicts") or {}).get("Build Dependencies", {})
    return not libraries.get("lapack", {}).get("found", False)


def _works(gufunc: np.ufunc, address: int, signature: str, char: str) -> bool:
    cores = [re.findall(r"\w", core) for core in re.findall(r"\(.*?\)", signature)]
    shapes = [[_SAMPLE_SIZES[letter] for letter in core] for core in cores]
    corners: list[Any] = [(*map(slice, shape), 0, 0)[:2] for shape in shapes]
    arrays = [np.array(_SAMPLE[corner], char) for corner in corners]
    expected = [each.copy() for each in arrays]
    gufunc(*expected)
    letters = dict.fromkeys(letter for core in cores for letter in core)
    arguments: tuple[Sequence[int], ...] = (
        [each.ctypes.data for each in arrays],
        [1, *(_SAMPLE_SIZES[letter] for letter in letters)],
        [0] * len(arrays) + [stride for each in arrays for stride in each.strides],
    )
    _Loop(address)(*((ctypes.c_ssize_t * len(words))(*words) for words in arguments), None)
    return all(np.abs(a - b).max() < 1e-4 for a, b in zip(arrays, expected, strict=True))
