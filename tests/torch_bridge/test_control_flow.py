"""torch.cond and torch.while_loop. The oracle is Python's `if` and `while`, in eager torch."""

import jax
import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import loopwise as lw
from loopwise.torch import Environment, call_jax, extract

W = np.float32([1.5, 2.0])


def with_operators(w, x):
    def trip(i, y):
        return i + 1, torch.cond(y.sum(0, keepdim=True) > 5, lambda y: y + w, lambda y: y * w, (y,))

    steps, y = torch.while_loop(lambda i, y: y.sum() < 10, trip, (0, x))
    return y * (steps + 1)


def with_python(w, x):
    steps = 0
    while x.sum() < 10:
        steps, x = steps + 1, x + w if x.sum() > 5 else x * w
    return x * (steps + 1)


class Looping(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.tensor(W))

    def forward(self, x):
        return with_operators(self.w, x)


def by_torch(function, x):
    w, x = (torch.tensor(each, requires_grad=True) for each in (W, x))
    y = function(w, x).sum()
    return y, *torch.autograd.grad(y, (w, x), materialize_grads=True)


def under_the_environment(x):
    with Environment():
        return by_torch(with_operators, x)


def through_extract(x):
    params, apply = extract(Looping())
    y, (p, x) = lw.value_and_grad(lambda p, x: apply(p, x).sum(), (0, 1))(params, x)
    return y, p["w"], x


def on_traced_values(x):
    y, gradients = lw.value_and_grad(lambda w, x: torch.sum(with_operators(w, x)), (0, 1))(W, x)
    return y, *gradients


def in_a_traced_module(x):
    model = Looping()
    x = torch.tensor(x, requires_grad=True)
    y = lw.jit(lambda x: model(x).sum())(x)
    return y, *torch.autograd.grad(y, (model.w, x))


@jax.jit
def under_jax(x):
    def total(w, x):
        with Environment(backend="jax") as env:
            return env.unwrap(with_operators(env.wrap(w), env.wrap(x)).sum())

    y, gradients = jax.value_and_grad(total, (0, 1))(W, x)
    return y, *gradients


@pytest.mark.parametrize(
    "route",
    [under_the_environment, through_extract, on_traced_values, in_a_traced_module, under_jax],
)
def test_values_and_gradients(route, monkeypatch):
    monkeypatch.setattr(torch, "compile", None)
    for x in np.float32([[0.5, 0.75], [20, 1]]):  # the second takes no trips
        with lw.Environment(backend="numpy"):
            found = [y if torch.is_tensor(y) else torch.tensor(np.asarray(y)) for y in route(x)]
        assert_close(found, by_torch(with_python, x))


class Running(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def extracted(function):
    return lambda *args: extract(Running(function))[1].with_options(backend="numpy")({}, *args)


def test_trees_counters_and_the_operators_themselves():
    def total(x):
        trip = lambda i, state: (i + 1, {"sum": state["sum"] + x[i]})
        _, y = torch.while_loop(lambda i, _: i < 3, trip, (0, {"sum": torch.zeros(())}))
        arms = (lambda y: {"y": y + 1}), (lambda y: {"y": y - 1})
        return torch.ops.higher_order.cond(y > 0, *arms, (y,))["y"]

    x = np.float32([1, 2, 4, 8])
    assert extracted(total)(x) == 8 and extracted(total)(-x) == -8
    with Environment():
        assert total(torch.tensor(x)) == 8


def test_traced_positions():
    def rearranged(x, i):
        y = x.clone()
        y[..., i, 1:] = x[i, None, :, i].sum()
        y[i, i - 1] = y[[0, 1], i].sum(0)
        return y

    x = torch.arange(24.0).view(2, 3, 4)
    assert_close(extracted(rearranged)(x, torch.tensor(1)), rearranged(x, 1))
    with pytest.raises(IndexError):
        extracted(rearranged)(x, torch.tensor(2))
    with pytest.raises(lw.TraceError, match="writes to"):
        extracted(lambda x, i: x[i].zero_())(x, torch.tensor(1))


def test_refusals():
    with pytest.raises(lw.TraceError, match="disagree"):
        extracted(lambda x: torch.cond(x[0] > 0, torch.sin, torch.sum, (x,)))(W)
    with pytest.raises(lw.TraceError, match="outside the branch"):
        extracted(lambda x: torch.cond(x[0] > 0, torch.Tensor.sin_, torch.cos, (x,)))(W)

    def slope(x):
        y = torch.cond(x[0] > 0, lambda: x.requires_grad_().sin(), lambda: x.cos())
        return torch.autograd.grad((x + y).sum(), x)

    with pytest.raises(lw.TraceError, match="autograd cannot cross"):
        extracted(slope)(W)
    before = torch._higher_order_ops.utils._hop_compile_and_call
    with pytest.raises(lw.StepLimitError), Environment(max_steps=5):
        torch.while_loop(lambda x: x > 0, lambda x: (x + 1,), (torch.tensor(1),))
    assert torch._higher_order_ops.utils._hop_compile_and_call is before


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_call_jax_under_the_environment(backend):
    with Environment(backend=backend) as env:
        x = env.wrap(jax.numpy.asarray(W)).requires_grad_()
        call_jax(jax.numpy.square, x).backward(torch.ones(2))
    assert x.grad.tolist() == [3, 4]


def test_call_jax_on_the_tracers_of_jax():
    def total(x):
        with Environment(backend="jax") as env:
            return env.unwrap(call_jax(jax.numpy.square, env.wrap(x)).sum())

    assert jax.jit(jax.grad(total))(W).tolist() == [3, 4]
