"""Every function of `xp`, against array-api-strict or NumPy, and against finite differences.

Hypothesis runs each example where that needs no compiling, and can shrink it there. The backends
that compile then take several examples in one trace. `make conformance` draws many more.
"""

import contextlib
import importlib.util
import itertools
import os
import warnings
import zlib

import array_api_compat.numpy as compat
import array_api_strict as strict
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, given, seed, settings

import loopwise as lw
from loopwise import xp
from loopwise._trees import flatten, map_leaves
from xp_cases import ANY, ROWS, examples, function_in

IS_LONG = "LOOPWISE_TEST_EXAMPLES" in os.environ
EXAMPLES = int(os.environ.get("LOOPWISE_TEST_EXAMPLES", 4))
IN_ONE_TRACE = 6
# `make test-core` has neither of these.
OTHERS = {"torch": "torch", "jax": "jax.numpy"} if importlib.util.find_spec("jax") else {}
LIBRARIES = *map(importlib.import_module, OTHERS.values()), strict
# These give no arrays, or are no plain calls. Each has a test in test_namespace.py.
ELSEWHERE = {"at", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}


def test_every_function_has_a_row():
    public = {
        prefix + name
        for prefix, module in (("", xp), ("linalg.", xp.linalg))
        for name, value in vars(module).items()
        if callable(value) and not isinstance(value, type) and not name.startswith("_")
    }
    assert public == {*ROWS, *ELSEWHERE}


@pytest.fixture(autouse=True)
def _standard_and_quiet():
    with (
        strict.ArrayAPIStrictFlags(api_version="2024.12"),
        importlib.import_module("jax").enable_x64(True) if OTHERS else contextlib.nullcontext(),
        warnings.catch_warnings(action="ignore", category=RuntimeWarning),  # NumPy's, of NaN
    ):
        yield


def drawn(name, check, count, smooth=False):
    """What `check` returns for each of that many examples, which are the same on every run."""
    passed = []
    if ROWS[name].is_slow_to_compile:
        count = max(count // 4, 1)

    @seed(zlib.crc32(name.encode()))
    @settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    @given(examples(name, smooth=smooth))
    def run(example):
        passed.append(check(example))

    run()
    return passed


def in_library(library, example):
    def converted(x):
        if isinstance(x, np.ndarray):
            return library.asarray(x.copy())
        return getattr(library, np.dtype(x).name) if any(x is each for each in ANY) else x

    return map_leaves(converted, example)


def as_numpy(results):
    return map_leaves(lambda x: np.array(np.from_dlpack(x) if is_foreign(x) else x), results)


def is_foreign(x):
    return not isinstance(x, np.ndarray | np.generic | int | float)


def expected_of(name, example):
    if oracle := ROWS[name].oracle:
        return as_numpy(oracle(*example[0], **example[1]))
    args, kwargs = in_library(strict, example)
    return as_numpy(function_in(strict, name)(*args, **kwargs))


def assert_conforms(name, example, results, expected, where):
    row, label = ROWS[name], f"{name} {where}, given {example}"
    assert getattr(results, "_fields", None) == getattr(expected, "_fields", None), label
    results = as_numpy(results)
    forms = [[(x.dtype, x.shape) for x in flatten(each)[0]] for each in (results, expected)]
    assert forms[0] == forms[1], label
    if row.properties:
        args, kwargs = example
        results, expected = (row.properties(x, *args, **kwargs) for x in (results, expected))
    for got, wanted in zip(flatten(results)[0], flatten(expected)[0], strict=True):
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(got, wanted, err_msg=label)
            continue
        limits = np.finfo(wanted.dtype)
        if row.is_entrywise:  # XLA flushes subnormals, and `logaddexp` cancels near 0
            rtol, atol = 16 * limits.eps, limits.eps if name == "logaddexp" else limits.tiny
            if where == "on the jax backend":  # XLA's own, such as `atanh`, are 50 ulp out
                rtol *= 16
        else:
            rtol, atol = 0, 64 * limits.eps * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol, atol, err_msg=label)
        if row.signs_zeros:
            signs = [np.signbit(x[wanted == 0]) for x in (got, wanted)]
            np.testing.assert_array_equal(*signs, err_msg=f"signs of zeros: {label}")


class Slot:
    """Stands for an array that will be an argument. All else in an example is a constant."""

    def __init__(self, position):
        self.position = position


def with_slots(example, is_argument=lambda x: True):
    arrays = []

    def taken(x):
        if not (isinstance(x, np.ndarray) and is_argument(x)):
            return x
        arrays.append(x)
        return Slot(len(arrays) - 1)

    return map_leaves(taken, example), arrays


def filled(x, arrays):
    if isinstance(x, list):
        return [filled(each, arrays) for each in x]
    if isinstance(x, tuple):
        return tuple([filled(each, arrays) for each in x])
    return arrays[x.position] if isinstance(x, Slot) else x


def applied(function, template, arrays):
    args, kwargs = template
    return function(*filled(args, arrays), **{k: filled(v, arrays) for k, v in kwargs.items()})


def traced(name, cases, backend, namespace=xp):
    function, (templates, arrays) = function_in(namespace, name), with_slots(cases)
    each = lw.jit(lambda *arrays: [applied(function, x, arrays) for x in templates])
    return each.with_options(backend=backend)(*arrays)


def to_compile(cases, backend, fixed=()):
    """Groups for one trace each. A short run takes the last few, and fewest for XLA."""
    cases = [*cases, *fixed]
    if not IS_LONG:
        return [cases[-1:] if backend == "jax" else cases[-2 - len(fixed) :]]
    return [cases[n : n + IN_ONE_TRACE] for n in range(0, len(cases), IN_ONE_TRACE)]


@pytest.mark.parametrize("name", ROWS)
def test_values(name):
    row, function = ROWS[name], function_in(xp, name)

    def check(example):
        (args, kwargs), expected = example, expected_of(name, example)
        assert_conforms(name, example, function(*args, **kwargs), expected, "on NumPy's arrays")
        refusal = pytest.raises(lw.TraceError, match="shape")
        with refusal if row.is_shaped_by_values else contextlib.nullcontext():
            assert_conforms(name, example, *traced(name, [example], "numpy"), expected, "traced")
        return example, expected

    cases = drawn(name, check, EXAMPLES)
    for (example, expected), library in itertools.product(cases[::-4], LIBRARIES):
        args, kwargs = in_library(library, example)
        results = function(*args, **kwargs)
        if with_slots(example)[1]:
            assert all(type(x) is type(library.ones(1)) for x in flatten(results)[0])
        assert_conforms(name, example, results, expected, f"on arrays of {library.__name__}")
    fixed = [check(example) for example in row.fixed]
    for backend in () if row.is_shaped_by_values else ("native", *OTHERS, "python"):
        for group in to_compile(cases, backend, fixed):
            all_results = traced(name, [example for example, _ in group], backend)
            for (example, expected), results in zip(group, all_results, strict=True):
                assert_conforms(name, example, results, expected, f"on the {backend} backend")


@pytest.mark.parametrize(
    "name", [name for name, row in ROWS.items() if not (row.oracle or row.is_shaped_by_values)]
)
def test_through_array_api_compat(name):
    """This is the namespace that it finds for a traced array, which has the type of NumPy's."""

    def check(example):
        assume(name != "clip" or all(x.ndim for x in with_slots(example)[1]))  # see the manual
        (results,) = traced(name, [example], "numpy", compat)
        assert_conforms(name, example, results, expected_of(name, example), "through compat")

    drawn(name, check, EXAMPLES // 2)


def floats_in(results):
    leaves = list(results) if isinstance(results, list | tuple) else [results]
    return [x for x in leaves if x.dtype.kind == "f"]


class Slope:
    """An example, a direction for its floats, and what finite differences of the oracle give."""

    def __init__(self, name, example):
        row, rng, step = ROWS[name], np.random.default_rng(0), 1e-5
        self.name, self.example = name, example
        self.template, self.point = with_slots(example, lambda x: x.dtype.kind == "f")
        self.direction = [np.asarray(rng.uniform(-1, 1, x.shape)) for x in self.point]
        if row.is_symmetric:
            self.direction = [x + x.mT for x in self.direction]

        def at(distance):
            moved = [x + distance * d for x, d in zip(self.point, self.direction, strict=True)]
            example = applied(lambda *a, **k: (a, k), self.template, [*map(np.asarray, moved)])
            return floats_in(row.smooth_part(expected_of(name, example)))

        samples = zip(*(at(n * step) for n in (-2, -1, 1, 2)), strict=True)
        self.changes = [(a - d + 8 * (c - b)) / (12 * step) for a, b, c, d in samples]
        self.weights = [np.asarray(rng.uniform(-1, 1, np.shape(x))) for x in self.changes]

    def check(self, tangents, gradients, backend):
        label = f"{self.name} on {backend}, given {self.example}"
        for got, wanted in zip(tangents, self.changes, strict=True):
            atol = 1e-7 * np.abs(wanted).max(initial=1)
            np.testing.assert_allclose(got, wanted, 0, atol, err_msg=f"forward: {label}")
        along = sum(np.sum(g * d) for g, d in zip(gradients, self.direction, strict=True))
        terms = [w * change for w, change in zip(self.weights, self.changes, strict=True)]
        atol = 1e-7 * (1 + sum(np.abs(x).sum() for x in terms))
        assert along == pytest.approx(sum(map(np.sum, terms)), abs=atol), f"reverse: {label}"


def check_slopes(name, slopes, backend):
    function, smooth_part = function_in(xp, name), ROWS[name].smooth_part
    slopes = [slope for slope in slopes if slope.changes]
    templates = [slope.template for slope in slopes]

    def both_modes(template, point, direction, weights):
        def f(arrays):
            return floats_in(smooth_part(applied(function, template, arrays)))

        return lw.jvp(f, (point,), (direction,))[1], lw.vjp(f, point)[1](weights)[0]

    @lw.jit(backend=backend)
    def each(inputs):
        return [both_modes(t, *x) for t, x in zip(templates, inputs, strict=True)]

    results = each(tuple((x.point, x.direction, x.weights) for x in slopes))
    for slope, (tangents, gradients) in zip(slopes, results, strict=True):
        slope.check(tangents, gradients, backend)


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row.has_derivative])
def test_derivatives(name):
    def check(example):
        check_slopes(name, [slope := Slope(name, example)], "numpy")
        return slope

    slopes = drawn(name, check, EXAMPLES // 2, smooth=True)
    for backend in ("native", *OTHERS) if IS_LONG else ("native",):
        for group in to_compile(slopes if IS_LONG else slopes[-1:], backend):
            check_slopes(name, group, backend)
