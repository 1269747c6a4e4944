import asyncio
import math
import threading

import numpy as np
import pytest

import loopwise as lw
from support import logged

identity = lw.elementwise(lambda x: x)


def test_environments_nest_and_inherit(tmp_path):
    root = lw.current_environment()
    with lw.Environment(max_steps=5, backend="numpy", cache_dir=tmp_path) as outer:
        with lw.Environment(max_steps=None) as inner:
            assert lw.current_environment() is inner
            assert (inner.max_steps, inner.backend, inner.cache_dir) == (None, "numpy", tmp_path)
            assert outer.max_steps == 5
        assert lw.current_environment() is outer
    assert lw.current_environment() is root
    assert (root.max_steps, root.on_error, root.debug) == (1_000_000, "raise", False)


def test_exception_leaves_the_environment():
    root = lw.current_environment()
    with pytest.raises(KeyError), lw.Environment(debug=True):
        raise KeyError
    assert lw.current_environment() is root


def test_options_cannot_be_assigned():
    with pytest.raises(AttributeError, match="read-only"):
        lw.Environment().max_steps = 3


def test_functions_own_option_wins():
    with lw.Environment(backend="numpy"):
        assert "backend: numpy" in str(identity.explain(1.0))
        assert "backend: native" in str(identity.with_options(backend="native").explain(1.0))


def test_options_in_force_at_each_call_are_used():
    f = lw.elementwise(lambda x: 1 // x + 0.5)
    with lw.Environment(on_error="nan"):
        assert np.isnan(f(0))
    with pytest.raises(ZeroDivisionError):
        f(0)
    g = lw.elementwise(lambda x: (x + 1e-9) - x)
    assert g(np.float32(1)) == 0
    with lw.Environment(compute_dtype="float64"):
        assert g(np.float32(1)) > 0


def test_environment_belongs_to_its_thread_or_task():
    async def task(steps):
        with lw.Environment(max_steps=steps):
            await asyncio.sleep(0)
            return lw.current_environment().max_steps

    async def both():
        return await asyncio.gather(task(1), task(2))

    assert asyncio.run(both()) == [1, 2]
    seen = []
    with lw.Environment(max_steps=3):
        thread = threading.Thread(target=lambda: seen.append(lw.current_environment().max_steps))
        thread.start()
        thread.join()
    assert seen == [1_000_000]


def test_register_adds_and_overrides_for_that_environment_alone(backend):
    common = lw.elementwise(lambda n: np.gcd(n, 6), backend=backend)
    sine = lw.elementwise(lambda x: math.sin(x), backend=backend)
    assert sine(0.0) == 0
    with lw.Environment() as env:
        env.register(np.gcd, math.gcd)
        assert common([4, 5, 9]).tolist() == [2, 1, 3]
        for value in (7.0, 8.0):
            env.register(math.sin, lambda x: x + value)
            with lw.Environment():
                assert sine(0.0) == value
    assert sine(0.0) == 0
    with pytest.raises(lw.TraceError, match="gcd"):
        common(1)


def test_override_can_call_the_original():
    with lw.Environment() as env:
        env.register(math.sqrt, lambda x: math.sqrt(x) if x >= 0 else 0.0)
        assert lw.elementwise(lambda x: math.sqrt(x))([4.0, -4.0]).tolist() == [2, 0]


def test_dispatch():
    with lw.Environment() as env:
        assert env.dispatch(math.hypot, 3, 4) == 5
        with pytest.raises(NotImplementedError, match=r"gcd.*env.register"):
            env.dispatch(np.gcd, 1, 0)
        env.register(np.gcd, max)
        assert env.dispatch(np.gcd, 1, 3) == 3
        with pytest.raises(TypeError, match="implementation must be callable"):
            env.register(abs, 3)


def test_debug_logs_traces_compiles_and_dispatches(tmp_path):
    with lw.Environment(cache_dir=tmp_path), logged("") as messages:
        lw.elementwise(lambda x: math.fabs(x) * 1.2345678)(1.0)
    assert messages[:3] == ["trace <lambda>", "dispatch math.fabs", "compile <lambda>"]
    assert list(tmp_path.iterdir())
