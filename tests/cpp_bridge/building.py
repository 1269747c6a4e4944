"""Exports and loads functions, with every warning of the compiler an error."""

import functools
import os
import tempfile
from unittest import mock

import numpy as np
import pytest

import loopwise as lw
from loopwise import cpp, xp
from loopwise._trees import flatten

STRICT = {"CXXFLAGS": "-Wpedantic -Werror"}  # beyond the project's own -Wall -Wextra
IS_THOROUGH = os.environ.get("LOOPWISE_TEST_CPP") == "all"
thorough = pytest.mark.skipif(not IS_THOROUGH, reason="a long build; `make cpp` runs it")
each_binding = pytest.mark.parametrize(
    "bindings", ["none", *(pytest.param(x, marks=thorough) for x in ("numpy", "torch"))]
)


def built(function, *args, bindings="none", **kwargs):
    if bindings != "none":
        pytest.importorskip({"numpy": "nanobind", "torch": "torch"}[bindings])
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, STRICT):
        return cpp.load(cpp.export(function, *args, directory=folder, bindings=bindings, **kwargs))


class OnArrays:
    """A torch module that takes and gives NumPy's arrays, with their strides where it can."""

    def __init__(self, module):
        self.set_logging = module.set_logging
        self.entry = functools.partial(self._call, module.entry)
        self.entry_vjp = functools.partial(self._call, module.entry_vjp)

    def _call(self, function, *args):
        results = function(*map(self._tensor, args))
        return tuple(x.numpy() for x in results) if type(results) is tuple else results.numpy()

    def _tensor(self, x):
        torch = pytest.importorskip("torch")
        if not isinstance(x, np.ndarray):
            return x
        if not (x.flags.aligned and x.dtype.isnative) or min(x.strides, default=0) < 0:
            x = x.astype(x.dtype.newbyteorder("="), order="C")
        return torch.from_dlpack(x)


def on_arrays(function, *args, bindings="none", **kwargs):
    module = built(function, *args, bindings=bindings, **kwargs)
    return OnArrays(module) if bindings == "torch" else module


def leaves(tree):
    return flatten(tree)[0]


def assert_close(actual, expected, tolerance=1e-12):
    """Relative to the largest entry, since a sum may cancel."""
    for got, wanted in zip(leaves(actual), leaves(expected), strict=True):
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        scale = tolerance * np.abs(wanted).max(initial=0) * (wanted.dtype.kind == "f")
        np.testing.assert_allclose(got, wanted, rtol=0, atol=scale)


def assert_agrees(module, function, *args, tolerance=1e-12):
    """In value and gradient, with the native backend."""
    expected = leaves(function(*args))
    assert_close(module.entry(*args), expected, tolerance)
    floats = [n for n, x in enumerate(args) if np.asarray(x).dtype.kind == "f"]
    outputs = [n for n, x in enumerate(expected) if x.dtype.kind == "f"]

    def of_floats(*values):
        given = dict(enumerate(args)) | dict(zip(floats, values, strict=True))
        results = leaves(function(*given.values()))
        return tuple(results[n] for n in outputs)

    random = np.random.default_rng(1)
    cotangents = [random.normal(size=expected[n].shape).astype(expected[n].dtype) for n in outputs]
    _, pullback = lw.vjp(of_floats, *(args[n] for n in floats))
    assert_close(module.entry_vjp(*args, *cotangents), pullback(tuple(cotangents)), tolerance)


@lw.blockwise("(3),(),()", shared="table")
def descend(v, limit, slot, table):
    """Has cores, a loop, integers, a shared argument and two ways to fail."""
    if limit <= 0:
        raise ValueError(f"the limit {limit:.2f} is not positive")
    steps = 0
    while xp.linalg.vector_norm(v) > limit:
        v = v * 0.5 + 0.01 * limit * xp.sin(v[::-1])
        steps += 1
    return v * table[slot], steps, table[slot] * limit


def descend_arguments(shape, seed=0):
    random = np.random.default_rng(seed)
    v, limit = random.normal(size=(*shape, 3)), random.uniform(0.1, 1, shape)
    return (
        v,
        np.asarray(limit),
        np.asarray(random.integers(-4, 4, shape, np.int32)),
        random.normal(size=4),
    )


def library_of(function, *args, bindings, folder):
    """The loaded module, and a copy of the file that was built for it."""
    path, build = folder / f"{function.__name__}_{bindings}.so", cpp._building.build

    def keeping(*args):
        path.write_bytes(build(*args))
        return path.read_bytes()

    with mock.patch.object(cpp._building, "build", keeping):
        return built(function, *args, bindings=bindings), path
