"""Derivatives of the factorisations, against differences of NumPy's and exact polynomials."""

import itertools

import numpy as np
import pytest

import loopwise as lw

la = np.linalg
SIZES = [3, 7, 18]  # unrolled, in loops, and by LAPACK
DET = lw.jit(lambda a: la.det(a), backend="numpy")


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def regular(m, n):
    """Well conditioned, with pivots that are off the diagonal."""
    u, s, vh = la.svd(random(m, n), full_matrices=False)
    return u * np.linspace(0.7, 1.4, len(s)) @ vh


def weighed(function, a):
    """One number that depends on every entry of every result."""

    def flat(a):
        result = function(a)
        parts = result if isinstance(result, tuple) else (result,)
        return np.concatenate([np.ravel(part) for part in parts])

    weights = random(len(flat(a)), seed=1)
    return lambda a: flat(a) @ weights


def differences(function, step=2e-3):
    """The first two derivatives at 0."""
    values = np.array([function(k * step) for k in range(-2, 3)])
    return values @ [1, -8, 0, 8, -1] / 12 / step, values @ [-1, 16, -30, 16, -1] / 12 / step**2


def along(f, direction):
    return lambda a: lw.jvp(f, (a,), (direction,))[1]


def back_along(f, direction):
    return lambda a: np.sum(lw.grad(f)(a) * direction)


def check(function, a, backend="numpy", oracle=None, twice=True):
    """Each mode, and then the second derivative in reverse."""
    v = random(*a.shape, seed=2) / len(a)
    f, expected = weighed(function, a), weighed(oracle or function, a)
    first, second = differences(lambda t: expected(a + t * v))

    def derivatives(a):
        reverse = back_along(f, v)
        if not twice:
            return [along(f, v)(a), reverse(a)]
        slope, curvature = lw.value_and_grad(reverse)(a)
        return [along(f, v)(a), slope, np.sum(curvature * v)]

    found = lw.jit(derivatives, backend=backend)(a)
    np.testing.assert_allclose(found, [first, first, second][: len(found)], rtol=1e-6, atol=1e-7)


SQUARE = {
    "solve": lambda a: la.solve(a, np.sin(a[0])),
    "solve for a constant": lambda a: la.solve(a, np.eye(len(a), 2)),
    "inv": la.inv,
    "det": la.det,
    "slogdet": la.slogdet,
    "cholesky": lambda a: la.cholesky(a / 4 + np.eye(len(a))),
    "qr": la.qr,
}


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", SQUARE)
def test_square(name, size):
    check(SQUARE[name], regular(size, size))


@pytest.mark.parametrize(("name", "size"), [("solve", 3), ("solve", 18), ("cholesky", 7)])
def test_in_native_code(name, size):
    check(SQUARE[name], regular(size, size), "native", twice=False)


@pytest.mark.parametrize("name", ["solve", "inv", "det", "slogdet"])
def test_zeros_where_pivots_would_be(name):
    check(SQUARE[name], np.eye(2)[::-1].copy())


def test_a_constant_matrix_with_a_changing_right_side():
    a = regular(18, 18)
    check(lambda b: la.solve(a, b**2), random(18, 2))


def test_powers_upper_factors_and_stacks():
    def function(a):
        return la.matrix_power(a, -3), la.cholesky(a + 3 * np.eye(2), upper=True)

    check(function, np.stack([regular(2, 2), regular(2, 2).T]), twice=False)


@pytest.mark.parametrize(
    ("shape", "mode"), [((2, 4), "reduced"), ((19, 2), "reduced"), ((9, 2), "complete")]
)
def test_qr_of_other_shapes(shape, mode):
    check(lambda a: la.qr(a, mode), regular(*shape))


@pytest.mark.parametrize("shape", [(3, 3), (18, 3)])
def test_qr_where_reflections_are_skipped(shape):
    """NumPy's signs jump there, so the oracle keeps those that the matrix itself gets."""
    a = np.triu(regular(*shape)) + np.eye(*shape)
    a[2, 1] = 0.5
    signs = np.sign(np.diag(la.qr(a, "r")))

    def continuous(moved):
        q, r = la.qr(moved, "complete")
        flips = np.append(signs * np.sign(np.diag(r)), np.ones(len(a) - 3))
        return q * flips, flips[:, None] * r

    check(lambda a: la.qr(a, "complete"), a, oracle=continuous, twice=False)


def of_rank(size, rank):
    """Whole numbers, so that it is exactly singular, though elimination may not find it so."""
    rng = np.random.default_rng(size)
    left = np.vstack([np.eye(rank), rng.integers(-1, 2, (size - rank, rank))])
    right = np.hstack([rng.integers(-1, 2, (rank, size - rank)), np.eye(rank)])
    return rng.permutation(left) @ right


def det_along(a, v, order):
    """Exactly, since a determinant is linear in each row."""
    total = 0
    for rows in itertools.permutations(range(len(a)), order):
        mixed = a.copy()
        mixed[list(rows)] = v[list(rows)]
        total += la.det(mixed)
    return total


@pytest.mark.parametrize("size", [2, 3, 6, 17])
def test_det_at_every_rank(size):
    v = random(size, size)
    stack = np.stack([of_rank(size, rank) for rank in {0, 1, *range(max(size - 5, 0), size + 1)}])

    def derivatives(a):
        return lw.jvp(lw.grad(la.det), (a,), (v,))

    gradients, curvatures = lw.blockwise("(n,n)", backend="numpy")(derivatives)(stack)
    for a, gradient, curvature in zip(stack, gradients, curvatures, strict=True):
        others = [np.delete(np.arange(size), k) for k in range(size)]
        minors = np.array([[la.det(a[np.ix_(i, j)]) for j in others] for i in others])
        signs = (-1.0) ** np.add.outer(range(size), range(size))
        np.testing.assert_allclose(gradient, signs * minors, rtol=1e-9, atol=1e-8)
        np.testing.assert_allclose(np.sum(curvature * v), det_along(a, v, 2), rtol=1e-9, atol=1e-8)


def test_the_hessian_of_det_near_a_singular_matrix():
    u, _, vh = la.svd(random(5, 5))
    a, v = u * [1, 1, 1, 1e-7, 1e-13] @ vh, random(5, 5, seed=3)
    found = np.einsum("ijkl,ij,kl", lw.hessian(DET)(a), v, v)
    np.testing.assert_allclose(found, det_along(a, v, 2), rtol=1e-10)


def test_the_gradient_of_det_with_entries_far_apart():
    diagonal = np.array([1e20, 1.0, 2.0, 3.0, 1e-20, 0.0])
    expected = np.diag([0, 0, 0, 0, 0, 6.0])
    np.testing.assert_allclose(lw.grad(DET)(np.diag(diagonal)), expected)


@pytest.mark.parametrize("mode", [along, back_along])
def test_high_orders_of_det_are_right_or_nan(mode):
    v = np.diag([1.0, -1.0, 2.0, -2.0, 0.0])  # its entries add up to nothing
    stack = np.stack([np.diag([0.0] * lack + [3.0] * (5 - lack)) for lack in range(5)])

    def derivatives(a):
        third = mode(along(along(la.det, v), v), v)
        return third(a), mode(third, v)(a)

    third, fourth = lw.blockwise("(n,n)", backend="numpy")(derivatives)(stack)
    np.testing.assert_allclose(third, [det_along(a, v, 3) for a in stack], atol=1e-9)
    np.testing.assert_allclose(fourth[:4], [det_along(a, v, 4) for a in stack[:4]], atol=1e-9)
    assert np.isnan(fourth[4])


@pytest.mark.parametrize("size", [3, 18])
@pytest.mark.parametrize("name", ["solve", "inv", "slogdet", "cholesky", "qr"])
def test_no_gradient_is_made_up_where_there_is_none(name, size):
    a = np.zeros((size, size)) - (name == "cholesky") * 8
    f = weighed(SQUARE[name], regular(size, size))
    assert not np.isfinite(lw.grad(lw.jit(f, backend="numpy"))(a)).all()


def test_pinv_at_repeated_singular_values():
    check(la.pinv, 2 * np.eye(2, 3))


def test_pinv_among_matrices_of_one_rank():
    right = random(1, 2, seed=4)
    check(lambda x: la.pinv(x @ (right + x[:1]), 1e-10), regular(3, 1), twice=False)


def test_pinv_that_drops_a_singular_value_above_zero():
    u, _, vh = la.svd(random(2, 2))
    check(lambda a: la.pinv(a, rtol=0.3), u * [2.0, 0.3] @ vh, twice=False)


def test_least_squares_and_a_spectral_norm():
    def function(a):
        return *la.lstsq(a[:, :1], a[:, 1])[:2], la.matrix_norm(a, ord=2)

    check(function, regular(3, 2), twice=False)
