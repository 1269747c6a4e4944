import ctypes
import ctypes.util
import os
import platform
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import loopwise as lw
from loopwise._backends.native import llvm, pool
from loopwise._backends.native.target import Target
from loopwise._codegen.entry import entry_text
from loopwise._codegen.runtime import runtime_text
from loopwise._codegen.scheduler import scheduler_text
from support import run_script

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

COLLATZ = """
    import numpy as np, loopwise as lw

    @lw.elementwise(threads=2)
    def collatz(n):
        steps = 0
        while n != 1:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        return steps

    n = np.arange(1, 200_001)
"""


@lw.elementwise
def logistic(x, trips):
    for _ in range(trips):
        x = 3.9 * x * (1 - x)
    return x


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
@pytest.mark.parametrize(("size", "most_trips"), [(100_003, 30), (200, 20_000)])
def test_same_bits_for_any_thread_count(threads, size, most_trips):
    generator = np.random.default_rng(0)
    x, trips = generator.random(size), generator.integers(0, most_trips, size)
    expected = x
    for trip in range(most_trips):
        expected = np.where(trip < trips, 3.9 * expected * (1 - expected), expected)
    np.testing.assert_array_equal(logistic.with_options(threads=threads)(x, trips), expected)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("layout", [np.s_[:], np.s_[::-2]])
def test_long_call_in_place_runs_each_element_once(threads, layout):
    """Such a call changes threads part-way, in the middle of a vector."""

    @lw.elementwise(threads=threads)
    def f(x):
        for _ in range(500_000):
            x += 1
        return x

    x = np.arange(2001.0)[layout]
    expected = x + 500_000
    np.testing.assert_array_equal(f(x, out=x), expected)


def test_concurrent_callers():
    def job(k):
        f = lw.elementwise(lambda x: x * k + 1) if k % 2 else shared
        x = np.arange(300_000.0)
        return np.array_equal(f(x), x * k + 1 if k % 2 else x * x)

    shared = lw.elementwise(lambda x: x * x)
    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(job, range(40)))


def test_helpers_are_shared_by_callers_of_brief_work():
    """Jobs are begun, taken back and slept through, in every order."""

    def job(seed):
        generator = np.random.default_rng(seed)
        f = logistic.with_options(threads=2 + seed)
        for _ in range(300):
            start = generator.integers(x.size - 500)
            if not np.array_equal(f(x[start:], 40), expected[start:]):
                return False
            time.sleep(generator.choice([0, 0, 1e-5, 2e-4]))
        return True

    x = expected = np.random.default_rng(0).random(20_000)
    for _ in range(40):
        expected = 3.9 * expected * (1 - expected)
    with ThreadPoolExecutor(3) as executor:
        assert all(executor.map(job, range(3))) and job(0)


def test_exit_while_a_daemon_thread_is_calling(tmp_path):
    script = """
    import threading

    def spin():
        while True:
            collatz(n[:3000])
            calls.release()

    calls = threading.Semaphore(0)
    threading.Thread(target=spin, daemon=True).start()
    print(all(calls.acquire() for _ in range(300)))
    """
    assert run_script(tmp_path, COLLATZ + script) == "True"


@pytest.mark.parametrize(
    "triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin", "x86_64-pc-windows-msvc"]
)
def test_the_code_around_kernels_compiles_for_other_systems(triple):
    other = Target(triple, "generic")
    assert llvm.object_code(runtime_text(triple), other, is_hasty=True)
    assert llvm.object_code(scheduler_text(triple), other)
    assert llvm.object_code(entry_text(), other)


@posix_only
def test_pool_survives_fork(tmp_path):
    script = """
    import os, threading, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    expected = collatz(n).sum()
    busy = threading.Thread(target=lambda: [collatz(n.astype(t)) for t in ("u8", "i8") * 5])
    busy.start()
    for _ in range(3):
        if not (child := os.fork()):
            fresh = lw.elementwise(lambda v: collatz(v) + 1)
            os._exit(int(collatz(n).sum() != expected or fresh(n).sum() != expected + n.size))
        print(os.waitpid(child, 0)[1])
    busy.join()
    print(collatz(n).max())
    """
    assert run_script(tmp_path, COLLATZ + script).split() == ["0", "0", "0", "382"]


@posix_only
def test_fork_while_another_thread_prepares_its_first_call(tmp_path):
    script = """
    import os, signal, threading, warnings
    from loopwise._backends.native import executable
    warnings.simplefilter("ignore", DeprecationWarning)
    inside, forked = threading.Event(), threading.Event()

    class Slow(executable.NativeExecutable):
        def __init__(self, *args):
            if not inside.is_set():
                inside.set()
                forked.wait(10)
            super().__init__(*args)

    executable.NativeExecutable = Slow
    threading.Thread(target=collatz, args=(6,)).start()
    inside.wait()
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(int(collatz(27)))
    forked.set()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_script(tmp_path, COLLATZ + script) == "111"


def test_works_while_the_interpreter_shuts_down(tmp_path):
    script = """
    import atexit
    atexit.register(lambda: print(collatz(n).max()))
    """
    assert run_script(tmp_path, COLLATZ + script) == "382"


@posix_only
def test_ctrl_c_stops_a_kernel_whichever_thread_holds_the_element(tmp_path):
    script = """
    import os, signal, threading
    import numpy as np, loopwise as lw

    @lw.elementwise(max_steps=None)
    def double_up(x):
        while x < 1:
            x *= 2
        return x

    signal.signal(signal.SIGINT, signal.default_int_handler)
    cases = [(1, 0), (10**6, 0), (10**6, 500_000), (10**6, -1), (10**6, slice(None))]
    for f in [double_up.with_options(threads=n) for n in (1, 3)]:
        for size, stuck in cases:
            x = np.full(size, 0.25)
            assert (f(x) == 1).all()
            x[stuck] = 0
            try:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                f(x)
            except KeyboardInterrupt:
                print("stopped")
    try:
        double_up(0.5)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        double_up(0.0)
    except KeyboardInterrupt:
        print(double_up([0.75]))
    """
    assert run_script(tmp_path, script).split() == ["stopped"] * 10 + ["[1.5]"]


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="knows glibc's fenv_t"
)
def test_callers_float_mode_is_ignored_and_restored():
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    f = lw.elementwise(lambda a, b: (a / 4, a * 0 + 1 + b))
    a, b = np.array([2.0**-1022]), np.array([2.0**-60])
    f(a, b)
    saved, hostile, after = ((ctypes.c_uint32 * 8)() for _ in range(3))
    libm.fegetenv(saved)
    hostile[:] = saved
    hostile[7] |= 0x8040 | 0x4000  # in MXCSR: flush subnormals, and round upwards
    libm.fesetenv(hostile)
    try:
        quarter, one = f(a, b)
        libm.fegetenv(after)
    finally:
        libm.fesetenv(saved)
    assert (quarter[0], one[0]) == (2.0**-1024, 1)
    assert after[7] & 0xFFC0 == hostile[7] & 0xFFC0


def test_variables_lower_the_default_thread_count(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    for ours, openmp, expected in [("", "", 8), ("", "3,2", 3), ("2", "5", 2), ("99", "1", 8)]:
        monkeypatch.setenv("LOOPWISE_NUM_THREADS", ours)
        monkeypatch.setenv("OMP_NUM_THREADS", openmp)
        assert pool.default_size() == expected
    monkeypatch.setenv("LOOPWISE_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="LOOPWISE_NUM_THREADS"):
        logistic(np.ones(10**6), 1)
