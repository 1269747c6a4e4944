"""torch's seeded operators under the environment, against SciPy's distributions."""

import numpy as np
import pytest
import torch
from scipy import stats

from loopwise.torch import Environment
from tests.torch_bridge.support import assert_matches_torch

N = 4000
WEIGHTS = [0.1, 0.0, 0.6, 0.3]
CATEGORIES = stats.rv_discrete(values=(range(4), WEIGHTS))


def drawn(draw, backend="numpy"):
    with torch.random.fork_rng(), Environment(backend=backend):
        torch.manual_seed(0)
        return draw()


def filled(value=0.0, **options):
    return torch.full((N,), value, **options)


CONTINUOUS = {
    "rand": (lambda: torch.rand(N), stats.uniform()),
    "rand_like": (lambda: torch.rand_like(filled(), dtype=torch.float64), stats.uniform()),
    "uniform_": (lambda: filled().uniform_(-2, 3), stats.uniform(-2, 5)),
    "randn": (lambda: torch.randn(N), stats.norm()),
    "randn_like": (lambda: torch.randn_like(filled()), stats.norm()),
    "normal_": (lambda: filled().normal_(1, 2), stats.norm(1, 2)),
    "normal of tensors": (lambda: torch.normal(filled(1.0), filled(2.0)), stats.norm(1, 2)),
    "normal of numbers": (lambda: torch.normal(1.0, 2.0, (N,)), stats.norm(1, 2)),
    "log_normal_": (lambda: filled().log_normal_(0, 0.5), stats.lognorm(0.5)),
    "exponential_": (lambda: filled().exponential_(4), stats.expon(scale=0.25)),
    "cauchy_": (lambda: filled().cauchy_(1, 2), stats.cauchy(1, 2)),
    "gamma": (lambda: torch._standard_gamma(filled(0.4)), stats.gamma(0.4)),
    "beta": (lambda: torch.distributions.Beta(2.0, 0.5).sample((N,)), stats.beta(2, 0.5)),
    "rrelu": (lambda: -torch.rrelu(filled(-1.0), 0.1, 0.5, True), stats.uniform(0.1, 0.4)),
}
DISCRETE = {
    "randint": (lambda: torch.randint(-3, 4, (N,)), stats.randint(-3, 4)),
    "randint_like": (lambda: torch.randint_like(filled(), 5), stats.randint(0, 5)),
    "random_": (lambda: filled(0, dtype=torch.int8).random_(), stats.randint(0, 128)),
    "random_ of bools": (lambda: filled(False).random_(), stats.randint(0, 2)),
    "random_ of halves": (lambda: filled(dtype=torch.bfloat16).random_(), stats.randint(0, 257)),
    "bernoulli": (lambda: torch.bernoulli(filled(0.3)), stats.bernoulli(0.3)),
    "bernoulli_": (lambda: filled().bernoulli_(0.3), stats.bernoulli(0.3)),
    "dropout": (lambda: torch.dropout(filled(0.5), 0.5, True), stats.bernoulli(0.5)),
    "native_dropout": (
        lambda: torch.native_dropout(filled(0.75), 0.25, True)[0],
        stats.bernoulli(0.75),
    ),
    "geometric_": (lambda: filled().geometric_(0.3), stats.geom(0.3)),
    "poisson": (lambda: torch.poisson(filled(2.5)), stats.poisson(2.5)),
    "large poisson": (lambda: torch.poisson(filled(900.0)), stats.poisson(900)),
    "binomial": (lambda: torch.binomial(filled(12.0), filled(0.8)), stats.binom(12, 0.8)),
    "multinomial": (lambda: torch.multinomial(torch.tensor(WEIGHTS) * 3, N, True), CATEGORIES),
    "one of each row": (lambda: torch.tensor([WEIGHTS] * N).multinomial(1)[:, 0], CATEGORIES),
    "first of three": (lambda: torch.tensor([WEIGHTS] * N).multinomial(3)[:, 0], CATEGORIES),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous(name):
    draw, law = CONTINUOUS[name]
    found, eager = drawn(draw), draw()
    assert (found.dtype, found.shape) == (eager.dtype, eager.shape)
    assert stats.kstest(found.double().numpy(), law.cdf).pvalue > 1e-3


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete(name):
    draw, law = DISCRETE[name]
    found, eager = drawn(draw), draw()
    assert (found.dtype, found.shape) == (eager.dtype, eager.shape)
    values = found.double().numpy()
    assert (law.pmf(values) > 0).all()
    # Spread over its step of the distribution function, each value is uniform.
    spread = law.cdf(values) - law.pmf(values) * np.random.default_rng(0).random(N)
    assert stats.kstest(spread, "uniform").pvalue > 1e-3


def test_edges():
    rates, counts = torch.tensor([0.0, 1e20]), torch.tensor([0.0, 7.0, 7.0])
    assert drawn(lambda: torch.poisson(rates)).tolist() == pytest.approx([0, 1e20], rel=1e-6)
    assert drawn(lambda: torch.binomial(counts, torch.tensor([0.5, 0, 1]))).tolist() == [0, 0, 7]
    assert drawn(lambda: torch.rand(N, dtype=torch.bfloat16)).max() < 1
    assert not drawn(lambda: torch.native_dropout(filled(1.0), 1.0, True))[0].any()
    order = drawn(lambda: torch.randperm(N))
    assert sorted(order.tolist()) == list(range(N))
    assert stats.spearmanr(order, range(N)).pvalue > 1e-3


@pytest.mark.parametrize(
    "draw",
    [
        lambda: torch.bernoulli(torch.tensor([1.5])),
        lambda: torch.empty(2).uniform_(1, 0),
        lambda: torch.empty(2).exponential_(0),
        lambda: torch.normal(torch.zeros(2), torch.tensor([1.0, -1.0])),
        lambda: torch.randint(3, 3, (2,)),
        lambda: torch.randint(0, 300, (2,), dtype=torch.uint8),
        lambda: torch.rand(2, dtype=torch.int64),
        lambda: torch.poisson(torch.tensor([-1.0])),
        lambda: torch.multinomial(torch.zeros(3), 1),
        lambda: torch.multinomial(torch.tensor([1.0, -1.0, 1.0]), 2, True),
        lambda: torch.multinomial(torch.ones(3), 4),
    ],
)
def test_what_torch_refuses(draw):
    for run in (draw, lambda: drawn(draw)):
        with pytest.raises(RuntimeError):
            run()


def test_generators_keep_their_rules():
    with Environment():
        before, generator = torch.get_rng_state(), torch.Generator().manual_seed(5)
        first, second = (torch.rand(3, generator=generator) for _ in range(2))
        again = torch.rand(3, generator=generator.manual_seed(5))
        assert torch.equal(before, torch.get_rng_state())
    assert torch.equal(first, again) and not torch.equal(first, second)


def test_backends_draw_alike():
    def draw():
        return torch.rand(5), torch.randint(10**12, (5,))

    for backend in ("native", "jax"):
        torch.testing.assert_close(drawn(draw, backend), drawn(draw), rtol=0, atol=0)


def test_slopes_of_quantiles():
    """torch's own are rational fits, good to about a thousandth."""
    x, shape = torch.tensor([0.2, 0.5, 0.9]), torch.tensor([0.5, 2.0, 7.0])
    assert_matches_torch(torch._standard_gamma_grad, shape, 4 * x, rtol=3e-3, atol=0)
    assert_matches_torch(torch._dirichlet_grad, x, shape, shape + 1.5, rtol=3e-3, atol=0)


def test_integers_that_floats_round_stay_in_their_range():
    low, half = 2**25, torch.empty(N, dtype=torch.bfloat16)
    wide = drawn(lambda: torch.randint(low + 1, low + 12, (N,), dtype=torch.float32))
    assert wide.unique().tolist() == [low + 4, low + 8]
    assert drawn(lambda: torch.randint_like(half, 1000)).max().item() == 996
    assert drawn(lambda: half.random_(1000)).max().item() == 996
    assert drawn(lambda: half.random_(-1001, -990)).unique().tolist() == [-1000, -996, -992]


def test_more_samples_than_categories_need_replacement():
    with pytest.raises(RuntimeError, match="without replacement"):
        drawn(lambda: torch.multinomial(torch.ones(2), 3))
