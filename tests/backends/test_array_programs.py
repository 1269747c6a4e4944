"""The backends that are an array library, against the plain interpreter of graphs."""

import tracemalloc

import array_api_strict
import jax
import numpy as np
import pytest

import graphs
from graphs import CASES, floats, number
from loopwise._backends.eager.engine import EagerEngine
from loopwise._backends.eager.library import NumpyLibrary
from loopwise._backends.eager.standard import StandardLibrary
from loopwise._backends.eager.torch import TorchExecutable
from loopwise._backends.kernel import Kernel, NumpyEngine
from loopwise._backends.native import target
from loopwise._backends.xla import LaxEngine, chunks
from loopwise._errors import Location
from loopwise._ir.graph import TRUE
from loopwise._ir.ops import arrays
from loopwise._ir.ops import primitives as op
from loopwise._ir.ops.structured import UNBOUNDED, Call, Check, Failure
from loopwise._ir.types import INT64, Type
from loopwise._options import Options
from loopwise._trace import shaping
from loopwise._trace.builder import active, emit
from loopwise._transforms.structures import (
    branch,
    closed_region,
    integer,
    loop,
    mapped,
    region_of,
    repeat,
)

BACKENDS = ["numpy", "torch", "standard", "jax"]
AT = Type(INT64, (2, 3))


def kernel_of(backend, region, summed_to=None):
    options = Options(backend="numpy" if backend == "standard" else backend)
    summed_to = summed_to or (None,) * len(region.results)
    shared = (True,) * len(region.params)
    return Kernel("graph", region, options, target.current(), (), shared, summed_to)


def evaluate(backend, kernel, inputs):
    if backend != "standard":
        return kernel.run(inputs)
    library = StandardLibrary(array_api_strict, array_api_strict.Device("CPU_DEVICE"))
    return [np.from_dlpack(x) for x in kernel.evaluate(EagerEngine(library), inputs)]


def run(backend, region, inputs, summed_to=None):
    before = [x.copy() for x in inputs]
    outputs = evaluate(backend, kernel_of(backend, region, summed_to), inputs)
    np.testing.assert_equal(list(inputs), before)
    return outputs


def each_element(region, inputs, size):
    pairs = [(x, x.ndim > len(p.type.shape)) for x, p in zip(inputs, region.params, strict=True)]
    for at in range(size):
        yield [x[at] if is_batched else x for x, is_batched in pairs]


def assert_agrees(backend, region, inputs, size=None):
    if size is None:
        expected = graphs.evaluate(region, inputs)
    else:
        rows = [graphs.evaluate(region, own) for own in each_element(region, inputs, size)]
        expected = [np.stack(column) for column in zip(*rows, strict=True)]
    for actual, wanted in zip(run(backend, region, inputs), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-11, 1e-13, strict=True)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("backend", BACKENDS)
def test_any_of_the_inputs_may_be_batched(backend, name):
    region, rng = CASES[name], np.random.default_rng(0)
    shared, batched = graphs.random_inputs(region, rng), graphs.random_inputs(region, rng, (5,))
    if backend != "jax" or name.endswith("150"):  # compiling is slow
        assert_agrees(backend, region, shared)
        assert_agrees(backend, region, batched, 5)
    if len(shared) > 1 and name.endswith(" 3"):
        for n in range(len(shared)):
            assert_agrees(backend, region, [*shared[:n], batched[n], *shared[n + 1 :]], 5)


def assert_sums(backend, region, inputs, size):
    """The region has one result, which is summed to its last input."""
    rows = [graphs.evaluate(region, own)[0] for own in each_element(region, inputs, size)]
    (total,) = run(backend, region, inputs, (len(inputs) - 1,))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(total, np.sum(rows, 0), 1e-11, 1e-13, strict=True)


@pytest.fixture
def small_blocks(monkeypatch):
    for library in (NumpyLibrary, StandardLibrary, TorchExecutable.library):
        monkeypatch.setattr(library, "block_size", 7)
    monkeypatch.setattr(chunks, "most_lanes", lambda footprint: 7)


def below(x, limit):
    return emit(op.less, x, number(limit))


def plus(a, b):
    return emit(op.add, a, b)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64", "float32"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_array_primitives_in_other_dtypes(backend, dtype):
    dtype = np.dtype(dtype)

    def body(x, at):
        reductions = arrays.REDUCTIONS[dtype.kind == "b" :]
        backwards = (range(2, -1, -2), None, range(3, 0, -1))
        part = shaping.index(x, at, key=backwards)
        flipped = shaping.index(part, key=(range(1, -1, -1), *arrays.whole(part.type.sizes[1:])))
        results = [shaping.reduce(each, x, [0, 2]) for each in reductions]
        results += [part, shaping.update(x, flipped, at, key=backwards)]
        results += [shaping.index(x, at, at, key=(None, range(2), None))]
        if dtype.kind != "b":
            results += [shaping.accumulate(x, flipped, at, key=backwards)]
            results += [shaping.matmul(x, shaping.transpose(x, (0, 2, 1)))]
        return results

    rng, region = np.random.default_rng(0), closed_region([Type(dtype, (3, 2, 4)), AT], body)
    x = rng.integers(-100, 100, (4, 3, 2, 4)).astype(dtype)
    x.flat[5] = np.nan if dtype.kind == "f" else 0
    at = rng.integers(-2, 5, (4, *AT.shape))
    assert_agrees(backend, region, [x, at], 4)
    if dtype.kind == "f":
        assert_agrees(backend, region, [x, at[0]], 4)
        assert_agrees(backend, region, [x[1], at], 4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_arrays_of_no_entries(backend):
    def body(x, y):
        product = shaping.matmul(x, shaping.transpose(x, (1, 0)))
        (each,) = mapped([y], lambda entry: [plus(entry, shaping.total(x))])
        return [plus(x, y), product, shaping.total(x, [1]), each]

    region = closed_region([floats(2, 0), floats(0)], body)
    assert_agrees(backend, region, [np.ones((3, 2, 0)), np.ones(0)], 3)


def tangle(rng, values, depth):
    """Random writes, views and control flow on two square matrices, which keep earlier ones."""
    (a, b, x), earlier = values, []
    for _ in range(4):
        at = emit(op.cast, emit(op.multiply, x, number(3)), dtype=INT64)
        choice = rng.integers(9 if depth else 6)

        def inner(*values):
            return tangle(rng, values, depth - 1)

        earlier.append(a)
        if choice == 0:
            a = shaping.update(a, plus(x, shaping.index(b, at)), at)
        elif choice == 1:
            flat = shaping.accumulate(shaping.reshape(a, [a.type.size]), x, at)
            a = shaping.reshape(flat, a.type.sizes)
        elif choice == 2:
            a = shaping.transpose(a, (1, 0))
        elif choice == 3:
            a, b = b, a
        elif choice == 4:
            b = earlier[rng.integers(len(earlier))]
        elif choice == 5:
            x = plus(emit(op.sin, plus(x, shaping.index(a, at, integer(1)))), number(1))
        elif choice == 6:
            other = (lambda: [a, b, x]) if rng.integers(2) else (lambda: inner(a, b, x))
            a, b, x = branch(below(x, 1), lambda: inner(a, b, x), other)
        elif choice == 7:
            a, b, x = repeat(at, [a, b, x], lambda step, *values: inner(*values))
        else:
            a, x = repeat(at, [a, x], lambda step, a, x: inner(a, b, x)[::2])
    return [a, b, x]


@pytest.mark.parametrize(
    ("backend", "count"), [("numpy", 40), ("torch", 8), ("standard", 2), ("jax", 2)]
)
def test_writes_in_place_never_show_through_another_value(backend, count):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        types = [floats(6, 6), floats(6, 6), floats()]
        region = closed_region(types, lambda *values: tangle(rng, values, 3))
        shared, batched = graphs.random_inputs(region, rng), graphs.random_inputs(region, rng, (6,))
        assert_agrees(backend, region, [batched[0], shared[1], batched[2]], 6)
        if backend != "jax":
            assert_agrees(backend, region, shared)


def filling(size):
    """Each element fills its own number of slots, in an inner loop, and skips some."""

    def body(count, x):
        def pair(i, slots):
            def one(j, slots):
                at = plus(emit(op.multiply, i, integer(2)), j)
                value = emit(op.sin, plus(x, shaping.index(slots, plus(at, integer(-1)))))

                def write():
                    halves = shaping.reshape(slots, (size // 2, 2))
                    return [shaping.reshape(shaping.update(halves, value, i, j), [size])]

                return branch(below(value, 0.9), write, lambda: [slots])

            return repeat(integer(2), [slots], one)

        return repeat(count, [shaping.zeros(floats(size))], pair)

    return closed_region([Type(INT64), floats()], body)


def test_filling_an_array_copies_it_a_fixed_number_of_times(monkeypatch):
    size, moved = 400, []
    for name in ("copy", "take", "zeros"):

        def counting(self, *args, original=getattr(NumpyLibrary, name)):  # noqa: B008
            result = original(self, *args)
            moved.append(result.size if result.shape[-1:] in [(size,), (2,)] else 0)
            return result

        monkeypatch.setattr(NumpyLibrary, name, counting)
    counts, x = np.arange(0, 200, 10), np.linspace(0, 2, 20)
    assert_agrees("numpy", filling(size), [counts, x], 20)
    assert sum(moved) < 6 * 20 * size


def test_xla_selects_no_whole_buffer_in_a_loop():
    kernel = kernel_of("jax", filling(400))
    with jax.enable_x64(True):
        inputs = np.arange(0, 200, 10), np.linspace(0, 2, 20)
        staged = jax.jit(lambda *xs: kernel.evaluate(LaxEngine(), xs))
        np.testing.assert_allclose(staged(*inputs)[0], run("numpy", kernel.body, inputs)[0])
        text = staged.lower(*inputs).as_text()
    selects = [line for line in text.splitlines() if "stablehlo.select" in line]
    assert sum("20x400xf64" in line for line in selects) == 1  # for the elements that failed


def test_xla_copies_no_buffer_that_a_loop_reads_and_then_writes():
    def trip(step, total, slots):
        return [plus(total, shaping.index(slots, step)), shaping.update(slots, number(0), step)]

    region = closed_region([floats(4000)], lambda x: repeat(integer(4000), [number(0), x], trip))
    with jax.enable_x64(True):
        staged = jax.jit(lambda x: kernel_of("jax", region).evaluate(LaxEngine(), [x]))
        assert staged(np.ones(4000))[0] == 4000
        loops = staged.lower(np.ones(4000)).compile().as_text().partition("ENTRY")[0]
    assert "f64[4000]{0} copy(" not in loops


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("size", [2, 20])
@pytest.mark.parametrize("backend", BACKENDS)
def test_totals_of_elements_in_several_blocks(backend, size):
    def body(x, row, table):
        def element(entry):
            at = emit(op.cast, emit(op.multiply, entry, number(20)), dtype=INT64)
            return [shaping.accumulate(shaping.zeros(table.type), plus(entry, x), at)]

        def trip(step, total):
            return [shaping.accumulate(shaping.accumulate(total, x, step), number(1), step)]

        trips = emit(op.cast, emit(op.multiply, x, number(4)), dtype=INT64)
        (inner,) = mapped([row], element, summed=[0])
        return branch(below(x, 1), lambda: repeat(trips, [inner], trip), lambda: [table])

    region, rng = (
        closed_region([floats(), floats(size), floats(40)], body),
        np.random.default_rng(0),
    )
    x, rows, tables = graphs.random_inputs(region, rng, (10,))
    assert_sums(backend, region, [x, rows, tables[0]], 10)


def outer_products(rows, columns):
    def body(left, right, at, weights):
        product = emit(op.weigh, shaping.reshape(left, (rows, 1)), right)
        key = (None, range(columns - 1, -1, -1), range(rows))
        turned = shaping.transpose(product, (1, 0))
        return [shaping.accumulate(shaping.zeros(weights.type), turned, at, key=key)]

    types = [floats(rows), floats(columns), Type(INT64), floats(2, columns, rows)]
    return closed_region(types, body)


@pytest.mark.parametrize("backend", BACKENDS)
def test_zero_times_infinity_adds_nothing_to_a_sum_of_outer_products(backend):
    region = outer_products(20, 15)
    left, right, at, weights = graphs.random_inputs(region, np.random.default_rng(0), (5,))
    left[1, :3], right[1, 4], right[2], left[2, 7] = 0, np.inf, 0, np.nan
    assert_sums(backend, region, [left, right, at[0], weights[0]], 5)
    assert_sums(backend, region, [left, right[0], at % 2, weights[0]], 5)


def test_no_element_has_a_matrix_of_its_own_for_an_outer_product(monkeypatch):
    region, shapes = outer_products(200, 300), []
    monkeypatch.setattr(NumpyLibrary, "matmul", lambda _, a, b, d: shapes.append(a.shape) or a @ b)
    left, right = np.ones((1000, 200)), np.ones((1000, 300))
    (total,) = run("numpy", region, [left, right, np.array(0), np.ones((2, 300, 200))], (3,))
    assert shapes == [(300, 1000)] and (total[0] == 1000).all()


@pytest.mark.parametrize("is_left", [False, True])
def test_shared_weights_meet_a_batch_of_vectors_in_one_product(monkeypatch, is_left):
    shapes, weights = [], floats(30, 30)
    monkeypatch.setattr(NumpyLibrary, "matmul", lambda _, a, b, d: shapes.append(a.shape) or a @ b)
    types = [weights, floats(30, 1)] if is_left else [floats(1, 30), weights]
    region = closed_region(types, lambda a, b: [shaping.matmul(a, b)])
    inputs = graphs.random_inputs(region, np.random.default_rng(0), (50,))
    inputs[not is_left] = inputs[not is_left][0]
    assert_agrees("numpy", region, inputs, 50)
    assert shapes == [(50, 30)]


def test_blocks_shrink_as_elements_grow():
    def body(x):
        ramp = emit(op.cast, shaping.iota(20_000), dtype=x.type.dtype)
        return [shaping.total(emit(op.multiply, plus(ramp, x), x))]

    tracemalloc.start()
    run(
        "numpy", closed_region([floats()], body), [np.ones(2000)]
    )  # 320 MB for each value, if whole
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


def failing_maps(x):
    """An entry of 1 fails and is caught, 2 or more fails for good, and -1 never ends."""

    def check(holds, entry, recoverable):
        failure = Failure(Location("<graph>", 1, "element", ""), lambda x: ValueError(f"at {x}"))
        active().append(Check(inputs=[holds, entry], failure=failure, recoverable=recoverable))

    def element(entry):
        check(below(entry, 2), entry, False)
        loop(integer(3), TRUE, [], lambda step: [check(below(entry, 1), entry, True) or TRUE])
        loop(UNBOUNDED, below(entry, 0), [], lambda step: [below(entry, 0)])
        return [entry]

    body = region_of([], lambda: mapped([x], lambda row: mapped([row], element)))
    entries, ok = active().append(Call(inputs=[], name="maps", body=body, catches=True))
    return [emit(op.select, ok, shaping.total(entries), number(-1))]


@pytest.mark.parametrize("blocks", ["whole", "small"])
@pytest.mark.parametrize("backend", BACKENDS)
def test_inner_maps_fail_as_if_their_elements_ran_in_turn(backend, blocks, request):
    if blocks == "small":
        request.getfixturevalue("small_blocks")
    region, rng = closed_region([floats(2, 3)], failing_maps), np.random.default_rng(0)
    kernel = kernel_of(backend, region)
    for _ in range(30):
        x = rng.choice([0.25, 0.5, 1, 2, 3], (4, 6), p=[0.4, 0.35, 0.15, 0.05, 0.05])
        for row in x:
            row[-1] = -1 if row[:-1].max() >= 1 else row[-1]
        x, expected = x.reshape(4, 2, 3), []
        try:
            expected += (graphs.evaluate(region, [own])[0] for own in x)
        except graphs.CheckFailedError as failure:
            with pytest.raises(ValueError, match=f"at {failure.evidence[0]}") as caught:
                evaluate(backend, kernel, [x])
            assert caught.value.index == (len(expected),)
        else:
            np.testing.assert_array_equal(evaluate(backend, kernel, [x])[0], expected)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_a_result_that_cannot_be_allocated(backend):
    region = closed_region([floats()], lambda x: [shaping.broadcast(x, (2**30, 2**30))])
    with pytest.raises(MemoryError):
        run(backend, region, [np.ones(100)])


@pytest.mark.parametrize("backend", ["numpy", "torch", "standard"])  # XLA need not make it
def test_a_temporary_that_cannot_be_allocated(backend):
    def body(x, at):
        return [
            shaping.index(
                shaping.update(shaping.broadcast(x, (2**24, 2**24)), x, at, at), at, integer(1)
            )
        ]

    with pytest.raises(MemoryError):
        run(backend, closed_region([floats(), Type(INT64)], body), [np.array(1.0), np.array(0)])


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_out_may_be_an_input_or_have_any_layout(backend):
    region = closed_region([floats(3)], lambda x: [shaping.index(x, key=(range(2, -1, -1),))])
    kernel, x = kernel_of(backend, region), np.arange(30.0).reshape(5, 2, 3)
    expected, out = x[..., ::-1].copy(), np.zeros((3, 2, 5, 4), ">f8").T
    for given in (out, x):
        NumpyEngine([given]).map(kernel, [x])
        np.testing.assert_array_equal(given, np.broadcast_to(expected, given.shape))
