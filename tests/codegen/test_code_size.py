"""Code does not grow with the entries that share an elementary function or a comprehension."""

import math

import numpy as np
import pytest

import loopwise as lw
from loopwise._backends.native import target

RANDOM = np.random.default_rng(0)
STACK = lw.xp.stack


def test_entries_of_a_small_array_share_a_function():
    def f(x):
        return np.sin(np.exp(x)) + np.tanh(x) ** x + np.arctan2(x[0], x) + np.log(x[:, None])[:, 0]

    compiled, x = lw.blockwise("(n)->(n)")(f), RANDOM.random((19, 12))
    np.testing.assert_allclose(compiled(x), list(map(f, x)), rtol=0, atol=1e-14)
    alone = lw.elementwise(lambda x, a: np.sin(np.exp(x)) + np.tanh(x) ** x + np.arctan2(a, x))
    np.testing.assert_array_equal(compiled(x), alone(x, x[:, :1]) + lw.jit(lambda x: np.log(x))(x))
    assert compiled.explain(x).llvm.count("@llvm.fma") < 300


def test_a_reduction_over_many_short_axes_is_not_spelled_out():
    x, total = RANDOM.integers(-99, 99, (3, 5, 6, 5, 3, 4)), lw.jit(lambda x: x.sum())
    assert total(x) == x.sum()
    assert total.explain(x).llvm.count(" load ") < x.size // 10


def test_shared_functions_keep_the_order_of_failures():
    @lw.blockwise("(n)->(n)")
    def f(x):
        def checked(k):
            assert math.sin(math.exp(x[k])) > 0, f"late {k}"
            assert x[k] > 0, f"early {k}"
            return math.cos(x[k])

        return np.array([checked(k) for k in range(len(x))])

    x = RANDOM.random((19, 12))
    np.testing.assert_allclose(f(x), np.cos(x), rtol=1e-15)
    x[5, 3], x[5, 4], x[6, 0] = 1.5, -1, -1
    with pytest.raises(AssertionError, match="late 3"):
        f(x)


LONG = [
    lambda x: np.array([math.sin(v) if v > 0.5 else v * v for v in x]),
    lambda x: np.asarray([(x[k] - x[k - 1], k) for k in range(1, len(x))]),
    lambda x: np.stack([x[:3] * a + k for k, a in enumerate(reversed(x))]),
    lambda x: STACK([np.float32(a) * np.float32(x[0]) for a in np.linspace(0, 1, 1000)]),
]


@pytest.mark.parametrize("f", LONG)
def test_long_comprehension_is_a_loop(f):
    x = RANDOM.random(3000)
    np.testing.assert_allclose(lw.jit(f)(x), f(x), rtol=1e-15, strict=True)
    assert len(lw.jit(f).explain(x).graph.splitlines()) < 100


def test_gradient_of_a_long_comprehension():
    f = lw.jit(lambda x: np.array([x[k] * x[k - 1] for k in range(len(x))]).sum())
    x = RANDOM.random(3000)
    np.testing.assert_allclose(lw.grad(f)(x), np.roll(x, 1) + np.roll(x, -1), rtol=1e-15)


def with_an_effect(x):
    state = x[:2] + 0

    def advance():
        state[0] += 1
        return state

    return np.array([advance() for _ in range(260)])


def with_an_iterator(x):
    rest = iter(x)
    return np.array([next(rest) for _ in range(260)])


@pytest.mark.parametrize(
    "f",
    [
        *(with_an_effect, with_an_iterator),
        lambda x: np.array([(abs, float)[k % 2](x[k] - 1) for k in range(260)]),
        lambda x: x[: np.array([2**k % 7 for k in range(260)])[200]],
        lambda x: np.array([x[k] * (2**k / 3**k) for k in range(260)]),
        lambda x: np.array([v * (1 / math.factorial(k)) for k, v in enumerate(x)]),
    ],
)
def test_long_comprehension_that_must_be_unrolled(f):
    x = RANDOM.random(260)
    np.testing.assert_array_equal(lw.jit(f)(x), f(x), strict=True)


def test_first_failure_in_a_long_comprehension():
    with pytest.raises(IndexError, match="index 3000 "):
        lw.jit(lambda x: np.array([x[k + 9] for k in range(len(x))]))(np.zeros(3000))


@pytest.mark.parametrize(
    "cpu",
    [("aarch64-unknown-linux-gnu", "generic"), ("x86_64-pc-windows-msvc", "x86-64"), None],
)
def test_long_straight_code_is_cut_into_blocks(cpu):
    def f(x):
        return np.array([x[k] * x[k - 1] + k for k in range(len(x))])

    compiled, x = lw.blockwise("(n)->(n)")(f), RANDOM.random((19, 140 if cpu is None else 60))
    with target.compiling_for(target.Target(*cpu) if cpu else target.host()):
        explanation = compiled.explain(x)
        assert "callbr" in explanation.llvm and explanation.asm
    if cpu is None:
        np.testing.assert_array_equal(compiled(x), list(map(f, x)))


def halved(v, limit):
    while v > limit:
        v /= 2
    return v


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_comprehension_within_control_flow(backend):
    def f(x, limit):
        for _ in range(3):
            if x[0] > limit:
                x = np.array([halved(v, limit) + x[-1] for v in x])
        return x

    compiled = lw.blockwise("(n),()->(n)", backend=backend)(f)
    x, limit = RANDOM.random((19, 40)), RANDOM.uniform(0.1, 1, 19)
    np.testing.assert_array_equal(compiled(x, limit), list(map(f, x, limit)))
    # It is linear in x, wherever it has a derivative.
    value, tangent = lw.jvp(lambda x: compiled(x, limit), (x,), (x,))
    np.testing.assert_array_equal(tangent, value)
