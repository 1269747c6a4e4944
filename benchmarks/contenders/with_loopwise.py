"""The plain Python kernels, with loopwise's default options."""

import loopwise as lw
from benchmarks import kernels


def build(kernel):
    return lw.elementwise(getattr(kernels, kernel))
