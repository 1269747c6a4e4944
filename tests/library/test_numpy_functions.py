"""NumPy's spellings on traced values, against NumPy, and their derivatives against differences."""

import math
import re
import warnings

import numpy as np
import pytest

import loopwise as lw
from array_cases import differences
from loopwise import xp
from loopwise._backends.eager.library import NumpyLibrary
from support import assert_matches_python, assert_same_arrays

INF, NAN = math.inf, math.nan
V = np.array([1.5, -2.0, 0.25])
M = np.array([[2.0, -1.0, 0.5], [0.0, 3.0, -4.0], [1.0, 8.0, 0.75]])
T = (np.arange(24.0).reshape(2, 3, 4) * 7) % 11 - 3
ODD = np.array([0.0, NAN, -INF, 2.0, -0.0, INF, 2.0, NAN, -1.0])
LONG = np.random.default_rng(0).integers(-9, 9, (2, 37)) / 4


def running_totals(v, m, t, odd, long):
    n = t.astype(np.int8)
    return [
        *(np.cumsum(t), t.cumsum(1), np.cumprod(a=m, axis=0), n.cumsum(-1), np.cumsum(v[0])),
        *(np.cumsum(n, 0, np.int8), (t > 0).cumsum(2), np.cumprod(t > -3, 1, bool), odd.cumsum()),
        *(long.cumsum(1), long.T.cumprod(0), np.cumsum(t[:0], 1), np.cumprod(v[:0])),
        *(np.cumsum(n), np.cumprod(n, dtype=np.int16), np.cumsum(long > 0, 1)),
        *(np.cumulative_sum(v, include_initial=True), np.diff(t, 2), np.diff(m > 0, axis=0)),
        *(
            np.diff(v, prepend=0, append=v),
            np.diff(v, 5),
            np.diff(n, append=1),
            np.diff(v, 0, 0, 1),
        ),
        *(np.ediff1d(m), np.ediff1d(v, to_begin=[1, 2], to_end=v[0]), np.unwrap(4 * t, axis=1)),
        *(np.unwrap(v, period=1.0), np.unwrap(n), np.unwrap(v.astype(np.float32), 3.6)),
    ]


def orders(v, m, t, odd, long):
    own, many = t.copy(), np.tile(odd, 3)
    own.sort(1)
    return [
        *(np.sort(odd), np.argsort(odd, kind="stable"), own, np.sort(t, None), np.sort(t > 0, 0)),
        *(
            np.sort(many),
            many.argsort(stable=True),
            np.argsort(long.T, 0, "stable"),
            v[0].argsort(),
        ),
        *(np.signbit(np.sort(odd, kind="stable")), np.sort(long.astype(np.int8)), np.sort(t[:0])),
        *[np.searchsorted(np.sort(odd), odd, side) for side in ("left", "right")],
        *(np.searchsorted(a=v, v=m, sorter=v.argsort()), np.arange(4).searchsorted(v[0])),
        *(np.searchsorted(v[:0], m), np.digitize(t, [0, 1, 4]), np.digitize(t, [4, 1, 0], True)),
    ]


def statistics(v, m, t, odd, long):
    n, single = t.astype(np.int8), t.astype(np.float32)
    return [
        *(np.median(t), np.median(n, (0, 2), keepdims=True), np.median(odd), np.median(single, 1)),
        *(np.percentile(t, 30, 1), np.quantile(n, [0, 0.6, 1], -1), np.quantile(odd, v[2])),
        *(
            np.quantile(single, 0.3, 0),
            np.quantile(n, np.float32(0.5)),
            np.percentile(single, [10, 90], 2, keepdims=True),
        ),
        *(
            np.average(t),
            np.average(n, 1, v),
            np.average(m, weights=m, returned=True),
            np.ptp(n, 0),
        ),
        *(np.average(t, (2, 0), t[:, 0].T, keepdims=True), np.average(single, 1, returned=True)),
        *(np.nanprod(odd[[1, 3, 6]]), np.nanvar(odd[[1, 3, 8]], ddof=1), np.nanstd(n, 1)),
        *(np.corrcoef(m), np.corrcoef(v, m[0]), np.corrcoef(v), np.corrcoef(long.T, rowvar=False)),
        *(np.nanvar(odd[:2], ddof=1), np.std(a=t, ddof=1, axis=0), np.sum(a=t, out=None)),
    ]


def selected_entries(v, m, t, odd, long):
    n, mask = t.astype(np.int8), t > 0
    return [
        *(t[mask].sum(), np.mean(t[mask]), t[mask].max(), n[mask].min(), np.std(t[mask], ddof=1)),
        *((t[mask] ** 2).prod(), m[v > 0].var(), (t[mask] > 1).all(), np.count_nonzero(t[t < 2])),
        *(odd[np.isfinite(odd)].sum(), t[t > 99].sum(), t[t > 99].mean(), (t[~mask] > 0).any()),
        *(t.sum(1, where=mask), np.prod(n, where=mask, initial=2), t.mean(0, where=mask)),
        *(np.max(t, 2, where=mask, initial=-1), n.min(initial=-7), t[:0].max(0, initial=3)),
        *(np.var(t, (0, 1), where=mask, keepdims=True), np.all(mask, where=t > 1)),
        *(np.divide(1, t, out=np.zeros_like(t), where=t != 0), np.sin(v, where=True)),
        *(np.add(v, 1, out=np.ones(3), where=[True, False, True]), mask.max(initial=False)),
    ]


def ufunc_methods(v, m, t, odd, long):
    n = t.astype(np.int8)
    return [
        *(
            np.add.reduce(n),
            np.multiply.reduce(t, (0, 2), keepdims=True),
            np.maximum.reduce([v, -v]),
        ),
        *(np.logical_and.reduce(t, None), np.add.reduce(t, 1, initial=2), np.subtract.reduce(m, 1)),
        *(np.logaddexp.reduce(t, None), np.bitwise_xor.reduce(n, 2), np.hypot.reduce(t[:0])),
        *(np.fmax.reduce(odd), np.maximum.accumulate(odd[2:]), np.minimum.accumulate(long, axis=1)),
        *(np.add.accumulate(n, 1), np.logical_or.accumulate(t > 5, 2), np.divide.accumulate(v)),
        *(np.subtract.outer(v, m), np.less.outer(n[0, 0], 2), np.multiply.outer(v > 0, v > 1)),
    ]


def products(v, m, t, odd, long):
    n = m.astype(np.int8)
    return [
        *(np.cross(v, m), np.cross(t, v, axisa=1, axisc=0), np.cross(n, n[::-1], axis=0)),
        *(np.tensordot(t, t.T, 1), np.tensordot(a=m, b=t, axes=(0, 1)), np.tensordot(v, n, 0)),
        *(np.tensordot(m, n), np.polyval(v, t), np.polyval([1, 2], n), np.polyval(v[:0], v[0])),
        *(np.polyval(v.astype(np.float32), 2.0), np.polyder(v), np.vander(v), np.vander(n[0], 0)),
        *(np.vander(n[0], 4, increasing=True), np.convolve(v > 0, m[0] > 0), np.convolve(odd, 2)),
        *[np.convolve(v[:2], odd[2:], mode) for mode in ("full", "same", "valid")],
        *[np.correlate(t[0, 0], long[0], mode) for mode in ("full", "same", "valid")],
        *(np.correlate(long[0], t[0, 0], "same"), np.convolve(long[0], long[1], "same")),
    ]


def einsums(v, m, t, odd, long):
    n, einsum = m.astype(np.int8), np.einsum
    return [
        *(einsum("ij,j", m, v), einsum("ba", m), einsum("ii", n), einsum("ii->i", m)),
        *(einsum("...j,kjl->l...", m, t), einsum("i,ij,j", v, m, v), einsum("i,j->ji", v, n[0])),
        *(einsum("bij,bik->bkj", t, t), einsum("bij,bij->b", t, t), einsum("ijk->", t)),
        *(einsum("ij,jk", m[:, :1], m), einsum("...i,...i", t[:, :1], t[0]), einsum(",i", 2, v)),
        *(einsum("iji,jB->Bi", t[:, :, :2], m), einsum("ij,jk", m > 0, m < 1), einsum("a...", t)),
        *(einsum(m, [0, 1], t, [..., 1, 2], [2, 0, ...]), einsum("ij,jk", m[:, :0], m[:0])),
        *(einsum("ij,kl,jk,li", m, n, m, n, optimize=True), einsum("i,i", n[0], n[1], dtype=int)),
    ]


def calculus(v, m, t, odd, long):
    knots, single = np.cumsum(abs(t[1, 0]) + 1), t.astype(np.float32)
    return [
        *(np.trapezoid(t), np.trapezoid(t, v, axis=1), np.trapezoid(m, m.T), np.trapezoid(v[:1])),
        *(np.trapezoid(single, dx=0.5), np.gradient(t), np.gradient(single, v[0], axis=1)),
        *(np.gradient(t, knots, axis=2, edge_order=2), np.gradient(m.astype(int), 2, v)),
        *(np.gradient(v, edge_order=2), np.gradient(odd[2:7], np.arange(5))),
        *(np.interp(long * 9, knots, t[0, 0]), np.interp(knots, knots, t[0, 1], left=9)),
        *(np.interp(odd, [0, 2, 3], v, -5, right=v[0]), np.interp(odd, v[:1], v[1:2])),
        *(np.interp(long, [-1, 0, 1, 2], [INF, INF, 1, -INF]), np.interp(t, v, m[0], period=2.75)),
        *(np.interp(single[0, 0, 0], [-4, 4], [0, 1]), np.logspace(v[0], 2, 4)),
        *(np.linspace(start=v[0], stop=3, num=4, retstep=True), np.logspace(0, 1, 3, base=abs(v))),
    ]


def entries(v, m, t, odd, long):
    n, single = m.astype(np.int16), odd.astype(np.float32)
    return [
        *(np.isclose(odd, odd[:, None]), np.isclose(odd, odd, equal_nan=True), np.isclose(n, 2)),
        *(np.isclose(v, 1.4, atol=0.2), np.allclose(m, m + 1e-9), np.allclose(a=v, b=0, rtol=1)),
        *(np.array_equal(v, m), np.array_equal(odd, odd), np.array_equal(odd, odd, True)),
        *(np.select([m > 2, m > 0], [v, 1], -1), np.select([n > 0], [n]), np.fix(m)),
        *(np.select([v[0] > 1], [single], 0.5), np.choose(n % 2, [v, 7.0]), np.isposinf(odd)),
        *(np.choose(n, m, mode="wrap"), np.heaviside(single, 0.5), np.heaviside(n, n)),
        np.heaviside(v > 0, 1),
        *(np.float_power(n, -2), np.logaddexp2(odd, odd[:, None]), np.isneginf(odd), np.isreal(v)),
        *(np.iscomplex(v), np.iscomplexobj(v), np.isrealobj(v[0]), np.round(a=m, decimals=1)),
    ]


def assembly(v, m, t, odd, long):
    return [
        *(np.split(t, 2, -1), np.split(odd, [2, 7, 20]), np.array_split(odd, 4), np.hsplit(m, 3)),
        *(np.vsplit(m, [1]), np.dsplit(t, 2), np.dstack([v, v]), np.atleast_3d(v[0], m, t)),
        *(np.block([[m, v[:, None]], [v, 1]]), np.block([v[0], v]), np.block([[t], [t]])),
        *[np.pad(m, ((1, 7), (2, 0)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")],
        *(np.pad(v, 2), np.pad(m.astype(np.int8), (1, 2), constant_values=((v[0], 2), (3, 4)))),
        *(
            np.r_[0, v.astype(np.float32), 1.5],
            np.r_[v[0]],
            np.r_[m, t[0].T],
            np.c_[v, m, [1, 2, 3]],
        ),
        *(np.flipud(t), np.fliplr(m), [np.rot90(t, k, (2, 1)) for k in (-1, 1, 2)]),
        *(np.tri(3, 4, int(v[0])), np.diagflat(m[:2], 1), np.ascontiguousarray(t.T)),
        *(np.tile(A=v, reps=(2, 2)), np.tile(m, 0), np.tile(v[0], 2), np.repeat(m, 2), t.nbytes),
        *(t.repeat([2, 0, 1], 1), np.repeat(v[0], 3), np.meshgrid(v, odd, m), np.eye(N=2, M=3) * v),
        *(np.meshgrid(v, odd, indexing="ij", sparse=True), np.vstack([v, v], dtype=np.float32)),
        *(np.reshape(t, -1, order="C"), np.size(t, 1), np.atleast_1d(v[0], v)),
    ]


def picking(v, m, t, odd, long):
    filled, tall, put, copied = m.copy(), np.zeros((4, 2)), t.copy(), t.copy()
    np.fill_diagonal(filled, v[:2])
    np.fill_diagonal(tall, v[0])
    np.put_along_axis(put, t.argmax(1, keepdims=True), 99, 1)
    np.copyto(copied, 1, where=t > 0)
    np.split(copied, 2)[1][...] += 1
    n = m.astype(int)
    return [
        *(filled, tall, put, copied, np.take_along_axis(t, t.argsort(1, stable=True)[:1], 1)),
        *(np.take(v, n, mode="wrap"), t.take(n, axis=2, mode="clip"), np.delete(m, [0, -1], 1)),
        *(np.delete(t, n[0, 1], 1), np.delete(m, slice(0, 9, 2)), np.insert(m, 1, v, axis=1)),
        *(np.insert(v, [3, 0, 0], m[0]), np.insert(v, -1, v), np.insert(n, [1], v[:, None], 1)),
        *(np.insert(m, slice(2), 7, 0), np.take_along_axis(m, n[0], None), np.insert(v, [], 1)),
    ]


def corners(v, m, t, odd, long):
    n, small, square = t.astype(int), (9 * t).astype(np.int8), m.copy()
    single = (t + 1e8).astype(np.float32)
    np.einsum("ii->i", square)[...] += v
    return [
        *(np.sum(single, 0, out=np.zeros((3, 4))), np.mean(single, 0, None, out=np.zeros((3, 4)))),
        *(np.cumsum(single, out=np.zeros(24)), np.prod(n[0] * 10**7, 0, out=np.zeros(4))),
        np.einsum("ijk,ijk->i", small, small, out=np.zeros(2, int)),
        np.add.reduce(single, out=np.zeros((3, 4))),
        np.floor_divide(6, n, out=np.zeros_like(n), where=n != 0),
        np.power(2, small, out=np.zeros_like(small), where=small >= 0),
        *(square, np.take(v, [True, False, True]), np.take(v, []), np.hypot.reduce(m[:1])),
        *(np.interp(odd, [-INF, 0, INF], v), np.polyval(v > 0, v > 1)),
    ]


@pytest.mark.parametrize(
    "function",
    [
        *(running_totals, orders, statistics, selected_entries, ufunc_methods, products, einsums),
        *(calculus, entries, assembly, picking, corners),
    ],
)
def test_means_what_numpy_means(function, backend):
    arguments = V, M, T, ODD, LONG
    with warnings.catch_warnings(action="ignore"):  # of empty means and invalid values
        expected = function(*arguments)
    assert_same_arrays(lw.jit(function, backend=backend)(*arguments), expected, rtol=1e-13)


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="NumPy has them from 2.2 on")
def test_products_of_stacks_and_vectors(backend):
    def f(t, v):
        return np.matvec(t.mT, v), np.vecmat(v, t), np.matvec(t, t[:, 0])

    assert_same_arrays(lw.jit(f, backend=backend)(T, V), f(T, V))


X = np.random.default_rng(1).uniform(-1.5, 1.5, 20)
X[2] = 0  # by which a product's derivatives must not divide

SMOOTH = {
    "running": lambda x, a, b: (np.cumsum(x), np.cumprod(x), np.cumprod(a), np.unwrap(9 * b)),
    "sorted": lambda x, a, b: (np.sort(x), np.median(b), np.quantile(a, 0.4)),
    "sampled": lambda x, a, b: (
        np.interp(b + 1.5, knots := np.cumsum(a * a + 0.5), a),
        *(np.gradient(b, knots, edge_order=2), np.trapezoid(b, a)),
    ),
    "products": lambda x, a, b: (
        *(np.convolve(x, a, "same"), np.polyval(a, b), np.vander(a), np.cross(a[1:], b[1:])),
        np.einsum("ij,jj,k->ik", m := b.reshape(2, 2), m, a),
    ),
    "selected": lambda x, a, b: (
        *(x[x > 0.1].std(), np.sqrt(b[b > 0.1]).sum(), np.select([a > 0.1], [b], 1.0)),
        *(np.average(a, weights=b * b), np.maximum.accumulate(b), np.logaddexp2(a[0], b[0])),
    ),
    "repeated": lambda x, a, b: (
        np.repeat(a, [2, 0, 1, 3]),
        np.tile(a, 2),
        np.pad(b, 5, "reflect"),
    ),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_derivatives(name, backend):
    def f(x):
        return np.concatenate(SMOOTH[name](x, x[:4], x[4:8]), axis=None)

    expected = differences(f, X)
    weights, direction = np.sin(np.arange(len(expected))), np.cos(np.arange(len(X)))
    with lw.Environment(backend=backend):
        gradient = lw.grad(lambda x: f(x) @ weights)(X)
        _, tangent = lw.jvp(f, (X,), (direction,))
    np.testing.assert_allclose(gradient, weights @ expected, atol=1e-6)
    np.testing.assert_allclose(tangent, expected @ direction, atol=1e-6)


def test_second_derivatives_of_long_running_totals(backend):
    def f(x):
        return np.sum(np.cumsum(x) ** 3 + np.cumprod(x))

    with lw.Environment(backend=backend):
        gradient = lw.grad(f)
        np.testing.assert_allclose(lw.jacobian(gradient)(X), differences(gradient, X), atol=1e-6)


@pytest.mark.parametrize("zeros", [[0], [3, 9], [16]])
def test_third_derivatives_of_a_long_product_with_zeros(zeros):
    """A product is linear in each entry, so a difference of any size is exact."""
    x = 1 + X[:17] / 4
    x[zeros] = 0

    def f(x):
        return np.cumprod(x) @ X[3:]

    def mixed(function, *entries):
        if not entries:
            return function
        step, inner = np.eye(17)[entries[0]], mixed(function, *entries[1:])
        return lambda x: inner(x + step) - inner(x)

    with lw.Environment(backend="numpy"):
        third = lw.grad(lambda x: lw.grad(lambda x: lw.grad(f)(x)[3])(x)[16])(x)
    np.testing.assert_allclose(third, [mixed(f, 3, 16, n)(x) for n in range(17)], atol=1e-12)


def test_a_long_product_has_derivatives_wherever_it_is_finite(backend):
    x = np.array([1e-300, 1e200, 1e200, *[2.0] * 15, INF, NAN])
    with lw.Environment(backend=backend):
        _, tangent = lw.jvp(lambda x: np.cumprod(x), (x,), (np.eye(20)[0] * 1e-300,))
        gradient = lw.grad(lambda x: np.cumprod(x)[:3].sum())(np.r_[2.0, 3, 5, x[3:]])
    np.testing.assert_allclose(tangent[:18], np.cumprod(x[:18]), rtol=1e-14)
    assert gradient.tolist() == [19, 12, 6, *[0] * 17]


def test_the_derivative_of_a_long_product_takes_no_step_for_each_entry(monkeypatch):
    steps, original = [], NumpyLibrary.put
    monkeypatch.setattr(NumpyLibrary, "put", lambda *args: steps.append(1) or original(*args))
    with lw.Environment(backend="numpy"):
        gradient = lw.grad(lambda x: np.cumprod(x).sum())(np.ones(1000))
    assert gradient.tolist() == list(range(1000, 0, -1)) and len(steps) < 20


def test_logaddexp2_is_smooth_at_a_tie():
    curvature = lw.grad(lw.grad(lambda x: np.logaddexp2(x, 1.0)))
    with lw.Environment(backend="numpy"):
        assert curvature(1.0) == pytest.approx(math.log(2) / 4)


def test_interp_has_a_slope_at_its_knots():
    slope = lw.grad(lambda x: np.interp(x, [0, 1, 3], [0, 2, 3]).sum())
    assert slope(np.array([-1.0, 0, 1, 3, 4])).tolist() == [0, 2, 0.5, 0.5, 0]


def test_they_take_scalars_in_an_elementwise_function(backend):
    def f(x):
        step = np.select([x < 0, x < 1], [-x, 0.5], x) if np.isclose(x, x) else 9.0
        return step + np.interp(x, np.sort(V), M[0]) + np.polyval([3, 2, 1], x)

    def g(x):
        return np.median([x, 1, -x]), np.searchsorted([0, 1, 2], x), np.heaviside(x, 0.5)

    for function in f, g:
        assert_matches_python(function, X, backend=backend, rtol=1e-14)


def test_no_graph_grows_with_a_length():
    def f(x):
        return np.sort(x), np.cumsum(x), np.cumprod(x), np.convolve(x, x), np.repeat(x, 2)

    graphs = [lw.jit(f).explain(np.zeros(n)).graph for n in (5000, 9000)]
    assert graphs[0].count("\n") == graphs[1].count("\n") and len(graphs[1]) < 10_000
    assert all(name in graphs[0] for name in ("argsort", "cumsum", "cumprod"))


def test_what_can_be_made_concrete_may_decide_shapes_and_take_any_option():
    def f(v):
        sizes, total = np.array([1, 0, 2]), 0.0
        for k in range(3):
            total += np.convolve(k, [1j]).imag[0]
        for k in range(3):
            total += np.percentile(sizes, 40 * k, method="lower") + len(np.unique([k, 1]))
        return total, np.split(v, np.cumsum(sizes)[:-1]), np.repeat(v, sizes), v[np.nonzero(sizes)]

    assert_same_arrays(lw.jit(f, backend="numpy")(V), f(V))


@pytest.mark.parametrize(
    ("function", "error", "saying"),
    [
        (lambda v: np.nonzero(v), lw.TraceError, "result of nonzero depends(.|\n)*xp.where"),
        (lambda v: np.where(v > 0), lw.TraceError, "where with one argument"),
        (lambda v: xp.unique_counts(v), lw.TraceError, "unique_counts depends(.|\n)*Sort"),
        (lambda v: xp.repeat(v, v.astype(int)), lw.TraceError, "constant counts"),
        (lambda v: np.delete(v, v > 0), lw.TraceError, "result of delete depends"),
        (lambda v: v[v > 0].argmax(), lw.TraceError, "size of this selection"),
        (lambda v: np.sum(v[v > 0], 0), lw.TraceError, "size of this selection"),
        (lambda v: np.quantile(v, 0.5, method="lower"), lw.TraceError, "linear"),
        (lambda v: np.pad(v, 1, "mean"), lw.TraceError, "mode 'mean'"),
        (lambda v: np.sin(v, where=v > 0), lw.TraceError, "where"),
        (lambda v: v[v > 9].max(), ValueError, "empty"),
        (lambda v: np.max(v, where=v > 0), ValueError, "initial"),
        (lambda v: np.sum(v, initial=v), ValueError, "single number"),
        (lambda v: np.quantile(v, v[0]), ValueError, "between 0 and"),
        (lambda v: np.digitize(1, v), ValueError, "only rise or only fall"),
        (lambda v: np.average(v, weights=v * 0), ZeroDivisionError, "add up to zero"),
        (lambda v: np.choose(v.astype(int), v), ValueError, "between 0 and 2"),
        (lambda v: np.take_along_axis(v, v.argsort() + 1, 0), IndexError, "index 3"),
        (lambda v: np.split(v, 2), ValueError, "equal parts"),
        (lambda v: np.sort(v, kind="bogus"), ValueError, "kind"),
        (lambda v: np.einsum("i,i", v, v[:2]), ValueError, "do not fit"),
        (lambda v: np.einsum("i->j", v), ValueError, "one of its own"),
        (lambda v: np.einsum("ij", v), ValueError, "1 dimensions"),
        (lambda v: np.subtract.reduce(v[:0]), ValueError, "no identity"),
    ],
)
def test_refused(function, error, saying):
    with pytest.raises(error, match=saying):
        lw.jit(function, backend="numpy")(V)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (np.spacing, "numpy.spacing"),
        (np.gcd.reduce, "numpy.gcd.reduce"),
        (np.i0, "numpy.i0"),
        (np.asarray_chkfinite, "numpy.asarray_chkfinite"),
        (np.linalg.eigvals, "numpy.linalg.eigvals"),
        (np.fft.fft, "numpy.fft.fft"),
    ],
)
def test_any_other_function_is_named_and_can_be_registered_as_advised(function, name):
    compiled = lw.jit(lambda v: function(v), backend="numpy")
    advice = "lw.current_environment().register(function, implementation)"
    with pytest.raises(lw.TraceError, match=f"{name} cannot take(.|\n)*{re.escape(advice)}"):
        compiled(V)
    with lw.Environment():
        lw.current_environment().register(function, lambda v: v if v[0] < 0 else 2 * v)
        assert compiled(V).tolist() == [3, -4, 0.5]


@pytest.mark.parametrize("library", ["array_api_strict", "torch", "jax.numpy"])
def test_shapes_that_depend_on_values_in_other_libraries(library):
    convert = pytest.importorskip(library).asarray
    x, counts = np.int32([[3, 0, 1], [1, 3, 3]]), np.int32([2, 0, 1])
    given = convert(x)
    actual = *xp.unique_all(given), *xp.nonzero(given), xp.repeat(given, convert(counts), axis=1)
    expected = *np.unique_all(x), *np.nonzero(x), np.repeat(x, counts, 1)
    for got, wanted in zip(actual, expected, strict=True):
        assert type(got) is type(given)
        np.testing.assert_array_equal(np.from_dlpack(got), wanted)
