"""Exported functions of every kind agree with the native backend, in value and gradient."""

import functools

import numpy as np
import pytest

import loopwise as lw
import loopwise.random
from benchmarks import kernels
from benchmarks.workloads import WORKLOADS
from c_programs import needs_compiler
from cpp_bridge.building import assert_agrees, assert_close, each_binding, on_arrays
from examples import plasticity
from loopwise import xp

pytestmark = needs_compiler
RANDOM = np.random.default_rng(0)


@each_binding
@pytest.mark.parametrize("name", ["relu3", "kepler", "cel"])
def test_workload(name, bindings):
    function, args = lw.elementwise(getattr(kernels, name)), WORKLOADS[name].inputs(5000)
    module = on_arrays(function, *(float(x[0]) for x in args), bindings=bindings)
    assert_agrees(module, function, *args)


@each_binding
def test_plasticity(bindings):
    args = plasticity.random_points(RANDOM, 2000)
    module = on_arrays(plasticity.update, *args, bindings=bindings)
    assert_agrees(module, plasticity.update, *args)
    assert_agrees(module, plasticity.update, args[0], np.zeros((3, 3)), np.array(0.0))


@each_binding
def test_jit_keeps_its_shapes_and_holds_what_it_reads(bindings):
    shift = 6 * np.eye(6)

    @lw.jit(static="power")
    def fit(scale, parts, power, *, offset=1.5):
        x = xp.linalg.solve(parts["matrix"] * scale + shift, parts["target"])
        return {"sorted": xp.sort(x) ** power + offset, "largest": xp.argmax(x)}

    matrix, target = RANDOM.normal(size=(6, 6)), RANDOM.normal(size=6)
    bound = functools.partial(fit, np.array(0.5))
    module = on_arrays(bound, {"matrix": matrix, "target": target}, 3, bindings=bindings)
    assert_agrees(module, lambda a, b: bound({"matrix": a, "target": b}, 3), matrix.T, target)
    with pytest.raises(ValueError, match=r"'parts.target' has shape \(2, 6\)"):
        module.entry(matrix, np.ones((2, 6)))


@each_binding
def test_vmap_keeps_its_axes(bindings):
    mapped = lw.vmap(lambda w, x, c: xp.tanh(w @ x) * c, in_axes=(None, 1, 0), out_axes=1)
    w = RANDOM.normal(size=(2, 3))
    module = on_arrays(mapped, w, np.ones((3, 1)), np.ones(1), bindings=bindings)
    for size in (0, 1, 7):
        assert_agrees(module, mapped, w, RANDOM.normal(size=(3, size)), RANDOM.normal(size=size))
    with pytest.raises(ValueError, match=r"'c' has shape \(1,\)"):
        module.entry(w, np.ones((3, 7)), np.ones(1))


@each_binding
def test_draws_take_a_seed(bindings):
    @lw.elementwise
    def noisy(x):
        return x * loopwise.random.uniform()

    module = on_arrays(noisy, 1.0, bindings=bindings)
    for x in (np.array(2.0), np.full((70, 300), 2.0)[:, ::2]):
        with lw.Environment(seed=3) as environment:
            seed = int(environment._next_seed())
        with lw.Environment(seed=3):
            expected = noisy(x)
        assert_close(module.entry(x, seed), expected, tolerance=0)
        assert_close(module.entry_vjp(x, seed, 1.0), expected / 2, tolerance=0)


@each_binding
def test_narrow_dtypes(bindings):
    @lw.elementwise
    def mixed(half, single, flag, byte, big):
        return half if flag else -half, single * single, not flag, byte + byte, big >> 1

    every_half = np.arange(2**16, dtype=np.uint16).view(np.float16)
    others = np.float32([[0.3], [-2]]), np.array(True), np.uint8([200]), np.uint64([2**63 + 2])
    module = on_arrays(mixed, every_half, *others, bindings=bindings)
    np.testing.assert_equal(module.entry(every_half, *others), mixed(every_half, *others))

    # Gradients are summed in float64, and then rounded once.
    weights = np.stack([every_half, np.full_like(every_half, 2**-12)], dtype=np.float32)
    half, single = module.entry_vjp(np.ones_like(every_half), *others, weights, np.float32(1))
    with np.errstate(all="ignore"):
        np.testing.assert_equal(half, np.float16(np.float64(weights).sum(0)))
    assert_close(single, others[0] * 2**17, tolerance=0)


@each_binding
def test_names_and_messages_are_escaped(bindings):
    message = 'a "quote", \\n, ??/ */ %s {0} @name@ \N{GREEK SMALL LETTER PI}\n#error \\'

    class RefusalError(ArithmeticError):
        pass

    def awkward(int, NULL, double, *, errno):
        if int < 0:
            raise RefusalError(message)
        return {message: int + NULL + double['*/ "x"\n'] + errno, "label": "text"}

    awkward.__name__ = '9 "lives" */\n'
    function = lw.elementwise(awkward)
    module = on_arrays(function, 1.0, 1.0, {'*/ "x"\n': 1.0}, errno=1.0, bindings=bindings)
    assert module.entry(1.0, 2.0, 3.0, 4.0) == 10
    with pytest.raises((ArithmeticError, RuntimeError)) as caught:
        module.entry(-1.0, 2.0, 3.0, 4.0)
    assert f"RefusalError: {message}\nat test_exported_kernels.py" in str(caught.value)


@each_binding
def test_integers_have_no_derivative(bindings):
    module = on_arrays(lw.elementwise(kernels.collatz), 1, bindings=bindings)
    assert module.entry(np.array([1, 27])).tolist() == [0, 111]
    with pytest.raises(NotImplementedError, match="collatz has no arguments that are floats"):
        module.entry_vjp(27)
