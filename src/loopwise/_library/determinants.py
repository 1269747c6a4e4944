"""Determinants and their logarithms."""

import math
from typing import Any

import numpy as np

from loopwise._api.rules.custom import custom_jvp
from loopwise._library.cofactors import cofactors
from loopwise._library.elimination import pivots_of
from loopwise._library.solving import inverse_of
from loopwise._library.toolkit import factorised, on_cores
from loopwise._trace.creation import full
from loopwise._trace.matrices import as_floats, is_small, square_size

# NumPy's own class, so that a concrete result and a traced one are the same kind of tree.
_Logarithm: Any = type(np.linalg.slogdet(np.empty((0, 0))))


def det(x: Any, /) -> Any:
    (a,) = as_floats(x)
    size = square_size("det", a)
    if size > 2:
        return on_cores(_det, (2,), a)
    if size == 2:
        return a[..., 0, 0] * a[..., 1, 1] - a[..., 0, 1] * a[..., 1, 0]
    return a[..., 0, 0] if size else full(a.shape[:-2], 1, a.dtype)


def slogdet(x: Any, /) -> Any:
    (a,) = as_floats(x)
    if not square_size("slogdet", a):
        return _Logarithm(full(a.shape[:-2], 1, a.dtype), full(a.shape[:-2], 0, a.dtype))
    return _Logarithm(*on_cores(_slogdet, (2,), a))


def _scaled_det(a: Any) -> tuple[Any, Any]:
    """A number, and the power of two that it lacks. No product on the way leaves the range."""
    pivots, is_odd = pivots_of(a)
    product, is_in_range, limits = pivots[0], is_small(a), np.finfo(a.dtype)
    if is_in_range:
        for pivot in pivots[1:]:
            product = product * pivot
            is_in_range &= abs(product) >= limits.smallest_normal
        is_in_range &= abs(product) <= limits.max
    power = np.int32(0)
    if not is_in_range:
        product, is_singular = a.dtype.type(1), False
        for pivot in pivots:
            fraction, shift = np.frexp(pivot)
            product, carry = np.frexp(product * fraction)
            power, is_singular = power + shift + carry, is_singular | (pivot == 0)
        if is_singular:
            product = np.sum(0 * a)  # which is NaN if an entry is not finite
    return np.where(is_odd, 0 - product, product), power


def _det_by_pivots(a: Any) -> Any:
    product, power = _scaled_det(a)
    return np.ldexp(product, power) if power else product


def _slogdet_by_pivots(a: Any) -> tuple[Any, Any]:
    product, power = _scaled_det(a)
    return np.sign(product), np.log(abs(product)) + math.log(2) * power.astype(a.dtype)


@custom_jvp
def _det(a: Any) -> Any:
    return factorised("det", _det_by_pivots, a)[0]


@_det.defjvp
def _det_change(primals: Any, tangents: Any) -> Any:
    (a,), (da,) = primals, tangents
    return _det(a), np.sum(cofactors(a, _det) * da)


@custom_jvp
def _slogdet(a: Any) -> tuple[Any, ...]:
    return factorised("slogdet", _slogdet_by_pivots, a)


@_slogdet.defjvp
def _slogdet_change(primals: Any, tangents: Any) -> Any:
    return _slogdet(*primals), (0.0, np.sum(inverse_of(*primals).T * tangents[0]))
