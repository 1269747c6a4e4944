"""What an exported model takes, holds and gives."""

import functools
import os
from typing import NamedTuple

import numpy as np
import pytest

import loopwise as lw
from loopwise import random
from loopwise.solve import fixed_point

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from loopwise.onnx import export, load  # noqa: E402
from loopwise.onnx._export import models  # noqa: E402
from onnx_bridge.exporting import assert_agrees, exported, in_onnxruntime, operators  # noqa: E402

RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.normal(size=(20, 16))


class Pair(NamedTuple):
    low: float
    high: float


def shapes(infos):
    return [
        (x.name, [size.dim_param or size.dim_value for size in x.type.tensor_type.shape.dim])
        for x in infos
    ]


@lw.elementwise(static="power")
def scaled(x, limits, power, shift=0.5, *, law):
    y = law["slope"] * min(max(x, limits.low), limits.high) ** power + law["table"][1] + shift
    return {"y": y, "label": "text", "range": Pair(x, 1.0)}


def test_examples_become_named_inputs_unless_static():
    law = {"slope": 2.0, "table": np.arange(3.0)}
    model = export(scaled, np.ones(1), Pair(0.0, np.float64(3)), 2, law=law)
    assert shapes(model.graph.input) == [
        ("x", ["batch"]),
        ("limits.low", []),
        ("limits.high", []),
        ("law.slope", []),
        ("law.table", [3]),
    ]
    names = "result.y", "result.range.low", "result.range.high"
    assert shapes(model.graph.output) == [(name, ["batch"]) for name in names]
    assert [each.name for each in model.graph.initializer] == ["shift"]
    y, low, high = in_onnxruntime(model)([-5.0, 3.0, 9.0], 1.0, 4.0, 10.0, [0.0, 100.0, 0.0])
    assert (y.tolist(), low.tolist(), high.tolist()) == ([110.5, 190.5, 260.5], [-5, 3, 9], [1] * 3)


def test_what_is_bound_or_read_from_outside_is_held_by_name():
    offsets = {"first": np.arange(20.0)}

    class Layer:
        gain = np.array([3.0])

        @lw.blockwise("(n)", shared="params")
        def apply(self, params, x):
            return self.gain[0] * (MATRIX @ x) + offsets["first"] + params["bias"]

    model = export(functools.partial(Layer().apply, {"bias": np.ones(20)}), np.ones((1, 16)))
    assert shapes(model.graph.input) == [("x", ["batch", 16])]
    held = {each.name for each in model.graph.initializer}
    assert held == {"MATRIX", "offsets.first", "params.bias", "self.gain"}
    x = RANDOM.normal(size=(7, 16))
    np.testing.assert_allclose(in_onnxruntime(model)(x)[0], 3 * x @ MATRIX.T + np.arange(1, 21))
    assert operators(model.graph).count("MatMul") == 1
    assert not {"Expand", "Loop", "Tile"} & {*operators(model.graph)}


def test_names_never_clash():
    model = export(lw.elementwise(lambda result, seed: result + seed + random.uniform()), 1.0, 2.0)
    names = [each.name for each in (*model.graph.input, *model.graph.output)]
    assert names == ["result", "seed", "seed_", "result_"]


def test_batches_broadcast_at_every_size():
    run = exported(
        lw.blockwise("(n),(),()")(lambda v, a, b: v * a + b), np.ones((1, 1, 2)), [1.0], 2
    )
    for first, second in [((4, 1), 3), ((4, 3), 1), ((1, 1), 1), ((0, 1), 3), ((2, 1), 0)]:
        v, a = RANDOM.normal(size=(*first, 2)), RANDOM.normal(size=second)
        np.testing.assert_array_equal(run(v, a, 5)[0], v * a[:, None] + 5, strict=True)
    for first, second in [((2, 3), 4), ((2, 0), 3), ((2, 3), 0)]:
        with pytest.raises(Exception, match="Expand"):
            run(np.ones((*first, 2)), np.ones(second), 5)


def test_vmap_keeps_its_axes():
    def products(v, scale, w):
        above = 0.0
        while above <= scale:
            above += 1
        return v[:, None] * w * scale, above

    mapped = lw.vmap(products, (1, None, 0), (-1, None))
    model = export(mapped, np.ones((2, 1)), 2.0, np.ones((1, 3)))
    assert shapes(model.graph.input) == [("v", [2, "batch"]), ("scale", []), ("w", ["batch", 3])]
    assert shapes(model.graph.output) == [("result.0", [2, 3, "batch"]), ("result.1", [])]
    run = in_onnxruntime(model)
    for size in (0, 5):
        v, w = RANDOM.normal(size=(2, size)), RANDOM.normal(size=(size, 3))
        outer, same = run(v, 4.0, w)
        np.testing.assert_array_equal(outer, v[:, None] * w.T * 4, strict=True)
        assert same == 5
    with pytest.raises(Exception, match="Reshape"):
        run(np.ones((2, 4)), 4.0, np.ones((1, 3)))
    with pytest.raises(lw.TraceError, match="None in out_axes"):
        export(lw.vmap(lambda x: x, 0, None), np.ones(2))


def test_attempt_tells_a_failure_from_a_zero():
    run = exported(lw.elementwise(lambda i: [0, 5][i]).attempt, [0])
    assert [each.tolist() for each in run([0, 1, 2])] == [[0, 5, 0], [True, True, False]]


def test_plain_functions_have_the_shapes_of_their_examples():
    def head(x, count):
        return x[:count].sum()

    model = export(lw.grad(head), np.ones(4), count=3)
    assert shapes(model.graph.input) == [("x", [4])]
    assert in_onnxruntime(model)(np.ones(4))[0].tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("dtype", [bool, "i1", "u2", "u8", "f2", "f4"])
def test_dtypes_are_kept(dtype):
    @lw.blockwise("(n),()")
    def moved(v, k):
        w = v[::-1].copy()
        w[k] = v[0]
        return w, v[k]

    v = RANDOM.integers(0, 100, (4, 3)).astype(dtype)
    assert_agrees(moved, (v, np.array([0, 2, 3, -1])), (v[:0], np.arange(0)))


def test_draws_take_a_key_or_a_seed():
    @lw.elementwise
    def noisy(x, *, key=None):
        return x + random.uniform(key=key)

    key = random.key(3)
    np.testing.assert_array_equal(
        exported(noisy, [0.0], key=key)([1.0], key)[0], noisy([1.0], key=key)
    )
    run = exported(noisy, [0.0])
    first, again, other = (run(np.zeros(400), seed)[0] for seed in (1, 1, 2))
    assert (first == again).all() and len({*first, *other}) == 800
    assert 0.45 < first.mean() < 0.55


@pytest.mark.parametrize("library", ["torch", "jax.numpy", "dask.array"])
def test_examples_and_weights_may_be_any_librarys(library):
    module = pytest.importorskip(library)
    weights, example = module.asarray(np.float32([1, 2])), module.asarray(np.ones((1, 2), "f4"))
    if library == "torch":
        weights.requires_grad_()
    run = exported(lw.blockwise("(n)")(lambda v: (v * weights).sum()), example)
    np.testing.assert_array_equal(
        run(np.float32([[1, 1], [0, 3]]))[0], np.float32([3, 6]), strict=True
    )


def test_extracted_network_runs_on_any_batch():
    torch = pytest.importorskip("torch")
    from loopwise.torch import extract

    torch.manual_seed(0)
    layers = torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2)
    network = torch.nn.Sequential(*layers).double()
    params, apply = extract(network)
    bound, x = functools.partial(apply, params), RANDOM.normal(size=(100_000, 3))
    expected = network(torch.from_numpy(x)).detach().numpy()
    slopes = torch.func.jacrev(network)(torch.from_numpy(x[0])).detach().numpy()
    np.testing.assert_allclose(exported(lw.vmap(bound), x[:1])(x)[0], expected, atol=1e-14)
    np.testing.assert_allclose(exported(lw.vmap(lw.jacobian(bound)), x[:1])(x)[0][0], slopes)
    model = export(bound, x[:1])
    assert {each.name for each in model.graph.initializer} == {f"params.{name}" for name in params}
    loaded = load(model).with_options(backend="numpy")
    np.testing.assert_allclose(loaded(x), expected, atol=1e-14)
    np.testing.assert_allclose(lw.jacobian(loaded)(x[:1])[0, :, 0], slopes)


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch):
    path, function = tmp_path / "law.onnx", lw.blockwise("(n)")(lambda x: MATRIX @ x)
    model = export(function, np.ones(16), path=str(path))
    monkeypatch.setattr(models, "MOST_BYTES", MATRIX.nbytes)
    with pytest.raises(ValueError, match="limit is 2 GB; pass its large arrays as arguments"):
        export(function, np.ones(16), path=path)
    monkeypatch.undo()
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match="folder"):
        export(function, np.ones(16), path=tmp_path / "folder")
    assert onnx.load(path) == model == export(function, np.ones(16))
    assert sorted(each.name for each in tmp_path.iterdir()) == ["folder", "law.onnx"]


def test_refusals():
    with pytest.raises(TypeError, match="needs a function"):
        export(3, 1.0)
    with pytest.raises(TypeError, match="needs an output"):
        export(lambda x: None, 1.0)
    with pytest.raises(TypeError, match="no 'out'"):
        export(lw.elementwise(lambda x: x), np.ones(1), out=np.ones(1))


def slopes_after_load(function, x):
    """The gradient of the results' sum, and their change along ones, at each row."""
    loaded = load(export(function, x[0]))
    with lw.Environment(backend="numpy"):
        gradients = lw.vmap(lw.grad(lambda row: np.sum(loaded(row))))(x)
        return gradients, lw.vmap(lambda row: lw.jvp(loaded, (row,), (row * 0 + 1,))[1])(x)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_stop_gradient_survives_loading(dtype):
    x = np.array([-2, 0.5, 3], dtype)
    for slopes in slopes_after_load(lw.elementwise(lambda x: x * lw.stop_gradient(x)), x):
        np.testing.assert_array_equal(slopes, x)


def test_a_saved_gradient_has_its_slope_where_it_is_zero():
    stress = lw.grad(lw.elementwise(lambda x: np.exp(x * x)))
    for slopes in slopes_after_load(stress, np.array([0.0, 1.0])):
        np.testing.assert_allclose(slopes, [2, 6 * np.e])
    stress = lw.grad(lw.blockwise("(n)")(lambda v: np.sum(np.tanh(MATRIX @ v) ** 2)))
    for slopes in slopes_after_load(stress, np.zeros((1, 16))):
        np.testing.assert_allclose(slopes[0], 2 * (MATRIX.T @ MATRIX).sum(0))


def test_a_value_whose_rule_is_lost_keeps_the_slope_of_its_steps():
    root = lw.elementwise(lambda a: fixed_point(lambda x: (x + a / x) / 2, 1.0).x)
    for slopes in slopes_after_load(root, np.array([4.0])):
        np.testing.assert_allclose(slopes, [0.25])
    inverse = lw.blockwise("(n)")(lambda v: np.linalg.pinv(v[None])[0, 0])
    for slopes in slopes_after_load(inverse, np.array([[2.0]])):
        np.testing.assert_allclose(slopes, -0.25)


def test_a_failed_element_has_no_slope_after_loading():
    @lw.elementwise
    def square(x):
        assert x > 0
        return x * x

    for slopes in slopes_after_load(square, np.array([3.0, -1.0])):
        np.testing.assert_array_equal(slopes, [6, np.nan])


def test_a_loaded_model_can_be_widened():
    gain = np.array([3], "f4")
    function = lw.elementwise(lambda x: lw.stop_gradient(x) * gain[0] + np.trunc(x))
    loaded = load(export(function, np.float32(1)))
    assert loaded.with_options(compute_dtype="float64", backend="numpy")(-1.1) == -1.1 * 3 - 1


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and modes")
def test_saving_respects_what_is_at_the_path(tmp_path):
    save = functools.partial(export, lw.elementwise(lambda x: x), 1.0)
    (tmp_path / "private").touch(0o600)
    save(path=tmp_path / "private")
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        save(path=tmp_path / "pipe")
    with pytest.raises(FileNotFoundError, match=r"law\.onnx, as there is no folder"):
        save(path=tmp_path / "missing" / "law.onnx")
