"""Running totals of long vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._library.toolkit import linear, routine


def accumulated(step: Callable[[Any, Any], Any], x: Any) -> Any:
    totals = np.zeros_like(x)
    total = totals[0] = x[0]
    for k in range(1, len(x)):
        total = totals[k] = step(total, x[k])
    return totals


def _sums(x: Any) -> Any:
    return accumulated(lambda total, entry: total + entry, x)


def _products(x: Any) -> Any:
    return accumulated(lambda total, entry: total * entry, x)


def sums(x: Any) -> Any:
    return _float_sums(x) if x.dtype.kind == "f" else routine("cumsum", _sums, x)[0]


@linear
def _float_sums(x: Any) -> Any:
    return routine("cumsum", _sums, x)[0]


@_float_sums.defjvp
def _(primals: Any, tangents: Any) -> Any:
    return sums(*primals), sums(*tangents)


@_float_sums.deftranspose
def _(cotangent: Any) -> Any:
    return sums(cotangent[::-1])[::-1]


def products(x: Any) -> Any:
    """Its derivatives are those of the loop, which never divides by an entry."""
    return routine("cumprod", _products, x)[0]


def convolved(long: Any, short: Any) -> Any:
    """Nothing is padded, so an infinite entry meets no zero that is not there."""
    totals = np.zeros_like(long, shape=len(long) + len(short) - 1)
    # A tuple is unrolled, and constant slices are quicker than ones that move.
    for k in tuple(range(len(short))) if len(short) <= 32 else range(len(short)):
        totals[k : k + len(long)] += short[k] * long
    return totals
