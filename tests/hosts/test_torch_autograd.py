"""Autograd and `torch.func`, applied to kernels."""

import math

import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import loopwise as lw
from derivative_cases import CASES, interpolate, kepler, nested
from loopwise._hosts.torch import keys

# Forward mode makes torch load its own decompositions.
pytestmark = pytest.mark.filterwarnings(
    r"ignore:`torch\.jit\.script` is (deprecated|not supported):DeprecationWarning"
)


def tensor(values, requires_grad=False):
    return torch.tensor(values, dtype=torch.float64, requires_grad=requires_grad)


M, E = tensor([0.2, 0.85, 1.5, 2.15, 2.8]), tensor([[0.1], [0.4]])
TABLE = tensor([0.5, 1, -1, 2])


@pytest.fixture(params=["native", "torch"])
def backend(request):
    return request.param


def interpolate_in_torch(x, table):
    i = x.floor().clamp(0, len(table) - 2).long()
    return torch.sin(table[i]) * (i + 1 - x) + table[i + 1] ** 2 * (x - i)


def kepler_in_torch(M, e):
    E = M + e * torch.sin(M)
    for _ in range(7):
        E = E - (E - e * torch.sin(E) - M) / (1 - e * torch.cos(E))
    return E


def assert_same_under(transform, ours, theirs, *args):
    assert_close(transform(ours)(*args), transform(theirs)(*args), rtol=1e-9, atol=1e-11)


def summed(f):
    return lambda *args: (f(*args) ** 2).sum()


def by_backward(f):
    def derivative(x):
        x = x if x.requires_grad else x.clone().requires_grad_()
        return torch.autograd.grad(f(x).sum(), x, create_graph=True)[0]

    return derivative


def by_grad(f):
    return func.grad(lambda x: f(x).sum())


def by_jvp(f):
    return lambda x: func.jvp(f, (x,), (torch.ones_like(x),))[1]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.parametrize("derivative", [by_backward, by_grad, by_jvp])
def test_hard_derivatives(case, derivative, backend):
    f = case.function.with_options(backend=backend)
    for expected in case.derivatives:
        f = derivative(f)
        assert_close(f(tensor(case.at)), tensor(expected), rtol=case.rtol, atol=0)


@pytest.mark.parametrize(("outer", "inner"), [(by_grad, by_jvp), (by_jvp, by_grad)])
def test_modes_compose(outer, inner):
    case = CASES[0]
    assert outer(inner(case.function))(tensor(case.at)).tolist() == case.derivatives[1]


def test_gradcheck_through_nested_loops_and_early_exits(backend):
    f = nested.with_options(backend=backend)
    args = tensor([0.3, 0.9, 1.4], True), tensor([[0.7], [1.8]], True)
    is_fast = backend == "torch"
    assert gradcheck(f, args, check_forward_ad=True, fast_mode=is_fast)
    assert gradgradcheck(f, args, check_fwd_over_rev=True, fast_mode=is_fast)


def test_gradcheck_with_a_table():
    args = M.clone().requires_grad_(), TABLE.clone().requires_grad_()
    assert gradcheck(interpolate, args, check_forward_ad=True)
    assert gradgradcheck(interpolate, args, check_fwd_over_rev=True)


@pytest.mark.parametrize(
    ("f", "args"),
    [(nested, ([0.3, 0.9, 1.4], [[0.7], [1.8]])), (interpolate, (M.tolist(), TABLE.tolist()))],
    ids=["nested", "table"],
)
def test_opcheck(f, args):
    tensors = [tensor(each, True) for each in args]
    key = keys.key_of(f(*tensors).grad_fn.kernel, is_recorded=False)
    results = torch.library.opcheck(torch.ops.loopwise.run.default, (tensors, key))
    assert set(results.values()) == {"SUCCESS"}


TRANSFORMS = {
    "grad": lambda f: func.grad(summed(f), (0, 1)),
    "jacrev": lambda f: func.jacrev(f, (0, 1)),
    "jacfwd": lambda f: func.jacfwd(f, (0, 1)),
    "hessian": lambda f: func.hessian(summed(f), (0, 1)),
    "reverse twice": lambda f: func.jacrev(func.jacrev(f, 1), (0, 1)),
    "forward twice": lambda f: func.jacfwd(func.jacfwd(f, 1), (0, 1)),
    "reverse over forward": lambda f: func.jacrev(func.jacfwd(f, 1), (0, 1)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_broadcast_arguments_get_summed_derivatives(name):
    assert_same_under(TRANSFORMS[name], kepler, kepler_in_torch, M, E)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_tables_get_derivatives(name):
    assert_same_under(TRANSFORMS[name], interpolate, interpolate_in_torch, M, TABLE)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_forward_ad(dtype, backend):
    with forward_ad.dual_level():
        e = forward_ad.make_dual(E, torch.ones_like(E, dtype=dtype))
        value, tangent = forward_ad.unpack_dual(kepler.with_options(backend=backend)(M, e))
    assert_close(tangent, value.sin() / (1 - E * value.cos()))


@pytest.mark.parametrize(
    ("shapes", "axes"),
    [
        ([(3, 4), ()], (1, None)),
        ([(2, 4), (3,)], (None, 0)),
        ([(3,), (2, 4)], (0, None)),
        ([(2, 1, 3), (3, 4)], (2, 0)),
        ([(1, 4), (4,)], (0, None)),
    ],
)
def test_vmap_keeps_each_slice_s_gradient_apart(shapes, axes):
    args = [tensor(np.random.default_rng(0).uniform(0.1, 0.6, shape)) for shape in shapes]

    def mapped(f):
        return func.vmap(lambda *xs: (f(*xs), func.grad(summed(f), (0, 1))(*xs)), axes)

    assert_same_under(mapped, kepler, kepler_in_torch, *args)


@pytest.mark.parametrize("axes", [(0, None), (None, 1), (0, 1)])
def test_vmap_with_tables(axes):
    x, tables = torch.stack([M, M.flip(0) / 2]), torch.stack([TABLE, TABLE + 1], 1)
    args = x if axes[0] == 0 else x[0], tables if axes[1] else TABLE

    def mapped(f):
        return func.vmap(func.grad_and_value(summed(f), (0, 1)), axes)

    assert_same_under(mapped, interpolate, interpolate_in_torch, *args)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(tensor(2.0))
        self.weights = torch.nn.Parameter(tensor([3.0, 4.0, 5.0]))

    @lw.elementwise
    def forward(self, x):
        return self.scale * x * self.weights[int(x)]


X = tensor([0.5, 1.5, 1.25])
GRADIENTS = {"scale": tensor(0.5 * 3 + 2.75 * 4), "weights": tensor([1, 5.5, 0])}


@pytest.mark.parametrize("x", [X, X.numpy()], ids=["tensor", "numpy"])
def test_captured_parameters_get_gradients_and_are_never_stale(x, backend):
    model = Model()
    with lw.Environment(backend=backend):
        model(x).sum().backward()
        assert_close({name: each.grad for name, each in model.named_parameters()}, GRADIENTS)
        torch.optim.SGD(model.parameters(), lr=0.5).step()
        assert_close(model(x), model.scale * X * model.weights[X.long()])


def test_captured_parameters_under_torch_func():
    model = Model()
    params = dict(model.named_parameters())
    total = lambda params, x: func.functional_call(model, params, x).sum()
    for derivative in (func.grad, func.jacrev, func.jacfwd):
        assert_close(derivative(total)(params, X), GRADIENTS)
    for_each = func.vmap(func.grad(total), (None, 0))(params, X)
    assert_close({name: each.sum(0) for name, each in for_each.items()}, GRADIENTS)
    assert_close(func.hessian(total)(params, X)["scale"]["weights"], GRADIENTS["weights"] / 2)


def test_captured_parameters_in_inference_mode_and_on_meta():
    model = Model()
    with torch.inference_mode():
        assert model(X).tolist() == [3, 12, 10]
    result = model.to("meta")(X.to("meta"))
    assert result.is_meta and result.shape == (3,) and result.requires_grad


def test_checkpoint():
    def gradients(call):
        e = E.clone().requires_grad_()
        return torch.autograd.grad(call(M, e).sum(), e)

    recomputed = lambda *args: checkpoint(kepler, *args, use_reentrant=False)
    assert_close(gradients(recomputed), gradients(kepler_in_torch))


def test_only_the_float_results_have_derivatives():
    @lw.elementwise
    def halve(x, limit):
        steps = 0
        while x > limit:
            x, steps = x / 2, steps + 1
        return {"steps": steps, "x": x, "is_even": steps % 2 == 0, "twice": 2 * x}

    x, limit = tensor(5.0, True), torch.tensor(1)
    result = halve(x, limit)
    assert [each.requires_grad for each in result.values()] == [False, True, False, True]
    assert torch.autograd.grad(result["x"], x) == (1 / 8,)
    assert by_jvp(lambda x: halve(x, limit)["twice"])(x) == 1 / 4


def test_an_element_whose_cotangent_is_zero_adds_nothing(backend):
    f = lw.elementwise(lambda x, scale: scale * math.sqrt(x), backend=backend)
    x, scale = tensor([-1.0, 0.0, 4.0], True), tensor(1.0, True)
    f(x, scale)[2].backward()
    assert (x.grad.tolist(), scale.grad) == ([0, 0, 0.25], 2)


def test_loopwise_s_own_derivatives_take_tensors_and_stay_differentiable():
    def derivatives(x, table):
        return (
            lw.grad(kepler, 1)(x, 0.3),
            lw.jvp(kepler, (x, 0.3), (None, 1.0))[1],
            *lw.vjp(kepler, x, 0.3)[1](x),
            *lw.vjp(interpolate, x, table)[1](x),
            lw.grad(interpolate, 1)(x, table),
        )

    expected = [torch.as_tensor(each) for each in derivatives(M.numpy(), TABLE.numpy())]
    args = M.clone().requires_grad_(), TABLE.clone().requires_grad_()
    assert_close(derivatives(*args), expected, rtol=0, atol=0)
    assert gradcheck(derivatives, args, fast_mode=True)


def test_summed_gradients_have_the_same_bits_for_any_thread_count(backend):
    f = lw.elementwise(lambda x, e, *, table: kepler(x, e) * table[int(x) % 3], backend=backend)
    x, before = torch.linspace(0, 3, 100_000, dtype=torch.float64), torch.get_num_threads()

    def gradients(threads):
        e, table = tensor(0.3, True), tensor([1.0, 2.0, 3.0], True)
        torch.set_num_threads(threads)
        f.with_options(threads=threads)(x, e, table=table).sum().backward()
        return e.grad.tolist(), table.grad.tolist()

    try:
        assert gradients(1) == gradients(2) == gradients(3)
    finally:
        torch.set_num_threads(before)


def test_options_travel_to_the_backward_pass():
    x = tensor([0.0, 2.0], True)
    with lw.Environment(max_steps=20, on_error="nan"):
        result = CASES[0].function(x)
    result.sum().backward()
    assert_close(x.grad, tensor([math.nan, 1024]), equal_nan=True)


def test_an_error_in_a_rule_is_not_lost_in_backward(backend):
    @lw.custom_jvp
    def root(x):
        return math.sqrt(x)

    @root.defjvp
    def _(primals, tangents):
        if primals[0] == 0:
            raise ZeroDivisionError("no slope at 0")
        return root(*primals), tangents[0] / (2 * root(*primals))

    result = lw.elementwise(root, backend=backend)(tensor([4.0, 0.0], True))
    assert result.tolist() == [2, 0]
    with pytest.raises(ZeroDivisionError, match="no slope at 0") as caught:
        result.sum().backward()
    assert caught.value.index == (1,)


@pytest.mark.parametrize("derivative", [by_grad, by_jvp, func.hessian])
def test_an_error_is_not_lost_with_the_unused_value(derivative):
    with pytest.raises(lw.StepLimitError):
        derivative(CASES[0].function.with_options(max_steps=20))(tensor([2.0, 0.0]))


def test_a_derivative_in_an_integer_is_refused():
    n = torch.tensor([1, 2])
    with pytest.raises(TypeError, match="grad needs floats in argument 0"):
        lw.grad(kepler)(n, 0.3)
    with pytest.raises(TypeError, match=r"'M' is .*not a float"):
        lw.jvp(kepler, (n, 0.3), (n, None))


def test_a_write_before_backward_is_noticed():
    x, e = M.clone(), E.clone().requires_grad_()
    result = kepler(x, e)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_write_to_a_result_or_to_numpy_s_array_is_harmless():
    x, e = M.numpy().copy(), E.clone().requires_grad_()
    result = kepler(x, e).mul_(2)
    x += 1
    expected = 2 * kepler_in_torch(M, e)
    assert_close(*(torch.autograd.grad(each.sum(), e) for each in (result, expected)))


@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_autograd_s_own_vectorising_is_refused(strategy):
    f = lambda M: kepler(M, 0.3)
    with pytest.raises(NotImplementedError, match=r"use torch\.func"):
        torch.autograd.functional.jacobian(f, M, vectorize=True, strategy=strategy)


def test_functionalize_is_refused():
    with pytest.raises(RuntimeError, match="Functionalize"):
        func.functionalize(kepler)(M, E)


def test_a_rule_holds_for_a_captured_parameter_when_the_arguments_are_numbers():
    gain = torch.nn.Parameter(torch.tensor(2.0, dtype=torch.float64))

    @lw.implicit(lambda x, a: gain * x - a)
    def bisect(a):
        low, high = 0.0, 8.0
        while high - low > 1e-12:
            middle = (low + high) / 2
            low, high = (middle, high) if gain * middle < a else (low, middle)
        return low

    bisect(3.0).backward()
    assert gain.grad.item() == pytest.approx(-0.75)
