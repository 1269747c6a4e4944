"""The solvers, against closed forms, mpmath and SciPy."""

import dataclasses
import math

import mpmath
import numpy as np
import pytest
from scipy.optimize import elementwise

import loopwise as lw
from benchmarks import solvers
from loopwise import solve, xp
from loopwise.solve import find_root, fixed_point, newton
from support import logged

DTYPES = [np.float64, np.float32]
RANDOM = np.random.default_rng(0)
CENTRES = RANDOM.uniform(-3, 3, 2000)
BELOW, ABOVE = 10 ** RANDOM.uniform(-3, 1.5, (2, CENTRES.size))
OFFSETS = RANDOM.normal(size=CENTRES.size) * 10 ** RANDOM.uniform(-17, 0, CENTRES.size)


def kepler(E, M, e):
    return E - e * np.sin(E) - M


def square(x, a):
    return x * x - a


def heron(x, a):
    return (x + a / x) / 2


# Each finds the square root of `a`, and fails for a negative one.
ROOTS = {
    "find_root": lambda a, **limits: find_root(square, 0, 10, args=(a,), **limits),
    "newton": lambda a, **limits: newton(square, 1, args=(a,), **limits),
    "fixed_point": lambda a, **limits: fixed_point(heron, 1, args=(a,), **limits),
}
CLOSING_OVER = {
    "find_root": lambda a: find_root(lambda x: square(x, a), 0, 10),
    "newton": lambda a: newton(lambda x: square(x, a), 1),
    "fixed_point": lambda a: fixed_point(lambda x: heron(x, a), 1),
}
each_solver = pytest.mark.parametrize("name", ROOTS)


def assert_close(actual, expected, ulps=8):
    np.testing.assert_allclose(actual, expected, rtol=ulps * np.finfo(actual.dtype).eps)


@each_solver
@pytest.mark.parametrize("dtype", DTYPES)
def test_each_element_is_on_its_own(name, dtype):
    a = np.array([[2, -2, 1], [np.nan, 9, np.inf]], dtype)
    found = ROOTS[name](a)
    assert found.converged.tolist() == [[True, False, True], [False, True, False]]
    assert found.x.dtype == dtype and found.steps.dtype == np.int64
    assert_close(found.x, [[math.sqrt(2), np.nan, 1], [np.nan, 3, np.nan]])
    inside = lw.elementwise(CLOSING_OVER[name])(a)
    assert type(inside) is solve.Solution and inside.x.dtype == dtype
    np.testing.assert_equal(dataclasses.astuple(inside), dataclasses.astuple(found))
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.x = 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_find_root_takes_the_steps_of_scipy(dtype):
    M = RANDOM.uniform(0, 6, (40, 1)).astype(dtype)
    e = RANDOM.uniform(0, 0.9, 30).astype(dtype)
    ours = find_root(kepler, 7, -1, args=(M, e))
    theirs = elementwise.find_root(kepler, (dtype(-1), dtype(7)), args=(M, e))
    assert ours.converged.all()
    assert_close(ours.x, theirs.x, 50)
    assert ours.steps.mean() == pytest.approx(theirs.nit.mean(), rel=0.05)


def test_the_benchmark_compares_equal_work():
    ours, theirs = solvers.checked_steps(*solvers.inputs_of(500))
    assert ours == pytest.approx(theirs, rel=0.05)


HARD_ROOTS = {
    "triple": lambda x, c: (x - c) ** 3,
    "vertical": lambda x, c: np.cbrt(x - c + 1e-17),
    "steep": lambda x, c: np.tanh(1e4 * (x - c)) + 1e-9,
    "kink": lambda x, c: (x - c) * (1 if x < c else 1e6) + 1e-20,
}
NO_ROOTS = {
    "pole": lambda x, c: 1 / (x - c),
    "pole on a slope": lambda x, c: 1 / (x - c + 1e-20) + 1e3 * (x - c),
    "step": lambda x, c: -1.0 if x < c else 2.0,
    "small jump": lambda x, c: x - c + (-0.01 if x < c else 0.01),
    "jump under a huge end": lambda x, c: np.exp(x) * (-1 if x < c else 1),
    "NaN inside": lambda x, c: math.nan if abs(x - c) < 1e-4 else x - c,
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", HARD_ROOTS | NO_ROOTS)
def test_find_root_tells_roots_from_other_changes_of_sign(name, dtype):
    lower, upper, c = (x.astype(dtype) for x in (CENTRES - BELOW, CENTRES + ABOVE, CENTRES))
    for atol in (1e-12, 1e-4):
        found = find_root((HARD_ROOTS | NO_ROOTS)[name], lower, upper, args=(c,), atol=atol)
        assert (found.converged == (name in HARD_ROOTS)).all()
        np.testing.assert_allclose(found.x, c if name in HARD_ROOTS else np.nan, 1e-6, atol)


def test_find_root_at_the_edges():
    top = np.finfo(float).max
    rows = [(1, 5, 1), (-5, 1, 1), (1, 1, 1), (-top, top, 1e-300), (-top, top, 1e300), (-1, 2, 0)]
    lower, upper, root = np.transpose(rows)
    assert_close(find_root(lambda x, c: x - c, lower, upper, args=(root,)).x, root)
    for bounds in ((2, 2), (0, np.inf), (np.nan, 5), (1, np.nan)):
        assert not find_root(lambda x, c: x - c, *map(float, bounds), args=(1.0,)).converged
    assert_close(find_root(lambda x: np.log(x) + 46, 0, 1).x, math.exp(-46), 50)
    # Rounding makes a staircase of this one.
    assert find_root(lambda x: np.exp(x) - 1 - 1e-12, 0, 1).x == pytest.approx(1e-12, abs=3e-16)


NEWTON_TRAPS = {
    "pole": lambda x, c: 1 / (x - c + 1e-18),
    "near miss": lambda x, c: (x - c) ** 2 + 1e-4,
    "infinite slope": lambda x, c: abs(np.cbrt(x - c)) + 1,
    "steep decay": lambda x, c: np.exp(1e10 * (x - c)),
    "underflow": lambda x, c: np.exp(-((x - c) ** 2)),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NEWTON_TRAPS)
def test_a_short_step_is_no_root(name, dtype):
    x0, c = (CENTRES + OFFSETS).astype(dtype), CENTRES.astype(dtype)
    assert not newton(NEWTON_TRAPS[name], x0, args=(c,), vector=False).converged.any()


@pytest.mark.parametrize(("dtype", "far"), [(np.float64, 1e9), (np.float32, 1e4)])
def test_newton_far_from_zero_where_every_step_is_short(dtype, far):
    x0 = (far + CENTRES).astype(dtype)
    found = newton(lambda x, c: c + np.sin(x), x0, args=(dtype([[2], [0.5]]),), vector=False)
    assert not found.converged[0].any() and found.converged[1].mean() > 0.95
    roots = found.x[1, found.converged[1] & (abs(found.x[1]) < 2 * far)]
    np.testing.assert_allclose(np.sin(roots), -0.5, 0, 0.05)


def test_newton_may_start_on_a_multiple_root():
    c = np.array([0.0, 3.0])
    assert newton(lambda x, c: (x - c) ** 2, c, args=(c,), vector=False).x.tolist() == [0, 3]


def test_newton_from_any_distance_through_rounding():
    found = newton(lambda x, c: x + 100 - 100 - c, CENTRES + OFFSETS, args=(CENTRES,), vector=False)
    np.testing.assert_allclose(found.x, CENTRES, 0, 3e-14)


def test_newton_in_small_units_and_at_zero():
    assert_close(newton(square, 1e-19, args=(1e-40,)).x, 1e-20)
    assert abs(newton(square, 1.0, args=(0.0,)).x) < 1e-15
    assert not newton(square, 0.0, args=(1.0,)).converged


@pytest.mark.parametrize("dtype", DTYPES)
def test_fixed_point_allows_for_its_rate(dtype):
    rates = np.array([0.5, -0.9, 0.99, 1.0, -1.0, 2.0], dtype)
    found = fixed_point(lambda x, r: r * x + 1e-5, 3, args=(rates,), atol=1e-3)
    assert found.converged.tolist() == [True] * 3 + [False] * 3
    np.testing.assert_allclose(found.x[:3], 1e-5 / (1 - rates[:3]), 0, 1.1e-3)


@each_solver
def test_limits(name):
    full, loose = ROOTS[name](50.0), ROOTS[name](50.0, rtol=0.1)
    assert loose.steps <= full.steps and loose.x == pytest.approx(math.sqrt(50), rel=0.1)
    short = ROOTS[name](50.0, max_steps=[0, 2, full.steps])
    assert short.converged.tolist() == [False, False, True]
    assert short.steps.tolist() == [0, 2, full.steps]


@pytest.mark.parametrize("name", ["find_root", "newton"])
def test_a_tolerance_beyond_the_dtype_is_a_stall(name):
    assert not ROOTS[name](np.float32(2), atol=0.0, rtol=1e-12).converged


@each_solver
def test_derivatives_of_every_order(name):
    a, factor = np.array([1.0, 5.0, -2.0]), 1.0
    by_args = lw.elementwise(lambda a: ROOTS[name](a).x)
    by_closure = lw.elementwise(lambda a: CLOSING_OVER[name](a).x)
    for order in range(1, 5):
        by_args, by_closure, factor = lw.grad(by_args), lw.grad(by_closure), factor * (1.5 - order)
        expected = [factor, factor * 5 ** (0.5 - order), np.nan]
        assert_close(by_args(a), expected, 30)
        assert_close(by_closure(a), expected, 30)


def test_mixed_derivatives_of_an_anomaly():
    def exact(M, e):
        return mpmath.findroot(lambda E: E - e * mpmath.sin(E) - M, M)

    anomaly = lw.elementwise(lambda M, e: newton(kepler, M, args=(M, e)).x)
    for M, e in ((1.0, 0.0), (2.0, 0.6)):  # the first starts at the answer
        third = lw.grad(lw.grad(lw.grad(anomaly, 1), 1), 0)(M, e)
        assert third == pytest.approx(float(mpmath.diff(exact, (M, e), (1, 2))), rel=1e-12)


@pytest.mark.parametrize("f", [lambda x, a: x - a, lambda x, a: a * x - 25], ids=["1", "0"])
def test_a_failure_has_no_plausible_derivative(f):
    """Where the search gives up, the slope in `a` is 1 or 0, and the next one is 0."""
    root = lw.elementwise(lambda a: find_root(f, 0, 10, args=(a,)).x)
    a = np.array([5.0, -1.0])
    pullback = lw.vjp(root, a)[1]
    forward = lw.jvp(root, (a,), (np.ones(2),))[1]
    for slopes in (lw.grad(root)(a), lw.hessian(root)(a), forward, *pullback(np.ones(2))):
        assert np.isnan(slopes).tolist() == [False, True]
    assert pullback(np.array([1.0, 0.0]))[0][1] == 0


def test_a_table_that_is_closed_over_gets_a_gradient():
    def total(weights):
        found = find_root(lambda x, y: np.sum(weights * x) - y, 0, 9, args=(np.arange(3.0),))
        return np.sum(found.x)

    assert_close(lw.grad(total)(np.full(20, 0.1)), np.full(20, -3 / 4))


def balance(v, A, b):
    return A @ v + v**3 - b


MATRIX, SOLUTION = np.array([[4.0, 1, 0], [1, 5, 2], [0, -1, 6]]), np.array([0.3, -0.2, 0.0])
SYSTEMS = {
    "newton": lambda A, b: newton(balance, [0, 0, 0], args=(A, b), vector=True),
    "fixed_point": lambda A, b: fixed_point(
        lambda v: v - balance(v, A, b) / 6, xp.zeros_like(b), vector=True
    ),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_systems(name):
    b = balance(SOLUTION, MATRIX, 0)
    found = SYSTEMS[name](MATRIX, b)
    assert found.converged.shape == ()
    np.testing.assert_allclose(found.x, SOLUTION, 0, 1e-12)
    many = lw.blockwise("(n,n),(n)")(lambda A, b: SYSTEMS[name](A, b).x)
    x, slopes = lw.value_and_jacobian(many, 1)(MATRIX, np.array([b, b * np.nan]))
    np.testing.assert_equal(x[0], found.x)
    np.testing.assert_allclose(slopes[0], np.linalg.inv(MATRIX + np.diag(3 * SOLUTION**2)), 1e-10)
    assert np.isnan(x[1]).all() and np.isnan(slopes[1]).all()


def test_systems_in_float32_and_singular():
    found = newton(lambda v: (v[0] * v[1] - 6, v[0] - v[1] - 1), np.float32([2, 1]), vector=True)
    assert found.x.dtype == np.float32
    assert_close(found.x, [3, 2])
    assert not newton(lambda v: v.sum() - np.arange(2), (0.0, 0.0), vector=True).converged


def test_each_unknown_has_its_own_tolerance():
    for big in (1e10, 1e20):
        for small, expected in ((1e-4, [big, 0.01]), (-1.0, [np.nan] * 2)):
            args = big, small
            found = newton(
                lambda v, a, b: [v[0] - a, v[1] ** 2 - b], [1, 3], args=args, vector=True
            )
            assert_close(found.x, expected)
    for rate, expected in ((0.9, [2e10, 0.01]), (1.0, [np.nan] * 2)):
        found = fixed_point(
            lambda v, r: [v[0] / 2 + 1e10, r * v[1] + 1e-3], [1, 3], args=(rate,), vector=True
        )
        np.testing.assert_allclose(found.x, expected, 1e-11)


@pytest.mark.parametrize("name", SYSTEMS)
def test_an_unknown_of_zero_may_carry_the_rounding_of_the_others(name):
    random = np.random.default_rng(1)
    A = 4 * np.eye(3) + random.uniform(-1, 1, (2000, 3, 3))
    x = random.uniform(-0.5, 0.5, (2000, 3)) * [1, 1, 0]
    many = lw.blockwise("(n,n),(n)")(lambda A, b: SYSTEMS[name](A, b).x)
    np.testing.assert_allclose(many(A, (A @ x[..., None])[..., 0] + x**3), x, 0, 2e-12)


def test_float32_inside_a_tree():
    found = find_root(lambda x, p: np.sin(x) - p["a"][0], 0, 1, args=({"a": (np.float32([0.5]),)},))
    assert found.x.dtype == np.float32
    assert_close(found.x, math.pi / 6)


def test_f_may_write_to_its_argument():
    def in_place(v):
        v[0], v[1] = v[1] / 2, 1 + v[0] / 2
        return v

    np.testing.assert_allclose(fixed_point(in_place, [0, 0], vector=True).x, [2 / 3, 4 / 3], 1e-11)


@pytest.mark.parametrize("run", [lambda f: f, lw.jit], ids=["outside", "inside"])
def test_an_array_is_never_guessed_at(run):
    def coupled(x):
        return x + np.sum(x) - 1

    with pytest.raises(TypeError, match="say what it holds"):
        run(lambda x0: newton(coupled, x0))(np.ones(3))
    assert_close(run(lambda x0: newton(coupled, x0, vector=True).x)(np.ones(3)), [0.25] * 3)
    assert_close(run(lambda x0: newton(coupled, x0, vector=False).x)(np.ones(3)), [0.5] * 3)


@each_solver
@pytest.mark.parametrize(
    "options",
    [
        {"fast_math": True, "max_steps": 1, "gradient": "bounded", "debug": True},
        {"on_error": "nan", "gradient": "checkpointed", "compute_dtype": "float32"},
        {"backend": "numpy"},
    ],
    ids=["strict", "lenient", "numpy"],
)
def test_any_options(name, options):
    a = np.array([4.0, -2.0])
    with lw.Environment(**options):
        x, pullback = lw.vjp(lw.elementwise(lambda a: ROOTS[name](a, max_steps=50).x), a)
        np.testing.assert_allclose([x, *pullback(np.ones(2))], [[2, np.nan], [0.25, np.nan]], 1e-6)
        assert ROOTS[name](50.0, atol=2.0).x == pytest.approx(7, abs=2)


@pytest.mark.parametrize(
    "solver", [lambda f: find_root(f, 2, 3), lambda f: newton(f, 2), lambda f: fixed_point(f, 1.0)]
)
def test_a_failure_can_be_watched_in_python(solver, capsys):
    def noisy(x):
        print("at", x)
        return x * x + 1

    with lw.Environment(backend="python"):
        assert np.isnan(solver(noisy).x)
    assert "at 2.0" in capsys.readouterr().out


def test_newton_in_python():
    with lw.Environment(backend="python"):
        assert_close(ROOTS["newton"](np.float32([2, -2])).x, [math.sqrt(2), np.nan])
        assert_close(newton(square, 1e-19, args=(1e-40,)).x, 1e-20)
        assert newton(lambda x: np.exp(x) - 2, 1e-20).x == pytest.approx(math.log(2), rel=1e-14)
        found = SYSTEMS["newton"](MATRIX, balance(SOLUTION, MATRIX, 0))
    np.testing.assert_allclose(found.x, SOLUTION, 0, 1e-12)


def test_errors_in_f_are_raised():
    def guarded(x, a):
        assert a > 0, "not positive"
        return x - a

    with pytest.raises(AssertionError, match="not positive") as caught:
        find_root(guarded, 0, 9, args=([1.0, -1.0],))
    assert caught.value.index == (1,)


def test_bounds_in_a_tuple():
    assert_close(find_root(square, (0, -9), (9, 0), args=(4,)).x, [2, -2])


def test_a_closure_typed_at_a_prompt():
    root = eval("lambda a: find_root(lambda x: x * x - a, 0, 9).x", {"find_root": find_root})
    assert_close(np.array(lw.value_and_grad(lw.elementwise(root))([4.0, 1])), [[2, 1], [0.25, 0.5]])


def test_a_refusal_is_not_put_off_by_dask():
    import dask.array as da

    with pytest.raises(TypeError, match="not None"):
        find_root(lambda x, a: None, 0, 1, args=(da.ones(4, chunks=2),))


def test_solvers_nest():
    def outer(a):
        return newton(lambda y: find_root(square, 0, 10, args=(y,)).x - a, 1.0).x

    assert lw.value_and_grad(outer)(3.0) == pytest.approx((9, 6), rel=1e-14)


@pytest.mark.parametrize(
    "call",
    [
        lambda a, **limits: find_root(lambda x: x * x - a, 0, 10, **limits),
        lambda a, **limits: newton(lambda x: x * x - a, 1, **limits),
        lambda a, **limits: fixed_point(lambda v: (v + a / v) / 2, [1, 1], vector=True, **limits),
    ],
)
def test_nothing_recompiles(call):
    with logged("trace") as traces:
        for n in range(1, 6):
            found = call(2.0 * n, atol=1e-12 / n, rtol=1e-13 * n, max_steps=50 + n)
            assert found.x == pytest.approx(math.sqrt(2 * n))
    assert len(traces) == 2  # the second, on seeing that `a` changes


REFUSED = {
    "f must be a function": lambda: find_root(1.0, 0, 1),
    "args must be a tuple": lambda: find_root(square, 0, 1, args=np.ones(1)),
    "atol must be at least 0": lambda: newton(math.sin, 1, atol=-1),
    "rtol must be at least 0": lambda: newton(math.sin, 1, rtol=math.nan),
    "max_steps must be an integer": lambda: fixed_point(math.cos, 1, max_steps=1e3),
    "differs by element in args": lambda: find_root(lambda x: x - CENTRES, 0, 1),
    "lower must be a number": lambda: find_root(math.sin, None, 1),
    "x0 must be a number": lambda: newton(math.sin, {"x": 1.0}),
    "not a bool": lambda: find_root(lambda x: x > 0.5, 0, 1),
    "not None": lambda: find_root(lambda x: None, 0, 1),
    r"shape \(\) where x has the shape \(2,\)": lambda: newton(np.sum, [1, 2], vector=True),
    "inside lw.blockwise": lambda: newton(np.sin, np.ones((2, 2)), vector=True),
}


@pytest.mark.parametrize("saying", REFUSED)
def test_refusals(saying):
    with pytest.raises((TypeError, ValueError), match=saying):
        REFUSED[saying]()


@each_solver
def test_torch(name):
    import torch

    a = torch.tensor([4.0, -2.0], requires_grad=True)
    found = ROOTS[name](a)
    (slopes,) = torch.autograd.grad(found.x[found.converged].sum(), a)
    torch.testing.assert_close(slopes, torch.tensor([0.25, 0.0]))
    scale = torch.tensor(4.0, requires_grad=True)
    torch.testing.assert_close(
        torch.autograd.grad(CLOSING_OVER[name](scale).x, scale)[0], slopes[0]
    )


@each_solver
def test_jax(name):
    import jax

    curvature = jax.jit(jax.vmap(jax.grad(jax.grad(lambda a: CLOSING_OVER[name](a).x))))
    np.testing.assert_allclose(curvature(np.float32([4, -2])), [-1 / 32, np.nan], 1e-6)


@each_solver
def test_dask_labels_and_masks(name):
    import dask.array as da
    import xarray as xr

    lazy = ROOTS[name](xr.DataArray(da.from_array(np.array([4.0, -2, 9]), 2), dims="site"))
    assert (lazy.converged.dims, lazy.x.chunks) == (("site",), ((2, 1),))
    assert_close(lazy.x.values, [2, np.nan, 3])
    assert ROOTS[name](np.ma.array([4.0, 9], mask=[1, 0])).converged.tolist() == [None, True]
