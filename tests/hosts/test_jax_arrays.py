"""Kernels with cores and trees, on JAX's arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import loopwise as lw
from array_cases import WEIGHTS, X, differences, in_numpy, peak, settle, smooth


@pytest.fixture(params=[None, "jax"])
def backend(request):
    with lw.Environment(backend=request.param), jax.enable_x64(True):
        yield request.param


def loss(weights, x):
    return (settle(x, weights) ** 2).sum()


def expected_gradient(weights, x):
    return differences(lambda weights: (in_numpy(settle, x, weights) ** 2).sum(), weights)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
@jax.enable_x64(True)
def test_values_and_gradients_of_shared_weights(transform):
    value, gradient = transform(jax.value_and_grad(loss))(jnp.array(WEIGHTS), jnp.array(X))
    np.testing.assert_allclose(value, (in_numpy(settle, X, WEIGHTS) ** 2).sum())
    np.testing.assert_allclose(gradient, expected_gradient(WEIGHTS, X), atol=1e-8)


def test_trees_in_and_out(backend):
    def f(parameters):
        return peak(smooth(X, parameters), parameters["gain"]).rest["size"].sum()

    def plain(weights, gain):
        ys = smooth.py_func(X, {"weights": weights, "gain": gain})
        return sum(peak.py_func(row, gain).rest["size"] for row in ys)

    gradient = jax.jit(jax.grad(f))({"weights": WEIGHTS, "gain": 0.7})
    expected = differences(lambda weights: plain(weights, 0.7), WEIGHTS)
    np.testing.assert_allclose(gradient["weights"], expected, atol=1e-7)
    expected = differences(lambda gain: plain(WEIGHTS, gain), np.array(0.7))
    np.testing.assert_allclose(gradient["gain"], expected, atol=1e-7)


def test_jacobian_and_hessian(backend):
    expected = differences(lambda x: in_numpy(settle, x, WEIGHTS), X)
    np.testing.assert_allclose(jax.jit(jax.jacfwd(settle))(X, WEIGHTS), expected, atol=1e-8)
    expected = differences(lambda w: np.array(jax.grad(loss)(w, jnp.array(X))), WEIGHTS)
    np.testing.assert_allclose(jax.jit(jax.hessian(loss))(WEIGHTS, X), expected, atol=1e-7)


@jax.enable_x64(True)
def test_vmap_joins_the_batch_unless_each_element_would_get_a_gradient():
    several = np.stack([WEIGHTS, WEIGHTS.T, -WEIGHTS], 1)
    mapped = jax.vmap(settle, (None, 1))
    assert "scan" not in str(jax.make_jaxpr(mapped)(X, several))
    expected = [in_numpy(settle, X, several[:, n]) for n in range(3)]
    np.testing.assert_allclose(jax.jit(mapped)(X, several), expected)

    mapped = jax.vmap(jax.grad(loss), (None, 0))
    for rows in (X, X.reshape(2, 2, 3)):
        assert ("scan" in str(jax.make_jaxpr(mapped)(WEIGHTS, rows))) == (rows.ndim == 3)
        expected = [expected_gradient(WEIGHTS, np.atleast_2d(each)) for each in rows]
        np.testing.assert_allclose(jax.jit(mapped)(WEIGHTS, rows), expected, atol=1e-8)


def test_loopwise_functions_under_transformations(backend):
    def f(x):
        rows = lw.vmap(lambda column, w: w @ column[1:], (1, None), 1)(x, WEIGHTS)
        return lw.scan(lambda total, row: (total * row, total), rows[0], rows)[1].sum()

    np.testing.assert_allclose(jax.jit(jax.grad(f))(X), differences(f, X), atol=1e-8)


@pytest.mark.parametrize(
    ("name", "transform"), [(None, lambda f: f), (None, jax.jit), ("jax", jax.jit)]
)
def test_with_x64_off(name, transform):
    with lw.Environment(backend=name), jax.enable_x64(False):
        x = jnp.array(X)
        position, rest = transform(peak)(x, 2.0)
        assert (position.dtype, rest["values"].dtype) == (jnp.int32, jnp.float32)
        assert position.tolist() == X.argmax(1).tolist()
        # NumPy's weights stay in float64, also when the mapped axis joins the batch.
        gradient = transform(jax.vmap(jax.grad(lambda x: loss(WEIGHTS, x))))(x)
    expected = differences(lambda x: (in_numpy(settle, x, WEIGHTS) ** 2).sum(), X)
    np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-8)


def test_an_entry_that_does_not_fit_in_32_bits_fails_its_element():
    widen = lw.blockwise("(n)")(lambda n: n.astype(np.int64) * 2**20)
    with jax.enable_x64(False):
        n = jnp.array([[1, 2], [3, 2**12]])
        with pytest.raises(OverflowError, match=str(2**32)) as caught:
            widen(n)
        result, ok = widen.attempt(n)
    assert caught.value.index == (1,)
    assert result.tolist() == [[2**20, 2**21], [0, 0]] and ok.tolist() == [True, False]


def test_an_element_that_fails_inside_jit():
    pick, x = lw.blockwise("(m,n),()")(lambda x, i: x[i]), jnp.ones((3, 2, 2))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)IndexError.*element \(1,\)"):
        jax.jit(pick)(x, jnp.array([0, 2, 1])).block_until_ready()
    quiet = jax.jit(pick.with_options(backend="jax"))(x, jnp.array([0, 2, 1]))
    assert np.isnan(quiet).tolist() == [[False] * 2, [True] * 2, [False] * 2]
