"""Calls as blocks. The oracles are closed forms, and Taylor's remainders."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pyadjoint
import pytest
import torch
from pyadjoint import AdjFloat, Control, ReducedFunctional, taylor_test

import loopwise as lw
from loopwise import random, xp
from loopwise.adjoint import Array, overload, overload_jax, overload_torch

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")

X, H = np.array([0.3, 0.7, 1.1]), np.array([0.5, -0.2, 0.4])


def overload_eager_jax(fn, **options):
    return overload_jax(fn, jit=False, **options)


KINDS = {overload: xp, overload_jax: jnp, overload_eager_jax: jnp, overload_torch: torch}
every_kind = pytest.mark.parametrize("kind", KINDS)
three_kinds = pytest.mark.parametrize("kind", [overload, overload_jax, overload_torch])


@pytest.fixture(autouse=True)
def _without_llvm(request):
    """Most of these are about the tape, and need not wait for machine code."""
    is_native = "native" in request.node.name
    with lw.Environment(backend="native" if is_native else "numpy"):
        yield


def reduced(functional, *controls):
    return ReducedFunctional(functional, [*map(Control, controls)])


def assert_rates(rf, point, direction):
    assert taylor_test(rf, point, direction) == pytest.approx(2, abs=0.1)
    rf(point)
    slope = sum(h._ad_dot(d) for h, d in zip(direction, rf.derivative(), strict=True))
    assert rf.tlm(direction) == pytest.approx(slope, rel=1e-12)
    curvature = sum(h._ad_dot(d) for h, d in zip(direction, rf.hessian(direction), strict=True))
    assert taylor_test(rf, point, direction, slope, curvature) == pytest.approx(3, abs=0.1)


@dataclass
class Weights:
    scale: float
    rows: dict


@three_kinds
def test_native_rates_through_trees_keywords_and_several_results(kind, tape):
    m = KINDS[kind]

    def f(x, again, weights, *, shift, how):
        assert how == "plainly"
        y = m.sin(x * weights.scale) * again + weights.rows["a"] ** 3 * shift
        return {"y": y, "where": m.argmax(y), "norm": m.sum(y * y), "unused": m.exp(x), "no": None}

    x, a, scale, shift = Array(X), Array(X[::-1]), AdjFloat(1.3), AdjFloat(0.4)
    found = kind(f)(x, x, Weights(scale, {"a": a}), shift=shift, how="plainly", ad_block_tag="f")
    (block,) = tape.get_blocks()
    assert (type(block).__name__, block.tag, str(block)) == ("CallBlock", "f", "f")
    expected = np.sin(1.3 * X) * X + X[::-1] ** 3 * 0.4
    assert type(found["y"].value) is np.ndarray and found["no"] is None
    np.testing.assert_allclose(found["y"].value, expected, rtol=1e-14)
    assert type(found["norm"]) is AdjFloat and found["where"].value == np.argmax(expected)
    J = found["y"][found["where"]] ** 3 * found["norm"]
    direction = [Array(H), Array(H * H), AdjFloat(0.3), AdjFloat(-0.6)]
    assert_rates(reduced(J, x, a, scale, shift), [x, a, scale, shift], direction)


@lw.elementwise
def square_past_100(y):
    while y < 100:
        y = y * y
    return y


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_the_path_is_not_frozen(backend):
    y = AdjFloat(2.0)
    rf = ReducedFunctional(overload(square_past_100.with_options(backend=backend))(y), Control(y))
    assert (rf.functional, rf.derivative()) == (256, 1024)
    assert (rf(200.0), rf.derivative()) == (200, 1)


@pytest.mark.parametrize("kind", [overload_eager_jax, overload_torch])
def test_nor_is_that_of_an_eager_function(kind):
    y = AdjFloat(2.0)
    rf = ReducedFunctional(kind(square_past_100.py_func)(y), Control(y))
    assert (rf.derivative(), rf(200.0), rf.derivative()) == (1024, 200, 1)


def test_native_broadcast_shared_and_listed_arguments():
    @lw.elementwise(shared="table")
    def f(x, y, table):
        return math.sin(x * y) * table[0] ** 2 + table[1][1] ** 3 * x

    x, b, c, d = Array(X[:, None]), AdjFloat(0.5), AdjFloat(2.0), Array(X)
    J = overload(f)(x, [0.1, b, b], [c, d]).sum()
    assert J == pytest.approx((np.sin(X[:, None] * [0.1, 0.5, 0.5]) * 4 + 0.343 * X[:, None]).sum())
    direction = [Array(H[:, None]), AdjFloat(1.0), AdjFloat(0.3), Array(H)]
    assert_rates(reduced(J, x, b, c, d), [x, b, c, d], direction)


@pytest.mark.parametrize("kind", [overload_jax, overload_torch])
def test_pointwise(kind):
    def law(strain, modulus, *, power):
        return modulus * (strain @ strain) ** power * strain, strain[0]

    strain, modulus = Array(np.stack([X, H])), AdjFloat(2.0)
    stress, first = kind(law, in_axes=(1, None), out_axes=(1, 0))(strain, modulus, power=2)
    np.testing.assert_allclose(stress.value, 2 * (X * X + H * H) ** 2 * strain.value, rtol=1e-14)
    assert first.value.tolist() == X.tolist()
    direction = [Array(np.stack([H, X])), AdjFloat(1.0)]
    assert_rates(reduced(stress.sum(), strain, modulus), [strain, modulus], direction)


@three_kinds
def test_switches(kind, tape):
    g, x = kind(lambda x: 2 * x), Array(X)
    results = [g(x, annotate=False, ad_block_tag="unused")]
    with pyadjoint.stop_annotating():
        results.append(g(x))
    pyadjoint.pause_annotation()
    results.append(g(x, annotate=True))
    assert not tape.get_blocks()
    pyadjoint.continue_annotation()
    results.append(g(x))
    assert len(tape.get_blocks()) == 1
    assert all(each.value.tolist() == (2 * X).tolist() for each in results)


@three_kinds
def test_argnums(kind):
    x, y = Array(X), Array(H)
    J = kind(lambda x, y: (x * y).sum(), argnums=0)(x, 2 * y)
    rf = reduced(J, x)
    assert rf.derivative()[0].value.tolist() == (2 * H).tolist()
    rf = reduced(J, y)
    assert rf([Array(X)]) == pytest.approx(2 * X @ X)
    for ask in (rf.derivative, lambda: rf.tlm([y])):
        with pytest.raises(ValueError, match="argnums leaves out"):
            ask()
    with pytest.raises(TypeError, match="1 positional"):
        kind(abs, argnums=(0, 1))(x)


@every_kind
def test_what_is_not_an_argument_is_refused(kind, tape):
    y, b = Array(H), AdjFloat(2.0)

    class Law:
        def __init__(self):
            self.modulus = b

        def stress(self, x):
            return x * self.modulus

    for f in (lambda x: y * x, lambda x: x * y.value, lambda x: x * (b * 2), Law().stress):
        with pytest.raises(lw.TraceError, match="not one of its arguments"):
            kind(f)(Array(X))
    assert not tape.get_blocks()


def test_what_compiled_code_would_fix_is_refused():
    with pytest.raises(TypeError, match="'p' is fixed when compiling"):
        overload(lw.elementwise(lambda x, p: x**p, static="p"))(X, AdjFloat(2.0))
    with pytest.raises(TypeError, match="off the tape"):
        overload(square_past_100)(Array(X + 2), out=np.empty(3))
    with pytest.raises(TypeError, match="Array"):
        square_past_100(Array(X + 2))


@every_kind
def test_plain_arguments_are_frozen(kind):
    x, weights = Array(X), {"w": H.copy(), "n": 2}
    rf = reduced(kind(lambda x, weights: (x * weights["w"]).sum() * weights["n"])(x, weights), x)
    weights["w"][:], weights["n"] = 7, 5
    assert rf([Array(H)]) == pytest.approx(2 * H @ H)
    assert rf.derivative()[0].value.tolist() == (2 * H).tolist()


@every_kind
def test_outside_values_are_frozen_or_their_change_is_refused(kind):
    x = total = AdjFloat(1.0)
    g = kind(lambda x: x * time)
    for time in (2.0, 3.0, 5.0):
        total = g(total)
    rf = reduced(total, x)
    assert total == 30
    if kind in (overload, overload_jax):
        assert (rf([2.0]), rf.derivative()) == (60, [30])
    else:
        with pytest.raises(RuntimeError, match="has changed"):
            rf([2.0])


@pytest.mark.parametrize("kind", [overload_eager_jax, overload_torch])
def test_a_change_that_the_recorded_result_hides_is_refused(kind):
    x, time, log = AdjFloat(0.0), 2.0, []
    rf = reduced(kind(lambda x: log.append(len(log)) or x * time)(x), x)
    assert (rf.derivative(), rf.derivative()) == ([2], [2])
    time = 3.0
    with pytest.raises(RuntimeError, match="has changed"):
        rf.derivative()


def test_so_is_one_of_a_modules_weights():
    x, layer = Array([0.0]), torch.nn.Linear(1, 1, dtype=torch.float64)
    rf = reduced(overload_torch(layer)(x).sum(), x)
    assert rf.derivative()[0].value[0] == layer.weight.item()
    layer.weight.data += 1
    with pytest.raises(RuntimeError, match="has changed"):
        rf.derivative()


def test_so_is_one_under_a_custom_rule():
    x, slope, time = AdjFloat(1.0), 2.0, 3.0
    f = jax.custom_jvp(lambda x: 2 * x)
    f.defjvp(lambda x, dx: (2 * x[0], slope * dx[0]))
    g = overload_jax(lambda x: f(x) * time)
    rf, time = reduced(g(x), x), 4.0
    assert rf.derivative() == [6]
    slope = 5.0
    with pytest.raises(RuntimeError, match="has changed"):
        rf.tlm([AdjFloat(1.0)])
    assert rf([2.0]) == 12


def test_jax_sees_a_change_behind_getattr_or_in_a_tensor():
    weights, tensor = Weights(1.0, {}), torch.ones(())
    g = overload_jax(lambda x: x * vars(weights)["scale"] * tensor.item())
    assert g(1.0) == 1
    weights.scale = 2.0
    assert g(1.0) == 2
    tensor *= 3
    assert g(1.0) == 6


@pytest.mark.parametrize("kind", [overload_jax, overload_torch])
def test_a_pointwise_result_may_be_a_dataclass(kind):
    result = kind(lambda x: Weights(x + x, {"one": 1.0}), in_axes=0)(Array(X))
    assert result.scale.value.tolist() == (2 * X).tolist()
    assert result.rows["one"].value.tolist() == [1, 1, 1]


def test_a_function_may_read_one_of_cythons():
    generator = np.random.default_rng(0)
    assert overload_torch(lambda x: x * generator.integers(2, 3))(AdjFloat(1.5)) == 3


def test_jax_traces_once():
    traces = []
    g, x = overload_jax(lambda x, t: traces.append(t) or (x * t).sum()), Array(X)
    rf = reduced(g(x, 1.0) + g(x, 2.0), x)
    assert rf([x]) == pytest.approx(3 * X.sum()) and len(traces) == 1


@pytest.mark.parametrize(
    "g",
    [
        overload(lw.elementwise(lambda x: x * random.normal())),
        overload_torch(lambda x: x.mul_(torch.randn_like(x))),
    ],
    ids=["loopwise", "torch"],
)
def test_draws_replay(g):
    x = Array(np.ones(3))
    first, second = g(x), g(x)
    assert not (first.value == second.value).any()
    rf, state = reduced((first + second).sum(), x), torch.get_rng_state()
    assert rf([Array(X)]) == pytest.approx((first.value + second.value) @ X)
    assert rf.derivative()[0].value == pytest.approx(first.value + second.value)
    assert torch.equal(state, torch.get_rng_state())


@three_kinds
def test_an_overloaded_function_may_call_another(kind, tape):
    inner, x = kind(lambda x: x * x), AdjFloat(2.0)
    J = kind(lambda x: inner(inner(x)))(x)
    assert len(tape.get_blocks()) == 1 and reduced(J, x).derivative() == [32]


@every_kind
def test_methods_and_constant_results(kind):
    class Law:
        def __init__(self, modulus):
            self.modulus = modulus

        @kind
        def stress(self, x):
            return self.modulus * x * x, 1.5

    x, soft, stiff = AdjFloat(3.0), Law(1.0), Law(10.0)
    rf = reduced(math.prod(soft.stress(x)) + stiff.stress(x)[0], x)
    assert (rf([2.0]), rf.derivative(), rf.hessian([AdjFloat(1)])) == (46, [46], [23])


def test_one_result_as_a_control_leaves_the_others_following():
    x = AdjFloat(2.0)
    square, cube = overload(lambda x: (x * x, x * x * x))(x)
    assert reduced(square + cube, x, square)([3.0, 100.0]) == 127


def wide_jax(array):
    with jax.enable_x64(True):
        return jnp.array(array)


@three_kinds
@pytest.mark.parametrize("make", [wide_jax, torch.tensor, lambda x: jnp.array(x, jnp.float32)])
def test_results_are_in_the_library_and_dtype_of_the_arguments(kind, make):
    x, b = Array(make(X)), AdjFloat(0.1)
    y = kind(lambda x, b: b * x * x)(x, b)
    rf = reduced(y.sum(), x, b)
    rf([x._ad_add(x._ad_mul(0.5)), b])
    gradient, curvature = rf.derivative()[0], rf.hessian([x, AdjFloat(0)])[0]
    tolerance = 1e-6 if x.dtype == np.float32 else 1e-15
    for found, expected in ((y, 0.1 * X * X), (gradient, 0.3 * X), (curvature, 0.2 * X)):
        assert (type(found.value), found.dtype) == (type(x.value), x.dtype)
        np.testing.assert_allclose(np.asarray(found.value), expected, rtol=tolerance)


def test_a_functional_of_integers_alone_is_flat():
    x = Array(X)
    rf = reduced((overload(lw.elementwise(lambda x: int(3 * x)))(x) * 0.5).sum(), x)
    assert (rf([Array(2 * X)]), rf.tlm([x])) == (5.5, 0)


def test_misuse_of_the_tape():
    x, counts = Array(X), Array([1, 2, 3])
    J = overload(lambda x, n: (x**n).sum())(x, counts)
    with pytest.raises(RuntimeError, match=r"call derivative\(\) first"):
        reduced(J, x).hessian([x])
    with pytest.raises(TypeError, match="holds no floats"):
        reduced(J, counts).derivative()
    with pytest.raises(TypeError, match="holds no floats"):
        reduced(J, counts).tlm([counts])
    with pytest.raises(ValueError, match=r"shape \(1,\), but the tape has \(3,\)"):
        reduced(J, x)([Array([1.0])])
    with pytest.raises(TypeError, match="dtype float64"):
        reduced(J, x, counts)([x, x])


def test_minimize():
    def solved(**options):
        x, b = Array(np.ones((1, 3))), AdjFloat(0.0)
        J = overload(lambda x, b: xp.sum(xp.cosh(x - X)) + (b - 2) ** 2)(x, b)
        x, b = pyadjoint.minimize(reduced(J, x, b), tol=1e-10, options={}, **options)
        return [*x.value[0], b]

    assert solved(method="Newton-CG") == pytest.approx([*X, 2])
    bounds = [[Array([[0.5, 0, 0]]), 0.0], [1.0, 1.5]]
    assert solved(bounds=bounds) == pytest.approx([0.5, 0.7, 1, 1.5], abs=1e-5)


def test_minimize_between_two_arrays():
    x = Array(np.ones(3))
    rf = ReducedFunctional(((x - X) ** 2).sum(), Control(x))
    found = pyadjoint.minimize(rf, bounds=[Array([0.5, 0, 0]), Array([2.0, 2, 1])])
    assert found.value == pytest.approx([0.5, 0.7, 1])
