import math

import numpy as np
import pytest

import loopwise as lw
from loopwise._backends.native import strategies
from loopwise._codegen.lowering import expand
from loopwise._ir.ops.structured import Loop
from support import assert_matches_python


def inside_loops(function, *args):
    """The names of the primitives in the innermost loop."""
    program = expand(function.explain(*args)._executable._lower().program.body)
    loop = [node for node in program.walk() if isinstance(node, Loop)][-1]
    return [node.primitive.name for node in loop.body.walk() if hasattr(node, "primitive")]


def relax(x, rate):
    while x > 1:
        x *= math.exp(-rate) / (1 + rate)
        if x > 4:
            x -= math.sqrt(rate) + 1 / rate
    return x


def nested(x, n):
    total = 0.0
    for i in range(n):
        for _ in range(i):
            total += math.sqrt(x + i) * total / 8 + math.sqrt(x)
    return total


def test_invariant_work_leaves_the_loop_and_its_arms():
    names = inside_loops(lw.elementwise(relax), [9.0], [0.5])
    assert not {"fma", "divide", "sqrt"} & set(names)
    x = np.linspace(-3, 40, 99)
    assert_matches_python(relax, x, x % 1 + 0.1, backend="native", rtol=1e-12)


def test_work_leaves_each_loop_that_it_can():
    assert "sqrt" not in inside_loops(lw.elementwise(nested), [1.0], [3])
    assert_matches_python(nested, np.linspace(0, 3, 40), np.arange(40) % 7 - 1, backend="native")


def newton(m, e):
    x = m
    while abs(x - math.sqrt(e) * math.sin(x) - m) > 1e-12:
        x -= (x - math.sqrt(e) * math.sin(x) - m) / (1 - math.sqrt(e) * math.cos(x))
    return x


@lw.elementwise
def kepler(m, e):
    x, step = m, 1.0
    while abs(step) > 1e-12:
        step = (x - e * math.sin(x) - m) / (1 - e * math.cos(x))
        x -= step
    return x


def window(a, b, n):
    """Each root is wanted on three trips running."""
    c, total = a + b, 0.0
    for k in range(n):
        total += math.sqrt(a) - math.sqrt(b) * math.sqrt(c)
        a, b, c = b, c, total * total + k
    return total, a


def test_what_the_test_computed_is_not_computed_again():
    m, e = np.linspace(0, 6, 50), np.linspace(0, 0.5, 50)
    assert inside_loops(lw.elementwise(newton), m, e).count("fma") == inside_loops(
        kepler, m, e
    ).count("fma")
    assert_matches_python(newton, m, e, backend="native", rtol=1e-11)


def test_value_is_carried_over_several_trips():
    a, n = np.linspace(0, 2, 30), np.arange(30) % 5
    assert inside_loops(lw.elementwise(window), a, a, n).count("sqrt") == 1
    assert_matches_python(window, a, a[::-1], n, backend="native")


def test_check_stays_in_a_loop_that_takes_no_trips():
    @lw.elementwise
    def f(n, d):
        total = 0
        for k in range(n):
            total += k + 100 // d
        return total

    assert f([0, 2], [0, 7]).tolist() == [0, 29]
    with pytest.raises(ZeroDivisionError):
        f([0, 2], [7, 0])


def test_entry_that_the_loop_writes_is_read_again():
    def f(row):
        own = row.copy()
        for k in range(300):
            own[k % 200] += math.sqrt(own[3]) + math.sqrt(row[5])
        return own

    rows = np.random.default_rng(0).random((9, 200))
    np.testing.assert_array_equal(lw.blockwise("(n)->(n)")(f)(rows), [f(row) for row in rows])


@pytest.mark.parametrize("strategy", strategies.NAMES)
@pytest.mark.parametrize("trips", [5, np.arange(1003) % 3])
def test_hoisted_index_is_in_range_in_idle_lanes(strategy, trips):
    table, far = np.arange(200.0), 10**12

    def f(x, n, trips):
        total = 0.0
        for t in range(trips):
            k = np.minimum(np.maximum(3 * n, far), far + 100)
            weight = math.exp(math.exp(math.sin(x + k * 1e-12))) if x > 0.5 else x
            total += weight * table[k - far + t % 3]
        return total

    x, n = np.linspace(0, 1, 1003), far // 3 + np.arange(1003) % 50
    with strategies.forced(strategy):
        actual = lw.elementwise(f)(x, n, trips)
    np.testing.assert_allclose(actual, [f(*each) for each in np.broadcast(x, n, trips)], rtol=1e-14)


def test_a_shared_matrix_is_given_to_the_lanes_before_the_loop():
    @lw.blockwise("(4),(4,4)->(4)")
    def powers(x, m):
        for _ in range(1000):
            x = m @ x
        return x

    x, m = np.arange(400.0).reshape(100, 4), np.roll(np.diag([2, -1, 0.25, -2]), 1, 0)
    np.testing.assert_array_equal(powers(x, m), x @ np.linalg.matrix_power(m, 1000).T)
    (trip,) = (block for block in powers.explain(x, m).llvm.split("\n\n") if "fmul <" in block)
    assert "insertelement" not in trip
