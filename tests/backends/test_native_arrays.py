"""Memory, layouts, BLAS, sums and interruption, for array programs in native code."""

import math
import os

import numpy as np
import pytest

import loopwise as lw
from loopwise._backends.native import gufuncs
from support import run_script

RANDOM = np.random.default_rng(0)

LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: np.flip(np.flip(x).copy()),
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": lambda x: np.rec.fromarrays([np.zeros(x.shape, "i1"), x])["f1"].view(np.ndarray),
}


@lw.blockwise("(m,n)->(m,n),()")
def centred(x):
    mean = x.mean()
    return np.exp(x - mean), mean


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(2, 7, 3, 3), (3, 5, 131)])
def test_layouts_change_no_bit(layout, shape):
    x = RANDOM.random(shape)
    expected = centred(x)
    np.testing.assert_allclose(expected[1], x.mean((-2, -1)), rtol=1e-14)
    out = tuple(LAYOUTS[layout](np.zeros_like(each)) for each in expected)
    centred(LAYOUTS[layout](x), out=out)
    for actual, wanted in zip(out, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_out_must_not_overlap_itself():
    both = lw.blockwise("(n)->(n),(n)")(lambda x: (x + 1, x[::-1]))
    x, room = RANDOM.random((5, 200)), np.zeros((5, 200, 2))
    both(x, out=(room[..., 0], room[..., 1]))
    np.testing.assert_array_equal(room, np.stack([x + 1, x[:, ::-1]], -1))
    repeating = np.lib.stride_tricks.as_strided(np.zeros(5), x.shape, (8, 0))
    for second in room[::-1, :, 0], repeating:
        with pytest.raises(ValueError, match="share memory"):
            both(x, out=(room[..., 0], second))


@pytest.mark.parametrize("length", [131, 1029])
def test_last_vector_of_a_loop_in_place_repeats_no_entry(length):
    def halve(x, trips):
        x = x + 0
        for _ in range(trips):
            x = 1 - x / 2
        return x

    x = RANDOM.random(length)
    np.testing.assert_array_equal(lw.jit(halve)(x, np.int64(3)), halve(x, 3))


def test_long_sum_of_float32_keeps_its_digits():
    x = np.full(3_000_001, 0.1, np.float32)
    assert lw.jit(lambda x: x.sum())(x) == np.float32(math.fsum(x))


@pytest.mark.parametrize("layout", ["fortran", "strided", "reversed"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_large_products(layout, dtype):
    @lw.jit
    def products(a, b, v):
        return a @ b, (a @ b).T, a @ v, v @ b, b.T @ v, np.stack([a, -a]) @ b

    shapes = (150, 250), (250, 140), (250,)
    arrays = [RANDOM.integers(-9, 9, shape).astype(dtype) for shape in shapes]
    actual = products(*map(LAYOUTS[layout], arrays))
    for got, wanted in zip(actual, products.py_func(*arrays), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_products_do_without_blas_if_they_must(monkeypatch):
    assert gufuncs.is_usable("matmul", "d")
    monkeypatch.setattr(gufuncs, "is_usable", lambda *_: False)
    a = RANDOM.integers(-9, 9, (200, 200)).astype(float)
    np.testing.assert_array_equal(lw.jit(lambda a: a @ a)(a), a @ a)


def with_slots(count):
    @lw.blockwise("()->()")
    def last_square(n):
        slots = lw.xp.empty(count, dtype=lw.xp.int64)
        for k in range(n + 1):
            slots[k] = k * k
        return slots[n]

    return last_square


@pytest.mark.parametrize("count", [100_000, 3_000_000])
def test_large_scratch_is_on_the_heap(count):
    n = np.arange(count - 20, count)
    np.testing.assert_array_equal(with_slots(count)(n), n * n)


@pytest.mark.parametrize("count", [2**50, 2**59])
def test_scratch_that_cannot_be_had(count):
    with pytest.raises(MemoryError):
        with_slots(count)(np.arange(3))


@pytest.mark.parametrize(("size", "trips"), [(100_003, 2), (300, 300_000)])
@pytest.mark.parametrize("entries", [5, 20_000])
def test_sums_count_each_term_once_on_any_threads(size, trips, entries):
    """The longer call changes threads part-way, in the middle of a block."""

    def f(k, weight, *, table, scale):
        total = 0.0
        for _ in range(trips):
            total += weight * table[k] * scale
        return total

    k, weight = RANDOM.integers(0, entries, size), RANDOM.random(size)
    gradients = []
    for threads in (1, 2, 5):
        g = lw.elementwise(f, threads=threads)
        _, pullback = lw.vjp(lambda t, s: g(k, weight, table=t, scale=s), np.ones(entries), 1.0)
        gradients.append(np.append(*pullback(np.ones(size))))
    expected = trips * np.append(np.bincount(k, weight, entries), weight.sum())
    np.testing.assert_allclose(gradients[0], expected, rtol=1e-9)
    np.testing.assert_array_equal(gradients[1:], gradients[:-1])


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_array_loops(tmp_path):
    script = """
    import os, signal, threading
    import numpy as np, loopwise as lw

    @lw.jit(max_steps=None)
    def forever(a):
        while a[0, 0] < 1:
            a = a @ a
        return a

    vast = lw.jit(lambda x: np.sin(x[:, None] - x).sum(1))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    forever(np.ones((50, 50)))
    for f, x in [(forever, np.zeros((50, 50))), (vast, np.ones(10**7))]:
        f.explain(x).asm
        try:
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            f(x)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run_script(tmp_path, script).split() == ["stopped"] * 2


def test_inside_jax_jit():
    jax = pytest.importorskip("jax")

    @lw.blockwise("(n)->()", shared="weights")
    def response(x, weights):
        return np.tanh(weights @ x).sum()

    with jax.enable_x64(True):
        for size in (3, 200):
            x, weights = RANDOM.random((500, size)), RANDOM.normal(0, 0.1, (size, size))
            values, pullback = lw.vjp(response, x, weights)
            np.testing.assert_array_equal(jax.jit(response)(x, weights), values)
            gradient = jax.jit(jax.grad(lambda x, w: response(x, w).sum(), 1))(x, weights)
            np.testing.assert_array_equal(gradient, pullback(np.ones(500))[1])
            np.testing.assert_allclose(gradient, (np.cosh(x @ weights.T) ** -2).T @ x, rtol=1e-10)
        with pytest.raises(jax.errors.JaxRuntimeError, match="MemoryError"):
            jax.jit(with_slots(2**50))(np.arange(3)).block_until_ready()


def filled_with_jumps(x):
    slots = np.zeros_like(x)
    for n in range(len(x)):
        if x[n] < 0.3:
            continue
        while slots[n] < 1:
            slots[n] += x[n] + 0.5 * slots[n - 1]
    return slots.sum()


def filled_and_read_late(x):
    def step(n, old):
        new = lw.xp.at(old)[n].set(x[n])
        return lw.xp.at(new)[n - 1].add(old[n - 1])

    return lw.fori_loop(1, len(x), step, np.zeros_like(x)).sum()


def filled_through_a_view(x):
    slots = x.copy()
    columns = slots.reshape(-1, 4).T
    for n in range(len(x) // 4):
        if x[n] > 0.5:
            columns[1, n] = x[n] ** 2
        else:
            slots[n], slots[n + 1] = slots[n + 1], slots[n]
    return slots @ x


@pytest.mark.parametrize("fill", [filled_with_jumps, filled_and_read_late, filled_through_a_view])
def test_filling_slots_makes_no_copy(fill):
    x, compiled = RANDOM.random(400), lw.jit(fill)
    np.testing.assert_allclose(compiled(x), fill(x), rtol=1e-13)
    assert compiled.explain(x)._executable._lower().code(1).scratch_size < 2 * x.nbytes
