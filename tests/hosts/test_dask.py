"""Dask's arrays with batch dimensions, on the schedulers that need no cluster."""

import itertools
import math
import pickle
import threading

import dask
import dask.array as da
import numpy as np
import pytest
from dask.blockwise import optimize_blockwise

import loopwise as lw
from derivative_cases import kepler
from loopwise._backends.native import code, target
from loopwise._backends.native.executable import NativeExecutable
from loopwise._hosts.dask import shipping

X = np.arange(1.0, 25).reshape(4, 6)
TABLE = np.linspace(0, 3, 400) ** 2


@lw.elementwise
def halved(x, y):
    while x > 1:
        x /= 2
    return x * y


def halved_in_numpy(x, y):
    return x / 2 ** np.maximum(np.ceil(np.log2(x)), 0) * y


@lw.elementwise
def root(x):
    if x < 0:
        raise ValueError(f"{x:.1f} is negative")
    return math.sqrt(x)


@lw.elementwise(shared="table")
def scaled_entry(x, table):
    return x * table[int(x)]


@lw.blockwise("(n),()->(n),()")
def normalised(v, total):
    return v * (total / v.sum()), v.argmax()


def sent(array):
    """As it arrives in another process."""
    return pickle.loads(pickle.dumps(array))


def assert_is(result, expected, rtol=0.0):
    """Every chunk is as declared, too."""
    expected = np.asarray(expected)
    assert isinstance(result, da.Array)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    places = list(np.ndindex(result.numblocks))
    blocks = dask.get(result.dask, [(result.name, *place) for place in places])
    assert [block.shape for block in blocks] == list(itertools.product(*result.chunks))
    assert {block.dtype for block in blocks} == {result.dtype}
    for each in (result, sent(result)):
        np.testing.assert_allclose(each.compute(), expected, rtol, strict=True)


@pytest.fixture
def runs(monkeypatch):
    """The size and the threads of each native run."""
    seen, run = [], NativeExecutable.run

    def spy(self, batch, threads):
        seen.append((math.prod(batch.shape), threads))
        return run(self, batch, threads)

    monkeypatch.setattr(NativeExecutable, "run", spy)
    return seen


def test_building_a_graph_computes_and_compiles_nothing(monkeypatch):
    def refuse(*args, **kwargs):
        raise AssertionError("too early")

    @lw.elementwise(shared="table")
    def fresh(x, table):
        return math.sin(x) * table[1]

    x, table = da.from_array(X, 2), da.from_array(TABLE, 100)
    monkeypatch.setattr(code, "load", refuse)
    with dask.config.set(scheduler=refuse):
        results = [
            *fresh.attempt(x, table),
            lw.grad(fresh)(x, table),
            *lw.jvp(fresh, (x, table), (x, table)),
            *lw.vjp(fresh, x, table)[1](x),
            lw.vmap(lambda v: v @ v)(x),
        ]
    assert all(isinstance(each, da.Array) for each in results)


@pytest.mark.parametrize(
    ("first", "other", "second", "expected"),
    [
        ((3, 2), X, (3, 2), ((3, 1), (2, 2, 2))),
        ((3, 2), X, (2, 3), ((2, 1, 1), (2, 1, 1, 2))),
        ((3, 2), X, None, ((3, 1), (2, 2, 2))),
        ((3, 2), X.T.copy().T, None, ((3, 1), (2, 2, 2))),
        ((3, 2), X[0], None, ((3, 1), (2, 2, 2))),
        ((3, -1), X[:, :1], 2, ((2, 1, 1), (6,))),
        ((3, -1), X[:1], ((0, 1), (5, 1)), ((3, 1), (5, 1))),
        (((2, 0, 2), (0, 6)), X, None, ((2, 0, 2), (0, 6))),
        (((2, 0, 2), (0, 6)), X, 3, ((2, 1, 1), (3, 3))),
        (-1, np.stack([X, 2 * X]), (1, 4, 3), ((1, 1), (4,), (3, 3))),
        (2, np.stack([X, 2 * X]), None, ((2,), (2, 2), (2, 2, 2))),
        (2, np.array(3.0), (), ((2, 2), (2, 2, 2))),
    ],
)
def test_chunks_are_aligned(first, other, second, expected):
    y = other if second is None else da.from_array(other, second)
    result = halved(da.from_array(X, first), y)
    assert result.chunks == expected
    assert_is(result, halved_in_numpy(X, other))


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i2", "u1"])
def test_dtypes_are_numpys(dtype):
    square, x = lw.elementwise(lambda x: x * x), X.astype(dtype)
    assert_is(square(da.from_array(x, 3)), x * x)


def test_arrays_with_no_dimensions_or_no_elements():
    assert_is(halved(da.from_array(X, 2).sum(), 2.0), halved_in_numpy(X.sum(), 2.0))
    assert_is(halved(X, da.from_array(X, 2).max()), halved_in_numpy(X, 24.0))
    assert_is(halved(da.ones((0, 6), chunks=2), da.from_array(X[0], 3)), np.ones((0, 6)))
    assert_is(lw.vmap(np.sum)(da.ones((4, 0), chunks=((2, 2), (0, 0)))), np.zeros(4))
    gradients = lw.vjp(halved, da.ones((0, 6), chunks=2), X[0])[1](1.0)
    assert_is(gradients[0], np.ones((0, 6)))
    assert_is(gradients[1], np.zeros(6))


def test_cores_and_tables_are_joined():
    scaled, largest = normalised(da.from_array(X, (3, 2)), X[:, 0])
    assert scaled.chunks == ((3, 1), (6,))
    assert_is(scaled, X * (X[:, :1] / X.sum(1, keepdims=True)))
    assert_is(largest, X.argmax(1))
    expected, table = X * TABLE[X.astype(int)], da.from_array(TABLE, 7)
    assert_is(scaled_entry(da.from_array(X, 2), table), expected)
    assert_is(scaled_entry(X, table), expected)
    assert_is(scaled_entry(3.0, table), 3 * TABLE[3])
    assert_is(normalised(table, 1.0)[1], np.argmax(TABLE))
    assert_is(lw.elementwise(lambda x: x * table[int(x)])(da.from_array(X, 2)), expected)


def test_vmap_moves_axes_and_makes_new_ones():
    outer = lw.vmap(lambda v, w: {"outer": np.outer(v, w)}, in_axes=(1, None), out_axes=2)
    result = outer(da.from_array(X, 2), da.from_array(X[0], 4))
    assert_is(result["outer"], np.einsum("ik,j->ijk", X, X[0]))


def test_several_results_come_from_one_run_with_one_thread(runs):
    dask.compute(normalised.with_options(threads=2)(da.from_array(X, (3, 6)), 1.0))
    assert sorted(runs) == [(1, 1), (3, 1)]


def test_chunks_with_other_strides_share_their_code(monkeypatch):
    x = da.from_array(X, (4, (1, 2, 3))).map_blocks(np.copy)
    keys, load = set(), code.Lowered.load
    monkeypatch.setattr(
        code.Lowered, "load", lambda self, *args: keys.add(self.strides) or load(self, *args)
    )
    assert_is(lw.vmap(lambda v: v[0] - v[3], in_axes=1)(x), X[0] - X[3])
    assert keys == {()}


def test_numpy_operands_are_cut_and_tables_are_held_once():
    y, table = np.random.default_rng(0).random((2, 40_000))
    x = da.ones(y.shape, chunks=400)
    for result in (halved(x, y), scaled_entry(x, table)):
        sizes = [len(pickle.dumps(task)) for task in dict(result.dask).values()]
        assert sum(size > y.nbytes / 10 for size in sizes) <= 1
    assert_is(halved(x, y), y)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: halved(x, 2.0),
        lambda x: halved(halved(x, 2.0), 3.0),
        lambda x: root.attempt(x)[0],
        lambda x: scaled_entry(x, TABLE),
        lambda x: normalised(x, 2.0)[0],
    ],
)
def test_layers_fuse_with_their_neighbours(function):
    source = da.ones((4, 6), chunks=(2, 6))
    result = (function(source + 1) + 1).T
    layers = optimize_blockwise(result.dask, keys=[result.name]).layers
    assert [name for name in layers if not name.startswith("array")] == [result.name]
    assert_is(result, (function(np.full((4, 6), 2.0)) + 1).T)


def test_equal_calls_have_one_name():
    def call():
        return lw.elementwise(root.py_func)(da.from_array(X, 2)).name

    assert call() == call()
    x = da.from_array(X, 2)
    assert scaled_entry(x, TABLE).name == scaled_entry(x, TABLE.copy()).name
    with target.compiling_for(target.host()._replace(cpu="generic", features="")):
        elsewhere = root(x)
    assert elsewhere.name == root(x).name
    assert target.host().triple.encode() not in pickle.dumps(elsewhere)


def test_different_calls_have_different_names():
    def with_constant(number):
        return lw.elementwise(lambda x, n: x * n, static="n")(x, number)

    def failing(cls, text):
        @lw.elementwise
        def check(x):
            if x > 5:
                raise cls(f"{text} {x}")
            return x

        return check(x)

    x, square = da.from_array(X[:, :4], 2), np.arange(16.0).reshape(4, 4)
    results = [
        *(with_constant(number) for number in (2, 3, 0.0, -0.0)),
        *(halved(x, y) for y in (0.0, -0.0, 1.0, square, square.T, square[0], square[:1].T)),
        *(scaled_entry(x, table) for table in (TABLE, TABLE + 1, TABLE[:30], TABLE[1:31])),
        *(failing(*pair) for pair in [(KeyError, "a"), (KeyError, "b"), (OSError, "a")]),
        *(
            halved.with_options(**options)(x, 1.0)
            for options in ({"max_steps": 3}, {"backend": "numpy"}, {"on_error": "nan"})
        ),
    ]
    assert len({each.name for each in results}) == len(results)


def test_a_call_fixes_its_options_and_all_that_it_reads():
    settings, small, large, y = {"gain": 2.0}, np.ones(2), np.ones(400), X.copy()
    gained = lw.elementwise(lambda x, y: root(x) * settings["gain"] * small[0] * large[0] + y)
    with lw.Environment(on_error="nan"):
        result = gained(da.from_array(X - 2, 2), y)
    settings["gain"] = small[0] = large[0] = y[:] = 7.0
    with np.errstate(invalid="ignore"):
        assert_is(result, np.sqrt(X - 2) * 2 + X)


def test_attempt():
    values, ok = root.attempt(da.from_array(X - 9, (3, 4)))
    assert_is(ok, X >= 9)
    assert_is(values, np.sqrt(np.where(X >= 9, X - 9, np.nan)))


@pytest.mark.parametrize("name", ["numpy", "torch", "jax", "python"])
def test_other_backends(name):
    result = halved.with_options(backend=name)(da.from_array(X, (3, 6)), X[0])
    assert_is(result, halved_in_numpy(X, X[0]))


def test_explain_runs_nothing(runs):
    text = str(halved.explain(da.from_array(X, 2), 1.0))
    assert "tasks: 6" in text and "one in each task" in text and not runs


def test_out_and_other_libraries_are_refused():
    xps, x = pytest.importorskip("array_api_strict"), da.from_array(X, 2)
    with pytest.raises(TypeError, match="'out' needs NumPy's arrays"):
        halved(x, 1.0, out=X.copy())
    with pytest.raises(TypeError, match="cannot be mixed"):
        halved(x, xps.asarray(X))
    with pytest.raises(TypeError, match=r"join them with da\.stack"):
        halved([x, x], 1.0)


def test_arrays_that_cannot_be_read_are_refused_at_the_call():
    x = da.from_array(X[0], 2)
    for array, problem in [
        (x[x > 2], r"argument 'x'.*compute_chunk_sizes"),
        (da.ma.masked_less(x, 2), "masked arrays"),
        (x * 1j, "dtype complex128"),
    ]:
        with pytest.raises(TypeError, match=problem):
            root(array)
    assert_is(root(x[x > 2].compute_chunk_sizes()), np.sqrt(X[0, 2:]))


@pytest.mark.parametrize(
    ("change", "error", "problem"),
    [
        (lambda chunk: np.ma.masked_less(chunk, 2), TypeError, "masked arrays"),
        (lambda chunk: memoryview(chunk.copy()), TypeError, "class memoryview"),
        (lambda chunk: chunk.astype(np.float64), TypeError, "declares float32"),
        (lambda chunk: chunk[:, :-1], ValueError, r"declares \(2, 6\)"),
        (lambda chunk: chunk[:1], ValueError, r"declares \(2, 6\)"),
    ],
)
def test_chunks_that_are_not_as_declared_are_refused(change, error, problem):
    x = da.from_array(X.astype(np.float32), (2, 6))
    x = x.map_blocks(change, meta=x._meta)
    for result in (root(x), normalised(x, 1.0)[0]):
        with pytest.raises(error, match=problem):
            result.compute()


def test_a_narrower_chunk_than_declared_is_widened():
    x = da.from_array(X, 2).map_blocks(np.int16, dtype=float)
    assert_is(root(x), np.sqrt(X))


def test_elementwise_derivatives():
    M, e = X / 5, np.linspace(0.1, 0.8, 6)
    E = kepler(M, e)
    slope, x = 1 / (1 - e * np.cos(E)), da.from_array(M, (3, 2))
    by_M, by_e = lw.grad(kepler, (0, 1))(x, e)
    assert_is(by_M, slope, 1e-9)
    assert_is(by_e, slope * np.sin(E), 1e-9)
    assert_is(lw.jvp(kepler, (x, e), (x, 1.0))[1], slope * (M + np.sin(E)), 1e-9)
    assert_is(lw.jacobian(lw.blockwise("(n)")(lambda v: v * v))(x), 2 * M[..., None] * np.eye(6))


@pytest.mark.parametrize("shape", [(), (1,), (6,), (4, 1), (1, 6), (1, 1), (4, 6)])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_gradients_are_summed_over_what_is_broadcast(shape, is_chunked):
    y = np.full(shape, 3.0)
    given = da.from_array(y, 3) if is_chunked else y
    by_x, by_y = lw.vjp(halved, da.from_array(X, (3, 2)), given)[1](da.from_array(X, (2, 4)))
    assert_is(by_x, halved_in_numpy(X, y))
    axes = tuple(n for n, size in enumerate((1, 1, *shape)[-2:]) if size == 1)
    assert_is(by_y, halved_in_numpy(X, X).sum(axes).reshape(shape), 1e-15)
    assert not is_chunked or by_y.chunks == given.chunks


def test_gradients_of_tables_are_summed():
    expected = np.bincount(X.astype(int).ravel() // 2, X.ravel() // 2, len(TABLE))
    x = da.from_array(X // 2, (3, 2))
    for table in (TABLE, da.from_array(TABLE, 150)):
        assert_is(lw.vjp(scaled_entry, x, table)[1](1.0)[1], expected)
    weights = np.array([2.0, 3.0])
    captured = lw.elementwise(lambda x: weights[0] * x * x + weights[1])
    assert_is(lw.vjp(captured, x)[1](1.0)[0], 4 * (X // 2))


def test_parts_of_a_sum_are_not_rounded():
    x = da.from_array(np.array([2**24, 1, -(2**24), 1], np.float32), 2)
    product = lw.elementwise(lambda x, y: x * y)
    assert_is(lw.vjp(product, x, np.float32(1))[1](1.0)[1], np.float32(2))


def test_a_pullback_ignores_later_writes():
    x = da.from_array(X, 2)
    pullback = lw.vjp(lw.elementwise(lambda x: x * x), x)[1]
    x[0] = 0
    assert_is(pullback(1.0)[0], 2 * X)


def error_of(array):
    with pytest.raises(Exception) as caught:
        array.compute()
    return caught.value


def reads_too_far(x):
    return TABLE[int(x) ** 6 * (x < 0)]


def looks_up(x):
    return {1: 2.0}[int(x < 0) + 1]


def overflows(x):
    return float(np.int8(int(x * 100) if x < 0 else 1))


def never_ends(x):
    while x < 0:
        x -= 1
    return x


def shows_an_array(x):
    assert x > 0, f"{np.array([x, 1.0])} in {TABLE[:2]!r}"
    return x


@pytest.mark.parametrize(
    "function",
    [root.py_func, reads_too_far, looks_up, overflows, never_ends, shows_an_array],
)
def test_an_error_is_that_of_the_whole_array(function, backend):
    compiled, x = lw.elementwise(function, backend=backend, max_steps=50), X.copy()
    x[3, 4] = -3
    with pytest.raises(Exception) as expected:
        compiled(x)
    result = compiled(da.from_array(x, (3, 2)))
    for error in map(error_of, (result, sent(result), result[2:, 3:].T)):
        assert (type(error), error.args) == (expected.type, expected.value.args)
        assert vars(error) == vars(expected.value) and error.index == (3, 4)


def test_an_exception_that_cannot_travel_still_has_its_index():
    class LockedError(Exception):
        lock = threading.Lock()

    @lw.elementwise
    def check(x):
        if x == 23:
            raise LockedError
        return x

    x = da.from_array(X, 2)
    assert_is(check(x[:3]), X[:3])
    assert type(error_of(check(x))) is LockedError
    error = error_of(sent(check(x)))
    assert "cannot reach a worker" in str(error) and "raise LockedError" in str(error)
    assert error.index == (3, 4)


def test_another_version_of_loopwise_is_refused(monkeypatch):
    result = sent(lw.elementwise(lambda x: x + 0.125)(da.from_array(X, 2)))
    monkeypatch.setattr(shipping.cache, "source_digest", lambda: "another")
    assert "install the same version" in str(error_of(result))


def test_a_tape_is_not_sent():
    @lw.blockwise("(n)", gradient="bounded")
    def relaxed(v):
        for _ in range(300):
            v = v - 1e-3 * v * v
        return v.sum()

    x = np.linspace(0, 1, 1500).reshape(3, 500)
    result = lw.grad(relaxed)(da.ones(x.shape, chunks=(2, 500)))
    assert len(pickle.dumps(result)) < 50_000
    assert_is(lw.grad(relaxed)(da.from_array(x, (2, 500))), lw.grad(relaxed)(x))


def test_rules_leave_a_plain_call_on_dask_arrays_to_python():
    x = da.arange(6.0, chunks=2)
    doubled = lw.custom_jvp(lambda x: 2 * x)(lw.stop_gradient(x[x > 3]))  # of unknown size
    assert doubled.compute().tolist() == [8, 10]
