import copy
import dataclasses
import pickle
from collections import OrderedDict

import jax
import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import loopwise as lw
from loopwise import random
from loopwise.torch import Environment, as_module, extract

X = np.float32([[0.5, -1.0, 2.0], [1.5, 0.25, -0.5]])


class Custom(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.w, self.run = nn.Parameter(torch.tensor([1.0, 2.0, -3.0])), forward

    def forward(self, *args, **kwargs):
        return self.run(self, *args, **kwargs)


@pytest.fixture(autouse=True)
def _without_compiling():
    with lw.Environment(backend="numpy"):
        yield


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 3)).eval()
    model[3].weight = model[0].weight
    x = torch.tensor(X)
    y = model(x)
    return model, *extract(model), y.detach(), torch.autograd.grad(y.sum(), model[0].weight)[0]


def close(found, wanted):
    assert_close(torch.tensor(np.asarray(found)), wanted.detach())


def test_params_are_the_floats_and_tied_ones_come_once(net):
    model, params, apply, *_ = net
    assert set(model.state_dict()) - set(params) == {"3.weight", "1.num_batches_tracked"}
    assert {type(each) for each in params.values()} == {np.ndarray}
    assert isinstance(apply, lw.Function)


@pytest.mark.parametrize("backend", ["native", "numpy", "jax", "torch", "python"])
def test_every_backend(net, backend):
    _, params, apply, y, _ = net
    close(apply.with_options(backend=backend)(params, X), y)


def test_every_host(net):
    _, params, apply, y, gradient = net
    close(jax.jit(apply)(params, X), y)
    close(jax.grad(lambda p: apply(p, X).sum())(params)["0.weight"], gradient)
    module = as_module(apply, params)
    module(torch.tensor(X)).sum().backward()
    assert_close(module.get_parameter("0.weight").grad, gradient)
    with Environment():
        assert_close(apply(params, torch.tensor(X)), y)


def test_it_composes_and_pickles(net):
    _, params, apply, y, gradient = net
    close(lw.vmap(apply, (None, 0))(params, X[:, None])[:, 0], y)
    kernel = lw.blockwise("(3)", shared="p")(lambda x, p: apply(p, x[None])[0].sum())
    close(lw.grad(kernel, 1)(X, params)["0.weight"].sum(0), gradient)
    close(pickle.loads(pickle.dumps(apply))(params, X), y)
    assert_close(torch.tensor(apply(params, X.astype(np.float64))).float(), y)


def test_it_is_a_snapshot():
    def forward(self, x):
        self.calls += 1
        return self.w * x * self.scale * self.calls

    model = Custom(forward)
    model.scale, model.calls = torch.tensor(2.0), 0
    params, apply = extract(model)
    wanted = 2 * X * [1, 2, -3]
    with torch.no_grad():
        model.w += 1
        model.scale += 1
    assert (apply(params, X) == wanted).all() and (apply(params, X[0]) == wanted[0]).all()
    params["w"] *= 0
    assert model.calls == 0 and model.w.tolist() == [2, 3, -2]


def test_a_caller_sees_another_extraction():
    current = {}
    caller = lw.jit(lambda x: current["apply"]({}, x))
    for module in (nn.ReLU(), nn.Tanh()):
        current["apply"] = extract(module)[1]
        close(caller(X), module(torch.tensor(X)))


@dataclasses.dataclass
class Output(OrderedDict):
    """A record that is a dict too, as transformers' outputs are."""

    logits: object = None

    def __init__(self, pairs):
        super().__init__(pairs)
        vars(self).update(self)


def test_arguments_and_results_of_other_kinds():
    def forward(self, x, axis, *, mode, flip=False, scale=1.0):
        y = getattr(x["in"] * self.w * scale, mode)(axis)
        return Output({"logits": -y.values if flip else y.values, "best": y, "rows": iter(x["in"])})

    params, apply = extract(Custom(forward))
    for axis in (0, 1):
        call = lambda x: apply(params, {"in": x}, axis, mode="max", flip=True, scale=0.5)
        found, y = jax.jit(call)(X), X * [1, 2, -3] / 2
        assert (found.logits == -y.max(axis)).all() and (found["rows"][1] == X[1]).all()
        assert (found["best"].indices == y.argmax(axis)).all()


def test_dropout_draws_afresh_or_from_a_key():
    params, apply = extract(nn.Dropout(0.25))
    x, (one, other) = np.ones(4000, np.float32), random.split(random.key(0))
    first = apply(params, x)
    assert (first != apply(params, x)).any()
    assert set(first) == {0, np.float32(4 / 3)} and abs(first.mean() - 1) < 0.05
    keyed = apply(params, x, rng_key=one)
    assert (keyed != apply(params, x, rng_key=other)).any()
    assert (lw.grad(lambda x: apply(params, x, rng_key=one).sum())(x) == keyed).all()
    assert (jax.jit(apply)(params, x, rng_key=7) == apply(params, x, rng_key=7)).all()
    with pytest.raises(lw.TraceError, match="key"):
        jax.jit(apply)(params, x)


def without_gradient(self, x):
    with torch.no_grad():
        norm = self.w.norm()
    return x * self.w / norm


def with_a_force(self, x):
    energy = (x.requires_grad_() * self.w).tanh().sum()
    return torch.autograd.grad(energy, x, create_graph=True)[0]


def clamped_in_place(self, x):
    self.w.data.clamp_(-1.5, 1.5)
    y = x * self.w * self.w
    with torch.no_grad():
        y[0] = 5
    return y * y


def written_after_detaching(self, x):
    y = x * self.w
    z = y.detach()
    z[1] = self.w.sin()
    return y.exp() + z * self.w


@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: x * self.w + ((x * self.w).round() - x * self.w).detach(),
        lambda self, x: x * self.w * self.w.data[1],
        lambda self, x: (x * self.w).detach_() * self.w,
        without_gradient,
        with_a_force,
        clamped_in_place,
        written_after_detaching,
    ],
)
def test_gradients_stop_where_torchs_do(forward):
    model = Custom(forward)
    params, apply = extract(model)
    y = model(torch.tensor(X))
    y.sum().backward()
    with torch.no_grad():  # the caller's mode is not the module's
        value, gradient = lw.value_and_grad(lambda p: apply(p, X).sum())(params)
    close(value, y.sum())
    close(gradient["w"], model.w.grad)


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, change: -change)


def test_a_custom_backward_is_not_ignored():
    params, apply = extract(Custom(lambda self, x: Reversal.apply(x * self.w)))
    assert (apply(params, X) == X * [1, 2, -3]).all()
    with pytest.raises(lw.TraceError, match=r"autograd\.Function"):
        lw.grad(lambda p: apply(p, X).sum())(params)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("normed", [nn.utils.weight_norm, nn.utils.parametrizations.spectral_norm])
def test_weights_that_are_computed(normed):
    model = normed(nn.Linear(3, 2))
    params, apply = extract(model)
    close(apply(params, X), model(torch.tensor(X)))


@lw.elementwise
def halved(x):
    while abs(x) > 1:
        x = x / 2
    return x


class Compiled(nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = nn.Parameter(torch.tensor(3.0))

    @lw.elementwise
    def forward(self, x):
        return halved(x * self.rate)


def test_a_module_that_calls_compiled_functions():
    model = nn.Sequential(Custom(lambda self, x: halved(x * self.w).sin()), Compiled())
    params, apply = extract(model)
    model(torch.tensor(X)).sum().backward()
    for name, gradient in lw.grad(lambda p: apply(p, X).sum())(params).items():
        close(gradient, model.get_parameter(name).grad)


def test_refusals(net):
    def forward(self, x):
        return x if x.sum() > 0 else -x

    params, apply = extract(Custom(forward))
    with pytest.raises(lw.TraceError, match=r"(?s)if x.sum\(\) > 0.*torch\.cond"):
        apply(params, X)
    assert not torch.compiler.is_compiling() and torch.is_grad_enabled()
    for wrong, saying in [({}, "lacks 'w'"), ({"w": X}, "shape"), ({**params, "v": X}, "'v'")]:
        with pytest.raises(TypeError, match=saying):
            apply(wrong, X)
    model = Custom(lambda self, x: x * model.w)
    with pytest.raises(lw.TraceError, match="reaches w through a closure"):
        extract(model)[1](params, X)
    with pytest.raises(ValueError, match="momentum"):
        extract(nn.BatchNorm1d(1, momentum=None), return_buffers=True)
    with pytest.raises(TypeError, match="Module"):
        extract(torch.sin)
    with pytest.raises(ValueError, match="no values yet"):
        extract(copy.deepcopy(net[0]).to("meta"))
