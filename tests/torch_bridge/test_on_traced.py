"""torch's functions and methods on traced values. The oracles are eager torch and NumPy."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
from torch.testing import assert_close

import loopwise as lw
from support import logged


def drawn(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def compiled(function):
    return lw.jit(function, backend="numpy")


def through_views(x):
    y = x.clone()
    y.t()[0].add_(1)
    y.view(-1)[5] = 7
    left = y.narrow(1, 0, 2)
    y.mul_(2)
    y.narrow(1, 1, 3).neg_()
    y.unsqueeze(0).permute(2, 0, 1)[1] *= 3
    y.T.contiguous().zero_()
    F.relu(y.select(0, 1), inplace=True)
    return y, left


def into_new_tensors(x):
    y, total = torch.zeros(2, 2), torch.empty(4)
    y.T[0].add_(1)
    y[1, 1] = x[0, 0]
    y.chunk(2, dim=1)[1].neg_()
    torch.add(x[0], x[1], alpha=2, out=total)
    return y, total


def with_a_counter_for_a_size(x):
    total = 0.0
    for n in range(1, 4):
        total = total + x.narrow(1, 0, n).sum(dim=(0, 1)) + torch.ones(n).sum()
    return total


PROGRAMS = {
    "functions": lambda x: torch.cat([torch.softmax(x, 1), torch.cumsum(x, 0)]).flip(0),
    "functional": lambda x: F.gelu(F.linear(F.pad(x, (1, 0)), torch.eye(5)[:2] * 2)),
    "linalg": lambda x: torch.linalg.solve(x @ x.T + torch.eye(3), torch.linalg.norm(x, dim=1)),
    "special": lambda x: torch.special.erfinv(x.tanh()) + torch.digamma(x.abs() + 1),
    "aten": lambda x: torch.ops.aten.add.Tensor(torch.ops.aten.relu(x), x, alpha=3),
    "einsum": lambda x: torch.einsum("ij,kj->ik", x, x),
    "options": lambda x: (torch.div(x, 0.3, rounding_mode="floor"), torch.max(x, 1).values),
    "pairs": lambda x: (*x.max(dim=0), x.topk(2).indices, *torch.sort(x, descending=True)),
    "methods": lambda x: x.unsqueeze(0).expand(2, 3, 4).transpose(0, 2).flatten(1).view(2, -1),
    "keywords": lambda x: x.std(dim=1, keepdim=True) * x.size(0) + x.sum(dim=0),
    "scalars": lambda x: torch.stack([x[0, 0].exp(), F.softplus(x[1, 1]), x.norm()]),
    "dtypes": lambda x: (x.to(torch.float64), (x > 0).type_as(x), torch.ones(2, dtype=x.dtype)),
    "filled": lambda x: torch.full((2,), x[0, 0].detach()) * x[0, :2] + x.new_full([2], 3),
    "constants": lambda x: x[: int(torch.arange(3).sum()) - 1] * torch.linspace(0, 1, 4),
    "detached": lambda x: x * x.detach() + x.data,
    "views": through_views,
    "counter": with_a_counter_for_a_size,
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_values_and_gradients_are_torch_s(program):
    def outcome(function):
        x = drawn(3, 4).requires_grad_()
        results = function(x)
        results = results if isinstance(results, tuple) else (results,)
        loss = sum(each.sin().sum() for each in results if each.is_floating_point())
        return results, torch.autograd.grad(loss, x)

    assert_close(outcome(compiled(program)), outcome(program))


def test_new_tensors_can_be_written_to():
    assert_close(compiled(into_new_tensors)(drawn(3, 4)), into_new_tensors(drawn(3, 4)))


def test_a_python_number_serves_as_a_tensor(backend):
    @lw.elementwise(backend=backend)
    def settle(x, scale):
        u = 0.0
        for _ in range(20):
            u = F.softplus(u).neg() * scale + torch.stack([x, u, 1.0]).mean(dim=0)
        return u

    x, u = drawn(5), torch.zeros(5)
    for _ in range(20):
        u = -F.softplus(u) * 0.5 + (x + u + 1) / 3
    assert_close(settle(x, 0.5), u)


def test_floats_of_two_widths_meet_in_the_wider():
    x, weight = drawn(4, dtype=torch.float64), drawn(2, 4)
    assert_close(compiled(lambda x: F.linear(x, weight))(x), weight.double() @ x)


def shared_spellings(x):
    ordered = x + 0
    ordered.sort()
    return x.std(), x.var(0), x.max(1), x.transpose(0, 1), x.repeat(2, 1), x.size + x, ordered


def test_spellings_that_both_have_are_numpy_s_outside_a_module():
    x = drawn(3, 4).numpy()
    assert_close(compiled(shared_spellings)(x), shared_spellings(x))


@pytest.mark.parametrize(
    "use",
    [lambda y: y.std(), lambda y: y.max(0), lambda y: y.transpose(0, 1), lambda y: y.repeat(2, 1)],
)
def test_they_are_refused_on_what_torch_has_computed(use):
    with pytest.raises(lw.TraceError, match="different meanings"):
        compiled(lambda x: use(F.gelu(x) + 1))(drawn(3, 4))


def test_a_keyword_or_a_function_says_which_is_meant():
    def both(x):
        y = F.gelu(x)
        return y.std(axis=0), y.std(dim=0), np.std(y), torch.std(y), x.std()

    x = drawn(3, 4)
    y = F.gelu(x)
    expected = y.std(0, correction=0), y.std(0), y.std(correction=0), y.std(), x.std(correction=0)
    assert_close(compiled(both)(x), expected)


def test_random_factories_differ_between_elements_trips_and_calls():
    @lw.elementwise
    def draws(x):
        first = last = x
        for _ in range(2):
            first, last = last, torch.rand(2)[1] + x
        return torch.stack([first, last])[0], last

    torch.manual_seed(0)
    one, two = (torch.cat(draws(torch.zeros(8))) for _ in range(2))
    assert len({*one.tolist(), *two.tolist()}) == 32
    torch.manual_seed(0)
    assert_close(torch.cat(draws(torch.zeros(8))), one)


def test_settings_and_dtypes_from_outside_are_never_stale():
    dtype = torch.int32
    f = compiled(lambda x: (torch.ones(2), x.to(dtype)))
    assert [each.dtype for each in f(drawn(2))] == [torch.float32, torch.int32]
    with logged("trace") as traces:
        f(drawn(2))
    assert traces == []
    dtype = torch.int16
    assert f(drawn(2))[1].dtype == torch.int16
    torch.set_default_dtype(torch.float64)
    try:
        assert f(drawn(2))[0].dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def write_through_a_diagonal(x):
    y = x.clone()
    y.diagonal(dim1=0, dim2=1).zero_()
    return y


WEIGHT = drawn(3, 4)
REFUSED = {
    "through a view cannot be honoured": write_through_a_diagonal,
    "read-only": lambda x: WEIGHT.add_(x),
    "no dimensions": lambda x: x[0, 0].add_(1),
    "shape in place": lambda x: x.clone().unsqueeze_(0),
    "lw.grad": lambda x: torch.autograd.grad(x.sum(), x),
    "no .requires_grad_": lambda x: x.requires_grad_(),
    "before or after the call": lambda x: torch.manual_seed(0),
    "torch.Generator": lambda x: torch.rand(2, generator=torch.default_generator),
    "depends on its values": lambda x: torch.unique(x),
    "register": lambda x: torch.fft.fft(x),
}


@pytest.mark.parametrize(("message", "program"), REFUSED.items(), ids=range(len(REFUSED)))
def test_refusals_name_the_line(message, program):
    with pytest.raises(lw.TraceError, match=message) as caught:
        compiled(program)(drawn(3, 4))
    assert caught.value.filename == __file__
    assert not torch._C._len_torch_dispatch_stack() and not torch._C._len_torch_function_stack()


def test_a_registered_function_takes_the_place_of_torch_s():
    with lw.Environment() as env:
        env.register(F.gelu, lambda x: x + 1)
        assert_close(compiled(lambda x: F.gelu(x))(drawn(3)), drawn(3) + 1)
