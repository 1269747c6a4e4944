"""The operators that draw random numbers. They have torch's distributions, and not its values."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import loopwise as lw
from loopwise import random, special, xp
from loopwise._ir.types import FLOAT64, INT64, UINT64, Type
from loopwise._trace.values import shape_of
from loopwise.torch._aten.entrywise import require
from loopwise.torch._aten.table import aten, implements


def _wide(x: Any) -> Any:
    return xp.astype(x, xp.float64)


def _fractions(shape: Any, key: Any) -> Any:
    """Strictly between 0 and 1, so that every quantile is finite."""
    return xp.maximum(random.uniform(shape=shape, dtype=FLOAT64, key=key), 2.0**-54)


def _floats(result: Type) -> dict[str, Any]:
    if result.dtype.kind != "f":
        raise RuntimeError(f"this distribution needs a floating-point tensor, not {result.dtype}")
    return {"shape": result.sizes, "dtype": result.dtype}


@implements(aten.rand, aten.rand_like)
def _rand(_: Any, *, dtype: Any, result: Type, key: Any) -> Any:
    return random.uniform(**_floats(result), key=key)


@implements(aten.uniform.default)
def _uniform(_: Any, low: Any, high: Any, *, result: Type, key: Any) -> Any:
    require(low <= high, "uniform_ expects to return a [from, to) range, but found from > to")
    return random.uniform(low, high, **_floats(result), key=key)


@implements(aten.randn, aten.randn_like)
def _randn(_: Any, *, dtype: Any, result: Type, key: Any) -> Any:
    return random.normal(**_floats(result), key=key)


@implements(aten.normal)
def _normal(mean: Any, std: Any, *size: Any, result: Type, key: Any, dtype: Any = None) -> Any:
    """As in torch, the parameters get no gradient."""
    require(std >= 0, "normal expects std >= 0.0")
    return lw.stop_gradient(mean + std * random.normal(**_floats(result), key=key))


@implements(aten.normal_functional.default)
def _normal_like(_: Any, mean: Any, std: Any, *, result: Type, key: Any) -> Any:
    return _normal(mean, std, result=result, key=key)


@implements(aten.log_normal.default)
def _log_normal(_: Any, mean: Any, std: Any, *, result: Type, key: Any) -> Any:
    require(std > 0, "log_normal_ expects std > 0.0")
    return xp.exp(_normal(mean, std, result=result, key=key))


@implements(aten.exponential.default)
def _exponential(_: Any, rate: Any, *, result: Type, key: Any) -> Any:
    require(rate > 0, "exponential_ expects lambda > 0.0")
    return -xp.log(_fractions(_floats(result)["shape"], key)) / rate


@implements(aten.cauchy.default)
def _cauchy(_: Any, median: Any, sigma: Any, *, result: Type, key: Any) -> Any:
    require(sigma > 0, "cauchy_ expects sigma > 0.0")
    return median + sigma * xp.tan(math.pi * (_fractions(_floats(result)["shape"], key) - 0.5))


@implements(aten.geometric.default)
def _geometric(_: Any, p: Any, *, result: Type, key: Any) -> Any:
    require((p > 0) & (p < 1), "geometric_ expects p to be in (0, 1)")
    return xp.ceil(xp.log(_fractions(result.sizes, key)) / xp.log1p(-p))


def _range_of(dtype: Any) -> tuple[int, int]:
    """The run of integers that a dtype holds, with both its ends."""
    if dtype.kind == "f":
        most = 2 ** (np.finfo(dtype).nmant + 1)
        return -most, most
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _integers(low: Any, high: Any, result: Type, key: Any) -> Any:
    least, most = _range_of(result.dtype)
    high = most + 1 if high is None else high
    require(low < high, "random_ expects 'from' to be less than 'to'")
    if result.dtype.kind != "f":
        require(
            (low >= least) & (high - 1 <= most), f"the range is out of bounds for {result.dtype}"
        )
    dtype = UINT64 if result.dtype == UINT64 else INT64
    return random.integers(low, high, result.sizes, dtype, key)


@implements(aten.random)
def _random(_: Any, *bounds: Any, result: Type, key: Any) -> Any:
    low, high = bounds if len(bounds) == 2 else (0, *bounds) if bounds else (0, None)
    return _integers(low, high, result, key)


@implements(aten.randint)
def _randint(*args: Any, dtype: Any, result: Type, key: Any) -> Any:
    return _random(None, *args[:-1], result=result, key=key)


@implements(aten.randint_like)
def _randint_like(x: Any, *bounds: Any, dtype: Any, result: Type, key: Any) -> Any:
    bounds = tuple(n if isinstance(n, int) else xp.astype(n, xp.int64) for n in bounds)
    return _random(x, *bounds, result=result, key=key)


@implements(aten.randperm)
def _randperm(n: int, *, dtype: Any, result: Type, key: Any) -> Any:
    require(n - 1 <= _range_of(result.dtype)[1], f"n is too large for {result.dtype}")
    return xp.argsort(random.split(key, n))


def _succeeds(p: Any, shape: Any, key: Any) -> Any:
    require((p >= 0) & (p <= 1), "a probability must be in [0, 1]")
    return random.uniform(shape=shape, dtype=FLOAT64, key=key) < p


@implements(aten.bernoulli)
def _bernoulli(x: Any, p: Any = None, *, result: Type, key: Any) -> Any:
    return _succeeds(x if p is None else p, result.sizes, key)


@implements(aten.native_dropout.default)
def _dropout(x: Any, p: Any, train: bool | None, *, key: Any) -> Any:
    if train is False:
        return x, xp.ones_like(x, dtype=xp.bool)
    is_kept = _succeeds(1 - p, shape_of(x), key)
    return x * is_kept * xp.where(p == 1, 0.0, xp.divide(1.0, 1 - p)), is_kept


@implements(aten.rrelu_with_noise_functional.default)
def _rrelu(x: Any, noise: Any, low: Any, high: Any, training: bool, *, key: Any) -> Any:
    if not training:
        return xp.where(x > 0, x, x * ((low + high) / 2)), noise
    noise = xp.where(x <= 0, random.uniform(low, high, shape_of(x), x.dtype, key), 1)
    return x * noise, noise


@implements(aten.multinomial.default)
def _multinomial(weights: Any, count: int, replacement: bool, *, result: Type, key: Any) -> Any:
    weights = _wide(lw.stop_gradient(weights))
    require(
        xp.isfinite(weights) & (weights >= 0),
        "probability tensor contains either `inf`, `nan` or element < 0",
    )
    require(
        xp.any(weights > 0, axis=-1), "invalid multinomial distribution (sum of probabilities <= 0)"
    )
    if not replacement:  # the order in which exponential clocks with these rates ring
        require(
            count <= weights.shape[-1],
            "cannot sample n_sample > prob_dist.size(-1) samples without replacement",
        )
        times = -xp.log(_fractions(weights.shape, key)) / xp.abs(weights)
        if count == 1:
            return xp.argmin(times, axis=-1, keepdims=True)
        return xp.argsort(times)[..., :count]
    edges = xp.cumulative_sum(weights, axis=-1)
    return _bins(edges, random.uniform(0, edges[..., -1:], result.sizes, key=key))


@lw.blockwise("(n),(m)")
def _bins(edges: Any, points: Any) -> Any:
    return xp.searchsorted(edges, points, side="right")


def _count(at_most: Callable[[Any], Any], mean: Any, variance: Any, most: Any, key: Any) -> Any:
    """Bisects for the least `k` at which `at_most(k)`, the chance of no more, reaches a draw."""
    wanted = _fractions(shape_of(mean), key)
    reach = (
        9 * xp.sqrt(variance) + 27
    )  # by Bernstein's inequality, what lies beyond is below 2**-54

    def middle(low: Any, high: Any) -> tuple[Any, Any]:
        k = xp.floor((low + high) / 2)
        return k, (low < k) & (k < high)

    def halved(bracket: Any) -> Any:
        k, is_open = middle(*bracket)
        is_enough = at_most(k) >= wanted
        low, high = bracket
        return xp.where(is_open & ~is_enough, k, low), xp.where(is_open & is_enough, k, high)

    start = xp.maximum(xp.floor(mean - reach), -1), xp.minimum(xp.ceil(mean + reach), most)
    return lw.while_loop(lambda bracket: xp.any(middle(*bracket)[1]), halved, start)[1]


@implements(aten.poisson.default)
def _poisson(rate: Any, *, key: Any) -> Any:
    require(rate >= 0, "invalid Poisson rate, expected rate to be non-negative")
    rate = _wide(lw.stop_gradient(rate))
    return _count(lambda k: special.gammaincc(k + 1, rate), rate, rate, math.inf, key)


@implements(aten.binomial.default)
def _binomial(n: Any, p: Any, *, key: Any) -> Any:
    n, p = (_wide(lw.stop_gradient(x)) for x in (n, p))
    n, p = xp.maximum(xp.floor(n), 0), xp.clip(p, 0, 1)
    return _count(lambda k: 1 - special.betainc(k + 1, n - k, p), n * p, n * p * (1 - p), n, key)


def _gammas(shape: Any, key: Any) -> Any:
    """As quantiles, whose derivative is the one that `rsample` wants."""
    found = special.gammaincinv(_wide(shape), _fractions(shape_of(shape), key))
    return xp.maximum(xp.where(shape == 0, 0, found), xp.finfo(xp.float64).smallest_normal)


@implements(aten._standard_gamma.default)
def _gamma(shape: Any, *, key: Any) -> Any:
    return xp.maximum(_gammas(shape, key), xp.finfo(shape.dtype).smallest_normal)


@implements(aten._sample_dirichlet.default)
def _dirichlet(shapes: Any, *, key: Any) -> Any:
    parts, limits = _gammas(shapes, key), xp.finfo(shapes.dtype)
    shares = parts / xp.sum(parts, axis=-1, keepdims=True)
    return xp.clip(shares, float(limits.smallest_normal), 1 - float(limits.eps) / 2)


@implements(aten._standard_gamma_grad.default)
def _gamma_slope(shape: Any, x: Any) -> Any:
    """How a quantile moves with the shape."""
    in_shape, density = lw.grad(special.gammainc, (0, 1))(_wide(shape), _wide(x))
    return -in_shape / density


@implements(aten._dirichlet_grad.default)
def _dirichlet_slope(x: Any, shape: Any, total: Any) -> Any:
    x, shape, total = map(_wide, (x, shape, total))
    in_shape, density = lw.grad(special.betainc, (0, 2))(shape, total - shape, x)
    return -in_shape / density / (1 - x)
