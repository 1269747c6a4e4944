"""`jvp` and `vjp` on whole calls: broadcast arguments, shared ones and tables."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import loopwise as lw
from array_cases import differences
from derivative_cases import kepler
from support import peak_bytes


def horner(x, coefficients):
    total = 0.0
    for c in coefficients:
        total = total * x + c
    return total


def interpolate(x, knots):
    i = int(x)
    return knots[i] + (x - i) * (knots[i + 1] - knots[i])


def relax(x, rates):
    """Loads far more often than the table is long, and a different number of times for each x."""
    for k in range(int(20 * x)):
        x += 0.01 * math.sin(rates[k % 2, 1] * x) + 0.01 * rates[0, 0]
    return x


def test_broadcast_arguments_get_summed_gradients(backend):
    M, e = np.linspace(0.1, 3, 12).reshape(4, 1, 3), np.linspace(0.1, 0.8, 5).reshape(5, 1)
    weights = np.random.default_rng(0).normal(size=(4, 5, 3))
    E, pullback = lw.vjp(kepler.with_options(backend=backend), M, e)
    in_M, in_e = pullback(weights)
    slope = weights / (1 - e * np.cos(E))
    np.testing.assert_allclose(in_M, slope.sum(1, keepdims=True))
    np.testing.assert_allclose(in_e, (slope * np.sin(E)).sum((0, 2))[:, None])
    np.testing.assert_allclose(lw.jvp(kepler, (M, e), (1.0, None))[1], slope / weights)


@pytest.mark.parametrize(
    ("function", "shape"),
    [(horner, (5,)), (interpolate, (4,)), (interpolate, (90,)), (relax, (2, 2))],
)
def test_gradient_of_a_table(function, shape, backend):
    generator = np.random.default_rng(0)
    x, weights = generator.uniform(0, 2.9, 37), generator.normal(size=37)
    table, direction = generator.normal(size=(2, *shape))
    f = lw.elementwise(function, shared=function.__code__.co_varnames[1], backend=backend)
    expected = differences(
        lambda t: sum(w * function(v, t) for v, w in zip(x, weights, strict=True)), table
    )
    for given in (table, table.tolist()) if table.ndim == 1 else (table,):
        np.testing.assert_allclose(lw.vjp(f, x, given)[1](weights)[1], expected, atol=1e-7)
    change = lw.jvp(f, (x, table), (None, direction))[1]
    assert change @ weights == pytest.approx((expected * direction).sum(), abs=1e-6)


def test_reverse_pass_keeps_to_the_forward_path(backend):
    def f(xs):
        total = 0.0
        for v in xs:
            total += v * v
            if v > 1.5:
                break
        return total

    f, xs = lw.elementwise(f, shared="xs", backend=backend), np.array([1.0, 2.0, 3.0])
    assert lw.vjp(f, xs)[1](1.0)[0].tolist() == lw.grad(f)(xs).tolist() == [2, 4, 0]


def test_same_bits_for_any_thread_count():
    x, knots = np.random.default_rng(0).uniform(0, 9, 300_001), np.arange(11.0) ** 2
    f = lw.elementwise(lambda x, k, knots: math.sin(k * interpolate(x, knots)), shared="knots")
    results = [lw.vjp(f.with_options(threads=n), x, 0.3, knots)[1](x)[1:] for n in (1, 2, 7)]
    np.testing.assert_equal(results[1:], results[:1] * 2)


def test_large_table_does_not_take_batch_times_table_memory():
    x, knots = np.linspace(0, 9998, 20_000), np.arange(10_000.0)
    pullback = lw.vjp(lw.elementwise(interpolate, shared="knots"), x, knots)[1]
    assert pullback(1.0)[1].sum() == pytest.approx(x.size)
    assert peak_bytes(lambda: pullback(1.0)) < 20 * x.nbytes


def test_failed_element_makes_a_tables_gradient_nan_unless_its_cotangent_is_zero(backend):
    f = lw.elementwise(interpolate, shared="knots", on_error="nan", backend=backend)
    pullback = lw.vjp(f, np.array([0.25, 7.0]), np.ones(3))[1]
    assert np.isnan(pullback(1.0)[1]).all()
    assert pullback(np.array([1.0, 0.0]))[1].tolist() == [0.75, 0.25, 0]


def test_what_is_not_differentiated():
    def f(x, n, mode, pair, other, unused):
        return x**n + pair[-1] * pair[1] + 2 * other[1], n, mode

    f = lw.elementwise(f, shared=("pair", "other", "unused"), static="mode")
    pair = (1.0, 3.0)
    _, pullback = lw.vjp(f, 2.0, 3, 0.5, pair, pair, {"a": np.ones(2)})
    *gradients, unused = pullback((1.0, None, None))
    assert gradients == [12, None, None, (0, 6), (0, 2)] and unused["a"].tolist() == [0, 0]


def test_empty_batch():
    f = lw.elementwise(lambda x, k, knots: k * interpolate(x, knots), shared="knots")
    gradients = lw.vjp(f, np.ones(0), 2.0, np.ones(3))[1](np.ones(0))
    np.testing.assert_equal(gradients, (np.ones(0), 0, np.zeros(3)))


def test_property_of_a_shared_record_is_differentiated_in_its_fields():
    @dataclass
    class Disc:
        radius: float

        @property
        def area(self):
            return math.pi * self.radius**2

    f = lw.elementwise(lambda height, disc: height * disc.area, shared="disc")
    assert lw.vjp(f, np.array([1.0, 2.0]), Disc(0.5))[1](1.0)[1] == Disc(3 * math.pi)


def test_pullback_is_not_affected_by_later_writes():
    x = np.array([3.0])
    pullback = lw.vjp(lw.elementwise(lambda x: x * x), x)[1]
    x[0] = 5
    assert pullback(1.0)[0] == 6


@pytest.mark.parametrize("size", [3, 9])
@pytest.mark.parametrize("trips", [0, 2])
@pytest.mark.parametrize("is_mapped", [True, False])
def test_failed_element_leaves_the_gradients_of_the_others(size, trips, is_mapped, backend):
    @lw.elementwise(on_error="nan")
    def root(x):
        assert x > 0
        return np.sqrt(x)

    @lw.jit(backend=backend)
    def total(x, trips):
        x = root(x) if is_mapped else np.stack([root(each) for each in x])
        while trips > 0:
            x, trips = root(x * x), trips - 1
        return x.sum()

    x = np.array([-1.0, *range(1, size)])
    expected = [np.nan, *0.5 / np.sqrt(x[1:])]
    np.testing.assert_allclose(lw.grad(total)(x, np.array(trips)), expected, rtol=1e-14)
