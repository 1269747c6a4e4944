"""The gradient of a determinant, in a form that can be differentiated at a singular matrix.

`det(a) * inv(a).T` is NaN there, and near there its derivatives cancel. So complete pivoting moves
whatever is singular into a last 3 x 3 block, whose cofactors need no division. That is right at
every order unless the rank falls short by more than three. Then the cofactors and their first two
derivatives are zero, and later ones are given as NaN.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._api.rules.custom import custom_jvp
from loopwise._api.rules.stop import stop_gradient
from loopwise._library.solving import inverse_of
from loopwise._library.toolkit import is_large
from loopwise._trace.creation import arange, eye
from loopwise._trace.matrices import (
    assembled,
    column,
    columns_swapped,
    entries,
    row,
    rows_swapped,
    with_column,
    with_row,
)

_LAST = 3


def cofactors(a: Any, det: Callable[[Any], Any]) -> Any:
    """Of a matrix of at least three rows."""
    if len(a) == _LAST:
        return _of_three(a)
    if is_large(a):
        # LAPACK does not pivot completely. Each order then loses a factor of the condition number.
        inverse = inverse_of(a)
        if abs(a).max() * abs(inverse).max() < np.finfo(a.dtype).eps ** (-1 / 6):
            return det(a) * inverse.T
    return _by_blocks(a, det)


def _of_three(a: Any) -> Any:
    m, others = entries(a), ((1, 2), (2, 0), (0, 1))
    minors = [[m[i][k] * m[j][n] - m[i][n] * m[j][k] for k, n in others] for i, j in others]
    return assembled(minors, a)


def _by_blocks(a: Any, det: Callable[[Any], Any]) -> Any:
    swept, scale, rows, columns, falloff = _swept(a)
    k = len(a) - _LAST
    rest, identity = swept[k:, k:], eye(_LAST, dtype=a.dtype)
    left, right = np.concat([-swept[:k, k:], identity]), np.concat([swept[k:, :k], identity], 1)
    adjugate = left @ _of_three(rest).T @ right
    adjugate[:k, :k] += det(rest) * swept[:k, :k]
    found = np.where(falloff == 0, 0, rows.T @ (scale * adjugate.T) @ columns)
    # Pivots that are only rounding errors spoil the same orders as pivots of zero. No sum of these
    # weights is zero, so no direction escapes the NaN.
    weights = np.sin(arange(1, a.size + 1).astype(a.dtype)).reshape(a.shape)
    orders = np.where(falloff < math.sqrt(np.finfo(a.dtype).eps), _LAST, math.inf)
    return found + weights * _flat(np.sum(weights * a), orders.astype(a.dtype))


@custom_jvp
def _swept(a: Any) -> tuple[Any, ...]:
    """Exchange all but the last unknowns of `rows @ a @ columns.T` with their right sides.

    That turns the blocks `[[B, C], [D, E]]` into `[[B⁻¹, B⁻¹ C], [-D B⁻¹, E - D B⁻¹ C]]`.
    With it come `det(B)` times the permutations' signs, the permutations, and the last pivot over
    the first.
    """
    n, largest = len(a), abs(a).max()
    rows, columns, positions = arange(n), arange(n), arange(n)
    scale = least = a.dtype.type(1)
    for k in range(n - _LAST):
        is_open = positions >= k
        sizes = np.where(is_open[:, None] & is_open, abs(a), -1)
        i = np.argmax(sizes.max(1))
        j = np.argmax(np.where(is_open, abs(row(a, i)), -1))
        a = columns_swapped(rows_swapped(a, k, i), k, j)
        rows, columns = rows_swapped(rows, k, i), rows_swapped(columns, k, j)
        pivot = row(row(a, k), k)
        scale *= np.where((i != k) != (j != k), -pivot, pivot)
        least = np.where(least == 0, 0, abs(pivot))
        top, factors = row(a, k), column(a, k) / pivot
        a = with_column(a - factors[:, None] * top, k, -factors)
        a = with_row(a, k, np.where(positions == k, 1, top) / pivot)
    falloff = np.where(least == 0, 0, np.maximum(least / largest, np.finfo(a.dtype).tiny))
    orders = [(each[:, None] == positions).astype(a.dtype) for each in (rows, columns)]
    return a, scale, *orders, falloff


@_swept.defjvp
def _swept_change(primals: Any, tangents: Any) -> Any:
    swept, scale, *fixed = results = _swept(*primals)
    rows, columns, _ = stop_gradient(fixed)
    n, change = len(swept), rows @ tangents[0] @ columns.T
    k, identity = n - _LAST, eye(n, dtype=swept.dtype)
    left = np.concat([-swept[:, :k], -identity[:, k:]], 1)
    right = np.concat([swept[:k], -identity[k:]])
    growth = np.sum(swept[:k, :k].T * change[:k, :k])
    return results, (left @ change @ right, scale * growth, None, None, None)


@custom_jvp
def _flat(x: Any, orders: Any) -> Any:
    """Zero, as are its derivatives in `x` below the given order. The rest are NaN."""
    return np.where(orders > 0, 0, math.nan).astype(x.dtype)


@_flat.defjvp
def _flat_change(primals: Any, tangents: Any) -> Any:
    x, orders = primals
    return _flat(x, orders), _flat(x, orders - 1) * tangents[0]
