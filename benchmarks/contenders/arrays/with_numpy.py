"""The example's own function, uncompiled: it is plain NumPy."""

from benchmarks.array_workloads import RESIDUAL_TOLERANCE
from examples.conjugate_gradients import conjugate_gradients


def solve(A, b):
    return lambda: conjugate_gradients.py_func(A, b, RESIDUAL_TOLERANCE)
