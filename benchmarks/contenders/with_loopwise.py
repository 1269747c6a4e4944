"""The plain Python kernels, with loopwise's default options."""

import loopwise as lw
from benchmarks import kernels


def build(kernel):
    return lw.elementwise(getattr(kernels, kernel))


def build_gradients(kernel):
    function = build(kernel)
    both = lw.value_and_grad(function, range(function.py_func.__code__.co_argcount))

    def call(*arrays):
        value, partials = both(*arrays)
        return [value, *partials]

    return {"loopwise": call}
