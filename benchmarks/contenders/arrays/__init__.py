"""The array programs, as each contender's own experts would write them.

A module has a function for each program that it runs. That takes NumPy arrays, and returns a call
with no arguments, which gives a tuple of arrays. So JAX is timed with its inputs already in place.
"""

import importlib

from benchmarks import contenders


def prepare(contender, workload, inputs):
    module = importlib.import_module(f"{__name__}.{contenders.MODULES[contender]}")
    return getattr(module, workload.program)(*inputs)
