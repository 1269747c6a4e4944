"""`implicit`, for solutions of several numbers."""

import numpy as np
import pytest

import loopwise as lw
from array_cases import differences

# Its first pivot is zero.
MATRIX = np.array([[0.0, 2.0, 1.0], [3.0, 1.0, 0.0], [1.0, -1.0, 4.0]])
RIGHT = np.array([1.0, 2.0, 3.0])


@lw.implicit(lambda x, matrix, right: matrix @ x - right)
def solve(matrix, right):
    """Its steps have no derivative, so only the rule can give one."""
    matrix, right = lw.stop_gradient((matrix, right))
    x = np.zeros_like(right)
    for _ in range(400):
        x = x - matrix.T @ (matrix @ x - right) / 16
    return x


def test_a_linear_system(backend):
    with lw.Environment(backend=backend):
        in_matrix, in_right = lw.jacobian(solve, (0, 1))(MATRIX, RIGHT)
    np.testing.assert_allclose(in_right, np.linalg.inv(MATRIX), atol=1e-12)
    expected = differences(lambda matrix: np.linalg.solve(matrix, RIGHT), MATRIX)
    np.testing.assert_allclose(in_matrix, expected, atol=1e-8)


def test_second_order_in_reverse(backend):
    def gradient(matrix):
        return -np.outer(np.linalg.solve(matrix.T, np.ones(3)), np.linalg.solve(matrix, RIGHT))

    ours = lw.grad(lambda matrix: solve(matrix, RIGHT).sum())
    with lw.Environment(backend=backend):
        first, second = ours(MATRIX), lw.grad(lambda m: (ours(m) ** 2).sum())(MATRIX)
    np.testing.assert_allclose(first, gradient(MATRIX), atol=1e-12)
    expected = differences(lambda m: (gradient(m) ** 2).sum(), MATRIX)
    np.testing.assert_allclose(second, expected, atol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tree_with_aux_and_a_closed_over_value(backend, dtype):
    def roots(a, scale):
        def residual(x, a):
            return x["root"] ** 2 - scale * a, x["total"] - x["root"].sum()

        @lw.implicit(residual, has_aux=True)
        def solver(a):
            root = lw.stop_gradient(np.sqrt(scale * a))
            return {"root": root, "total": root.sum()}, 7

        return solver(a)[0]["total"]

    a, scale = np.array([[1, 4], [9, 16]], dtype), dtype(4)
    in_a, in_scale = lw.grad(lw.blockwise("(n),()", backend=backend)(roots), (0, 1))(a, scale)
    assert in_a.dtype == in_scale.dtype == dtype
    np.testing.assert_allclose(in_a, 1 / np.sqrt(a), rtol=1e-6)
    np.testing.assert_allclose(in_scale, np.sqrt(a).sum(1) / 4, rtol=1e-6)


def test_debug_checks_every_entry():
    f = lw.blockwise("(n)")(lw.implicit(lambda x, a: x * x - a)(lambda a: a / 2))
    with lw.Environment(debug=True):
        assert f([4.0, 4.0]).tolist() == [2, 2]
        with pytest.raises(lw.LoopwiseError, match=r"returned 3\.0, where its residual is 3\.0"):
            f([4.0, 6.0])


def test_third_order_in_a_pair():
    @lw.implicit(lambda x, a: (x[1] - x[0] ** 2, x[0] * x[1] - a))
    def cube_root(a):
        x = np.cbrt(lw.stop_gradient(a))
        return x, x * x

    third = lw.grad(lw.grad(lw.grad(lw.elementwise(lambda a: cube_root(a)[0], backend="numpy"))))
    a = np.array([1.0, 8.0])
    np.testing.assert_allclose(third(a), 10 / 27 * a ** (-8 / 3))


def test_hundreds_of_unknowns(backend):
    rng = np.random.default_rng(0)
    coupling, (right, v) = rng.normal(size=(300, 300)) / 100, rng.normal(size=(2, 300))

    @lw.implicit(lambda x, right: x - np.tanh(coupling @ x + right))
    def settle(right):
        x = right = lw.stop_gradient(right)
        for _ in range(40):
            x = np.tanh(coupling @ x + right)
        return x

    def gradient(right):
        slopes = 1 - settle(right) ** 2
        return slopes * np.linalg.solve(np.eye(300) - coupling.T * slopes, np.ones(300))

    ours = lw.grad(lw.jit(lambda right: settle(right).sum(), backend=backend))
    first, second = lw.jvp(ours, (right,), (v,))
    np.testing.assert_allclose(first, gradient(right), atol=1e-12)
    expected = differences(lambda t: gradient(right + t * v), np.zeros(1))[:, 0]
    np.testing.assert_allclose(second, expected, atol=1e-8)
    assert "solve" in ours.explain(right).graph
