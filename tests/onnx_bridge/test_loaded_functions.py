"""A loaded model as a compiled function: its arguments, weights, hosts and rows."""

import inspect
import pickle
import warnings

import numpy as np
import onnx
import pytest

import loopwise as lw
import loopwise.onnx
from onnx_bridge.models import in_runtime, loaded, parsed

W, B = np.array([[1.0, -2], [0.5, 3], [-1, 0.25]]), np.array([0.5, -0.5])
X = np.random.default_rng(0).normal(size=(7, 3))


def layer(rows):
    """The reshape has the number of rows baked in."""
    return f"""(double[{rows},3] x) => (double[{rows},2] y)
        <double[3,2] w = {{1, -2, 0.5, 3, -1, 0.25}}, double[2] b = {{0.5, -0.5}},
         int64[2] shape = {{{rows if isinstance(rows, int) else -1}, 3}}> {{
        flat = Reshape(x, shape)
        z = Gemm(flat, w, b)
        y = Tanh(z)
    }}"""


def law(x, w=W):
    return np.tanh(x @ w + B)


W_GRADIENT = X.T @ (1 - law(X) ** 2)  # of the sum


def close(got, wanted):
    np.testing.assert_allclose(np.asarray(got), wanted, rtol=1e-12, atol=1e-14, strict=True)


def test_sources_and_later_edits(tmp_path):
    model = parsed(layer(1))
    onnx.save(model, path := tmp_path / "law.onnx")
    functions = [*map(loopwise.onnx.load, [model, path, str(path), path.read_bytes()])]
    model.graph.node[-1].op_type = "Sin"
    model.graph.initializer[0].double_data[0] = 9
    for f in functions:
        assert isinstance(f, lw.Function)
        close(f(x=X), law(X))


@pytest.mark.parametrize("rows", [1, 4, "n"])
def test_any_batch(rows, any_backend):
    f = loaded(layer(rows), any_backend)
    for x in (X, X[:4], X[:1], X[:0], X[0], X[:6].reshape(2, 3, 3)):
        close(f(x), law(x))


@pytest.mark.parametrize("rows", [1, 4, "n"])
def test_one_point_inside_other_functions(rows, backend):
    f = loaded(layer(rows), backend)
    jacobians = (1 - law(X) ** 2)[:, :, None] * W.T
    close(lw.vmap(lw.jacobian(f))(X), jacobians)
    close(lw.vmap(f)(X[:, None]), law(X[:, None]))
    close(lw.blockwise("(3)->(2)", backend=backend)(lambda x: f(x) + f(x[None])[0])(X), 2 * law(X))


def test_shapes_that_do_not_fit():
    with pytest.raises(ValueError, match=r"'x' was saved with the shape \(1, 3\), .* \(7, 2\)"):
        loaded(layer(1))(X[:, :2])
    f = loaded("(double[1,3] a, double[1,3] b) => (double[1,3] y) { y = Sub(a, b) }")
    close(f(X, X[0]), X - X[0])
    with pytest.raises(ValueError, match="do not make one batch"):
        f(X, X[:2])


@pytest.mark.parametrize("rows", [4, "n"])
def test_an_argument_with_the_saved_number_of_rows_broadcasts_too(rows):
    f = loaded(f"(double[{rows},3] a, double[{rows},3] b) => (y) {{ y = Concat<axis = 1>(a, b) }}")
    for a in (X[6], X[5:, None]):
        close(f(a, X[:4]), np.concatenate(np.broadcast_arrays(a, X[:4]), axis=-1))


def test_values_do_not_decide_what_is_a_batch():
    f = loaded("(int64[4] a, int64[4] b) => (y) { y = Sub(a, b) }")
    assert f(5, np.array([1, 1, 1, 1])).tolist() == [4, 4, 4, 4]
    assert f(5, np.array([1, 2, 3, 4])).tolist() == [4, 3, 2, 1]


@pytest.mark.parametrize("rows", [3, "n"])
def test_an_input_without_the_batch_stays_whole(rows):
    f = loaded(f"(double[{rows},3] a, double[{rows},3] b) => (y) {{ y = Gemm<transB = 1>(a, b) }}")
    close(f(X[:, None][:3], X[3:6]), X[:3, None] @ X[3:6].T)


@pytest.mark.parametrize("rows", [4, "n"])
def test_an_input_saved_with_one_row_does_not_vouch_for_the_others(rows):
    inputs, x = f"(double[{rows},3] x, double[1] t) => (y)", X[:6].reshape(2, 3, 3)
    close(loaded(inputs + "{ y = Mul(x, t) }")(x, X[6]), x * X[6, :, None])
    with pytest.raises(ValueError, match="rows may not be independent"):
        loaded(inputs + "{ s = Softmax<axis = 0>(x) y = Mul(s, t) }")(x, 1.0)


def with_rows(nodes, rows):
    return f"""(double[{rows},4] x) => (double[] y) <int64[1] zero = {{0}}, int64[1] one = {{1}},
        int64[1] two = {{2}}, int64[1] back = {{-1}}, int64[1] far = {{-99}},
        int64[3] cube = {{{rows}, 2, 2}}, int64[2] pairs = {{-1, 2}}, int64[2] full = {{{rows}, 4}},
        int64[2] turned = {{4, {rows}}}, int64[4] order = {{1, 0, 3, 2}}, int64 axis0 = {{0}},
        int64 axis1 = {{1}}, int64[4] pads = {{0, 1, 0, 2}}, double[4] v = {{1, 2, 3, 4}},
        double[4,4] m = {{1, 2, 3, 4, 5, 6, 7, 8, 9, 8, 7, 6, 5, 4, 3, 2}}> {{ {nodes} }}"""


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Add(x, v)",
        "y = Expand(v, full)",
        "y = ConstantOfShape<value = double[1] {2}>(full)",
        "e = Expand(v, full) y = Concat<axis = 1>(e, x)",
        "t = Transpose(x) p = MatMul(m, t) y = Transpose(p)",
        "c = Reshape(x, cube) y = MatMul(c, c)",
        "p = Reshape(x, pairs) s = Softmax<axis = 1>(p) y = Reshape(s, full)",
        "t = Transpose(x) f = Reshape(t, back) n = Neg(f) u = Reshape(n, turned) y = Transpose(u)",
        "y = ReduceSum<keepdims = 0>(x, one)",
        "y = CumSum(x, axis1)",
        "y = Pad(x, pads)",
        "y = Gather<axis = 1>(x, order)",
        "y, i = TopK(x, two)",
        "i = ArgMax<axis = 1>(x) y = Gather(m, i)",
        "i = ArgMax<axis = 1>(x) g = GatherElements<axis = 1>(x, i) n = Neg(g)"
        " y = ScatterElements<axis = 1>(x, i, n)",
    ],
)
def test_independent_rows_run_on_any_number(nodes):
    x = np.random.default_rng(1).normal(size=(7, 4))
    close(loaded(with_rows(nodes, 4))(x), in_runtime(parsed(with_rows(nodes, 7)), x)[0])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Add(x, m)",
        "c = Unsqueeze(v, one) y = Mul(x, c)",
        "y = Transpose(x)",
        "t = Transpose(x) y = Add(x, t)",
        "y = MatMul(m, x)",
        "t = Transpose(x) y = MatMul(x, t)",
        "y = Softmax<axis = 0>(x)",
        "y = CumSum(x, axis0)",
        "y = Gather(x, order)",
        "y = Slice(x, back, far, zero, back)",
        "y, i = TopK<axis = 0>(x, two)",
        "i = ArgMax<axis = 1, keepdims = 0>(x) y = Gather(x, i)",
        "t = Transpose(x) p = Reshape(t, cube) y = Reshape(p, full)",
        "y = ReduceSum<keepdims = 0>(x, zero)",
        "b = Greater(x, v) a = ReduceMin(b) n = Neg(x) y = Where(a, x, n)",
        "y = EyeLike(x)",
        "n = Neg(v) y = Add(v, n)",
    ],
)
def test_rows_that_depend_on_each_other_or_their_place_are_refused(nodes):
    f, x = loaded(with_rows(nodes, 4)), np.ones((8, 4))
    f(x[:4])
    with pytest.raises(ValueError, match="rows may not be independent"):
        f(x)


def test_a_check_holds_for_each_row():
    f = loaded("(int64[4] i) => (double[4] y) <double[2] t = {5, 6}> { y = Gather(t, i) }")
    assert f([1, 0, 1]).tolist() == [6, 5, 6]
    with pytest.raises(IndexError, match="7"):
        f([1, 0, 7])


def test_weights(backend):
    f = loaded(layer(1), backend)
    assert list(f.weights) == ["w", "b"]
    close(f(X, weights={"w": 2 * W}), law(X, 2 * W))
    close(lw.grad(lambda w: f(X, weights=w).sum())(f.weights)["w"], W_GRADIENT)
    inside = lw.jit(lambda x: f(x) * f.weights["w"][0, 0], backend=backend)
    for factor in (1, 3):
        f.weights["w"] = factor * W
        close(f(X), law(X, factor * W))
        close(inside(X), factor * law(X, factor * W))
    with pytest.raises(TypeError, match="'c', which is not among"):
        f(X, weights={"c": W})
    with pytest.raises(ValueError, match=r"'b' has the shape \(2,\), not \(1,\)"):
        f(X, weights={"b": B[:1]})


def test_an_update_under_a_wrong_name_is_refused():
    f = loaded(layer(1))
    close(f(X), law(X))
    f.weights.update(W=2 * W)
    with pytest.raises(TypeError, match="'W', which is not among"):
        f(X)
    del f.weights["W"], f.weights["w"]
    with pytest.raises(TypeError, match="lacks 'w'"):
        f(X)
    f.weights["w"] = 2 * W
    close(f(X), law(X, 2 * W))


def test_floats_that_decide_a_shape_are_no_weights():
    f = loaded("""(float[2] x) => (float[4] y) <float[1] scale = {2}, float gain = {3}> {
        wide = Resize(x, "", scale)
        y = Mul(wide, gain)
    }""")
    assert lw.grad(lambda w: f(np.float32([1, 2]), weights=w).sum())(f.weights) == {"gain": 6}


def test_large_tensors_stay_out_of_the_program():
    model = parsed("(int64 i) => (double y) { j = Gather(places, i) y = Gather(table, j) }")
    for name, array in {"table": np.arange(5000) / 2, "places": np.arange(5000)[::-1]}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    f = loopwise.onnx.load(model)
    assert f(1) == 2499
    assert f.explain(1).graph.splitlines()[0].count("[5000]") == 2


def test_pickling():
    f = loopwise.onnx.load(parsed(layer(1)))
    f.weights["w"] *= 2
    close(pickle.loads(pickle.dumps(f))(X), law(X, 2 * W))
    slope = pickle.loads(pickle.dumps(lw.jacobian(f.with_options(backend="numpy"))))
    close(slope(X[0]), (1 - law(X[0], 2 * W) ** 2)[:, None] * 2 * W.T)


def test_odd_names_become_parameters():
    names = ["input.1", "input_1", "0", "class", "weights", "x=exit()", "ﬁ", "self", "__debug__"]
    values = [onnx.helper.make_tensor_value_info(name, 11, []) for name in [*names, "sum"]]
    model = parsed("() => () {}")
    node = onnx.helper.make_node("Sum", names, ["sum"])
    model.graph.CopyFrom(onnx.helper.make_graph([node], "}{", values[:-1], values[-1:]))
    f = loopwise.onnx.load(model)
    *parameters, last = inspect.signature(f).parameters
    assert parameters[:6] == ["input_1", "input_1_", "input_0", "class_", "weights_", "x_exit__"]
    assert last == "weights" and f(**dict.fromkeys(parameters, 1.0)) == len(names)


def test_other_dtypes():
    f = loaded("(float[n] x, int8[n] i) => (float[n] y, int8[n] j) { y = Neg(x) j = Neg(i) }")
    y, j = f(np.array([0.1]), [100])
    assert (y.dtype, j.dtype, y[0], j[0]) == (np.float32, np.int8, np.float32(-0.1), -100)
    with pytest.raises(OverflowError, match="'i' holds 200, which is no int8"):
        f([1], [200])
    with pytest.raises(TypeError, match="'i' must be of int8"):
        f([1], [1.5])


def test_a_float32_model_can_run_in_float64():
    f = loaded(layer(1).replace("double", "float"))
    assert f(X).dtype == np.float32
    close(f.with_options(compute_dtype="float64")(X), law(X))


RESHAPING = "(double[n,3] x, int64[2] shape) => (double[] y) { y = Reshape(x, shape) }"


def test_an_input_that_decides_a_shape():
    f = loaded(RESHAPING)
    for shape in ([3, 7], np.int32([1, 21]), (21, 1), np.array([3, -1])):
        close(f(X, shape), X.reshape(shape))
    close(lw.jit(lambda x: f(x, [3, 7]) + f(x, [1, 21])[0, 0])(X), X.reshape(3, 7) + X[0, 0])
    with pytest.raises(NotImplementedError, match="Reshape: its input shape depends on data"):
        lw.vmap(f, (None, 0))(X, np.array([[3, 7], [7, 3]]))


def test_jax():
    jax = pytest.importorskip("jax")
    f = loopwise.onnx.load(parsed(layer(4)))
    with jax.enable_x64():
        gradient = jax.jit(jax.grad(lambda w: f(X, weights={"w": w}).sum()))(W)
        close(gradient, W_GRADIENT)
        close(jax.vmap(f.with_options(backend="jax"))(jax.numpy.asarray(X)), law(X))


def test_dask():
    array = pytest.importorskip("dask.array")
    close(loopwise.onnx.load(parsed(layer(1)))(array.from_array(X, (3, 3))).compute(), law(X))


def test_torch():
    torch = pytest.importorskip("torch")
    w = torch.tensor(W, requires_grad=True)
    loaded(layer(1), "torch")(torch.tensor(X), weights={"w": w}).sum().backward()
    close(w.grad, W_GRADIENT)
    f = loaded(RESHAPING, "native")
    for shape in [(3, 7), (21, 1)]:
        y = f(X, torch.tensor(shape))
        assert torch.is_tensor(y) and y.shape == shape


def test_a_network_saved_by_torch_with_a_batch_of_one():
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Flatten(), nn.Linear(4, 16), nn.GELU(), nn.Linear(16, 3), nn.Tanh()
    network = nn.Sequential(*layers).double().eval()
    x = torch.randn(100_000, 2, 2, dtype=torch.float64)
    with warnings.catch_warnings(action="ignore"):
        f = loopwise.onnx.load(torch.onnx.export(network, (x[:1],), verbose=False).model_proto)
    close(f(x), network(x).detach().numpy())
    wanted = [torch.autograd.functional.jacobian(network, x[[n]])[0, :, 0] for n in (0, -1)]
    close(lw.vmap(lw.jacobian(f))(x)[[0, -1]], torch.stack(wanted).numpy())
