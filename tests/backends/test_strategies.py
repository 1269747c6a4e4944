import contextlib
import math
import os

import numpy as np
import pytest

import loopwise as lw
from loopwise._backends.native import code, strategies
from loopwise._backends.native.target import Target, compiling_for
from support import AARCH64, RUNNABLE_TARGETS, logged, run_script

AVX512 = Target("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx,+avx2,+avx512f,+avx512vl")
SIZE = 3001


@pytest.fixture
def eager(monkeypatch):
    """Any work at all repays a compile."""
    monkeypatch.setattr(code, "_COMPILING", 1)
    monkeypatch.setattr(code, "_COMPILING_A_NODE", 0)


@pytest.fixture(params=[*strategies.NAMES, "automatic"])
def strategy(request, eager):
    is_forced = request.param != "automatic"
    with strategies.forced(request.param) if is_forced else contextlib.nullcontext():
        yield request.param


def fact(f, name, *args):
    lines = (line.strip().partition(": ") for line in repr(f.explain(*args)).splitlines())
    return next(text for key, _, text in lines if key == name)


def uneven(size=SIZE):
    """Most take a few trips, and some take hundreds."""
    rng = np.random.default_rng(0)
    return np.where(rng.random(size) < 0.1, 300, 6) * rng.random(size)


def two_loops(x):
    if int(x) % 2:
        count = 0
        while x > 0:
            x, count = x - 1.25, count + 1
        return x + count
    total = 0.5
    for k in range(int(x)):
        total = total * 0.75 + k
    return total


def test_uneven_loops_in_both_arms_and_in_place(strategy):
    f, x = lw.elementwise(two_loops), uneven()
    expected = list(map(two_loops, x.tolist()))
    assert f(x).tolist() == expected
    assert f(x[::-1]).tolist() == expected[::-1]
    assert f(x, out=x).tolist() == expected


@pytest.mark.parametrize("target", RUNNABLE_TARGETS, ids=lambda target: target.cpu)
def test_values_of_every_width_change_lanes(target):
    def mixed(x, small, flag):
        while x > 1:
            x, small, flag = x - np.float32(1), small + np.int8(7), not flag
        return x, small, flag

    x = uneven().astype(np.float32)
    trips = np.maximum(np.ceil(x) - 1, 0).astype(np.int64)
    with compiling_for(target), strategies.forced("compacted"):
        left, small, flag = lw.elementwise(mixed)(x, np.ones(SIZE, np.int8), x > 3)
    np.testing.assert_array_equal(left, x - trips)
    np.testing.assert_array_equal(small, (1 + 7 * trips).astype(np.int8))
    np.testing.assert_array_equal(flag, (x > 3) ^ (trips % 2 == 1))


@pytest.mark.parametrize(("target", "mark"), [(AVX512, "vcompress"), (AARCH64, ".2d")])
def test_compacts_for_other_cpus(target, mark):
    with compiling_for(target), strategies.forced("compacted"):
        assert mark in lw.elementwise(two_loops).explain(uneven()).asm


@pytest.mark.parametrize(("cpu", "lanes"), [("skylake-avx512", "8"), ("znver5", "16")])
def test_a_wide_divider_has_room_for_a_second_vector(cpu, lanes):
    def dividing(a, b):
        while a > 1:
            a, b = math.sqrt(a) * 0.5 + 0.25, b / a + 3 / b
        return b

    with compiling_for(AVX512._replace(cpu=cpu)), strategies.forced("interleaved"):
        assert fact(lw.elementwise(dividing), "lanes", uneven(), 1 + uneven()) == lanes


def test_small_cores_follow_their_elements(strategy):
    def shrink(v, limit):
        while v[0] + v[1] + v[2] > limit:
            v = v * 0.875
        return v

    v = np.random.default_rng(1).random((SIZE, 3))
    limit = 2.0 ** -uneven()
    actual = lw.blockwise("(n),()->(n)")(shrink)(v, limit)
    np.testing.assert_array_equal(actual, list(map(shrink, v, limit)))


def test_derivatives_and_their_sums(strategy):
    def grow(x, rate):
        y = 1.0
        while x > 1:
            x, y = x - 1, y * rate
        return y

    x, f = uneven(), lw.elementwise(grow)
    trips = np.maximum(np.ceil(x) - 1, 0)
    slopes = lw.grad(f, argnums=1)(x, np.full(SIZE, 1.001))
    np.testing.assert_allclose(slopes, trips * 1.001 ** (trips - 1), rtol=1e-12)

    def total():
        return lw.vjp(f, x, np.array(1.001))[1](np.ones(SIZE))[1]

    with strategies.forced("masked"):
        plain = total()
    assert total() == plain == pytest.approx(math.fsum(slopes), rel=1e-12)


def checked(x, last):
    while x > 0:
        if x == 77.5:
            raise ValueError(f"inside at {x}")
        x -= 1
    if last:
        raise KeyError(f"after at {x}")
    return x


def test_lowest_failure_wins_over_those_that_come_sooner(strategy):
    f, x, last = lw.elementwise(checked, max_steps=None), uneven(), np.zeros(SIZE, bool)
    x[[1200, 1201, 1300]] = 900.5, 77.5, np.inf
    with pytest.raises(ValueError, match=r"inside at 77\.5") as caught:
        f(x, last)
    assert caught.value.index == (1200,)

    # The one that never ends is in an earlier stage than the one that fails.
    x[[1200, 1201]], last[1200] = 2.25, True
    with pytest.raises(KeyError, match=r"after at -0\.75") as caught:
        f(x, last)
    assert caught.value.index == (1200,)


def test_failures_and_step_limits_become_nan_one_by_one(strategy):
    x, last = np.round(2 * uneven()) / 2, np.arange(SIZE) % 7 == 0
    actual = lw.elementwise(checked, on_error="nan", max_steps=200)(x, last)
    fails = last | (x > 200) | ((x >= 77.5) & (x % 1 == 0.5))
    np.testing.assert_array_equal(actual, np.where(fails, np.nan, x - np.ceil(x)))


def test_a_batch_that_never_converges_fails_at_its_first_element(strategy):
    f = lw.elementwise(checked)
    f(uneven(), False)
    with pytest.raises(lw.StepLimitError):
        f(np.full(10**6, np.inf), False)


def test_choice_follows_the_inputs_of_each_call(eager):
    f, x = lw.elementwise(two_loops, threads=1), uneven(20_000)
    even = np.full(20_000, 200.0)
    for inputs, is_compacted in (x, True), (even, False), (x, True):
        f(inputs)
        assert fact(f, "strategy", inputs).startswith("compacted") == is_compacted
        assert fact(f, "occupancy", inputs).startswith("100%") != is_compacted


def test_more_bodies_compile_only_once_the_work_repays_it():
    @lw.elementwise(threads=1)
    def countdown(x):
        while x > 0:
            x -= 1.0625
        return x

    small, large = uneven(), 50 * uneven(10**5)
    countdown(small)
    with logged("compile") as events:
        countdown(small)
    assert not [event for event in events if "countdown" in event]
    for _ in range(8):
        countdown(large)
    assert fact(countdown, "strategy", large).startswith("compacted")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_a_compacted_kernel(tmp_path):
    script = """
    import os, signal, threading
    import numpy as np, loopwise as lw
    from loopwise._backends.native import strategies

    @lw.elementwise(max_steps=None, threads=2)
    def double_up(x):
        while x < 1:
            x *= 2
        return x

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with strategies.forced("compacted"):
        for stuck in 700, -1, slice(None):
            x = np.full(10**5, 0.25)
            assert (double_up(x) == 1).all()
            x[stuck] = 0
            try:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                double_up(x)
            except KeyboardInterrupt:
                print("stopped")
    """
    assert run_script(tmp_path, script).split() == ["stopped"] * 3


def test_a_large_call_inside_jit_has_every_body_to_choose_from():
    jax = pytest.importorskip("jax")

    @lw.elementwise
    def remainder(x):
        while x > 1:
            x -= 1
        return x

    x = uneven(10**6).astype(np.float32)
    with logged("compile") as events:
        actual = jax.jit(remainder)(x)
    assert sum("remainder" in event for event in events) > 1
    np.testing.assert_array_equal(actual, x - np.maximum(np.ceil(x) - 1, 0))
