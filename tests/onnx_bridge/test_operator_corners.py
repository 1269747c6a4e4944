"""Corners of single operators that ONNX's node cases lack, against onnxruntime and by hand."""

import numpy as np
import onnx
import onnxruntime
import pytest

import loopwise as lw
import loopwise.onnx
from loopwise import xp
from onnx_bridge.models import one_node

INF, NAN, LARGEST = np.inf, np.nan, 2**63 - 1


def f(*numbers):
    return np.float32(numbers[0] if len(numbers) == 1 else numbers)


def i(*numbers):
    return np.int64(numbers[0] if len(numbers) == 1 else numbers)


GRID = np.float32([[3, -1, 4, 1], [-5, 9, 2, 9], [5, 3, -5, 8]])
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 7
WHOLE = GRID.astype(np.int32)
EMPTY = np.zeros((2, 0), np.float32)
EDGES = f(-INF, -200, -3, -0.5, 0, 0.5, 3, 200, INF, NAN)


def case(op, *inputs, opset=21, outputs=1, **attributes):
    return op, inputs, opset, outputs, attributes


def run(spec, fed=None, backend="numpy"):
    model, feeds = one_node(*spec, fed)
    with lw.Environment(backend=backend):
        results = loopwise.onnx.load(model)(*feeds.values())
    return results if isinstance(results, tuple) else (results,)


def assert_same(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=2e-6, atol=1e-7)
    else:
        np.testing.assert_array_equal(found, expected)


REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod SumSquare".split()
ACTIVATIONS = "Relu Sigmoid Softplus LeakyRelu Elu Selu HardSigmoid ThresholdedRelu".split()
AS_ONNXRUNTIME = [
    case("Div", i(-7, 7, -7, LARGEST, -LARGEST - 1), i(2, -2, -2, 3, 7)),
    case("Div", f(1), f(0)),
    case("Add", np.uint8(200), np.uint8(100)),
    case("Mod", np.int8([-7, 7, -128]), np.int8([2, -2, 3])),
    case("Mod", np.int32([-7, 7]), np.int32([2, -2]), fmod=1),
    case("Pow", i(2, -1, -1, 1, 3), i(-1, -3, -2, -5, 20)),
    case("Pow", np.int32([2, 9, 10]), f(0.5, 0.5, -1)),
    case("Pow", f(-1, -2), i(2**24 + 1, 3)),
    case("Pow", f(-1, -2, 0), i(3)),
    case("Pow", f(2), np.float64(0.5)),
    case("Mean", f(1), GRID, GRID[0]),
    case("Max", f(1, NAN, 3), f(NAN, 2, 1)),
    case("Clip", GRID, f(5), f(2)),
    case("Clip", WHOLE, None, np.int32(2)),
    case("IsInf", EDGES, detect_positive=0),
    case("Cast", EDGES, to=onnx.TensorProto.BOOL),
    case("Cast", f(-1.9, 1.9), to=onnx.TensorProto.INT8, opset=13),
    case("Cast", i(-1, 300), to=onnx.TensorProto.UINT8),
    case("Shrink", WHOLE, bias=1.5, lambd=2.5),
    *(case(op, EDGES[:-1]) for op in ACTIVATIONS),
    case("Celu", EDGES[2:-3], alpha=-2.0),
    case("ConstantOfShape", i([])),
    case("Range", i(5), i(-4), i(-3)),
    case("Range", i(5), i(4), i(3)),
    case("Range", f(0), f(1), f(0.3)),
    case("EyeLike", WHOLE, k=-1),
    case("OneHot", i(-4, -3, 0, 3), i(3), f(2, 5), axis=0),
    case("Shape", f(1)),
    case("Shape", CUBE, start=-9, end=-1),
    case("Reshape", f([1]), i([])),
    case("Reshape", CUBE, i(0, -1), opset=13),
    case("Reshape", EMPTY, i(0, 5), allowzero=1),
    case("Flatten", f(1), axis=0),
    case("Squeeze", f([[1]])),
    case("Unsqueeze", f(1), i(-1, 0)),
    case("Transpose", f(1)),
    case("Expand", GRID, i(0, 1, 1)),
    case("Tile", GRID, i(0, 2)),
    case("Concat", EMPTY, GRID[:2], axis=-1),
    case("Split", GRID, axis=-1, outputs=2, opset=13),
    case("Split", GRID, i(0, 3), outputs=2),
    case("Slice", GRID, i([-9]), i([-LARGEST - 1]), i([1]), i([-1])),
    case("Slice", GRID, i(LARGEST, 1), i(-9, LARGEST), None, i(-2, 100)),
    case("Slice", GRID, i([2]), i([1])),
    case("Trilu", CUBE, i(-1), upper=0),
    case("Gather", GRID[0], i(-1)),
    case("Gather", GRID, i([]), axis=-1),
    case("GatherElements", GRID, i([[-1, 0], [2, -4]]), axis=1),
    case("GatherND", GRID, i(-1, 2)),
    case("GatherND", CUBE, i([[[-1], [0]], [[1], [1]]]), batch_dims=1),
    *(
        case("ScatterElements", WHOLE, i([[-1, 3, 0]]), np.int32([[2, 7, -3]]), axis=1, reduction=r)
        for r in ("add", "mul", "max", "min")
    ),
    case("ScatterND", GRID, i(-1, 2), f(7), opset=13),
    case("ScatterND", GRID, i(-1, 2), f(7), reduction="mul"),
    case("ScatterND", GRID, i([[0], [-3]]), GRID[1:], reduction="max"),
    case("ReverseSequence", CUBE, i(0, 2), batch_axis=0, time_axis=1),
    *(case(f"Reduce{op}", abs(CUBE) / 9, axes=[-1, 0], keepdims=0, opset=13) for op in REDUCTIONS),
    *(case(f"Reduce{op}", f(2)) for op in REDUCTIONS),
    *(case(f"Reduce{op}", WHOLE, i([0])) for op in ("L1", "L2", "Mean", "Prod", "Sum")),
    case("ReduceMean", -WHOLE, i([1])),
    case("ArgMin", GRID.T, axis=-2, select_last_index=1, keepdims=0),
    case("ArgMax", GRID[1], select_last_index=1, keepdims=0),
    case("CumSum", WHOLE, np.int32(-1), exclusive=1, reverse=1),
    case("CumSum", EMPTY, i(1), exclusive=1),
    case("TopK", GRID, i([3]), outputs=2),
    case("TopK", i(-LARGEST - 1, 4, 4, LARGEST), i([3]), outputs=2, largest=0),
    case("TopK", GRID, i([0]), outputs=2, axis=0),
    case("Unique", GRID, outputs=4, sorted=0),
    case("MatMul", WHOLE[0], WHOLE[1]),
    case("MatMul", EMPTY, EMPTY.T),
    case("Gemm", GRID, GRID, f(NAN), transB=1, beta=0.0),
    case("Gemm", GRID, GRID, GRID[:1].T, transA=1, alpha=0.5, beta=2.0),
    case("Einsum", WHOLE, WHOLE.T, equation="b A, A a"),
    case("Einsum", f(2), f(3), equation=",->"),
    case("Det", GRID[:, :3]),
]


def name_of(value):
    return value[0] if isinstance(value, tuple) else ""


@pytest.mark.parametrize("spec", AS_ONNXRUNTIME, ids=name_of)
def test_agrees_with_onnxruntime(spec):
    model, feeds = one_node(*spec)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    for fed in (0, None):
        for pair in zip(run(spec, fed), expected, strict=True):
            assert_same(*pair)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (case("Mod", f(-0.0, 1, -1, 5), f(2, -INF, -INF, -3), opset=28), f(0, -INF, -1, -1)),
        (
            case(
                "BitShift", np.int8([-8, -8, 8]), np.int8([-1, 9, 8]), direction="RIGHT", opset=28
            ),
            np.int8([-1, -1, 0]),
        ),
        (case("Pow", i(3, -1), np.uint64([39, 2**64 - 1])), i(3**39, -1)),
        (case("BitCast", f(-2), to=onnx.TensorProto.INT32, opset=26), np.int32(-(2**30))),
        (case("Relu", f(NAN, -1)), f(NAN, 0)),
        (case("ReduceMax", EMPTY.astype(np.int8), i([1]), keepdims=0), np.int8([-128, -128])),
        (case("ReduceMin", EMPTY.astype(np.uint64), keepdims=0), np.uint64(2**64 - 1)),
        (case("ReduceL2", f(-3, 4), noop_with_empty_axes=1), f(3, 4)),
        (case("ReduceLogSumExp", f([[-INF, -INF], [INF, 1]]), i([1]), keepdims=0), f(-INF, INF)),
        (case("Gemm", i([[2**60 + 1]]), i([[1]]), i(1), alpha=2.0), i([[2**61 + 3]])),
        (case("Gemm", f(1, 2), f([[3], [4]]), transA=1, opset=29), f([11])),
        (case("ScatterND", f(1, 2), i([[]]), f([[3, 4]]), reduction="add", opset=29), f(4, 6)),
        (
            case(
                "ScatterND",
                i(LARGEST, -1),
                i([0], [1]),
                i(LARGEST - 3, -2),
                reduction="mean",
                opset=29,
            ),
            i(LARGEST - 2, -2),
        ),
        (case("NonZero", f(1)), np.zeros((0, 1), np.int64)),
    ],
    ids=name_of,
)
def test_follows_the_specification(spec, expected):
    for fed in (0, None):
        assert_same(run(spec, fed)[0], expected)


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        (case("Div", i(1, 2), i(1, 0)), ZeroDivisionError),
        (case("Mod", i(1), i(0)), ZeroDivisionError),
        (case("Gather", GRID, i(0, 3)), IndexError),
        (case("GatherElements", GRID, i([[-4]])), IndexError),
        (case("GatherND", GRID, i(0, 4)), IndexError),
        (case("ScatterND", GRID, i([[3, 0]]), f([1]), reduction="mul"), IndexError),
        (case("ScatterElements", GRID, i([[3]]), f([[1]])), IndexError),
        (case("ReverseSequence", GRID, i(1, 1, 4, 1)), IndexError),
        (case("TensorScatter", CUBE, CUBE[:, :2], i(0, 2), opset=24), IndexError),
        (case("Reshape", GRID, i(-2, 6)), ValueError),
        (case("Split", GRID, i(1, 1), outputs=2), ValueError),
        (case("Slice", GRID, i([0]), i([1]), i([0]), i([0])), ValueError),
        (case("Tile", GRID, i([2])), ValueError),
        (case("TopK", GRID, i([5]), outputs=2), ValueError),
    ],
    ids=name_of,
)
def test_bad_operands_are_errors(spec, error):
    with pytest.raises(error):
        run(spec)


FAR = f(-1e4, 0, 1e4)


@pytest.mark.parametrize(
    ("spec", "slopes"),
    [
        (case("Sigmoid", FAR), f(0, 0.25, 0)),
        (case("Softplus", FAR), f(0, 0.5, 1)),
        (case("Mish", FAR), f(0, 0.6, 1)),
        (case("Gelu", FAR, approximate="tanh"), f(0, 0.5, 1)),
        (case("Elu", FAR, alpha=0.5), f(0, 0.5, 1)),
        (case("Relu", FAR), f(0, 0, 1)),
        (case("LeakyRelu", FAR, alpha=0.25), f(0.25, 0.25, 1)),
        (case("Clip", FAR, f(0), f(1)), f(0, 1, 0)),
        (case("Pow", FAR, i(2)), 2 * FAR),
        (case("ReduceLogSumExp", f(-INF, 1e4, 1e4)), f(0, 0.5, 0.5)),
        (case("ReduceL2", f(0, 0)), f(0, 0)),
        (case("ReduceProd", f(0, 2, 3)), f(6, 0, 0)),
        (case("Gather", FAR, i(0, -3, 2)), f(2, 0, 1)),
        (case("ScatterElements", FAR, i(0, 0), f(2, 3), reduction="mul"), f(6, 1, 1)),
    ],
    ids=name_of,
)
def test_slopes_at_kinks_and_far_out(spec, slopes):
    with lw.Environment(backend="numpy"):
        function = loopwise.onnx.load(one_node(*spec, fed=1)[0])
        assert_same(lw.grad(lambda x: xp.sum(function(x)))(spec[1][0]), slopes)
