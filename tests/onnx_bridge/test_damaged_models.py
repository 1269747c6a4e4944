"""Models that are damaged, hostile or unsupported are refused when they are loaded."""

import itertools

import numpy as np
import onnx
import pytest

from loopwise.onnx import load
from onnx_bridge.models import parsed

SCALING = "(float[2] x) => (float[2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }"
HEADER = '<domain: "own", opset_import: ["": 20, "own": 1]>'


def with_nodes(nodes, functions="", opset=20):
    return parsed(f"(float[2] x) => (float[2] y) {{ {nodes} }} {functions}", opset)


def test_every_truncation():
    data = with_nodes("y = own.f(x)", f"{HEADER} f (a) => (b) {{ b = Neg(a) }}").SerializeToString()
    for length in range(len(data)):
        with pytest.raises((ValueError, NotImplementedError), match=r"truncated|opset"):
            load(data[:length])


def chain(length, body):
    functions = [f"{HEADER} f{n} (a) => (b) {{ {body.format(n + 1)} }}" for n in range(length)]
    return " ".join([*functions, f"{HEADER} f{length} (a) => (b) {{ b = Neg(a) }}"])


@pytest.mark.parametrize(
    ("nodes", "functions", "problem"),
    [
        ("y = Add(x, z) z = Neg(y)", "", "cyclic"),
        ("y = Add(x, y)", "", "cyclic"),
        (
            "y = If(x) <then_branch = a () => (r) { r = Neg(y) }, else_branch = b () => (x) {}>",
            "",
            "cyclic",
        ),
        ("y = own.f0(x)", chain(2, "b = own.f1(a)"), "'f1' calls itself"),
        ("y = own.f0(x)", chain(25, "c = own.f{0}(a) b = own.f{0}(c)"), "multiply its nodes"),
        ("y = own.f0(x)", chain(2000, "b = own.f{0}(a)"), "more than 32 deep"),
        ("y = Add(x, z)", "", "'z', which nothing defines"),
        ("y = Neg(x) y = Abs(x)", "", "defines 'y' twice"),
        ("y = Neg(x, x)", "", "Neg cannot have 2 inputs"),
        ('y = Add(x, "")', "", "Add lacks its input B"),
        ("y = Cast(x)", "", "Cast lacks its attribute to"),
        ("y = Softmax<axis = 0.5>(x)", "", "Softmax needs axis as int"),
    ],
    ids=itertools.count(),
)
def test_invalid_graphs(nodes, functions, problem):
    with pytest.raises(ValueError, match=problem):
        load(with_nodes(nodes, functions))


def test_deep_nesting():
    model = with_nodes("y = Neg(x)")
    graph = model.graph
    for _ in range(200):
        graph = graph.node.add().attribute.add().g
    graph.name = "innermost"
    with pytest.raises(ValueError, match="nested too deeply"):
        load(model)


def test_nodes_need_not_be_in_order():
    assert load(with_nodes("y = Add(x, z) z = Abs(x)"))([-1, 2]).tolist() == [0, 4]


@pytest.mark.parametrize(
    ("nodes", "opset", "problem"),
    [
        ("y = RegexFullMatch(x)", 20, "not supported: RegexFullMatch"),
        ("y = own.Mystery(x)", 20, "'own.Mystery' is unknown"),
        ("y = Gelu(x)", 19, "'Gelu' is unknown in opset 19"),
        ("y = Neg<fast = 1>(x)", 20, "Neg: the attribute 'fast' is unknown"),
        ("y = Neg(x)", 999, "Neg: opset 999 is newer"),
        ("y = Upsample(x, x)", 9, "Upsample of opset 9 cannot be converted"),
        ("y = Add(x, x)", 6, "Add of opset 6 cannot be converted"),
        ('y = Constant<value = string {"a"}>()', 20, "Constant: tensors of string"),
    ],
)
def test_unsupported_models(nodes, opset, problem):
    with pytest.raises(NotImplementedError, match=problem):
        load(with_nodes(nodes, opset=opset))


@pytest.mark.parametrize("dims", [[3], [1], [], [-1], [2**40, 2**40], [2**62, 4]])
@pytest.mark.parametrize("is_raw", [False, True])
def test_a_tensor_of_another_size_than_declared(dims, is_raw):
    tensor = (model := parsed(SCALING)).graph.initializer[0]
    if is_raw:
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32([2, 3]), "w"))
    tensor.dims[:] = dims
    with pytest.raises(ValueError, match="the tensor 'w'"):
        load(model)


@pytest.fixture
def saved(tmp_path):
    """Saves a model whose weight is external, beside such data and below some more."""
    (folder := tmp_path / "model").mkdir()
    for each in (tmp_path, folder):
        (each / "w.bin").write_bytes(np.float32([1, 2, 3]).tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    (folder / "up").symlink_to(tmp_path)

    def save(**fields):
        tensor = (model := parsed(SCALING)).graph.initializer[0]
        tensor.ClearField("float_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in ({"location": "w.bin"} | fields).items():
            tensor.external_data.add(key=key, value=str(value).replace("OUTSIDE", str(tmp_path)))
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return folder / "model.onnx"

    return save


def test_external_data(saved):
    path = saved(location="./w.bin", offset=4, length=8)
    assert load(path)([1, 10]).tolist() == [2, 30]
    with pytest.raises(ValueError, match="load the model by its path"):
        load(path.read_bytes())


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"location": "../w.bin"}, "outside the model's folder"),
        ({"location": "..\\w.bin"}, "outside the model's folder"),
        ({"location": "OUTSIDE/w.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "up/w.bin"}, "outside the model's folder"),
        ({"location": "missing.bin"}, "is not a file"),
        ({"location": ""}, "is not a file"),
        ({"offset": -4}, "at the offset -4"),
        ({"offset": 8}, "at the offset 8"),
        ({"offset": "start"}, "no integer"),
        ({"length": 2**60}, "its shape needs 8"),
    ],
)
def test_bad_external_data(saved, fields, problem):
    with pytest.raises(ValueError, match=problem):
        load(saved(**fields))
