import itertools
import math

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax.interpreters import mlir

import loopwise as lw
from loopwise._backends.kernel import NumpyEngine
from loopwise._backends.xla import LaxEngine, XlaExecutable
from loopwise._backends.xla.namespace import JAX
from loopwise._ir.numpy_namespace import NUMPY
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import PRIMITIVES
from loopwise._ir.types import FLOAT32, FLOAT64, STORED, GraphError, Type
from support import assert_matches_python

DTYPES = sorted(STORED, key=str)
TABLE = np.array([[1.0, 2.0, 3.0], [5.0, 7.0, 11.0]], np.float32)


def samples(dtype):
    """No subnormals, which XLA may flush."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        sizes = [0, 1e-4, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 8, 30.3, 49, 1000, math.inf]
        return np.array([*sizes, *(-float(size) for size in sizes), math.nan], dtype)
    info = np.iinfo(dtype)
    near = [-200, -7, -2, -1, 0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, 1030]
    fitting = [n for n in near if info.min <= n <= info.max]
    return np.array([info.min, info.min + 1, *fitting, info.max - 1, info.max], dtype)


def uses(primitive):
    """Arguments and parameters for every choice of dtypes that it accepts."""
    signatures = [[a, *[b] * n] for a in DTYPES for b in DTYPES for n in (1, 2)]
    signatures += [[dtype] for dtype in DTYPES]
    choices = [{"dtype": d} for d in DTYPES] if primitive in (op.cast, op.bitcast) else [{}]
    for dtypes, params in itertools.product(signatures, choices):
        try:
            result = primitive.infer(*map(Type, dtypes), **params).dtype
        except (GraphError, TypeError):
            continue
        args = np.meshgrid(*map(samples, dtypes))
        if primitive is op.cast and dtypes[0].kind == "f" and result.kind in "iu":
            args = [args[0][(args[0] > -1) & (args[0] < 100)]]  # the rest are unspecified
        if primitive is not op.nan_unless or result.kind == "f":
            yield args, params


@pytest.mark.parametrize("name", [name for name, each in PRIMITIVES.items() if each.is_elementwise])
def test_primitive_means_what_it_does_in_numpy(name):
    primitive = PRIMITIVES[name]
    cases = list(uses(primitive))
    assert cases

    def evaluate(zero):
        """Compiled without x64, as in a user's `jit`. XLA cannot fold what depends on `zero`."""
        with jax.enable_x64(True):
            return [
                primitive.evaluate(JAX, *(jnp.stack([a, a[::-1]])[zero] for a in args), **params)
                for args, params in cases
            ]

    results = jax.jit(evaluate, compiler_options={"xla_backend_optimization_level": 0})(0)
    for (args, params), actual in zip(cases, jax.device_get(results), strict=True):
        with np.errstate(all="ignore"):
            expected = primitive.evaluate(NUMPY, *args, **params)
        assert actual.dtype == expected.dtype
        if expected.dtype.kind != "f" or primitive is op.bitcast:
            assert actual.tobytes() == expected.tobytes(), [a.dtype for a in args]
            continue
        info = np.finfo(expected.dtype)
        error = 0 if primitive.exact and primitive is not op.fma else 300 * info.eps
        floor = error if primitive is op.lgamma else info.smallest_normal
        np.testing.assert_allclose(actual, expected, rtol=error, atol=floor)
        if primitive not in (op.maximum, op.minimum):
            zeros = expected == 0
            np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


def test_functions_that_are_exact_at_round_numbers():
    n = np.arange(-20.0, 21.0)
    with jax.enable_x64(True):
        np.testing.assert_array_equal(jax.jit(JAX.exp2)(40 * n), 2.0 ** (40 * n))
        np.testing.assert_array_equal(jax.jit(JAX.log2)(2.0 ** (40 * n)), 40 * n)
        np.testing.assert_array_equal(jax.jit(JAX.log10)(10.0 ** abs(n)), abs(n))
        assert jax.jit(JAX.gamma)(np.arange(1.0, 8.0)).tolist() == [1, 1, 2, 6, 24, 120, 720]


def test_fma_keeps_the_error_of_the_product():
    a, b = np.random.default_rng(0).normal(size=(2, 100))
    with jax.enable_x64(True):
        np.testing.assert_array_equal(jax.jit(JAX.fma)(a, b, -a * b), NUMPY.fma(a, b, -a * b))


def test_floats_are_not_reordered_on_the_cpu():
    def f(x, *, y):
        return x / 49, x / y, (x + 1) - 1, x * 1e300 * 1e300, math.log(np.exp(x)) < math.inf

    assert_matches_python(f, [49.0, 1e-20, 0.0, 1000.0], y=49.0, backend="jax")


def collatz(n):
    if n < 1:
        return -1, 0
    steps = peak = 0
    while n != 1:  # it would never end for the elements that returned, or for padding
        if n % 2:
            n = 3 * n + 1
        while n % 2 == 0:
            n //= 2
            steps += 1
        peak = max(peak, n)
    return steps, peak


def test_only_the_lanes_in_a_loop_keep_it_going():
    with lw.Environment(max_steps=None):
        assert_matches_python(collatz, np.arange(-3, 30), backend="jax")


def test_branch_and_loop_on_a_shared_number():
    def f(x, *, n):
        if n > 2:
            for k in range(n):
                x += k
        return x

    for n in (1, 5):
        assert_matches_python(f, [1.0, 2.0], n=n, backend="jax")


def test_only_a_costly_arm_is_worth_skipping():
    def conds(f):
        kernel, arrays = kernel_of(f, np.ones(3, np.float32))
        return str(jax.make_jaxpr(lambda: kernel.evaluate(LaxEngine(), arrays))()).count("cond[")

    assert conds(lambda x: math.lgamma(x) if x > 5 else x) == 1
    assert conds(lambda x: math.exp(x) if x > 5 else x) == 0


def test_any_size_and_layout_compile_at_most_twice(monkeypatch):
    blocks, stage_block = [], XlaExecutable._stage_block

    def counted(self, block, *args):
        blocks.append(block)
        return stage_block(self, block, *args)

    monkeypatch.setattr(XlaExecutable, "_stage_block", counted)
    f = lw.elementwise(lambda x, y: x + y, backend="jax")
    for size in (1, 7, 300, 5000):
        x, y = np.arange(2.0 * size).astype(">f8")[::-2], np.array([[1.0], [2.0]])
        out = np.zeros((size, 2), ">f8").T
        assert f(x, y, out=out) is out
        np.testing.assert_array_equal(out, x + y)
    assert len(blocks) == 2


def test_numpy_arrays_inside_a_trace_and_without_jit():
    f = lw.elementwise(collatz, backend="jax")
    assert jax.jit(lambda x: x + int(f(np.array([6]))[0][0]))(1) == 7
    with jax.disable_jit():
        assert f(np.array([6]))[0].tolist() == [6]


def fails_in_turn(x):
    """Higher elements fail sooner, and the highest never ends."""
    k = 0
    while x != 0:
        k += 1
        if k * x == 12:
            raise ValueError(f"{x} at step {k}, {x * 0.5} and {k > 2}")
        assert k * x != 7, f"seven by {x}"
    return k


@pytest.mark.parametrize("zeros", [0, 9000])
def test_reports_the_lowest_failure_and_cancels_the_rest(zeros):
    x, errors = np.array([0] * zeros + [0, 2, 7, 12, -1], np.int16), []
    for backend in ("jax", "numpy"):
        with pytest.raises(ValueError, match="2 at step 6") as caught:
            lw.elementwise(fails_in_turn, backend=backend, max_steps=None)(x)
        errors.append((str(caught.value), caught.value.index))
    assert errors[0] == errors[1]


def kernel_of(function, *args, **options):
    """The kernel that a call runs, and its inputs."""
    calls = []

    def record(self, kernel, arrays):
        calls.append((kernel, arrays))
        return [np.zeros(1, dtype) for dtype in kernel.output_dtypes]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NumpyEngine, "map", record)
        lw.elementwise(function, backend="numpy", **options)(*args)
    return calls[0]


def in_jit(kernel, arrays):
    return jax.device_get(jax.jit(lambda *xs: kernel.evaluate(LaxEngine(), xs))(*arrays))


def walk(x, rate):
    assert x >= 0
    steps, total = 0, x
    while x > 1:
        total += TABLE[steps % 2, int(x) % 3] * x
        x, steps = x * rate, steps + 1
    return total, steps


WALKS = np.array([[0.5, 3, 20], [1.5, 7, 900]], np.float32), np.array([[0.5], [0.25]], np.float32)


@pytest.mark.parametrize("x64", [False, True])
def test_engine_gives_values_and_gradients_in_the_kernels_dtypes(x64):
    kernel, arrays = kernel_of(walk, *WALKS)
    weighted = [*arrays, np.ones((2, 3), np.float32)]
    for each, inputs in [(kernel, arrays), (kernel.vjp((0, 1, 2), (0,)), weighted)]:
        with jax.enable_x64(x64):
            results = in_jit(each, inputs)
        for actual, expected in zip(results, each.run(inputs), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize("on_error", ["raise", "nan"])
def test_engine_turns_failures_into_nan(on_error):
    x = np.array([-1, 3, 1e9], np.float32)
    kernel, arrays = kernel_of(walk, x, np.float32(0.5), max_steps=10, on_error=on_error)
    total, steps = in_jit(kernel, arrays)
    assert np.isnan(total).tolist() == [True, False, True] and steps.tolist() == [0, 2, 0]
    pullback = kernel.vjp((2,), (0,))
    assert np.isnan(in_jit(pullback, [*arrays, np.ones(3, np.float32)])).all()


def test_engine_on_no_elements():
    kernel, arrays = kernel_of(walk, np.ones((0, 2), np.float32), np.float32(0.5))
    assert [result.shape for result in in_jit(kernel, arrays)] == [(0, 2), (0, 2)]
    pullback = kernel.vjp((2,), (0,))
    assert not in_jit(pullback, [*arrays, arrays[0]])[0].any()


def test_sums_accumulate_in_float64():
    x = np.array([[2**24, 1, 1, 1, -(2**24)]], np.float32)
    total = jax.jit(lambda x: LaxEngine().sum_to(x, (1,)))(x)
    assert total.dtype == FLOAT32 and total.tolist() == [3]


def test_engine_as_a_lowering_for_any_platform():
    kernel, arrays = kernel_of(walk, *WALKS, compute_dtype=FLOAT64)
    kernel = kernel.with_dtypes([array.dtype for array in arrays], [FLOAT32, np.dtype(np.int32)])
    primitive = jax.extend.core.Primitive("walk")
    primitive.multiple_results = True
    primitive.def_abstract_eval(
        lambda *_: [jax.core.ShapedArray((2, 3), dtype) for dtype in kernel.output_dtypes]
    )
    mlir.register_lowering(primitive, mlir.lower_fun(lambda *xs: kernel.evaluate(LaxEngine(), xs)))
    f = jax.jit(lambda *xs: primitive.bind(*xs))
    for actual, expected in zip(f(*arrays), kernel.run(arrays), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)
    for platform in ("cuda", "tpu"):
        assert "while" in f.trace(*arrays).lower(lowering_platforms=(platform,)).as_text()
