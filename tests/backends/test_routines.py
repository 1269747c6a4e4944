"""Calls that stand for routines. Their bodies here only give a mark, so a test sees who ran."""

import dataclasses
import functools

import array_api_strict as xps
import numpy as np
import pytest

import loopwise as lw
from loopwise._backends.eager.engine import EagerEngine
from loopwise._backends.eager.standard import StandardLibrary
from loopwise._backends.native import gufuncs
from loopwise._ir.graph import types_of
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.routines import FACTORISATIONS, SEQUENCES
from loopwise._ir.ops.structured import Call
from loopwise._ir.types import INT64, Type
from loopwise._options import Options
from loopwise._trace import shaping
from loopwise._trace.builder import active, emit
from loopwise._transforms.structures import branch, closed_region, integer, mapped, repeat
from native_graphs import kernel_of

MARK = 42
BACKENDS = ["native", "numpy", "torch", "jax", "standard"]
ORACLES = {
    "solve": np.linalg.solve,
    "det": np.linalg.det,
    "slogdet": np.linalg.slogdet,
    "cholesky": np.linalg.cholesky,
    "qr": np.linalg.qr,
    "qr_complete": functools.partial(np.linalg.qr, mode="complete"),
    "eigh": np.linalg.eigh,
    "eigvalsh": np.linalg.eigvalsh,
    "svd": functools.partial(np.linalg.svd, full_matrices=False),
    "svd_full": np.linalg.svd,
    "svdvals": np.linalg.svdvals,
    "cumsum": lambda x: np.cumsum(x, -1, x.dtype),
    "cumprod": lambda x: np.cumprod(x, -1, x.dtype),
    "argsort": functools.partial(np.argsort, stable=True),
}
OF_ANY_SHAPE = ["qr", "qr_complete", "svd", "svd_full", "svdvals"]


def expected(name, *arrays):
    with np.errstate(all="ignore"):
        results = ORACLES[name](*arrays)
    return list(results) if isinstance(results, tuple) else [results]


def call(name, *inputs):
    samples = [np.eye(*(x.type.sizes * 2)[:2], dtype=x.type.dtype) for x in inputs]
    results = expected(name, *(x[0] if name in SEQUENCES else x for x in samples))
    marks = lambda *_: [shaping.full(x.shape, MARK, x.dtype) for x in results]
    body = closed_region(types_of(inputs), marks)
    return active().append(Call(inputs=inputs, name=name, body=body, routine=name))


def run(backend, function, arrays, ranks=None, **options):
    ranks = ranks or [2] * len(arrays)
    types = [Type(x.dtype, x.shape[x.ndim - n :]) for x, n in zip(arrays, ranks, strict=True)]
    shared = [n for n, x in enumerate(arrays) if x.ndim == ranks[n]]
    kernel = kernel_of(closed_region(types, function), shared=shared)
    if backend == "standard":
        engine = EagerEngine(StandardLibrary(xps, xps.Device("CPU_DEVICE")))
        return [*map(np.from_dlpack, kernel.evaluate(engine, [*map(xps.asarray, arrays)]))]
    return dataclasses.replace(kernel, options=Options(backend=backend, **options)).run(arrays)


def matrices(*shape, dtype="f8"):
    """Not symmetric, but positive definite as the lower triangle has it, with values well apart."""
    noise = np.random.default_rng(shape).uniform(-1, 1, shape)
    return (noise + np.eye(*shape[-2:]) * (3 + 3 * np.arange(shape[-1]))).astype(dtype)


def each_of(names):
    return lambda a, b: [x for name in names for x in call(name, *[a, b][: 1 + (name == "solve")])]


def assert_right(names, a, b, actual, where=...):
    """The sign of a vector is the library's to choose."""
    tolerance, actual = 2000 * np.finfo(a.dtype).eps, iter(actual)
    for name in names:
        for wanted in expected(name, *[a[where], b[where]][: 1 + (name == "solve")]):
            got = next(actual)[where]
            if name in ("eigh", "svd", "svd_full"):
                got, wanted = abs(got), abs(wanted)
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=name, strict=True)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("batch", "size", "dtype"), [((), 13, "f8"), ((5,), 5, "f4")])
def test_square_matrices(backend, batch, size, dtype):
    a, b = matrices(*batch, size, size, dtype=dtype), matrices(*batch, size, 1, dtype=dtype)
    assert_right(FACTORISATIONS, a, b, run(backend, each_of(FACTORISATIONS), [a, b]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_tall_and_wide_matrices(backend):
    cases = [matrices(2, *shape) for shape in ((4, 3), (3, 4), (1, 5), (2, 1))]
    both = each_of(OF_ANY_SHAPE)
    results = run(backend, lambda *xs: [y for x in xs for y in both(x, x)], cases)
    for n, a in enumerate(cases):
        assert_right(OF_ANY_SHAPE, a, a, results[11 * n :])


@pytest.mark.parametrize("backend", BACKENDS)
def test_solving_with_either_operand_shared(backend):
    a, b = matrices(4, 4, 4), matrices(4, 4, 4)[..., ::-1].copy()
    solve_both = lambda a, b, c, d: [*call("solve", a, d), *call("solve", c, b)]
    one, other = run(backend, solve_both, [a, b, a[0], b[0]])
    np.testing.assert_allclose(one, np.linalg.solve(a, b[0]), atol=1e-14)
    np.testing.assert_allclose(other, np.linalg.solve(a[0], b), atol=1e-14)


@pytest.mark.parametrize("backend", BACKENDS[:-1])
def test_a_bad_matrix_spoils_only_its_own_results(backend, capfd):
    a, b = matrices(6, 30, 30), matrices(6, 30, 2)
    a[1, 2, 1], a[2, 0, 0], a[4] = np.nan, np.inf, 0
    results = run(backend, each_of(FACTORISATIONS), [a, b])
    assert_right(FACTORISATIONS, a, b, results, [0, 3, 5])
    solution, _, _, _, factor, *rest = results
    assert not any(np.isfinite(x[1]).all() for x in (solution, factor, *rest))
    assert not np.isfinite(solution[4]).all() and not np.isfinite(factor[4]).all()
    assert all(np.isnan(x[2]).all() for x in rest[4:])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_upper_triangle_is_not_read(backend):
    a, names = matrices(6, 6), ["cholesky", "eigh", "eigvalsh"]
    spoilt = np.where(np.tri(6), a, np.nan)
    assert_right(names, a, a, run(backend, each_of(names), [spoilt, a]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_inside_loops_branches_and_maps(backend):
    def element(stack, b, trips):
        def trip(step, x):
            is_odd = emit(op.equal, emit(op.bitwise_and, trips, integer(1)), integer(1))
            a = shaping.index(stack, step)
            return branch(is_odd, lambda: call("solve", a, x), lambda: call("solve", x, a))

        (x,) = repeat(trips, [b], trip)
        return [x, *mapped([stack], lambda a: call("eigvalsh", emit(op.add, a, x)))]

    stack, b, trips = matrices(40, 3, 7, 7), matrices(7, 7), np.arange(40) % 4
    results = run(backend, element, [stack, b, trips], [3, 2, 0])
    for own, count, actual, values in zip(stack, trips, *results, strict=True):
        x = b
        for a in own[:count]:
            x = np.linalg.solve(a, x) if count % 2 else np.linalg.solve(x, a)
        np.testing.assert_allclose(actual, x, atol=1e-12)
        np.testing.assert_allclose(values, np.linalg.eigvalsh(own + x), atol=1e-12)


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_sequences(backend):
    floats = np.array([[0, 1e300, 1e300, -0.0] * 9, [np.nan, 2, np.inf, -np.nan] * 9])
    integers = np.arange(72).reshape(2, 36) * 37 % 11 * 25 + 1
    arrays = [floats, integers.astype("u1"), integers.astype("i1")]
    every = lambda *xs: [call(name, x)[0] for x in xs for name in SEQUENCES]
    wanted = [expected(name, x)[0] for x in arrays for name in SEQUENCES]
    for got, own in zip(run(backend, every, arrays, [1] * 3), wanted, strict=True):
        np.testing.assert_array_equal(got, own, strict=True)


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_booleans_are_sorted(backend):
    (order,) = run(backend, functools.partial(call, "argsort"), [np.arange(6) % 2 == 0], [1])
    np.testing.assert_array_equal(order, [1, 3, 5, 0, 2, 4])


def test_native_code_runs_the_body_of_a_sequence():
    (order,) = run("native", functools.partial(call, "argsort"), [np.ones((2, 300))], [1])
    np.testing.assert_array_equal(order, np.full((2, 300), MARK, INT64), strict=True)


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda x: np.flip(np.flip(x).copy()),
        lambda x: np.broadcast_to(x[..., :1], x.shape),
    ],
)
def test_any_strides(layout):
    a, b, names = matrices(3, 12, 12), layout(matrices(3, 12, 12)), ["solve", "det", "qr"]
    a = layout(a) if b.strides[-1] else a
    before = a.copy()
    assert_right(names, before, b, run("native", each_of(names), [a, b]))
    np.testing.assert_array_equal(a, before)


def test_threads_change_no_bit():
    a, function = matrices(600, 24, 24), each_of(["solve", "eigh"])
    a[::7, 3, 2] = np.inf
    alone, together = (run("native", function, [a, a], threads=n) for n in (1, 4))
    for one, other in zip(alone, together, strict=True):
        np.testing.assert_array_equal(one, other)


def test_lapack_under_jax_jit():
    """On XLA's threads, whose stacks must hold LAPACK's parallel factorisation."""
    jax = pytest.importorskip("jax")
    solve = lw.blockwise("(n,n),(n)->(n)")(lambda a, b: np.linalg.solve(a, b))
    a, b = matrices(6, 150, 150, dtype="f4"), np.ones(150, "f4")
    a[0] = 0
    x = np.asarray(jax.jit(solve)(a, b))
    np.testing.assert_array_equal(x[1:], np.linalg.solve(a[1:], b), strict=True)
    assert np.isnan(x[0]).all()


def test_the_body_runs_if_numpy_is_not_as_expected(monkeypatch):
    """Each way has its own place in the caches."""
    a, function = matrices(14, 14), functools.partial(call, "det")
    assert run("native", function, [a])[0] == np.linalg.det(a)
    monkeypatch.setattr(gufuncs, "is_usable", gufuncs.is_usable.__wrapped__)
    for impostor in (None, np.linalg.det, np.add, gufuncs.find("inv")):
        with monkeypatch.context() as patch:
            patch.setattr(gufuncs, "find", {"det": impostor}.get)
            assert run("native", function, [a])[0] == MARK
    assert run("native", function, [a])[0] == np.linalg.det(a)


def test_the_body_runs_if_the_library_refuses(monkeypatch):
    a, function = matrices(3, 3), each_of(["solve"])
    assert (run("standard", function, [0 * a, a])[0] == MARK).all()
    monkeypatch.setattr(xps, "linalg", None)
    assert (run("standard", function, [a, a])[0] == MARK).all()
