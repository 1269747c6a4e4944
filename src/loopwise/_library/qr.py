"""The QR factorisation, by Householder's reflections, with the signs that LAPACK gives."""

from typing import Any

import numpy as np

from loopwise._api.rules.custom import custom_jvp
from loopwise._api.rules.stop import stop_gradient
from loopwise._library.solving import inverse_of
from loopwise._library.toolkit import factorised, on_cores
from loopwise._trace.creation import arange, eye, zeros
from loopwise._trace.matrices import (
    as_floats,
    assembled,
    column,
    entries,
    is_small,
    matrix_shape,
    row,
    steps,
    with_column,
    with_row,
)

# NumPy's own class, so that a concrete result and a traced one are the same kind of tree.
_Factors: Any = type(np.linalg.qr(np.ones((1, 1))))


def qr(x: Any, /, *, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"qr's mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    (a,) = as_floats(x)
    m, n = matrix_shape("qr", a)
    width = m if mode == "complete" else min(m, n)
    if m and n:
        q, r = on_cores(lambda core: _factors(core, width=width), (2,), a)
    else:
        q = np.broadcast_to(eye(m, width, dtype=a.dtype), (*a.shape[:-1], width)).copy()
        r = zeros((*a.shape[:-2], width, n), a.dtype)
    return r if mode == "r" else _Factors(q, r)


def _reflection(head: Any, tail: Any) -> tuple[Any, Any, Any]:
    """`beta`, `tau` and `v`, where `I - tau outer([1, *v], [1, *v])` gives `[beta, 0, ...]`."""
    largest = abs(tail).max()
    scale = np.maximum(largest, abs(head))  # so that no square overflows or vanishes
    beta = -np.copysign(scale * np.sqrt((head / scale) ** 2 + np.sum((tail / scale) ** 2)), head)
    is_done = largest == 0
    return (
        np.where(is_done, head, beta),
        np.where(is_done, 0, (beta - head) / beta),
        np.where(is_done, 0, tail / (head - beta)),
    )


def _reflect(x: list[Any], k: int, tau: Any, v: list[Any]) -> None:
    along = x[k]
    for i in steps(len(v)):
        along = along + v[i] * x[k + 1 + i]
    along = tau * along
    x[k:] = [x[k] - along] + [x[k + 1 + i] - along * v[i] for i in steps(len(v))]


def _unrolled(a: Any, width: int) -> tuple[Any, Any]:
    (m, n), r, reflections = a.shape, entries(a.T), []
    for k in steps(min(m - 1, n)):
        beta, tau, tail = _reflection(r[k][k], assembled(r[k][k + 1 :], a))
        v = [tail[i] for i in steps(len(tail))]
        r[k][k:] = [beta] + [0.0] * len(v)
        for later in r[k + 1 :]:
            _reflect(later, k, tau, v)
        reflections.append((k, tau, v))
    q = [[float(i == j) for i in steps(m)] for j in steps(width)]
    for k, tau, v in reflections[::-1]:
        q[k][k:] = [1 - tau] + [0 - tau * each for each in v]
        for later in q[k + 1 :]:
            _reflect(later, k, tau, v)
    return assembled(q, a).T.copy(), assembled(r, a).T[:width].copy()


def _in_loops(a: Any, width: int) -> tuple[Any, Any]:
    m, n = a.shape
    count, rows = min(m - 1, n), arange(m)
    q, vectors, taus = eye(m, width, dtype=a.dtype), zeros((width, m), a.dtype), a[:width, 0].copy()
    for k in range(count):
        own = column(a, k)
        beta, tau, tail = _reflection(row(own, k), np.where(rows > k, own, 0))
        v = with_row(tail, k, a.dtype.type(1))
        a = np.where((rows >= k)[:, None], a - v[:, None] * (tau * (v @ a)), a)
        a = with_column(a, k, with_row(own, k, beta))
        vectors, taus = with_row(vectors, k, v), with_row(taus, k, tau)
    for k in range(count - 1, -1, -1):
        v = row(vectors, k)
        q = q - v[:, None] * (row(taus, k) * (v @ q))
    return q, np.triu(a[:width])


def _reduced(a: Any) -> tuple[Any, Any]:
    return _in_loops(a, min(a.shape))


def _complete(a: Any) -> tuple[Any, Any]:
    return _in_loops(a, len(a))


@custom_jvp
def _factors(a: Any, *, width: int) -> tuple[Any, ...]:
    """`q` has `width` columns."""
    if is_small(a):
        return _unrolled(a, width)
    if width == min(a.shape):
        return factorised("qr", _reduced, a)
    return factorised("qr_complete", _complete, a)


@_factors.defjvp
def _factors_change(primals: Any, tangents: Any, *, width: int) -> Any:
    """A rule, because the steps skip a reflection that a changed matrix would need."""
    (a,), (da,) = primals, tangents
    factors, (m, k) = _factors(a, width=width), (len(a), min(a.shape))
    q, r = factors[0][:, :k], factors[1][:k]
    moved = da[:, :k] @ inverse_of(r[:, :k])
    inside = q.T @ moved
    turn = np.tril(inside, -1) - np.tril(inside, -1).T
    dq = q @ turn if m == k else moved + q @ (turn - inside)
    dr = np.triu(q.T @ da - turn @ r)
    if width == k:
        return factors, (dq, dr)
    below = zeros((m - k, k), a.dtype)
    return factors, (np.concat([dq, _complement_change(q, dq)], 1), np.concat([dr, below]))


def _complement_change(q: Any, dq: Any) -> Any:
    """That of the other columns of a product of reflections, which these first ones determine.

    With `w = eye - q`, split below its square top, they are `eye - w @ (bottom @ inv(top)).T`.
    """
    m, k = q.shape
    signs = _skipped_signs(stop_gradient(q[:k]))
    w, dw = eye(m, k, dtype=q.dtype) - q * signs, -dq * signs
    inverse = inverse_of(w[:k])
    ratio = w[k:] @ inverse
    return -(dw @ ratio.T + w @ ((dw[k:] - ratio @ dw[:k]) @ inverse).T)


def _skipped_signs(top: Any) -> Any:
    """-1 for each column whose reflection was skipped, since making it would have negated that.

    Elimination on `eye - top` has each `tau` for a pivot: 0 if skipped, and otherwise 1 to 2.
    """
    rows, signs = arange(len(top)), top[0].copy()
    for k in range(len(top)):
        own = column(top, k)
        sign = np.where(row(own, k) > 0.5, -1, 1).astype(top.dtype)
        factors = np.where(rows > k, own / (sign - row(own, k)), 0)
        top, signs = top + factors[:, None] * row(top, k), with_row(signs, k, sign)
    return signs
