"""Array API libraries that have no host of their own."""

import math
import subprocess
import sys

import array_api_strict as xps
import numpy as np
import pytest

import loopwise as lw
from array_cases import WEIGHTS, differences, in_numpy, peak, settle, smooth
from array_cases import X as ROWS
from derivative_cases import kepler

CPU, OTHER = xps.Device("CPU_DEVICE"), xps.Device("device1")
ARRAY = type(xps.asarray(0))


@pytest.fixture(params=[CPU, OTHER], ids=str)
def device(request):
    return request.param


def assert_is(result, expected, device, rtol=1e-13):
    assert type(result) is ARRAY and result.device == device
    actual = np.from_dlpack(result.to_device(CPU))
    np.testing.assert_allclose(actual, np.asarray(expected), rtol, strict=True)


@lw.elementwise(shared="table")
def interpolate(x, table):
    n = int(x)
    return table[n] + (x - n) * (table[n + 1] - table[n])


M, E = np.linspace(0.1, 6, 7), np.array([[0.1], [0.8]])
X, TABLE = np.array([0.5, 2.25, 0.75, 1.5]), np.array([1.0, 4, 9, 16, 25])


@pytest.fixture
def without_dlpack(monkeypatch):
    def refuse(self, **request):
        raise BufferError("this device is out of reach")

    monkeypatch.setattr(ARRAY, "__dlpack__", refuse)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_are_in_the_library_and_on_the_device_of_the_arguments(device, dtype):
    m, e, rtol = M.astype(dtype), E.astype(dtype), 20 * np.finfo(dtype).eps
    own = xps.asarray(m, device=device)
    assert_is(kepler(own, xps.asarray(e, device=device)), kepler(m, e), device, rtol)
    assert_is(kepler(own, e), kepler(m, e), device, rtol)
    assert_is(kepler(own, 0.3), kepler(m, 0.3), device, rtol)
    assert_is(kepler(own[2], 0.3), kepler(m[2], 0.3), device, rtol)
    assert_is(kepler(own[:0], 0.3), m[:0], device)


def test_a_captured_array_decides_the_library(device):
    table = xps.asarray(TABLE, device=device)
    assert_is(lw.elementwise(lambda n: table[n])([3, -1]), TABLE[[3, -1]], device)


@pytest.mark.parametrize("backend", ["native", "numpy", "python"])
def test_a_chosen_backend_gives_results_in_the_library_too(backend):
    assert_is(kepler.with_options(backend=backend)(xps.asarray(M), E), kepler(M, E), CPU)


def test_explain_names_what_runs(device):
    explanation = kepler.explain(xps.asarray(M, device=device), 0.3)
    assert "backend: array_api_strict" in str(explanation) and str(device) in str(explanation)
    assert "loop(" in explanation.graph and explanation.llvm == ""
    assert "backend: native" in str(kepler.with_options(backend="native").explain(xps.ones(2), 0.3))


def test_failures_name_the_element(device):
    x = xps.asarray([0.5, 7.5, 9.0], device=device)
    with pytest.raises(IndexError, match=r"x=7\.5") as caught:
        interpolate(x, TABLE)
    assert caught.value.index == (1,)
    result, ok = interpolate.attempt(x, TABLE)
    assert_is(result, [2.5, np.nan, np.nan], device)
    assert_is(ok, [True, False, False], device)


def test_grad_and_jvp(device):
    m, e = xps.asarray(M, device=device), xps.asarray(E, device=device)
    assert_is(lw.grad(kepler, 1)(m, e), lw.grad(kepler, 1)(M, E), device)
    for result, expected in zip(
        lw.jvp(kepler, (m, e), (1.0, e)), lw.jvp(kepler, (M, E), (1.0, E)), strict=True
    ):
        assert_is(result, expected, device)


@pytest.mark.parametrize(("f", "args"), [(kepler, (M, E)), (interpolate, (X, TABLE))])
def test_vjp_sums_the_gradients_of_broadcast_arguments_and_tables(device, f, args):
    value, pullback = lw.vjp(f, *(xps.asarray(each, device=device) for each in args))
    expected, expected_pullback = lw.vjp(f, *args)
    for gradient, wanted in zip(pullback(value), expected_pullback(expected), strict=True):
        assert_is(gradient, wanted, device)


def test_gradients_are_summed_on_a_device_without_float64():
    device, table = xps.Device("no_float64"), TABLE.astype(np.float32)
    f = lw.elementwise(lambda n, scale, table: scale * table[n], shared="table")
    n, scale = np.array([1, 3, 1]), xps.asarray(np.float32([2]), device=device)
    value, pullback = lw.vjp(f, n, scale, xps.asarray(table, device=device))
    _, of_scale, of_table = pullback(xps.ones_like(value))
    assert_is(of_scale, np.float32([24]), device)
    assert_is(of_table, np.float32([0, 4, 0, 2, 0]), device)


def test_derivatives_in_a_table(device):
    x, table = xps.asarray(X, device=device), xps.asarray(TABLE, device=device)
    assert_is(lw.grad(interpolate, 1)(x, table), lw.grad(interpolate, 1)(X, TABLE), device)
    assert_is(lw.jvp(interpolate, (x, table), (None, table))[1], interpolate(X, TABLE), device)


def test_arrays_stay_on_their_device(without_dlpack):
    @lw.elementwise
    def f(x):
        fraction, power = math.frexp(x)
        composed = math.gamma(x) + math.cbrt(x) + math.exp2(x) + math.fmod(x, 0.7) + round(x)
        return kepler(x, 0.3) + composed + math.ldexp(fraction, -power)

    result = f(xps.asarray(M, device=OTHER))
    assert [float(result[n]) for n in range(M.size)] == pytest.approx(f(M), rel=1e-13)


@pytest.mark.parametrize("function", [math.erf, math.erfc, math.lgamma])
def test_what_the_standard_lacks_goes_through_numpy(function, device):
    f = lw.elementwise(lambda x: function(x))
    assert_is(f(xps.asarray(M, device=device)), f(M), device)


def test_a_device_that_numpy_cannot_reach_is_named(without_dlpack):
    with pytest.raises(TypeError, match=r"has no erf, .*device1.*move the arguments to the CPU"):
        lw.elementwise(lambda x: math.erf(x))(xps.asarray(M, device=OTHER))


def test_different_devices_are_refused():
    with pytest.raises(TypeError, match=r"different devices.*CPU_DEVICE.*device1"):
        kepler(xps.asarray(M), xps.asarray(E, device=OTHER))


class Foreign:
    """An array of a second library, which borrows NumPy's namespace."""

    dtype, device = np.float64, "cpu"

    def __init__(self, *shape):
        self.shape, self.ndim = shape, len(shape)

    def __array_namespace__(self, api_version=None):
        return np


def test_different_libraries_are_refused():
    with pytest.raises(TypeError, match="from array_api_strict and from numpy cannot be mixed"):
        kepler(xps.asarray(M), Foreign(7))


def test_arrays_that_cannot_be_used_are_refused():
    with pytest.raises(TypeError, match=r"'M'.*complex128"):
        kepler(xps.asarray([1j]), 0.3)
    with pytest.raises(TypeError, match=r"'M'.*not known yet"):
        kepler(Foreign(None), 0.3)
    with pytest.raises(TypeError, match="array_api_strict has no float16"):
        kepler(xps.asarray(M), np.float16(0.3))


def test_no_other_library_is_needed():
    script = (
        "import sys, array_api_strict as xps, loopwise as lw\n"
        "assert float(lw.elementwise(lambda x: x + 1)(xps.asarray(1.0))) == 2\n"
        "assert not {'array_api_compat', 'torch', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_cores_that_broadcast_and_trees(device):
    x, scales = xps.asarray(ROWS[:, None], device=device), np.array([1.0, 2.0])
    position, rest = peak(x, scales)
    expected = np.where(ROWS.max(1, keepdims=True) == ROWS, 0, ROWS)[:, None] * scales[:, None]
    assert_is(position, np.repeat(ROWS.argmax(1)[:, None], 2, 1), device)
    assert_is(rest["values"], expected, device)
    assert_is(x, ROWS[:, None], device)


def test_gradient_of_shared_weights(device):
    x, weights = (xps.asarray(each, device=device) for each in (ROWS, WEIGHTS))
    result, pullback = lw.vjp(settle, x, weights)
    assert_is(result, in_numpy(settle, ROWS, WEIGHTS), device)
    expected = differences(lambda weights: in_numpy(settle, ROWS, weights).sum(), WEIGHTS)
    assert_is(pullback(xps.ones_like(result))[1], expected, device, 1e-6)


@pytest.mark.parametrize("is_writable", [True, False])
def test_whole_arrays_with_or_without_item_assignment(device, is_writable, monkeypatch):
    if not is_writable:
        monkeypatch.setattr(ARRAY, "__setitem__", None)
    parameters, xs = {"weights": WEIGHTS, "gain": 0.7}, xps.asarray(ROWS, device=device)
    assert_is(smooth(xs, parameters), smooth.py_func(ROWS, parameters), device)
    assert_is(lw.scan(lambda a, b: (a + b,) * 2, xs[0, :] * 0, xs)[1], ROWS.cumsum(0), device)
    assert_is(lw.vmap(lambda column: column[::3], 1, 1)(xs), ROWS[::3], device)


def test_an_element_with_a_core_fails(device):
    pick = lw.blockwise("(n),()")(lambda x, i: x[i])
    with pytest.raises(IndexError) as caught:
        pick(xps.asarray(ROWS, device=device), xps.asarray([0, -3, 3, 7], device=device))
    assert caught.value.index == (2,)
