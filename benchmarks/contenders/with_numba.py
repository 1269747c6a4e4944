"""The plain Python kernels, in `prange` loops."""

import math

import numba
import numpy as np

from benchmarks import kernels


def kepler_float32(M, e):
    """Written again because numba's literals are 64-bit, and would widen the whole loop."""
    E = M + math.copysign(np.float32(0.85) * e, math.sin(M))
    while True:
        step = (E - e * math.sin(E) - M) / (np.float32(1) - e * math.cos(E))
        E -= step
        if abs(step) < np.float32(kernels.KEPLER_FLOAT32_TOLERANCE):
            return E


def colebrook(reynolds, roughness):
    """Likewise."""
    x = np.float32(8)
    while True:
        previous = x
        inner = roughness / np.float32(3.7) + np.float32(2.51) * x / reynolds
        x = np.float32(-2) * math.log10(inner)
        if abs(x - previous) < np.float32(kernels.COLEBROOK_TOLERANCE) * x:
            return np.float32(1) / (x * x)


_REWRITTEN = {"kepler_float32": kepler_float32, "colebrook": colebrook}
# Where the result's differs from the first argument's.
_DTYPES = {"mandelbrot": np.int64, "legendre_root": np.float64}


def build(kernel):
    scalar = _scalar_function(kernel)
    # Python's error model would test every divisor for zero.
    loop = _loop_over(numba.njit(scalar, error_model="numpy"), scalar.__code__.co_argcount)
    fill = numba.njit(loop, parallel=True, error_model="numpy")

    def call(*arrays):
        # NumPy's allocator asks for huge pages, which numba's does not.
        out = np.empty_like(arrays[0], dtype=_DTYPES.get(kernel))
        fill(out, *arrays)
        return out

    return call


def build_ufunc(kernel):
    """The form that is cheapest to call, since it wakes no threads."""
    return numba.vectorize(_scalar_function(kernel))


def _scalar_function(kernel):
    return _REWRITTEN.get(kernel) or getattr(kernels, kernel)


def _loop_over(scalar, argument_count):
    def unary(out, a):
        for i in numba.prange(out.size):
            out[i] = scalar(a[i])

    def binary(out, a, b):
        for i in numba.prange(out.size):
            out[i] = scalar(a[i], b[i])

    def quaternary(out, a, b, c, d):
        for i in numba.prange(out.size):
            out[i] = scalar(a[i], b[i], c[i], d[i])

    return {1: unary, 2: binary, 4: quaternary}[argument_count]
