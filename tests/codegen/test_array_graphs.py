"""Hand-built array graphs, against the plain interpreter."""

import numpy as np
import pytest

import graphs
from loopwise._backends.native.target import Target, compiling_for, host
from loopwise._ir.ops import arrays
from loopwise._ir.types import Type
from loopwise._trace import shaping
from loopwise._transforms.structures import closed_region
from native_graphs import assert_right_in_every_mode, kernel_of, unbatched
from support import AARCH64, RUNNABLE_TARGETS


def inputs_for(region, size=11):
    return graphs.random_inputs(region, np.random.default_rng(0), (size,))


@pytest.mark.parametrize("name", graphs.CASES)
def test_cases(name):
    assert_right_in_every_mode(graphs.CASES[name], inputs_for(graphs.CASES[name]))


@pytest.mark.parametrize("name", ["reductions, 150", "inner map, 150", "windows, 3", "swaps, 150"])
def test_other_cpus(name):
    region = graphs.CASES[name]
    inputs = inputs_for(region)
    expected = kernel_of(region).run(inputs)
    for target in RUNNABLE_TARGETS:
        with compiling_for(target):
            for actual, wanted in zip(kernel_of(region).run(inputs), expected, strict=True):
                np.testing.assert_array_equal(actual, wanted)
    wide = [Target(host().triple, "x86-64-v4", "+avx512f")] if RUNNABLE_TARGETS else []
    for target in (AARCH64, *wide):
        with compiling_for(target):
            variant = kernel_of(region).variant([x.ndim for x in inputs])
            assert "body" in variant.executable.listing("asm")


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f4"])
@pytest.mark.parametrize("shape", [(2, 3), (3, 1100), (300, 9)])
def test_reductions_of_every_kind_of_dtype(dtype, shape):
    reductions = arrays.REDUCTIONS[dtype == "?" :]

    def reduced(x):
        return [shaping.reduce(each, x, [axis]) for each in reductions for axis in (0, 1)]

    x = np.random.default_rng(0).integers(0, 100, (9, *shape)).astype(dtype)
    assert_right_in_every_mode(closed_region([Type(x.dtype, shape)], reduced), [x], rtol=0)


@pytest.mark.parametrize("size", [1, 9])
@pytest.mark.parametrize("positions", [[0], [39], [17, 18, 33]])
def test_inner_map_reports_its_first_failure(size, positions):
    x = np.ones((size, 40))
    x[size // 2 :, positions] = 2 + np.array(positions)
    with pytest.raises(ValueError, match=rf"^{2.0 + positions[0]}") as caught:
        kernel_of(graphs.CHECKED_MAP).run([x])
    assert caught.value.index == (size // 2,)
    with pytest.raises(ValueError, match=rf"^{2.0 + positions[0]}"):
        unbatched(graphs.CHECKED_MAP, [x[-1]])
