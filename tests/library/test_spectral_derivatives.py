"""Derivatives of eigenvalues and singular values, where those are distinct or repeat."""

import numpy as np
import pytest

import loopwise as lw
from loopwise import xp

RNG = np.random.default_rng(5)
TURN = np.linalg.qr(RNG.normal(size=(3, 3))).Q
STRETCHES = np.stack(
    [
        np.eye(3),
        TURN,
        np.diag([1.3, 0.9, 0.9]),
        TURN @ np.diag([1.3, 0.9, 0.9]) @ TURN.T,
        TURN @ np.diag([1.3, 0.9, 0.9 + 1e-13]),
        np.eye(3) + 0.2 * RNG.normal(size=(3, 3)),
    ]
)


def slope(f, x, direction, step=1e-3):
    def central(h):
        return (f(x + h * direction) - f(x - h * direction)) / (2 * h)

    return (4 * central(step / 2) - central(step)) / 3


def curvature(f, x, u, v):
    return slope(lambda y: slope(f, y, u), x, v)


def hencky(stretches):
    strain = np.log(stretches)
    return np.sum(strain**2) + 0.7 * np.sum(strain) ** 2 + np.sum(stretches**3)


def by_eigvalsh(F):
    return hencky(np.sqrt(np.linalg.eigvalsh(F.T @ F)))


def by_eigh(F):
    return hencky(np.sqrt(np.linalg.eigh(F.T @ F).eigenvalues))


def by_svd(F):
    return hencky(np.linalg.svdvals(F))


@pytest.mark.parametrize(
    ("energy", "backend"),
    [(by_eigh, "native"), (by_svd, "native"), (by_eigvalsh, "numpy")],
)
def test_stress_and_stiffness_of_an_unstrained_material(energy, backend):
    compiled = lw.blockwise("(3,3)->()", backend=backend)(energy)
    stress, stiffness = lw.value_and_jacobian(lw.grad(compiled))(STRETCHES)
    for F, first, second in zip(STRETCHES, stress, stiffness, strict=True):
        u, v = RNG.normal(size=(2, 3, 3))
        assert np.sum(first * u) == pytest.approx(slope(energy, F, u), rel=1e-8)
        found = np.einsum("ijkl,ij,kl", second, u, v)
        assert found == pytest.approx(curvature(energy, F, u, v), rel=1e-6)


@pytest.mark.parametrize("size", [2, 40])
def test_reverse_over_reverse_at_repeated_eigenvalues(size):
    def f(a, power):
        return np.sum(np.linalg.eigvalsh(a) ** power)

    def along(a, power, u):
        value, gradient = lw.value_and_grad(f)(a, power)
        return value + np.sum(gradient * u)

    a = np.diag(np.where(np.arange(size) < 5, 1.5, np.linspace(2, 3, size)))
    u, v = RNG.normal(size=(2, size, size)) / size
    in_a, in_power = lw.jit(lw.grad(along, (0, 1)), backend="numpy")(a, 2.5, u)

    def expected(a, power):
        return f(a, power) + slope(lambda x: f(x, power), a, u)

    assert np.sum(in_a * v) == pytest.approx(slope(lambda x: expected(x, 2.5), a, v), rel=1e-5)
    assert in_power == pytest.approx(slope(lambda p: expected(a, p), 2.5, 1.0), rel=1e-6)


def logarithm(C):
    values, vectors = np.linalg.eigh(C)
    return vectors @ np.diag(np.log(values)) @ vectors.T


def polar(F):
    u, s, vh = np.linalg.svd(F)
    count = len(s)
    return u[:, :count] @ vh[:count] + np.sum(u[:, count:] @ u[:, count:].T) + s[0]


@pytest.mark.parametrize(
    ("f", "shape"), [(logarithm, (3, 3)), (polar, (3, 3)), (polar, (4, 2)), (polar, (2, 3))]
)
def test_vectors_have_derivatives_of_two_orders_in_both_modes(f, shape):
    x = np.eye(*shape) * np.arange(2, 2 + shape[1]) + 0.2 * RNG.normal(size=shape)
    u, v, weights = RNG.normal(size=(3, *shape))

    def weighed(x):
        return np.sum(weights * f(x))

    def derivatives(x):
        first, second = lw.jvp(lambda y: lw.vjp(weighed, y)[1](1.0)[0], (x,), (v,))
        return lw.jvp(f, (x,), (u,))[1], np.sum(first * u), np.sum(second * u)

    forward, first, second = lw.jit(derivatives, backend="numpy")(x)
    np.testing.assert_allclose(forward, slope(f, x, u), atol=1e-8)
    assert first == pytest.approx(slope(weighed, x, u), rel=1e-8)
    assert second == pytest.approx(curvature(weighed, x, u, v), rel=1e-5)


def test_what_cannot_be_right_at_repeated_values_is_nan():
    """The logarithms are zero here, which must not hide that the vectors have no derivative."""

    def derivatives(C):
        third = lw.jacobian(lw.hessian(lambda x: by_eigvalsh(C + x * TURN)))(0.0)
        reverse = lw.grad(lambda C: logarithm(C)[1, 0])(C)[1, 0]
        return lw.jvp(logarithm, (C,), (1 - np.eye(3),))[1][1, 0], reverse, third

    assert np.isnan(lw.jit(derivatives, backend="numpy")(np.eye(3))).all()


@pytest.mark.parametrize("size", [2, 3])
def test_a_gradient_of_zero_hides_no_curvature(size):
    def energy(strain):
        values = np.linalg.eigvalsh(strain + strain.T)
        return values @ values

    unit = np.eye(size**2).reshape([size] * 4)
    found = lw.hessian(lw.jit(energy, backend="numpy"))(np.zeros((size, size)))
    np.testing.assert_allclose(found, 4 * (unit + unit.swapaxes(0, 1)), atol=1e-13)


@pytest.mark.filterwarnings(r"ignore:`torch\.jit\.script` is:DeprecationWarning")
def test_hosts_differentiate_an_unstrained_material():
    torch = pytest.importorskip("torch")
    F, (u, v) = torch.eye(3, dtype=torch.float64), RNG.normal(size=(2, 3, 3))
    energy = lw.jit(by_eigvalsh, backend="numpy")
    for hessian in (torch.func.hessian(energy)(F), torch.autograd.functional.hessian(energy, F)):
        found = np.einsum("ijkl,ij,kl", hessian.numpy(), u, v)
        assert found == pytest.approx(curvature(by_eigvalsh, np.eye(3), u, v), rel=1e-6)

    def outside(a):
        return (xp.linalg.eigh(a)[0] ** 2).sum()

    np.testing.assert_allclose(torch.func.grad(outside)(F), 2 * np.eye(3))
    assert torch.func.hessian(outside)(F).isnan().any()  # the chain rule, in torch's hands


def test_a_test_on_repeated_values_hides_no_curvature():
    def energy(t):
        values = np.linalg.eigvalsh(np.eye(3) + t * (TURN + TURN.T))
        return np.sum(np.where(values > 0, values**3, 0))

    def derivatives(t):
        forward = lw.jvp(lambda s: lw.jvp(energy, (s,), (1.0,))[1], (t,), (1.0,))[1]
        return lw.hessian(energy)(t), forward

    found, forward = lw.jit(derivatives, backend="numpy")(0.0)
    assert found == pytest.approx(6 * np.sum((TURN + TURN.T) ** 2))
    assert np.isnan(forward)


@pytest.mark.parametrize(("dtype", "gap"), [(np.float32, 2e-4), (np.float64, 1e-9)])
def test_close_values_are_not_merged_for_a_function_that_tells_them_apart(dtype, gap):
    @lw.blockwise("(2,2),()->()", backend="numpy")
    def blend(a, share):
        values = np.linalg.eigvalsh(a)
        return values @ values + share * values[1]

    a = np.diag([1, 1 + gap]).astype(dtype)
    smooth, uneven = lw.hessian(blend)(a, np.array([0, 1], dtype))[:, 1, 0, 1, 0]
    assert smooth == pytest.approx(4, rel=1e-5)
    assert np.isnan(uneven)  # it is about 2 / gap
