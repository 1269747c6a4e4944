"""The Kalman filter in the forms that an expert in JAX would try, of which the fastest counts."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.contenders.arrays.with_jax import jitted


def _by_linalg(S):
    return jnp.linalg.inv(S), jnp.linalg.det(S)


def _in_closed_form(S, matrix=jnp.array):
    determinant = S[0, 0] * S[1, 1] - S[0, 1] * S[1, 0]
    adjugate = [[S[1, 1], -S[0, 1]], [-S[1, 0], S[0, 0]]]
    return matrix([[entry / determinant for entry in row] for row in adjugate]), determinant


def _broadcast_and_summed(a, b):
    return (a[:, :, None] * b[None]).sum(1)


def _term_by_term(a, b):
    return functools.reduce(jnp.add, (a[:, k, None] * b[None, k] for k in range(len(b))))


def _step(times, invert, F, H, Q, R, x, P, total, y):
    """Vectors are columns. An axis after a matrix's two is the batch."""
    x = times(F, x)
    P = times(times(F, P), F.swapaxes(0, 1)) + Q
    residual = y - times(H, x)
    HP = times(H, P)
    precision, determinant = invert(times(HP, H.swapaxes(0, 1)) + R)
    K = times(times(P, H.swapaxes(0, 1)), precision)
    distance = times(times(residual.swapaxes(0, 1), precision), residual)[0, 0]
    return x + times(K, residual), P - times(K, HP), total - (distance + jnp.log(determinant)) / 2


def _set_up(log_levels, track, F, H, process_noise, sensor_noise):
    """The model's four matrices, and the first state."""
    Q, R = jnp.exp(log_levels[0]) * process_noise, jnp.exp(log_levels[1]) * sensor_noise
    zeros, constant = jnp.zeros_like(Q), math.prod(track.shape[:2]) * math.log(2 * math.pi) / 2
    identity = jnp.eye(len(F)).reshape(F.shape)
    return (F, H, Q, R), (zeros[:, :1], zeros + identity, zeros[0, 0] - constant)


def _with_arrays(times, invert, log_levels, track, *model):
    matrices, start = _set_up(log_levels, track, *model)

    def step(state, y):
        return _step(times, invert, *matrices, *state, y[:, None]), None

    return lax.scan(step, start, track)[0][2]


def _entries(rows):
    """A matrix whose entries are separate arrays, for NumPy to multiply and add one by one."""
    matrix = np.empty((len(rows), len(rows[0])), object)
    for row, column in np.ndindex(matrix.shape):
        matrix[row, column] = rows[row][column]
    return matrix


def _with_entries(log_levels, track, *model):
    matrices, (x, P, total) = _set_up(log_levels, track, *model)
    matrices = list(map(_entries, matrices))
    invert = functools.partial(_in_closed_form, matrix=_entries)

    def step(state, y):
        x, P, y = map(_entries, (*state[:2], y[:, None]))
        x, P, total = _step(np.matmul, invert, *matrices, x, P, state[2], y)
        return (x.tolist(), P.tolist(), total), None

    return lax.scan(step, (_entries(x).tolist(), _entries(P).tolist(), total), track)[0][2]


def _mapped(function, log_levels, tracks, *model):
    return jax.vmap(lambda *own: function(*own, *model))(log_levels, tracks)


def _batch_last(function, log_levels, tracks, *model):
    return function(log_levels.T, jnp.moveaxis(tracks, 0, -1), *(x[..., None] for x in model))


def _form(batching, times, invert=_in_closed_form):
    return functools.partial(batching, functools.partial(_with_arrays, times, invert))


FORMS = {
    "`jnp.linalg`": _form(_mapped, jnp.matmul, _by_linalg),
    "`@` and a closed-form inverse": _form(_mapped, jnp.matmul),
    "products broadcast and summed": _form(_mapped, _broadcast_and_summed),
    "broadcast and summed, batch last": _form(_batch_last, _broadcast_and_summed),
    "products term by term": _form(_mapped, _term_by_term),
    "term by term, batch last": _form(_batch_last, _term_by_term),
    "an array for each entry": functools.partial(_batch_last, _with_entries),
}


def _value(form, *inputs):
    return form(*inputs)


def _forward(form, log_levels, *rest):
    """The tracks are independent, so one nudge that they share gives the gradient of each."""

    def nudged(nudge):
        return (form(log_levels + nudge, *rest),) * 2

    return jax.jacfwd(nudged, has_aux=True)(jnp.zeros(2))[::-1]


def _reverse(form, log_levels, *rest):
    values, pull_back = jax.vjp(lambda levels: form(levels, *rest), log_levels)
    return values, *pull_back(jnp.ones_like(values))


MODES = {"value": _value, "forward": _forward, "reverse": _reverse}


def prepare(form, mode, inputs):
    return jitted(functools.partial(MODES[mode], FORMS[form]), inputs)
