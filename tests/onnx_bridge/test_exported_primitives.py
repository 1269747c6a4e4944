"""Each primitive in each dtype, in onnxruntime with all its optimisers, against native code."""

import functools
import itertools
import math
import os

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import loopwise as lw
import loopwise.onnx
from loopwise._ir.graph import Region, Var
from loopwise._ir.numpy_namespace import NUMPY
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.primitive import PRIMITIVES, Apply
from loopwise._ir.types import (
    BOOL,
    COMPUTED,
    FLOAT64,
    FLOATS,
    INT64,
    NUMBERS,
    STORED,
    GraphError,
    Type,
)
from loopwise._trace.builder import emit
from loopwise._trace.scalars import convert, value_of, wrap
from loopwise.onnx._export import elementwise
from loopwise.onnx._export.graphs import IR_VERSION, OPSET, Graph, declared
from native_graphs import kernel_of

SAMPLES = int(os.environ.get("LOOPWISE_TEST_SAMPLES", "500"))
DTYPES = sorted(STORED, key=str)
EXPORTED = [p for p in PRIMITIVES.values() if p.is_elementwise and p not in op.DERIVATIVE_ONLY]
ULPS = 8  # between two results that each have their own error


def model_of(build, *values):
    """`build(graph, *tensors)` gives the outputs."""
    graph = Graph()
    inputs = [graph.fresh(x.dtype) for x in values]
    outputs = [graph.add_many("Identity", [y], [y.dtype])[0] for y in build(graph, *inputs)]
    nodes = graph.scopes[0].nodes
    constants = [numpy_helper.from_array(value, x.name) for x, value in graph.constants.items()]
    shaped = [declared(x, value.shape) for x, value in zip(inputs, values, strict=True)]
    proto = helper.make_graph(nodes, "test", shaped, [*map(declared, outputs)], constants)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(proto, opset_imports=opsets, ir_version=IR_VERSION)
    return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)


def run(build, *values):
    model, options = model_of(build, *values), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {x.name: v for x, v in zip(model.graph.input, values, strict=True)})


def special(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.smallest_normal, info.eps, 0.5, 1, 1 + info.eps]
        sizes += [2, 2.5, 3, 3 * math.pi, 27, 100, 171, 710, 1000, info.max, math.inf, math.nan]
        return np.concatenate([np.array(sizes, dtype), -np.array(sizes, dtype)])
    info = np.iinfo(dtype)
    near = [-7, -2, -1, 0, 1, 2, 3, 39, info.bits - 1, info.bits, 2**31, 2**53 + 1, -(2**53) - 1]
    fitting = [n for n in near if info.min <= n <= info.max]
    return np.array([info.min, info.min + 1, *fitting, info.max - 1, info.max], dtype)


def drawn(dtype, rng):
    if dtype == BOOL:
        return rng.random(SAMPLES) < 0.5
    anything = np.frombuffer(rng.bytes(SAMPLES * dtype.itemsize), dtype)
    modest = [rng.uniform(-size, size, SAMPLES) for size in (1, 6, 200)]
    if dtype.kind != "f":
        return np.concatenate([anything, *(x.astype(INT64).astype(dtype) for x in modest)])
    anything = np.where(np.isnan(anything), 1, anything)  # NumPy warns of a signalling NaN
    # Halfway between two float16 and a little more, which rounding twice gets wrong.
    return np.concatenate([anything, *modest, [1 + 2**-11 + 2**-30, 65519.999]], dtype=dtype)


@functools.cache
def operands(dtype):
    """Three of the dtype, with every pair of special values, then an exponent and a condition."""
    rng = np.random.default_rng(26)
    grid = np.meshgrid(special(dtype), special(dtype))
    a, b = (np.concatenate([x.ravel(), drawn(dtype, rng)]) for x in grid)
    with np.errstate(all="ignore"):
        c = np.where(rng.random(len(a)) < 0.5, rng.permutation(a), a * b)
    n = rng.choice([*rng.integers(-2200, 2200, 99), *range(-160, 160), *special(INT64)], len(a))
    return a, b, -c if dtype in FLOATS else c, n, rng.random(len(a)) < 0.5


def uses(dtype):
    """Each primitive that takes the dtype, the places of its operands, and its parameters."""
    types = [Type(x.dtype) for x in operands(dtype)]
    for primitive in EXPORTED:
        choices = [{"dtype": d} for d in DTYPES] if primitive in (op.cast, op.bitcast) else [{}]
        for params in choices:
            for places in (0,), (0, 1), (0, 1, 2), (0, 3), (4, 0, 1):
                try:
                    primitive.infer(*(types[n] for n in places), **params)
                except (GraphError, TypeError):
                    continue
                yield primitive, places, params
                break


@functools.cache
def native(dtype):
    inputs = [Var(Type(x.dtype)) for x in operands(dtype)]
    nodes = [
        Apply(inputs=[inputs[n] for n in places], primitive=primitive, params=params)
        for primitive, places, params in uses(dtype)
        if primitive is not op.cast
    ]
    region = Region(inputs, nodes, [node.define_outputs()[0] for node in nodes])
    results = iter(kernel_of(region).run(list(operands(dtype))))
    with np.errstate(all="ignore"):  # native code has only some casts to and from float16
        return [
            operands(dtype)[0].astype(params["dtype"]) if primitive is op.cast else next(results)
            for primitive, _, params in uses(dtype)
        ]


def faults(primitive, actual, expected, *arguments):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), primitive.name
    with np.errstate(all="ignore"):
        right = actual == expected
        if actual.dtype.kind == "f":
            if not primitive.exact and primitive not in (op.maximum, op.minimum):
                # Where the terms of these two cancel, their errors are absolute.
                cancels = primitive is op.logaddexp and np.maximum(*arguments) < 0
                size = np.maximum(abs(expected), cancels | (primitive is op.lgamma))
                right |= abs(actual - expected) <= ULPS * np.spacing(size)
            if primitive not in (op.maximum, op.minimum):
                right &= (np.signbit(actual) == np.signbit(expected)) | (expected != 0)
            right |= np.isnan(actual) & np.isnan(expected)
            if primitive is op.copysign:
                right &= np.signbit(actual) == np.signbit(expected)
        elif primitive is op.cast and arguments[0].dtype.kind == "f" and actual.dtype != BOOL:
            info, whole = np.iinfo(actual.dtype), np.trunc(arguments[0].astype(np.float64))
            right |= ~((whole >= info.min) & (whole < info.max + 1))  # unspecified
    return [
        f"{primitive.name}{[x[n].item() for x in arguments]}: {actual[n]!r}, not {expected[n]!r}"
        for n in np.flatnonzero(~right)[:3]
    ]


def test_every_primitive_is_tried():
    assert {primitive for dtype in DTYPES for primitive, _, _ in uses(dtype)} == set(EXPORTED)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_primitives_mean_what_they_do_in_native_code(dtype):
    def build(graph, *inputs):
        for primitive, places, params in uses(dtype):
            yield elementwise.apply(graph, primitive, *(inputs[n] for n in places), **params)

    values, found = operands(dtype), []
    results = zip(uses(dtype), run(build, *values), native(dtype), strict=True)
    for (primitive, places, _), actual, expected in results:
        found += faults(primitive, actual, expected, *(values[n] for n in places))
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "dtype", [*map(np.dtype, ["float32", "float64", "int16", "uint64"])], ids=str
)
def test_constant_operands_are_not_optimised_into_something_else(dtype):
    x = special(dtype)
    if dtype in FLOATS:
        primitives = op.add, op.subtract, op.multiply, op.divide, op.copysign, op.power, op.select
        numbers = np.array([0, -0.0, 1e-60, 1, 1 + 1e-12, 2, 3, 0.5, math.nan], dtype)
    else:
        primitives = op.floor_divide, op.integer_pow, op.bitwise_left_shift, op.bitwise_right_shift
        numbers = np.array([0, 1, -1, 5, 64]).astype(dtype)
    cases = list(itertools.product(primitives, numbers, (1, -1)))
    flags = np.arange(len(x)) % 2 == 0

    def arguments(primitive, side, flags, *pair):
        return [flags] * (primitive is op.select) + [*pair[::side]]

    def build(graph, x, flags):
        for primitive, number, side in cases:
            given = arguments(primitive, side, flags, x, graph.constant(number, dtype))
            y = elementwise.apply(graph, primitive, *given)
            yield elementwise.apply(graph, op.negative, y)  # an output itself is left alone

    found = []
    for (primitive, number, side), actual in zip(cases, run(build, x, flags), strict=True):
        given = arguments(primitive, side, flags, x, np.full_like(x, number))
        with np.errstate(all="ignore"):
            found += faults(primitive, -actual, primitive.evaluate(NUMPY, *given), *given)
    assert not found, "\n".join(found)


def test_weights_that_are_nearly_neutral_are_not_optimised_away():
    weights, alone = np.array([1 + 1e-12, -1 - 1e-12, 1e-60]), np.array(1 + 1e-11)

    @lw.elementwise(backend="numpy")
    def f(x):
        one, minus_one, zero = weights
        y = 2 * x
        results = y * one, minus_one * y, y / one, one / y, y - zero, one * minus_one, y * alone
        return [x * result for result in results]

    x = np.array([1e-70, 3.0, 0.7])
    session = onnxruntime.InferenceSession(loopwise.onnx.export(f, x).SerializeToString())
    np.testing.assert_array_equal(session.run(None, {"x": x}), f(x))


def test_selection_keeps_negative_zero_however_it_broadcasts():
    shapes = (), (2,), (2, 1)
    flags = [np.array(True), np.array(False), np.array([True, False]), np.array([[True], [False]])]
    values = [*flags, *(np.full(shape, x) for shape in shapes for x in (-0.0, 2.0))]
    cases = list(itertools.product(range(4), range(4, 10), range(4, 10)))

    def build(graph, *inputs):
        return [elementwise.where(graph, *(inputs[n] for n in case)) for case in cases]

    for case, actual in zip(cases, run(build, *values), strict=True):
        assert actual.tobytes() == np.where(*(values[n] for n in case)).tobytes()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_no_cast_in_a_chain_is_skipped(dtype):
    x = np.array([0, 1, 2.75, 100.1] if dtype.kind == "f" else special(dtype), dtype)
    chains = [(middle, last) for middle in DTYPES for last in (dtype, INT64, np.dtype(np.float64))]
    chains = [
        (middle, last) for middle, last in chains if "f" not in middle.kind or last.kind == "f"
    ]

    def build(graph, x):
        for n, (middle, last) in enumerate(chains):
            own = graph.add(
                "Concat", *[x] * (n + 1), axis=0
            )  # so that no other chain shares a cast
            y = elementwise.cast(graph, elementwise.cast(graph, own, middle), last)
            yield graph.add("Concat", y, y, axis=0)

    for (middle, last), actual in zip(chains, run(build, x), strict=True):
        with np.errstate(all="ignore"):
            expected = x.astype(middle).astype(last)
        np.testing.assert_array_equal(actual[: len(x)], expected, f"{middle} {last}", strict=True)


def test_a_reciprocal_is_rounded_before_it_is_used():
    def build(graph, x, y):
        inverse = elementwise.apply(graph, op.divide, graph.constant(1, x.dtype), x)
        return [elementwise.apply(graph, op.multiply, inverse, y)]

    x, y = np.random.default_rng(0).normal(size=(2, 50))
    np.testing.assert_array_equal(run(build, x, y)[0], 1 / x * y)


@pytest.mark.parametrize("dtype", sorted(COMPUTED, key=str), ids=str)
def test_reductions(dtype):
    rng = np.random.default_rng(1)
    if dtype in FLOATS:
        x = rng.integers(-99, 99, (6, 5, 40)).astype(dtype)
        x[0, 1, 2], x[1, 0, 0], x[2], x[3], x[4] = math.nan, math.nan, -math.inf, math.inf, -0.0
    else:
        x = rng.choice(np.concatenate([special(dtype), drawn(dtype, rng)[:20]]), (6, 5, 40))
    values = x, x[:0], x[:, :0], np.ascontiguousarray(x.T), x[:, :, :1].copy()
    cases = [
        (primitive, n, axes)
        for primitive in arrays.REDUCTIONS[dtype == BOOL :]
        for n, value in enumerate(values)
        for axes in [(), (0,), (1,), (-1,), (0, 2), (1, 2), (0, 1, 2)]
        if primitive is arrays.reduce_sum or all(value.shape[axis] for axis in axes)
    ]

    def build(graph, *inputs):
        return [elementwise.reduce(graph, p.name, inputs[n], axes) for p, n, axes in cases]

    for (primitive, n, axes), actual in zip(cases, run(build, *values), strict=True):
        with np.errstate(all="ignore"):
            expected = primitive.evaluate(np, values[n], axes=axes)
        np.testing.assert_array_equal(actual, expected, f"{primitive.name} {n} {axes}", strict=True)


def test_a_long_float32_sum_is_accurate():
    x = np.full((10**5, 2), 0.1, np.float32)
    (total,) = run(lambda graph, x: [elementwise.reduce(graph, "reduce_sum", x, (0,))], x)
    np.testing.assert_allclose(total, 10**4, rtol=1e-7)


@pytest.mark.parametrize("dtype", sorted(NUMBERS, key=str), ids=str)
def test_matrix_products(dtype):
    rng = np.random.default_rng(2)
    pool = np.arange(-9, 9).astype(dtype) if dtype in FLOATS else special(dtype)
    shapes = [(3, 4), (4, 2), (5, 3, 4), (1, 4, 2), (3, 4), (5, 4, 2), (0, 3, 4), (4, 2)]
    shapes += [(3, 4), (0, 4, 2), (2, 3, 0), (2, 0, 2), (0, 3, 4), (1, 4, 2), (1, 3, 4), (0, 4, 2)]
    values = [rng.choice(pool, shape) for shape in shapes]
    factor = dtype.type(1 + 2**-40 if dtype == np.float64 else 3)  # float32 cannot hold it

    def build(graph, *inputs):
        for a, b in zip(inputs[::2], inputs[1::2], strict=True):
            a = elementwise.apply(graph, op.multiply, a, graph.constant(3 * factor, dtype))
            product = elementwise.matmul(graph, a, b)
            yield elementwise.apply(graph, op.multiply, product, graph.constant(2 * factor, dtype))

    for a, b, actual in zip(values[::2], values[1::2], run(build, *values), strict=True):
        expected = (a * (3 * factor)) @ b * (2 * factor)
        np.testing.assert_allclose(actual, expected, rtol=1e-15 * (dtype in FLOATS), strict=True)


def derivatives(function, x, y):
    """The value, its gradient, and that gradient's slope along one direction."""

    @lw.elementwise(backend="numpy")
    def both(x, y):
        return lw.jvp(lw.value_and_grad(function, (0, 1)), (x, y), (1.0, 3.0))

    (value, first), (_, second) = both(x, y)
    return value, np.array(first), np.array(second)


SLOPED = {p.name: (p, places) for p, places, _ in uses(FLOAT64) if p.partials and p is not op.cast}
# Those that work on bits or have a guard at some point. `LOOPWISE_TEST_SAMPLES` asks for all.
DELICATE = ["copysign", "remainder", "mantissa", "ldexp", "select", "expm1", "log1p", "log2"]
DELICATE += ["sin", "asinh", "gamma"]


@pytest.mark.parametrize("name", SLOPED if "LOOPWISE_TEST_SAMPLES" in os.environ else DELICATE)
def test_slopes_survive_loading(name):
    primitive, places = SLOPED[name]
    points = [0, -0.0, 1e-9, 0.3, -0.7, 1, -1, 2, -2.5, 3, 8, 10, math.pi, -150.5, 705]
    x, y = (grid.ravel() for grid in np.meshgrid(points, points))

    def build(graph, x, y):
        given = x, y, x, elementwise.cast(graph, y, INT64), elementwise.apply(graph, op.less, y, x)
        return [elementwise.apply(graph, primitive, *(given[n] for n in places))]

    def original(x, y):
        given = value_of(x), value_of(y), value_of(x), convert(y, INT64), value_of(y < x)
        return wrap(emit(primitive, *map(given.__getitem__, places)))

    _, first, second = derivatives(loopwise.onnx.load(model_of(build, x[0], y[0])), x, y)
    value, true_first, true_second = derivatives(original, x, y)
    assert not np.isfinite(first[np.isfinite(value) & np.isinf(true_first)]).any()
    known = np.isfinite(value) & np.isfinite(true_first)
    np.testing.assert_allclose(first[known], true_first[known], rtol=1e-11)
    known = np.isfinite(value) & np.isfinite(true_second)
    np.testing.assert_allclose(second[known], true_second[known], rtol=1e-9, atol=1e-10)
