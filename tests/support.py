"""Helpers that several test modules share."""

import contextlib
import copy
import inspect
import logging
import platform
import subprocess
import sys
import textwrap
import tracemalloc

import numpy as np
import pytest

import loopwise as lw
from loopwise._backends.native.target import Target, host
from loopwise._trees import flatten

_HOST_FEATURES = set(host().features.split(","))
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")

SSE2 = Target(host().triple, "x86-64", "+sse2")
AVX2 = Target(host().triple, "x86-64-v3", "+avx,+avx2,+fma")
AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon")
# The narrower targets that this machine can run.
RUNNABLE_TARGETS = [SSE2] * _IS_X86 + [AVX2] * ({"+avx2", "+fma", "+bmi2"} <= _HOST_FEATURES)


def in_python(function, *args, **kwargs):
    """Call `function` on each element in CPython: the oracle for what compiled code means."""
    is_batched = [isinstance(each, list | np.ndarray) for each in args]
    arrays = np.broadcast_arrays(
        *(a for a, batched in zip(args, is_batched, strict=True) if batched)
    )
    rows = []
    for elements in zip(*(array.flat for array in arrays), strict=True):
        given = iter(elements)
        scalars = [next(given) if b else a for a, b in zip(args, is_batched, strict=True)]
        with np.errstate(all="ignore"):
            rows.append(function(*scalars, **kwargs))
    return rows


def assert_matches_python(function, *args, backend, rtol=0.0, **kwargs):
    """The compiled function gives CPython's values: exactly, unless `rtol` is given."""
    actual = lw.elementwise(function, backend=backend)(*args, **kwargs)
    rows = in_python(function, *args, **kwargs)
    is_tuple = isinstance(rows[0], tuple)
    assert isinstance(actual, tuple) == is_tuple
    columns = zip(actual, zip(*rows, strict=True), strict=True) if is_tuple else [(actual, rows)]
    for got, expected in columns:
        if rtol:
            np.testing.assert_allclose(got.ravel(), np.array(expected, float), rtol=rtol)
        else:
            # A Python float among float32 results is rounded, as promotion says.
            rounded = [got.dtype.type(x) if got.dtype.kind == "f" else x for x in expected]
            np.testing.assert_equal(list(got.flat), rounded)


def line_of(function, text):
    """The number of the line in `function` that holds `text`."""
    lines, first = inspect.getsourcelines(function)
    return first + next(n for n, line in enumerate(lines) if text in line)


def assert_refused(function, *args, at, saying, **kwargs):
    """Compiling raises a `TraceError` that quotes the line holding `at`, and says why."""
    with pytest.raises(lw.TraceError, match=saying) as caught:
        lw.elementwise(function)(*args or ([1.0, 2.0],), **kwargs)
    assert at in str(caught.value).splitlines()[1]
    assert f"{caught.value.filename}:{caught.value.lineno}:" in str(caught.value)
    assert caught.value.filename == function.__code__.co_filename


@contextlib.contextmanager
def logged(event):
    """Collect the debug records that start with `event`, such as "trace" or "compile"."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda r: r.getMessage().startswith(event) and messages.append(r.getMessage())
    logging.getLogger("loopwise").addHandler(handler)
    try:
        with lw.Environment(debug=True):
            yield messages
    finally:
        logging.getLogger("loopwise").removeHandler(handler)


def peak_bytes(call):
    """The least of a few calls, since one may stop to compile faster code."""
    peaks = []
    for _ in range(4):
        tracemalloc.start()
        call()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return min(peaks)


def run_script(folder, text, *args, **kwargs):
    """Run a program in a new interpreter, and return what it printed."""
    script = folder / "script.py"
    script.write_text(textwrap.dedent(text))
    command = [sys.executable, "-B", str(script), *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **kwargs)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def assert_matches_numpy(function, *args, backend):
    """Under `jit`, it gives what it gives in CPython on copies of `args`."""
    actual = lw.jit(function, backend=backend)(*args)
    with np.errstate(all="ignore"):
        assert_same_arrays(actual, function(*copy.deepcopy(args)))


def assert_same_arrays(actual, expected, rtol=1e-14):
    """Two trees have the same form, dtypes and shapes, and values that differ only by rounding."""
    (actual, structure), expected = flatten(actual), flatten(expected)
    assert structure == expected[1]
    for position, (got, wanted) in enumerate(zip(actual, expected[0], strict=True)):
        got, wanted, label = np.asarray(got), np.asarray(wanted), f"result {position}"
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), label
        if wanted.dtype.kind == "f":
            tolerance = rtol * np.finfo(wanted.dtype).eps / np.finfo(float).eps
            np.testing.assert_allclose(got, wanted, rtol=tolerance, err_msg=label)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=label)
