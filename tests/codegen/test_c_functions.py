"""Functions and their gradients give in C++ what the native backend gives."""

import math

import numpy as np

import c_programs
import loopwise as lw
from benchmarks import kernels
from c_programs import needs_compiler, pairs_for
from examples import plasticity
from loopwise import random, special, xp

pytestmark = needs_compiler

GENERATOR = np.random.default_rng(0)
TABLE = np.array([0.5, -np.inf, np.nan, 1e-320, -0.0, 3.0])
FLAGS = np.array([True, False, True, True, False, False])
HALVES = np.linspace(-2, 2, 6, dtype=np.float16)
WIDE = np.array([-(2**63), 2**63 - 1, 0, -1, 1, 5])


def _uniform(*shape, dtype=np.float64):
    return GENERATOR.uniform(0.1, 0.9, (6, *shape)).astype(dtype)


def _assert_agree(pairs, flags, tolerance):
    outcomes = c_programs.run([pair.job for pair in pairs], flags)
    for pair, outcome in zip(pairs, outcomes, strict=True):
        c_programs.assert_agree(pair, outcome, tolerance)
    return outcomes


@lw.elementwise
def rotating(a, b, c, trips):
    """Its derivative's loop is one that GCC 12 hangs on, if that is written in the plain way."""
    for _ in range(trips):
        a, b, c = b, c, a
    return a, b, c


@lw.elementwise
def piecewise(x):
    """Its inner branches set the outermost one's variables: all of them, some, or one twice."""
    y = z = x
    if x < 0.2:
        y = math.exp(x)
    elif x < 0.4:
        pass
    elif x < 0.6:
        y = z = math.sin(x) if x < 0.5 else math.cos(x)
    elif x < 0.8:
        z = math.log(x)
        if x < 0.7:
            y = math.tanh(z)
    return y, z


def test_kernels():
    pairs = pairs_for(lw.elementwise(kernels.kepler), _uniform(), _uniform())
    pairs += pairs_for(lw.elementwise(kernels.cel), *(_uniform() for _ in range(4)))
    pairs += pairs_for(plasticity.update, *plasticity.random_points(GENERATOR, 12))
    quick = lw.elementwise(lambda x: x**2.5 / (1 + x) + math.exp(x), fast_math=True)
    pairs += pairs_for(quick, _uniform())
    pairs += pairs_for(lw.elementwise(lambda x: special.ndtri(x) + math.lgamma(x)), _uniform())
    pairs += pairs_for(rotating, _uniform(), _uniform(), _uniform(), np.arange(6))
    pairs += pairs_for(piecewise, np.linspace(0.05, 0.95, 10))
    _assert_agree(pairs, "-O3", 1e-11)


@lw.elementwise
def failing(x, n):
    if x == 2:
        raise ValueError(f'a "bad" x ??/ */ of {x:.2f},\nwith größe {{n}} = {n} \\')
    return int(x) + TABLE[n]


@lw.elementwise(on_error="nan", max_steps=3)
def recovering(x):
    while x > 1:
        x /= 2
    return x


@lw.elementwise
def tables(n):
    return TABLE[n], FLAGS[n], HALVES[n], WIDE[n], np.array([1, 2**64 - 1], np.uint64)[n % 2]


@lw.elementwise
def drawing(x, key):
    return x * random.uniform() + random.uniform(key=key)


@lw.blockwise("(n),(m),(k)")
def buffers(x, empty, mask):
    """Arrays of several dtypes, which come and go."""
    order = xp.argsort(x)
    running = xp.cumulative_sum(x[order])
    for n in range(1, len(x)):
        running[n - 1], running[n] = running[n], running[n - 1]
    return xp.where(mask, running, xp.sum(empty)), xp.sort(order * 3), running > 9, empty * 2


def test_control_failures_and_memory_under_the_sanitizers():
    x, n = np.array([1.5, 2, np.nan, -np.inf, 1e300, 0]), np.array([0, 1, 2, 3, 4, 6])
    pairs = pairs_for(failing, x, n)
    pairs += pairs_for(recovering, x) + pairs_for(recovering.attempt, x)
    pairs += pairs_for(lw.elementwise(lambda x: recovering(x) + int(x)), x)
    pairs += pairs_for(lw.elementwise(lambda n: (0.0 - n, -float(n) + 0.0)), n)  # never -0.0
    pairs += pairs_for(tables, np.arange(6), baked=("TABLE", "FLAGS", "HALVES", "WIDE"))
    pairs += pairs_for(drawing, _uniform(), random.key(n))
    pairs += pairs_for(lw.elementwise(lambda x, keep: x * x if keep else x), HALVES, FLAGS)
    pairs += pairs_for(buffers, _uniform(150), _uniform(0), _uniform(150) > 0.5)
    first, *_ = _assert_agree(pairs, "-O0 -fsanitize=address,undefined", 0)
    kinds = [error and error[0] for error in first.errors]
    assert kinds == [None, ValueError, ValueError, OverflowError, OverflowError, IndexError]


def test_linear_algebra_runs_its_own_bodies():
    @lw.jit
    def solved(a, b):
        return xp.linalg.solve(a @ a.T + xp.eye(len(a)), b)

    a, b = _uniform(40, 40)[0], _uniform(40)[0]
    value, pullback = pairs_for(solved, a, b)
    outcome, _ = _assert_agree([value, pullback], "-O1", 1e-10)
    np.testing.assert_allclose(outcome.results[0][0], np.linalg.solve(a @ a.T + np.eye(40), b))


def test_totals_are_added_to_and_any_nonzero_byte_is_true():
    x, keep = _uniform(dtype=np.float32), np.array([0, 1, 2, 128, 255, 0], np.uint8)
    gated = lw.elementwise(lambda x, keep: (x * keep, keep))
    value, pullback = (pair.job for pair in pairs_for(gated, x, keep != 0))
    columns = [x, keep.view(bool), np.full(6, 3, np.float32)]
    jobs = value._replace(columns=columns[:2]), pullback._replace(columns=columns, totals_from=0.1)
    values, gradients = c_programs.run(jobs, "-O2")
    np.testing.assert_array_equal(values.results[0], np.where(keep, x, 0))
    np.testing.assert_array_equal(values.results[1].view(np.uint8), np.minimum(keep, 1))
    np.testing.assert_array_equal(gradients.results[0], np.where(keep, 3.0, 0) + 0.1, strict=True)
