"""The magnets example, against the law of Biot and Savart."""

import mpmath
import numpy as np
import pytest
from scipy.constants import mu_0

import loopwise as lw
from examples import magnets

HALF = 1.5
# A distance from the axis and a height, for sources of radius 1.
PLACES = {
    "centre": (0, 0),
    "axis": (0, 2.5),
    "beside the axis": (1e-9, 0.7),
    "inside": (0.6, -1.0),
    "over the wall": (1, 2),
    "by the wire": (1 + 1e-6, 1e-6),
    "before the series": (9, 11),
    "after the series": (9, 11.5),
    "far": (3e7, -4e7),
    "far on the axis": (0, 1e6),
}


def around(integrand):
    return float(mpmath.quad(integrand, [0, 1e-6, 1e-3, 0.1, mpmath.pi]) / (2 * mpmath.pi))


def loop_by_quadrature(rho, z):
    def cubed(t):
        return (1 + rho**2 + z**2 - 2 * rho * mpmath.cos(t)) ** 1.5

    radial = around(lambda t: z * mpmath.cos(t) / cubed(t))
    return mu_0 * radial, mu_0 * around(lambda t: (1 - rho * mpmath.cos(t)) / cubed(t))


def cylinder_by_quadrature(rho, z):
    """The same integrals, first taken along the wall in closed form."""

    def across(t):
        return (1 - rho) ** 2 + 4 * rho * mpmath.sin(t / 2) ** 2

    def ends(term, t):
        return sum(
            s * term(h) / mpmath.sqrt(across(t) + h**2) for s, h in ((1, z + HALF), (-1, z - HALF))
        )

    radial = around(lambda t: -mpmath.cos(t) * ends(lambda h: 1, t))
    return radial, around(lambda t: (1 - rho * mpmath.cos(t)) / across(t) * ends(lambda h: h, t))


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_fields(place):
    point = np.array([0, place[0], place[1]], float)
    fields = magnets.loop_field(point, 1.0, 1.0), magnets.cylinder_field(point, 1.0, 2 * HALF, 1.0)
    for field, oracle in zip(fields, (loop_by_quadrature, cylinder_by_quadrature), strict=True):
        with mpmath.workdps(40):
            expected = np.array([0, *oracle(*map(mpmath.mpf, place))])
        assert magnets.largest_difference(field, expected) < 1e-12


def test_gradients_obey_maxwell():
    """Neither divergence nor curl, also on the axis and over the wall."""
    points = np.array([[0, *place] for name, place in PLACES.items() if name != "centre"], float)
    for field, sizes in ((magnets.loop_field, (1.0,)), (magnets.cylinder_field, (1.0, 2 * HALF))):
        slopes = lw.jacobian(field)(points, *sizes, 1.0)
        slopes /= abs(slopes).max((1, 2), keepdims=True)
        np.testing.assert_allclose(np.trace(slopes, axis1=1, axis2=2), 0, atol=1e-8)
        np.testing.assert_allclose(slopes, slopes.mT, 0, 1e-8)


def test_example(tmp_path, capsys):
    geometry = magnets.main(tmp_path / "field.png", 2000)
    assert capsys.readouterr().out.count("of magpylib's") == 2
    # Braunbek's coil, which is the best for a ball of no size.
    assert geometry == pytest.approx([0.2780, 0.8457, 0.7639], rel=0.01)
    assert (tmp_path / "field.png").read_bytes().startswith(b"\x89PNG")
