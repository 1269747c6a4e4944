"""Kernels with cores and trees, on tensors."""

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import loopwise as lw
from array_cases import WEIGHTS, X, differences, in_numpy, peak, settle, smooth
from loopwise._backends.kernel import Kernel

# torch causes both itself, and hides the second unless warnings are errors.
pytestmark = pytest.mark.filterwarnings(
    r"ignore:`torch\.jit\.script(_method)?` is (deprecated|not supported):DeprecationWarning",
    r"ignore:The \.grad attribute of a Tensor that is not a leaf:UserWarning",
)


@pytest.fixture(params=[None, "torch"])
def backend(request):
    with lw.Environment(backend=request.param):
        yield request.param


def leaves(*arrays):
    return [torch.tensor(array, requires_grad=True) for array in arrays]


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True, **options)


def test_cores_of_any_layout_give_new_tensors_in_trees(backend):
    x = torch.tensor(X.T.copy()).T[:, None]
    position, rest = peak(x, torch.tensor([1.0, 2.0], dtype=torch.float64))
    assert position.tolist() == [[n, n] for n in X.argmax(1)]
    expected = np.where(X == X.max(1, keepdims=True), 0, X)[:, None] * [[1], [2]]
    np.testing.assert_allclose(rest["values"], expected)
    np.testing.assert_allclose(rest["size"], (expected**2).sum(-1))
    np.testing.assert_array_equal(x[:, 0], X)
    first, second = lw.jit(lambda x: (x, x))(x)
    assert len({each.data_ptr() for each in (x, first, second)}) == 3


def test_derivatives_of_first_and_second_order(backend):
    x, weights = leaves(X[:2], WEIGHTS)
    np.testing.assert_allclose(settle(x, weights).detach(), in_numpy(settle, X[:2], WEIGHTS))
    assert gradcheck(settle, (x, weights), check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(settle, (x, weights), check_fwd_over_rev=True, fast_mode=True)


def test_gradients_reach_the_leaves_of_trees(backend):
    def f(xs, weights, gain):
        return peak(smooth(xs, {"weights": weights, "gain": gain}), gain).rest["size"]

    assert gradcheck(f, leaves(X, WEIGHTS, np.array(0.7)), check_forward_ad=True, fast_mode=True)


@pytest.mark.parametrize("jacobian", [torch.func.jacrev, torch.func.jacfwd])
def test_jacobians(backend, jacobian):
    in_x, in_weights = jacobian(settle, (0, 1))(torch.tensor(X), torch.tensor(WEIGHTS))
    expected = differences(lambda x: in_numpy(settle, x, WEIGHTS), X)
    np.testing.assert_allclose(in_x, expected, atol=1e-8)
    expected = differences(lambda weights: in_numpy(settle, X, weights), WEIGHTS)
    np.testing.assert_allclose(in_weights, expected, atol=1e-8)


def test_vmap_joins_the_batch_unless_each_element_would_get_a_gradient(monkeypatch):
    runs, run = [], Kernel.run
    monkeypatch.setattr(Kernel, "run", lambda self, arrays: runs.append(self) or run(self, arrays))
    x, several = torch.tensor(X), torch.tensor(np.stack([WEIGHTS, WEIGHTS.T, -WEIGHTS], 1))
    actual = torch.vmap(settle, (None, 1))(x, several)
    assert len(runs) == 1
    assert_close(actual, torch.stack([settle(x, each) for each in several.unbind(1)]))

    gradient = torch.func.grad(lambda weights, x: settle(x, weights).sum())
    for rows, calls in [(x, 2), (x.reshape(2, 2, 3), 3)]:
        expected = torch.stack([gradient(several[:, 0], each) for each in rows])
        runs.clear()
        assert_close(torch.vmap(gradient, (None, 0))(several[:, 0], rows), expected)
        assert len(runs) == calls


def test_loopwise_functions_keep_the_graph(backend):
    def f(x, weights):
        rows = lw.vmap(lambda column, w: w @ column[1:], (1, None), 1)(x, weights)
        return lw.scan(lambda total, row: (total * row, total), rows[0], rows)[1]

    assert gradcheck(f, leaves(X, WEIGHTS), fast_mode=True)


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.tensor(WEIGHTS))

    @lw.blockwise("(n)->(n)")
    def forward(self, x):
        return torch.sin(settle(x, self.weights))


def with_gradients(result, inputs):
    return result, torch.autograd.grad(result.sum(), inputs)


def test_parameters_of_a_module_get_their_gradients_also_when_compiled():
    layer, (x,) = Layer(), leaves(X)
    expected = with_gradients(settle(x, layer.weights).sin(), [x, layer.weights])
    for function in (layer, compiled(layer)):
        assert_close(with_gradients(function(x), [x, layer.weights]), expected)


@pytest.mark.parametrize("dynamic", [None, True])
def test_compiled_code_tells_cores_apart(dynamic):
    def f(x, weights):
        ys = smooth(x * 0.5, {"weights": weights, "gain": 0.7})
        return peak(settle(ys, weights), 2.0).rest["values"]

    fast = compiled(f, dynamic=dynamic)
    for rows, size in [(4, 3), (4, 2), (3, 2)]:
        inputs = leaves(X[:rows, :size], WEIGHTS[:size, :size])
        assert_close(with_gradients(fast(*inputs), inputs), with_gradients(f(*inputs), inputs))


def test_compiled_code_keeps_the_batch_open():
    graphs = []
    torch.compiler.reset()
    fast = torch.compile(
        lambda x: peak(x, 2.0).rest["size"],
        backend=lambda g, _: graphs.append(g) or g,
        dynamic=True,
    )
    for rows in (2, 3, 4):
        x = torch.tensor(X[:rows])
        assert_close(fast(x), peak(x, 2.0).rest["size"])
    assert len(graphs) == 1


def test_meta_tensors_and_bfloat16():
    x = torch.tensor(X)
    assert settle(x.to("meta"), torch.empty(3, 3, dtype=x.dtype, device="meta")).shape == X.shape
    weights = torch.tensor(WEIGHTS).bfloat16().requires_grad_()
    result = settle(x.bfloat16(), weights)
    assert result.dtype == torch.autograd.grad(result.sum(), weights)[0].dtype == torch.bfloat16


def test_an_element_that_fails_is_named(backend):
    pick = lw.blockwise("(n),()")(lambda x, i: x[i])
    with pytest.raises(IndexError, match="i=3") as caught:
        pick(torch.tensor(X), torch.tensor([0, -3, 3, 7]))
    assert caught.value.index == (2,)
