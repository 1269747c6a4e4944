"""The derivatives of eigenvalues and singular values, and of their vectors.

A `method` gives the values of a matrix and then its *frames*, whose columns are the vectors: one
for a symmetric matrix, or the left and the right one for a matrix that is not wide. Seen in its
frames, a change of the matrix moves the values by its diagonal, and turns each pair of vectors by
their entry over the gap between their values.

Where a gap is zero, the frames have no derivative. A NaN tangent alone would not say so, since a
factor of zero hides it, and the term that is lost is just that factor over the gap. So the rule
also spoils the frames themselves, and in reverse the input's whole cotangent. It spares the
values, since a test on a NaN could choose an arm that depends on nothing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from loopwise._api.rules.custom import custom_jvp
from loopwise._library import jacobi, toolkit

Method = Callable[[Any], tuple[Any, ...]]

_ROUNDING = 16  # in units of the largest value's last place
_UNEVEN = 0.01  # well above the relative gap of close values, even in float32


def eigenpairs(a: Any) -> tuple[Any, ...]:
    return toolkit.factorised("eigh", jacobi.symmetric, a)


def decomposition(a: Any, method: Method) -> tuple[Any, ...]:
    return values_of(a, method=method, with_frames=method), *_shown(a, method=method)[1:]


@toolkit.directional
def values_of(a: Any, *, method: Method, with_frames: Method) -> Any:
    """Here `method` need give no frames."""
    return method(a)[0]


@values_of.defjvp
def _in_any_basis(primals: Any, tangents: Any, *, method: Method, with_frames: Method) -> Any:
    values, *frames = _hidden(*primals, method=with_frames)
    # This adds zero, until a second derivative spoils the frames.
    changes = _value_changes(_spoilt(0 * frames[0][0, 0], *tangents), frames)
    return values, _to_be_weighed(values, changes)


@values_of.defdirectional
def _values_along(primals: Any, tangents: Any, *, method: Method, with_frames: Method) -> Any:
    values, *frames = _hidden(*primals, method=with_frames)
    frames = _smooth_basis(tangents[0], frames, _clusters(values))
    return values, _value_changes(tangents[0], frames)


@toolkit.directional
def _hidden(a: Any, *, method: Method) -> tuple[Any, ...]:
    """These frames only serve the values' derivatives, so any basis of a cluster will do."""
    return method(a)


@_hidden.defjvp
def _unless_close(primals: Any, tangents: Any, *, method: Method) -> Any:
    parts = _hidden(*primals, method=method)
    return _changes(tangents[0], parts, _are_close(parts[0]))


@_hidden.defdirectional
def _frames_along(primals: Any, tangents: Any, *, method: Method) -> Any:
    values, *frames = _hidden(*primals, method=method)
    cluster = _clusters(values)
    parts = values, *_smooth_basis(tangents[0], frames, cluster)
    return _changes(tangents[0], parts, cluster == cluster[:, None], is_diagonal=True)


@custom_jvp
def _shown(a: Any, *, method: Method) -> tuple[Any, ...]:
    """The frames as the user gets them, who may depend on the basis."""
    return method(a)


@_shown.defjvp
def _unless_repeated(primals: Any, tangents: Any, *, method: Method) -> Any:
    parts = _shown(*primals, method=method)
    return _changes(tangents[0], parts, _gaps(parts[0]) <= _noise(parts[0]))


@toolkit.linear
def _spoilt(taint: Any, change: Any) -> Any:
    """`taint` is 0 or NaN. No zero hides it, in either mode."""
    return change + taint


@_spoilt.defjvp
def _spoilt_change(primals: Any, tangents: Any) -> Any:
    return _spoilt(*primals), _spoilt(primals[0], tangents[0] + tangents[1])


_spoilt.deftranspose(_spoilt)


@toolkit.linear
def _to_be_weighed(values: Any, changes: Any) -> Any:
    """This only puts `_weights` in the way of the values' cotangents."""
    return changes.copy()


@_to_be_weighed.defjvp
def _weighed_change(primals: Any, tangents: Any) -> Any:
    return _to_be_weighed(*primals), _to_be_weighed(primals[0], tangents[1])


@toolkit.directional
def _weights(values: Any, weights: Any) -> Any:
    return weights.copy()


_to_be_weighed.deftranspose(_weights)


@_weights.defjvp
def _weights_change(primals: Any, tangents: Any) -> Any:
    return _weights(*primals), tangents[1]


@_weights.defdirectional
def _unless_uneven(primals: Any, tangents: Any) -> Any:
    """NaN where values that differ are taken for repeated, and the function can tell them apart.

    For one that is smooth and symmetric, two such values' weights differ by the same multiple of
    their gap as the weights' changes do of the values' changes. Then the basis does not matter.
    """
    w, g, dw, dg = [x - x[:, None] for x in (*primals, *tangents)]
    most_w, most_g, most_dw, most_dg = [np.max(np.abs(x)) for x in (*primals, *tangents)]
    eps, cluster = np.finfo(w.dtype).eps, _clusters(primals[0])
    is_merged = (cluster == cluster[:, None]) & (np.abs(w) > _noise(primals[0]))
    is_split = np.abs(dw) > _ROUNDING * np.sqrt(eps) * most_dw
    rounding = eps**0.75 * (most_w * most_dg + most_g * np.abs(dw))
    is_uneven = np.abs(g * dw - dg * w) > _UNEVEN * np.abs(w) * most_dg + rounding
    return primals[1], np.where(np.any(is_merged & is_split & is_uneven), np.nan, tangents[1])


def _gaps(values: Any) -> Any:
    return np.abs(values - values[:, None])


def _noise(values: Any) -> Any:
    return _ROUNDING * np.finfo(values.dtype).eps * np.max(np.abs(values))


def _are_close(values: Any) -> Any:
    """Whether to divide by the gap would lose more digits than to ignore it does."""
    smaller = np.minimum(np.abs(values), np.abs(values)[:, None])
    return _gaps(values) <= np.sqrt(np.finfo(values.dtype).eps) * smaller + _noise(values)


def _clusters(values: Any) -> Any:
    """For each value, the number of its run of close ones."""
    gaps = ~np.diagonal(_are_close(values), 1)
    return np.sum(gaps & (np.arange(len(gaps)) < np.arange(len(values))[:, None]), axis=1)


def _smooth_basis(change: Any, frames: Any, cluster: Any) -> list[Any]:
    """In each cluster, the basis in which the change is diagonal."""
    size, seen = len(cluster), _seen(change, frames)
    blocks = np.where(cluster == cluster[:, None], seen + seen.T, 0)
    blocks = blocks / np.maximum(np.max(np.abs(blocks)), np.finfo(blocks.dtype).tiny)
    # This keeps the clusters in order, at a cost in digits that float32 does not have.
    apart = np.diag(4 * size * cluster.astype(np.float64))
    rotation = eigenpairs(blocks + apart)[1].astype(blocks.dtype)
    return [np.concat([x[:, :size] @ rotation, x[:, size:]], axis=1) for x in frames]


def _seen(change: Any, frames: Any) -> Any:
    return frames[0][:, : change.shape[1]].T @ (change @ frames[-1])


def _value_changes(change: Any, frames: Any) -> Any:
    return np.sum(frames[0][:, : change.shape[1]] * (change @ frames[-1]), axis=0)


def _inverse(x: Any, is_left_out: Any) -> Any:
    return np.where(is_left_out, 0, 1 / np.where(is_left_out, 1, x))


def _changes(change: Any, parts: Any, together: Any, is_diagonal: bool = False) -> Any:
    """A rule's results. Values that are `together` spoil them, unless the change is diagonal."""
    values, *frames = parts
    (rows, size), is_singular = change.shape, len(frames) == 2
    is_unsound = False if is_diagonal else np.count_nonzero(together) > size
    if is_singular:  # zero singular values meet one another, and the rows beyond the square
        is_unsound |= np.count_nonzero(values <= _noise(values)) > int(rows == size)
    taint = np.where(is_unsound, np.nan, 0).astype(values.dtype)
    change = _spoilt(taint, change)

    seen = _seen(change, frames)
    turn = (seen + seen.T) * (_inverse(values - values[:, None], together) / 2)
    if is_singular:
        turns = _singular_turns(change, seen, turn, values, *frames)
    else:
        turns = [frames[0] @ turn]
    moves = [np.diagonal(seen), *turns]
    return (values, *[x + taint for x in frames]), tuple([_spoilt(taint, x) for x in moves])


def _singular_turns(change: Any, seen: Any, turn: Any, values: Any, u: Any, v: Any) -> list[Any]:
    size = len(values)
    left, rest = u[:, :size], u[:, size:]
    spin = (seen - seen.T) * (_inverse(values + values[:, None], np.eye(size, dtype=bool)) / 2)
    of_left = left @ (turn + spin)
    if len(left) > size:
        outside = (change @ v - left @ seen) / values
        # The columns that only complete the basis move no more than they must.
        of_left = np.concat([of_left + outside, -left @ (outside.T @ rest)], axis=1)
    return [of_left, v @ (turn - spin)]
