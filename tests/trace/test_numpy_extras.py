"""The options of NumPy's functions that array-api-extra leaves alone; see tests/xp for the rest."""

import math

import numpy as np
import pytest

import loopwise as lw
from support import assert_matches_numpy

A = np.array([[0.5, -2.0, 3.25], [1.5, 4.0, -0.75]])
HOLES = np.float32([[1, np.nan, -np.inf], [np.inf, 2, 0.5]])
N = np.array([[2, 0, 3], [1, 1, 7]], np.int16)


def options(a, h, n):
    reductions = np.nansum, np.nanmean, np.nanmax, np.nanmin
    return [
        *[f(x, 0, keepdims=True) for f in reductions for x in (h, n)],
        *(np.nan_to_num(h, nan=2, posinf=9, neginf=-9), np.nan_to_num(h[0, 1]), np.nan_to_num(n)),
        *(np.cov(a, n), np.cov(a, rowvar=False, bias=True), np.cov(a[0], a[1], False, ddof=2)),
        *(np.cov(a[:, :2], a[:, 1:], rowvar=False), np.cov(a, aweights=n[1]), np.cov(a[:0])),
        *(np.angle(a, deg=True), np.angle(n), np.sinc(a / 32), np.sinc(h[1, 2]), np.kron(2, n)),
        *(np.isin(h, np.tile(h, 9)), np.isin(n, []), np.isin(a[0, 0], [0.5, 1], invert=True)),
        *(np.unravel_index(n[0, 0], (2, 2)), np.partition(a, [0, 1, 2, 3, 4], None)),
    ]


def test_options(backend):
    assert_matches_numpy(options, A, HOLES, N, backend=backend)


def test_sinc_has_its_curvature_at_zero():
    assert lw.hessian(lambda x: np.sinc(x))(0.0) == pytest.approx(-(math.pi**2) / 3, rel=1e-15)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda a, n: np.unravel_index(n, (2, 3)), ValueError),
        (lambda a, n: np.partition(a, 3), ValueError),
        (lambda a, n: np.cov(a, aweights=a[0]), ValueError),
        (lambda a, n: np.cov(a, fweights=a[0] ** 2), TypeError),
        (lambda a, n: np.cov(a, fweights=n[0] * 0), ZeroDivisionError),
    ],
)
def test_errors_are_numpys(function, error):
    for each in (function, lw.jit(function, backend="numpy")):
        with pytest.raises(error):
            each(A, N)
