"""The eager interpreter, with each library that it runs on."""

import itertools
import math

import array_api_strict
import numpy as np
import pytest
import torch

import loopwise as lw
from loopwise._backends.eager.engine import EagerEngine
from loopwise._backends.eager.library import NumpyLibrary
from loopwise._backends.eager.standard import StandardLibrary
from loopwise._backends.eager.torch import TorchEngine, TorchLibrary
from loopwise._backends.kernel import NumpyEngine
from loopwise._hosts import numpy as numpy_host
from loopwise._ir.graph import Var
from loopwise._ir.ops import primitives
from loopwise._ir.ops.primitive import PRIMITIVES, Apply
from loopwise._ir.types import BOOL, FLOAT16, INT64, STORED, GraphError, Type

LIBRARIES = {
    "torch": TorchLibrary("cpu"),
    "array_api_strict": StandardLibrary(array_api_strict, array_api_strict.Device("device1")),
}
DTYPES = sorted(STORED, key=str)
RUN_BY_BACKENDS = [
    name
    for name, primitive in PRIMITIVES.items()
    if primitive.is_elementwise and primitive not in primitives.DERIVATIVE_ONLY
]
EITHER_ZERO = (primitives.maximum, primitives.minimum)


def uses(primitive):
    """A node for every signature that the primitive accepts."""
    for dtype in DTYPES:
        own, index = Type(dtype), Type(INT64)
        signatures = [[own], [own] * 2, [own] * 3, [own, index], [Type(BOOL), own]]
        signatures += [[Type(BOOL), own, own]]
        for types, params in itertools.product(
            dict.fromkeys(map(tuple, signatures)), [{}, *({"dtype": each} for each in DTYPES)]
        ):
            node = Apply(inputs=[Var(type) for type in types], primitive=primitive, params=params)
            try:
                node.define_outputs()
            except (GraphError, TypeError, IndexError):
                continue
            yield node


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        largest_exp = np.log(float(info.max))
        sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.1, 0.5, 1, 1 + info.eps, 1.5]
        sizes += [2, 2.5, 3, 27, 170.5, largest_exp + 0.5, 1 / info.eps, info.max, np.inf]
        sizes += [1 + 2**-11 + 2**-30]  # rounded twice, this would be a tie for float16
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)
    info, width = np.iinfo(dtype), 8 * dtype.itemsize
    numbers = [0, 1, 2, 3, 7, width - 1, width, width + 1, 100, 150, 1074, info.max // 2 + 1]
    numbers += [-number for number in numbers] + [info.min, info.min + 1, info.max - 1, info.max]
    return np.array([number for number in numbers if info.min <= number <= info.max], dtype)


def samples(dtype, rng, size=1000):
    if dtype.kind == "b":
        return rng.random(2 * size) < 0.5
    moderate = rng.normal(size=size) * rng.choice([1, 30], size)
    moderate = moderate if dtype.kind == "f" else moderate.astype(int)
    return np.concatenate(
        [np.frombuffer(rng.bytes(size * dtype.itemsize), dtype), moderate.astype(dtype)]
    )


def operands(node):
    rng = np.random.default_rng(0)
    dtypes = [x.type.dtype for x in node.inputs]
    grids = np.meshgrid(*map(edges, dtypes))
    columns = [np.concatenate([grid.ravel(), samples(grid.dtype, rng)]) for grid in grids]
    columns = [
        np.where(column == column, column, np.nan) if column.dtype.kind == "f" else column
        for column in columns
    ]
    target = node.outputs[0].type.dtype
    if node.primitive is primitives.cast and dtypes[0].kind == "f" and target.kind in "iu":
        wide, info = columns[0].astype(float), np.iinfo(target)
        columns = [columns[0][(info.min <= wide) & (wide < info.max)]]
    return columns


def assert_agrees(node, actual, expected):
    label = f"{[str(x.type) for x in node.inputs]} {node.params}"
    assert actual.dtype == expected.dtype, label
    if expected.dtype.kind != "f" or node.primitive in EITHER_ZERO:
        np.testing.assert_array_equal(actual, expected, label)
        return
    info = np.finfo(expected.dtype)
    is_exact = node.primitive.exact and node.primitive is not primitives.sqrt
    tolerance = 0 if is_exact else 12 * info.eps
    has_inner_zeros = node.primitive in (primitives.lgamma, primitives.logaddexp)
    floor = tolerance * (1 if has_inner_zeros else info.tiny)
    np.testing.assert_allclose(actual, expected, tolerance, floor, err_msg=label)
    zeros = (expected == 0) & (actual == 0)
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), label)


@pytest.mark.parametrize("name", RUN_BY_BACKENDS)
@pytest.mark.parametrize("library_name", LIBRARIES)
@np.errstate(all="ignore")
def test_every_primitive_in_every_dtype_means_what_it_does_in_numpy(library_name, name):
    library, nodes = LIBRARIES[library_name], list(uses(PRIMITIVES[name]))
    assert nodes, "`uses` does not know this primitive's signature"
    for node in nodes:
        dtypes = [x.type.dtype for x in (*node.inputs, *node.outputs)]
        if FLOAT16 in dtypes and not hasattr(library.xp, "float16"):
            continue
        columns = operands(node)
        # One value for all the elements is a column too, in any position.
        uniform = [column[-1] for column in columns]
        for inputs in (columns, uniform, [uniform[0], *(column[-9:] for column in columns[1:])]):
            expected = np.asarray(NumpyLibrary().elementwise(node)(*inputs))
            result = library.elementwise(node)(*map(library.from_numpy, inputs))
            assert result.dtype == library.storage(dtypes[-1])
            actual = np.broadcast_to(library.to_numpy(result, dtypes[-1]), expected.shape)
            assert_agrees(node, actual, expected)


@pytest.mark.parametrize("library_name", LIBRARIES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_fma_rounds_once_when_terms_cancel_or_the_result_is_subnormal(library_name, dtype):
    library, info, rng = LIBRARIES[library_name], np.finfo(dtype), np.random.default_rng(1)
    a, b = rng.uniform(1, 2, (2, 3000)).astype(dtype)
    half = info.minexp // 2
    a, b = np.append(a, np.ldexp(a, half)), np.append(b, np.ldexp(b, half - 3))
    c = -a * b * rng.choice([1, 0.5, 0, 1e-9, -1], a.size).astype(dtype)
    node = Apply(inputs=[Var(Type(a.dtype))] * 3, primitive=primitives.fma)
    result = library.elementwise(node)(*map(library.from_numpy, (a, b, c)))
    expected = NumpyLibrary().elementwise(node)(a, b, c)
    np.testing.assert_array_equal(library.to_numpy(result, a.dtype), expected)


@pytest.fixture
def traced(monkeypatch):
    """Gives a function's kernel and its inputs, without running it."""

    def trace(function, *args, **kwargs):
        calls = []

        def record(kernel, arrays):
            calls.append((kernel, arrays))
            return [np.zeros((), dtype) for dtype in kernel.output_dtypes]

        with monkeypatch.context() as patch:
            patch.setattr(numpy_host.HOST, "call", record)
            function(*args, **kwargs)
        return calls[0]

    return trace


@pytest.fixture(params=LIBRARIES)
def engine(request, monkeypatch):
    """One with small blocks, so that a few elements take several."""
    monkeypatch.setattr(LIBRARIES[request.param], "block_size", 16)
    return EagerEngine(LIBRARIES[request.param])


def assert_same_as_numpy(engine, kernel, arrays, rtol=0.0):
    expected = kernel.evaluate(NumpyEngine(), arrays)
    for result, wanted in zip(kernel.evaluate(engine, arrays), expected, strict=True):
        np.testing.assert_allclose(np.from_dlpack(result), wanted, rtol, strict=True)


@lw.elementwise(backend="numpy")
def count_down(n, x):
    while n > 0:
        n -= 1
        x = math.sin(x)
    return math.cos(x) if x < 0 else x


@pytest.mark.parametrize("name", ["numpy", *LIBRARIES])
def test_only_the_elements_that_need_an_operation_run_it(name, traced, monkeypatch):
    library = LIBRARIES.get(name, NumpyLibrary())
    sizes, operation = {"sin": [], "cos": []}, type(library).elementwise

    def counting(self, node):
        def run(*columns):
            if node.primitive.name in sizes:
                sizes[node.primitive.name].append(columns[0].shape[0])
            return operation(self, node)(*columns)

        return run

    monkeypatch.setattr(type(library), "elementwise", counting)
    fresh = lw.elementwise(count_down.py_func, backend="numpy")
    kernel, arrays = traced(fresh, [0, 4, 1, 1, 2], [1.0, 1, -1, 1, -1])
    kernel.evaluate(NumpyEngine() if name == "numpy" else EagerEngine(library), arrays)
    assert sizes["sin"] == [4, 2, 1, 1]
    assert sizes["cos"] == [2]


@lw.elementwise(backend="numpy")
def collatz(n, limit):
    steps = 0
    while n != 1:
        if steps == limit:
            raise ValueError(f"still at {n}")
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps, n, 0.5


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1,), (5, 9)])
@pytest.mark.parametrize("dtype", [np.int32, np.uint16, np.uint64])
def test_an_engine_runs_loops_across_blocks(engine, traced, shape, dtype):
    n = np.arange(1, math.prod(shape) + 1, dtype=dtype).reshape(shape)
    assert_same_as_numpy(engine, *traced(collatz, n, 1000))


def test_an_engine_reports_the_lowest_element_that_fails(engine, traced):
    n = np.ones((4, 10), np.uint64)
    n[2, 3], n[2, 5] = 2**64 - 2**32, 27
    kernel, arrays = traced(collatz, n, np.where(n == 27, 0, 1))
    with pytest.raises(ValueError, match=f"(?s)still at {2**63 - 2**31}.*n={n[2, 3]}") as caught:
        kernel.evaluate(engine, arrays)
    assert caught.value.index == (2, 3)


def test_an_engine_goes_on_past_failures_that_are_caught(engine, traced):
    assert_same_as_numpy(engine, *traced(collatz.attempt, np.arange(1, 40), 12))


@lw.elementwise(backend="numpy")
def horner(x, scale, *, table):
    total = 0.0
    for n in range(int(3 * x) + 1):
        total = total * x + table[n % 2, n]
    return scale * total


@pytest.mark.parametrize("rows", [0, 1, 7])
def test_an_engine_sums_the_gradients_of_broadcast_arrays_and_tables(engine, traced, rows):
    rng = np.random.default_rng(0)
    x, scale, table = rng.random((rows, 1, 5)), rng.random((3, 1)), rng.random((2, 4))
    kernel, arrays = traced(horner, x, scale, table=table)
    pullback = kernel.vjp((0, 1, 2), (0,))
    assert_same_as_numpy(engine, pullback, [*arrays, rng.random((rows, 3, 5))], 1e-13)


def test_torch_gives_the_same_bits_for_any_number_of_threads(traced):
    @lw.elementwise
    def f(x, scale, *, table):
        return math.sinh(x) ** scale * table[int(3 * x)]

    rng = np.random.default_rng(0)
    kernel, arrays = traced(f, rng.random(100_003), 0.7, table=rng.random(3))
    arrays, results, original = [*arrays, rng.normal(size=100_003)], set(), torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            outputs = kernel.vjp((0, 1, 2), (0,)).evaluate(TorchEngine("cpu"), arrays)
            results.add(b"".join(output.numpy().tobytes() for output in outputs))
    finally:
        torch.set_num_threads(original)
    assert len(results) == 1


def test_torch_results_are_new_tensors_that_autograd_has_not_seen(traced):
    x = torch.arange(6.0, dtype=torch.float64).reshape(2, 3).requires_grad_()
    kernel, _ = traced(lw.elementwise(lambda x, y: (x, x * y)), np.ones(1), np.ones(1))
    read_only = np.broadcast_to(np.array([1, 2], ">f8")[::-1], (3, 2))
    same, product = kernel.evaluate(TorchEngine("cpu"), [x.T, read_only])
    assert not same.requires_grad and not product.requires_grad
    assert same.data_ptr() != x.data_ptr()
    assert product.tolist() == [[0, 3], [2, 4], [4, 5]]


def test_the_torch_backend_takes_and_gives_numpy_arrays():
    n = np.arange(40, 0, -1, dtype=np.uint32)[::2]
    for result, expected in zip(
        collatz.with_options(backend="torch")(n, 1000), collatz(n, 1000), strict=True
    ):
        np.testing.assert_array_equal(result, expected, strict=True)
