"""Models written in ONNX's own text, and onnxruntime as their oracle."""

import numpy as np
import onnx.parser
import onnxruntime

import loopwise.onnx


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
