from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import loopwise as lw
from support import logged

XS = np.random.default_rng(0).normal(size=(6, 2))


@dataclass
class State:
    v: np.ndarray
    steps: int


@pytest.fixture(params=["native", "numpy", "python", "inside"])
def run(request):
    """Calls a function directly on some backend, or compiles it."""
    if request.param == "inside":
        yield lambda f, *args: lw.jit(f)(*args)
    else:
        with lw.Environment(backend=request.param):
            yield lambda f, *args: f(*args)


def test_while_loop(run):
    def f(v):
        return lw.while_loop(
            lambda s: s.v.max() > 1, lambda s: State(s.v / 2, s.steps + 1), State(v, 0)
        )

    for v, expected, steps in [([8.0, 2.0], [1, 0.25], 3), ([0.5, 0.0], [0.5, 0], 0)]:
        state = run(f, np.array(v))
        assert (state.v.tolist(), state.steps) == (expected, steps)


def test_max_steps(run):
    def count(n):
        return lw.while_loop(lambda k: k < n, lambda k: k + 1, 0, max_steps=5)

    assert run(count, 5) == 5
    with pytest.raises(lw.StepLimitError, match="after 5 steps"):
        run(count, 6)
    assert run(lambda: lw.while_loop(lambda k: k < 9, lambda k: k + 1, 0, max_steps=None)) == 9


def test_fori_loop(run):
    def f(lower, upper):
        return lw.fori_loop(lower, upper, lambda i, s: [s[1], s[0] + i], [0, 1])

    assert [run(f, *bounds) for bounds in [(-2, 1), (3, 3), (5, 2)]] == [[0, -2], [0, 1], [0, 1]]


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(reverse, run):
    def step(total, x):
        total = total + x["v"] * x["k"]
        return total, (total, x["k"] > 2, None)

    def f(xs):
        return lw.scan(step, np.zeros(2), {"v": xs, "k": [0, 1, 2, 3, 4, 5]}, reverse=reverse)

    order = slice(None, None, -1 if reverse else 1)
    expected = np.cumsum((XS * np.arange(6)[:, None])[order], 0)
    total, (totals, flags, nothing) = run(f, XS)
    assert_allclose(total, expected[-1])
    assert_allclose(totals, expected[order])
    assert (flags.tolist(), nothing) == ([False] * 3 + [True] * 3, None)


def test_scan_of_no_steps(run):
    carry, ys = run(lambda xs: lw.scan(lambda c, x: (c + x, x), np.ones(2), xs), XS[:0])
    assert (carry.tolist(), ys.shape) == ([1, 1], (0, 2))
    _, ys, steps = run(lambda: lw.scan_until(lambda c: c > 0, lambda c, _: (c, c), 1.0, length=0))
    assert (ys.shape, steps) == ((0,), 0)


def test_scan_until(run):
    def f(limit):
        return lw.scan_until(lambda c: c > limit, lambda c, x: (c + x, c + x), 0, np.arange(1, 5))

    results = [run(f, limit) for limit in (-1, 3, 99)]
    assert [(c, ys.tolist(), n) for c, ys, n in results] == [
        (1, [1, 0, 0, 0], 1),
        (6, [1, 3, 6, 0], 3),
        (10, [1, 3, 6, 10], 4),
    ]


def test_state_widens_but_python_numbers_stay_weak(run):
    def f(xs):
        return lw.scan(lambda s, x: (s + x, s), 0, xs)

    total, before = run(f, np.float32([0.5, 1.0]))
    assert (total, total.dtype, before.dtype) == (1.5, np.float32, np.float32)
    assert run(lambda: lw.fori_loop(0, 3, lambda i, s: (s[1], s[1] + 0.5), (0, 0))) == (1, 1.5)


def test_state_is_functional(run):
    def body(i, state):
        state[0][i] = state[1][0] + 1
        return state

    def f(x):
        return lw.fori_loop(0, 2, body, (x, x)), lw.cond(True, body, body, 0, (x, x)), x

    looped, chosen, x = run(f, np.zeros(2))
    assert_array_equal([*looped, *chosen, x], [[1, 1], [0, 0], [1, 0], [0, 0], [0, 0]])


def test_a_dict_may_come_back_in_another_order(run):
    def f():
        return lw.fori_loop(0, 1, lambda i, s: {"b": s["b"] + 1, "a": s["a"]}, {"a": 1, "b": 5})

    assert run(f) == {"a": 1, "b": 6}


def fail(x):
    raise ValueError("taken")


def test_branches_are_lazy_and_an_index_is_clamped(run):
    def choose(flag, x):
        return lw.cond(flag, lambda x: x + 1, fail, x)

    def pick(n, x):
        return lw.switch(n, [lambda x: x, fail, lambda x: -x], x)

    x = np.array([1.0, 2.0])
    assert run(choose, True, x).tolist() == [2, 3]
    assert [run(pick, n, x)[0] for n in (-5, 0, 2, 99, np.uint8(200))] == [1, 1, -1, -1, -1]
    for f, choice in [(choose, False), (pick, 1)]:
        with pytest.raises(ValueError, match="taken"):
            run(f, choice, x)


def test_each_element_has_its_own_exit(any_backend):
    @lw.elementwise(backend=any_backend)
    def f(x):
        x, n = lw.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + 1), (x, 0))
        return lw.fori_loop(0, n, lambda i, s: s + lw.cond(i % 2, lambda: 10, lambda: 0.5), 0)

    assert f([1.0, 2.0, 8.0]).tolist() == [0, 0.5, 11]


def test_fresh_lambdas_and_changing_numbers_do_not_recompile():
    def f(x, table, rate):
        return lw.while_loop(lambda s: s[0] < 100, lambda s: s * rate + table, x)

    with logged("trace") as traces:
        for k in range(10):
            assert f(np.ones(2), np.full(2, 100.0 + k), 2.0).tolist() == [102 + k] * 2
        assert len(traces) == 1
        for k in range(10):
            assert f(np.ones(2), np.full(2, 100.0), float(k))[0] == 100 + k
        assert len(traces) == 2
        for n in range(10):
            assert lw.fori_loop(0, n, lambda i, s: s + i, 0) == sum(range(n))
    assert len(traces) == 3


def test_a_body_is_traced_once_unless_its_state_widens():
    def nest(depth, x, start):
        if not depth:
            return np.sin(x)
        return lw.fori_loop(0, 2, lambda i, s: s + nest(depth - 1, x, start), start)

    for start, most in [(np.float64(0), 1), (0, 9)]:
        with logged("dispatch numpy.sin") as traces:
            result = lw.jit(nest, static="depth", backend="numpy")(8, np.float64(1), start)
        assert result == 2**8 * np.sin(1) and 1 <= len(traces) <= most


def test_an_inner_loop_does_not_keep_a_dtype_that_only_a_first_guess_gave_it():
    def body(i, state):
        inner = lw.fori_loop(0, 2, lambda j, s: s + np.sin(state), 0.0)
        return np.float32(inner) + np.float32(inner.dtype == np.float64)

    assert lw.fori_loop(0, 1, body, 0.0) == 0


def test_a_body_cannot_change_what_it_closes_over():
    def f(x):
        def body(i, s):
            x[i] = s
            return s

        return lw.fori_loop(0, 2, body, 1.0)

    with pytest.raises(lw.TraceError, match="runs in a loop, so it cannot change"):
        lw.jit(f)(np.zeros(2))


V = np.ones(3)


@pytest.mark.parametrize(
    ("f", "saying"),
    [
        (
            lambda: lw.fori_loop(0, 1, lambda i, s: {"v": s["v"][1:]}, {"v": V}),
            r"state\['v'\] is a float64 array of shape \(3,\) .* float64 array of shape \(2,\)",
        ),
        (
            lambda: lw.while_loop(lambda s: s[0] < 1, lambda s: (1, 2, 3), (0, 0)),
            "state is a tuple of length 2 at the start, and a tuple of length 3",
        ),
        (lambda: lw.scan(lambda c, x: (V, x), 0.0, V), r"carry is a float .* shape \(3,\)"),
        (lambda: lw.scan(lambda c, x: c, 0.0, V), r"Return a pair, \(carry, y\)"),
        (
            lambda: lw.while_loop(lambda s: s < 2, lambda s: s + 1, V),
            r"(?s)bool array of shape \(3,\).*elementwise, lw.blockwise or lw.vmap",
        ),
        (lambda: lw.cond(V > 0, lambda: 1, lambda: 2), "lw.vmap"),
        (lambda: lw.scan_until(lambda c: c > 0, lambda c, x: (c, x), V, V), "lw.vmap"),
    ],
)
def test_forms_that_do_not_fit_are_named(f, saying, run):
    with pytest.raises(lw.TraceError, match=saying):
        run(f)


def test_branches_that_disagree_are_named():
    saying = r"result\[1\] is .* shape \(3,\) from if_true, and .* shape \(2,\) from if_false"
    with pytest.raises(lw.TraceError, match=saying) as caught:
        lw.cond(True, lambda v: (1, v), lambda v: (1, v[1:]), V)
    assert caught.value.filename == __file__
    with pytest.raises(lw.TraceError, match=r"from branches\[0\], and None from branches\[2\]"):
        lw.switch(0, [lambda: 1, lambda: 2.0, lambda: None])


@pytest.mark.parametrize(
    ("f", "error", "saying"),
    [
        (lambda: lw.scan(max, 0, (V, V[1:])), ValueError, r"xs\[0\] has shape \(3,\), but xs\[1\]"),
        (lambda: lw.scan(max, 0, V, length=2), ValueError, "length is 2, but xs has shape"),
        (lambda: lw.scan(max, 0), ValueError, "Give it xs or length"),
        (lambda: lw.scan(max, 0, 1.0), ValueError, "xs has no dimensions"),
        (lambda: lw.fori_loop(0, 2.0, max, 0), TypeError, "upper bound .* must be an integer"),
        (lambda: lw.fori_loop(0, 2, max, 0, gradient="x"), ValueError, "gradient must be one of"),
        (lambda: lw.while_loop(True, abs, 0), TypeError, "needs a function as cond"),
        (lambda: lw.switch(0, []), ValueError, "at least one branch"),
    ],
)
def test_bad_arguments_are_named(f, error, saying):
    with pytest.raises(error, match=saying):
        f()


def recurrence(weights, xs):
    def step(h, x):
        h = lw.cond(x[0] > 0, lambda: h * weights + x, lambda: h - x)
        return h, h @ h

    return lw.scan(step, xs[0, ...], xs)[1]


def recurrence_in_numpy(weights):
    h, ys = XS[0], []
    for x in XS:
        h = h * weights + x if x[0] > 0 else h - x
        ys.append(h @ h)
    return np.array(ys)


def recurrence_gradient(weights):
    ahead, behind = (
        np.array([recurrence_in_numpy(weights + step).sum() for step in size * np.eye(2)])
        for size in (1e-6, -1e-6)
    )
    return (ahead - behind) / 2e-6


@pytest.mark.parametrize("gradient", ["forward", "bounded", "checkpointed"])
def test_a_loop_takes_its_own_gradient_option(gradient):
    def power(x, n):
        return lw.fori_loop(0, n, lambda i, p: p * x, 1, gradient=gradient, checkpoints=2)

    assert [lw.grad(power)(2.0, n) for n in (3, 5)] == [12, 80]


def test_on_torch_tensors_with_gradients_for_those_it_closes_over():
    torch = pytest.importorskip("torch")
    weights = torch.tensor([0.5, -0.3], dtype=torch.float64, requires_grad=True)
    ys = recurrence(weights, torch.tensor(XS))
    ys.sum().backward()
    assert_allclose(ys.detach(), recurrence_in_numpy(weights.detach().numpy()))
    assert_allclose(weights.grad, recurrence_gradient(weights.detach().numpy()), rtol=1e-6)
    assert lw.vmap(lambda v: v * 2, 1, 1)(torch.ones(2, 3)).shape == (2, 3)


def test_on_jax_arrays_with_gradients_for_those_it_closes_over():
    jax = pytest.importorskip("jax")
    weights, xs = np.array([0.5, -0.3]), jax.numpy.asarray(XS)
    gradient = jax.jit(jax.grad(lambda w: recurrence(w, xs).sum()))(jax.numpy.asarray(weights))
    assert_allclose(gradient, recurrence_gradient(weights), rtol=1e-4)


def test_on_another_array_library():
    strict = pytest.importorskip("array_api_strict")
    weights = np.array([0.5, -0.3])
    ys = recurrence(strict.asarray(weights), strict.asarray(XS))
    assert ys.__array_namespace__() is strict
    assert_allclose(np.from_dlpack(ys), recurrence_in_numpy(weights))


@pytest.mark.parametrize("gradient", ["auto", "forward", "bounded", "checkpointed"])
def test_derivatives_through_loops_that_stop_early(gradient, backend):
    def f(x):
        v = lw.while_loop(lambda v: v.sum() < 20, lambda v: v * x, x, max_steps=9)
        total, ys, _ = lw.scan_until(lambda s: s > 1, lambda s, a: (s + a * a, s * a), 0, x)
        return v.sum() + total + ys.sum()

    x = np.array([0.5, 2.0, 1.5])
    with lw.Environment(backend=backend, gradient=gradient):
        slopes = lw.grad(f)(x)
    # The loop gives x**4, and the scan stops after its second step.
    assert_allclose(slopes, 4 * x**3 + [2 * x[0] * (1 + x[1]), 2 * x[1] + x[0] ** 2, 0])


def test_under_torch_compile():
    torch = pytest.importorskip("torch")

    def f(xs):
        doubled = lw.vmap(lambda v: 2 * v, 1, 1)(xs)
        return lw.scan(lambda c, x: (c + x, c + x), 0 * xs[0], doubled)[1]

    compiled = torch.compile(f, backend="aot_eager", fullgraph=True)
    for xs in (XS, XS.T):
        assert_allclose(compiled(torch.tensor(xs)), 2 * np.cumsum(xs, 0))


def test_max_steps_bounds_the_tape_of_a_loop_whose_count_is_traced(backend):
    @lw.elementwise(gradient="bounded", max_steps=5, backend=backend)
    def power(x, n):
        return lw.fori_loop(0, n, lambda i, p: p * x, 1)

    assert lw.grad(power)(2.0, [3, 5]).tolist() == [12, 80]
    with pytest.raises(lw.StepLimitError):
        lw.grad(power)(2.0, [3, 6])
