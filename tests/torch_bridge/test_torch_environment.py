"""Entering and leaving the block, the registry, and the backend's arrays."""

import copy
import io
import logging
import math
import pickle
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import loopwise as lw
from loopwise import xp
from loopwise.torch import Environment
from loopwise.torch._aten import TABLE
from loopwise.torch._running import routes
from loopwise.torch._running.rewrites import OPERATORS
from loopwise.torch._running.schemas import functional_form
from tests.torch_bridge.support import as_if_on_a_device, traced

aten = torch.ops.aten
X = torch.tensor([0.5, -1.0, 2.0])


def state_of_torch():
    return (
        torch._C._len_torch_dispatch_stack(),
        torch._C._len_torch_function_stack(),
        torch.utils._python_dispatch.is_in_torch_dispatch_mode(),
        torch._C._dispatch_tls_local_exclude_set(),
        torch.backends.mkldnn.enabled,
        torch.is_grad_enabled(),
        jax.config.jax_enable_x64,
        lw.current_environment(),
    )


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_leaving_by_an_exception_leaves_torch_as_it_was(backend):
    before = state_of_torch()
    with pytest.raises(IndexError), Environment(backend=backend), Environment():
        y = X + 1
        y[torch.tensor([3])]
    assert state_of_torch() == before
    assert type(y) is torch.Tensor and torch.fft.fft(y)[0] == 4.5


@pytest.mark.parametrize(
    ("settings", "error", "text"),
    [
        ({"seed": 0}, TypeError, "torch.manual_seed"),
        ({"backend": "python"}, ValueError, "'numpy', 'jax', 'native'"),
        ({"backnd": "jax"}, TypeError, "did you mean"),
    ],
)
def test_bad_settings(settings, error, text):
    with pytest.raises(error, match=text):
        Environment(**settings)


def test_the_backend_is_inherited():
    before = state_of_torch()
    with lw.Environment(backend="jax"), Environment() as env:
        assert isinstance(env.unwrap(X), jax.Array) and lw.current_environment() is env
    with lw.Environment(backend="torch"), pytest.raises(ValueError), Environment():
        pass
    assert state_of_torch() == before


@pytest.mark.parametrize("backend", ["numpy", "jax", "native"])
def test_the_backend_does_the_work(backend, monkeypatch):
    from loopwise._backends.kernel import Kernel

    used, run = [], Kernel.run
    monkeypatch.setattr(Kernel, "run", lambda k, x: used.append(k.options.backend) or run(k, x))
    with Environment(backend=backend):
        y = X * X
    assert used == [backend] and y.tolist() == [0.25, 1, 4]


def test_a_block_belongs_to_its_thread():
    env, found, barrier = Environment(), {}, threading.Barrier(2, timeout=30)
    env.register(aten.neg, lambda x: x * 10)

    def other():
        found["outside"] = (-X).tolist()
        with env:
            barrier.wait()
            barrier.wait()
            found["inside"] = (-X).tolist()

    before, thread = state_of_torch(), threading.Thread(target=other)
    with env:
        thread.start()
        barrier.wait()
    barrier.wait()
    thread.join()
    assert found == {"outside": [-0.5, 1, -2], "inside": [5, -10, 20]}
    assert state_of_torch() == before


@pytest.mark.parametrize(("backend", "library"), [("numpy", np), ("jax", jnp)])
@pytest.mark.parametrize("op", [aten.sin, aten.sin.default])
def test_an_override_holds_for_its_environment_and_every_form(backend, library, op):
    def cosine(x):
        assert isinstance(x, library.ndarray)
        return library.cos(x)

    env, expected = Environment(backend=backend), X.cos()
    env.register(op, cosine)
    with env:
        found = [X.sin(), X.clone().sin_(), torch.sin(X, out=torch.empty(0))]
        with Environment():
            found.append(X.sin())
    with Environment(backend=backend):
        untouched = X.sin()
    torch.testing.assert_close(found, [expected] * 4)
    torch.testing.assert_close(untouched, X.sin())


def test_an_override_may_call_the_original():
    with Environment() as env:
        env.register(aten.neg, lambda x: env.dispatch(aten.neg.default, x) + 1)
        env.register(aten.abs, lambda x: 2 * torch.abs(env.wrap(x)))
        env.register(aten.floor, lambda x: NotImplemented)
        env.register(torch.ceil, lambda x: torch.ceil(x) + 10)
        found = [-X, X.abs(), X.floor(), torch.ceil(X), X.ceil()]
    assert torch.equal(
        torch.stack(found), torch.stack([1 - X, 2 * X.abs(), X.floor(), X.ceil() + 10, X.ceil()])
    )


def test_an_override_reaches_decompositions_and_traces():
    with Environment() as env:
        env.register(aten.neg, lambda x: xp.abs(x))
        assert torch._foreach_neg([X])[0].tolist() == [0.5, 1, 2]
        assert traced(torch.neg, X).tolist() == [0.5, 1, 2]


@torch.library.custom_op("loopwise_tests::triple", mutates_args=())
def triple(x: torch.Tensor) -> torch.Tensor:
    return 3 * x


def test_a_missing_operator_says_how_to_add_it():
    with Environment() as env:
        hint = r"env.register\(torch.ops.loopwise_tests.triple.default, "
        with pytest.raises(NotImplementedError, match=hint):
            triple(X)
        env.register(torch.ops.loopwise_tests.triple.default, lambda x: x + x + x)
        assert triple(X).tolist() == [1.5, -3, 6]


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda: torch.fft.rfft(X), "aten._fft_r2c.default .*register"),
        (lambda: X * 1j, "aten.mul.Tensor .* complex"),
        (lambda: X.to_sparse(), "aten._to_sparse.default .*register"),
    ],
)
def test_refusals(function, text):
    with Environment(), pytest.raises(NotImplementedError, match=text):
        function()


@pytest.mark.parametrize(
    ("function", "error"),
    [(lambda x: x[:1], ValueError), (lambda x: (x, x), TypeError), (lambda x: "x", TypeError)],
)
def test_an_override_with_the_wrong_results_is_an_error(function, error):
    with Environment() as env, pytest.raises(error, match=r"aten\.sin"):
        env.register(aten.sin, function)
        X.sin()


def test_dispatch_takes_any_operation():
    env = Environment()
    assert env.dispatch(aten.add.Tensor, X, X, alpha=2).tolist() == [1.5, -3, 6]
    assert env.dispatch(aten.add, np.ones(2), np.ones(2)).tolist() == [2, 2]
    assert env.dispatch(torch.neg, X).tolist() == [-0.5, 1, -2]
    assert env.dispatch(math.sqrt, 4.0) == 2
    with pytest.raises(NotImplementedError, match="not registered"):
        env.dispatch(print, 1)


def test_debug_logs_operators_and_a_changing_number_is_not_traced_again(caplog):
    x = torch.ones(7, 1, 3)
    with caplog.at_level(logging.DEBUG, "loopwise"), Environment(debug=True):
        found = [(x * step).view(-1)[0].item() for step in (0.5, 1.5, 2.5, -0.0, 0.0, 3.5)]
    assert str(found) == "[0.5, 1.5, 2.5, -0.0, 0.0, 3.5]"
    assert caplog.messages.count("dispatch aten.mul.Tensor") == 6
    assert caplog.messages.count("trace aten.mul.Tensor") == 2


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize("dtype", ["bool", "int64", "float16", "float32", "float64"])
def test_wrap_and_unwrap_keep_dtypes_and_share_no_writes(backend, dtype):
    env, array = Environment(backend=backend), np.array([1, 0], dtype)
    tensor = env.wrap(array)
    unwrapped = env.unwrap(tensor)
    again = env.wrap(unwrapped)
    with env:
        tensor.zero_()
        again[1] = 1
    assert tensor.dtype == again.dtype == getattr(torch, dtype) and unwrapped.dtype == dtype
    assert array.tolist() == unwrapped.tolist() == [1, 0] and again.tolist() == [1, 1]


def test_wrap_and_unwrap_refuse_what_has_no_counterpart():
    env = Environment()
    for tensor in (X * 1j, X.to_sparse(), X.to("meta"), np.ones(2)):
        with pytest.raises(TypeError, match="unwrap"):
            env.unwrap(tensor)
    for array in (np.ones(2, complex), X, [1.0]):
        with pytest.raises(TypeError, match="wrap"):
            env.wrap(array)


def test_a_subclass_keeps_its_class():
    class Tagged(torch.Tensor):
        pass

    with Environment():
        y = X.as_subclass(Tagged).data * 2
    assert type(y) is Tagged and y.tolist() == [1, -2, 4]


@pytest.mark.parametrize("is_on_device", [False, True])
def test_tensors_stay_usable_after_the_block(is_on_device, monkeypatch):
    if is_on_device:
        as_if_on_a_device(monkeypatch)
    layer = torch.nn.Linear(3, 1)
    with Environment(backend="jax") as env:
        y = env.wrap(jnp.arange(6.0)).view(2, 3) * 2
        assert (type(y) is torch.Tensor) != is_on_device
        layer.weight.data = y[:1]
    expected, buffer = torch.arange(6.0).view(2, 3) * 2, io.BytesIO()
    torch.save({"y": y, **layer.state_dict()}, buffer)
    buffer.seek(0)
    saved = torch.load(buffer)
    assert str(y) == str(expected) and f"{y[1, 1]:.1f}" == "8.0"
    assert y.tolist() == y.numpy().tolist() == np.asarray(y).tolist() == expected.tolist()
    twins = [copy.deepcopy(y), pickle.loads(pickle.dumps(y)), saved["y"], y + 0]
    y.T[0].add_(1)
    assert [x.tolist() for x in twins] == [expected.tolist()] * 4
    assert y[:, 0].tolist() == [1, 7] and saved["weight"].tolist() == [[0, 2, 4]]


def test_under_jax_transformations():
    def program(x):
        y = torch.zeros(2, 3)
        y[1] = x.sin() * torch.arange(3)
        return (y * X).sum()

    def function(array):
        with Environment(backend="jax") as env:
            return env.unwrap(program(env.wrap(array)))

    array = jnp.asarray(X.numpy())
    np.testing.assert_allclose(jax.jit(function)(array), program(X), rtol=1e-6)
    np.testing.assert_allclose(jax.grad(function)(array), torch.func.grad(program)(X), rtol=1e-6)


@pytest.mark.parametrize("stop", [torch.detach, torch.no_grad()(torch.clone), lambda x: x.data])
def test_jax_does_not_differentiate_what_torch_would_not(stop):
    def function(array):
        with Environment(backend="jax") as env:
            return env.unwrap(stop(env.wrap(array)) * 2)

    assert jax.jit(function)(jnp.float32(3)) == 6
    with pytest.raises(lw.TraceError, match="call_torch"):
        jax.grad(function)(jnp.float32(3))


def test_a_tracer_cannot_reach_python_or_an_ordinary_tensor():
    outside = torch.zeros(3)
    with Environment(backend="jax") as env:
        for use in (lambda x: x.tolist(), outside.copy_, lambda x: x[0].item(), torch.nonzero):
            with pytest.raises(lw.TraceError, match="a traced tensor cannot be"):
                jax.jit(lambda array: use(env.wrap(array)))(jnp.ones(3))


def test_compiled_functions_run_inside_the_block():
    @lw.elementwise(backend="numpy")
    def halve(x):
        while x > 1:
            x /= 2
        return x

    with Environment():
        x = torch.tensor([3.0, 0.5], requires_grad=True)
        halve(x * 2).sum().backward()
    assert x.grad.tolist() == [0.25, 2]


def test_every_core_operator_is_served():
    def is_served(op):
        if routes.route_of(op) is routes.Route.WRITE and op not in TABLE:
            op = functional_form(op) or op
        is_torchs = routes.route_of(op) in (routes.Route.COMPOSITE, routes.Route.METADATA)
        return is_torchs or op in TABLE or op in OPERATORS

    names = [name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names()]
    parts = [name.partition(".") for name in names if "::" not in name]
    every = [getattr(getattr(aten, name), overload or "default") for name, _, overload in parts]
    core = [op for op in every if torch.Tag.core in op.tags]
    assert len(core) > 180
    assert {str(op) for op in core if not is_served(op)} == {
        "aten._fft_r2c.default",
        "aten._fft_c2r.default",
    }
