"""`fast_math` may change the last bits of each operation, and nothing else."""

import contextlib

import mpmath as mp
import numpy as np
import pytest

import loopwise as lw
from loopwise._backends.native.target import compiling_for
from support import RUNNABLE_TARGETS


@pytest.fixture(params=[None, *RUNNABLE_TARGETS], ids=lambda x: x.cpu if x else "host")
def _each_target(request):
    with compiling_for(request.param) if request.param else contextlib.nullcontext():
        yield


def fast(function):
    return lw.elementwise(function, backend="native", fast_math=True)


def floats_apart(a, b):
    """Neighbouring floats have neighbouring words, up to infinity and down to zero."""
    first, second = (x.view(f"i{x.itemsize}").astype(object) for x in (a, b))
    return abs(first - second)


def assert_quotients(actual, a, b):
    """Within 2 ulp of NumPy's, or 5 where the reciprocal is subnormal, and exact at the edges."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        expected = a / b
        is_special = ~np.isfinite(a) | ~np.isfinite(b) | (a == 0) | (b == 0)
    np.testing.assert_array_equal(actual[is_special], expected[is_special])
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    allowed = np.where(abs(b) > 1 / info.smallest_normal, 5, 2)
    assert np.all((floats_apart(actual, expected) <= allowed) | np.isnan(expected))


def operands(draw):
    middle = draw.info.minexp // 2
    kinds = [draw.anything, draw.subnormal, draw.huge]
    kinds += lambda: draw.octaves(-3, 3), lambda: draw.octaves(middle - 3, middle + 3)
    pairs = [draw.special_pairs(), *((a(), b()) for a in kinds for b in kinds)]
    return [np.concatenate(column) for column in zip(*pairs, strict=True)]


@pytest.mark.usefixtures("_each_target")
def test_divisions_that_share_a_divisor(draw):
    a, b = operands(draw)
    f = fast(lambda a, b: (a / b, 1 / b, b / b))
    for actual, dividend in zip(f(a, b), (a, np.ones_like(a), b), strict=True):
        assert_quotients(actual, dividend, b)
    assert f.explain(a, b).llvm.count("fdiv") == 1


def test_division_by_constants(draw):
    a, info = operands(draw)[0], draw.info
    divisors = [0.0, -3.0, 0.1, np.inf, np.nan, info.max, info.smallest_subnormal * 3]
    divisors = tuple(map(float, divisors))
    f = fast(lambda a: tuple(a / b for b in divisors))
    for actual, b in zip(f(a), divisors, strict=True):
        assert_quotients(actual, a, np.full_like(a, b))
    assert "fdiv" not in f.explain(a).llvm


def test_division_by_a_value_that_a_loop_does_not_change(draw):
    @fast
    def f(a, b, n):
        for _ in range(n):
            a /= b
        return a

    a, b = operands(draw)
    assert_quotients(f(a, b, np.ones(a.size, int)), a, b)


EXPONENTS = -4, -3, -2.5, -1.5, -0.5, 1.5, 2.5, 3.5, 5, 6.5


@pytest.mark.usefixtures("_each_target")
def test_powers_with_small_exponents(draw, assert_identical):
    f = fast(lambda x: tuple(x**y for y in EXPONENTS))
    edges = draw.array([0.0, -0.0, np.inf, -np.inf, np.nan, -1, 1])
    x = np.concatenate([abs(draw.anything()), draw.uniform(1, 4), abs(draw.subnormal())])[::4]
    for y, at_edges, actual in zip(EXPONENTS, f(edges), f(x), strict=True):
        with mp.workprec(120), np.errstate(all="ignore"):
            assert_identical(at_edges, np.power(edges, np.full_like(edges, y)), edges)
            expected = draw.array([float(mp.mpf(each) ** y) for each in x.tolist()])
        assert np.all(floats_apart(actual, expected) <= 4)


def test_sums_keep_their_order(draw):
    """So compensated summation still works."""
    a, b = draw.uniform(1, 2), draw.uniform(0, 1e-3)
    np.testing.assert_array_equal(fast(lambda a, b: b - ((a + b) - a))(a, b), b - ((a + b) - a))


def test_strict_code_beside_it_keeps_its_bits(draw, assert_identical):
    loose = fast(lambda a, b: a / b + 1 / b + lw.xp.sin(a) + lw.xp.exp(a))
    strict = lw.elementwise(lambda a, b: (a / b, b / 3, lw.xp.sin(a), lw.xp.exp(a), a * b + a))
    both = lw.elementwise(lambda a, b: (loose(a, b), *strict(a, b)))
    a, b = draw.uniform(-9, 9), draw.uniform(-9, 9)
    for actual, expected in zip(both(a, b)[1:], strict(a, b), strict=True):
        assert_identical(actual, expected, a, b)
