"""torch's modules inside compiled code. The oracle is the same module in eager torch."""

import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

import loopwise as lw
from benchmarks import network
from loopwise import xp
from support import logged


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@lw.jit(backend="numpy")
def apply(net, x):
    return net(x)


def outcome(function, net, x):
    x = x.detach().requires_grad_()
    y = function(net, x)
    y = y[0] if isinstance(y, tuple) else y
    return y, torch.autograd.grad(y.sin().sum(), [x, *net.parameters()], allow_unused=True)


def assert_as_eager(net, x, function=apply):
    assert_close(outcome(function, net, x), outcome(nn.Module.__call__, net, x))


def centred(x):
    return (x - x.mean(0)) / x.std(0)


class Spellings(nn.Module):
    """What NumPy would read differently, or not at all."""

    def forward(self, x):
        assert isinstance(x, torch.Tensor) and x.dtype == torch.float32 and x.device.type == "cpu"
        assert hasattr(x, "dim") and torch.where(x > 0, 1.0, 0.0).dtype == torch.float32
        rows, columns = x.size()
        x = x * x.max().item()
        y = centred(x).transpose(0, 1).repeat(2, 1).squeeze(0).reshape(rows, -1)
        largest, _ = y.max(1)
        ramp = torch.arange(2 * columns, device=x.device) / 3 + xp.ones_like(y, dtype=x.dtype)
        spread = sum(each.var() for each in y.sort().values.split(columns, 1))
        return nn.Softmax(dim=-1)(y * ramp) * largest.view(-1, 1) + spread


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.heads = nn.ModuleDict({"a": nn.Linear(4, 2), "b": nn.Linear(4, 2, bias=False)})
        self.scales = nn.ParameterList([torch.tensor(0.5), torch.ones(4)])
        self.register_buffer("shift", torch.randn(4))
        self.layers[2].weight = self.layers[0].weight

    def forward(self, x):
        x = x.to(next(self.parameters()).dtype)
        for layer, scale in zip(self.layers[:-1], self.scales, strict=True):
            x = x + F.silu(layer(x)) * scale
        for n in range(len(self.layers)):
            x = self.layers[n](x)
        for layer in reversed(self.layers):
            x = layer(x - self.shift)
        while x.norm() > 0.1:
            x = x / 2
        return torch.cat([head(x) for head in self.heads.values()], -1)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.MultiheadAttention(4, 2)

    def forward(self, x):
        return self.heads(x, x, x, need_weights=False)[0]


class Gate(nn.Module):
    def forward(self, x):
        x *= 2
        return x if x.std() > 0.1 else -x


class Likelihood(nn.Linear):
    def forward(self, x):
        return torch.distributions.Normal(super().forward(x), 1 + x.exp()).log_prob(x)


def hooked(net):
    net.register_forward_pre_hook(lambda module, args: args[0].flip(0))
    net.register_forward_hook(lambda module, args, kwargs, y: y / y.std(), with_kwargs=True)
    return net


def with_old_weight_norm():
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(nn.Linear(4, 2))


def without_source():
    namespace = {"torch": torch, "SHIFT": torch.ones(2), "__name__": "typed"}
    exec(
        "def forward(self, x): return x.var(1, True, True) * self.bias + x[:, :2].detach() * SHIFT",
        namespace,
    )
    return type("Typed", (nn.Linear,), {"forward": namespace["forward"]})(4, 2)


NETWORKS = {
    "spellings": Spellings,
    "containers": Blocks,
    "sequential": lambda: nn.Sequential(Doubled(4, 4), Gate(), nn.ReLU(inplace=True), nn.PReLU()),
    "norms": lambda: nn.Sequential(nn.BatchNorm1d(4), nn.LayerNorm(4), nn.Dropout()).eval(),
    "convolution": lambda: nn.Sequential(nn.Conv1d(3, 2, 2), nn.MaxPool1d(2), nn.Flatten(0)),
    "lstm": lambda: nn.LSTM(4, 2),
    "attention": Attention,
    "callback": lambda: nn.TransformerEncoderLayer(4, 2, 4, dropout=0, activation=Gate()),
    "hooks": lambda: hooked(nn.Sequential(hooked(nn.Linear(4, 4)), hooked(Gate()))),
    "parametrized": lambda: parametrizations.weight_norm(nn.Linear(4, 2)),
    "weight_norm": with_old_weight_norm,
    "pruned": lambda: prune.l1_unstructured(nn.Linear(4, 2), "weight", 0.5),
    "distribution": lambda: Likelihood(4, 4),
}


@pytest.mark.parametrize("make", NETWORKS.values(), ids=NETWORKS)
def test_a_module_gives_torch_s_values_and_gradients_from_one_trace(make):
    net, x = make(), torch.randn(3, 4)
    assert_as_eager(net, x)
    with torch.no_grad():
        for weight in net.parameters():
            weight *= 0.9
    with logged("trace") as traces:
        assert_as_eager(net, x)
    assert traces == []


def test_a_forward_with_no_source_text_has_torch_s_meaning():
    assert_as_eager(without_source(), torch.randn(3, 4))


def test_a_function_with_no_source_text_calls_a_module():
    net = nn.Sequential(nn.Linear(4, 2))
    function = lw.jit(eval("lambda x: net(x).tanh()", {"net": net}), backend="numpy")
    x = torch.randn(4)
    assert_close(
        outcome(lambda _, x: function(x), net, x), outcome(lambda _, x: net(x).tanh(), net, x)
    )


def test_no_change_to_a_module_is_missed():
    net, x = nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(0.1), nn.Linear(4, 2)), torch.randn(3, 4)
    changes = [
        lambda: None,
        lambda: setattr(net[0], "weight", nn.Parameter(torch.randn(4, 4))),
        lambda: setattr(net[0], "bias", None),
        lambda: setattr(net[1], "negative_slope", 0.3),
        lambda: net.__setitem__(1, nn.Tanh()),
        lambda: net.append(nn.Sigmoid()),
        lambda: net[2].register_forward_hook(lambda module, args, y: -y),
        net.double,
    ]
    function = lw.jit(lambda x: net(x), backend="numpy")
    for change in changes:
        change()
        assert_as_eager(net, x.to(net[0].weight.dtype), lambda _, x: function(x))


def test_autocast_does_not_reach_into_a_trace():
    net, x = nn.Linear(4, 2), torch.randn(4)
    with torch.autocast("cpu"):
        y = lw.jit(net, backend="numpy")(x)
    assert_close(y, net(x))


def test_dropout_follows_train_and_eval():
    net, x = nn.Dropout(), torch.ones(64)
    one, two = apply(net, x), apply(net, x)
    assert {*one.tolist()} == {0, 2} and not torch.equal(one, two)
    assert_close(apply(net.eval(), x), x)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(4))

    def forward(self, x):
        return self.seen.add_(x.sum(0))


def with_backward_hook():
    net = nn.Tanh()
    net.register_full_backward_hook(lambda *args: None)
    return net


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.BatchNorm1d(4), r"buffer.*\n.*\n.*\.eval\(\)"),
        (Counting, "read-only"),
        (with_backward_hook, "backward hook"),
        (lambda: nn.Sequential(hooked(nn.Tanh()), nn.LazyLinear(2)), "Lazy"),
    ],
)
def test_what_would_change_a_module_is_refused(make, message):
    net = make()
    with pytest.raises(lw.TraceError, match=message):
        apply(net, torch.randn(3, 4))
    assert all(each.sum() in (0, 4) for each in net.buffers())


def test_weights_cannot_be_made_or_converted_in_compiled_code():
    with pytest.raises(lw.TraceError, match="cannot make this Linear"):
        apply(lambda x: nn.Linear(4, 2)(x), torch.ones(4))
    net = nn.Linear(4, 2)
    for change in lambda x: net.double()(x), lambda x: net.eval()(x):
        with pytest.raises(lw.TraceError, match="while compiling"):
            apply(change, torch.ones(4))


def test_python_numbers_and_float64_meet_float32_weights():
    net = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))
    f = lw.elementwise(lambda x, t: net(torch.stack([x, t]))[0], backend="numpy")
    x = torch.randn(5)
    inputs = torch.stack([x, torch.full_like(x, 0.25)], 1)
    assert_close(f(x, 0.25), net(inputs)[:, 0])
    wide = f(x.double().numpy(), 0.25)
    assert_close(wide, net.double()(inputs.double())[:, 0])


class Implicit(nn.Module):
    """Its compiled `forward` is written for NumPy's values, and its network for tensors."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 2))

    @lw.blockwise("(2)->(2)")
    def forward(self, load):
        def residual(u):
            return u + self.net(u) / 2 - load / (1 + load.std())

        u = load.copy()
        while xp.linalg.vector_norm(r := residual(u)) > 1e-12:
            u -= xp.linalg.solve(lw.jacobian(residual)(u), r)
        return u


def test_a_network_in_a_newton_loop_gets_its_gradients():
    model, load = Implicit().double(), torch.randn(9, 2, dtype=torch.float64)

    def by_iteration(model, load):
        u = load
        for _ in range(60):
            u = load / (1 + load.std(1, correction=0, keepdim=True)) - model.net(u) / 2
        return u

    expected = outcome(by_iteration, model, load)
    assert_close(outcome(nn.Module.__call__, model, load), expected, rtol=1e-5, atol=1e-6)
    nested = apply(model, load[0].numpy())
    np.testing.assert_allclose(nested.detach(), expected[0][0].detach())


def test_the_benchmark_s_contenders_solve_its_equation():
    net, points = network.network(), network.points_of(50)
    with lw.Environment(backend="numpy"):
        for task in network.TASKS:
            network.checked(task, points, net)
        u = network.ours(points, net)
    load, t = points.T
    assert_close(2 * u + net(torch.stack([u, t], 1))[:, 0], load)
