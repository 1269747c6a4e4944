"""What Python 3.12 and later added or changed. The running Python is the oracle."""

import dataclasses
import functools
import math
import operator
import runpy
import sys
import textwrap

import numpy as np
import pytest

import loopwise as lw
from support import assert_matches_python, assert_refused

X = np.array([0.5, 2.5, 3.0])


def since(minor):
    return pytest.mark.skipif(sys.version_info < (3, minor), reason=f"new in Python 3.{minor}")


@pytest.fixture
def written(tmp_path):
    """The function `f` of a text that older Pythons cannot parse."""

    def function(text):
        (tmp_path / "newer.py").write_text(textwrap.dedent(text))
        return runpy.run_path(str(tmp_path / "newer.py"))["f"]

    return function


@since(12)
def test_type_parameters_aliases_and_nested_quotes(written, backend):
    text = """
    import typing

    type Real = float

    class Box[T]:
        def __init__(self, value: T):
            self.value = value if value > 1 else -value

    def f[T](x: T) -> T:
        type Pair = tuple[T, T]

        def halved[U](y: U) -> U:
            return y / 2 if y > 2 else y

        pair: Pair = typing.cast(T, halved(x)), typing.cast(Real, Box(x).value)
        return pair[0] + pair[1] + len(f"{"a" * 2:>{len("four")}}")
    """
    assert_matches_python(written(text), X, backend=backend)


@since(12)
def test_a_local_type_is_not_mistaken_for_a_global(written):
    text = """
    T = 2.0

    def f(x):
        def inner[T](y):
            return y if T == 2.0 else -y

        return inner(x)
    """
    assert_refused(written(text), at="T == 2.0", saying="only annotations")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * sum([0.1] * 10),
        lambda x: sum([1e16, int(x), 1.0, 1.0, True, -1e16]),
        lambda x: sum(1 / k for k in range(1, int(100 * x)) if k % 7),
        lambda x: sum([1e16, 1.0, 1.0, x, 1.0, -1e16]),
        lambda x: sum([math.inf, int(x) / 3, 1.0]),
        lambda x: sum([-0.0 * int(x)], -0.0),
    ],
)
def test_sum_rounds_as_this_python_does(function, backend):
    assert_matches_python(function, X, backend=backend)


def test_sum_of_python_floats_has_a_derivative():
    f = lw.elementwise(lambda x, c: x * sum(c / k for k in range(1, 5)))
    np.testing.assert_allclose(lw.grad(f, argnums=1)(X, 0.3), X * 25 / 12, rtol=1e-15)


@since(12)
@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.sumprod([int(x) / 3, 1e40, 1e20, -1e40, -1e20], [0.1, 1, 1.0, 1.0, 1.0]),
        lambda x: math.sumprod([x, 1e20, -1e20], [0.1, x, x]),
        lambda x: math.sumprod([int(x), 2], [3, 4]),
    ],
)
def test_sumprod(function, backend):
    assert_matches_python(function, X, backend=backend)


@since(13)
def test_fma(backend):
    assert_matches_python(lambda x: math.fma(x, 0.1, -x * 0.1), X, backend=backend)


@dataclasses.dataclass
class Point:
    x: float
    y: float


def test_dataclasses_with_nan_compare_as_in_this_python(backend):
    def f(x):
        p = Point(x, math.nan)
        return p == p, p == Point(x, p.y), Point(x, 1) == Point(2.5, 1), Point(x, 1) != Point(3, 1)

    assert_matches_python(f, X, backend=backend)


@since(14)
def test_placeholders_and_strict_map(backend):
    less_two = functools.partial(operator.sub, functools.Placeholder, 2.0)

    def f(x):
        squared = functools.partial(pow, functools.Placeholder, 2)
        return less_two(x) + squared(x) + sum(map(operator.mul, [x, 2], [x, 3], strict=True))

    assert_matches_python(f, X, backend=backend)
