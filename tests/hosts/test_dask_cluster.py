"""Worker processes on loopback. What they run besides kernels is local, and so sent by value."""

import os
import signal
import subprocess
import sys
import traceback

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import loopwise as lw
from derivative_cases import kepler
from loopwise._backends.native import target

PATIENCE = 300  # seconds, for a machine that is busy with other things
M, E = np.linspace(0.1, 6, 6000).reshape(60, 100), np.linspace(0, 0.8, 100)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = {
        "distributed.comm.timeouts.connect": PATIENCE,
        "distributed.comm.timeouts.tcp": PATIENCE,
        "distributed.scheduler.worker-ttl": None,
        "temporary-directory": str(tmp_path_factory.mktemp("workers")),
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            host="127.0.0.1",
            n_workers=2,
            threads_per_worker=2,
            memory_limit=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # it listens even so
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def computed(client, *arrays):
    return client.gather(client.compute(list(arrays)))


def test_results_equal_numpys(client):
    def results(M):
        value, pullback = lw.vjp(kepler, M, E)
        return [value, *pullback(M), lw.vmap(lambda v: np.sort(np.sin(v * 50)), in_axes=1)(M)]

    value, by_M, by_e, ordered = computed(client, *results(da.from_array(M, (25, 30))))
    expected = results(M)
    np.testing.assert_allclose(value - E * np.sin(value), M, 1e-12)
    for actual, wanted in zip((value, by_M, ordered), (*expected[:2], expected[3]), strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
    np.testing.assert_allclose(by_e, expected[2], 1e-12)


SCRIPT = """
import sys

import dask.array as da
import numpy as np
from distributed import Client

import loopwise as lw

GAIN, OFFSETS = 2.0, np.arange(500.0)


class TooLargeError(Exception):
    def __init__(self, value, *, limit):
        super().__init__(f"{value:.1f} is over {limit}")
        self.value = value


def helper(x):
    return GAIN * x + OFFSETS[int(x)]


@lw.elementwise
def shifted(x):
    if x > 98:
        raise TooLargeError(x, limit=98)
    return helper(x)


x = da.arange(100.0, chunks=10)
good, bad = shifted(x[:90]), shifted(x)
GAIN, OFFSETS[:] = 5.0, 0
with Client(sys.argv[1], timeout=sys.argv[2]):
    print(good.sum().compute())
    try:
        bad.compute()
    except TooLargeError as error:
        print(error.index, error.value, error)
"""


def test_a_scripts_function_and_its_exception(client, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, script, client.scheduler.address, str(PATIENCE)]
    lines = subprocess.check_output(command, text=True, timeout=PATIENCE).splitlines()
    assert lines == [
        str(3.0 * sum(range(90))),
        "(99,) 99.0 99.0 is over 98",
        f"at {script}:{SCRIPT.splitlines().index('    if x > 98:') + 2}",
        "    raise TooLargeError(x, limit=98)",
        "for element (99,), where x=99.0.",
    ]


def test_workers_need_neither_the_source_nor_the_module(client, tmp_path, monkeypatch):
    source = "class OddError(Exception): pass\ndef f(x):\n if x < 0: raise OddError\n return -x\n"
    (path := tmp_path / "only_on_the_client.py").write_text(source)
    module = type(sys)(path.stem)
    monkeypatch.setitem(sys.modules, path.stem, module)
    exec(compile(source, path, "exec"), vars(module))
    good, bad = (lw.elementwise(module.f)(da.arange(n, 9, chunks=3)) for n in (0, -1))
    path.unlink()
    assert computed(client, good)[0].tolist() == [-n for n in range(9)]
    with pytest.raises(lw.LoopwiseError, match="only_on_the_client") as caught:
        computed(client, bad)
    assert caught.value.index == (0,)


def test_each_worker_compiles_once_for_its_own_cpu(client):
    def watch(dask_worker):
        from loopwise._backends.native import cache

        dask_worker.loaded, cached = [], cache.cached

        def spy(name, key, compile):
            """Workers on one machine share its disk cache, so a hit counts too."""
            if name == "cubic":
                dask_worker.loaded.append(key.startswith(str(target.host())))
            return cached(name, key, compile)

        cache.cached = spy

    @lw.elementwise
    def cubic(x, a):
        return x * x * x + a

    client.run(watch)
    with target.compiling_for(target.host()._replace(cpu="none-that-exists")):
        for a, worker in enumerate(list(client.nthreads()) * 2):
            result = client.compute(cubic(da.arange(500, chunks=30), a), workers=[worker])
            np.testing.assert_array_equal(result.result(), np.arange(500) ** 3 + a)
    loaded = client.run(lambda dask_worker: dask_worker.loaded)
    assert list(loaded.values()) == [[True], [True]]


@pytest.mark.parametrize("cls", [ValueError, KeyError, UnicodeError, lw.StepLimitError])
def test_an_error_has_its_index_in_the_whole_array(client, cls):
    @lw.elementwise
    def checked(x, e):
        if x < 0:
            raise cls(f"no orbit at {x:.2f}")
        return x * e

    x = M.copy()
    x[57, 83] = -1
    with pytest.raises(cls) as expected:
        checked(x, E)
    with pytest.raises(cls, match=r"no orbit at -1\.00") as caught:
        computed(client, checked(da.from_array(x, (25, 30)), E).sum())
    assert caught.value.index == (57, 83)
    assert (caught.value.args, vars(caught.value)) == (expected.value.args, vars(expected.value))
    assert traceback.extract_tb(caught.tb)[-1].line == 'raise cls(f"no orbit at {x:.2f}")'


def test_a_loop_on_whole_arrays(client, tmp_path):
    def read(chunk, block_id):
        with open(tmp_path / str(block_id), "a") as file:
            file.write("read")
        return chunk

    @lw.jit
    def root(a):
        x = np.ones_like(a)
        while np.any(abs(x * x - a) > 1e-12):
            x = (x + a / x) / 2
        if np.max(x) > 3:
            raise OverflowError(f"{np.max(x):.1f} is too large")
        return x

    def held():
        return sum(map(len, client.has_what().values()))

    source, before = da.from_array(M, (30, 50)), held()
    with dask.config.set(scheduler=client):
        x = root(source.map_blocks(read, meta=source._meta))
        assert x.chunks == source.chunks
        np.testing.assert_allclose(x.compute(), np.sqrt(M), 1e-11)
        assert [path.read_text() for path in tmp_path.glob("(*)")] == ["read"] * 4
        assert held() - before <= 4 * source.npartitions  # and not a state for each trip
        too_large = root(source * 6)
        with pytest.raises(OverflowError, match=r"6\.0 is too large"):
            too_large[0, 0].compute()


def test_a_worker_that_is_killed_loses_nothing(client, tmp_path):
    marker, workers = tmp_path / "killed", set(client.run(os.getpid).values())

    def dies_once(chunk, block_id):
        """Between two kernels, with some chunks finished and others not begun."""
        if block_id == (6, 0) and os.getpid() in workers and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return chunk

    first = kepler(da.from_array(M, (5, 100)), E)
    (result,) = computed(client, kepler(first.map_blocks(dies_once, meta=first._meta), E))
    np.testing.assert_array_equal(result, kepler(kepler(M, E), E))
    client.wait_for_workers(2, timeout=PATIENCE)
    assert workers - set(client.run(os.getpid).values()) == {int(marker.read_text())}
