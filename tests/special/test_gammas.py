"""The gamma family: derivatives, the far tails, and the seams between methods."""

import functools
import math
import os

import mpmath
import numpy as np
import pytest
import scipy.special

import loopwise as lw
from loopwise.special import digamma, gammainc, gammaincc, gammaincinv

from . import accuracy

IS_LONG = "LOOPWISE_TEST_SAMPLES" in os.environ
ORDERS = [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2), (0, 3), (3, 0)]
ORDERS += [(4, 0), (2, 1), (1, 2), (3, 1), (2, 2), (1, 3), (0, 4)] * IS_LONG
POINTS = [
    *[(1, 1), (2, 2.5), (3, 30), (5, 5), (40, 300)],  # the continued fraction ends early
    *[(1, 1e-30), (2, 1e-30), (3, 1e-5)],  # powers of 1 / x cancel
    *[(1, 0.5), (0.5, 0.5), (1e-10, 0.3), (1e-10, 1), (0.3, 1.01), (0.9, 600)],
    *[(11.9, 11.8), (12, 12), (12, 3.73), (12, 3.7), (12, 28.1), (12, 28.3)],
    *[(300, 100), (900, 270), (900, 910)],
]


@functools.cache
def partial(function, in_first, in_second=0):
    for argument in [0] * in_first + [1] * in_second:
        function = lw.grad(function, argument)
    # These programs are long, and NumPy needs no machine code for them.
    return function.with_options(backend="numpy") if in_first + in_second > 1 else function


def exact_partial(a, x, in_a, in_x):
    def density(a, x):
        return x ** (a - 1) * mpmath.exp(-x) * mpmath.rgamma(a)

    def varying(b):
        if x > a:
            return -mpmath.gammainc(b, x, regularized=True)
        return mpmath.gammainc(b, 0, x, regularized=True)

    with mpmath.workdps(60 if in_x else 25):
        a, x = mpmath.mpf(a), mpmath.mpf(x)
        if in_x:
            return float(mpmath.diff(density, (a, x), (in_a, in_x - 1)))
        return float(mpmath.diff(varying, a, in_a, h=1e-12))


@pytest.mark.parametrize(("in_a", "in_x"), ORDERS)
def test_derivatives_of_gammainc(in_a, in_x):
    function = partial(gammainc, in_a, in_x)
    expected = [exact_partial(*point, in_a, in_x) for point in POINTS]
    tolerance = 1e-11 if in_a > 1 else 2e-14  # the even ones in `a` change sign next to x = a
    np.testing.assert_allclose(function(*np.transpose(POINTS)), expected, tolerance)

    a = np.array([0.5, 1, 1.5, 2, 2.5, 3, 4, 9])
    limits = [exact_partial(each, 1e-40, in_a, in_x) for each in a]
    limits = [math.copysign(math.inf, y) if abs(y) > 50 else round(y) for y in limits]
    np.testing.assert_array_equal(function(a, 0 * a), limits)

    a, x = np.array([[2, np.inf, 1e300, 2, -1, 2, np.nan], [np.inf, 2, 0.5, 1e308, 2, -1, 2]])
    np.testing.assert_array_equal(function(a, x), [0] * 4 + [np.nan] * 3)


def test_gradient_of_gammaincc_for_no_shape_and_huge_ones():
    gradient = lw.grad(gammaincc, (0, 1)).with_options(backend="numpy")
    in_a, in_x = gradient(np.array([0, 0, 1e30, 1e300]), np.array([0.5, 2, 1e30, 1e300]))
    normal = np.array([1e-15, 1e-150]) / math.sqrt(2 * math.pi)
    np.testing.assert_allclose(in_a, [*scipy.special.exp1([0.5, 2]), *normal], 1e-14)
    np.testing.assert_allclose(in_x, [0, 0, *-normal], 1e-14)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc", "digamma"])
def test_accuracy_also_where_scipy_loses_digits(name):
    case = accuracy.cases()[name]
    assert accuracy.errors(case, accuracy.points(case), [case.ours]).max() < 2e-15


def test_methods_agree_across_their_seams():
    """Q(a + 1, x) = Q(a, x) + x**a exp(-x) / gamma(a + 1), and the like for P (DLMF 8.8.5)."""
    generator = np.random.default_rng(0)
    a = generator.integers(1, 30 * 64, 100_000) / 64
    x = a * 10 ** generator.uniform(-1, 1, a.size)
    step = x**a * np.exp(-x) / scipy.special.gamma(a + 1)
    np.testing.assert_allclose(gammaincc(a + 1, x), gammaincc(a, x) + step, 4e-15)
    np.testing.assert_allclose(gammainc(a, x), gammainc(a + 1, x) + step, 4e-15)


def test_the_inverse_brackets_its_root_everywhere():
    generator, size = np.random.default_rng(0), 100_000
    a = 10 ** (generator.uniform(-1, 1, size) * generator.choice([1, 4, 40, 300], size))
    small = 0.5 * 10 ** -(generator.uniform(0, 1, size) * generator.choice([1, 15, 300], size))
    is_upper = (small > 1e-16) & (generator.uniform(size=size) < 0.5)
    y = np.where(is_upper, 1 - small, small)
    x, margin = gammaincinv(a, y), 4e-15 * np.clip(1 / a, 1, 300)
    below, above = np.maximum(x * (1 - margin) - 1e-322, 0), x * (1 + margin) + 1e-322
    by_lower = (gammainc(a, below) <= y) & (y <= gammainc(a, above))
    by_upper = (gammaincc(a, below) >= 1 - y) & (1 - y >= gammaincc(a, above))
    is_right = np.where(is_upper, by_upper, by_lower)
    assert is_right.all(), (a[~is_right], y[~is_right])


@pytest.mark.parametrize(
    ("in_a", "in_y"), [(1, 0), (0, 1), (0, 2), *[(2, 0), (1, 1), (3, 0), (0, 4), (2, 2)] * IS_LONG]
)
def test_derivatives_of_gammaincinv(in_a, in_y):
    def inverse(a, y):
        x = mpmath.mpf(scipy.special.gammaincinv(float(a), float(y)))
        for _ in range(8):
            error = mpmath.gammainc(a, 0, x, regularized=True) - y
            x -= error * mpmath.gamma(a) * mpmath.exp(x) / x ** (a - 1)
        return x

    points = [(1, 0.5), (0.1, 0.3), (2, 1e-9), (3, 1 - 1e-9), (30, 0.4), (1, 0.99), (0.1, 0.01)]
    with mpmath.workdps(25):
        expected = [float(mpmath.diff(inverse, point, (in_a, in_y))) for point in points]
    found = partial(gammaincinv, in_a, in_y)(*np.transpose(points))
    np.testing.assert_allclose(found, expected, 1e-13 * 10.0 ** (in_a + in_y - 1))


def test_derivatives_of_gammaincinv_where_its_value_is_too_coarse_to_go_by():
    a, y = np.array([[0.25, 0.5, 0.5, 1, 2, 1e40], [0, 0, 1e-200, 0, 0, 0.3]])
    z = scipy.special.ndtri(0.3)
    steep = 1e20 * math.sqrt(2 * math.pi) * math.exp(z * z / 2)
    expected = {
        (1, 0): [0, 0, 0, 0, 0, 1],
        (0, 1): [0, 0, math.pi / 2 * 1e-200, 1, np.inf, steep],
        (0, 2): [0, math.pi / 2, math.pi / 2, 1, -np.inf, z * steep**2 / 1e20],
    }
    for orders, values in expected.items():
        np.testing.assert_allclose(partial(gammaincinv, *orders)(a, y), values, 1e-14)


@pytest.mark.parametrize("order", [1, 2, 3, 4, 8])
def test_derivatives_of_digamma(order):
    x = [1e-9, 0.5, 1, 1.4616321449683622, 10.9, 11, 14, 18, 1e9, -1e-9, -0.25, -0.5, -7.5, -20.1]
    with mpmath.workdps(40):
        expected = [float(mpmath.psi(order, each)) for each in x]
    np.testing.assert_allclose(partial(digamma, order)(x), expected, 4e-15)
    if order == 2:
        np.testing.assert_allclose(partial(digamma, order)(np.float32(x)), expected, 2e-5)
