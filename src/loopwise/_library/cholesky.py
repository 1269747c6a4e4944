"""The Cholesky factorisation. It reads one triangle, and only that has a derivative."""

from typing import Any

import numpy as np

from loopwise._api.rules.custom import custom_jvp
from loopwise._library.solving import inverse_of
from loopwise._library.toolkit import factorised, on_cores
from loopwise._trace.creation import arange, eye
from loopwise._trace.matrices import (
    as_floats,
    assembled,
    column,
    entries,
    is_small,
    row,
    square_size,
    steps,
    with_column,
)


def cholesky(x: Any, /, *, upper: bool = False) -> Any:
    (a,) = as_floats(x)
    if not square_size("cholesky", a):
        return a
    return on_cores(_lower, (2,), a.mT).mT.copy() if upper else on_cores(_lower, (2,), a)


def _root(pivot: Any) -> Any:
    """LAPACK refuses zero too, and nothing divides by the last pivot to show it."""
    return np.sqrt(pivot - np.where(pivot == 0, 1, 0).astype(pivot.dtype))


def _lower(a: Any) -> Any:
    if not is_small(a):
        return _factor(a)
    n, lower = len(a), entries(a)
    for k in steps(n):
        lower[k][k] = _root(lower[k][k])
        for i in steps(k + 1, n):
            lower[i][k], lower[k][i] = lower[i][k] / lower[k][k], 0.0
            for j in steps(k + 1, i + 1):
                lower[i][j] = lower[i][j] - lower[i][k] * lower[j][k]
    return assembled(lower, a)


def _in_loops(a: Any) -> Any:
    rows, lower = arange(len(a)), np.zeros_like(a)
    for k in range(len(a)):
        rest = column(a, k) - np.sum(lower * row(lower, k), 1)
        root = _root(row(rest, k))
        lower = with_column(lower, k, np.where(rows > k, rest / root, np.where(rows < k, 0, root)))
    return lower


@custom_jvp
def _factor(a: Any) -> Any:
    return factorised("cholesky", _in_loops, a)[0]


@_factor.defjvp
def _factor_change(primals: Any, tangents: Any) -> Any:
    lower, (da,) = _factor(*primals), tangents
    inverse = inverse_of(lower)
    whitened = inverse @ (np.tril(da) + np.tril(da, -1).T) @ inverse.T
    half = np.tril(whitened) * (1 - eye(len(lower), dtype=lower.dtype) / 2)
    return lower, np.tril(lower @ half)
