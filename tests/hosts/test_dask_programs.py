"""Hand-built graphs, generated programs and the functions of `xp`, on arrays cut at random.

The pieces run on the `numpy` backend, which compiles nothing. `make fuzz-dask` tries many more.
"""

import contextlib
import os
import warnings
import zlib

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

import graphs
import loopwise as lw
from generated import array_checks, array_oracle
from generated.array_programs import array_case
from loopwise import xp
from loopwise._backends.kernel import Kernel
from loopwise._backends.native import target
from loopwise._hosts.dask import whole
from loopwise._hosts.dask.whole import space
from loopwise._ir.ops import arrays
from loopwise._ir.types import INT64, Type
from loopwise._options import Options
from loopwise._trace.builder import emit
from loopwise._trace.functions import ELEMENTWISE
from loopwise._transforms.structures import closed_region
from loopwise._trees import flatten, map_leaves
from xp_cases import ROWS, examples, function_in

ROUNDS = int(os.environ.get("LOOPWISE_TEST_DASK_ROUNDS", 1))


@pytest.fixture(autouse=True)
def _small_arrays_count_as_large(monkeypatch):
    monkeypatch.setattr(space, "SMALL", 4)
    with dask.config.set(scheduler="synchronous"), lw.Environment(backend="numpy"):
        yield


def cut(x, rng):
    """Unevenly, and now and then with an empty chunk."""
    if not isinstance(x, np.ndarray):
        return x
    edges = [np.sort(rng.integers(0, size + 1, rng.integers(1, 3))) for size in x.shape]
    chunks = [np.diff([0, *own, size]).tolist() for own, size in zip(edges, x.shape, strict=True)]
    return da.from_array(x, tuple(map(tuple, chunks)))


def some_cut(inputs, rng):
    first = rng.integers(len(inputs))
    return [cut(x, rng) if n == first or rng.random() < 0.7 else x for n, x in enumerate(inputs)]


def assert_runs_like_the_oracle(region, inputs, rng):
    shared, summed_to = (True,) * len(inputs), (None,) * len(region.results)
    options = Options(backend="numpy")
    kernel = Kernel("graph", region, options, target.current(), (), shared, summed_to)
    results = whole.run(kernel, some_cut(inputs, rng))
    expected = graphs.evaluate(region, inputs)
    for lazy, actual, wanted in zip(results, dask.compute(*results), expected, strict=True):
        assert (lazy.shape, lazy.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(actual, wanted, 1e-11, strict=True)


@pytest.mark.parametrize("name", graphs.CASES)
def test_hand_built_graphs(name):
    region, rng = graphs.CASES[name], np.random.default_rng(0)
    for _ in range(ROUNDS):
        assert_runs_like_the_oracle(region, graphs.random_inputs(region, rng), rng)


def _random_key(shape, rng):
    def part(size):
        start, stop = sorted(rng.integers(0, size + 1, 2))
        taken = range(start, max(stop, start + 1), rng.integers(1, 4))[: size - start] or range(1)
        return taken[::-1] if rng.random() < 0.3 else taken

    return tuple(None if rng.random() < 0.4 else part(size) for size in shape)


@pytest.mark.parametrize("number", range(20 * ROUNDS))
def test_windows(number):
    """Indices repeat, broadcast, and lie out of range."""
    rng = np.random.default_rng(number)
    shape = tuple(rng.integers(2, 9, rng.integers(1, 4)).tolist())
    key, choices = _random_key(shape, rng), [(), (), (4,), (3, 1), (3, 4)]
    indices = [rng.integers(-1, 9, choices[rng.integers(5)]) for _ in range(key.count(None))]
    types = [Type(INT64, np.shape(index)) for index in indices]
    window = arrays.window_shape(graphs.floats(*shape), types, key)
    spread = tuple(size if rng.random() < 0.8 else 1 for size in window)[rng.integers(2) :]

    def body(x, values, *at):
        written = [emit(write, x, values, *at, key=key) for write in arrays.WRITES]
        return [emit(arrays.index, x, *at, key=key), *written]

    region = closed_region([graphs.floats(*shape), graphs.floats(*spread), *types], body)
    inputs = [rng.random(shape), rng.random(spread), *indices]
    assert_runs_like_the_oracle(region, list(map(np.asarray, inputs)), rng)


@pytest.mark.parametrize("number", range(4 * ROUNDS))
def test_generated_programs_and_their_gradients(number):
    case, rng = array_case(number), np.random.default_rng(number)
    case = case._replace(args=case.at(slice(2)))
    outcomes = array_oracle.outcomes(case)
    with array_checks.kernel_of(case) as kernel:

        def loss(x0, x1, x2, x3, table):
            return sum(xp.sum(result) for result in kernel(x0, x1, x2, x3, table)[:-1])

        for position, outcome in outcomes.items():
            *rows, table = array_checks.arguments(case, [position])
            args = [*(row[0] for row in rows), table]
            chunked = [cut(x, rng) for x in args]
            if not isinstance(outcome, array_oracle.Outcome):
                with pytest.raises(IndexError):
                    dask.compute(lw.jit(kernel)(*chunked))
                continue
            results = dask.compute(*lw.jit(kernel)(*chunked))
            array_checks.compare_values([np.asarray(x)[None] for x in results], [outcome])
            if position == 0:
                gradients = dask.compute(*lw.grad(loss, array_oracle.FLOAT_PLACES)(*chunked))
                pairs = zip(gradients, array_oracle.directions(case), strict=True)
                slope = sum(np.sum(gradient * step) for gradient, step in pairs)
                bound = outcome.tolerance(1) * sum(map(np.size, outcome.slopes))
                assert abs(slope - sum(map(np.sum, outcome.slopes))) <= bound


def _is_tested(name):
    """Dask itself runs some. The iterations that stand in for LAPACK take long to trace."""
    if name in ELEMENTWISE or name == "nonzero":
        return False
    return ROUNDS > 1 or not ROWS[name].is_slow_to_compile


@pytest.mark.parametrize("name", [*filter(_is_tested, ROWS)])
def test_functions_of_xp(name):
    row, function, rng = ROWS[name], function_in(xp, name), np.random.default_rng(0)

    @seed(zlib.crc32(name.encode()))
    @settings(
        max_examples=2 * ROUNDS,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(examples(name))
    def check(example):
        args, kwargs = map_leaves(lambda x: cut(x, rng), example)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            expected = function(*example[0], **example[1])
            results = map_leaves(np.asarray, function(*args, **kwargs))
        if row.properties:
            results, expected = (
                row.properties(x, *example[0], **example[1]) for x in (results, expected)
            )
        for actual, wanted in zip(flatten(results)[0], flatten(expected)[0], strict=True):
            wanted, error = np.asarray(wanted), 0
            with contextlib.suppress(ValueError):  # only floats have rounding errors
                error = 64 * np.finfo(wanted.dtype).eps
                error *= np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(actual, wanted, 0, error, strict=True)

    check()
