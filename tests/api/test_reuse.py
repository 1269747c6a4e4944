"""A compiled function that another calls many times."""

import numpy as np
from numpy.testing import assert_allclose

import loopwise as lw
from support import logged

TABLE = np.array([1.0, 2.0])


@lw.jit
def damped(x):
    while x.max() > 1:
        x = np.tanh(x)
    return {"x": x * TABLE}


@lw.jit
def bump(x, y):
    x[0] += 1
    return y.sum()


@lw.jit
def tail(x):
    return x[1:]


@lw.elementwise
def last_below(x):
    found = 0
    for k in range(3):
        found = k
    return x, found


def test_it_is_interpreted_once_for_each_type_signature(backend):
    def f(x, inner=damped):
        y = x.astype(np.float32)
        for _ in (1, 2, 3, 4):
            x, y = inner(x + 1)["x"], inner(y + 1)["x"].astype(np.float32)
        return x + y + inner(TABLE)["x"] + inner(x)["x"]

    x = np.array([0.5, -3.0])
    with logged("dispatch numpy.tanh") as once:
        lw.jit(damped.py_func).explain(x)
    with logged("dispatch numpy.tanh") as traces:
        result = lw.jit(f, backend=backend)(x)
    assert_allclose(result, f(x, damped.py_func), rtol=1e-6)
    assert 0 < len(traces) <= 3 * len(once)


def test_writes_and_views_still_reach_the_caller(backend):
    @lw.jit(backend=backend)
    def f(x, y):
        sums = bump(x, y), bump(x, y), bump(y, y)
        tail(x)[0], tail(y)[0] = 5, 6
        return sums, x, y

    sums, x, y = f(np.zeros(2), np.zeros(2))
    assert (sums, x.tolist(), y.tolist()) == ((0, 0, 1), [2, 5], [1, 6])


def test_a_loop_in_a_later_call_can_still_be_unrolled():
    @lw.elementwise
    def f(x):
        first = last_below(x)[1]
        return len("ab" * last_below(x + 1)[1]) + first

    assert f(1.0) == 6


@lw.custom_jvp
def straight_through(x):
    return np.floor(x)


@straight_through.defjvp
def _(primals, tangents):
    return straight_through(*primals), tangents[0]


@lw.jit(on_error="nan")
def coarse(x):
    assert x.sum() < 100
    return straight_through(x) * 2


def test_later_calls_keep_their_rules_and_failures(backend):
    def f(x):
        return coarse(coarse(coarse(x))).sum()

    with lw.Environment(backend=backend):
        value, slopes = lw.value_and_grad(f)(np.array([1.5, 2.5]))
        assert (value, slopes.tolist()) == (24, [8, 8])
        assert np.isnan(lw.jit(f)(np.array([20.0, 10.0])))
