"""Runs exported models, and stands them in for the functions that they came from."""

import numpy as np
import onnx
import onnxruntime

import loopwise as lw
import loopwise.onnx
from loopwise._trees import flatten


def in_onnxruntime(model):
    """A function of the model's inputs, in order, that gives a list of its outputs."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [each.name for each in model.graph.input]
    return lambda *inputs: session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def after_load(model):
    function = loopwise.onnx.load(model).with_options(backend="numpy")
    return lambda *inputs: [np.asarray(x) for x in flatten(function(*map(np.asarray, inputs)))[0]]


def exported(function, *args, **kwargs):
    return in_onnxruntime(loopwise.onnx.export(function, *args, **kwargs))


def operators(graph):
    """The names of its nodes' operators, at any depth."""
    inner = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return [node.op_type for node in graph.node] + [op for g in inner for op in operators(g)]


def assert_agrees(function, *calls, rtol=1e-12, atol=0.0):
    """The first call is the example. The model must give what the function does in each."""
    run = exported(function, *calls[0])
    for args in calls:
        with lw.Environment(backend="numpy", on_error="nan"):
            expected = flatten(function(*args))[0]
        for actual, wanted in zip(run(*flatten(args)[0]), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol, atol, strict=True)
