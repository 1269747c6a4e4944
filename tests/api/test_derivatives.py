"""`grad` and its relatives. The right values come from calculus, by hand."""

import collections
import itertools
import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import loopwise as lw
from derivative_cases import CASES, kepler, square_past_100
from loopwise import xp
from support import logged


def forward(f):
    return lambda x: lw.jvp(f, (x,), (1.0,))[1]


def reverse(f):
    return lambda x: lw.vjp(f, x)[1](1.0)[0]


@dataclass
class Line:
    slope: float
    shift: float


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_known_derivatives(case, backend):
    f, x = case.function.with_options(backend=backend), np.array(case.at)
    for expected in case.derivatives:
        whole = lw.jvp(f, (x,), (np.ones_like(x),))[1], lw.vjp(f, x)[1](np.ones_like(x))[0]
        f = lw.grad(f)
        for actual in (f(x), *whole):
            np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=1e-14)


@pytest.mark.parametrize("modes", list(itertools.product([forward, reverse, lw.grad], repeat=2)))
def test_modes_compose_in_every_order(modes, backend):
    with lw.Environment(backend=backend):
        assert modes[0](square_past_100)(2.0) == 1024
        assert modes[0](modes[1](square_past_100))(2.0) == 3584
        assert modes[0](modes[1](square_past_100.py_func))(2.0) == 3584


def test_any_depth():
    f = square_past_100
    for order in range(1, 6):
        f = lw.grad(f)
        assert f(2.0) == math.perm(8, order) * 2 ** (8 - order)


def test_inner_derivative_is_not_confused_with_the_outer():
    assert lw.grad(lambda x: x * lw.grad(lambda y: x + y)(1.0))(3.0) == 1
    assert lw.grad(lambda x: x * lw.grad(lambda y: x * y)(x))(3.0) == 6


def test_newtons_method_with_grad_inside_a_kernel(backend):
    @lw.elementwise(backend=backend)
    def cube_root(a):
        f = lambda x: x * x * x - a
        x = a
        while abs(f(x)) > 1e-13 * a:
            x -= f(x) / lw.grad(f)(x)
        return x

    a = np.array([2.0, 27.0])
    np.testing.assert_allclose(cube_root(a), np.cbrt(a))
    np.testing.assert_allclose(lw.grad(cube_root)(a), a ** (-2 / 3) / 3)


def test_each_element_has_its_own_derivative(backend):
    M, e = np.array([[0.5], [2.0]]), np.array([0.1, 0.4, 0.8])
    f = kepler.with_options(backend=backend)
    E, (in_M, in_e) = lw.value_and_grad(f, (0, 1))(M, e)
    np.testing.assert_allclose(in_M, 1 / (1 - e * np.cos(E)))
    np.testing.assert_allclose(in_e, np.sin(E) * in_M)
    np.testing.assert_array_equal(lw.grad(f, -1)(M=M, e=e), in_e)
    assert isinstance(lw.grad(f), lw.Function) and lw.grad(f).__name__ == "grad(kepler)"


def test_dtypes():
    single = np.float32([1.0])
    assert lw.grad(kepler, 1)(single, 0.3).dtype == np.float32
    assert [each.dtype for each in lw.grad(kepler, (0, 1))(single, np.ones(1) / 3)] == ["f4", "f8"]
    assert lw.grad(kepler)(np.float16([1]), 0.3).dtype == np.float16
    assert lw.grad(kepler.with_options(compute_dtype="float64"))(single, 0.3).dtype == np.float32
    assert lw.vjp(kepler, single, 0.3)[1](np.ones(1))[0].dtype == np.float32


def test_trees_and_aux():
    def f(line, x):
        return line.slope * x * x + line.shift, {"count": 3, "twice": 2 * x}

    f, line = lw.elementwise(f, shared="line"), Line(2.0, 1.0)
    (value, aux), (in_line, in_x) = lw.value_and_grad(f, (0, 1), has_aux=True)(line, 3.0)
    assert (value, aux, in_line, in_x) == (19, {"count": 3, "twice": 6}, Line(9, 1), 12)
    assert lw.grad(f, 1, has_aux=True)(line, 3.0) == (12, aux)
    assert lw.jvp(f, (line, 3.0), (Line(1.0, None), 1.0), has_aux=True) == (19, 21, aux)
    value, pullback, _ = lw.vjp(f, line, np.array([1.0, 3.0]), has_aux=True)
    assert pullback(1.0)[0] == Line(10, 2)


def test_jacobian_and_hessian():
    f = lw.elementwise(lambda x, y: {"sum": x + y, "product": x * y * y})
    assert lw.jacobian(f, (0, 1))(2.0, 3.0) == {"sum": (1, 1), "product": (9, 12)}
    assert lw.value_and_jacobian(f, 1)(2.0, 3.0) == (f(2.0, 3.0), {"sum": 1, "product": 12})
    assert lw.hessian(lambda x, y: x * y * y, (0, 1))(2.0, 3.0) == ((0, 6), (6, 4))


def test_derivative_in_a_table_has_the_batch_shape_and_then_its_own(backend):
    f = lw.elementwise(lambda x, w: w[0, 1] * x + w[int(x), 2] ** 2, shared="w", backend=backend)
    x, w = np.array([0.5, 1.5]), np.arange(6.0).reshape(2, 3)
    expected = [[[0, 0.5, 4], [0, 0, 0]], [[0, 1.5, 0], [0, 0, 10]]]
    np.testing.assert_array_equal(lw.grad(f, 1)(x, w), expected)
    second = lw.hessian(f, 1)(x, w)
    assert second.shape == (2, 2, 3, 2, 3) and second.sum() == 4 and second[1, 1, 2, 1, 2] == 2
    inside = lw.elementwise(lambda x: lw.grad(f, 1)(x, w)[int(x), 2], backend=backend)
    assert inside(x).tolist() == [4, 10]


def test_methods():
    class Spring:
        k = 3.0

        @lw.elementwise
        def energy(self, x):
            return self.k * x * x / 2

    spring = Spring()
    assert lw.grad(spring.energy)([1.0, 2.0]).tolist() == [3, 6]
    spring.k = 4.0
    assert lw.grad(spring.energy)(1.0) == lw.grad(Spring.energy, 1)(spring, 1.0) == 4
    assert lw.vjp(spring.energy, 2.0)[1](1.0) == (8,)


def test_derivatives_are_traced_once_and_pickle():
    lw.grad(kepler)([1.0], 0.5), lw.grad(lambda x: x)(1.0)
    with logged("trace") as traces:
        lw.grad(kepler)([2.0], 0.25)
        assert [lw.grad(lambda x: x * x)(1.0) for _ in range(5)] == [2] * 5
    assert len(traces) == 1
    assert pickle.loads(pickle.dumps(lw.hessian(square_past_100)))(2.0) == 3584


def test_derivative_taken_inside_a_kernel_is_never_stale():
    outer = lw.elementwise(lambda x: lw.grad(inner)(x))
    for inner, slope in [(square_past_100, 1024), (lw.elementwise(lambda x: 3 * x), 3)]:
        lw.grad(inner)
        assert outer(2.0) == slope


def test_ties(backend):
    def slopes(f, *at):
        return lw.grad(lw.elementwise(f, backend=backend), range(len(at)))(*at)

    assert slopes(lambda x: abs(x), 0.0) == (0,)
    assert slopes(lambda x, y: xp.maximum(x, y), 1.0, 1.0) == (0.5, 0.5)
    assert slopes(lambda x, y: max(x, y), 1.0, 1.0) == (1, 0)
    assert slopes(lambda x, y: xp.clip(x, 0, 1) + xp.clip(y, 0, 1), 0.0, 1.0) == (1, 1)
    assert slopes(lambda x, n: x**n, 0.0, 0.0)[0] == 0
    assert slopes(lambda x, n: x**n, 0.0, 2.0) == (0, 0)
    assert slopes(lambda x: xp.sqrt(xp.maximum(x, 0)), -1.0) == (0,)
    assert slopes(lambda x: xp.minimum(xp.sqrt(x), -1), 0.0) == (0,)


def test_element_with_a_zero_cotangent_adds_nothing(backend):
    f = lw.elementwise(lambda x, k: k * math.sqrt(x), backend=backend)
    in_x, in_k = lw.vjp(f, np.array([4.0, -1.0, 0.0]), 3.0)[1](np.array([1.0, 0, 0]))
    assert (in_x.tolist(), in_k) == ([0.75, 0, 0], 2)


def test_zero_tangent_keeps_second_order_terms():
    def f(x):
        return lw.jvp(lambda y: y * y, (x + 1,), (x,))[1]  # 2 (x + 1) x, whose tangent starts at 0

    assert lw.grad(f)(0.0) == 2


def test_stop_gradient():
    table = np.array([3.0])
    f = lw.elementwise(
        lambda x, w: x * lw.stop_gradient(x * w[0]) + lw.stop_gradient(w)[0], shared="w"
    )
    assert f(2.0, table) == 15
    in_x, in_w = lw.vjp(f, 2.0, table)[1](1.0)
    assert (in_x, in_w.tolist(), lw.hessian(f)(2.0, table)) == (6, [0], 0)
    assert lw.stop_gradient({"a": table})["a"] is table


def test_failures_reach_derivatives(backend):
    @lw.elementwise(backend=backend)
    def f(x):
        assert x > 0, "negative"
        return 1.0 if x > 5 else 2 * x

    x = np.array([1.0, -1.0])
    with pytest.raises(AssertionError, match=r"(?s)negative.*x=-1.0"):
        lw.grad(f)(x)
    lenient = f.with_options(on_error="nan")
    inner = lw.elementwise(lambda x: lenient(x), backend=backend)
    for slope in (lw.grad(lenient)(x), lw.grad(inner)(x), lw.vjp(lenient, x)[1](1.0)[0]):
        np.testing.assert_array_equal(slope, [2, np.nan])
    assert lw.grad(f).attempt(x)[1].tolist() == [True, False]


@pytest.mark.parametrize(
    ("call", "error", "saying"),
    [
        (lambda: lw.grad(kepler)(1, 0.5), TypeError, "floats in argument 0, not an int"),
        (lambda: lw.grad(kepler, 1)(1.0, [0]), TypeError, "floats in argument 1, not an int64"),
        (lambda: lw.jvp(kepler, ([1], 0.5), ([1.0], 0.0)), TypeError, "'M' is .*not a float"),
        (lambda: lw.jvp(kepler, (1.0, 0.5), (1.0,)), TypeError, "form of the primals"),
        (lambda: lw.jvp(kepler, 1.0, 1.0), TypeError, "tuple or a list"),
        (lambda: lw.jvp(kepler, ([1.0], 0.5), ([1.0, 2.0], None)), ValueError, "tangent of M"),
        (lambda: lw.vjp(kepler, [1.0], 0.5)[1](np.ones(2)), ValueError, "cotangent has shape"),
        (lambda: lw.grad(kepler, 2)(1.0, 0.5), TypeError, "argnums=2"),
        (lambda: lw.grad(kepler, (0, 0))(1.0, 0.5), TypeError, "repeats"),
        (lambda: lw.grad(kepler, "e"), TypeError, "argnums must be"),
        (lambda: lw.grad(lambda x: (x, x))(1.0), TypeError, "one float, not a tuple"),
        (lambda: lw.jacobian(lambda x: (x, 1))(1.0), TypeError, "results that are floats"),
        (lambda: lw.grad(lambda x: x, has_aux=True)(1.0), TypeError, "returns a pair"),
        (lambda: lw.grad(np.sin)(np.ones(2)), TypeError, "lw.elementwise"),
        (lambda: lw.grad(kepler.with_options(backend="python"))(1.0, 0.5), lw.TraceError, "no der"),
        (lambda: lw.vjp(kepler.with_options(backend="python"), 1.0, 0.5), lw.TraceError, "no der"),
    ],
)
def test_misuse_is_named(call, error, saying):
    with pytest.raises(error, match=saying):
        call()


def test_differentiated_function_cannot_change_its_caller():
    def f(x):
        seen = [0.0]

        def g(y):
            seen[0] = y
            return y

        return lw.grad(g)(x) + seen[0]

    with pytest.raises(lw.TraceError, match="cannot change its caller's"):
        lw.elementwise(f)(1.0)


def test_differentiated_function_may_write_to_its_own_argument():
    def f(pair):
        if pair["a"] > 0:
            pair["b"] *= pair["a"]
        return pair["b"]

    assert lw.grad(f)({"a": 2.0, "b": 3.0}) == {"a": 3, "b": 2}


def test_attempt_of_a_derivative_in_a_table():
    f = lw.elementwise(lambda x, table: table[int(x)], shared="table")
    slopes, ok = lw.grad(f, 1).attempt([1.0, 5.0], np.ones(2))
    np.testing.assert_equal((slopes, ok), ([[0, 1], [np.nan, np.nan]], [True, False]))


@pytest.mark.parametrize("point", [(0.0, 2.0), (0.0, 0.0, 2.0), (-2.0, 0.0, 0.0, 0.0)])
def test_length_is_smooth_away_from_the_origin(point):
    direction = np.array(point) / 2
    found = lw.hessian(lambda p: math.hypot(*p))(point)
    assert np.array_equal(found, (np.eye(len(point)) - np.outer(direction, direction)) / 2)


def test_fraction_has_slope_one_at_whole_numbers():
    slope = lw.grad(lw.elementwise(lambda x: math.modf(x)[0]))
    assert slope([-2.0, -0.5, 0.0, 3.0]).tolist() == [1, 1, 1, 1]


def test_argnums_counts_defaults_and_keywords_inside_a_kernel_too():
    in_gain = lw.grad(lw.elementwise(lambda x, gain=3.0: x * gain * gain), -1)
    both = lw.elementwise(lambda x: (in_gain(x), in_gain(gain=5.0, x=x)))
    assert both(2.0) == (in_gain(2.0), in_gain(gain=5.0, x=2.0)) == (12, 20)


def test_value_and_aux_may_be_a_named_pair():
    pair = collections.namedtuple("Pair", "value aux")
    value, pullback, aux = lw.vjp(lambda x: pair(x * x, x), 3.0, has_aux=True)
    assert (value, pullback(1.0), aux) == (9, (6,), 3)
