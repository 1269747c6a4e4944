"""Running totals of long vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._api.rules.custom import custom_jvp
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
    return _float_products(x) if x.dtype.kind == "f" else routine("cumprod", _products, x)[0]


@custom_jvp
def _float_products(x: Any) -> Any:
    return routine("cumprod", _products, x)[0]


@_float_products.defjvp
def _(primals: Any, tangents: Any) -> Any:
    """The product rule, an entry at a time, so that nothing is divided by one."""
    (x,), (dx,) = primals, tangents
    y = products(x)
    return y, _recurrence(x[1:], np.concat([dx[:1], y[:-1] * dx[1:]]))


def _carried(factors: Any, terms: Any) -> Any:
    totals = np.zeros_like(terms)
    total = totals[0] = terms[0]
    for k in range(1, len(terms)):
        factor = factors[k - 1]
        total = totals[k] = terms[k] + np.where((total != 0) & (factor != 0), total * factor, 0)
    return totals


@linear
def _recurrence(factors: Any, terms: Any) -> Any:
    return routine("recurrence", _carried, factors, terms)[0]


@_recurrence.defjvp
def _(primals: Any, tangents: Any) -> Any:
    (factors, terms), (d_factors, d_terms) = primals, tangents
    totals = _recurrence(factors, terms)
    changes = np.concat([d_terms[:1], d_terms[1:] + totals[:-1] * d_factors])
    return totals, _recurrence(factors, changes)


@_recurrence.deftranspose
def _(factors: Any, cotangent: Any) -> Any:
    return _recurrence(factors[::-1], cotangent[::-1])[::-1]


def convolved(long: Any, short: Any) -> Any:
    """Nothing is padded, so an infinite entry meets no zero that is not there."""
    totals = np.zeros_like(long, shape=len(long) + len(short) - 1)
    # A tuple is unrolled, and constant slices are quicker than ones that move.
    for k in tuple(range(len(short))) if len(short) <= 32 else range(len(short)):
        totals[k : k + len(long)] += short[k] * long
    return totals
