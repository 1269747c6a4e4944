"""Whole models against eager torch. LOOPWISE_TEST_MODELS=all runs each on every backend."""

import contextlib
import copy
import os

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import loopwise as lw
from loopwise.torch import Environment, extract

MODELS = {
    "mlp": lambda: (
        nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3)),
        (5, 4),
    ),
    "lstm": lambda: (nn.LSTM(4, 5, batch_first=True), (2, 3, 4)),
    "transformer": lambda: (
        nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True),
        (2, 5, 8),
    ),
    "convolutional": lambda: (
        nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1, bias=False),
            nn.BatchNorm2d(4),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
            nn.Conv2d(4, 4, 3, stride=2, padding=1),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(4, 3),
        ),
        (3, 2, 8, 8),
    ),
}
BACKENDS = ("numpy",)
CASES = [(name, "numpy", True) for name in MODELS] + [("mlp", "jax", True)]
if os.environ.get("LOOPWISE_TEST_MODELS") == "all":
    BACKENDS = ("numpy", "jax", "native")
    CASES = [(name, b, training) for name in MODELS for b in BACKENDS for training in (True, False)]

every_case = pytest.mark.parametrize(("name", "backend", "training"), CASES)


def made(name, training):
    torch.manual_seed(0)
    model, shape = MODELS[name]()
    return model.train(training), torch.randn(shape)


def weights_for(outputs):
    return [np.cos(np.arange(y.numel(), dtype=np.float32)).reshape(y.shape) for y in outputs]


def step(model, x):
    """The outputs, the gradients of a weighted sum of them, and the buffers afterwards."""
    model, x = copy.deepcopy(model), x.clone().requires_grad_()
    outputs = tree_leaves(model(x))
    torch.autograd.backward(outputs, [torch.tensor(each) for each in weights_for(outputs)])
    gradients = {name: each.grad for name, each in model.named_parameters()}
    buffers = {name: each for name, each in model.named_buffers()}
    return outputs, gradients, x.grad, buffers


@every_case
def test_under_the_environment(name, backend, training):
    model, x = made(name, training)
    with Environment(backend=backend):
        found = step(model, x)
    assert_close(found, step(model, x))


@every_case
def test_through_extract(name, backend, training):
    model, x = made(name, training)
    outputs, gradients, x_gradient, buffers = step(model, x)
    params, apply = extract(model, return_buffers=True)
    weights = weights_for(outputs)

    def weighted(params, x):
        y, buffers = apply(params, x)
        ys = [y[0], *y[1]] if isinstance(y, tuple) else [y]
        return sum((y * w).sum() for y, w in zip(ys, weights, strict=True)), (ys, buffers)

    with lw.Environment(backend=backend):
        found, (ys, new) = lw.grad(weighted, (0, 1), has_aux=True)(params, x.numpy())
    assert_close([torch.tensor(y) for y in ys], outputs)
    assert_close({name: torch.tensor(found[0][name]) for name in gradients}, gradients)
    assert_close(torch.tensor(found[1]), x_gradient)
    floats = {name: each for name, each in buffers.items() if each.is_floating_point()}
    assert_close({name: torch.tensor(each) for name, each in new.items()}, floats)


@pytest.mark.parametrize("backend", BACKENDS)
def test_twenty_adam_steps(backend):
    def losses(environment):
        model, x = made("mlp", True)
        with environment:
            optimiser, found = torch.optim.Adam(model.parameters(), lr=0.02), []
            for _ in range(20):
                optimiser.zero_grad()
                loss = nn.functional.cross_entropy(model(x), torch.tensor([0, 2, 1, 1, 0]))
                loss.backward()
                optimiser.step()
                found.append(loss.item())
        return found

    wanted = losses(contextlib.nullcontext())
    assert wanted[-1] < wanted[0] / 2
    assert losses(Environment(backend=backend)) == pytest.approx(wanted, rel=1e-4)
