"""The backends that are an array library, against the plain interpreter of graphs."""

import array_api_strict
import numpy as np
import pytest

import graphs
from graphs import CASES, floats, number
from loopwise._backends.eager.engine import EagerEngine
from loopwise._backends.eager.library import NumpyLibrary
from loopwise._backends.eager.standard import StandardLibrary
from loopwise._backends.kernel import Kernel
from loopwise._backends.native import target
from loopwise._errors import Location
from loopwise._ir.graph import TRUE
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import Call, Check, Failure
from loopwise._ir.types import INT64, STORED, FLOAT16, Type
from loopwise._options import Options
from loopwise._trace import shaping
from loopwise._trace.builder import active, emit
from loopwise._transforms.structures import (
    branch,
    closed_region,
    integer,
    loop,
    mapped,
    region_of,
    repeat,
)

BACKENDS = ["numpy", "torch", "standard", "jax"]


def run(backend, region, inputs, summed_to=None):
    options = Options(backend="numpy" if backend == "standard" else backend)
    summed_to = summed_to or (None,) * len(region.results)
    shared = (True,) * len(region.params)
    kernel = Kernel("graph", region, options, target.current(), (), shared, summed_to)
    before = [x.copy() for x in inputs]
    if backend == "standard":
        library = StandardLibrary(array_api_strict, array_api_strict.Device("CPU_DEVICE"))
        outputs = [np.from_dlpack(x) for x in kernel.evaluate(EagerEngine(library), inputs)]
    else:
        outputs = kernel.run(inputs)
    np.testing.assert_equal(inputs, before)
    return outputs


def each_element(region, inputs, size):
    pairs = [(x, x.ndim > len(p.type.shape)) for x, p in zip(inputs, region.params, strict=True)]
    for at in range(size):
        yield [x[at] if is_batched else x for x, is_batched in pairs]


def assert_agrees(backend, region, inputs, size=None):
    if size is None:
        expected = graphs.evaluate(region, inputs)
    else:
        rows = [graphs.evaluate(region, own) for own in each_element(region, inputs, size)]
        expected = [np.stack(column) for column in zip(*rows, strict=True)]
    for actual, wanted in zip(run(backend, region, inputs), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-11, 1e-13, strict=True)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("backend", BACKENDS)
def test_any_of_the_inputs_may_be_batched(backend, name):
    region, rng = CASES[name], np.random.default_rng(0)
    shared, batched = graphs.random_inputs(region, rng), graphs.random_inputs(region, rng, (5,))
    assert_agrees(backend, region, shared)
    assert_agrees(backend, region, batched, 5)
    if len(shared) > 1 and name.endswith(" 3"):
        for n in range(len(shared)):
            assert_agrees(backend, region, [*shared[:n], batched[n], *shared[n + 1 :]], 5)
