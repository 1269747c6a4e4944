"""The derivatives of eigenvalues and singular values, and of their vectors.

A `method` gives the values of a matrix and then its *frames*, whose columns are the vectors: one
for a symmetric matrix, or the left and the right one for a matrix that is not wide. Seen in its
frames, a change of the matrix moves the values by its diagonal, and turns each pair of vectors by
their entry over the gap between their values.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._api.rules.stop import stop_gradient
from loopwise._library import jacobi, toolkit

Method = Callable[[Any], tuple[Any, ...]]

_ROUNDING = 16  # in units of the largest value's last place


def eigenpairs(a: Any) -> tuple[Any, ...]:
    return toolkit.factorised("eigh", jacobi.symmetric, a)


def values_of(a: Any, method: Method, with_frames: Method) -> Any:
    """`method` need give no frames."""
    return _decomposed(a, method=method, with_frames=with_frames)[0]


def decomposition(a: Any, method: Method) -> tuple[Any, ...]:
    values, *frames = _decomposed(a, method=method, with_frames=method)
    return values, *_shown(a, values, *stop_gradient(frames))


@toolkit.directional
def _decomposed(a: Any, *, method: Method, with_frames: Method) -> tuple[Any, ...]:
    """These frames only serve the values' derivatives, so any basis of a cluster will do."""
    return method(a)


@_decomposed.defjvp
def _by_chain_rule(primals: Any, tangents: Any, *, method: Method, with_frames: Method) -> Any:
    values, *frames = _decomposed(*primals, method=with_frames, with_frames=with_frames)
    moves = _value_changes(tangents[0], frames)
    if method is not with_frames:
        return (values,), (moves,)
    turns = _frame_changes(tangents[0], values, frames, _are_close(values))
    return (values, *frames), (moves, *turns)


@_decomposed.defdirectional
def _in_smooth_basis(primals: Any, tangents: Any, *, method: Method, with_frames: Method) -> Any:
    """In each cluster, take the basis in which the change is diagonal."""
    values, *frames = _decomposed(*primals, method=with_frames, with_frames=with_frames)
    size, change = len(values), tangents[0]
    close = _are_close(values)
    starts = np.concat([np.zeros(1, bool), ~np.diagonal(close, 1)])
    cluster = np.sum(starts & (np.arange(size) <= np.arange(size)[:, None]), axis=1)
    together = cluster == cluster[:, None]
    seen = _seen(change, frames)
    blocks = np.where(together, seen + seen.T, 0)
    blocks = blocks / np.maximum(np.max(np.abs(blocks)), np.finfo(values.dtype).tiny)
    apart = np.diag(4 * size * cluster.astype(values.dtype))  # keeps the clusters in order
    rotation = eigenpairs(blocks + apart)[1]
    frames = [np.concat([x[:, :size] @ rotation, x[:, size:]], axis=1) for x in frames]
    moves = _value_changes(change, frames)
    if method is not with_frames:
        return (values,), (moves,)
    turns = _frame_changes(change, values, frames, together, is_diagonal=True)
    return (values, *frames), (moves, *turns)


@toolkit.directional
def _shown(a: Any, values: Any, *frames: Any) -> tuple[Any, ...]:
    """The frames as the user gets them, who may depend on the basis."""
    return frames


@_shown.defjvp
def _unless_repeated(primals: Any, tangents: Any) -> Any:
    frames, values = _shown(*primals), primals[1]
    return frames, _frame_changes(tangents[0], values, frames, _gaps(values) <= _noise(values))


@_shown.defdirectional
def _unless_turned(primals: Any, tangents: Any) -> Any:
    frames, values = _shown(*primals), primals[1]
    return frames, _frame_changes(tangents[0], values, frames, _are_close(values))


def _gaps(values: Any) -> Any:
    return np.abs(values - values[:, None])


def _noise(values: Any) -> Any:
    return _ROUNDING * np.finfo(values.dtype).eps * np.max(np.abs(values))


def _are_close(values: Any) -> Any:
    """Whether to divide by the gap would lose more digits than to ignore it does."""
    smaller = np.minimum(np.abs(values), np.abs(values)[:, None])
    return _gaps(values) <= np.sqrt(np.finfo(values.dtype).eps) * smaller + _noise(values)


def _seen(change: Any, frames: Any) -> Any:
    return frames[0][:, : change.shape[1]].T @ (change @ frames[-1])


def _value_changes(change: Any, frames: Any) -> Any:
    return np.sum(frames[0][:, : change.shape[1]] * (change @ frames[-1]), axis=0)


def _inverse(x: Any, is_left_out: Any) -> Any:
    return np.where(is_left_out, 0, 1 / np.where(is_left_out, 1, x))


def _frame_changes(
    change: Any, values: Any, frames: Any, together: Any, is_diagonal: bool = False
) -> tuple[Any, ...]:
    """The vectors of values that are `together` get NaN, unless the change is diagonal there."""
    size, seen = len(values), _seen(change, frames)
    own = np.eye(size, dtype=bool)
    is_sound = ~np.any(together & ~own & (not is_diagonal), axis=0)
    turn = (seen + seen.T) * (_inverse(values - values[:, None], together | own) / 2)
    if len(frames) == 1:
        return (toolkit.nan_unless(is_sound, frames[0] @ turn),)

    left, rest, right = frames[0][:, :size], frames[0][:, size:], frames[1]
    sums, is_zero = values + values[:, None], values <= _noise(values)
    spin = (seen - seen.T) * (_inverse(sums, own | (sums == 0)) / 2)
    is_sound &= ~np.any(is_zero & is_zero[:, None] & ~own, axis=0)
    of_left, of_right = left @ (turn + spin), right @ (turn - spin)
    if len(left) > size:
        outside = (change @ right - left @ seen) * _inverse(values, is_zero)
        of_left = toolkit.nan_unless(~is_zero, of_left + outside)
        # The columns that only complete the basis move no more than they must.
        of_rest = toolkit.nan_unless(~np.any(is_zero), -left @ (outside.T @ rest))
        of_left = np.concat([toolkit.nan_unless(is_sound, of_left), of_rest], axis=1)
        return of_left, toolkit.nan_unless(is_sound, of_right)
    return toolkit.nan_unless(is_sound, of_left), toolkit.nan_unless(is_sound, of_right)
