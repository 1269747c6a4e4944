"""Draws with keys, against published vectors, exact arithmetic and SciPy's distributions."""

import numpy as np
import pytest
from scipy import stats

import loopwise as lw
from loopwise import random, xp
from loopwise._trace.threefry import threefry
from loopwise.random import _distributions

N = 50_000
KEY = random.key(2024)
LIBRARIES = {"native": "numpy", "numpy": "numpy", "torch": "torch", "jax": "jax"}

# Random123's vectors for Threefry-2x32-20: the key, the counter and the result, two words each.
KNOWN = [
    (0x00000000, 0x00000000, 0x00000000, 0x00000000, 0x6B200159, 0x99BA4EFE),
    (0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0x1CB996FC, 0xBB002BE7),
    (0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3, 0xC4923A9C, 0x483DF7A0),
]


@pytest.fixture(params=LIBRARIES)
def backend(request):
    pytest.importorskip(LIBRARIES[request.param])
    return request.param


def test_known_answers(backend):
    keys, counters, expected = np.array(KNOWN, "<u4").view("<i8").T
    found = lw.elementwise(threefry, backend=backend)(keys, counters)
    assert found.tolist() == expected.astype(np.uint64).tolist()


@lw.elementwise(fast_math=True)
def several(key, low, high):
    return (
        random.uniform(low, high, key=key),
        random.uniform(low, high, dtype="float32", key=key),
        random.integers(-7, 10**15, key=key),
    )


def test_every_backend_gives_the_exact_bits(backend):
    keys, low, high = random.split(KEY, 200), 0.1, 7.3
    words = [[int(threefry(key, np.int64(n))) for n in (0, 1)] for key in keys]
    wide, narrow, whole = several.with_options(backend=backend)(keys, low, high)
    assert wide.tolist() == [low + (high - low) * ((a >> 11) / 2**53) for a, _ in words]
    low, high = np.float32(low), np.float32(high)
    assert narrow.tolist() == [low + (high - low) * ((a >> 40) / 2**24) for a, _ in words]
    assert whole.tolist() == [-7 + ((a << 64 | b) * (10**15 + 7) >> 128) for a, b in words]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_have_their_distributions(dtype):
    flat, bell = random.uniform(-1, 3, N, dtype, KEY), random.normal(N, dtype, KEY)
    assert flat.dtype == bell.dtype == dtype
    assert stats.kstest(flat, stats.uniform(-1, 4).cdf).pvalue > 1e-3
    assert stats.kstest(bell, "norm").pvalue > 1e-3
    assert stats.normaltest(bell.astype(float)).pvalue > 1e-3


def test_integers_are_unbiased():
    assert stats.chisquare(np.bincount(random.integers(0, 7, N, key=KEY))).pvalue > 1e-3
    # Over this range, a remainder favours the first third, and scaling 64 bits every third value.
    x = random.integers(0, 3 * 2**62, N, "uint64", KEY)
    for part in (x >> 62, x % 3):
        assert stats.chisquare(np.bincount(part.astype(int))).pvalue > 1e-3


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
def test_integers_span_a_whole_dtype(dtype):
    limits = np.iinfo(dtype)
    x = random.integers(limits.min, limits.max + 1, N, dtype, KEY)
    assert x.dtype == dtype
    assert stats.chisquare(np.bincount(x.view(np.uint8))).pvalue > 1e-3
    assert random.integers(limits.max, limits.max + 1, dtype=dtype, key=KEY) == limits.max


def test_related_draws_are_independent():
    seeds, (a, b) = random.key(np.arange(N)), random.split(KEY)
    along = random.uniform(shape=N + 1, key=KEY)
    pairs = [
        (along[1:], along[:-1]),
        (random.uniform(key=seeds), random.uniform(key=seeds + 1)),
        (random.uniform(shape=N, key=a), random.uniform(shape=N, key=b)),
        (along[:N], random.split(KEY, N) / 2.0**64 % 1),
    ]
    for x, y in pairs:
        cells = np.histogram2d(x, y, 10, [(0, 1), (0, 1)])[0]
        assert stats.chisquare(cells.ravel()).pvalue > 1e-3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_uniform_stays_in_its_range(dtype):
    one, most = dtype(1), np.finfo(dtype).max
    assert (random.uniform(one, np.nextafter(one, 2), 100, key=KEY) == one).all()
    assert random.uniform(one, one, key=KEY) == one
    assert np.isnan(random.uniform(one, np.inf, key=KEY))
    assert random.uniform(np.float16(2047), 2048, 100, key=KEY).max() < 2048
    wide = random.uniform(-most, most, 2000, key=KEY)
    assert stats.kstest(wide / most, stats.uniform(-1, 2).cdf).pvalue > 1e-3
    for word in (np.uint64(0), np.uint64(2**64 - 1)):
        assert 0 <= _distributions.uniform.sample(lambda _: word, np.dtype(dtype), 0, 1) < 1
        assert np.isfinite(_distributions.normal.sample(lambda _: word, np.dtype(dtype)))


def test_uniform_is_differentiable_in_its_bounds():
    u = random.uniform(key=KEY)
    slopes = lw.grad(lambda low, high: random.uniform(low, high, key=KEY), (0, 1))(2.0, 5.0)
    assert slopes == pytest.approx((1 - u, u))


def test_keys_broadcast_alike_inside_and_out():
    def draws(keys):
        first, second = random.split(keys)
        return random.uniform([1.0, 2.0, 3.0], 4, key=first[:, None]), second

    keys = random.split(KEY, 4)
    rows, others = draws(keys)
    for key, row, other in zip(keys, rows, others, strict=True):
        first, second = random.split(key)
        assert second == other
        np.testing.assert_array_equal(row, random.uniform([1.0, 2.0, 3.0], 4, key=first))
    for backend in ("native", "python"):
        np.testing.assert_equal(lw.jit(draws, backend=backend)(keys), (rows, others))
    assert random.normal((0, 3), key=KEY).shape == (0, 3)


@pytest.mark.parametrize(
    ("draw", "error", "text"),
    [
        (lambda: random.key(0.5), TypeError, "must be an integer"),
        (lambda: random.key(2**64), ValueError, "64 bits"),
        (lambda: random.normal(-1), ValueError, "negative"),
        (lambda: random.normal(dtype=int), TypeError, "float32 or float64"),
        (lambda: random.normal(3, key=random.split(KEY)), ValueError, "broadcast"),
        (lambda: random.integers(3, 3), ValueError, "low < high"),
        (lambda: random.integers(0, 2.5), TypeError, "integers"),
        (lambda: random.integers(0, 257, dtype="uint8"), ValueError, "cannot hold"),
    ],
)
def test_bad_arguments(draw, error, text):
    with pytest.raises(error, match=text):
        draw()


def test_new_arrays_follow_the_environment(backend):
    with lw.Environment(default_dtype="float32"), lw.Environment(backend=backend):
        made = [
            *(xp.zeros(2), xp.ones(2), xp.empty(2), xp.full(2, 0.5), xp.eye(2), xp.arange(2.0)),
            *(xp.linspace(0, 1, 2), xp.asarray([0.5]), random.uniform(shape=2), random.normal(2)),
        ]
        counts, halves = xp.arange(3), xp.zeros(2, xp.uint8)
        inside = lw.jit(lambda x: xp.ones(2) + x)(0.5)
    for array in (*made, counts):
        assert type(array).__module__.startswith(LIBRARIES[backend])
    assert {np.asarray(array).dtype.name for array in made} == {"float32"}
    assert (np.asarray(counts).dtype.kind, np.asarray(halves).dtype) == ("i", np.uint8)
    assert inside.dtype == np.float64


def test_a_given_dtype_beats_the_default():
    with lw.Environment(default_dtype="float32"):
        made = xp.zeros(2, xp.float64), xp.asarray(np.ones(2)), random.uniform(np.zeros(2))
    assert {array.dtype.name for array in made} == {"float64"}
    assert xp.zeros(2).dtype == random.normal(2).dtype == np.float64


def test_jax_draws_with_keys_under_its_transformations():
    jax = pytest.importorskip("jax")

    def draw(key, high):
        first, _ = random.split(key)
        return random.uniform(0, high, 3, key=key), random.normal(3, key=first)

    with jax.enable_x64(False):
        flat, bell = jax.jit(draw)(random.key(3), np.float32(2))
        with lw.Environment(backend="jax"):
            assert random.split(KEY).dtype == np.int64
    np.testing.assert_array_equal(flat, random.uniform(0, 2, 3, "float32", random.key(3)))
    assert bell.dtype == np.float32


def test_another_generator_is_refused_with_a_way_out():
    with pytest.raises(lw.TraceError, match=r"loopwise\.random"):
        lw.elementwise(lambda x: x + np.random.random())(1.0)
