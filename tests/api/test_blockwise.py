import pickle
from dataclasses import dataclass, make_dataclass
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import loopwise as lw
from support import logged

RANDOM = np.random.default_rng(0)


class Pair(NamedTuple):
    u: np.ndarray
    v: np.ndarray


@dataclass
class Body:
    position: np.ndarray
    mass: float


@lw.blockwise("(m,n),(n),()->(m)")
def shrunk(a, v, limit):
    w = a @ v
    while np.abs(w).max() > limit:
        w = w / 2
    return w


@lw.blockwise("(n)->()")
def squares(v):
    return (v * v).sum()


@lw.elementwise
def halvings(x):
    if x < 0:
        raise ValueError("negative")
    count = 0
    while x > 1:
        x, count = x / 2, count + 1
    return count


def dot(u, v):
    return u @ v


def test_batches_broadcast_as_for_a_gufunc(any_backend):
    args = RANDOM.normal(size=(4, 1, 2, 3)), RANDOM.normal(size=(5, 3)), 0.5
    expected = np.vectorize(shrunk.py_func, signature="(m,n),(n),()->(m)")(*args)
    f = shrunk.with_options(backend=any_backend)
    assert_allclose(f(*args), expected, rtol=1e-12)
    assert_allclose(f(args[0][0, 0], args[1][0].tolist(), 0.5), expected[0, 0], rtol=1e-12)
    assert f(args[0][:0], args[1], 0.5).shape == (0, 5, 2)


def test_only_new_core_shapes_compile_again():
    f = lw.blockwise("(n),()")(lambda v, k: v * k)
    with logged("trace") as traces:
        for size, core, k in [(1, 3, 1.0), (7, 3, 2.0), (0, 3, 3.0), (7, 4, 2.0), (99, 4, 5.0)]:
            assert_array_equal(f(np.ones((size, core)), k), np.full((size, core), k))
    assert len(traces) == 2


@pytest.mark.parametrize("signature", ["(n),(n),()->(n),(n),()", " (n) , () -> (n), () "])
def test_a_tree_has_an_entry_for_each_leaf_or_one_for_all(signature, any_backend):
    @lw.blockwise(signature, backend=any_backend)
    def f(pair, k):
        return {"sum": pair.u + pair.v, "scaled": k * pair.u}, pair.u @ pair.v

    parts, product = f(Pair(np.ones((4, 2)), np.array([1.0, 2.0])), 3)
    assert (parts["sum"][3].tolist(), parts["scaled"].shape, product[0]) == ([2, 3], (4, 2), 3)


def test_constants_and_shared_parameters_take_no_place(any_backend):
    @lw.blockwise("(3),(),(3)->(3)", shared="table", static="n", backend=any_backend)
    def f(body, table, n, how, shift, *, scale=2.0):
        assert how == "twice"
        return scale * body.mass * body.position * table[n] + shift

    body = Body(np.ones((2, 3)), np.array([1.0, 2.0]))
    assert f(body, np.arange(4.0), 3, "twice", np.ones(3))[:, 0].tolist() == [7, 13]
    optional = lw.blockwise("(n),(n)", backend=any_backend)(lambda v, w: v if w is None else v * w)
    assert optional(np.ones((2, 3)), None).shape == (2, 3)


def test_only_a_static_dataclass_is_the_callers_own(any_backend):
    steel = make_dataclass("Law", ["slope"], eq=False)(2.0)

    def compare(x, law):
        return law is steel, law == steel

    assert lw.jit(compare, backend=any_backend)(1.0, steel) == (False, False)
    assert lw.jit(compare, backend=any_backend, static="law")(1.0, steel) == (True, True)


def test_arguments_are_private_copies(any_backend):
    def f(a, b):
        a[0] += 1
        return a, b

    x = np.zeros((2, 2))
    for g, first in [(lw.blockwise("(n),(n)")(f), [[1, 0], [1, 0]]), (lw.jit(f), [[1, 1], [0, 0]])]:
        a, b = g.with_options(backend=any_backend)(x, x)
        assert a.tolist() == first and not b.any() and not x.any()
        assert not np.shares_memory(b, x)
    broadcast = lw.blockwise("(n),()", backend=any_backend)(f)(x[0], [1, 2, 3])[0]
    assert broadcast.tolist() == [[1, 0]] * 3
    shared = lw.elementwise(f, shared="a", backend=any_backend)(x[0], [1, 2, 3])[0]
    assert shared.tolist() == [[1, 0]] * 3 and not x.any()


def test_an_inlined_function_writes_to_its_callers_array_unless_it_is_batched(any_backend):
    @lw.blockwise("(n)")
    def bump(v):
        v[0] += 1
        return v

    @lw.jit(backend=any_backend)
    def f(x):
        return bump(x), bump(x[0]).sum(), bump(x[0]).sum(), x

    copies, once, twice, x = f(np.zeros((2, 2)))
    assert (copies.tolist(), once, twice) == ([[1, 0], [1, 0]], 1, 2)
    assert x.tolist() == [[2, 0], [0, 0]]


def test_elementwise_may_return_arrays(any_backend):
    f = lw.elementwise(lambda x: np.array([[x, 1], [0, x * x]]), backend=any_backend)
    assert f([2.0, 3.0]).tolist() == [[[2, 1], [0, 4]], [[3, 1], [0, 9]]]


def test_jit_takes_and_returns_trees(any_backend):
    @lw.jit(static="repeats", backend=any_backend)
    def f(layers, x, body, repeats):
        for weights, bias in layers:
            x = weights @ x + bias
        return {"x": x, "body": Body(np.zeros(repeats) + body.mass, body.position.sum())}

    layers = [(np.ones((3, 2)), 1.0), (np.ones((1, 3)), np.zeros(1))]
    result = f(layers, [1.0, 2.0], Body(np.ones(2), 5), 3)
    assert result["x"].tolist() == [12] and result["body"].position.tolist() == [5, 5, 5]
    assert type(result["body"].mass) is np.float64


def test_failures_name_the_element_or_fill_its_cores(any_backend):
    @lw.blockwise("(2)", backend=any_backend)
    def f(v):
        assert v[0] > 0, "not positive"
        return v * 2, v > 0

    x = np.array([[1.0, 2.0], [-1.0, 2.0]])
    with pytest.raises(AssertionError, match="not positive") as caught:
        f(x)
    assert caught.value.index == (1,)
    (doubled, signs), ok = f.attempt(x)
    assert_array_equal(doubled, [[2, 4], [np.nan, np.nan]])
    assert (signs.tolist(), ok.tolist()) == ([[True, True], [False, False]], [True, False])
    assert np.isnan(f.with_options(on_error="nan")(x[1:])[0]).tolist() == [[True, True]]


def test_precision(any_backend):
    f = lw.blockwise("(n)", backend=any_backend)(lambda v: (v + 1e-9) - v)
    assert f(np.ones((2, 3), np.float16)).dtype == np.float16
    gap = f.with_options(compute_dtype="float64")(np.ones((2, 3), np.float32))
    assert gap.dtype == np.float32 and gap[1, 2] == pytest.approx(1e-9)


def test_out_may_overlap_an_input(any_backend):
    f = lw.blockwise("(n)->(n)", backend=any_backend)(lambda v: v[::-1])
    x = np.arange(6.0).reshape(2, 3)
    assert f(x, out=x) is x and x.tolist() == [[2, 1, 0], [5, 4, 3]]
    with pytest.raises(ValueError, match="'out' has shape"):
        f(x, out=np.empty((2, 4)))


def test_methods_pickles_and_explain():
    class Layer:
        weights = np.array([[0.0, 1.0], [1.0, 0.0]])

        @lw.blockwise("(n)->(n)")
        def apply(self, v):
            return self.weights @ v

    assert Layer().apply([[1.0, 2.0]]).tolist() == [[2, 1]]
    assert pickle.loads(pickle.dumps(shrunk)) is shrunk
    for f in (lw.blockwise("(n),(n)->()")(dot), lw.jit(dot).with_options(backend="numpy")):
        assert pickle.loads(pickle.dumps(f))(np.ones(3), np.ones(3)) == 3
    assert "f64[...,3]" in squares.explain(np.ones((5, 3))).graph


def test_a_derivative_drops_the_output_part(backend):
    x = RANDOM.normal(size=(4, 3))
    assert_allclose(lw.grad(squares.with_options(backend=backend))(x), 2 * x)
    with lw.Environment(backend=backend):
        assert_allclose(lw.grad(lambda x: (x * x).sum())(x), 2 * x)


def test_calls_inside_compiled_code_broadcast(any_backend):
    args = RANDOM.normal(size=(4, 1, 2, 3)), RANDOM.normal(size=(5, 3)), np.full((1, 1), 0.5)
    f = lw.jit(lambda *args: shrunk(*args), backend=any_backend)
    assert_allclose(f(*args), shrunk.with_options(backend="python")(*args), rtol=1e-12)
    g = lw.blockwise("(n)", backend=any_backend)(lambda v: halvings(v) + halvings([v[0], 4.0]))
    assert g([[1.0, 9.0], [3.0, 2.0]]).tolist() == [[0, 6], [4, 3]]
    with pytest.raises(ValueError, match="negative") as caught:
        g([[1.0, 9.0], [3.0, 2.0], [1.0, -1.0]])
    assert caught.value.index == (2,)
    attempt = lw.jit(lambda x: halvings.attempt(x), backend=any_backend)
    assert_array_equal(attempt(np.array([[4.0, -1.0]])), [[[2, 0]], [[True, False]]])


@pytest.mark.parametrize("signature", ["(n", "n->n", "(n)(m)", "(n)->()->()", "(-1)", "(n m)"])
def test_a_signature_must_be_well_formed(signature):
    with pytest.raises(ValueError, match="cannot be read"):
        lw.blockwise(signature)
    with pytest.raises(TypeError, match="needs a signature first"):
        lw.blockwise(dot)


@pytest.mark.parametrize(
    ("signature", "u", "v", "saying"),
    [
        ("(n)", 3, 3, r"has 1 entry where it is given 2: 'u' is .*\(3,\), 'v' is"),
        ("(n,n),(n)", 3, 3, r"'u' is a float64 array of shape \(3,\), .* must be \(n,n\)"),
        ("(3),(3)", 3, (5, 4), r"'v' is a float64 array of shape \(5, 4\), .* must be \(3\)"),
        ("(n),(n)", 3, 1, r"'v' is .* shape \(1,\), .* n=3, since 'u' is .* shape \(3,\)"),
        ("(n),(n)", (2, 3), (4, 3), r"'u' has shape \(2, 3\), 'v' has shape \(4, 3\)"),
    ],
)
def test_arguments_that_do_not_fit_are_named(signature, u, v, saying):
    f, args = lw.blockwise(signature)(dot), (np.ones(u), np.ones(v))
    with pytest.raises(ValueError, match=saying):
        f(*args)
    with pytest.raises(lw.TraceError, match=saying):
        lw.jit(lambda u, v: f(u, v), on_error="nan")(*args)


@pytest.mark.parametrize(
    ("signature", "saying"),
    [
        ("(n)->(n)", r"has 1 entry where it returns 2"),
        ("(n)->(n),(n)", r"'result\[1\]' is a float64 array of shape \(2,\), .* n=3, since 'v'"),
        ("(n)->(),(m)", r"'result\[0\]' is a float64 array of shape \(3,\), .* must be \(\)"),
    ],
)
def test_results_that_do_not_fit_are_named(signature, saying, any_backend):
    f = lw.blockwise(signature, backend=any_backend)(lambda v: (v, v[1:]))
    with pytest.raises(lw.TraceError, match=saying):
        f(np.ones((4, 3)))


def test_numpys_own_functions_can_be_compiled():
    x = np.arange(6.0).reshape(2, 3)
    np.testing.assert_allclose(lw.blockwise("(n),(n)->()")(np.dot)(x, x[0]), x @ x[0])
    np.testing.assert_allclose(lw.jit(np.sum, static="axis")(x, axis=1), x.sum(1))
    np.testing.assert_allclose(lw.jit(lw.vmap(np.sin))(x), np.sin(x))
