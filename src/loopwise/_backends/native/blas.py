"""The BLAS that NumPy was built with, reached through the inner loops of `numpy.matmul`."""

import ctypes
import functools

import numpy as np

from loopwise._ir.types import FLOAT32, FLOAT64, DType

_Words = ctypes.POINTER(ctypes.c_ssize_t)
_Loop = ctypes.CFUNCTYPE(None, _Words, _Words, _Words, ctypes.c_void_p)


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


@functools.cache
def matmul_loops() -> dict[DType, int]:
    """Their addresses, or nothing if this NumPy is not laid out as expected."""
    if type(np.matmul) is not np.ufunc:
        return {}
    ufunc, types = _Ufunc.from_address(id(np.matmul)), np.matmul.types
    counts = ufunc.nin, ufunc.nout, ufunc.nargs, ufunc.ntypes
    if counts != (2, 1, 3, len(types)) or not ufunc.functions:
        return {}
    loops = {}
    for dtype in (FLOAT32, FLOAT64):
        position = types.index(f"{dtype.char * 2}->{dtype.char}")
        address = ufunc.functions[position]
        if not address or (ufunc.data and ufunc.data[position]) or not _works(address, dtype):
            return {}
        loops[dtype] = address
    return loops


def _works(address: int, dtype: DType) -> bool:
    a, b = np.arange(6, dtype=dtype).reshape(2, 3), np.arange(12, dtype=dtype).reshape(3, 4)
    product = np.zeros((2, 4), dtype)
    arguments = (
        [each.ctypes.data for each in (a, b, product)],
        [1, 2, 3, 4],
        [0, 0, 0, *a.strides, *b.strides, *product.strides],
    )
    _Loop(address)(*((ctypes.c_ssize_t * len(words))(*words) for words in arguments), None)
    return bool(np.array_equal(product, a @ b))
