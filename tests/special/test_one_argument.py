"""Derivatives of the functions of one argument."""

import mpmath as mp
import numpy as np
import pytest

import loopwise as lw
from loopwise import special

from .accuracy import cases


@pytest.mark.parametrize(
    ("name", "points", "rest"),
    [
        ("ndtr", [-30, -1.5, 0.5, 4], ()),
        ("ndtri", [1e-9, 0.2, 0.5, 0.9999], ()),
        ("erfinv", [-0.99999, 0, 0.4], ()),
        ("erfcx", [-3, 0, 1.49, 1.51, 2.2, 2.99, 3.01, 50, 1e8], ()),
        ("exp1", [1e-8, 1, 1.5, 300], ()),
        ("lambertw", [-0.36, 0, 1, 1e20], (0,)),
        ("lambertw", [-0.36, -0.1, -1e-9], (-1,)),
    ],
)
def test_four_orders(name, points, rest):
    case, points = cases()[name], np.array(points, float)
    derivative = case.ours
    with mp.workdps(40):
        exact = [list(mp.diffs(lambda x: case.exact(x, *rest), x, 4)) for x in map(mp.mpf, points)]
    for order in range(1, 5):
        derivative = lw.grad(derivative)
        expected = [float(each[order]) for each in exact]
        zeros = 1e-30 * (abs(points) < 1)  # mpmath's differences leave a trace of them
        assert np.all(np.isclose(derivative(points, *rest), expected, 1e-11, zeros)), order


def test_rules_have_no_greatest_order():
    derivative = special.erfcx.with_options(backend="numpy")
    for _ in range(11):
        derivative = lw.grad(derivative)
    with mp.workdps(40):
        expected = mp.diff(cases()["erfcx"].exact, 2, 11)
    assert derivative(2.0) == pytest.approx(float(expected), rel=1e-13)


def test_derivatives_outside_the_domain_are_nan():
    for f, x in [(special.ndtri, 2.0), (special.erfinv, 2.0), (special.exp1, -1.0)]:
        assert np.isnan([lw.grad(f)(x), lw.hessian(f)(x)]).all()
    assert np.isnan(lw.grad(special.lambertw)([-1.0, 1.0, 1.0], [0, -1, 1])).all()
