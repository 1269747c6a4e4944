import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import loopwise as lw
from support import logged

X = np.random.default_rng(0).normal(size=(3, 4, 2))


@pytest.fixture(params=["native", "numpy", "python", "inside"])
def run(request):
    """Calls a function directly on some backend, or from compiled code."""
    if request.param == "inside":
        yield lambda f, *args, **kwargs: lw.jit(lambda a, k: f(*a, **k))(args, kwargs)
    else:
        with lw.Environment(backend=request.param):
            yield lambda f, *args, **kwargs: f(*args, **kwargs)


def shrink(v, limit):
    while (v * v).sum() > limit:
        v = v / 2
    return v


@pytest.mark.parametrize(("source", "destination"), [(0, 0), (1, -1), (-1, 1)])
def test_axes(source, destination, run):
    expected = np.stack([shrink(v, 2.0) for v in np.moveaxis(X, source, 0)], destination)
    assert_array_equal(run(lw.vmap(shrink, (source, None), destination), X, 2.0), expected)


def test_trees_of_axes(run):
    def f(d, pair, label):
        return {"sum": d["a"] + d["b"] + pair[0] * pair[1], "b": 2 * d["b"]}, label

    mapped = lw.vmap(f, [{"b": None, "a": 1}, 0, 0], ({"b": None, "sum": 1}, 0))
    k = np.arange(4.0)
    result, label = run(mapped, {"a": X[..., 0], "b": np.ones(3)}, (k, [1, 2, 3, 4]), "m")
    assert_allclose(result["sum"], X[..., 0] + 1 + k * (k + 1))
    assert (result["b"].tolist(), label) == ([2, 2, 2], "m")


def test_nesting_and_constant_results(run):
    outer = lw.vmap(lw.vmap(lambda a, b: (a * b, 1), (None, 0)), (0, None))
    products, ones = run(outer, np.arange(3), np.arange(4.0))
    assert_array_equal(products, np.outer(np.arange(3), np.arange(4.0)))
    assert_array_equal(ones, np.ones((3, 4), int), strict=True)


def test_keyword_arrays_are_mapped_and_other_keywords_are_whole(run):
    f = lw.vmap(lambda x, *, shift, scale: x * scale + shift)
    assert run(f, np.ones(2), shift=np.array([1.0, 2.0]), scale=3).tolist() == [4, 5]


def test_no_elements(run):
    assert run(lw.vmap(shrink, (0, None)), np.ones((0, 2)), 1.0).shape == (0, 2)


def test_arguments_are_private(run):
    def f(v, w):
        v[0] += 1
        w[0] += 1
        return v + w

    x, w = np.zeros((2, 2)), np.zeros(2)
    assert run(lw.vmap(f, (0, None)), x, w).tolist() == [[2, 0], [2, 0]]
    assert not x.any() and not w.any()


def test_a_compiled_function_keeps_its_own_batch_and_options(run):
    @lw.elementwise(on_error="nan")
    def positive(x):
        assert x > 0
        return x

    assert_array_equal(run(lw.vmap(positive, 1), X), np.where(X > 0, X, np.nan).swapaxes(0, 1))


def test_composes_with_grad_in_either_order(backend):
    def loss(w, x):
        return np.sin(w @ x)

    w, xs = X[0, 0], X[1]
    each = np.cos(xs @ w)[:, None] * xs
    with lw.Environment(backend=backend):
        assert_allclose(lw.vmap(lw.grad(loss), (None, 0))(w, xs), each)
        assert_allclose(lw.grad(lambda w: lw.vmap(loss, (None, 0))(w, xs).sum())(w), each.sum(0))


def test_the_mapped_axis_is_the_batch():
    def root(x, n):
        if x < 0:
            raise ValueError("negative")
        return np.zeros(n) + x**0.5

    with logged("trace") as traces:
        for size in (1, 5, 1000):
            assert lw.vmap(lambda x: root(x, 2))(np.full(size, 4.0))[-1].tolist() == [2, 2]
    assert len(traces) == 1
    with pytest.raises(ValueError, match="negative") as caught:
        lw.vmap(root, (0, None))(np.array([1.0, 2.0, -1.0]), 3)
    assert caught.value.index == (2,)


def test_one_function_with_other_axes_is_not_taken_for_the_same():
    for axis in (0, 1, 2, 0):
        mapped = lw.vmap(np.sum, axis)
        expected = np.moveaxis(X, axis, 0).sum((1, 2))
        assert_allclose(mapped(X), expected)
        assert_allclose(lw.jvp(mapped, (X,), (X,))[1], expected)


def test_pickles():
    assert pickle.loads(pickle.dumps(lw.vmap(shrink, (0, None))))(np.ones((2, 1)), 4.0).sum() == 2


@pytest.mark.parametrize(
    ("axes", "saying"),
    [
        ((0,), r"3 elements along axis 0 of args\[0\].* but 4 along axis 0 of args\[1\]"),
        (((0, 0, 0),), "the call has 2 positional arguments"),
        (((1, 2),), r"axis 2 in in_axes for args\[1\], whose shape is \(4, 2\)"),
        ((None,), "no array to map over"),
        (((1, (0, 0)),), r"in in_axes for args\[1\], which is no tree"),
        (((1, 0), 3), "axis 3 in out_axes for result"),
        (((1, 0), None), "None in out_axes for result, but <lambda> computes it from a mapped"),
    ],
)
def test_bad_axes_are_named(axes, saying):
    mapped = lw.vmap(lambda a, b: a + b, *axes)
    with pytest.raises((ValueError, lw.TraceError), match=saying):
        mapped(X, X[0])
    with pytest.raises(lw.TraceError, match=saying):
        lw.jit(lambda x: mapped(x, x[0]))(X)
    with pytest.raises(TypeError, match="in_axes must hold only integers and None"):
        lw.vmap(shrink, "rows")


def test_a_dataclass_of_axes_may_hold_a_string():
    @dataclasses.dataclass
    class Layer:
        rows: object
        weights: object
        name: str = "first"

    layer = Layer(np.arange(6.0).reshape(3, 2), np.array([1.0, 10.0]))
    mapped = lw.vmap(lambda each: each.rows @ each.weights, (Layer(0, None),))
    assert mapped(layer).tolist() == (layer.rows @ layer.weights).tolist()


def test_a_pullback_from_outside_can_be_mapped_and_differentiated(backend):
    rows = lw.blockwise("(n),()", backend=backend)(lambda x, scale: scale * (x @ x))
    for start in (1.0, 2.0):
        x = np.arange(start, start + 6).reshape(2, 3)
        expected = 6 * np.eye(2)[..., None] * x, (x * x).sum(1)
        _, pullback = lw.vjp(rows, x, 3.0)
        x[:] = 0
        for actual, wanted in zip(lw.vmap(pullback)(np.eye(2)), expected, strict=True):
            np.testing.assert_allclose(actual, wanted)
        slopes = lw.grad(lambda weights, back=pullback: back(weights)[1])(np.ones(2))
        np.testing.assert_allclose(slopes, expected[1])
