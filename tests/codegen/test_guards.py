"""Derivatives run without most of their guards, and must give the bits that they give with them."""

import math

import numpy as np
import pytest

import loopwise as lw
from loopwise._codegen.lowering import expand, guards
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import Loop

EDGES = [0.0, -0.0, 1.0, -1.0, 0.3, 2.5, 1e-200, -1e200, math.inf, math.nan]


def mixed(a, b, c):
    for _ in range(3):
        a, b = a * b + math.sqrt(c), b / (1 + a * a) - c * a
        c = c * c if a > 0 else -c * b
    return a * b - c


def steered(a, b, c):
    """Tests a derivative, so a spurious NaN in that would be lost."""
    slope = lw.grad(mixed, 0)(a, b, c)
    return 1.0 if slope > 0 else math.copysign(2.0, slope)


def through_arrays(a, b, c):
    m, v = np.array([[a, b], [0.0, c]]), np.zeros(200) + a
    for k in range(4):
        m = m @ m + np.sqrt(abs(m))
        v[k + 1] = v[k] * v[k] * m[0, 1] + math.sqrt(b) * v[k]
    return m * v[4]


def products(a, b, c):
    """Some sums only feed other sums. The sign of a zero shows in the rest."""
    m = p = np.array([[a, b], [-0.0, c]])
    for _ in range(20):
        p = m @ p @ m.T - p
    return p, 1 / (m @ m @ m), (m * c).sum(0)


def bits(results):
    """All NaNs are alike, and the two zeros differ."""
    return [np.where(np.isnan(x), np.nan, x).tobytes() for x in results]


CASES = {
    "gradient": lambda *x: lw.grad(lw.elementwise(mixed), (0, 1, 2))(*x),
    "summed": lambda a, b, c: lw.grad(lw.elementwise(mixed), (0, 1, 2))(a, b, 0.0),
    "second order": lambda *x: lw.grad(lw.grad(lw.elementwise(mixed), 1), (0, 2))(*x),
    "tested": lambda *x: [lw.elementwise(steered)(*x)],
    "no derivative": lambda *x: lw.blockwise("(),(),()")(products)(*x),
    "cores": lambda *x: lw.jvp(
        lw.blockwise("(),(),()->(2,2)")(through_arrays), x, (x[1], x[2], x[0])
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_same_bits_as_with_every_guard(case, dtype, monkeypatch):
    with np.errstate(all="ignore"):
        x = tuple(grid.ravel().astype(dtype) for grid in np.meshgrid(EDGES, EDGES, EDGES))
    actual = CASES[case](*x)
    monkeypatch.setattr(guards, "_may_be_guard", lambda node: False)
    monkeypatch.setattr(guards, "_starts_sum", lambda node: False)
    monkeypatch.setattr("loopwise._backends.native.code._LOADED", {})
    monkeypatch.setattr("loopwise._backends.native.cache.cached", lambda name, key, make: make())
    assert bits(actual) == bits(CASES[case](*x))


def test_zero_tangent_stops_an_infinite_slope_in_a_loop():
    @lw.elementwise(gradient="forward")
    def f(x, y):
        root = 0 * x
        for _ in range(50):
            root = math.sqrt(root * root * x)
            y = y * x + root * y
        return y

    x, y = np.array([0.5, 1.0, 2.0]), np.ones(3)
    np.testing.assert_array_equal(lw.grad(f, (0, 1))(x, y), [50 * x**49, x**50])


def test_mask_of_a_guarded_product_in_a_core():
    def f(v):
        total, (x, y) = 0.0, v
        for _ in range(6):
            product = x
            for _ in "12345":
                product = np.where(product != 0, product * y, 0.0)
            total, x = total + product, x / 2
        return np.array([total != 0, x != 0])

    v = np.array([[0, math.inf], [1, 2]] * 10)
    assert lw.blockwise("(n)->(n)")(f)(v).tolist() == [[False, False], [True, True]] * 10


def test_most_guards_leave_the_loop():
    explained = lw.grad(lw.elementwise(mixed), (0, 1, 2)).explain([1.0], [1.0], [1.0])
    program = explained._executable._lower().program.body

    def tests(region):
        loop = next(node for node in region.nodes if isinstance(node, Loop))
        return sum(getattr(x, "primitive", None) is op.not_equal for x in loop.body.walk())

    assert tests(expand(program)) <= tests(program) / 2


def test_sums_that_only_feed_other_sums_do_not_start_from_zero():
    explained = lw.blockwise("(),(),()")(products).explain([1.0], [1.0], [1.0])
    program = explained._executable._lower().program.body

    def zeros(region):
        loop = next(node for node in region.nodes if isinstance(node, Loop))
        return sum(map(guards._starts_sum, loop.body.walk()))

    assert (zeros(program), zeros(expand(program))) == (8, 4)
