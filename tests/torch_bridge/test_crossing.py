"""call_jax and call_torch. The oracle is the same function, written in the caller's library."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import loopwise as lw
from loopwise.torch import call_jax, call_torch

# torch warns from its own code, the first time that forward mode is used.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script`")

X, W = np.float32([0.3, -1.2, 0.8]), np.float32([1.5, 0.5, -2.0])


@jax.jit
def in_jax(x, w):
    return jnp.sum(jnp.sin(x * w) * x)


def in_torch(x, w):
    return torch.sum(torch.sin(x * w) * x)


def close(found, wanted):
    np.testing.assert_allclose(np.asarray(found), np.asarray(wanted), rtol=1e-5, atol=1e-6)


def transforms(lib, stack):
    return {
        "grad": lambda f: lib.grad(f, 1),
        "forward": lambda f: lib.jacfwd(f),
        "forward twice": lambda f: lib.jacfwd(lib.jacfwd(f), 1),
        "reverse twice": lambda f: lib.jacrev(lib.jacrev(f), 1),
        "hessian": lambda f: lib.hessian(f),
        "reverse of forward": lambda f: lib.jacrev(lib.jacfwd(f)),
        "vmap": lambda f: lambda x, w: lib.vmap(f, (1, None))(stack([x, w], 1), w),
        "grad of vmap": lambda f: lib.grad(
            lambda x, w: lib.vmap(f, (0, None))(stack([x, 2 * x]), w).sum(), 1
        ),
    }


IN_TORCH, IN_JAX = transforms(torch.func, torch.stack), transforms(jax, jnp.stack)


@pytest.mark.parametrize("name", IN_TORCH)
def test_torch_transforms_a_jax_function(name):
    x, w, transform = torch.tensor(X), torch.tensor(W), IN_TORCH[name]
    assert_close(transform(lambda x, w: call_jax(in_jax, x, w))(x, w), transform(in_torch)(x, w))


@pytest.mark.parametrize("name", IN_JAX)
def test_jax_transforms_a_torch_function(name):
    found = jax.jit(IN_JAX[name](lambda x, w: call_torch(in_torch, x, w)))(X, W)
    close(found, IN_TORCH[name](in_torch)(torch.tensor(X), torch.tensor(W)))


def test_float64_tensors_keep_their_precision_without_x64():
    x, w = (torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (X, W))
    crossing = lambda x, w: call_jax(in_jax, x, w)
    assert_close(crossing(x, w), in_torch(x, w), rtol=0, atol=1e-14)
    assert torch.autograd.gradcheck(crossing, (x, w), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(crossing, (x, w))
    assert not jax.config.jax_enable_x64


def test_float64_results_need_x64():
    with pytest.raises(TypeError, match="jax_enable_x64"):
        call_torch(torch.Tensor.double, jnp.asarray(X))
    with jax.enable_x64(True):
        found = jax.jit(jax.grad(lambda x: call_torch(torch.exp, x)))(jnp.float64(0.1))
        assert float(found) == pytest.approx(np.exp(0.1), rel=1e-15)


@dataclasses.dataclass
class Pair:
    values: object
    label: str


def test_trees_integers_and_other_arguments():
    def pick(tree, power, *, index):
        return {"z": Pair(tree["x"][index] ** power, tree["name"]), "a": (index + 1, None)}

    x = torch.tensor(X, requires_grad=True)
    found = call_jax(pick, {"x": x, "name": "n"}, 2, index=torch.tensor([2, 0]))
    assert list(found) == ["z", "a"] and found["z"].label == "n" and found["a"][1] is None
    assert_close(found["a"][0], torch.tensor([3, 1]))
    found["z"].values.sum().backward()
    close(x.grad, 2 * X * [1, 0, 1])

    def loss(x, index):
        found = call_torch(pick, {"x": x, "name": "n"}, 2, index=index)
        return found["z"].values.sum(), found["a"][0]

    gradient, index = jax.grad(loss, has_aux=True)(X, jnp.array([2, 0]))
    close(gradient, x.grad)
    assert index.tolist() == [3, 1] and index.dtype == jnp.int32


def test_torch_gets_the_integers_and_gives_the_tuples_that_it_likes():
    loss = call_torch(torch.nn.functional.cross_entropy, jnp.asarray(X[None]), jnp.array([2]))
    close(loss, np.log(np.exp(X).sum()) - X[2])
    assert call_torch(torch.sort, jnp.asarray(X)).indices.tolist() == [1, 0, 2]


@pytest.mark.parametrize("name", ["bfloat16", "float16", "int32", "uint8", "bool"])
def test_dtypes_are_kept(name):
    tensor = torch.tensor([0, 1]).to(getattr(torch, name))
    assert_close(call_jax(lambda x: x, tensor), tensor)
    assert jax.jit(lambda x: call_torch(torch.clone, x))(jnp.array([0, 1], name)).dtype == name


def test_what_cannot_cross():
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        call_jax(lambda x: x, torch.tensor([2**40]))
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        call_torch(lambda x: x * 2**40, jnp.array([1]))
    with pytest.raises(TypeError, match="complex"):
        call_jax(lambda x: x, torch.tensor([1j]))
    with pytest.raises(TypeError, match="complex"):
        call_torch(torch.fft.fft, jnp.asarray(X))
    with pytest.raises(TypeError, match="needs a function"):
        call_jax(torch.ones(1))
    for crossing in (call_jax, call_torch):
        with pytest.raises(lw.TraceError, match="outside"):
            lw.jit(lambda x: crossing(abs, x))(X)


def test_no_memory_is_shared():
    kept, x = [], torch.zeros(64)
    result = call_jax(lambda x: kept.append(x) or x, x)
    x += 1
    result += 2
    assert not kept[0].any() and (x == 1).all()
    array, state = jnp.zeros(64), torch.zeros(64)
    first, second = call_torch(lambda x: (x.add_(1), state), array)
    state += 1
    assert first.all() and not array.any() and not second.any()


def test_derivatives_are_of_the_function_as_it_was_called():
    y = x = torch.tensor(1.0, requires_grad=True)
    scale = np.ones(1, np.float32)
    for factor in (2.0, 3.0):
        y = call_jax(lambda t: t * factor * scale, y)
    scale[:] = 100
    y.backward()
    assert x.grad == 6

    def chain(y):
        for factor in (2.0, 3.0):
            y = call_torch(lambda t: t * factor, y)
        return y

    assert jax.jit(jax.value_and_grad(chain))(1.0) == (6, 6)


def test_functions_that_branch_on_values():
    x = torch.tensor(-2.0, requires_grad=True)
    call_jax(lambda x: x if x > 0 else x * x, x).backward()
    assert x.grad == -4
    crossing = lambda x: call_torch(lambda x: x if x > 0 else x * x, x)
    assert jax.jit(jax.vmap(jax.grad(crossing)))(jnp.array([-2.0, 3.0])).tolist() == [-4, 1]
    with pytest.raises(ValueError, match="cannot depend on values"):
        jax.vmap(lambda x: call_torch(lambda x: x[x > 0], x))(X[None])


def test_closed_over_parameters_are_fresh_and_get_no_gradient():
    layer = torch.nn.Linear(3, 1)
    slope = jax.jit(jax.grad(lambda x: call_torch(layer, x)[0]))
    for _ in range(2):
        close(slope(X), layer.weight[0].detach())
        layer.reset_parameters()
    assert layer.weight.grad is None


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, change):
        return 3 * ctx.saved_tensors[0] ** 2 * change


def test_a_missing_derivative_is_an_error():
    cube = lambda x: call_torch(lambda x: Cube.apply(x) + x * x, x)
    close(jax.vmap(jax.grad(cube))(X), 3 * X**2 + 2 * X)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        jax.grad(jax.grad(cube))(2.0)
    with pytest.raises(RuntimeError, match="setup_context"):
        jax.jvp(cube, (2.0,), (1.0,))
    with pytest.raises(RuntimeError, match="draws random numbers"):
        jax.grad(lambda x: call_torch(torch.nn.Dropout(), x).sum())(X)
    x = torch.tensor(2.0, requires_grad=True)
    y = call_jax(lambda x: jax.lax.while_loop(lambda x: x < 9, jnp.square, x), x)
    with pytest.raises(ValueError, match="while_loop"):
        y.backward()


def test_jax_control_flow_and_empty_batches():
    crossing = lambda x: call_torch(torch.sin, x)
    twice = lambda x: jax.lax.scan(lambda c, _: (crossing(c), None), x, length=2)[0]
    close(jax.grad(jax.checkpoint(twice))(0.5), np.cos(np.sin(0.5)) * np.cos(0.5))
    assert jax.vmap(crossing)(jnp.zeros((0, 2))).shape == (0, 2)
