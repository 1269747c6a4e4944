"""Gaussian elimination with partial pivoting: entry by entry for a small matrix, else in loops.

A pivot of zero is divided by like any other. Selects choose a small matrix's pivots, so its code is
one rational function near any regular matrix, and needs no derivative rule.
"""

from typing import Any

import numpy as np

from loopwise._trace.creation import arange
from loopwise._trace.matrices import (
    assembled,
    column,
    entries,
    is_small,
    row,
    rows_swapped,
    steps,
    with_row,
)

Swap = tuple[int, int, Any]  # two rows, and whether they changed places


def _exchange(items: list[Any], i: int, j: int, does: Any) -> None:
    items[i], items[j] = np.where(does, items[j], items[i]), np.where(does, items[i], items[j])


def _factored(a: Any) -> tuple[list[list[Any]], list[Swap]]:
    """The columns of both triangular factors in one matrix, and the swaps that came before."""
    n, columns, swaps = len(a), entries(a.T), []
    for k in steps(n):
        own = columns[k]
        for i in steps(k + 1, n):
            is_larger = abs(own[i]) > abs(own[k])
            swaps.append((k, i, is_larger))
            for each in columns:
                _exchange(each, k, i, is_larger)
        for i in steps(k + 1, n):
            own[i] = own[i] / own[k]  # not by a reciprocal, so that equal rows cancel exactly
            for later in columns[k + 1 :]:
                later[i] = later[i] - own[i] * later[k]
    return columns, swaps


def _substitute_back(columns: list[list[Any]], x: list[Any], is_one_of_many: bool) -> None:
    for k in steps(len(x) - 1, -1, -1):
        x[k] = x[k] * (1 / columns[k][k]) if is_one_of_many else x[k] / columns[k][k]
        for i in steps(k):
            x[i] = x[i] - columns[k][i] * x[k]


def solve_small(a: Any, b: Any) -> Any:
    """`b` is a vector or a matrix."""
    columns, swaps = _factored(a)
    x = [b[i] for i in steps(len(a))]
    for i, j, does in swaps:
        _exchange(x, i, j, does)
    for k in steps(len(a)):
        for i in steps(k + 1, len(a)):
            x[i] = x[i] - columns[k][i] * x[k]
    _substitute_back(columns, x, b.size > len(b))
    return assembled(x, a)


def invert_small(a: Any) -> Any:
    """The swaps come last, so that the identity's zeros stay where they are known to be."""
    n, inverse = len(a), []
    columns, swaps = _factored(a)
    for j in steps(n):
        x = [0.0] * j + [1.0] + [0.0 - each for each in columns[j][j + 1 :]]
        for k in steps(j + 1, n):
            for i in steps(k + 1, n):
                x[i] = x[i] - columns[k][i] * x[k]
        _substitute_back(columns, x, True)
        inverse.append(assembled(x, a))
    for i, j, does in swaps[::-1]:
        _exchange(inverse, i, j, does)
    return np.stack(inverse, 1)


def _triangular(a: Any, b: Any) -> tuple[Any, Any, Any]:
    """An equivalent system, valid on and above the diagonal, and whether its swaps were odd."""
    rows, is_odd = arange(len(a)), False
    for k in range(len(a) - 1):
        best = np.argmax(np.where(rows >= k, abs(column(a, k)), -1))
        a, b, is_odd = rows_swapped(a, k, best), rows_swapped(b, k, best), is_odd != (best != k)
        top, right, factors = row(a, k), row(b, k), column(a, k)
        for i in range(k + 1, len(a)):
            factor = row(factors, i) / row(factors, k)
            a, b = (
                with_row(a, i, row(a, i) - factor * top),
                with_row(b, i, row(b, i) - factor * right),
            )
    return a, b, is_odd


def solve_in_loops(a: Any, b: Any) -> Any:
    a, x, _ = _triangular(a, b)
    for k in range(len(a) - 1, -1, -1):
        own, rest = row(a, k), row(x, k)
        for i in range(k + 1, len(a)):
            rest = rest - row(own, i) * row(x, i)
        x = with_row(x, k, rest / row(own, k))
    return x


def pivots_of(a: Any) -> tuple[Any, Any]:
    """The pivots, which mean nothing after one of zero, and whether the swaps were odd."""
    if not is_small(a):
        upper, _, is_odd = _triangular(a, a[:, :0])
        return np.diagonal(upper), is_odd
    columns, swaps = _factored(a)
    is_odd = False
    for _, _, does in swaps:
        is_odd = is_odd != does
    return [columns[k][k] for k in steps(len(a))], is_odd
