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


def build(kernel):
    scalar = _scalar_function(kernel)
    # Python's error model would test every divisor for zero.
    loop = _loop_over(numba.njit(scalar, error_model="numpy"), scalar.__code__.co_argcount)
    fill = numba.njit(loop, parallel=True, error_model="numpy")

    def call(*arrays):
        # NumPy's allocator asks for huge pages, which numba's does not.
        out = np.empty_like(arrays[0], dtype=np.int64 if kernel == "mandelbrot" else None)
        fill(out, *arrays)
        return out

    return call


def build_ufunc(kernel):
    """The form that is cheapest to call, since it wakes no threads."""
    return numba.vectorize(_scalar_function(kernel))


def _scalar_function(kernel):
    return kepler_float32 if kernel == "kepler_float32" else getattr(kernels, kernel)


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
