"""Triangular factors as LAPACK hands them out, which `xp.linalg` keeps to itself.

Everything here takes stacks of matrices.
"""

from collections.abc import Callable
from typing import Any

import loopwise as lw
from loopwise import xp

_MOST_UNROLLED = 3
_NARROWEST_PANEL, _MOST_PANELS = 32, 16


def repeated(count: int, step: Callable[[Any, Any], Any], state: Any) -> Any:
    if count > _MOST_UNROLLED:
        return lw.fori_loop(0, count, step, state)
    for k in range(count):
        state = step(k, state)
    return state


def first_failure(fails: Any) -> Any:
    """LAPACK's `info`: the first position along the last axis, counted from 1, or else 0."""
    none = xp.zeros((*fails.shape[:-1], 1), dtype=xp.bool)
    return xp.astype(xp.argmax(xp.concat([none, fails], axis=-1), axis=-1), xp.int32)


def identities(a: Any, rows: int, columns: int) -> Any:
    return xp.broadcast_to(xp.eye(rows, columns, dtype=a.dtype), (*a.shape[:-2], rows, columns))


def rows_of(a: Any, order: Any) -> Any:
    """Leading dimensions broadcast."""
    batch = xp.broadcast_arrays(a[..., :0, :0], order[..., :0, None])[0].shape[:-2]
    positions = xp.broadcast_to(order[..., None], (*batch, order.shape[-1], a.shape[-1]))
    return xp.take_along_axis(xp.broadcast_to(a, (*batch, *a.shape[-2:])), positions, axis=-2)


def _exchanged(places: Any, k: Any, other: Any) -> Any:
    return xp.where(places == k, other, xp.where(places == other, k, places))


def order_of(pivots: Any, size: int) -> Any:
    """The order that rows are left in by these swaps, which count from 0."""
    places = xp.arange(size)

    def swap(k: Any, order: Any) -> Any:
        return xp.take_along_axis(order, _exchanged(places, k, pivots[..., k, None]))

    return repeated(pivots.shape[-1], swap, xp.broadcast_to(places, (*pivots.shape[:-1], size)))


def _panel_width(size: int) -> int:
    """Wider matrices are halved, so that most of the work is in products."""
    return max(_NARROWEST_PANEL, -(-size // _MOST_PANELS))


def solve_triangular(a: Any, b: Any, *, upper: bool, is_unit: bool = False) -> Any:
    if upper:
        flipped = xp.flip(a, axis=(-2, -1)), xp.flip(b, axis=-2)
        return xp.flip(solve_triangular(*flipped, upper=False, is_unit=is_unit), axis=-2)
    b = xp.broadcast_arrays(xp.zeros((*a.shape[:-1], 1), dtype=a.dtype), b)[1]
    return _substituted(a, b, is_unit, _panel_width(a.shape[-1]))


def _substituted(a: Any, b: Any, is_unit: bool, width: int) -> Any:
    size = a.shape[-1]
    if size > width:
        half = size // 2
        top = _substituted(a[..., :half, :half], b[..., :half, :], is_unit, width)
        rest = b[..., half:, :] - a[..., half:, :half] @ top
        return xp.concat([top, _substituted(a[..., half:, half:], rest, is_unit, width)], axis=-2)
    rows = xp.arange(size)[:, None]

    def step(k: Any, x: Any) -> Any:
        solved = x[..., k, None, :] if is_unit else x[..., k, None, :] / a[..., k, k, None, None]
        return xp.where(rows > k, x - a[..., k, None] * solved, xp.where(rows == k, solved, x))

    return repeated(size, step, b)


def lu(a: Any, width: int | None = None) -> Any:
    """Both factors in one matrix, and the row that each was swapped with, counted from 0."""
    count = min(a.shape[-2:])
    width = width or _panel_width(count)
    if count <= width:
        return _eliminated(a)
    half = count // 2
    left, first = lu(a[..., :half], width)
    right = rows_of(a[..., half:], order_of(first, a.shape[-2]))
    top = _substituted(left[..., :half, :], right[..., :half, :], True, width)
    corner, later = lu(right[..., half:, :] - left[..., half:, :] @ top, width)
    below = rows_of(left[..., half:, :], order_of(later, a.shape[-2] - half))
    halves = xp.concat([left[..., :half, :], top], axis=-1), xp.concat([below, corner], axis=-1)
    return xp.concat(halves, axis=-2), xp.concat([first, later + half], axis=-1)


def _eliminated(a: Any) -> Any:
    rows, columns, count = xp.arange(a.shape[-2]), xp.arange(a.shape[-1]), min(a.shape[-2:])

    def step(k: Any, state: Any) -> Any:
        a, pivots = state
        best = xp.argmax(xp.where(rows >= k, abs(a[..., k]), -1), axis=-1, keepdims=True)
        a = rows_of(a, _exchanged(rows, k, best))
        pivot = a[..., k, k, None, None]
        factors = a[..., k, None] / xp.where(pivot == 0, 1, pivot)
        right = xp.where(columns > k, a - factors * a[..., k, None, :], factors)
        a = xp.where((rows[:, None] > k) & (columns >= k), right, a)
        return a, xp.where(columns[:count] == k, best, pivots)

    return repeated(count, step, (a, xp.zeros((*a.shape[:-2], count), dtype=xp.int64)))


def cholesky_pivots(a: Any) -> Any:
    """The squares of the diagonal of the factor, as far as they are positive."""
    rows = xp.arange(a.shape[-1])

    def step(k: Any, a: Any) -> Any:
        scaled = a[..., k] / xp.sqrt(a[..., k, k, None])
        rest = a - scaled[..., None] * scaled[..., None, :]
        return xp.where((rows > k) & (rows[:, None] > k), rest, a)

    return xp.linalg.diagonal(repeated(a.shape[-1], step, a))


def reflected(vectors: Any, taus: Any, b: Any, *, is_transposed: bool) -> Any:
    """The product of Householder's reflections, or its transpose, times `b`."""
    rows, count = xp.arange(b.shape[-2])[:, None], taus.shape[-1]

    def step(n: Any, b: Any) -> Any:
        k = n if is_transposed else count - 1 - n
        v = xp.where(rows > k, vectors[..., k, None], xp.astype(rows == k, b.dtype))
        return b - taus[..., k, None, None] * v * (v.mT @ b)

    return repeated(count, step, b)
