"""The corners of the layers that ONNX's node cases lack, against onnxruntime and torch."""

import io
import warnings

import numpy as np
import onnxruntime
import pytest

import loopwise as lw
import loopwise.onnx
from onnx_bridge.models import one_node

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _without_compiling():
    with lw.Environment(backend="numpy"):
        yield


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def small(*shape, dtype=np.uint8):
    return RANDOM.integers(0, 120, shape).astype(dtype)


def single(op, inputs, fixed=(), outputs=1, opset=23, **attributes):
    """A model of one node, whose `fixed` inputs come last and are constants."""
    return one_node(op, [*inputs, *fixed], opset, outputs, attributes, len(inputs))[0]


def listed(results):
    return results if isinstance(results, tuple | list) else [results]


def case(op, *inputs, **options):
    return pytest.param(op, inputs, options, id=op)


def recurrent(op, gates, outputs, *last, **options):
    weights = floats(2, 3 * gates, 2), floats(2, 3 * gates, 3) / 2, floats(2, 6 * gates)
    fixed = np.int32([4, 0, 2]), floats(2, 3, 3), *last
    options |= {"direction": "bidirectional", "hidden_size": 3}
    return case(op, floats(4, 3, 2), *weights, fixed=fixed, outputs=outputs, **options)


IMAGE = floats(2, 4, 5, 6)
WINDOW = {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [1, 0, 0, 2], "ceil_mode": 1}
SIZES = None, None, [2, 4, 3, 11]
SMOOTH = [
    case("Conv", IMAGE, floats(6, 2, 2, 3), floats(6), group=2, auto_pad="SAME_LOWER"),
    case("ConvTranspose", IMAGE, floats(4, 1, 3, 3), group=2, strides=[2, 1], output_shape=[10, 5]),
    case("DeformConv", IMAGE, floats(2, 2, 2, 3), floats(2, 24, 4, 4), group=2, offset_group=2),
    case("MaxPool", IMAGE, outputs=2, dilations=[2, 1], storage_order=1, **WINDOW),
    case("AveragePool", IMAGE, count_include_pad=1, **WINDOW),
    case("LpPool", IMAGE, p=3, **WINDOW),
    case("Pad", IMAGE, fixed=[[2, -1, -1, 3], None, [-1, 2]], mode="reflect"),
    case("Resize", IMAGE, fixed=SIZES, mode="cubic", antialias=1),
    case("Resize", IMAGE, fixed=SIZES, nearest_mode="round_prefer_ceil"),
    case("GridSample", IMAGE, floats(2, 2, 3, 2), padding_mode="reflection"),
    case("LRN", IMAGE, size=3, alpha=0.5),
    case("LogSoftmax", np.float32([[1, 1, 0], [0, 2, 1]])),
    case("LpNormalization", IMAGE, axis=0),
    case("RMSNormalization", IMAGE, floats(6), axis=2),
    case("GroupNormalization", IMAGE, floats(4), floats(4), num_groups=2),
    case("SoftmaxCrossEntropyLoss", floats(3, 4), fixed=[[1, -1, 3], floats(4)], ignore_index=-1),
    case("Attention", IMAGE, IMAGE[:, :2], IMAGE[:, 2:], fixed=[np.tri(5, k=-1, dtype=bool)]),
    case("STFT", floats(2, 12, 1), fixed=[3, floats(5)]),
    recurrent("RNN", 1, 2, activations=["Tanh", "Softsign"], clip=0.7),
    recurrent("GRU", 3, 2, activations=["HardSigmoid", "Elu"] * 2, activation_alpha=[0.1, 2.0] * 2),
    recurrent("GRU", 3, 2, linear_before_reset=1),
    recurrent("LSTM", 4, 3, floats(2, 3, 3), floats(2, 9), input_forget=1),
]
SCALED = np.float32(0.02), small()
STEPPED = [
    case("MaxPool", small(1, 2, 4, 5, dtype=np.int8) - 120, outputs=2, **WINDOW),
    case(
        "GridSample",
        IMAGE,
        np.round(floats(2, 5, 5, 2) * 6) / 2,
        mode="nearest",
        padding_mode="reflection",
    ),
    case("QuantizeLinear", 90 * floats(3, 5), floats(3, 3) ** 2, small(3, 3), block_size=2),
    case("QLinearMatMul", small(2, 3, 4), fixed=[*SCALED, small(4, 5), *SCALED, *SCALED]),
    case(
        "QLinearConv",
        small(1, 2, 4, 4),
        fixed=[
            *SCALED,
            small(3, 2, 2, 2),
            floats(3) ** 2 / 99,
            small(),
            *SCALED,
            np.int32([9] * 3),
        ],
        pads=[1, 0, 0, 1],
    ),
]


@pytest.mark.parametrize(("op", "inputs", "options"), SMOOTH + STEPPED)
def test_a_layer_agrees_with_onnxruntime(op, inputs, options):
    model = single(op, inputs, **options)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    wanted = session.run(None, {f"x{n}": x for n, x in enumerate(inputs)})
    for got, own in zip(listed(loopwise.onnx.load(model)(*inputs)), wanted, strict=True):
        np.testing.assert_allclose(got, own, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(("op", "inputs", "options"), SMOOTH)
def test_a_layer_has_the_slope_of_its_differences(op, inputs, options):
    def widened(x):
        return x.astype(float) if getattr(x, "dtype", None) == np.float32 else x

    inputs = [widened(x) for x in inputs]
    fixed = [widened(x) for x in options.get("fixed", ())]
    layer = loopwise.onnx.load(single(op, inputs, **options | {"fixed": fixed, "outputs": 1}))
    y, pull_back = lw.vjp(layer, *inputs)
    weights, *ways = (RANDOM.standard_normal(np.shape(x)) for x in (y, *inputs))
    ahead, behind = (
        layer(*(x + step * way for x, way in zip(inputs, ways, strict=True)))
        for step in (1e-7, -1e-7)
    )
    slope = sum(map(np.vdot, pull_back(weights), ways))
    assert slope == pytest.approx(np.vdot(ahead - behind, weights) / 2e-7, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        case("Conv", IMAGE, floats(2, 3, 2, 2)),
        case("Conv", IMAGE, floats(2, 4, 2, 2), floats(1)),
        case("MaxPool", IMAGE, kernel_shape=[9, 9]),
        case("MaxUnpool", floats(1, 1, 2), np.int64([[[0, -1]]]), kernel_shape=[2]),
        case("Pad", IMAGE, fixed=[[0, 0, -9, 0, 0, 0, 0, 0]]),
        case("Resize", IMAGE, fixed=SIZES, mode="area"),
        case("Dropout", IMAGE, fixed=[np.float32(0.5), True]),
        case(
            "GRU",
            floats(1, 3, 2),
            floats(1, 3, 2),
            floats(1, 3, 1),
            fixed=[None, np.int32([2] * 3)],
        ),
    ],
)
def test_what_has_no_right_answer_is_an_error_that_names_the_layer(op, inputs, options):
    with pytest.raises((ValueError, IndexError, NotImplementedError, lw.TraceError), match=op):
        loopwise.onnx.load(single(op, inputs, **options))(*inputs)


@pytest.mark.parametrize("kind", ["convolutional", "recurrent", "transformer"])
def test_a_network_saved_by_torch_has_its_values_and_gradients(kind):
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)
    if kind == "convolutional":
        layers = nn.Conv1d(5, 4, 3, padding=1), nn.BatchNorm1d(4), nn.MaxPool1d(3, ceil_mode=True)
        network = nn.Sequential(*layers, nn.Upsample(scale_factor=1.5, mode="linear"))
    elif kind == "recurrent":
        network = nn.LSTM(8, 3, bidirectional=True)
    else:
        network = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16))
    x, saved = torch.randn(2, 5, 8, requires_grad=True), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the newer exporter takes many seconds
        torch.onnx.export(network.eval(), (x,), saved, dynamo=False)
    loaded = loopwise.onnx.load(saved.getvalue())
    wanted = listed(network(x))[0]
    got, pull_back = lw.vjp(lambda x: listed(loaded(x))[0], x.detach().numpy())
    wanted.backward(weights := torch.randn_like(wanted))
    np.testing.assert_allclose(got, wanted.detach(), atol=1e-5)
    np.testing.assert_allclose(pull_back(weights.numpy())[0], x.grad, atol=1e-5)
