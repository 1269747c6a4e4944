"""JAX's arrays as arguments: dtypes, layouts, failures, and what reaches XLA."""

import gc
import math
import os
import signal
import threading

import numpy as np
import pytest

import loopwise as lw
from derivative_cases import kepler
from support import line_of, logged, run_script

jax = pytest.importorskip("jax")
jnp = jax.numpy
assert_equal = np.testing.assert_array_equal

M = np.linspace(0.2, 2.8, 5)


@pytest.fixture(params=[True, False], ids=["x64", "x32"])
def x64(request):
    with jax.enable_x64(request.param):
        yield request.param


@pytest.fixture(params=[lambda f: f, jax.jit], ids=["eager", "jit"])
def run(request):
    return request.param


@lw.elementwise
def root(x, n):
    if x < 0:
        raise ValueError(f"no root of {x}")
    return x ** (1 / n)


@lw.elementwise
def halvings(x):
    steps = 0
    while x > 0:
        x, steps = x / 2, steps + 1
    return steps


@pytest.mark.parametrize(
    "shapes",
    [[(), ()], [(70_001,), ()], [(301, 1), (67,)], [(2, 1, 5), (3, 1)], [(0, 3), (3,)]],
    ids=str,
)
def test_results_have_numpy_s_bits(shapes, run, x64):
    arrays = [jnp.array(np.random.default_rng(0).uniform(0.1, 0.8, shape)) for shape in shapes]
    result = run(kepler)(*arrays)
    assert isinstance(result, jax.Array)
    assert_equal(result, kepler(*map(np.asarray, arrays)), strict=True)


def test_a_small_batch_of_long_loops_is_shared_out(x64):
    @lw.elementwise
    def count(n):
        total = 0.0
        for _ in range(n):
            total += 1
        return total

    for size in (1, 3, 200):
        n = jnp.arange(size) * 500 + 200_000
        assert_equal(jax.jit(count)(n), n)


def test_concrete_arrays_are_not_copied(monkeypatch):
    from loopwise._backends.kernel import Kernel

    addresses, original = [], Kernel.run

    def spy(kernel, arrays):
        outputs = original(kernel, arrays)
        addresses.extend([arrays[0].ctypes.data, outputs[0].ctypes.data])
        return outputs

    monkeypatch.setattr(Kernel, "run", spy)
    x = jnp.linspace(0, 3, 5000)
    result = kepler(x, 0.3)
    assert addresses == [x.unsafe_buffer_pointer(), result.unsafe_buffer_pointer()]


def test_results_are_committed_only_if_an_argument_is():
    assert not kepler(jnp.array(M), 0.3).committed
    assert kepler(jax.device_put(M, jax.devices("cpu")[0]), 0.3).committed


def test_explain_names_what_runs(monkeypatch):
    def backend(x):
        backends.append(str(kepler.explain(x, 0.3)).splitlines()[1].strip())

    backends, x = [], jnp.array(M)
    backend(x)
    jax.eval_shape(lambda x: backend(x), x)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    jax.eval_shape(lambda x: backend(x), x)
    assert backends == ["backend: native", "backend: native", "backend: jax"]


def test_disable_jit(x64):
    with jax.disable_jit():
        x = jnp.array(M)
        assert_equal(jax.jit(kepler)(x, 0.3), kepler(np.asarray(x), 0.3))


def test_weak_arrays_promote_as_python_numbers(run, x64):
    product = run(lw.elementwise(lambda x, y: x * y))
    assert product(jnp.ones(2, "float16"), jnp.asarray(2.0)).dtype == "float16"
    assert product(jnp.ones(2, "int8"), jnp.full(2, 3)).dtype == "int8"
    assert product(jnp.ones(2, "float16"), jnp.float32(2)).dtype == "float32"


def test_python_numbers_and_numpy_arrays_keep_all_their_bits(run, x64):
    @lw.elementwise
    def f(i, big, tiny, offsets, *, table):
        return (big + offsets) % 1000, (table[i] - 1) / tiny

    table = (1 + np.arange(6) * 2.0**-40)[::2]
    offsets = np.array([2**50, 1, 2], ">i8")
    call = lambda i: f(i, 2**40 + 1, 2.0**-40, offsets, table=table)
    for function in (call, lambda i: jax.tree.map(lambda x: x[0], jax.vmap(call)(i[None]))):
        integers, floats = run(function)(jnp.arange(3))
        assert integers.tolist() == [(2**40 + 1 + int(n)) % 1000 for n in offsets]
        assert floats.tolist() == [0, 2, 4]


def test_a_new_number_compiles_nothing(x64):
    x = jnp.array(M)
    kepler(x, 0.3)
    with logged(("trace", "compile")) as messages:
        kepler(x, 0.4)
    assert messages == []


def test_results_of_mixed_dtypes(run, x64):
    @lw.elementwise
    def parts(x):
        return math.floor(x), x > 1, np.uint8(x), np.float64(x) / 2

    results = run(parts)(jnp.array([0.5, 2.5], "float32"))
    bits = 64 if x64 else 32
    assert [each.dtype for each in results] == [f"int{bits}", "bool", "uint8", f"float{bits}"]
    assert [each.tolist() for each in results] == [[0, 2], [False, True], [0, 2], [0.25, 1.25]]


def test_an_integer_that_x32_cannot_hold_fails_its_element(run):
    f = lw.elementwise(lambda x: (int(x), x))
    with jax.enable_x64(False):
        x = jnp.array([-(2.0**31), 2.0**31])
        with pytest.raises((OverflowError, jax.errors.JaxRuntimeError), match="jax_enable_x64"):
            jax.block_until_ready(run(f)(x))
        (integers, floats), ok = run(f.attempt)(x)
    assert (integers.tolist(), ok.tolist()) == ([-(2**31), 0], [True, False])
    assert_equal(floats, [-(2.0**31), np.nan])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_goes_in_and_comes_back(dtype, run, x64):
    x = jnp.array(M, dtype)
    expected = kepler(x.astype("float32"), 0.3)
    assert_equal(run(kepler)(x, 0.3), expected.astype(dtype), strict=True)
    assert run(kepler)(x, jnp.float32(0.3)).dtype == "float32"
    slope = run(jax.grad(lambda x: kepler(x, 0.3).sum()))(x)
    assert slope.dtype == dtype
    np.testing.assert_allclose(slope.astype("float32"), 1 / (1 - 0.3 * np.cos(expected)), 1e-2)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_tables(dtype, run):
    lookup = lw.elementwise(lambda i, *, table: table[i] ** 2)
    total = lambda table: lookup(np.array([1, 1, 0]), table=table).sum()
    value, gradient = run(jax.value_and_grad(total))(jnp.array([1, 2, 3], dtype))
    assert (value.dtype, gradient.dtype) == (dtype, dtype)
    assert (value, gradient.tolist()) == (9, [2, 8, 0])


@pytest.mark.parametrize(
    "make",
    [lambda: jnp.ones(2, "complex64"), lambda: jnp.ones(2, "int4"), lambda: jax.random.key(0)],
    ids=["complex", "int4", "key"],
)
def test_unusable_dtypes_are_refused(make, run):
    with pytest.raises(TypeError, match=r"argument 'M': a JAX array has dtype .*; only bool"):
        run(kepler)(make(), 0.3)


def test_torch_and_jax_do_not_mix():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="cannot be mixed"):
        kepler(jnp.ones(2), torch.ones(2))


def test_the_python_backend_takes_concrete_arrays(x64):
    steps = halvings.with_options(backend="python")(jnp.array([1.0], "float32"))
    assert isinstance(steps, jax.Array) and steps.tolist() == [150]
    if not x64:
        with pytest.raises(OverflowError, match="jax_enable_x64"):
            lw.elementwise(lambda x: int(x), backend="python")(jnp.array([2.0**40]))


def test_subnormals_are_kept_inside_jit():
    with jax.enable_x64(True):
        assert set(jax.jit(halvings)(jnp.ones(5000)).tolist()) == {1075}


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad], ids=["value", "grad"])
def test_errors_keep_their_type_outside_jit(transform, x64):
    with pytest.raises(ValueError, match=r"no root of -2\.0") as caught:
        transform(lambda x: root(x, 2).sum())(jnp.array([[1.0, 4], [-2, -3]]))
    assert caught.value.index == (1, 0)


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad], ids=["value", "grad"])
@pytest.mark.parametrize("rows", [4, 50_000])
def test_errors_keep_their_text_inside_jit(transform, rows, x64):
    x, n = np.ones((rows, 1), "float32"), np.array([2, 3], "int32")
    x[rows // 2 :] = -2
    with pytest.raises(ValueError) as expected:
        root(x, n)
    assert f":{line_of(root.py_func, 'raise')}" in str(expected.value)
    f = jax.jit(transform(lambda x: root(x, n).sum()))
    with pytest.raises(jax.errors.JaxRuntimeError) as caught:
        f(x).block_until_ready()
    assert f"ValueError: {expected.value}" in str(caught.value)
    assert np.isfinite(f(abs(x))).all()


def test_attempt(run, x64):
    result, ok = run(root.attempt)(jnp.array([4.0, -1]), 2)
    assert_equal(result, [2, np.nan])
    assert ok.tolist() == [True, False]


def test_lax_gives_nan_inside_jit_and_raises_outside():
    f, x = root.with_options(backend="jax"), jnp.array([4.0, -1])
    assert_equal(jax.jit(f)(x, 2), [2, np.nan])
    with pytest.raises(ValueError, match="no root"):
        f(x, 2)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_a_call_outside_jit(request):
    # A shell starts its background jobs with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    @lw.elementwise(max_steps=None)
    def spin(x):
        while x > 0:
            x = x * x
        return x

    assert spin(jnp.zeros(1)) == 0
    ones = jnp.ones(1)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        spin(ones)
    timer.join()


def test_summed_gradients_have_the_same_bits_for_any_thread_count(x64):
    x, table = jnp.linspace(0, 3, 100_000), jnp.arange(3.0)
    f = lw.elementwise(lambda x, e, *, table: kepler(x, e) * table[int(x) % 3])

    def gradients(threads):
        total = lambda e, table: f.with_options(threads=threads)(x, e, table=table).sum()
        return [each.tobytes() for each in jax.jit(jax.grad(total, (0, 1)))(0.3, table)]

    assert gradients(1) == gradients(2) == gradients(7)


def test_machine_code_outlives_the_function():
    compiled = jax.jit(lw.elementwise(lambda x: x * 3.25 + 7)).lower(jnp.ones(3)).compile()
    jax.clear_caches()
    gc.collect()
    assert compiled(jnp.ones(3)).tolist() == [10.25] * 3


def test_calls_from_several_threads():
    f, results = jax.jit(kepler), {}
    inputs = [np.linspace(0, n + 1, 30_000, dtype="float32") for n in range(4)]

    def call(n):
        results[n] = [f(inputs[n], 0.25) for _ in range(10)]

    threads = [threading.Thread(target=call, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for n, x in enumerate(inputs):
        assert_equal(results[n], [kepler(x, 0.25)] * 10)


def lowered(function, platform):
    traced = jax.jit(function).trace(jnp.ones((7, 1)), jnp.full(3, 0.3))
    return traced.lower(lowering_platforms=(platform,)).as_text()


def test_the_cpu_gets_a_custom_call_on_unbroadcast_inputs(x64):
    text = lowered(kepler, "cpu")
    assert text.count("custom_call @loopwise_kernel") == 1
    assert not any(word in text for word in ("callback", "while", "broadcast"))


@pytest.mark.parametrize(("platform", "backend"), [("cuda", None), ("cpu", "jax")])
def test_others_get_lax_control_flow(platform, backend, x64):
    f = kepler.with_options(backend=backend)
    text = lowered(jax.value_and_grad(lambda M, e: f(M, e + 0 * f(M, 0.3)).sum()), platform)
    assert "stablehlo.while" in text
    assert "custom_call" not in text


def test_a_refused_handler_falls_back_to_lax(tmp_path):
    script = """
        import sys, warnings
        import loopwise as lw
        from loopwise._codegen import xla_handler

        assert "jax" not in sys.modules
        xla_handler.API_VERSION = (99, 0)
        import jax

        @lw.elementwise
        def halve(x):
            while x > 1:
                x /= 2
            return x

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            print(jax.jit(halve)(3.0), jax.jit(jax.grad(halve))(3.0), jax.numpy.ones(3).sum())
        print([(each.category.__name__, "refused" in str(each.message)) for each in caught])
    """
    assert run_script(tmp_path, script) == "0.75 0.25 3.0\n[('RuntimeWarning', True)]"


def test_several_devices(tmp_path):
    script = """
        import jax, jax.numpy as jnp, loopwise as lw, pytest

        jax.config.update("jax_num_cpu_devices", 2)
        f = lw.elementwise(lambda x, a: a * x * x)
        first, second = jax.devices("cpu")
        x = jnp.arange(4.0)
        assert f(jax.device_put(x, second), 2.0).devices() == {second}
        with pytest.raises(ValueError, match="incompatible devices"):
            f(jax.device_put(x, first), jax.device_put(x, second))

        for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
            mesh = jax.make_mesh((2,), ("i",), (kind,), devices=[first, second])
            sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("i")))
            specs = {"in_specs": (jax.P("i"), jax.P()), "out_specs": jax.P("i")}
            mapped = jax.shard_map(f, mesh=mesh, **specs)
            with jax.set_mesh(mesh):
                for g in (f, mapped):
                    total = lambda x, a: g(x, a).sum()
                    dx, da = jax.jit(jax.grad(total, (0, 1)))(sharded, 2.0)
                    print(g(sharded, 2.0), dx, da)
    """
    lines = run_script(tmp_path, script).splitlines()
    assert lines == ["[ 0.  2.  8. 18.] [ 0.  4.  8. 12.] 14.0"] * 4


def test_jax_s_functions_are_refused_on_traced_values():
    with pytest.raises(lw.TraceError, match=r"xp\.sin for jnp\.sin"):
        lw.elementwise(lambda x: jnp.sin(x))(np.ones(2))
