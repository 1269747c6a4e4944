"""Draws with no key. The oracle is the `python` backend, where CPython keeps the count."""

import math
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import loopwise as lw
from loopwise import random, xp


def seeded(function, *args, **options):
    with lw.Environment(seed=7, **options):
        return function(*args)


@lw.elementwise
def half_normal(scale):
    while True:
        x = -math.log1p(-random.uniform())
        if random.uniform() < math.exp(-((x - 1) ** 2) / 2):
            return scale * x


def test_rejection_sampler_draws_alike_however_it_runs():
    scales = np.ones((200, 150))
    expected = seeded(half_normal, scales, threads=1)
    assert np.unique(expected).size == scales.size
    assert stats.kstest(expected.ravel(), "halfnorm").pvalue > 1e-3
    assert stats.spearmanr(expected[1:].ravel(), expected[:-1].ravel()).pvalue > 1e-3
    for threads in (2, 5):
        np.testing.assert_array_equal(seeded(half_normal, scales, threads=threads), expected)
    np.testing.assert_array_equal(seeded(half_normal, np.asfortranarray(scales)), expected)
    out = np.empty_like(scales)
    np.testing.assert_array_equal(seeded(lambda: half_normal(1.0, out=out)), expected)
    np.testing.assert_array_equal(seeded(half_normal.attempt, scales)[0], expected)
    np.testing.assert_array_equal(seeded(lw.jit(half_normal), scales), expected)


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax", "python"])
def test_backends_draw_alike(backend):
    pytest.importorskip("numpy" if backend == "python" else backend)
    found = seeded(half_normal, np.ones((3, 4)), backend=backend)
    np.testing.assert_allclose(found, seeded(half_normal, np.ones((3, 4))), rtol=1e-13)


@lw.jit
def noisy(x):
    return x + random.uniform(shape=x.shape)


@pytest.mark.parametrize("function", [half_normal, noisy, lambda x: random.uniform(0, x)])
def test_chunks_do_not_matter(function):
    da = pytest.importorskip("dask.array")
    expected = seeded(function, np.ones((12, 10)))
    for chunks in [(5, 3), (12, 1), -1]:
        lazy = seeded(function, da.ones((12, 10), chunks=chunks))
        np.testing.assert_array_equal(lazy.compute(), expected)
    np.testing.assert_array_equal(lazy.compute(), expected)
    x = da.ones((12, 10), chunks=6)
    assert (function(x) != function(x)).all().compute()


@lw.elementwise
def jitter(x):
    return x + random.uniform()


@lw.elementwise
def shifted(x, y):
    return x + y + random.uniform()


@lw.elementwise
def risky(x):
    u = random.uniform()
    assert u > 0.6
    return u + x


@lw.custom_jvp
def ruled(x):
    while random.uniform() < 0.5:
        x = x * 2
    return x * random.uniform()


@ruled.defjvp
def _(primals, tangents):
    y = ruled(*primals)
    return y, y / primals[0] * tangents[0]


def repeated(x):
    return jitter(x), jitter(x), jitter(x)


def branching(x):
    for _ in range(3):
        if random.uniform() < 0.5:
            continue
        x += random.uniform() if random.uniform() < 0.5 and random.uniform() < 0.9 else 1
    return (x,)


def looping(x):
    n = lw.while_loop(lambda _: random.uniform() < 0.7, lambda n: n + random.uniform(), x)
    total = lw.fori_loop(0, 3, lambda _, s: s + random.uniform(), x)
    _, ys = lw.scan(lambda c, _: (c, random.uniform()), x, length=2)
    _, zs, _ = lw.scan_until(lambda _: random.uniform() < 0.5, lambda c, _: (c, x), x, length=3)
    return n, total, ys, zs, lw.cond(n > 1.5, jitter, lambda x: x, x)


def mapping(x):
    v = x * xp.ones(2)
    return jitter(v), shifted(v[:, None], xp.ones(3)), lw.vmap(lambda _: random.uniform(shape=2))(v)


def retrying(x):
    y, ok = risky.attempt(x)
    while not ok:
        y, ok = risky.attempt(x)
    return y, risky.attempt(x * xp.ones(3))[0]


def with_a_rule(x):
    return ruled(x), ruled(x)


@pytest.mark.parametrize("body", [repeated, branching, looping, mapping, retrying, with_a_rule])
def test_the_counter_goes_everywhere(body):
    function = lw.elementwise(lambda x: (random.uniform(), *body(x), random.uniform()))
    found = seeded(function, np.ones(6))
    np.testing.assert_equal(found, seeded(function, np.ones(6), backend="python"))
    assert np.unique([found[0], found[-1]]).size == 12


def test_equal_calls_are_not_merged():
    draws = np.concatenate([np.ravel(x) for x in lw.jit(lambda x: repeated(x) + mapping(x))(0.0)])
    assert np.unique(draws).size == draws.size


def product(x):
    p = x
    for _ in range(3):
        p *= random.uniform()
    while random.uniform() < 0.7:
        p *= 1 + random.uniform()
    return p


@pytest.mark.parametrize("gradient", ["forward", "bounded", "checkpointed"])
def test_derivatives_replay_the_draws(gradient):
    function, x = lw.elementwise(product, gradient=gradient, max_steps=99), np.ones(20)
    value, pullback = lw.vjp(function, x)
    np.testing.assert_allclose(pullback(x)[0], value, rtol=1e-14)


def test_derivatives_inside_draw_what_the_function_would():
    def plain(x):
        return product(x), ruled(x), random.uniform()

    def derived(x):
        return lw.grad(product)(x), lw.vjp(ruled, x)[1](1.0)[0], random.uniform()

    expected, found = (seeded(lw.elementwise(f), np.ones(20)) for f in (plain, derived))
    np.testing.assert_allclose(found, expected, rtol=1e-14)
    assert seeded(lw.grad(product), 1.0) == pytest.approx(seeded(lw.elementwise(product), 1.0))


def test_a_rule_repeats_its_function_s_draws():
    @lw.elementwise
    @lw.implicit(lambda y, x: y - x * random.uniform())
    def scaled(x):
        return x * random.uniform()

    np.testing.assert_allclose(*lw.value_and_grad(scaled)(np.ones(5)))


def test_every_call_has_a_fresh_seed():
    x = np.zeros(2)
    assert len({jitter(x)[0] for _ in range(1000)}) == 1000
    with lw.Environment(seed=1) as env:
        first = [jitter(x)[0], random.uniform(), jitter(x)[0]]
        env.manual_seed(1)
        jitter.explain(x)
        with lw.Environment(seed=1):
            assert jitter(x)[0] == first[0]
        with lw.Environment(threads=1):
            assert [jitter(x)[0], random.uniform()] == first[:2]
        assert jitter(x)[0] == first[2] != first[0]
    with pytest.raises(TypeError, match="seed must be an integer"):
        lw.Environment(seed=0.5)


def test_what_would_happen_once_is_refused():
    class Source:
        @property
        def noise(self):
            return random.uniform()

    source, env = Source(), lw.Environment()
    with pytest.raises(lw.TraceError, match="all elements would share"):
        lw.elementwise(lambda x: x + source.noise)(np.ones(2))
    with pytest.raises(lw.TraceError, match="set the seed once"):
        lw.elementwise(lambda x: (env.manual_seed(0), x))(np.ones(2))


def test_threads_that_share_an_environment_get_different_seeds():
    def draws(env, count):
        with env:
            return [float(jitter(0.0)) for _ in range(count)]

    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(draws, [lw.Environment(seed=3)] * 4, [50] * 4))
    assert sorted(np.ravel(parts)) == sorted(set(draws(lw.Environment(seed=3), 200)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_does_not_repeat_unseeded_draws():
    jitter(0.0)
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore"):  # of other libraries' threads
        child = os.fork()
    if not child:
        try:
            os.write(writer, jitter(0.0).tobytes())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert np.frombuffer(pipe.read()).item() != jitter(0.0)
    os.waitpid(child, 0)


def test_tensors_take_their_seed_from_torch():
    torch = pytest.importorskip("torch")
    function, x = lw.elementwise(product), torch.ones(5, dtype=torch.float64, requires_grad=True)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        first, second = function(x), function(x)
        torch.manual_seed(0)
        assert torch.equal(function(x), first) and not torch.equal(first, second)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], first)


def test_torch_s_transformations_ask_for_a_key():
    torch = pytest.importorskip("torch")
    x = torch.ones(3)
    with pytest.raises(lw.TraceError, match=r"torch\.vmap\nPass a key"):
        torch.vmap(jitter)(x)
    for draw in (lambda x: jitter(x), lambda x: x + random.normal(3)):
        with pytest.raises(Exception, match=r"torch\.compile\nPass a key"):
            torch.compile(draw, backend="eager")(x)

    def keyed(key, x):
        return random.uniform(0, x, (2, 3), key=random.split(key)[0])

    key = torch.tensor(5)
    assert torch.equal(torch.compile(keyed, backend="eager", fullgraph=True)(key, x), keyed(key, x))


def test_jax_s_transformations_ask_for_a_key():
    jax = pytest.importorskip("jax")
    x = jax.numpy.ones(3)
    assert np.unique(jitter(x)).size == 3
    for transformed in (
        jax.jit(jitter),
        jax.vmap(jitter),
        jax.grad(lambda x: jitter(x).sum()),
        jax.jit(lambda x: x + random.uniform()),
    ):
        with pytest.raises(lw.TraceError, match="Pass a key"):
            transformed(x)
