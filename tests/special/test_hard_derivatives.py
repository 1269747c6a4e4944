"""Derivatives at ties, where they are far smaller than the value, and far out in the range."""

import inspect
import itertools

import mpmath
import numpy as np
import pytest

import loopwise as lw
from loopwise import special

from . import accuracy

INF, NAN = np.inf, np.nan
long = pytest.mark.skipif(accuracy.SAMPLES <= 20, reason="takes seconds to trace")


def partial(name, *arguments):
    """On NumPy, which needs no machine code for these long programs."""
    function = getattr(special, name)
    for argument in arguments:
        function = lw.grad(function, argument)
    return function.with_options(backend="numpy")


def exact_partial(name, point, arguments):
    def difference(at, rest):
        if not rest:
            return accuracy.cases()[name].exact(*at)
        n, step = rest[0], at[rest[0]] * 2.0**-24
        up, down = ([*at[:n], at[n] + sign * step, *at[n + 1 :]] for sign in (1, -1))
        return (difference(up, rest[1:]) - difference(down, rest[1:])) / (2 * step)

    with mpmath.workdps(60):
        return float(difference([mpmath.mpf(x) for x in point], arguments))


@pytest.mark.parametrize(
    ("name", "arguments", "points"),
    [
        ("elliprj", [3], [(11, 15, 9, -4), (1, 8, 16, -8), (1e130, 2e130, 1e132, 3e131)]),
        ("elliprd", [0], [(1e80, 3e81, 1e131), (1e-100, 2e-100, 1e-101)]),
        ("elliprg", [0, 0], [(1e161, 2e160, 1e160)]),
        ("cel", [0], [(1e-12, 1, 1, 0), (-1e-9, -3, 2, 1e-20), (1, 1e16, 1, 0), (2, 1e-20, 1, 0)]),
        ("cel", [1], [(0.5, 1e-20, 1, 0), (1e-9, 2, 1, 0)]),
        pytest.param("cel", [1, 0], [(1e-9, 2, 1, 0), (0.5, 1e-20, 1, 0)], marks=long),
        ("el3", [2], [(1e-9, 0.5, 7), (1e-9, 2, -3)]),
        ("el3", [0, 0], [(0.3, 2, 0.5), (3, 0.2, -1), (1e6, 3, 4)]),
        ("el3", [0, 1], [(0.3, 2, 0.5), (3, 0.2, -1)]),
        ("betainc", [0], [(2, 0.75, 1 - 2**-50)]),
        pytest.param("betainc", [1, 1], [(1e-3, 27, 1e-200)], marks=long),
    ],
)
def test_against_differences(name, arguments, points):
    expected = [exact_partial(name, point, arguments) for point in points]
    found = partial(name, *arguments)(*np.array(points, float).T)
    np.testing.assert_allclose(found, expected, 1e-12)


@pytest.mark.parametrize(
    ("name", "arguments", "point", "expected"),
    [
        ("elliprd", [0], (800, 12, 1e131), NAN),
        ("cel", [1], (1e104, -8, 1e-152, 1e-156), NAN),
        ("cel", [0], (1e12, 1e-310, 1, 1), NAN),
        ("el3", [2], (18, 1e83, -1), NAN),
        ("el3", [0, 0], (1e118, 12, 1e-233), NAN),
        ("el3", [0], (1e180, 1e-190, 1), 1e-180),
        ("ellipkinc", [1], (1e55, -1e221), NAN),
        ("betaln", [0], (-0.5, 0.5), NAN),
        ("betaln", [0, 1], (-1, 1), NAN),
        ("gammaincinv", [0], (1e7, 1e-322), NAN),
        ("gammaincinv", [0], (2, 1), NAN),
        ("gammaincinv", [1], (2, 1), INF),
    ],
)
def test_what_is_not_known_is_nan(name, arguments, point, expected):
    np.testing.assert_allclose(partial(name, *arguments)(*np.array(point, float)), expected, 1e-14)


@long
def test_curvature_of_gammaincinv_in_a_far_tail():
    slope, step = partial("gammaincinv", 0), 1e-3
    expected = (slope(300 + step, 1e-200) - slope(300 - step, 1e-200)) / (2 * step)
    assert partial("gammaincinv", 0, 0)(300.0, 1e-200) == pytest.approx(expected, rel=1e-7)


def test_cel_where_its_steps_could_overflow():
    kc, p, s = np.array([[1e290, 1e230], [1e-224, 1e-306], [1e89, 1e305]])
    np.testing.assert_allclose(special.cel(kc, p, 0 * s, s), np.pi / 2 * s / kc / p**0.5, 1e-14)


@pytest.mark.parametrize("name", ["cel", "ellipeinc", "ellipkinc", "elliprd", "gammaincinv"])
def test_a_nan_has_no_slope(name):
    count = len(inspect.signature(getattr(special, name)).parameters)
    grid = np.array(list(itertools.product(accuracy.EDGES, repeat=count))).T
    is_nan = np.isnan(partial(name)(*grid))
    assert is_nan.any()
    assert np.isnan(partial(name, tuple(range(count)))(*grid[:, is_nan])).all()
