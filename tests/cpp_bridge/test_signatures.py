"""Which examples become arguments of the entry points, and in what order. Nothing is built."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
import pytest

import loopwise as lw
from loopwise import cpp, xp

ROW = np.ones(3)


@dataclasses.dataclass
class Law:
    slope: float
    steps: int


LAW = Law(2.0, 3)


@pytest.fixture
def arguments(tmp_path):
    def exported(function, *args, **kwargs):
        cpp.export(function, *args, directory=tmp_path, bindings="none", **kwargs)
        manifest = json.loads((tmp_path / "loopwise.json").read_text())
        return " ".join(name for name, _ in manifest["entry"]["arguments"])

    return exported


@pytest.mark.parametrize(
    "wrap",
    [lw.elementwise, lw.jit, lw.vmap, lambda f: f, lambda f: lw.vmap(lw.elementwise(f).attempt)],
)
def test_order_is_the_signatures(wrap, arguments):
    function = wrap(lambda a, unused, c, d=1.0, **rest: a - c * d + rest["y"] * rest["x"])
    assert arguments(function, ROW, y=ROW, c=ROW, x=ROW, unused=ROW) == "a unused c y x"


@pytest.mark.parametrize(
    "wrap",
    [
        lw.jit,
        functools.partial(lw.elementwise, shared=("a", "b")),
        functools.partial(lw.vmap, in_axes=(0, None, None)),
    ],
)
def test_an_object_that_is_given_twice_makes_two_arguments(wrap, arguments):
    function, pair = wrap(lambda x, a, b: x * a[0] + b[1]), (1.0, 2.0)
    assert arguments(function, ROW, pair, pair) == "x a.0 a.1 b.0 b.1"


def test_an_example_is_not_the_global_that_it_was(tmp_path):
    def text(law):
        function = lw.elementwise(lambda x, *, law: x * law.slope + LAW.slope)
        folder = cpp.export(function, 1.0, law=law, directory=tmp_path, bindings="none")
        return (folder / "lambda_kernel.h").read_text()

    assert text(LAW) == text(Law(5.0, 1))


def test_a_static_example_is_itself(arguments):
    function = lw.elementwise(lambda x, law: {True: x}[law is LAW], static="law")
    assert arguments(function, 1.0, LAW) == "x"
    assert arguments(function, 1.0, law=LAW) == "x"


def test_a_static_example_stays_so_under_vmap(arguments):
    function = lw.jit(lambda x, n: x * n, static="n")
    mapped = functools.partial(lw.vmap, in_axes=(0, None))
    assert arguments(mapped(function), ROW, 2) == "x"
    assert arguments(lw.vmap(function), ROW, n=2.0) == "x"
    assert arguments(mapped(mapped(function)), np.eye(3), 2) == "x"
    assert arguments(mapped(lw.elementwise(lambda x, n: x * n, static="n").attempt), ROW, 2) == "x"
    assert arguments(lw.vmap(function), ROW, ROW) == "x n"
    scaled = functools.partial(lw.jit(lambda c, x, n: c * x * n, static="n"), 2.0)
    assert arguments(mapped(scaled), ROW, 2) == "x"


def test_a_static_example_is_not_taken_for_another_under_vmap(arguments):
    function = lw.jit(lambda x, law: x if law is LAW else -x, static="law")
    with pytest.raises(lw.TraceError, match="whether these are the same Law"):  # as in a call
        arguments(lw.vmap(function, in_axes=(0, None)), ROW, LAW)


def test_what_is_compiled_in(arguments):
    def function(scale, x, law, size, label, shift=1.0):
        return scale * x * law.slope**law.steps * xp.ones(size) * len(label) + shift

    bound = functools.partial(function, 2.0)
    assert arguments(bound, 1.0, LAW, 4, "text") == "x law.slope law.steps"


def test_warns_of_a_function_with_no_reverse_derivative(tmp_path):
    @lw.custom_jvp
    def opaque(x):
        return 2 * x

    function = lw.elementwise(lambda x: opaque(x) + 1)
    with pytest.warns(UserWarning, match="entry_vjp will only report.*opaque has no rule") as found:
        cpp.export(function, 1.0, directory=tmp_path, bindings="none")
    assert found[0].filename == __file__
    assert "opaque has no rule" in (tmp_path / "lambda_loops.cpp").read_text()
    assert not any(str(Path(__file__).parent) in x.read_text() for x in tmp_path.iterdir())
