"""Loops that walk along cores: their tiles, the fills that they make idle, and their indices."""

import numpy as np
import pytest

import loopwise as lw
from loopwise._backends.native import target


def forwards(x):
    y, s = np.empty_like(x), x[0] * 0
    for t in range(len(x)):
        y[t] = s = x[t] - s
    return y


def backwards(x):
    y = np.full_like(x, 7)
    for t in range(len(x) - 3, 0, -1):
        y[t] = y[t + 1] + x[t - 1] - x[t + 2]
    return y


def after_the_first(x):
    y = np.ones_like(x)
    y[0] += x[0]
    for t in range(1, len(x)):
        y[t] = x[t] - y[t - 1]
    return y


def looking_ahead(x):
    y = np.ones_like(x)
    for t in range(len(x) - 1):
        y[t] = x[t] + y[t + 1]
    return y


def sometimes(x):
    y = np.full_like(x, 3)
    for t in range(len(x)):
        if x[t].sum() > 0:
            y[t] = x[-1 - t]
    return y


def until(x):
    y = np.full_like(x, 3)
    for t in range(len(x)):
        if x[t].sum() > 7:
            break
        y[t] = x[t]
    return y


def in_an_arm(x):
    y = x + 1
    if x[0].sum() > 0:
        for t in range(0, len(x) - 1, 2):
            y[t], y[t + 1] = y[t + 1] + 0, y[t] + 0
    return y


def from_both_ends(x):
    y = x + 1
    for t in range(len(x)):
        y[t] += y[-1 - t] - y[3]
    return y


WALKS = [
    *(forwards, backwards, after_the_first, looking_ahead),
    *(sometimes, until, in_an_arm, from_both_ends),
]


def series(shape, dtype="f8"):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)


def assert_same(f, signature, x):
    """What lies around the results must stay as it is, too."""
    room = np.full((len(x) + 1, x.shape[1] + 40, *x.shape[2:]), 99, x.dtype)
    expected = room.copy()
    expected[:-1, 20:-20] = list(map(f, x))
    lw.blockwise(signature)(f)(x, out=room[:-1, 20:-20])
    np.testing.assert_array_equal(room, expected)


@pytest.mark.parametrize("f", WALKS)
@pytest.mark.parametrize(("core", "dtype"), [((131,), "f8"), ((160,), "f4"), ((53, 3), "f8")])
def test_walks_along_a_core(f, core, dtype):
    signature = "(n)->(n)" if len(core) == 1 else "(n,k)->(n,k)"
    assert_same(f, signature, series((37, *core), dtype))


@pytest.mark.parametrize("view", [lambda x: x[:, ::-1], lambda x: x.mT.copy().mT])
def test_walks_along_a_core_with_other_strides(view):
    assert_same(after_the_first, "(n,k)->(n,k)", view(series((19, 75, 2))))


def test_walks_along_each_row():
    def f(x):
        y = np.zeros_like(x)
        for row in range(len(x)):
            s = 0.0
            for t in range(x.shape[1]):
                y[row, t] = s = x[row, t] + x[0, t] - s
        return y

    assert_same(f, "(m,n)->(m,n)", series((19, 11, 21)))


def test_gradient_of_a_walk():
    @lw.blockwise("(n)->()")
    def f(x):
        s = 0.0
        for t in range(len(x) - 1):
            s = x[t] ** 2 - s
        return s

    x = series((19, 133))
    signs = np.append(np.resize([-1, 1], 132), 0)
    np.testing.assert_array_equal(lw.grad(f)(x), 2 * x * signs)


def test_failure_within_a_tile():
    def f(x):
        y = np.zeros_like(x)
        for t in range(len(x)):
            if x[t] > 50:
                raise ValueError(f"at {t}")
            y[t] = x[t] + 1
        return y

    x = series((19, 133))
    x[9, 100] = x[10, 5] = 60
    with pytest.raises(ValueError, match="at 100"):
        lw.blockwise("(n)->(n)")(f)(x)
    expected = np.where((x > 50).any(1, keepdims=True), np.nan, x + 1)
    np.testing.assert_array_equal(lw.blockwise("(n)->(n)", on_error="nan")(f)(x), expected)


@pytest.mark.parametrize(("scale", "shift", "first"), [(1, 1, 140), (-1, -2, -141), (2, 0, 140)])
def test_counter_that_leaves_its_core(scale, shift, first):
    @lw.blockwise("(n)->()")
    def f(x):
        s = 0.0
        for t in range(len(x)):
            s += x[scale * t + shift]
        return s

    with pytest.raises(IndexError, match=f"index {first} is out"):
        f(series((19, 140)))


@pytest.mark.parametrize(
    "cpu",
    [
        ("aarch64-unknown-linux-gnu", "generic"),
        ("x86_64-unknown-linux-gnu", "x86-64"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"),
    ],
)
def test_scan_moves_whole_vectors_on_any_cpu(cpu):
    with target.compiling_for(target.Target(*cpu)):
        explanation = lw.blockwise("(n)->(n)")(forwards).explain(series((64, 131)))
        assert "load <4 x double>" in explanation.llvm and explanation.asm
        assert "store double" not in explanation.llvm
