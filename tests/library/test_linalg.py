"""Systems, determinants and factorisations, against NumPy's."""

import re

import numpy as np
import pytest

import loopwise as lw
from loopwise import xp
from loopwise._trees import flatten

la = np.linalg
SIZES = [3, 7, 18]  # unrolled, in loops, and by LAPACK


def random(*shape):
    return np.random.default_rng(0).normal(size=shape)


def assert_as_numpy(function, *args, tolerance=1e-11):
    found, form = flatten(lw.jit(function, backend="numpy")(*args))
    expected, expected_form = flatten(function(*args))
    assert form == expected_form
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


def of_square(a):
    positive = a @ a.mT + np.eye(a.shape[-1], dtype=a.dtype)
    return (
        (la.solve(a, a.sum(axis=tuple(range(a.ndim - 1)))), la.solve(a, a.mT), la.inv(a)),
        (la.det(a), la.slogdet(a), la.qr(a)),
        (la.cholesky(np.tril(positive)), la.cholesky(np.triu(positive), upper=True)),
    )


@pytest.mark.parametrize("size", [0, 1, 2, *SIZES])
def test_stacks_of_square_matrices(size):
    a = random(2, size, size)
    a[1, :1, :1] = size == 1  # so that a row must be swapped
    assert_as_numpy(of_square, a)


@pytest.mark.parametrize("size", [2, 7])
def test_dtypes_and_empty_stacks(size):
    a = (np.eye(size) * 9 + random(size, size)).astype(np.float32)
    assert_as_numpy(of_square, a, tolerance=1e-4)
    assert_as_numpy(of_square, np.zeros((2, 0, size, size), np.int8))
    assert_as_numpy(lambda a, b: la.solve(a, b), a, np.arange(size, dtype=np.int8))


@pytest.mark.parametrize(
    ("left", "right"), [((2, 1, 2, 2), (3, 2, 1)), ((8, 8), (2, 3, 8, 2)), ((2, 3, 3), (3, 0))]
)
def test_solve_broadcasts(left, right):
    assert_as_numpy(lambda a, b: la.solve(a=a, b=b), random(*left), random(*right) + 1)


@pytest.mark.parametrize("shape", [(4, 2), (2, 4), (9, 1), (1, 9), (18, 3), (3, 0), (0, 3)])
def test_other_shapes(shape):
    def function(a):
        return [la.qr(a, mode) for mode in ("reduced", "complete", "r")]

    assert_as_numpy(function, np.stack([random(*shape), np.triu(random(*shape)), np.zeros(shape)]))


@pytest.mark.parametrize("size", SIZES)
def test_extreme_scales(size):
    scales = np.ones(size)
    scales[:3] = 1e200, 1e200, 1e-250
    a = random(size, size)
    found = lw.jit(lambda a: (la.det(a), la.slogdet(a), la.qr(a, "r")), backend="numpy")(a * scales)
    np.testing.assert_allclose(found[0], la.det(a) * 1e150, rtol=1e-11)
    np.testing.assert_allclose(found[1], la.slogdet(a * scales), rtol=1e-12)
    np.testing.assert_allclose(found[2] / scales, la.qr(a, "r"), atol=1e-12)


@pytest.mark.parametrize("size", [2, 7, 18])
def test_a_bad_matrix_spoils_only_its_own_results(size, backend):
    @lw.blockwise("(n,n)", backend=backend)
    def function(a):
        return la.solve(a, a[0]), la.inv(a), la.cholesky(a), la.det(a), *la.slogdet(a)

    good, unknown = np.eye(size), np.eye(size)
    unknown[-1, 0] = np.nan
    *arrays, det, sign, log = function(np.stack([good, -np.ones((size, size)), unknown]))
    for result in arrays:
        assert [np.isfinite(each).all() for each in result] == [True, False, False]
    np.testing.assert_equal([det, sign[:2], log], [[1, 0, np.nan], [1, 0], [0, -np.inf, np.nan]])


@pytest.mark.parametrize("module", [la, xp.linalg])
@pytest.mark.parametrize("name", ["inv", "cholesky"])
def test_a_singular_constant_raises_only_outside_compiled_code(module, name):
    function = getattr(module, name)
    found = lw.jit(lambda x: x * function(-np.ones((2, 2))), backend="numpy")(1.0)
    assert not np.isfinite(found).all()
    with pytest.raises(la.LinAlgError):
        function(-np.ones((2, 2)))


def test_small_matrices_need_no_loop_check_or_lookup():
    @lw.blockwise("(n,n),(n)")
    def function(a, b):
        return la.solve(a, b), la.inv(a), la.det(a), la.slogdet(a), la.cholesky(a), la.qr(a)

    graph = function.explain(random(5, 3, 3), random(3)).graph
    assert not re.findall(r"loop\(|check.*|index\S*\(%\d+,.*%.*", graph)


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_powers_and_products(dtype):
    def function(a):
        powers = [la.matrix_power(a, n) for n in (-3, 0, 1, 2, 11)]
        chains = la.multi_dot([a[0, 0], a[1], a[0, :, :2], a[1, 0, :2]]), la.multi_dot(list(a))
        crossed = la.cross(a, a[0, 0]), la.cross(a[0], a[1, :, :1], axis=0)
        return powers, chains, crossed, la.tensordot(a, a[0], axes=1)

    assert_as_numpy(function, (random(2, 3, 3) + 3 * np.eye(3)).astype(dtype))


@pytest.mark.parametrize("shape", [(2, 1, 3), (3, 0), (0, 2, 2)])
def test_pseudo_inverses_and_ranks(shape):
    assert_as_numpy(lambda a: (la.pinv(a), la.matrix_norm(a, ord="nuc")), random(*shape))
    ranks = lw.jit(lambda a: la.matrix_rank(a), backend="numpy")(random(*shape))
    np.testing.assert_array_equal(ranks, np.full(shape[:-2], min(shape[-2:])), strict=True)


def test_ranks_and_tolerances():
    def function(a, rtol):
        ranks = la.matrix_rank(a), la.matrix_rank(a, 0.05), xp.linalg.matrix_rank(a, rtol=rtol)
        symmetric = la.pinv(a, 1e-9, hermitian=True), la.matrix_rank(a, hermitian=True)
        return ranks, symmetric, xp.linalg.pinv(a, rtol=rtol), la.matrix_rank(a[0, 0]) + rtol

    a = np.stack([np.diag([1, 0.01]), np.outer([1, 2], [1, -1])])
    assert_as_numpy(function, a, np.array([0.5, 1e-9]))


def test_norms_and_condition_numbers():
    def function(a):
        norms = la.norm(a, 2, (2, 0), True), la.norm(a, -2, (0, 1)), la.norm(a[0], "nuc")
        return norms, [la.cond(a, p) for p in (None, -2, 1, "fro")]

    assert_as_numpy(function, np.stack([random(2, 2), np.diag([1.0, 0]), np.eye(2)]))


@pytest.mark.parametrize(("left", "right"), [((5, 2), (5,)), ((1, 3), (1, 2))])
def test_least_squares(left, right):
    assert_as_numpy(lambda a, b: la.lstsq(a, b), random(*left), random(*right) + 1)


def test_least_squares_has_nan_residuals_where_numpy_has_none():
    a, b = np.ones((3, 2)), np.arange(3.0)
    x, residuals, rank, _ = lw.jit(lambda a: la.lstsq(a, b), backend="numpy")(a)
    np.testing.assert_allclose([*x, *residuals, rank], [0.5, 0.5, np.nan, 1])


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda a: la.inv(a), la.LinAlgError, r"inv needs square matrices, not the shape \(2, 3\)"),
        (lambda a: la.det(a[0]), la.LinAlgError, "det needs at least two dimensions"),
        (lambda a: la.cholesky(a[0, 0]), la.LinAlgError, "at least two dimensions"),
        (lambda a: la.solve(a[:, :2], a[0]), ValueError, "a vector of 2 entries"),
        (lambda a: la.lstsq(a, a[0]), la.LinAlgError, "as many rows"),
        (lambda a: la.qr(a, "raw"), ValueError, "'reduced', 'complete' or 'r'"),
        (lambda a: la.cross(a, a, axis=0), ValueError, "3 entries"),
        (lambda a: la.matrix_power(a[:, :2], int(a[0, 0])), lw.TraceError, "traced"),
        (lambda a: la.eig(a[:, :2]), lw.TraceError, "numpy.linalg.eig"),
    ],
)
def test_errors(function, error, message):
    with pytest.raises(error, match=message):
        lw.jit(function)(random(2, 3))


@pytest.mark.parametrize("size", [2, 7, 13])
def test_cholesky_refuses_a_last_pivot_of_zero(size):
    a = np.diag(np.arange(size - 1.0, -1, -1))
    assert np.isnan(lw.jit(lambda a: np.linalg.cholesky(a), backend="numpy")(a)[-1, -1])


def test_least_squares_keep_numpys_accuracy():
    def fit(a, b):
        return np.linalg.pinv(a), np.linalg.lstsq(a, b)[0]

    compiled = lw.jit(fit, backend="numpy")
    a, b = np.arange(1, 10, dtype=np.float32).reshape(3, 3), np.ones(3, np.float32)
    for found, expected in zip(compiled(a, b), fit(a, b), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6, strict=True)
    x = np.linspace(0, 1, 30)
    a = np.vander(x, 16)
    np.testing.assert_allclose(a @ compiled(a, np.exp(x))[1], np.exp(x), rtol=1e-13)
