"""Programs on whole Dask arrays: what is computed, when, how often, and in what pieces."""

import collections
import weakref

import dask
import dask.array as da
import numpy as np
import pytest
from dask.callbacks import Callback

import loopwise as lw
from loopwise import xp

_RNG = np.random.default_rng(0)
V, U = _RNG.uniform(1, 900, 20_000), _RNG.uniform(1, 2, (200, 120))
AT = _RNG.integers(-20_000, 20_000, 20_000)
CHUNKS = {V.shape: (5000,), U.shape: (100, 60)}


class Watch(Callback):
    """Sees every graph that is run, and every chunk that is made."""

    def __init__(self):
        super().__init__()
        self.reads, self.graph_sizes, self.largest = collections.Counter(), [], 0
        self.most_alive, self._alive = 0, weakref.WeakValueDictionary()

    def source(self, x):
        def read(block, block_id):
            self.reads[label, block_id] += 1
            return block

        label, chunked = id(x), da.from_array(x, CHUNKS[x.shape])
        return chunked.map_blocks(read, meta=chunked._meta, name=f"read-{id(self)}-{label}")

    def _start(self, graph):
        self.graph_sizes.append(len(graph))
        self.most_alive = max(self.most_alive, len(self._alive))

    def _posttask(self, key, result, *_):
        if "finalize" in str(key):  # which joins the chunks for `compute`
            return
        for block in result if isinstance(result, tuple) else [result]:
            if isinstance(block, np.ndarray) and block.size > 100:
                self.largest = max(self.largest, block.size)
                self._alive[id(block)] = block

    def assert_frugal(self):
        assert set(self.reads.values()) == {1}
        assert 0 < self.largest <= 6000


@pytest.fixture
def watch():
    # Fused tasks would hide the chunks that they make on the way.
    with dask.config.set({"optimization.fuse.active": False}), Watch() as watch:
        yield watch


def assert_close(actual, expected):
    pairs = (
        [(actual, expected)] if isinstance(actual, da.Array) else zip(actual, expected, strict=True)
    )
    lazy, wanted = zip(*pairs, strict=True)
    for got, each in zip(dask.compute(*lazy), wanted, strict=True):
        np.testing.assert_allclose(got, each, 1e-10, strict=True)


@lw.elementwise
def shrunk(x, limit):
    if x < 0:
        raise ValueError(f"{x} is negative")
    while x > limit:
        x /= 2
    return x


def halved(x, limit):
    return x / 2 ** np.maximum(np.ceil(np.log2(x / limit)), 0)


def relaxed(u):
    new = u.copy()
    new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return new


def shifted(v):
    out = np.zeros(len(v))
    out[1:] = v[:-1]
    for _ in range(5):
        out = np.roll(out, 3) + np.arange(len(v))
    return out


def guarded(v, at):
    if np.any(v < 0):
        raise ValueError(f"the least is {np.min(v)}")
    return v[at] + at // (at * at + 1)


LAZY = {
    "stencil": (relaxed, [U]),
    "made from nothing": (shifted, [V]),
    "checks": (guarded, [V, AT]),
    "statistics": (lambda u: (u - u.mean(0), np.argmax(u), np.prod(u / 1.472)), [U]),
    "products": (lambda u: u @ (u.T @ u[:, 0]), [U]),
    "running totals": (lambda u: np.cumsum(u, 0) + np.cumsum(u).reshape(u.shape), [U]),
    "long rows": (lambda v: v.reshape(2, -1).T.ravel(), [V]),
    "sorted rows": (lambda u: np.sort(u, 1), [U]),
}


@pytest.mark.parametrize("name", LAZY)
def test_a_program_with_a_fixed_path_is_lazy_and_merges_nothing(name, watch):
    function, args = LAZY[name]
    results = lw.jit(function)(*map(watch.source, args))
    assert not watch.graph_sizes
    assert_close(results, function(*args))
    watch.assert_frugal()


def test_a_run_of_elementwise_operations_is_one_silent_kernel(watch):
    v = watch.source(V)
    result = lw.jit(lambda v: xp.log(v - 400) * xp.sin(v) + 1 / (v - v))(v)
    assert sum(name.startswith("kernel") for name in result.dask.layers) == 1
    assert result.chunks == v.chunks
    assert_close(result, np.where(V > 400, np.inf, np.nan))


def test_nested_calls_leave_the_chunks_of_a_matrix_alone(watch):
    u = watch.source(U)
    result = lw.jit(lambda u, row: shrunk(5 * u, 1.0) + shrunk(u, row))(u, U[0])
    assert result.chunks == u.chunks
    assert not any("rechunk" in name for name in result.dask.layers)
    assert_close(result, halved(5 * U, 1.0) + halved(U, U[0]))
    watch.assert_frugal()


def test_a_few_elements_share_a_chunked_array_without_joining_it(watch):
    centres = np.array([1.0, 20.0, 300.0])
    spread = lw.jit(lambda v, centres: lw.vmap(lambda c: xp.sum(abs(v - c)))(centres))
    assert_close(spread(watch.source(V), centres), abs(V - centres[:, None]).sum(1))
    watch.assert_frugal()


def test_a_table_gets_its_gradient_from_every_chunk(watch):
    @lw.elementwise(shared="table")
    def look_up(x, table):
        return x * table[int(x) % 50]

    gradient = lw.grad(lambda table, v: xp.sum(look_up(v, table)))(np.ones(50), watch.source(V))
    assert_close(gradient, np.bincount(V.astype(int) % 50, V))
    watch.assert_frugal()


def test_nothing_is_built_for_an_array_too_large_to_hold():
    x = da.ones(10**11, chunks=10**9)
    assert lw.jit(lambda x: xp.zeros_like(x) + xp.arange(len(x)) * x)(x).chunks == x.chunks


def test_what_cannot_go_in_chunks_joins_only_its_operand(watch):
    def program(v, u):
        total = 0.0
        for n in range(len(v)):
            total = total / 2 + v[n]
        return np.sort(v)[::100] + total, u * total

    results = lw.jit(program)(watch.source(V), watch.source(U))
    assert not watch.graph_sizes
    assert_close(results, program(V, U))
    assert watch.largest == V.size < U.size


def test_numpys_operands_are_read_at_the_call():
    other = np.ones_like(V)
    result = lw.jit(lambda v, other: v + other)(da.from_array(V, 5000), other)
    other[:] = 0
    assert_close(result, V + 1)


def root(a, tolerance=1e-9):
    x = xp.ones_like(a)
    while xp.any(abs(x * x - a) > tolerance):
        x = (x + a / x) / 2
    return x


def test_a_loop_computes_each_source_once_and_keeps_one_state(watch):
    v = watch.source(V)
    x, later = lw.jit(lambda a, b: (root(a), b + 1))(2 * v, v + 1)
    assert len(watch.graph_sizes) > 16  # it took at least eight trips
    assert max(watch.graph_sizes) == max(watch.graph_sizes[:4])
    assert watch.most_alive <= 6 * v.npartitions
    assert x.chunks == v.chunks
    assert_close((x, later), (np.sqrt(2 * V), V + 2))
    watch.assert_frugal()


def test_a_loop_leaves_alone_an_input_that_it_does_not_need(watch):
    _, later = lw.jit(lambda a, b: (root(a), b))(watch.source(V), watch.source(U))
    assert {label for label, _ in watch.reads} == {id(V)}
    assert_close(later, U)


def test_a_stencil_runs_until_it_settles(watch):
    def going(state):
        return state[1] > 0.1

    def step(state):
        new = relaxed(state[0])
        return new, xp.max(abs(new - state[0]))

    expected = U, np.inf
    while going(expected):
        expected = step(expected)
    u = watch.source(U)
    state = lw.while_loop(going, step, (u, np.inf))
    assert state[0].chunks == u.chunks
    assert len(set(watch.graph_sizes[2:])) <= 2
    assert_close(state, expected)
    watch.assert_frugal()


def test_a_long_counted_loop_is_computed_as_it_goes(watch):
    def damped(v, count):
        x = v
        for _ in range(count):
            x = 0.9 * x + v
        return x

    result = lw.jit(damped)(watch.source(V), 150)
    assert_close(result, damped(V, 150))
    assert max(watch.graph_sizes) < 300
    watch.assert_frugal()


def test_a_scan_stacks_chunked_states(watch):
    rates = np.array([0.5, 2.0, 3.0])
    last, states = lw.scan(lambda v, rate: (v * rate, v), watch.source(V), rates)
    assert_close((last, states), (3 * V, np.outer([1, 0.5, 1], V)))
    watch.assert_frugal()


@pytest.mark.parametrize("limit", [1.0, 1000.0])
def test_a_branch_runs_one_arm(limit, watch):
    def normalised(v, limit):
        return np.sort(v) if np.max(v) < 0 else np.exp(-v / limit) if np.max(v) > limit else v

    assert_close(lw.jit(normalised)(watch.source(V), limit), normalised(V, limit))
    watch.assert_frugal()


@pytest.mark.parametrize(
    "options", [{}, {"gradient": "bounded", "max_steps": 20}, {"checkpoints": 2}]
)
def test_gradients_cross_a_loop(options, watch):
    loss = lw.jit(lambda a: xp.sum(root(a)), **options)
    assert_close(lw.grad(loss)(watch.source(V)), 0.5 / np.sqrt(V))
    watch.assert_frugal()


def test_tangents_and_second_derivatives_cross_a_loop(watch):
    slope = lw.grad(lambda a: xp.sum(root(a, 1e-12)))
    _, curvature = lw.jvp(slope, (watch.source(V),), (np.ones_like(V),))
    assert_close(curvature, -0.25 * V**-1.5)
    assert watch.largest <= 6000


def test_a_failed_check_raises_at_compute_even_for_a_part_of_the_result(watch):
    bad = V.copy()
    bad[-1] = -3
    result = lw.jit(guarded)(watch.source(bad), AT)
    with pytest.raises(ValueError, match=r"least is -3\.0\nat .*test_dask_whole") as caught:
        result[:5].compute()
    assert caught.value.index == ()
    with pytest.raises(IndexError, match="20000"):
        lw.jit(guarded)(watch.source(V), watch.source(np.arange(1, 20_001))).compute()


def test_the_first_failure_is_the_one_reported():
    def program(u):
        shrunk(u, 1.0)  # its result is dropped, but not its check
        if xp.min(u) < 0:
            raise KeyError
        return u[0, 0]

    bad = U.copy()
    bad[90, 3], bad[40, 100], bad[150, 0] = -1, -2, -3
    for u in (bad, da.from_array(bad, (100, 60))):
        with pytest.raises(ValueError, match=r"-2\.0 is negative"):
            np.asarray(lw.jit(program)(u))


def test_a_program_with_no_result_still_raises():
    def require(v):
        assert xp.all(v > 2), "too small"

    with pytest.raises(AssertionError, match="too small"):
        lw.jit(require)(da.from_array(V, 5000))


def test_a_failed_check_keeps_an_endless_loop_from_starting():
    @lw.elementwise(max_steps=None)
    def doubled(x):
        while x < 1:
            x *= 2
        return x

    def program(v):
        if xp.any(v <= 0):
            raise ValueError("not positive")
        return doubled(v)

    with pytest.raises(ValueError, match="not positive"):
        lw.jit(program)(da.from_array(V - 400, 5000)).compute()


def test_the_step_limit():
    v = da.from_array(V, 5000)
    with pytest.raises(lw.StepLimitError, match=r"while xp\.any"):
        lw.jit(root, max_steps=3)(v)
    assert_close(lw.jit(root, max_steps=3, on_error="nan")(v), np.full_like(V, np.nan))
    x, ok = lw.jit(root, max_steps=30).attempt(v)
    assert_close((x, ok), (np.sqrt(V), np.True_))


def test_an_error_ends_a_loop():
    def falling(v):
        while xp.max(v) > 0:
            v = shrunk(v, 1000.0) - 0.6
        return v

    v = da.from_array(V, 5000)
    with pytest.raises(ValueError, match="is negative"):
        lw.jit(falling)(v)
    x, ok = lw.jit(falling).attempt(v)
    assert_close((x, ok), (np.full_like(V, np.nan), np.False_))


@pytest.mark.parametrize("shift", [0.0, -400.0])
def test_failures_become_nan_lazily(shift, watch):
    program = lw.jit(lambda v: shrunk(v + shift, 1.0), on_error="nan")
    result = program(watch.source(V))
    assert not watch.graph_sizes
    assert_close(result, np.full_like(V, np.nan) if shift else halved(V, 1.0))


def test_an_inner_call_catches_only_its_own_failures():
    lenient = lw.jit(root, max_steps=2, on_error="nan")
    with pytest.raises(ValueError, match="is negative"):
        lw.jit(lambda v: lenient(shrunk(v, 500.0)))(da.from_array(V - 400, 5000))


def test_an_interrupt_ends_a_loop_and_harms_nothing():
    passes = iter(range(6))

    def interrupt(graph):
        if next(passes, None) is None:
            raise KeyboardInterrupt

    function, v = lw.jit(root), da.from_array(V, 5000)
    with Callback(start=interrupt), pytest.raises(KeyboardInterrupt):
        function(v, -1.0)
    assert_close(function(v, 1e-9), np.sqrt(V))


def test_a_chunk_that_is_not_as_declared_is_an_error():
    v = da.from_array(V, 5000).map_blocks(lambda block: block[1:], dtype=float)
    with pytest.raises(ValueError, match="shape"):
        lw.jit(lambda x: xp.sum(x))(v).compute()


def test_xp_leaves_to_dask_what_loopwise_cannot_take(watch):
    v = watch.source(V)
    results = [
        xp.sin(v[v > 400]),
        xp.sum(v[v > 400]),
        xp.sum(da.ma.masked_less(v, 400)),
        xp.sum(xp.multiply(v, 1j)),
        xp.nonzero(v > 400)[0],
        xp.clip(v, min=400),
    ]
    assert not watch.graph_sizes
    large = V[V > 400]
    expected = np.sin(large), large.sum(), large.sum(), 1j * V.sum(), *np.nonzero(V > 400)
    assert_close(results, [*expected, np.maximum(V, 400)])


@pytest.mark.parametrize("name", ["var", "std", "argmax", "argmin"])
def test_xp_reduces_without_holding_the_chunks(name):
    alive, counts = weakref.WeakValueDictionary(), []

    def read(block):
        block = block.copy()
        alive[id(block)] = block
        counts.append(len(alive))
        return block

    u = da.from_array(U, (20, 30)).map_blocks(read, meta=U[:0, :0])
    with dask.config.set(scheduler="synchronous"):
        assert_close(getattr(xp, name)(u), getattr(np, name)(U))
    assert len(counts) == 40
    assert max(counts) <= 10


def test_xp_finds_the_first_of_equal_entries_among_empty_chunks():
    x = np.array([[0, 0, 1, np.nan], [1, np.nan, 0, 0], [1, 1, 1, 1]])
    for values in (x, np.nan_to_num(x)):
        chunked = da.from_array(values, ((2, 0, 1), (0, 2, 2)))
        results = xp.argmax(chunked), xp.argmin(chunked, keepdims=True), xp.var(chunked)
        assert_close(results, (values.argmax(), values.argmin(keepdims=True), values.var()))


def test_xp_keeps_masks_that_are_not_declared():
    v = da.from_array(V, 5000).map_blocks(np.ma.masked_less, 400, meta=V[:0])
    assert_close(xp.mean(xp.flip(v)), V[V >= 400].mean())


def test_xp_casts_lazily_to_what_is_never_computed_with(watch):
    v, half = watch.source(V), np.float16
    results = xp.astype(v, half), xp.asarray(v, dtype=half), xp.ones_like(v, dtype=half)
    as_complex = xp.astype(v, np.complex128)
    assert not watch.graph_sizes
    expected = V.astype(half), V.astype(half), np.ones_like(V, half), V + 0j
    assert_close([*results, as_complex], expected)


@pytest.mark.parametrize(
    ("name", "rest"),
    [
        ("reshape", [(16,)]),
        ("take", [[0, 3], 0]),
        ("expand_dims", [1]),
        ("matmul", [da.eye(4, chunks=2)]),
    ],
)
def test_xp_keeps_masks_that_dask_does_not_declare(name, rest):
    def masked(block):
        return np.ma.masked_array(block, np.eye(2))

    x = da.ones((4, 4), chunks=2).map_blocks(masked, meta=np.empty((0, 0)))
    found, expected = (getattr(space, name)(x, *rest).compute() for space in (xp, np))
    assert found.mask.any() and found.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [np.int8, bool])
def test_xp_follows_numpy_where_dask_does_not(dtype):
    a = (np.arange(16).reshape(4, 4) % 3 * 50).astype(dtype)
    for f in (
        lambda x: xp.matmul(x, x),
        lambda x: xp.take(x, np.array([7, 14])),
        lambda x: xp.take(x[0], np.array([True, False, True, True])),
    ):
        np.testing.assert_array_equal(f(da.from_array(a, 2)).compute(), f(a), strict=True)
