"""Control flow, failures, arrays and derivatives mean in onnxruntime what they do in a call."""

import math

import numpy as np
import pytest

import loopwise as lw
from examples import kepler, plasticity
from generated.comparison import loaded
from loopwise import solve, special, xp

pytest.importorskip("onnxruntime")

from loopwise.onnx import export, load
from onnx_bridge.exporting import assert_agrees, exported, in_onnxruntime, operators

RANDOM = np.random.default_rng(0)
NAN = math.nan


def test_kepler():
    model = export(kepler.kepler, [1.0], [0.5])
    assert "Loop" in operators(model.graph)
    mean, e = RANDOM.uniform(0, 6, 200), RANDOM.uniform(0, 0.9, 200)
    (anomaly,) = in_onnxruntime(model)(mean, e)
    np.testing.assert_allclose(anomaly - e * np.sin(anomaly), mean, atol=1e-12)
    (slope,) = exported(lw.grad(kepler.kepler), [1.0], [0.5])(mean, e)
    np.testing.assert_allclose(slope, 1 / (1 - e * np.cos(anomaly)), 1e-9)


def test_plasticity_and_its_tangent():
    calls = [plasticity.random_points(RANDOM, size) for size in (1, 30, 0)]
    assert_agrees(plasticity.update_with_tangent, *calls, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize("name", ["ellipk", "elliprf", "betainc"])
def test_special_functions(name):
    reference = getattr(pytest.importorskip("scipy.special"), name)
    args = RANDOM.uniform(0.01, 0.99, (reference.nin, 40))
    (actual,) = exported(getattr(special, name), *args[:, :1])(*args)
    np.testing.assert_allclose(actual, reference(*args), 1e-12)


def test_solver_and_its_derivative():
    @lw.elementwise
    def cube_root(a):
        return solve.find_root(lambda x: x**3 - a, 0.0, 4.0).x

    root, slope = exported(lw.value_and_grad(cube_root), [1.0])([8.0, 100.0, 27.0])
    np.testing.assert_allclose([root, slope], [[2, NAN, 3], [1 / 12, NAN, 1 / 27]], 1e-10)


def with_else(x):
    while x < 3:
        x += 1
    else:
        x += 10
    return x


def unbound(x):
    if x > 0:
        y = x
    return y


def factorial(n):
    product = 1
    for k in range(1, n + 1):
        product *= k
    return product


def hangs_if_untaken(x):
    if x > 0:
        while x < 1:
            x *= 2
    return x


def hangs_if_failed(x):
    assert x > 0
    while x < 1:
        x *= 2
    return x


def fails_if_finished(y):
    while y > 2:
        assert y > 2
        y -= 1
    return y


def halvings(x):
    count = 0
    while x:
        x, count = x / 2, count + 1
    return count


def squares(y):
    while y < 100:
        y = y * y
    return y


def logarithms(y):
    while y > 1:
        y = math.log(y)
    return y


def root_above_one(x):
    return x if x < 1 else math.sqrt(x)


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        (with_else, [0, 5], [13, 15]),
        (unbound, [1.0, -1.0], [1, NAN]),
        (factorial, [5, 21, 0], [120, 0, 1]),
        (hangs_if_untaken, [0, 0.25], [0, 1]),
        (hangs_if_failed, [0, 0.25], [NAN, 1]),
        (fails_if_finished, [0, 4], [0, 2]),
        (halvings, [1.0, 0.0], [1075, 0]),
        (lambda b: -7 // b, [2, 0, -1], [-4, 0, 7]),
        (lambda i: np.array([1.0, 2.0, 3.0])[i], [2, 3, -3, 2**62], [3, NAN, 1, NAN]),
        (lw.grad(squares), [2.0, 200.0], [1024, 1]),
        (lw.grad(lw.grad(squares)), [2.0, 200.0], [3584, 0]),
    ],
)
def test_small_cases(function, given, expected):
    run = exported(lw.elementwise(function, max_steps=None), np.array(given)[:1])
    np.testing.assert_array_equal(run(given)[0], expected)
    assert run(np.array(given)[:0])[0].shape == (0,)


@pytest.mark.parametrize(
    ("function", "given", "slopes"),
    [
        (logarithms, [0.0, 10.0], [1, 0.1 / math.log(10)]),
        (root_above_one, [-1, 0, 4.0], [1, 1, 0.25]),
    ],
)
def test_masked_lanes_put_no_nan_in_the_derivatives_of_a_loaded_model(function, given, slopes):
    model = load(export(lw.elementwise(function), [2.0])).with_options(backend="numpy")
    x = np.array(given)
    np.testing.assert_allclose(lw.jvp(model, (x,), (np.ones_like(x),))[1], slopes)
    np.testing.assert_allclose(lw.vjp(model, x)[1](np.ones_like(x))[0], slopes)


def test_step_limit():
    run = exported(lw.elementwise(squares, max_steps=5), [2.0])
    np.testing.assert_array_equal(run([2.0, 1.0, NAN])[0], [256, NAN, NAN])


def test_no_elements_run_no_loop():
    @lw.elementwise(max_steps=None)
    def shared_loop(x, *, step):
        total = 0.0
        while total < 1:
            total += step
        return x + total

    assert exported(shared_loop, [1.0], step=0.5)(np.ones(0), 0.0)[0].shape == (0,)


def test_a_failure_stops_the_later_elements_of_an_inner_map():
    @lw.blockwise("(n)", max_steps=None)
    def doubled(v):
        def one(x):
            assert x >= 0
            while x < 1:
                x *= 2
            return x

        return lw.vmap(one)(v)

    run = exported(doubled, np.ones((1, 2)))
    np.testing.assert_array_equal(run([[-1, 0], [0.75, 3]])[0], [[NAN, NAN], [1.5, 3]])


def test_failures_are_caught_where_they_would_be():
    @lw.elementwise(on_error="raise")
    def strict(x):
        assert x != 2
        return x

    def entry(x):
        assert x != 1
        return strict(x)

    @lw.blockwise("(n)")
    def total(v):
        return lw.vmap(entry)(v).sum()

    @lw.blockwise("(n)")
    def guarded(v):
        value, ok = total.attempt(v)
        return value if ok else -1.0

    rows = [[3.0, 4.0], [1, 0], [0, 2], [1, 2], [2, 1]]
    np.testing.assert_array_equal(exported(guarded, [rows[0]])(rows)[0], [7, -1, NAN, -1, NAN])


def test_long_chains_of_arms_stay_within_protobufs_depth():
    arms = (
        f"    elif x < {n}:\n        assert x != {n - 0.5}\n        return {n} * x\n"
        for n in range(37)
    )
    with loaded(f"def chain(x):\n{''.join(arms)}    return -x\n".replace("elif", "if", 1)) as names:
        run = exported(names["chain"], 0.0)
    np.testing.assert_array_equal([run(x)[0] for x in (2.0, 34.0, 34.5, 50.0)], [6, 1190, NAN, -50])


@pytest.mark.parametrize("steps", [0, 3])
def test_scan_stacks(steps):
    @lw.blockwise("(n,2,2)")
    def sums(xs):
        return lw.scan(lambda c, x: (c + x, (c + x, x.sum())), np.zeros((2, 2)), xs)[1]

    xs = RANDOM.normal(size=(4, steps, 2, 2))
    stacked, scalars = exported(sums, xs[:1])(xs)
    np.testing.assert_array_equal(stacked, np.cumsum(xs, 1), strict=True)
    np.testing.assert_allclose(scalars, xs.sum((2, 3)), strict=True)


def test_windows():
    @lw.blockwise("(l,m,n),(k),()")
    def windows(a, at, i):
        b, c, d = a.copy(), a.copy(), a.copy()
        b[::-2, at, 1:] = a[:2, :, :2] * 2
        c[1:, i, ::2] += 1
        d[at, :, at[::-1]] = a[0, :, i]
        return b, c, d, a[at, 1::2, i], xp.at(a)[:, at, i].add(a[:, :, 0])

    a, at = RANDOM.normal(size=(5, 3, 4, 3)), RANDOM.integers(-3, 3, (5, 4))
    assert_agrees(windows, (a, at, at[:, 0]), (a[:0], at[:0], at[:0, 0]))
    assert_agrees(windows, (a, at[0], at[0, 0]), (a[:0], at[0], at[0, 0]))
    assert_agrees(windows, (a[0], at, at[0, 0]))


def test_routines():
    @lw.blockwise("(n,n),(n)")
    def routines(a, v):
        keys = np.where(v > 1, NAN, np.round(v))
        return np.linalg.solve(a, v), np.cumsum(v), np.argsort(keys, stable=True)

    a, v = RANDOM.normal(size=(3, 40, 40)), RANDOM.normal(size=(3, 40))
    assert_agrees(routines, (a[:1], v[:1]), (a, v), (a[:0], v[:0]), rtol=1e-8)


def test_sums_over_an_inner_map():
    def loss(w, table, xs):
        def term(x):
            return np.tanh(w @ x).sum() * table[int(abs(x[0]))] if x[1] > -1 else 0.0

        return lw.vmap(term)(xs).sum()

    w, table, xs = (
        RANDOM.normal(size=(16, 16)),
        RANDOM.normal(size=5),
        RANDOM.normal(size=(3, 9, 16)),
    )
    gradient = lw.grad(lw.blockwise("(m,n),(t),(k,n)")(loss), (0, 1))
    assert_agrees(gradient, (w, table, xs), (w, table, xs[:0]), atol=1e-13)
    assert_agrees(gradient, (w, table, xs[0]), atol=1e-13)


def test_scaled_products_keep_their_precision():
    a, b = RANDOM.normal(size=(2, 4, 20, 20))
    function = lw.blockwise("(n,n),(n,n)")(lambda a, b: ((a * 0.1) @ b, (b @ a) / 0.7))
    assert_agrees(function, (a, b), atol=1e-14)
