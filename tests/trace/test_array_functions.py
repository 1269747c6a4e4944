"""Operators, functions and methods on traced arrays, against NumPy."""

import math

import numpy as np
import pytest

import loopwise as lw
from loopwise import xp
from support import assert_matches_numpy

V = np.array([1.5, -2.0, 0.25])
M = np.array([[2.0, -1.0, 0.5], [0.0, 3.0, -4.0], [1.0, 8.0, 0.75]])
T = (np.arange(24.0).reshape(2, 3, 4) * 7) % 11 - 3
LONG_LIST = [float(n) for n in range(70)]


def operators(v, m, t):
    n, single = v.astype(np.int16), v.astype(np.float32)
    return [
        *(v + m, 2 - v, v * v[0], m / v[:, None], v // 0.5, v % 2, v**2, 2**v, -v, +v, abs(v)),
        *(divmod(m, 2), v < m, v == 1.5, 0 >= v, (v > 0) & (m > 0), ~(v > 0), (v > 0) * (m > 0)),
        *(n + 1, n / 2, n * 0.5, n << 2, n ^ 5, n + single, single * 2.0, single * v[0]),
        *(v + [1, 2, 3], (1.0, 2.0, 3.0) * v, np.ones(3) - v, np.arange(3) * v[0], m @ v, v @ v),
        *(np.float32(2) * single, np.eye(3) @ v, 0.25 in v, 7 in m, v[0] in np.ones(3)),
    ]


def elementwise_functions(v, m, t):
    out = v.copy()
    np.multiply(out, 3, out=out)
    return [
        *(np.sin(v), xp.exp(m), np.arctan2(v, m), xp.maximum(v, 0), np.where(m > 0, v, 0), out),
        *(xp.where(v > 0, 1.0, 2), xp.clip(m, min=v), np.clip(m, -1, 1), m.clip(0), np.modf(m)),
        *(np.isnan(v), np.sign(m), m.round(1), np.frexp(v), v.imag, v.real, np.sqrt([v[0], 4])),
        *(np.float32(v), xp.astype(m, xp.int8), np.logical_or(v > 0, m > 1), np.hypot(v, 2)),
    ]


def creation(v, m, t):
    x, n = v[0], v.astype(np.int32)
    return [
        *(np.array([x, 1]), np.array([[x, 0], [1, x]]), np.array([v, 2 * v]), np.asarray(v)),
        *(xp.asarray([v, [1, x, 3]]), np.array([n[0], True]), np.array([x, 2], dtype=np.int8)),
        *(np.array([np.float32(x), 1.0]), np.array(v, ndmin=2), np.full((2, 3), v), np.copy(m)),
        *(xp.full(2, x), np.full(2, x, dtype=int), xp.zeros_like(m), np.ones_like(n, dtype=bool)),
        *(xp.full_like(n, 2.5), np.linspace(x, 4, 5), xp.linspace(0, v, 3, endpoint=False)),
        *(np.arange(n[0], n[0] + 3), np.eye(3, 2, k=n[1]), np.diag(v), np.diag(v, -1), np.diag(m)),
        *(xp.tril(m), np.triu(t, 1), np.empty_like(v).shape, np.asarray(LONG_LIST)[:3] * v),
    ]


def large_creation(v, m, t):
    return [
        *(np.zeros((40, 40), np.int8), xp.ones(2000), np.full(2000, 0.1, np.float32), np.eye(40)),
        *(np.arange(2000), xp.arange(5, -3000, -2), np.arange(0.1, 200, 0.1), np.identity(40)),
        *(np.linspace(-1, 3, 1500), np.linspace(-9, 9, 1500, dtype=int), xp.eye(40, 50, k=3)),
    ]


def manipulation(v, m, t):
    return [
        *(t.reshape(6, -1), t.reshape((4, 6)).T, xp.reshape(t.T, (-1,)), t.ravel(), t.T.flatten()),
        *(xp.permute_dims(t, (1, 2, 0)), t.transpose(1, 0, 2), np.transpose(t), t.mT, v.T),
        *(xp.moveaxis(t, 0, -1), np.swapaxes(t, 0, 2), xp.expand_dims(v, axis=1), v[0].reshape(1)),
        *(xp.squeeze(t[:1], axis=0), t[:1, :1].squeeze(), xp.flip(t), np.flip(t, (0, 2))),
        *(
            xp.roll(t, 5),
            np.roll(t, (1, -1), (0, 2)),
            np.roll(t, int(v[1]), axis=1),
            v[:1].reshape(()),
        ),
        *(xp.broadcast_to(v, (2, 3)), xp.broadcast_arrays(v[:, None], v), xp.stack([v, v], axis=1)),
        *(
            np.stack([v[0], 1]),
            xp.unstack(t, axis=1),
            xp.concat([m, t[0]], axis=-1),
            np.hstack([v, 1]),
        ),
        *(np.concatenate([v, [1, 2]]), np.concatenate([m, t], axis=None), np.vstack([m, v])),
        *(np.column_stack([m, v]), xp.take(t, np.array([2, 0]), axis=1), np.take(m, [8, -2])),
        *(
            m.diagonal(1),
            np.diagonal(t, -1, 2, 1),
            xp.linalg.diagonal(t),
            m.diagonal(5),
            m.tolist(),
        ),
        *(len(t), t.shape, t.ndim, t.size, np.shape([v, v]), m.item(4), np.atleast_2d(v)),
    ]


def reductions(v, m, t):
    n, with_nan = t.astype(np.int8), np.array([v[0], math.nan, 9.0, math.nan])
    functions = np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min, np.any, np.count_nonzero
    return [
        *([f(t), f(t, axis=1), f(n, axis=(0, -1), keepdims=True), f(v[0])] for f in functions),
        *(t.argmax(), xp.argmin(t, axis=1), t.argmax(-1, keepdims=True), with_nan.argmin()),
        *(with_nan.max(), (t > -4).all(axis=0), xp.std(t, correction=1), t.var(0, ddof=1)),
        *(np.sum([v[0], 2]), np.max([v, -v], 0), (t > 0).sum(), n.sum(dtype=np.int8), v[0].sum()),
        *(v[:0].sum(), m[:0].prod(0), v[:0].any(), m[:, :0].all(1), t.astype(np.float32).mean()),
        *(sum(v), sum(m), max(v), any(v > 1), math.fsum(v), math.hypot(*v), sorted(v)),
    ]


def products(v, m, t):
    norm, n = np.linalg.norm, m.astype(int)
    return [
        *(m @ m, v @ m, v @ t, m @ t, t.mT @ v, t.mT @ m, t @ t.mT, n @ n, (m > 0) @ (v > 0)),
        *(
            m[:, :0] @ m[:0],
            np.dot(m, v),
            v.dot(v),
            np.dot(m, t),
            np.dot(v[0], m),
            np.ones(3).dot(v),
        ),
        *(
            xp.vecdot(m, v),
            xp.linalg.vecdot(t.T, t.T, axis=1),
            np.outer(m, v),
            xp.linalg.outer(v, v),
        ),
        *(xp.trace(m), m.trace(1), np.trace(t), xp.linalg.trace(t, offset=-1), norm(t), norm(n)),
        *[norm(m, order, axis=1) for order in (None, 0, 1, 3, math.inf, -math.inf)],
        *[xp.linalg.matrix_norm(t, ord=order) for order in ("fro", 1, -1, math.inf, -math.inf)],
        *(xp.linalg.vector_norm(t, axis=(0, 2), keepdims=True), norm([v[0], 2])),
    ]


@pytest.mark.parametrize(
    "function",
    [
        operators,
        elementwise_functions,
        creation,
        large_creation,
        manipulation,
        reductions,
        products,
    ],
)
def test_means_what_numpy_means(function, backend):
    assert_matches_numpy(function, V, M, T, backend=backend)


def test_no_graph_grows_with_a_length():
    def f(x, n):
        y = np.zeros(n)
        for k, t in enumerate(np.linspace(0, 1, n)):
            y[k] = t * x
        return y + np.arange(n) + xp.ones(n) + np.eye(n)[3]

    graphs = [lw.jit(f, static="n").explain(1.0, n).graph for n in (5000, 9000)]
    assert graphs[0].count("\n") == graphs[1].count("\n") and len(graphs[1]) < 5000


def test_product_has_derivatives_at_zeros(backend):
    gradient = lw.grad(lw.jit(lambda x: xp.prod(x), backend=backend))
    assert gradient(np.array([2.0, 0.0, 3.0, 5.0, 7.0])).tolist() == [0, 210, 0, 0, 0]


@pytest.mark.parametrize(
    ("function", "error", "saying"),
    [
        (lambda v: v + v[:2], ValueError, r"broadcast together with shapes \(3,\) \(2,\)"),
        (lambda v: v @ v[:2], ValueError, "do not fit"),
        (lambda v: v.reshape(2, -1), ValueError, "cannot reshape"),
        (lambda v: np.array([v, v[:2]]), ValueError, "shapes"),
        (lambda v: v[:0].max(), ValueError, "empty"),
        (lambda v: v.sum(axis=1), np.exceptions.AxisError, "axis 1"),
        (lambda v: 1 // v.astype(int), ZeroDivisionError, "by zero"),
        (lambda v: 1 if v > 0 else 0, lw.TraceError, "xp.any(.|\n)*lw.blockwise or lw.vmap"),
        (lambda v: math.sin(v), lw.TraceError, r"single number is needed here, not a float64\[3\]"),
        (lambda v: float(v), lw.TraceError, "single number"),
        (lambda v: np.fft.fft(v), lw.TraceError, "fft cannot take traced values"),
        (lambda v: v.tobytes(), lw.TraceError, r"has no \.tobytes"),
        (lambda v: v.reshape(3, order="F"), lw.TraceError, "order"),
        (lambda v: np.linalg.norm(np.diag(v), 3), ValueError, "not an order for matrices"),
        (lambda v: np.zeros(int(v[0])), lw.TraceError, "needed as a Python integer"),
    ],
)
def test_refused(function, error, saying):
    with pytest.raises(error, match=saying):
        lw.jit(function, backend="numpy")(V)


def test_a_message_shows_an_array(backend):
    def f(v):
        assert v.min() > 0, f"got {v}"
        return v

    with pytest.raises(AssertionError, match=r"got \[ 1.5 +-2. +0.25\]"):
        lw.jit(f, backend=backend)(V)


def test_more_of_numpys_products_and_joins(backend):
    def f(x):
        products = np.inner(x[0], x), np.inner(x, 2), np.inner(x[0, 0], x[1, 1]), np.vdot(x, x.T)
        return products, np.append(x, 1), np.append(x, x[:1], axis=0), np.asanyarray(x)

    assert_matches_numpy(f, np.arange(24.0).reshape(2, 3, 4), backend=backend)


def test_jaxs_spelling_of_an_update_is_pointed_to_ours():
    with pytest.raises(AttributeError, match=r"xp\.at\(x\)"):
        lw.jit(lambda x: x.at[0].set(1.0))(np.zeros(2))
