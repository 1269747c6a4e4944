import copy
import math
import pickle

import numpy as np
import pytest

import loopwise as lw
from derivative_cases import bisection, heron


@lw.custom_jvp
def sine(x):
    return float(lw.stop_gradient(math.sin(x)))


@lw.custom_jvp
def cosine(x):
    return float(lw.stop_gradient(math.cos(x)))


sine.defjvp(lambda primals, tangents: (sine(*primals), cosine(*primals) * tangents[0]))
cosine.defjvp(lambda primals, tangents: (cosine(*primals), -sine(*primals) * tangents[0]))


@lw.custom_jvp
def power(x, n=2):
    return lw.stop_gradient(x**n)


@power.defjvp
def _(primals, tangents):
    (x, n), (change, no_change) = primals, tangents
    assert no_change is None
    return power(x, n), n * power(x, n=n - 1) * change if n else 0.0


def derivatives(f, x, count):
    found = []
    for _ in range(count):
        f = lw.grad(f)
        found.append(f(x))
    return found


def test_rules_that_call_one_another_hold_at_every_order(backend):
    with lw.Environment(backend=backend):
        found = derivatives(sine, 1.0, 5)
    s, c = math.sin(1), math.cos(1)
    np.testing.assert_allclose(found, [c, -s, -c, s, c])


def test_rule_with_an_integer_that_changes():
    assert derivatives(lambda x: power(x, 3), 2.0, 4) == [12, 12, 6, 0]
    assert lw.grad(power)(3.0) == 6


def test_reverse_mode_follows_the_rule():
    f = lw.elementwise(lambda x, k: k * sine(x))
    in_x, in_k = lw.vjp(f, np.array([0.0, 1.0]), 2.0)[1](1.0)
    np.testing.assert_allclose([*in_x, in_k], [2, 2 * math.cos(1), math.sin(1)])


def test_plain_call_is_plain_python():
    assert sine(1.0) == math.sin(1) and sine.__name__ == "sine"
    assert heron(4.0) == pytest.approx(2)


def test_several_results_and_an_infinite_slope_in_another_argument():
    @lw.custom_jvp
    def f(x, y):
        return x + math.sqrt(y), 7, x * y

    @f.defjvp
    def _(primals, tangents):
        (x, y), (dx, dy) = primals, tangents
        return f(x, y), (10 * dx + dy / (2 * math.sqrt(y)), None, y * dx + x * dy)

    assert lw.jvp(f, (3.0, 0.0), (1.0, None)) == ((3, 7, 0), (10, None, 0))
    assert lw.jvp(f, (3.0, 0.0), (1.0, 0.0))[1][0] == 10


def test_closed_over_value_is_differentiated_through_the_body():
    def outer(x, k):
        f = lw.custom_jvp(lambda y: k * k * y)
        f.defjvp(lambda primals, tangents: (f(*primals), 100 * k * tangents[0]))
        return f(x)

    assert lw.grad(outer, (0, 1))(2.0, 3.0) == (300, 12)
    assert lw.grad(lw.grad(outer, 0), 1)(2.0, 3.0) == 100


def test_linear_function_may_be_its_own_rule():
    triple = lw.custom_jvp(lambda x: 3 * x)
    triple.defjvp(lambda primals, tangents: (triple(*primals), triple(*tangents)))
    assert derivatives(lambda x: triple(x * x), 1.0, 2) == [6, 6]


def test_rule_is_never_stale():
    gain = 2.0
    f = lw.custom_jvp(lambda x: x)
    slope = lw.grad(lw.elementwise(f))
    with pytest.raises(lw.TraceError, match="has no rule"):
        slope(1.0)
    f.defjvp(lambda primals, tangents: (primals[0], gain * tangents[0]))
    for gain in (2.0, 3.0, 4.0):
        assert slope(1.0) == gain


@pytest.mark.parametrize(
    ("rule", "saying"),
    [
        (lambda p, t: (p[0], t[0] * t[0]), "not linear"),
        (lambda p, t: (p[0], min(t[0], 1.0)), "not linear"),
        (lambda p, t: (p[0], t[0] + 1), "not linear"),
        (lambda p, t: (p[0], t[0] if p[0] > 0 else 1.0), "not linear"),
        (lambda p, t: (p[0], sine(t[0])), "not linear"),
        (lambda p, t: (p[0], math.cos(p[0])), "not linear"),
        (lambda p, t: t[0], r"does not return \(value, tangent\)"),
    ],
)
def test_bad_rule_is_refused(rule, saying):
    f = lw.custom_jvp(lambda x: x)
    f.defjvp(rule)
    with pytest.raises(lw.TraceError, match=saying):
        lw.grad(f)(1.0)


def test_steps_taken_differ_from_the_limit():
    assert lw.grad(bisection.__wrapped__)(2.0) == 0
    assert lw.grad(heron.__wrapped__)(2.0) == pytest.approx(lw.grad(heron)(2.0))


def test_implicit_with_aux_keywords_and_a_table(backend):
    @lw.elementwise(shared="weights", backend=backend)
    @lw.implicit(lambda x, a, weights: weights[0] * x + weights[1] * x**3 - a, has_aux=True)
    def solve(a, weights, *, tolerance=1e-14):
        x, steps = 0.0, 0
        while abs(gap := weights[0] * x + weights[1] * x**3 - a) > tolerance:
            x, steps = x - gap / (weights[0] + 3 * weights[1] * x * x), steps + 1
        return x, steps

    weights = np.array([1.0, 2.0])
    slope, steps = lw.grad(solve, has_aux=True)([3.0, 0.0], weights)
    np.testing.assert_allclose(slope, [1 / 7, 1])
    assert steps[0] > 0 == steps[1]
    np.testing.assert_allclose(lw.vjp(solve, 3.0, weights)[1]((1.0, None))[1], [-1 / 7, -1 / 7])


def test_nested_solves_in_a_loop():
    def f(a):
        for _ in range(3):
            a = heron(a)
        return a

    np.testing.assert_allclose(derivatives(f, 1.0, 3), [1 / 8, -7 / 64, 105 / 512])


def test_debug_checks_the_residual():
    f = lw.elementwise(lw.implicit(lambda x, a: x * x - a)(lambda a: 0.0 if a > 5 else a**0.5))
    assert f([4.0, 9.0]).tolist() == [2, 0]
    with (
        lw.Environment(debug=True),
        pytest.raises(lw.LoopwiseError, match="residual is -9") as caught,
    ):
        f([4.0, 9.0])
    assert caught.value.index == (1,)


def test_bad_implicit_is_refused():
    with pytest.raises(lw.TraceError, match="does not depend on the solution"):
        lw.grad(lw.implicit(lambda x, a: a)(lambda a: a))(1.0)
    with pytest.raises(lw.TraceError, match="made of floats") as caught:
        lw.grad(lw.implicit(lambda x, a: a)(lambda a: (a, 1)))(1.0)
    assert __file__ in str(caught.value)
    with pytest.raises(TypeError, match="as many entries as the solution, 2, but has 1"):
        lw.jacobian(lw.implicit(lambda x, a: a)(lambda a: (a, a)))(1.0)
    with pytest.raises(TypeError, match="needs a residual"):
        lw.implicit(rough_root)(2.0)


def rough_root(a):
    return float(lw.stop_gradient(math.sqrt(a)))


def root_residual(x, a):
    return x * x - a


def test_functions_with_rules_pickle():
    for named in (sine, heron):
        assert pickle.loads(pickle.dumps(named)) is named is copy.deepcopy(named)
    for function in (heron, lw.implicit(root_residual)(rough_root)):
        assert pickle.loads(pickle.dumps(lw.grad(function)))(1.0) == 0.5
        assert lw.grad(pickle.loads(pickle.dumps(lw.elementwise(function))))(1.0) == 0.5


def test_residual_gets_the_keywords_that_it_names():
    @lw.elementwise
    @lw.implicit(lambda x, a, gain=1.0: gain * x - a)
    def solve(a, *, gain=2.0, tolerance=0.0):
        return lw.stop_gradient(a / gain + tolerance)

    assert lw.grad(solve)(1.0) == 0.5
    assert lw.grad(solve)(1.0, gain=4.0, tolerance=0.0) == 0.25
    assert lw.grad(lambda gain: solve(1.0, gain=gain))(4.0) == -1 / 16


def test_rule_gets_keywords_or_is_refused():
    f = lw.custom_jvp(lambda x, *, gain=2.0: gain * x)
    f.defjvp(lambda p, t: (f(*p), 2 * t[0]))
    assert lw.value_and_grad(f)(1.0) == (2, 2)
    with pytest.raises(lw.TraceError, match="must take that keyword"):
        lw.grad(f)(1.0, gain=3.0)
    f.defjvp(lambda p, t, gain: (f(*p, gain=gain), 10 * gain * t[0]))
    assert lw.value_and_grad(f)(1.0) == (2, 20)
    assert lw.value_and_grad(f)(1.0, gain=3.0) == (3, 30)


def test_rule_may_branch_and_loop():
    def rule(primals, tangents):
        (x,), total = primals, 0.0
        if x < 0:
            return x, 0.0
        while x > 1:
            x, total = x / 2, total + tangents[0]
        return primals[0], total

    f = lw.custom_jvp(lambda x: x)
    f.defjvp(rule)
    assert lw.grad(lw.elementwise(f))([-1.0, 8.0]).tolist() == [0, 3]


def test_tangent_of_an_integer_is_explained():
    f = lw.custom_jvp(lambda x, n: x * n)
    f.defjvp(lambda p, t: (f(*p), p[1] * t[0] + p[0] * t[1]))
    with pytest.raises(lw.TraceError, match="tangent of an integer"):
        lw.grad(f)(1.0, 2)
