"""The elliptic integrals' derivatives, conventions and singular points."""

import functools
import itertools
import math

import mpmath
import numpy as np
import pytest
import scipy.integrate

import loopwise as lw
from loopwise import special

from . import accuracy, cases_elliptic

INF, NAN, PI = np.inf, np.nan, np.pi
# Each order triples the time to compile, so most stop early unless more samples are asked for.
IS_THOROUGH = accuracy.SAMPLES > 20
ORDERS = {"ellipk": 4, "ellipe": 3, "elliprj": 1, "el3": 1}
PARAMETERS = [(0.0,), (1e-9,), (-1e-4,), (0.5,), (0.999,), (1 - 1e-12,), (-40.0,)]
ANGLES = [(0, 0.3), (0, 0), (PI / 2, 0.5), (-3 * PI / 2, -2), (PI, 0), (7, 0.99), (1, 1)]
TRIPLES = [(1, 1, 1), (2, 2, 1), (1, 3, 3), (1, 1 + 1e-9, 1 - 1e-4), (1e-5, 40, 0.3), (0, 2, 2)]
POINTS = {
    "ellipk": PARAMETERS,
    "ellipe": PARAMETERS,
    "ellipkm1": [(1,), (1e-30,), (1e30,)],
    "ellipkinc": ANGLES,
    "ellipeinc": ANGLES,
    "elliprc": [(1, 1), (2, 2 + 1e-7), (0, 3), (1, -1), (1e-3, 50), (50, 1e-3)],
    "elliprd": TRIPLES,
    "elliprf": TRIPLES,
    "elliprg": TRIPLES,
    "elliprj": [(1, 1, 1, 1), (1, 2, 3, 1), (2, 2, 2, -2), (0, 1, 1, 64), (1, 3, 3, 200)],
    "cel": [(1, 1, 1, 1), (-1, 1, 2, -1), (0.5, 0.25, 1, 3), (1, -1, 1, 2), (1e-4, 3, 1, 1)],
    "el3": [(0, 0.5, 2), (1, 1, 1), (-1, 0, 0), (2, 1, -1), (0.5, 3, -1), (30, 0.1, 5)],
}


def along(function, order):
    """Of a point and a direction: the derivatives in that direction, from the first to `order`."""

    def slope(f, direction):
        return lambda *point: lw.jvp(f, point, direction)[1]

    @lw.elementwise
    def derivatives(point, direction):
        f, found = function, []
        for _ in range(order):
            f = slope(f, direction)
            found.append(f(*point))
        return found

    return derivatives


def exact_along(name, point, direction, order):
    (exact,) = (case.exact for case in cases_elliptic.CASES if case.name == name)

    def f(t):
        with mpmath.extraprec(10):
            return exact(*(x + t * step for x, step in zip(point, direction, strict=True)))

    # One-sided, since some points are on the domain's edge.
    with mpmath.workdps(15):
        return [float(x) for x in mpmath.diffs(f, 0, order, direction=1)][1:]


@pytest.mark.parametrize("name", POINTS)
def test_derivatives_of_several_orders(name):
    order = 4 if IS_THOROUGH else ORDERS.get(name, 2)
    points = np.array(POINTS[name], float)
    directions = np.array([0.7, -0.4, 1.1, -0.9])[: points.shape[1]] * np.ones_like(points)
    if name.startswith(("ellipr", "cel", "ellipkm1")):
        directions *= points
    elif name in ("ellipk", "ellipe"):
        directions *= 1 - points
    function = getattr(special, name)
    found = np.transpose(along(function, order)(tuple(points.T), tuple(directions.T)))
    expected = [exact_along(name, *each, order) for each in zip(points, directions, strict=True)]
    np.testing.assert_allclose(found, expected, rtol=2e-12, atol=1e-13)


@pytest.mark.parametrize("name", POINTS if IS_THOROUGH else ["cel", "ellipeinc", "elliprf"])
def test_reverse_mode_agrees(name):
    function, arguments = getattr(special, name), np.array(POINTS[name], float).T
    value, pullback = lw.vjp(function, *arguments)
    expected = lw.grad(function, tuple(range(len(arguments))))(*arguments)
    np.testing.assert_allclose(pullback(np.ones_like(value)), expected, rtol=1e-12, atol=1e-14)


@pytest.mark.skipif(not IS_THOROUGH, reason="takes half a minute to compile")
def test_a_high_order_where_the_loops_could_end_at_once():
    def sixth(f):
        return functools.reduce(lambda g, _: lw.grad(g), range(6), f)

    rising = math.prod(k + 0.5 for k in range(6))
    assert sixth(special.ellipk)(0.0) == pytest.approx(PI / 2 * rising**2 / 720, rel=1e-13)
    assert sixth(special.elliprf)(1.0, 1.0, 1.0) == pytest.approx(rising / 13, rel=1e-13)


def test_cel_where_the_means_start_equal():
    slope = lw.grad(special.cel)
    assert slope(1.0, 1, 1, 1) == pytest.approx(-PI / 4, rel=1e-15)
    assert lw.grad(slope)(1.0, 1, 1, 1) == pytest.approx(5 * PI / 16, rel=1e-15)


def test_bulirschs_integrals_are_those_of_their_definitions():
    def integral(end, kc, p, c, s):
        def weight(t):
            cos2, sin2 = np.cos(t) ** 2, np.sin(t) ** 2
            return (c * cos2 + s * sin2) / np.sqrt(cos2 + kc**2 * sin2)

        if p > 0:
            return scipy.integrate.quad(
                lambda t: weight(t) / (np.cos(t) ** 2 + p * np.sin(t) ** 2), 0, end
            )[0]
        at = np.arctan((-p) ** -0.5)  # the denominator is (1 - p) sin(at - t) sin(at + t)

        def smooth(t):
            return weight(t) / ((p - 1) * np.sinc((t - at) / PI) * np.sin(at + t))

        return scipy.integrate.quad(smooth, 0, end, weight="cauchy", wvar=at, epsabs=1e-13)[0]

    for kc, p in itertools.product([-0.3, 2.0], [-3.0, -0.1, 0.4, 5.0]):
        assert special.cel(kc, p, 0.7, -2.0) == pytest.approx(
            integral(PI / 2, kc, p, 0.7, -2), 1e-9
        )
        assert special.el3(2.0, kc, p) == pytest.approx(integral(np.arctan(2), kc, p, 1, 1), 1e-9)
        assert special.el3(-INF, kc, p) == pytest.approx(-special.cel(kc, p, 1.0, 1.0), 1e-14)


@pytest.mark.parametrize(
    ("name", "point", "expected"),
    [
        ("cel", (0, 1, 3, 0), 3),
        ("cel", (0, 2, 1, 0), PI / 4),
        ("cel", (0, -1, 1, 0), math.asinh(1) / math.sqrt(2)),
        ("cel", (0, 2, 1, -1), -INF),
        ("cel", (0, -2, 1, -1), INF),
        ("cel", (1, 0, 2, 0), PI),
        ("cel", (0.5, 0, 2, -1), -INF),
        ("cel", (0, 0, -1, 0), -INF),
        ("cel", (0, 0, 0, 0), 0),
        ("cel", (INF, -2, 1, 1), 0),
        ("cel", (2, -INF, 1, 1), 0),
        ("el3", (3, 1, 0), 3),
        ("el3", (-2, 0.5, -0.25), -INF),
        ("el3", (INF, 0, -1), -INF),
        ("el3", (-INF, 1, 0), -INF),
        ("el3", (1, INF, 1), 0),
        ("el3", (1, 1e200, 1), NAN),
        ("el3", (INF, 1e-200, 2), NAN),
    ],
)
def test_bulirschs_integrals_at_their_edges(name, point, expected):
    np.testing.assert_allclose(getattr(special, name)(*np.array(point, float)), expected, 2e-15)


@pytest.mark.parametrize(
    ("name", "point", "expected"),
    [
        ("ellipk", (1,), [INF]),
        ("ellipe", (1,), [-INF]),
        ("ellipk", (2,), [NAN]),
        ("ellipe", (2,), [NAN]),
        ("ellipkinc", (0.1, 2), [NAN, NAN]),
        ("ellipeinc", (0.1, 2), [NAN, NAN]),
        ("ellipeinc", (2, 1), [-math.cos(2), -INF]),
        ("elliprc", (0, 1), [-INF, -PI / 4]),
        ("elliprf", (0, 1, 1), [-INF, -PI / 8, -PI / 8]),
        ("elliprf", (-1, 1, 1), [NAN, NAN, NAN]),
        ("elliprd", (1, 0, 1), [-9 * PI / 32, -INF, -27 * PI / 32]),
        ("elliprj", (1, 0, 1, 1), [-9 * PI / 32, -INF, -9 * PI / 32, -9 * PI / 16]),
        ("elliprg", (0, 1, 1), [PI / 8, PI / 16, PI / 16]),
        ("elliprg", (0, 0, 4), [INF, INF, 1 / 8]),
        ("cel", (0, 1, 3, 0), [0, -1, 1, INF]),
        ("cel", (1, 0, 1, 0), [-PI / 4, PI / 2, PI / 2, -PI / 2]),
        ("el3", (0, 0, 0), [1, 0, 0]),
    ],
)
def test_slopes_at_singular_points(name, point, expected):
    gradient = lw.grad(getattr(special, name), tuple(range(len(point))))
    np.testing.assert_allclose(gradient(*np.array(point, float)), expected, 1e-12, 1e-15)


def test_the_slope_of_el3_in_a_large_x_is_its_integrand():
    x, kc, p = 1e20, 1e9, 1e10
    assert lw.grad(special.el3)(x, kc, p) * (p * x**2 * kc) == pytest.approx(1, rel=1e-14)


def test_cel_has_an_infinite_curvature_where_kc_is_zero():
    assert lw.grad(lw.grad(special.cel))(0.0, 1.0, 1.0, 0.0) == -INF
