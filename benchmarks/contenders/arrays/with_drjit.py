"""A symbolic loop with a lane for each series, and NumPy arrays in and out."""

import drjit as dr
from drjit.llvm import Float64, UInt32

from benchmarks.contenders import with_drjit  # noqa: F401  (it checks for LLVM, and sets flags)
from examples.scan import DECAY


@dr.syntax
def _scan(x, count, length):
    states = dr.empty(Float64, count * length)
    position = dr.arange(UInt32, count) * length
    end, s = position + length, dr.zeros(Float64, count)
    while dr.hint(position < end, exclude=[x, states]):
        s = dr.tanh(DECAY * s + dr.gather(Float64, x, position))
        dr.scatter(states, s, position)
        position += 1
    return states


def scan(x):
    frozen = dr.freeze(_scan)
    return lambda: (frozen(Float64(x.ravel()), *x.shape).numpy().reshape(x.shape),)
