"""Vectors of integers are divided and converted with floats, which must lose nothing."""

import numpy as np
import pytest

import loopwise as lw
from loopwise._backends.native.target import compiling_for, host
from support import RUNNABLE_TARGETS

TARGETS = pytest.mark.parametrize("target", [host(), *RUNNABLE_TARGETS], ids=lambda x: x.cpu)


def of_every_size(dtype):
    """Sorted by size, so that whole vectors lie on each side of any limit."""
    info, rng = np.iinfo(dtype), np.random.default_rng(5)
    sizes = [2**n + d for n in range(info.bits + 1) for d in (-1, 0, 1)]
    sizes += [int(2**n) for n in rng.uniform(0, info.bits, 60)]
    values = {x for size in sizes for x in (size, -size) if info.min <= x <= info.max}
    return np.array(sorted(values, key=abs), dtype)


@TARGETS
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8"])
def test_division(dtype, target):
    values = of_every_size(dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values[1:]))
    with compiling_for(target), np.errstate(over="ignore"):
        np.testing.assert_array_equal(lw.elementwise(lambda a, b: divmod(a, b))(a, b), divmod(a, b))


@TARGETS
def test_conversion_rounds_once(target):
    n = of_every_size("i8")
    n = np.concatenate([n, *(n + (n >> 53) + d for d in (-1, 0, 1))])  # around the ties
    with compiling_for(target):
        assert lw.elementwise(lambda n: n * 1.0)(n).tobytes() == n.astype(float).tobytes()
