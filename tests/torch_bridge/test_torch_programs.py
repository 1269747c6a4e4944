"""Unmodified torch code: views, writes, dtypes, autograd, optimisers and random numbers."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

import loopwise as lw
import loopwise.random
from loopwise.torch import Environment
from tests.torch_bridge.support import as_if_on_a_device, assert_matches_torch, traced


def grid(*shape, dtype=torch.float32):
    return (torch.arange(np.prod(shape, dtype=int)).view(shape) * 0.75 - 2).to(dtype)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_a_write_through_a_view_is_not_lost(backend):
    with Environment(backend=backend):
        x = torch.zeros(2, 2)
        x.T[0].add_(1)
    assert x.tolist() == [[1, 0], [1, 0]]


def writes(x):
    y = x * 2
    row, windows = y[1], y.unfold(1, 2, 1)
    y.diagonal().mul_(3)
    y[1:, ::2] = 5
    y.t_().unsqueeze_(0)
    y.as_strided((2, 2), (5, 3), 1).neg_()
    for part in x.chunk(2, 1):
        part += part.sum()
    return y, row, windows + 1, x[0].expand(2, 4) * 1


def outs(x):
    values, indices, wide = torch.empty(0), torch.empty(0, dtype=torch.long), x.double()
    torch.max(x, 1, out=(values, indices))
    torch.add(x[0], x[1], out=wide[2])
    torch.arange(4, out=x[0])
    return values, indices, wide, x.clone().gt_(0)


def resizes(x):
    y, z, w = x + 1, x + 2, x + 3
    y.resize_(20)[12:] = 7
    z.set_(y[2:5]).mul_(2)
    w.data = x.T * 2
    w.data.add_(1)
    return y, z, w, (x + 4).resize_(2, 2)


def factories(x):
    made = torch.tensor([[1, 2], [3, 4]])
    made[0] = x[0, :2]
    eye = torch.eye(3)
    eye[:, 1] += x[:, 0]
    return made, eye, x.new_full((2,), 3), torch.linspace(0, 1, 4) * x, torch.ones(()) + x[0, 0]


def no_aliases(x):
    """Results that equal an argument are still new tensors."""
    results = [x.clone(), x + 0, torch.cat([x]), x.sum(()), x.roll(0), x.repeat(1, 1), x.flip(())]
    for each in [*results, torch.t_copy(x), nn.functional.pad(x, (0, 0)), x.ceil().long().ceil()]:
        each.zero_()
    return results


def empties(x):
    none = x[:0]
    none += 1
    return none.sum(0), none.T @ none, torch.cat([none, x]), none.exp(), torch.zeros(0, 2)


def promotions(x):
    whole = x.long()
    return whole / 2, whole * 0.5, x + x.double()[0, 0], whole.byte() + 200, whole < 0.5, ~(x > 0)


def lists(x):
    parts = list((x * 1).unbind())
    torch._foreach_addcmul_(parts, parts, parts, [1.0, 2.0, 3.0])
    return torch._foreach_norm(parts), torch._foreach_mul(parts, 2)


@pytest.mark.parametrize("backend", ["numpy", "traced"])
@pytest.mark.parametrize(
    "program", [writes, outs, resizes, factories, no_aliases, empties, promotions, lists]
)
def test_programs(program, backend):
    assert_matches_torch(program, grid(3, 4), backend=backend)


def test_a_convolution_keeps_channels_last():
    def program(x):
        image = x.view(1, 3, 2, 2).to(memory_format=torch.channels_last)
        y = torch.nn.functional.conv2d(image, x[:2, :3].reshape(2, 3, 1, 1))
        y.permute(0, 2, 3, 1).reshape(-1)[1::3] = 0
        return y

    assert_matches_torch(program, grid(3, 4))


@pytest.mark.parametrize("backend", ["jax", "native"])
def test_writes_on_the_backends_that_compile(backend):
    assert_matches_torch(writes, grid(3, 4), backend=backend)


def test_writes_to_arrays_that_jax_keeps(monkeypatch):
    as_if_on_a_device(monkeypatch)
    x, expected = grid(3, 4), grid(3, 4)
    with Environment(backend="jax"):
        found = writes(x)
    assert [y.tolist() for y in (*found, x)] == [y.tolist() for y in (*writes(expected), expected)]


def test_a_trace_cannot_write_to_a_tensor_from_outside():
    count = torch.zeros(())
    with pytest.raises(lw.TraceError, match="read-only"):
        traced(lambda x: x * count.add_(1), grid(2))
    assert count == 0


def test_any_strided_view_of_a_traced_tensor():
    choose = random.Random(0)

    def geometry():
        shape = [choose.randint(1, 3) for _ in range(choose.randint(0, 3))]
        return (
            shape,
            [choose.choice([0, 1, 2, 3, 4, 6, 7, 12]) for _ in shape],
            choose.randint(0, 20),
        )

    geometries = [geometry() for _ in range(80)]
    positions = [torch.arange(96).as_strided(*each) for each in geometries]

    def program(x):
        y, results = x.permute(2, 0, 1) * 1, []
        for each, own in zip(geometries, positions, strict=True):
            results.append(y.as_strided(*each).clone())
            if len(own.unique()) == own.numel():
                y.as_strided(*each).add_(own)
        return y, results

    assert_matches_torch(program, grid(4, 4, 6), backend="traced")


@pytest.mark.parametrize("backend", ["numpy", "traced"])
@pytest.mark.parametrize(
    ("program", "text"),
    [
        (lambda x: x[0].add_(x), "shape"),
        (lambda x: x.long().mul_(0.5), "can't be cast"),
        (lambda x: x[0].expand(2, 4).add_(1), "more than one element"),
        (lambda x: x + x.T, "broadcast|must match"),
        (lambda x: (x.T * 2).view(12), "view size"),
        (lambda x: x @ x.T.double(), "dtype"),
    ],
)
def test_torchs_errors(program, text, backend):
    with pytest.raises(RuntimeError):
        program(grid(3, 4))
    with pytest.raises(RuntimeError, match=text), Environment():
        traced(program, grid(3, 4)) if backend == "traced" else program(grid(3, 4))


def test_values_decide_shapes_and_branches():
    def program(x):
        x[x > 3] = torch.arange(float((x > 3).sum()))
        return x[x < 0], x[:, x[0] > -1], x.max().item(), bool(x.any()), torch.equal(x, x + 1)

    assert_matches_torch(program, grid(3, 4))


def test_constants_can_be_read_inside_a_trace():
    def program(x):
        return x[torch.arange(3) != 1] * int(torch.arange(4).sum())

    assert_matches_torch(program, grid(3, 4), backend="traced")


def test_64_bits_on_jax():
    def program(n, x):
        return n * 3 + 1, x + 2.0**-40, torch.tensor(2**60) + 1

    arguments = torch.tensor([2**55 + 1]), torch.ones(2, dtype=torch.float64)
    assert_matches_torch(program, *arguments, backend="jax", rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["numpy", "jax", "traced"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_round_after_each_operator(dtype, backend):
    def program(x):
        y = (x * x + x) / x.flip(0)
        y[::2] *= x[1::2]
        return y, y == 0.1, x.float().mul(1.001).to(dtype)

    special = [0.1, 0.0, -0.0, 3e38, 6e4, 1e-7, float("inf"), float("nan")]
    x = torch.cat([torch.tensor(special), torch.linspace(-9, 9, 200)]).to(dtype)
    assert_matches_torch(program, x, backend=backend, rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["numpy", "traced"])
def test_double_backward(backend):
    def program(x):
        y = x.tanh() * x
        y[0].mul_(2)
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return slope

    assert_matches_torch(program, grid(2, 3), backend=backend, grad=True)


def test_autograd_still_sees_writes():
    with Environment():
        y = torch.ones(2, requires_grad=True).exp()
        y.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


@pytest.mark.parametrize("backend", ["numpy", "traced"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_modes_without_gradients(mode, backend):
    layer = nn.Linear(4, 2)

    def program(x):
        with mode():
            y = layer(x).reshape(-1).softmax(0).to(torch.float64)
            y[:2].mul_(x[0, :2])
            assert not y.requires_grad and y.is_inference() == (mode is torch.inference_mode)
            return y

    assert_matches_torch(program, grid(3, 4), backend=backend)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_torchs_own_transformations():
    def program(x):
        return torch.func.vmap(torch.func.grad(lambda v: v.sin().sum()))(x), torch.func.jvp(
            lambda v: v.exp() * 2 + x, (x,), (x,)
        )

    assert_matches_torch(program, grid(3, 4))


@pytest.mark.parametrize(
    ("optimiser", "options"),
    [
        (torch.optim.SGD, {"momentum": 0.9}),
        (torch.optim.Adam, {"foreach": True}),
        (torch.optim.AdamW, {"amsgrad": True}),
        (torch.optim.RMSprop, {"foreach": True}),
    ],
)
def test_training_goes_on_across_the_edge_of_the_block(optimiser, options):
    def train(model, block):
        steps = optimiser(model.parameters(), lr=0.01, **options)
        for step in range(5):
            with block if step % 3 else torch.enable_grad():
                steps.zero_grad()
                (model(grid(5, 3).sin()) - grid(5, 2)).square().mean().backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                steps.step()
        return model.state_dict()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 2, bias=False), nn.BatchNorm1d(2))
    expected = train(copy.deepcopy(model), torch.enable_grad())
    torch.testing.assert_close(train(model, Environment()), expected)


def test_a_module_that_is_made_inside_the_block():
    with Environment():
        model = nn.LSTM(3, 2, batch_first=True, bidirectional=True)
        twin = copy.deepcopy(model)
        found = model(grid(2, 4, 3))
        found[0].sum().backward()
    expected = twin(grid(2, 4, 3))
    expected[0].sum().backward()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(model.weight_hh_l0.grad, twin.weight_hh_l0.grad)
    assert type(model.weight_hh_l0) is nn.Parameter and model.weight_hh_l0.std() > 0.1


def test_packed_sequences():
    model = nn.GRU(2, 2)

    def program(x):
        packed = nn.utils.rnn.pack_padded_sequence(x, [3, 1])
        return nn.utils.rnn.pad_packed_sequence(model(packed)[0])

    assert_matches_torch(program, grid(3, 2, 2), grad=True)


def test_meta_tensors_are_left_to_torch():
    with Environment(), torch.device("meta"):
        y = nn.Linear(3, 2)(torch.ones(4, 3))
    assert y.is_meta and y.shape == (4, 2)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_a_generator_advances_and_leaves_the_global_one_alone(backend):
    generator, before = torch.Generator().manual_seed(1), torch.get_rng_state()
    with Environment(backend=backend):
        first, second = (torch.rand(4, generator=generator).tolist() for _ in range(2))
        generator.manual_seed(1)
        again = [torch.rand(4, generator=generator).tolist() for _ in range(2)]
    assert first != second and again == [first, second]
    assert torch.equal(before, torch.get_rng_state())


def test_torchs_generator_is_the_only_random_state():
    def draws():
        with lw.Environment():
            return torch.randn(3).tolist(), torch.empty(2).uniform_().tolist(), lw.random.uniform()

    with Environment():
        torch.manual_seed(3)
        first = draws()
        with torch.random.fork_rng():
            forked = draws()
        second = draws()
    with Environment() as env:
        env.manual_seed(3)
        assert (draws(), draws()) == (first, second)
    assert forked == second and all(a != b for a, b in zip(first, second, strict=True))


def test_operators_that_draw_nothing_leave_the_generator_alone():
    x, before = grid(1, 1, 2, 4), torch.get_rng_state()
    with Environment():
        nn.functional.scaled_dot_product_attention(x, x, x)
        nn.functional.rrelu(x, training=False)
        torch.native_dropout(x, 0.5, False)
    assert torch.equal(before, torch.get_rng_state())


def test_draws_inside_a_trace_differ_and_follow_the_environments_seed():
    def draws():
        with lw.Environment(seed=5):
            return traced(
                lambda x: torch.cat([x + torch.rand(2), torch.rand_like(x)]), torch.zeros(2)
            )

    assert len(set(draws().tolist())) == 4 and torch.equal(draws(), draws())
