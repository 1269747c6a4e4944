"""Derivatives of betainc and betaln, against differences taken at high precision."""

import itertools
import math

import mpmath
import numpy as np
import pytest

import loopwise as lw
from loopwise.special import betainc, betaln

from . import accuracy
from . import cases_betas as exact

INSIDE = [
    (2.0, 1.0, 0.5),  # the fraction ends at its first step
    (1.0, 1.0, 0.5),  # every seam at once
    (3.0, 4.0, 0.2),
    (4.0, 3.0, 0.9),
    (0.3, 2.0, 0.1),  # the series ends early
    (0.3, 0.6, 0.8),
    (2.5, 1e-9, 0.4),
    (1e-9, 2.5, 0.1),
    (1e-7, 1e-12, 0.3),
    (1.0, 3.5, 1e-12),
    (2.0, 0.5, 1e-20),
    (2.5, 2.0, 1 - 1e-12),
    (12.0, 45.5, 0.23),
    (40.0, 30.0, 0.01),
    (0.7, 1e12, 2e-12),
    (1e9, 3.5, 1 - 1e-8),
    (95.0, 140.0, 0.403),
    (101.0, 1e4, 0.01),
    (101.0, 1e4, 0.0099),
    (600.0, 900.0, 0.41),
    (600.0, 900.0, 0.3),
    (2e5, 3e9, 6.66e-5),
]
HUGE = [
    (1e-11, 1e207, 1.2e-207),
    (0.5, 1e250, 3e-251),
    (7.0, 1e200, 4e-200),
    (300.0, 1e200, 2.9e-198),
]
# Each further order doubles the time to compile.
PATHS = ["ab", "ax", "bbb", "xxx"]
if accuracy.SAMPLES >= 100:
    PATHS += ["aa", "bb", "xb", "xx", "aab", "xab", "bxx", "aabb", "bbbb", "axbx", "xxxx"]


def derivative(function, path):
    for name in path:
        function = lw.grad(function, "abx".index(name))
    return function


def expected(function, point, path):
    """Central differences, whose steps are far below each argument's own scale."""
    scales = [abs(x) for x in point[:2]] + [min(x, 1 - x) for x in point[2:]]
    with mpmath.workdps(40 + (2 + min(exact.spare_digits(*scales), 30)) * len(path)):

        def difference(at, rest):
            if not rest:
                return function(*at)
            n = "abx".index(rest[0])
            step = mpmath.ldexp(1, int(mpmath.log(scales[n], 2)) - 36)
            up, down = ([*at[:n], at[n] + sign * step, *at[n + 1 :]] for sign in (1, -1))
            return (difference(up, rest[1:]) - difference(down, rest[1:])) / (2 * step)

        return float(difference([mpmath.mpf(x) for x in point], path))


def columns(points):
    return np.array(points).T.copy()


gradient = lw.grad(betainc, (0, 1, 2))


def test_gradient_of_betainc():
    right = [[expected(exact.betainc, point, name) for point in INSIDE] for name in "abx"]
    np.testing.assert_allclose(gradient(*columns(INSIDE)), right, 1e-13)


def test_one_huge_parameter_gives_the_gamma_distributions_slopes():
    def limit(a, b, x):
        return mpmath.gammainc(a, 0, b * x, regularized=True)

    right = [[expected(limit, point, name) for point in HUGE] for name in "abx"]
    np.testing.assert_allclose(gradient(*columns(HUGE)), right, 2e-13)


def test_slope_where_the_fraction_ends_early():
    assert gradient(*columns([(2, 1, 0.5)]))[1][0] == pytest.approx(0.269860, abs=1e-6)


def test_huge_parameters_give_the_normal_distributions_slopes():
    a = np.array([1e40, 1e150, 1e300])
    slope = 1 / np.sqrt(4 * math.pi * a)
    found = gradient(a, a, np.full(3, 0.5))
    np.testing.assert_allclose(found, [-slope, slope, 4 * a * slope], 1e-12)


def test_gradient_is_finite_and_has_its_signs_everywhere():
    parts = exact.betainc_parts(np.random.default_rng(0), 2000)
    a, b, x = np.hstack([np.broadcast_arrays(*part) for part in parts])
    in_a, in_b, in_x = found = np.array(gradient(a, b, x))[:, (x > 1e-300) & (x < 1)]
    assert np.isfinite(found).all()
    assert in_a.max() <= 0 <= min(in_b.min(), in_x.min())


def test_gradient_at_the_edges_of_the_domain():
    inf, nan = math.inf, math.nan
    cases = {
        (0.5, 3, 0): (0, 0, inf),
        (1, 3, 0): (0, 0, 3),
        (20, 30, 0): (0, 0, 0),
        (20, 1, 1): (0, 0, 20),
        (3, 0.5, 1): (0, 0, inf),
        (0, 1, 0.25): (math.log(0.25), 0, 0),  # x**a
        (1, 0, 0.25): (0, -math.log(0.75), 0),  # 1 - (1 - x)**b
        (inf, 2, 0.5): (0, 0, 0),
        (-1, 2, 0.5): (nan, nan, nan),
        (2, 2, 1.5): (nan, nan, nan),
        (2, 2, nan): (nan, nan, nan),
    }
    found = gradient(*columns(list(cases)))
    np.testing.assert_allclose(found, columns(list(cases.values())), 1e-14, 1e-15)


@pytest.mark.parametrize("path", PATHS)
def test_higher_derivatives_of_betainc(path):
    function = derivative(betainc, path).with_options(backend="numpy")
    right = [expected(exact.betainc, point, path) for point in INSIDE]
    # Near a zero of a derivative, the error is relative to its size round about.
    a, b, x = columns(INSIDE)
    value, width = betainc(a, b, x), np.sqrt(1 + a * b / (a + b))
    rates = {"a": 1 / (1 + a) + (1 - x) / width, "b": 1 / (1 + b) + x / width, "x": 1}
    size = np.minimum(value, 1 - value) * math.prod(rates[name] for name in path)
    errors = abs(function(a, b, x) - right) / (np.abs(right) + size)
    assert errors.max() <= 10.0 ** (len(path) - 14), errors

    if set(path) == {"x"}:
        # With whole parameters it is a polynomial: the chance of at least a successes.
        t = np.polynomial.Polynomial([0, 1])
        for a, b in [*itertools.product([1, 2, 3, 5], repeat=2), (1, 14), (14, 2)]:
            n = a + b - 1
            chance = sum(math.comb(n, k) * t**k * (1 - t) ** (n - k) for k in range(a, n + 1))
            found = function(*columns([(a, b, 0.0), (a, b, 1.0)]))
            np.testing.assert_allclose(found, chance.deriv(len(path))([0, 1]), 1e-13, 1e-13)


def test_mixed_derivative_at_the_ends():
    function = derivative(betainc, "ax").with_options(backend="numpy")
    points = [(2, 3, 0.0), (1, 3, 0.0), (2, 1, 1.0), (2, 2, 1.0)]
    np.testing.assert_allclose(function(*columns(points)), [0, -math.inf, 1, 0], 1e-14)


@pytest.mark.parametrize("path", ["a", "b", "aa", "ab", "bba", "aaaa"])
def test_derivatives_of_betaln(path):
    points = [(1, 1), (1, 2.5), (0.3, 1e-12), (1e12, 0.7), (40, 45), (1e-9, 1e6), (1e60, 3e60)]
    points += [(-0.3, 2.6), (-7.2, 1.3), (3.3, -1.5), (-2.4, -5.3), (-2.5, 1)]
    found = derivative(betaln, path).with_options(backend="numpy")(*columns(points))
    np.testing.assert_allclose(found, [expected(exact.betaln, p, path) for p in points], 1e-13)


def test_betaln_has_no_slope_across_a_pole():
    a, b = columns([(-3.0, 1), (-3, 1.5), (0, 2), (math.nan, 2)])
    in_a, in_b = lw.grad(betaln, (0, 1))(a, b)
    assert in_a[0] == pytest.approx(1 / 3, rel=1e-14)  # beta(a, 1) is 1 / a
    assert np.isnan([*in_a[1:], *in_b]).all()
