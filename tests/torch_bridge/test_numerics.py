"""Elementwise operators, reductions and linear algebra, where `op_db`'s samples do not reach."""

import math

import pytest
import torch
from torch.nn import functional

import loopwise as lw
import loopwise.torch
from loopwise.torch._capture import capturing, hold, release
from tests.torch_bridge import support
from tests.torch_bridge.support import assert_matches_torch

FLOATS = torch.tensor([0, -0.0, 1, -1, 0.5, 2.5, -3, 25, -100, math.inf, -math.inf, math.nan])
INTEGERS = torch.tensor([0, 1, -1, 2, -2, 7, -7, 64, 2**63 - 1])
KINKS = torch.tensor([-1000, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 1000], dtype=torch.float64)


def named(module, names):
    return [getattr(module, name) for name in names.split()]


def each_of(functions):
    return lambda *given: [function(*given) for function in functions]


def pairs(values):
    return [x.contiguous() for x in torch.meshgrid(values, values, indexing="ij")]


def drawn(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def rows_with_ties(values):
    return values[torch.randint(len(values), (40, 5), generator=torch.Generator().manual_seed(0))]


def compiled_gradient(fn, x):
    """By loopwise's own rules, and not by torch's backward operators."""

    def total(array):
        with capturing():
            return release(fn(hold(array)).sum())

    own = type(total)(total.__code__, support._AS_OURS, closure=total.__closure__)
    return torch.as_tensor(lw.grad(lw.jit(own, backend="numpy"))(x.numpy()))


def assert_has_torchs_gradient(fn, x):
    expected = torch.func.grad(lambda x: fn(x).sum())(x)
    torch.testing.assert_close(compiled_gradient(fn, x), expected)


ACTIVATIONS = named(
    functional,
    "relu relu6 leaky_relu elu selu celu gelu silu mish softplus sigmoid logsigmoid tanh hardtanh "
    "hardsigmoid hardswish hardshrink softshrink",
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_one_operand_at_special_values(dtype, monkeypatch):
    # With AVX-512, oneDNN's gelu(inf) is NaN, where torch's own is inf.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    others = named(torch, "sign frac round rsqrt nan_to_num logit sinc angle digamma erfinv")
    assert_matches_torch(each_of(ACTIVATIONS + others), FLOATS.to(dtype))


def test_two_operands_at_special_values():
    names = "floor_divide remainder fmod pow fmax fmin maximum heaviside xlogy logaddexp2 clamp_min"
    assert_matches_torch(each_of(named(torch, names)), *pairs(FLOATS))


def test_signs_of_zeros():
    def signs(x):
        return [(1 / y).sign() for y in (x % 1, x.round(), x.sign(), x.xlogy(0.5), x.cumsum(0))]

    assert_matches_torch(signs, torch.tensor([-0.0, 0, -0.25, -2, 2]))


def test_a_power_means_the_same_after_other_exponents():
    assert_matches_torch(lambda x: [x**n for n in (2.5, 1.5, 0.5, -0.5)], FLOATS)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8])
def test_integers(dtype):
    def results(a, b):
        c = b + (b == 0)
        truncated = a.div(c, rounding_mode="trunc")
        return a // c, a % c, a.fmod(c), truncated, a**b, a << b, a >> b, a.gcd(b), a / b, a + 300

    assert_matches_torch(results, *pairs(INTEGERS.to(dtype)))


def test_bools():
    def results(a, b):
        return a + b, a * b, a.maximum(b), a.sum(0), a.cumsum(1), a.max(1), a.sort(), a.any(dim=())

    assert_matches_torch(results, *pairs(torch.tensor([True, False])))


@pytest.mark.parametrize("values", [FLOATS, INTEGERS[:4]])
def test_nan_and_ties_along_a_dimension(values):
    names = "max min argmax argmin median nanmedian sort cummax cummin cumsum logsumexp nansum"
    assert_matches_torch(each_of(named(torch, names)), rows_with_ties(values), 1)


def test_mode_is_the_smallest_of_the_commonest():
    assert_matches_torch(torch.mode, rows_with_ties(INTEGERS[:3]))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searching_among_ties_and_nan(side):
    assert_matches_torch(lambda x: torch.searchsorted(x.sort().values, x, side=side), FLOATS)


def test_a_beta_of_zero_hides_nan():
    def products(x, a):
        return [torch.addmm(x, a, a, beta=beta) for beta in (0.5, 2.0, 0.0)]

    assert_matches_torch(products, torch.full((2, 2), math.nan), torch.eye(2))


def test_backward_operators_at_kinks():
    assert_matches_torch(each_of(ACTIVATIONS), KINKS, grad=True)


@pytest.mark.parametrize(
    "fn",
    [
        *ACTIVATIONS,
        torch.abs,
        lambda x: x.atan2(x) + x.copysign(-x) + x.new_zeros(()) ** x.relu(),
        lambda x: x.clamp(-1, 1),
        lambda x: x.maximum(-x) + x.fmax(x.new_zeros(())),
        lambda x: x.abs().amax() + x.abs().max(0).values + x.abs().median(),
        lambda x: x.logsumexp(0) + x.logcumsumexp(0),
        lambda x: (x[4] * x).norm() + (x[4] * x).std() + x[2:7].prod() + x[2:7].cumprod(0),
    ],
)
def test_compiled_derivatives_at_kinks(fn):
    assert_has_torchs_gradient(fn, KINKS)


@pytest.mark.parametrize(
    "fn",
    [
        torch.linalg.cholesky,
        lambda a: torch.linalg.eigh(a, "U").eigenvectors ** 4,
        lambda a: torch.linalg.lu_factor(a.flip(0))[0],
        lambda a: torch.linalg.solve_triangular(a, a.mT, upper=True),
    ],
)
def test_compiled_derivatives_of_factors(fn):
    a = drawn(4, 4)
    assert_has_torchs_gradient(fn, a @ a.T + torch.eye(4))


@pytest.mark.parametrize("shape", [(2, 40, 40), (45, 35), (35, 45)])
def test_lu_in_panels(shape):
    assert_matches_torch(torch.linalg.lu_factor, drawn(*shape))


def test_triangles_in_panels():
    a = drawn(40, 40) + 9 * torch.eye(40)
    assert_matches_torch(lambda a: torch.linalg.solve_triangular(a, a, upper=True), a)


@pytest.mark.parametrize("layout", [lambda a: a, lambda a: a.mT, lambda a: a.repeat(1, 2)[:, ::2]])
def test_backward_operators_get_the_factors_that_they_expect(layout):
    def results(a):
        a = layout(a)
        return a.det(), a.slogdet().logabsdet, torch.linalg.solve(a, a[0] ** 2)

    assert_matches_torch(results, drawn(3, 3), grad=True)


def test_info_names_the_first_failure():
    def infos(a):
        names = "inv_ex lu_factor_ex cholesky_ex"
        return [function(a).info for function in named(torch.linalg, names)]

    assert_matches_torch(infos, torch.tensor([[1, 2, 3.0], [1, 0, 0], [1, 1, -1]]).diag_embed())


@pytest.mark.parametrize(
    "fn",
    [
        lambda: torch.linalg.inv(torch.ones(2, 2)),
        lambda: torch.linalg.solve(torch.ones(2, 2), torch.ones(2)),
        lambda: torch.linalg.cholesky(torch.tensor([[1.0, 1], [1, -1]]).diag_embed()),
        lambda: torch.linalg.svd(torch.full((2, 2), math.nan)),
        lambda: torch.arange(3) // 0,
        lambda: torch.arange(3, dtype=torch.uint8) ** -1,
        lambda: torch.arange(3).var(),
        lambda: 1 - torch.tensor([True]),
    ],
)
def test_errors_are_torchs(fn):
    with pytest.raises(RuntimeError) as expected:
        fn()
    with loopwise.torch.Environment(), pytest.raises(expected.type) as found:
        fn()
    assert str(found.value)[:65].partition("\n")[0] == str(expected.value)[:65]
