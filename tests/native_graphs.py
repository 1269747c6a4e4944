"""Runs a hand-built graph as native code, and in the plain interpreter."""

import numpy as np

import graphs
from loopwise._backends.kernel import Kernel
from loopwise._backends.native import target
from loopwise._options import Options


def kernel_of(region, *, shared=(), summed_to=None, **options):
    usually_shared = tuple(n in shared for n in range(len(region.params)))
    summed_to = summed_to or (None,) * len(region.results)
    options = Options(backend="native", **options)
    return Kernel("graph", region, options, target.current(), (), usually_shared, summed_to)


def unbatched(region, inputs):
    return kernel_of(region, shared=range(len(inputs))).run([np.asarray(x) for x in inputs])


def assert_right_in_every_mode(region, inputs, rtol=1e-12):
    """`inputs` have one batch dimension. An element must have the same bits when it is alone."""
    with np.errstate(all="ignore"):
        rows = [graphs.evaluate(region, [x[n] for x in inputs]) for n in range(len(inputs[0]))]
    batched, alone = kernel_of(region).run(inputs), unbatched(region, [x[-1] for x in inputs])
    for actual, expected, last in zip(batched, zip(*rows, strict=True), alone, strict=True):
        np.testing.assert_allclose(actual, np.array(expected), rtol=rtol, atol=rtol)
        np.testing.assert_array_equal(actual[-1], last, strict=True)
