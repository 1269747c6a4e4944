"""Eigenvalues and singular values, against NumPy and the properties that define their vectors."""

import numpy as np
import pytest

import loopwise as lw


def awkward(rows, columns, dtype):
    """Random matrices, and ones that are zero, diagonal, of low rank, graded, huge or tiny."""
    rng, limits = np.random.default_rng(rows * columns), np.finfo(dtype)
    a = rng.normal(size=(24, rows, columns))
    a[0], a[1], a[2] = 0, np.eye(rows, columns), 1
    a[3] = np.outer(a[3, :, 0], a[3, 0])
    a[4] *= np.logspace(0, -12, columns)
    a[5] *= float(limits.max) / (16 * rows * columns)
    a[6] *= float(limits.tiny) / float(limits.eps)
    a[7] = np.eye(rows, columns) + float(limits.eps) * a[7]
    a[8, :, 0] = 0
    a[9] = np.eye(rows, columns)[::-1]
    return a.astype(dtype)


def assert_near(found, expected, scale, dtype):
    assert found.dtype == dtype and found.shape == expected.shape
    scale = np.reshape(scale, (-1, *[1] * (found.ndim - 1)))
    assert np.all(abs(found - expected) <= 8 * max(found.shape[1:]) * np.finfo(dtype).eps * scale)


def assert_orthonormal(columns):
    identity = np.eye(columns.shape[-1]) + np.zeros((len(columns), 1, 1))
    assert_near(columns.mT @ columns, identity, 1, columns.dtype)


@pytest.mark.parametrize(
    ("size", "dtype"), [(1, "f8"), (2, "f4"), (3, "f8"), (3, "f4"), (8, "f8"), (40, "f8")]
)
def test_eigh_reads_one_triangle(size, dtype):
    a = awkward(size, size, dtype)
    whole = (np.tril(a) + np.tril(a, -1).mT).astype(float)
    both = lw.blockwise("(n,n)")(lambda a: (np.linalg.eigh(a), np.linalg.eigvalsh(a.T, "U")))
    (values, vectors), alone = both(a)
    expected = np.linalg.eigvalsh(whole)
    scale = abs(expected).max(1)
    assert_near(values, expected, scale, dtype)
    assert_near(alone, expected, scale, dtype)
    assert_near((vectors * values[:, None]) @ vectors.mT, whole, scale, dtype)
    assert_orthonormal(vectors)


@pytest.mark.parametrize(
    ("shape", "dtype", "full"),
    [
        ((1, 3), "f8", True),
        ((3, 3), "f8", True),
        ((3, 3), "f4", False),
        ((4, 2), "f8", True),
        ((7, 9), "f8", False),
        ((40, 30), "f8", True),
    ],
)
def test_svd(shape, dtype, full):
    a, count = awkward(*shape, dtype), min(shape)
    both = lw.blockwise("(m,n)")(lambda a: (np.linalg.svd(a, full), np.linalg.svdvals(a)))
    (u, s, vh), alone = both(a)
    expected = np.linalg.svd(a.astype(float), full)
    assert (u.shape, vh.shape) == (expected.U.shape, expected.Vh.shape)
    assert_near(s, expected.S, expected.S[:, 0], dtype)
    assert_near(alone, expected.S, expected.S[:, 0], dtype)
    assert_near((u[..., :count] * s[:, None]) @ vh[:, :count], a, expected.S[:, 0], dtype)
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)


def test_a_matrix_that_is_not_finite_gives_nan_and_spares_the_others():
    a = np.stack([np.eye(3)] * 3)
    a[0, 2, 1], a[1, 0, 0] = np.nan, np.inf
    pairs, factors = lw.jit(lambda a: (np.linalg.eigh(a), np.linalg.svd(a)))(a)
    for part in (*pairs, *factors):
        assert np.isnan(part[:2]).all() and np.isfinite(part[2]).all()


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2), (2, 0, 3), (3, 0)])
def test_empty_matrices_give_numpys_shapes(shape):
    def everything(a):
        square = a @ a.mT
        parts = (*np.linalg.svd(a), *np.linalg.svd(a, False), np.linalg.svdvals(a))
        return (*parts, *np.linalg.eigh(square), np.linalg.eigvalsh(square))

    a = np.zeros(shape, np.int32)
    for found, expected in zip(lw.jit(everything)(a), everything(a), strict=True):
        np.testing.assert_array_equal(abs(found), abs(expected), strict=True)


def test_bad_arguments_are_refused():
    with pytest.raises(Exception, match="square"):
        lw.jit(lambda a: np.linalg.eigh(a))(np.ones((2, 3)))
    with pytest.raises(Exception, match="UPLO"):
        lw.jit(lambda a: np.linalg.eigvalsh(a, "X"))(np.eye(2))
