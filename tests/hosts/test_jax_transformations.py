"""JAX's own transformations, applied to kernels."""

import numpy as np
import pytest

import loopwise as lw
from derivative_cases import CASES, interpolate, kepler, nested

jax = pytest.importorskip("jax")
jnp = jax.numpy
check_grads = pytest.importorskip("jax.test_util").check_grads
assert_close = np.testing.assert_allclose

M = np.linspace(0.2, 2.8, 5)


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


def interpolate_in_jax(x, table):
    i = jnp.clip(jnp.floor(x).astype(int), 0, len(table) - 2)
    return jnp.sin(table[i]) * (i + 1 - x) + table[i + 1] ** 2 * (x - i)


def kepler_in_jax(M, e):
    def newton(E, _):
        return E - (E - e * jnp.sin(E) - M) / (1 - e * jnp.cos(E)), None

    return jax.lax.scan(newton, M + e * jnp.sin(M), length=12)[0]


def assert_same_under(transform, ours, theirs, *args, rtol=1e-9):
    actual, expected = (jax.jit(transform(f))(*args) for f in (ours, theirs))
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert_close(a, b, rtol=rtol, atol=rtol / 100, strict=True)


def forward(f):
    return lambda x: jax.jvp(f, (x,), (jnp.ones_like(x),))[1]


def summed(f):
    return lambda *args: (f(*args) ** 2).sum()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.parametrize("derivative", [jax.grad, forward], ids=["reverse", "forward"])
def test_hard_derivatives(case, derivative):
    f = case.function
    for expected in case.derivatives:
        f = derivative(f)
        assert_close(jax.jit(jax.vmap(f))(jnp.array(case.at)), expected, rtol=case.rtol)
        assert_close(f(float(case.at[0])), expected[0], rtol=case.rtol)


def test_check_grads_through_nested_loops_and_early_exits():
    x, y = jnp.array([0.3, 0.9, 1.4]), jnp.array([[0.7], [1.8]])
    check_grads(nested, (x, y), order=2, eps=1e-6)


def test_check_grads_with_a_table():
    check_grads(jax.jit(interpolate), (jnp.array(M), jnp.array([0.5, 1, -1, 2])), order=2)


TRANSFORMS = {
    "grad": lambda f: jax.grad(summed(f), (0, 1)),
    "hessian": lambda f: jax.hessian(summed(f), (0, 1)),
    "reverse twice": lambda f: jax.jacrev(jax.grad(summed(f), 1), 1),
    "checkpoint": lambda f: jax.grad(jax.checkpoint(summed(f)), 1),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_broadcast_arguments_get_summed_derivatives(name):
    assert_same_under(TRANSFORMS[name], kepler, kepler_in_jax, M, np.array([[0.1], [0.4]]))


@pytest.mark.parametrize("name", TRANSFORMS)
def test_tables_get_derivatives(name):
    table = np.array([0.5, 1, -1, 2])
    assert_same_under(TRANSFORMS[name], interpolate, interpolate_in_jax, M, table)


def test_linearize_and_its_transpose():
    E, linear = jax.linearize(lambda M: kepler(M, 0.3), jnp.array(M))
    slope = 1 / (1 - 0.3 * np.cos(E))
    assert_close(linear(M), slope * M)
    assert_close(jax.linear_transpose(linear, M)(M)[0], slope * M)


def test_a_kernel_itself_is_not_transposed():
    with pytest.raises(TypeError, match="kepler is not known to be linear"):
        jax.linear_transpose(lambda M: kepler(M, 0.3), M)(M)


def test_gradient_through_scan():
    def iterated(f):
        def total(M, e):
            return jax.lax.scan(lambda x, scale: (f(x, e * scale),) * 2, M, M / 3)[1].sum()

        return jax.value_and_grad(total, (0, 1))

    assert_same_under(iterated, kepler, kepler_in_jax, M, 0.3)


@pytest.mark.parametrize(
    ("shapes", "axes"),
    [
        ([(3, 4), ()], (1, None)),
        ([(2, 4), (3,)], (None, 0)),
        ([(3,), (2, 4)], (0, None)),
        ([(2, 1, 3), (3, 4)], (2, 0)),
        ([(1, 4), (4,)], (0, None)),
        ([(0, 4), ()], (0, None)),
    ],
)
def test_vmap_keeps_each_slice_s_gradient_apart(shapes, axes):
    args = [np.random.default_rng(0).uniform(0.1, 0.6, shape) for shape in shapes]

    def mapped(f):
        return jax.vmap(lambda *xs: (f(*xs), jax.grad(summed(f), (0, 1))(*xs)), axes)

    assert_same_under(mapped, kepler, kepler_in_jax, *args)


@pytest.mark.parametrize("axes", [(0, None), (None, 1), (0, 1)])
def test_vmap_with_tables(axes):
    x, tables = np.stack([M, M[::-1] / 2]), np.arange(8.0).reshape(4, 2)
    args = x if axes[0] == 0 else x[0], tables if axes[1] else tables[:, 0]

    def mapped(f):
        return jax.vmap(jax.value_and_grad(summed(f), (0, 1)), axes)

    assert_same_under(mapped, interpolate, interpolate_in_jax, *args)


def test_captured_tracers_get_gradients():
    def total(scale, weights):
        @lw.elementwise
        def f(x):
            return scale * x * weights[int(x)]

        return f(np.array([0.5, 1.5, 1.25])).sum()

    for run in (lambda f: f, jax.jit):
        scale, weights = run(jax.grad(total, (0, 1)))(2.0, jnp.array([3.0, 4.0, 5.0]))
        assert scale == 0.5 * 3 + 2.75 * 4
        assert weights.tolist() == [1, 5.5, 0]


def test_only_the_float_results_have_derivatives():
    @lw.elementwise
    def halve(x, limit):
        steps = 0
        while x > limit:
            x, steps = x / 2, steps + 1
        return {"steps": steps, "x": x, "is_even": steps % 2 == 0, "twice": 2 * x}

    def value(x):
        result = halve(x, jnp.int32(1))
        return result["x"], result

    slope, result = jax.jit(jax.grad(value, has_aux=True))(5.0)
    assert (slope, result["steps"], result["is_even"], result["twice"]) == (1 / 8, 3, False, 1.25)
    assert jax.jvp(halve, (5.0, 1.0), (1.0, 0.0))[1]["steps"].dtype == jax.dtypes.float0


@pytest.mark.parametrize("is_wide", [True, False], ids=["x64", "x32"])
@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_loopwise_s_own_derivatives_take_jax_arrays(run, is_wide):
    def derivatives(x):
        return (
            lw.grad(kepler, 1)(x, 0.3),
            lw.jvp(kepler, (x, 0.3), (None, 1.0))[1],
            lw.vjp(kepler, x, 0.3)[1](x),
            lw.vjp(interpolate, x, np.arange(4.0))[1](x),
            lw.grad(interpolate, 1)(x, np.arange(4.0)),
        )

    with jax.enable_x64(is_wide):
        actual = jax.tree.leaves(run(derivatives)(jnp.array(M)))
    for a, b in zip(actual, jax.tree.leaves(derivatives(M)), strict=True):
        assert isinstance(a, jax.Array) and a.dtype == ("float64" if is_wide else "float32")
        assert_close(a, b, rtol=1e-12 if is_wide else 1e-5)


@pytest.mark.parametrize("name", ["grad", "hessian"])
def test_derivatives_with_x64_off(name):
    with jax.enable_x64(False):
        assert_same_under(TRANSFORMS[name], kepler, kepler_in_jax, M, 0.3, rtol=2e-3)
        table = np.array([0.5, 1, -1, 2])
        assert_same_under(TRANSFORMS[name], interpolate, interpolate_in_jax, M, table, rtol=2e-3)


def test_a_gathered_gradient_of_numpy_s_table_is_differentiable_with_x64_off():
    def gradient_norm(x):
        return (lw.vjp(interpolate, x, np.arange(4.0))[1](jnp.ones_like(x))[1] ** 2).sum()

    expected = jax.grad(gradient_norm)(jnp.array(M))
    with jax.enable_x64(False):
        assert_close(jax.jit(jax.grad(gradient_norm))(jnp.array(M)), expected, rtol=1e-5)


@pytest.mark.parametrize("backend", ["jax", "numpy"])
@pytest.mark.parametrize("is_wide", [True, False], ids=["x64", "x32"])
def test_other_backends_under_transformations(backend, is_wide):
    gradient, rtol = TRANSFORMS["grad"], 1e-9 if is_wide else 1e-4
    with jax.enable_x64(is_wide):
        for f, other in ((kepler, 0.3), (interpolate, np.arange(4.0))):
            assert_same_under(gradient, f.with_options(backend=backend), f, M, other, rtol=rtol)
        f = kepler.with_options(backend=backend)
        assert_close(jax.jit(lambda M: f(M, 0.3))(M), kepler(M, 0.3), rtol=rtol)


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.jacrev])
def test_the_python_backend_refuses_transformations(transform):
    with pytest.raises(lw.TraceError, match="cannot run under a JAX transformation"):
        transform(lambda M: kepler.with_options(backend="python")(M, 0.3))(jnp.array(M))
