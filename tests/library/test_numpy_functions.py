"""NumPy's spellings on traced values, against NumPy, and their derivatives against differences."""

import math
import warnings

import numpy as np
import pytest

import loopwise as lw
from array_cases import differences
from support import assert_same_arrays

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
        *(np.quantile(single, 0.3, 0), np.percentile(single, [10, 90], 2, keepdims=True)),
        *(
            np.average(t),
            np.average(n, 1, v),
            np.average(m, weights=m, returned=True),
            np.ptp(n, 0),
        ),
        *(np.average(t, (2, 0), t[:, 0].T, keepdims=True), np.average(single, 1, returned=True)),
        *(np.nanprod(odd[[1, 3, 6]]), np.nanvar(odd[[1, 3, 8]], ddof=1), np.nanstd(n, 1)),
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
        *(np.float_power(n, -2), np.logaddexp2(odd, odd[:, None]), np.isneginf(odd), np.isreal(v)),
        *(np.iscomplex(v), np.iscomplexobj(v), np.isrealobj(v[0]), np.round(a=m, decimals=1)),
    ]


def assembly(v, m, t, odd, long):
    return [
        *(np.split(t, 2, -1), np.split(odd, [2, 7, 20]), np.array_split(odd, 4), np.hsplit(m, 3)),
        *(np.vsplit(m, [1]), np.dsplit(t, 2), np.dstack([v, v]), np.atleast_3d(v[0], m, t)),
        *(np.block([[m, v[:, None]], [v, 1]]), np.block([v[0], v]), np.block([[t], [t]])),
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
        *(np.insert(m, slice(2), 7, 0), np.take_along_axis(m, n[0], None)),
    ]


@pytest.mark.parametrize(
    "function",
    [
        *(running_totals, orders, statistics, selected_entries, ufunc_methods, products, einsums),
        *(calculus, entries, assembly, picking),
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


def smooth(x):
    a, b, m = x[:4], x[4:8], x[:9].reshape(3, 3)
    knots = np.cumsum(a * a + 0.5)
    parts = [
        *(np.cumsum(x), np.cumprod(x), np.cumprod(a), np.sort(x), np.sort(b), np.median(x)),
        *(np.interp(b + 1.5, knots, a), np.gradient(b, knots, edge_order=2), np.trapezoid(b, a)),
        *(np.convolve(x, a, "same"), np.polyval(a, b), np.vander(a), np.cross(m, m[0])),
        *(np.einsum("ij,jj,k->ik", m, m, a), np.average(a, weights=knots), np.quantile(b, 0.4)),
        *(x[x > 0.1].std(), np.sqrt(x[x > 0.1]).sum(), np.maximum.accumulate(x), np.repeat(a, 2)),
        *(np.select([a > 0.1], [b], 1.0), np.logaddexp2(a, b), np.unwrap(9 * b), np.tile(a, 2)),
    ]
    return np.concatenate(parts, axis=None)


def test_derivatives(backend):
    x = np.random.default_rng(1).uniform(-1.5, 1.5, 20)
    x[2] = 0  # by which a product's derivatives must not divide
    expected = differences(smooth, x)
    weights, direction = np.sin(np.arange(len(expected))), np.cos(np.arange(len(x)))
    with lw.Environment(backend=backend):
        gradient = lw.grad(lambda x: smooth(x) @ weights)(x)
        _, tangent = lw.jvp(smooth, (x,), (direction,))
    np.testing.assert_allclose(gradient, weights @ expected, atol=1e-6)
    np.testing.assert_allclose(tangent, expected @ direction, atol=1e-6)
