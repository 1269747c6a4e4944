"""Tensors made from constants, and scalars changed in place. The oracle is plain Python."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import loopwise as lw

X = np.array([0.3, 2.0, 1.0])


def compiled(function):
    return lw.jit(function, backend="numpy")


def module_of(function):
    class Wrapper(torch.nn.Module):
        def forward(self, x):
            return function(x)

    return Wrapper()


def written_in_a_branch(x):
    table = torch.zeros(2)
    if x[0] > 1:
        table.add_(1)
    if x[0] > 1:
        table[1] = 5
    return x * float(table.sum())


def written_in_a_loop(x):
    table, n = torch.zeros(2), x[1]
    while n > 0:
        table += 1
        n = n - 1
    return x * float(table.sum())


def chosen_in_a_branch(x):
    table = torch.zeros(2) if x[0] > 1 else torch.ones(2)
    return x * float(table.sum())


def written_through_numpy(x):
    table = torch.zeros(2)
    table.numpy()[0] = x[1]
    return x * float(table.sum())


CONSTANTS = [
    written_through_numpy,
    lambda x: x * float(torch.linspace(0, 1, 5).std()),
    lambda x: x * torch.linspace(0, 1, 3).numpy().std(),
    lambda x: x * float(torch.eye(3).max(0).values.sum()),
    lambda x: x * float((torch.arange(4) / 3)[1]),
    lambda x: x * float(torch.fft.fft(torch.ones(4)).abs().sum()),
    lambda x: x * isinstance(torch.ones(2), torch.Tensor),
    lambda x: x * torch.rand(3, generator=torch.Generator().manual_seed(1)).numpy(),
    lambda x: x * float(torch.arange(4.0)[int(x[1])]),
    written_in_a_branch,
    written_in_a_loop,
    chosen_in_a_branch,
]


@pytest.mark.parametrize("program", CONSTANTS)
def test_tensors_made_from_constants_mean_what_they_do_in_python(program):
    for x in (X, X + 1):
        np.testing.assert_array_equal(compiled(program)(x), program(x))


def test_a_draw_into_a_constant_tensor_is_not_frozen():
    f = compiled(lambda x: x * float(torch.zeros(1).normal_()[0]))
    assert f(X)[0] != f(X)[0]


def test_a_forward_that_is_called_by_name_takes_numpy_s_arrays():
    module = module_of(lambda x: x.cumsum().std() / x.size)
    assert_close(compiled(module.forward)(X), module.forward(X))


def test_one_that_uses_torch_takes_tensors():
    module, x = module_of(lambda x: x.std() + x.softmax(0)), torch.tensor(X)
    assert_close(compiled(module.forward)(x), module(x))


def two_names(x):
    a = x.sum()
    b = a
    while a < 9:
        a += 1
    return b


def an_entry(x):
    y = x.clone()
    a = y[0]
    a += 1
    return y


def kept_in_a_list(x):
    a, history = x.sum(), []
    for _ in range(2):
        history.append(a)
        a *= 2
    return history[0]


def bump(a):
    a += 1


def passed_on(x):
    a = x.sum()
    bump(a)
    return a


@pytest.mark.parametrize("forward", [two_names, an_entry, kept_in_a_list, passed_on])
def test_a_change_that_another_name_would_see_is_refused(forward):
    with pytest.raises(lw.TraceError, match="in place"):
        compiled(module_of(forward))(X)


def test_a_scalar_that_nothing_else_holds_accumulates():
    def forward(x):
        total, y = x.sum(), x.clone()
        for n in range(3):
            total += x[n]
            y[n] += total
        return total, y

    assert_close(compiled(module_of(forward))(torch.tensor(X)), forward(torch.tensor(X)))


def entries_of_a_written_tensor(x):
    y, zeros = x.clone(), torch.zeros(2, dtype=x.dtype)
    first, kept, zero = y[0], y[0].clone(), zeros[0]
    y.mul_(3)
    zeros += x[1]
    return first * x + kept + zero


def entries_in_containers(x):
    y = x.clone()
    kept, named = [y[0], y[1]], {"last": y[2]}
    y.mul_(3)
    return torch.stack(kept).sum() * x + kept[0] * named["last"] + sum(kept)


def swapped_entries(x):
    y = x.clone()
    y[0], y[1] = y[1], y[0]
    return y


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "forward",
    [
        entries_of_a_written_tensor,
        entries_in_containers,
        swapped_entries,
        lambda x: x * float(x[1]) + math.exp(x[0]),
        lambda x: x * torch.tensor(x) + torch.tensor([x[0], x[1], x[1]]),
    ],
)
def test_views_and_copies_of_entries_have_torch_s_gradients(forward):
    def outcome(function):
        x = torch.tensor(X, requires_grad=True)
        y = function(x)
        return y, torch.autograd.grad(y.sum(), x)

    assert_close(outcome(compiled(module_of(forward))), outcome(forward))
