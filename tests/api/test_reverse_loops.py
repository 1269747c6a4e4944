"""Reverse mode through loops, by every strategy, against complex steps in plain NumPy."""

import numpy as np
import pytest

import loopwise as lw

STRATEGIES = {
    "auto": {},
    "forward": {"gradient": "forward"},
    "bounded": {"gradient": "bounded", "max_steps": 400},
    "checkpointed": {"gradient": "checkpointed"},
    "few checkpoints": {"gradient": "checkpointed", "checkpoints": 6},
}
X = np.linspace(0.3, 1.4, 12)


@pytest.fixture(params=STRATEGIES)
def options(request):
    return STRATEGIES[request.param]


def complex_step(function, x):
    """Exact to rounding. The functions here compare only real parts."""
    steps = 1e-30j * np.eye(x.size).reshape(-1, *x.shape)
    slopes = np.array([np.imag(function(x + step)) * 1e30 for step in steps])
    return np.moveaxis(slopes, 0, -1).reshape(*slopes.shape[1:], *x.shape)


def decay(x):
    y = x
    while np.sum(y).real > 1.0:
        y = 0.97 * np.sin(y) + 0.001 * x[::-1]
    return np.sum(y * y)


def nested(x):
    total = 0.0
    for k in range(5):
        y = x * (k + 1)
        while np.sum(y).real > 2.0:
            y = 0.8 * np.tanh(y) if y[0].real > 0.5 else 0.7 * y
        total = total + y @ x
    return total


def recurrence(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] = np.cos(y[i - 1]) * x[i] + y[i] * y[i // 2]
        if y[i].real > 1.9:
            break
    return np.sum(y * x)


def substitution(x):
    y = x * 1.0
    for i in range(len(x)):
        for j in range(i):
            y[i] -= 0.1 * x[j] * y[j]
    return y @ y


def no_trips(x):
    while x[0].real > 5:
        x = x * x
    return np.sum(x**3)


@pytest.mark.parametrize("function", [decay, nested, recurrence, substitution, no_trips])
def test_every_strategy_gives_the_gradient(function, options, backend):
    value, gradient = lw.value_and_grad(lw.jit(function, backend=backend, **options))(X)
    np.testing.assert_allclose(value, function(X), rtol=1e-12)
    np.testing.assert_allclose(gradient, complex_step(function, X), rtol=1e-10, atol=1e-15)


def test_elements_go_back_through_their_own_steps(options, backend):
    rows = np.outer([0.05, 1.0, 0.2, 0.5, 0.11], X)
    gradients = lw.grad(lw.blockwise("(n)->()", backend=backend, **options)(decay))(rows)
    np.testing.assert_allclose(gradients, [complex_step(decay, row) for row in rows], rtol=1e-10)


def test_second_and_third_order_in_reverse(options, backend):
    def powers(x):
        for _ in range(2):
            steps = 0
            while steps < x[0]:
                x, steps = x * x, steps + 2
        return np.sum(x)

    def first(x):
        return np.sum(lw.grad(powers)(x))

    def second(x):
        return np.sum(lw.grad(first)(x))

    x = np.linspace(1.1, 0.6, 10)
    with lw.Environment(backend=backend, **options):
        np.testing.assert_allclose(lw.grad(first)(x), 12 * x**2, rtol=1e-12)
        np.testing.assert_allclose(lw.grad(second)(x), 24 * x, rtol=1e-12)


@pytest.mark.parametrize("size", [3, 20])
def test_hessian(size, options):
    x = np.linspace(0.5, 1.2, size)

    def gradient_of_fourth_power(x):
        return 4 * (x @ x) * x

    def fourth_power(x):
        result, steps = 1.0, 0
        while steps < 2:
            result, steps = result * (x @ x), steps + 1
        return result

    expected = complex_step(gradient_of_fourth_power, x)
    np.testing.assert_allclose(lw.hessian(lw.jit(fourth_power, **options))(x), expected, rtol=1e-12)


@pytest.mark.parametrize("steps", [0, 1, 2, 3, 4, 5, 8, 9, 31, 64, 65, 333])
def test_checkpoints_serve_any_number_of_steps(steps, backend):
    def product(x, count):
        for k in range(count):
            x = x * (1 + 0.001 * k) + 0.01 * np.sin(x)
        return np.sum(x)

    compiled = lw.jit(product, backend=backend, gradient="checkpointed", checkpoints=6)
    expected = complex_step(lambda x: product(x, steps), X)
    np.testing.assert_allclose(lw.grad(compiled)(X, steps), expected, rtol=1e-11)


def test_reverse_pass_stops_where_the_loop_broke(options, backend):
    def squares(xs):
        s = 0
        for v in xs:
            s += v * v
            if v > 1.5:
                break
        return s

    gradient = lw.grad(lw.jit(squares, backend=backend, **options))(np.array([1.0, 2.0, 3.0]))
    assert gradient.tolist() == [2, 4, 0]


def test_what_was_not_selected_adds_nothing(options, backend):
    def guarded(x, weights):
        for _ in range(2):
            x = np.where(x < 1, x, np.sqrt(x))
        scores = weights @ x
        return np.sum(np.where(np.isnan(scores), 0, scores))

    x, weights = np.array([-1.0, 0.0, 16.0] * 10), np.ones((20, 30))
    weights[3, 4] = np.nan
    gradient = lw.grad(lw.jit(guarded, backend=backend, **options))(x, weights)
    np.testing.assert_allclose(gradient, np.multiply([1, 1, 1 / 32] * 10, 19))


def test_failures_reach_the_gradient(options, backend):
    def limited(x):
        while np.sum(x) > 1.0:
            assert x[0] < 5, "too large"
            x = x * x / 2
        return np.sum(x)

    function = lw.blockwise("(n)", backend=backend, **options)(limited)
    rows = np.array([X, X + 9])
    with pytest.raises(AssertionError, match="too large") as caught:
        lw.grad(function)(rows)
    assert caught.value.index == (1,)
    good, bad = lw.grad(function.with_options(on_error="nan"))(rows)
    np.testing.assert_allclose(good, lw.grad(function)(X), rtol=1e-13)
    assert np.isnan(bad).all()


def test_bounded_needs_a_bound():
    with pytest.raises(lw.TraceError, match="Give max_steps") as caught:
        lw.grad(lw.jit(decay, gradient="bounded"))(X)
    assert "while np.sum(y)" in str(caught.value)


def test_bounded_refuses_to_overrun_its_tape(backend):
    def repeated(x, count):
        for _ in range(count):
            x = np.sin(x)
        return np.sum(x)

    gradient = lw.grad(lw.jit(repeated, backend=backend, gradient="bounded", max_steps=10))
    np.testing.assert_allclose(gradient(X, 10), complex_step(lambda x: repeated(x, 10), X))
    with pytest.raises(lw.StepLimitError, match="the 10 that are stored"):
        gradient(X, 11)


@pytest.mark.parametrize(("rows", "columns"), [(2, 3), (2, 40), (40, 20), (0, 3), (3, 0)])
def test_jacobians_of_any_shape(rows, columns, backend):
    weights = np.random.default_rng(0).normal(size=(rows, columns))
    x = np.linspace(0, 1, columns)
    function = lw.jit(lambda x, scale: np.tanh(weights @ x) * scale, backend=backend)
    in_x, in_scale = lw.jacobian(function, (0, 1))(x, 2.0)
    value = np.tanh(weights @ x)
    np.testing.assert_allclose(in_x, 2 * (1 - value**2)[:, None] * weights, rtol=1e-9, strict=True)
    np.testing.assert_allclose(in_scale, value, rtol=1e-12, strict=True)


def test_rules_cover_arrays_in_reverse(options, backend):
    @lw.custom_jvp
    def rounded(x):
        return np.round(x)

    @rounded.defjvp
    def _(primals, tangents):
        return rounded(*primals), 3 * tangents[0][::-1]

    @lw.implicit(lambda root, x: root * root - np.sum(x))
    def root_of_sum(x):
        low, high = 0.0, 100.0
        while high - low > 1e-13:
            middle = (low + high) / 2
            low, high = (middle, high) if middle * middle < np.sum(x) else (low, middle)
        return low

    def both(x):
        total = 0.0
        for _ in range(2):
            total += rounded(x) @ X + root_of_sum(x)
        return total

    gradient = lw.grad(lw.jit(both, backend=backend, **options))(X)
    np.testing.assert_allclose(gradient, 6 * X[::-1] + 1 / np.sqrt(X.sum()), rtol=1e-11)


def test_products_inside_compiled_code(backend):
    weights = np.random.default_rng(0).normal(size=(5, 12))

    @lw.jit(backend=backend)
    def normal_equations(x, v):
        _, pushed = lw.jvp(lambda x: np.sin(weights @ x), (x,), (v,))
        return lw.vjp(lambda x: np.sin(weights @ x), x)[1](pushed)[0]

    slopes = np.cos(weights @ X)[:, None] * weights
    np.testing.assert_allclose(normal_equations(X, X[::-1]), slopes.T @ slopes @ X[::-1])
