"""Other people's code, traced as it stands. The oracle is the same code on NumPy's arrays."""

import os

import array_api_extra as xpx
import numpy as np
import pytest

import loopwise as lw
from loopwise import xp
from support import assert_same_arrays, logged, run_script

A = np.array([[0.5, -2.0, 3.25, 0.0], [1.5, 4.0, -0.75, 2.0], [-1.0, 0.25, 2.5, 6.0]])
HOLES = np.array([[1.0, np.nan, 3.0], [np.nan, np.nan, np.nan], [np.inf, -np.inf, 2.0]])
N = np.array([[2, 0, 3], [1, 1, 7]])


def updates(a, n, **on):
    mask, row = a > 1, (1, slice(None))
    return [
        *(xpx.at(a, row).set(7.0, copy=True, **on), xpx.at(a)[mask].set(0.0, copy=True, **on)),
        *(xpx.at(a, row).add(a[0], copy=True, **on), xpx.at(a, mask).add(2.0, copy=True, **on)),
        *(xpx.at(a * 1, 0).subtract(a[2], **on), xpx.at(a * 1, mask).multiply(3.0, **on)),
        *(xpx.at(a * 1, n[0, 0]).divide(4.0, **on), xpx.at(a * 1, row).power(2, **on)),
        *(xpx.at(a * 1, row).min(a[0], **on), xpx.at(a * 1, mask).max(3.0, **on)),
    ]


def partitioned(a, kth, order):
    """What a partition promises, whatever the order on each side."""
    a = a if order is None else np.take_along_axis(a, order, -1)
    return np.sort(a[..., :kth]), a[..., kth], np.sort(a[..., kth + 1 :])


# Each takes floats, floats with NaN, integers, and either `xp=` or nothing.
CASES = {
    "angle": lambda a, h, n, **on: (xpx.angle(a + 0.1, **on), xpx.angle(n, deg=True, **on)),
    "apply_where": lambda a, h, n, **on: (
        xpx.apply_where(a > 0.1, a, lambda v: np.log(v), fill_value=-1.0, **on),
        xpx.apply_where(a > 1.1, (a, a[0]), lambda u, v: u * v, lambda u, v: u - v, **on),
        xpx.apply_where(n != 0, n, lambda v: 12 - v, fill_value=n + 5, **on),
    ),
    "argpartition": lambda a, h, n, **on: partitioned(a, 2, xpx.argpartition(a, 2, **on)),
    "at": lambda a, h, n, **on: updates(a + 0.1, n, **on),
    "atleast_nd": lambda a, h, n, **on: [
        xpx.atleast_nd(x, ndim=ndim, **on) for x in (a[0, 0], a) for ndim in (1, 2, 4)
    ],
    "broadcast_shapes": lambda a, h, n, **on: xpx.broadcast_shapes(a.shape, (2, 1, 1), **on),
    "cov": lambda a, h, n, **on: (
        *(xpx.cov(a, **on), xpx.cov(a[0], **on), xpx.cov(n, axis=0, correction=0, **on)),
        xpx.cov(a[:, :3], fweights=n[1], aweights=a[0, :3] ** 2),
        xpx.cov(a, fweights=np.array([1, 2, 3, 1]), **on),
        xpx.cov(np.stack([a, a * a]), correction=0.5, **on),
    ),
    "create_diagonal": lambda a, h, n, **on: (
        xpx.create_diagonal(a[0], offset=1, **on),
        xpx.create_diagonal(a.reshape(2, 3, 2), offset=-1, **on),
    ),
    "default_dtype": lambda a, h, n, **on: [
        n.astype(xpx.default_dtype(a.__array_namespace__(), kind))
        for kind in ("real floating", "integral", "indexing")
    ],
    "deg2rad": lambda a, h, n, **on: (xpx.deg2rad(a, **on), xpx.deg2rad(n, **on)),
    "diag_indices": lambda a, h, n, **on: a[xpx.diag_indices(3, xp=a.__array_namespace__())],
    "expand_dims": lambda a, h, n, **on: xpx.expand_dims(a, axis=(0, -1), **on),
    "isclose": lambda a, h, n, **on: (
        *(xpx.isclose(a, a[1], rtol=0.3, **on), xpx.isclose(n, 2, atol=1, **on)),
        *(xpx.isclose(h, h.T, **on), xpx.isclose(h, h[0], equal_nan=True, **on)),
    ),
    "isin": lambda a, h, n, **on: (
        *(xpx.isin(n, n[1], **on), xpx.isin(a, n, invert=True, **on)),
        xpx.isin(n[0], n[0, 0] * np.arange(40), assume_unique=True, **on),
    ),
    "kron": lambda a, h, n, **on: (xpx.kron(a, a[0], **on), xpx.kron(n, a, **on)),
    "lazy_apply": lambda a, h, n, **on: xpx.lazy_apply(lambda u, v: u * v, a, a[0], **on),
    "nan_to_num": lambda a, h, n, **on: [xpx.nan_to_num(x, fill_value=2, **on) for x in (a, h)],
    "nanmax": lambda a, h, n, **on: (xpx.nanmax(a, **on), xpx.nanmax(h, axis=1, **on)),
    "nanmean": lambda a, h, n, **on: (xpx.nanmean(a, **on), xpx.nanmean(h, axis=1, **on)),
    "nanmin": lambda a, h, n, **on: (xpx.nanmin(a, **on), xpx.nanmin(h, axis=1, **on)),
    "nansum": lambda a, h, n, **on: (xpx.nansum(a, **on), xpx.nansum(h, axis=1, **on)),
    "nunique": lambda a, h, n, **on: xpx.nunique(n, xp=a.__array_namespace__()),
    "one_hot": lambda a, h, n, **on: (xpx.one_hot(n, 4, **on), xpx.one_hot(n, 3, axis=0, **on)),
    "pad": lambda a, h, n, **on: (
        xpx.pad(a, 1, **on),
        xpx.pad(n, [(0, 2), (1, 0)], constant_values=9, **on),
    ),
    "partition": lambda a, h, n, **on: partitioned(xpx.partition(a, 1, **on), 1, None),
    "rad2deg": lambda a, h, n, **on: (xpx.rad2deg(a, **on), xpx.rad2deg(n, **on)),
    "searchsorted": lambda a, h, n, **on: (
        xpx.searchsorted(a[2], a, **on),
        xpx.searchsorted(np.sort(a), a[::-1], side="right", **on),
    ),
    "sinc": lambda a, h, n, **on: (xpx.sinc(a + 0.125, **on), xpx.sinc(a * 0, **on)),
    "tril_indices": lambda a, h, n, **on: a[xpx.tril_indices(3, m=4, xp=a.__array_namespace__())],
    "triu_indices": lambda a, h, n, **on: a[xpx.triu_indices(3, xp=a.__array_namespace__())],
    "unravel_index": lambda a, h, n, **on: xpx.unravel_index(n, (2, 2, 3), **on),
}
SHAPED_BY_VALUES = ("setdiff1d", "union1d")


def test_every_function_of_array_api_extra_is_tried():
    assert {*CASES, *SHAPED_BY_VALUES} == set(xpx.__all__) - {"__version__", "testing"}


def weighted(results):
    total = 0.0
    for x in results if isinstance(results, list | tuple) else [results]:
        x = np.ravel(x)
        if x.dtype.kind == "f":
            total += np.sum(np.where(np.abs(x) < 1e9, x, 0) * np.cos(np.arange(x.size)))
    return total


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("route", ["numpy", "standard"])
@pytest.mark.parametrize("name", CASES)
def test_array_api_extra(name, route):
    """Left to itself, it takes a traced array for NumPy's. Given `xp`, it keeps to the standard."""
    case, on = CASES[name], {"xp": xp} if route == "standard" else {}

    def with_gradient(a, h, n):
        return case(a, h, n, **on), lw.grad(lambda a: weighted(case(a, h, n, **on)))(a)

    backend = "numpy" if on else "native"  # compiling both would double the time
    results, gradient = lw.jit(with_gradient, backend=backend)(A, HOLES, N)
    assert_same_arrays(results, case(A, HOLES, N), rtol=1e-13)
    step = 1e-6 * np.sin(1 + np.arange(A.size)).reshape(A.shape)
    ahead, behind = (weighted(case(a, HOLES, N)) for a in (A + step, A - step))
    assert np.sum(gradient * step) == pytest.approx((ahead - behind) / 2, rel=1e-6, abs=1e-13)


@pytest.mark.parametrize("name", SHAPED_BY_VALUES)
def test_sets_have_no_static_shape(name):
    with pytest.raises(lw.TraceError, match="shape"):
        lw.jit(lambda n: getattr(xpx, name)(n, n, xp=xp))(N)


def test_portable_code_is_traced_once():
    f = lw.jit(lambda a: xpx.at(xpx.pad(a, 1), 0).set(1.0) + xpx.nansum(xpx.sinc(a), xp=xp))
    f(A)
    with logged("trace") as traces:
        f(A + 1)
    assert not traces


SCIPY = """
import numpy as np
from scipy.special import logsumexp, softmax
import loopwise as lw

def values(a, b):
    return [
        *(logsumexp(a), logsumexp(a, axis=0), logsumexp(a, axis=(0, 1), keepdims=True)),
        *(logsumexp(a[0, 0]), logsumexp(a, axis=1, b=abs(b)), logsumexp(a[:0], axis=0)),
        logsumexp([a[0, 0], b[0]]),
        *logsumexp(a, axis=-1, b=b, return_sign=True),
        *(softmax(a), softmax(a, axis=1)),
    ]

a, b = np.array([[1.0, 800.0, 800.0], [-2.0, 0.5, 0.25]]), np.array([2.0, 0.0, -3.0])
compiled = lw.jit(values)
for x in a, a.astype("f4"), np.array([[-np.inf] * 3, [np.inf, 0, 1]]), np.array([[1, 2, 3]]):
    with np.errstate(all="ignore"):
        expected = values(x, b)
    for got, wanted in zip(compiled(x, b), expected, strict=True):
        rtol = 50 * np.finfo(wanted.dtype).eps
        np.testing.assert_allclose(got, wanted, rtol=rtol, strict=True)

np.testing.assert_allclose(lw.jit(logsumexp)(a), logsumexp(a), rtol=1e-14)
np.testing.assert_allclose(lw.jit(softmax)(a), softmax(a), rtol=1e-14)
for x in a[1], a[0]:  # the second has a tie for the largest entry
    p = softmax(x)
    curvature = np.diag(p) - np.outer(p, p)
    np.testing.assert_allclose(lw.grad(lambda x: logsumexp(x))(x), p, rtol=1e-14)
    np.testing.assert_allclose(lw.jacobian(lambda x: softmax(x))(x), curvature, atol=1e-15)
rows = lw.blockwise("(n)")(lambda x: logsumexp(x))
np.testing.assert_allclose(rows(a), logsumexp(a, axis=1), rtol=1e-14)
"""


@pytest.mark.parametrize("setting", ["1", ""])
def test_scipy(tmp_path, setting):
    """SciPy reads the setting when it is imported."""
    run_script(tmp_path, SCIPY, env=os.environ | {"SCIPY_ARRAY_API": setting})
