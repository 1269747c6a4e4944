"""Models of one node or in ONNX's own text, and onnxruntime as their oracle."""

import numpy as np
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

import loopwise.onnx


def one_node(op, inputs, opset, outputs, attributes, fed=None):
    """One node. The first `fed` inputs are the model's, and the others are constants."""
    named = {f"x{n}": np.asarray(x) for n, x in enumerate(inputs) if x is not None}
    feeds = dict([*named.items()][:fed])
    results = [f"y{n}" for n in range(outputs)]
    names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(x, name) for name, x in named.items() if name not in feeds],
    )
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def parsed(graph, opset=20):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]> model {graph}'
    )


def loaded(graph, backend="numpy", opset=20):
    return loopwise.onnx.load(parsed(graph, opset)).with_options(backend=backend)


def in_runtime(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def assert_matches_runtime(graph, *inputs, backend="numpy", opset=20):
    wanted = in_runtime(parsed(graph, opset), *inputs)
    got = loaded(graph, backend, opset)(*inputs)
    for ours, theirs in zip(got if len(wanted) > 1 else [got], wanted, strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol=1e-6, strict=True)
